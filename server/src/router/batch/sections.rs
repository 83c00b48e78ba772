//! The events of a frame that is being filled, by partition and state.

use std::borrow::Cow;

use crate::expr::Fault;
use crate::format::Limits;
use crate::job::{Plan, StatePlan};
use crate::log::{Event, EventWriter, Records, Section, StateTally, Tally};
use crate::units::Size;

pub struct Sections {
    /// For each partition, one for each state.
    writers: Vec<EventWriter>,
    states: usize,
    pub bytes: usize,
}

impl Sections {
    pub fn new(plan: &Plan, has_times: bool) -> Self {
        let states = plan.states.len();
        Self {
            writers: vec![EventWriter::new(has_times); plan.partitions as usize * states],
            states,
            bytes: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, partition: u32, state: usize, event: Event) {
        self.bytes += self.writers[partition as usize * self.states + state].push(event);
    }

    /// Empties it into a payload that has nothing else.
    pub fn take(&mut self) -> Records {
        let (mut sections, mut body) =
            (Vec::new(), Vec::with_capacity(std::mem::take(&mut self.bytes)));
        for (index, events) in
            self.writers.iter_mut().enumerate().filter(|(_, it)| !it.bytes().is_empty())
        {
            let (partition, state) = ((index / self.states) as u32, (index % self.states) as u16);
            sections.push(Section { partition, state, bytes: events.bytes().len() as u32 });
            body.extend_from_slice(events.bytes());
            events.clear();
        }
        Records { sections, body: body.into(), ..Records::default() }
    }
}

/// `key` as `state` has it.
#[inline]
pub fn stored_key<'k>(state: &StatePlan, key: &'k str) -> Cow<'k, str> {
    if state.ignore_case { qstate_proto::fold_case(key) } else { key.into() }
}

#[inline]
pub fn check_key(key: &str, limits: Limits) -> Result<(), Fault> {
    if key.len() <= limits.max_key_bytes { Ok(()) } else { Err(key_too_long(key.len(), limits)) }
}

#[cold]
fn key_too_long(length: usize, limits: Limits) -> Fault {
    let limit = Size::of(limits.max_key_bytes);
    Fault::new(format!("the key is {length} bytes long, and the limit is {limit} (--max-key)"))
}

pub fn empty_tally(plan: &Plan) -> Tally {
    Tally { states: vec![StateTally::default(); plan.states.len()], ..Tally::default() }
}
