//! Top-N. It is read from an [index] where there can be one, and otherwise by a sweep over the state that
//! keeps the best entries so far.

mod index;
mod ranking;

use qstate_proto::ApiError;
use qstate_proto::wire::{At, Freshness, Page, Part, Top, WindowQuery};
use ranking::Ranking;

use super::entry_count;
use super::options::ReadOptions;
use super::sweep::Visitor;
use super::target::Target;
use crate::error::bad_request;
use crate::job::OperatorPlan;
use crate::state::{Selection, inside};
use crate::text;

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
        let n = entry_count("n", top.n.unwrap_or(DEFAULT_N))?;
        Ok(Ranking::new(n, self.field_to_rank_by(top.by.as_deref())?, top.is_ascending))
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
        let prefix = self.stored_form(&top.prefix).into_owned();
        let (ranking, mut reader) =
            index::rank(self.reader(&options).await?, prefix, ranking).await?;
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
            OperatorPlan::Fold(_)
            | OperatorPlan::Process(_)
            | OperatorPlan::Join
            | OperatorPlan::Kept => false,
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
