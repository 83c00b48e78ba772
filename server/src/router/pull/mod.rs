//! Drives a source that is pulled, on a router thread of its own.
//!
//! In a cluster, its splits are divided among the job's nodes whenever the source allows that. After any trouble,
//! or a change of those nodes, every share is dropped and the source is opened again from its marks. It is then
//! read here alone for a while, so that what is wrong shows as it would on one machine.

mod appending;
mod division;
mod metered;
mod reading;
mod share;
mod stop;

use std::time::{Duration, Instant};

use division::Pull;
pub use reading::SourceStatus;
pub use share::{Division, Readers, Share, Step};
pub use stop::Stop;

use super::Router;
use crate::access::Access;
use crate::job::SourceSpec;
use crate::source::{self, MAX_DIVIDED_SPLITS, Setup, Source, SourceError};
use crate::time::Millis;

/// How long the source is read here alone after trouble. That doubles while the trouble comes back.
const MIN_ALONE: Duration = Duration::from_secs(2);
const MAX_ALONE: Duration = Duration::from_secs(300);

impl Router {
    /// Routes the source `stream` from its marks until it ends, fails or is stopped. `report` is told how
    /// the source is doing. `kept` has the source of the job's last sequencer, if any, and is left with
    /// this one.
    pub fn pull(
        &self,
        stream: usize,
        (created_at, access): (Millis, Option<Access>),
        kept: &mut Option<Box<dyn Source>>,
        others: Option<&dyn Readers>,
        stop: &Stop,
        report: &(dyn Fn(SourceStatus) + Sync),
    ) -> Result<(), SourceError> {
        let (pull, plan) =
            (Pull { router: self, stream, stop, report }, &self.plan.sources[stream]);
        let others = others.filter(|_| plan.decodes_anywhere());
        let others =
            others.filter(|_| !plan.source.is_in_order() || !self.plan.heeds_order(stream));
        let (mut alone_until, mut alone_for) = (Instant::now(), MIN_ALONE);
        let is_followed = matches!(&plan.source, SourceSpec::Objects(it) if it.follow);
        let (mut must_release, mut owed) = (false, Vec::new());
        while !stop.sleep(Duration::ZERO) && self.log.progress(|log| log.ended.is_none()) {
            let marks = self.serial.lock().marks[stream].clone();
            let setup = Setup {
                plan: plan.clone(),
                limits: self.inlets.limits,
                marks,
                created_at,
                access: access.clone(),
            };
            // One that cannot go on is closed first, since the new one may need its port.
            let source = match kept.take().and_then(|mut it| it.take_over(&setup).then_some(it)) {
                None => source::open(setup)?,
                inherited => inherited,
            };
            let Some(mut source) = source else { break };
            source.take_on(&owed)?;
            let mut division = None;
            let may_go_on = pull.alone(&mut *source, |source, has_released| {
                let others = others
                    .filter(|_| Instant::now() >= alone_until && (has_released || !must_release));
                let nodes = others.map(|it| (it, it.nodes())).filter(|it| !it.1.is_empty());
                division = nodes.map(|it| (it, source.divisible())).filter(|it| it.1.len() > 1);
                division.is_none()
            })?;
            let Some(((others, nodes), splits)) = division else {
                *kept = may_go_on.then_some(source);
                break;
            };
            let (began, job) = (Instant::now(), &self.plan.name);
            tracing::info!(
                job,
                splits = splits.len(),
                others = nodes.len(),
                "dividing {}",
                plan.title()
            );
            // Shares hold the watermark back, and under a steady flow of objects there would always be shares.
            must_release = is_followed && splits.len() < MAX_DIVIDED_SPLITS;
            owed = source.owed();
            if let Err(problem) = pull.divided(source, others, &nodes, &splits) {
                tracing::warn!(job, "reading {} on one node for now: {problem}", plan.title());
                alone_for = if began.elapsed() < MAX_ALONE / 10 {
                    MAX_ALONE.min(alone_for * 2)
                } else {
                    MIN_ALONE
                };
                alone_until = Instant::now() + alone_for;
            }
        }
        Ok(())
    }
}
