//! The events in a section of a frame.
//!
//! ```text
//! event    twice the records since the section's last event, plus one for a deletion; times; key; input
//! times    only with event time: the change in `time` and in `high` since the section's last event
//! ```
//!
//! Events use the primitives of [`crate::binary`]. An input is opaque here: only its state knows it.

use crate::binary::{Corrupt, Put, Reader};
use crate::time::Millis;

/// What one record gave one state.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Event<'a> {
    /// The record's index in its frame.
    pub record: u32,
    pub key: &'a [u8],
    /// The event removes its key.
    pub is_deletion: bool,
    pub input: &'a [u8],
    pub time: Millis,
    /// The highest time before it in its frame, or [`Millis::MIN`]. With that, each partition can
    /// tell the watermark at each event, though it sees only some of them.
    pub high: Millis,
}

impl Default for Event<'_> {
    fn default() -> Self {
        Self { record: 0, key: &[], is_deletion: false, input: &[], time: 0, high: Millis::MIN }
    }
}

/// Builds a section.
#[derive(Debug, Clone)]
pub struct EventWriter {
    bytes: Vec<u8>,
    has_times: bool,
    /// The numbers of the last event, from which the next one's are stored as differences.
    last: Event<'static>,
}

impl EventWriter {
    pub fn new(has_times: bool) -> Self {
        Self { bytes: Vec::new(), has_times, last: Event::default() }
    }

    /// Returns how many bytes the event took.
    #[inline]
    pub fn push(&mut self, event: Event) -> usize {
        let Self { bytes, last, .. } = self;
        let before = bytes.len();
        let step = u64::from(event.record - last.record) << 1 | u64::from(event.is_deletion);
        bytes.put_unsigned(step);
        last.record = event.record;
        if self.has_times {
            bytes.put_signed(event.time - last.time);
            bytes.put_unsigned(event.high.abs_diff(last.high));
            (last.time, last.high) = (event.time, event.high);
        }
        bytes.put_bytes(event.key);
        bytes.put_bytes(event.input);
        bytes.len() - before
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn events(&self) -> Events<'_> {
        Events::new(&self.bytes, self.has_times)
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        // One huge record must not leave its memory taken.
        self.bytes.shrink_to(512 << 10);
        self.last = Event::default();
    }
}

/// Reads a section.
#[derive(Debug, Clone)]
pub struct Events<'a> {
    reader: Reader<'a>,
    has_times: bool,
    last: Event<'a>,
}

impl<'a> Events<'a> {
    pub(super) fn new(bytes: &'a [u8], has_times: bool) -> Self {
        Self { reader: Reader::new(bytes), has_times, last: Event::default() }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Event<'a>>, Corrupt> {
        let Self { reader, last, .. } = self;
        if reader.is_empty() {
            return Ok(None);
        }
        let step = reader.unsigned()?;
        last.record = last.record.wrapping_add((step >> 1) as u32);
        if self.has_times {
            last.time = last.time.wrapping_add(reader.signed()?);
            last.high = last.high.wrapping_add_unsigned(reader.unsigned()?);
        }
        let (key, input) = (reader.bytes()?, reader.bytes()?);
        Ok(Some(Event { is_deletion: step & 1 == 1, key, input, ..*last }))
    }
}
