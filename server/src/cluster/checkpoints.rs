//! A partition's checkpoints in the object store. The calls block.
//!
//! ```text
//! JOB/PARTITION/EPOCH-CHECKSUM-NUMBER-FILE    a piece of one of the store's files
//! ```
//!
//! A store's large files never change, so an owner uploads only those that the last checkpoint lacks. It
//! writes only under its own epoch, and only the record in etcd makes pieces a checkpoint. So an owner that has been
//! replaced, and does not know it yet, can harm nothing.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use qstate_proto::{ApiError, JobId};
use serde::{Deserialize, Serialize};

use super::registry::Epoch;
use crate::disk::{self, Context};
use crate::log::ResumePoint;
use crate::s3::Retries;
use crate::savepoint::{Interrupt, Location};

const PIECE_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The last frame that it has.
    pub sequence: u64,
    /// Where the log goes on from.
    pub next_offset: i64,
    files: Vec<StoredFile>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct StoredFile {
    name: String,
    bytes: u64,
    /// XXH3.
    checksum: u64,
    /// That of the owner who uploaded it.
    epoch: Epoch,
}

impl StoredFile {
    fn pieces(&self) -> impl Iterator<Item = String> {
        let Self { name, bytes, checksum, epoch } = self;
        (0..bytes.div_ceil(PIECE_BYTES))
            .map(move |number| format!("{epoch}-{checksum:016x}-{number}-{name}"))
    }
}

/// The length and checksum of each of one store's files that never change, so each is read once.
pub type Checksums = HashMap<String, (u64, u64)>;

impl Checkpoint {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}

/// Where one partition's checkpoints are.
pub struct CheckpointStore(Location);

impl CheckpointStore {
    /// `root` is the cluster's `--checkpoints`.
    pub fn new(
        root: &str,
        job: JobId,
        partition: u32,
        interrupt: Interrupt,
    ) -> Result<Self, ApiError> {
        location(root, &format!("{job}/{partition}"), interrupt).map(Self)
    }

    /// Removes every checkpoint of a job.
    pub fn erase(root: &str, job: JobId, interrupt: Interrupt) -> Result<(), ApiError> {
        location(root, &job.to_string(), interrupt)?.erase()
    }

    /// Uploads the store in `directory`, apart from the files that `last` has too.
    pub fn upload(
        &self,
        directory: &Path,
        epoch: Epoch,
        ResumePoint { sequence, next_offset }: ResumePoint,
        last: Option<&Checkpoint>,
        known: &mut Checksums,
    ) -> Result<Checkpoint, ApiError> {
        let mut files = Vec::new();
        for entry in fs::read_dir(directory).cannot("list", directory)? {
            let path = entry.cannot("list", directory)?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let (bytes, checksum) =
                known.get(&name).map_or_else(|| measure(&path), |it| Ok(*it))?;
            let is_same =
                |it: &&StoredFile| (&it.name, it.bytes, it.checksum) == (&name, bytes, checksum);
            files.push(match last.and_then(|last| last.files.iter().find(is_same)) {
                Some(file) => file.clone(),
                None => self.upload_file(&path, StoredFile { name, bytes, checksum, epoch })?,
            });
        }
        let unchanging = files.iter().filter(|file| file.name.ends_with(".sst"));
        *known = unchanging.map(|file| (file.name.clone(), (file.bytes, file.checksum))).collect();
        Ok(Checkpoint { sequence, next_offset, files })
    }

    fn upload_file(&self, path: &Path, file: StoredFile) -> Result<StoredFile, ApiError> {
        let mut reader = File::open(path).cannot("open", path)?;
        for piece in file.pieces() {
            let mut bytes = Vec::new();
            (&mut reader).take(PIECE_BYTES).read_to_end(&mut bytes).cannot("read", path)?;
            self.0.put(&piece, bytes)?;
        }
        Ok(file)
    }

    /// Makes `directory` the store of `checkpoint`. What an earlier attempt has left there is used if it
    /// fits, so a large store arrives in the end even if checkpoints overtake the download.
    pub fn download(&self, checkpoint: &Checkpoint, directory: &Path) -> Result<(), ApiError> {
        disk::create_directory(directory)?;
        for entry in fs::read_dir(directory).cannot("list", directory)?.flatten() {
            if !checkpoint.files.iter().any(|file| *file.name == entry.file_name()) {
                fs::remove_file(entry.path()).cannot("remove", &entry.path())?;
            }
        }
        for file in &checkpoint.files {
            if file.name.starts_with('.') || file.name.contains('/') {
                return Err(self.0.damaged(&file.name, "it is no file of a store"));
            }
            let path = directory.join(&file.name);
            let is_there =
                || measure(&path).is_ok_and(|found| found == (file.bytes, file.checksum));
            if !is_there() {
                self.download_file(file, &path)?;
                if !is_there() {
                    let pieces = format!("{}-*-{}", file.epoch, file.name);
                    return Err(self.0.damaged(&pieces, "it fails its checksum"));
                }
            }
        }
        Ok(())
    }

    fn download_file(&self, file: &StoredFile, path: &Path) -> Result<(), ApiError> {
        let mut writer = File::create(path).cannot("create", path)?;
        for piece in file.pieces() {
            let missing = || self.0.damaged(&piece, "it is missing");
            let bytes = self.0.get(&piece, PIECE_BYTES)?.ok_or_else(missing)?;
            writer.write_all(&bytes).cannot("write", path)?;
        }
        Ok(writer.sync_all().cannot("sync", path)?)
    }

    /// Removes what `current` has replaced. The owner of `epoch` may, between its own uploads.
    pub fn collect(&self, current: &Checkpoint, epoch: Epoch) -> Result<(), ApiError> {
        let needed: HashSet<_> = current.files.iter().flat_map(StoredFile::pieces).collect();
        let is_garbage = |name: &String| {
            let written_in =
                name.split_once('-').and_then(|(epoch, _)| epoch.parse::<Epoch>().ok());
            written_in.is_some_and(|it| it <= epoch) && !needed.contains(name)
        };
        self.0.list()?.into_iter().filter(is_garbage).try_for_each(|name| self.0.delete(&name))
    }
}

fn location(root: &str, below: &str, interrupt: Interrupt) -> Result<Location, ApiError> {
    let url = format!("{}/{below}", root.trim_end_matches('/'));
    Location::with_retries(&url, None, interrupt, Retries::Brief)
}

/// A file's length and checksum.
fn measure(path: &Path) -> Result<(u64, u64), disk::DiskError> {
    let (mut reader, mut block) = (File::open(path).cannot("open", path)?, vec![0; 64 << 10]);
    let (mut hasher, mut bytes) = (xxhash_rust::xxh3::Xxh3Default::new(), 0);
    loop {
        match reader.read(&mut block).cannot("read", path)? {
            0 => return Ok((bytes, hasher.digest())),
            length => {
                hasher.update(&block[..length]);
                bytes += length as u64;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_files_are_uploaded_and_only_older_garbage_is_collected() {
        let scratch = tempfile::tempdir().unwrap();
        let (store, copy) = (scratch.path().join("store"), scratch.path().join("copy"));
        let root = format!("file://{}/checkpoints", scratch.path().display());
        let checkpoints = CheckpointStore::new(&root, 1.into(), 0, Interrupt::default()).unwrap();
        let write = |name: &str, text: &str| fs::write(store.join(name), text).unwrap();
        let upload = |epoch, last| {
            checkpoints
                .upload(&store, epoch, ResumePoint::default(), last, &mut Checksums::default())
                .unwrap()
        };
        fs::create_dir(&store).unwrap();
        [("1.sst", "old"), ("2.sst", "kept"), ("CURRENT", "a")]
            .iter()
            .for_each(|it| write(it.0, it.1));
        let first = upload(5, None);

        fs::remove_file(store.join("1.sst")).unwrap();
        write("CURRENT", "b");
        let second = upload(5, Some(&first));
        write("CURRENT", "c");
        let successor = upload(6, Some(&second));
        checkpoints.collect(&second, 5).unwrap();
        assert_eq!(checkpoints.0.list().unwrap().len(), 3, "one 2.sst, and the last two CURRENTs");

        assert!(checkpoints.download(&first, &copy).unwrap_err().message.contains("missing"));
        for (checkpoint, text) in [(second, "b"), (successor, "c")] {
            checkpoints.download(&checkpoint, &copy).unwrap();
            assert_eq!(fs::read_to_string(copy.join("CURRENT")).unwrap(), text);
            assert_eq!(fs::read_dir(&copy).unwrap().count(), 2);
        }
    }
}
