//! Deleting a key, and purging it. Both go through the log, and so through the job's sequencer.

use std::sync::Arc;
use std::time::Duration;

use qstate_proto::{ApiError, ErrorCode, partition_of};
use tokio::time::{sleep, timeout};

use super::READY_WAIT;
use super::read::Target;
use crate::error::{conflict, not_ready, too_large};
use crate::exec;
use crate::job::Takes;
use crate::log::{Chunk, Erasure, Payload, SplitId};
use crate::node::Node;
use crate::router::Blocked;
use crate::runtime::{Call, Erase, KeptChunks, Sequencer, no_owner};
use crate::source::Chunks;
use crate::task::HOME;

/// How long a frame may take to be applied, and sinks to take what they have.
const STEP_WAIT: Duration = Duration::from_secs(30);
/// A purge rewrites whole partitions.
const PURGE_WAIT: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(10);

/// It is no error if there is no such key. It goes on to its end if its caller hangs up.
pub async fn erase(node: &Arc<Node>, erase: Erase) -> Result<(), ApiError> {
    let peers = node.job_by_id(erase.job)?.replicas()?.peers.clone();
    if erase.purges {
        // It is logged first, since one that fails may have deleted the key. The key itself must not outlast it here.
        node.audit(&node.job_by_id(erase.job)?.name, "purge");
    }
    let attempt = |_| async {
        let owner = peers.holders(erase.job, HOME).and_then(|holders| holders.owner);
        match owner.filter(|owner| Some(&**owner) != peers.address()) {
            Some(address) => peers.call(&address, &Call::Erase(erase.clone()), PURGE_WAIT).await,
            None => erase_here(node.clone(), erase.clone()).await,
        }
    };
    peers.retry(attempt).await
}

pub(super) async fn erase_here(
    node: Arc<Node>,
    Erase { job, state, key, purges }: Erase,
) -> Result<(), ApiError> {
    exec::spawn(async move {
        let job = node.job_by_id(job)?;
        let (sequencer, target) = (job.sequencer()?, Target::new(&job, &state)?);
        let key = target.stored_form(&target.key_of_text(key)?).into_owned();
        let state = target.index();
        let plan = &sequencer.replicas.plan;
        if plan.states[state].takes == Takes::Edits && !(purges && plan.outlives_rows(state)) {
            let more = if plan.outlives_rows(state) { ", and then purge what final windows have left" } else { "" };
            return Err(conflict(format!(
                "the state comes from rows, so a key goes when its last row does; delete those{more}"
            )));
        }
        if plan.downstream_of(state).into_iter().chain([state]).any(|it| plan.shadow_of(&plan.states[it].name).is_some()) {
            return Err(conflict("the state is being backfilled, which would bring the key back; wait for that"));
        }
        if key.len() > node.settings().limits.max_key_bytes {
            return Err(too_large("no key is that long (--max-key)"));
        }
        let has_followers = plan.states[state].has_followers;
        let kept = Vec::from_iter(plan.states[state].streams.iter().copied().filter(|it| plan.sources.get(*it).is_some_and(|it| it.kept.is_some())));
        let partition = (!has_followers && kept.is_empty()).then(|| partition_of(&key, job.entry.partitions));
        let erasure = Payload::Erase(Box::new(Erasure { state: state as u16, key: key.clone(), purges }));
        apply(&sequencer, erasure.clone()).await?;
        if !purges {
            return Ok(());
        }
        if has_followers {
            // This one follows the output and the rejects that the first has led to in later states.
            apply(&sequencer, erasure).await?;
        }
        let own = sequencer.clone();
        exec::blocking(move || kept.into_iter().try_for_each(|stream| purge_kept(&own, stream, state, &key))).await?;
        let unfinished = |why: &str| {
            ApiError::new(
                ErrorCode::Timeout,
                format!("the key is deleted, but {why}; purge it again"),
            )
        };
        let delivered = timeout(STEP_WAIT, output_taken(&sequencer, state)).await;
        delivered.map_err(|_| unfinished("a sink has yet to take the messages about it"))??;
        let scrubbed = async {
            let _turn = sequencer.scrubbing.lock().await;
            let sequence = apply(&sequencer, Payload::Scrub { partition }).await?;
            node.coordinator.scrub(&job, sequence).await
        };
        timeout(PURGE_WAIT, scrubbed)
            .await
            .map_err(|_| unfinished("its files are still being rewritten"))?
    })
    .await
}

/// Appends a frame, waits until all that follows from it is applied, and returns its sequence.
async fn apply(sequencer: &Sequencer, payload: Payload) -> Result<u64, ApiError> {
    let router = timeout(READY_WAIT, sequencer.router.wait()).await;
    let sequence = router.map_err(|_| not_ready("the job is replaying its log"))?.erase(payload)?;
    let slow = |_| ApiError::new(ErrorCode::Timeout, "the job is slow; the key may yet be deleted");
    timeout(STEP_WAIT, sequencer.settled(sequence)).await.map_err(slow)?.map_err(Blocked::Ended)?;
    Ok(sequence)
}

/// Takes the records that have `key` in `state` out of a source's kept input. It blocks.
fn purge_kept(
    sequencer: &Sequencer,
    stream: usize,
    state: usize,
    key: &str,
) -> Result<(), ApiError> {
    let (Some(router), Some(mut chunks)) =
        (sequencer.router.get(), KeptChunks::of(&sequencer.replicas, stream))
    else {
        return Ok(());
    };
    let (mut numbers, end) = (
        0..Chunk::next_after(&router.cursor(stream, SplitId::PUSH)),
        sequencer.tail.progress(|log| log.appended),
    );
    exec::block_on(sequencer.applied(end)).map_err(Blocked::Ended)?;
    while let found @ [.., (last, _)] = &chunks.fetch(numbers.clone()).map_err(not_ready)?[..] {
        for (number, bytes) in found {
            router.purge_chunk(stream, (*number, bytes), (state, key)).map_err(not_ready)?;
        }
        numbers.start = last + 1;
        sequencer.tail.block_for_room(STEP_WAIT).map_err(Blocked::Ended)?;
    }
    Ok(())
}

/// Waits until no outbox of `state`, of its process function or of a state that comes from it has a message from before the purge.
async fn output_taken(sequencer: &Sequencer, state: usize) -> Result<(), ApiError> {
    let plan = &sequencer.replicas.plan;
    let reached = Vec::from_iter(plan.group_of(state).chain(plan.downstream_of(state)));
    let sinks = Vec::from_iter(
        plan.sinks().enumerate().filter(|(_, it)| reached.contains(&it.state_index)).map(|it| it.0),
    );
    while sinks.iter().any(|sink| sequencer.sink_backlog(*sink).precedes_purge) {
        if sequencer.tail.progress(|log| log.ended.is_some()) {
            return Err(no_owner("the job is changing"));
        }
        sleep(POLL).await;
    }
    Ok(())
}
