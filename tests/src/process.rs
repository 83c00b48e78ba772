//! A child process that cannot outlive its test, or block on a full output pipe.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, Once};
use std::{fs, panic, thread};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{binaries, eventually};

/// A variable that `scripts/services` sets.
pub fn service(variable: &str) -> String {
    let advice = "run `make test`, or use `scripts/services`";
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; {advice}"))
}

/// The `qstate` command, with no settings. [`crate::Server::cli`] is the short way to run it.
pub fn qstate() -> Command {
    binaries::command("qstate")
}

/// A running program, killed when dropped.
pub struct Process {
    command_line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts a command, with a pipe for its input.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_printing_to(command, None)
    }

    /// The same. With an `outlet`, its standard output goes there, and is not kept.
    pub(crate) fn spawn_printing_to(command: &mut Command, outlet: Option<&Path>) -> Self {
        remember_panics();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped());
        let outlet = File::options().append(true).open(outlet.unwrap_or(stdout.path()));
        command.stdout(outlet.unwrap()).stderr(stderr.reopen().unwrap());
        let command_line = format!("{command:?}");
        let child = command.spawn().unwrap_or_else(|error| panic!("{command_line}: {error}"));
        Self { command_line, child, stdout, stderr }
    }

    /// Runs a command to its end.
    #[track_caller]
    pub fn run(command: &mut Command) -> Output {
        Self::spawn(command).wait()
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has printed to stdout so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// What it has printed to stderr so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// Writes a line to its input.
    pub fn type_line(&mut self, line: &str) {
        self.type_text(&format!("{line}\n"));
    }

    /// Writes to its input.
    pub fn type_text(&mut self, text: &str) {
        self.child.stdin.as_mut().expect("the input is open").write_all(text.as_bytes()).unwrap();
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Also keeps the signal from a stranger that has been given the same id.
        assert!(self.is_running(), "the process has exited by itself");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Kills it unless it has exited, and waits until it is gone.
    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends it SIGSTOP, and waits until all of its threads have halted, or it has exited.
    pub fn freeze(&mut self) {
        if self.is_running() {
            let id = Pid::from_child(&self.child);
            kill_process(id, Signal::STOP).unwrap();
            let halted = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(id), halted).unwrap();
        }
    }

    /// Ends its input and waits for it to exit.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        self.child.stdin = None;
        let status = eventually("the process exits", || self.child.try_wait().unwrap());
        Output { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let exit = self.child.try_wait().ok().flatten();
        self.kill();
        let stderr = self.stderr();
        if thread::panicking() {
            let lines: Vec<_> = stderr.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            let state = exit.map_or("still running".into(), |it| it.to_string());
            eprintln!("--- stderr of {} ({state})\n{tail}", self.command_line);
            match LAST_PANIC.with_borrow(Clone::clone) {
                Some(cause) => eprintln!("--- the test {cause}"),
                None => eprintln!("--- another thread {}", LAST_HELPER_PANIC.lock().unwrap()),
            }
        } else {
            // Nothing that a test sends may cause a panic, even one that the server survives.
            let is_fault = |line: &str| line.contains("panicked at") && !line.contains("rust-jobs");
            assert!(!stderr.lines().any(is_fault), "{} panicked:\n{stderr}", self.command_line);
        }
    }
}

thread_local! {
    /// Repeated after each process's output, so that the end of a log says why a test failed.
    static LAST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// For a test that passes on the panic of a thread that it started. Only the tests' own threads have names.
static LAST_HELPER_PANIC: Mutex<String> = Mutex::new(String::new());

fn remember_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let cause = format!("{:.1000}", panic.to_string());
            if thread::current().name().is_none() {
                LAST_HELPER_PANIC.lock().unwrap().clone_from(&cause);
            }
            LAST_PANIC.set(Some(cause));
            report(panic);
        }));
    });
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// How a program ended.
#[derive(Debug)]
#[must_use]
pub struct Output {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its results.
    pub stdout: String,
    /// Everything else that it said.
    pub stderr: String,
}

impl Output {
    /// Asserts exit status 0, and returns stdout.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// Asserts exit status 0, and returns stdout as one JSON value.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in:\n{stdout}"))
    }

    /// Asserts this exit status and that no result was printed, and returns stderr.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!((self.status.code(), self.stdout.as_str()), (Some(code), ""), "{self:#?}");
        self.stderr
    }
}
