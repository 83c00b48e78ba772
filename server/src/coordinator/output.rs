//! An update must not drop output that a sink has yet to take, unless it is told to.

use std::time::Duration;

use qstate_proto::{ApiError, Overrides};
use tokio::time::{Instant, sleep};

use crate::error::conflict;
use crate::job::{Schema, StateId};
use crate::runtime::Sequencer;
use crate::state::SinkBacklog;
use crate::units::Size;

/// Enough for a sink that is well, and that is sent its keys every second, as by default.
const DELIVERY_WAIT: Duration = Duration::from_secs(3);

/// A sink that an update removes, without `--drop-output` for its state.
pub struct RemovedSink<'s> {
    /// Its sink index in the old schema.
    pub index: usize,
    pub state: StateId,
    pub slot: u8,
    name: &'s str,
}

/// A state that is reset or removed is not among them: its output is erased with the rest of it.
pub fn removed_sinks<'s>(
    old: &'s Schema,
    next: &'s Schema,
    overrides: &Overrides,
) -> Vec<RemovedSink<'s>> {
    let removed = old.sinks_removed_by(next);
    let guarded = removed.filter(|(_, state, _)| !overrides.drop_output.contains(&state.name));
    guarded
        .map(|(index, state, slot)| RemovedSink { index, state: state.id, slot, name: &state.name })
        .collect()
}

/// Gives `sinks` a moment to take their pending output, while input is held.
pub async fn wait_until_delivered(sinks: &[RemovedSink<'_>], sequencer: &Sequencer) {
    let deadline = Instant::now() + DELIVERY_WAIT;
    let is_delivered = |sink: &RemovedSink| sequencer.sink_backlog(sink.index).is_nothing();
    while !sinks.iter().all(is_delivered) && Instant::now() < deadline {
        sleep(Duration::from_millis(10)).await;
    }
}

/// A `conflict` if any of `sinks` has output pending.
pub fn check_delivered(
    sinks: &[RemovedSink],
    backlog_of: impl Fn(&RemovedSink) -> Result<SinkBacklog, ApiError>,
) -> Result<(), ApiError> {
    let (mut names, mut reasons) = (Vec::new(), Vec::new());
    for sink in sinks {
        let SinkBacklog { bytes, has_waiting_keys, .. } = backlog_of(sink)?;
        let pending = (bytes > 0).then(|| format!("{} pending", Size(bytes)));
        let waiting = has_waiting_keys.then(|| "changed keys pending until its 'every'".to_owned());
        let all = Vec::from_iter(pending.into_iter().chain(waiting));
        if !all.is_empty() {
            names.push(sink.name);
            reasons.push(format!("the sink of state '{}' has {}", sink.name, all.join(", and ")));
        }
    }
    names.dedup();
    if names.is_empty() {
        return Ok(());
    }
    Err(conflict(format!(
        "the update would drop output that is not yet delivered: {}. Submit it again once the sink \
         has caught up, or give the sink another destination. To drop that output, give \
         --drop-output {} (over HTTP, ?drop_output={})",
        reasons.join("; "),
        names.join(" --drop-output "),
        names.join(","),
    )))
}
