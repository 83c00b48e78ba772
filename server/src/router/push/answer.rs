//! Gathers what became of a request's events in each state, for its answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use qstate_proto::report::{LineError, StateOutcomes};

use crate::job::Plan;
use crate::log::{MAX_LINE_ERRORS, Tally, Ticket};

#[derive(Default)]
pub struct Answer {
    /// One for each router that has had the request. An update begins another.
    parts: Vec<Part>,
    errors: Vec<LineError>,
}

struct Part {
    plan: Arc<Plan>,
    /// That of the source. A stage's changes cannot be told apart by the post that led to them.
    stream: usize,
    ticket: Arc<Ticket>,
    /// What the router has skipped and rejected. It covers the records of earlier attempts too.
    tally: Tally,
    /// By state index: the events that it has passed on, in any attempt.
    events: Vec<u64>,
}

impl Drop for Part {
    fn drop(&mut self) {
        self.ticket.abandon();
    }
}

impl Answer {
    /// `ticket` is that of an earlier attempt, if the router remembers one.
    pub(super) fn begin_part(&mut self, plan: &Arc<Plan>, stream: usize, ticket: &Arc<Ticket>) {
        let (plan, ticket, events) = (plan.clone(), ticket.clone(), vec![0; plan.states.len()]);
        ticket.account().logged.resize(events.len(), 0);
        self.parts.push(Part { plan, stream, ticket, tally: Tally::default(), events });
    }

    /// Takes note of a frame, whether it is new or an earlier attempt has logged it.
    pub(super) fn add_frame(&mut self, tally: &Tally, events: &[u64]) {
        let part = self.parts.last_mut().expect("a router begins its part first");
        part.tally.add(tally);
        part.events.iter_mut().zip(events).for_each(|(sum, more)| *sum += more);
    }

    /// Records that were rejected whole come first, as nothing else says which they are.
    pub(super) fn add_errors(&mut self, errors: impl IntoIterator<Item = LineError>) {
        self.errors.extend(errors);
        self.errors.sort_by_key(|error| (error.state.is_some(), error.line));
        self.errors.truncate(MAX_LINE_ERRORS);
    }

    /// The outcomes by state, and the errors by line. Until all the frames are applied, an event that
    /// no partition has refused is not known to have counted.
    pub fn finish(mut self, is_applied: bool) -> (BTreeMap<String, StateOutcomes>, Vec<LineError>) {
        let mut states = BTreeMap::<String, (StateOutcomes, u64, u64)>::new();
        for part in std::mem::take(&mut self.parts) {
            let account = part.ticket.account();
            for (index, state) in part
                .plan
                .states
                .iter()
                .enumerate()
                .filter(|(_, it)| it.streams.contains(&part.stream))
            {
                let (sum, events, known) = states.entry(state.name.clone()).or_default();
                let routed = part.tally.states.get(index).copied().unwrap_or_default();
                let uncounted = account.refusals.uncounted.get(index).copied().unwrap_or_default();
                let refused = uncounted.duplicates + uncounted.late + uncounted.rejected;
                let judged = if is_applied && !account.has_gap { account.logged[index] } else { 0 };
                sum.applied += judged.saturating_sub(refused);
                sum.skipped += routed.skipped;
                sum.duplicates += uncounted.duplicates;
                sum.late += uncounted.late;
                sum.rejected += routed.rejected + uncounted.rejected;
                (*events, *known) = (*events + part.events[index], *known + judged.max(refused));
            }
            self.add_errors(account.refusals.lines.iter().map(|it| {
                let state = part.plan.states.get(usize::from(it.state)).map(|it| it.name.clone());
                LineError::new(it.line, it.reason.clone(), state)
            }));
        }
        self.errors.sort_by_key(|error| error.line);
        let states = states.into_iter().map(|(name, (mut outcomes, events, known))| {
            outcomes.unknown = events.saturating_sub(known);
            (name, outcomes)
        });
        (states.collect(), self.errors)
    }
}
