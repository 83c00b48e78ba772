//! Appends the frames of a source's shares, and makes one source of them again for the watermark and the status.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;

use super::reading::SourceStatus;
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
    /// If the last frame holds the watermark back for the sake of another share: an empty one that does not.
    release: Option<Records>,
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
        let state = State { shares, release: None, has_released: false, unconfirmed };
        Self { router, stream, report, state: Mutex::new(state) }
    }

    /// Runs a call to the node that has `share`.
    pub fn ask<T>(&self, share: usize, call: impl FnOnce() -> T) -> T {
        self.state.lock().shares[share].asked_at = Some(Instant::now());
        let answer = call();
        self.state.lock().shares[share].asked_at = None;
        answer
    }

    pub fn has_released(&self) -> bool {
        self.state.lock().has_released
    }

    pub fn tell(&self, share: usize, status: SourceStatus) {
        let State { shares, release, .. } = &mut *self.state.lock();
        if status.is_held_up || shares.iter().any(Known::is_silent) {
            self.router.serial.lock().active_at[self.stream] = time::now();
        }
        shares[share].status = status;
        if let Some(records) = release.take_if(|_| !shares.iter().any(Known::holds_back)) {
            // If the log takes no more, the next read finds that out.
            let _ = self.router.append(records.into(), None);
        }
        let sharing = (shares.len() > 1).then(|| format!("shared by {} nodes", shares.len()));
        let conditions = shares.iter().filter_map(|it| it.status.condition.as_deref());
        let condition =
            conditions.flat_map(|it| it.split("; ")).unique().chain(sharing.as_deref()).join("; ");
        let lag_records = shares.iter().map(|it| it.status.lag_records).sum();
        let condition = Some(condition).filter(|it| !it.is_empty());
        (self.report)(SourceStatus { condition, lag_records, ..SourceStatus::default() });
    }

    /// Says whether the log has taken it.
    pub fn put(&self, share: usize, mut payload: Option<Payload>, has_loaded: bool) -> bool {
        let State { shares, release, has_released, unconfirmed } = &mut *self.state.lock();
        let (mut reached, has_ended) = (None, matches!(payload, Some(Payload::Ended { .. })));
        if let Some(Payload::Records(records)) = &mut payload {
            let cursor = records.mark.cursor.clone();
            reached = Some((records.split(), cursor.clone()));
            if let Origin::Pulled { ref mut holds_back, split, ends_split, is_behind } =
                records.origin
            {
                shares[share].status.holds_back = *holds_back;
                *holds_back = shares.iter().any(Known::holds_back);
                *has_released |= !*holds_back;
                let origin = Origin::Pulled { holds_back: false, split, ends_split, is_behind };
                *release = (*holds_back && shares.len() > 1)
                    .then(|| Records::none(self.stream, origin, records.source.clone(), cursor));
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
