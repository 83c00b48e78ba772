//! Takes the fields that a job uses out of a JSON object. The rest is checked and skipped.

use std::fmt;

use bumpalo::Bump;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::expr::{Datum, Fault, Fields, Segment};

/// The wanted fields of a record.
#[derive(Debug, Default)]
pub struct Projection {
    whole: Option<usize>,
    members: Vec<(String, usize)>,
}

impl Projection {
    pub fn new(fields: &Fields) -> Self {
        let mut projection = Self::default();
        for (slot, path) in fields.decoded() {
            match path.0.first() {
                None => projection.whole = Some(slot),
                Some(Segment::Name(name)) => projection.members.push((name.clone(), slot)),
            }
        }
        projection
    }

    pub fn decode<'a>(
        &self,
        json: &'a str,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        if let Some(slot) = self.whole {
            slots[slot] = Datum::Json(json);
        }
        let mut parser = serde_json::Deserializer::from_str(json);
        de::Deserializer::deserialize_map(&mut parser, Members { wanted: self, slots, arena })
            .and_then(|()| parser.end())
            .map_err(|error| Fault::new(format!("invalid JSON: {error}")))
    }
}

struct Members<'s, 'a> {
    wanted: &'s Projection,
    slots: &'s mut [Datum<'a>],
    arena: &'a Bump,
}

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(wanted) = members.next_key_seed(Name(self.wanted))? {
            match wanted {
                Some(slot) => {
                    let raw = members.next_value::<&RawValue>()?.get();
                    self.slots[slot] = datum(raw, self.arena).map_err(de::Error::custom)?;
                }
                None => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Looks a member's name up among the wanted ones.
struct Name<'s>(&'s Projection);

impl<'a> DeserializeSeed<'a> for Name<'_> {
    type Value = Option<usize>;

    #[inline]
    fn deserialize<D: de::Deserializer<'a>>(self, name: D) -> Result<Self::Value, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a member's name")
    }

    #[inline]
    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.members.iter().find(|(wanted, _)| wanted == name).map(|(_, slot)| *slot))
    }
}

/// The datum that one valid JSON value stands for.
#[inline]
fn datum<'a>(raw: &'a str, arena: &'a Bump) -> serde_json::Result<Datum<'a>> {
    Ok(match raw.as_bytes()[0] {
        b'"' if !raw.as_bytes().contains(&b'\\') => Datum::Text(&raw[1..raw.len() - 1]),
        b'"' => Datum::Text(arena.alloc_str(&serde_json::from_str::<String>(raw)?)),
        b'{' | b'[' => Datum::Json(raw),
        b'n' => Datum::Null,
        b't' => Datum::Bool(true),
        b'f' => Datum::Bool(false),
        _ => Datum::Text(raw).to_number().ok().flatten().map_or(Datum::Json(raw), Datum::from),
    })
}

/// Refuses a record that is nested deeper than `max_nesting`, also in parts that no one reads.
#[inline]
pub fn check_nesting(json: &[u8], max_nesting: usize) -> Result<(), Fault> {
    // Too short, or with too few brackets, it cannot be.
    if json.len() <= max_nesting
        || memchr::memchr2_iter(b'{', b'[', json).nth(max_nesting).is_none()
    {
        return Ok(());
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    for &byte in json {
        in_string ^= byte == b'"' && !escaped;
        escaped = in_string && byte == b'\\' && !escaped;
        match byte {
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > max_nesting {
            return Err(Fault::new(format!(
                "the record is nested more than {max_nesting} deep (--max-nesting)"
            )));
        }
    }
    Ok(())
}
