//! The fields that Kafka has for a message: `_key`, and those of `_kafka`.

use bumpalo::Bump;

use super::Message;
use crate::expr::json::{self, inside};
use crate::expr::{Datum, Fault, Fields, Segment};
use crate::format::binary::Meaning;
use crate::format::json::check_nesting;
use crate::format::{Limits, Options};
use crate::text;
use crate::time::Time;

const KEY: &str = "_key";
const KAFKA: &str = "_kafka";

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Key,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
    All,
}

const PARTS: [(&str, Part); 6] = [
    ("key", Part::Key),
    ("topic", Part::Topic),
    ("partition", Part::Partition),
    ("offset", Part::Offset),
    ("timestamp", Part::Timestamp),
    ("headers", Part::Headers),
];

/// The part that `path` leads to, and the rest of the way.
fn part_at(path: &[Segment]) -> Option<(Part, &[Segment])> {
    match path {
        [Segment::Name(name), rest @ ..] if name == KEY => Some((Part::Key, rest)),
        [Segment::Name(name)] if name == KAFKA => Some((Part::All, &[])),
        [Segment::Name(name), Segment::Name(part), rest @ ..] if name == KAFKA => {
            PARTS.iter().find(|(it, _)| it == part).map(|(_, part)| (*part, rest))
        }
        _ => None,
    }
}

/// Whether a Kafka source takes `path` from around the record, and not from in it.
pub fn is_of_message(path: &[Segment]) -> bool {
    part_at(path).is_some()
}

/// Says what is wrong with a path that leads into `_kafka`, if anything.
pub fn check_kafka_field(path: &[Segment]) -> Option<String> {
    let [Segment::Name(name), Segment::Name(part), ..] = path else { return None };
    (name == KAFKA && !is_of_message(path))
        .then(|| text::unknown("field of _kafka", part, &PARTS.map(|(name, _)| name)))
}

pub struct Metadata {
    pub topic: String,
    /// The slots that it fills, each with its part and its path inside that.
    slots: Vec<(usize, Part, Vec<Segment>)>,
    /// What is put into the whole record, which has this slot.
    embedded: Vec<(&'static str, Part, usize)>,
    has_seen_key: bool,
}

impl Metadata {
    pub fn new(topic: &str, options: &Options, fields: &Fields) -> Self {
        let slots = fields.named().filter_map(|(slot, path)| {
            part_at(&path.0).map(|(part, rest)| (slot, part, rest.to_vec()))
        });
        let embedded =
            [(options.embeds_key, KEY, Part::Key), (options.embeds_metadata, KAFKA, Part::All)];
        let embedded = embedded
            .into_iter()
            .filter(|it| it.0)
            .filter_map(|(_, name, part)| Some((name, part, fields.whole()?)));
        Self {
            topic: topic.to_owned(),
            slots: slots.collect(),
            embedded: embedded.collect(),
            has_seen_key: false,
        }
    }

    #[inline]
    fn reads(&self, wanted: Part) -> bool {
        let mut parts = self.slots.iter().map(|it| it.1).chain(self.embedded.iter().map(|it| it.1));
        parts.any(|part| part == wanted || part == Part::All)
    }

    #[inline]
    pub fn reads_key(&self) -> bool {
        self.reads(Part::Key)
    }

    pub fn reads_headers(&self) -> bool {
        self.reads(Part::Headers)
    }

    pub fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.slots
            .iter()
            .filter(|(_, part, _)| self.has_seen_key || *part != Part::Key)
            .for_each(|it| visit(it.0));
    }

    #[inline]
    pub fn fill<'a>(
        &mut self,
        message: &Message<'a>,
        key: Datum<'a>,
        slots: &mut [Datum<'a>],
        limits: Limits,
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        self.has_seen_key |= message.key.is_some();
        for (slot, part, path) in &self.slots {
            slots[*slot] = match (part, &path[..], key) {
                (Part::Headers, [Segment::Name(name)], _) => {
                    let found = message.headers.iter().rfind(|(it, _)| *it == name.as_bytes());
                    found.map_or(Datum::Null, |(_, value)| header(*value, arena))
                }
                (_, [], _) => self.datum(*part, message, key, arena),
                (Part::Key, _, Datum::Text(json) | Datum::Json(json)) => {
                    check_nesting(json.as_bytes(), limits.max_nesting)?;
                    inside(Datum::Json(json), path, arena)?
                }
                _ => Datum::Null,
            };
        }
        for (name, part, slot) in &self.embedded {
            let Datum::Json(object) = slots[*slot] else { continue };
            let (datum, members) =
                (self.datum(*part, message, key, arena), object[1..].trim_ascii_start());
            slots[*slot] = json::written(arena, |out| {
                json::write_object([(*name, datum)], out, Datum::write_json);
                if members != "}" {
                    out.pop();
                    out.extend([b",", members.as_bytes()].concat());
                }
            });
        }
        Ok(())
    }

    fn datum<'a>(
        &self,
        part: Part,
        message: &Message<'a>,
        key: Datum<'a>,
        arena: &'a Bump,
    ) -> Datum<'a> {
        match part {
            Part::Key => key,
            Part::Topic => Datum::Text(arena.alloc_str(&self.topic)),
            Part::Partition => Datum::Int(message.partition.into()),
            Part::Offset => Datum::Int(message.offset as i64),
            Part::Timestamp => {
                message.timestamp.and_then(Time::instant).map_or(Datum::Null, Datum::Time)
            }
            Part::Headers => {
                // Of several with one name, the last stands.
                let all = message
                    .headers
                    .iter()
                    .map(|(name, value)| (String::from_utf8_lossy(name), header(*value, arena)));
                let all = std::collections::BTreeMap::from_iter(all);
                json::written(arena, |out| {
                    json::write_object(
                        all.iter().map(|(name, it)| (&**name, *it)),
                        out,
                        Datum::write_json,
                    )
                })
            }
            Part::All => {
                let parts = PARTS.map(|(name, part)| (name, self.datum(part, message, key, arena)));
                json::written(arena, |out| json::write_object(parts, out, Datum::write_json))
            }
        }
    }
}

/// Text if it is that, and otherwise base64.
fn header<'a>(value: Option<&'a [u8]>, arena: &'a Bump) -> Datum<'a> {
    let datum = |bytes| {
        Meaning::Text.of_bytes(bytes, arena).or_else(|_| Meaning::Plain.of_bytes(bytes, arena)).ok()
    };
    value.and_then(datum).unwrap_or(Datum::Null)
}
