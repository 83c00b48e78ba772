//! Spreads a job's replicas and owners evenly over nodes, starting from where they are.
//!
//! Copying a replica is dear, and changing which holder owns is cheap. So the replicas are evened
//! first, with as few moves as that takes, and then the owners among the holders alone. A node reads all of
//! each shard that it has a replica of, so its replicas are kept in few.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;

use crate::log::Shards;
use crate::runtime::Address;

/// How many replicas each node holds, and how many partitions it owns.
#[derive(Debug, Default)]
pub struct Loads {
    held: BTreeMap<Address, usize>,
    owned: BTreeMap<Address, usize>,
}

impl Loads {
    /// Each item has a partition's holders, its owner first.
    pub fn of<'h>(partitions: impl Iterator<Item = &'h [Address]>) -> Self {
        let mut loads = Self::default();
        for (index, node) in partitions.flat_map(|holders| holders.iter().enumerate()) {
            *loads.held.entry(node.clone()).or_default() += 1;
            *loads.owned.entry(node.clone()).or_default() += usize::from(index == 0);
        }
        loads
    }
}

/// One node's load: from this job, and then from all jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Load(usize, usize);

impl Load {
    /// Whether moving one from here to `other` would make them more even. The other jobs decide
    /// only who gets what this job cannot divide.
    fn exceeds(self, other: Self) -> bool {
        self.0 > other.0 + 1 || (self.0 > other.0 && self.1 > other.1 + 1)
    }

    fn add(&mut self, count: isize) {
        *self = Self(self.0.strict_add_signed(count), self.1.strict_add_signed(count));
    }
}

/// Gives each partition `replicas` of `nodes`, its owner first.
pub fn spread(
    partitions: &mut [Vec<Address>],
    shards: Shards,
    nodes: &[Address],
    replicas: usize,
    others: &Loads,
) {
    let number = |node: &Address| nodes.iter().position(|known| known == node);
    let kept = |holders: &Vec<Address>| holders.iter().filter_map(number).take(replicas).collect();
    let mut sets: Vec<Vec<usize>> = partitions.iter().map(kept).collect();
    let start = |counts: &BTreeMap<Address, usize>| -> Vec<_> {
        nodes.iter().map(|node| Load(0, counts.get(node).copied().unwrap_or(0))).collect()
    };
    even_replicas(&mut sets, shards, replicas, start(&others.held));
    if replicas > 0 {
        even_owners(&mut sets, start(&others.owned));
    }
    for (holders, set) in partitions.iter_mut().zip(sets) {
        *holders = set.into_iter().map(|node| nodes[node].clone()).collect();
    }
}

fn even_replicas(sets: &mut [Vec<usize>], shards: Shards, replicas: usize, mut loads: Vec<Load>) {
    sets.iter().flatten().for_each(|node| loads[*node].add(1));
    let (kept, mut pairs) = (sets.to_vec(), vec![vec![0; loads.len()]; loads.len()]);
    let reads = |sets: &[Vec<usize>], node: usize, partition: usize| {
        shards.around(partition as u32).any(|it| sets[it as usize].contains(&node))
    };
    let share = (sets.len() * replicas).checked_div(loads.len()).unwrap_or(0);
    for partition in 0..sets.len() {
        while sets[partition].len() < replicas {
            let set = &sets[partition];
            let is_near = |node: &usize| loads[*node].0 < share && reads(sets, *node, partition);
            // Ties go to the node that shares least with these, so that a death spreads its work.
            let shared =
                |node: &usize| set.iter().map(|holder| pairs[*holder][*node]).sum::<usize>();
            let candidates = (0..loads.len()).filter(|node| !set.contains(node));
            let node = candidates
                .min_by_key(|node| (!is_near(node), loads[*node], shared(node)))
                .expect("there are enough nodes");
            for holder in set.iter() {
                pairs[*holder][node] += 1;
                pairs[node][*holder] += 1;
            }
            loads[node].add(1);
            sets[partition].push(node);
        }
    }
    loop {
        let moves = (0..loads.len()).cartesian_product(0..loads.len());
        let useful = moves.filter(|&(from, to)| loads[from].exceeds(loads[to]));
        let best = useful.max_by_key(|&(from, to)| (loads[from], Reverse(loads[to])));
        let Some((from, to)) = best else { return };
        // A replica that is not yet made moves for free, and a standby moves unnoticed.
        let partition = (0..sets.len())
            .filter(|it| sets[*it].contains(&from) && !sets[*it].contains(&to))
            .min_by_key(|it| {
                (kept[*it].contains(&from), !reads(sets, to, *it), sets[*it][0] == from)
            })
            .expect("a node that holds more has a partition that the other lacks");
        sets[partition].iter_mut().filter(|node| **node == from).for_each(|node| *node = to);
        loads[from].add(-1);
        loads[to].add(1);
    }
}

fn even_owners(sets: &mut [Vec<usize>], mut loads: Vec<Load>) {
    sets.iter().for_each(|set| loads[set[0]].add(1));
    while (0..loads.len()).any(|from| pass_on(from, sets, &mut loads)) {}
}

/// Finds the shortest chain of hand-overs from `from` to a node that owns less, and carries it out.
fn pass_on(from: usize, sets: &mut [Vec<usize>], loads: &mut [Load]) -> bool {
    // For each node that is reached: the partition that it would take over.
    let mut takes = vec![None; loads.len()];
    let mut reached = VecDeque::from([from]);
    while let Some(mut node) = reached.pop_front() {
        if loads[from].exceeds(loads[node]) {
            loads[from].add(-1);
            loads[node].add(1);
            while let Some(partition) = takes[node] {
                let set: &mut Vec<usize> = &mut sets[partition];
                let index = set.iter().position(|holder| *holder == node).expect("it is a holder");
                set.swap(0, index);
                node = set[index];
            }
            return true;
        }
        for (partition, set) in sets.iter().enumerate().filter(|(_, set)| set[0] == node) {
            for &standby in &set[1..] {
                if standby != from && takes[standby].is_none() {
                    takes[standby] = Some(partition);
                    reached.push_back(standby);
                }
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_a_hundred_nodes_reads_few_shards() {
        let (nodes, shards) =
            (Vec::from_iter((0..100).map(|it| it.to_string())), Shards::for_partitions(256));
        let mut placed = vec![Vec::new(); 256];
        spread(&mut placed, shards, &nodes, 2, &Loads::default());
        let read = (0..)
            .zip(&placed)
            .flat_map(|(at, holders)| holders.iter().map(move |it| (it, shards.of(at))));
        let readers = read.unique().count();
        assert!(readers <= 130, "{readers}");
    }

    #[test]
    fn jobs_of_one_partition_go_to_different_nodes() {
        let nodes = ["a", "b", "c"].map(String::from);
        let mut placed: Vec<Vec<Address>> = Vec::new();
        for _ in 0..3 {
            let mut job = [Vec::new()];
            spread(
                &mut job,
                Shards::for_partitions(1),
                &nodes,
                2,
                &Loads::of(placed.iter().map(Vec::as_slice)),
            );
            placed.extend(job);
        }
        let loads = Loads::of(placed.iter().map(Vec::as_slice));
        assert!(loads.held.values().eq(&[2; 3]), "{placed:?}");
        assert!(loads.owned.values().all(|owned| *owned <= 2), "{placed:?}");
    }
}
