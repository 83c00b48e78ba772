//! Gives the crate the pages of one column in one row group, within a bound on memory.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::delta;
use super::footer::page_length;
use crate::format::RandomAccess;
use crate::units::Size;

/// How much of a column is fetched at once. Each fetch may be a request to an object store.
const FETCH_BYTES: Range<usize> = 16 << 10..2 << 20;
/// Enough of a page's header to have its length.
const HEADER_BYTES: usize = 32;

/// What the open columns may take together.
pub struct Budget {
    max_bytes: usize,
    used_bytes: AtomicUsize,
    /// Each column's part of the whole.
    column_bytes: usize,
}

impl Budget {
    pub fn new(max_bytes: usize, columns: usize) -> Arc<Self> {
        let column_bytes = max_bytes / columns.max(1);
        Arc::new(Self { max_bytes, used_bytes: AtomicUsize::new(0), column_bytes })
    }

    fn fetch_bytes(&self) -> usize {
        (self.column_bytes / 4).clamp(FETCH_BYTES.start, FETCH_BYTES.end)
    }

    pub fn take(&self, bytes: usize) -> io::Result<()> {
        let used = self.used_bytes.load(Relaxed).saturating_add(bytes);
        if used > self.max_bytes {
            return Err(io::Error::other(format!(
                "it is damaged, or a page of each column that the job uses takes more than {} (a quarter of --memory)",
                Size::of(self.max_bytes)
            )));
        }
        self.used_bytes.store(used, Relaxed);
        Ok(())
    }
}

/// A column's bytes in the file.
struct Chunk {
    file: Arc<dyn RandomAccess>,
    end: u64,
    budget: Arc<Budget>,
    /// What was fetched last, and from where.
    fetched: Mutex<(u64, Bytes)>,
    largest_page: AtomicUsize,
}

impl Chunk {
    /// At least `length` bytes, if the column has so many left.
    fn bytes_at(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let (fetched_at, fetched) = &mut *self.fetched.lock();
        let left = self.end.saturating_sub(start) as usize;
        if start < *fetched_at || (start - *fetched_at) as usize + length.min(left) > fetched.len()
        {
            *fetched = self.file.read_at(start, length.max(self.budget.fetch_bytes()).min(left))?;
            *fetched_at = start;
        }
        Ok(fetched.slice((start - *fetched_at) as usize..))
    }

    fn make_room(&self, page_bytes: usize) -> io::Result<()> {
        self.budget
            .take(page_bytes.saturating_sub(self.largest_page.fetch_max(page_bytes, Relaxed)))
    }
}

struct Shared(Arc<Chunk>);

impl Length for Shared {
    fn len(&self) -> u64 {
        self.0.file.length()
    }
}

impl ChunkReader for Shared {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> Result<HeaderReader> {
        Ok(HeaderReader { chunk: self.0.clone(), next: start, bytes: None })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.0.make_room(length)?;
        let bytes = self.0.bytes_at(start, length)?;
        (length <= bytes.len())
            .then(|| bytes.slice(..length))
            .ok_or_else(|| ParquetError::EOF("a page is cut off".into()))
    }
}

/// The crate reserves whatever length a page's header states, so that is checked as the header is read.
struct HeaderReader {
    chunk: Arc<Chunk>,
    next: u64,
    /// What is at hand from there on. `None` before the first read.
    bytes: Option<Bytes>,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut bytes = match self.bytes.take() {
            Some(bytes) if !bytes.is_empty() => bytes,
            Some(_) => self.chunk.bytes_at(self.next, 1)?,
            None => {
                let bytes = self.chunk.bytes_at(self.next, HEADER_BYTES)?;
                let length = page_length(&bytes)
                    .ok_or_else(|| io::Error::other("a page's header is damaged"))?;
                self.chunk.make_room(length).map(|()| bytes)?
            }
        };
        let length = out.len().min(bytes.len());
        out[..length].copy_from_slice(&bytes.split_to(length));
        (self.next, self.bytes) = (self.next + length as u64, Some(bytes));
        Ok(length)
    }
}

/// How much of a column can be decoded without holding much more than the page that is open.
#[derive(Default)]
pub struct AtHand {
    /// In all the pages so far.
    entries: AtomicU64,
    max_rows: AtomicU64,
}

impl AtHand {
    /// For a column that has decoded so many entries. The one row that opens a page is always allowed.
    pub fn rows_after(&self, entries: u64) -> u64 {
        self.entries.load(Relaxed).saturating_sub(entries).min(self.max_rows.load(Relaxed)).max(1)
    }
}

/// Refuses a page that states more values than it can have, since room is reserved for them.
pub struct Pages {
    pages: SerializedPageReader<Shared>,
    chunk: Arc<Chunk>,
    values_left: u64,
    /// How many of the two kinds of levels its pages have.
    levels: usize,
    pub at_hand: Arc<AtHand>,
}

impl Pages {
    pub fn open(
        file: &Arc<dyn RandomAccess>,
        column: &ColumnChunkMetaData,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
        let end =
            start.checked_add(column.compressed_size()).filter(|end| (0..=*end).contains(&start));
        let end = end.map(|end| end as u64).filter(|end| *end <= file.length());
        let end =
            end.ok_or_else(|| ParquetError::General("a column lies outside the file".into()))?;
        let (fetched, largest_page) = Default::default();
        let chunk = Arc::new(Chunk {
            file: file.clone(),
            end,
            budget: budget.clone(),
            fetched,
            largest_page,
        });
        let kind = column.column_descr();
        Ok(Self {
            pages: SerializedPageReader::new(Arc::new(Shared(chunk.clone())), column, 0, None)?,
            chunk,
            values_left: column.num_values().max(0) as u64,
            levels: usize::from(kind.max_def_level() > 0) + usize::from(kind.max_rep_level() > 0),
            at_hand: Arc::default(),
        })
    }

    fn admit(&mut self, page: &Page) -> Result<()> {
        let (values, bytes) = (page.num_values(), page.buffer().len());
        if page.is_dictionary_page() {
            // It stays for as long as the column is open.
            return Ok(self.chunk.budget.take(bytes + values as usize * size_of::<Bytes>())?);
        }
        let left = self.values_left.checked_sub(values.into());
        let (left, lengths) = (left.zip(delta::lengths_in(page, self.levels)))
            .ok_or_else(|| ParquetError::General("a page has a wrong number of values".into()))?;
        self.chunk.make_room(bytes + lengths * size_of::<i32>())?;
        // Strings that share a prefix are each given a copy of it, so any may be as long as the page.
        let max_rows = match page.encoding() {
            Encoding::DELTA_BYTE_ARRAY => (self.chunk.budget.column_bytes / bytes.max(1)) as u64,
            _ => u64::MAX,
        };
        self.values_left = left;
        self.at_hand.entries.fetch_add(values.into(), Relaxed);
        self.at_hand.max_rows.store(max_rows, Relaxed);
        Ok(())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(page) = self.pages.get_next_page()? else { return Ok(None) };
        self.admit(&page)?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
