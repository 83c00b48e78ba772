//! Answers a top-N from each partition's [`Leaders`], and builds those if they cannot tell.
//!
//! The candidates are read like any key, best bound first, until the answer so far beats the next bound. So
//! an index only chooses which keys to read, and every value that is shown is the key's own.

use std::ops::ControlFlow;
use std::sync::Arc;

use qstate_proto::wire::{At, Entry, WindowQuery};
use qstate_proto::{ApiError, partition_of};

use super::ranking::Ranking;
use crate::aggregate::Function;
use crate::query::read::reader::KeyReader;
use crate::query::read::sweep::{Visitor, sweep};
use crate::state::{Candidate, KeyRange, Leaders, RankingId, ReadTier, State};

/// A longer answer is found by a sweep.
const MAX_N: usize = 1000;
/// Up to this many are tried on the thread that has the request.
const MAX_QUICK_N: usize = 100;

/// Fills `ranking` with the best of the keys that start with `prefix`.
pub async fn rank(
    mut reader: KeyReader,
    prefix: String,
    ranking: Ranking,
) -> Result<(Ranking, KeyReader), ApiError> {
    let range = KeyRange::with_prefix(&prefix);
    let Some(mut id) = ranking_id(&reader, prefix, &ranking) else {
        return sweep(reader, range, u32::MAX as usize, ranking).await;
    };
    let mut found = match ranking.n {
        ..=MAX_QUICK_N => from_leaders(&mut reader, &id, &ranking, &ReadTier::Instant)?,
        _ => Found::Slowly,
    };
    if let Found::Slowly = found {
        let (target, empty) = (reader.target.clone(), ranking.clone());
        let read =
            move |tier: &ReadTier| Ok((from_leaders(&mut reader, &id, &empty, tier)?, reader, id));
        (found, reader, id) = target.run_long(ReadTier::Long, read).await?;
    }
    if let Found::Answer(ranking) = found {
        return Ok((ranking, reader));
    }

    let (builder, partitions) = (Arc::new(()), reader.target.replicas.plan.partitions);
    let scans = states(&reader).filter(|(_, state)| state.begin_ranking(&id, ranking.n, &builder));
    if scans.count() == 0
        && let Found::Answer(ranking) =
            from_leaders(&mut reader, &id, &ranking, &ReadTier::Instant)?
    {
        return Ok((ranking, reader));
    }
    let leaders = (0..partitions).map(|_| Leaders::new(ranking.n, ranking.is_ascending)).collect();
    let (Building { ranking, leaders }, reader) =
        sweep(reader, range, u32::MAX as usize, Building { ranking, leaders }).await?;
    // Only a sweep can tell a request for what has no order that it was a mistake.
    for (partition, leaders) in (0..).zip(leaders).filter(|_| ranking.unrankable.is_none()) {
        reader
            .state_in(partition)
            .inspect(|state| state.rankings.lock().finish(&id, &builder, leaders));
    }
    Ok((ranking, reader))
}

/// `None` unless the task can tell a key's rank from its row, and only an event can raise it.
fn ranking_id(reader: &KeyReader, prefix: String, ranking: &Ranking) -> Option<RankingId> {
    let plan = reader.target.plan();
    let all = plan.aggregates().filter(|_| ranking.n <= MAX_N)?;
    let field = match &ranking.by {
        Some(by) => all.names().position(|name| name == by)?,
        None => 0,
    };
    let shows_from_row = |column: &usize| {
        let function = all.function(*column);
        !function.traits().decays
            && !matches!(function, Function::CountBy | Function::TopK(_) | Function::LastN(_))
    };
    let window = match (&plan.windowing, reader.windows()) {
        (None, _) => None,
        (_, Some(WindowQuery::Holding { at: At::Time(time) })) => {
            Some(plan.aligned().filter(|it| it.tumbles())?.pane_of(*time))
        }
        _ => return None,
    };
    let is_ascending = ranking.is_ascending;
    all.fields()[field].columns().iter().all(shows_from_row).then_some(RankingId {
        field,
        is_ascending,
        prefix,
        window,
    })
}

fn states(reader: &KeyReader) -> impl Iterator<Item = (u32, &State)> {
    (0..reader.target.replicas.plan.partitions).filter_map(|it| Some((it, reader.state_in(it)?)))
}

enum Found {
    Answer(Ranking),
    /// It needs a slower tier.
    Slowly,
    /// Some partition has no index, or too many of its leaders have fallen.
    Nothing,
}

fn from_leaders(
    reader: &mut KeyReader,
    id: &RankingId,
    empty: &Ranking,
    tier: &ReadTier,
) -> Result<Found, ApiError> {
    match from_candidates(reader, id, empty.clone(), empty.n, tier)? {
        Found::Nothing if matches!(tier, ReadTier::Instant) => Ok(Found::Slowly),
        Found::Nothing => from_candidates(reader, id, empty.clone(), usize::MAX, tier),
        found => Ok(found),
    }
}

/// Tries the `most` best candidates of each partition.
fn from_candidates(
    reader: &mut KeyReader,
    id: &RankingId,
    mut ranking: Ranking,
    most: usize,
    tier: &ReadTier,
) -> Result<Found, ApiError> {
    let mut all = Vec::new();
    for (partition, state) in states(reader) {
        let Some(candidates) = state.rankings.lock().candidates(id, most) else {
            return Ok(Found::Nothing);
        };
        all.extend(candidates.into_iter().map(|it| (it, partition)));
    }
    all.sort_unstable_by(|a, b| a.0.bound.cmp(&b.0.bound));
    for (Candidate { bound, version }, partition) in all {
        if ranking.beats(&bound) {
            break;
        }
        let Some(version) = version else { return Ok(Found::Nothing) };
        let Some(entry) = reader.read(partition, (&*bound.key).into(), tier)? else {
            return Ok(Found::Slowly);
        };
        let rank = entry.as_ref().and_then(|entry| ranking.rank_of(entry));
        if rank.as_ref() != Some(&bound.rank) {
            let correct = |state: &&State| {
                state.rankings.lock().correct(id, bound.key.as_bytes(), version, rank.clone())
            };
            reader.state_in(partition).inspect(correct);
        }
        rank.zip(entry).map(|(rank, entry)| ranking.add(bound.key, rank, entry)).transpose()?;
    }
    Ok(Found::Answer(ranking))
}

/// A sweep that also finds the leaders of each partition.
struct Building {
    ranking: Ranking,
    leaders: Vec<Leaders>,
}

impl Visitor for Building {
    fn visit(&mut self, key: String, entry: Entry) -> Result<ControlFlow<()>, ApiError> {
        if let Some(rank) = self.ranking.rank_of(&entry) {
            let partition = partition_of(&key, self.leaders.len() as u32);
            self.leaders[partition as usize].offer(key.as_bytes(), rank.clone());
            self.ranking.add(key, rank, entry)?;
        }
        Ok(ControlFlow::Continue(()))
    }
}
