//! Parquet. The crate decodes the pages of the columns that a job uses, and this puts rows together from
//! them, a few thousand at a time.

mod column;
mod delta;
mod footer;
mod nesting;
mod pages;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bumpalo::Bump;
use column::Column;
#[cfg(any(test, fuzzing))]
pub use footer::check_schema;
use nesting::{Node, Output};
use pages::Budget;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;

use super::binary::{Framing, Next, Place, Shape, Unread};
use super::projection::Projection;
use super::{Format, Limits, Original, RandomAccess, Record, Unreadable};
use crate::expr::{Datum, Fields};
use crate::text::{Quoted, excerpt, printable};

/// Rows are decoded in batches of about this size, and of at most so many.
const BATCH_BYTES: u64 = 1 << 20;
const MAX_BATCH_ROWS: u64 = 2048;
/// What a decoded value takes, besides its bytes.
const VALUE_BYTES: u64 = 36;

/// Whether a file that starts so is Parquet. What follows its letters is a page's header or the footer.
pub fn is_parquet(start: &[u8]) -> bool {
    start.starts_with(b"PAR1\x15")
}

/// The rows of one file. A place has the file's length as its offset, and counts rows.
pub struct Rows {
    file: Arc<dyn RandomAccess>,
    metadata: ParquetMetaData,
    root: Node,
    fields: Fields,
    projection: Projection,
    limits: Limits,
    outputs: Vec<Output>,
    /// The row group that is open, and the row of the file that it ends before.
    group: Option<usize>,
    group_end: u64,
    /// By output: its columns in that group.
    columns: Vec<Vec<Column>>,
    batch_rows: u64,
    /// How many rows of the last batch have yet to be taken.
    left: u64,
}

/// The crate's panics are errors too: it trusts some of what a file says.
fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(read)) {
        Ok(Ok(found)) => Ok(found),
        Ok(Err(ParquetError::General(why) | ParquetError::EOF(why))) => {
            Err(printable(&excerpt(&why, 400)))
        }
        Ok(Err(ParquetError::External(error))) => Err(printable(&excerpt(&error.to_string(), 400))),
        Ok(Err(error)) => Err(printable(&excerpt(&error.to_string(), 400))),
        Err(_) => Err("it is damaged".to_owned()),
    }
}

impl Rows {
    pub fn open(
        file: Arc<dyn RandomAccess>,
        fields: &Fields,
        limits: Limits,
    ) -> Result<Self, Unreadable> {
        let metadata = guarded(|| footer::read(&*file, limits));
        let metadata = metadata
            .map_err(|why| Unreadable(format!("its Parquet footer cannot be read: {why}")))?;
        let (root, projection) =
            (Node::root(metadata.file_metadata().schema_descr()), Projection::new(fields));
        Ok(Self {
            outputs: Output::all(&root, &projection),
            fields: fields.clone(),
            file,
            metadata,
            root,
            projection,
            limits,
            group: None,
            group_end: 0,
            columns: Vec::new(),
            batch_rows: 0,
            left: 0,
        })
    }

    /// Decodes the rows from `row` on, and says whether there are any.
    #[cold]
    fn read_batch(&mut self, row: u64) -> Result<bool, Unreadable> {
        let mut group_start = None;
        while row >= self.group_end {
            self.columns.clear();
            let next = self.group.map_or(0, |group| group + 1);
            let Some(group) = self.metadata.row_groups().get(next) else { return Ok(false) };
            (self.group, group_start) = (Some(next), Some(self.group_end));
            self.group_end = self.group_end.saturating_add(group.num_rows().max(0) as u64);
        }
        let group = self.group.unwrap_or_default();
        let failed =
            |why| Unreadable(format!("Parquet row group {}, after row {row}: {why}", group + 1));
        if let Some(mut reached) = group_start {
            guarded(|| self.open_group(group)).map_err(failed)?;
            while reached < row {
                reached += self.decode(row - reached).map_err(failed)?;
            }
        }
        self.left = self.decode(self.group_end - row).map_err(failed)?;
        Ok(true)
    }

    fn open_group(&mut self, index: usize) -> Result<(), ParquetError> {
        let group = self.metadata.row_group(index);
        let chunks = || {
            self.outputs.iter().flat_map(|it| it.node.leaves.clone()).map(|leaf| group.column(leaf))
        };
        let bytes = chunks().map(|it| {
            (it.num_values() as u64)
                .saturating_mul(VALUE_BYTES)
                .saturating_add(it.uncompressed_size() as u64)
        });
        let row_bytes = bytes.fold(0, u64::saturating_add) / group.num_rows().max(1) as u64;
        self.batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS);
        let budget = Budget::new(self.limits.max_block_bytes, chunks().count());
        budget.take(row_bytes.try_into().unwrap_or(usize::MAX))?;
        let open = |leaf| Column::open(&self.file, group.column(leaf), &budget);
        let columns =
            self.outputs.iter().map(|output| output.node.leaves.clone().map(open).collect());
        self.columns = columns.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Decodes the next batch, of at most `rows`, and returns how many it has.
    fn decode(&mut self, rows: u64) -> Result<u64, String> {
        let at_hand = self.columns.iter().flatten().map(Column::rows_at_hand);
        let rows = at_hand.fold(rows.min(self.batch_rows), u64::min);
        for column in self.columns.iter_mut().flatten() {
            let read = guarded(|| column.read(rows as usize));
            read.map_err(|why| format!("column {}: {why}", Quoted(&column.name)))?;
        }
        Ok(rows)
    }
}

impl Framing for Rows {
    fn next<'a>(&'a mut self, _: Unread<'a>, at: &mut Place, arena: &'a Bump) -> Next<'a> {
        if self.left == 0 {
            at.offset = self.file.length();
            if !self.read_batch(at.records)? {
                return Ok(None);
            }
        }
        (self.left, at.records) = (self.left - 1, at.records + 1);
        let (slots, mut taken) = (self.projection.empty_slots(arena), Ok(()));
        // Every column must move on to the next row, whatever is wrong with this one.
        for (output, columns) in self.outputs.iter().zip(&self.columns) {
            let outcome = output.take(columns, slots, self.limits, arena);
            taken = taken.and(outcome);
        }
        let shown: &[Datum] = arena.alloc_slice_copy(slots);
        let (original, slots) = (Original::Row(&self.fields, shown), taken.map(|()| Some(slots)));
        Ok(Some(Record { line: at.records, original, format: Format::Parquet, slots }))
    }

    fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        let named = self.fields.named().filter(|(_, path)| self.root.lacks(&path.0).is_none());
        named.for_each(|(slot, _)| visit(slot));
    }

    fn shape(&self) -> &dyn Shape {
        &self.root
    }
}
