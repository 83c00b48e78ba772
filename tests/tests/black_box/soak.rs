//! Posts, reads and a watch go on while the server is killed again and again, and then for as long
//! with no kill, in which a leak would show. `SOAK_SECONDS` says for how long in all, and
//! `SOAK_KILLS` how many kills there are at least.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, fs};

use fastrand::Rng;
use futures_util::TryStreamExt;
use qstate_client::{Change, Scan};
use qstate_tests::{Background, Launch, Server, block_on, eventually, json_lines};
use serde_json::json;

use crate::fixtures::files_under;

/// What it keeps is bounded, though sessions never come again.
const JOB: &str = r#"name = "soak"
partitions = 4
state = [
    { name = "counts", key = "item", value = "count(*)" },
    { name = "sessions", key = "session", value = "count(distinct item)", ttl = "2s" },
    { name = "seconds", key = "item % 100", value = "count(*)", window = { type = "tumbling", size = "1s", retain = "5s" } },
]"#;
const ITEMS: u64 = 20_000;
const BATCH: u64 = 500;

/// Batch after batch goes round the items, so this is an item's count after so many.
fn count_after(batches: u64, item: u64) -> u64 {
    (batches * BATCH + ITEMS - 1 - item) / ITEMS
}

/// Resident bytes, open files, and bytes on disk.
fn usage(server: &mut Server) -> [u64; 3] {
    let (usage, data) = (server.usage(), server.path("data"));
    let sizes = files_under(&data).into_iter().flat_map(|file| fs::metadata(data.join(file)));
    [usage.resident_bytes, usage.open_files, sizes.map(|it| it.len()).sum()]
}

#[test]
fn counts_stay_exact_and_memory_files_and_disk_stay_level() {
    let length = Duration::from_secs(env::var("SOAK_SECONDS").map_or(12, |it| it.parse().unwrap()));
    let mut server =
        Launch::run().job(JOB).flag("--memory", "64MiB").flag("--max-log", "1MiB").start();
    let (client, acknowledged) = (server.client(), Arc::new(AtomicU64::new(0)));
    let counts = client.state::<u64>("soak", "counts");

    let (sender, batches) = (client.clone(), acknowledged.clone());
    let posting = Background::repeat((), move |()| {
        let first = batches.load(SeqCst) * BATCH;
        let events = (first..first + BATCH).map(|n| json!({"item": n % ITEMS, "session": n / 10}));
        block_on(sender.ingest("soak", json_lines(events))).unwrap();
        batches.fetch_add(1, SeqCst);
    });
    let (state, batches) = (counts.clone(), acknowledged.clone());
    let reading = Background::repeat(Rng::with_seed(1), move |random| {
        let (item, before) = (random.u64(..ITEMS), batches.load(SeqCst));
        let count = block_on(state.get(item.to_string())).unwrap().unwrap_or(0);
        let possible = count_after(before, item)..=count_after(batches.load(SeqCst) + 1, item);
        assert!(possible.contains(&count), "item {item} has {count}, and not {possible:?}");
        block_on(state.scan(Scan::all().from(item.to_string()).limit(20))).unwrap();
    });
    let watch = block_on(counts.watch_prefix("19")).unwrap();
    let watching = Background::repeat((watch, BTreeMap::new()), |(watch, shown)| {
        match block_on(watch.try_next()).unwrap().expect("a watch has no end") {
            Change::Entry(entry) => {
                assert!(shown.insert(entry.key, entry.value) <= Some(entry.value))
            }
            change => assert!(!matches!(change, Change::Removed { .. })),
        }
    });

    let (began, mut random, mut kills) = (Instant::now(), Rng::with_seed(2), 0);
    let mut let_ingest_go_on = |most: u64| {
        let goal = acknowledged.load(SeqCst) + random.u64(1..=most);
        eventually("ingest goes on", || acknowledged.load(SeqCst) >= goal);
    };
    let least_kills = env::var("SOAK_KILLS").map_or(1, |it| it.parse().unwrap());
    while began.elapsed() < length / 2 || kills < least_kills {
        // A few runs are long enough for checkpoints, which most must come between.
        let_ingest_go_on(if kills % 20 == 19 { (length.as_secs() / 2).max(1) } else { 6 });
        server.crash_and_recover();
        kills += 1;
    }
    let began = Instant::now();
    let peaks = [1, 2].map(|quarter| {
        let mut peak = usage(&mut server);
        while began.elapsed() < length * quarter / 4 {
            let_ingest_go_on(20);
            peak.iter_mut().zip(usage(&mut server)).for_each(|(peak, now)| *peak = now.max(*peak));
        }
        peak
    });
    let (_, shown) = watching.finish();
    reading.finish();
    posting.finish();

    let batches = acknowledged.load(SeqCst);
    println!(
        "{} events and {kills} kills; peak memory, files and disk in the last two quarters: {peaks:?}",
        batches * BATCH
    );
    let items = Vec::from_iter((0..ITEMS).map(|item| item.to_string()));
    let stored =
        block_on(counts.get_many(&items)).unwrap().into_iter().map(Option::unwrap_or_default);
    assert!(stored.eq((0..ITEMS).map(|item| count_after(batches, item))) && !shown.is_empty());
    assert_eq!(server.job("soak").report().events.received, batches * BATCH);
    for ((earlier, later), slack) in peaks[0].into_iter().zip(peaks[1]).zip([24 << 20, 30, 4 << 20])
    {
        assert!(later <= earlier + earlier / 4 + slack, "something grows: {peaks:?}");
    }
}
