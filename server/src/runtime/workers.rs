//! The threads that a job cannot do without.

use std::ops::ControlFlow::Break;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use crate::exec::{Turn, Worker};
use crate::log::{Failure, Tail};
use crate::text::printable;

/// Starts a worker of the job that applies `tail`. If that cannot start, or panics, the job fails.
pub fn spawn(
    job: &str,
    tail: &Arc<Tail>,
    name: &'static str,
    mut turn: impl Turn,
) -> Option<Worker> {
    let (own_job, own_tail) = (job.to_owned(), tail.clone());
    let worker = Worker::spawn(name, move |patience| {
        panic::catch_unwind(AssertUnwindSafe(|| turn(patience))).unwrap_or_else(|_| {
            let reason = "met a bug in qstate; the node's standard error has the details";
            fail(&own_job, &own_tail, format!("its {name} {reason}"));
            Break(())
        })
    });
    worker.inspect_err(|error| fail(job, tail, format!("cannot start its {name}: {error}"))).ok()
}

pub fn fail(job: &str, tail: &Tail, reason: impl ToString) {
    let failure = Failure::new(reason);
    tracing::error!(job, "{}", printable(&failure.reason));
    tail.fail(failure);
}
