//! What became of the events of a frame.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::expr::{Datum, Fault, json};
use crate::log::Refused;
use crate::text::excerpt;
use crate::time::{self, Millis};

pub enum Outcome {
    Applied,
    Duplicate,
    Late,
    Rejected(Fault),
}

/// What a partition did with the events of one state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StateCounts {
    pub applied: u64,
    pub duplicate: u64,
    pub late: u64,
    pub rejected: u64,
}

impl StateCounts {
    pub fn add(&mut self, more: Self) {
        self.applied += more.applied;
        self.duplicate += more.duplicate;
        self.late += more.late;
        self.rejected += more.rejected;
    }
}

/// What an outcome is of: an event, or a timer.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// Its record's index in the frame.
    pub record: u32,
    pub key: &'a [u8],
    pub time: Millis,
}

pub struct Outcomes {
    /// By state index.
    pub counts: Vec<StateCounts>,
    /// The last ones.
    pub refused: VecDeque<Refused>,
}

impl Outcomes {
    pub fn new(states: usize) -> Self {
        Self { counts: vec![StateCounts::default(); states], refused: VecDeque::new() }
    }

    #[inline]
    pub(super) fn add(&mut self, state: u16, subject: Subject, outcome: Outcome) {
        let counts = &mut self.counts[usize::from(state)];
        match outcome {
            Outcome::Applied => counts.applied += 1,
            Outcome::Duplicate => counts.duplicate += 1,
            Outcome::Late => {
                counts.late += 1;
                let time = time::timestamp(subject.time);
                self.refuse(
                    state,
                    subject,
                    &format!("the event is late: its window at {time} was already final"),
                );
            }
            Outcome::Rejected(fault) => {
                counts.rejected += 1;
                self.refuse(state, subject, &fault.to_string());
            }
        }
    }

    #[cold]
    fn refuse(&mut self, state: u16, subject: Subject, reason: &str) {
        // The log has only the event, not the record that it came from.
        let (key, time) =
            (String::from_utf8_lossy(subject.key), time::timestamp(subject.time).to_string());
        let mut text = Vec::new();
        json::write_object(
            [("key", Datum::Text(&key)), ("time", Datum::Text(&time))],
            &mut text,
            Datum::write_json,
        );
        let [reason, text] = [reason, &String::from_utf8_lossy(&text)]
            .map(|text| excerpt(text, Refused::MAX_TEXT_BYTES));
        if self.refused.len() == Refused::KEPT {
            self.refused.pop_front();
        }
        self.refused.push_back(Refused {
            record: subject.record,
            state: Some(state),
            reason,
            text,
        });
    }
}
