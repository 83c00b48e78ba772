//! The frame that a batch is filling: each record's events, filed by partition and state.

use std::collections::VecDeque;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use qstate_proto::report::LineError;

use super::expansion::Allowance;
use super::looker::Looker;
use super::sections::{Sections, check_key, empty_tally, stored_key};
use super::table::{Action, TableRecords};
use super::timing::{self, Now, Strays};
use crate::expr::{Datum, Expr, Fault, Scope};
use crate::format::{Format, KeptText, Limits, Original, Record};
use crate::job::steps::{self, Host};
use crate::job::user::{Outlet, Program};
use crate::job::{Extractor, Plan, Routing, SourcePlan, deletion};
use crate::log::{Event, Lines, MAX_LINE_ERRORS, Records, Refused, Tally, Times};
use crate::text::excerpt;
use crate::time::{self, Millis};

/// About what an event takes in its frame besides its key and its input.
const EVENT_OVERHEAD_BYTES: usize = 8;

pub struct Draft<'p> {
    pub plan: &'p Plan,
    pub source: &'p SourcePlan,
    limits: Limits,
    whole: Option<usize>,
    pub allowance: Allowance<'p>,
    pub looker: Looker<'p>,
    pub table: Option<TableRecords<'p>>,
    pub sections: Sections,
    pub tally: Tally,
    pub kept: KeptText,
    pub ignores_filters: bool,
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
    pub now: Now,
    pub strays: Strays,
    /// If they are wanted: each key that an event has, with its state's index.
    pub keys: Option<Vec<(usize, String)>>,
}

impl<'p> Draft<'p> {
    pub fn new(
        plan: &'p Plan,
        stream: usize,
        limits: Limits,
        allowance: Allowance<'p>,
        strays: Strays,
    ) -> Self {
        let source = &*plan.sources[stream];
        Self {
            plan,
            source,
            limits,
            whole: source.fields.whole(),
            allowance,
            looker: Looker::new(plan, source),
            table: TableRecords::of(source),
            sections: Sections::new(plan, source.time.is_some()),
            tally: empty_tally(plan),
            events: vec![0; plan.states.len()],
            lines: Lines::default(),
            refused: VecDeque::new(),
            line_errors: Default::default(),
            input: Vec::new(),
            time: 0,
            high: Millis::MIN,
            now: Now { at: time::now(), is_fixed: false },
            kept: KeptText::default(),
            ignores_filters: false,
            strays,
            keys: None,
        }
    }

    /// Empties it into a frame's payload, whose mark has the tally of these records alone.
    pub fn take_records(&mut self) -> Records {
        let mut records = Records {
            stream: self.source.stream,
            lines: std::mem::take(&mut self.lines),
            refused: self.refused.drain(..).collect(),
            high: (self.high != Millis::MIN).then_some(self.high),
            times: if self.source.time.is_some() { Times::Version2 } else { Times::None },
            kept: self.source.kept.map(|_| self.kept.take()).unwrap_or_default(),
            ..self.sections.take()
        };
        records.mark.tally = std::mem::replace(&mut self.tally, empty_tally(self.plan));
        self.high = Millis::MIN;
        self.events.fill(0);
        self.strays.end_frame();
        records
    }

    #[inline]
    pub fn add<'a>(&mut self, record: Record<'a>, arena: &'a Bump)
    where
        'p: 'a,
    {
        self.lines.push(self.tally.received as u32, record.line);
        if let (Some(_), Ok(Some(slots))) = (self.source.kept, &record.slots) {
            self.kept.push(record.original, self.whole.map_or(Datum::Null, |slot| slots[slot]));
        }
        let routed = record.slots.and_then(|slots| {
            slots.map_or(Ok(0), |slots| self.route(slots, record.format, record.original, arena))
        });
        match routed {
            Ok(events) => self.tally.filtered += u64::from(events == 0),
            Err(fault) => self.reject(None, &fault, record.original),
        }
        self.tally.received += 1;
    }

    /// Takes a copy of a record through the steps, only so that its lookups note their keys.
    pub fn probe<'a>(&mut self, record: Original<'a>, slots: Option<&[Datum<'a>]>, arena: &'a Bump)
    where
        'p: 'a,
    {
        let (Some(slots), Routing::Sql { steps, .. }) = (slots, &self.source.routing) else {
            return;
        };
        let slots = arena.alloc_slice_copy(slots);
        if self.table.as_mut().is_none_or(|it| it.open(record, slots, arena) == Ok(Action::Upsert))
        {
            let mut host = StepHost {
                ignores_filters: self.ignores_filters,
                allowance: &mut Allowance::modest(),
                looker: &mut self.looker,
                frame_bytes: 0,
            };
            // Its faults are found again when it is added.
            let _ = steps::run(steps, slots, arena, &mut ArenaVec::new_in(arena), &mut host);
        }
    }

    /// Returns how many events the record gave. After an error it has given none.
    #[inline]
    fn route<'a>(
        &mut self,
        slots: &mut [Datum<'a>],
        format: Format,
        record: Original<'a>,
        arena: &'a Bump,
    ) -> Result<usize, Fault>
    where
        'p: 'a,
    {
        self.tally.decoded += 1;
        let Some(table) = &mut self.table else {
            return self.make_events(slots, format, record, arena);
        };
        let (action, table) = (table.open(record, slots, arena)?, table.plan);
        let deletes = match action {
            Action::Nothing => return Ok(0),
            Action::Truncate => {
                let event = self.event(&[], true, deletion::TRUNCATE);
                (0..self.plan.partitions)
                    .for_each(|partition| self.sections.push(partition, table.state, event));
                self.events[table.state] += 1;
                return Ok(1);
            }
            Action::Delete => true,
            Action::Upsert => match self.make_events(slots, format, record, arena)? {
                // In an envelope, a row that the steps drop has left the table.
                0 => table.envelope.is_some(),
                events => return Ok(events),
            },
        };
        if let Some(key) = table.own_key.as_ref().filter(|_| deletes) {
            self.push(
                table.state,
                primary_key(key, Scope { slots, arena })?,
                true,
                deletion::ALWAYS,
            )?;
        }
        Ok((action == Action::Delete).into())
    }

    #[inline]
    fn make_events<'a>(
        &mut self,
        slots: &mut [Datum<'a>],
        format: Format,
        record: Original,
        arena: &'a Bump,
    ) -> Result<usize, Fault>
    where
        'p: 'a,
    {
        let (before_steps, after_steps) = match &self.source.time {
            Some(rule) if rule.follows_steps => (None, Some(rule)),
            rule => (rule.as_ref(), None),
        };
        let time = before_steps
            .map_or(Ok(0), |rule| timing::time_of(rule, Scope { slots, arena }, &mut self.now))?;
        self.time = time;
        if let Some(slot) = self.source.fields.event_time {
            slots[slot] =
                time_datum(if self.source.time.is_some() { time } else { self.now.refresh() });
        }
        let events = match &self.source.routing {
            Routing::Rust(program) => self.run(&**program, slots, format, record, arena)?,
            Routing::Sql { steps, extractors } if steps.is_empty() && self.table.is_none() => {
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
                let mut host = StepHost {
                    ignores_filters: self.ignores_filters,
                    allowance: &mut self.allowance,
                    looker: &mut self.looker,
                    frame_bytes: self.sections.bytes,
                };
                steps::run(steps, slots, arena, &mut events, &mut host)?;
                for slots in events.iter().filter(|_| self.table.is_some()) {
                    check_key(
                        primary_key(&extractors[0].key, Scope { slots, arena })?,
                        self.limits,
                    )?;
                }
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
                    let slots =
                        match self.source.fields.event_time.filter(|_| after_steps.is_some()) {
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
        let (mut scratch, mut bytes) = (Bump::new(), self.sections.bytes);
        for slots in events {
            for extractor in extractors {
                scratch.reset();
                self.input.clear();
                let event = Scope { slots, arena: &scratch };
                // An event that fails is rejected for its state alone, when it is offered.
                if let Ok(Some((key, _))) = extractor.evaluate(event, &mut self.input) {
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
        let mut outlet = Emitted {
            events: ArenaVec::new_in(arena),
            host: StepHost {
                ignores_filters: false,
                allowance: &mut self.allowance,
                looker: &mut self.looker,
                frame_bytes: self.sections.bytes,
            },
            taken: Ok(()),
        };
        program.route(slots, format, &mut outlet)?;
        let events = outlet.taken.map(|()| outlet.events)?;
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
        for extractor @ &Extractor { state, .. } in extractors {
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
        self.allowance.take(event.arena.allocated_bytes(), self.sections.bytes)?;
        let Some((key, is_deletion)) = extractor.evaluate(event, input)? else { return Ok(false) };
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
        let key = stored_key(&self.plan.states[state], key);
        check_key(&key, self.limits)?;
        let event = self.event(key.as_bytes(), is_deletion, input);
        self.sections.push(qstate_proto::partition_of(&key, self.plan.partitions), state, event);
        self.events[state] += 1;
        Ok(())
    }

    #[inline]
    fn event<'e>(&self, key: &'e [u8], is_deletion: bool, input: &'e [u8]) -> Event<'e> {
        Event {
            record: self.tally.received as u32,
            key,
            is_deletion,
            input,
            time: self.time,
            high: self.high,
        }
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

struct StepHost<'h, 'p, 'a> {
    ignores_filters: bool,
    allowance: &'h mut Allowance<'a>,
    looker: &'h mut Looker<'p>,
    frame_bytes: usize,
}

impl Host for StepHost<'_, '_, '_> {
    fn ignores_filters(&self) -> bool {
        self.ignores_filters
    }

    #[inline]
    fn take_memory(&mut self, arena_bytes: usize) -> Result<(), Fault> {
        self.allowance.take(arena_bytes, self.frame_bytes)
    }

    fn look_up<'a>(
        &mut self,
        index: usize,
        key: Option<&str>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<Option<bool>, Fault> {
        self.looker.look_up(index, key, slots, arena)
    }
}

/// What a Rust job has made of one record so far.
struct Emitted<'h, 'p, 'a, 'b> {
    events: ArenaVec<'b, (usize, &'b str, &'b [u8])>,
    host: StepHost<'h, 'p, 'a>,
    taken: Result<(), Fault>,
}

impl Outlet for Emitted<'_, '_, '_, '_> {
    fn emit(&mut self, state: usize, key: &str, input: &[u8]) {
        if self.taken.is_ok() {
            let arena = self.events.bump();
            self.events.push((state, arena.alloc_str(key), arena.alloc_slice_copy(input)));
            self.host.frame_bytes += EVENT_OVERHEAD_BYTES + key.len() + input.len();
            self.taken = self.host.take_memory(arena.allocated_bytes());
        }
    }

    fn look_up(&mut self, into: &str, key: &str) -> Result<Option<String>, Fault> {
        self.host.looker.value_of(into, key)
    }
}

fn primary_key<'a>(key: &'a Expr, row: Scope<'_, 'a>) -> Result<&'a str, Fault> {
    key.eval(row)?.to_key(row.arena).ok_or_else(|| Fault::new("the record has no primary key"))
}

#[cold]
fn note_keys<'a>(
    extractors: &'a [Extractor],
    event: Scope<'_, 'a>,
    keys: &mut Vec<(usize, String)>,
) {
    for extractor in extractors {
        let key = extractor.key.eval(event).ok().and_then(|key| key.to_key(event.arena));
        keys.extend(key.map(|key| (extractor.state, key.to_owned())));
    }
}

fn time_datum(time: Millis) -> Datum<'static> {
    time::Time::instant(time).map_or(Datum::Null, Datum::Time)
}
