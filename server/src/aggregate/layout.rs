//! Which aggregate each column of a stored row is.
//!
//! A new state's columns follow its value as it is written. An update may then add, change or reorder
//! formulas, and the rows stay as they are: the new value is arranged over the stored columns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::call::{Aggregate, Input};
use super::compile::CompiledField;
use super::row::{Aggregates, Field};
use crate::expr::{Datum, Expr};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredColumn {
    pub call: String,
    /// One that no field reads is given no more inputs, so it can never be read again.
    pub is_live: bool,
    /// It is a field by itself, so to drop it is to lose data.
    pub is_field: bool,
}

impl Aggregates {
    pub fn layout(&self) -> Vec<StoredColumn> {
        let describe = |(index, column): (usize, &Aggregate)| StoredColumn {
            call: column.text.clone(),
            is_live: self.is_live(index),
            is_field: self.fields.iter().any(|it| matches!(it, Field::Column(it) if *it == index)),
        };
        self.columns.iter().enumerate().map(describe).collect()
    }

    /// With its columns in the order of its value.
    pub fn as_written(self: &Arc<Self>) -> &Arc<Self> {
        self.as_written.as_ref().unwrap_or(self)
    }

    /// This value over rows that have the `stored` columns. `None` if it needs an aggregate that they
    /// lack, or drops one that is a field.
    pub fn arranged(self: &Arc<Self>, stored: &[StoredColumn]) -> Option<Arc<Self>> {
        let written = self.as_written();
        let mut places = Vec::new();
        for column in &written.columns {
            let fits = |at: &usize| {
                stored[*at].is_live
                    && CompiledField::means_the_same(&stored[*at].call, &column.text)
            };
            places.push((0..stored.len()).filter(fits).min_by_key(|at| places.contains(at))?);
        }
        if places.iter().copied().eq(0..stored.len()) {
            return Some(written.clone());
        }
        let column = |(at, stored): (usize, &StoredColumn)| match places
            .iter()
            .position(|it| *it == at)
        {
            Some(index) => Some(written.columns[index].clone()),
            None if stored.is_field => None,
            None => Some(Aggregate {
                text: stored.call.clone(),
                function: CompiledField::function_of(&stored.call)?,
                input: Input { argument: Some(Expr::Constant(Datum::Null)), ..Input::default() },
            }),
        };
        let columns = stored.iter().enumerate().map(column).collect::<Option<_>>()?;
        let fields = written.fields.iter().map(|field| match field {
            Field::Column(column) => Field::Column(places[*column]),
            Field::Formula(formula, columns) => {
                Field::Formula(formula.clone(), columns.iter().map(|it| places[*it]).collect())
            }
        });
        let mut arranged = Self::new(columns, fields.collect(), written.names.clone());
        arranged.as_written = Some(written.clone());
        Some(Arc::new(arranged))
    }
}
