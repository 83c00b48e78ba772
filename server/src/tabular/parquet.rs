//! Rows as Parquet, a row group at a time. Every column is flat, and may be NULL.

use std::io::{self, Write};
use std::sync::Arc;

use bumpalo::Bump;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as Schema;

use super::RowWriter;
use super::columns::{Columns, PRECISION, Type, date, number, timestamp};
use crate::expr::{Datum, Number};
use crate::time::DAY;

/// About what a row group takes in memory.
const GROUP_BYTES: usize = 16 << 20;

/// One column of a row group. Only the list for its type is used.
#[derive(Default)]
struct Values {
    /// By row: 1 if it has a value.
    levels: Vec<i16>,
    bools: Vec<bool>,
    days: Vec<i32>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    decimals: Vec<FixedLenByteArray>,
    texts: Vec<ByteArray>,
}

pub struct Writer<W: Write + Send> {
    file: SerializedFileWriter<W>,
    columns: Vec<(Type, Values)>,
    bytes: usize,
    arena: Bump,
}

fn field(name: &str, kind: Type) -> Result<Arc<Schema>> {
    let of = |physical, logical| {
        Schema::primitive_type_builder(name, physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(logical)
    };
    let builder = match kind {
        Type::Bool => of(Physical::BOOLEAN, None),
        Type::Integer => of(Physical::INT64, None),
        Type::Float => of(Physical::DOUBLE, None),
        Type::Decimal { scale, .. } => {
            let (precision, scale) = (PRECISION as i32, scale as i32);
            of(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)))
                .with_length(16)
                .with_precision(precision)
                .with_scale(scale)
        }
        Type::Timestamp => {
            of(Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS)))
        }
        Type::Date => of(Physical::INT32, Some(LogicalType::Date)),
        Type::Json => of(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        Type::Text | Type::Unknown => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    builder.build().map(Arc::new)
}

/// The cause, if it was the output that failed, so that a full disk is known as that.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}

impl Values {
    /// `None` for NULL.
    fn push(&mut self, kind: Type, cell: Datum, arena: &Bump) -> Option<usize> {
        let text = || cell.to_text(arena);
        match kind {
            Type::Bool => self.bools.push(cell.to_truth().ok()??),
            Type::Integer => self.integers.push(number(cell)?.exact()?.to_integer() as i64),
            Type::Float => self.floats.push(number(cell).map(Number::to_float)?),
            Type::Decimal { scale, .. } => {
                let exact = number(cell)?.exact()?;
                self.decimals.push(
                    (exact.units() * 10i128.pow(scale - exact.scale()))
                        .to_be_bytes()
                        .to_vec()
                        .into(),
                );
            }
            Type::Timestamp => self.integers.push(timestamp(text()?)?.as_millisecond()),
            Type::Date => self.days.push(
                (date(text()?)?.duration_since(jiff::civil::date(1970, 1, 1)).as_millis()
                    / i128::from(DAY)) as i32,
            ),
            Type::Text | Type::Json | Type::Unknown => self.texts.push(text()?.into()),
        }
        Some(self.texts.last().map_or(0, ByteArray::len))
    }
}

impl<W: Write + Send> Writer<W> {
    pub fn new(columns: &Columns, out: W) -> io::Result<Self> {
        let open = || {
            let fields =
                columns.all().map(|(name, kind)| field(name, kind)).collect::<Result<_>>()?;
            let properties =
                WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            SerializedFileWriter::new(
                out,
                Schema::group_type_builder("schema").with_fields(fields).build()?.into(),
                properties.into(),
            )
        };
        let columns = columns.all().map(|(_, kind)| (kind, Values::default())).collect();
        Ok(Self { file: open().map_err(to_io)?, columns, bytes: 0, arena: Bump::new() })
    }

    fn write_group(&mut self) -> Result<()> {
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        let mut group = self.file.next_row_group()?;
        for (_, values) in &mut self.columns {
            let (it, Some(mut column)) = (std::mem::take(values), group.next_column()?) else {
                break;
            };
            let levels = Some(&it.levels[..]);
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(out) => out.write_batch(&it.bools, levels, None),
                ColumnWriter::Int32ColumnWriter(out) => out.write_batch(&it.days, levels, None),
                ColumnWriter::Int64ColumnWriter(out) => out.write_batch(&it.integers, levels, None),
                ColumnWriter::DoubleColumnWriter(out) => out.write_batch(&it.floats, levels, None),
                ColumnWriter::FixedLenByteArrayColumnWriter(out) => {
                    out.write_batch(&it.decimals, levels, None)
                }
                ColumnWriter::ByteArrayColumnWriter(out) => {
                    out.write_batch(&it.texts, levels, None)
                }
                _ => unreachable!("no column has another type"),
            }?;
            column.close()?;
        }
        group.close().map(drop)
    }
}

impl<W: Write + Send> RowWriter for Writer<W> {
    fn write(&mut self, row: &[Datum]) -> io::Result<()> {
        self.arena.reset();
        for ((kind, values), cell) in self.columns.iter_mut().zip(row) {
            let bytes = values.push(*kind, *cell, &self.arena);
            values.levels.push(bytes.is_some().into());
            self.bytes += bytes.map_or(2, |it| it + 48);
        }
        if self.bytes >= GROUP_BYTES { self.write_group().map_err(to_io) } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.write_group().and_then(|()| self.file.close()).map(drop).map_err(to_io)
    }
}
