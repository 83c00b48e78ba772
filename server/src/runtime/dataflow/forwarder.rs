//! Forwards changes in waves.
//!
//! A wave starts from a frame that every partition has applied. It takes the stages by their depth: it forwards
//! all that their edges have, and waits for that to be applied. At its end, all that follows from that frame has
//! reached every state. The sources go on meanwhile, so under load each wave carries more.
//!
//! It keeps nothing that the log does not have, so a crash or a failover may end it anywhere.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use super::edge::{EdgeReader, for_each_change};
use super::join::{self, FanOut};
use super::outlet::{LogOutlet, Outlet};
use super::{Dataflow, Settled};
use crate::job::{Plan, Stage};
use crate::log::{Payload, SplitId, Tail};
use crate::router::{Blocked, Router};
use crate::runtime::replicas::Replicas;
use crate::task::View;
use crate::time::{self, Millis, Moment};

pub struct Forwarder {
    outlet: LogOutlet,
    home: Arc<View>,
    flow: Arc<Dataflow>,
}

impl Forwarder {
    pub fn new(
        replicas: Arc<Replicas>,
        router: Arc<Router>,
        tail: Arc<Tail>,
        home: Arc<View>,
        flow: Arc<Dataflow>,
    ) -> Self {
        Self { outlet: LogOutlet { replicas, router, tail, appended: VecDeque::new() }, home, flow }
    }

    /// Runs until the log ends.
    pub async fn run(mut self) -> Result<(), Blocked> {
        let (plan, tail) = (self.outlet.replicas.plan.clone(), self.outlet.tail.clone());
        // By then each partition has reported its queues as the last forwarder left them.
        tail.wait_until(|log| log.all_are_serving() || log.ended.is_some()).await?;
        self.outlet.applied(tail.progress(|log| log.appended)).await?;
        let limits = self.outlet.replicas.resources.settings.limits;
        let mut readers =
            Vec::from_iter(plan.edges().map(|edge| EdgeReader::new(&plan, edge, limits)));
        for reader in readers.iter().filter(|it| it.edge.number > 0) {
            let cursor = self.outlet.router.cursor(
                plan.states[reader.edge.to].streams[0],
                SplitId::of_edge(reader.edge.number),
            );
            let left = FanOut::all_in(&cursor).map_err(|it| self.outlet.damaged(it))?;
            join::finish_fan_out(reader, left, &mut self.outlet).await?;
        }
        let depths = Vec::from_iter(plan.stages.iter().map(|it| it.depth).sorted().dedup());
        loop {
            let (began, mut through) = (time::now(), None);
            for depth in &depths {
                // A watermark must not overtake the changes that came before it.
                let (sequence, moments) = {
                    let ledger = self.home.ledger.lock();
                    (ledger.sequence, ledger.moments())
                };
                self.outlet.applied(sequence).await?;
                let through = *through.get_or_insert(sequence);
                // A stage's entries come before its rows, so that new rows seldom need joining twice.
                for (index, reader) in
                    readers.iter_mut().enumerate().rev().filter(|(_, it)| it.stage.depth == *depth)
                {
                    self.forward(index, reader, began).await?;
                    if reader.edge.number == 0 {
                        self.tell_time(&plan, reader, &moments, through).await?;
                    }
                }
                self.outlet.all_applied().await?;
            }
            let through = through.unwrap_or_default();
            *self.flow.working_on.lock() = None;
            self.flow
                .settled
                .send_replace(Settled { through, by: through.max(self.outlet.last()) });
            self.outlet.applied(through + 1).await?;
        }
    }

    /// Forwards all that the edge with this index has now.
    async fn forward(
        &mut self,
        index: usize,
        reader: &mut EdgeReader<'_>,
        began: Millis,
    ) -> Result<(), Blocked> {
        let pending = self.flow.pending(index);
        reader.sent.iter_mut().zip(&pending).for_each(|(sent, it)| *sent = it.start.max(*sent));
        let ends = Vec::from_iter(pending.into_iter().map(|it| it.end));
        if reader.sent.iter().zip(&ends).any(|(sent, end)| sent < end) {
            *self.flow.working_on.lock() = Some((began, index));
        }
        forward(reader, &ends, &mut self.outlet).await
    }

    /// Moves a stage's watermark up to that of its rows, and ends it once all that it comes from has ended.
    /// It has been given all that follows from the frames up to `through`.
    async fn tell_time<'p>(
        &mut self,
        plan: &'p Plan,
        reader: &EdgeReader<'p>,
        moments: &[Moment],
        through: u64,
    ) -> Result<(), Blocked> {
        let Stage { state, .. } = *reader.stage;
        let (own, from, shown) = (
            &plan.states[state],
            &plan.states[reader.edge.from],
            moments[reader.edge.from].watermark,
        );
        let watermark =
            from.windowing.as_ref().map_or(shown, |windowing| windowing.open_from(shown));
        // A window must not become final while the entries of its rows are still being loaded.
        let mut joined = own.upstream[1..].iter().flat_map(|it| plan.sources_of(*it));
        let is_loaded = |source: usize| {
            !plan.sources[source].loads
                || self.outlet.router.loaded_at(source).is_some_and(|at| at <= through)
        };
        if own.windowing.is_some() && watermark > moments[state].watermark && joined.all(is_loaded)
        {
            self.outlet.append(reader.payload(reader.batch(), watermark, Bytes::new())).await?;
        }
        if !moments[state].has_ended && own.upstream.iter().all(|it| moments[*it].has_ended) {
            self.outlet.append(Payload::Ended { stream: own.streams[0] }).await?;
        }
        Ok(())
    }
}

/// Takes an edge's changes to its stage, up to each partition's offset in `ends`.
pub async fn forward(
    reader: &mut EdgeReader<'_>,
    ends: &[u64],
    outlet: &mut impl Outlet,
) -> Result<(), Blocked> {
    while let Some(taken) = reader.take(ends, outlet).await? {
        let mut batch = reader.batch();
        if reader.edge.number > 0 {
            let mut left = join::take_entries(reader, &taken, &mut batch, outlet).await?;
            join::fan_out(reader, &mut left, batch, outlet).await?;
            join::finish_fan_out(reader, left, outlet).await?;
            continue;
        }
        let mut changes = Vec::new();
        for_each_change(&taken, |change| changes.extend(batch.take_row(change)))
            .map_err(|it| outlet.damaged(it))?;
        join::pass_on(reader.stage, 0, changes, &mut batch, outlet).await?;
        outlet.append(reader.payload(batch, Millis::MIN, Bytes::new())).await?;
    }
    Ok(())
}
