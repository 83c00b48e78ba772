//! Compiled expressions, and their evaluation. NULL behaves as in SQL.

use bumpalo::Bump;
use bumpalo::collections::String as ArenaString;

use super::cast::Type;
use super::functions::{self, Builtin, Call, Setting};
use super::operators::{Arithmetic, Comparison};
use super::{Datum, Fault, Segment, check_expansion, json};

#[derive(Debug, Clone, PartialEq)]
pub enum Expr {
    /// The field in this slot of the event.
    Slot(usize),
    /// The slot of `event_time()`.
    EventTime(usize),
    /// A part of a value that is not the record's own, such as one that a step has set.
    Inside(Box<Expr>, Vec<Segment>),
    /// The record in this slot, with the fields that steps have set.
    Event(usize, Vec<(String, usize)>),
    Constant(Datum<'static>),
    Text(Box<str>),
    Arithmetic(Arithmetic, Box<[Expr; 2]>),
    Comparison(Comparison, Box<[Expr; 2]>),
    And(Box<[Expr; 2]>),
    Or(Box<[Expr; 2]>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    In(Box<Expr>, Vec<Expr>),
    /// A value, and its least and greatest.
    Between(Box<[Expr; 3]>),
    /// With an operand, an arm's first expression is a value to equal, and otherwise a condition.
    Case {
        operand: Option<Box<Expr>>,
        arms: Vec<[Expr; 2]>,
        otherwise: Box<Expr>,
    },
    Cast {
        expr: Box<Expr>,
        to: Type,
        or_null: bool,
    },
    Coalesce(Vec<Expr>),
    /// A whole chain of `||`, so that its text is copied once.
    Concatenation(Vec<Expr>),
    /// The setting is `None` if each event gives it.
    Call(&'static Builtin, Option<Box<Setting>>, Vec<Expr>),
}

/// What an expression is evaluated against.
#[derive(Clone, Copy)]
pub struct Scope<'s, 'a> {
    /// The event's fields, numbered by [`Fields`](super::Fields).
    pub slots: &'s [Datum<'a>],
    /// Holds the text that evaluation makes, until the record is done with.
    pub arena: &'a Bump,
}

impl Expr {
    #[inline]
    pub fn eval<'a>(&'a self, scope: Scope<'_, 'a>) -> Result<Datum<'a>, Fault> {
        // Most expressions are a plain field, and should not pay for a call.
        match self {
            Self::Slot(slot) => Ok(scope.slots[*slot]),
            Self::Constant(datum) => Ok(*datum),
            _ => self.compute(scope),
        }
    }

    /// Its items, if it is a list such as `[1, 2]`.
    pub fn items(&self) -> Option<&[Self]> {
        if let Self::Call(function, _, items) = self
            && **function == functions::LIST
        {
            Some(items)
        } else {
            None
        }
    }

    /// Its parts, if it is a key of several.
    pub fn key_parts(&self) -> Option<&[Self]> {
        if let Self::Call(function, _, parts) = self
            && **function == functions::KEY
        {
            Some(parts)
        } else {
            None
        }
    }

    /// Whether this condition is true, as opposed to false or NULL.
    #[inline]
    pub fn holds<'a>(&'a self, scope: Scope<'_, 'a>) -> Result<bool, Fault> {
        Ok(self.truth(scope)? == Some(true))
    }

    #[inline]
    fn truth<'a>(&'a self, scope: Scope<'_, 'a>) -> Result<Option<bool>, Fault> {
        match self {
            Self::Comparison(operator, pair) => {
                operator.apply(pair[0].eval(scope)?, pair[1].eval(scope)?)
            }
            _ => self.eval(scope)?.to_truth(),
        }
    }

    fn compute<'a>(&'a self, scope: Scope<'_, 'a>) -> Result<Datum<'a>, Fault> {
        let logical = |truth: Option<bool>| truth.map_or(Datum::Null, Datum::Bool);
        Ok(match self {
            Self::Slot(slot) | Self::EventTime(slot) => scope.slots[*slot],
            Self::Inside(outer, path) => json::inside(outer.eval(scope)?, path, scope.arena)?,
            Self::Event(record, set) => event(scope.slots[*record], set, scope),
            Self::Constant(datum) => *datum,
            Self::Text(text) => Datum::Text(text),
            Self::Arithmetic(operator, pair) => {
                operator.apply(pair[0].eval(scope)?, pair[1].eval(scope)?)?
            }
            Self::Comparison(..) => logical(self.truth(scope)?),
            Self::And(pair) => decided_by(false, pair.iter().map(|side| side.truth(scope)))?,
            Self::Or(pair) => decided_by(true, pair.iter().map(|side| side.truth(scope)))?,
            Self::Not(inner) => logical(inner.truth(scope)?.map(|truth| !truth)),
            Self::IsNull(inner) => Datum::Bool(inner.eval(scope)? == Datum::Null),
            Self::In(value, list) => {
                let value = value.eval(scope)?;
                let equals = |item: &'a Self| Comparison::Equal.apply(value, item.eval(scope)?);
                decided_by(true, list.iter().map(equals))?
            }
            Self::Between(parts) => {
                let [value, least, most] = &**parts;
                let value = value.eval(scope)?;
                let bounds = [(Comparison::GreaterOrEqual, least), (Comparison::LessOrEqual, most)];
                let truths = bounds.iter().map(|(side, it)| side.apply(value, it.eval(scope)?));
                decided_by(false, truths)?
            }
            Self::Case { operand, arms, otherwise } => {
                let operand = operand.as_ref().map(|operand| operand.eval(scope)).transpose()?;
                for [when, then] in arms {
                    let is_met = match operand {
                        Some(operand) => {
                            Comparison::Equal.apply(operand, when.eval(scope)?)? == Some(true)
                        }
                        None => when.holds(scope)?,
                    };
                    if is_met {
                        return then.eval(scope);
                    }
                }
                otherwise.eval(scope)?
            }
            Self::Cast { expr, to, or_null } => match to.cast(expr.eval(scope)?, scope.arena) {
                Err(_) if *or_null => Datum::Null,
                cast => cast?,
            },
            Self::Coalesce(choices) => {
                let mut values = choices.iter().map(|choice| choice.eval(scope));
                values.find(|value| *value != Ok(Datum::Null)).unwrap_or(Ok(Datum::Null))?
            }
            Self::Concatenation(parts) => concatenate(parts, scope)?,
            Self::Call(function, setting, arguments) => {
                call(function, setting.as_deref(), arguments, scope)?
            }
        })
    }
}

fn call<'a>(
    function: &Builtin,
    setting: Option<&Setting>,
    arguments: &'a [Expr],
    scope: Scope<'_, 'a>,
) -> Result<Datum<'a>, Fault> {
    let (mut few, arena) = ([Datum::Null; 4], scope.arena);
    let values = match few.get_mut(..arguments.len()) {
        Some(values) => values,
        None => arena.alloc_slice_fill_copy(arguments.len(), Datum::Null),
    };
    for (value, argument) in values.iter_mut().zip(arguments) {
        *value = argument.eval(scope)?;
    }
    if !function.sees_nulls && values.iter().any(|value| matches!(value, Datum::Null)) {
        return Ok(Datum::Null);
    }
    let setting = match (setting, function.setting) {
        (Some(setting), _) => setting,
        (None, Some((indexes, prepare))) => {
            let texts =
                Vec::from_iter(indexes.iter().filter_map(|at| values.get(*at)?.to_text(arena)));
            &prepare(&texts, &mut functions::small_regex).map_err(Fault::new)?
        }
        (None, None) => &Setting::None,
    };
    Ok((function.run)(Call { arguments: values, setting, arena })?.unwrap_or(Datum::Null))
}

/// Three-valued AND, which `false` decides, or OR, which `true` does. It stops once it is decided.
fn decided_by(
    decisive: bool,
    truths: impl Iterator<Item = Result<Option<bool>, Fault>>,
) -> Result<Datum<'static>, Fault> {
    let mut result = Datum::Bool(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Datum::Bool(decisive)),
            Some(_) => {}
            None => result = Datum::Null,
        }
    }
    Ok(result)
}

fn concatenate<'a>(parts: &'a [Expr], scope: Scope<'_, 'a>) -> Result<Datum<'a>, Fault> {
    let (mut joined, mut has_null) = (ArenaString::with_capacity_in(32, scope.arena), false);
    for part in parts {
        let text = part.eval(scope)?.to_text(scope.arena);
        has_null |= text.is_none();
        if let Some(text) = text.filter(|_| !has_null) {
            check_expansion(scope.arena.allocated_bytes() + text.len())?;
            joined.push_str(text);
        }
    }
    Ok(if has_null { Datum::Null } else { Datum::Text(joined.into_bump_str()) })
}

fn event<'a>(record: Datum<'a>, set: &'a [(String, usize)], scope: Scope<'_, 'a>) -> Datum<'a> {
    let original = json::members(record.to_text(scope.arena).unwrap_or_default());
    let mut members: Vec<_> =
        original.iter().map(|(name, json)| (name.as_str(), Datum::Json(json))).collect();
    for (name, slot) in set {
        match members.iter_mut().rfind(|(member, _)| member == name) {
            Some((_, value)) => *value = scope.slots[*slot],
            None => members.push((name, scope.slots[*slot])),
        }
    }
    json::written(scope.arena, |out| json::write_object(members, out, Datum::write_json))
}
