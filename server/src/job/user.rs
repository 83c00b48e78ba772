//! What the engine sees of a Rust job's code: functions over serialized values, with no types.
//!
//! Decoding a value is what gives user code its own copy, so readers never wait for that code and a
//! failure leaves the old value. Nothing here panics: a panic in user code is a fault.

use std::collections::BTreeMap;

use crate::expr::{Datum, Fault};
use crate::format::Format;
use crate::time::{Millis, Moment};
use crate::units::Size;

/// A value is decoded and encoded whole for each event. A larger one is a reject, so this cannot follow
/// `--memory`: a replay and every replica must reject the same.
const MAX_VALUE_BYTES: usize = 16 << 20;

/// Refuses a value, or an item of a list or a map, that is too large to keep.
pub fn check_value(value: &[u8]) -> Result<(), Fault> {
    if value.len() <= MAX_VALUE_BYTES {
        return Ok(());
    }
    Err(Fault::new(format!(
        "the value would be larger than {}; keep what grows in a process function's list or map",
        Size::of(MAX_VALUE_BYTES)
    )))
}

/// What the stateless part of a job can do with one record.
pub trait Outlet {
    /// Gives a state, by its index, an input for a key.
    fn emit(&mut self, state: usize, key: &str, input: &[u8]);

    /// The JSON of a key's value, by the source's lookup that goes `into` this name.
    fn look_up(&mut self, into: &str, key: &str) -> Result<Option<String>, Fault>;
}

/// Appends a serialized value as JSON.
pub type Show = fn(&[u8], &mut Vec<u8>) -> Result<(), Fault>;

/// The stateless part of a job.
pub trait Program: Send + Sync {
    fn route(&self, slots: &[Datum], format: Format, outlet: &mut dyn Outlet) -> Result<(), Fault>;
}

/// A state that its events are folded into.
pub trait UserFold: Send + Sync {
    fn fold(&self, old: Option<&[u8]>, event: &[u8]) -> Result<Vec<u8>, Fault>;
    fn can_merge(&self) -> bool;
    /// Only if it [`Self::can_merge`].
    fn merge(&self, earlier: &[u8], later: &[u8]) -> Result<Vec<u8>, Fault>;
    fn show(&self) -> Show;
}

/// How a state that a process function manages is kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Layout {
    Value,
    /// An element for each item, under a text that sorts in their order.
    List,
    Map,
}

/// A timer of a process function, at a time in epoch milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timer {
    /// Fires when the watermark reaches the time.
    EventTime(i64),
    /// Fires when the clock does.
    ProcessingTime(i64),
}

/// Why a process function is called.
pub enum Call<'a> {
    Event { input: &'a [u8], time: Millis },
    Timer(Timer),
}

/// One key's states, by state index, as they were before a call.
pub trait Stored {
    fn value(&mut self, state: usize) -> Option<Vec<u8>>;
    fn element_count(&mut self, state: usize) -> u64;
    fn element(&mut self, state: usize, text: &str) -> Option<Vec<u8>>;
    fn elements(&mut self, state: usize) -> BTreeMap<String, Vec<u8>>;
}

/// What a call did to one state.
#[derive(Debug, Default)]
pub struct Change {
    /// What was there is removed first.
    pub is_cleared: bool,
    pub value: Option<Vec<u8>>,
    /// `None` removes an element.
    pub elements: BTreeMap<String, Option<Vec<u8>>>,
}

/// All that a call did. None of it happens until the call has returned.
#[derive(Debug, Default)]
pub struct Effects {
    pub changes: BTreeMap<usize, Change>,
    /// In order: each timer, and whether it is set or cancelled.
    pub timers: Vec<(Timer, bool)>,
    /// As JSON.
    pub outputs: Vec<String>,
}

/// One partition's copy of a process function. Dropping it closes it.
pub trait Instance: Send {
    fn call(
        &mut self,
        key: &str,
        call: Call,
        moment: Moment,
        stored: &mut dyn Stored,
    ) -> Result<Effects, Fault>;
}

pub trait ProcessFactory: Send + Sync {
    /// Makes and opens a copy.
    fn open(&self) -> Result<Box<dyn Instance>, Fault>;
}
