//! Scans and top-N.

use qstate_proto::ApiError;
use qstate_proto::wire::{Freshness, Page, ReadTarget, Response, Scan, Top};

use super::{add_freshness, is_elsewhere};
use crate::query::read::{ReadOptions, Target};
use crate::runtime::{Address, senseless};

impl Target {
    pub async fn scan(&self, scan: &Scan, options: &ReadOptions) -> Result<Page, ApiError> {
        let here = |options| async move { self.scan_here(scan, &options).await };
        let merge = |pages, freshness| self.merge_scan(scan, pages, freshness);
        self.page(|| ReadTarget::Scan(scan.clone()), options, here, merge).await
    }

    pub async fn top(&self, top: &Top, options: &ReadOptions) -> Result<Page, ApiError> {
        let (top, options) = &self.with_field_to_rank_by(top.clone(), options.clone())?;
        let here = |options| async move { self.top_here(top, &options).await };
        let merge = |pages, freshness| self.merge_top(top, pages, freshness);
        self.page(|| ReadTarget::Top(top.clone()), options, here, merge).await
    }

    async fn page<F: Future<Output = Result<Page, ApiError>>>(
        &self,
        read_target: impl Fn() -> ReadTarget,
        options: &ReadOptions,
        here: impl Fn(ReadOptions) -> F,
        merge: impl FnOnce(Vec<Page>, Freshness) -> Result<Page, ApiError>,
    ) -> Result<Page, ApiError> {
        match here(options.clone()).await {
            Err(error) if is_elsewhere(&error, options) => {}
            outcome => return outcome,
        }
        let (here, read_target) = (&here, &read_target);
        let read_share = |node: Option<Address>, options: ReadOptions| async move {
            let Some(node) = node else { return here(options).await };
            match self.ask(&node, read_target(), &options).await? {
                Response::Page(page) => Ok(page),
                _ => Err(senseless(&node)),
            }
        };
        let all = Vec::from_iter(0..self.replicas.plan.partitions);
        let (pages, mut freshness) =
            (self.gather(&all, options, read_share).await?, self.no_freshness());
        pages.iter().for_each(|page| add_freshness(&mut freshness, page.freshness.clone()));
        merge(pages, freshness)
    }
}
