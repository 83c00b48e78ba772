//! How an update starts a backfill, goes on with one or gives it up, and how the backfilled states go live.

use qstate_proto::{ApiError, Overrides};

use super::conflict::Comparison;
use super::lineage::Lineage;
use super::shadows::{OldVersion, Shadow, Shadows, live_name};
use super::state::Feed;
use super::{Schema, StateSchema, Successor};
use crate::error::{bad_request, conflict};
use crate::expr;
use crate::job::spec::{InputSpec, JobSpec, StepSpec, ValueSpec, Written};
use crate::job::{Definition, Plan};
use crate::time::Millis;

impl Schema {
    /// The schema once the job has become its `successor` at the time `now`. It is equal to this one if
    /// nothing that is stored is affected.
    ///
    /// The error is a `conflict` that names all that would lose data, or a `bad_request` for
    /// `overrides` that make no sense, or for a backfill that cannot be done.
    pub fn evolve(
        &self,
        successor: Successor,
        overrides: &Overrides,
        now: Millis,
    ) -> Result<Self, ApiError> {
        let (serving, plan) =
            (self.without_shadows(), &Shadows::default().plan(successor.plan).map_err(conflict)?);
        let successor = Successor { plan, ..successor };
        let (running, wanted) =
            (self.shadows.spec(successor.of), Shadows::default().spec(&plan.definition));
        let names = match running.as_ref().zip(wanted.as_ref()) {
            Some((running, wanted)) => {
                self.to_backfill(&serving, successor, [running, wanted], overrides)
            }
            None => Vec::new(),
        };
        let mut frozen =
            self.shadows.0.iter().filter(|it| it.old.as_ref().is_some_and(|it| it.is_frozen));
        if let Some(it) = frozen.find(|it| {
            !names.contains(&it.state)
                && !overrides.reset.contains(&it.state)
                && !overrides.keep.contains(&it.state)
        }) {
            let state = &it.state;
            return Err(conflict(format!(
                "state '{state}' has taken no events since its backfill began. Backfill it, or give --reset {state} or --keep {state}"
            )));
        }

        let mut overrides = overrides.clone();
        let restarts = names.iter().any(|it| overrides.reset.contains(it));
        overrides.reset.retain(|it| !names.contains(it));
        overrides.keep.retain(|it| !names.contains(it));
        let (shadows, plan) = self.shadows_for(&serving, &names, successor, &mut overrides)?;
        let successor = Successor { plan: &plan, ..successor };
        let goes_on = shadows == self.shadows
            && !restarts
            && self.serves(successor, running.as_ref(), shadows.spec(&plan.definition));
        if goes_on {
            overrides.reset.retain(|it| !names.contains(it));
        } else {
            serving.check_history(&plan)?;
        }
        let base = if goes_on { self } else { &serving };
        let mut next = base.take_over(successor, running.as_ref(), &overrides, now)?;
        for (state, planned) in next.states.iter_mut().zip(&plan.states) {
            state.since = state.since.filter(|_| planned.shadow_of.is_none());
        }
        (next.shadows, next.revision) = (shadows, self.revision);
        next.revision += u32::from(next != *self);
        Ok(next)
    }

    /// The schema once each shadow has taken the place of its state. `plan` is the job's own.
    pub fn gone_live(&self, plan: &Plan, now: Millis) -> Result<Self, ApiError> {
        let (mut target, plan) =
            (self.without_shadows(), &Shadows::default().plan(plan).map_err(conflict)?);
        target.states.retain(|it| self.shadows.of(it.owner()).is_none());
        for shadow in self.states.iter().filter(|it| self.is_shadow(it)) {
            let mut state = StateSchema {
                name: live_name(&shadow.name),
                feed: shadow.feed.renamed(live_name),
                ..shadow.clone()
            };
            // Its sinks go on from the old version's, and have been sent none of its keys.
            state.timing.sinks =
                self.state(&state.name).map(|it| it.timing.sinks.clone()).unwrap_or_default();
            target.states.push(state);
        }
        let running = self.shadows.spec(&plan.definition);
        let mut next = target.take_over(
            Successor { plan, of: &plan.definition },
            running.as_ref(),
            &Overrides::new(),
            now,
        )?;
        next.revision = self.revision + 1;
        for state in next
            .states
            .iter_mut()
            .filter(|it| self.shadows.of(&it.name).is_some() && !it.timing.sinks.is_empty())
        {
            state.timers_since = next.revision;
        }
        Ok(next)
    }

    fn is_shadow(&self, state: &StateSchema) -> bool {
        self.shadows.0.iter().any(|it| it.name() == state.owner())
    }

    /// What readers see of the job.
    pub fn without_shadows(&self) -> Self {
        let mut serving = Self { shadows: Shadows::default(), ..self.clone() };
        serving.states.retain(|it| !self.is_shadow(it));
        serving.sources.retain(|it| it.history_of.is_none());
        serving
    }

    /// The states that are to have shadows: those that ask for it and are new or changed, and all that come from them.
    fn to_backfill(
        &self,
        serving: &Self,
        successor: Successor,
        [running, wanted]: [&JobSpec; 2],
        overrides: &Overrides,
    ) -> Vec<String> {
        let (plan, lost) = (successor.plan, serving.losses_to(successor, overrides));
        let is_due = |name: &String| {
            let Some((stored, old)) =
                serving.state(name).zip(running.states.iter().find(|it| it.name == *name))
            else {
                return true;
            };
            let is_under_way = self.shadows.of(name).is_some_and(|it| {
                it.old.as_ref().is_some_and(|it| it.is_frozen)
                    || (!takes_other_events([running, wanted], [&it.name(), name])
                        && self
                            .state(&it.name())
                            .zip(Self::new(plan).state(name))
                            .is_some_and(|(it, new)| it.formula == new.formula))
            });
            is_under_way
                || overrides.reset.contains(name)
                || (stored.since.is_some() && !old.backfills)
                || (!overrides.keep.contains(name)
                    && (lost.iter().any(|it| it.0 == *name)
                        || takes_other_events([running, wanted], [name, name])))
        };
        let asking = (0..plan.states.len())
            .filter(|it| plan.states[*it].backfills && is_due(&plan.states[*it].name));
        let reached =
            Vec::from_iter(asking.flat_map(|it| plan.downstream_of(it).into_iter().chain([it])));
        (0..plan.states.len())
            .filter(|it| reached.contains(it))
            .map(|it| plan.states[it].name.clone())
            .collect()
    }

    /// Each state that `successor` cannot take over as it is, with whether its data could be kept.
    fn losses_to(
        &self,
        Successor { plan, of }: Successor,
        overrides: &Overrides,
    ) -> Vec<(String, bool)> {
        let new = Self::new(&self.fitted_apart_from(&overrides.reset, plan));
        let losses = Comparison::new(self, &new, Some([of, &plan.definition])).losses(overrides);
        losses.iter().map(|loss| (loss.state.to_owned(), loss.is_keepable)).collect()
    }

    /// An old version goes on if it can, is frozen if only its events would differ, and is otherwise erased.
    /// `overrides` are made to say so.
    fn shadows_for(
        &self,
        serving: &Self,
        names: &[String],
        successor: Successor,
        overrides: &mut Overrides,
    ) -> Result<(Shadows, Plan), ApiError> {
        let shadow = |name: &String| {
            let old = match (self.shadows.of(name), successor.of) {
                (Some(under_way), _) => under_way.old.clone(),
                (None, Definition::File(file)) => {
                    serving.state(name).map(|_| OldVersion { file: file.clone(), is_frozen: false })
                }
                (None, Definition::Rust { .. }) => None,
            };
            Shadow { state: name.clone(), old }
        };
        let mut shadows = Shadows(names.iter().map(shadow).collect());
        loop {
            let plan = match shadows.plan(successor.plan) {
                Ok(plan) => plan,
                Err(_) if let Some(last) = shadows.0.iter_mut().rfind(|it| it.old.is_some()) => {
                    last.old = None;
                    overrides.reset.push(last.state.clone());
                    continue;
                }
                Err(problems) => {
                    return Err(bad_request(format!("it cannot be backfilled: {problems}")));
                }
            };
            let (lost, mut has_changed) =
                (serving.losses_to(Successor { plan: &plan, ..successor }, overrides), false);
            for Shadow { state, old } in &mut shadows.0 {
                match (lost.iter().find(|it| it.0 == *state), old.as_mut()) {
                    (Some((_, true)), Some(old)) => {
                        has_changed |= !std::mem::replace(&mut old.is_frozen, true);
                        overrides.keep.push(state.clone());
                    }
                    (Some((_, false)), Some(_)) => {
                        (*old, has_changed) = (None, true);
                        overrides.reset.push(state.clone());
                    }
                    _ => {}
                }
            }
            if !has_changed {
                return Ok((shadows, plan));
            }
        }
    }

    /// Whether what the shadows have so far is what those of `successor` would have.
    fn serves(
        &self,
        successor: Successor,
        running: Option<&JobSpec>,
        wanted: Option<JobSpec>,
    ) -> bool {
        let (lost, new) = (self.losses_to(successor, &Overrides::new()), Self::new(successor.plan));
        let is_alike = |name: &String| {
            lost.iter().all(|it| it.0 != *name)
                && running
                    .zip(wanted.as_ref())
                    .is_some_and(|(old, new)| !takes_other_events([old, new], [name, name]))
        };
        let places = |it: &Self| {
            Vec::from_iter(
                it.sources
                    .iter()
                    .filter(|it| it.history_of.is_some())
                    .map(|it| (it.name.clone(), it.place.clone())),
            )
        };
        self.shadows.0.iter().all(|it| is_alike(&it.name())) && places(self) == places(&new)
    }

    /// Refuses shadows whose history cannot be had, or cannot be made what it was.
    fn check_history(&self, plan: &Plan) -> Result<(), ApiError> {
        let has_kept =
            |name: &str| self.states.iter().any(|it| it.feed == Feed::Kept(live_name(name)));
        for state in &plan.states {
            let refusal = plan.backfill_refusal(state).or_else(|| {
                let mut sources = state.streams.iter().filter_map(|it| plan.sources.get(*it));
                let late = sources.find(|it| it.history_of.is_some() && it.source.is_pushed() && !has_kept(&it.name))?;
                Some(format!("{} has kept nothing yet; give it 'keep' in one update, and backfill in a later one", late.title()))
            });
            if let Some((name, why)) = state.shadow_of.as_ref().zip(refusal) {
                return Err(bad_request(format!("state '{name}' cannot be backfilled: {why}")));
            }
        }
        Ok(())
    }
}

/// Whether a state would have come to hold something else, by settings that an update can otherwise change freely.
/// One that is only to forget sooner has all that it needs.
fn takes_other_events(jobs: [&JobSpec; 2], names: [&String; 2]) -> bool {
    let [Some(old), Some(new)] = [0, 1].map(|it| Selection::of(jobs[it], names[it])) else {
        return true;
    };
    let lineages = Vec::from_iter(
        old.steps.iter().zip(&new.steps).map(|(old, new)| Lineage::between(old, new)),
    );
    let is_alike = |pair: (&Option<&Written>, &Option<&Written>)| match pair {
        (Some(old), Some(new)) => {
            let fields = expr::Fields::read_by(&new.text);
            expr::means_the_same(&old.text, &new.text)
                && lineages.iter().all(|it| it.changed_among(&fields).is_none())
        }
        (old, new) => old.is_none() && new.is_none(),
    };
    let is_longer = |(old, new): (Option<Millis>, Option<Millis>)| {
        new.unwrap_or(Millis::MAX) > old.unwrap_or(Millis::MAX)
    };
    old.dedup_within != new.dedup_within
        || old.lifetimes.into_iter().zip(new.lifetimes).any(is_longer)
        || old.conditions.len() != new.conditions.len()
        || !old.conditions.iter().zip(&new.conditions).all(is_alike)
}

/// What decides which events a state has.
struct Selection<'j> {
    /// By source.
    steps: Vec<&'j [StepSpec]>,
    conditions: Vec<Option<&'j Written>>,
    dedup_within: Option<Option<Millis>>,
    /// `None` is for ever.
    lifetimes: [Option<Millis>; 3],
}

impl<'j> Selection<'j> {
    fn of(job: &'j JobSpec, name: &str) -> Option<Self> {
        let state = job.states.iter().find(|it| it.name == name)?;
        let ValueSpec::Sql(sql) = &state.value else { return None };
        let is_read = |source: &&InputSpec| match &state.from[..] {
            [] => source.history_of.is_none(),
            from => from.iter().any(|it| it.text == source.name),
        };
        let sources = job.sources.iter().filter(is_read).filter(|it| it.table.is_none());
        let steps = Vec::from_iter(sources.map(|it| &it.steps[..]));
        let filters = steps.iter().copied().flatten().filter_map(|it| {
            if let StepSpec::Filter(filter) = it { Some(Some(filter)) } else { None }
        });
        let own = [&sql.filter, &sql.delete_when, &sql.dedup_by].map(Option::as_ref);
        let windowing = state.windowing.as_ref();
        Some(Self {
            conditions: own.into_iter().chain(filters).collect(),
            steps,
            dedup_within: state.dedup.map(|it| it.within),
            lifetimes: [
                state.ttl,
                windowing.and_then(|it| it.retain),
                windowing.and_then(|it| it.lateness),
            ],
        })
    }
}
