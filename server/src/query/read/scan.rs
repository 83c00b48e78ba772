//! Scans: a range of keys, a page at a time.

use std::ops::ControlFlow;

use qstate_proto::ApiError;
use qstate_proto::wire::{Entry, Freshness, Page, Scan};

use super::options::ReadOptions;
use super::reader::{KeyReader, weight_bytes};
use super::sweep::{Visitor, sweep};
use super::target::Target;
use super::{cursor, entry_count};
use crate::error::bad_request;
use crate::state::{KeyRange, MAX_STEPS};

const DEFAULT_LIMIT: u32 = 100;
/// A page ends early at this size.
const MAX_PAGE_BYTES: usize = 8 << 20;

impl Target {
    /// One page from those that several nodes have given.
    pub(in crate::query) fn merge_scan(
        &self,
        scan: &Scan,
        pages: Vec<Page>,
        freshness: Freshness,
    ) -> Result<Page, ApiError> {
        let (mut range, limit) = self.range_of(scan)?;
        // A node that has more may have a key before any that follows its last.
        let unfinished = pages.iter().filter(|page| page.next.is_some());
        let last = unfinished.filter_map(|page| Some(page.entries.last()?.0.clone())).min();
        let mut all: Vec<_> = pages.into_iter().flat_map(|page| page.entries).collect();
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.retain(|(key, _)| last.as_ref().is_none_or(|last| key <= last));
        let has_more = last.is_some();
        let mut page =
            PageBuilder { entries: Vec::new(), limit, bytes_left: MAX_PAGE_BYTES, has_more };
        for (key, entry) in all {
            if page.visit(key, entry)?.is_break() {
                break;
            }
        }
        page.entries.last().inspect(|(key, _)| range.skip_past(key));
        let next = page.has_more.then(|| cursor::encode(&range));
        Ok(Page { freshness, next, entries: page.entries })
    }

    pub(in crate::query) async fn scan_here(
        &self,
        scan: &Scan,
        options: &ReadOptions,
    ) -> Result<Page, ApiError> {
        let (range, limit) = self.range_of(scan)?;
        let (page, rest) = page(self.reader(options).await?, range, limit, MAX_PAGE_BYTES).await?;
        Ok(Page { next: rest.as_ref().map(cursor::encode), ..page })
    }

    /// The keys that are left, and how many of them a page takes.
    fn range_of(&self, scan: &Scan) -> Result<(KeyRange, usize), ApiError> {
        let limit = entry_count("limit", scan.limit.unwrap_or(DEFAULT_LIMIT))?;
        let bound = |key: &str| self.stored_form(key).as_bytes().to_vec();
        let between =
            KeyRange { from: bound(&scan.from_key), to: scan.to_key.as_deref().map(bound) };
        let mut range = KeyRange::with_prefix(&self.stored_form(&scan.prefix)).within(between);
        if let Some(cursor) = scan.cursor.as_deref().filter(|cursor| !cursor.is_empty()) {
            let wrong = || bad_request("the cursor is not the 'next' of a scan");
            range = range.within(cursor::decode(cursor).ok_or_else(wrong)?);
        }
        Ok((range, limit))
    }
}

/// The first entries of `range`, and the rest of it if that has any.
pub(super) async fn page(
    reader: KeyReader,
    mut range: KeyRange,
    limit: usize,
    max_bytes: usize,
) -> Result<(Page, Option<KeyRange>), ApiError> {
    let empty = PageBuilder { entries: Vec::new(), limit, bytes_left: max_bytes, has_more: false };
    let (PageBuilder { entries, has_more, .. }, reader) =
        sweep(reader, range.clone(), limit, empty).await?;
    entries.last().inspect(|(key, _)| range.skip_past(key));
    Ok((Page { freshness: reader.freshness()?, entries, next: None }, has_more.then_some(range)))
}

struct PageBuilder {
    entries: Vec<(String, Entry)>,
    limit: usize,
    bytes_left: usize,
    has_more: bool,
}

impl PageBuilder {
    fn is_full(&self) -> bool {
        self.entries.len() == self.limit || self.bytes_left == 0
    }
}

impl Visitor for PageBuilder {
    fn on_too_large(&mut self, refusal: ApiError) -> Result<(), ApiError> {
        // A key that is only looked at to tell whether there are more is refused by the next page.
        self.has_more = true;
        if self.is_full() { Ok(()) } else { Err(refusal) }
    }

    fn note_steps(&mut self, steps: u64) {
        if steps > MAX_STEPS && !self.entries.is_empty() {
            self.bytes_left = 0;
        }
    }

    fn visit(&mut self, key: String, entry: Entry) -> Result<ControlFlow<()>, ApiError> {
        if self.is_full() {
            self.has_more = true;
            return Ok(ControlFlow::Break(()));
        }
        self.bytes_left = self.bytes_left.saturating_sub(weight_bytes(&key, &entry));
        self.entries.push((key, entry));
        Ok(ControlFlow::Continue(()))
    }
}
