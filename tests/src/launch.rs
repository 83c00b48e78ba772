//! How a server is started: its program, its settings and the files around it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::tls::Trust;
use crate::{Certificates, Process, Server, binaries};

/// The admin token that [`Launch::tokens`] sets.
pub const ADMIN_TOKEN: &str = "admin-5e1f0c9a7b";
/// The write token that it sets.
pub const WRITE_TOKEN: &str = "write-83d2a6c4e0";
/// The read token that it sets.
pub const READ_TOKEN: &str = "read-b97e41f2d8";

/// A server's command line, and a temporary working directory for it.
///
/// Unless told otherwise it listens on free loopback ports and keeps its data in `./data`.
pub struct Launch {
    pub(crate) program: String,
    arguments: Vec<String>,
    pub(crate) flags: BTreeMap<String, String>,
    pub(crate) variables: BTreeMap<String, String>,
    directory: TempDir,
    /// What the harness itself shows and trusts.
    pub(crate) token: Option<&'static str>,
    pub(crate) trust: Option<Trust>,
    pub(crate) stdout: Option<PathBuf>,
}

impl Launch {
    /// `qstate-server run`.
    pub fn run() -> Self {
        Self::new("qstate-server", "run")
    }

    /// `qstate-server demo`.
    pub fn demo() -> Self {
        Self::new("qstate-server", "demo")
    }

    /// `qstate-server check`, which takes none of a node's flags.
    pub fn check() -> Self {
        Self { flags: BTreeMap::new(), ..Self::new("qstate-server", "check") }
    }

    /// `qstate-server replay`, which takes none either.
    pub fn replay() -> Self {
        Self { flags: BTreeMap::new(), ..Self::new("qstate-server", "replay") }
    }

    /// One of the programs in `server/examples`.
    pub fn example(name: &str) -> Self {
        Self::new(&format!("examples/{name}"), "run")
    }

    /// One of the jobs in this crate's `rust-jobs` program.
    pub fn rust_job(name: &str) -> Self {
        Self::new("rust-jobs", "run").env("RUST_JOB", name)
    }

    fn new(program: &str, subcommand: &str) -> Self {
        let launch = Self {
            program: program.to_owned(),
            arguments: vec![subcommand.to_owned()],
            flags: BTreeMap::new(),
            variables: BTreeMap::new(),
            directory: TempDir::with_prefix("qstate-test-").unwrap(),
            token: None,
            trust: None,
            stdout: None,
        };
        let any_port = "127.0.0.1:0";
        launch.flag("--listen", any_port).flag("--http", any_port).flag("--data-dir", "data")
    }

    /// Runs another build of the server.
    pub fn program(self, path: &str) -> Self {
        Self { program: path.to_owned(), ..self }
    }

    /// Adds a job, as the file `job-1.toml`, `job-2.toml` and so on.
    pub fn job(self, job_file: &str) -> Self {
        let name = format!("job-{}.toml", self.arguments.len());
        self.file(&name, job_file).arg(name)
    }

    /// Sets all three tokens. The [`Server`]'s own helpers then act as its admin.
    pub fn tokens(self) -> Self {
        Self { token: Some(ADMIN_TOKEN), ..self }
            .flag("--admin-token", ADMIN_TOKEN)
            .flag("--write-token", WRITE_TOKEN)
            .flag("--read-token", READ_TOKEN)
    }

    /// Turns TLS on, with a new authority whose certificate is the file `ca.pem`.
    pub fn tls(self) -> Self {
        self.tls_from(&Certificates::generate())
    }

    /// The same, with certificates that others share.
    pub fn tls_from(self, certificates: &Certificates) -> Self {
        let Certificates { authority, certificate, key, trust } = certificates;
        Self { trust: Some(trust.clone()), ..self }
            .file("ca.pem", authority)
            .file("cert.pem", certificate)
            .file("key.pem", key)
            .flag("--tls-cert", "cert.pem")
            .flag("--tls-key", "key.pem")
    }

    /// Turns the Redis protocol on, at [`Server::resp`].
    pub fn resp(self) -> Self {
        self.flag("--resp", "127.0.0.1:0")
    }

    /// Writes a file into the working directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Gives the server this file or pipe, which must exist, as its standard output.
    pub fn stdout_to(self, path: &Path) -> Self {
        Self { stdout: Some(path.to_owned()), ..self }
    }

    /// Adds an argument.
    pub fn arg(mut self, argument: impl ToString) -> Self {
        self.arguments.push(argument.to_string());
        self
    }

    /// Sets a flag, in place of any value that it had.
    pub fn flag(mut self, flag: &str, value: impl ToString) -> Self {
        self.flags.insert(flag.to_owned(), value.to_string());
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.to_owned(), value.to_string());
        self
    }

    /// Gives the flags set so far through their `QSTATE_*` variables instead.
    pub fn flags_as_variables(mut self) -> Self {
        for (flag, value) in std::mem::take(&mut self.flags) {
            let name = flag.trim_start_matches('-').replace('-', "_").to_uppercase();
            self.variables.insert(format!("QSTATE_{name}"), value);
        }
        self
    }

    /// The full path of something in the working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Starts the server, and waits until every partition serves.
    #[track_caller]
    pub fn start(self) -> Server {
        let server = Server::spawn(self);
        server.wait_until_ready();
        server
    }

    /// Asserts that the server refuses to start, with exit status 2, and returns its message.
    #[track_caller]
    pub fn refused(&self) -> String {
        Process::run(&mut self.command()).failure(2)
    }

    /// The command itself, for a run that is not meant to serve.
    pub fn command(&self) -> Command {
        let mut command = binaries::command(&self.program);
        command.current_dir(&self.directory).envs(&self.variables).args(&self.arguments);
        command.args(self.flags.iter().map(|(flag, value)| format!("{flag}={value}")));
        command
    }
}
