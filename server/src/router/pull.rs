//! Drives a source that is pulled, on a router thread of its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use super::metered::Metered;
use super::{Blocked, PATIENCE, Router};
use crate::access::Access;
use crate::log::{Origin, Payload, Records, SplitId, Tail};
use crate::meter::Activity;
use crate::source::{self, Read, Setup, Source, SourceError};
use crate::time::{self, Millis};

/// How often a source looks whether the states that it looks up can be read.
const LOOKUP_POLL: Duration = Duration::from_millis(20);

/// Tells a router thread to stop.
#[derive(Default)]
pub struct Stop {
    is_set: Mutex<bool>,
    changed: Condvar,
    deadline: Option<Instant>,
}

impl Stop {
    /// One that is set by itself.
    pub fn after(wait: Duration) -> Self {
        Self { deadline: Some(Instant::now() + wait), ..Self::default() }
    }

    pub fn set(&self) {
        *self.is_set.lock() = true;
        self.changed.notify_all();
    }

    /// Sleeps for `duration` or until stopped, and says whether it is stopped.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut is_set = self.is_set.lock();
        if !*is_set && !duration.is_zero() {
            self.changed.wait_for(&mut is_set, duration);
        }
        *is_set || self.deadline.is_some_and(|it| it <= Instant::now())
    }
}

/// What a job's status tells of its source.
#[derive(Debug, Clone, Default)]
pub struct SourceStatus {
    /// What it is doing or waiting for.
    pub condition: Option<String>,
    pub lag_records: u64,
}

/// The cursors that are in the log and may not be durable yet, each with its frame's sequence. The
/// log's lag bounds how many there are.
struct Unconfirmed(VecDeque<(u64, SplitId, Bytes)>);

impl Unconfirmed {
    /// Tells `source` of those that have become durable.
    fn confirm(&mut self, log: &Tail, source: &dyn Source) {
        let durable = log.progress(|log| log.durable);
        while let Some((_, split, cursor)) = self.0.pop_front_if(|it| it.0 <= durable) {
            source.made_durable(split, &cursor);
        }
    }

    /// The same, after a moment's wait for all of them.
    fn confirm_last(mut self, log: &Tail, source: &dyn Source) {
        if let Some((last, ..)) = self.0.back() {
            let _ = log.block_until(PATIENCE, |log| log.durable >= *last);
        }
        self.confirm(log, source);
    }
}

impl Router {
    /// Routes the source `stream` from its marks until it ends, fails or is stopped. `report` is told how
    /// the source is doing. `kept` has the source of the job's last sequencer, if any, and is left with
    /// this one.
    pub fn pull(
        &self,
        stream: usize,
        created_at: Millis,
        access: Option<Access>,
        kept: &mut Option<Box<dyn Source>>,
        stop: &Stop,
        report: impl Fn(SourceStatus),
    ) -> Result<(), SourceError> {
        let marks = self.serial.lock().marks[stream].clone();
        let end = self.log.progress(|log| log.appended);
        let cursors = marks.iter().map(|(split, mark)| (end, *split, mark.cursor.clone()));
        let mut unconfirmed = Unconfirmed(cursors.collect());
        let setup = Setup {
            plan: self.plan.sources[stream].clone(),
            limits: self.limits,
            marks,
            created_at,
            access,
        };
        // One that cannot go on is closed first, since the new one may need its port.
        let source = match kept.take().and_then(|mut it| it.take_over(&setup).then_some(it)) {
            None => source::open(setup)?,
            inherited => inherited,
        };
        let Some(mut source) = source else { return Ok(()) };
        let mut metered = Metered::new(
            self.batch(stream, None, |_| !stop.sleep(Duration::ZERO)),
            &self.log.stages,
        );
        let mut pause = Duration::ZERO;
        while !stop.sleep(std::mem::take(&mut pause)) {
            unconfirmed.confirm(&self.log, &*source);
            // Room comes first, so that what has been read never waits.
            let room = self.admit(PATIENCE).and_then(|()| Ok(metered.batch.check_lookups()?));
            let condition = match &room {
                Err(full @ Blocked::DiskFull { .. }) => Some(format!("disk_full: {full}")),
                Err(Blocked::Lookup(why)) => Some(why.to_string()),
                _ => source.condition(),
            };
            report(SourceStatus { condition, lag_records: source.lag_records() });
            if source.activity() == Activity::Unreachable
                || source.lag_records() > 0
                || matches!(room, Err(Blocked::Lookup(_)))
            {
                self.serial.lock().active_at[stream] = time::now();
            }
            match room {
                Ok(()) => {}
                Err(Blocked::Behind | Blocked::SinkBehind) => continue,
                Err(Blocked::DiskFull { .. }) => {
                    pause = PATIENCE;
                    continue;
                }
                Err(Blocked::Lookup(_)) => {
                    pause = LOOKUP_POLL;
                    continue;
                }
                Err(Blocked::Cancelled | Blocked::Ended(_)) => return Ok(()),
            }
            let (read, batch) = (metered.read(&mut *source)?, &mut metered.batch);
            if batch.check_is_whole().is_err() {
                // It is stopping, and the source has gone past what is in the log, so that is not kept.
                return Ok(());
            }
            let is_empty = batch.tally().received == 0;
            let has_read_all =
                matches!(read, Read::Idle(_) | Read::Finished) || source.is_behind() == Some(false);
            let has_loaded = has_read_all && source.has_caught_up();
            let (payload, reached) = match read {
                Read::Records { cursor, .. } if is_empty && cursor.is_empty() => continue,
                Read::Records { split, name, cursor } => {
                    let origin = Origin::Pulled {
                        split,
                        is_behind: source.is_behind(),
                        holds_back: source.holds_back(),
                        ends_split: source.has_ended(split),
                    };
                    let mut records = Records { origin, source: name, ..batch.take_records() };
                    records.mark.cursor = cursor.clone();
                    (records.into(), Some((split, cursor)))
                }
                Read::Forget(split) => (Payload::SplitForgotten { stream, split }, None),
                Read::Finished => (Payload::Ended { stream }, None),
                Read::Idle(duration) => {
                    pause = duration;
                    has_loaded.then(|| self.note_loaded(stream));
                    continue;
                }
            };
            let is_last = payload == Payload::Ended { stream };
            let sequence = self.append(payload, None).ok();
            if sequence.is_some() && (has_loaded || is_last) {
                self.note_loaded(stream);
            }
            unconfirmed.0.extend(sequence.zip(reached).map(|(at, (split, to))| (at, split, to)));
            if sequence.is_none() || is_last {
                unconfirmed.confirm_last(&self.log, &*source);
                return Ok(());
            }
        }
        unconfirmed.confirm_last(&self.log, &*source);
        *kept = Some(source);
        Ok(())
    }
}
