//! The best entries so far.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use qstate_proto::ApiError;
use qstate_proto::wire::{Content, Entry, Freshness, Page};

use crate::error::bad_request;
use crate::query::read::reader::{check_answer_size, weight_bytes};
use crate::query::read::sweep::Visitor;
use crate::state::{Rank, SortKey, field};
use crate::text::Quoted;

#[derive(Clone)]
pub struct Ranking {
    pub n: usize,
    pub by: Option<String>,
    pub is_ascending: bool,
    best: BTreeMap<SortKey, Entry>,
    bytes: usize,
    /// A value that cannot be ranked counts as NULL. If none can be, the request was a mistake.
    has_rankable: bool,
    pub unrankable: Option<String>,
}

impl Ranking {
    pub fn new(n: usize, by: Option<String>, is_ascending: bool) -> Self {
        Self {
            n,
            by,
            is_ascending,
            best: BTreeMap::new(),
            bytes: 0,
            has_rankable: false,
            unrankable: None,
        }
    }

    /// Whether it has its `n`, and all of them come before `bound`.
    pub fn beats(&self, bound: &SortKey) -> bool {
        self.best.len() == self.n
            && self.best.last_key_value().is_some_and(|(last, _)| last < bound)
    }

    /// Only one that `is_whole` can tell that no value could be ranked.
    pub fn finish(self, freshness: Freshness, is_whole: bool) -> Result<Page, ApiError> {
        if let Some(problem) = self.unrankable.filter(|_| is_whole && !self.has_rankable) {
            return Err(bad_request(problem));
        }
        let entries = self.best.into_iter().map(|(ranked, entry)| (ranked.key, entry)).collect();
        Ok(Page { freshness, entries, next: None })
    }

    /// `None` if the entry has no window to be ranked by.
    pub fn rank_of(&mut self, entry: &Entry) -> Option<Rank> {
        let value = match &entry.content {
            Content::Value(value) => Some(value),
            Content::Windows { windows, .. } => windows.last().map(|newest| &newest.value),
            Content::Merged(spans) => spans.first().map(|first| &first.value),
        };
        let value = value?;
        let rank =
            self.by.as_deref().map_or(Some(&**value), |by| field(value, by)).and_then(Rank::of);
        self.has_rankable |= rank.is_some();
        if rank.is_none() && self.unrankable.is_none() {
            let example = Quoted(value);
            self.unrankable = Some(match self.by.as_deref().map(Quoted) {
                // Only the field at `by` was read, so the value is no example.
                Some(by) if value == "{}" => format!("no value has a number or text at {by}"),
                Some(by) => format!("no value has a number or text at {by}; one is {example}"),
                None => {
                    format!("values such as {example} cannot be ranked whole; 'by' names a field")
                }
            });
        }
        Some(rank.unwrap_or(Rank::Null))
    }

    pub fn add(&mut self, key: String, rank: Rank, entry: Entry) -> Result<(), ApiError> {
        let ranked = SortKey { rank, is_ascending: self.is_ascending, key };
        if self.best.len() < self.n
            || self.best.last_key_value().is_some_and(|(last, _)| ranked < *last)
        {
            self.bytes += weight_bytes(&ranked.key, &entry);
            self.best.insert(ranked, entry);
        }
        if self.best.len() > self.n
            && let Some((last, entry)) = self.best.pop_last()
        {
            self.bytes -= weight_bytes(&last.key, &entry);
        }
        check_answer_size(self.bytes)
    }
}

impl Visitor for Ranking {
    fn visit(&mut self, key: String, entry: Entry) -> Result<ControlFlow<()>, ApiError> {
        self.rank_of(&entry)
            .map_or(Ok(()), |rank| self.add(key, rank, entry))
            .map(ControlFlow::Continue)
    }
}
