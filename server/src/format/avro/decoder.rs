//! Takes the fields that a job uses out of an Avro record, and passes over the rest.

use std::sync::Arc;

use bumpalo::Bump;

use super::schema::{Schema, Type, TypeId};
use crate::expr::{Datum, Fault, Fields};
use crate::format::binary::{self, JsonWriter, MAX_VARINT_BYTES, Meaning, in_field};
use crate::format::projection::Projection;
use crate::format::{Decode, Decoded, Limits, RecordKind};

/// Some values take no bytes, so a few bytes can stand for any number of them. A record may have this
/// many values for nothing, and so many more for each byte.
const FREE_VALUES: usize = 4096;
const VALUES_FOR_A_BYTE: usize = 64;

pub struct Decoder {
    pub schema: Arc<Schema>,
    projection: Projection,
    limits: Limits,
}

/// Why the end of a record cannot be found.
pub enum Unframed {
    /// It may be in input that has yet to come.
    Unfinished,
    Broken(Fault),
}

impl Decoder {
    pub fn new(schema: Arc<Schema>, fields: &Fields, limits: Limits) -> Self {
        Self { schema, projection: Projection::new(fields), limits }
    }

    fn walk<'a>(&self, input: &'a [u8], arena: &'a Bump) -> Walk<'_, 'a> {
        let (types, limits) = (&self.schema.types[..], self.limits);
        Walk { types, limits, arena, input, length: input.len(), values: 0, has_run_out: false }
    }

    /// Decodes the record that `input` starts with, and gives its length. A fault in a value leaves that known.
    #[inline]
    pub fn first_of<'a>(
        &self,
        input: &'a [u8],
        arena: &'a Bump,
    ) -> Result<(usize, Decoded<'a>), Unframed> {
        let (mut walk, slots) = (self.walk(input, arena), self.projection.empty_slots(arena));
        let decoded =
            walk.record(self.schema.root, &self.projection, slots).map(|kind| (kind, slots));
        if !matches!(decoded, Ok((RecordKind::Event, _))) {
            walk = self.walk(input, arena);
            walk.skip(self.schema.root, 0).map_err(|fault| match walk.has_run_out {
                true => Unframed::Unfinished,
                false => Unframed::Broken(fault),
            })?;
        }
        let length = walk.taken();
        Ok((
            length,
            if length > self.limits.max_record_bytes {
                Err(self.limits.too_long())
            } else {
                decoded
            },
        ))
    }
}

impl Decode for Decoder {
    fn decode<'a>(&mut self, record: &'a [u8], arena: &'a Bump) -> Decoded<'a> {
        match self.first_of(record, arena) {
            Ok((length, decoded)) if length == record.len() => decoded,
            Ok(_) => Err(has_more()),
            Err(Unframed::Unfinished) => Err(ends_early()),
            Err(Unframed::Broken(fault)) => Err(fault),
        }
    }

    fn whole<'a>(&self, record: &'a [u8], arena: &'a Bump) -> Result<Datum<'a>, Fault> {
        let mut walk = self.walk(record, arena);
        let whole = walk.value(self.schema.root, 0)?;
        if walk.input.is_empty() { Ok(whole) } else { Err(has_more()) }
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        self.projection.for_each_seen(visit);
    }
}

#[cold]
fn invalid(problem: &str) -> Fault {
    Fault::new(format!("invalid Avro: {problem}"))
}

fn ends_early() -> Fault {
    invalid("the record ends before its schema does")
}

fn has_more() -> Fault {
    invalid("the record goes on after its schema has ended")
}

struct Walk<'s, 'a> {
    types: &'s [Type],
    limits: Limits,
    arena: &'a Bump,
    /// What is left, of so many bytes.
    input: &'a [u8],
    length: usize,
    values: usize,
    has_run_out: bool,
}

impl<'s, 'a> Walk<'s, 'a> {
    fn taken(&self) -> usize {
        self.length - self.input.len()
    }

    #[cold]
    fn run_out(&mut self) -> Fault {
        self.has_run_out = true;
        ends_early()
    }

    #[inline(always)]
    fn long(&mut self) -> Result<i64, Fault> {
        match binary::varint(&mut self.input) {
            Some(number) => Ok(binary::unzigzag(number)),
            None if self.input.len() < MAX_VARINT_BYTES => Err(self.run_out()),
            None => Err(invalid("a number has more than 64 bits")),
        }
    }

    #[inline(always)]
    fn fixed(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.input.split_off(..length).ok_or_else(|| self.run_out())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.fixed(N)?.try_into().expect("it has that length"))
    }

    #[inline(always)]
    fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.long()?.try_into().map_err(|_| invalid("a length is negative"))?;
        self.fixed(length)
    }

    #[inline(always)]
    fn choose<T>(&mut self, choices: &'s [T]) -> Result<&'s T, Fault> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| invalid("a union or an enum has no such member"))
    }

    /// The type of the next value, which is no union.
    #[inline(always)]
    fn resolve(&mut self, id: TypeId) -> Result<&'s Type, Fault> {
        match &self.types[id] {
            Type::Union(branches) => Ok(&self.types[*self.choose(branches)?]),
            other => Ok(other),
        }
    }

    /// Begins a compound, or its next item, with so many `values`.
    #[inline]
    fn enter(&mut self, values: usize, depth: usize) -> Result<(), Fault> {
        self.values += 1 + values;
        if depth >= self.limits.max_nesting {
            return Err(self.limits.too_deep());
        }
        if self.values > FREE_VALUES + VALUES_FOR_A_BYTE * self.taken() {
            return Err(invalid("it has far more values than bytes"));
        }
        Ok(())
    }

    /// Calls `item` for each item of an array or a map.
    fn items(
        &mut self,
        depth: usize,
        mut item: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        loop {
            self.enter(0, depth)?;
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                // The block's length follows.
                ..0 => _ = self.long()?,
                _ => {}
            }
            (0..count.unsigned_abs())
                .try_for_each(|_| self.enter(0, depth).and_then(|()| item(self)))?;
        }
    }

    #[inline(always)]
    fn skip(&mut self, id: TypeId, depth: usize) -> Result<(), Fault> {
        match self.resolve(id)? {
            Type::Null => Ok(()),
            Type::Long(_) | Type::Enum(_) => self.long().map(drop),
            Type::Bytes(_) | Type::BigDecimal => self.bytes().map(drop),
            Type::Boolean => self.fixed(1).map(drop),
            Type::Float => self.fixed(4).map(drop),
            Type::Double => self.fixed(8).map(drop),
            Type::Fixed(length, _) => self.fixed(*length).map(drop),
            compound => self.skip_compound(compound, depth),
        }
    }

    fn skip_compound(&mut self, compound: &Type, depth: usize) -> Result<(), Fault> {
        match compound {
            Type::Record(fields) => {
                self.enter(fields.len(), depth)?;
                fields.iter().try_for_each(|(_, id)| self.skip(*id, depth + 1))
            }
            Type::Array(id) => self.items(depth, |walk| walk.skip(*id, depth + 1)),
            Type::Map(id) => {
                self.items(depth, |walk| walk.bytes().and_then(|_| walk.skip(*id, depth + 1)))
            }
            _ => unreachable!("a union is resolved, and holds no union"),
        }
    }

    #[inline]
    fn record(
        &mut self,
        root: TypeId,
        wanted: &Projection,
        slots: &mut [Datum<'a>],
    ) -> Result<RecordKind, Fault> {
        match self.resolve(root)? {
            Type::Null => Ok(RecordKind::Filtered),
            it @ (Type::Record(_) | Type::Map(_)) => {
                self.project(it, wanted, slots, 0).map(|()| RecordKind::Event)
            }
            _ => Err(Fault::new("the Avro value is not a record, so it has no fields")),
        }
    }

    /// The fields of a record are taken as they are. Those inside an array or a map are taken from its JSON.
    #[inline(always)]
    fn project(
        &mut self,
        of: &'s Type,
        wanted: &Projection,
        slots: &mut [Datum<'a>],
        depth: usize,
    ) -> Result<(), Fault> {
        let Type::Record(fields) = of else {
            return wanted.fill(self.value_of(of, depth)?, slots, self.arena);
        };
        if let Some(slot) = wanted.slot {
            let start = self.input;
            slots[slot] = self.read_json(of, depth)?;
            self.input = start;
        }
        self.project_fields(fields, wanted, slots, depth)
    }

    fn project_fields(
        &mut self,
        fields: &'s [(String, TypeId)],
        wanted: &Projection,
        slots: &mut [Datum<'a>],
        depth: usize,
    ) -> Result<(), Fault> {
        self.enter(fields.len(), depth)?;
        for (name, id) in fields {
            let Some(part) = wanted.member(name.as_bytes()) else {
                self.skip(*id, depth + 1)?;
                continue;
            };
            part.is_seen.set(true);
            let of = self.resolve(*id)?;
            self.project(of, part, slots, depth + 1).map_err(|fault| in_field(name, fault))?;
        }
        Ok(())
    }

    fn value(&mut self, id: TypeId, depth: usize) -> Result<Datum<'a>, Fault> {
        let of = self.resolve(id)?;
        self.value_of(of, depth)
    }

    #[inline(always)]
    fn value_of(&mut self, of: &'s Type, depth: usize) -> Result<Datum<'a>, Fault> {
        let arena = self.arena;
        Ok(match of {
            Type::Null => Datum::Null,
            Type::Boolean => Datum::Bool(self.array()? != [0]),
            Type::Long(meaning) => meaning.of_integer(self.long()?, arena)?,
            Type::Float => binary::single(f32::from_le_bytes(self.array()?), arena),
            Type::Double => binary::double(f64::from_le_bytes(self.array()?)),
            Type::Bytes(meaning) => meaning.of_bytes(self.bytes()?, arena)?,
            Type::Fixed(length, meaning) => meaning.of_bytes(self.fixed(*length)?, arena)?,
            Type::Enum(symbols) => Datum::Text(arena.alloc_str(self.choose(symbols)?)),
            Type::BigDecimal => {
                let input = self.bytes()?;
                let mut inner = Walk { input, length: input.len(), ..*self };
                let (units, scale) = (inner.bytes()?, inner.long()?);
                binary::decimal_of_bytes(units, scale.try_into().unwrap_or(i32::MAX), arena)?
            }
            compound => self.read_json(compound, depth)?,
        })
    }

    #[inline(never)]
    fn read_json(&mut self, compound: &'s Type, depth: usize) -> Result<Datum<'a>, Fault> {
        let mut json = JsonWriter::new(self.limits);
        self.write(compound, &mut json, depth)?;
        json.finish(self.arena)
    }

    fn write(&mut self, of: &'s Type, json: &mut JsonWriter, depth: usize) -> Result<(), Fault> {
        let inner = |walk: &mut Self, id: TypeId, json: &mut JsonWriter| {
            let of = walk.resolve(id)?;
            walk.write(of, json, depth + 1)
        };
        match of {
            Type::Record(fields) => {
                self.enter(fields.len(), depth)?;
                json.open(b'{');
                fields.iter().try_for_each(|(name, id)| {
                    json.name(name).and_then(|()| inner(self, *id, json))
                })?;
                json.close(b'}');
            }
            Type::Map(id) => {
                json.open(b'{');
                self.items(depth, |walk| {
                    let name = Meaning::Text.of_bytes(walk.bytes()?, walk.arena)?;
                    json.name(name.to_text(walk.arena).unwrap_or_default())?;
                    inner(walk, *id, json)
                })?;
                json.close(b'}');
            }
            Type::Array(id) => {
                json.open(b'[');
                self.items(depth, |walk| inner(walk, *id, json))?;
                json.close(b']');
            }
            scalar => json.value(self.value_of(scalar, depth)?)?,
        }
        Ok(())
    }
}
