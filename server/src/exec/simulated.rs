//! Hands the work that this thread starts to a [simulation](crate::simulation), to run when it likes.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::Turn;

thread_local!(static STARTED: RefCell<Option<Vec<Work>>> = const { RefCell::new(None) });

pub enum Work {
    Task(BoxFuture<'static, ()>),
    Call(Box<dyn FnOnce() + Send>),
    Worker(String, Turns),
}

/// A worker with no thread. It is `None` once it is finished.
#[derive(Clone)]
pub struct Turns(Arc<Mutex<Option<Box<dyn Turn>>>>);

impl Turns {
    /// Gives it a turn in which it waits for nothing, and says whether it wants more.
    pub fn take(&self) -> bool {
        let turn = &mut *self.0.lock();
        turn.take_if(|turn| turn(Duration::ZERO).is_break());
        turn.is_some()
    }

    pub fn kill(&self) {
        *self.0.lock() = None;
    }
}

/// The work that has been started since the last call. From the first call on, none starts by itself.
pub fn started() -> Vec<Work> {
    STARTED.replace(Some(Vec::new())).unwrap_or_default()
}

pub fn is_running() -> bool {
    STARTED.with_borrow(Option::is_some)
}

pub(super) fn unless_taken<T>(work: Option<T>, wrap: impl FnOnce(T) -> Work) -> Option<T> {
    STARTED.with_borrow_mut(|started| {
        let Some(started) = started else { return work };
        started.extend(work.map(wrap));
        None
    })
}

/// Returns how to join it.
pub(super) fn take_worker(name: &str, turn: impl Turn) -> Box<dyn FnOnce() + Send> {
    let turns = Turns(Arc::new(Mutex::new(Some(Box::new(turn)))));
    unless_taken(Some(turns.clone()), |turns| Work::Worker(name.to_owned(), turns));
    Box::new(move || while turns.take() {})
}
