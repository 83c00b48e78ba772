//! Writes each label with its values.
//!
//! In JSON Lines a row has the label, and each read under its name. In a table the label's columns come first, and then
//! one for each read, span and field, whose names are joined by `_`.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use itertools::Itertools;

use super::labels::Labels;
use super::sorter::Sorted;
use super::{Replay, ReplayError, progress_bar};
use crate::binary::Reader;
use crate::expr::json;
use crate::job::LabelRead;
use crate::tabular::{ExportFormat, Hint, Table, hints_for};
use crate::text::{Invalid, Quoted};

/// A column of a table: its name, its read, and the way into that read's value.
struct Column {
    name: String,
    read: usize,
    path: Vec<String>,
    hint: Hint,
}

fn columns(replay: &Replay) -> Vec<Column> {
    let mut columns = Vec::new();
    for (read, LabelRead { name, state, windows: (query, spans), .. }) in
        replay.label_plan.reads.iter().enumerate()
    {
        let mut fields = hints_for(&replay.plan.states[*state]);
        if fields.is_empty() || query.as_ref().is_some_and(crate::job::gives_a_list) {
            fields = vec![(None, Hint::None)];
        }
        for span in spans.iter().map(Some).chain(spans.is_empty().then_some(None)) {
            columns.extend(fields.iter().map(|(field, hint)| {
                let path = Vec::from_iter(span.into_iter().chain(field).cloned());
                Column {
                    name: path.iter().fold(name.clone(), |name, part| format!("{name}_{part}")),
                    read,
                    path,
                    hint: *hint,
                }
            }));
        }
    }
    columns
}

/// A label's column gives way to any other of the same name, by taking `label_` before its own.
struct LabelNames<'c> {
    taken: &'c [Column],
    /// Those of the last label, and of its columns.
    given: Vec<String>,
    own: Vec<String>,
}

impl LabelNames<'_> {
    fn of(&mut self, cells: &[(String, &str)]) -> &[String] {
        if !cells.iter().map(|it| &it.0).eq(&self.given) {
            let mut taken = HashSet::<_>::from_iter(self.taken.iter().map(|it| it.name.clone()));
            self.given = cells.iter().map(|it| it.0.clone()).collect();
            self.own.clone_from(&self.given);
            for name in &mut self.own {
                while !taken.insert(name.clone()) {
                    name.insert_str(0, "label_");
                }
            }
        }
        &self.own
    }
}

pub fn check_names(replay: &Replay) -> Result<(), Invalid> {
    match columns(replay).into_iter().map(|it| it.name).duplicates().next() {
        Some(name) if replay.format != ExportFormat::JsonLines => Err(format!(
            "two of the values would have the column {}; rename a field, or use JSON Lines",
            Quoted(&name)
        )
        .into()),
        _ => Ok(()),
    }
}

pub fn write(
    replay: &Replay,
    labels: Labels,
    mut values: Sorted,
    scratch: &Path,
    out: impl Write + Send,
) -> Result<(), ReplayError> {
    let (columns, reads, is_flat) =
        (columns(replay), &replay.label_plan.reads, replay.format != ExportFormat::JsonLines);
    let (hint, count) = (if labels.are_cells { Hint::Cells } else { Hint::None }, labels.count);
    let mut rows = labels.into_rows()?.peekable();
    let first = rows.peek().and_then(|it| it.as_ref().ok()).map(|it| json::members(it));
    let mut names = LabelNames { taken: &columns, given: Vec::new(), own: Vec::new() };
    let known = names.of(&first.unwrap_or_default()).iter().map(|name| (name.clone(), hint));
    let known = known.chain(columns.iter().map(|it| (it.name.clone(), it.hint)));
    let mut table = Table::new(replay.format, known.collect(), out, scratch)?;
    let (bar, mut row) = (progress_bar("Writing", count * if is_flat { 2 } else { 1 }), Vec::new());
    for (index, label) in (0..).zip(rows) {
        let (label, mut found) =
            (label?, values.next_below(index + 1)?.map(|(_, entry)| Reader::new(entry)));
        let found = reads
            .iter()
            .map(|_| found.as_mut().map_or(Ok("null"), Reader::text))
            .collect::<Result<Vec<_>, _>>()?;
        if is_flat {
            let cells = json::members(&label);
            let own = names.of(&cells).iter().map(String::as_str).zip(cells.iter().map(|it| it.1));
            let fields = Vec::from_iter(found.iter().map(|it| json::members(it)));
            let features = columns.iter().map(|it| {
                let Some((first, rest)) = it.path.split_first() else {
                    return (&*it.name, found[it.read]);
                };
                let value = member(&fields[it.read], first).and_then(|value| {
                    rest.iter().try_fold(value, |value, name| member(&json::members(value), name))
                });
                (&*it.name, value.unwrap_or("null"))
            });
            table.push_cells(own.chain(features), hint)?;
        } else {
            row.clear();
            let members =
                [("label", &*label)].into_iter().chain(reads.iter().map(|it| &*it.name).zip(found));
            json::write_object(members, &mut row, |value, out| {
                out.extend_from_slice(value.as_bytes())
            });
            table.push(&String::from_utf8_lossy(&row), hint).map_err(ReplayError::Output)?;
        }
        if index % 4096 == 0 {
            bar.set_position(index as u64);
        }
    }
    let show = |written| {
        bar.set_position(count + written);
        Ok(())
    };
    table.finish(show).map_err(ReplayError::Output)
}

fn member<'j>(members: &[(String, &'j str)], name: &str) -> Option<&'j str> {
    members.iter().find(|(it, _)| it == name).map(|(_, value)| *value)
}
