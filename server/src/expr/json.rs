//! Datums to and from JSON text.

use std::fmt;

use bumpalo::Bump;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Datum, Fault, Number, Segment};

/// The datum that one valid JSON value stands for.
#[inline]
pub fn datum<'a>(json: &'a str, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
    Ok(match json.as_bytes()[0] {
        b'"' if !json.bytes().any(|byte| byte == b'\\') => Datum::Text(&json[1..json.len() - 1]),
        // This fails on half a surrogate pair, which is valid JSON but not text.
        b'"' => {
            let fault = |_| Datum::Text(json).fault("has a \\u escape that is not a character");
            Datum::Text(arena.alloc_str(&serde_json::from_str::<String>(json).map_err(fault)?))
        }
        b'{' | b'[' => Datum::Json(json),
        b'n' => Datum::Null,
        b't' => Datum::Bool(true),
        b'f' => Datum::Bool(false),
        _ if let Some(number) = Number::parse_exact(json) => number.into(),
        _ => Datum::Text(json).to_number().ok().flatten().map_or(Datum::Json(json), Datum::from),
    })
}

/// The items of `json`, or `None` if it is not an array.
pub fn items(json: &str) -> Option<impl Iterator<Item = &str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get))
}

/// The members of `json` in their order, or none if it is not an object.
pub fn members(json: &str) -> Vec<(String, &str)> {
    struct Members;

    impl<'a> Visitor<'a> for Members {
        type Value = Vec<(String, &'a str)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut object: M) -> Result<Self::Value, M::Error> {
            let mut members = Vec::new();
            while let Some((name, value)) = object.next_entry::<String, &RawValue>()? {
                members.push((name, value.get()));
            }
            Ok(members)
        }
    }

    serde_json::Deserializer::from_str(json).deserialize_map(Members).unwrap_or_default()
}

/// What is at `path` inside `outer`. The decoder does this faster for a record's own fields.
pub fn inside<'a>(outer: Datum<'a>, path: &[Segment], arena: &'a Bump) -> Result<Datum<'a>, Fault> {
    let Datum::Json(outer) = outer else { return Ok(Datum::Null) };
    let found = path.iter().try_fold(outer, |json, segment| match segment {
        Segment::Name(name) => Some(members(json).into_iter().rfind(|(it, _)| it == name)?.1),
        Segment::Index(index) => items(json)?.nth(*index),
    });
    found.map_or(Ok(Datum::Null), |json| datum(json, arena))
}

/// Appends an object, whose values `write` appends.
pub fn write_object<'m, T>(
    members: impl IntoIterator<Item = (&'m str, T)>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(b'{');
    for (index, (name, value)) in members.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        Datum::Text(name).write_json(out);
        out.push(b':');
        write(value, out);
    }
    out.push(b'}');
}

/// Appends an array, whose items `write` appends.
pub fn write_array<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

/// The JSON that `write` appends, as a datum.
pub fn written(arena: &Bump, write: impl FnOnce(&mut Vec<u8>)) -> Datum<'_> {
    let mut json = Vec::with_capacity(256);
    write(&mut json);
    Datum::Json(arena.alloc_str(str::from_utf8(&json).expect("JSON is written as UTF-8")))
}
