//! Reads a job's sources to their ends, and sorts what they give by time.
//!
//! A source is routed at once, on all cores, unless it has a lookup. Then its records are only decoded, since their
//! steps must wait for their time.
//!
//! ```text
//! event     twice its state; whether it is a deletion; its key; its input
//! record    twice its stream and one; its line; a datum for each slot, after a byte for its decimal mark
//! ```

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bumpalo::Bump;
use indicatif::ProgressBar;

use super::sorter::Sorter;
use super::{ReplayError, progress_bar};
use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Datum, DecimalMark, Fault, Scope};
use crate::format::Limits;
use crate::job::{Files, Plan, SourcePlan, SourceSpec};
use crate::log::{Event, Records, Tally};
use crate::meter::Activity;
use crate::router::{Batch, Decoders};
use crate::source::{self, EachRecord, Intake, Read, Setup};
use crate::text::Invalid;
use crate::time::Millis;

/// The time of a table's records, if it has none: it is whole before anything happens.
pub const BEFORE_ALL: Millis = -(1 << 50);
const MARKS: [DecimalMark; 3] = [DecimalMark::Point, DecimalMark::Comma, DecimalMark::Either];
const SHOWN_REJECTS: usize = 5;

/// At one time, records that look a state up come after the events that change it.
pub fn order(time: Millis, looks_up: bool) -> i64 {
    time << 1 | i64::from(looks_up)
}

pub enum Entry<'a> {
    Event(usize, Event<'a>),
    Record { stream: usize, line: u64, slots: &'a mut [Datum<'a>] },
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8], arena: &'a Bump) -> Result<Self, Corrupt> {
        let mut reader = Reader::new(bytes);
        let (tag, second) = (reader.unsigned()? as usize, reader.unsigned()?);
        if tag % 2 == 0 {
            return Ok(Self::Event(
                tag / 2,
                Event {
                    is_deletion: second == 1,
                    key: reader.bytes()?,
                    input: reader.bytes()?,
                    ..Event::default()
                },
            ));
        }
        let mut slots = bumpalo::collections::Vec::new_in(arena);
        while !reader.is_empty() {
            slots.push(
                match (
                    MARKS.get(usize::from(reader.byte()?)),
                    Datum::decode(&mut reader)?.ok_or(Corrupt)?,
                ) {
                    (Some(mark), Datum::Text(text)) => Datum::Numeral(text, *mark),
                    (_, datum) => datum,
                },
            );
        }
        Ok(Self::Record { stream: tag / 2, line: second, slots: slots.into_bump_slice_mut() })
    }
}

/// What was not counted.
#[derive(Default)]
pub struct Rejects {
    pub count: u64,
    first: Vec<String>,
}

impl Rejects {
    pub fn note(&mut self, reason: impl FnOnce() -> String) {
        self.first.extend((self.first.len() < SHOWN_REJECTS).then(reason));
    }

    pub fn take_from(&mut self, records: &Records) {
        let Tally { rejected, states, .. } = &records.mark.tally;
        self.count += rejected + states.iter().map(|it| it.rejected).sum::<u64>();
        for it in &records.refused {
            self.note(|| {
                format!("{} line {}: {}", records.source, records.lines.of(it.record), it.reason)
            });
        }
    }

    /// `heading` follows the count.
    pub fn remarks(&self, heading: &str) -> Vec<String> {
        let heading = (self.count > 0).then(|| format!("warning: {} {heading}", self.count));
        heading.into_iter().chain(self.first.iter().map(|it| format!("reject: {it}"))).collect()
    }
}

pub struct Events<'p> {
    plan: &'p Arc<Plan>,
    limits: Limits,
    decoders: Option<Decoders>,
    pub sorter: Sorter,
    records: u64,
    rejects: Rejects,
    unseen: Vec<String>,
    entry: Vec<u8>,
}

impl<'p> Events<'p> {
    pub fn new(
        plan: &'p Arc<Plan>,
        sorter: Sorter,
        limits: Limits,
        threads: usize,
    ) -> io::Result<Self> {
        let (decoders, (records, rejects, unseen, entry)) =
            (Decoders::start(threads, 16 << 20)?, Default::default());
        Ok(Self { plan, limits, decoders, sorter, records, rejects, unseen, entry })
    }

    /// Reads its samples, or if it has none, the source itself as far as it has records now.
    pub fn read(&mut self, stream: usize, samples: &[(usize, PathBuf)]) -> Result<(), ReplayError> {
        let source = &self.plan.sources[stream];
        check(source, samples.iter().any(|it| it.0 == stream))?;
        let own = samples
            .iter()
            .filter(|it| it.0 == stream)
            .map(|(_, path)| SourceSpec::File(Files { path: path.clone(), follow: false }));
        let mut places = Vec::from_iter(own);
        places.extend(places.is_empty().then(|| source.source.clone().unfollowed()));
        for place in places {
            let plan = Arc::new(SourcePlan { source: place, ..(**source).clone() });
            let setup = Setup {
                plan,
                limits: self.limits,
                marks: Default::default(),
                created_at: 0,
                access: None,
            };
            if source.lookups.is_empty() { self.route(setup)? } else { self.decode(setup)? }
        }
        Ok(())
    }

    fn route(&mut self, setup: Setup) -> Result<(), ReplayError> {
        let (plan, source, mut seen) = (self.plan, setup.plan.clone(), Tally::default());
        let decoders = self
            .decoders
            .as_ref()
            .and_then(|it| it.for_source(plan, source.stream, self.limits, None));
        let mut batch = Batch::alone(plan, source.stream, self.limits).with_decoders(decoders);
        read_all(setup, progress_bar("Reading", 0), &mut batch, |batch, name| {
            let records = Records { source: name, ..batch.take_records() };
            self.rejects.take_from(&records);
            seen.add(&records.mark.tally);
            for (state, mut events) in records.sections(0) {
                while let Some(Event { key, is_deletion, input, time, .. }) = events.next()? {
                    self.entry.clear();
                    [2 * state as u64, is_deletion.into()]
                        .into_iter()
                        .for_each(|it| self.entry.put_unsigned(it));
                    [key, input].into_iter().for_each(|it| self.entry.put_bytes(it));
                    self.sorter.push(
                        order(if source.time.is_some() { time } else { BEFORE_ALL }, false),
                        &self.entry,
                    )?;
                }
            }
            Ok(())
        })?;
        self.records += seen.received;
        self.unseen.extend(source.fields.named().filter(|(slot, _)| seen.decoded > 0 && !seen.has_seen(*slot)).map(|(_, path)| {
            format!("warning: no record of {} has the field '{path}'; check its spelling and letter case", source.title())
        }));
        Ok(())
    }

    fn decode(&mut self, setup: Setup) -> Result<(), ReplayError> {
        let (source, mut failure) = (setup.plan.clone(), Ok(()));
        let mut intake = EachRecord::new(|record, arena| {
            self.records += 1;
            match record.slots.and_then(|slots| {
                slots
                    .map(|slots| Ok::<_, Fault>((time_of(&source, slots, arena)?, slots)))
                    .transpose()
            }) {
                Ok(Some((time, slots))) => {
                    self.entry.clear();
                    [2 * source.stream as u64 + 1, record.line]
                        .into_iter()
                        .for_each(|it| self.entry.put_unsigned(it));
                    for datum in slots {
                        let mark = MARKS
                            .iter()
                            .position(|it| matches!(datum, Datum::Numeral(_, mark) if mark == it));
                        self.entry.push(mark.map_or(u8::MAX, |it| it as u8));
                        Datum::encode(Some(*datum), &mut self.entry);
                    }
                    failure = std::mem::replace(&mut failure, Ok(()))
                        .and_then(|()| self.sorter.push(order(time, true), &self.entry));
                }
                Ok(None) => {}
                Err(fault) => {
                    self.rejects.count += 1;
                    self.rejects.note(|| format!("line {}: {fault}", record.line));
                }
            }
        });
        read_all(setup, progress_bar("Reading", 0), &mut intake, |_, _| Ok(()))?;
        Ok(failure?)
    }

    pub fn remarks(&self) -> Vec<String> {
        [
            vec![format!("{} records", self.records)],
            self.unseen.clone(),
            self.rejects.remarks("records or events were rejected"),
        ]
        .concat()
    }
}

fn time_of(source: &SourcePlan, slots: &[Datum], arena: &Bump) -> Result<Millis, Fault> {
    source.time.as_ref().map_or(Ok(BEFORE_ALL), |rule| {
        rule.spec.reader.read(rule.field.eval(Scope { slots, arena })?)
    })
}

fn check(source: &SourcePlan, has_samples: bool) -> Result<(), Invalid> {
    let (title, has_lookups) = (source.title(), !source.lookups.is_empty());
    let is_timed_late = source.time.as_ref().is_some_and(|it| {
        it.follows_steps || source.table.as_ref().is_some_and(|it| it.envelope.is_some())
    });
    let why = match &source.source {
        _ if source.time.is_none() && source.table.is_none() => {
            format!("{title} has no 'time', so its events cannot be put before or after a label")
        }
        _ if has_lookups && is_timed_late => format!(
            "{title} has a lookup, so its time must be a field of its records, and not come from a step or an envelope"
        ),
        _ if let Some(job) = source.lookups.iter().find_map(|it| it.job.as_ref()) => {
            format!("a replay has no other job, so it cannot look up a state of '{job}'")
        }
        SourceSpec::File(_) | SourceSpec::Objects(_) | SourceSpec::Kafka(_) => return Ok(()),
        _ if has_samples => return Ok(()),
        _ => format!(
            "{title} cannot be read again; give its records with --sample {}{}FILE",
            source.name,
            if source.name.is_empty() { "" } else { "=" }
        ),
    };
    Err(why.into())
}

/// Gives `intake` all that a source has now. `take` follows each run of records, with the name of their split.
pub fn read_all<I: Intake>(
    setup: Setup,
    bar: ProgressBar,
    intake: &mut I,
    mut take: impl FnMut(&mut I, String) -> Result<(), ReplayError>,
) -> Result<(), ReplayError> {
    // A topic has no end, so it is read until it has no lag.
    let is_endless = matches!(setup.plan.source, SourceSpec::Kafka(_));
    let Some(mut source) = source::open(setup)? else { return Ok(()) };
    let mut most = 0;
    loop {
        match source.read(intake)? {
            Read::Records { name, .. } => take(intake, name)?,
            Read::Idle(_) if source.activity() == Activity::Unreachable => {
                let why = source.condition().unwrap_or_default();
                return Err(Invalid::from(format!(
                    "cannot read the source: {}",
                    why.trim_start_matches("retrying: ")
                ))
                .into());
            }
            Read::Idle(pause) => std::thread::sleep(pause),
            Read::Forget(_) => {}
            Read::Finished => return Ok(()),
        }
        if is_endless && source.has_caught_up() {
            return Ok(());
        }
        let left = source.work_left();
        most = left.max(most);
        bar.set_length(most);
        bar.set_position(most - left);
    }
}
