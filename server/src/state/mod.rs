//! Keyed state: what a partition keeps for each state of its job, and how that is read. It knows
//! nothing of what an event does to a value, which is for [`operator`](crate::operator).
//!
//! A state has two sides. Its [`StateWriter`] belongs to one task, and is the only writer. Its [`State`]
//! is shared, and readers use it from their own threads. They meet at one lock, which the task holds
//! exclusively only to change memory, for microseconds at a time: never over I/O, user code or work
//! that grows with the table.

mod change;
mod changelog;
mod collections;
mod entry;
mod extent;
mod hot_keys;
mod outbox;
mod rankings;
mod read;
mod receipts;
mod rollups;
mod seed;
mod shared;
mod table;
mod timers;
mod watchers;
mod writer;

use std::ops::ControlFlow;

pub use change::{Change, StateRow};
pub use changelog::Changelog;
pub use collections::{CollectionStore, DEDUP_COLLECTION, MissingElement};
pub use entry::{Cell, CellId, Cells, Entry, HotCell, Row, apply_additions};
pub use extent::Extent;
pub use outbox::{Matched, NewOutbox, Outbox, SinkBacklog, announce_reset};
pub use rankings::{Candidate, Leaders, Rank, RankingId, Rankings, SortKey};
pub use read::{
    FoundRows, Joined, KeyRange, Listed, MAX_ANSWER_BYTES, MAX_GATHERED_BYTES, MAX_HELD_BYTES,
    MAX_STEPS, MODEST_BYTES, ReadBudget, ReadFailure, ReadKey, ReadRequest, ReadTier, Reading,
    Rows, Selection, StoredEntry, empty_value, field, inside, time_of,
};
pub use receipts::Receipts;
pub use rollups::Rollups;
pub use seed::seed_edge;
pub use shared::{State, Tables};
pub use table::{Cached, SlotId};
pub use timers::{Action, Fired, TimeDomain, Timers};
pub use watchers::{ChangedKeys, InboxMemory, Subscription, Watchers};
pub use writer::{
    GROWTH_BYTES_AT_ONCE, Located, Locked, RUN_EVENTS, SideEffects, StateWriter, WARM_STEP_BYTES,
};

/// For the visitor of a scan.
fn stop_if(stops: bool) -> ControlFlow<()> {
    if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
