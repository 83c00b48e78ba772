//! How the sender of a post learns what the states made of its events.
//!
//! A router knows what it has logged for each state, but only a partition finds an event late, a
//! duplicate or an overflow. So the router leaves a [`Ticket`] for each frame, and a partition that
//! leaves any event of it uncounted adds that to the ticket before it says that the frame is applied.
//! A frame whose events all count, as most do, costs a partition nothing.
//!
//! In a cluster the tickets are at the sequencer. A replica keeps a short backlog, which goes there
//! with its owner's reports of progress. None of this is stored.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

/// How many refused records a sender is told about.
pub const MAX_LINE_ERRORS: usize = 100;
/// How many a ticket still has once its sender is gone, for a retry.
const LINES_FOR_RETRY: usize = 4;
/// A backlog is sent on within a round trip, so only a failover or a stall can outgrow this.
const MAX_BACKLOG_BYTES: usize = 256 << 10;

/// The events that one state was given and did not count.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Uncounted {
    pub duplicates: u64,
    pub late: u64,
    pub rejected: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RefusedLine {
    pub line: u64,
    pub state: u16,
    pub reason: String,
}

/// What the states have not counted of some events.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Refusals {
    /// By state index. It is empty if they have counted all.
    pub uncounted: Vec<Uncounted>,
    /// The lowest lines, in order.
    pub lines: Vec<RefusedLine>,
}

impl Refusals {
    pub fn add(&mut self, more: &Self, max_lines: usize) {
        let states = self.uncounted.len().max(more.uncounted.len());
        self.uncounted.resize(states, Uncounted::default());
        for (sum, more) in self.uncounted.iter_mut().zip(&more.uncounted) {
            sum.duplicates += more.duplicates;
            sum.late += more.late;
            sum.rejected += more.rejected;
        }
        self.lines.extend_from_slice(&more.lines);
        self.lines.sort_by_key(|it| (it.line, it.state));
        self.lines.truncate(max_lines);
    }

    fn weight_bytes(&self) -> usize {
        let lines: usize = self.lines.iter().map(|it| size_of_val(it) + it.reason.len()).sum();
        size_of::<Self>() + size_of_val(&*self.uncounted) + lines
    }
}

/// What has become of one request's events under one router.
#[derive(Default)]
pub struct Ticket(Mutex<Account>);

#[derive(Default)]
pub struct Account {
    /// By state index: how many events are in the log.
    pub logged: Vec<u64>,
    pub refusals: Refusals,
    /// Some partition's refusals may be missing.
    pub has_gap: bool,
    is_abandoned: bool,
}

impl Ticket {
    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.0.lock()
    }

    /// Thousands of tickets are kept for retries, so one that nobody waits for keeps few lines.
    pub fn abandon(&self) {
        let mut account = self.account();
        account.is_abandoned = true;
        account.refusals.lines.truncate(LINES_FOR_RETRY);
        account.refusals.lines.shrink_to_fit();
    }

    fn add(&self, refusals: &Refusals) {
        let mut account = self.account();
        let max_lines = if account.is_abandoned { LINES_FOR_RETRY } else { MAX_LINE_ERRORS };
        account.refusals.add(refusals, max_lines);
    }
}

/// One partition's refusals, by the sequence of their frames.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct UnsentRefusals {
    frames: VecDeque<(u64, Refusals)>,
    /// Nothing is known of the frames up to this one.
    known_after: u64,
}

pub struct Feedback(Mutex<State>);

#[derive(Default)]
struct State {
    /// By sequence, for the frames that are not yet applied by all.
    tickets: BTreeMap<u64, Weak<Ticket>>,
    /// By partition, for those on other nodes: the last frame that it has told of.
    heard: BTreeMap<u32, u64>,
    backlog: UnsentRefusals,
    backlog_bytes: usize,
}

impl Feedback {
    /// For a log that is applied from after the frame `checkpointed`, or from within the next.
    pub fn new(checkpointed: u64) -> Self {
        let backlog = UnsentRefusals { known_after: checkpointed + 1, ..UnsentRefusals::default() };
        Self(Mutex::new(State { backlog, ..State::default() }))
    }

    /// It must come before the frame `sequence` is appended. All have applied the log up to `applied`.
    pub fn expect(&self, sequence: u64, ticket: &Arc<Ticket>, applied: u64) {
        let tickets = &mut self.0.lock().tickets;
        while let Some(oldest) = tickets.first_entry().filter(|it| *it.key() <= applied) {
            oldest.remove();
        }
        tickets.insert(sequence, Arc::downgrade(ticket));
    }

    /// From a partition on this node.
    pub fn tell(&self, sequence: u64, refusals: Refusals) {
        let state = &mut *self.0.lock();
        if let Some(ticket) = state.tickets.get(&sequence) {
            return ticket.upgrade().iter().for_each(|ticket| ticket.add(&refusals));
        }
        state.backlog_bytes += refusals.weight_bytes();
        state.backlog.frames.push_back((sequence, refusals));
        while state.backlog_bytes > MAX_BACKLOG_BYTES
            && let Some((sequence, oldest)) = state.backlog.frames.pop_front()
        {
            state.backlog_bytes -= oldest.weight_bytes();
            state.backlog.known_after = state.backlog.known_after.max(sequence);
        }
    }

    /// What a replica has been told of the frames after `sequence`.
    pub fn backlog_after(&self, sequence: u64) -> UnsentRefusals {
        let UnsentRefusals { frames, known_after } = &self.0.lock().backlog;
        let newer = frames.range(frames.partition_point(|(at, _)| *at <= sequence)..);
        UnsentRefusals { frames: newer.cloned().collect(), known_after: *known_after }
    }

    /// From the owner of `partition`, which has applied the log up to `applied`. Reports may repeat
    /// one another.
    pub fn hear(&self, partition: u32, applied: u64, backlog: &UnsentRefusals) {
        let State { tickets, heard, .. } = &mut *self.0.lock();
        let heard = heard.entry(partition).or_default();
        let is_news = |sequence: u64| sequence > *heard && sequence <= applied;
        for (sequence, refusals) in backlog.frames.iter().filter(|it| is_news(it.0)) {
            tickets.get(sequence).and_then(Weak::upgrade).inspect(|it| it.add(refusals));
        }
        let lost = tickets.range(..=backlog.known_after).filter(|it| is_news(*it.0));
        lost.filter_map(|(_, ticket)| ticket.upgrade()).for_each(|it| it.account().has_gap = true);
        *heard = applied.max(*heard);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_late(reason_bytes: usize) -> Refusals {
        Refusals {
            uncounted: vec![Uncounted { late: 1, ..Uncounted::default() }],
            lines: vec![RefusedLine { line: 1, state: 0, reason: "x".repeat(reason_bytes) }],
        }
    }

    #[test]
    fn a_repeated_report_counts_once_and_a_lost_one_leaves_a_gap() {
        let (sequencer, replica) = (Feedback::new(0), Feedback::new(0));
        let tickets: [Arc<Ticket>; 3] = Default::default();
        (2..).zip(&tickets).for_each(|(sequence, it)| sequencer.expect(sequence, it, 0));

        replica.tell(2, one_late(1));
        sequencer.hear(0, 2, &replica.backlog_after(0));
        sequencer.hear(0, 2, &replica.backlog_after(0));
        replica.tell(3, one_late(MAX_BACKLOG_BYTES));
        replica.tell(4, one_late(1));
        sequencer.hear(0, 4, &replica.backlog_after(2));

        let seen = tickets.each_ref().map(|ticket| {
            let account = ticket.account();
            (account.refusals.uncounted.first().map(|it| it.late), account.has_gap)
        });
        assert_eq!(seen, [(Some(1), false), (None, true), (Some(1), false)]);
    }
}
