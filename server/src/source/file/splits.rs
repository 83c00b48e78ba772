//! Decides which split each file is: one that is known, a new one, or none because it is a copy.
//!
//! Contents decide, so a split survives rotation, compression and a move to another machine. Inodes
//! and names only choose between splits whose contents fit alike.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::listing::{FileId, Listed};
use super::reader::{self, Cursor, FileStream, Likeness};
use crate::log::SplitId;
use crate::source::reader::CHANGED;

/// How many splits whose files are gone are remembered, in case those come back.
pub const MAX_ORPHANS: usize = 256;

#[derive(Default)]
pub struct Splits {
    pub cursors: BTreeMap<SplitId, Cursor>,
    /// The split of each file that is present. A split that has no file is an orphan.
    pub bound: BTreeMap<FileId, SplitId>,
    /// The files that were given no split. That stands until they change or a split changes its file.
    pub passed_over: BTreeSet<Listed>,
    /// The orphans from before the last listing.
    earlier_orphans: BTreeSet<SplitId>,
}

/// One listing, and how to treat it.
pub struct Round<'r> {
    pub files: &'r [Listed],
    pub is_followed: bool,
    pub open: Open<'r>,
    /// Whether a file that continues no split is to be read.
    pub may_be_new: &'r dyn Fn(&Listed) -> bool,
    /// Whether a file is to be left as it is, since it could not be read a moment ago.
    pub is_backing_off: &'r dyn Fn(&Listed) -> bool,
}

/// Opens a listed file. `None` if its name has passed to another file, which the next listing shows.
pub type Open<'o> = &'o dyn Fn(&Listed) -> io::Result<Option<Arc<File>>>;

impl Splits {
    fn orphans(&self) -> Vec<SplitId> {
        let bound: BTreeSet<_> = self.bound.values().collect();
        self.cursors.keys().rev().filter(|split| !bound.contains(split)).copied().collect()
    }

    /// Gives each file its split, and returns the files for which that failed.
    pub fn assign(&mut self, round: &Round) -> Vec<(Listed, io::Error)> {
        self.release(round);
        let present: BTreeSet<_> = round.files.iter().collect();
        self.passed_over.retain(|file| present.contains(file));
        let mut unbound: Vec<_> = round.files.iter().collect();
        unbound.retain(|file| {
            !self.bound.contains_key(&file.id)
                && file.stamp.length > 0
                && !file.is_deleted
                && !self.passed_over.contains(file)
                && !(round.is_backing_off)(file)
        });

        // Each stage sees every file that the ones before it have not settled.
        let mut failures = Vec::new();
        let mut stage = |files: &mut Vec<&Listed>, settle: &mut dyn FnMut(&Listed) -> _| {
            files.retain(|file| {
                !Result::unwrap_or_else(settle(file), |error| {
                    failures.push(((*file).clone(), error));
                    true
                })
            });
        };
        // A file that was truncated has been several splits, and can only be the last of them.
        let last_split: BTreeMap<_, _> =
            self.cursors.iter().map(|(split, cursor)| (cursor.id, *split)).collect();
        stage(&mut unbound, &mut |file| {
            last_split.get(&file.id).map_or(Ok(false), |split| self.reclaim(file, *split, round))
        });
        if round.is_followed {
            // Of files that fit an orphan alike, the one that was rotated last continues it.
            unbound.sort_by_key(|file| Reverse((file.is_rotated(), file.stamp)));
        } else {
            // Another machine may have other inodes for the same files.
            let named = |split| (PathBuf::from(&self.cursors[&split].path), split);
            let by_path = BTreeMap::from_iter(self.orphans().into_iter().rev().map(named));
            stage(&mut unbound, &mut |file| {
                by_path
                    .get(&file.path)
                    .map_or(Ok(false), |split| self.rejoin(file, *split, round.open))
            });
        }
        let mut vacant = self.orphans();
        let deleted = round.files.iter().filter(|file| file.is_deleted);
        vacant.extend(deleted.filter_map(|file| self.bound.get(&file.id)));
        stage(&mut unbound, &mut |file| self.adopt(file, &mut vacant, round.open));
        if round.is_followed {
            // An original must have its split before its copy is judged.
            unbound.sort_by_key(|file| (file.is_rotated(), file.stamp.modified(), &file.path));
        }
        stage(&mut unbound, &mut |file| {
            let has_name = |split| Path::new(&self.cursors[split].path) == file.path;
            if !round.is_followed && vacant.iter().any(has_name) {
                return Err(io::Error::other(CHANGED));
            }
            if !(round.may_be_new)(file) || round.is_followed && self.is_copy(file, round)? {
                self.passed_over.insert(file.clone());
            } else {
                self.add(file, round.open)?;
            }
            Ok(true)
        });
        failures
    }

    /// Makes an orphan of each split whose file is gone, or has lost what the split has read.
    fn release(&mut self, round: &Round) {
        let files: BTreeMap<_, _> = round.files.iter().map(|file| (file.id, file)).collect();
        let before = self.bound.len();
        self.bound.retain(|id, split| {
            let Some(file) = files.get(id) else { return false };
            let compare = || likeness(file, &self.cursors[split], round.open);
            (round.is_backing_off)(file)
                || !matches!(compare(), Ok(Some(Likeness::Shorter | Likeness::Different)))
        });
        // The split of a deleted file may pass to another file.
        let is_leaving = |file: &Listed| file.is_deleted && self.bound.contains_key(&file.id);
        if self.bound.len() < before || round.files.iter().any(is_leaving) {
            self.passed_over.clear();
        }
    }

    /// Gives an orphan its own file back if that still fits, and says whether the file is settled.
    fn reclaim(&mut self, file: &Listed, split: SplitId, round: &Round) -> io::Result<bool> {
        let likeness = likeness(file, &self.cursors[&split], round.open)?;
        if likeness == Some(Likeness::Same) {
            self.bound.insert(file.id, split);
        }
        Ok(matches!(likeness, Some(Likeness::Same) | None))
    }

    /// Gives an orphan the file that has its path if that fits, and says whether it does.
    fn rejoin(&mut self, file: &Listed, split: SplitId, open: Open) -> io::Result<bool> {
        let cursor = &self.cursors[&split];
        if compare_contents(file, cursor, open)? != Some(Likeness::Same) {
            return Ok(false);
        }
        let is_read = cursor.read_to_end.is_some_and(|it| it.length == file.stamp.length);
        self.bind(file, split);
        self.cursors.entry(split).or_default().read_to_end = is_read.then_some(file.stamp);
        Ok(true)
    }

    /// Binds `file` to the one of the `vacant` splits that it continues, and says whether there is one.
    fn adopt(&mut self, file: &Listed, vacant: &mut Vec<SplitId>, open: Open) -> io::Result<bool> {
        let path = |split: &SplitId| Path::new(&self.cursors[split].path);
        // Only the newest split of a name can still be at that name.
        let is_outdated = |split: &SplitId| {
            path(split) == file.path
                && self.cursors.range(split..).skip(1).any(|(later, _)| path(later) == file.path)
        };
        let mut candidates: Vec<_> = vacant.iter().copied().filter(|it| !is_outdated(it)).collect();
        candidates.sort_by_key(|it| {
            // A split that is yet to be read fits every file with its header, and so says least.
            let is_unread = self.cursors[it].bookmark.offset == 0;
            (
                path(it) != file.path,
                is_unread,
                path(it).file_name() != file.path.file_name(),
                Reverse(*it),
            )
        });
        for split in candidates {
            if compare_contents(file, &self.cursors[&split], open)? == Some(Likeness::Same) {
                vacant.retain(|other| *other != split);
                self.bound.retain(|_, other| *other != split);
                self.bind(file, split);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `file` is a copy, made to be compressed or ahead of a truncation, and has no line that
    /// is not read elsewhere.
    fn is_copy(&self, file: &Listed, round: &Round) -> io::Result<bool> {
        if !file.is_rotated() {
            return Ok(false);
        }
        let likeness = |file, cursor| compare_contents(file, cursor, round.open);
        for original in round.files.iter().filter(|other| file.may_be_copy_of(other)) {
            let (Some(whole), Some(copy)) = ((round.open)(original)?, (round.open)(file)?) else {
                return Ok(true);
            };
            if reader::starts_with(&whole, &copy)? {
                return Ok(true);
            }
            // Once the original is truncated, only its cursor knows what it held.
            for cursor in self.cursors.values().filter(|cursor| cursor.id == original.id) {
                if likeness(original, cursor)? != Some(Likeness::Same)
                    && likeness(file, cursor)? != Some(Likeness::Different)
                {
                    return Ok(true);
                }
            }
        }
        // The original may have been written to and read after it was copied, and then deleted.
        let is_named = |id| round.files.iter().any(|other| other.id == id && !other.is_deleted);
        for cursor in self.cursors.values() {
            if cursor.read_to_end.is_some_and(|read| file.stamp.modified() <= read.modified())
                && !is_named(cursor.id)
                && likeness(file, cursor)? == Some(Likeness::Shorter)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Starts a new split with `file`.
    fn add(&mut self, file: &Listed, open: Open) -> io::Result<()> {
        let Some(opened) = open(file)? else { return Ok(()) };
        let split =
            SplitId(self.cursors.keys().next_back().map_or(SplitId::PUSH.0, |last| last.0) + 1);
        self.cursors.insert(split, FileStream::open(&opened, &Cursor::default())?.0.first_cursor());
        self.bind(file, split);
        Ok(())
    }

    fn bind(&mut self, file: &Listed, split: SplitId) {
        self.bound.insert(file.id, split);
        self.cursors.entry(split).and_modify(|cursor| {
            (cursor.id, cursor.path, cursor.read_to_end) =
                (file.id, file.path.to_string_lossy().into_owned(), None);
        });
    }

    /// Lets [`Self::forget_one`] count the present orphans that the next listing does not find.
    pub fn note_orphans(&mut self) {
        self.earlier_orphans = self.orphans().into_iter().collect();
    }

    /// Forgets the oldest orphan if there are too many. The newest split stays, so no id is reused.
    ///
    /// A listing can miss a file that is being renamed, so an orphan counts only from the second.
    pub fn forget_one(&mut self) -> Option<SplitId> {
        if self.cursors.len() <= self.bound.len() + MAX_ORPHANS {
            return None;
        }
        let mut orphans = self.orphans();
        orphans.retain(|split| self.earlier_orphans.contains(split));
        let oldest = *orphans.get(MAX_ORPHANS..)?.last()?;
        self.cursors.remove(&oldest);
        Some(oldest)
    }
}

/// `None` if the file could not be opened under its name.
fn likeness(file: &Listed, cursor: &Cursor, open: Open) -> io::Result<Option<Likeness>> {
    if cursor.read_to_end == Some(file.stamp) {
        return Ok(Some(Likeness::Same));
    }
    compare_contents(file, cursor, open)
}

fn compare_contents(file: &Listed, cursor: &Cursor, open: Open) -> io::Result<Option<Likeness>> {
    open(file)?.map(|opened| Ok(FileStream::open(&opened, cursor)?.1)).transpose()
}
