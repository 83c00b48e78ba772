//! A followed log is rotated as logrotate would, while the server runs and while it is down.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use qstate_tests::{Background, Job, Launch, Server, eventually_eq, json_lines};
use serde_json::json;

use super::{append, following};
use crate::encodings::gzip;
use crate::fixtures::{assert_comes_to, clicks_from, clicks_on, count};

/// A job may name the log alone, or its rotated generations too.
const PATHS: [&str; 2] = ["logs/app.log", "logs/app.log*"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Rotation {
    Rename,
    CopyAndTruncate,
    RenameAndCompress,
}

/// An application's log, and what has been written to it.
struct Log {
    path: PathBuf,
    rotation: Rotation,
    /// How many lines each generation has. A line's item is the number of its generation.
    generations: Vec<u64>,
}

impl Log {
    fn new(server: &Server, rotation: Rotation) -> Self {
        Self { path: server.path("logs/app.log"), rotation, generations: vec![0] }
    }

    fn write(&mut self, lines: u64) {
        let generation = self.generations.len() - 1;
        let written = &mut self.generations[generation];
        let events = (*written..*written + lines).map(|n| json!({"item": generation, "n": n}));
        append(&self.path, json_lines(events));
        *written += lines;
    }

    fn rotate(&mut self) {
        let ending = if self.rotation == Rotation::RenameAndCompress { ".gz" } else { "" };
        let rotated = |age: usize, ending| self.path.with_extension(format!("log.{age}{ending}"));
        for age in (1..self.generations.len()).rev() {
            fs::rename(rotated(age, ending), rotated(age + 1, ending)).unwrap();
        }
        let newest = rotated(1, "");
        match self.rotation {
            Rotation::CopyAndTruncate => drop(fs::copy(&self.path, &newest).unwrap()),
            _ => fs::rename(&self.path, &newest).unwrap(),
        }
        File::create(&self.path).unwrap();
        if self.rotation == Rotation::RenameAndCompress {
            fs::write(rotated(1, ending), gzip(fs::read(&newest).unwrap())).unwrap();
            fs::remove_file(newest).unwrap();
        }
        self.generations.push(0);
    }

    /// Adds lines to this generation, rotates, and starts the next.
    fn turn_over(&mut self) {
        self.write(7);
        self.rotate();
        self.write(40);
    }

    /// Asserts that each line has been counted once, and no line twice.
    #[track_caller]
    fn assert_counted(&self, clicks: &Job) {
        let marks = self.catch_up(clicks);
        let counted = (0..self.generations.len()).map(|item| count(clicks, &item.to_string()));
        assert_eq!(counted.collect::<Vec<_>>(), self.generations);
        assert_comes_to(clicks, (self.generations.iter().sum::<u64>() + marks, 0));
    }

    /// Has the job look at its files twice more, so that it has read all that it is going to. This
    /// takes a line each time. Returns how many of those there have been.
    #[track_caller]
    fn catch_up(&self, clicks: &Job) -> u64 {
        let before = count(clicks, "mark");
        for marks in before + 1..=before + 2 {
            append(&self.path, clicks_on(["mark"]));
            eventually_eq(|| count(clicks, "mark"), marks);
        }
        clicks.wait_for("every partition has caught up", |report| report.lag.records == 0);
        before + 2
    }
}

fn assert_exact_through_kills(rotation: Rotation) {
    for path in PATHS {
        println!("following {path}");
        let (mut server, clicks) = following(path);
        let mut log = Log::new(&server, rotation);
        log.write(40);
        log.assert_counted(&clicks);

        println!("rotated while the server runs");
        log.turn_over();
        log.assert_counted(&clicks);

        for rotations in [1, 2] {
            println!("rotated {rotations} times while it is down");
            server.kill();
            (0..rotations).for_each(|_| log.turn_over());
            server.start_again();
            log.assert_counted(&clicks);
        }

        println!("rotated just before a kill");
        log.turn_over();
        server.crash_and_recover();
        log.assert_counted(&clicks);
    }
}

#[test]
fn by_rename() {
    assert_exact_through_kills(Rotation::Rename);
}

#[test]
fn by_copy_and_truncate() {
    assert_exact_through_kills(Rotation::CopyAndTruncate);
}

#[test]
fn by_rename_and_compression() {
    assert_exact_through_kills(Rotation::RenameAndCompress);
}

fn assert_identical_generations_each_count(rotation: Rotation) {
    let lines = clicks_on(["same"]).repeat(100);
    for path in PATHS {
        let (mut server, clicks) = following(path);
        let mut log = Log::new(&server, rotation);
        append(&log.path, &lines);
        eventually_eq(|| count(&clicks, "same"), 100);

        server.kill();
        for _ in 0..2 {
            log.rotate();
            // A copy and its original that agree in every byte and in their time of writing cannot
            // be told from a copy whose original is yet to be truncated.
            let probe = server.path("clock");
            let now =
                || fs::write(&probe, "tick").and_then(|()| probe.metadata()?.modified()).unwrap();
            let rotated_at = now();
            qstate_tests::eventually("the file system's clock to move", || now() > rotated_at);
            append(&log.path, &lines);
        }
        server.start_again();
        // Nor can it once the original has grown, so the marks wait until the files have been seen.
        eventually_eq(|| count(&clicks, "same"), 300);
        log.catch_up(&clicks);
        assert_eq!(count(&clicks, "same"), 300, "following {path}");
    }
}

#[test]
fn identical_generations_by_rename() {
    assert_identical_generations_each_count(Rotation::Rename);
}

#[test]
fn identical_generations_by_copy_and_truncate() {
    assert_identical_generations_each_count(Rotation::CopyAndTruncate);
}

#[test]
fn identical_generations_by_rename_and_compression() {
    assert_identical_generations_each_count(Rotation::RenameAndCompress);
}

#[test]
fn a_generation_is_no_copy_of_a_newer_one_that_has_only_its_header() {
    for path in PATHS {
        let job_file = clicks_from(path) + "follow = true\nformat = 'csv'\n";
        let mut server = Launch::run().file("logs/app.log", "item\na\n").job(&job_file).start();
        let clicks = server.job("clicks");
        let mut log = Log::new(&server, Rotation::Rename);
        assert_comes_to(&clicks, (1, 0));

        server.kill();
        for generation in ["item\nb\n", "item\n"] {
            log.rotate();
            append(&log.path, generation);
        }
        server.start_again();
        eventually_eq(|| count(&clicks, "b"), 1);
        assert_comes_to(&clicks, (2, 0));
    }
}

#[test]
fn a_writer_may_go_on_with_the_renamed_file() {
    let (server, clicks) = following("logs/app.log");
    let mut log = Log::new(&server, Rotation::Rename);
    log.turn_over();
    log.assert_counted(&clicks);

    append(&server.path("logs/app.log.1"), clicks_on(["0"]));
    log.generations[0] += 1;
    log.assert_counted(&clicks);
}

#[test]
fn a_busy_log_is_exact_whenever_the_kills_fall() {
    for rotation in [Rotation::Rename, Rotation::CopyAndTruncate, Rotation::RenameAndCompress] {
        println!("{rotation:?}");
        let (mut server, clicks) = following("logs/app.log*");
        let writer = Background::repeat(Log::new(&server, rotation), |log| {
            // With a bound on the files, however slow the restarts are.
            if log.generations.last() >= Some(&100) && log.generations.len() < 50 {
                log.rotate();
            }
            log.write(5);
            thread::sleep(Duration::from_millis(3));
        });
        for _ in 0..3 {
            let accepted = clicks.report().events.accepted;
            clicks.wait_for("it has read on", |report| report.events.accepted > accepted + 150);
            server.crash_and_recover();
        }
        writer.finish().assert_counted(&clicks);
    }
}
