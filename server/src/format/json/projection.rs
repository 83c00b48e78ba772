//! Takes the fields that a job uses out of a JSON object. The rest is checked and skipped.

use std::fmt;

use bumpalo::Bump;
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::check_nesting;
use super::scanner::{self, Found, Wanted};
use crate::expr::{Datum, Fault, JsonStrings, json};
use crate::format::RecordKind;
use crate::format::projection::Projection;

impl Projection {
    /// Takes a value that another format has decoded, with any compound as JSON.
    #[inline(always)]
    pub fn fill<'a>(
        &self,
        datum: Datum<'a>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        if let Some(slot) = self.slot {
            slots[slot] = datum;
        }
        match datum {
            Datum::Json(json) if !self.parts.is_empty() && json.starts_with(['{', '[']) => {
                self.fill_parts(json, slots, arena)
            }
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn fill_parts<'a>(
        &self,
        json: &'a str,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        Parts { wanted: self, slots, arena }.deserialize(json).map_err(|error| invalid(&error))
    }

    #[inline]
    pub fn decode_json<'a>(
        &self,
        record: &'a str,
        max_nesting: usize,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<RecordKind, Fault> {
        if let Some(slot) = self.slot {
            slots[slot] = Datum::Json(record);
        }
        let scanned = scanner::scan(record, max_nesting, self, |part, found| {
            part.is_seen.set(true);
            match (part.slot, found) {
                (Some(slot), Found::Text(text)) => slots[slot] = Datum::Text(text),
                (Some(slot), Found::Json(json)) => slots[slot] = json::datum(json, arena).ok()?,
                (None, _) => {}
            }
            Some(())
        });
        match scanned {
            Some(()) => Ok(RecordKind::Event),
            None => self.decode_slowly(record, max_nesting, slots, arena),
        }
    }

    /// For a record that the scanner has given up on.
    #[inline(never)]
    fn decode_slowly<'a>(
        &self,
        record: &'a str,
        max_nesting: usize,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<RecordKind, Fault> {
        check_nesting(record.as_bytes(), max_nesting)?;
        if !record.starts_with('{') {
            return other_than_object(record);
        }
        let Err(error) = (Parts { wanted: self, slots, arena }).deserialize(record) else {
            return Ok(RecordKind::Event);
        };
        // It may be invalid only because it has a number such as `NaN`.
        let repaired = non_finite_as_null(record).ok_or_else(|| invalid(&error))?;
        self.decode_json(arena.alloc_str(&repaired), max_nesting, slots, arena)
    }
}

impl Wanted for Projection {
    #[inline]
    fn member(&self, name: &[u8]) -> Option<&Self> {
        self.member(name)
    }

    #[inline]
    fn item(&self, index: usize) -> Option<&Self> {
        self.item(index)
    }
}

/// The datum of text that should be one JSON value.
pub fn checked<'a>(text: &'a str, max_nesting: usize, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
    check_nesting(text.as_bytes(), max_nesting)?;
    let value: &RawValue = serde_json::from_str(text).map_err(|error| invalid(&error))?;
    json::datum(value.get(), arena)
}

/// `null` is how the tombstones of a compacted topic are dumped.
#[cold]
fn other_than_object(record: &str) -> Result<RecordKind, Fault> {
    let value = record.trim_ascii().trim_end_matches(',');
    if value.eq_ignore_ascii_case("null") {
        return Ok(RecordKind::Filtered);
    }
    let is_json = value.is_empty() || serde_json::from_str::<IgnoredAny>(value).is_ok();
    let hint = "; for CSV or text, set 'format' in [source], post CSV as text/csv, or give \
                `qstate ingest` its --format";
    let hint = if is_json { "" } else { hint };
    Err(Fault::new(format!("invalid JSON record: expected an object{hint}")))
}

/// `json` with `null` in place of each `NaN`, `Infinity` and `-Infinity`, if it has any. JSON has no
/// spelling for those, but Python and C write them all the same.
#[cold]
fn non_finite_as_null(json: &str) -> Option<String> {
    const WORDS: [&str; 3] = ["nan", "infinity", "inf"];
    let (mut repaired, mut copied, mut strings) = (String::new(), 0, JsonStrings::default());
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    let mut start = 0;
    for (end, byte) in json.bytes().enumerate() {
        if !strings.is_inside_after(byte) && is_in_word(byte) {
            continue;
        }
        if start < end {
            let word = &json[start..end];
            let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
            if WORDS.iter().any(|known| known.eq_ignore_ascii_case(unsigned)) {
                repaired.extend([&json[copied..start], "null"]);
                copied = end;
            }
        }
        start = end + 1;
    }
    (copied > 0).then(|| repaired + &json[copied..])
}

#[cold]
fn invalid(error: &serde_json::Error) -> Fault {
    // Its lines count from the record's start, which would mislead beside the input's own.
    let problem = error.to_string().replace(" at line 1 column", " at column");
    Fault::new(format!("invalid JSON: {}", problem.replace(" at line ", " at the record's line ")))
}

struct Parts<'s, 'a> {
    wanted: &'s Projection,
    slots: &'s mut [Datum<'a>],
    arena: &'a Bump,
}

impl<'a> Parts<'_, 'a> {
    fn deserialize(self, json: &'a str) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_str(json);
        if json.starts_with('{') {
            parser.deserialize_map(self)
        } else {
            parser.deserialize_seq(self)
        }?;
        parser.end()
    }

    fn take<E: de::Error>(&mut self, part: &Projection, value: &'a str) -> Result<(), E> {
        part.is_seen.set(true);
        if let Some(slot) = part.slot {
            self.slots[slot] = json::datum(value, self.arena).map_err(E::custom)?;
        }
        if !part.parts.is_empty() && value.starts_with(['{', '[']) {
            let parts = Parts { wanted: part, slots: self.slots, arena: self.arena };
            parts.deserialize(value).map_err(E::custom)?;
        }
        Ok(())
    }
}

impl<'a> Visitor<'a> for Parts<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or an array")
    }

    #[inline]
    fn visit_map<M: MapAccess<'a>>(mut self, mut members: M) -> Result<(), M::Error> {
        while let Some(wanted) = members.next_key_seed(Name(self.wanted))? {
            match wanted {
                Some(part) => self.take(part, members.next_value::<&RawValue>()?.get())?,
                None => drop(members.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'a>>(mut self, mut items: S) -> Result<(), S::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element::<&RawValue>()? {
            if let Some(part) = self.wanted.item(index) {
                self.take(part, item.get())?;
            }
            index += 1;
        }
        Ok(())
    }
}

/// Looks a member's name up among the wanted ones.
struct Name<'s>(&'s Projection);

impl<'a, 's> DeserializeSeed<'a> for Name<'s> {
    type Value = Option<&'s Projection>;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, name: D) -> Result<Self::Value, D::Error> {
        name.deserialize_str(self)
    }
}

impl<'s> Visitor<'_> for Name<'s> {
    type Value = Option<&'s Projection>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a member's name")
    }

    #[inline]
    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.member(name.as_bytes()))
    }
}
