//! Compiles the expressions of one stream after another, and collects their problems.

use std::sync::Arc;

use crate::aggregate::{Aggregates, CompiledField, aggregate_names};
use crate::expr::{Compiler, Datum, Expr, Fields, Path, Segment};
use crate::job::extractor::Extractor;
use crate::job::plan::StatePlan;
use crate::job::problems::Problems;
use crate::job::spec::{OperatorPlan, ValueSpec, Written};
use crate::text::Invalid;

/// Says what is wrong with a field that a stream's records cannot have.
pub type FieldCheck = Box<dyn Fn(&[Segment]) -> Option<String>>;

pub struct Expressions {
    pub compiler: Compiler,
    pub problems: Problems,
    pub check_field: Option<FieldCheck>,
}

impl Expressions {
    pub fn new(max_pattern_bytes: Option<usize>, problems: Problems) -> Self {
        let mut compiler = Compiler::default();
        (compiler.patterns.max_bytes, compiler.aggregates) = (max_pattern_bytes, aggregate_names());
        Self { compiler, problems, check_field: None }
    }

    /// Gives the fields of the stream that it has compiled, and begins the next.
    pub fn finish_stream(&mut self) -> Fields {
        let mut finished = std::mem::take(&mut self.compiler);
        std::mem::swap(&mut self.compiler.patterns, &mut finished.patterns);
        (self.compiler.aggregates, self.check_field) = (aggregate_names(), None);
        finished.finish()
    }

    /// `None` after reporting why not.
    pub fn attempt<T>(
        &mut self,
        written: &Written,
        compile: impl FnOnce(&str, &mut Compiler) -> Result<T, Invalid>,
    ) -> Option<T> {
        let known = self.compiler.fields().slot_count();
        let compiled = compile(&written.text, &mut self.compiler);
        for (_, Path(path)) in self.compiler.fields().named().filter(|(slot, _)| *slot >= known) {
            self.check_field
                .as_ref()
                .and_then(|check| check(path))
                .inspect(|why| self.problems.add(written.line, why));
        }
        compiled.map_err(|why| self.problems.add(written.line, why)).ok()
    }

    pub fn expression(&mut self, written: &Written) -> Expr {
        self.attempt(written, |text, compiler| compiler.compile_text(text))
            .unwrap_or(Expr::Constant(Datum::Null))
    }

    pub fn key(&mut self, written: &Written) -> Expr {
        self.attempt(written, |text, compiler| compiler.compile_key(text))
            .unwrap_or(Expr::Constant(Datum::Null))
    }

    /// What the state `index` takes from this stream, unless it is a Rust job's. It completes `state`.
    pub fn extractor(&mut self, index: usize, state: &mut StatePlan) -> Option<Extractor> {
        let ValueSpec::Sql(sql) = &state.spec.value else { return None };
        let key = self.key(&sql.key);
        let [delete_when, filter] =
            [&sql.delete_when, &sql.filter].map(|it| Some(self.expression(it.as_ref()?)));
        let fields =
            sql.fields.iter().filter_map(|(_, it)| self.attempt(it, CompiledField::compile));
        let names = sql.fields.iter().map(|(name, _)| name.clone()).collect();
        let aggregates = Arc::new(Aggregates::of(fields.collect(), names));
        let dedup_by = sql.dedup_by.as_ref().map(|by| self.expression(by));
        state.has_deletions = delete_when.is_some();
        (state.operator, state.key_parts) =
            (OperatorPlan::Aggregates(aggregates.clone()), key.key_parts().map(<[_]>::len));
        Some(Extractor { state: index, key, delete_when, filter, dedup_by, aggregates })
    }
}
