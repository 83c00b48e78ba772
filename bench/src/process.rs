//! A `qstate-server` child process, with a data directory of its own.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;

use crate::settings::{scratch_dir, work_dir};

const START_WAIT: Duration = Duration::from_secs(120);

/// Dropping it kills the process and removes its data.
pub struct Process {
    /// Of the native protocol.
    pub address: String,
    pub http: String,
    command: Command,
    child: Child,
    directory: TempDir,
}

impl Process {
    /// Returns once it listens.
    pub fn start(binary: &Path, flags: &[&str]) -> Result<Self> {
        let directory = scratch_dir()?;
        let mut command = Command::new(binary);
        command.args(["run", "--http", "127.0.0.1:0"]).args(flags);
        command.arg("--data-dir").arg(directory.path().join("data"));
        // The variables stand for flags, which would quietly change what is measured.
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"QSTATE_") {
                command.env_remove(name);
            }
        }
        command.env("QSTATE_ALLOW_PATH", work_dir()?).env("QSTATE_LISTEN", "127.0.0.1:0");
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let child = command.stderr(File::create(directory.path().join("log"))?).spawn();
        let child = child.with_context(|| format!("cannot start {}", binary.display()))?;
        let mut process =
            Self { address: String::new(), http: String::new(), command, child, directory };
        process.address = process.wait_for_address()?;
        process.command.env("QSTATE_LISTEN", &process.address);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Keeps its threads, and so those that they start, to this many of the cores that it has.
    pub fn confine(&self, cores: usize) -> Result<()> {
        let (all, mut some) = (sched_getaffinity(None)?, CpuSet::new());
        (0..CpuSet::MAX_CPU)
            .filter(|core| all.is_set(*core))
            .take(cores)
            .for_each(|core| some.set(core));
        for thread in fs::read_dir(format!("/proc/{}/task", self.id()))? {
            sched_setaffinity(
                Pid::from_raw(thread?.file_name().to_string_lossy().parse()?),
                &some,
            )?;
        }
        Ok(())
    }

    pub fn data_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn ask_to_stop(&mut self) -> Result<()> {
        ensure!(self.child.try_wait()?.is_none(), "the server has ended by itself");
        Ok(kill_process(Pid::from_child(&self.child), Signal::TERM)?)
    }

    /// It is an error if it has ended badly.
    pub fn has_stopped(&mut self) -> Result<bool> {
        let status = self.child.try_wait()?;
        ensure!(status.is_none_or(|it| it.success()), "the server ended with {status:?}");
        Ok(status.is_some())
    }

    /// At the same address and on the same data. It does not wait.
    pub fn start_again(&mut self) -> Result<()> {
        self.child =
            self.command.stderr(File::create(self.directory.path().join("log"))?).spawn()?;
        Ok(())
    }

    /// Stops it in good order, and returns once it listens again.
    pub fn restart(&mut self) -> Result<()> {
        self.ask_to_stop()?;
        ensure!(self.child.wait()?.success(), "the server has stopped badly");
        self.start_again().and_then(|()| self.wait_for_address()).map(drop)
    }

    /// Waits until it listens.
    pub fn wait_for_address(&mut self) -> Result<String> {
        let started = Instant::now();
        while self.child.try_wait()?.is_none() && started.elapsed() < START_WAIT {
            let log = self.log();
            let listening = log.split_once("qstate is listening: native ");
            let line = listening.and_then(|(_, rest)| rest.split_once('\n'));
            if let Some((address, rest)) = line.and_then(|(line, _)| line.split_once(',')) {
                let http = rest.split("://").nth(1).and_then(|it| it.split([',', ' ', '/']).next());
                self.http = http.context("the server has no HTTP address")?.to_owned();
                return Ok(address.to_owned());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        bail!("the server did not start")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The caller has seen only a closed connection; the cause is in the log.
        if let Ok(Some(status)) = self.child.try_wait() {
            eprintln!("the server ended early ({status}):\n{}", self.log());
        }
        self.kill();
    }
}
