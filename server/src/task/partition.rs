//! A partition: a deterministic fold over its part of a job's log. One task owns it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use qstate_proto::JobId;

use super::budget::Share;
use super::ledger::{Ledger, StateCounts};
use super::schedule::Schedule;
use crate::disk::DiskError;
use crate::expr::{Datum, Fault};
use crate::job::Plan;
use crate::log::{Ended, Event, Frame, Point, Refused, Tail};
use crate::operator::{Operator, Outcome, Receipts, State};
use crate::store::{Reach, ReadError, Store, keys};
use crate::text::excerpt;

/// The partition that also keeps what belongs to the whole job: receipts and the router's rejects.
pub const HOME: u32 = 0;

/// What other threads may see of a partition.
pub struct View {
    /// By state index.
    pub states: Vec<Arc<State>>,
    /// As of the last whole frame.
    pub ledger: Mutex<Ledger>,
    pub receipts: Arc<Receipts>,
}

/// A partition as of its last checkpoint, before it has a log.
pub struct Restored {
    store: Store,
    operators: Vec<Operator>,
    pub view: Arc<View>,
}

impl Restored {
    pub fn new(plan: &Plan, store: Store) -> Result<Self, DiskError> {
        let stored = store.snapshot();
        let named = |error| name_store(error, &store);
        let bytes =
            stored.get(keys::LEDGER, Reach::Disk, |bytes| Ok(bytes.to_vec())).map_err(named)?;
        let mut ledger = bytes
            .map_or(Ok(Ledger::default()), |bytes| Ledger::decode(&bytes, store.directory()))?;
        ledger.states.resize(plan.states.len(), StateCounts::default());
        let operators: Vec<_> = ((0..).zip(&plan.states))
            .map(|(index, state)| Operator::open(index, state.folding.clone(), stored.clone()))
            .collect::<Result<_, _>>()
            .map_err(named)?;
        let states = operators.iter().map(Operator::state).collect();
        let view =
            View { states, ledger: Mutex::new(ledger), receipts: Arc::new(Receipts::new(stored)) };
        Ok(Self { store, operators, view: Arc::new(view) })
    }

    pub fn attach(
        self,
        job: JobId,
        index: u32,
        log: Arc<Tail>,
        schedule: Schedule,
        memory: Share,
    ) -> Partition {
        let Self { store, operators, view } = self;
        Partition { job, index, store, operators, view, log, schedule, memory, has_applied: false }
    }
}

pub struct Partition {
    pub job: JobId,
    index: u32,
    store: Store,
    operators: Vec<Operator>,
    view: Arc<View>,
    log: Arc<Tail>,
    schedule: Schedule,
    pub memory: Share,
    has_applied: bool,
}

impl Partition {
    /// Does one bounded piece of work, and says whether there was any.
    pub fn step(&mut self) -> Result<bool, DiskError> {
        let must_evict = self.memory.is_excessive();
        if must_evict || self.schedule.is_due() {
            if self.try_checkpoint()? {
                if must_evict {
                    self.operators.iter_mut().for_each(Operator::evict);
                }
                self.account_memory();
                return Ok(true);
            }
            // Going on would break a bound. Waiting instead becomes back pressure.
            if must_evict || self.schedule.is_log_full() {
                return Ok(false);
            }
        }
        self.apply_next()
    }

    /// How long the task may sleep if nothing wakes it.
    pub fn next_look(&self) -> Option<Duration> {
        self.schedule.next_look()
    }

    /// Applies what the closed log still has, and checkpoints.
    pub fn close(&mut self) -> Result<(), DiskError> {
        while self.apply_next()? {}
        self.checkpoint()
    }

    /// Lets go of the store's files without a checkpoint.
    pub fn abandon(self) {
        self.store.halt();
    }

    /// Stops the whole job, which cannot go on without this partition.
    pub fn fail(self, reason: &str) {
        tracing::error!(job = %self.job, partition = self.index, "{reason}");
        self.log.end(Ended::Failed(format!("partition {}: {reason}", self.index)));
        self.abandon();
    }

    fn apply_next(&mut self) -> Result<bool, DiskError> {
        let Some(frame) = self.log.next_for(self.index) else { return Ok(false) };
        if !std::mem::replace(&mut self.has_applied, true) {
            self.warm_for_replay().map_err(|error| name_store(error, &self.store))?;
        }
        let began = Instant::now();
        self.apply(&frame).map_err(|error| name_store(error, &self.store))?;
        self.log.applied(self.index);
        self.schedule.applied(frame.weight_bytes(), began);
        self.account_memory();
        Ok(true)
    }

    /// Reading cold keys one run at a time would be most of a replay.
    fn warm_for_replay(&mut self) -> Result<(), ReadError> {
        if self.log.progress(|log| log.has_replayed(self.index)) {
            return Ok(());
        }
        let max_bytes = self.memory.fair_bytes() / self.operators.len();
        self.operators.iter_mut().try_for_each(|operator| operator.warm(max_bytes))
    }

    fn apply(&mut self, frame: &Frame) -> Result<(), ReadError> {
        let head = &frame.head;
        let mut ledger = self.view.ledger.lock();
        let Some(first_new) = ledger.first_new_record(head) else {
            ledger.sequence += 1;
            return Ok(());
        };
        let moment = (Point::after(ledger.sequence), ledger.clock.max(head.clock));
        drop(ledger);

        let mut sections = Vec::new();
        for (state, events) in frame.sections(self.index) {
            let mut outcomes =
                SectionOutcomes { state: state as u16, ..SectionOutcomes::default() };
            self.operators[state].apply(events, first_new, moment, &mut |event, outcome| {
                outcomes.add(event, outcome)
            })?;
            sections.push(outcomes);
        }

        let mut refused = Vec::new();
        if self.index == HOME {
            refused.extend(head.refused.iter().filter(|it| it.record >= first_new).cloned());
            if let Some(receipt) = head.receipt {
                self.view.receipts.add(receipt, moment.1);
            }
        }
        let mut ledger = self.view.ledger.lock();
        for section in sections {
            let counts = &mut ledger.states[usize::from(section.state)];
            counts.applied += section.counts.applied;
            counts.rejected += section.counts.rejected;
            refused.extend(section.refused);
        }
        refused.sort_by_key(|refused| refused.record);
        refused.into_iter().for_each(|refused| ledger.keep(head, refused));
        ledger.advance(head);
        ledger.sequence += 1;
        Ok(())
    }

    /// Checkpoints unless compaction is behind or the disk is full, and says whether it did.
    fn try_checkpoint(&mut self) -> Result<bool, DiskError> {
        if !self.schedule.may_try() {
            return Ok(false);
        }
        if !(self.schedule.has_unsaved_frames() && self.store.is_congested()) {
            match self.checkpoint() {
                Err(error) if error.is_disk_full() => tracing::debug!("{error}"),
                outcome => return outcome.map(|()| true),
            }
        }
        self.schedule.postpone();
        Ok(false)
    }

    fn checkpoint(&mut self) -> Result<(), DiskError> {
        if !self.schedule.has_unsaved_frames() {
            return Ok(());
        }
        let began = Instant::now();
        let ledger = self.view.ledger.lock().clone();
        self.store.checkpoint(|writer| {
            writer.put(keys::LEDGER, &ledger.encode())?;
            if self.index == HOME {
                self.view.receipts.save(ledger.clock, writer)?;
            }
            self.operators.iter().try_for_each(|operator| operator.save(writer))
        })?;
        let stored = self.store.snapshot();
        self.operators.iter_mut().for_each(|operator| operator.saved(stored.clone()));
        self.view.receipts.saved(ledger.clock, stored);
        self.log.checkpointed(self.index, ledger.sequence);
        self.schedule.checkpointed(began);
        tracing::debug!(job = %self.job, partition = self.index, took = ?began.elapsed(), "checkpoint");
        Ok(())
    }

    fn account_memory(&mut self) {
        let tables: usize = self.operators.iter().map(Operator::memory_bytes).sum();
        self.memory.set(tables + self.view.receipts.memory_bytes());
    }
}

fn name_store(error: ReadError, store: &Store) -> DiskError {
    match error {
        ReadError::Disk(error) => *error,
        other => DiskError::damaged(store.directory(), other),
    }
}

/// What became of the events of one section.
#[derive(Default)]
struct SectionOutcomes {
    state: u16,
    counts: StateCounts,
    /// The newest ones.
    refused: std::collections::VecDeque<Refused>,
}

impl SectionOutcomes {
    #[inline]
    fn add(&mut self, event: &Event, outcome: Outcome) {
        match outcome {
            Outcome::Applied => self.counts.applied += 1,
            Outcome::Rejected(fault) => self.rejected(event, &fault),
        }
    }

    #[cold]
    fn rejected(&mut self, event: &Event, fault: &Fault) {
        self.counts.rejected += 1;
        // The log has only the event, not the record that it came from.
        let mut text = b"{\"key\":".to_vec();
        Datum::Text(&String::from_utf8_lossy(event.key)).write_json(&mut text);
        text.push(b'}');
        let [reason, text] = [fault.to_string().as_str(), &String::from_utf8_lossy(&text)]
            .map(|text| excerpt(text, Refused::MAX_TEXT_BYTES));
        if self.refused.len() == Refused::KEPT {
            self.refused.pop_front();
        }
        self.refused.push_back(Refused {
            record: event.record,
            state: Some(self.state),
            reason,
            text,
        });
    }
}
