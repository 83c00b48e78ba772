//! Sending records so that each counts once.
//!
//! An upload has a connection to itself, so reads never queue behind its chunks. After a failure
//! it starts again from the first byte, with the same idempotency key and the same chunks, and the
//! node skips what it already has.

mod input;

use qstate_proto::report::IngestReport;
use qstate_proto::wire::{Chunk, Request, Response, Upload};
use tokio::time::timeout;

pub(crate) use self::input::{Input, Pipe, Seekable, unreadable};
use crate::Error;
use crate::client::Core;
use crate::connection::report;
use crate::nodes::Node;
use crate::retry::{Retry, timed_out};
use crate::slow::call_patiently;

/// How an upload's records are written, where its name does not tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    /// JSON objects, one to a line or in an array.
    Json,
    /// A table with the job's delimiter, or else the one that its header shows.
    Csv,
    /// A table with tabs between its cells.
    Tsv,
    /// Lines, for a job that reads text.
    Text,
    /// A container file, or records with the job's `schema`.
    Avro,
    /// Messages with the job's `schema`, each after its length.
    Protobuf,
    /// A whole file.
    Parquet,
}

impl InputFormat {
    /// A node goes by a name's last extension, so this adds one unless `name` has it.
    pub(crate) fn added_to(self, name: &str) -> String {
        let extension = match self {
            Self::Json => ".json",
            Self::Csv => ".csv",
            Self::Tsv => ".tsv",
            Self::Text => ".txt",
            Self::Avro => ".avro",
            Self::Protobuf => ".protobuf",
            Self::Parquet => ".parquet",
        };
        format!("{}{extension}", name.strip_suffix(extension).unwrap_or(name))
    }
}

pub(crate) async fn upload(
    core: &Core,
    job: &str,
    file_name: Option<String>,
    input: impl Input,
    progress: impl FnMut(u64),
) -> Result<IngestReport, Error> {
    let header = Upload { job: job.to_owned(), file_name, idempotency_key: Some(random_key()) };
    let mut uploader = Uploader { core, header, input, progress, furthest_bytes: 0 };
    let outcome = uploader.run().await;
    outcome.map_err(|error| match uploader.furthest_bytes {
        0 => error,
        bytes => {
            error.noting(format_args!("{bytes} bytes had arrived, and records may have counted"))
        }
    })
}

/// From the system's generator: two uploads that shared a key could be taken for one.
pub(crate) fn random_key() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

struct Uploader<'a, I, P> {
    core: &'a Core,
    header: Upload,
    input: I,
    progress: P,
    /// The most that any attempt has had acknowledged.
    furthest_bytes: u64,
}

impl<I: Input, P: FnMut(u64)> Uploader<'_, I, P> {
    async fn run(&mut self) -> Result<IngestReport, Error> {
        let mut setback = None;
        loop {
            let furthest_before = self.furthest_bytes;
            let failure = match self.attempt().await {
                Err(failure) if failure.is_transient() => failure,
                outcome => return outcome,
            };
            if !self.input.rewind().await? {
                return Err(failure.noting("input from a pipe cannot be read again to retry"));
            }
            // An upload may take any time. The deadline is for getting past a setback.
            if self.furthest_bytes > furthest_before {
                setback = None;
            }
            let retry = setback.get_or_insert_with(|| Retry::within(self.core.timeout));
            retry.pause_after(failure).await?;
        }
    }

    async fn attempt(&mut self) -> Result<IngestReport, Error> {
        let first = self.input.next_chunk().await?;
        let nodes = &self.core.nodes;
        let seed = &nodes.reachable().await?;
        self.send_from(first, seed).await.inspect_err(|error| nodes.blame(seed, error))
    }

    async fn send_from(&mut self, first: Chunk, node: &Node) -> Result<IngestReport, Error> {
        let limit = self.core.timeout;
        let (mut sent_bytes, mut last) = (first.bytes.len() as u64, first.last);
        let is_parquet = first.bytes.starts_with(b"PAR1");
        let request = Request::Ingest { upload: self.header.clone(), first };
        let (mut response, connection) = node.call_alone(&request, limit).await?;
        loop {
            if sent_bytes > self.furthest_bytes {
                self.furthest_bytes = sent_bytes;
                (self.progress)(sent_bytes);
            }
            match response {
                response if last => {
                    return report(response).inspect(|_| node.keep_spare(connection));
                }
                Response::Done => {}
                _ => return Err(Error::wrong_answer()),
            }
            let chunk = self.input.next_chunk().await?;
            sent_bytes += chunk.bytes.len() as u64;
            last = chunk.last;
            let request = Request::IngestMore(chunk);
            // A node can read Parquet only once it has all of it, and that may take any time.
            response = match last && is_parquet {
                true => call_patiently(&connection, &request, limit).await?,
                false => timeout(limit, connection.call(&request))
                    .await
                    .map_err(|_| timed_out(limit))??,
            };
        }
    }
}
