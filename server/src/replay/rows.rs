//! Writes each label with its values.
//!
//! In JSON Lines a row has the label, and each read under its name. In a table the label's columns come first, and then
//! one for each read, span and field, whose names are joined by `_`.

use std::io::Write;
use std::path::Path;

use super::labels::Labels;
use super::sorter::Sorted;
use super::{Replay, ReplayError, progress_bar};
use crate::binary::Reader;
use crate::expr::json;
use crate::job::LabelRead;
use crate::tabular::{ExportFormat, Hint, Table, hints_for};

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
    // A label's column gives way to a value's of the same name.
    let own_name = |name: String| {
        if columns.iter().any(|it| it.name == name) { format!("label_{name}") } else { name }
    };
    let first =
        rows.peek().and_then(|it| it.as_ref().ok()).map(|it| json::members(it)).unwrap_or_default();
    let known = first
        .into_iter()
        .map(|(name, _)| (own_name(name), hint))
        .chain(columns.iter().map(|it| (it.name.clone(), it.hint)));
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
            let own = Vec::from_iter(
                json::members(&label).into_iter().map(|(name, value)| (own_name(name), value)),
            );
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
            table.push_cells(
                own.iter().map(|(name, value)| (&**name, *value)).chain(features),
                hint,
            )?;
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
