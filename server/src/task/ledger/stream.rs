//! A ledger's part for one source or stage: how far it has been read, and what time it is there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::job::SourceSchema;
use crate::log::{Frame, Mark, Payload, Records, SplitId, Tally};
use crate::time::{Millis, Watermarks};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamLedger {
    pub watermarks: Watermarks,
    pub marks: BTreeMap<SplitId, Mark>,
    /// The tallies of the splits whose marks have been dropped.
    pub(super) forgotten: Tally,
    /// By slot: how many records had been decoded when the job began to look for its field.
    pub decoded_before: Vec<u64>,
    /// For a history source: the clock and the event time from which it has had every record.
    pub(super) start: Option<(Millis, Option<Millis>)>,
}

impl StreamLedger {
    /// For a stream that is added at `clock`.
    pub(super) fn at(clock: Millis) -> Self {
        let mut ledger = Self::default();
        ledger.watermarks.moment.clock = clock;
        ledger
    }

    /// Carries over what still holds as a source goes from `old` to `new`. A stage has neither. `states` has
    /// the old index of each state, if it had one.
    pub(super) fn adopt(
        &mut self,
        old: Option<&SourceSchema>,
        new: Option<&SourceSchema>,
        states: &[Option<usize>],
    ) {
        let slot_of = |field: &Option<_>| {
            old?.fields.iter().position(|known| known == field && field.is_some())
        };
        let (slots, decoded) = (
            Vec::from_iter(new.iter().flat_map(|it| &it.fields).map(slot_of)),
            self.tally().decoded,
        );
        self.decoded_before =
            slots.iter().map(|was| was.map_or(decoded, |was| self.decoded_before[was])).collect();
        // A stage carries the same parts for as long as it lasts.
        let same = |marks: &BTreeMap<_, Mark>| {
            Vec::from_iter(
                (0..marks.values().map(|it| it.tally.slots()).max().unwrap_or(0)).map(Some),
            )
        };
        let slots = if new.is_some() { slots } else { same(&self.marks) };
        let tallies = self.marks.values_mut().map(|mark| &mut mark.tally);
        tallies.chain([&mut self.forgotten]).for_each(|tally| tally.renumber(states, &slots));
        let Some((old, new)) = old.zip(new) else { return };
        if old.marks_since != new.marks_since {
            let retired = self.marks.extract_if(.., |split, _| *split != SplitId::PUSH);
            retired.for_each(|(_, mark)| self.forgotten.add(&mark.tally));
            self.watermarks.forget_splits();
        }
        if old.place_since != new.place_since {
            self.watermarks.reopen();
        }
        if old.time_since != new.time_since {
            self.watermarks.restart();
        }
    }

    /// The index of the first record of a frame that this partition has not seen, or `None` if the
    /// frame is to be ignored.
    ///
    /// Routers deliver at least once. A frame that starts past the mark would skip records, and one
    /// that adds none to it could only move it back.
    pub fn first_new_record(&self, records: &Records) -> Option<u32> {
        let mark = self.marks.get(&records.split()).map_or(0, |mark| mark.tally.received);
        let seen = mark.checked_sub(records.first_record)?;
        (seen == 0 || mark < records.mark.tally.received).then_some(seen as u32)
    }

    /// Moves its marks past a frame that is not ignored. This is the ledger of `stream`.
    pub(super) fn advance(&mut self, stream: usize, frame: &Frame) {
        match &frame.payload {
            _ if frame.stream() != Some(stream) => {}
            Payload::Records(records) => {
                if let Some(time) = records.recalled.and_then(|it| it.starts_at) {
                    self.start = Some((
                        self.watermarks.moment.clock,
                        time.max(self.start.and_then(|it| it.1)),
                    ));
                }
                self.marks.entry(records.split()).or_default().clone_from(&records.mark)
            }
            Payload::SplitForgotten { split, .. } => {
                self.marks.remove(split).inspect(|mark| self.forgotten.add(&mark.tally));
            }
            _ => {}
        }
    }

    /// What the router made of all its records so far.
    pub fn tally(&self) -> Tally {
        let mut total = self.forgotten.clone();
        self.marks.values().for_each(|mark| total.add(&mark.tally));
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame_of(records: std::ops::Range<u64>) -> Records {
        let mut payload = Records { first_record: records.start, ..Records::default() };
        payload.mark.tally.received = records.end;
        payload
    }

    #[test]
    fn the_mark_lets_each_record_through_once() {
        let mut ledger = StreamLedger::default();
        ledger.advance(0, &Frame { payload: frame_of(0..10).into(), ..Frame::default() });
        let first_new = |records| ledger.first_new_record(&frame_of(records));
        assert_eq!(first_new(10..20), Some(0), "the next frame");
        assert_eq!(first_new(10..10), Some(0), "one with only a new cursor");
        assert_eq!(first_new(6..20), Some(4), "one that repeats some records");
        assert_eq!(first_new(0..10), None, "the same frame again");
        assert_eq!(first_new(2..5), None, "a stale router's");
        assert_eq!(first_new(11..20), None, "one that follows a lost frame");
    }
}
