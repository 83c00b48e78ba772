//! Joins, by their changes.
//!
//! A join's own state has each entry as far as it has been forwarded, and the rows that are joined to that. A row
//! that changes is given those entries, so that its old and new forms stay one change. An entry that changes
//! makes a change of each of its rows. That takes a frame for every page of them, and no other edge of the stage
//! moves meanwhile.

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use qstate_proto::{codec, partition_of};
use serde::{Deserialize, Serialize};

use super::asks::{Answer, Ask};
use super::edge::{EdgeReader, for_each_change};
use super::outlet::Outlet;
use crate::binary::Corrupt;
use crate::job::Stage;
use crate::router::{Blocked, RowChange, StageBatch};
use crate::state::Joined;
use crate::time::Millis;

/// About how many rows one frame joins anew.
const PAGE_ROWS: u64 = 16 << 10;

/// An entry that has changed, and has rows that are not yet joined to its new value. Those that are left are
/// the cursor of each frame, so they outlast a crash.
#[derive(Serialize, Deserialize)]
pub struct FanOut {
    key: String,
    entry: Option<Box<[u8]>>,
    /// How many rows it has in all, and where those that are left start.
    count: u64,
    from: Vec<u8>,
}

impl FanOut {
    pub fn all_in(cursor: &[u8]) -> Result<Vec<Self>, Corrupt> {
        if cursor.is_empty() {
            Ok(Vec::new())
        } else {
            codec::decode(cursor).map(|it| it.0).map_err(|_| Corrupt)
        }
    }
}

/// What a join's own state has for each of `keys`, without its rows.
async fn entries<'k>(
    state: usize,
    keys: impl Iterator<Item = &'k str>,
    outlet: &impl Outlet,
) -> Result<Vec<Joined>, Blocked> {
    let ask = |key: &str| {
        (partition_of(key, outlet.partitions()), Ask::Joined { key: key.to_owned(), rows: None })
    };
    let asks = Vec::from_iter(keys.map(ask));
    let joined = |answer| {
        if let Some(Answer::Joined(joined)) = answer {
            Ok(joined)
        } else {
            Err(outlet.damaged(Corrupt))
        }
    };
    outlet.fetch(state, &asks, true).await?.into_iter().map(joined).collect()
}

/// Takes `changes` through the joins from `first` on, and gives them to the stage's state.
pub async fn pass_on(
    stage: &Stage,
    first: usize,
    mut changes: Vec<RowChange>,
    batch: &mut StageBatch<'_>,
    outlet: &impl Outlet,
) -> Result<(), Blocked> {
    for (index, join) in stage.joins.iter().enumerate().skip(first) {
        let mut keys = IndexSet::<_, foldhash::fast::RandomState>::default();
        let places = Vec::from_iter(
            changes
                .iter_mut()
                .map(|it| batch.keep_rows(index, it).map(|key| Some(keys.insert_full(key?).0))),
        );
        let entries = entries(join.state, keys.iter().map(String::as_str), outlet).await?;
        for (row, place) in
            changes.iter_mut().flat_map(|it| &mut it.rows).zip(places.into_iter().flatten())
        {
            *row = row.as_ref().map(|row| {
                batch.joined(index, row, place.and_then(|at| entries[at].entry.as_deref()))
            });
        }
    }
    changes.iter().for_each(|change| batch.fold(change));
    Ok(())
}

/// Keeps the new entries that no row is joined to, and returns the others.
pub async fn take_entries(
    reader: &EdgeReader<'_>,
    taken: &[Bytes],
    batch: &mut StageBatch<'_>,
    outlet: &impl Outlet,
) -> Result<Vec<FanOut>, Blocked> {
    let (join, mut newest) =
        (reader.edge.number - 1, IndexMap::<_, _, foldhash::fast::RandomState>::default());
    for_each_change(taken, |change| _ = newest.insert(change.key, batch.take_entry(change)))
        .map_err(|it| outlet.damaged(it))?;
    let (held, mut left) = (
        entries(reader.stage.joins[join].state, newest.keys().copied(), outlet).await?,
        Vec::new(),
    );
    for ((key, entry), Joined { count, .. }) in
        newest.into_iter().zip(held).filter(|((_, new), held)| *new != held.entry)
    {
        match count {
            0 => batch.keep_entry(join, key.to_owned(), entry.as_deref()),
            _ => left.push(FanOut { key: key.to_owned(), entry, count, from: Vec::new() }),
        }
    }
    Ok(left)
}

/// Joins a page of the rows of `left` to their new entries, and appends `batch`. It returns once that is applied,
/// since the next frame of the stage reads what this one writes.
pub async fn fan_out(
    reader: &EdgeReader<'_>,
    left: &mut Vec<FanOut>,
    mut batch: StageBatch<'_>,
    outlet: &mut impl Outlet,
) -> Result<(), Blocked> {
    let (join, partitions, mut room) = (reader.edge.number - 1, outlet.partitions(), PAGE_ROWS);
    let asks = Vec::from_iter(left.iter().map_while(|it| {
        let limit = Some(it.count.min(room)).filter(|limit| *limit > 0)?;
        room -= limit;
        Some((
            partition_of(&it.key, partitions),
            Ask::Joined { key: it.key.clone(), rows: Some((it.from.clone(), limit as usize)) },
        ))
    }));
    let mut answers = outlet.fetch(reader.stage.joins[join].state, &asks, false).await?.into_iter();
    let mut changes = Vec::new();
    left.retain_mut(|it| {
        let Some(Some(Answer::Joined(Joined { entry: old, count, rows }))) = answers.next() else {
            return true;
        };
        let both = |row: &[u8]| {
            [&old, &it.entry].map(|entry| Some(batch.joined(join, row, entry.as_deref())))
        };
        changes
            .extend(rows.iter().map(|(row, count)| RowChange { rows: both(row), count: *count }));
        let Some((last, _)) = rows.last().filter(|_| (rows.len() as u64) < count) else {
            batch.keep_entry(join, std::mem::take(&mut it.key), it.entry.as_deref());
            return false;
        };
        it.from = [&last[..], &[0]].concat();
        true
    });
    pass_on(reader.stage, join + 1, changes, &mut batch, outlet).await?;
    let mut cursor = Vec::new();
    if !left.is_empty() {
        codec::encode(&*left, &mut cursor);
    }
    outlet.append(reader.payload(batch, Millis::MIN, cursor.into())).await?;
    outlet.all_applied().await
}

pub async fn finish_fan_out(
    reader: &EdgeReader<'_>,
    mut left: Vec<FanOut>,
    outlet: &mut impl Outlet,
) -> Result<(), Blocked> {
    while !left.is_empty() {
        fan_out(reader, &mut left, reader.batch(), outlet).await?;
    }
    Ok(())
}
