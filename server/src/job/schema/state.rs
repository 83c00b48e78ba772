//! What one state's stored data depends on.

use std::fmt::Display;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::timing::Timing;
use super::{Revision, StateId};
use crate::aggregate::{CompiledField, StoredColumn};
use crate::expr::{self, Compiler, Fields, Parts};
use crate::job::spec::ValueSpec;
use crate::job::user::Layout;
use crate::job::{OperatorPlan, Plan};
use crate::text::Quoted;
use crate::time::{Bounds, Millis};

/// One way in which a state changes.
pub struct Difference {
    /// It follows "changes".
    pub text: String,
    /// The stored data has the right form, so only the user can tell whether it means the same.
    pub is_keepable: bool,
}

impl Difference {
    pub fn of(what: &str, from: impl Display, to: impl Display) -> Self {
        Self { text: format!("its {what} from {from} to {to}"), is_keepable: false }
    }

    pub fn keepable(self, is_keepable: bool) -> Self {
        Self { is_keepable, ..self }
    }
}

/// What a state's entries hold. The aliases are how version 1 spells each.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[display("aggregates")]
    Aggregates,
    #[serde(alias = "a fold")]
    #[display("a fold")]
    Fold,
    #[serde(alias = "a process function")]
    #[display("a process function")]
    Process,
    #[serde(alias = "a value")]
    #[display("a value")]
    Value,
    #[serde(alias = "a list")]
    #[display("a list")]
    List,
    #[serde(alias = "a map")]
    #[display("a map")]
    Map,
    #[display("a table")]
    Table,
    #[display("a join")]
    Join,
    #[display("kept input")]
    Kept,
}

/// What a state is made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    /// By their names.
    Sources(Vec<String>),
    /// What a row gave it is worked out again to take that back, so none of this may change.
    Stage {
        /// By edge: the state that it is from, and the parts that are carried of that.
        edges: Vec<(String, Vec<String>)>,
        /// The `on` and the `into` of each join.
        joins: Vec<(String, String)>,
        filter: Option<String>,
    },
    /// It keeps a join for the state of this name, and lasts as that does.
    JoinOf(String),
    /// It has the kept input of the source of this name.
    Kept(String),
}

impl Feed {
    fn of(plan: &Plan, index: usize) -> Self {
        let state = &plan.states[index];
        if let OperatorPlan::Kept = state.operator {
            return Self::Kept(plan.sources[state.streams[0]].name.clone());
        }
        let Some(stage) = plan
            .stages
            .iter()
            .find(|it| it.state == index || it.joins.iter().any(|it| it.state == index))
        else {
            return Self::Sources(
                state.streams.iter().map(|it| plan.sources[*it].name.clone()).collect(),
            );
        };
        let ValueSpec::Sql(sql) = &state.value else {
            return Self::JoinOf(plan.states[stage.state].name.clone());
        };
        let edge = |(from, parts): (&usize, &Parts)| {
            (plan.states[*from].name.clone(), parts.iter().map(|(it, _)| it.to_string()).collect())
        };
        Self::Stage {
            edges: state.upstream.iter().zip(&stage.carried).map(edge).collect(),
            joins: state.joins.iter().map(|it| (it.on.text.clone(), it.into.clone())).collect(),
            filter: sql.filter.as_ref().map(|it| it.text.clone()),
        }
    }

    pub fn renamed(&self, rename: fn(&str) -> String) -> Self {
        let mut feed = self.clone();
        match &mut feed {
            Self::Sources(names) => names.iter_mut().for_each(|it| *it = rename(it)),
            Self::Stage { edges, .. } => edges.iter_mut().for_each(|(it, _)| *it = rename(it)),
            Self::JoinOf(name) | Self::Kept(name) => *name = rename(name),
        }
        feed
    }

    /// The names of the states that it reads.
    pub fn upstream(&self) -> impl Iterator<Item = &str> {
        let edges = if let Self::Stage { edges, .. } = self { &edges[..] } else { &[] };
        edges.iter().map(|(name, _)| name.as_str())
    }

    /// Whether it is a stage that gets the same rows as `other`.
    pub fn is_stage_like(&self, other: &Self) -> bool {
        let (
            Self::Stage { edges, joins, filter },
            Self::Stage { edges: new_edges, joins: new_joins, filter: new_filter },
        ) = (self, other)
        else {
            return false;
        };
        let [filter, new_filter] = [filter, new_filter].map(|it| it.as_deref().unwrap_or("true"));
        edges == new_edges
            && joins
                .iter()
                .zip(new_joins)
                .all(|(old, new)| old.1 == new.1 && expr::means_the_same(&old.0, &new.0))
            && expr::means_the_same(filter, new_filter)
    }
}

/// The expressions of a state in a job file. They are kept as they were written and compiled to be
/// compared, so no stored form has to agree between versions of qstate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Formula {
    pub key: String,
    /// Each expression over aggregates, with its name if the value is a table.
    pub value: Vec<(Option<String>, String)>,
    pub dedup_by: Option<String>,
}

impl Formula {
    fn of(value: &ValueSpec) -> Option<Self> {
        let ValueSpec::Sql(sql) = value else { return None };
        let value = sql.fields.iter().map(|(name, it)| (name.clone(), it.text.trim().to_owned()));
        let dedup_by = sql.dedup_by.as_ref().map(|by| by.text.clone());
        Some(Self { key: sql.key.text.clone(), value: value.collect(), dedup_by })
    }

    /// Whether `other` has no field by the name of one that is an aggregate here. Formulas may come and go.
    fn loses_a_field_to(&self, other: &Self) -> bool {
        let mut lost =
            self.value.iter().filter(|(name, _)| other.value.iter().all(|it| it.0 != *name));
        lost.any(|(_, text)| CompiledField::function_of(text).is_some())
    }

    fn plain_columns(&self) -> Vec<StoredColumn> {
        let column = |(_, call): &(_, String)| StoredColumn {
            call: call.clone(),
            is_live: true,
            is_field: true,
        };
        self.value.iter().map(column).collect()
    }

    /// A long value is shown without the fields that `other` has too, so that what differs is not cut off.
    fn show_value(&self, other: &Self) -> String {
        let show = |(name, call): &(Option<String>, String)| match name {
            Some(name) => format!("{name} = {call}"),
            None => call.clone(),
        };
        let whole = |of: &Self| of.value.iter().map(show).join(", ");
        if whole(self).len().max(whole(other).len()) <= Quoted::MAX_BYTES {
            return Quoted(&whole(self)).to_string();
        }
        let own = self.value.iter().filter(|it| !other.value.contains(it)).map(show);
        let rest = self.value.iter().any(|it| other.value.contains(it)).then(|| "…".to_owned());
        Quoted(&own.chain(rest).join(", ")).to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StateSchema {
    pub id: StateId,
    pub name: String,
    pub(super) kind: Kind,
    pub(super) feed: Feed,
    /// Its `dedup_by` outlasts the setting, as the ids do.
    pub(super) formula: Option<Formula>,
    pub(super) ignore_case: bool,
    pub(super) window: Option<Bounds>,
    /// Its values or timers are ordered by the events' time.
    pub(super) follows_time: bool,
    pub timing: Timing,
    /// Timers from before this revision must be set again.
    pub timers_since: Revision,
    /// When an update added it or reset it, if one did.
    pub since: Option<Millis>,
    /// What its rows hold, unless that is one aggregate for each field of its value.
    pub(super) columns: Option<Vec<StoredColumn>>,
}

impl StateSchema {
    pub(super) fn new(job: &Plan, index: usize, id: StateId) -> Self {
        let plan = &job.states[index];
        let (kind, follows_time) = match &plan.operator {
            _ if plan.is_table() => (Kind::Table, true),
            OperatorPlan::Join => (Kind::Join, false),
            OperatorPlan::Kept => (Kind::Kept, false),
            OperatorPlan::Aggregates(all) => (Kind::Aggregates, all.follow_time()),
            OperatorPlan::Fold(_) => (Kind::Fold, false),
            OperatorPlan::Process(_) => (Kind::Process, true),
            OperatorPlan::Managed { layout: Layout::Value, .. } => (Kind::Value, false),
            OperatorPlan::Managed { layout: Layout::List, .. } => (Kind::List, false),
            OperatorPlan::Managed { layout: Layout::Map, .. } => (Kind::Map, false),
        };
        let windowing = plan.windowing.as_ref();
        let formula = Formula::of(&plan.value);
        let columns = plan.aggregates().map(|all| all.layout());
        Self {
            columns: columns
                .filter(|it| Some(it) != formula.as_ref().map(Formula::plain_columns).as_ref()),
            id,
            name: plan.name.clone(),
            kind,
            feed: Feed::of(job, index),
            formula,
            ignore_case: plan.ignore_case,
            window: windowing.map(|windowing| windowing.shape.bounds()),
            follows_time,
            timing: Timing::of(plan),
            timers_since: 0,
            since: None,
        }
    }

    /// Takes over the data of `old`, from `revision` on.
    pub(super) fn take_over(&mut self, old: &Self, revision: Revision) {
        (self.id, self.since) = (old.id, old.since);
        let needs_new_timers = self.timing.needs_new_timers(&old.timing);
        self.timers_since = if needs_new_timers { revision } else { old.timers_since };
        if let Some(Formula { dedup_by: dedup_by @ None, .. }) = &mut self.formula {
            *dedup_by = old.dedup_by().map(str::to_owned);
        }
    }

    /// Whether its value has the fields of `other`'s.
    pub(super) fn is_shown_like(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.formula.as_ref().zip(other.formula.as_ref()) else {
            return true;
        };
        let is_alike = |(a, b): (&(_, String), &(_, String))| {
            // A call that is changed and kept is said to mean the same.
            let are_calls = || [a, b].iter().all(|it| CompiledField::function_of(&it.1).is_some());
            a.0 == b.0 && (CompiledField::means_the_same(&a.1, &b.1) || are_calls())
        };
        ours.value.len() == theirs.value.len() && ours.value.iter().zip(&theirs.value).all(is_alike)
    }

    /// Its own name, or for one that keeps a join, that of the state with the join.
    pub fn owner(&self) -> &str {
        if let Feed::JoinOf(owner) = &self.feed { owner } else { &self.name }
    }

    /// Whether the job itself names it.
    pub fn is_declared(&self) -> bool {
        !matches!(self.feed, Feed::JoinOf(_) | Feed::Kept(_))
    }

    pub fn has_windows(&self) -> bool {
        self.window.is_some()
    }

    pub(super) fn uses_time(&self) -> bool {
        self.follows_time
            || self.window.is_some()
            || self.dedup_by().is_some()
            || self.fields().event_time.is_some()
    }

    pub(super) fn columns(&self) -> Vec<StoredColumn> {
        self.columns
            .clone()
            .or_else(|| self.formula.as_ref().map(Formula::plain_columns))
            .unwrap_or_default()
    }

    /// Whether each of its columns, beside the one that `new` has in its place, is `alike`.
    fn has_columns(&self, new: &Self, alike: impl Fn(&str, &str) -> bool) -> bool {
        let (old, new) = (self.columns(), new.columns());
        let serves = |(old, new): (&StoredColumn, &StoredColumn)| {
            (old.is_live || !new.is_live) && alike(&old.call, &new.call)
        };
        old.len() == new.len() && old.iter().zip(&new).all(serves)
    }

    fn dedup_by(&self) -> Option<&str> {
        self.formula.as_ref()?.dedup_by.as_deref()
    }

    /// The fields that its key, its value and the ids that it has seen come from.
    pub(super) fn fields(&self) -> Fields {
        let mut compiler = Compiler::default();
        if let Some(Formula { key, value, dedup_by }) = &self.formula {
            dedup_by.iter().chain([key]).for_each(|text| drop(compiler.compile_text(text)));
            value.iter().for_each(|(_, call)| drop(CompiledField::compile(call, &mut compiler)));
        }
        compiler.finish()
    }

    /// What `new` does differently, so that this state's data may be of no use to it.
    pub(super) fn differences_from(&self, new: &Self) -> Vec<Difference> {
        let mut all = Vec::new();
        if self.kind != new.kind {
            all.push(Difference::of("kind", self.kind, new.kind));
        }
        if let (Some(from), Some(to)) = (&self.formula, &new.formula) {
            if !expr::means_the_same(&from.key, &to.key) {
                let parts =
                    |key| Some(Compiler::default().compile_key(key).ok()?.key_parts()?.len());
                let difference = Difference::of("key", Quoted(&from.key), Quoted(&to.key));
                all.push(difference.keepable(parts(&from.key) == parts(&to.key)));
            }
            if !self.has_columns(new, CompiledField::means_the_same) || from.loses_a_field_to(to) {
                let is_stored_alike = |old: &str, new: &str| {
                    CompiledField::function_of(old)
                        .is_some_and(|it| Some(it) == CompiledField::function_of(new))
                };
                let difference = Difference::of("value", from.show_value(to), to.show_value(from));
                all.push(difference.keepable(self.has_columns(new, is_stored_alike)));
            }
        }
        if self.ignore_case != new.ignore_case {
            all.push(Difference::of("ignore_case", self.ignore_case, new.ignore_case));
        }
        if self.window != new.window {
            let [from, to] = [self, new]
                .map(|state| state.window.as_ref().map_or("none".to_owned(), Bounds::to_string));
            all.push(Difference::of("window", from, to));
        }
        if let (Some(from), Some(to)) = (self.dedup_by(), new.dedup_by())
            && !expr::means_the_same(from, to)
        {
            all.push(Difference::of("dedup id", Quoted(from), Quoted(to)).keepable(true));
        }
        all
    }
}
