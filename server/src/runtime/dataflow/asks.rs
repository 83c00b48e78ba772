//! What a stage or a lookup asks of a partition's owner.

use qstate_proto::wire::WindowQuery;
use serde::{Deserialize, Serialize};

use crate::router::Found;
use crate::state::Joined;

/// The asks for one node, each with its partition.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fetch {
    pub(super) state: String,
    pub(super) windows: Windows,
    pub(super) asks: Vec<(u32, Ask)>,
}

/// What a lookup reads of a key, and for `spans` each as it was written.
pub type Windows = (Option<WindowQuery>, Vec<String>);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Ask {
    /// About `max_bytes` of the changes in the queue of one of the state's edges, after the offset `sent`.
    Changes {
        edge: usize,
        sent: u64,
        max_bytes: u64,
    },
    /// Of a join's own state: a key's entry, and perhaps so many of its rows from one on.
    Joined {
        key: String,
        rows: Option<(Vec<u8>, usize)>,
    },
    Value {
        key: String,
    },
    /// Of kept input.
    Chunk {
        key: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// End to end, and the offset of the last.
    Changes(bytes::Bytes, u64),
    Joined(Joined),
    Value(Found),
    Chunk(Option<bytes::Bytes>),
}

impl Answer {
    pub(super) fn weight_bytes(&self) -> usize {
        16 + match self {
            Self::Changes(changes, _) => changes.len(),
            Self::Joined(it) => {
                it.entry.iter().chain(it.rows.iter().map(|(row, _)| row)).map(|it| it.len()).sum()
            }
            Self::Chunk(bytes) => bytes.as_ref().map_or(0, |it| it.len()),
            Self::Value(found) => found.iter().flatten().map(String::len).sum(),
        }
    }
}
