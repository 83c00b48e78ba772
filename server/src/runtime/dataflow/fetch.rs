//! Reads what a stage or a lookup needs of one state, from whichever nodes own its partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use qstate_proto::wire::{Content, WindowQuery};
use qstate_proto::{ApiError, partition_of};

use super::asks::{Answer, Ask, Fetch, Windows};
use crate::expr::{Datum, json};
use crate::router::Found;
use crate::runtime::peers::{Call, no_owner, senseless};
use crate::runtime::replica::ReadGuard;
use crate::runtime::replicas::Replicas;
use crate::state::{ReadBudget, ReadFailure, ReadRequest, ReadTier, Selection, State};
use crate::store::ReadError;
use crate::time;

/// A node answers no further ask of a call once it has this much.
const MAX_ANSWER_BYTES: usize = 4 << 20;
const CALL_WAIT: Duration = Duration::from_secs(5);

/// It goes by which partitions this node owned when it was made.
pub struct Fetcher {
    replicas: Arc<Replicas>,
    state: usize,
    windows: Windows,
    /// By partition.
    own: Vec<Option<ReadGuard>>,
}

impl Fetcher {
    pub fn new(replicas: &Arc<Replicas>, state: usize, windows: Windows) -> Self {
        let own = (0..replicas.plan.partitions)
            .map(|it| replicas.get(it)?.begin_read(false).ok())
            .collect();
        Self { replicas: replicas.clone(), state, windows, own }
    }

    pub fn is_local(&self) -> bool {
        self.own.iter().all(Option::is_some)
    }

    pub fn partition_of(&self, key: &str) -> u32 {
        partition_of(key, self.replicas.plan.partitions)
    }

    /// Answers another node. It blocks.
    pub fn answer(replicas: &Arc<Replicas>, fetch: &[u8]) -> Result<Vec<Answer>, ApiError> {
        let Fetch { state, windows, asks } = Call::decode(fetch)?;
        let index = replicas.plan.states.iter().position(|it| it.name == state);
        let index = index.ok_or_else(|| no_owner("the job is being updated"))?;
        let plan = &replicas.plan.states[index];
        windows
            .0
            .iter()
            .try_for_each(|it| crate::job::check_windows(plan, it))
            .map_err(|why| no_owner(why.to_string()))?;
        Self::new(replicas, index, windows).answer_here(asks.iter())
    }

    /// The first of `asks`, and as many more as fit.
    fn answer_here<'a>(
        &self,
        asks: impl Iterator<Item = &'a (u32, Ask)>,
    ) -> Result<Vec<Answer>, ApiError> {
        let (mut answers, mut bytes) = (Vec::new(), 0);
        for (partition, ask) in asks {
            let answer = self.read(*partition, |state| ask.answer(state, &self.windows))?;
            bytes += answer.weight_bytes();
            answers.push(answer);
            if bytes >= MAX_ANSWER_BYTES {
                break;
            }
        }
        Ok(answers)
    }

    fn read<T>(
        &self,
        partition: u32,
        read: impl FnOnce(&State) -> Result<T, ReadError>,
    ) -> Result<T, ApiError> {
        let lacks_owner = || no_owner(format!("partition {partition} has no owner now"));
        let guard =
            self.own.get(partition as usize).and_then(Option::as_ref).ok_or_else(lacks_owner)?;
        let outcome = read(&guard.replica.view.states[self.state])
            .inspect_err(|error| guard.found_damage(crate::log::Failure::new(error)))?;
        if guard.still_holds() { Ok(outcome) } else { Err(lacks_owner()) }
    }

    /// Has the cache misses of those of `keys` that are on this node overlap.
    pub fn prefetch(&self, keys: &[&str]) {
        let mut keys =
            Vec::from_iter(keys.iter().map(|key| (self.partition_of(key), key.as_bytes())));
        keys.sort_unstable_by_key(|(partition, _)| *partition);
        for group in keys.chunk_by(|one, other| one.0 == other.0) {
            if let Some(guard) = &self.own[group[0].0 as usize] {
                guard.replica.view.states[self.state].prefetch(group.iter().map(|(_, key)| *key));
            }
        }
    }

    /// `None` if the key is on another node.
    #[inline]
    pub fn value_here(&self, key: &str) -> Option<Result<Found, ApiError>> {
        let partition = self.partition_of(key);
        self.own[partition as usize]
            .as_ref()
            .map(|_| self.read(partition, |state| value_of(state, key, &self.windows, time::now)))
    }

    /// One call to each node, which answers at least its first ask. The answers are in the order of `asks`.
    pub async fn fetch_some(&self, asks: &[(u32, Ask)]) -> Result<Vec<Option<Answer>>, ApiError> {
        let Replicas { job, peers, plan, .. } = &*self.replicas;
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        asks.iter()
            .enumerate()
            .for_each(|(at, (partition, _))| by_partition.entry(*partition).or_default().push(at));
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (partition, places) in by_partition {
            let owner =
                self.own[partition as usize].is_none().then(|| peers.owner_of(*job, partition));
            by_node.entry(owner.transpose()?).or_default().extend(places);
        }
        // The calls go out before this node reads its own part.
        let calls = by_node.iter().rev().map(|(owner, places)| async move {
            let own = places.iter().map(|at| &asks[*at]);
            let Some(address) = owner else { return self.answer_here(own) };
            let fetch = Fetch {
                state: plan.states[self.state].name.clone(),
                windows: self.windows.clone(),
                asks: own.cloned().collect(),
            };
            let answers: Vec<_> = peers
                .call(address, &Call::Fetch { job: *job, asks: Call::encode(&fetch) }, CALL_WAIT)
                .await?;
            if answers.is_empty() { Err(senseless(address)) } else { Ok(answers) }
        });
        let mut all = Vec::from_iter(asks.iter().map(|_| None));
        for (answers, places) in
            try_join_all(Vec::from_iter(calls)).await?.into_iter().zip(by_node.values().rev())
        {
            answers.into_iter().zip(places).for_each(|(answer, at)| all[*at] = Some(answer));
        }
        Ok(all)
    }

    pub async fn fetch_all(&self, asks: &[(u32, Ask)]) -> Result<Vec<Answer>, ApiError> {
        let mut all = self.fetch_some(asks).await?;
        while let left @ [_, ..] =
            &Vec::from_iter((0..asks.len()).filter(|at| all[*at].is_none()))[..]
        {
            let answers =
                self.fetch_some(&Vec::from_iter(left.iter().map(|at| asks[*at].clone()))).await?;
            left.iter().zip(answers).for_each(|(at, answer)| all[*at] = answer);
        }
        Ok(all.into_iter().flatten().collect())
    }
}

impl Ask {
    pub fn answer(&self, state: &State, windows: &Windows) -> Result<Answer, ReadError> {
        match self {
            Self::Changes { edge, sent, max_bytes } => {
                let (queue, mut changes) =
                    (state.edges.get(*edge).ok_or(crate::binary::Corrupt)?, Vec::new());
                let end = queue.read_bytes(*sent, *max_bytes, |change| {
                    changes.extend_from_slice(change);
                    Ok(())
                })?;
                Ok(Answer::Changes(changes.into(), end))
            }
            Self::Joined { key, rows } => state
                .joined(key.as_bytes(), rows.as_ref().map(|(from, limit)| (&from[..], *limit)))
                .map(Answer::Joined),
            Self::Value { key } => value_of(state, key, windows, time::now).map(Answer::Value),
            Self::Chunk { key } => state.chunk(key.as_bytes()).map(Answer::Chunk),
        }
    }
}

/// What a lookup puts in its field: a value, an object of one for each span, or a list of windows.
#[inline]
pub fn value_of(
    state: &State,
    key: &str,
    (windows, spans): &Windows,
    now: impl Fn() -> time::Millis,
) -> Result<Found, ReadError> {
    if state.plan.is_table() {
        return state.table_row(key.as_bytes(), |_, row| row.to_owned()).map(Ok);
    }
    let budget = ReadBudget::new(&ReadTier::Unbounded);
    let request = ReadRequest {
        key: key.into(),
        windows: windows.as_ref(),
        selection: Selection::WHOLE,
        budget: &budget,
    };
    let content = match state.read(request, now) {
        Ok(reading) => reading.entry.map(|it| it.content),
        Err(ReadFailure::Store(error)) => return Err(error),
        Err(failure) => return Ok(Err(format!("cannot look up '{}': {failure}", state.plan.name))),
    };
    let (mut out, verbatim) =
        (Vec::new(), |value: String, out: &mut Vec<u8>| out.extend(value.into_bytes()));
    let window = |(start, end, value): (_, _, String), out: &mut Vec<u8>| {
        let [start, end] =
            [start, end].map(|edge| time::Time::instant(edge).map_or(Datum::Null, Datum::Time));
        json::write_object(
            [("start", start), ("end", end), ("value", Datum::Json(&value))],
            out,
            Datum::write_json,
        );
    };
    match (content, windows) {
        (None, _) => return Ok(Ok(None)),
        (Some(Content::Value(value)), _) => return Ok(Ok(Some(value))),
        (Some(Content::Windows { mut windows, .. }), Some(WindowQuery::Holding { .. })) => {
            // A key that is known has had no event in this window.
            let empty = || crate::state::empty_value(&state.plan, Selection::WHOLE).ok();
            return Ok(Ok(windows.pop().map(|it| it.value).or_else(empty)));
        }
        (Some(Content::Windows { windows, .. }), _) => json::write_array(
            windows.into_iter().map(|it| (it.start, it.end, it.value)),
            &mut out,
            window,
        ),
        (Some(Content::Merged(steps)), Some(WindowQuery::Steps { .. })) => json::write_array(
            steps.into_iter().filter_map(|it| it.covers.map(|(start, end)| (start, end, it.value))),
            &mut out,
            window,
        ),
        (Some(Content::Merged(mut merged)), _) if spans.is_empty() => {
            return Ok(Ok(merged.pop().map(|it| it.value)));
        }
        (Some(Content::Merged(merged)), _) => json::write_object(
            spans.iter().map(String::as_str).zip(merged.into_iter().map(|it| it.value)),
            &mut out,
            verbatim,
        ),
    }
    Ok(Ok(String::from_utf8(out).ok()))
}
