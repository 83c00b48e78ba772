//! The messages that read a state. Times and spans are in milliseconds, and values are JSON text.

use serde::{Deserialize, Serialize};

use crate::report::JobStatus;
use crate::{JobId, Position};

/// What every read of several keys starts with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Read {
    pub job: JobId,
    pub state: String,
    /// By partition: its part of the answer must be no older than this. It may be short or empty.
    pub after: Vec<Option<Position>>,
    /// For a windowed state. Without it, a top-N takes the window that holds the present, and any
    /// other read the newest windows.
    pub windows: Option<WindowQuery>,
    /// A standby may answer, though it may be behind.
    pub accepts_stale: bool,
    /// Only these are read, and the node must have them itself. Without it a node reads all that the
    /// request is about, and asks other nodes for what they have.
    pub partitions: Option<Vec<u32>>,
}

/// One page of the keys that meet every condition, in bytewise order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub prefix: String,
    pub from_key: String,
    /// Exclusive.
    pub to_key: Option<String>,
    /// 100 by default, and at most 10,000. A page of large values may end sooner.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// The keys with the greatest or least values. Ties are in key order, and NULLs last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Top {
    /// 10 by default, and at most 10,000.
    pub n: Option<u32>,
    /// The field to rank by, if values are objects.
    pub by: Option<String>,
    pub is_ascending: bool,
    /// Only the keys that start with it are ranked.
    pub prefix: String,
}

/// What a watch is of.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Watched {
    Key(String),
    Prefix(String),
}

/// A read that can be of a [`Part`] of each value.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ReadTarget {
    Keys(Vec<String>),
    Scan(Scan),
    Top(Top),
    Watch(Watched),
}

/// What a read gives in place of each whole value. A path is a field's name, or names with dots
/// between them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Part {
    /// An object of those of these paths that the value has, or `null` if the value is no object.
    Fields(Vec<String>),
    /// `{"value": PAGE, "next": CURSOR}`, where the page is an object or a list like the whole. A
    /// windowed state gives one [`Content::Merged`] value, by default the window that holds the present.
    Elements(Elements),
    /// How many elements there are, of the value or of what is at the path `of`. Windows are as for
    /// `Elements`.
    Count { of: Option<String> },
}

/// One page of the members of an object, or of the items of a list.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Elements {
    /// The path of the object or list, unless that is the value itself.
    pub of: Option<String>,
    /// Only the members whose names start with it.
    pub prefix: String,
    /// 1,000 by default, and at most 10,000. A page of large elements may end sooner.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// What the reader of an answer must know so as not to be misled. Since version 2, remarks follow
/// their response in its frame, where an earlier version passes over them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Remarks {
    /// The job has failed or is cancelled, so its values are not kept up to date.
    pub job_status: Option<JobStatus>,
    /// A merge reaches back before this time, from which on the state has all of its events.
    pub partial_before: Option<i64>,
}

impl Remarks {
    /// Those of an answer that is made of two.
    pub fn and(self, other: Self) -> Self {
        Self {
            job_status: self.job_status.or(other.job_status),
            partial_before: self.partial_before.max(other.partial_before),
        }
    }
}

/// Which of a key's windows to read, and how.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum WindowQuery {
    /// The newest `limit` of the windows that start in `from..to`. Answered by [`Content::Windows`].
    List { from: Option<i64>, to: Option<i64>, limit: Option<u32> },
    /// All of the windows that start in `from..to`. Answered by one [`Content::Merged`] value.
    Merge { from: Option<i64>, to: Option<i64> },
    /// For each span, the windows that overlap that long up to `at`. Answered by [`Content::Merged`].
    Trailing { spans: Vec<i64>, at: At },
    /// The window that holds `at`, and of several the first to end. Answered by
    /// [`Content::Windows`] with one or none.
    Holding { at: At },
    /// Since version 2. The tumbling windows that start in `from..to`, merged into runs of one `step`,
    /// empty ones too. Answered by [`Content::Windows`].
    Steps { from: i64, to: i64, step: i64 },
}

/// The time that a read is about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum At {
    /// Now, or `Latest` once the job has finished.
    #[default]
    Default,
    /// The job's newest event time.
    Latest,
    Time(i64),
}

/// The answer to a read of one key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The answer shows nothing from the log past this point.
    pub position: Position,
    /// In epoch milliseconds.
    pub watermark: Option<i64>,
    /// `None` for an unknown key.
    pub entry: Option<Entry>,
    #[serde(skip)]
    pub remarks: Remarks,
}

/// A read that rides on a post, and is of whichever key its event has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StateRead {
    pub state: String,
    pub windows: Option<WindowQuery>,
    pub part: Option<Part>,
}

/// The answer to a [`StateRead`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyReading {
    /// As the state stores it.
    pub key: String,
    pub reading: Reading,
    pub remarks: Remarks,
}

/// How fresh a read of several keys is. Each entry is whole, but they are read one after another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Freshness {
    /// By partition, for those that were read: the answer shows nothing from the log past this.
    pub positions: Vec<Option<Position>>,
    /// The lowest among those partitions.
    pub watermark: Option<i64>,
    /// Some of it is from a standby.
    pub is_stale: bool,
    #[serde(skip)]
    pub remarks: Remarks,
}

impl Freshness {
    /// A position that covers the whole answer.
    pub fn position(&self) -> Option<Position> {
        self.positions.iter().flatten().copied().max_by_key(|position| position.sequence())
    }
}

/// The answer to a multi-get: an entry for each key, in the same order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entries {
    pub freshness: Freshness,
    pub entries: Vec<Option<Entry>>,
}

/// The answer to a scan or a top-N.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub freshness: Freshness,
    pub entries: Vec<(String, Entry)>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

/// The next part of a watch. With no changes, it only shows that the watch is alive.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub freshness: Freshness,
    /// Each key is as the state stores it. A removal may be of a key that the watch never showed.
    pub changes: Vec<(String, Change)>,
    /// All the entries that there were when the watch began have been given, here or earlier. They
    /// come first and in key order, and no answer has both those and later changes.
    pub is_live: bool,
}

/// What a key has come to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Entry(Entry),
    Removed(Removal),
}

/// Why a key or a window is gone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Removal {
    Deleted,
    Expired,
    /// A session has become part of one that starts earlier. Only sinks are told of this.
    Merged,
    /// It no longer meets a sink's `when`. Only that sink is told of this.
    Unmatched,
}

impl Removal {
    /// How JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Expired => "expired",
            Self::Merged => "merged",
            Self::Unmatched => "unmatched",
        }
    }
}

/// What a state holds for one key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// When the key's newest event arrived, in epoch milliseconds.
    pub updated_at: i64,
    pub content: Content,
}

/// The shape of an entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// The value of a state without windows.
    Value(String),
    /// Oldest first. `more` says that older ones were left out.
    Windows {
        windows: Vec<Window>,
        more: bool,
    },
    Merged(Vec<Merged>),
}

/// One window of one key.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub start: i64,
    pub end: i64,
    pub value: String,
    pub is_complete: bool,
    pub is_final: bool,
}

/// One value for several windows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Merged {
    /// The start and end that it covers. `None` for a merge that found no window.
    pub covers: Option<(i64, i64)>,
    pub value: String,
}
