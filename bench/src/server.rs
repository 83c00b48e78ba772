//! A `qstate-server` child process on an empty data directory, with a client connected to it.

use std::fs;
use std::path::Path;

use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use qstate_client::{JobReport, JobStatus, QueryableStateClient};
use serde::de::DeserializeOwned;

use tokio::runtime::{self, Runtime};

use crate::data::{Bumps, Keys};
use crate::process::Process;
use crate::usage::Usage;

/// Short enough not to show in a timing, and long enough not to load the server.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long the server may show no progress before it is taken to hang.
const PATIENCE: Duration = Duration::from_secs(120);
const READ_BACK_IN_FLIGHT: usize = 512;

/// Its methods block. Dropping it kills the process and removes its data.
pub struct Server {
    pub client: QueryableStateClient,
    /// Of the native protocol.
    pub address: String,
    /// Runs on the calling thread, so a read's latency holds no hand-off between client threads.
    runtime: Runtime,
    pub process: Process,
}

impl Server {
    pub fn start(binary: &Path, flags: &[&str]) -> Result<Self> {
        let process = Process::start(binary, flags)?;
        let address = process.address.clone();
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(QueryableStateClient::connect(&address))?;
        Ok(Self { client, address, runtime, process })
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// Runs a job with a bounded source, and returns the time from submitting it to `finished`.
    pub fn run_to_end(&self, job_file: &str) -> Result<Duration> {
        let started = Instant::now();
        let job = self.block_on(self.client.submit(job_file))?.name;
        let report = self.wait_until(&job, |report| report.status == JobStatus::Finished)?;
        let elapsed = started.elapsed();
        ensure!(report.events.rejected == 0, "{} records were rejected", report.events.rejected);
        Ok(elapsed)
    }

    /// Posts a file from a client of its own, so from any thread, and returns how long that took.
    pub fn send_file(address: &str, job: &str, path: &Path) -> Result<Duration> {
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (client, began) = (QueryableStateClient::connect(address).await?, Instant::now());
            client.ingest_file(job, path, |_| {}).await?;
            Ok(began.elapsed())
        })
    }

    /// Returns the first report on `job` that satisfies `done`.
    pub fn wait_until(
        &self,
        job: &str,
        mut done: impl FnMut(&JobReport) -> bool,
    ) -> Result<JobReport> {
        let mut progress = None;
        let mut progressed_at = Instant::now();
        loop {
            let report = self.block_on(self.client.status(job))?;
            if report.status == JobStatus::Failed {
                bail!("job {job} failed: {}", report.error.unwrap_or_default());
            }
            if done(&report) {
                return Ok(report);
            }
            let now = Some((report.events.received, report.lag.records));
            if progress != now {
                (progress, progressed_at) = (now, Instant::now());
            }
            ensure!(progressed_at.elapsed() < PATIENCE, "job {job} is stuck: {report:?}");
            thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn get<T: DeserializeOwned>(&self, job: &str, state: &str, key: &str) -> Result<Option<T>> {
        Ok(self.block_on(self.client.state(job, state).get(key))?)
    }

    /// Reads every key, and hands its number and value to `visit`, in no set order.
    pub fn read_all<T: DeserializeOwned>(
        &self,
        job: &str,
        state: &str,
        keys: Keys,
        mut visit: impl FnMut(usize, Option<T>) -> Result<()>,
    ) -> Result<()> {
        let state = &self.client.state::<T>(job, state);
        let read =
            |key| async move { state.get(&(keys.name)(key)).await.map(|value| (key, value)) };
        let mut reads = stream::iter(0..keys.len).map(read).buffer_unordered(READ_BACK_IN_FLIGHT);
        self.block_on(async {
            while let Some((key, value)) = reads.try_next().await? {
                visit(key, value)?;
            }
            Ok(())
        })
    }

    /// Fails unless [`Bumps::counting_job`] arrived at the true count of every key.
    pub fn check_counts(&self, bumps: &Bumps) -> Result<()> {
        self.read_all("bumps", "itemCounts", bumps.keys, |key, count| bumps.check(key, count))
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.process.id())
    }

    /// The size of all the files in the data directory.
    pub fn data_mib(&self) -> Result<f64> {
        let bytes = tree_bytes(&self.process.data_directory());
        Ok(bytes.context("cannot measure the data directory")? as f64 / f64::from(1 << 20))
    }
}

/// A file that the server removes meanwhile counts as empty.
fn tree_bytes(path: &Path) -> io::Result<u64> {
    let bytes = fs::symlink_metadata(path).and_then(|metadata| {
        if !metadata.is_dir() {
            return Ok(metadata.len());
        }
        fs::read_dir(path)?.map(|entry| tree_bytes(&entry?.path())).sum()
    });
    bytes.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(0) } else { Err(error) })
}
