//! Decides which split each file is: one that is known, a new one, or none because it is a copy.
//!
//! Contents decide, so a split survives rotation, compression and a move to another machine. Inodes
//! and names only choose between splits whose contents fit alike.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::listing::{self, FileId, Listed};
use super::reader::{Contents, Cursor, Likeness};
use crate::log::SplitId;

/// How many splits whose files are gone are remembered, in case those come back.
const MAX_ORPHANS: usize = 256;

#[derive(Default)]
pub struct Splits {
    pub cursors: BTreeMap<SplitId, Cursor>,
    /// The split of each file that is present. A split that has no file is an orphan.
    pub bound: BTreeMap<FileId, SplitId>,
}

/// Opens a listed file. `None` if its name has passed to another file, which the next listing shows.
pub type Open<'o> = &'o dyn Fn(&Listed) -> io::Result<Option<Arc<File>>>;

impl Splits {
    fn orphans(&self) -> Vec<SplitId> {
        let bound: BTreeSet<_> = self.bound.values().collect();
        self.cursors.keys().rev().filter(|split| !bound.contains(split)).copied().collect()
    }

    /// Makes an orphan of each split whose file is gone, or has lost what the split has read.
    pub fn release(&mut self, files: &[Listed], open: Open) {
        let files: BTreeMap<_, _> = files.iter().map(|file| (file.id, file)).collect();
        self.bound.retain(|id, split| {
            files.get(id).is_some_and(|file| {
                !matches!(
                    likeness(file, &self.cursors[split], open),
                    Ok(Some(Likeness::Shorter | Likeness::Different))
                )
            })
        });
    }

    /// Gives each orphan its own file back, if that still fits. This comes before any file is taken
    /// for another, or for new. Returns the files that could not be looked at.
    pub fn reclaim(&mut self, files: &[Listed], open: Open) -> BTreeSet<FileId> {
        let files: BTreeMap<_, _> = files.iter().map(|file| (file.id, file)).collect();
        let mut unsure = BTreeSet::new();
        // Newest first: a file that was truncated has been several splits, and is the last of them.
        for split in self.orphans() {
            let Some(file) = files
                .get(&self.cursors[&split].id)
                .filter(|file| !self.bound.contains_key(&file.id))
            else {
                continue;
            };
            match likeness(file, &self.cursors[&split], open) {
                Ok(Some(Likeness::Same)) => drop(self.bound.insert(file.id, split)),
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => drop(unsure.insert(file.id)),
            }
        }
        unsure
    }

    /// Binds `file` to an orphan that it continues, if there is one, and says whether there was.
    pub fn adopt(&mut self, file: &Listed, open: Open) -> io::Result<bool> {
        let path = file.path.to_string_lossy();
        let mut orphans = self.orphans();
        // Only the newest split of a name can still be at that name.
        let newest_here = self
            .cursors
            .iter()
            .rev()
            .find(|(_, cursor)| cursor.path == path)
            .map(|(split, _)| *split);
        orphans.retain(|split| self.cursors[split].path != path || Some(*split) == newest_here);
        orphans.sort_by_key(|split| {
            Path::new(&self.cursors[split].path).file_name() != file.path.file_name()
        });
        for split in orphans {
            if likeness_of_contents(file, &self.cursors[&split], open)? == Some(Likeness::Same) {
                self.bind(file, split);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `file` is a copy that rotation has made of a file that it then truncates. Until the
    /// truncation, or if the copy lacks lines that were read, the original has all that it has.
    pub fn is_copy(&self, file: &Listed, files: &[Listed], open: Open) -> io::Result<bool> {
        let originals: Vec<_> = listing::originals(&file.path).collect();
        for original in files
            .iter()
            .filter(|other| originals.contains(&other.path) && other.id.born <= file.id.born)
        {
            for cursor in self.cursors.values().filter(|cursor| cursor.id == original.id) {
                if likeness_of_contents(file, cursor, open)? != Some(Likeness::Different) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Starts a new split with `file`.
    pub fn add(&mut self, file: &Listed, open: Open) -> io::Result<()> {
        let Some(opened) = open(file)? else { return Ok(()) };
        let split =
            SplitId(self.cursors.keys().next_back().map_or(SplitId::PUSH.0, |last| last.0) + 1);
        self.cursors.insert(split, Contents::open(&opened, &Cursor::default())?.0.first_cursor());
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

    /// Forgets the oldest orphan if there are too many. The newest split stays, so no id is reused.
    pub fn forget_one(&mut self) -> Option<SplitId> {
        if self.cursors.len() <= self.bound.len() + MAX_ORPHANS {
            return None;
        }
        self.orphans().pop().inspect(|split| drop(self.cursors.remove(split)))
    }
}

/// `None` if the file could not be opened under its name.
fn likeness(file: &Listed, cursor: &Cursor, open: Open) -> io::Result<Option<Likeness>> {
    if cursor.read_to_end == Some(file.stamp) {
        return Ok(Some(Likeness::Same));
    }
    likeness_of_contents(file, cursor, open)
}

fn likeness_of_contents(
    file: &Listed,
    cursor: &Cursor,
    open: Open,
) -> io::Result<Option<Likeness>> {
    open(file)?.map(|opened| Ok(Contents::open(&opened, cursor)?.1)).transpose()
}
