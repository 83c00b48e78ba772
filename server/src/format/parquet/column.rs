//! One column's part of a batch of rows.
//!
//! A column has an entry for each of its values, and one for each null or empty list on the way to it. An
//! entry's definition level tells how much of that way is there, and its repetition level at which list it
//! starts a new item.

use std::cell::Cell;
use std::sync::Arc;

use bumpalo::Bump;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type,
    Int64Type, Int96Type,
};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescriptor;

use super::pages::{AtHand, Budget, Pages};
use crate::expr::{Datum, Fault};
use crate::format::binary::{self, Meaning};
use crate::format::{Limits, RandomAccess, json};

struct Typed<T: DataType>(ColumnReaderImpl<T>, Vec<T::T>);

impl<T: DataType> Typed<T> {
    /// Returns how many rows, values and entries there were.
    fn read(&mut self, rows: usize, levels: &mut Levels) -> Result<(usize, usize, usize)> {
        let Self(reader, values) = self;
        values.clear();
        reader.read_records(
            rows,
            Some(&mut levels.definition),
            Some(&mut levels.repetition),
            values,
        )
    }
}

enum Values {
    Bool(Typed<BoolType>),
    Int32(Typed<Int32Type>),
    Int64(Typed<Int64Type>),
    /// A timestamp, as Spark and Impala write it.
    Int96(Typed<Int96Type>),
    Float(Typed<FloatType>),
    Double(Typed<DoubleType>),
    Bytes(Typed<ByteArrayType>),
    Fixed(Typed<FixedLenByteArrayType>),
}

/// Each is empty if it would be all zeros.
#[derive(Default)]
struct Levels {
    definition: Vec<i16>,
    repetition: Vec<i16>,
}

pub struct Column {
    pub name: String,
    values: Values,
    levels: Levels,
    /// The definition level of an entry that has a value.
    defined: i16,
    meaning: Meaning,
    is_json: bool,
    at_hand: Arc<AtHand>,
    decoded_entries: u64,
    next_entry: Cell<usize>,
    next_value: Cell<usize>,
}

impl Column {
    pub fn open(
        file: &Arc<dyn RandomAccess>,
        chunk: &ColumnChunkMetaData,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let (column, pages) = (chunk.column_descr_ptr(), Pages::open(file, chunk, budget)?);
        let at_hand = pages.at_hand.clone();
        let values = match get_column_reader(column.clone(), Box::new(pages)) {
            ColumnReader::BoolColumnReader(it) => Values::Bool(Typed(it, Vec::new())),
            ColumnReader::Int32ColumnReader(it) => Values::Int32(Typed(it, Vec::new())),
            ColumnReader::Int64ColumnReader(it) => Values::Int64(Typed(it, Vec::new())),
            ColumnReader::Int96ColumnReader(it) => Values::Int96(Typed(it, Vec::new())),
            ColumnReader::FloatColumnReader(it) => Values::Float(Typed(it, Vec::new())),
            ColumnReader::DoubleColumnReader(it) => Values::Double(Typed(it, Vec::new())),
            ColumnReader::ByteArrayColumnReader(it) => Values::Bytes(Typed(it, Vec::new())),
            ColumnReader::FixedLenByteArrayColumnReader(it) => Values::Fixed(Typed(it, Vec::new())),
        };
        Ok(Self {
            name: column.path().string(),
            values,
            levels: Levels::default(),
            defined: column.max_def_level(),
            meaning: meaning_of(&column),
            is_json: column.converted_type() == ConvertedType::JSON,
            at_hand,
            decoded_entries: 0,
            next_entry: Cell::new(0),
            next_value: Cell::new(0),
        })
    }

    /// How many rows the next batch may have.
    pub fn rows_at_hand(&self) -> u64 {
        self.at_hand.rows_after(self.decoded_entries)
    }

    /// Decodes the next `rows`, in place of the last.
    pub fn read(&mut self, rows: usize) -> Result<()> {
        let levels = &mut self.levels;
        levels.definition.clear();
        levels.repetition.clear();
        (self.next_entry, self.next_value) = Default::default();
        let found = match &mut self.values {
            Values::Bool(it) => it.read(rows, levels),
            Values::Int32(it) => it.read(rows, levels),
            Values::Int64(it) => it.read(rows, levels),
            Values::Int96(it) => it.read(rows, levels),
            Values::Float(it) => it.read(rows, levels),
            Values::Double(it) => it.read(rows, levels),
            Values::Bytes(it) => it.read(rows, levels),
            Values::Fixed(it) => it.read(rows, levels),
        };
        let (found, _, entries) = found?;
        self.decoded_entries += entries as u64;
        if found == rows {
            Ok(())
        } else {
            Err(ParquetError::General("it has fewer rows than its row group".into()))
        }
    }

    /// The definition level of the next entry.
    #[inline]
    pub fn definition(&self) -> i16 {
        self.levels.definition.get(self.next_entry.get()).copied().unwrap_or(0)
    }

    /// Its repetition level, which is 0 if it starts a row.
    pub fn repetition(&self) -> i16 {
        self.levels.repetition.get(self.next_entry.get()).copied().unwrap_or(0)
    }

    /// Passes the next entry, and gives the index of its value if it has one.
    #[inline]
    pub fn pass(&self) -> Option<usize> {
        let has_value = self.definition() == self.defined;
        self.next_entry.update(|next| next + 1);
        has_value.then(|| self.next_value.replace(self.next_value.get() + 1))
    }

    #[inline(always)]
    pub fn take<'a>(
        &'a self,
        limits: Limits,
        arena: &'a Bump,
    ) -> std::result::Result<Datum<'a>, Fault> {
        let Some(at) = self.pass() else { return Ok(Datum::Null) };
        let of_bytes = |bytes: &'a [u8]| match self.meaning.of_bytes(bytes, arena)? {
            _ if bytes.len() > limits.max_record_bytes => Err(limits.too_long()),
            Datum::Text(text) if self.is_json => json::checked(text, limits.max_nesting, arena),
            datum => Ok(datum),
        };
        let instant = Meaning::Timestamp { unit: Meaning::MILLIS, is_utc: true };
        let found = match &self.values {
            Values::Bool(it) => it.1.get(at).map(|it| Ok(Datum::Bool(*it))),
            Values::Int32(it) => {
                it.1.get(at).map(|it| self.meaning.of_integer((*it).into(), arena))
            }
            Values::Int64(it) => it.1.get(at).map(|it| self.meaning.of_integer(*it, arena)),
            Values::Int96(it) => it.1.get(at).map(|it| instant.of_integer(it.to_millis(), arena)),
            Values::Float(it) => it.1.get(at).map(|it| Ok(binary::single(*it, arena))),
            Values::Double(it) => it.1.get(at).map(|it| Ok(binary::double(*it))),
            Values::Bytes(it) => it.1.get(at).map(|it| of_bytes(it.data())),
            Values::Fixed(it) => it.1.get(at).map(|it| of_bytes(it.data())),
        };
        found.unwrap_or_else(|| Err(Fault::new("the column is damaged")))
    }
}

/// Older writers give only the converted type, and the crate fills that in from a logical one where it can.
fn meaning_of(column: &ColumnDescriptor) -> Meaning {
    let nanos = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => Meaning::MILLIS,
        TimeUnit::MICROS => Meaning::MICROS,
        TimeUnit::NANOS => Meaning::NANOS,
    };
    match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Timestamp(it)), _) => {
            Meaning::Timestamp { unit: nanos(&it.unit), is_utc: it.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Time(it)), _) => Meaning::TimeOfDay { unit: nanos(&it.unit) },
        (Some(LogicalType::Uuid), _) => Meaning::Uuid,
        (Some(LogicalType::Float16), _) => Meaning::HalfFloat,
        (_, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) => Meaning::Text,
        (_, ConvertedType::DECIMAL) => Meaning::Decimal { scale: column.type_scale() },
        (_, ConvertedType::DATE) => Meaning::Date,
        (_, ConvertedType::TIME_MILLIS) => Meaning::TimeOfDay { unit: Meaning::MILLIS },
        (_, ConvertedType::TIME_MICROS) => Meaning::TimeOfDay { unit: Meaning::MICROS },
        (_, ConvertedType::TIMESTAMP_MILLIS) => {
            Meaning::Timestamp { unit: Meaning::MILLIS, is_utc: true }
        }
        (_, ConvertedType::TIMESTAMP_MICROS) => {
            Meaning::Timestamp { unit: Meaning::MICROS, is_utc: true }
        }
        (_, ConvertedType::UINT_32) => Meaning::Unsigned { bits: 32 },
        (_, ConvertedType::UINT_64) => Meaning::Unsigned { bits: 64 },
        (_, ConvertedType::INTERVAL) => Meaning::Interval,
        _ => Meaning::Plain,
    }
}
