//! Messages, which need no splitting: each is one record, and is decoded on its own.

use bumpalo::Bump;

use super::decoder::Decoder;
use super::encoding::Text;
use super::{Format, Header, Limits, Options, Record, RecordKind, Unreadable, csv, json, text};
use crate::expr::json::inside;
use crate::expr::{Datum, Fault, Fields, Segment};

/// The field that holds a message's key.
const KEY: &str = "_key";

#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    pub offset: u64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
}

pub struct MessageDecoder {
    format: Format,
    decoder: Decoder,
    options: Options,
    limits: Limits,
    fields: Fields,
    /// The slots that come from the key, each with its path inside it.
    key_slots: Vec<(usize, Vec<Segment>)>,
    has_seen_key: bool,
}

impl MessageDecoder {
    pub fn new(options: &Options, fields: &Fields, limits: Limits) -> Result<Self, Unreadable> {
        let format = options.format_for(None, fields);
        let decoder = match format {
            Format::Json => Decoder::Json(json::Projection::new(fields)),
            Format::Text => Decoder::Text(text::Decoder::new(options, fields)),
            Format::Csv => {
                let columns = match &options.header {
                    Header::Given(names) => names.clone(),
                    Header::Find | Header::Line(_) => Vec::new(),
                };
                let delimiter = options.delimiter.unwrap_or(b',');
                let dialect = csv::Dialect { delimiter, mark: csv::Mark::Point, columns };
                Decoder::Csv(csv::Decoder::new(&dialect, options, fields)?)
            }
        };
        let key_slots = fields.named().filter_map(|(slot, path)| match &path.0[..] {
            [Segment::Name(name), rest @ ..] if name == KEY => Some((slot, rest.to_vec())),
            _ => None,
        });
        let (options, fields, key_slots) = (options.clone(), fields.clone(), key_slots.collect());
        Ok(Self { format, decoder, options, limits, fields, key_slots, has_seen_key: false })
    }

    /// Another like it, for another thread.
    pub fn fork(&self) -> Self {
        Self::new(&self.options, &self.fields, self.limits).expect("this one was made so")
    }

    /// Shows `visit` the slot of each field that some message has had.
    pub fn for_each_seen(&self, mut visit: impl FnMut(usize)) {
        self.key_slots.iter().filter(|_| self.has_seen_key).for_each(|(slot, _)| visit(*slot));
        self.decoder.for_each_seen(visit);
    }

    /// `None` if the message holds no event: it is a tombstone, `null`, or a CSV's header or empty row.
    #[inline]
    pub fn decode<'a>(&mut self, message: Message<'a>, arena: &'a Bump) -> Option<Record<'a>> {
        let bytes = message.value?;
        let slots = self.slots(message.key, bytes, arena).transpose()?;
        Some(Record { line: message.offset, bytes, format: self.format, slots: slots.map(Some) })
    }

    #[inline]
    fn slots<'a>(
        &mut self,
        key: Option<&'a [u8]>,
        value: &'a [u8],
        arena: &'a Bump,
    ) -> Result<Option<&'a mut [Datum<'a>]>, Fault> {
        if value.len() > self.limits.max_record_bytes {
            return Err(self.limits.too_long());
        }
        let unmarked = (self.options.encoding.unwrap_or(encoding_rs::UTF_8), 0);
        let (encoding, mark_bytes) = encoding_rs::Encoding::for_bom(value).unwrap_or(unmarked);
        if encoding == encoding_rs::UTF_8 && value.first() == Some(&0) {
            return Err(Fault::new(
                "the message starts with a zero byte, as those of a schema registry do; only plain \
                 JSON, CSV and text can be read",
            ));
        }
        let mut record = Text::decode(&value[mark_bytes..], encoding, arena);
        record.text = match self.format {
            Format::Json => record.text.trim_ascii(),
            Format::Csv | Format::Text => record.text.trim_end_matches(['\r', '\n']),
        };
        let settings = (&self.options, &self.fields, &self.limits);
        let slots = match self.decoder.decode(record, settings, arena)? {
            (RecordKind::Filler | RecordKind::Filtered, _) => return Ok(None),
            // A message neither closes a table nor starts one.
            (RecordKind::Event | RecordKind::MaybeTotal | RecordKind::MaybeHeader, slots) => slots,
        };
        if !self.key_slots.is_empty() || self.options.embeds_key {
            self.add_key(key, slots, arena)?;
        }
        Ok(Some(slots))
    }

    fn add_key<'a>(
        &mut self,
        key: Option<&'a [u8]>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        self.has_seen_key |= key.is_some();
        if key.is_some_and(|key| key.len() > self.limits.max_record_bytes) {
            return Err(self.limits.too_long());
        }
        let key = key.map(str::from_utf8).transpose();
        let key = key.map_err(|_| Fault::new("the message's key is not UTF-8 text"))?;
        let as_text = key.map_or(Datum::Null, Datum::Text);
        for (slot, path) in &self.key_slots {
            slots[*slot] = match key {
                Some(json) if !path.is_empty() => {
                    json::check_nesting(json.as_bytes(), self.limits.max_nesting)?;
                    inside(Datum::Json(json), path, arena)?
                }
                _ => as_text,
            };
        }
        if self.options.embeds_key
            && let Some(slot) = self.fields.whole()
            && let Datum::Json(object) = slots[slot]
        {
            let (mut key, members) = (Vec::new(), object[1..].trim_ascii_start());
            as_text.write_json(&mut key);
            let key = String::from_utf8_lossy(&key);
            let comma = if members == "}" { "" } else { "," };
            let joined = bumpalo::format!(in arena, "{{\"{}\":{}{}{}", KEY, key, comma, members);
            slots[slot] = Datum::Json(joined.into_bump_str());
        }
        Ok(())
    }
}
