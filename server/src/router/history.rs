//! Reads a source's past for a backfill, and takes purged records out of its kept input.

use std::collections::BTreeMap;
use std::time::Duration;

use bumpalo::Bump;

use super::batch::Batch;
use super::pull::Stop;
use super::{Blocked, PATIENCE, Router};
use crate::access::Access;
use crate::binary::Corrupt;
use crate::format::{KeptText, Parser, Record};
use crate::log::{Chunk, Ended, Mark, Origin, Recalled, Records, SplitId};
use crate::source::{self, Chunks, KeptSource, Read, Setup, Source, SourceError};
use crate::time::Millis;

/// History waits while the log has this much that is not applied. So a post finds little ahead of it, and a live
/// backlog goes first.
const MAX_LAG_BYTES: usize = 1 << 20;

/// How far a source has come, which is as far as its history is to be read.
pub struct Until {
    pub marks: BTreeMap<SplitId, Mark>,
    pub watermark: Millis,
    /// Where its kept input is, if it has that.
    pub chunks: Option<Box<dyn Chunks>>,
}

#[derive(Debug, thiserror::Error, derive_more::From)]
pub enum Unread {
    #[error(transparent)]
    Blocked(Blocked),
    #[error(transparent)]
    Source(SourceError),
}

impl Router {
    /// Routes the history source `stream` from its marks, and returns how many records short of `until` it ends.
    /// `report` is told what it waits for.
    pub fn recall(
        &self,
        stream: usize,
        Until { marks: ends, watermark, chunks }: Until,
        (created_at, access): (Millis, Option<Access>),
        stop: &Stop,
        report: impl Fn(Option<String>),
    ) -> Result<u64, Unread> {
        let (plan, marks) = (&self.plan.sources[stream], self.serial.lock().marks[stream].clone());
        let left = |marks: &BTreeMap<SplitId, Mark>| {
            let given = |split| marks.get(split).map_or(0, |it| it.tally.received);
            BTreeMap::from_iter(
                ends.iter()
                    .map(|(split, end)| (*split, end.tally.received.saturating_sub(given(split)))),
            )
        };
        let mut batch = self.inlets.batch(stream, false, |_| !stop.sleep(Duration::ZERO));
        batch.wanted = Some(left(&marks));
        if left(&marks).values().all(|it| *it == 0) {
            return Ok(0);
        }
        let setup =
            Setup { plan: plan.clone(), limits: self.inlets.limits, marks, created_at, access };
        let mut source: Box<dyn Source> = match chunks {
            Some(chunks) => {
                let own = self.plan.states.iter().filter(|it| it.streams.contains(&stream));
                let needs_arrivals =
                    own.into_iter().any(|it| it.goes_by_arrival() || it.ttl.is_some())
                        || (plan.time.is_none() && plan.fields.event_time.is_some());
                let end = ends.get(&SplitId::PUSH).map_or(0, |it| Chunk::next_after(&it.cursor));
                Box::new(KeptSource::new(setup, chunks, end, needs_arrivals))
            }
            None => source::open_history(setup, &ends)?,
        };
        let mut pause = Duration::ZERO;
        loop {
            if stop.sleep(std::mem::take(&mut pause)) {
                return Err(Blocked::Ended(Ended::Closed).into());
            }
            // Reads go first, as they do between a worker's turns.
            std::thread::yield_now();
            if !self.has_room_for_history()? {
                continue;
            }
            batch.check_lookups().map_err(Blocked::Lookup)?;
            let read = source.read(&mut batch)?;
            batch.check_is_whole().map_err(Blocked::Lookup)?;
            report(
                source
                    .condition()
                    .filter(|_| source.activity() == crate::meter::Activity::Unreachable),
            );
            match read {
                Read::Records { split, name, cursor } => {
                    let mut records = Records { source: name, ..batch.take_records() };
                    records.mark.cursor = cursor;
                    self.append_history(records, (split, watermark), &*source, &mut batch)?;
                }
                Read::Idle(_) if source.has_caught_up() => break,
                Read::Idle(duration) => pause = duration,
                Read::Forget(_) => {}
                Read::Finished => break,
            }
        }
        Ok(left(&self.serial.lock().marks[stream]).values().sum())
    }

    fn has_room_for_history(&self) -> Result<bool, Blocked> {
        if let Some(full) = self.lack_of_disk() {
            return Err(full);
        }
        Ok(self.log.block_until(PATIENCE, |_| !self.are_edges_full())?
            && self.log.block_for_lag(PATIENCE, MAX_LAG_BYTES)?)
    }

    fn append_history(
        &self,
        mut records: Records,
        (split, ceiling): (SplitId, Millis),
        source: &dyn Source,
        batch: &mut Batch,
    ) -> Result<(), Blocked> {
        let (recall, tally) = (source.recall(), &mut records.mark.tally);
        let left_out = recall.map_or(0, |it| it.left_out);
        (tally.received, tally.filtered) = (tally.received + left_out, tally.filtered + left_out);
        let left = batch.wanted.get_or_insert_default().entry(split).or_default();
        *left = left.saturating_sub(tally.received);
        let is_behind = source.is_behind().unwrap_or(*left > 0);
        let (ends_split, is_behind) =
            if recall.is_some() { (false, None) } else { (!is_behind, Some(is_behind)) };
        records.origin =
            Origin::Pulled { split, ends_split, holds_back: source.holds_back(), is_behind };
        // The source itself has kept those that no state could take.
        records.refused.retain(|it| it.state.is_some());

        let marks = &self.serial.lock().marks[records.stream].clone();
        let is_first = |it: &Mark| it.tally.received == 0;
        // A topic's partitions lose their oldest records each by itself, and files go one after another.
        let opens = recall.is_some_and(|it| it.follows_gap)
            || if source.is_behind().is_some() {
                marks.get(&split).is_none_or(is_first)
            } else {
                marks.values().all(is_first)
                    || (source.follows_gap(split) && marks.get(&split).is_none_or(is_first))
            };
        let starts_at = (opens && records.mark.tally.received > 0).then(|| records.earliest_time());
        records.recalled =
            Some(Recalled { arrival: recall.map(|it| it.arrival), ceiling, starts_at });
        self.append(records.into(), None).map(drop)
    }

    /// Logs the chunk `number` of the source `stream` again, without the records that have `key` in `state`, or that
    /// are rejects and spell it. It does nothing if there are none.
    pub fn purge_chunk(
        &self,
        stream: usize,
        (number, bytes): (u64, &[u8]),
        (state, key): (usize, &str),
    ) -> Result<(), Unread> {
        let (plan, damaged) = (&self.plan.sources[stream], |_: Corrupt| {
            SourceError("the kept input is damaged".to_owned())
        });
        let (chunk, text) = Chunk::split(bytes).map_err(damaged)?;
        let mut parser: Parser =
            KeptText::parser(text, &plan.input, &plan.fields, self.inlets.limits)
                .map_err(damaged)?;
        let mut batch =
            self.inlets.batch(stream, false, |waited| waited < super::push::LOOKUP_WAIT);
        let (mut rest, mut arena, mut has_changed) = (KeptText::default(), Bump::new(), false);
        while let Some(record @ Record { original, .. }) =
            parser.next(&arena).map_err(|it| SourceError(it.0))?
        {
            let keys =
                batch.keys_in(state, record, chunk.arrival, &arena).map_err(Blocked::Lookup)?;
            if keys.map_or_else(|| original.spells(key), |keys| keys.iter().any(|it| it == key)) {
                has_changed = true;
            } else {
                rest.push(original, crate::expr::Datum::Null);
            }
            arena.reset();
        }
        if has_changed {
            rest.parsed_by(&parser);
            let mut records = Records { stream, ..Records::default() };
            records.add_chunk(&self.plan, number, &chunk.with(&rest.take()));
            self.append(records.into(), None)?;
        }
        Ok(())
    }
}
