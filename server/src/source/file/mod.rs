//! Reads the files that a path names, each line once: to their end, or with `follow` as they grow,
//! rotate and appear.
//!
//! The source works in rounds. It lists the files, decides which split each is, and then reads each
//! that has changed to its end, one at a time.

mod listing;
mod reader;
mod splits;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use listing::{FileId, Listed};
pub use reader::LocalFile;
use reader::{Cursor, FileStream, Likeness};
use splits::{Round, Splits};

use super::reader::{CHANGED, Reader, Stopped};
use super::{Intake, Read, Setup, Source, SourceError, Split, all_but_last};
use crate::format::Format;
use crate::job::Files;
use crate::log::SplitId;
use crate::time::{self, Millis};

/// How often followed files are looked at.
const POLL: Duration = Duration::from_millis(100);
/// The files read last are kept open, so that lines are not lost when one is deleted or moved far.
const MAX_HELD_FILES: usize = 32;
/// For this long after its last line, since its writer may not have noticed.
const HOLD: Duration = Duration::from_secs(60);
/// How soon a followed file is tried again when the system has refused to read it.
const RETRY: Duration = Duration::from_secs(1);
/// A followed file that has ended in the middle of a record for this long is named in the status.
const UNFINISHED_AFTER: Millis = 5000;

/// What is wrong with a followed file.
struct Problem {
    file: Listed,
    message: String,
    /// `None` if the fault is in the contents, so that only a change can fix it.
    retry_at: Option<Instant>,
}

impl Problem {
    fn is_due(&self) -> bool {
        self.retry_at.is_some_and(|due| due <= Instant::now())
    }
}

struct Held {
    file: Arc<File>,
    listed: Listed,
    since: Instant,
}

pub struct FileSource {
    setup: Setup,
    settings: Files,
    splits: Splits,
    /// The files of the last round, to tell whether anything has changed.
    last_listing: Option<Vec<Listed>>,
    /// Why the last round could not list the files.
    listing_problem: Option<String>,
    queue: VecDeque<Listed>,
    current: Option<(SplitId, Listed, Reader<FileStream>)>,
    held: VecDeque<Held>,
    problems: BTreeMap<FileId, Problem>,
    /// What ends the job, once the records before it are logged.
    failure: Option<SourceError>,
    /// It reads only some of the files.
    is_share: bool,
}

impl FileSource {
    pub fn open(setup: Setup, settings: Files) -> Result<Self, SourceError> {
        let mut splits = Splits::default();
        for (split, mark) in setup.marks.iter().filter(|(split, _)| **split != SplitId::PUSH) {
            let cursor = Cursor::decode(&mark.cursor).map_err(|error| error.to_string())?;
            splits.cursors.insert(*split, cursor);
        }
        let (queue, held, problems) = Default::default();
        let mut source = Self {
            setup,
            settings,
            splits,
            last_listing: None,
            listing_problem: None,
            queue,
            current: None,
            held,
            problems,
            failure: None,
            is_share: false,
        };
        source.start_round()?;
        Ok(source)
    }

    fn start_round(&mut self) -> Result<(), SourceError> {
        let path = &self.settings.path;
        let mut named = listing::matching(path).map_err(|problem| cannot_read(path, problem))?;
        if let Some(access) = &self.setup.access {
            named.retain(|file| {
                self.splits.bound.contains_key(&file.id) || !access.hides(&file.path)
            });
        }
        if named.is_empty() && !self.settings.follow {
            return Err(cannot_read(path, "there is no such file"));
        }
        self.start_round_with(named)
    }

    /// `files` are those that the job's path matched a moment ago.
    fn start_round_with(&mut self, mut files: Vec<Listed>) -> Result<(), SourceError> {
        let named: BTreeSet<_> = files.iter().map(|file| file.id).collect();
        if self.settings.follow {
            files.extend(self.rotated_away(&files));
            // Listing takes time. If a rotation came in the middle, a file would stand under its old
            // name beside its compressed copy, which would then pass for a new generation.
            files.retain(Listed::is_in_place);
            files.extend(self.still_held());
        }
        let mut seen = BTreeSet::new();
        files.retain(|file| seen.insert(file.id));
        if self.last_listing.as_ref() == Some(&files)
            && !self.problems.values().any(Problem::is_due)
        {
            return Ok(());
        }
        if let Some(access) = &self.setup.access {
            // A file that is held open may have left the directory, and was checked before it did.
            let is_held = |file: &&Listed| self.held.iter().any(|held| held.listed.id == file.id);
            let mut unchecked = files.iter().filter(|file| !is_held(file));
            unchecked.try_for_each(|file| access.check_path(&file.path))?;
        }
        self.last_listing = Some(files.clone());
        self.problems.retain(|_, problem| !problem.is_due() && files.contains(&problem.file));
        self.assign(&files, &named)?;

        files.retain(|file| !self.problems.contains_key(&file.id));
        files.retain(|file| {
            let Some(split) = self.splits.bound.get(&file.id) else { return false };
            let read_to_end = self.splits.cursors[split].read_to_end;
            read_to_end.is_none_or(|stamp| self.settings.follow && stamp != file.stamp)
        });
        if self.settings.follow {
            // Lines are taken in the order that they were written, as far as that can be told.
            files.sort_by_key(|file| (file.stamp.modified(), self.splits.bound[&file.id]));
        }
        self.queue = files.into();
        Ok(())
    }

    /// The files that have left the followed names, or may have. Rotation can have happened any
    /// number of times while the node was down.
    fn rotated_away(&self, named: &[Listed]) -> Vec<Listed> {
        let cursors = || self.splits.cursors.values();
        let known = cursors().map(|cursor| Path::new(&cursor.path));
        let followed: BTreeSet<_> = known
            .chain(named.iter().map(|file| &*file.path))
            .chain([&*self.settings.path])
            .collect();
        let inodes: BTreeSet<_> = cursors().map(|cursor| cursor.id.inode).collect();
        listing::beside(followed.iter().copied(), |path, inode| {
            inodes.contains(&inode)
                || listing::originals(path).any(|original| followed.contains(&*original))
        })
    }

    /// Closes the files that have been held long enough, and lists the others.
    fn still_held(&mut self) -> impl Iterator<Item = Listed> {
        self.held.retain(|held| held.since.elapsed() < HOLD);
        (self.held.iter())
            .filter_map(|held| Listed::new(held.listed.path.clone(), &held.file.metadata().ok()?))
    }

    /// Gives each of `files` its split. The job's path matches those that are `named`.
    fn assign(&mut self, files: &[Listed], named: &BTreeSet<FileId>) -> Result<(), SourceError> {
        let is_outdated = Cell::new(false);
        let failures = self.splits.assign(&Round {
            files,
            is_followed: self.settings.follow,
            open: &|file| {
                open(&self.held, file).inspect(|it| is_outdated.update(|was| was || it.is_none()))
            },
            may_be_new: &|file| {
                named.contains(&file.id) || file.stamp.modified() >= self.setup.created_at
            },
            is_backing_off: &|file| self.problems.contains_key(&file.id),
        });
        // A file was renamed after it was listed, so what was left undecided needs another round.
        if is_outdated.get() {
            self.last_listing = None;
            self.splits.passed_over.clear();
        }
        failures.into_iter().try_for_each(|(file, problem)| self.report(&file, problem))
    }

    /// A followed file that cannot be read is passed over, since it may be half written.
    fn report(&mut self, file: &Listed, problem: io::Error) -> Result<(), SourceError> {
        let retry_at = problem.raw_os_error().map(|_| Instant::now() + RETRY);
        let error = cannot_read(&file.path, problem);
        if !self.settings.follow {
            return Err(error);
        }
        self.problems.insert(file.id, Problem { file: file.clone(), message: error.0, retry_at });
        Ok(())
    }

    fn begin(
        &mut self,
        file: &Listed,
    ) -> io::Result<Option<(SplitId, Listed, Reader<FileStream>)>> {
        let Some(opened) = open(&self.held, file)? else { return Ok(None) };
        let split = self.splits.bound[&file.id];
        let cursor = &self.splits.cursors[&split];
        let (contents, Likeness::Same) = FileStream::open(&opened, cursor)? else {
            return Ok(None);
        };
        if self.settings.follow {
            self.held.retain(|held| held.listed.id != file.id);
            self.held.truncate(MAX_HELD_FILES - 1);
            let held = Held { file: opened, listed: file.clone(), since: Instant::now() };
            self.held.push_front(held);
        }
        // A rotated name may have lost its extension, which the job's own path still has.
        let hint = [&file.path, &self.settings.path]
            .into_iter()
            .find_map(|path| Format::of_file(&path.to_string_lossy()));
        let format = self.setup.plan.input.format_for(hint, &self.setup.plan.fields);
        let parser = self.setup.parser(format, cursor.bookmark.clone());
        Ok(Some((split, file.clone(), contents.read_with(parser, self.settings.follow)?)))
    }

    /// Names a file whose last record may be whole, but cannot be told from one that is half written.
    fn unfinished(&self) -> Option<String> {
        let is_idle = self.settings.follow && self.current.is_none() && self.queue.is_empty();
        let files = self.last_listing.as_ref().filter(|_| is_idle)?;
        let written_before = time::now() - UNFINISHED_AFTER;
        let (bookmark, path) = files.iter().find_map(|file| {
            let cursor = self.splits.cursors.get(self.splits.bound.get(&file.id)?)?;
            let is_stuck = cursor.read_to_end == Some(file.stamp)
                && cursor.bookmark.offset < file.stamp.length
                && file.stamp.modified() < written_before
                && file.path_before_compression().is_none();
            is_stuck.then_some((&cursor.bookmark, file.path.display()))
        })?;
        let line = bookmark.lines + 1;
        Some(match bookmark.is_binary() {
            true => format!("waiting for the rest of {path}, from record {line}"),
            false => format!(
                "waiting for the end of line {line} of {path}: a newline, or a closing quote"
            ),
        })
    }

    fn unread(&self) -> impl Iterator<Item = &Listed> {
        self.current.iter().map(|(_, file, _)| file).chain(&self.queue)
    }

    /// Makes the next queued file the current one, and says whether there was one.
    fn advance(&mut self, intake: &mut dyn Intake) -> Result<bool, SourceError> {
        self.current.take_if(|(split, ..)| !intake.wants(*split));
        while self.current.is_none()
            && let Some(file) = self.queue.pop_front()
        {
            if !intake.wants(self.splits.bound[&file.id]) {
                continue;
            }
            match self.begin(&file) {
                Ok(Some(begun)) => self.current = Some(begun),
                Ok(None) if self.settings.follow => self.last_listing = None,
                Ok(None) => return Err(cannot_read(&file.path, CHANGED)),
                Err(problem) => self.report(&file, problem)?,
            }
        }
        Ok(self.current.is_some())
    }
}

impl Source for FileSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        self.failure.take().map_or(Ok(()), Err)?;
        if !self.advance(intake)? && self.settings.follow {
            if let Some(split) = self.splits.forget_one() {
                return Ok(Read::Forget(split));
            }
            self.splits.note_orphans();
            self.listing_problem = self.start_round().err().map(|error| error.0);
            self.advance(intake)?;
        }
        let Some((split, file, mut reader)) = self.current.take() else {
            return Ok(if self.settings.follow { Read::Idle(POLL) } else { Read::Finished });
        };

        let stopped = reader.read(intake);
        let cursor = self.splits.cursors.entry(split).or_default();
        reader.update(cursor);
        cursor.path = file.path.to_string_lossy().into_owned();
        cursor.read_to_end = matches!(stopped, Ok(Stopped::AtEnd)).then_some(file.stamp);
        let (name, encoded) = (cursor.path.clone(), cursor.encode());
        match stopped {
            Ok(Stopped::Midway) => self.current = Some((split, file, reader)),
            Ok(Stopped::AtEnd) => {}
            Ok(Stopped::Truncated) => self.queue.push_front(file),
            Err(problem) => self.failure = self.report(&file, problem).err(),
        }
        Ok(Read::Records { split, name, cursor: encoded.into() })
    }

    /// Followed files can rotate, and must then be judged together.
    fn divisible(&self) -> Vec<Split> {
        let unread = self.unread().filter(|_| !self.settings.follow && self.failure.is_none());
        let split = |file: &Listed| {
            let id = self.splits.bound[&file.id];
            Split {
                id,
                name: file.path.to_string_lossy().into_owned(),
                start: self.splits.cursors[&id].encode().into(),
            }
        };
        all_but_last(unread.map(|file| (file, file.stamp.length))).map(split).collect()
    }

    fn keep_to(&mut self, splits: &[Split]) -> Result<(), SourceError> {
        let is_own = |file: &Listed| {
            splits.iter().any(|it| {
                it.id == self.splits.bound[&file.id] && it.name == file.path.to_string_lossy()
            })
        };
        self.current.take_if(|(_, file, _)| !is_own(file));
        self.queue.retain(is_own);
        self.is_share = true;
        if self.queue.len() + self.current.iter().len() < splits.len() {
            return Err(cannot_read(&self.settings.path, "this node has other files there"));
        }
        Ok(())
    }

    fn owed(&self) -> Vec<PathBuf> {
        self.unread().filter(|_| !self.settings.follow).map(|file| file.path.clone()).collect()
    }

    fn take_on(&self, owed: &[PathBuf]) -> Result<(), SourceError> {
        let finished = self.splits.cursors.values().filter(|it| it.read_to_end.is_some());
        let listed = self.last_listing.iter().flatten().map(|file| &*file.path);
        let had = BTreeSet::from_iter(listed.chain(finished.map(|it| Path::new(&it.path))));
        let lost = owed.iter().find(|path| !had.contains(path.as_path()));
        lost.map_or(Ok(()), |path| Err(cannot_read(path, CHANGED)))
    }

    fn holds_back(&self) -> bool {
        self.is_share || !self.queue.is_empty()
    }

    fn follows_gap(&self, split: SplitId) -> bool {
        let before = SplitId(split.0 - 1);
        before != SplitId::PUSH && self.splits.bound.values().all(|it| *it != before)
    }

    fn work_left(&self) -> u64 {
        let current = self
            .current
            .iter()
            .map(|(_, file, reader)| file.stamp.length.saturating_sub(reader.bookmark().offset));
        self.queue.iter().map(|it| it.stamp.length).chain(current).sum()
    }

    fn has_ended(&self, split: SplitId) -> bool {
        !self.settings.follow
            && self.splits.cursors.get(&split).is_some_and(|cursor| cursor.read_to_end.is_some())
    }

    fn condition(&self) -> Option<String> {
        let waiting = || format!("waiting for {}", self.settings.path.display());
        let of_files = self.problems.values().map(|problem| &problem.message);
        (self.listing_problem.iter().chain(of_files).next().cloned())
            .or_else(|| self.last_listing.as_ref()?.is_empty().then(waiting))
            .or_else(|| self.unfinished())
    }
}

/// The cursor of the same file at its start.
pub fn rewound(cursor: &[u8]) -> Result<bytes::Bytes, SourceError> {
    Ok(Cursor::decode(cursor).map_err(|error| error.to_string())?.rewound().encode().into())
}

/// `None` if the name no longer leads to the file that was listed.
fn open(held: &VecDeque<Held>, listed: &Listed) -> io::Result<Option<Arc<File>>> {
    if let Some(held) = held.iter().find(|held| held.listed.id == listed.id) {
        return Ok(Some(held.file.clone()));
    }
    let file = match File::open(&listed.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let found = Listed::new(listed.path.clone(), &file.metadata()?);
    Ok(found.filter(|found| found.id == listed.id).map(|_| Arc::new(file)))
}

fn cannot_read(path: &Path, problem: impl std::fmt::Display) -> SourceError {
    SourceError(format!("cannot read {}: {problem}", path.display()))
}
