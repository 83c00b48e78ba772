//! Seeded simulations of the real engine under faults, checked against a model.
//!
//! Each runs on one thread, with clocks of its own. So a seed always does the same, and
//! `SIMULATION_SEEDS=17..18` replays one that fails.

mod cluster;
mod model;
mod one_machine;
pub mod services;
mod write_modes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::thread;

use parking_lot::Mutex;
use tempfile::TempDir;

/// How often each kind of thing has happened.
type History = BTreeMap<&'static str, u64>;

/// Runs the first `count` seeds, or those of `SIMULATION_SEEDS`, on all cores. In as many, `kinds` of things must happen.
fn run_seeds(count: u64, kinds: usize, run: impl Fn(u64) -> History + Sync) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| format!("0..{count}"));
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is like 0..200");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let (left, all) = (Mutex::new(seeds.clone()), Mutex::new(History::new()));
    let next = || left.lock().next();
    let work = || {
        while let Some(seed) = next() {
            let history =
                panic::catch_unwind(AssertUnwindSafe(|| run(seed))).unwrap_or_else(|_| {
                    *left.lock() = Range::default();
                    panic!("replay it with SIMULATION_SEEDS={seed}..{}", seed + 1)
                });
            history
                .into_iter()
                .for_each(|(what, times)| *all.lock().entry(what).or_insert(0) += times);
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    let all = all.into_inner();
    println!("{all:#?}");
    let is_short = seeds.end - seeds.start < count;
    assert!(is_short || all.len() == kinds, "some kind of trouble never came up");
}

/// In memory if that can be had. Syncs are simulated or beside the point, so real ones would only take time.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}
