//! Reading several keys from the partitions on this node, each time at the quickest tier that will do.

use std::borrow::Cow;
use std::sync::Arc;

use qstate_proto::wire::{At, Content, Entries, Entry, Freshness, Remarks, WindowQuery};
use qstate_proto::{ApiError, Position};

use super::options::ReadOptions;
use super::partition::{OpenPartition, Pending};
use super::target::Target;
use crate::error::too_large;
use crate::exec;
use crate::state::{
    self, MAX_ANSWER_BYTES, MAX_STEPS, MODEST_BYTES, ReadBudget, ReadKey, ReadRequest, ReadTier,
    Selection, State,
};
use crate::time::{self, Millis};
use crate::units::Size;

/// This much is read on the thread that has the request, if it is all in memory.
const MAX_QUICK_KEYS: usize = 256;
const MAX_QUICK_BYTES: usize = 256 << 10;
const PREFETCHED_KEYS: usize = 128;

/// Reads keys of partitions that are known to be ready, and notes how fresh they were.
pub struct KeyReader {
    pub target: Target,
    windows: Option<WindowQuery>,
    pub selection: Selection,
    /// The work that all of its keys have taken.
    pub steps: u64,
    /// By partition, for those that it reads.
    partitions: Vec<Option<OpenPartition>>,
    expired_until: Option<Millis>,
    /// It reads for a watcher, who must hear of the next change to each key.
    pub is_watching: bool,
}

impl Target {
    /// An entry for each key, if that can be had without waiting for anything.
    pub fn get_many_now(
        &self,
        keys: &[impl AsRef<str>],
        options: &ReadOptions,
    ) -> Result<Option<Entries>, ApiError> {
        self.check_key_count(keys.len())?;
        let Ok(mut reader) = self.try_reader(&self.narrowed(options, keys))? else {
            return Ok(None);
        };
        let Some(entries) = reader.read_quickly(keys)? else { return Ok(None) };
        Ok(reader.freshness().ok().map(|freshness| Entries { freshness, entries }))
    }

    /// `options`, for only the partitions of `keys` unless this node has all.
    pub fn narrowed<'o>(
        &self,
        options: &'o ReadOptions,
        keys: &[impl AsRef<str>],
    ) -> Cow<'o, ReadOptions> {
        if options.partitions.is_some() || self.replicas.owns_all() {
            return Cow::Borrowed(options);
        }
        Cow::Owned(options.only(self.partitions_of(keys)))
    }

    /// In order, and each once.
    pub fn partitions_of(&self, keys: &[impl AsRef<str>]) -> Vec<u32> {
        let of_key = |key: &str| self.partition_of(&self.stored_form(key));
        let mut partitions = Vec::from_iter(keys.iter().map(|key| of_key(key.as_ref())));
        partitions.sort_unstable();
        partitions.dedup();
        partitions
    }

    /// It is `not_owner` if some partition that `options` ask for is on another node.
    pub(in crate::query) async fn get_many_here(
        &self,
        keys: Arc<[String]>,
        options: &ReadOptions,
    ) -> Result<Entries, ApiError> {
        self.reader(options).await?.read_all(keys).await
    }

    /// Waits until every partition can answer as `options` ask.
    pub(super) async fn reader(&self, options: &ReadOptions) -> Result<KeyReader, ApiError> {
        loop {
            match self.try_reader(options)? {
                Ok(reader) => return Ok(reader),
                Err(pending) => self.wait_for(pending).await?,
            }
        }
    }

    fn try_reader(&self, options: &ReadOptions) -> Result<Result<KeyReader, Pending>, ApiError> {
        let (selection, expired_until) = (self.check(options)?, self.expired_until());
        let open = |partition| {
            let is_wanted = options.partitions.as_ref().is_none_or(|it| it.contains(&partition));
            is_wanted.then(|| self.open(partition, options)).transpose()
        };
        let partitions: Vec<_> = match (0..self.replicas.plan.partitions).map(open).collect() {
            Ok(partitions) => partitions,
            Err(pending) => return Ok(Err(pending)),
        };
        // Every key is read as of one time, however long the reading takes.
        let mut windows = options.windows.clone();
        if let Some(WindowQuery::Trailing { at, .. } | WindowQuery::Holding { at }) = &mut windows {
            let moments = partitions.iter().flatten().map(|it| it.moment);
            let newest = moments.rev().max_by_key(|moment| moment.latest).unwrap_or_default();
            *at = At::Time(state::time_of(*at, &newest, time::now));
        }
        let (target, steps, is_watching) = (self.clone(), 0, false);
        let reader =
            KeyReader { target, windows, selection, steps, partitions, expired_until, is_watching };
        Ok(Ok(reader))
    }
}

impl KeyReader {
    /// `None` if it needs a slower tier.
    pub fn read(
        &mut self,
        partition: u32,
        key: ReadKey,
        tier: &ReadTier,
    ) -> Result<Option<Option<Entry>>, ApiError> {
        let Some(open) = &mut self.partitions[partition as usize] else {
            return Err(self.target.elsewhere(partition));
        };
        if self.is_watching {
            open.state().mark_read(key.bytes);
        }
        let (windows, budget) = (self.windows.as_ref(), &ReadBudget::new(tier));
        let request = ReadRequest { key, windows, selection: &self.selection, budget };
        let reading = open.read(request, self.expired_until)?;
        self.steps += budget.steps();
        Ok(reading.map(|reading| reading.entry))
    }

    /// With any time in it settled.
    pub fn windows(&self) -> Option<&WindowQuery> {
        self.windows.as_ref()
    }

    /// `None` for a partition that it does not read.
    pub fn state_in(&self, partition: u32) -> Option<&State> {
        self.partitions[partition as usize].as_ref().map(OpenPartition::state)
    }

    pub fn reads_all_partitions(&self) -> bool {
        self.partitions.iter().all(Option::is_some)
    }

    /// For a long read, so that it does not show what has expired since it began.
    pub fn refresh(&mut self) {
        self.expired_until = self.target.expired_until();
    }

    /// It must follow the reads, and fails if a partition has changed hands during them.
    pub fn freshness(&self) -> Result<Freshness, ApiError> {
        let open = || self.partitions.iter().flatten();
        if let Some(lost) = open().find(|it| !it.guard.still_holds()) {
            return Err(self.target.elsewhere(lost.guard.replica.partition));
        }
        let windows = self.windows.as_ref();
        let merges = matches!(
            windows,
            Some(
                WindowQuery::Merge { .. }
                    | WindowQuery::Trailing { .. }
                    | WindowQuery::Steps { .. }
            )
        );
        let states = open().filter(|_| merges).map(OpenPartition::state);
        let partial_before =
            states.filter_map(|it| it.partial_before(windows, &it.progress().1, time::now)).max();
        let position =
            |it: &OpenPartition| Position::new(self.target.replicas.incarnation, it.point.0);
        Ok(Freshness {
            positions: self.partitions.iter().map(|it| it.as_ref().map(position)).collect(),
            watermark: open().map(|it| it.moment.known_watermark()).min().flatten(),
            is_stale: open().any(|it| it.guard.is_stale()),
            remarks: Remarks { job_status: self.target.job_status, partial_before },
        })
    }

    /// An entry for each key, unless that is too much for one answer.
    pub async fn read_all(self, keys: Arc<[String]>) -> Result<Entries, ApiError> {
        let count = keys.len();
        let found = self.read_first(keys, MAX_ANSWER_BYTES).await?;
        if found.entries.len() == count {
            return Ok(found);
        }
        let (steps, bytes) = (MAX_STEPS / 1_000_000, Size::of(MAX_ANSWER_BYTES));
        Err(too_large(format!(
            "the answer would be larger than {bytes}, or take more than {steps} million steps; ask \
             for fewer keys or windows"
        )))
    }

    /// The entries of the first of `keys`, until they come to `max_bytes` or to the most steps.
    pub async fn read_first(
        mut self,
        mut keys: Arc<[String]>,
        max_bytes: usize,
    ) -> Result<Entries, ApiError> {
        if let Some(entries) = self.read_quickly(&keys)? {
            return Ok(Entries { freshness: self.freshness()?, entries });
        }
        let (target, mut entries) = (self.target.clone(), Vec::new());
        if keys.len() <= MAX_QUICK_KEYS {
            let read = move || {
                Ok((self.read_within(&keys, MAX_QUICK_BYTES, &ReadTier::Brief)?, self, keys))
            };
            (entries, self, keys) = exec::blocking(read).await?;
        }
        if entries.len() < keys.len() {
            entries.clear();
            let (modest_bytes, last_step) = (max_bytes.min(MODEST_BYTES), self.steps + MAX_STEPS);
            let read = move |tier: &ReadTier| {
                Ok((self.read_within(&keys, modest_bytes, tier)?, self, keys))
            };
            (entries, self, keys) = target.run_long(ReadTier::Modest, read).await?;
            let weigh =
                |(key, it): (&String, &Option<Entry>)| Some(weight_bytes(key, it.as_ref()?));
            let bytes = || keys.iter().zip(&entries).filter_map(weigh).sum::<usize>();
            if entries.len() < keys.len() && bytes() <= max_bytes && self.steps <= last_step {
                entries.clear();
                let read =
                    move |tier: &ReadTier| Ok((self.read_within(&keys, max_bytes, tier)?, self));
                (entries, self) = target.run_large(read).await?;
            }
        }
        Ok(Entries { freshness: self.freshness()?, entries })
    }

    fn read_quickly(
        &mut self,
        keys: &[impl AsRef<str>],
    ) -> Result<Option<Vec<Option<Entry>>>, ApiError> {
        if keys.len() > MAX_QUICK_KEYS {
            return Ok(None);
        }
        let entries = self.read_within(keys, MAX_QUICK_BYTES, &ReadTier::Instant)?;
        Ok(Some(entries).filter(|entries| entries.len() == keys.len()))
    }

    /// Stops early at a key that needs a slower tier, or after the entry that passes `max_bytes` or
    /// the steps of this tier.
    fn read_within(
        &mut self,
        keys: &[impl AsRef<str>],
        max_bytes: usize,
        tier: &ReadTier,
    ) -> Result<Vec<Option<Entry>>, ApiError> {
        let (mut entries, mut bytes) = (Vec::with_capacity(keys.len()), 0);
        let max_steps = self.steps.saturating_add(tier.max_total_steps());
        let stored = keys.iter().map(|key| self.target.stored_form(key.as_ref()));
        let keys = Vec::from_iter(stored.map(|key| (self.target.partition_of(&key), key)));
        for (at, (partition, key)) in keys.iter().enumerate() {
            if at % PREFETCHED_KEYS == 0 {
                self.prefetch(&keys[at..keys.len().min(at + PREFETCHED_KEYS)]);
            }
            let Some(entry) = self.read(*partition, (&**key).into(), tier)? else { break };
            bytes += entry.as_ref().map_or(0, |entry| weight_bytes(key, entry));
            entries.push(entry);
            if bytes > max_bytes || self.steps > max_steps {
                break;
            }
        }
        Ok(entries)
    }

    /// Each key comes with its partition.
    fn prefetch(&self, keys: &[(u32, Cow<str>)]) {
        let mut keys =
            Vec::from_iter(keys.iter().map(|(partition, key)| (*partition, key.as_bytes())));
        keys.sort_unstable_by_key(|(partition, _)| *partition);
        for keys in keys.chunk_by(|one, other| one.0 == other.0) {
            self.state_in(keys[0].0).inspect(|state| state.prefetch(keys.iter().map(|it| it.1)));
        }
    }
}

/// About how much an entry takes, in memory or in an answer.
pub fn weight_bytes(key: &str, entry: &Entry) -> usize {
    const PART_BYTES: usize = 96;
    let part = |value: &String| PART_BYTES + value.len();
    let content = match &entry.content {
        Content::Value(value) => value.len(),
        Content::Windows { windows, .. } => windows.iter().map(|it| part(&it.value)).sum(),
        Content::Merged(merged) => merged.iter().map(|it| part(&it.value)).sum(),
    };
    key.len() + PART_BYTES + content
}

pub fn check_answer_size(bytes: usize) -> Result<(), ApiError> {
    if bytes <= MAX_ANSWER_BYTES {
        return Ok(());
    }
    let limit = Size::of(MAX_ANSWER_BYTES);
    let message = format!("the answer would be larger than {limit}; ask for fewer keys or windows");
    Err(too_large(message))
}
