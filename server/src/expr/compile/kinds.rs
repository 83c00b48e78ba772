//! Finds wrong types before any event comes. A field may hold anything, so only what literals, casts
//! and functions give is known.
//!
//! A stored job must still compile, so nothing is refused here that version 1 took: `'abc' + 1` and
//! `abs('abc')` remain rejects.

use bumpalo::Bump;

use crate::expr::cast::Type;
use crate::expr::functions::Kind;
use crate::expr::operators::Arithmetic;
use crate::expr::time_reader::time_of;
use crate::expr::{Datum, Expr};
use crate::text::Invalid;

pub fn of(expr: &Expr) -> Kind {
    match expr {
        Expr::Call(function, ..) => function.gives,
        Expr::EventTime(_)
        | Expr::Cast { to: Type::Timestamp | Type::Instant | Type::Date, .. } => Kind::Time,
        Expr::Comparison(..) | Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::IsNull(_) => {
            Kind::Truth
        }
        Expr::In(..) | Expr::Between(_) | Expr::Cast { to: Type::Boolean, .. } => Kind::Truth,
        Expr::Concatenation(_) | Expr::Cast { to: Type::Text, .. } => Kind::Text,
        _ => Kind::Any,
    }
}

fn literal(expr: &Expr) -> Option<Datum<'_>> {
    match expr {
        Expr::Constant(datum) => Some(*datum),
        Expr::Text(text) => Some(Datum::Text(text)),
        _ => None,
    }
}

/// Refuses `expr` if it can never be the `wanted` kind, which `needed_by` takes.
pub fn check(expr: &Expr, wanted: Kind, needed_by: &str) -> Result<(), Invalid> {
    let fault = literal(expr).filter(|it| *it != Datum::Null).and_then(|datum| match wanted {
        Kind::Number => datum.to_number().err(),
        Kind::Time => time_of(datum).err(),
        Kind::Truth => datum.to_truth().err(),
        Kind::List => Some(datum.fault("is not an array")),
        Kind::Any | Kind::Text => None,
    });
    if let Some(fault) = fault {
        return Err(format!("{needed_by}: {fault}").into());
    }
    let name = |kind| match kind {
        Kind::Any => "a value",
        Kind::Truth => "a condition",
        Kind::Number => "a number",
        Kind::Text => "text",
        Kind::Time => "a time",
        Kind::List => "an array",
    };
    let given = of(expr);
    let hint = match (wanted, given) {
        _ if wanted == given || given == Kind::Any => return Ok(()),
        (Kind::Number, Kind::Time) => "; see date_diff, epoch_ms and INTERVAL",
        (Kind::Number | Kind::Truth, Kind::Time | Kind::List)
        | (Kind::Time, Kind::Truth | Kind::List)
        | (Kind::List, _) => "",
        _ => return Ok(()),
    };
    Err(format!("{needed_by} takes {}, and is given {}{hint}", name(wanted), name(given)).into())
}

pub fn check_cast(expr: &Expr, to: Type) -> Result<(), Invalid> {
    match (to, literal(expr)) {
        (Type::Text, _) | (Type::Integer | Type::Float | Type::Boolean, Some(_)) => Ok(()),
        (_, Some(datum)) => {
            to.cast(datum, &Bump::new()).map(drop).map_err(|it| it.to_string().into())
        }
        (Type::Timestamp | Type::Instant | Type::Date, None) => check(expr, Kind::Time, "CAST"),
        (_, None) => check(expr, Kind::Number, "CAST"),
    }
}

pub fn is_date(expr: &Expr) -> bool {
    matches!(expr, Expr::Cast { to: Type::Date, .. })
}

pub fn check_operands(operation: &Expr) -> Result<(), Invalid> {
    match operation {
        Expr::Arithmetic(operator, pair) => {
            let counts_days = matches!(operator, Arithmetic::Add | Arithmetic::Subtract);
            let mut operands =
                pair.iter().filter(|it| literal(it).is_none() && !(counts_days && is_date(it)));
            operands.try_for_each(|it| check(it, Kind::Number, "arithmetic"))
        }
        Expr::Comparison(_, pair) if pair.iter().any(|it| of(it) == Kind::Time) => {
            pair.iter().try_for_each(|it| check(it, Kind::Time, "a comparison with a time"))
        }
        _ => Ok(()),
    }
}
