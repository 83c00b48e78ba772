//! Estimates how much a state holds in one partition.

use std::ops::ControlFlow;

use crate::binary::Corrupt;
use crate::job::WriteMode;
use crate::state::shared::State;
use crate::state::table::Cache;
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Snapshot};

/// Up to this many stored entries and windows are counted, and the rest are judged by their size.
const COUNTED: usize = 8192;
/// Of the keys that may have been added to unread, this many are looked for in the store.
const SAMPLED: usize = 64;

impl State {
    /// What the files of the whole partition take.
    pub fn store_bytes(&self) -> u64 {
        let stored = self.tables.read().stored.clone();
        stored.store_bytes()
    }

    /// About how many keys there are. A removed key counts until the next checkpoint. It blocks.
    pub fn estimate_keys(&self) -> Result<u64, ReadError> {
        let tables = self.tables.read();
        let (stored, known) = (tables.stored.clone(), tables.stored_keys.clone());
        let Cache { table, keyspace, .. } = &tables.entries;
        let (keyspace, new_keys, sample) =
            (*keyspace, table.new_keys.count(), table.new_keys.sample(SAMPLED));
        let unread = if self.plan.write_mode() == WriteMode::Blind { &sample[..] } else { &[] };
        let unread = Vec::from_iter(unread.iter().map(|id| keyspace.stored(table.slot(*id).key())));
        drop(tables);

        let mut new = sample.len();
        for key in unread {
            new -= usize::from(stored.get(&key, Reach::Sweep, |_| Ok(()))?.is_some());
        }
        let new_keys = new_keys * new / sample.len().max(1);
        let count = known.get().map_or_else(|| estimate_stored(keyspace, &stored), |it| Ok(*it))?;
        Ok(known.get_or_init(|| count) + new_keys as u64)
    }
}

fn estimate_stored(keyspace: Keyspace, stored: &Snapshot) -> Result<u64, ReadError> {
    let (start, end) = (keyspace.prefix(), keys::after_prefix(keyspace.prefix()));
    let (mut entries, mut seen, mut key, mut stop) = (0, 0, Vec::new(), None);
    stored.scan(start..&end, Order::Ascending, Reach::Sweep, |stored_key, _| {
        if seen == COUNTED {
            stop = Some(stored_key.to_vec());
            return Ok(ControlFlow::Break(()));
        }
        entries += u64::from(keyspace.read(stored_key, &mut key).ok_or(Corrupt)?.is_empty());
        seen += 1;
        Ok(ControlFlow::Continue(()))
    })?;
    let Some(stop) = stop else { return Ok(entries) };
    let [counted_bytes, all_bytes] = [&stop, &end].map(|end| stored.approximate_bytes(start..end));
    let scale = if counted_bytes == 0 { 1.0 } else { all_bytes as f64 / counted_bytes as f64 };
    Ok((entries as f64 * scale) as u64)
}
