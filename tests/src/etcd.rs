//! An etcd of one test's own, which it may stop.

use std::env;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Certificates, ClosedPort, Http, Launch, Process, eventually, repository};

/// One member. [`crate::Cluster`] uses the one that all tests share, unless it is given this.
pub struct Etcd {
    process: Process,
    command: Command,
    url: String,
    node_flags: Vec<(&'static str, String)>,
    _tls: Option<(ClosedPort, TempDir)>,
    ports: [ClosedPort; 2],
    directory: TempDir,
}

impl Etcd {
    /// Starts it for clients that speak `scheme`, with flags such as `--cert-file=…`.
    pub fn start(scheme: &str, flags: &[String]) -> Self {
        Self::listening_also_at(None, scheme, flags)
    }

    fn listening_also_at(second_url: Option<&str>, scheme: &str, flags: &[String]) -> Self {
        let (ports, directory) = ([ClosedPort::any(), ClosedPort::any()], TempDir::new().unwrap());
        let url = format!("{scheme}://{}", ports[0].address());
        let peer = format!("http://{}", ports[1].address());
        let mut command = Command::new(crate::service("ETCD_SERVER"));
        // It takes these for its own settings.
        for (name, _) in env::vars_os().filter(|it| it.0.to_string_lossy().starts_with("ETCD_")) {
            command.env_remove(name);
        }
        command.args(["--name", "only", "--data-dir"]).arg(directory.path().join("data"));
        let urls = second_url.map_or(url.clone(), |second| format!("{url},{second}"));
        command.args(["--listen-client-urls", &urls, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.arg(format!("--initial-cluster=only={peer}")).args(flags);
        let node_flags = vec![("--etcd", url.clone())];
        Self { process: run(&mut command), command, url, node_flags, _tls: None, ports, directory }
    }

    /// Starts one that asks for a login. Its tokens are `simple` or `jwt`, and last for `seconds`.
    ///
    /// Nodes reach it over TLS, as in production. There etcd refuses a lease's renewal only after it
    /// has begun its answer, which a client sees in another place than a refused request.
    pub fn with_login(tokens: &str, seconds: u32) -> Self {
        let (files, certificates) = (TempDir::new().unwrap(), Certificates::generate());
        let file = |name: &str, text: &str| {
            std::fs::write(files.path().join(name), text).unwrap();
            files.path().join(name).display().to_string()
        };
        let kind = match tokens {
            "jwt" => {
                let key = file("jwt", &fastrand::u128(..).to_string());
                format!("jwt,sign-method=HS256,priv-key={key},ttl={seconds}s")
            }
            other => other.to_owned(),
        };
        let flags = [
            format!("--auth-token={kind}"),
            format!("--auth-token-ttl={seconds}"),
            "--bcrypt-cost=4".to_owned(),
            format!("--cert-file={}", file("cert", &certificates.certificate)),
            format!("--key-file={}", file("key", &certificates.key)),
        ];
        let port = ClosedPort::any();
        let secure = format!("https://{}", port.address());
        let etcd = Self::listening_also_at(Some(&secure), "http", &flags);
        Process::run(Command::new(repository().join("scripts/etcd-login")).arg(&etcd.url))
            .success();
        let node_flags = vec![
            ("--etcd", secure),
            ("--etcd-ca", file("ca", &certificates.authority)),
            ("--etcd-user", "qstate:qstate-secret".to_owned()),
        ];
        Self { node_flags, _tls: Some((port, files)), ..etcd }
    }

    /// Makes a node use it, in place of the one that all tests share.
    pub fn for_nodes(&self) -> impl Fn(Launch) -> Launch + Send + use<> {
        let flags = self.node_flags.clone();
        move |mut launch| {
            launch.flags.remove("--etcd-user");
            flags.iter().fold(launch, |launch, (flag, value)| launch.flag(flag, value))
        }
    }

    /// Makes a request of its JSON API, such as `auth/role/add`, as the user `root`.
    #[track_caller]
    pub fn ask_as_root(&self, path: &str, body: Value) -> Value {
        let http = Http::new(self.ports[0].address(), None);
        let post = |path: &str, body: &Value| {
            http.request("POST", &format!("/v3/{path}")).body(body.to_string())
        };
        eventually("etcd takes the token before it expires", || {
            let root = json!({"name": "root", "password": "root-secret"});
            let login = post("auth/authenticate", &root).send().expect(200);
            let token = login["token"].as_str().unwrap();
            let reply = post(path, &body).header("Authorization", token).send();
            if reply.status == 401 { Err(reply) } else { Ok(reply.expect(200)) }
        })
    }

    /// The directory that has all of its records.
    pub fn data(&self) -> std::path::PathBuf {
        self.directory.path().join("data")
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.process.signal(crate::Signal::KILL);
        let _ = self.process.wait();
    }

    /// Starts it again, with the same address and keys.
    pub fn start_again(&mut self) {
        self.process = run(&mut self.command);
    }
}

fn run(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("etcd has started", || {
        assert!(process.is_running(), "etcd has exited");
        process.stderr().contains("ready to serve client requests")
    });
    process
}
