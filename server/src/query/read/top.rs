//! Top-N: one sweep over a state that keeps the best entries so far.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use qstate_proto::ApiError;
use qstate_proto::wire::{At, Content, Entry, Freshness, Page, Part, Top, WindowQuery};

use super::entry_count;
use super::options::ReadOptions;
use super::reader::{check_answer_size, weight_bytes};
use super::sweep::{Visitor, sweep};
use super::target::Target;
use crate::error::bad_request;
use crate::expr::number::{self, Spelling};
use crate::expr::order::TextRank;
use crate::expr::{Datum, Decimal, DecimalMark, Number};
use crate::job::OperatorPlan;
use crate::state::{KeyRange, Selection, field, inside};
use crate::text::{self, Quoted};

const DEFAULT_N: u32 = 10;

impl Target {
    /// The best of what several nodes have given.
    pub(in crate::query) fn merge_top(
        &self,
        top: &Top,
        pages: Vec<Page>,
        freshness: Freshness,
    ) -> Result<Page, ApiError> {
        let mut ranking = self.ranking(top)?;
        for (key, entry) in pages.into_iter().flat_map(|page| page.entries) {
            let _ = ranking.visit(key, entry)?;
        }
        ranking.finish(freshness, true)
    }

    /// A read of some fields is ranked by the only one, and otherwise gains the one that it is
    /// ranked by.
    pub(in crate::query) fn with_field_to_rank_by(
        &self,
        mut top: Top,
        mut options: ReadOptions,
    ) -> Result<(Top, ReadOptions), ApiError> {
        let paths = match &mut options.part {
            None => return Ok((top, options)),
            Some(Part::Fields(paths)) => paths,
            Some(_) => return Err(bad_request("a top-N takes fields, and no elements")),
        };
        if let (None, [only]) = (&top.by, &paths[..]) {
            top.by = Some(only.clone());
        }
        paths.extend(self.field_to_rank_by(top.by.as_deref())?);
        Ok((top, options))
    }

    fn ranking(&self, top: &Top) -> Result<Ranking, ApiError> {
        Ok(Ranking {
            n: entry_count("n", top.n.unwrap_or(DEFAULT_N))?,
            by: self.field_to_rank_by(top.by.as_deref())?,
            is_ascending: top.is_ascending,
            best: BTreeMap::new(),
            bytes: 0,
            has_rankable: false,
            unrankable: None,
        })
    }

    pub(in crate::query) async fn top_here(
        &self,
        top: &Top,
        options: &ReadOptions,
    ) -> Result<Page, ApiError> {
        let (ranking, is_whole) = (self.ranking(top)?, options.partitions.is_none());
        let present = (self.plan().windowing.is_some() || self.plan().decays())
            .then_some(WindowQuery::Holding { at: At::Default });
        let mut options =
            ReadOptions { windows: options.windows.clone().or(present), ..options.clone() };
        // Of large values only the field is read, and then only the winners are read whole.
        let only_field =
            ranking.by.clone().filter(|_| options.part.is_none() && self.may_be_large());
        if let Some(by) = &only_field {
            options.part = Some(Part::Fields(vec![by.clone()]));
        }
        let range = KeyRange::with_prefix(&self.stored_form(&top.prefix));
        let (ranking, mut reader) =
            sweep(self.reader(&options).await?, range, u32::MAX as usize, ranking).await?;
        let page = ranking.finish(reader.freshness()?, is_whole)?;
        if only_field.is_none() {
            return Ok(page);
        }
        reader.selection = Selection::default();
        let keys = Vec::from_iter(page.entries.into_iter().map(|(key, _)| key));
        let (winners, mut ranking) =
            (reader.read_all(keys.clone().into()).await?, self.ranking(top)?);
        // They may have changed since, and the answer must be in the order of what it shows.
        for (key, entry) in keys.into_iter().zip(winners.entries) {
            entry.map(|entry| ranking.visit(key, entry)).transpose()?;
        }
        ranking.finish(winners.freshness, false)
    }

    /// Whether one field of a value can be much quicker to read than all of it.
    fn may_be_large(&self) -> bool {
        match &self.plan().operator {
            OperatorPlan::Aggregates(all) => {
                all.collections() > 0 || (all.follow_time() && all.width() > 1)
            }
            OperatorPlan::Managed { .. } => true,
            OperatorPlan::Fold(_) | OperatorPlan::Process(_) => false,
        }
    }

    /// Only a table of aggregates has fields that are known before any value is seen.
    fn field_to_rank_by(&self, by: Option<&str>) -> Result<Option<String>, ApiError> {
        let names: Vec<_> = match &self.plan().operator {
            OperatorPlan::Aggregates(aggregates) => aggregates.names().collect(),
            _ => Vec::new(),
        };
        match (by, &*names) {
            (by, []) => Ok(by.map(str::to_owned)),
            (None, [only]) => Ok(Some((*only).to_owned())),
            (None, _) => {
                Err(bad_request(format!("'by' must name one of the fields: {}", names.join(", "))))
            }
            (Some(by), _) if names.iter().any(|name| inside(by, name).is_some()) => {
                Ok(Some(by.to_owned()))
            }
            (Some(by), _) => Err(bad_request(text::unknown("field", by, &names))),
        }
    }
}

struct Ranking {
    n: usize,
    by: Option<String>,
    is_ascending: bool,
    best: BTreeMap<SortKey, Entry>,
    bytes: usize,
    /// A value that cannot be ranked counts as NULL. If none can be, the request was a mistake.
    has_rankable: bool,
    unrankable: Option<String>,
}

impl Ranking {
    /// Only one that `is_whole` can tell that no value could be ranked.
    fn finish(self, freshness: Freshness, is_whole: bool) -> Result<Page, ApiError> {
        if let Some(problem) = self.unrankable.filter(|_| is_whole && !self.has_rankable) {
            return Err(bad_request(problem));
        }
        let entries = self.best.into_iter().map(|(ranked, entry)| (ranked.key, entry)).collect();
        Ok(Page { freshness, entries, next: None })
    }
}

impl Visitor for Ranking {
    fn visit(&mut self, key: String, entry: Entry) -> Result<ControlFlow<()>, ApiError> {
        let value = match &entry.content {
            Content::Value(value) => Some(value),
            Content::Windows { windows, .. } => windows.last().map(|newest| &newest.value),
            Content::Merged(spans) => spans.first().map(|first| &first.value),
        };
        let Some(value) = value else { return Ok(ControlFlow::Continue(())) };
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
        let ranked =
            SortKey { rank: rank.unwrap_or(Rank::Null), is_ascending: self.is_ascending, key };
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
        check_answer_size(self.bytes).map(ControlFlow::Continue)
    }
}

#[derive(Debug, PartialEq, PartialOrd)]
enum Rank {
    Number(ByValue),
    Text(TextRank<String>),
    Null,
}

#[derive(Debug)]
struct ByValue(Number);

impl PartialEq for ByValue {
    fn eq(&self, other: &Self) -> bool {
        self.0.compare(other.0).is_eq()
    }
}

impl PartialOrd for ByValue {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.0.compare(other.0))
    }
}

impl Rank {
    /// `None` for an object or a list. As for `min` and `max`, text that spells a number or a time is one.
    fn of(json: &str) -> Option<Self> {
        let number = |text: &str| {
            let float = || text.parse().ok().filter(|it: &f64| it.is_finite()).map(Number::Float);
            Decimal::parse(text)
                .map(Number::Decimal)
                .or_else(float)
                .map(|it| Self::Number(ByValue(it)))
        };
        match json {
            "null" => Some(Self::Null),
            "false" => number("0"),
            "true" => number("1"),
            _ => number(json).or_else(|| {
                let text: String = serde_json::from_str(json).ok()?;
                Some(number(&text).unwrap_or_else(|| Self::of_text(text)))
            }),
        }
    }

    fn of_text(text: String) -> Self {
        // A stored value does not say which decimal mark its input had.
        let spelling = match Datum::Text(&text).to_number() {
            Ok(number) => number.map_or(Spelling::Missing, Spelling::Number),
            Err(_) => number::spelling(&text, DecimalMark::Either),
        };
        match spelling {
            Spelling::Number(number) => Self::Number(ByValue(number)),
            Spelling::Missing => Self::Null,
            _ => Self::Text(TextRank::of(text)),
        }
    }
}

/// Sorts as the answer does.
#[derive(PartialEq)]
struct SortKey {
    rank: Rank,
    is_ascending: bool,
    key: String,
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let ascending = self.rank.partial_cmp(&other.rank).unwrap_or(Ordering::Equal);
        let has_null = self.rank == Rank::Null || other.rank == Rank::Null;
        let order = if self.is_ascending || has_null { ascending } else { ascending.reverse() };
        order.then_with(|| self.key.cmp(&other.key))
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Eq for SortKey {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rank_exactly_and_before_text() {
        let ascending = [
            "-1e3",
            "false",
            "0.5",
            "\"9\"",
            "10",
            "9007199254740992",
            "9007199254740993",
            "\"2025-01-01T12:00:00+02:00\"",
            "\"2025-01-01T11:00:00Z\"",
            "\"a\"",
            "null",
        ];
        let ranks = ascending.map(|json| Rank::of(json).unwrap());
        assert!(ranks.is_sorted_by(|a, b| a < b), "{ranks:?}");
        assert_eq!(Rank::of("\"NaN\""), Some(Rank::Null));
        assert_eq!(Rank::of("[1]").or(Rank::of("{}")), None);
    }
}
