//! The list of a node's jobs, and the layout of its data directory.
//!
//! ```text
//! lock                        held by the node that is using the directory
//! catalog.json                {"version", "checksum", "catalog"}; the checksum is the CRC-32 of the last
//! jobs/<id>/log/              the job's log
//! jobs/<id>/partition-<n>/    a RocksDB
//! replicas/<id>/partition-<n>/    in a cluster, in place of jobs/: a RocksDB that can be made again
//! scratch/                    savepoints on their way out or in; erased at each start
//! ```

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use qstate_proto::{ApiError, ErrorCode, JobId};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::disk::{self, Context, DiskError};
use crate::job::{Definition, Plan, Schema};
use crate::time::{self, Millis};

/// Version 1 has another schema, and its weeks start on Thursday.
const VERSION: u32 = 2;
/// A retry is recognized until this many other updates have come between.
const KEPT_REQUESTS: usize = 32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobEntry {
    pub id: JobId,
    pub name: String,
    /// Tells this job's log from any other.
    pub incarnation: u64,
    pub created_at: Millis,
    pub partitions: u32,
    pub definition: Definition,
    #[serde(deserialize_with = "Schema::deserialize_any_version")]
    pub schema: Schema,
    /// It arrived over the network, and so may use only what the node allows.
    pub confined: bool,
    pub cancelled: bool,
    /// The request that made it from a savepoint, if that may be repeated.
    pub restored_by: Option<u128>,
    pub started_with: Option<StartedWith>,
    /// The last requests that made or changed it, oldest first.
    pub(crate) requests: Vec<u128>,
}

/// How a job was last given on a node's command line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StartedWith {
    pub definition: Definition,
    /// The states that `--reset` named.
    pub reset: Vec<String>,
}

impl JobEntry {
    /// For a job that is made now.
    pub fn new(plan: &Plan, confined: bool) -> Self {
        Self {
            id: fastrand::u128(..).into(),
            name: plan.name.clone(),
            incarnation: fastrand::u64(..),
            created_at: time::now(),
            partitions: plan.partitions,
            definition: plan.definition.clone(),
            schema: Schema::new(plan),
            confined,
            cancelled: false,
            restored_by: None,
            started_with: None,
            requests: Vec::new(),
        }
    }

    /// Whether the job of `other` would run just as this one does.
    pub fn runs_as(&self, other: &Self) -> bool {
        self.definition == other.definition && self.schema == other.schema
    }

    pub fn remember(&mut self, request: Option<u128>) {
        self.requests.extend(request);
        self.requests.drain(..self.requests.len().saturating_sub(KEPT_REQUESTS));
    }

    pub fn has_served(&self, request: u128) -> bool {
        self.requests.contains(&request)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Listing {
    jobs: Vec<JobEntry>,
    /// Jobs that are half made or half deleted. Only what is listed here is ever erased, so a lost
    /// or old catalog cannot cost a job its data.
    #[serde(rename = "debris")]
    incomplete: Vec<JobId>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u32,
    checksum: u32,
    #[serde(borrow)]
    catalog: &'a RawValue,
}

/// Where one job keeps its data.
#[derive(Debug, Clone)]
pub struct JobDirectory(pub PathBuf);

impl JobDirectory {
    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn partition(&self, index: u32) -> PathBuf {
        self.0.join(format!("partition-{index}"))
    }

    pub fn partitions(&self, count: u32) -> impl Iterator<Item = PathBuf> {
        (0..count).map(|index| self.partition(index))
    }
}

/// Where a node of a cluster keeps its replicas.
pub fn replicas_in(data_directory: &Path) -> PathBuf {
    data_directory.join("replicas")
}

/// Where work goes on that a crash makes worthless.
pub fn scratch_in(data_directory: &Path) -> PathBuf {
    data_directory.join("scratch")
}

impl From<DiskError> for ApiError {
    fn from(error: DiskError) -> Self {
        let code = if error.is_disk_full() { ErrorCode::DiskFull } else { ErrorCode::Internal };
        Self::new(code, error.to_string())
    }
}

/// Holding a catalog is holding the data directory's lock. Each change is durable when it returns.
pub struct Catalog {
    directory: PathBuf,
    listing: Listing,
    _lock: File,
}

impl Catalog {
    pub fn open(directory: &Path) -> Result<Self, DiskError> {
        disk::create_directory(directory)?;
        let (listing, _lock) = (Listing::default(), lock(directory)?);
        let mut catalog = Self { directory: directory.into(), listing, _lock };
        let path = catalog.path();
        match fs::read(&path) {
            Ok(bytes) => {
                let version;
                (version, catalog.listing) = decode(&bytes, &path)?;
                // An older qstate must refuse the directory before this one's logs puzzle it. A full
                // disk takes no frames either, and must not keep the state from being read.
                if version < VERSION
                    && let Err(error) = catalog.change(|_| {})
                    && !error.is_disk_full()
                {
                    return Err(error);
                }
            }
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && !directory.join("jobs").exists() =>
            {
                catalog.change(|_| {})?;
            }
            Err(error) => return Err(error).cannot("read", &path),
        }
        disk::remove_directory(&scratch_in(directory))?;
        for id in catalog.listing.incomplete.clone() {
            catalog.erase(id)?;
        }
        Ok(catalog)
    }

    pub fn jobs(&self) -> &[JobEntry] {
        &self.listing.jobs
    }

    pub fn job_named(&self, name: &str) -> Option<&JobEntry> {
        self.jobs().iter().find(|job| job.name == name)
    }

    pub fn directory_of(&self, id: JobId) -> JobDirectory {
        JobDirectory(self.directory.join("jobs").join(id.to_string()))
    }

    /// Lists a job once `make` has filled its directory. A crash or an error leaves no trace of it.
    pub fn create<E: From<DiskError>>(
        &mut self,
        entry: JobEntry,
        make: impl FnOnce(&JobDirectory) -> Result<(), E>,
    ) -> Result<(), E> {
        let id = entry.id;
        self.change(|listing| listing.incomplete.push(id))?;
        if let Err(error) = make(&self.directory_of(id)) {
            let _ = self.erase(id);
            return Err(error);
        }
        Ok(self.change(|listing| {
            listing.incomplete.retain(|it| *it != id);
            listing.jobs.push(entry);
        })?)
    }

    /// Puts `entry` in the place of the one with its id.
    pub fn replace(&mut self, entry: JobEntry) -> Result<(), DiskError> {
        self.change_job(entry.id, |old| *old = entry)
    }

    pub fn set_cancelled(&mut self, id: JobId, cancelled: bool) -> Result<(), DiskError> {
        self.change_job(id, |job| job.cancelled = cancelled)
    }

    fn change_job(&mut self, id: JobId, edit: impl FnOnce(&mut JobEntry)) -> Result<(), DiskError> {
        self.change(|listing| {
            if let Some(job) = listing.jobs.iter_mut().find(|job| job.id == id) {
                edit(job);
            }
        })
    }

    /// Unlists a job, lets `stop` close its files, and erases them.
    pub fn delete(&mut self, id: JobId, stop: impl FnOnce()) -> Result<(), DiskError> {
        self.change(|listing| {
            listing.jobs.retain(|job| job.id != id);
            listing.incomplete.push(id);
        })?;
        stop();
        self.erase(id)
    }

    fn erase(&mut self, id: JobId) -> Result<(), DiskError> {
        disk::remove_directory(&self.directory_of(id).0)?;
        self.change(|listing| listing.incomplete.retain(|it| *it != id))
    }

    fn path(&self) -> PathBuf {
        self.directory.join("catalog.json")
    }

    fn change(&mut self, edit: impl FnOnce(&mut Listing)) -> Result<(), DiskError> {
        let (path, mut listing) = (self.path(), self.listing.clone());
        edit(&mut listing);
        let catalog = serde_json::value::to_raw_value(&listing).cannot("write", &path)?;
        let checksum = crc32fast::hash(catalog.get().as_bytes());
        let bytes = serde_json::to_vec(&Envelope { version: VERSION, checksum, catalog: &catalog });
        disk::replace_file(&path, &bytes.cannot("write", &path)?)?;
        self.listing = listing;
        Ok(())
    }
}

fn lock(directory: &Path) -> Result<File, DiskError> {
    let path = directory.join("lock");
    let file = File::options().append(true).create(true).open(&path).cannot("open", &path)?;
    let locked = file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("it is in use by another qstate-server"),
        TryLockError::Error(error) => error,
    });
    locked.map(|()| file).cannot("lock the data directory", directory)
}

fn decode(bytes: &[u8], path: &Path) -> Result<(u32, Listing), DiskError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error| DiskError::damaged(path, error);
    let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
    if version > VERSION {
        return Err(DiskError::Newer { path: path.into(), found: version });
    }
    let Envelope { checksum, catalog, .. } = serde_json::from_slice(bytes).map_err(damaged)?;
    if checksum != crc32fast::hash(catalog.get().as_bytes()) {
        return Err(DiskError::damaged(path, "it fails its checksum"));
    }
    Ok((version, serde_json::from_str(catalog.get()).map_err(damaged)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_one_job(directory: &Path) -> (Catalog, PathBuf) {
        let mut catalog = Catalog::open(directory).unwrap();
        let file = b"name = 'shop'\n[[state]]\nname = 'n'\nkey = 'item'\nvalue = 'count(*)'";
        let plan = crate::job::JobFile::from_bytes(file).unwrap().check().unwrap();
        let entry = JobEntry { id: 1.into(), ..JobEntry::new(&plan, false) };
        catalog.create(entry, |job| disk::create_directory(&job.log())).unwrap();
        let log = catalog.directory_of(1.into()).log();
        (catalog, log)
    }

    #[test]
    fn a_delete_cut_short_is_finished_by_the_next_start() {
        let directory = tempfile::tempdir().unwrap();
        let (mut catalog, log) = with_one_job(directory.path());
        let crash =
            std::panic::AssertUnwindSafe(move || catalog.delete(1.into(), || panic!("crash")));
        assert!(std::panic::catch_unwind(crash).is_err());
        assert!(log.exists());

        assert!(Catalog::open(directory.path()).unwrap().jobs().is_empty());
        assert!(!log.exists());
    }

    #[test]
    fn a_changed_newer_or_missing_catalog_is_refused_and_costs_no_data() {
        let directory = tempfile::tempdir().unwrap();
        let (_, log) = with_one_job(directory.path());
        let path = directory.path().join("catalog.json");
        let text = fs::read_to_string(&path).unwrap();
        let refusal = || Catalog::open(directory.path()).err().unwrap().to_string();

        fs::write(&path, text.replace("shop", "shoq")).unwrap();
        assert!(refusal().contains("checksum"));
        fs::write(&path, text.replace("\"version\":", "\"version\":9")).unwrap();
        assert!(refusal().contains("newer qstate"));
        fs::remove_file(&path).unwrap();
        assert!(refusal().contains("catalog.json"));
        assert!(log.exists());
    }
}
