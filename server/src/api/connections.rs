//! The tasks that serve a node's connections, on all of its ports.

use parking_lot::Mutex;
use tokio::task::JoinSet;

/// They must be [closed](Self::close) before the runtime is shut down. That drops tasks one by one, and a
/// connection that outlived the work for its request would answer as if that had panicked.
pub struct Connections(Mutex<Option<JoinSet<()>>>);

impl Default for Connections {
    fn default() -> Self {
        Self(Mutex::new(Some(JoinSet::new())))
    }
}

impl Connections {
    /// Once they are closed, it only drops `connection`.
    pub(super) fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) {
        if let Some(open) = &mut *self.0.lock() {
            while open.try_join_next().is_some() {}
            open.spawn(connection);
        }
    }

    /// Hangs up on every caller, and returns once none can be sent anything more.
    pub async fn close(&self) {
        let mut open = self.0.lock().take().unwrap_or_default();
        open.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::{self, error::TryRecvError};

    use super::*;

    /// A connection that never ends by itself, and its caller.
    fn connect(connections: &Connections) -> oneshot::Receiver<()> {
        let (socket, caller) = oneshot::channel();
        connections.spawn(async move {
            let _socket = socket;
            std::future::pending().await
        });
        caller
    }

    #[tokio::test]
    async fn none_is_open_after_the_close_however_late_it_was_accepted() {
        let connections = Connections::default();
        let mut early = connect(&connections);
        tokio::task::yield_now().await;
        assert_eq!(early.try_recv(), Err(TryRecvError::Empty));

        connections.close().await;
        assert_eq!(early.try_recv(), Err(TryRecvError::Closed));
        assert_eq!(connect(&connections).try_recv(), Err(TryRecvError::Closed));
    }
}
