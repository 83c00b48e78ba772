//! The flags that make a node part of a cluster.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use qstate_proto::wire::Token;

use super::gate_flags::{duration, token};
use crate::cluster::etcd::EtcdSettings;
use crate::cluster::registry::NodeRecord;
use crate::cluster::{Services, Settings};
use crate::job;
use crate::text::Invalid;

#[derive(Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The URLs of etcd's members, with commas between them; with it, the node joins a cluster
    #[arg(long, env = "QSTATE_ETCD", value_name = "URLS", value_delimiter = ',', requires_all = ["kafka", "checkpoints"])]
    etcd: Vec<String>,

    /// The Kafka brokers that hold the jobs' logs, with commas between them
    #[arg(long, env = "QSTATE_KAFKA", value_name = "BROKERS", value_delimiter = ',', value_parser = job::address, requires = "etcd")]
    kafka: Vec<String>,

    /// Where checkpoints go: s3://BUCKET/PREFIX, or file:///DIRECTORY on storage that all nodes share
    #[arg(long, env = "QSTATE_CHECKPOINTS", value_name = "URL", requires = "etcd")]
    checkpoints: Option<String>,

    /// The address at which other nodes and clients reach --listen [default: that address]
    #[arg(long, env = "QSTATE_ADVERTISE", value_name = "ADDR", value_parser = job::address, requires = "etcd")]
    advertise: Option<String>,

    /// How many nodes besides its owner keep a warm copy of each partition
    #[arg(long, env = "QSTATE_STANDBYS", value_name = "N", default_value_t = 1)]
    standbys: u8,

    /// Keeps clusters apart that share their etcd or their Kafka
    #[arg(long, env = "QSTATE_CLUSTER_NAME", value_name = "NAME", default_value = "qstate", value_parser = name)]
    cluster_name: String,

    /// How long after its last word a node is taken for dead, in whole seconds
    #[arg(long, env = "QSTATE_LEASE", value_name = "DURATION", default_value = "2s", value_parser = lease)]
    lease: Duration,

    /// How often each partition that has changed uploads a checkpoint
    #[arg(long, env = "QSTATE_CHECKPOINT_EVERY", value_name = "DURATION", default_value = "1m", value_parser = duration)]
    checkpoint_every: Duration,

    /// A file of librdkafka properties for --kafka, such as those of SASL and TLS, as NAME=VALUE lines
    #[arg(long, env = "QSTATE_KAFKA_PROPERTIES", value_name = "FILE", requires = "etcd")]
    kafka_properties: Option<PathBuf>,

    /// The PEM authority that signed etcd's certificates [default: the system's]
    #[arg(long, env = "QSTATE_ETCD_CA", value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,

    /// A PEM certificate to show to etcd
    #[arg(long, env = "QSTATE_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,

    /// That certificate's PEM private key
    #[arg(long, env = "QSTATE_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,

    /// A user of etcd, as NAME:PASSWORD
    #[arg(long, env = "QSTATE_ETCD_USER", value_name = "USER", hide_env_values = true, value_parser = token)]
    etcd_user: Option<Token>,

    /// The PEM authority that signed the other nodes' certificates [default: the system's]
    #[arg(long, env = "QSTATE_PEER_CA", value_name = "FILE", requires = "tls_cert")]
    pub peer_ca: Option<PathBuf>,
}

fn name(text: &str) -> Result<String, Invalid> {
    job::check_name(text).map(|()| text.to_owned())
}

fn lease(text: &str) -> Result<Duration, Invalid> {
    let lease = duration(text)?;
    let is_valid = lease.subsec_nanos() == 0 && (2..=3600).contains(&lease.as_secs());
    if is_valid { Ok(lease) } else { Err("it must be whole seconds, from 2s to 1h".into()) }
}

impl ClusterFlags {
    /// `None` for a node that runs alone. `native` and `http` are where it listens.
    pub fn settings(
        &self,
        native: SocketAddr,
        (scheme, http): (&str, SocketAddr),
        rust_job: Option<String>,
    ) -> Result<Option<(Settings, Services)>, Invalid> {
        let Some(checkpoints) = self.checkpoints.clone() else { return Ok(None) };
        if self.advertise.is_none() && native.ip().is_unspecified() {
            let problem = format!("no other node can reach {native}; give --advertise HOST:PORT");
            return Err(problem.into());
        }
        let address = self.advertise.clone().unwrap_or_else(|| native.to_string());
        let http = match address.rsplit_once(':').filter(|_| http.ip().is_unspecified()) {
            Some((host, _)) => format!("{scheme}://{host}:{}", http.port()),
            None => format!("{scheme}://{http}"),
        };
        let user = self.etcd_user.as_ref().map(|Token(user)| {
            let parts = user.split_once(':').map(|(name, password)| (name.into(), password.into()));
            parts.ok_or("--etcd-user must be NAME:PASSWORD")
        });
        let services = Services {
            name: self.cluster_name.clone(),
            etcd: EtcdSettings {
                urls: self.etcd.clone(),
                authority: self.etcd_ca.clone(),
                identity: self.etcd_cert.clone().zip(self.etcd_key.clone()),
                user: user.transpose()?,
            },
            brokers: self.kafka.clone(),
            kafka_properties: self.read_kafka_properties()?,
        };
        let settings = Settings {
            checkpoints,
            checkpoint_interval: self.checkpoint_every,
            standbys: self.standbys.into(),
            lease: self.lease,
            address,
            record: NodeRecord::new(http, rust_job),
        };
        Ok(Some((settings, services)))
    }

    pub fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.etcd_key.iter().chain(&self.kafka_properties)
    }

    /// An error names only a line's number, since the line may be a secret.
    fn read_kafka_properties(&self) -> Result<Vec<(String, String)>, Invalid> {
        let Some(path) = &self.kafka_properties else { return Ok(Vec::new()) };
        let in_file = |problem: String| format!("--kafka-properties {}: {problem}", path.display());
        let bytes = std::fs::read(path).map_err(|error| in_file(error.to_string()))?;
        let text = crate::format::decode_document(&bytes)
            .ok_or_else(|| in_file("it is not text".into()))?;
        let lines = (1..).zip(text.lines().map(str::trim));
        let settings = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let property = |(number, line): (u32, &str)| match line.split_once('=') {
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => Err(in_file(format!("line {number} is not NAME=VALUE"))),
        };
        Ok(settings.map(property).collect::<Result<_, _>>()?)
    }
}
