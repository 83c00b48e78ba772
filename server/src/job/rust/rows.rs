//! Tables, and states of rows. Their settings are a job file's expressions, since a row must be taken back
//! exactly, and nothing could show that of a closure.

use itertools::Itertools;

use super::{Declared, Sink, Window};
use crate::format::debezium::Column;
use crate::job::spec::{JoinSpec, MAX_JOINS, SqlValue, StateSpec, TableSpec, ValueSpec};
use crate::text::Invalid;

/// How a source's records change a table's rows.
#[derive(Debug, Clone, Default)]
pub struct Table {
    primary_key: String,
    delete_when: Option<String>,
    /// With Debezium's envelope: the columns whose types are stated.
    columns: Option<Vec<(String, String)>>,
}

impl Table {
    /// `primary_key` is an expression, or a list of them such as `"[shop, id]"`.
    pub fn new(primary_key: impl Into<String>) -> Self {
        Self { primary_key: primary_key.into(), ..Self::default() }
    }

    /// A record that meets `condition` deletes its row.
    pub fn delete_when(self, condition: impl Into<String>) -> Self {
        Self { delete_when: Some(condition.into()), ..self }
    }

    /// The records are in Debezium's envelope. `columns` are names with their types, for records that have
    /// no schema.
    pub fn debezium(self, columns: &[(&str, &str)]) -> Self {
        let columns = columns.iter().map(|(name, kind)| ((*name).to_owned(), (*kind).to_owned()));
        Self { columns: Some(columns.collect()), ..self }
    }

    pub(super) fn check(self) -> Result<TableSpec, Invalid> {
        let typed = |(name, kind): (String, String)| Column::named(&kind).map(|it| (name, it));
        Ok(TableSpec {
            primary_key: self.primary_key.as_str().into(),
            delete_when: self.delete_when.as_deref().map(Into::into),
            envelope: self.columns.map(|all| all.into_iter().map(typed).collect()).transpose()?,
        })
    }
}

/// Aggregates over the rows of a table or a state, as those are now.
pub struct Rows {
    from: String,
    joins: Vec<JoinSpec>,
    value: SqlValue,
    window: Option<Window>,
    sink: Option<Sink>,
}

impl Rows {
    /// Groups the rows of `from` by the expression `key`.
    pub fn of(from: impl Into<String>, key: &str) -> Self {
        let (delete_when, filter, fields, dedup_by) = Default::default();
        let value = SqlValue { key: key.into(), delete_when, filter, fields, dedup_by };
        Self { from: from.into(), joins: Vec::new(), value, window: None, sink: None }
    }

    /// Gives each row, as the field `into`, the value of the entry of `state` whose key is `on`.
    pub fn join(mut self, state: &str, on: &str, into: impl Into<String>) -> Self {
        self.joins.push(JoinSpec { state: state.into(), on: on.into(), into: into.into() });
        self
    }

    /// Takes only the rows that meet `condition`, as `where` does.
    pub fn only_where(mut self, condition: &str) -> Self {
        self.value.filter = Some(condition.into());
        self
    }

    /// Adds a field to the value, such as `field("total", "sum(amount)")`.
    pub fn field(mut self, name: impl Into<String>, aggregate: &str) -> Self {
        self.value.fields.push((Some(name.into()), aggregate.into()));
        self
    }

    /// Groups them by their time as well.
    pub fn window(self, window: Window) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Also sends the state's changes to `sink`.
    pub fn sink(self, sink: Sink) -> Self {
        Self { sink: Some(sink), ..self }
    }

    pub(super) fn declare(self, name: String, declared: &Declared) -> Result<(), Invalid> {
        let Self { from, joins, value, window, sink } = self;
        if value.fields.is_empty() || !value.fields.iter().map(|it| &it.0).all_unique() {
            return Err(
                format!("state '{name}' needs one or more fields, each with its own name").into()
            );
        }
        if joins.len() > MAX_JOINS || !joins.iter().map(|it| &it.into).all_unique() {
            return Err(format!(
                "state '{name}' can have up to {MAX_JOINS} joins, each with its own 'into'"
            )
            .into());
        }
        let spec = StateSpec {
            from: vec![from.as_str().into()],
            joins,
            ..StateSpec::of(name, ValueSpec::Sql(value))
        };
        let index = declared.push(spec, window);
        sink.into_iter().for_each(|sink| declared.set_sink(index, sink));
        Ok(())
    }
}
