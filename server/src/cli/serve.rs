//! A node's life as a process: start, serve, and stop cleanly on a signal.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::JobId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use super::Outcome;
use super::flags::NodeFlags;
use crate::api;
use crate::catalog::Catalog;
use crate::job::Plan;
use crate::node::{Node, Submitter};

/// How long the last answers get to reach their callers.
const DRAIN_WAIT: Duration = Duration::from_secs(2);

pub struct Listening {
    pub native: SocketAddr,
    pub http: SocketAddr,
    /// The ids of the jobs that were asked for.
    pub jobs: Vec<JobId>,
}

pub fn serve(
    flags: &NodeFlags,
    built_in: Option<Arc<Plan>>,
    plans: Vec<Arc<Plan>>,
    announce: impl FnOnce(Listening),
) -> Outcome {
    raise_open_file_limit();
    let mut settings = flags.settings();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(settings.threads)
        // Posts that wait for a job take threads of this pool, and must leave some for cold reads.
        .max_blocking_threads(4096)
        .thread_name("api")
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start threads: {error}"))?;
    let outcome = runtime.block_on(async {
        let mut signals =
            Signals::listen().map_err(|error| format!("cannot listen for signals: {error}"))?;
        let catalog = Catalog::open(&settings.data_directory).map_err(|error| error.to_string())?;
        let (native_listener, native) = bind("--listen", &flags.listen).await?;
        let (http_listener, http) = bind("--http", &flags.http).await?;

        settings.access.allows_loopback = native.ip().is_loopback() && http.ip().is_loopback();
        let node = Arc::new(
            Node::start(settings, catalog, built_in.clone()).map_err(|error| error.to_string())?,
        );
        let submit = |plan: &Arc<Plan>| match node.submit(plan, Submitter::Operator) {
            Ok((job, _)) => Ok(job.id),
            Err(error) => Err(format!("job '{}': {error}", plan.name)),
        };
        let jobs = built_in.iter().chain(&plans).map(submit).collect::<Result<_, _>>();
        let jobs = jobs.inspect_err(|_| drop(node.stop()))?;

        let (stop_http, http_stopped) = oneshot::channel::<()>();
        let serving_native = tokio::spawn(api::native::serve(native_listener, node.clone()));
        let serving_http = tokio::spawn(api::http::serve(http_listener, node.clone(), async {
            drop(http_stopped.await)
        }));
        let _ = writeln!(io::stderr(), "qstate is listening: native {native}, http http://{http}");
        announce(Listening { native, http, jobs });

        signals.next().await;
        tracing::info!(
            "stopping; a second signal stops at once, and loses nothing that was acknowledged"
        );
        let _lock = tokio::select! {
            catalog = tokio::task::spawn_blocking(move || node.stop()) => catalog,
            () = signals.next() => die(),
        };
        serving_native.abort();
        drop(stop_http);
        let _ = tokio::time::timeout(DRAIN_WAIT, serving_http).await;
        tracing::info!("stopped");
        Ok(())
    });
    runtime.shutdown_timeout(DRAIN_WAIT);
    outcome
}

async fn bind(flag: &str, address: &str) -> Result<(TcpListener, SocketAddr), String> {
    let bound = TcpListener::bind(address).await.and_then(|listener| {
        let address = listener.local_addr()?;
        Ok((listener, address))
    });
    bound.map_err(|error| format!("cannot listen on {address} ({flag}): {error}"))
}

/// Every partition keeps files open, and the usual soft limit of 1,024 is soon reached.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Ends the process without running RocksDB's exit handlers, which would race with its threads.
fn die() -> ! {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    std::process::abort()
}
