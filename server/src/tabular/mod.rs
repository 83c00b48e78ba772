//! Writes rows as JSON Lines, CSV or Parquet, in bounded memory.
//!
//! The last two need all their columns and types before the first row. So for them the rows are spooled to a file
//! while those are noted, and written from there at the end.
//!
//! ```text
//! spool    for each row its length in 8 bytes, and for each cell its column and its datum
//! ```

mod columns;
mod csv;
mod parquet;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use bumpalo::Bump;
use columns::Columns;
pub use columns::{Hint, hints_for};
pub use qstate_proto::ExportFormat;

use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Datum, json};

const BUFFER_BYTES: usize = 128 << 10;

/// Takes rows that have a datum for each column.
trait RowWriter {
    fn write(&mut self, row: &[Datum]) -> io::Result<()>;
    fn finish(self: Box<Self>) -> io::Result<()>;
}

pub struct Table<W: Write> {
    format: ExportFormat,
    out: BufWriter<W>,
    spool: Option<BufWriter<zstd::Encoder<'static, File>>>,
    columns: Columns,
    arena: Bump,
    row: Vec<u8>,
    pub rows: u64,
}

impl<W: Write + Send> Table<W> {
    /// `known` columns come first, in their order, even if no row has them. The spool is in `scratch`, and has no name.
    pub fn new(
        format: ExportFormat,
        known: Vec<(String, Hint)>,
        out: W,
        scratch: &Path,
    ) -> io::Result<Self> {
        let spool = || {
            Ok(BufWriter::with_capacity(
                BUFFER_BYTES,
                zstd::Encoder::new(tempfile::tempfile_in(scratch)?, -3)?,
            ))
        };
        let spool = (format != ExportFormat::JsonLines)
            .then(spool)
            .transpose()
            .map_err(|it: io::Error| it)?;
        Ok(Self {
            format,
            out: BufWriter::with_capacity(BUFFER_BYTES, out),
            spool,
            columns: Columns::new(known),
            arena: Bump::new(),
            row: Vec::new(),
            rows: 0,
        })
    }

    /// Whether [`Self::finish`] has all the rows to write.
    pub fn spools(&self) -> bool {
        self.spool.is_some()
    }

    /// `row` is a JSON object on one line. A column that it is the first to have is given `hint`.
    pub fn push(&mut self, row: &str, hint: Hint) -> io::Result<()> {
        if self.spools() {
            return self.push_cells(
                json::members(row).iter().map(|(name, value)| (&**name, *value)),
                hint,
            );
        }
        self.rows += 1;
        writeln!(self.out, "{row}")
    }

    /// The same for a table that [spools](Self::spools), with each cell's name and JSON.
    pub fn push_cells<'c>(
        &mut self,
        cells: impl Iterator<Item = (&'c str, &'c str)>,
        hint: Hint,
    ) -> io::Result<()> {
        let Self { spool, columns, arena, row, .. } = self;
        arena.reset();
        row.clear();
        for (place, (name, value)) in cells.enumerate() {
            let datum = columns::datum(value, arena);
            row.put_unsigned(columns.note((name, place), datum, hint)? as u64);
            Datum::encode(Some(datum), row);
        }
        self.rows += 1;
        spool.iter_mut().try_for_each(|it| {
            it.write_all(&(row.len() as u64).to_le_bytes()).and_then(|()| it.write_all(row))
        })
    }

    /// `progress` is told now and then how many rows it has written.
    pub fn finish(self, mut progress: impl FnMut(u64) -> io::Result<()>) -> io::Result<()> {
        let Self { format, mut out, spool, columns, mut arena, mut row, rows } = self;
        let Some(spool) = spool else { return out.flush() };
        let mut spool = spool.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        spool.rewind()?;
        let mut writer: Box<dyn RowWriter> = match format {
            ExportFormat::Parquet => Box::new(parquet::Writer::new(&columns, &mut out)?),
            _ => Box::new(csv::Writer::new(&columns, &mut out)?),
        };
        let (mut spool, mut length) =
            (BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::new(spool)?), [0; 8]);
        for done in 0..rows {
            spool.read_exact(&mut length)?;
            row.resize(u64::from_le_bytes(length) as usize, 0);
            spool.read_exact(&mut row)?;
            arena.reset();
            let cells = arena.alloc_slice_fill_copy(columns.len(), Datum::Null);
            decode(&row, cells).map_err(io::Error::other)?;
            writer.write(cells)?;
            if done % 4096 == 0 {
                progress(done)?;
            }
        }
        writer.finish()?;
        out.flush()
    }
}

fn decode<'r>(row: &'r [u8], cells: &mut [Datum<'r>]) -> Result<(), Corrupt> {
    let mut reader = Reader::new(row);
    while !reader.is_empty() {
        let cell = cells.get_mut(reader.unsigned()? as usize).ok_or(Corrupt)?;
        *cell = Datum::decode(&mut reader)?.ok_or(Corrupt)?;
    }
    Ok(())
}
