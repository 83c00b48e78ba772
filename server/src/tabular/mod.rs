//! Writes rows as JSON Lines, CSV or Parquet, in bounded memory.
//!
//! The last two need all their columns and types before the first row. So for them the rows are spooled to a file
//! while those are noted, and written from there at the end.

mod columns;
mod csv;
mod parquet;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use bumpalo::Bump;
use columns::Columns;
pub use columns::{Hint, hints_for};
pub use qstate_proto::ExportFormat;

use crate::expr::Datum;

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
            rows: 0,
        })
    }

    /// Whether [`Self::finish`] has all the rows to write.
    pub fn spools(&self) -> bool {
        self.spool.is_some()
    }

    /// `row` is a JSON object on one line. A column that it is the first to have is given `hint`.
    pub fn push(&mut self, row: &str, hint: Hint) -> io::Result<()> {
        self.rows += 1;
        let Some(spool) = &mut self.spool else { return writeln!(self.out, "{row}") };
        self.arena.reset();
        self.columns.note(row, hint, &self.arena)?;
        writeln!(spool, "{row}")
    }

    /// `progress` is told now and then how many rows it has written.
    pub fn finish(self, mut progress: impl FnMut(u64) -> io::Result<()>) -> io::Result<()> {
        let Self { format, mut out, spool, columns, mut arena, .. } = self;
        let Some(spool) = spool else { return out.flush() };
        let mut spool = spool.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
        spool.rewind()?;
        let mut writer: Box<dyn RowWriter> = match format {
            ExportFormat::Parquet => Box::new(parquet::Writer::new(&columns, &mut out)?),
            _ => Box::new(csv::Writer::new(&columns, &mut out)?),
        };
        for (done, row) in
            (0..).zip(BufReader::with_capacity(BUFFER_BYTES, zstd::Decoder::new(spool)?).lines())
        {
            arena.reset();
            writer.write(columns.cells_of(&row?, &arena))?;
            if done % 4096 == 0 {
                progress(done)?;
            }
        }
        writer.finish()?;
        out.flush()
    }
}
