//! Makes the largest answers take turns, since each is in memory whole, and twice while it is encoded.
//!
//! A read that turns out to be large drops what it has, waits for one of the node's few permits, and
//! starts again. The permit must outlast the read, until its answer is encoded and sent. That is done
//! by each protocol, in the task that made the read, so the permit is kept with that task.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::memory;

const PERMIT_WAIT: Duration = Duration::from_secs(5);

/// The right to have a large answer in memory, until every clone is dropped.
pub type LargePermit = Arc<OwnedSemaphorePermit>;

tokio::task_local! {
    static PERMIT: RefCell<Option<LargePermit>>;
}

/// Runs a request, and keeps any permit that its reads take until it ends.
pub fn keeping_permit<F: Future>(request: F) -> impl Future<Output = F::Output> {
    PERMIT.scope(RefCell::new(None), request)
}

/// The permit that the current request has taken, if any.
pub fn kept_permit() -> Option<LargePermit> {
    PERMIT.try_with(|permit| permit.borrow().clone()).ok().flatten()
}

/// Waits a little for a permit, unless the current request has one.
pub(super) async fn take_permit(permits: &Arc<Semaphore>) -> Result<LargePermit, ApiError> {
    if let Some(permit) = kept_permit() {
        return Ok(permit);
    }
    let permit = timeout(PERMIT_WAIT, permits.clone().acquire_owned()).await;
    let busy = "the node's memory for large answers is in use (--memory)";
    let permit = permit.ok().and_then(Result::ok);
    let permit = Arc::new(permit.ok_or_else(|| ApiError::new(ErrorCode::Overloaded, busy))?);
    memory::give_back();
    // A stream of changes has no end to keep it until.
    let _ = PERMIT.try_with(|kept| kept.replace(Some(permit.clone())));
    Ok(permit)
}
