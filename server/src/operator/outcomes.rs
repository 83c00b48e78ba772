//! What became of the events of a frame.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::expr::Fault;
use crate::log::{Event, Refused, Uncounted};
use crate::text::excerpt;
use crate::time::{self, Millis};

pub enum Outcome {
    Applied,
    Duplicate,
    Late(Late),
    Rejected(Fault),
}

/// What an event has come too late for.
pub enum Late {
    Window,
    Dedup,
    Row,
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

/// All that a partition can tell of an event: the log does not keep the record that it came from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KnownEvent {
    pub key: String,
    pub time: Millis,
}

/// An event, or a timer, that a state has refused.
pub struct RefusedEvent {
    /// Its record's index in the frame. A timer has none.
    pub record: Option<u32>,
    pub state: u16,
    pub reason: String,
    pub event: KnownEvent,
}

pub struct Outcomes {
    /// By state index.
    pub counts: Vec<StateCounts>,
    /// By state index: the same without timers, for the sender. It is empty if all events counted.
    pub uncounted: Vec<Uncounted>,
    /// The last ones.
    pub refused: VecDeque<RefusedEvent>,
}

impl Outcomes {
    pub fn new(states: usize) -> Self {
        let counts = vec![StateCounts::default(); states];
        Self { counts, uncounted: Vec::new(), refused: VecDeque::new() }
    }

    #[inline]
    pub(super) fn add(&mut self, state: u16, event: &Event, outcome: Outcome) {
        match outcome {
            Outcome::Applied => self.counts[usize::from(state)].applied += 1,
            other => self.add_uncounted(state, event, other),
        }
    }

    #[cold]
    fn add_uncounted(&mut self, state: u16, event: &Event, outcome: Outcome) {
        self.uncounted.resize(self.counts.len(), Uncounted::default());
        let index = usize::from(state);
        let (counts, uncounted) = (&mut self.counts[index], &mut self.uncounted[index]);
        let reason = match outcome {
            Outcome::Applied => return,
            Outcome::Duplicate => {
                counts.duplicate += 1;
                uncounted.duplicates += 1;
                return;
            }
            Outcome::Late(late) => {
                counts.late += 1;
                uncounted.late += 1;
                late.reason(event.time)
            }
            Outcome::Rejected(fault) => {
                counts.rejected += 1;
                uncounted.rejected += 1;
                fault.to_string()
            }
        };
        self.refuse(Some(event.record), state, event.key, event.time, &reason);
    }

    /// A process function has failed on a timer, or a value could not be made for a sink.
    pub(super) fn reject_timer(&mut self, state: u16, key: &[u8], time: Millis, fault: &Fault) {
        self.counts[usize::from(state)].rejected += 1;
        self.refuse(None, state, key, time, &fault.to_string());
    }

    fn refuse(&mut self, record: Option<u32>, state: u16, key: &[u8], time: Millis, reason: &str) {
        let [reason, key] = [reason, &String::from_utf8_lossy(key)]
            .map(|text| excerpt(text, Refused::MAX_TEXT_BYTES));
        if self.refused.len() == Refused::KEPT {
            self.refused.pop_front();
        }
        let event = KnownEvent { key, time };
        self.refused.push_back(RefusedEvent { record, state, reason, event });
    }
}

impl Late {
    fn reason(&self, time: Millis) -> String {
        let time = time::timestamp(time);
        match self {
            Self::Window => format!("the event is late: its window at {time} was already final"),
            Self::Row => format!("the record is late: its row has changed since {time}"),
            Self::Dedup => format!(
                "the event is late: it may be a duplicate, as dedup has forgotten the ids at {time}; \
                 to take such events, reset the state with a longer 'within', or none"
            ),
        }
    }
}
