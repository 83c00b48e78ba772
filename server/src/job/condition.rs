//! A sink's `when`: a condition on a key and its value.

use bumpalo::Bump;

use super::spec::StateSpec;
use crate::aggregate::{Accumulator, Aggregates};
use crate::expr::{Compiler, Datum, Expr, Fault, Scope, Segment, json};
use crate::text::{self, Invalid};
use crate::time::{Millis, Time};

const WINDOW: [&str; 2] = ["window_start", "window_end"];

pub struct Condition {
    expr: Expr,
    slot_count: usize,
    operands: Vec<Operand>,
    has_key_parts: bool,
}

/// Where a slot's datum comes from.
struct Operand {
    slot: usize,
    root: Root,
    path: Vec<Segment>,
}

#[derive(Clone, Copy)]
enum Root {
    Key,
    /// If the path starts with one of the value's fields, which one that is.
    Value(Option<usize>),
    WindowStart,
    WindowEnd,
}

impl Operand {
    /// The `fields` of the value hide the other names.
    fn of(slot: usize, path: &[Segment], fields: &[String]) -> Self {
        let field = |path: &[Segment]| match path.first()? {
            Segment::Name(name) => fields.iter().position(|it| it == name),
            _ => None,
        };
        let (root, path) = match path {
            [Segment::Name(name), rest @ ..] if field(path).is_none() => match name.as_str() {
                "key" => (Root::Key, rest),
                "value" => (Root::Value(field(rest)), rest),
                name if name == WINDOW[0] => (Root::WindowStart, rest),
                _ => (Root::WindowEnd, rest),
            },
            _ => (Root::Value(field(path)), path),
        };
        Self { slot, root, path: path.to_vec() }
    }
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
        let operands =
            fields.named().map(|(slot, path)| Operand::of(slot, &path.0, &names)).collect();
        Ok(Self { expr, slot_count: fields.slot_count(), operands, has_key_parts })
    }

    fn key<'k>(&self, key: &'k str) -> Datum<'k> {
        if self.has_key_parts { Datum::Json(key) } else { Datum::Text(key) }
    }

    /// `value` is JSON, and `window` a start and an end.
    pub fn holds(
        &self,
        key: &str,
        window: Option<(Millis, Millis)>,
        value: &str,
    ) -> Result<bool, Fault> {
        let arena = &Bump::new();
        let (value, mut slots) = (json::datum(value, arena)?, vec![Datum::Null; self.slot_count]);
        let edge =
            |edge: Option<Millis>| edge.and_then(Time::instant).map_or(Datum::Null, Datum::Time);
        for Operand { slot, root, path } in &self.operands {
            let outer = match root {
                Root::Key => self.key(key),
                Root::Value(_) => value,
                Root::WindowStart => edge(window.map(|it| it.0)),
                Root::WindowEnd => edge(window.map(|it| it.1)),
            };
            slots[*slot] = if path.is_empty() { outer } else { json::inside(outer, path, arena)? };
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
        let datum = |Operand { root, path, .. }: &Operand| {
            let (outer, path) = match *root {
                Root::Key => (self.key(str::from_utf8(key).ok()?), &path[..]),
                Root::Value(Some(field)) => (all.field_of(row, field, at, arena)?, &path[1..]),
                Root::Value(None) if all.names().next().is_none() => {
                    (all.field_of(row, 0, at, arena)?, &path[..])
                }
                _ => return None,
            };
            if path.is_empty() { Some(outer) } else { json::inside(outer, path, arena).ok() }
        };
        let slots = arena.alloc_slice_fill_copy(self.slot_count, Datum::Null);
        let filled =
            self.operands.iter().try_for_each(|it| datum(it).map(|datum| slots[it.slot] = datum));
        filled.is_some() && self.expr.holds(Scope { slots, arena }).unwrap_or(false)
    }
}
