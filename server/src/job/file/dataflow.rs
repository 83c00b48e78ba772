//! The settings of a job file for tables, `from`, lookups and joins.

use itertools::Itertools;

use super::section::{Section, Setting};
use crate::format::debezium::{Column, Columns};
use crate::job::spec::{JoinSpec, LookupSpec, MAX_JOINS, Missing, TableSpec, Written, check_name};
use crate::job::windows::WINDOW_PARAMETERS;

/// `None` for a source of events.
pub fn read_table(source: &mut Section) -> Option<TableSpec> {
    let [key, delete_when, envelope, columns] =
        ["primary_key", "delete_when", "envelope", "columns"].map(|it| source.get(it));
    let Some(key) = key else {
        let stray = delete_when.or(envelope).or(columns)?;
        return stray.problem(format!(
            "'{}' is for a table, so the source needs a 'primary_key'",
            stray.name
        ));
    };
    let columns = columns.and_then(|it| {
        if envelope.is_some() {
            read_columns(it)
        } else {
            it.problem("'columns' is for envelope = \"debezium\"")
        }
    });
    let envelope = envelope
        .and_then(|it| it.choice("envelope", &[("debezium", ())]))
        .map(|()| columns.unwrap_or_default());
    Some(TableSpec {
        primary_key: key.key().unwrap_or_else(|| "NULL".into()),
        delete_when: delete_when.and_then(Setting::written),
        envelope,
    })
}

fn read_columns(columns: Setting) -> Option<Columns> {
    let members = columns.members().or_else(|| {
        columns.problem("'columns' must be a table, such as { amount = \"decimal(10, 2)\" }")
    })?;
    Some(
        members
            .into_iter()
            .filter_map(|it| Some((it.name.to_owned(), it.parsed(Column::named)?)))
            .collect(),
    )
}

/// The names, and whether they are a list.
pub fn read_from(from: Setting) -> (Vec<Written>, bool) {
    let names = from.one_or_several();
    if names.is_empty() {
        from.problem::<()>("'from' needs at least one source");
    }
    (names.into_iter().filter_map(Setting::written).collect(), from.kind() == "array")
}

pub fn read_joins(joins: Setting) -> Vec<JoinSpec> {
    let read = |join: &mut Section| {
        let state = join.require("state", "\"customers\"").and_then(Setting::written);
        let (on, into) =
            (join.require("on", "\"customer_id\"").and_then(Setting::key), read_into(join));
        Some(JoinSpec { state: state?, on: on?, into: into? })
    };
    let mut all =
        Vec::from_iter(joins.one_or_several().into_iter().filter_map(|it| it.section(read)));
    if all.len() > MAX_JOINS || !all.iter().map(|it| &it.into).all_unique() {
        joins.problem::<()>(format!(
            "a state can have up to {MAX_JOINS} joins, each with its own 'into'"
        ));
        all.clear();
    }
    all
}

pub fn read_lookup(lookup: &mut Section) -> Option<LookupSpec> {
    let job = lookup
        .get("job")
        .and_then(|it| it.parsed(|name| check_name(name).map(|()| name.to_owned())));
    let state = lookup.require("state", "\"customers\"").and_then(Setting::written);
    let (key, into) =
        (lookup.require("key", "\"customer_id\"").and_then(Setting::key), read_into(lookup));
    let choices = [("null", Missing::Null), ("drop", Missing::Drop), ("reject", Missing::Reject)];
    let missing = lookup
        .get("missing")
        .and_then(|it| it.choice("value of 'missing'", &choices))
        .unwrap_or_default();
    let spelt = |setting: Setting| match setting.kind() {
        "boolean" => setting.flag().map(|it| it.to_string()),
        "integer" => setting.integer(0..=u64::MAX).map(|it| it.to_string()),
        "array" => Some(setting.texts("a list").join(",")),
        _ => setting.text().map(str::to_owned),
    };
    let windows = WINDOW_PARAMETERS
        .into_iter()
        .filter_map(|name| Some((name, spelt(lookup.get(name)?)?)))
        .collect();
    Some(LookupSpec { job, state: state?, key: key?, into: into?, missing, windows })
}

fn read_into(section: &mut Section) -> Option<String> {
    section.require("into", "\"customer\"")?.text().map(str::to_owned)
}
