//! The native protocol.
//!
//! ```text
//! greeting   "QSTATE", version: u16 LE      each side sends one first, without waiting
//! frame      length: u32 LE, then that many bytes: (request id, message) in `codec`'s encoding
//! ```
//!
//! The client picks the request ids, and may have many requests in flight. Each gets one response
//! with the same id, in any order. A peer that breaks the framing is disconnected. A node
//! that turns a whole connection away first sends an error with the id [`NO_REQUEST`].
//!
//! The protocol grows by adding variants at the end of an enum, along with a higher [`VERSION`]. A
//! side sends only the variants that the version in its peer's greeting knows. It also grows by what
//! follows a message in its frame, such as [`Remarks`], which a side that does not know it ignores.

mod read;

use std::fmt;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
pub use read::{
    At, Change, Changes, Content, Elements, Entries, Entry, Freshness, KeyReading, Merged, Page,
    Part, Read, ReadTarget, Reading, Remarks, Removal, Scan, StateRead, Top, Watched, Window,
    WindowQuery,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ApiError, JobId, Position, codec};

/// The newest protocol version that this library speaks.
pub const VERSION: u16 = 2;

/// The id of a response that is about the connection, and is its last.
pub const NO_REQUEST: u64 = u64::MAX;

/// The length of a greeting.
pub const GREETING_BYTES: usize = 8;

/// A watch that has nothing to tell is still answered this often.
pub const WATCH_HEARTBEAT: Duration = Duration::from_secs(5);

const MAGIC: &[u8; 6] = b"QSTATE";
const LENGTH_BYTES: usize = 4;

/// What a client asks. Where a `job` is text, it is a name or an id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Asks where a state's partitions live. Answered by [`Response::Location`].
    Locate { job: String, state: String },
    /// Reads one key, from the node that owns it. Answered by [`Response::Reading`].
    Get {
        job: JobId,
        state: String,
        key: String,
        /// The answer must be no older than this.
        after: Option<Position>,
        /// For a windowed state. Without it, that gives its newest windows.
        windows: Option<Box<WindowQuery>>,
    },
    /// Answered by a [`Response::Report`] of `Vec<JobReport>`.
    Jobs,
    /// Answered by a [`Response::Report`] of `JobReport`.
    Status { job: String },
    /// Creates, updates or resumes the job that a job file describes, and erases the data of the
    /// states in `reset`. Sent again with the same key, it changes nothing more. Answered like `Status`.
    Submit { job_file: String, reset: Vec<String>, idempotency_key: Option<String> },
    /// Stops a job's ingest. Answered like `Status`.
    Cancel { job: String },
    /// Erases a job. Answered by [`Response::Done`].
    Delete { job: String },
    /// Answered by a [`Response::Report`] of `Vec<Reject>`, newest first.
    Rejects { job: String },
    /// Starts an upload of records. A connection carries one upload at a time, and an error or a
    /// new `Ingest` ends it.
    Ingest { upload: Upload, first: Chunk },
    /// Goes on with the connection's upload, once the chunk before has been answered.
    IngestMore(Chunk),
    /// Gives the connection's later requests this token's role. Answered by [`Response::Done`],
    /// also by a node that needs no token.
    Authenticate(Token),
    /// Answered by [`Response::Entries`].
    GetMany { read: Box<Read>, keys: Vec<String> },
    /// Answered by [`Response::Page`].
    Scan { read: Box<Read>, scan: Box<Scan> },
    /// Answered by [`Response::Page`].
    Top { read: Box<Read>, top: Box<Top> },
    /// Starts a watch, and is answered at once by its first [`Response::Changes`]. A connection
    /// carries one watch at a time, and an error or a new `Watch` ends it.
    Watch { read: Box<Read>, watched: Watched },
    /// Asks for the watch's next [`Response::Changes`], once those before have come. Until then
    /// the node merges each key's changes, so a slow caller needs no buffer.
    WatchMore,
    /// Answered by a [`Response::Report`] of `BackPressure`.
    BackPressure { job: String },
    /// Answered by a [`Response::Report`] of `JobStats`.
    JobStats { job: String },
    /// Answered by a [`Response::Report`] of `NodeStats`.
    NodeStats,
    /// Takes a savepoint, and is answered by [`Response::Done`] once it is whole, however long that
    /// takes. Sent again with the same key, it succeeds if it did before.
    Savepoint { job: String, url: String, idempotency_key: Option<String> },
    /// Creates a job from the savepoint at `url`, without the states in `reset`. It is answered like
    /// `Status`, and is otherwise like `Savepoint`.
    Restore { job_file: String, reset: Vec<String>, url: String, idempotency_key: Option<String> },
    /// Answered by a [`Response::Report`] of `Vec<NodeReport>`.
    Nodes,
    /// From one node of a cluster to another, in terms of their own.
    Peer(Bytes),
    /// Since version 2. Like `Submit`, with its options as JSON so that they can gain fields.
    /// Answered like `Status`.
    SubmitWith { job_file: String, options: String },
    /// Since version 2. Reads a part of each value, and is answered like the read of whole ones.
    Select { read: Box<Read>, target: Box<ReadTarget>, part: Box<Part> },
    /// Since version 2. It has the id of an earlier read, whose answer is no longer wanted, and is
    /// answered by [`Response::Done`]. The read's own answer may still come first.
    Abandon,
    /// Since version 2. Removes a key, and if it `purges`, waits until no file holds its data, however
    /// long that takes. Answered by [`Response::Done`].
    DeleteKey { job: String, state: String, key: String, purges: bool },
    /// Since version 2. Posts one event, and reads the key that it has in each of some states.
    /// Answered by [`Response::Scored`].
    IngestAndRead { upload: Upload, event: Bytes, reads: Vec<StateRead> },
    /// Since version 2. Starts an export, and is answered by its first [`Response::Exported`], which has no bytes. A
    /// connection carries one export at a time, and an error or a new `Export` ends it.
    Export { job: String, state: String, format: crate::ExportFormat },
    /// Since version 2. Asks for the export's next piece, once the one before has come.
    ExportMore,
}

impl Request {
    /// The first version of the protocol that has it.
    pub fn version(&self) -> u16 {
        match self {
            Self::SubmitWith { .. }
            | Self::Select { .. }
            | Self::Abandon
            | Self::DeleteKey { .. }
            | Self::IngestAndRead { .. }
            | Self::Export { .. }
            | Self::ExportMore => 2,
            _ => 1,
        }
    }

    /// A read of whole values, or of a `part` of each.
    pub fn reading(read: Box<Read>, target: ReadTarget, part: Option<&Part>) -> Self {
        match (target, part) {
            (target, Some(part)) => {
                Self::Select { read, target: Box::new(target), part: Box::new(part.clone()) }
            }
            (ReadTarget::Keys(keys), None) => Self::GetMany { read, keys },
            (ReadTarget::Scan(scan), None) => Self::Scan { read, scan: Box::new(scan) },
            (ReadTarget::Top(top), None) => Self::Top { read, top: Box::new(top) },
            (ReadTarget::Watch(watched), None) => Self::Watch { read, watched },
        }
    }

    /// Undoes [`Self::reading`], so that no `Select` is left.
    pub fn without_part(self) -> (Self, Option<Part>) {
        match self {
            Self::Select { read, target, part } => {
                (Self::reading(read, *target, None), Some(*part))
            }
            whole => (whole, None),
        }
    }

    /// Whether it is a read that can take long, and that [`Self::Abandon`] stops.
    pub fn is_long_read(&self) -> bool {
        match self {
            Self::Get { windows, .. } => windows.is_some(),
            Self::Select { target, .. } => !matches!(**target, ReadTarget::Watch(_)),
            _ => matches!(self, Self::GetMany { .. } | Self::Scan { .. } | Self::Top { .. }),
        }
    }
}

/// A secret, which `Debug` does not show.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Token(pub String);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What an upload is for, and how to read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    /// Since version 2, `JOB/SOURCE` names one of its sources.
    pub job: String,
    /// Names the upload in rejects. Its extension tells the format, which is otherwise the job's.
    pub file_name: Option<String>,
    /// An upload sent again with the same key and the same first chunk counts each record once.
    pub idempotency_key: Option<String>,
}

/// A piece of an upload, cut at any byte. The last one is answered by a [`Response::Report`] of
/// `IngestReport` once all is applied, and the others by [`Response::Done`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub bytes: Bytes,
    pub last: bool,
}

impl Chunk {
    /// The most that a chunk may hold.
    pub const MAX_BYTES: usize = 256 << 10;
}

/// What a node answers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Response {
    Error(ApiError),
    Done,
    /// One of the types in [`crate::report`], as JSON.
    Report(String),
    Location(Location),
    Reading(Reading),
    Entries(Entries),
    Page(Page),
    Changes(Changes),
    Peer(Bytes),
    /// Since version 2. An `IngestReport` as JSON, and a result for each read, which is `None` if the
    /// event has no key in that state.
    Scored {
        report: String,
        results: Vec<Result<Option<KeyReading>, ApiError>>,
    },
    /// Since version 2.
    Exported(Exported),
}

/// A piece of an export.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Exported {
    pub bytes: Bytes,
    /// How much of the work is done, and about how much there is.
    pub done: u64,
    pub total: u64,
    /// Every row is from there.
    pub position: Position,
    /// It has no bytes, and says that the file is whole.
    pub is_last: bool,
}

impl Response {
    fn remarks(&mut self) -> Option<&mut Remarks> {
        match self {
            Self::Reading(Reading { remarks, .. }) => Some(remarks),
            Self::Entries(Entries { freshness, .. })
            | Self::Page(Page { freshness, .. })
            | Self::Changes(Changes { freshness, .. }) => Some(&mut freshness.remarks),
            _ => None,
        }
    }
}

/// Where a state's partitions live.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    pub job: JobId,
    /// Whether keys go through [`crate::fold_case`] before they are hashed.
    pub ignore_case: bool,
    /// The address of each partition's owner. `None` is the node that gave this answer, which may
    /// not know the address that it is reached by.
    pub owners: Vec<Option<String>>,
    /// The addresses of each partition's warm standbys. It is empty on one machine.
    pub standbys: Vec<Vec<String>>,
}

/// The peer does not follow the protocol, so nothing more can be read from it.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error("the peer does not speak qstate's native protocol")]
    Greeting,
    #[error("a frame of {length} bytes is past the limit of {max_bytes}")]
    TooLarge { length: usize, max_bytes: usize },
    #[error(transparent)]
    Malformed(#[from] codec::Malformed),
}

/// The bytes that open a connection.
pub fn greeting() -> [u8; GREETING_BYTES] {
    let mut bytes = [0; GREETING_BYTES];
    let (magic, version) = bytes.split_at_mut(MAGIC.len());
    magic.copy_from_slice(MAGIC);
    version.copy_from_slice(&VERSION.to_le_bytes());
    bytes
}

/// The version that a peer's greeting announces.
pub fn parse_greeting(bytes: &[u8; GREETING_BYTES]) -> Result<u16, ProtocolError> {
    match bytes {
        [magic @ .., low, high] if magic == MAGIC => Ok(u16::from_le_bytes([*low, *high])),
        _ => Err(ProtocolError::Greeting),
    }
}

/// Appends a frame to `out`.
pub fn write_frame<T: Serialize>(id: u64, message: &T, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    codec::encode(&(id, message), out);
    // Every peer's limit is below the largest length, so an outsize frame is refused, not misread.
    let length = u32::try_from(out.len() - start - LENGTH_BYTES).unwrap_or(u32::MAX);
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
}

/// Appends the frame of a response, with its remarks if it has any.
pub fn write_response(id: u64, mut response: Response, out: &mut Vec<u8>) {
    match response.remarks().copied().filter(|remarks| *remarks != Remarks::default()) {
        Some(remarks) => write_frame(id, &(response, remarks), out),
        None => write_frame(id, &response, out),
    }
}

/// The whole length of the first frame in `buffer`, once enough of it has arrived to tell.
pub fn frame_bytes(buffer: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(*buffer.first_chunk()?) as usize;
    Some(length.saturating_add(LENGTH_BYTES))
}

/// Takes the first frame out of `buffer`, or returns `None` if it has not all arrived.
///
/// No room is reserved for a frame's claimed length: the buffer grows only as bytes come.
pub fn read_frame<T: DeserializeOwned>(
    buffer: &mut BytesMut,
    max_bytes: usize,
) -> Result<Option<(u64, T)>, ProtocolError> {
    take_frame(buffer, max_bytes, |body| codec::decode(body).map(|(frame, _newer_fields)| frame))
}

/// [`read_frame`] for a response, with its remarks.
pub fn read_response(
    buffer: &mut BytesMut,
    max_bytes: usize,
) -> Result<Option<(u64, Response)>, ProtocolError> {
    take_frame(buffer, max_bytes, |body| {
        let ((id, mut response), rest) = codec::decode::<(u64, Response)>(body)?;
        if let Some(remarks) = response.remarks().filter(|_| !rest.is_empty()) {
            *remarks = codec::decode(rest)?.0;
        }
        Ok((id, response))
    })
}

fn take_frame<T>(
    buffer: &mut BytesMut,
    max_bytes: usize,
    decode: impl FnOnce(&[u8]) -> Result<T, codec::Malformed>,
) -> Result<Option<T>, ProtocolError> {
    let Some((length, rest)) = buffer.split_first_chunk::<LENGTH_BYTES>() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(*length) as usize;
    if length > max_bytes {
        return Err(ProtocolError::TooLarge { length, max_bytes });
    }
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let frame = decode(body)?;
    buffer.advance(LENGTH_BYTES + length);
    Ok(Some(frame))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn locate() -> Request {
        let (job, state) = ("j".to_owned(), "s".to_owned());
        Request::Locate { job, state }
    }

    #[test]
    fn the_bytes_are_frozen() {
        assert_eq!(&greeting(), b"QSTATE\x02\x00");
        let mut bytes = Vec::new();
        write_frame(5, &locate(), &mut bytes);
        write_frame(6, &Response::Done, &mut bytes);
        assert_eq!(bytes, b"\x06\0\0\0\x05\0\x01j\x01s\x02\0\0\0\x06\x01");
    }

    #[test]
    fn a_frame_is_read_only_once_it_is_whole() {
        let mut bytes = Vec::new();
        write_frame(5, &locate(), &mut bytes);
        let mut buffer = BytesMut::new();
        for byte in bytes {
            assert!(read_frame::<Request>(&mut buffer, 64).unwrap().is_none());
            buffer.extend_from_slice(&[byte]);
        }
        assert_eq!(read_frame(&mut buffer, 64).unwrap(), Some((5, locate())));
        assert!(buffer.is_empty());
    }

    #[test]
    fn remarks_reach_a_reader_that_knows_them_and_pass_by_one_that_does_not() {
        let reading = |remarks| {
            let position = Position::new(1, 2);
            Response::Reading(Reading { position, watermark: None, entry: None, remarks })
        };
        let job_status = Some(crate::report::JobStatus::Failed);
        let remarks = Remarks { job_status, partial_before: Some(7) };
        let mut bytes = Vec::new();
        write_response(5, reading(remarks), &mut bytes);
        let buffer = || BytesMut::from(&bytes[..]);
        assert_eq!(read_response(&mut buffer(), 64).unwrap(), Some((5, reading(remarks))));
        assert_eq!(read_frame(&mut buffer(), 64).unwrap(), Some((5, reading(Remarks::default()))));
    }

    #[test]
    fn broken_framing_is_an_error() {
        let read = |bytes: &[u8]| read_frame::<Request>(&mut BytesMut::from(bytes), 64);
        let huge = read(&[0xff; 4]);
        assert!(matches!(huge, Err(ProtocolError::TooLarge { .. })));
        let garbage = read(b"\x02\0\0\0\x01\x7f");
        assert!(matches!(garbage, Err(ProtocolError::Malformed(_))));
        assert!(parse_greeting(b"GET / HT").is_err());
    }
}
