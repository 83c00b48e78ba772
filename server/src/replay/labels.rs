//! Reads the labels: their rows to a file in their order, and their keys to a sort by time.
//!
//! ```text
//! label    its index; for each read, 0 if it has no key, or 1 and its key
//! ```

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Lines, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use bumpalo::Bump;
use indicatif::ProgressBar;

use super::events::read_all;
use super::sorter::{Sorted, Sorter};
use super::{Replay, ReplayError};
use crate::binary::Put;
use crate::expr::Datum;
use crate::format::{Format, Options, Record};
use crate::job::{Files, LabelPlan, SourcePlan, SourceSpec};
use crate::source::{EachRecord, Setup};
use crate::text::Invalid;

pub struct Labels {
    rows: BufWriter<File>,
    pub count: u64,
    /// Their values are cells, and so all text.
    pub are_cells: bool,
    pub by_time: Sorter,
    /// Each kind of label that gets NULLs, with how many there are and what was wrong with the first.
    faults: Vec<(String, u64, String)>,
}

impl Labels {
    pub fn read(replay: &Replay, by_time: Sorter, scratch: &Path) -> Result<Self, ReplayError> {
        let (label_plan, rows) =
            (&replay.label_plan, BufWriter::new(tempfile::tempfile_in(scratch)?));
        let (source, fields) = (
            SourceSpec::File(Files { path: replay.labels.clone(), follow: false }),
            label_plan.fields.clone(),
        );
        let plan = Arc::new(SourcePlan {
            source,
            fields,
            input: options_for(replay),
            ..(*replay.plan.sources[0]).clone()
        });
        let setup = Setup {
            plan,
            limits: replay.limits,
            marks: Default::default(),
            created_at: 0,
            access: None,
        };
        let (mut labels, mut outcome) =
            (Self { rows, count: 0, are_cells: false, by_time, faults: Vec::new() }, Ok(()));
        let mut intake = EachRecord::new(|record, arena| {
            if outcome.is_ok() {
                outcome = labels.add(label_plan, record, arena);
            }
        });
        read_all(setup, ProgressBar::hidden(), &mut intake, |_, _| Ok(()))?;
        outcome?;
        if labels.count > 0 && labels.by_time.len() == 0 {
            let (kind, _, first) = &labels.faults[0];
            return Err(Invalid::from(format!(
                "none of the labels can be used: they {kind}; {first}"
            ))
            .into());
        }
        Ok(labels)
    }

    fn add(
        &mut self,
        plan: &LabelPlan,
        Record { line, format, slots, .. }: Record,
        arena: &Bump,
    ) -> io::Result<()> {
        (self.count, self.are_cells) = (self.count + 1, format == Format::Csv);
        let slots = match slots {
            Ok(Some(slots)) => arena.alloc_slice_copy::<Datum>(slots),
            other => {
                self.note(
                    "cannot be read".to_owned(),
                    line,
                    other.err().map_or("it is no row".to_owned(), |it| {
                        it.to_string().split("; if the input is").take(1).collect()
                    }),
                );
                return self.rows.write_all(b"null\n");
            }
        };
        let mut entry = Vec::with_capacity(256);
        plan.fields.whole().map_or(Datum::Null, |slot| slots[slot]).write_json(&mut entry);
        entry.push(b'\n');
        self.rows.write_all(&entry)?;
        let time = match plan.time_of(slots, arena) {
            Ok(time) => time,
            Err(fault) => {
                self.note("have no time".to_owned(), line, fault.to_string());
                return Ok(());
            }
        };
        entry.clear();
        entry.put_signed(self.count as i64 - 1);
        for read in &plan.reads {
            let key = read.key_of(slots, arena);
            entry.push(key.is_ok().into());
            match key {
                Ok(key) => entry.put_bytes(key.as_bytes()),
                Err(fault) => {
                    self.note(format!("have no key for '{}'", read.name), line, fault.to_string())
                }
            }
        }
        self.by_time.push(time, &entry)
    }

    fn note(&mut self, kind: String, line: u64, why: String) {
        match self.faults.iter_mut().find(|it| it.0 == kind) {
            Some((_, count, _)) => *count += 1,
            None => self.faults.push((kind, 1, format!("line {line}: {why}"))),
        }
    }

    pub fn take_sorted(&mut self) -> io::Result<Sorted> {
        self.by_time.take().into_sorted()
    }

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let fault = |(kind, count, first): &(_, _, _)| {
            format!("warning: {count} labels {kind}, and get NULLs; the first is at {first}")
        };
        [format!("{} labels", self.count)].into_iter().chain(self.faults.iter().map(fault))
    }

    /// Each as a JSON object, or `null`.
    pub fn into_rows(self) -> io::Result<Lines<BufReader<File>>> {
        let mut file = self.rows.into_inner()?;
        file.rewind().map(|()| BufReader::new(file).lines())
    }
}

/// A source's file is read as the source reads it. Another is taken to spell NULL as the first source does.
fn options_for(Replay { plan, samples, labels, .. }: &Replay) -> Options {
    let is_labels = |path: &Path| {
        path.canonicalize().is_ok_and(|path| labels.canonicalize().is_ok_and(|it| it == path))
    };
    let of_sample = samples.iter().find(|it| is_labels(&it.1)).map(|it| &plan.sources[it.0]);
    let of_source = || {
        plan.sources
            .iter()
            .find(|it| matches!(&it.source, SourceSpec::File(it) if is_labels(&it.path)))
    };
    let other = || Options { nulls: plan.sources[0].input.nulls.clone(), ..Options::default() };
    of_sample.or_else(of_source).map_or_else(other, |it| it.input.clone())
}
