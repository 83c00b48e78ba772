//! Finds the files that a source's path stands for.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use crate::source::bookkeeping::is_bookkeeping;
use crate::text::Invalid;
use crate::time::Millis;

const COMPRESSION_DELAY_NANOS: u64 = 1_000_000_000;

/// One file, whatever it is called. The time of birth tells apart two that had the same inode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    /// In nanoseconds, or 0 where the file system does not keep it.
    born: u64,
}

/// Changes whenever a file's contents do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp {
    /// In nanoseconds.
    modified: i64,
    pub length: u64,
}

impl Stamp {
    pub fn modified(self) -> Millis {
        self.modified / 1_000_000
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub path: PathBuf,
    pub id: FileId,
    pub stamp: Stamp,
    /// It has no name any more, and lives on only because it is open.
    pub is_deleted: bool,
}

impl Listed {
    /// `None` if it is not a regular file.
    pub fn new(path: PathBuf, metadata: &Metadata) -> Option<Self> {
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        let id =
            FileId { inode: metadata.ino(), born: born.map_or(0, |born| born.as_nanos() as u64) };
        let modified =
            metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        let stamp = Stamp { modified, length: metadata.len() };
        metadata.is_file().then_some(Self { path, id, stamp, is_deleted: metadata.nlink() == 0 })
    }

    /// Whether its name is one that rotation gives.
    pub fn is_rotated(&self) -> bool {
        originals(&self.path).next().is_some()
    }

    /// Whether names and times allow that this file was copied from `original`, as opposed to being
    /// an earlier generation that happens to hold the same.
    pub fn may_be_copy_of(&self, original: &Self) -> bool {
        let uncompressed = self.path_before_compression();
        if uncompressed.as_ref() == Some(&original.path) {
            return true;
        }
        // Rotation by rename makes the new file first, and only then compresses the old one.
        let delay = if uncompressed.is_some() { COMPRESSION_DELAY_NANOS } else { 0 };
        let made = self.id.born.min(self.stamp.modified.unsigned_abs());
        // Appending would have made the original longer, so a later write has replaced its lines.
        let is_rewritten = original.stamp.length == self.stamp.length
            && original.stamp.modified > self.stamp.modified;
        (original.id.born == 0 || original.id.born + delay < made)
            && !is_rewritten
            && originals(&self.path).any(|path| path == original.path)
    }

    /// `None` if its name is not that of a compressed file.
    pub fn path_before_compression(&self) -> Option<PathBuf> {
        let ending = self.path.extension()?;
        (ending == "gz" || ending == "zst").then(|| self.path.with_extension(""))
    }

    /// Whether its name still leads to it.
    pub fn is_in_place(&self) -> bool {
        Self::at(self.path.clone()).is_some_and(|now| now.id == self.id)
    }

    fn at(path: PathBuf) -> Option<Self> {
        let metadata = fs::metadata(&path).ok()?;
        Self::new(path, &metadata)
    }
}

/// The files that `path` names, in the order of their names.
pub fn matching(path: &Path) -> Result<Vec<Listed>, Invalid> {
    // What exists is taken literally, so a directory called "data [old]" needs no escaping.
    let literal = path.ancestors().find(|start| start.exists()).unwrap_or(Path::new(""));
    let rest = path.strip_prefix(literal).unwrap_or(path);
    if rest.as_os_str().is_empty() {
        // Rotation may have taken it away just now.
        let Ok(metadata) = fs::metadata(path) else { return Ok(Vec::new()) };
        let not_a_file = "it is not a regular file; for a directory's files, end the path with /*";
        return Ok(vec![Listed::new(path.into(), &metadata).ok_or(not_a_file)?]);
    }
    let pattern = Path::new(&Pattern::escape(&literal.to_string_lossy())).join(rest);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let paths = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("it is not a glob: {}", error.msg))?;
    let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    let has_events =
        |found: &PathBuf| !is_bookkeeping(&found.to_string_lossy(), &path.to_string_lossy());
    Ok(paths.into_iter().filter(has_events).filter_map(Listed::at).collect())
}

/// The files beside any of `paths` for which `is_wanted`, given a path and an inode.
pub fn beside<'p>(
    paths: impl Iterator<Item = &'p Path>,
    is_wanted: impl Fn(&Path, u64) -> bool,
) -> Vec<Listed> {
    let directories: BTreeSet<_> = paths.filter_map(Path::parent).collect();
    let entries = directories.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let wanted = entries.filter(|entry| is_wanted(&entry.path(), entry.ino()));
    let mut files: Vec<_> = wanted.filter_map(|entry| Listed::at(entry.path())).collect();
    // A name may have passed to a new compressed copy since the directory was read. Its original is
    // then not among the entries, and the two would be taken for different generations.
    let originals = files.iter().filter_map(|file| Listed::at(file.path_before_compression()?));
    let originals: Vec<_> = originals.filter(|file| is_wanted(&file.path, file.id.inode)).collect();
    files.extend(originals);
    files
}

/// The paths that `path` could have been made from: `app.log` for `app.log.1` or `app.log-20240101`,
/// and both `app.log.2` and `app.log` for `app.log.2.gz`.
pub fn originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let uncompressed = [".gz", ".zst"].iter().find_map(|ending| name.strip_suffix(ending));
    let name = uncompressed.unwrap_or(name);
    let is_ending = |ending: &str| {
        ending.ends_with(|last: char| last.is_ascii_digit())
            && ending.bytes().all(|byte| byte.is_ascii_digit() || b".-_".contains(&byte))
    };
    let cuts = name
        .match_indices(['.', '-', '_'])
        .filter(move |(cut, _)| *cut > 0 && is_ending(&name[*cut..]));
    let names = uncompressed.into_iter().chain(cuts.map(move |(cut, _)| &name[..cut]));
    names.map(|name| path.with_file_name(name))
}
