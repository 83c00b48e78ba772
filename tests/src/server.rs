//! A running server, which can be killed and brought back at the same addresses.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;

use qstate_client::{QueryableStateClient, Tls};
use qstate_proto::wire::{Request, Response, Token};
use tokio::net::TcpSocket;

use crate::{Connection, Http, Job, Launch, Output, PATIENCE, Process, Signal};
use crate::{block_on, eventually, eventually_eq, qstate};

/// A server, made by [`Launch::start`]. Dropping it kills it and removes its directory.
pub struct Server {
    /// The address of the native protocol.
    pub native: SocketAddr,
    /// The HTTP API.
    pub http: Http,
    resp: Option<SocketAddr>,
    /// Every run so far, the current one last. The others are kept for what they printed.
    runs: Vec<Process>,
    /// Keeps other tests off this server's ports while it is down.
    reserved: Vec<ClosedPort>,
    launch: Launch,
}

impl Server {
    /// Starts `qstate-server run` with one job.
    #[track_caller]
    pub fn with_job(job_file: &str) -> Self {
        Launch::run().job(job_file).start()
    }

    /// Starts it, and waits only until it listens.
    #[track_caller]
    pub fn spawn(launch: Launch) -> Self {
        let (process, Addresses { native, http, resp }) = listen(&launch);
        let api = Http::new(http, launch.trust.clone()).with_token(launch.token);
        let mut server =
            Self { native, http: api, resp, runs: vec![process], reserved: vec![], launch };
        server.set_flag("--listen", native);
        server.set_flag("--http", http);
        resp.inspect(|resp| server.set_flag("--resp", resp));
        server
    }

    /// The address of the Redis protocol, which [`Launch::resp`] turns on.
    #[track_caller]
    pub fn resp(&self) -> SocketAddr {
        self.resp.expect("the server was launched without the Redis protocol")
    }

    /// A job's HTTP routes. The job need not exist, and the handle outlasts restarts.
    pub fn job(&self, name_or_id: &str) -> Job {
        Job::new(self.http.clone(), name_or_id)
    }

    /// Creates a job over HTTP, and waits until it has started.
    #[track_caller]
    pub fn submit(&self, name: &str, job_file: &str) -> Job {
        let job = self.job(name);
        job.put(job_file).expect(201);
        job.wait_until_started();
        job
    }

    /// A new Rust client, with any admin token and a deadline that a busy machine will not miss.
    #[track_caller]
    pub fn client(&self) -> QueryableStateClient {
        self.client_of(&self.native.to_string())
    }

    #[track_caller]
    pub(crate) fn client_of(&self, addresses: &str) -> QueryableStateClient {
        let mut builder = QueryableStateClient::builder(addresses);
        if let Some(token) = self.launch.token {
            builder = builder.token(token);
        }
        if self.launch.trust.is_some() {
            builder = builder.tls(Tls::private_ca(fs::read(self.path("ca.pem")).unwrap()).unwrap());
        }
        block_on(builder.timeout(PATIENCE / 2).connect()).unwrap()
    }

    /// A new connection to the native port, with greetings exchanged and any admin token shown.
    #[track_caller]
    pub fn connect(&self) -> Connection {
        let mut connection = self.connect_anonymously();
        if let Some(token) = self.launch.token {
            let authenticate = Request::Authenticate(Token(token.to_owned()));
            assert_eq!(connection.ask(&authenticate), Response::Done);
        }
        connection
    }

    /// The same, with no token shown.
    #[track_caller]
    pub fn connect_anonymously(&self) -> Connection {
        Connection::greeted(self.native, self.launch.trust.as_ref())
    }

    /// A new connection to any of its ports, over TLS if it has that, with nothing sent.
    #[track_caller]
    pub fn open(&self, address: SocketAddr) -> Connection {
        Connection::open(address, self.launch.trust.as_ref())
    }

    /// Runs `qstate` against this server.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Output {
        Process::run(&mut self.cli_command(arguments))
    }

    /// A `qstate` command for this server, which runs in its working directory.
    pub fn cli_command(&self, arguments: &[&str]) -> Command {
        let mut command = qstate();
        command.current_dir(self.path(".")).env("HOME", self.path("."));
        command.env("QSTATE_TIMEOUT", format!("{}s", PATIENCE.as_secs() / 2));
        command.envs(self.launch.token.map(|token| ("QSTATE_TOKEN", token)));
        command.envs(self.launch.trust.as_ref().map(|_| ("QSTATE_TLS_CA", "ca.pem")));
        command.args(arguments).arg(format!("--server={}", self.native));
        command
    }

    /// The full path of something in the server's working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.launch.path(name)
    }

    /// The directory that holds a job's log and partitions.
    #[track_caller]
    pub fn directory_of(&self, job: &Job) -> PathBuf {
        self.path(format!("data/jobs/{}", job.report().id))
    }

    /// Whether it has been started since it was last stopped.
    pub fn is_up(&self) -> bool {
        self.reserved.is_empty()
    }

    /// The current run.
    pub fn process(&mut self) -> &mut Process {
        self.runs.last_mut().expect("a server has run at least once")
    }

    /// What the current run holds of the machine.
    pub fn usage(&mut self) -> Usage {
        Usage::of(self.process().id())
    }

    /// Sends a signal, and waits for the server to exit.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Output {
        self.process().signal(signal);
        let output = self.process().wait();
        let addresses = [self.native, self.http.address()].into_iter().chain(self.resp);
        self.reserved = addresses.map(ClosedPort::at).collect();
        output
    }

    /// Ends the server with SIGKILL.
    #[track_caller]
    pub fn kill(&mut self) {
        let _ = self.stop(Signal::KILL);
    }

    /// Sets a flag for the runs to come.
    pub fn set_flag(&mut self, flag: &str, value: impl ToString) {
        self.launch.flags.insert(flag.to_owned(), value.to_string());
    }

    /// Leaves a flag out of the runs to come.
    pub fn unset_flag(&mut self, flag: &str) {
        self.launch.flags.remove(flag);
    }

    /// Sets an environment variable for the runs to come.
    pub fn set_env(&mut self, name: &str, value: impl ToString) {
        self.launch.variables.insert(name.to_owned(), value.to_string());
    }

    /// Makes the next run that of the server under test.
    pub fn upgrade(&mut self) {
        self.launch.program = "qstate-server".to_owned();
    }

    /// Runs the same command again, and waits only until it listens.
    #[track_caller]
    pub fn respawn(&mut self) {
        self.runs.push(listen(&self.launch).0);
        self.reserved.clear();
    }

    /// Runs the same command again, and waits until every partition serves.
    #[track_caller]
    pub fn start_again(&mut self) {
        self.respawn();
        self.wait_until_ready();
    }

    /// Runs the same command again, asserts that it is refused, and returns the message.
    #[track_caller]
    pub fn refused_again(&self) -> String {
        self.launch.refused()
    }

    /// [`Self::kill`], then [`Self::start_again`].
    #[track_caller]
    pub fn crash_and_recover(&mut self) {
        self.kill();
        self.start_again();
    }

    /// Waits until every partition serves.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually_eq(|| self.http.get("/readyz").status, 200);
    }
}

struct Addresses {
    native: SocketAddr,
    http: SocketAddr,
    resp: Option<SocketAddr>,
}

/// Starts a server, and returns it with the addresses that it announces.
#[track_caller]
fn listen(launch: &Launch) -> (Process, Addresses) {
    let mut process = Process::spawn_printing_to(&mut launch.command(), launch.stdout.as_deref());
    let addresses = eventually("the server listens", || {
        assert!(process.is_running(), "the server exited before it listened");
        let stderr = process.stderr();
        let (line, _) =
            stderr.split_once("qstate is listening: native ")?.1.split_once(['\n', '"'])?;
        let (rest, http) = line.split_once(", http ")?;
        let mut rest = rest.split(", redis ").map(on_loopback);
        Some(Addresses {
            native: rest.next()?,
            resp: rest.next(),
            http: on_loopback(http.split_once("://")?.1),
        })
    });
    (process, addresses)
}

/// Where to reach a server that announces `address`.
fn on_loopback(address: &str) -> SocketAddr {
    let mut address: SocketAddr = address.parse().unwrap();
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

/// A port that refuses connections, and that the kernel will give to no one else.
///
/// It is bound without listening, so a server that asks for it by number can still take it.
pub struct ClosedPort(TcpSocket);

impl ClosedPort {
    /// Reserves a free loopback port.
    pub fn any() -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into())
    }

    fn at(address: SocketAddr) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        eventually("the port is free", || socket.bind(address));
        Self(socket)
    }

    /// Its address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

/// What a process holds of the machine.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    /// Its threads.
    pub threads: u64,
    /// Its open files and sockets.
    pub open_files: u64,
    /// Its resident memory.
    pub resident_bytes: u64,
    /// The most resident memory that it has had.
    pub peak_resident_bytes: u64,
    /// The most address space that it has had, which counts memory allocated but never touched.
    pub peak_virtual_bytes: u64,
}

impl Usage {
    fn of(process_id: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{process_id}/status")).unwrap();
        let number = |name: &str| -> u64 {
            let rest = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            rest.trim_end_matches("kB").trim().parse().unwrap()
        };
        Self {
            threads: number("Threads:"),
            open_files: fs::read_dir(format!("/proc/{process_id}/fd")).unwrap().count() as u64,
            resident_bytes: number("VmRSS:") << 10,
            peak_resident_bytes: number("VmHWM:") << 10,
            peak_virtual_bytes: number("VmPeak:") << 10,
        }
    }
}
