//! Takes the fields that a job uses out of a Protobuf message.
//!
//! As the encoding has it, the last value of a field stands, several values of a message are merged, and a
//! member of a `oneof` clears the others.

use std::collections::BTreeMap;

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use prost_reflect::Value;

use super::schema::{Absent, Field, Message, Root, Schema, Type};
use super::well_known::WellKnown;
use super::wire::{self, Entry, Raw, invalid};
use crate::expr::{Datum, Fault, Fields, Segment};
use crate::format::binary::{self, JsonWriter, Meaning, in_field, varint};
use crate::format::projection::Projection;
use crate::format::{Decode, Decoded, Limits, RecordKind};

pub struct Decoder {
    pub root: Root,
    projection: Projection,
    limits: Limits,
}

impl Decoder {
    pub fn new(root: Root, fields: &Fields, limits: Limits) -> Self {
        Self { root, projection: Projection::new(fields), limits }
    }

    fn walk<'a>(&self, arena: &'a Bump) -> (Walk<'_, 'a>, &Message) {
        let schema = &*self.root.schema;
        (Walk { schema, limits: self.limits, arena }, &schema.messages[self.root.message])
    }
}

impl Decode for Decoder {
    #[inline]
    fn decode<'a>(&mut self, record: &'a [u8], arena: &'a Bump) -> Decoded<'a> {
        let ((walk, message), slots) = (self.walk(arena), self.projection.empty_slots(arena));
        walk.project(
            message,
            walk.open([Raw::Bytes(record)].into_iter(), 0)?,
            &self.projection,
            slots,
            0,
        )?;
        if self
            .projection
            .slot
            .is_some_and(|it| !matches!(slots[it], Datum::Json(json) if json.starts_with('{')))
        {
            return Err(Fault::new("the Protobuf message is one value, so it has no fields"));
        }
        Ok((RecordKind::Event, slots))
    }

    fn whole<'a>(&self, record: &'a [u8], arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let (walk, message) = self.walk(arena);
        walk.message(message, walk.open([Raw::Bytes(record)].into_iter(), 0)?, 0)
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.projection.for_each_seen(visit);
    }
}

/// The values of `field` that count, in order.
#[inline]
fn values_of<'a>(
    field: &Field,
    entries: &'a [Entry<'a>],
) -> impl DoubleEndedIterator<Item = Raw<'a>> + Clone {
    let last_rival = || entries.iter().rposition(|(number, _)| field.rivals.contains(number));
    let start = if field.rivals.is_empty() { 0 } else { last_rival().map_or(0, |at| at + 1) };
    entries[start..].iter().filter(|(number, _)| *number == field.number).map(|(_, raw)| *raw)
}

#[cold]
fn mistyped() -> Fault {
    invalid("a value is not of the type that the schema gives it")
}

#[derive(Clone, Copy)]
struct Walk<'s, 'a> {
    schema: &'s Schema,
    limits: Limits,
    arena: &'a Bump,
}

type Entries<'a> = &'a [Entry<'a>];

impl<'s, 'a> Walk<'s, 'a> {
    /// The entries of a message that is merged from `parts`.
    #[inline]
    fn open(
        self,
        parts: impl Iterator<Item = Raw<'a>>,
        depth: usize,
    ) -> Result<Entries<'a>, Fault> {
        if depth >= self.limits.max_nesting {
            return Err(self.limits.too_deep());
        }
        let mut entries = ArenaVec::with_capacity_in(if depth == 0 { 16 } else { 2 }, self.arena);
        for part in parts {
            let Raw::Bytes(part) = part else { return Err(mistyped()) };
            wire::split(part, &mut entries)?;
        }
        Ok(entries.into_bump_slice())
    }

    /// The message that a field is, unless it is repeated, of another type, or null.
    #[inline(always)]
    fn inner(
        self,
        field: &Field,
        entries: Entries<'a>,
        depth: usize,
    ) -> Result<Option<(&'s Message, Entries<'a>)>, Fault> {
        let Type::Message(id) = field.of else { return Ok(None) };
        let parts = values_of(field, entries);
        if field.is_repeated
            || (matches!(field.absent, Absent::Null) && parts.clone().next().is_none())
        {
            return Ok(None);
        }
        Ok(Some((&self.schema.messages[id], self.open(parts, depth + 1)?)))
    }

    /// The fields of a message are taken as they are. Those inside a list or a map are taken from its JSON.
    fn project(
        self,
        message: &Message,
        entries: Entries<'a>,
        wanted: &Projection,
        slots: &mut [Datum<'a>],
        depth: usize,
    ) -> Result<(), Fault> {
        if message.well_known.is_some() {
            return wanted.fill(self.message(message, entries, depth)?, slots, self.arena);
        }
        if let Some(slot) = wanted.slot {
            slots[slot] = self.message(message, entries, depth)?;
        }
        for (segment, part) in &wanted.parts {
            let Segment::Name(name) = segment else { continue };
            let Some(field) = message.field(name) else { continue };
            part.is_seen.set(true);
            let taken = self.inner(field, entries, depth).and_then(|inner| match inner {
                Some((message, entries)) => self.project(message, entries, part, slots, depth + 1),
                None => part.fill(self.field(field, entries, depth)?, slots, self.arena),
            });
            taken.map_err(|fault| in_field(name, fault))?;
        }
        Ok(())
    }

    fn as_json(
        self,
        write: impl FnOnce(&mut JsonWriter) -> Result<(), Fault>,
    ) -> Result<Datum<'a>, Fault> {
        let mut json = JsonWriter::new(self.limits);
        write(&mut json)?;
        json.finish(self.arena)
    }

    fn message(
        self,
        message: &Message,
        entries: Entries<'a>,
        depth: usize,
    ) -> Result<Datum<'a>, Fault> {
        let last = |number| entries.iter().rfind(|entry| entry.0 == number).map(|entry| entry.1);
        let integer = |number| match last(number) {
            None => Ok(0),
            Some(Raw::Varint(integer)) => Ok(integer as i64),
            Some(_) => Err(mistyped()),
        };
        match (message.well_known, &message.fields[..]) {
            (Some(WellKnown::Counted(counted)), _) => {
                counted.of([integer(1)?, integer(2)?, integer(3)?, integer(4)?], self.arena)
            }
            (Some(WellKnown::Decimal), _) => {
                let Raw::Bytes(units) = last(1).unwrap_or(Raw::Bytes(&[])) else {
                    return Err(mistyped());
                };
                binary::decimal_of_bytes(units, integer(3)? as i32, self.arena)
            }
            (Some(WellKnown::Wrapper), [only]) => self.field(only, entries, depth),
            // The first of its fields is the null.
            (Some(WellKnown::Value), [_, others @ ..]) => {
                let chosen = others.iter().find(|it| values_of(it, entries).next().is_some());
                chosen.map_or(Ok(Datum::Null), |it| self.field(it, entries, depth))
            }
            _ => self.as_json(|json| self.write_fields(message, entries, json, depth)),
        }
    }

    #[inline(always)]
    fn field(self, field: &Field, entries: Entries<'a>, depth: usize) -> Result<Datum<'a>, Fault> {
        if field.is_repeated {
            return self.as_json(|json| self.write_field(field, entries, json, depth));
        }
        if let Some((message, entries)) = self.inner(field, entries, depth)? {
            return self.message(message, entries, depth + 1);
        }
        match (values_of(field, entries).next_back(), &field.absent) {
            (Some(raw), _) => self.scalar(field.of, raw),
            (None, Absent::Null) => Ok(Datum::Null),
            (None, Absent::Zero) => self.scalar(field.of, zero(field.of)),
            (None, Absent::Stated(default)) => self.stated(field.of, default),
        }
    }

    #[inline(always)]
    fn scalar(self, of: Type, raw: Raw<'a>) -> Result<Datum<'a>, Fault> {
        Ok(match (of, raw) {
            (Type::String, Raw::Bytes(bytes)) => Meaning::Text.of_bytes(bytes, self.arena)?,
            (Type::Bytes, Raw::Bytes(bytes)) => Meaning::Plain.of_bytes(bytes, self.arena)?,
            (Type::Bool, Raw::Varint(number)) => Datum::Bool(number != 0),
            (Type::Int32, Raw::Varint(number)) => Datum::Int((number as i32).into()),
            (Type::Uint32, Raw::Varint(number)) => Datum::Int((number as u32).into()),
            (Type::Zigzag, Raw::Varint(number)) => Datum::Int(binary::unzigzag(number)),
            (Type::Int64, Raw::Varint(number))
            | (Type::Fixed64 { is_signed: true }, Raw::Fixed64(number)) => {
                Datum::Int(number as i64)
            }
            (Type::Uint64, Raw::Varint(number)) | (Type::Fixed64 { .. }, Raw::Fixed64(number)) => {
                binary::unsigned(number, self.arena)?
            }
            (Type::Fixed32 { is_signed: true }, Raw::Fixed32(number)) => {
                Datum::Int((number as i32).into())
            }
            (Type::Fixed32 { .. }, Raw::Fixed32(number)) => Datum::Int(number.into()),
            (Type::Float, Raw::Fixed32(bits)) => binary::single(f32::from_bits(bits), self.arena),
            (Type::Double, Raw::Fixed64(bits)) => binary::double(f64::from_bits(bits)),
            // A newer writer may have more names.
            (Type::Enum(id), Raw::Varint(number)) => {
                match self.schema.enums[id].get(&(number as i32)) {
                    Some(name) => Datum::Text(self.arena.alloc_str(name)),
                    None => Datum::Int((number as i32).into()),
                }
            }
            _ => return Err(mistyped()),
        })
    }

    fn stated(self, of: Type, default: &Value) -> Result<Datum<'a>, Fault> {
        let bytes = |bytes: &[u8]| self.scalar(of, Raw::Bytes(self.arena.alloc_slice_copy(bytes)));
        match *default {
            Value::Bool(truth) => Ok(Datum::Bool(truth)),
            Value::I32(number) => Ok(Datum::Int(number.into())),
            Value::U32(number) => Ok(Datum::Int(number.into())),
            Value::I64(number) => Ok(Datum::Int(number)),
            Value::U64(number) => binary::unsigned(number, self.arena),
            Value::F32(float) => Ok(binary::single(float, self.arena)),
            Value::F64(float) => Ok(binary::double(float)),
            Value::EnumNumber(number) => self.scalar(of, Raw::Varint(number as u64)),
            Value::String(ref text) => bytes(text.as_bytes()),
            Value::Bytes(ref raw) => bytes(raw),
            _ => Ok(Datum::Null),
        }
    }

    fn write_fields(
        self,
        message: &Message,
        entries: Entries<'a>,
        json: &mut JsonWriter,
        depth: usize,
    ) -> Result<(), Fault> {
        json.open(b'{');
        for field in &message.fields {
            json.name(&field.name)?;
            self.write_field(field, entries, json, depth)?;
        }
        json.close(b'}');
        Ok(())
    }

    fn write_message(
        self,
        message: &Message,
        entries: Entries<'a>,
        json: &mut JsonWriter,
        depth: usize,
    ) -> Result<(), Fault> {
        match message.well_known {
            Some(_) => json.value(self.message(message, entries, depth)?),
            None => self.write_fields(message, entries, json, depth),
        }
    }

    fn write_field(
        self,
        field: &Field,
        entries: Entries<'a>,
        json: &mut JsonWriter,
        depth: usize,
    ) -> Result<(), Fault> {
        if let Some((message, entries)) = self.inner(field, entries, depth)? {
            return self.write_message(message, entries, json, depth + 1);
        }
        match field.of {
            Type::Message(id) if field.is_map => {
                self.write_map(&self.schema.messages[id], values_of(field, entries), json, depth)
            }
            of if field.is_repeated => {
                json.open(b'[');
                values_of(field, entries)
                    .try_for_each(|raw| self.write_items(of, raw, json, depth))?;
                json.close(b']');
                Ok(())
            }
            _ => json.value(self.field(field, entries, depth)?),
        }
    }

    /// One item of a list, or many that are packed.
    fn write_items(
        self,
        of: Type,
        raw: Raw<'a>,
        json: &mut JsonWriter,
        depth: usize,
    ) -> Result<(), Fault> {
        let mut packed = match (of, raw, zero(of)) {
            (Type::Message(id), ..) => {
                let entries = self.open([raw].into_iter(), depth + 1)?;
                return self.write_message(&self.schema.messages[id], entries, json, depth + 1);
            }
            (_, Raw::Bytes(packed), Raw::Varint(_) | Raw::Fixed32(_) | Raw::Fixed64(_)) => packed,
            _ => return json.value(self.scalar(of, raw)?),
        };
        while !packed.is_empty() {
            let item = match zero(of) {
                Raw::Fixed32(_) => wire::fixed_32(&mut packed),
                Raw::Fixed64(_) => wire::fixed_64(&mut packed),
                _ => varint(&mut packed).map(Raw::Varint),
            };
            json.value(self.scalar(of, item.ok_or_else(|| invalid("a packed list is cut off"))?)?)?;
        }
        Ok(())
    }

    /// Writers give a map's entries in any order, so they are sorted, to make one map one text.
    fn write_map(
        self,
        entry: &Message,
        pairs: impl Iterator<Item = Raw<'a>>,
        json: &mut JsonWriter,
        depth: usize,
    ) -> Result<(), Fault> {
        let [key, value] = &entry.fields[..] else { return Err(mistyped()) };
        let mut sorted = BTreeMap::new();
        for pair in pairs {
            let entries = self.open([pair].into_iter(), depth + 1)?;
            sorted.insert(
                self.field(key, entries, depth + 1)?.to_key(self.arena).unwrap_or_default(),
                entries,
            );
        }
        json.open(b'{');
        for (name, entries) in sorted {
            json.name(name)?;
            self.write_field(value, entries, json, depth + 1)?;
        }
        json.close(b'}');
        Ok(())
    }
}

fn zero(of: Type) -> Raw<'static> {
    match of {
        Type::Float | Type::Fixed32 { .. } => Raw::Fixed32(0),
        Type::Double | Type::Fixed64 { .. } => Raw::Fixed64(0),
        Type::String | Type::Bytes | Type::Message(_) => Raw::Bytes(&[]),
        _ => Raw::Varint(0),
    }
}
