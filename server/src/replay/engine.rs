//! A job's operators and stages on one thread, with one partition and no log. Its clock is the events' own time.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use bumpalo::Bump;
use futures_util::FutureExt;

use super::ReplayError;
use super::events::{BEFORE_ALL, Entry, Rejects};
use crate::binary::Corrupt;
use crate::format::{Format, Limits, Original, Record};
use crate::job::{LabelRead, Lookup, Plan, SourcePlan, StateId, Takes};
use crate::log::{Ended, Event, EventWriter, Events, Failure, Origin, Payload, Point};
use crate::operator::{Flow, FrameContext, FrameProgress, Operators, Outcomes};
use crate::router::{Batch, Blocked, Entries, Found, Lookups, Unavailable};
use crate::runtime::{Answer, Ask, EdgeReader, Outlet, Windows, forward, value_of};
use crate::state::{State, apply_additions};
use crate::store::{self, ReadError, Store};
use crate::text::Invalid;
use crate::time::{Horizon, Millis, Moment};

/// Events are applied once there are this many bytes of them, if no label comes first.
const PENDING_BYTES: usize = 64 << 10;

pub struct Engine<'p> {
    partition: Partition<'p>,
    /// By state index: the events that are yet to be applied.
    pending: Vec<EventWriter>,
    pending_bytes: usize,
    /// The time of the last of them.
    latest: Millis,
    /// Some state has a `ttl`, so the clock must be right at each event.
    needs_clock: bool,
    /// By source.
    batches: Vec<Batch<'p>>,
    /// In the order that they are forwarded.
    readers: Vec<EdgeReader<'p>>,
    arena: Bump,
}

struct Partition<'p> {
    plan: &'p Plan,
    operators: Operators,
    states: Arc<States>,
    store: Store,
    hot_bytes: usize,
    /// By state index.
    horizons: Vec<Horizon>,
    outcomes: Outcomes,
    rejects: Rejects,
    frames: u64,
}

/// What lookups read.
struct States {
    all: Vec<Arc<State>>,
    now: AtomicI64,
}

impl<'p> Engine<'p> {
    pub fn open(
        plan: &'p Plan,
        limits: Limits,
        memory_bytes: usize,
        directory: &Path,
    ) -> Result<Self, ReplayError> {
        let store =
            Store::create(&store::Engine::new(memory_bytes / 8, 1, apply_additions), directory)
                .map_err(ReadError::from)?;
        let (count, moment) =
            (plan.states.len(), Moment { clock: BEFORE_ALL, ..Moment::default() });
        let ids = Vec::from_iter((0..count as u32).map(StateId));
        let operators =
            Operators::restore(&plan.states, &ids, &vec![moment; count], &store.snapshot())?;
        let states = Arc::new(States { all: operators.states(), now: AtomicI64::new(BEFORE_ALL) });
        let lookups: Arc<dyn Lookups> = Arc::new(states.clone());
        let batch = |stream| {
            Batch::alone(plan, stream, limits).with_lookups(Some(lookups.clone()), |_| false)
        };
        let mut readers =
            Vec::from_iter(plan.edges().map(|edge| EdgeReader::new(plan, edge, limits)));
        readers.sort_by_key(|it| (it.stage.depth, std::cmp::Reverse(it.edge.number)));
        let (horizons, outcomes) =
            (vec![Horizon::still(moment, moment); count], Outcomes::new(count));
        Ok(Self {
            partition: Partition {
                plan,
                operators,
                states,
                store,
                hot_bytes: memory_bytes / 2,
                horizons,
                outcomes,
                rejects: Rejects::default(),
                frames: 0,
            },
            pending: vec![EventWriter::new(true); count],
            pending_bytes: 0,
            latest: BEFORE_ALL,
            needs_clock: plan.states.iter().any(|it| it.ttl.is_some() && it.aggregates().is_some()),
            batches: (0..plan.sources.len()).map(batch).collect(),
            readers,
            arena: Bump::new(),
        })
    }

    /// Takes the next [`Entry`], which is of `time`.
    #[inline]
    pub fn add(&mut self, time: Millis, entry: &[u8]) -> Result<(), ReplayError> {
        if self.pending_bytes >= PENDING_BYTES || (self.needs_clock && time > self.latest) {
            self.advance(self.latest)?;
        }
        let arena = std::mem::take(&mut self.arena);
        match Entry::decode(entry, &arena)? {
            Entry::Event(state, event) => self.push(state, event, time),
            Entry::Record { stream, line, slots } => {
                self.advance(time)?;
                let source = &self.partition.plan.sources[stream];
                let record = Record {
                    line,
                    original: Original::Row(&source.fields, arena.alloc_slice_copy(slots)),
                    format: Format::Json,
                    slots: Ok(Some(slots)),
                };
                let records = self.batches[stream]
                    .route_one(record, &arena)
                    .map_err(|it| Invalid::from(it.0))?;
                self.partition.rejects.take_from(&records);
                for (state, mut events) in records.sections(0) {
                    while let Some(event) = events.next()? {
                        self.push(state, event, time);
                    }
                }
            }
        }
        self.arena = arena;
        self.arena.reset();
        Ok(())
    }

    #[inline]
    fn push(&mut self, state: usize, event: Event, time: Millis) {
        self.pending_bytes +=
            self.pending[state].push(Event { record: 0, time, high: Millis::MIN, ..event });
        self.latest = time;
    }

    /// Applies the pending events, moves on to `time`, and takes all that follows through the stages.
    pub fn advance(&mut self, time: Millis) -> Result<(), ReplayError> {
        let Self { partition, pending, readers, latest, .. } = self;
        if self.pending_bytes == 0 && time <= partition.states.now.load(Relaxed) {
            return Ok(());
        }
        partition.states.now.store(time, Relaxed);
        for (state, horizon) in partition.plan.states.iter().zip(&mut partition.horizons) {
            let rules = state
                .streams
                .iter()
                .filter_map(|it| partition.plan.sources.get(*it)?.watermark_rule());
            let delay = rules.map(|it| it.max_delay).max().filter(|_| state.takes != Takes::Edits);
            let before = Moment {
                clock: horizon.after.clock.max(*latest),
                latest: *latest,
                ..horizon.after
            };
            *horizon = Horizon::still(
                before,
                Moment {
                    clock: time,
                    watermark: delay.map_or(before.watermark, |it| time - it),
                    ..before
                },
            );
        }
        partition.apply(|| pending.iter().map(EventWriter::events).enumerate())?;
        pending.iter_mut().for_each(EventWriter::clear);
        self.pending_bytes = 0;
        for reader in readers {
            let (plan, edge) = (partition.plan, reader.edge);
            let end = partition.states.all[edge.to].edges[edge.number].pending().end;
            let forwarded =
                forward(reader, &[end], partition).now_or_never().expect("its outlet never waits");
            forwarded.map_err(|why| Invalid::from(why.to_string()))?;
            if edge.number == 0 {
                let (from, shown) =
                    (&plan.states[edge.from], partition.horizons[edge.from].after.watermark);
                partition.horizons[edge.to].after.watermark =
                    from.windowing.as_ref().map_or(shown, |it| it.open_from(shown));
            }
        }
        Ok(())
    }

    /// As JSON, if the key has one.
    pub fn value(&self, read: &LabelRead, key: &str) -> Result<Option<String>, ReplayError> {
        Ok(self.partition.states.value(read.state, key, &read.windows)?.map_err(Invalid::from)?)
    }

    pub fn remarks(&mut self) -> Vec<String> {
        let Partition { outcomes, rejects, .. } = &mut self.partition;
        rejects.count += outcomes.counts.iter().map(|it| it.rejected + it.late).sum::<u64>();
        outcomes
            .refused
            .iter()
            .for_each(|it| rejects.note(|| format!("key '{}': {}", it.event.key, it.reason)));
        rejects.remarks("events or rows were not counted")
    }
}

impl Partition<'_> {
    fn apply<'f, I: Iterator<Item = (usize, Events<'f>)>>(
        &mut self,
        sections: impl Fn() -> I,
    ) -> Result<(), ReadError> {
        let frame = FrameContext {
            is_version_1: false,
            start: Point::after(self.frames),
            start_clock: BEFORE_ALL,
            first_new_record: 0,
        };
        let mut progress = FrameProgress::default();
        loop {
            let flow = self.operators.apply(
                sections(),
                &frame,
                &self.horizons,
                &mut progress,
                &mut self.outcomes,
            )?;
            if self.operators.memory_bytes() > self.hot_bytes {
                self.store.checkpoint(|writer| self.operators.save(writer))?;
                self.operators.saved(&self.store.snapshot())?;
                self.operators.evict();
            }
            if flow == Flow::Done {
                self.frames += 1;
                self.horizons.iter_mut().for_each(|it| *it = Horizon::still(it.after, it.after));
                return Ok(());
            }
        }
    }
}

fn failed(why: impl ToString) -> Blocked {
    Ended::Failed(Failure::new(why)).into()
}

impl Outlet for Partition<'_> {
    fn partitions(&self) -> u32 {
        1
    }

    async fn fetch(
        &self,
        state: usize,
        asks: &[(u32, Ask)],
        _: bool,
    ) -> Result<Vec<Option<Answer>>, Blocked> {
        asks.iter()
            .map(|(_, ask)| {
                ask.answer(&self.states.all[state], &Windows::default()).map(Some).map_err(failed)
            })
            .collect()
    }

    async fn append(&mut self, payload: Payload) -> Result<(), Blocked> {
        if let Payload::Records(records) = payload
            && let Origin::Forwarded(it) = &records.origin
        {
            self.rejects.take_from(&records);
            self.apply(|| records.sections(0)).map_err(failed)?;
            self.states.all[it.state].edges[it.edge].delivered(it.offsets[0]);
        }
        Ok(())
    }

    async fn all_applied(&self) -> Result<(), Blocked> {
        Ok(())
    }

    fn damaged(&self, corrupt: Corrupt) -> Blocked {
        failed(corrupt)
    }
}

impl States {
    fn value(&self, state: usize, key: &str, windows: &Windows) -> Result<Found, ReadError> {
        let state = &self.all[state];
        let key = if state.plan.ignore_case { qstate_proto::fold_case(key) } else { key.into() };
        value_of(state, &key, windows, || self.now.load(Relaxed))
    }
}

impl Lookups for Arc<States> {
    fn open(
        &self,
        _: (&Plan, &SourcePlan),
        lookup: &Lookup,
    ) -> Result<Box<dyn Entries>, Unavailable> {
        let state = self
            .all
            .iter()
            .position(|it| it.plan.name == lookup.state.text)
            .expect("the job has been checked");
        let windows = lookup.check(&self.all[state].plan).map_err(|it| Unavailable(it.0))?;
        Ok(Box::new(OpenState { states: self.clone(), state, windows }))
    }
}

struct OpenState {
    states: Arc<States>,
    state: usize,
    windows: Windows,
}

impl Entries for OpenState {
    fn are_local(&self) -> bool {
        true
    }

    fn are_rows(&self) -> bool {
        self.states.all[self.state].plan.is_table()
    }

    fn prefetch(&self, _: &[&str]) {}

    fn get(&self, key: &str) -> Result<Found, Unavailable> {
        self.states.value(self.state, key, &self.windows).map_err(|it| Unavailable(it.to_string()))
    }

    fn get_all(&self, keys: &[String]) -> Result<Vec<Found>, Unavailable> {
        keys.iter().map(|key| self.get(key)).collect()
    }
}
