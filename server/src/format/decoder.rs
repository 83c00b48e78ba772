//! From the text of one record to the fields that a job uses, in JSON, CSV or plain text.

use bumpalo::Bump;
use memchr::memchr;

use super::encoding::{self, DAMAGE, Text};
use super::projection::Projection;
use super::{Decode, Decoded, Format, Header, Limits, Options, RecordKind, Unreadable, csv, text};
use crate::expr::{Datum, DecimalMark, Fault, Fields, json};

pub enum Decoder {
    Json(Projection),
    Csv(csv::Decoder),
    Text(text::Decoder),
}

impl Decoder {
    /// Shows `visit` the slot of each field that the input has had, if only as NULL.
    pub fn for_each_seen(&self, mut visit: impl FnMut(usize)) {
        match self {
            Self::Json(projection) => projection.for_each_seen(&mut visit),
            Self::Csv(decoder) => decoder.slots().for_each(visit),
            Self::Text(decoder) => decoder.slots().for_each(visit),
        }
    }

    /// Gives a datum for each of the job's slots. Bytes that are not text spoil a record only if
    /// they are in a field that the job uses.
    #[inline(always)]
    pub fn decode<'a>(
        &mut self,
        record: Text<'a>,
        (options, fields, limits): (&Options, &Fields, &Limits),
        arena: &'a Bump,
    ) -> Result<(RecordKind, &'a mut [Datum<'a>]), Fault> {
        let text = record.text;
        let slots = arena.alloc_slice_fill_copy(fields.slot_count(), Datum::Null);
        let kind = match self {
            Self::Json(it) => decode_json(it, text, (options, limits), slots, arena),
            Self::Csv(it) => it.decode(text, options, slots, arena),
            Self::Text(it) => it.decode(text, options, slots, arena).map(|()| RecordKind::Event),
        };
        // JSON with a zero byte is invalid anyway.
        let has_zero = !matches!(self, Self::Json(_)) && memchr(0, text.as_bytes()).is_some();
        if record.has_invalid_bytes || has_zero {
            if let Err(fault) = &kind {
                return Err(Fault::new(format!("{fault}; also, {}", not_text(record))));
            }
            if self.uses_damage(text, fields, slots) {
                return Err(Fault::new(not_text(record)));
            }
        }
        Ok((kind?, slots))
    }

    #[cold]
    fn uses_damage(&self, record: &str, fields: &Fields, slots: &[Datum]) -> bool {
        let is_damaged = |datum: &Datum| matches!(datum, Datum::Text(it) | Datum::Numeral(it, _) | Datum::Json(it) if it.contains(DAMAGE));
        slots.iter().any(is_damaged)
            || match self {
                // The damage may be in the name of a member, which then was not found.
                Self::Json(_) => (fields.named()).any(|(slot, path)| {
                    matches!(slots[slot], Datum::Null) && !path.to_string().is_ascii()
                }),
                Self::Csv(_) => false,
                Self::Text(decoder) => decoder.stopped_at_damage(record),
            }
    }
}

#[cold]
fn not_text(record: Text) -> String {
    if record.has_invalid_bytes {
        return encoding::not_text("the record", record.encoding);
    }
    "the record has a zero byte; if the input is UTF-16, set 'encoding' in [source]".to_owned()
}

#[inline(always)]
pub fn decode_json<'a>(
    projection: &mut Projection,
    text: &'a str,
    (options, limits): (&Options, &Limits),
    slots: &mut [Datum<'a>],
    arena: &'a Bump,
) -> Result<RecordKind, Fault> {
    let kind = projection.decode_json(text, limits.max_nesting, slots, arena)?;
    if let Some(decimal) = options.decimal {
        mark_strings(slots, decimal);
        if options.is_table {
            slots.iter_mut().for_each(|slot| *slot = without_marks(*slot, decimal, arena));
        }
    }
    Ok(kind)
}

/// JSON's own numbers have a point, but an amount in a string has the mark that the job states.
fn mark_strings(slots: &mut [Datum], decimal: DecimalMark) {
    for slot in slots {
        if let Datum::Text(text) = *slot
            && text.contains(['.', ','])
        {
            *slot = Datum::Numeral(text, decimal);
        }
    }
}

/// A field, or a row with its columns, as it reads with no mark.
fn without_marks<'a>(datum: Datum<'a>, decimal: DecimalMark, arena: &'a Bump) -> Datum<'a> {
    let Datum::Json(row) = datum else { return datum.without_mark(arena) };
    let column = |value: &'a str, out: &mut Vec<u8>| match json::datum(value, arena) {
        Ok(Datum::Text(text)) => Datum::Numeral(text, decimal).without_mark(arena).write_json(out),
        _ => out.extend(value.as_bytes()),
    };
    match json::members(row) {
        all if all.is_empty() => datum,
        all => json::written(arena, |out| {
            json::write_object(all.iter().map(|(name, value)| (&**name, *value)), out, column);
        }),
    }
}

/// For records that come one by one, so that none tells how the others are written.
pub struct TextMessages {
    decoder: Decoder,
    options: Options,
    fields: Fields,
    limits: Limits,
}

impl TextMessages {
    pub fn new(
        format: Format,
        options: &Options,
        fields: &Fields,
        limits: Limits,
    ) -> Result<Self, Unreadable> {
        let decoder = match format {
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
            _ => Decoder::Json(Projection::new(fields)),
        };
        Ok(Self { decoder, options: options.clone(), fields: fields.clone(), limits })
    }

    #[inline]
    fn text<'a>(&self, record: &'a [u8], arena: &'a Bump) -> Result<Text<'a>, Fault> {
        let unmarked = (self.options.encoding.unwrap_or(encoding_rs::UTF_8), 0);
        let (encoding, mark_bytes) = encoding_rs::Encoding::for_bom(record).unwrap_or(unmarked);
        if encoding == encoding_rs::UTF_8 && record.first() == Some(&0) {
            return Err(Fault::new(
                "the message starts with a zero byte, as those of a schema registry do; set 'registry' in [source]",
            ));
        }
        let mut record = Text::decode(&record[mark_bytes..], encoding, arena);
        record.text = match self.decoder {
            Decoder::Json(_) => record.text.trim_ascii(),
            Decoder::Csv(_) | Decoder::Text(_) => record.text.trim_end_matches(['\r', '\n']),
        };
        Ok(record)
    }
}

impl Decode for TextMessages {
    fn decode<'a>(&mut self, record: &'a [u8], arena: &'a Bump) -> Decoded<'a> {
        let record = self.text(record, arena)?;
        self.decoder.decode(record, (&self.options, &self.fields, &self.limits), arena)
    }

    fn whole<'a>(&self, record: &'a [u8], arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let text = self.text(record, arena)?.text;
        match self.decoder {
            Decoder::Json(_) => super::json::checked(text, self.limits.max_nesting, arena),
            Decoder::Csv(_) | Decoder::Text(_) => Ok(Datum::Text(text)),
        }
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.decoder.for_each_seen(visit);
    }
}
