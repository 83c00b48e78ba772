//! Runs calls without the GIL: on the caller's thread, or for asyncio on a thread of the connection's own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use qstate_client::{QueryableStateClient, Tls};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use crate::encode;
use crate::operation::{Answer, Operation, Session};

/// How soon Ctrl-C is noticed.
const SIGNAL_POLL: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
struct Settings {
    addresses: String,
    token: Option<String>,
    tls: bool,
    tls_ca: Option<String>,
    timeout: f64,
}

struct Owned {
    process: u32,
    /// It is `None` only as this is dropped.
    parts: Option<(Arc<Session>, Runtime)>,
}

impl Owned {
    fn parts(&self) -> &(Arc<Session>, Runtime) {
        self.parts.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        match self.parts.take() {
            Some((_, runtime)) if self.process == std::process::id() => {
                runtime.shutdown_background()
            }
            // A child of a fork shares its parent's sockets and poller, which dropping would disturb.
            inherited => std::mem::forget(inherited),
        }
    }
}

fn convert<T: DeserializeOwned>(value: &Bound<PyAny>) -> PyResult<T> {
    let mut json = Vec::with_capacity(256);
    encode::write(value, 0, &mut json)?;
    serde_json::from_slice(&json).map_err(|why| PyValueError::new_err(why.to_string()))
}

/// It connects at its first call.
#[pyclass(frozen)]
pub struct Connection(Arc<Owned>);

#[pymethods]
impl Connection {
    #[new]
    fn new(settings: &Bound<PyAny>, has_thread: bool) -> PyResult<Self> {
        let invalid = |why: &dyn std::fmt::Display| PyValueError::new_err(why.to_string());
        let Settings { addresses, token, tls, tls_ca, timeout } = convert(settings)?;
        let timeout = Duration::try_from_secs_f64(timeout).map_err(|it| invalid(&it))?;
        let tls = tls_ca
            .map(Tls::private_ca)
            .or_else(|| tls.then(Tls::system_roots))
            .transpose()
            .map_err(|it| invalid(&it))?;
        let mut builder = QueryableStateClient::builder(addresses).timeout(timeout);
        builder = token.into_iter().fold(builder, qstate_client::Builder::token);
        builder = tls.into_iter().fold(builder, qstate_client::Builder::tls);
        let mut runtime =
            if has_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() };
        let runtime = runtime.worker_threads(1).enable_all().build()?;
        let parts = Some((Arc::new(Session::new(builder)), runtime));
        Ok(Self(Arc::new(Owned { process: std::process::id(), parts })))
    }

    fn prepare(&self, operation: &Bound<PyAny>, body: PyBackedBytes) -> PyResult<Call> {
        let (operation, session): (Operation, _) = (convert(operation)?, self.0.parts().0.clone());
        let work = Box::pin(async move { session.run(operation, &body).await });
        Ok(Call { owned: self.0.clone(), work: Mutex::new(Some(work)) })
    }

    fn end_watches(&self) {
        let _ = self.0.parts().0.closed.set(());
    }

    /// Ends one.
    fn forget(&self, stream: u64) {
        if self.0.process == std::process::id() {
            self.0.parts().0.forget(stream);
        }
    }
}

/// It ends with `(None, JSON)`, or with an error's code and message.
#[pyclass(frozen)]
pub struct Call {
    owned: Arc<Owned>,
    work: Mutex<Option<BoxFuture<'static, Answer>>>,
}

type Outcome = (Option<&'static str>, String);

fn outcome(answer: Answer) -> Outcome {
    answer.map_or_else(|failure| (Some(failure.code), failure.message), |json| (None, json))
}

impl Call {
    fn take(&self) -> PyResult<BoxFuture<'static, Answer>> {
        self.work
            .lock()
            .take()
            .ok_or_else(|| PyRuntimeError::new_err("the call has been made already"))
    }
}

#[pymethods]
impl Call {
    fn wait(&self, py: Python) -> PyResult<Outcome> {
        let (mut work, runtime) = (self.take()?, &self.owned.parts().1);
        loop {
            match py.detach(|| {
                runtime.block_on(async { tokio::time::timeout(SIGNAL_POLL, &mut work).await })
            }) {
                Ok(answer) => return Ok(outcome(answer)),
                Err(_) => py.check_signals()?,
            }
        }
    }

    /// `done` is called on another thread.
    fn start(&self, done: Py<PyAny>) -> PyResult<Running> {
        let work = self.take()?;
        let task = self.owned.parts().1.spawn(async move {
            let outcome = outcome(work.await);
            // If the interpreter or the loop has ended, nobody is waiting.
            Python::try_attach(|py| drop(done.call1(py, outcome)));
        });
        Ok(Running(task.abort_handle()))
    }
}

#[pyclass(frozen)]
pub struct Running(AbortHandle);

#[pymethods]
impl Running {
    fn abort(&self) {
        self.0.abort();
    }
}
