//! Goes through a range of a state's entries in key order, across its partitions.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use qstate_proto::wire::Entry;
use qstate_proto::{ApiError, ErrorCode};

use super::MAX_ENTRIES;
use super::reader::{KeyReader, weight_bytes};
use crate::state::{KeyRange, Listed, ReadTier, StoredEntry};

/// One turn on a scan thread reads about this much, counting a key with no entry as a small one.
const TURN_BYTES: usize = 256 << 10;
/// Or it ends after this much work.
const TURN_STEPS: u64 = 200_000;
const ABSENT_KEY_BYTES: usize = 64;
const MAX_LISTED_KEYS: usize = 512;

/// Takes the entries of a sweep, on a scan thread.
pub(super) trait Visitor: Send + 'static {
    fn visit(&mut self, key: String, entry: Entry) -> Result<ControlFlow<()>, ApiError>;

    /// Hears of a key whose entry is `too_large`. Unless it gives the error back, the sweep ends there.
    fn on_too_large(&mut self, refusal: ApiError) -> Result<(), ApiError> {
        Err(refusal)
    }

    /// Hears how much work the sweep has done so far.
    fn note_steps(&mut self, _steps: u64) {}
}

/// Shows `visitor` the entries in `range` until it has had enough, which is expected to be after
/// about `expected` of them. Dropping the future ends the sweep, and lets go of all that it holds.
pub(super) async fn sweep<V: Visitor>(
    reader: KeyReader,
    range: KeyRange,
    expected: usize,
    mut visitor: V,
) -> Result<(V, KeyReader), ApiError> {
    let target = reader.target.clone();
    let partitions = reader.target.replicas.plan.partitions;
    let keys = |_| PartitionKeys { rest: Some(range.clone()), ..Default::default() };
    let mut sweep = Sweep {
        reader,
        listings: (0..partitions).map(keys).collect(),
        heads: BinaryHeap::new(),
        headless: (0..partitions).collect(),
        // A little more than an even share, so that most partitions are listed only once.
        keys_at_once: MAX_LISTED_KEYS.min(expected / partitions as usize * 5 / 4 + 8),
    };
    let _permit = target.replicas.resources.scans.permit(expected <= MAX_ENTRIES as usize).await;
    loop {
        let turn =
            move |tier: &ReadTier| Ok((sweep.take_turn(&mut visitor, tier)?, sweep, visitor));
        let flow;
        (flow, sweep, visitor) = target.run_long(ReadTier::Long, turn).await?;
        if flow.is_break() {
            return Ok((visitor, sweep.reader));
        }
    }
}

struct Sweep {
    reader: KeyReader,
    /// By partition.
    listings: Vec<PartitionKeys>,
    /// The next key of each partition that has one, apart from those in `headless`.
    heads: BinaryHeap<Reverse<(String, u32)>>,
    headless: Vec<u32>,
    keys_at_once: usize,
}

#[derive(Default)]
struct PartitionKeys {
    /// What the store has for its key in [`Sweep::heads`].
    head_entry: Option<StoredEntry>,
    listed: std::vec::IntoIter<Listed>,
    /// What is not yet listed.
    rest: Option<KeyRange>,
}

impl Sweep {
    /// Breaks once the sweep is over.
    fn take_turn(
        &mut self,
        visitor: &mut impl Visitor,
        tier: &ReadTier,
    ) -> Result<ControlFlow<()>, ApiError> {
        self.reader.refresh();
        let (mut bytes, last_step) = (0, self.reader.steps + TURN_STEPS);
        while bytes < TURN_BYTES && self.reader.steps < last_step {
            let Some((partition, listed)) = self.next_key()? else {
                return Ok(ControlFlow::Break(()));
            };
            visitor.note_steps(self.reader.steps);
            let entry = match self.reader.read(partition, (&listed).into(), tier) {
                Err(refusal) if refusal.code == ErrorCode::TooLarge => {
                    return visitor.on_too_large(refusal).map(ControlFlow::Break);
                }
                read => read?.flatten(),
            };
            bytes += entry.as_ref().map_or(ABSENT_KEY_BYTES, |it| weight_bytes(&listed.key, it));
            if let Some(entry) = entry
                && visitor.visit(listed.key, entry)?.is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn next_key(&mut self) -> Result<Option<(u32, Listed)>, ApiError> {
        while let Some(partition) = self.headless.pop() {
            let keys = &mut self.listings[partition as usize];
            if let Some(mut range) = keys.rest.take_if(|_| keys.listed.len() == 0)
                && let Some(state) = self.reader.state_in(partition)
            {
                let listing = state.list_keys(&range, self.keys_at_once)?;
                if let Some(last) = listing.keys.last().filter(|_| listing.is_full()) {
                    range.skip_past(&last.key);
                    keys.rest = Some(range);
                }
                keys.listed = listing.keys.into_iter();
            }
            if let Some(Listed { key, stored }) = keys.listed.next() {
                keys.head_entry = stored;
                self.heads.push(Reverse((key, partition)));
            }
        }
        let Some(Reverse((key, partition))) = self.heads.pop() else { return Ok(None) };
        self.headless.push(partition);
        let stored = self.listings[partition as usize].head_entry.take();
        Ok(Some((partition, Listed { key, stored })))
    }
}
