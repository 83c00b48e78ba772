//! Functions of any value: choosing among them, and lists.

use serde_json::value::RawValue;

use super::builtin::Kind::{Any, List, Number, Text, Truth};
use super::builtin::{Builtin, Call, Outcome};
use crate::expr::operators::Comparison;
use crate::expr::{Datum, Fault, json, order};

#[rustfmt::skip]
pub const FUNCTIONS: &[Builtin] = &[
    Builtin::new("nullif", &[Any, Any], Any, nullif).seeing_nulls(),
    Builtin::new("greatest", &[Any], Any, |it| extreme(it, Comparison::Greater)).variadic().seeing_nulls(),
    Builtin::new("least", &[Any], Any, |it| extreme(it, Comparison::Less)).variadic().seeing_nulls(),
    Builtin::new("len", &[Any], Number, len),
    Builtin::new("contains", &[Any, Any], Truth, contains),
    Builtin::new("list_contains", &[List, Any], Truth, list_contains),
    Builtin::new("parse_json", &[Text], Any, parse_json),
];

pub const IS_TRUE: Builtin =
    Builtin::new("IS TRUE", &[Truth], Truth, |it| is(it, true)).seeing_nulls();
pub const IS_FALSE: Builtin =
    Builtin::new("IS FALSE", &[Truth], Truth, |it| is(it, false)).seeing_nulls();
pub const IS_DISTINCT: Builtin =
    Builtin::new("IS DISTINCT FROM", &[Any, Any], Truth, is_distinct).seeing_nulls();
/// `[a, b]`
pub const LIST: Builtin = Builtin::new("[]", &[Any], List, list).variadic().seeing_nulls();
/// A key of several parts.
pub const KEY: Builtin = Builtin::new("key", &[Any], Text, key).variadic();

fn is<'a>(call: Call<'_, 'a>, truth: bool) -> Outcome<'a> {
    Ok(Some(Datum::Bool(call.arguments[0].to_truth()? == Some(truth))))
}

fn is_distinct<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let [a, b] = [call.arguments[0], call.arguments[1]];
    let differs = Comparison::NotEqual.apply(a, b)?;
    Ok(Some(Datum::Bool(differs.unwrap_or([a, b] != [Datum::Null; 2]))))
}

fn nullif<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let is_equal = Comparison::Equal.apply(call.arguments[0], call.arguments[1])? == Some(true);
    Ok((!is_equal).then_some(call.arguments[0]))
}

/// NULLs are left out, and so is text such as `NA` beside a number or a time.
fn extreme<'a>(call: Call<'_, 'a>, beats: Comparison) -> Outcome<'a> {
    let mut best = Datum::Null;
    for &argument in call.arguments.iter().filter(|it| **it != Datum::Null) {
        if beats.apply(argument, best)?.unwrap_or_else(|| best.to_number() == Ok(None)) {
            best = argument;
        }
    }
    if let Datum::Bool(_) = best {
        return Ok(Some(best));
    }
    Ok(Some(Some(order::extreme_of(best)?).filter(|it| *it != Datum::Null).unwrap_or(best)))
}

fn items_of(datum: Datum<'_>) -> Option<impl Iterator<Item = &str>> {
    if let Datum::Json(json) = datum { json::items(json) } else { None }
}

fn len<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let count = match (call.arguments[0], items_of(call.arguments[0])) {
        (_, Some(items)) => items.count(),
        (object @ Datum::Json(json), None) if json.starts_with('{') => {
            return Err(object.fault("is neither an array nor text"));
        }
        _ => call.text(0).chars().count(),
    };
    Ok(Some(Datum::Int(count as i64)))
}

fn contains<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    if matches!(call.arguments[0], Datum::Json(json) if json.starts_with('[')) {
        return list_contains(call);
    }
    Ok(Some(Datum::Bool(call.text(0).contains(call.text(1)))))
}

fn list_contains<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let [list, wanted] = [call.arguments[0], call.arguments[1]];
    for item in items_of(list)
        .ok_or_else(|| list.fault("is not an array; parse_json reads one from text"))?
    {
        if Comparison::Equal.apply(json::datum(item, call.arena)?, wanted) == Ok(Some(true)) {
            return Ok(Some(Datum::Bool(true)));
        }
    }
    Ok(Some(Datum::Bool(false)))
}

fn parse_json<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let not_json = |error| call.arguments[0].fault(&format!("is not JSON: {error}"));
    // Unlike raw JSON, a value has a bounded depth, which those who read the result rely on.
    serde_json::from_str::<serde_json::Value>(call.text(0)).map_err(not_json)?;
    let json: &RawValue = serde_json::from_str(call.text(0)).map_err(not_json)?;
    json::datum(json.get(), call.arena).map(Some)
}

fn make_room_for_json(call: Call) -> Result<(), Fault> {
    let length = |it: &Datum| {
        if let Datum::Text(it) | Datum::Numeral(it, _) | Datum::Json(it) = it {
            it.len()
        } else {
            0
        }
    };
    call.make_room(call.arguments.iter().map(length).sum())
}

fn list<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    make_room_for_json(call)?;
    let items = call.arguments.iter().copied();
    Ok(Some(json::written(call.arena, |out| json::write_array(items, out, Datum::write_json))))
}

fn key<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    make_room_for_json(call)?;
    let key =
        qstate_proto::key_of_parts(call.arguments.iter().filter_map(|it| it.to_key(call.arena)));
    Ok(Some(Datum::Text(call.arena.alloc_str(&key))))
}
