//! Appends the frames of a source's shares, and makes one source of them again for the watermark and the status.

use std::collections::VecDeque;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;

use super::reading::SourceStatus;
use crate::log::{Origin, Payload, SplitId};
use crate::router::{PATIENCE, Router};
use crate::source::Source;
use crate::time;

pub(super) struct Appending<'r> {
    pub router: &'r Router,
    pub stream: usize,
    report: &'r (dyn Fn(SourceStatus) + Sync),
    state: Mutex<State>,
}

struct State {
    /// Each with whether it has loaded.
    shares: Vec<(SourceStatus, bool)>,
    /// The cursors that are in the log and may not be durable yet, each with its frame's sequence. The log's lag
    /// bounds how many there are.
    unconfirmed: VecDeque<(u64, SplitId, Bytes)>,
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
        let shares =
            vec![(SourceStatus { holds_back: true, ..SourceStatus::default() }, false); shares];
        Self { router, stream, report, state: Mutex::new(State { shares, unconfirmed }) }
    }

    pub fn tell(&self, share: usize, status: SourceStatus) {
        if status.is_held_up {
            self.router.serial.lock().active_at[self.stream] = time::now();
        }
        let shares = &mut self.state.lock().shares;
        shares[share].0 = status;
        let conditions =
            shares.iter().filter_map(|it| it.0.condition.as_deref()).flat_map(|it| it.split("; "));
        let mut condition = conditions.unique().join("; ");
        if shares.len() > 1 {
            condition += &format!(
                "{}shared by {} nodes",
                if condition.is_empty() { "" } else { "; " },
                shares.len()
            );
        }
        let (condition, lag_records) = (
            Some(condition).filter(|it| !it.is_empty()),
            shares.iter().map(|it| it.0.lag_records).sum(),
        );
        (self.report)(SourceStatus { condition, lag_records, ..SourceStatus::default() });
    }

    /// Says whether the log has taken it.
    pub fn put(&self, share: usize, mut payload: Option<Payload>, has_loaded: bool) -> bool {
        let State { shares, unconfirmed } = &mut *self.state.lock();
        let (mut reached, has_ended) = (None, matches!(payload, Some(Payload::Ended { .. })));
        if let Some(Payload::Records(records)) = &mut payload {
            reached = Some((records.split(), records.mark.cursor.clone()));
            if let Origin::Pulled { holds_back, .. } = &mut records.origin {
                shares[share].0.holds_back = *holds_back;
                *holds_back = shares.iter().any(|it| it.0.holds_back);
            }
        }
        let Ok(sequence) = payload.map(|it| self.router.append(it, None)).transpose() else {
            return false;
        };
        unconfirmed.extend(sequence.zip(reached).map(|(at, (split, to))| (at, split, to)));
        shares[share].1 |= has_loaded || has_ended;
        if shares.iter().all(|it| it.1) {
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
