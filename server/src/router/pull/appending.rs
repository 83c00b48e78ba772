//! Appends the frames of a source's shares, and makes one source of them again for the watermark and the status.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;

use super::reading::SourceStatus;
use super::share::Step;
use crate::log::{Origin, Payload, Records, SplitId};
use crate::router::{PATIENCE, Router};
use crate::source::Source;
use crate::time;

/// A node that is well tells of its share far more often.
const SILENT_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Appending<'r> {
    pub router: &'r Router,
    pub stream: usize,
    report: &'r (dyn Fn(SourceStatus) + Sync),
    state: Mutex<State>,
}

struct State {
    shares: Vec<Known>,
    /// What the last frame has said of the watermark.
    is_held: bool,
    /// Some frame has let the watermark move, or there was nothing to read.
    has_released: bool,
    /// The cursors that are in the log and may not be durable yet, each with its frame's sequence. The log's lag
    /// bounds how many there are.
    unconfirmed: VecDeque<(u64, SplitId, Bytes)>,
}

/// What is known of one share.
#[derive(Clone, Default)]
struct Known {
    status: SourceStatus,
    has_loaded: bool,
    /// While its node has yet to answer.
    asked_at: Option<Instant>,
}

impl Known {
    fn is_silent(&self) -> bool {
        self.asked_at.is_some_and(|it| it.elapsed() > SILENT_AFTER)
    }

    /// A silent node's splits may have events, and must not be taken for idle.
    fn holds_back(&self) -> bool {
        self.status.holds_back || self.is_silent()
    }
}

impl<'r> Appending<'r> {
    /// Nothing is known of a share until it tells, so meanwhile it holds the watermark back.
    pub fn new(
        router: &'r Router,
        stream: usize,
        shares: usize,
        report: &'r (dyn Fn(SourceStatus) + Sync),
    ) -> Self {
        let end = router.log.progress(|log| log.appended);
        let unconfirmed = router.serial.lock().marks[stream]
            .iter()
            .map(|(split, mark)| (end, *split, mark.cursor.clone()))
            .collect();
        let status = SourceStatus { holds_back: true, ..SourceStatus::default() };
        let shares = vec![Known { status, ..Known::default() }; shares];
        let state = State { shares, is_held: false, has_released: false, unconfirmed };
        Self { router, stream, report, state: Mutex::new(state) }
    }

    /// Runs a call to the node that has `share`. That stays silent unless it tells something, even if the call is given up.
    pub fn ask(
        &self,
        share: usize,
        call: impl FnOnce() -> Result<Vec<Step>, String>,
    ) -> Result<Vec<Step>, String> {
        self.state.lock().shares[share].asked_at.get_or_insert_with(Instant::now);
        let steps = call()?;
        self.state.lock().shares[share].asked_at.take_if(|_| !steps.is_empty());
        Ok(steps)
    }

    pub fn has_released(&self) -> bool {
        self.state.lock().has_released
    }

    pub fn tell(&self, share: usize, status: SourceStatus) {
        let State { shares, is_held, .. } = &mut *self.state.lock();
        if status.is_held_up || shares.iter().any(Known::is_silent) {
            self.router.serial.lock().active_at[self.stream] = time::now();
        }
        shares[share].status = status;
        // The shares that would say so in a frame may have none to give.
        let must_hold =
            shares.iter().any(if *is_held { Known::holds_back } else { Known::is_silent });
        if shares.len() > 1 && must_hold != *is_held && self.set_hold(must_hold) {
            *is_held = must_hold;
        }
        let sharing = (shares.len() > 1).then(|| format!("shared by {} nodes", shares.len()));
        let conditions = shares.iter().filter_map(|it| it.status.condition.as_deref());
        let condition =
            conditions.flat_map(|it| it.split("; ")).unique().chain(sharing.as_deref()).join("; ");
        let lag_records = shares.iter().map(|it| it.status.lag_records).sum();
        let condition = Some(condition).filter(|it| !it.is_empty());
        (self.report)(SourceStatus { condition, lag_records, ..SourceStatus::default() });
    }

    /// Appends a frame that only holds the watermark back or lets it go, and says whether the log has taken it.
    fn set_hold(&self, holds_back: bool) -> bool {
        let serial = self.router.serial.lock();
        let Some((&split, mark)) =
            serial.marks[self.stream].iter().find(|it| *it.0 != SplitId::PUSH)
        else {
            return false;
        };
        let origin = Origin::Pulled { split, holds_back, ends_split: false, is_behind: None };
        let records = Records::none(self.stream, origin, String::new(), mark.cursor.clone());
        drop(serial);
        self.router.append(records.into(), None).is_ok()
    }

    /// Says whether the log has taken it.
    pub fn put(&self, share: usize, mut payload: Option<Payload>, has_loaded: bool) -> bool {
        let State { shares, is_held, has_released, unconfirmed } = &mut *self.state.lock();
        let (mut reached, has_ended) = (None, matches!(payload, Some(Payload::Ended { .. })));
        if let Some(Payload::Records(records)) = &mut payload {
            reached = Some((records.split(), records.mark.cursor.clone()));
            if let Origin::Pulled { holds_back, .. } = &mut records.origin {
                shares[share].status.holds_back = *holds_back;
                *is_held = shares.iter().any(Known::holds_back);
                *holds_back = *is_held;
                *has_released |= !*is_held;
            }
        }
        let Ok(sequence) = payload.map(|it| self.router.append(it, None)).transpose() else {
            return false;
        };
        unconfirmed.extend(sequence.zip(reached).map(|(at, (split, to))| (at, split, to)));
        *has_released |= has_loaded;
        shares[share].has_loaded |= has_loaded || has_ended;
        if shares.iter().all(|it| it.has_loaded) {
            self.router.note_loaded(self.stream);
        }
        true
    }

    /// Tells `source` of the cursors that have become durable.
    pub fn confirm(&self, source: &dyn Source) {
        let durable = self.router.log.progress(|log| log.durable);
        let unconfirmed = &mut self.state.lock().unconfirmed;
        while let Some((_, split, cursor)) = unconfirmed.pop_front_if(|it| it.0 <= durable) {
            source.made_durable(split, &cursor);
        }
    }

    /// The same, after a moment's wait for all of them.
    pub fn confirm_last(&self, source: &dyn Source) {
        let last = self.state.lock().unconfirmed.back().map_or(0, |it| it.0);
        let _ = self.router.log.block_until(PATIENCE, |log| log.durable >= last);
        self.confirm(source);
    }
}
