//! Rotations one step at a time, with the source looking in between, as it may at any moment.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use bumpalo::Bump;
use flate2::write::GzEncoder;

use super::splits::MAX_ORPHANS;
use super::{FileSource, listing};
use crate::format::{Limits, Parser, Unreadable};
use crate::job::{JobFile, SourceSpec};
use crate::log::{Mark, SplitId};
use crate::source::{Drained, Intake, Read, Setup, Source};

const JOB: &str = r#"
name = "logs"
source = { type = "file", path = "app.log", follow = true }
state = [{ name = "lines", key = "line", value = "count(*)" }]
"#;

#[derive(Default)]
struct Lines(Vec<String>);

impl Intake for Lines {
    fn drain(&mut self, parser: &mut Parser) -> Result<Drained, Unreadable> {
        while let Some(record) = parser.next(&Bump::new())? {
            self.0.push(record.original.shown(1024));
        }
        Ok(Drained::Parser)
    }

    fn drain_messages(
        &mut self,
        _: &mut dyn Iterator<Item = crate::format::Message<'_>>,
        _: &mut crate::format::MessageDecoder,
    ) {
        unreachable!("a file has no messages")
    }
}

/// A directory in which `app.log` is followed.
struct Logs {
    directory: tempfile::TempDir,
    marks: BTreeMap<SplitId, Mark>,
    /// `None` while the node is down.
    source: Option<FileSource>,
    frames: usize,
}

impl Logs {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let logs = Self { directory, marks: BTreeMap::new(), source: None, frames: 0 };
        logs.write("job.toml", JOB);
        logs
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn append(&self, name: &str, text: &str) {
        let mut file = File::options().append(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Dates a file to before the job was made.
    fn age(&self, name: &str) {
        File::open(self.path(name)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }

    fn compress(&self, name: &str) {
        let copy = File::create(self.path(&format!("{name}.gz"))).unwrap();
        let mut copy = GzEncoder::new(copy, flate2::Compression::none());
        copy.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
        copy.finish().unwrap();
    }

    fn open(&self) -> FileSource {
        let plan =
            JobFile::load(&self.path("job.toml")).unwrap().check().unwrap().sources.remove(0);
        let SourceSpec::File(settings) = plan.source.clone() else { panic!("it reads files") };
        let limits = Limits { max_key_bytes: 1024, ..Limits::SMALL };
        let setup =
            Setup { plan, limits, marks: self.marks.clone(), created_at: 1000, access: None };
        FileSource::open(setup, settings).unwrap()
    }

    /// The lines that are new, sorted.
    fn read(&mut self) -> Vec<String> {
        let mut source = self.source.take().unwrap_or_else(|| self.open());
        let mut lines = Lines::default();
        for _ in 0..100 {
            match source.read(&mut lines).unwrap() {
                Read::Records { split, cursor, .. } => {
                    self.marks.entry(split).or_default().cursor = cursor;
                    self.frames += 1;
                }
                Read::Idle(pause) if pause > Duration::ZERO => {
                    self.source = Some(source);
                    lines.0.sort();
                    return lines.0;
                }
                _ => {}
            }
        }
        panic!("the source never rests");
    }

    #[track_caller]
    fn assert_nothing_new_also_after_a_restart(&mut self) {
        assert_eq!(self.read(), [""; 0]);
        self.source = None;
        assert_eq!(self.read(), [""; 0]);
    }
}

#[test]
fn generations_that_all_start_with_zeros_are_told_apart() {
    let mut logs = Logs::new();
    let mut writer = File::create(logs.path("app.log")).unwrap();
    writer.write_all("a\n".repeat(200_000).as_bytes()).unwrap();
    assert_eq!(logs.read().len(), 200_000);
    logs.source = None;
    for (copy, line) in [("app.log.2", "b\n"), ("app.log.1", "c\n")] {
        fs::copy(logs.path("app.log"), logs.path(copy)).unwrap();
        writer.set_len(0).unwrap();
        writer.write_all(line.as_bytes()).unwrap();
    }
    assert_eq!(logs.read(), ["b", "c"]);
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_rotated_file_counts_once_while_it_is_compressed() {
    let mut logs = Logs::new();
    logs.write("app.log", "a\n");
    assert_eq!(logs.read(), ["a"]);
    logs.rename("app.log", "app.log.1");
    logs.append("app.log.1", "b\n");
    logs.write("app.log", "c\n");
    assert_eq!(logs.read(), ["b", "c"]);
    logs.compress("app.log.1");
    assert_eq!(logs.read(), [""; 0]);
    logs.remove("app.log.1");
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_file_counts_once_if_it_is_rotated_and_compressed_while_files_are_listed() {
    for is_held in [true, false] {
        let mut logs = Logs::new();
        logs.write("app.log", "a\n");
        assert_eq!(logs.read(), ["a"]);
        let mut source = logs.source.take().filter(|_| is_held).unwrap_or_else(|| logs.open());

        let listed_before = listing::matching(&logs.path("app.log")).unwrap();
        logs.rename("app.log", "app.log.1");
        logs.write("app.log", "b\n");
        logs.compress("app.log.1");
        logs.remove("app.log.1");
        source.start_round_with(listed_before).unwrap();

        logs.source = Some(source);
        assert_eq!(logs.read(), ["b"]);
        logs.assert_nothing_new_also_after_a_restart();
    }
}

#[test]
fn a_copy_that_takes_an_old_name_while_files_are_listed_comes_with_its_original() {
    let logs = Logs::new();
    logs.write("app.log.1.gz", "the generation before");
    let is_rotated = Cell::new(false);
    let files = listing::beside([&*logs.path("app.log")].into_iter(), |_, _| {
        if !is_rotated.replace(true) {
            logs.rename("app.log.1.gz", "app.log.2.gz");
            logs.write("app.log.1", "a\n");
            logs.compress("app.log.1");
        }
        true
    });
    for name in ["app.log.1.gz", "app.log.1"] {
        assert!(files.iter().any(|file| file.path == logs.path(name)), "{name} is not listed");
    }
}

#[test]
fn a_file_that_one_listing_misses_is_not_forgotten() {
    let mut logs = Logs::new();
    logs.write("app.log", "a\n");
    assert_eq!(logs.read(), ["a"]);
    logs.rename("app.log", "app.log.1");
    for generation in 0..MAX_ORPHANS {
        logs.write("app.log", format!("{generation}\n"));
        assert_eq!(logs.read(), [generation.to_string()]);
        logs.remove("app.log");
    }
    logs.source = Some(logs.open());
    assert_eq!(logs.read(), [""; 0]);

    fs::create_dir(logs.path("aside")).unwrap();
    logs.rename("app.log.1", "aside/app.log.1");
    logs.source.as_mut().unwrap().read(&mut Lines::default()).unwrap();
    logs.rename("aside/app.log.1", "app.log.1");
    logs.assert_nothing_new_also_after_a_restart();

    logs.remove("app.log.1");
    let mut source = logs.source.take().unwrap();
    let mut steps = (0..3).map(|_| source.read(&mut Lines::default()).unwrap());
    assert!(steps.any(|step| matches!(step, Read::Forget(_))), "one that stays away is forgotten");
}

#[test]
fn a_compressed_copy_that_lacks_the_last_lines_is_not_new() {
    let mut logs = Logs::new();
    logs.write("app.log", "a\n");
    assert_eq!(logs.read(), ["a"]);
    logs.rename("app.log", "app.log.1");
    logs.compress("app.log.1");
    logs.append("app.log.1", "b\n");
    assert_eq!(logs.read(), ["b"]);
    logs.remove("app.log.1");
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_rotation_from_before_the_job_is_not_read_when_it_is_compressed() {
    let mut logs = Logs::new();
    logs.write("app.log.1", "old\n");
    logs.age("app.log.1");
    logs.write("app.log", "a\n");
    assert_eq!(logs.read(), ["a"]);
    logs.compress("app.log.1");
    assert_eq!(logs.read(), [""; 0]);
    logs.age("app.log.1.gz");
    logs.remove("app.log.1");
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_file_that_is_replaced_by_a_longer_copy_gives_only_what_was_added() {
    let mut logs = Logs::new();
    logs.write("app.log", "a\n");
    assert_eq!(logs.read(), ["a"]);
    logs.write("incoming", "a\nb\n");
    logs.rename("incoming", "app.log");
    assert_eq!(logs.read(), ["b"]);
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_missed_generation_is_read_though_every_one_starts_with_the_same_long_line() {
    let (mut logs, banner) = (Logs::new(), "#".repeat(300));
    logs.write("app.log", format!("{banner}\na\nb\n"));
    assert_eq!(logs.read(), [&banner, "a", "b"]);
    logs.source = None;
    logs.write("app.log.2", format!("{banner}\na\nb\n"));
    logs.write("app.log.1", format!("{banner}\nc\n"));
    logs.write("app.log", format!("{banner}\nd\ne\n"));
    assert_eq!(logs.read(), [&banner, &banner, "c", "d", "e"]);
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_truncated_file_does_not_go_back_to_an_earlier_split() {
    let mut logs = Logs::new();
    for lines in ["a\n", "b\nc\n", "a\n"] {
        logs.write("app.log", lines);
        assert_eq!(logs.read(), lines.lines().collect::<Vec<_>>());
    }
    logs.assert_nothing_new_also_after_a_restart();
}

#[test]
fn a_file_that_cannot_be_read_rests_until_it_changes() {
    let mut logs = Logs::new();
    logs.write("app.log.1", b"PK\x03\x04 an archive\n");
    logs.write("app.log", "a\n");
    assert_eq!(logs.read(), ["a"]);
    let frames = logs.frames;
    logs.append("app.log", "b\n");
    assert_eq!((logs.read(), logs.frames), (vec!["b".to_owned()], frames + 1));
    assert!(logs.source.as_ref().unwrap().condition().unwrap().contains("zip archive"));
    logs.write("app.log.1", "c\n");
    assert_eq!(logs.read(), ["c"]);
    assert_eq!(logs.source.unwrap().condition(), None);
}

#[test]
fn a_file_that_was_written_after_its_copy_and_is_no_longer_is_a_new_generation() {
    let mut logs = Logs::new();
    logs.write("app.log", "same\n");
    assert_eq!(logs.read(), ["same"]);
    logs.write("app.log.1", "same\n");
    let log = File::open(logs.path("app.log")).unwrap();
    let copied = fs::metadata(logs.path("app.log.1")).unwrap().modified().unwrap();
    log.set_modified(copied + Duration::from_secs(1)).unwrap();
    assert_eq!(logs.read(), ["same"]);
    logs.assert_nothing_new_also_after_a_restart();
}

/// A directory of tables by day, which are read once. Their headers are longer than a file's fingerprint.
fn days() -> Logs {
    let logs = Logs::new();
    logs.write("job.toml", JOB.replace(r#""app.log", follow = true"#, r#""*/*/part.csv""#));
    for day in 0..5 {
        fs::create_dir_all(logs.path(&format!("here/{day}"))).unwrap();
        logs.write(
            &format!("here/{day}/part.csv"),
            format!("line,{}\n{day},\n", "wide".repeat(99)),
        );
    }
    logs
}

/// Reads the first two days, with the next two in the log as a division leaves them.
fn begin_divided(logs: &mut Logs) -> FileSource {
    let mut source = logs.open();
    for (split, cursor) in source.splits.cursors.iter().take(4) {
        logs.marks.entry(*split).or_default().cursor = cursor.encode().into();
    }
    while source.owed().len() > 3 {
        if let Read::Records { split, cursor, .. } = source.read(&mut Lines::default()).unwrap() {
            logs.marks.entry(split).or_default().cursor = cursor;
        }
    }
    source
}

#[test]
fn files_that_begin_alike_are_read_once_though_their_inodes_or_directory_change() {
    for directory in ["here", "there"] {
        let mut logs = days();
        begin_divided(&mut logs);
        for name in (0..5).map(|day| format!("here/{day}/part.csv")) {
            fs::copy(logs.path(&name), logs.path("copy")).unwrap();
            logs.rename("copy", &name);
        }
        logs.rename("here", directory);

        let (mut source, mut lines) = (logs.open(), Lines::default());
        assert!(directory == "there" || source.owed().len() == 3, "finished files are not queued");
        while !matches!(source.read(&mut lines).unwrap(), Read::Finished) {}
        assert_eq!(lines.0, ["2,", "3,", "4,"], "{directory}");
    }
}

#[test]
fn a_file_that_goes_unread_during_a_division_is_a_failure() {
    for (day, is_failure) in [(0, false), (2, true), (4, true)] {
        let mut logs = days();
        let owed = logs.open().owed();
        begin_divided(&mut logs);
        logs.remove(&format!("here/{day}/part.csv"));
        assert_eq!(logs.open().take_on(&owed).is_err(), is_failure, "{day}");
    }
}
