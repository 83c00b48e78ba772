//! The scalar functions. Each gives NULL if any argument is NULL.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bumpalo::Bump;
use regex::Regex;

use super::like::{Like, LikeOptions};
use super::operators::{Arithmetic, integer};
use super::{Datum, Fault, Number};
use crate::text::{Invalid, Quoted};

#[derive(Debug, Clone)]
pub enum Function {
    Lower,
    Upper,
    Trim,
    Length,
    Substr,
    SplitPart,
    Abs,
    Round,
    /// Gives this group of the first match.
    RegexpExtract(Regex, usize),
    /// `LIKE` with a pattern that the job file gives.
    Matches(Like),
    /// `LIKE` with a pattern that each event gives.
    Like(LikeOptions),
}

/// Patterns are equal if they are spelt alike.
impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::RegexpExtract(ours, group), Self::RegexpExtract(theirs, their_group)) => {
                (ours.as_str(), group) == (theirs.as_str(), their_group)
            }
            (Self::Matches(ours), Self::Matches(theirs)) => ours == theirs,
            (Self::Like(ours), Self::Like(theirs)) => ours == theirs,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl Function {
    /// Those that are called by name and take only expressions, with how many.
    pub const NAMED: [(&str, Self, RangeInclusive<usize>); 8] = [
        ("lower", Self::Lower, 1..=1),
        ("upper", Self::Upper, 1..=1),
        ("trim", Self::Trim, 1..=2),
        ("length", Self::Length, 1..=1),
        ("substr", Self::Substr, 2..=3),
        ("split_part", Self::SplitPart, 3..=3),
        ("abs", Self::Abs, 1..=1),
        ("round", Self::Round, 1..=2),
    ];

    /// No argument is NULL, and there are as many as the function takes.
    pub fn call<'a>(&self, arguments: &[Datum<'a>], arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let text = |index: usize| arguments[index].to_text(arena).unwrap_or_default();
        let piece = |text| arguments[0].piece(text);
        // An argument that is left out is `default`, and one that spells no number is NULL.
        let whole = |index: usize, default| {
            arguments.get(index).map_or(Ok(Some(default)), |it| integer(*it))
        };
        let result = match self {
            Self::Lower => Some(piece(arena.alloc_str(&text(0).to_lowercase()))),
            Self::Upper => Some(piece(arena.alloc_str(&text(0).to_uppercase()))),
            Self::Trim => {
                let unwanted = if arguments.len() == 2 { text(1) } else { " " };
                Some(piece(trim(text(0), unwanted)))
            }
            Self::Length => Some(Datum::Int(text(0).chars().count() as i64)),
            Self::Substr => (whole(1, 1)?.zip(whole(2, i64::MAX)?))
                .map(|(start, length)| piece(substr(text(0), start, length))),
            Self::SplitPart => whole(2, 1)?.map(|part| piece(split_part(text(0), text(1), part))),
            Self::Abs => match arguments[0].to_number()? {
                Some(number) if number.to_float() < 0.0 => {
                    Some(Arithmetic::Subtract.apply(Datum::Int(0), number.into())?)
                }
                number => number.map(Datum::from),
            },
            Self::Round => {
                let overflow = || arguments[0].fault("overflows when rounded");
                let rounded = |(number, places)| round(number, places).ok_or_else(overflow);
                arguments[0].to_number()?.zip(whole(1, 0)?).map(rounded).transpose()?
            }
            Self::RegexpExtract(pattern, group) => {
                let found = pattern.captures(text(0)).and_then(|groups| groups.get(*group));
                found.map(|found| piece(found.as_str()))
            }
            Self::Matches(pattern) => Some(Datum::Bool(pattern.matches(text(0)))),
            Self::Like(options) => Some(Datum::Bool(
                Like::bounded(text(1), *options).map_err(Fault::new)?.matches(text(0)),
            )),
        };
        Ok(result.unwrap_or(Datum::Null))
    }
}

fn trim<'a>(text: &'a str, unwanted: &str) -> &'a str {
    if unwanted.len() <= 64 {
        return text.trim_matches(|character| unwanted.contains(character));
    }
    // An event can give both, and a search of one for each character of the other is quadratic.
    let unwanted: BTreeSet<_> = unwanted.chars().collect();
    text.trim_matches(|character| unwanted.contains(&character))
}

/// Characters count from 1, or from the end if `start` is negative. A negative `length` goes back.
fn substr(text: &str, start: i64, length: i64) -> &str {
    let count = text.chars().count() as i128;
    let anchor = i128::from(start) + if start < 0 { count } else { -1 };
    let other = anchor + i128::from(length);
    let offset = |index: i128| {
        text.char_indices().nth(index.clamp(0, count) as usize).map_or(text.len(), |at| at.0)
    };
    &text[offset(anchor.min(other))..offset(anchor.max(other))]
}

/// Parts count from 1, or from the end if `part` is negative. One that is not there is empty.
fn split_part<'a>(text: &'a str, delimiter: &str, part: i64) -> &'a str {
    let index = usize::try_from(part.unsigned_abs().wrapping_sub(1)).unwrap_or(usize::MAX);
    let found = match (delimiter, part) {
        ("", _) => Some(text).filter(|_| index == 0),
        (_, 0..) => text.split(delimiter).nth(index),
        _ => text.rsplit(delimiter).nth(index),
    };
    found.unwrap_or("")
}

/// Halves go away from zero. `None` if the result does not fit.
fn round(number: Number, places: i64) -> Option<Datum<'static>> {
    let digits = places.unsigned_abs().min(30) as u32;
    match number {
        Number::Int(int) if places >= 0 => Some(Datum::Int(int)),
        Number::Int(int) => {
            let (int, unit) = (i128::from(int), 10i128.pow(digits));
            i64::try_from((int + int.signum() * unit / 2) / unit * unit).ok().map(Datum::Int)
        }
        Number::Float(float) => {
            let unit = 10f64.powi(digits as i32);
            if places < 0 {
                let rounded = (float / unit).round() * unit;
                return rounded.is_finite().then_some(Datum::Float(rounded));
            }
            let scaled = float * unit;
            // Scaling can itself round up to a half, as it does for 2.675, which is really 2.67499…
            let is_false_half =
                scaled.fract().abs() == 0.5 && float.mul_add(unit, -scaled) * scaled < 0.0;
            let whole = if is_false_half { scaled.trunc() } else { scaled.round() };
            Some(Datum::Float(if scaled.abs() < 2f64.powi(52) { whole / unit } else { float }))
        }
    }
}

/// Compiles a regular expression, with an error of one line.
pub fn regex(pattern: &str) -> Result<Regex, Invalid> {
    Regex::new(pattern).map_err(|error| {
        let error = error.to_string();
        let problem = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("{} is not a regular expression: {problem}", Quoted(pattern)).into()
    })
}
