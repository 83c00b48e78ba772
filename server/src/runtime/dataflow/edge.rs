//! Reads one edge's queues, and makes frames of their changes.

use bytes::Bytes;

use super::asks::{Answer, Ask};
use super::outlet::Outlet;
use crate::binary::{Corrupt, Reader};
use crate::format::Limits;
use crate::job::{Edge, Plan, Stage};
use crate::log::{Forwarded, Origin, Payload};
use crate::router::{Blocked, StageBatch};
use crate::state::Change;
use crate::time::Millis;

/// How much of an edge's queues makes a frame.
const BATCH_BYTES: u64 = 1 << 20;
const MIN_SHARE_BYTES: u64 = 16 << 10;

pub struct EdgeReader<'p> {
    plan: &'p Plan,
    limits: Limits,
    pub stage: &'p Stage,
    pub edge: Edge,
    /// By partition: how far its queue has been taken.
    pub sent: Vec<u64>,
}

impl<'p> EdgeReader<'p> {
    pub fn new(plan: &'p Plan, edge: Edge, limits: Limits) -> Self {
        let stage =
            plan.stages.iter().find(|it| it.state == edge.to).expect("an edge leads to a stage");
        Self { plan, limits, stage, edge, sent: vec![0; plan.partitions as usize] }
    }

    pub fn batch(&self) -> StageBatch<'p> {
        StageBatch::new(self.plan, self.stage, self.edge, self.limits)
    }

    /// The next changes of the partitions that have not come to their `ends`. `None` once all have.
    pub async fn take(
        &mut self,
        ends: &[u64],
        outlet: &impl Outlet,
    ) -> Result<Option<Vec<Bytes>>, Blocked> {
        let behind = Vec::from_iter((0..ends.len()).filter(|it| self.sent[*it] < ends[*it]));
        let Some(max_bytes) =
            BATCH_BYTES.checked_div(behind.len() as u64).map(|it| it.max(MIN_SHARE_BYTES))
        else {
            return Ok(None);
        };
        let ask = |partition: &usize| {
            (
                *partition as u32,
                Ask::Changes { edge: self.edge.number, sent: self.sent[*partition], max_bytes },
            )
        };
        let (asks, mut taken) = (Vec::from_iter(behind.iter().map(ask)), Vec::new());
        for (partition, answer) in
            behind.into_iter().zip(outlet.fetch(self.edge.to, &asks, false).await?)
        {
            if let Some(Answer::Changes(changes, end)) = answer {
                self.sent[partition] = end;
                taken.push(changes);
            }
        }
        Ok(Some(taken))
    }

    /// The payload that has `batch`, and takes all that has been read out of the queues.
    pub fn payload(&self, batch: StageBatch, watermark: Millis, cursor: Bytes) -> Payload {
        let mut records = batch.into_records();
        records.origin = Origin::Forwarded(Forwarded {
            state: self.edge.to,
            edge: self.edge.number,
            offsets: self.sent.clone(),
            watermark,
        });
        records.mark.cursor = cursor;
        records.into()
    }
}

pub fn for_each_change<'c>(
    taken: &'c [Bytes],
    mut visit: impl FnMut(Change<'c>),
) -> Result<(), Corrupt> {
    for mut reader in taken.iter().map(|changes| Reader::new(changes)) {
        while !reader.is_empty() {
            visit(Change::read(&mut reader)?);
        }
    }
    Ok(())
}
