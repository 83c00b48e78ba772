//! A node's life as a process: start, serve, and stop cleanly on a signal.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::JobId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::flags::NodeFlags;
use super::{Outcome, logging};
use crate::api::{self, Gate, Listener};
use crate::catalog::Catalog;
use crate::cluster::{self, Member};
use crate::job::Plan;
use crate::local::Local;
use crate::node::Node;
use crate::runtime::Runtime;
use crate::text::Invalid;
use crate::{disk, exec};

/// How long the last answers get to reach their callers.
const DRAIN_WAIT: Duration = Duration::from_secs(2);

/// Once the node listens, `announce` is given its native address, its HTTP address with the scheme,
/// and the ids of the jobs that were asked for.
pub fn serve(
    flags: &NodeFlags,
    built_in: Option<Arc<Plan>>,
    plans: Vec<Arc<Plan>>,
    announce: impl FnOnce(SocketAddr, &str, &[JobId]),
) -> Outcome {
    let open_files = raise_open_file_limit();
    let mut settings = flags.settings();
    let gate = Arc::new(flags.gate.gate(&settings, open_files)?);
    let threads = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(settings.threads)
        // Posts that wait for a job take threads of this pool, and must leave some for cold reads.
        .max_blocking_threads(4096)
        .thread_name("api")
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start threads: {error}"))?;
    let outcome = threads.block_on(async {
        let mut signals =
            Signals::listen().map_err(|error| format!("cannot listen for signals: {error}"))?;
        if flags.stop_with_stdin {
            std::thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                let _ = rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::TERM,
                );
            });
        }
        disk::create_private_directory(&settings.data_directory).map_err(|it| it.with_advice())?;
        let own_files = [&settings.data_directory]
            .into_iter()
            .chain(&flags.gate.tls_key)
            .chain(&flags.gate.tokens_file);
        let own_files = own_files.chain(flags.cluster.secret_files());
        settings.access.private = own_files.cloned().collect();
        let catalog = Catalog::open(&settings.data_directory).map_err(|it| it.with_advice())?;
        let native = bind("--listen", &flags.listen, flags, &gate).await?;
        let http = bind("--http", &flags.http, flags, &gate).await?;
        let resp = match &flags.resp {
            Some(address) => Some(bind("--resp", address, flags, &gate).await?),
            None => None,
        };
        let (native_address, resp_address) = (native.address, resp.as_ref().map(|it| it.address));

        let scheme = if gate.tls.is_some() { "https" } else { "http" };
        (settings.address, settings.http) =
            (native_address.to_string(), format!("{scheme}://{}", http.address));
        settings.access.allows_loopback =
            [native_address, http.address].iter().chain(&resp_address).all(is_loopback);
        let rust_job = built_in.as_ref().map(|plan| plan.name.clone());
        let cluster = flags.cluster.settings(native_address, (scheme, http.address), rust_job)?;
        if let Some((cluster, _)) = &cluster {
            settings.address.clone_from(&cluster.address);
            // Each replica has threads that use little memory, and would each be given whole huge pages.
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        let runtime = Runtime::start(settings, built_in).map_err(|error| error.to_string())?;

        let (node, jobs, _lock);
        let mut serving = vec![tokio::spawn(gate.reloader.clone().run())];
        if let Some(cluster) = cluster {
            let member = join(runtime.clone(), cluster, flags, &catalog);
            let member = signals.unless_stopped("it joined the cluster", member).await??;
            (node, _lock) = (Node::new(runtime, Arc::new(member)), catalog);
            // The other nodes call this one from the moment that it joins.
            serving.push(tokio::spawn(api::native::serve(native, node.clone())));
            jobs = begin(&node, flags, &plans, &mut signals, true).await?;
        } else {
            let local = Local::open(runtime.clone(), catalog);
            node = Node::new(runtime, Arc::new(local.clone()));
            jobs = begin(&node, flags, &plans, &mut signals, false).await?;
            serving.push(tokio::spawn(api::native::serve(native, node.clone())));
            serving.push(tokio::spawn(local.revive_jobs()));
        }
        serving.push(tokio::spawn(node.clone().finish_backfills()));
        serving.extend(resp.map(|it| tokio::spawn(api::resp::serve(it, node.clone()))));
        let sites = flags.gate.sites(&flags.http, !is_loopback(&http.address));
        let (stop_http, http_stopped) = oneshot::channel::<()>();
        let serving_http = tokio::spawn(api::http::serve(http, node.clone(), sites, http_stopped));

        let http = node.settings().http.clone();
        let (own, redis) = (native_address.to_string(), resp_address.map(|it| it.to_string()));
        let ports = [("native", Some(&*own)), ("redis", redis.as_deref()), ("http", Some(&*http))];
        logging::listening(&ports);
        announce(native_address, &http, &jobs);

        signals.next().await;
        tracing::info!(
            "stopping; a second signal stops at once, and loses nothing that was acknowledged"
        );
        tokio::select! {
            () = node.stop() => {}
            () = signals.next() => die(),
        }
        serving.iter().for_each(JoinHandle::abort);
        drop(stop_http);
        if tokio::time::timeout(DRAIN_WAIT, serving_http).await.is_err() {
            tracing::warn!("some HTTP requests are left unanswered");
        }
        tracing::info!("stopped");
        Ok(())
    });
    threads.block_on(gate.connections.close());
    threads.shutdown_timeout(DRAIN_WAIT);
    outcome
}

/// Starts the jobs that the command line asks for. After an error the node is stopped. A signal ends the
/// submitting only if that `may_wait_without_end`, as it does for a cluster's services.
async fn begin(
    node: &Arc<Node>,
    flags: &NodeFlags,
    plans: &[Arc<Plan>],
    signals: &mut Signals,
    may_wait_without_end: bool,
) -> Result<Vec<JobId>, Invalid> {
    let begun = async {
        if let Some(url) = flags.updates.from_savepoint.clone() {
            let (node, plans, consent) = (node.clone(), plans.to_vec(), flags.updates.consent());
            let restored = exec::blocking(move || node.restore_first(&plans, &consent, &url));
            let restored = signals.unless_stopped("the savepoint was restored", restored).await?;
            restored.map_err(|error| error.message)?;
        }
        let consent = flags.updates.consent();
        let submitted = node.begin(plans, &consent);
        let begun = match may_wait_without_end {
            true => signals.unless_stopped("its jobs were submitted", submitted).await?,
            false => submitted.await,
        };
        Ok(begun.map_err(|error| error.message)?)
    };
    let begun = begun.await;
    if begun.is_err() {
        node.stop().await;
    }
    begun
}

async fn join(
    runtime: Arc<Runtime>,
    (settings, services): (cluster::Settings, cluster::Services),
    flags: &NodeFlags,
    catalog: &Catalog,
) -> Result<Member, Invalid> {
    if let Some(job) = catalog.jobs().first() {
        return Err(Invalid(format!(
            "the data directory has the job '{}', which runs on this machine alone; move it with a \
             savepoint, and give the cluster's node another --data-dir",
            job.name
        )));
    }
    let peers =
        flags.gate.peers(&settings.address, flags.cluster.peer_ca.as_deref(), settings.lease)?;
    Member::join(runtime, cluster::connect(settings, services, Box::new(peers)).await?).await
}

async fn bind(
    flag: &str,
    address: &str,
    flags: &NodeFlags,
    gate: &Arc<Gate>,
) -> Result<Listener, Invalid> {
    let cannot = |error| format!("cannot listen on {address} ({flag}): {error}");
    let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(cannot)?.collect();
    if !addresses.iter().all(is_loopback) {
        if gate.tokens.is_empty() && !flags.gate.allow_anonymous {
            return Err(format!(
                "{flag} {address} is beyond loopback, where anyone could read and change every job; \
                 set --admin-token, or --allow-anonymous if the network is trusted"
            ).into());
        }
        if !gate.tokens.is_empty() && gate.tls.is_none() {
            tracing::warn!("tokens travel unencrypted to {address}; see --tls-cert");
        }
    }
    Ok(Listener::bind(&addresses, gate.clone()).map_err(cannot)?)
}

fn is_loopback(address: &SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Every partition keeps files open, and the usual soft limit of 1,024 is soon reached. Returns the
/// limit that then holds.
fn raise_open_file_limit() -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn unless_stopped<T>(
        &mut self,
        goal: &str,
        work: impl Future<Output = T>,
    ) -> Result<T, Invalid> {
        tokio::select! {
            done = work => Ok(done),
            () = self.next() => Err(format!("stopped before {goal}").into()),
        }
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
