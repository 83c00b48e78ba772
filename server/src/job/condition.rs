//! A sink's `when`: a condition on a key and its value.

use bumpalo::Bump;

use super::spec::StateSpec;
use crate::aggregate::{Accumulator, Aggregates};
use crate::expr::{Compiler, Datum, Expr, Fault, Fields, Scope, Segment, json};
use crate::text::{self, Invalid};
use crate::time::{Millis, Time};

const WINDOW: [&str; 2] = ["window_start", "window_end"];

pub struct Condition {
    expr: Expr,
    fields: Fields,
    /// The fields of the value, which hide the other names.
    names: Vec<String>,
    has_key_parts: bool,
}

impl Condition {
    /// `names` are those of the value's fields. `job` counts the patterns.
    pub fn compile(
        text: &str,
        state: &StateSpec,
        names: Vec<String>,
        has_key_parts: bool,
        job: &mut Compiler,
    ) -> Result<Self, Invalid> {
        let mut compiler = Compiler::default();
        std::mem::swap(&mut compiler.patterns, &mut job.patterns);
        compiler.aggregates.clone_from(&job.aggregates);
        let expr = compiler.compile_text(text);
        std::mem::swap(&mut compiler.patterns, &mut job.patterns);
        let (expr, fields) = (expr?, compiler.finish());
        if fields.event_time.is_some() {
            return Err(
                "'when' is about a key's value and not an event, so it has no event_time()".into(),
            );
        }
        let window = WINDOW.into_iter().filter(|_| state.windowing.is_some());
        let known =
            Vec::from_iter(names.iter().map(String::as_str).chain(["key", "value"]).chain(window));
        for (_, path) in fields.named() {
            if let Segment::Name(name) = &path.0[0]
                && !known.contains(&&**name)
            {
                return Err(text::unknown("field", name, &known).into());
            }
        }
        Ok(Self { expr, fields, names, has_key_parts })
    }

    /// `value` is JSON, and `window` a start and an end.
    pub fn holds(
        &self,
        key: &str,
        window: Option<(Millis, Millis)>,
        value: &str,
    ) -> Result<bool, Fault> {
        let arena = &Bump::new();
        let (value, mut slots) =
            (json::datum(value, arena)?, vec![Datum::Null; self.fields.slot_count()]);
        let edge =
            |edge: Option<Millis>| edge.and_then(Time::instant).map_or(Datum::Null, Datum::Time);
        for (slot, path) in self.fields.named() {
            let (outer, path) = match &path.0[..] {
                [Segment::Name(name), rest @ ..] if !self.names.contains(name) => {
                    match name.as_str() {
                        "key" if self.has_key_parts => (Datum::Json(key), rest),
                        "key" => (Datum::Text(key), rest),
                        "value" => (value, rest),
                        name if name == WINDOW[0] => (edge(window.map(|it| it.0)), rest),
                        _ => (edge(window.map(|it| it.1)), rest),
                    }
                }
                whole => (value, whole),
            };
            slots[slot] = if path.is_empty() { outer } else { json::inside(outer, path, arena)? };
        }
        self.expr.holds(Scope { slots: &slots, arena })
    }

    /// Whether the row of a key without windows meets it at the time `at`. This is quick enough for each
    /// event, and so says no if the answer needs elements that are kept apart from the row.
    pub fn is_met_by(
        &self,
        key: &[u8],
        all: &Aggregates,
        row: &[Accumulator],
        at: Millis,
        arena: &Bump,
    ) -> bool {
        let field = |index| all.field_of(row, index, at, arena);
        let named = |name: &String| self.names.iter().position(|it| it == name);
        let datum = |path: &[Segment]| {
            let (outer, path) = match path {
                [Segment::Name(name), rest @ ..] if let Some(index) = named(name) => {
                    (field(index)?, rest)
                }
                [Segment::Name(name), rest @ ..] if name == "key" => {
                    let key = str::from_utf8(key).ok()?;
                    (if self.has_key_parts { Datum::Json(key) } else { Datum::Text(key) }, rest)
                }
                [_, rest @ ..] if self.names.is_empty() => (field(0)?, rest),
                [_, Segment::Name(name), rest @ ..] => (field(named(name)?)?, rest),
                _ => return None,
            };
            if path.is_empty() { Some(outer) } else { json::inside(outer, path, arena).ok() }
        };
        let slots = arena.alloc_slice_fill_copy(self.fields.slot_count(), Datum::Null);
        let filled = self
            .fields
            .named()
            .try_for_each(|(slot, path)| datum(&path.0).map(|it| slots[slot] = it));
        filled.is_some() && self.expr.holds(Scope { slots, arena }).unwrap_or(false)
    }
}
