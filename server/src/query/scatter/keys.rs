//! Gets and multi-gets.

use std::sync::Arc;

use qstate_proto::ApiError;
use qstate_proto::wire::{Entries, ReadTarget, Reading, Response};

use super::{add_freshness, is_elsewhere};
use crate::query::read::{ReadOptions, Target, check_answer_size, keeping_permit, weight_bytes};
use crate::runtime::{Address, senseless};

/// About the most that one request to another node has of keys.
const MAX_REQUEST_BYTES: usize = 512 << 10;

impl Target {
    /// The answer for one key, and whether it is from a standby.
    pub async fn get(&self, key: &str, options: &ReadOptions) -> Result<(Reading, bool), ApiError> {
        if let Some(reading) = self.get_now(key, options)? {
            return Ok((reading, false));
        }
        let here = options.only(self.partitions_of(&[key]));
        let Entries { freshness, mut entries } =
            self.read_keys([key.to_owned()].into(), &here, options).await?;
        let (position, entry) = (freshness.position().unwrap_or_default(), entries.pop().flatten());
        let (watermark, remarks) = (freshness.watermark, freshness.remarks);
        Ok((Reading { position, watermark, entry, remarks }, freshness.is_stale))
    }

    /// An entry for each key, in the same order.
    pub async fn get_many(
        &self,
        keys: Vec<String>,
        options: &ReadOptions,
    ) -> Result<Entries, ApiError> {
        self.check_key_count(keys.len())?;
        let here = self.narrowed(options, &keys);
        self.read_keys(keys.into(), &here, options).await
    }

    /// `here` is what to try on this node first.
    async fn read_keys(
        &self,
        keys: Arc<[String]>,
        here: &ReadOptions,
        options: &ReadOptions,
    ) -> Result<Entries, ApiError> {
        match self.get_many_here(keys.clone(), here).await {
            Err(error) if is_elsewhere(&error, options) => self.scatter_keys(&keys, options).await,
            outcome => outcome,
        }
    }

    async fn scatter_keys(
        &self,
        keys: &[String],
        options: &ReadOptions,
    ) -> Result<Entries, ApiError> {
        let partitions =
            &Vec::from_iter(keys.iter().map(|key| self.partition_of(&self.stored_form(key))));
        let read_share = |node: Option<Address>, options: ReadOptions| async move {
            let own = options.partitions.as_deref().unwrap_or_default();
            let indexes =
                Vec::from_iter((0..keys.len()).filter(|index| own.contains(&partitions[*index])));
            let mut parts = Vec::new();
            for indexes in batches(&indexes, keys) {
                let keys = Vec::from_iter(indexes.iter().map(|index| keys[*index].clone()));
                let entries = match &node {
                    // Two nodes that kept their permits while they asked each other would both wait.
                    None => keeping_permit(self.get_many_here(keys.into(), &options)).await?,
                    Some(node) => match self.ask(node, ReadTarget::Keys(keys), &options).await? {
                        Response::Entries(entries) => entries,
                        _ => return Err(senseless(node)),
                    },
                };
                parts.push((indexes.to_vec(), entries));
            }
            Ok(parts)
        };
        let parts = self.gather(&self.partitions_of(keys), options, read_share).await?;
        let mut whole = Entries { freshness: self.no_freshness(), entries: vec![None; keys.len()] };
        let mut bytes = 0;
        for (indexes, part) in parts.into_iter().flatten() {
            add_freshness(&mut whole.freshness, part.freshness);
            for (index, entry) in indexes.into_iter().zip(part.entries) {
                bytes += entry.as_ref().map_or(0, |entry| weight_bytes(&keys[index], entry));
                whole.entries[index] = entry;
            }
        }
        check_answer_size(bytes).map(|()| whole)
    }
}

/// Cuts `indexes` so that no request for their keys passes what a node takes.
fn batches<'i>(indexes: &'i [usize], keys: &[String]) -> Vec<&'i [usize]> {
    let mut bytes = 0;
    let is_full = |index: &usize| {
        bytes += keys[*index].len() + 4;
        bytes >= MAX_REQUEST_BYTES && std::mem::take(&mut bytes) > 0
    };
    indexes.split_inclusive(is_full).collect()
}
