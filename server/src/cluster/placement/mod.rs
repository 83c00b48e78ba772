//! Where a job's partitions are to be. All of this is pure.
//!
//! A goal is worked out whenever the set of nodes changes. The placement then moves towards it in
//! steps: a new holder catches up, then it may take over, and only then does the old one let go.

mod balance;

pub use balance::Loads;
use serde::{Deserialize, Serialize};

use crate::log::Shards;
use crate::runtime::Address;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// The nodes and the number of replicas that the goals are for.
    made_for: (Vec<Address>, usize),
    /// By partition.
    pub slots: Vec<Slot>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    /// The nodes that are to keep a replica. The first is to own the partition.
    pub holders: Vec<Address>,
    /// What `holders` is to become.
    goal: Vec<Address>,
}

/// All that a step depends on.
pub struct Situation<'s> {
    pub shards: Shards,
    pub standbys: usize,
    /// The nodes that may be given replicas, in order.
    pub open: Vec<Address>,
    pub is_alive: &'s dyn Fn(&str) -> bool,
    pub is_warm: &'s dyn Fn(u32, &str) -> bool,
    /// What the other jobs put on each node.
    pub others: &'s dyn Fn() -> Loads,
}

impl Placement {
    pub fn goals(&self) -> impl Iterator<Item = &[Address]> {
        self.slots.iter().map(|slot| &*slot.goal)
    }

    /// The next placement, which is equal to this one if there is nothing to do yet.
    pub fn step(&self, situation: &Situation) -> Self {
        let mut next = self.clone();
        next.slots.resize(situation.shards.partitions as usize, Slot::default());
        for (partition, slot) in (0..).zip(&mut next.slots) {
            slot.holders.retain(|node| (situation.is_alive)(node));
            // The first warm holder owns, since any other would keep readers waiting.
            slot.promote(|node| (situation.is_warm)(partition, node));
        }
        let made_for = (situation.open.clone(), situation.open.len().min(1 + situation.standbys));
        if next.made_for != made_for {
            let mut goals: Vec<_> = next.slots.iter().map(|slot| slot.holders.clone()).collect();
            balance::spread(
                &mut goals,
                situation.shards,
                &made_for.0,
                made_for.1,
                &(situation.others)(),
            );
            next.slots.iter_mut().zip(goals).for_each(|(slot, goal)| slot.goal = goal);
            next.made_for = made_for;
        }
        for (partition, slot) in (0..).zip(&mut next.slots) {
            slot.approach(|node| (situation.is_warm)(partition, node));
        }
        next
    }
}

impl Slot {
    pub fn owner(&self) -> Option<&Address> {
        self.holders.first()
    }

    fn promote(&mut self, is_wanted: impl Fn(&Address) -> bool) {
        if let Some(index) = self.holders.iter().position(is_wanted) {
            self.holders[..=index].rotate_right(1);
        }
    }

    fn approach(&mut self, is_warm: impl Fn(&str) -> bool) {
        let goal = self.goal.clone();
        let Some(owner) = goal.first() else { return };
        // One that is neither warm nor wanted is of no use.
        self.holders.retain(|node| goal.contains(node) || is_warm(node));
        let missing: Vec<_> = goal.iter().filter(|node| !self.holders.contains(node)).collect();
        self.holders.extend(missing.into_iter().cloned());
        if goal.iter().all(|node| is_warm(node)) {
            self.holders = goal;
        } else if is_warm(owner) {
            self.promote(|node| node == owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A cluster in which each replica catches up some time after it is placed.
    #[derive(Default)]
    struct Model {
        placement: Placement,
        alive: BTreeSet<Address>,
        draining: BTreeSet<Address>,
        warm: BTreeSet<(u32, Address)>,
    }

    impl Model {
        /// Steps until nothing is left to do, and returns how many replicas were made.
        fn settle(
            &mut self,
            partitions: u32,
            standbys: usize,
            random: &mut fastrand::Rng,
        ) -> usize {
            self.warm.retain(|(_, node)| self.alive.contains(node));
            for made in 0.. {
                let had_warm: BTreeSet<_> = self.warm.iter().map(|it| it.0).collect();
                self.placement = self.placement.step(&Situation {
                    shards: Shards::for_partitions(partitions),
                    standbys,
                    open: self.alive.difference(&self.draining).cloned().collect(),
                    is_alive: &|node| self.alive.contains(node),
                    is_warm: &|partition, node| self.warm.contains(&(partition, node.into())),
                    others: &Loads::default,
                });
                let slots = || (0..).zip(&self.placement.slots);
                let placed = slots()
                    .flat_map(|(it, slot)| slot.holders.iter().map(move |node| (it, node.clone())));
                let placed: BTreeSet<_> = placed.collect();
                self.warm.retain(|replica| placed.contains(replica));
                for (partition, slot) in slots().filter(|(it, _)| had_warm.contains(it)) {
                    assert!(
                        self.warm.contains(&(partition, slot.holders[0].clone())),
                        "a cold owner"
                    );
                }
                let cold: Vec<_> = placed.difference(&self.warm).cloned().collect();
                let Some(caught_up) = random.choice(cold) else { return made };
                self.warm.insert(caught_up);
            }
            unreachable!()
        }

        fn spread_of(&self, has: impl Fn(&Slot, &Address) -> bool) -> usize {
            let count = |node| self.placement.slots.iter().filter(|slot| has(slot, node)).count();
            let counts = || self.alive.difference(&self.draining).map(count);
            counts().max().unwrap() - counts().min().unwrap()
        }
    }

    #[test]
    fn it_ends_even_moves_little_and_never_gives_up_a_warm_owner_for_a_cold_one() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (partitions, standbys) = (random.u32(1..24), random.usize(..3));
            let mut model = Model { alive: ["first".to_owned()].into(), ..Model::default() };
            model.settle(partitions, standbys, &mut random);
            for round in 0..12 {
                let some_node = random.choice(&model.alive).unwrap().clone();
                let held = model.warm.iter().filter(|(_, node)| *node == some_node).count();
                let joins = model.alive.len() == 1 || random.bool();
                match (joins, random.bool()) {
                    (true, _) => model.alive.insert(format!("n{}-{round}", random.u8(..))),
                    (false, true) => model.alive.remove(&some_node),
                    (false, false) => model.draining.insert(some_node),
                };
                let made = model.settle(partitions, standbys, &mut random);

                let nodes = model.alive.len() - model.draining.len();
                let replicas = nodes.min(1 + standbys);
                let share = (partitions as usize * replicas).div_ceil(nodes);
                assert!(made <= if joins { share } else { 2 * held }, "seed {seed} made {made}");
                assert!(model.placement.slots.iter().all(|slot| slot.holders.len() == replicas));
                assert!(
                    model.spread_of(|slot, node| slot.holders.contains(node)) <= 1,
                    "seed {seed}"
                );
                assert!(
                    model.spread_of(|slot, node| slot.owner() == Some(node)) <= 1,
                    "seed {seed}"
                );
                for node in std::mem::take(&mut model.draining) {
                    assert!(model.warm.iter().all(|replica| replica.1 != node), "seed {seed}");
                    model.alive.remove(&node);
                }
            }
        }
    }
}
