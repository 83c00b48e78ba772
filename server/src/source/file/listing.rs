//! Finds the files that a source's path stands for.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};

use crate::time::Millis;

/// One file, whatever it is called. The time of birth tells apart two that had the same inode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    inode: u64,
    /// In nanoseconds, or 0 where the file system does not keep it.
    pub born: u64,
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

#[derive(Debug, Clone)]
pub struct Listed {
    pub path: PathBuf,
    pub id: FileId,
    pub stamp: Stamp,
}

impl Listed {
    /// `None` if it is not a regular file.
    pub fn new(path: PathBuf, metadata: &Metadata) -> Option<Self> {
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        let id =
            FileId { inode: metadata.ino(), born: born.map_or(0, |born| born.as_nanos() as u64) };
        let modified =
            metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        metadata.is_file().then_some(Self {
            path,
            id,
            stamp: Stamp { modified, length: metadata.len() },
        })
    }

    fn at(path: PathBuf) -> Option<Self> {
        let metadata = fs::metadata(&path).ok()?;
        Self::new(path, &metadata)
    }
}

/// The files that `path` names, in the order of their names.
pub fn matching(path: &Path) -> Result<Vec<Listed>, String> {
    // What exists is taken literally, so a directory called "data [old]" needs no escaping.
    let literal = path.ancestors().find(|start| start.exists()).unwrap_or(Path::new(""));
    let rest = path.strip_prefix(literal).unwrap_or(path);
    if rest.as_os_str().is_empty() {
        let not_a_file =
            || "it is not a regular file; for a directory's files, end the path with /*".to_owned();
        return Listed::at(path.into()).map(|only| vec![only]).ok_or_else(not_a_file);
    }
    let pattern = Path::new(&Pattern::escape(&literal.to_string_lossy())).join(rest);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let paths = glob::glob_with(&pattern.to_string_lossy(), options)
        .map_err(|error| format!("it is not a glob: {}", error.msg))?;
    let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    Ok(paths.into_iter().filter_map(Listed::at).collect())
}

/// The files beside any of `paths` for which `is_wanted`, given a path and an inode.
pub fn beside<'p>(
    paths: impl Iterator<Item = &'p Path>,
    is_wanted: impl Fn(&Path, &dyn Fn(FileId) -> bool) -> bool,
) -> Vec<Listed> {
    use std::os::unix::fs::DirEntryExt;
    let directories: BTreeSet<_> = paths.filter_map(Path::parent).collect();
    let entries = directories.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let wanted = entries.filter(|entry| is_wanted(&entry.path(), &|id| id.inode == entry.ino()));
    wanted.filter_map(|entry| Listed::at(entry.path())).collect()
}

/// The paths that `path` could be a rotation of: `app.log` for `app.log.1`, `app.log.2.gz` or
/// `app.log-20240101`.
pub fn originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let name = [".gz", ".zst"].iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
    let is_ending = |ending: &str| {
        ending.ends_with(|last: char| last.is_ascii_digit())
            && ending.bytes().all(|byte| byte.is_ascii_digit() || b".-_".contains(&byte))
    };
    let cuts = name
        .match_indices(['.', '-', '_'])
        .filter(move |(cut, _)| *cut > 0 && is_ending(&name[*cut..]));
    cuts.map(move |(cut, _)| path.with_file_name(&name[..cut]))
}
