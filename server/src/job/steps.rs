//! The `[[step]]` tables of a job file: the stateless work between a record and the states.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use regex::Regex;

use super::section::{Section, Setting};
use crate::expr::{self, Compiler, Datum, Expr, Fault, Scope, json};

/// Bounds the recursion of [`run`].
pub const MAX_STEPS: usize = 100;

pub enum Step {
    Filter(Expr),
    /// In order, each into its slot.
    Set(Vec<(usize, Expr)>),
    /// An event for each piece of some text, or each item of an array.
    Split {
        whole: Expr,
        separator: Regex,
        into: usize,
    },
}

pub fn check(step: &mut Section, compiler: &mut Compiler) -> Option<Step> {
    match ["filter", "set", "split"].map(|name| step.get(name)) {
        [Some(filter), None, None] => filter.expression(compiler).map(Step::Filter),
        [None, Some(set), None] => check_set(set, compiler),
        [None, None, Some(split)] => split.section(|split| check_split(split, compiler)),
        _ => step.problem("a step has exactly one of filter, set and split"),
    }
}

fn check_set(set: Setting, compiler: &mut Compiler) -> Option<Step> {
    let members = set
        .members()
        .or_else(|| set.problem("'set' must be a table, such as { total = \"price * count\" }"))?;
    let assign = |member: Setting| {
        // The value first: in it, the field's own name still means what it did.
        let value = member.expression(compiler);
        Some(compiler.define(member.name)).zip(value)
    };
    let assignments: Vec<_> = members.into_iter().map(assign).collect();
    assignments.into_iter().collect::<Option<_>>().map(Step::Set)
}

fn check_split(split: &mut Section, compiler: &mut Compiler) -> Option<Step> {
    let whole = split.require("field", "\"line\"").and_then(|field| field.expression(compiler));
    let separator = split
        .get("pattern")
        .map_or(expr::regex(r"\s+").ok(), |pattern| pattern.parsed(expr::regex));
    let into = compiler.define(split.require("into", "\"word\"")?.text()?);
    Some(Step::Split { whole: whole?, separator: separator?, into })
}

/// Takes one event through `steps`, and appends the slots of each event that comes out.
pub fn run<'a>(
    steps: &'a [Step],
    slots: &mut [Datum<'a>],
    arena: &'a Bump,
    events: &mut ArenaVec<'a, &'a [Datum<'a>]>,
) -> Result<(), Fault> {
    expr::check_expansion(arena.allocated_bytes())?;
    let Some((step, later)) = steps.split_first() else {
        events.push(arena.alloc_slice_copy(slots));
        return Ok(());
    };
    match step {
        Step::Filter(condition) if condition.holds(Scope { slots, arena })? => {
            run(later, slots, arena, events)
        }
        Step::Filter(_) => Ok(()),
        Step::Set(assignments) => {
            for (slot, value) in assignments {
                slots[*slot] = value.eval(Scope { slots, arena })?;
            }
            run(later, slots, arena, events)
        }
        Step::Split { whole, separator, into } => {
            let text = whole.eval(Scope { slots, arena })?;
            let mut take = |piece| {
                slots[*into] = piece;
                if matches!(piece, Datum::Null | Datum::Text("")) {
                    Ok(())
                } else {
                    run(later, slots, arena, events)
                }
            };
            match text {
                Datum::Json(array) if let Some(mut items) = json::items(array) => {
                    items.try_for_each(|item| take(json::datum(item, arena)?))
                }
                _ => separator
                    .split(text.to_text(arena).unwrap_or_default())
                    .map(Datum::Text)
                    .try_for_each(take),
            }
        }
    }
}
