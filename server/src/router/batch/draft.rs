//! The frame that a batch is filling: each record's events, filed by partition and state.

use std::collections::VecDeque;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use qstate_proto::report::LineError;

use super::expansion::Allowance;
use super::timing::{self, Strays};
use crate::expr::{Datum, Fault, Scope};
use crate::format::{Format, Limits, Original, Record};
use crate::job::user::Program;
use crate::job::{Extractor, Plan, Routing, steps};
use crate::log::{
    Event, EventWriter, Lines, MAX_LINE_ERRORS, Records, Refused, Section, StateTally, Tally, Times,
};
use crate::text::excerpt;
use crate::time::{self, Millis};
use crate::units::Size;

/// About what an event takes in its frame besides its key and its input.
const EVENT_OVERHEAD_BYTES: usize = 8;

pub struct Draft<'p> {
    plan: &'p Plan,
    limits: Limits,
    pub allowance: Allowance<'p>,
    /// For each partition, one for each state.
    sections: Vec<EventWriter>,
    pub bytes: usize,
    pub tally: Tally,
    /// By state index: how many events the sections hold.
    pub events: Vec<u64>,
    lines: Lines,
    refused: VecDeque<Refused>,
    /// Since the batch was made: the first records rejected whole, and the first rejected for one state.
    pub line_errors: [Vec<LineError>; 2],
    input: Vec<u8>,

    /// The time of the event that is being offered, and the highest of those before it.
    time: Millis,
    high: Millis,
    now: Millis,
    pub strays: Strays,
    /// If they are wanted: each key that an event has, with its state's index.
    pub keys: Option<Vec<(usize, String)>>,
}

impl<'p> Draft<'p> {
    pub fn new(plan: &'p Plan, limits: Limits, allowance: Allowance<'p>, strays: Strays) -> Self {
        let sections = plan.partitions as usize * plan.states.len();
        Self {
            plan,
            limits,
            allowance,
            sections: vec![EventWriter::new(plan.time.is_some()); sections],
            bytes: 0,
            tally: empty_tally(plan),
            events: vec![0; plan.states.len()],
            lines: Lines::default(),
            refused: VecDeque::new(),
            line_errors: Default::default(),
            input: Vec::new(),
            time: 0,
            high: Millis::MIN,
            now: time::now(),
            strays,
            keys: None,
        }
    }

    /// Empties it into a frame's payload, whose mark has the tally of these records alone.
    pub fn take_records(&mut self) -> Records {
        let mut records = Records {
            lines: std::mem::take(&mut self.lines),
            refused: self.refused.drain(..).collect(),
            high: (self.high != Millis::MIN).then_some(self.high),
            times: if self.plan.time.is_some() { Times::Version2 } else { Times::None },
            ..Records::default()
        };
        records.mark.tally = std::mem::replace(&mut self.tally, empty_tally(self.plan));
        let mut body = Vec::with_capacity(std::mem::take(&mut self.bytes));
        let states = self.plan.states.len();
        let sections = self.sections.iter_mut().enumerate();
        for (index, events) in sections.filter(|(_, it)| !it.bytes().is_empty()) {
            let (partition, state) = ((index / states) as u32, (index % states) as u16);
            records.sections.push(Section { partition, state, bytes: events.bytes().len() as u32 });
            body.extend_from_slice(events.bytes());
            events.clear();
        }
        self.high = Millis::MIN;
        self.events.fill(0);
        self.strays.end_frame();
        Records { body: body.into(), ..records }
    }

    #[inline]
    pub fn add<'a>(&mut self, record: Record<'a>, arena: &'a Bump)
    where
        'p: 'a,
    {
        self.lines.push(self.tally.received as u32, record.line);
        let routed = record.slots.and_then(|slots| {
            slots.map_or(Ok(0), |slots| self.route(slots, record.format, record.original, arena))
        });
        match routed {
            Ok(events) => self.tally.filtered += u64::from(events == 0),
            Err(fault) => self.reject(None, &fault, record.original),
        }
        self.tally.received += 1;
    }

    /// Returns how many events the record gave. After an error it has given none.
    #[inline]
    fn route<'a>(
        &mut self,
        slots: &mut [Datum<'a>],
        format: Format,
        record: Original,
        arena: &'a Bump,
    ) -> Result<usize, Fault>
    where
        'p: 'a,
    {
        self.tally.decoded += 1;
        let (before_steps, after_steps) = match &self.plan.time {
            Some(rule) if rule.follows_steps => (None, Some(rule)),
            rule => (rule.as_ref(), None),
        };
        let time = before_steps
            .map_or(Ok(0), |rule| timing::time_of(rule, Scope { slots, arena }, &mut self.now))?;
        self.time = time;
        if let Some(slot) = self.plan.fields.event_time {
            slots[slot] = time_datum(if self.plan.time.is_some() { time } else { time::now() });
        }
        let events = match &self.plan.routing {
            Routing::Rust(program) => self.run(&**program, slots, format, record, arena)?,
            Routing::Sql { steps, extractors } if steps.is_empty() => {
                self.offer(extractors, Scope { slots, arena }, record);
                1
            }
            Routing::Sql { steps, extractors } => {
                // A record counts whole or not at all, so its events wait until nothing can fail.
                let (mut events, mut times) = (ArenaVec::new_in(arena), ArenaVec::new_in(arena));
                let record_bytes = record.weight_bytes(slots);
                if steps.iter().any(|step| matches!(step, steps::Step::Split { .. })) {
                    self.allowance.before_splitting(record_bytes);
                }
                let mut take_memory = |arena_bytes| self.allowance.take(arena_bytes, self.bytes);
                steps::run(steps, slots, arena, &mut events, &mut take_memory)?;
                let most_bytes = (events.len() * extractors.len()).saturating_mul(record_bytes);
                if !self.allowance.is_small(most_bytes) {
                    self.measure(extractors, &events, arena.allocated_bytes())?;
                }
                if let Some(rule) = after_steps {
                    for slots in &events {
                        times.push(timing::time_of(rule, Scope { slots, arena }, &mut self.now)?);
                    }
                }
                let mut scratch = Bump::new();
                for (index, slots) in events.iter().enumerate() {
                    scratch.reset();
                    self.time = times.get(index).copied().unwrap_or(self.time);
                    let slots = match self.plan.fields.event_time.filter(|_| after_steps.is_some())
                    {
                        None => *slots,
                        Some(slot) => {
                            let slots = scratch.alloc_slice_copy(slots);
                            slots[slot] = time_datum(self.time);
                            slots
                        }
                    };
                    self.offer(extractors, Scope { slots, arena: &scratch }, record);
                    times.get(index).inspect(|time| self.raise_high(**time));
                }
                events.len()
            }
        };
        if after_steps.is_none() {
            self.raise_high(time);
        }
        Ok(events)
    }

    /// Refuses a record whose events would be too large together, before any of them is written.
    fn measure(
        &mut self,
        extractors: &[Extractor],
        events: &[&[Datum]],
        arena_bytes: usize,
    ) -> Result<(), Fault> {
        let (mut scratch, mut bytes) = (Bump::new(), self.bytes);
        for slots in events {
            for extractor in extractors {
                scratch.reset();
                self.input.clear();
                let event = Scope { slots, arena: &scratch };
                // An event that fails is rejected for its state alone, when it is offered.
                if let Ok(Some((key, _))) = evaluate(extractor, event, &mut self.input) {
                    bytes += EVENT_OVERHEAD_BYTES + key.len() + self.input.len();
                }
                self.allowance.take(arena_bytes + scratch.allocated_bytes(), bytes)?;
            }
        }
        Ok(())
    }

    /// Raises the frame's highest time to `time`, unless that is a stray from the future.
    #[inline]
    fn raise_high(&mut self, time: Millis) {
        if !self.strays.is_stray(time, &mut self.now) {
            self.high = self.high.max(time);
        }
    }

    /// Takes a record through a Rust job, and returns how many events came of it.
    fn run(
        &mut self,
        program: &dyn Program,
        slots: &[Datum],
        format: Format,
        record: Original,
        arena: &Bump,
    ) -> Result<usize, Fault> {
        let (mut events, mut bytes, mut taken) = (ArenaVec::new_in(arena), self.bytes, Ok(()));
        program.route(slots, format, &mut |state, key, input| {
            if taken.is_ok() {
                events.push((state, &*arena.alloc_str(key), &*arena.alloc_slice_copy(input)));
                bytes += EVENT_OVERHEAD_BYTES + key.len() + input.len();
                taken = self.allowance.take(arena.allocated_bytes(), bytes);
            }
        })?;
        taken?;
        if let Some(keys) = &mut self.keys {
            keys.extend(events.iter().map(|(state, key, _)| (*state, (*key).to_owned())));
        }
        for &(state, key, input) in &events {
            if let Err(fault) = self.push(state, key, false, input) {
                self.reject(Some(state), &fault, record);
            }
        }
        Ok(events.len())
    }

    /// Offers one event to every state.
    #[inline]
    fn offer<'a>(&mut self, extractors: &'a [Extractor], event: Scope<'_, 'a>, record: Original) {
        if let Some(keys) = &mut self.keys {
            note_keys(extractors, event, keys);
        }
        let mut input = std::mem::take(&mut self.input);
        for (state, extractor) in extractors.iter().enumerate() {
            input.clear();
            match self.select(state, extractor, event, &mut input) {
                Ok(is_taken) => self.tally.states[state].skipped += u64::from(!is_taken),
                Err(fault) => self.reject(Some(state), &fault, record),
            }
        }
        self.input = input;
    }

    /// Writes what one state takes from an event, and says whether that is anything.
    #[inline]
    fn select<'a>(
        &mut self,
        state: usize,
        extractor: &'a Extractor,
        event: Scope<'_, 'a>,
        input: &mut Vec<u8>,
    ) -> Result<bool, Fault> {
        self.allowance.take(event.arena.allocated_bytes(), self.bytes)?;
        let Some((key, is_deletion)) = evaluate(extractor, event, input)? else { return Ok(false) };
        self.push(state, key, is_deletion, input).map(|()| true)
    }

    #[inline]
    fn push(
        &mut self,
        state: usize,
        key: &str,
        is_deletion: bool,
        input: &[u8],
    ) -> Result<(), Fault> {
        let ignores_case = self.plan.states[state].ignore_case;
        let key = if ignores_case { qstate_proto::fold_case(key) } else { key.into() };
        if key.len() > self.limits.max_key_bytes {
            return Err(key_too_long(key.len(), self.limits));
        }
        let partition = qstate_proto::partition_of(&key, self.plan.partitions) as usize;
        let event = Event {
            record: self.tally.received as u32,
            key: key.as_bytes(),
            is_deletion,
            input,
            time: self.time,
            high: self.high,
        };
        self.bytes += self.sections[partition * self.plan.states.len() + state].push(event);
        self.events[state] += 1;
        Ok(())
    }

    pub fn keep_line_error(&mut self, error: LineError) {
        let errors = &mut self.line_errors[usize::from(error.state.is_some())];
        errors.extend((errors.len() < MAX_LINE_ERRORS).then_some(error));
    }

    /// Rejects an event of `record` for one `state`, or with `None` the whole record.
    #[cold]
    fn reject(&mut self, state: Option<usize>, fault: &Fault, record: Original) {
        match state {
            Some(state) => self.tally.states[state].rejected += 1,
            None => self.tally.rejected += 1,
        }
        let start = record.shown(Refused::MAX_TEXT_BYTES);
        let [reason, text] =
            [&fault.to_string(), &*start].map(|text| excerpt(text, Refused::MAX_TEXT_BYTES));
        let record = self.tally.received as u32;
        let name = state.map(|state| self.plan.states[state].name.clone());
        self.keep_line_error(LineError::new(self.lines.of(record), reason.clone(), name));
        if self.refused.len() == Refused::KEPT {
            self.refused.pop_front();
        }
        self.refused.push_back(Refused { record, state: state.map(|it| it as u16), reason, text });
    }
}

/// The key that a state gives an event, if it takes it, and whether it is deleted. Its input is
/// appended to `input`.
#[inline(always)]
fn evaluate<'a>(
    extractor: &'a Extractor,
    event: Scope<'_, 'a>,
    input: &mut Vec<u8>,
) -> Result<Option<(&'a str, bool)>, Fault> {
    let is_deletion = extractor.delete_when.as_ref().map_or(Ok(false), |it| it.holds(event))?;
    if !is_deletion && !extractor.filter.as_ref().map_or(Ok(true), |it| it.holds(event))? {
        return Ok(None);
    }
    let Some(key) = extractor.key.eval(event)?.to_key(event.arena) else { return Ok(None) };
    if let Some(id) = &extractor.dedup_by {
        Datum::encode(id.eval(event)?.to_key(event.arena).map(Datum::Text), input);
    }
    if !is_deletion {
        extractor.aggregates.write_inputs(event, input)?;
    }
    Ok(Some((key, is_deletion)))
}

#[cold]
fn note_keys<'a>(
    extractors: &'a [Extractor],
    event: Scope<'_, 'a>,
    keys: &mut Vec<(usize, String)>,
) {
    for (state, extractor) in extractors.iter().enumerate() {
        let key = extractor.key.eval(event).ok().and_then(|key| key.to_key(event.arena));
        keys.extend(key.map(|key| (state, key.to_owned())));
    }
}

fn time_datum(time: Millis) -> Datum<'static> {
    time::Time::instant(time).map_or(Datum::Null, Datum::Time)
}

#[cold]
fn key_too_long(length: usize, limits: Limits) -> Fault {
    let limit = Size::of(limits.max_key_bytes);
    Fault::new(format!("the key is {length} bytes long, and the limit is {limit} (--max-key)"))
}

fn empty_tally(plan: &Plan) -> Tally {
    Tally { states: vec![StateTally::default(); plan.states.len()], ..Tally::default() }
}
