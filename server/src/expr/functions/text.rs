//! Functions of text. They count in characters.

use std::collections::BTreeSet;

use md5::Digest;

use super::builtin::Kind::{Any, Number, Text, Truth};
use super::builtin::{Builtin, Call, Outcome};
use crate::expr::{Datum, Fault};

#[rustfmt::skip]
pub const FUNCTIONS: &[Builtin] = &[
    Builtin::new("lower", &[Text], Text, |it| made(it, &it.text(0).to_lowercase())),
    Builtin::new("upper", &[Text], Text, |it| made(it, &it.text(0).to_uppercase())),
    Builtin::new("trim", &[Text, Text], Text, |it| trim(it, true, true)).optional(1),
    Builtin::new("ltrim", &[Text, Text], Text, |it| trim(it, true, false)).optional(1),
    Builtin::new("rtrim", &[Text, Text], Text, |it| trim(it, false, true)).optional(1),
    Builtin::new("length", &[Text], Number, |it| Ok(Some(Datum::Int(it.text(0).chars().count() as i64)))),
    Builtin::new("substr", &[Text, Any, Any], Text, substring).optional(1),
    Builtin::new("substring", &[Text, Number, Number], Text, substring).optional(1),
    Builtin::new("left", &[Text, Number], Text, left),
    Builtin::new("right", &[Text, Number], Text, right),
    Builtin::new("split_part", &[Text, Text, Any], Text, |it| Ok(it.whole(2)?.map(|part| it.piece(split_part(it.text(0), it.text(1), part))))),
    Builtin::new("lpad", &[Text, Number, Text], Text, |it| pad(it, true)),
    Builtin::new("rpad", &[Text, Number, Text], Text, |it| pad(it, false)),
    Builtin::new("replace", &[Text, Text, Text], Text, replace),
    Builtin::new("concat", &[Text], Text, |it| join(it, "", it.arguments)).variadic().seeing_nulls(),
    Builtin::new("concat_ws", &[Text, Text], Text, concat_ws).variadic().seeing_nulls(),
    Builtin::new("starts_with", &[Text, Text], Truth, |it| Ok(Some(Datum::Bool(it.text(0).starts_with(it.text(1)))))),
    Builtin::new("ends_with", &[Text, Text], Truth, |it| Ok(Some(Datum::Bool(it.text(0).ends_with(it.text(1)))))),
    Builtin::new("md5", &[Text], Text, |it| in_hex(it, &md5::Md5::digest(it.text(0)))),
    Builtin::new("sha256", &[Text], Text, |it| in_hex(it, ring::digest::digest(&ring::digest::SHA256, it.text(0).as_bytes()).as_ref())),
];

/// New text that is made from the first argument.
fn made<'a>(call: Call<'_, 'a>, text: &str) -> Outcome<'a> {
    Ok(Some(call.piece(call.arena.alloc_str(text))))
}

fn in_hex<'a>(call: Call<'_, 'a>, bytes: &[u8]) -> Outcome<'a> {
    Ok(Some(Datum::Text(call.arena.alloc_str(&hex::encode(bytes)))))
}

fn trim<'a>(call: Call<'_, 'a>, at_start: bool, at_end: bool) -> Outcome<'a> {
    let (text, unwanted) = (call.text(0), call.text_or(1, " "));
    // An event can give both, and a search of one for each character of the other is quadratic.
    let many = (unwanted.len() > 64).then(|| BTreeSet::from_iter(unwanted.chars()));
    let is_unwanted =
        |it: char| many.as_ref().map_or_else(|| unwanted.contains(it), |many| many.contains(&it));
    let text = if at_start { text.trim_start_matches(is_unwanted) } else { text };
    Ok(Some(call.piece(if at_end { text.trim_end_matches(is_unwanted) } else { text })))
}

fn substring<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let range = call.whole(1)?.zip(call.whole_or(2, i64::MAX)?);
    Ok(range.map(|(start, length)| call.piece(substr(call.text(0), start, length))))
}

/// A negative count is how many characters to leave out.
fn kept(text: &str, count: i64) -> i64 {
    if count < 0 { (text.chars().count() as i64 + count).max(0) } else { count }
}

fn left<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let text = call.text(0);
    Ok(call.whole(1)?.map(|count| call.piece(substr(text, 1, kept(text, count)))))
}

fn right<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let text = call.text(0);
    Ok(call
        .whole(1)?
        .map(|count| kept(text, count))
        .map(|count| call.piece(substr(text, -count, count))))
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

/// Text that is too long is cut.
fn pad<'a>(call: Call<'_, 'a>, at_start: bool) -> Outcome<'a> {
    let Some(length) = call.whole(1)?.map(|it| it.max(0)) else { return Ok(None) };
    let (text, filler) = (substr(call.text(0), 1, length), call.text(2));
    let missing = length as usize - text.chars().count();
    if missing > 0 && filler.is_empty() {
        return Err(Fault::new("the text to pad with is empty"));
    }
    call.make_room(missing.saturating_mul(char::MAX_LEN_UTF8))?;
    let padding = String::from_iter(filler.chars().cycle().take(missing));
    made(call, &if at_start { padding + text } else { text.to_owned() + &padding })
}

fn replace<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let [text, old, new] = [0, 1, 2].map(|index| call.text(index));
    if old.is_empty() {
        return Ok(Some(call.piece(text)));
    }
    call.make_room(text.len() + text.matches(old).count().saturating_mul(new.len()))?;
    let replaced = text.replace(old, new);
    // Whoever replaces a mark, as in `replace(price, ',', '.')`, is spelling a number with a point.
    if old.contains(['.', ',']) {
        return Ok(Some(Datum::Text(call.arena.alloc_str(&replaced))));
    }
    made(call, &replaced)
}

fn concat_ws<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let separator = call.arguments[0].to_text(call.arena);
    separator.map_or(Ok(None), |separator| join(call, separator, &call.arguments[1..]))
}

/// NULLs are left out.
fn join<'a>(call: Call<'_, 'a>, separator: &str, parts: &[Datum<'a>]) -> Outcome<'a> {
    let parts = Vec::from_iter(parts.iter().filter_map(|part| part.to_text(call.arena)));
    call.make_room(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    Ok(Some(Datum::Text(call.arena.alloc_str(&parts.join(separator)))))
}
