//! Messages, which need no splitting: each is one record, and is decoded on its own.

mod framed;
mod metadata;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use bumpalo::Bump;
use foldhash::HashMap;
use framed::Framed;
pub use framed::SchemaId;
use metadata::Metadata;
pub use metadata::{check_kafka_field, is_of_message};

use super::decoder::TextMessages;
use super::schema::Kind;
use super::{
    Decode, Format, Limits, Options, Original, Record, RecordKind, Schema, Unreadable, json,
};
use crate::expr::{Datum, Fault, Fields};
use crate::text::Invalid;

/// Past this many, all that are known are forgotten.
const MAX_SCHEMAS: usize = 1000;

#[derive(Debug, Clone)]
pub struct Message<'a> {
    pub partition: u32,
    pub offset: u64,
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// Names with their values. It is empty unless the decoder [reads them](MessageDecoder::reads_headers).
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

/// What a registry has answered. `None` is an id that it does not have, and an error a schema that cannot be used.
type Answers = HashMap<SchemaId, Option<Result<Schema, Invalid>>>;

/// For each schema that has been met, and for Protobuf each of its messages.
type Decoders = HashMap<(SchemaId, usize), (Format, Box<dyn Decode>)>;

/// Tells which messages a decoder is ready for.
#[derive(Clone, Default)]
pub struct Needs {
    answers: Arc<Answers>,
    of_values: bool,
    of_keys: bool,
}

impl Needs {
    /// A schema that the registry must be asked for before `message` is decoded.
    #[inline]
    pub fn missing_for(&self, message: &Message) -> Option<SchemaId> {
        let value = self.of_values.then(|| Framed::value_of(message)).flatten();
        let key = self.of_keys.then(|| Framed::key_of(message)).flatten();
        value.into_iter().chain(key).map(|it| it.id).find(|id| !self.answers.contains_key(id))
    }
}

pub struct MessageDecoder {
    format: Format,
    options: Options,
    limits: Limits,
    fields: Fields,
    /// For messages that need no registry. It is `None` if all do.
    plain: Option<Box<dyn Decode>>,
    needs: Needs,
    registered: Decoders,
    metadata: Metadata,
}

impl MessageDecoder {
    pub fn new(
        topic: &str,
        options: &Options,
        fields: &Fields,
        limits: Limits,
    ) -> Result<Self, Unreadable> {
        let format = options.format_for(None, fields);
        let plain = match format.is_binary() {
            true => options.schema.as_ref().and_then(|schema| schema.decoder(fields, limits)),
            false => Some(Box::new(TextMessages::new(format, options, fields, limits)?) as _),
        };
        let metadata = Metadata::new(topic, options, fields);
        let of_values = options.has_registry && format.is_binary();
        let needs = Needs {
            answers: Arc::default(),
            of_values,
            of_keys: of_values && (metadata.reads_key() || options.takes_tombstones),
        };
        let (options, fields, registered) = (options.clone(), fields.clone(), HashMap::default());
        Ok(Self { format, options, limits, fields, plain, needs, registered, metadata })
    }

    /// Another like it, for another thread.
    pub fn fork(&self) -> Self {
        let fork = Self::new(&self.metadata.topic, &self.options, &self.fields, self.limits);
        Self { needs: self.needs(), ..fork.expect("this one was made so") }
    }

    pub fn reads_headers(&self) -> bool {
        self.needs.of_values || self.metadata.reads_headers()
    }

    pub fn needs(&self) -> Needs {
        self.needs.clone()
    }

    /// Takes a registry's answer. It may forget others, so no message may be waiting on earlier [`Needs`].
    pub fn learn(&mut self, id: SchemaId, schema: Option<Result<Schema, Invalid>>) {
        let answers = Arc::make_mut(&mut self.needs.answers);
        if answers.len() >= MAX_SCHEMAS {
            answers.clear();
            self.registered.clear();
        }
        answers.insert(id, schema);
    }

    /// Has the registry asked again for the ids that it did not have. The same holds as for [`Self::learn`].
    pub fn forget_unknown_ids(&mut self) {
        Arc::make_mut(&mut self.needs.answers).retain(|_, answer| answer.is_some());
    }

    /// Shows `visit` the slot of each field that some message has had.
    pub fn for_each_seen(&self, mut visit: impl FnMut(usize)) {
        self.metadata.for_each_seen(&mut visit);
        let decoders =
            self.plain.iter().chain(self.registered.values().map(|(_, decoder)| decoder));
        decoders.for_each(|decoder| decoder.for_each_seen(&mut visit));
    }

    /// `None` if the message holds no event: it is a tombstone that is not wanted, `null`, or a CSV's header or empty row.
    #[inline]
    pub fn decode<'a>(&'a mut self, message: &Message<'a>, arena: &'a Bump) -> Option<Record<'a>> {
        let (Some(value), line, format) = (message.value, message.offset, self.format) else {
            return self.tombstone(message, arena);
        };
        let key =
            if self.metadata.reads_key() { self.key_of(message, arena) } else { Ok(Datum::Null) };
        let Self { plain, needs, registered, metadata, options, fields, limits, .. } = self;
        let found = match Framed::value_of(message).filter(|_| options.has_registry) {
            _ if value.len() > limits.max_record_bytes => Err(limits.too_long()),
            Some(framed) if needs.of_values => {
                decoder_for(framed, needs, registered, fields, *limits)
            }
            framed => match plain {
                Some(plain) => Ok((
                    format,
                    &mut **plain as &mut dyn Decode,
                    framed.map_or(value, |it| it.payload),
                )),
                None => Err(Fault::new(
                    "the message does not name its schema as a registry's serializers do; for plain ones, set 'schema' in [source]",
                )),
            },
        };
        let (format, decoder, payload) = match found {
            Ok(found) => found,
            Err(fault) => {
                return Some(Record {
                    line,
                    original: original(format, value, None),
                    format,
                    slots: Err(fault),
                });
            }
        };
        let slots = match decoder.decode(payload, arena) {
            Ok((RecordKind::Filler | RecordKind::Filtered, _)) => return None,
            // A message neither closes a table nor starts one.
            Ok((_, slots)) => key
                .and_then(|key| metadata.fill(message, key, slots, *limits, arena))
                .map(|()| Some(slots)),
            Err(fault) => Err(fault),
        };
        Some(Record { line, original: original(format, payload, Some(decoder)), format, slots })
    }

    fn tombstone<'a>(&mut self, message: &Message<'a>, arena: &'a Bump) -> Option<Record<'a>> {
        let bytes = message.key.filter(|_| self.options.takes_tombstones)?;
        let (key, slots) = (
            self.key_of(message, arena),
            arena.alloc_slice_fill_copy(self.fields.slot_count(), Datum::Null),
        );
        let original =
            key.as_ref().map_or(Original::Binary(bytes, None), |key| Original::Tombstone(*key));
        let filled =
            key.and_then(|key| self.metadata.fill(message, key, slots, self.limits, arena));
        Some(Record {
            line: message.offset,
            original,
            format: self.format,
            slots: filled.map(|()| Some(slots)),
        })
    }

    /// A key that names a schema is a value of that. Any other is text.
    fn key_of<'a>(&mut self, message: &Message<'a>, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let Some(key) = message.key else { return Ok(Datum::Null) };
        if key.len() > self.limits.max_record_bytes {
            return Err(self.limits.too_long());
        }
        let as_text = |bytes| {
            str::from_utf8(bytes).map_err(|_| Fault::new("the message's key is not UTF-8 text"))
        };
        let Self { needs, registered, options, fields, limits, .. } = self;
        let decoded = match Framed::key_of(message).filter(|_| options.has_registry) {
            Some(framed) if !needs.of_keys => {
                as_text(framed.payload).and_then(|it| json::checked(it, limits.max_nesting, arena))
            }
            Some(framed) if matches!(needs.answers.get(&framed.id), Some(Some(_))) => {
                decoder_for(framed, needs, registered, fields, *limits)
                    .and_then(|(_, decoder, payload)| decoder.whole(payload, arena))
            }
            _ => return as_text(key).map(Datum::Text),
        };
        decoded.map_err(|fault| Fault::new(format!("in the message's key: {fault}")))
    }
}

fn original<'a>(format: Format, bytes: &'a [u8], decoder: Option<&'a dyn Decode>) -> Original<'a> {
    if format.is_binary() { Original::Binary(bytes, decoder) } else { Original::Text(bytes) }
}

/// With its format, and the bytes for it to decode.
#[inline]
fn decoder_for<'d, 'a>(
    mut framed: Framed<'a>,
    needs: &Needs,
    registered: &'d mut Decoders,
    fields: &Fields,
    limits: Limits,
) -> Result<(Format, &'d mut dyn Decode, &'a [u8]), Fault> {
    let id = framed.id;
    let chosen;
    let (schema, message) = match needs.answers.get(&id).and_then(Option::as_ref) {
        None => return Err(Fault::new(format!("the registry has no schema {id}"))),
        Some(Err(why)) => {
            return Err(Fault::new(format!("the registry's schema {id} cannot be used: {why}")));
        }
        Some(Ok(Schema(Kind::ProtobufFile(file)))) => {
            let root = framed.take_indexes().and_then(|indexes| file.at(&indexes));
            let root = root.ok_or_else(|| {
                Fault::new(format!("the message's indexes lead to no message of schema {id}"))
            })?;
            let message = root.message;
            chosen = Schema(Kind::Protobuf(root));
            (&chosen, message)
        }
        Some(Ok(schema)) => (schema, 0),
    };
    let (format, decoder) = match registered.entry((id, message)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            let json = || {
                TextMessages::new(Format::Json, &Options::default(), fields, limits)
                    .map_err(Fault::new)
            };
            let decoder = schema
                .decoder(fields, limits)
                .map_or_else(|| json().map(|it| Box::new(it) as _), Ok)?;
            new.insert((schema.format(), decoder))
        }
    };
    Ok((*format, &mut **decoder, framed.payload))
}
