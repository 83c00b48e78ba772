use std::fmt;
use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::ErrorCode;
use qstate_proto::report::{
    BackPressure, IngestReport, JobReport, JobStats, NodeReport, NodeStats, Reject,
};
use qstate_proto::wire::{Request, Response, Token};
use serde::de::DeserializeOwned;
use tokio::fs::File;
use tokio::io::AsyncRead;
use tokio::sync::OnceCell;

use crate::connection::report;
use crate::nodes::Nodes;
use crate::retry::{Retry, retrying};
use crate::routes::{Routes, StateName};
use crate::transport::Access;
use crate::upload::{InputFormat, Pipe, Seekable, unreadable, upload};
use crate::{Error, ErrorKind, State};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// As good as for ever, and safe to add to an instant.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A client of one qstate node or cluster. Clones are cheap, and share connections and caches.
///
/// Wherever a method takes a `job`, that is the job's name or its id.
#[derive(Clone)]
pub struct QueryableStateClient {
    pub(crate) core: Arc<Core>,
}

/// What a client's clones and states share.
pub(crate) struct Core {
    pub timeout: Duration,
    pub nodes: Nodes,
    pub routes: Routes,
}

/// The settings of a client that is yet to connect.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    addresses: String,
    timeout: Duration,
    access: Access,
}

/// What a client and its clones have done so far.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// How often a state's location was not cached and had to be looked up. Each retry counts.
    pub location_lookups: u64,
}

impl Builder {
    /// How long a call may take, retries included. The default is 10 seconds.
    ///
    /// An upload may take any time as a whole. It has this long for each chunk, and this long to
    /// get past a failure.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// The token that gives this client its role. Without [`tls`](Self::tls) it is sent in the clear.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.access.token = Some(Token(token.into()));
        self
    }

    /// Speaks TLS to every node, and to none whose certificate does not hold up.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.access.tls = Some(tls);
        self
    }

    /// For a node of a cluster, whose own address this builder has.
    #[doc(hidden)]
    pub fn peers(self) -> Result<crate::peers::Peers, Error> {
        crate::peers::Peers::new(&self.addresses, self.timeout, self.access)
    }

    /// Connects to the first of the addresses that answers.
    ///
    /// Each is tried once, so that a wrong address, token or certificate shows at once. From then
    /// on the client reconnects by itself.
    pub async fn connect(self) -> Result<QueryableStateClient, Error> {
        let nodes = Nodes::new(&self.addresses, self.timeout, self.access)?;
        let mut retry = Retry::within(self.timeout);
        while let Err(failure) = nodes.reachable().await {
            // Only a node that is there, and is busy, is worth waiting for.
            if failure.kind() == ErrorKind::Unreachable {
                return Err(failure);
            }
            retry.pause_after(failure).await?;
        }
        let core = Arc::new(Core { timeout: self.timeout, nodes, routes: Routes::new() });
        Ok(QueryableStateClient { core })
    }
}

impl QueryableStateClient {
    /// Connects with the default settings to `host:port`, or to any of several with commas between.
    pub async fn connect(addresses: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder(addresses).connect().await
    }

    /// Like [`connect`](Self::connect), with a chance to change settings first.
    pub fn builder(addresses: impl AsRef<str>) -> Builder {
        let addresses = addresses.as_ref().to_owned();
        Builder { addresses, timeout: DEFAULT_TIMEOUT, access: Access::default() }
    }

    /// A handle for reading a state's values as `T`. Nothing is asked until the first read.
    pub fn state<T: DeserializeOwned>(&self, job: &str, state: &str) -> State<T> {
        let name = StateName { job: job.to_owned(), state: state.to_owned() };
        State::new(Arc::clone(&self.core), name)
    }

    /// The status of every job.
    pub async fn jobs(&self) -> Result<Vec<JobReport>, Error> {
        self.ask(Request::Jobs).await
    }

    /// The nodes of the cluster, oldest first, or the only one.
    pub async fn nodes(&self) -> Result<Vec<NodeReport>, Error> {
        self.ask(Request::Nodes).await
    }

    /// A job's status and counters.
    pub async fn status(&self, job: &str) -> Result<JobReport, Error> {
        self.ask(Request::Status { job: job.to_owned() }).await
    }

    /// Stops a job's ingest. Its state stays readable.
    pub async fn cancel(&self, job: &str) -> Result<JobReport, Error> {
        self.ask(Request::Cancel { job: job.to_owned() }).await
    }

    /// Erases a job and its state.
    pub async fn delete(&self, job: &str) -> Result<(), Error> {
        // By id, so that a retry cannot erase a new job that has since taken the name.
        let status = Request::Status { job: job.to_owned() };
        let request = OnceCell::new();
        retrying(self.core.timeout, || async {
            let by_id = request.get_or_try_init(|| async {
                let job: JobReport = report(self.core.nodes.ask_any(&status).await?.0)?;
                Ok::<_, Error>(Request::Delete { job: job.id.to_string() })
            });
            match self.core.nodes.ask_any(by_id.await?).await {
                Ok((Response::Done, _)) => Ok(()),
                Ok(_) => Err(Error::wrong_answer()),
                // It was there a moment ago, so an attempt whose answer was lost has worked.
                Err(error) if error.code() == Some(ErrorCode::UnknownJob) => Ok(()),
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// A job's newest rejects, newest first.
    pub async fn rejects(&self, job: &str) -> Result<Vec<Reject>, Error> {
        self.ask(Request::Rejects { job: job.to_owned() }).await
    }

    /// How a job's stages have spent the last few seconds, and which of them holds up the others.
    pub async fn back_pressure(&self, job: &str) -> Result<BackPressure, Error> {
        self.ask(Request::BackPressure { job: job.to_owned() }).await
    }

    /// A job's log, partitions and hottest keys.
    pub async fn job_stats(&self, job: &str) -> Result<JobStats, Error> {
        self.ask(Request::JobStats { job: job.to_owned() }).await
    }

    /// The memory and the callers of the first node that answers.
    pub async fn node_stats(&self) -> Result<NodeStats, Error> {
        self.ask(Request::NodeStats).await
    }

    /// Sends records in the job's format, and returns once they are durable and readable.
    ///
    /// However often the client has to retry within this call, each record counts once.
    pub async fn ingest(
        &self,
        job: &str,
        records: impl AsRef<[u8]>,
    ) -> Result<IngestReport, Error> {
        let input = Seekable::new(Cursor::new(records.as_ref()), "the input".to_owned());
        upload(&self.core, job, None, input, |_| {}).await
    }

    /// Like [`ingest`](Self::ingest), for records in `format` whatever the job's own is.
    pub async fn ingest_as(
        &self,
        job: &str,
        records: impl AsRef<[u8]>,
        format: InputFormat,
    ) -> Result<IngestReport, Error> {
        let input = Seekable::new(Cursor::new(records.as_ref()), "the input".to_owned());
        upload(&self.core, job, Some(format.added_to("client")), input, |_| {}).await
    }

    /// Like [`ingest`](Self::ingest), streaming a file whose extension may tell its format.
    ///
    /// `progress` is given the number of bytes sent so far, which never falls. A path that is not
    /// a regular file is treated as in [`ingest_reader`](Self::ingest_reader).
    pub async fn ingest_file(
        &self,
        job: &str,
        path: impl AsRef<Path>,
        progress: impl FnMut(u64),
    ) -> Result<IngestReport, Error> {
        self.upload_file(job, path.as_ref(), None, progress).await
    }

    /// Like [`ingest_file`](Self::ingest_file), for a file in `format` whatever its extension.
    pub async fn ingest_file_as(
        &self,
        job: &str,
        path: impl AsRef<Path>,
        format: InputFormat,
        progress: impl FnMut(u64),
    ) -> Result<IngestReport, Error> {
        self.upload_file(job, path.as_ref(), Some(format), progress).await
    }

    async fn upload_file(
        &self,
        job: &str,
        path: &Path,
        format: Option<InputFormat>,
        progress: impl FnMut(u64),
    ) -> Result<IngestReport, Error> {
        let name = path.display().to_string();
        let file = File::open(path).await.map_err(|cause| unreadable(&name, cause))?;
        let metadata = file.metadata().await.map_err(|cause| unreadable(&name, cause))?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let file_name = Some(format.map_or(file_name.to_string(), |it| it.added_to(&file_name)));
        if metadata.is_file() {
            upload(&self.core, job, file_name, Seekable::new(file, name), progress).await
        } else {
            upload(&self.core, job, file_name, Pipe::new(file, name), progress).await
        }
    }

    /// Like [`ingest`](Self::ingest), streaming input that can be read only once, such as a pipe.
    ///
    /// Once it is past its first chunk, such an upload cannot be retried: it fails if the
    /// connection breaks, and the error says how much had arrived.
    pub async fn ingest_reader(
        &self,
        job: &str,
        reader: impl AsyncRead + Unpin,
        progress: impl FnMut(u64),
    ) -> Result<IngestReport, Error> {
        upload(&self.core, job, None, Pipe::new(reader, "the input".to_owned()), progress).await
    }

    /// Like [`ingest_reader`](Self::ingest_reader), for input in `format` and not the job's own.
    pub async fn ingest_reader_as(
        &self,
        job: &str,
        reader: impl AsyncRead + Unpin,
        format: InputFormat,
        progress: impl FnMut(u64),
    ) -> Result<IngestReport, Error> {
        let input = Pipe::new(reader, "the input".to_owned());
        upload(&self.core, job, Some(format.added_to("client")), input, progress).await
    }

    /// What this client and its clones have done so far.
    pub fn stats(&self) -> Stats {
        Stats { location_lookups: self.core.routes.lookups() }
    }

    /// For requests that any node can answer, and that do no harm if they arrive twice.
    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        let (response, _) =
            retrying(self.core.timeout, || self.core.nodes.ask_any(&request)).await?;
        report(response)
    }
}

impl fmt::Debug for QueryableStateClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut client = f.debug_struct("QueryableStateClient");
        client.field("timeout", &self.core.timeout).finish_non_exhaustive()
    }
}
