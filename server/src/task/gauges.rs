//! What a partition tells of itself. No result depends on it.
//!
//! All of it starts anew when the job is opened, but for the last checkpoint. That is noted as JSON in
//! the file `last-checkpoint` among the store's files. The note is not synced, and is believed only if
//! it has the sequence of the store's ledger.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::time::{self, Millis};

const NOTE: &str = "last-checkpoint";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The last frame that it has.
    sequence: u64,
    /// When it ended. One with no note has the clock of its last frame, and zero for the rest.
    pub at: Millis,
    pub took: Duration,
    pub bytes: u64,
}

impl Checkpoint {
    /// Notes a checkpoint that has just ended in the directory `store`.
    pub(super) fn note(store: &Path, sequence: u64, took: Duration, bytes: u64) -> Self {
        let checkpoint = Self { sequence, at: time::now(), took, bytes };
        if let Err(error) = fs::write(store.join(NOTE), serde_json::json!(checkpoint).to_string()) {
            tracing::debug!("cannot note the checkpoint in {}: {error}", store.display());
        }
        checkpoint
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Gauges {
    pub memory_bytes: usize,
    pub checkpoints: u64,
    pub last_checkpoint: Option<Checkpoint>,
    /// The latest that the next checkpoint begins, if there is anything to save.
    pub checkpoint_due: Option<Instant>,
    /// The clock of the checkpoint that it was opened from. Hot keys know of no event before it.
    pub opened_from: Option<Millis>,
}

impl Gauges {
    /// For a partition that is opened from the directory `store`, whose newest checkpoint has `ledger`.
    pub(super) fn restored(store: &Path, ledger: &Ledger) -> Self {
        let (sequence, clock) = (ledger.sequence, ledger.clock());
        let opened_from = (clock != Millis::MIN).then_some(clock);
        let note = fs::read(store.join(NOTE)).ok();
        let noted = note.and_then(|note| serde_json::from_slice::<Checkpoint>(&note).ok());
        // A store that is from a savepoint or from another node has no note.
        let unnoted =
            opened_from.map(|at| Checkpoint { sequence, at, took: Duration::ZERO, bytes: 0 });
        let last_checkpoint = noted.filter(|it| it.sequence == sequence).or(unnoted);
        Self { last_checkpoint, opened_from, ..Self::default() }
    }

    pub(super) fn checkpointed(&mut self, checkpoint: Checkpoint) {
        self.checkpoints += 1;
        (self.last_checkpoint, self.checkpoint_due) = (Some(checkpoint), None);
    }
}
