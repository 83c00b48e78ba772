//! Two replicas apply the same frames. One keeps every key in memory and never saves. The other checkpoints,
//! evicts and crashes all the time, so most of its events are deferred. No reader, sink or stage may tell them apart.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use qstate_proto::wire::{self, At, Content, WindowQuery};
use tempfile::TempDir;

use super::{History, run_seeds, scratch};
use crate::format::{Bookmark, Format, Limits, Parser};
use crate::job::{Edge, JobFile, Plan, Schema, StateId, WriteMode};
use crate::log::{Forwarded, Frame, Head, Origin, Point, Records};
use crate::operator::{Flow, FrameContext, FrameProgress, Operators, Outcomes, StateCounts};
use crate::router::{Batch, StageBatch};
use crate::sink::Message;
use crate::source::Intake;
use crate::state::{
    Change, ReadBudget, ReadRequest, ReadTier, Rollups, Selection, State, apply_additions,
};
use crate::store::{Engine, Order, Reach, Store, keys};
use crate::time::{MINUTE, Millis, Watermarks};

const LIMITS: Limits = Limits::SMALL;
const START: Millis = 1_735_689_600_000;
const KEYS: usize = 60;
const FRAMES: usize = 60;

/// The first is exact, so that any way of merging it gives the same. The last is not written blind.
const VALUES: [&str; 6] = [
    "{ n = 'count(*)', sum = 'sum(money)', first = 'first(k)', last = 'last(whole)' }",
    "'count(*)'",
    "{ sum = 'sum(whole)', mean = 'avg(float)', floats = 'sum(float)', spread = 'stddev(money)' }",
    "{ low = 'min(money)', by = 'max_by(float, money)', n = \"decayed_count('3m')\", any = 'bool_or(money > 9)' }",
    "{ p = 'approx_percentile(float, 0.5)', n = 'approx_count_distinct(whole)', h = 'histogram(money, [2, 5])' }",
    "{ n = 'count(distinct money)', by = 'count_by(money)', recent = 'last_n(float, 3)' }",
];
const SETTINGS: [&str; 8] = [
    "",
    "ttl = '9s'\nsink = { type = 'stdout', every = '3s' }",
    "delete_when = 'money = 0'",
    "window = { type = 'tumbling', size = '5s' }\ndelete_when = 'money = 0 AND float > 0.9'",
    "window = { type = 'tumbling', size = '5s', retain = '20m' }\nttl = '12s'",
    "window = { type = 'tumbling', size = '1m', retain = '2m' }\nsink = { type = 'stdout' }",
    "window = { type = 'sliding', size = '3m', slide = '2m', retain = '1m' }\nsink = { type = 'stdout' }",
    "window = { type = 'sliding', size = '2m', slide = '30s', allowed_lateness = '0s', retain = '3m' }",
];

const RETRACTED: &str =
    "{ sum = 'sum(sum)', low = 'min(sum)', by = 'max_by(key, n)', n = 'count(distinct sum)' }";

fn plan() -> Plan {
    let mut job =
        "name = 'j'\npartitions = 1\ntime = { field = 'at', max_delay = '10s' }\n".to_owned();
    for (index, (settings, value)) in itertools::iproduct!(SETTINGS, VALUES).enumerate() {
        job += &format!("[[state]]\nname = 's{index}'\nkey = 'k'\nvalue = {value}\n{settings}\n");
    }
    let sessions = "window = { type = 'session', gap = '20s', retain = '2m' }";
    for (index, settings) in SETTINGS.into_iter().chain([sessions]).enumerate() {
        job += &format!(
            "[[state]]\nname = 'rows{index}'\nkey = 'k'\nvalue = {{ n = 'count(*)', sum = 'sum(money)' }}\n{settings}\n"
        );
        job += &format!(
            "[[state]]\nname = 'stage{index}'\nfrom = 'rows{index}'\nkey = \"'k' || n % 4\"\nvalue = {RETRACTED}\n"
        );
    }
    JobFile::from_bytes(job.as_bytes()).and_then(|file| file.check()).unwrap()
}

/// A frame is a second by the clock and half a minute of event time. Its last events may overflow a sum.
fn frame(plan: &Plan, number: usize, rng: &mut Rng) -> Frame {
    let mut lines = String::new();
    for index in 0..rng.i64(0..60) {
        let key = if rng.bool() { rng.usize(..2) } else { rng.usize(..KEYS - number / 2) };
        let behind = if rng.u8(..10) == 0 { rng.i64(0..4 * MINUTE) } else { rng.i64(0..5000) };
        let at = START + number as Millis * 30_000 + index * 500 - behind;
        let whole =
            if number > FRAMES * 3 / 4 && rng.bool() { i64::MAX / 2 } else { rng.i64(-9..99) };
        let (money, float) = (f64::from(rng.u8(..40)) / 4.0, rng.f64());
        lines += &format!(
            r#"{{"k":"k{key}","at":{at},"whole":{whole},"money":{money:.2},"float":{float:e}}}"#
        );
        lines.push('\n');
    }
    let mut parser = Parser::new(
        Format::Json,
        &plan.sources[0].input,
        &plan.sources[0].fields,
        LIMITS,
        Bookmark::default(),
    );
    parser.push(lines.as_bytes());
    parser.close();
    let mut batch = Batch::new(plan, 0, LIMITS, Default::default(), Default::default());
    batch.drain(&mut parser).unwrap();
    // The clock is ahead of the events, since no watermark passes it.
    let clock = START + 60 * MINUTE + number as Millis * 1000;
    let head = Head { revision: Schema::new(plan).revision, clock };
    Frame { head, payload: batch.take_records().into(), next_offset: 0 }
}

/// A frame for each stage, of the changes that both replicas must have queued alike.
fn forwarded(plan: &Plan, replicas: [&Replica; 2], head: Head) -> Vec<Frame> {
    let forward = |(stage, edge): (_, Edge)| {
        let [ours, plain] = replicas.map(|it| {
            let (queue, mut changes) = (&it.operators.states()[edge.to].edges[0], Vec::new());
            let mut sent = it.progress.forwarded[edge.to];
            while sent < queue.pending().end {
                sent = queue
                    .read_bytes(sent, u64::MAX, |change| {
                        changes.push(change.to_vec());
                        Ok(())
                    })
                    .unwrap();
            }
            changes
        });
        assert!(ours == plain, "the changes of {} differ", plan.states[edge.from].name);
        let mut batch = StageBatch::new(plan, stage, edge, LIMITS);
        for change in &plain {
            batch.take_row(Change::decode(change).unwrap()).inspect(|it| batch.fold(it));
        }
        let offsets = vec![replicas[1].operators.states()[edge.to].edges[0].pending().end];
        let origin = Origin::Forwarded(Forwarded {
            state: edge.to,
            edge: 0,
            offsets,
            watermark: Millis::MIN,
        });
        Frame { head, payload: Records { origin, ..batch.into_records() }.into(), next_offset: 0 }
    };
    plan.stages.iter().zip(plan.edges()).map(forward).collect()
}

/// What a ledger would keep.
#[derive(Clone)]
struct Progress {
    frames: usize,
    watermarks: Watermarks,
    counts: Vec<StateCounts>,
    /// By state index: how far its edge has been forwarded.
    forwarded: Vec<u64>,
}

struct Replica<'p> {
    plan: &'p Plan,
    operators: Operators,
    progress: Progress,
    saved: Progress,
    store: Store,
    _directory: TempDir,
}

fn open(plan: &Plan, progress: &Progress, store: &Store) -> Operators {
    let ids = Vec::from_iter((0..plan.states.len() as u32).map(StateId));
    Operators::restore(
        &plan.states,
        &ids,
        &vec![progress.watermarks.moment; ids.len()],
        &store.snapshot(),
    )
    .unwrap()
}

impl<'p> Replica<'p> {
    fn new(plan: &'p Plan) -> Self {
        let (directory, counts) = (scratch(), vec![StateCounts::default(); plan.states.len()]);
        let store =
            Store::create(&Engine::new(1 << 20, 1, apply_additions), &directory.path().join("p"))
                .unwrap();
        let progress = Progress {
            frames: 0,
            watermarks: Watermarks::default(),
            forwarded: vec![0; counts.len()],
            counts,
        };
        Self {
            plan,
            operators: open(plan, &progress, &store),
            saved: progress.clone(),
            progress,
            store,
            _directory: directory,
        }
    }

    fn catch_up(&mut self, log: &[Frame]) {
        let (Progress { frames, watermarks, counts, forwarded }, rule) =
            (&mut self.progress, self.plan.watermark_rule(0));
        for frame in &log[*frames..] {
            if let Some(Records { origin: Origin::Forwarded(it), .. }) = frame.records() {
                forwarded[it.state] = it.offsets[0];
            }
            let horizons = vec![watermarks.horizon(rule, &frame.report(0)); counts.len()];
            let context = FrameContext {
                is_version_1: false,
                start: Point::after(*frames as u64),
                start_clock: watermarks.moment.clock,
                first_new_record: 0,
            };
            let (mut within, mut outcomes) =
                (FrameProgress::default(), Outcomes::new(counts.len()));
            let sections = || frame.records().unwrap().sections(0);
            while self
                .operators
                .apply(sections(), &context, &horizons, &mut within, &mut outcomes)
                .unwrap()
                != Flow::Done
            {}
            self.operators.report_changes(&Vec::from_iter(counts.iter().map(|_| Arc::default())));
            counts.iter_mut().zip(outcomes.counts).for_each(|(counts, more)| counts.add(more));
            watermarks.advance(rule, &frame.report(0));
            *frames += 1;
            self.operators.warm_further(500, true).unwrap();
        }
    }

    fn checkpoint(&mut self) {
        self.store.checkpoint(|writer| self.operators.save(writer)).unwrap();
        self.operators.saved(&self.store.snapshot()).unwrap();
        self.saved = self.progress.clone();
    }

    /// The keys and windows in the store, so that none is left behind unseen.
    fn stored_entries(&mut self) -> Vec<Vec<u8>> {
        self.checkpoint();
        let mut found = Vec::new();
        for entries in
            (0..self.plan.states.len() as u32).map(|id| keys::Keyspace::entries(StateId(id)))
        {
            let range = entries.prefix()..&keys::after_prefix(entries.prefix())[..];
            let note = |key: &[u8], _: &[u8]| {
                found.push(key.to_vec());
                Ok(ControlFlow::Continue(()))
            };
            self.store.snapshot().scan(range, Order::Ascending, Reach::Disk, note).unwrap();
        }
        found
    }
}

fn read(state: &State, key: &str, windows: Option<&WindowQuery>) -> Option<wire::Entry> {
    let budget = &ReadBudget::new(&ReadTier::Unbounded);
    let request = ReadRequest { key: key.into(), windows, selection: Selection::WHOLE, budget };
    state.read(request, || START + FRAMES as Millis * 30_000).unwrap().entry
}

fn output(state: &State) -> Vec<Message> {
    let mut messages = Vec::new();
    for outbox in &state.outboxes {
        let mut offset = 0;
        while let next = outbox.read(offset, u64::MAX, &mut messages).unwrap()
            && next > offset
        {
            offset = next;
        }
    }
    messages
}

/// Spans are read through a cache on `ours` alone, and are also held to a plain merge of their windows.
fn compare(ours: &State, plain: &State, key: &str, is_exact: bool) {
    let name = &plain.plan.name;
    assert_eq!(read(ours, key, None), read(plain, key, None), "{key} of {name}");
    if plain.plan.aligned().is_some_and(|it| it.tumbles()) {
        let spans =
            WindowQuery::Trailing { spans: vec![MINUTE, 7 * MINUTE, 19 * MINUTE], at: At::Latest };
        let found = read(ours, key, Some(&spans));
        assert_eq!(found, read(plain, key, Some(&spans)), "spans of {key} of {name}");
        let Some(Content::Merged(spans)) = found.map(|it| it.content).filter(|_| is_exact) else {
            return;
        };
        for span in spans {
            let (from, to) = span.covers.unzip();
            let merged = read(plain, key, Some(&WindowQuery::Merge { from, to })).unwrap().content;
            assert!(
                matches!(&merged, Content::Merged(it) if it[0].value == span.value),
                "{merged:?} is not {span:?}"
            );
        }
    }
}

fn run(seed: u64) -> History {
    let (plan, mut rng, mut history) = (plan(), Rng::with_seed(seed), History::new());
    for (state, value) in
        plan.states[..SETTINGS.len() * VALUES.len()].iter().zip((1..=VALUES.len()).cycle())
    {
        assert_eq!(state.write_mode() == WriteMode::Blind, value < VALUES.len());
    }
    let (mut ours, mut plain, mut log) = (Replica::new(&plan), Replica::new(&plan), Vec::new());
    let mut note = |what| *history.entry(what).or_insert(0) += 1;
    let rollups = Rollups::new(1 << 20);
    for number in 0..FRAMES {
        log.push(frame(&plan, number, &mut rng));
        [&mut ours, &mut plain].into_iter().for_each(|it| it.catch_up(&log));
        if rng.bool() {
            log.extend(forwarded(&plan, [&ours, &plain], log[log.len() - 1].head));
            [&mut ours, &mut plain].into_iter().for_each(|it| it.catch_up(&log));
        }
        match rng.u8(..12) {
            0 => {
                ours.progress = ours.saved.clone();
                ours.operators = open(&plan, &ours.progress, &ours.store);
                ours.operators.begin_warming(if rng.bool() { usize::MAX } else { 0 });
                ours.catch_up(&log);
                note("crash");
            }
            1..=4 => {
                ours.checkpoint();
                ours.operators.evict();
                note("eviction");
            }
            5..=6 => ours.checkpoint(),
            _ => _ = ours.operators.warm_further(rng.usize(..4000), false).unwrap(),
        }
        for (index, (ours, plain)) in
            ours.operators.states().iter().zip(plain.operators.states()).enumerate()
        {
            ours.rollups.attach(&rollups);
            let keys = if number + 1 == FRAMES {
                Vec::from_iter(0..KEYS)
            } else {
                vec![0, rng.usize(..KEYS)]
            };
            keys.iter().for_each(|key| {
                compare(
                    ours,
                    &plain,
                    &format!("k{key}"),
                    index % VALUES.len() == 0 && !plain.plan.has_followers,
                )
            });
            (ours.usage.hot_misses.load(Relaxed) > 0).then(|| note("cold key"));
            assert_eq!(plain.usage.hot_misses.load(Relaxed), 0);
        }
        assert_eq!(ours.progress.counts, plain.progress.counts);
    }
    for (ours, plain) in ours.operators.states().iter().zip(plain.operators.states()) {
        assert!(output(ours) == output(&plain), "the output of {} differs", plain.plan.name);
        (!output(ours).is_empty()).then(|| note("output"));
    }
    plain.progress.counts.iter().any(|it| it.rejected > 0).then(|| note("overflow"));
    plain.progress.counts.iter().any(|it| it.late > 0).then(|| note("late event"));
    assert!(ours.stored_entries() == plain.stored_entries(), "the stores have different keys");
    history
}

#[test]
fn every_seed_gives_what_a_state_in_memory_gives() {
    run_seeds(4, 6, run);
}
