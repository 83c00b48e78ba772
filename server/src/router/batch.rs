//! Turns records into the events of one frame.
//!
//! A batch does not know where in its split it will land, so any number can be built at once. The
//! router numbers them as it commits them.

use std::collections::VecDeque;

use bumpalo::Bump;
use qstate_proto::report::LineError;

use crate::expr::{Datum, Fault, Scope};
use crate::format::{Limits, Parser, Record, Unreadable};
use crate::job::{Plan, Routing, Selection};
use crate::log::{Event, EventWriter, Frame, Head, Lines, Refused, Section, StateTally, Tally};
use crate::source::{Drained, Intake};
use crate::text::excerpt;
use crate::units::Size;

/// A frame is full at either bound. Larger ones save little, and delay reads of what they hold.
const FRAME_BYTES: usize = 256 << 10;
const FRAME_RECORDS: u64 = 32 << 10;
/// How many rejected records a sender is told about.
const MAX_LINE_ERRORS: usize = 100;

pub struct Batch<'p> {
    arena: Bump,
    draft: Draft<'p>,
}

struct Draft<'p> {
    plan: &'p Plan,
    limits: Limits,
    /// For each partition, one for each state.
    sections: Vec<EventWriter>,
    bytes: usize,
    tally: Tally,
    /// The batch is full at this many records.
    max_records: u64,
    lines: Lines,
    refused: VecDeque<Refused>,
    /// The first rejected records since the batch was made.
    line_errors: Vec<LineError>,
    input: Vec<u8>,
}

impl<'p> Batch<'p> {
    pub fn new(plan: &'p Plan, limits: Limits) -> Self {
        let draft = Draft {
            plan,
            limits,
            sections: vec![EventWriter::default(); plan.partitions as usize * plan.states.len()],
            bytes: 0,
            tally: empty_tally(plan),
            max_records: FRAME_RECORDS,
            lines: Lines::default(),
            refused: VecDeque::new(),
            line_errors: Vec::new(),
            input: Vec::new(),
        };
        Self { arena: Bump::new(), draft }
    }

    pub fn tally(&self) -> &Tally {
        &self.draft.tally
    }

    /// Ends the next frame after at most this many records.
    pub fn stop_after(&mut self, records: u64) {
        self.draft.max_records = records.min(FRAME_RECORDS);
    }

    pub fn into_line_errors(self) -> Vec<LineError> {
        self.draft.line_errors
    }

    /// Empties the batch into a frame, whose mark has the tally of these records alone.
    pub fn take_frame(&mut self) -> Frame {
        let draft = &mut self.draft;
        let (lines, refused) =
            (std::mem::take(&mut draft.lines), draft.refused.drain(..).collect());
        let mut head = Head { lines, refused, ..Head::default() };
        head.mark.tally = std::mem::replace(&mut draft.tally, empty_tally(draft.plan));
        let mut body = Vec::with_capacity(std::mem::take(&mut draft.bytes));
        let states = draft.plan.states.len();
        for (index, events) in
            draft.sections.iter_mut().enumerate().filter(|(_, it)| !it.bytes().is_empty())
        {
            let (partition, state) = ((index / states) as u32, (index % states) as u16);
            head.sections.push(Section { partition, state, bytes: events.bytes().len() as u32 });
            body.extend_from_slice(events.bytes());
            events.clear();
        }
        draft.max_records = FRAME_RECORDS;
        Frame { head, body: body.into() }
    }
}

impl Intake for Batch<'_> {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        while self.draft.bytes < FRAME_BYTES && self.draft.tally.received < self.draft.max_records {
            self.arena.reset();
            match parser.next(&self.arena)? {
                Some(record) => self.draft.add(record, &self.arena),
                None => return Ok(Drained::Parser),
            }
        }
        Ok(Drained::Full)
    }
}

impl<'p> Draft<'p> {
    #[inline]
    fn add<'a>(&mut self, record: Record<'a>, arena: &'a Bump)
    where
        'p: 'a,
    {
        self.lines.push(self.tally.received as u32, record.line);
        let routed = record.slots.and_then(|slots| match &self.plan.routing {
            Routing::Sql(selections) => {
                self.offer(selections, slots, record.bytes, arena);
                Ok(())
            }
            Routing::Rust(program) => {
                // The record counts for all of its states or none, so its events wait here.
                let mut events = bumpalo::collections::Vec::new_in(arena);
                program.route(slots, record.format, &mut |state, key, input| {
                    events.push((state, &*arena.alloc_str(key), &*arena.alloc_slice_copy(input)));
                })?;
                for (state, key, input) in events {
                    if let Err(fault) = self.push(state, key, input) {
                        self.reject_event(state, &fault, record.bytes);
                    }
                }
                Ok(())
            }
        });
        if let Err(fault) = routed {
            self.reject_record(&fault, record.line, record.bytes);
        }
        self.tally.received += 1;
    }

    /// Offers one event to every state.
    #[inline]
    fn offer<'a>(
        &mut self,
        selections: &'a [Selection],
        slots: &[Datum<'a>],
        record: &[u8],
        arena: &'a Bump,
    ) {
        let mut input = std::mem::take(&mut self.input);
        for (state, selection) in selections.iter().enumerate() {
            input.clear();
            let offered =
                select(selection, Scope { slots, arena }, &mut input).and_then(|key| match key {
                    Some(key) => self.push(state, key, &input),
                    None => {
                        self.tally.states[state].skipped += 1;
                        Ok(())
                    }
                });
            if let Err(fault) = offered {
                self.reject_event(state, &fault, record);
            }
        }
        self.input = input;
    }

    #[inline]
    fn push(&mut self, state: usize, key: &str, input: &[u8]) -> Result<(), Fault> {
        let key = if self.plan.states[state].ignore_case {
            qstate_proto::fold_case(key)
        } else {
            key.into()
        };
        if key.len() > self.limits.max_key_bytes {
            let (length, limit) = (key.len(), Size::of(self.limits.max_key_bytes));
            return Err(Fault::new(format!(
                "the key is {length} bytes long, and the limit is {limit} (--max-key)"
            )));
        }
        let partition = qstate_proto::partition_of(&key, self.plan.partitions) as usize;
        let event = Event { record: self.tally.received as u32, key: key.as_bytes(), input };
        self.bytes += self.sections[partition * self.plan.states.len() + state].push(event);
        Ok(())
    }

    #[cold]
    fn reject_record(&mut self, fault: &Fault, line: u64, record: &[u8]) {
        self.tally.rejected += 1;
        let reason = self.keep_refused(None, fault, record);
        if self.line_errors.len() < MAX_LINE_ERRORS {
            self.line_errors.push(LineError::new(line, reason));
        }
    }

    #[cold]
    fn reject_event(&mut self, state: usize, fault: &Fault, record: &[u8]) {
        self.tally.states[state].rejected += 1;
        self.keep_refused(Some(state as u16), fault, record);
    }

    /// Returns the reason as it is kept.
    fn keep_refused(&mut self, state: Option<u16>, fault: &Fault, record: &[u8]) -> String {
        let start =
            String::from_utf8_lossy(&record[..record.len().min(Refused::MAX_TEXT_BYTES + 4)]);
        let [reason, text] =
            [&fault.to_string(), &*start].map(|text| excerpt(text, Refused::MAX_TEXT_BYTES));
        if self.refused.len() == Refused::KEPT {
            self.refused.pop_front();
        }
        self.refused.push_back(Refused {
            record: self.tally.received as u32,
            state,
            reason: reason.clone(),
            text,
        });
        reason
    }
}

/// The key of the event for one state, with its input written to `input`. `None` skips the event.
#[inline]
fn select<'a>(
    selection: &'a Selection,
    scope: Scope<'_, 'a>,
    input: &mut Vec<u8>,
) -> Result<Option<&'a str>, Fault> {
    let Some(key) = selection.key.eval(scope)?.to_key(scope.arena) else { return Ok(None) };
    selection.aggregates.write_inputs(scope, input)?;
    Ok(Some(key))
}

fn empty_tally(plan: &Plan) -> Tally {
    Tally { states: vec![StateTally::default(); plan.states.len()], ..Tally::default() }
}
