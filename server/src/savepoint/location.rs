//! Where a savepoint is: a directory or a prefix in a bucket, with whole files read and written by name.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::client::HttpError;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use qstate_proto::{ApiError, ErrorCode};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::SetOnce;
use url::Url;

use crate::access::Access;
use crate::error::{bad_request, internal, not_ready};
use crate::s3::{self, Retries};
use crate::text::{excerpt, printable};

/// S3 takes no longer keys.
const MAX_URL_BYTES: usize = 1024;

/// Once it is set, all work with a location fails at once.
pub type Interrupt = Arc<SetOnce<()>>;

/// Its calls block.
#[derive(derive_more::Display)]
#[display("{url}")]
pub struct Location {
    url: Url,
    store: Box<dyn ObjectStore>,
    prefix: Path,
    /// For a directory: where it is, and what may be used of it.
    directory: Option<(PathBuf, Option<Access>)>,
    interrupt: Interrupt,
    /// Its own, so that signing and encrypting take nothing from the threads that answer reads.
    runtime: Runtime,
}

impl Location {
    /// Checks `url`, against `access` too if there is one. Nothing is read or written yet.
    pub fn new(url: &str, access: Option<Access>, interrupt: Interrupt) -> Result<Self, ApiError> {
        Self::with_retries(url, access, interrupt, Retries::Patient)
    }

    pub fn with_retries(
        url: &str,
        access: Option<Access>,
        interrupt: Interrupt,
        retries: Retries,
    ) -> Result<Self, ApiError> {
        let url = parse(url)?;
        let Ok(prefix) = Path::from_url_path(url.path()) else {
            let problem = "has an empty part, a '..' or a character that no name can have";
            return Err(bad_request(format!("{url} {problem}")));
        };
        let forbidden = |problem| ApiError::new(ErrorCode::Forbidden, problem);
        let (store, directory): (Box<dyn ObjectStore>, _) = if url.scheme() == "file" {
            let directory = PathBuf::from(format!("/{prefix}"));
            access.iter().try_for_each(|it| it.check_path(&directory)).map_err(forbidden)?;
            (Box::new(LocalFileSystem::new().with_fsync(true)), Some((directory, access)))
        } else {
            let bucket = url.host_str().unwrap_or_default();
            (Box::new(s3::connect(bucket, access.as_ref(), retries)?), None)
        };
        let runtime = Builder::new_current_thread().enable_all().build().map_err(internal)?;
        Ok(Self { url, store, prefix, directory, interrupt, runtime })
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url.as_str().trim_end_matches('/'))
    }

    pub fn damaged(&self, name: &str, problem: impl Display) -> ApiError {
        bad_request(format!("{} is damaged: {problem}", self.url_of(name)))
    }

    /// A file of at most `max_bytes`, or `None` if it is not there.
    pub fn get(&self, name: &str, max_bytes: u64) -> Result<Option<Bytes>, ApiError> {
        let path = self.path_of(name)?;
        let found = match self.run(self.store.get(&path))? {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(|error| self.failure("read", name, &error))?,
        };
        if found.meta.size > max_bytes {
            return Err(self.damaged(name, format!("it has more than {max_bytes} bytes")));
        }
        self.run(found.bytes())?.map(Some).map_err(|error| self.failure("read", name, &error))
    }

    /// Writes a file whole and durably.
    pub fn put(&self, name: &str, bytes: Vec<u8>) -> Result<(), ApiError> {
        self.write(name, bytes, PutMode::Overwrite)
    }

    /// Like [`Self::put`], but a `conflict` if the file is there or is being written.
    pub fn create(&self, name: &str, bytes: Vec<u8>) -> Result<(), ApiError> {
        self.write(name, bytes, PutMode::Create)
    }

    pub fn delete(&self, name: &str) -> Result<(), ApiError> {
        let path = self.path_of(name)?;
        self.run(self.store.delete(&path))?.map_err(|error| self.failure("remove", name, &error))
    }

    /// The names of the files that are directly in it.
    pub fn list(&self) -> Result<Vec<String>, ApiError> {
        let listed = self.run(self.store.list_with_delimiter(Some(&self.prefix)))?;
        let files = listed.map_err(|error| self.failure("list", "", &error))?.objects;
        Ok(files.iter().filter_map(|file| Some(file.location.filename()?.to_owned())).collect())
    }

    /// Removes all that is in it, at any depth.
    pub fn erase(&self) -> Result<(), ApiError> {
        if let Some((directory, _)) = &self.directory {
            return Ok(crate::disk::remove_directory(directory)?);
        }
        let files = self.store.list(Some(&self.prefix)).map_ok(|file| file.location).boxed();
        let erased = self.run(self.store.delete_stream(files).try_for_each(async |_| Ok(())))?;
        erased.map_err(|error| self.failure("remove", "", &error))
    }

    pub fn check_interrupt(&self) -> Result<(), ApiError> {
        if self.interrupt.initialized() { Err(interrupted()) } else { Ok(()) }
    }

    fn write(&self, name: &str, bytes: Vec<u8>, mode: PutMode) -> Result<(), ApiError> {
        let path = self.path_of(name)?;
        if let Some((directory, _)) = &self.directory {
            // The files have all of a job's data, so a new directory is closed to other users. If
            // this fails, the write that follows meets the same failure, and reports it.
            let _ = crate::disk::create_private_directory(directory);
        }
        let written = self.run(self.store.put_opts(&path, bytes.into(), mode.into()))?;
        written.map(drop).map_err(|error| self.failure("write", name, &error))
    }

    fn path_of(&self, name: &str) -> Result<Path, ApiError> {
        if let Some((directory, access)) = &self.directory {
            // Any file can be a link to somewhere else.
            let file = directory.join(name);
            let allowed = access.iter().try_for_each(|access| access.check_path(&file));
            allowed.map_err(|problem| ApiError::new(ErrorCode::Forbidden, problem))?;
            // Opening a pipe would block for ever.
            if file.metadata().is_ok_and(|it| !it.is_file()) {
                return Err(self.damaged(name, "it is not a file"));
            }
        }
        Ok(self.prefix.clone().join(name))
    }

    fn run<T>(&self, request: impl Future<Output = T>) -> Result<T, ApiError> {
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = self.interrupt.wait() => Err(interrupted()),
                outcome = request => Ok(outcome),
            }
        })
    }

    fn failure(&self, action: &str, name: &str, error: &object_store::Error) -> ApiError {
        use io::ErrorKind as Io;
        use object_store::Error::{AlreadyExists, Generic};
        let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
        let is_unreachable = causes.clone().any(|cause| cause.is::<HttpError>());
        let system = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).last();
        let code = match (error, system.map(io::Error::kind)) {
            _ if is_unreachable => ErrorCode::NotReady,
            (AlreadyExists { .. }, _) => ErrorCode::Conflict,
            (_, Some(Io::StorageFull | Io::QuotaExceeded)) => ErrorCode::DiskFull,
            (_, Some(Io::NotADirectory | Io::PermissionDenied | Io::ReadOnlyFilesystem)) => {
                ErrorCode::BadRequest
            }
            (Generic { .. }, _) => ErrorCode::Internal,
            _ => ErrorCode::BadRequest,
        };
        let cause =
            system.map_or_else(|| s3::without_answer(&error.to_string()), io::Error::to_string);
        let cause = printable(&excerpt(&cause, 4 * MAX_URL_BYTES));
        ApiError::new(code, format!("cannot {action} {}: {cause}", self.url_of(name)))
    }
}

fn interrupted() -> ApiError {
    not_ready("the node is stopping")
}

/// A URL that is refused is not repeated, since it may have a password in it.
fn parse(text: &str) -> Result<Url, ApiError> {
    if text.len() > MAX_URL_BYTES {
        return Err(bad_request(format!("a savepoint's URL can be at most {MAX_URL_BYTES} bytes")));
    }
    let is_plain = |url: &Url| {
        let has_place = match url.scheme() {
            "file" => !url.has_host() && text.starts_with("file://"),
            "s3" => url.has_host() && url.port().is_none(),
            _ => false,
        };
        let extras = [url.password(), url.query(), url.fragment()];
        has_place && url.username().is_empty() && extras == [None; 3]
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        bad_request(
            "a savepoint's URL is file:///DIRECTORY or s3://BUCKET/PREFIX, with no user, port, '?' or '#'",
        )
    })
}
