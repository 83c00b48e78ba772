//! The flags that say who may use a node, and how much of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use qstate_client::peers::Peers;
use qstate_client::{QueryableStateClient, Tls};
use qstate_proto::wire::Token;

use crate::api::http::{self, Sites};
use crate::api::{Bounds, Gate, Reloader, Role, Tokens};
use crate::runtime::Settings;
use crate::text::Invalid;
use crate::time;

const DEFAULT_MAX_CONNECTIONS: usize = 4096;

// clap shows a value that it refuses, or takes for a flag. So any token is taken, and judged later.
#[derive(Debug, Args)]
#[command(next_help_heading = "Access")]
pub struct GateFlags {
    /// The token that may do everything; once any token is set, every request needs one
    #[arg(long, env = "QSTATE_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true, allow_hyphen_values = true, value_parser = token)]
    admin_token: Option<Token>,

    /// The token that may post events, and read
    #[arg(long, env = "QSTATE_WRITE_TOKEN", value_name = "TOKEN", hide_env_values = true, allow_hyphen_values = true, value_parser = token)]
    write_token: Option<Token>,

    /// The token that may only read
    #[arg(long, env = "QSTATE_READ_TOKEN", value_name = "TOKEN", hide_env_values = true, allow_hyphen_values = true, value_parser = token)]
    read_token: Option<Token>,

    /// A TOML file of more tokens, each for some jobs; it is read again when it changes
    #[arg(long = "tokens", env = "QSTATE_TOKENS", value_name = "FILE")]
    pub tokens_file: Option<PathBuf>,

    /// Listen beyond loopback with no token
    #[arg(long, env = "QSTATE_ALLOW_ANONYMOUS", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_anonymous: bool,

    /// A PEM certificate chain; with it, every port speaks only TLS
    #[arg(long, env = "QSTATE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, env = "QSTATE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// A site whose web pages may call this node, such as https://app.example.com; may be repeated
    #[arg(long, env = "QSTATE_ALLOW_ORIGIN", value_name = "ORIGIN", value_delimiter = ',', value_parser = http::parse_origin)]
    allow_origin: Vec<String>,

    /// A name that a node with no token may be called by over HTTP; may be repeated
    #[arg(long, env = "QSTATE_SERVER_NAME", value_name = "NAME", value_delimiter = ',', value_parser = http::parse_name)]
    server_name: Vec<String>,

    /// How many connections all ports take together [default: 4096, or what `ulimit -n` allows]
    #[arg(long, env = "QSTATE_MAX_CONNECTIONS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Limits")]
    max_connections: Option<u32>,

    /// How many reads may be in flight, and how many changes
    #[arg(long, env = "QSTATE_MAX_IN_FLIGHT", value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Limits")]
    max_in_flight: u32,

    /// How long a peer may take to introduce itself, to finish a request, or to read on
    #[arg(long, env = "QSTATE_PEER_TIMEOUT", value_name = "DURATION", default_value = "30s", value_parser = duration, help_heading = "Limits")]
    peer_timeout: Duration,

    /// How long a connection may have no request or watch under way
    #[arg(long, env = "QSTATE_IDLE_TIMEOUT", value_name = "DURATION", default_value = "1h", value_parser = duration, help_heading = "Limits")]
    idle_timeout: Duration,
}

pub fn token(text: &str) -> Result<Token, std::convert::Infallible> {
    Ok(Token(text.to_owned()))
}

pub fn duration(text: &str) -> Result<Duration, Invalid> {
    let millis = u64::try_from(time::duration(text)?).ok().filter(|millis| *millis > 0);
    Ok(Duration::from_millis(millis.ok_or("it must be more than 0s")?))
}

impl GateFlags {
    /// `open_files` is the process's limit on them.
    pub fn gate(&self, settings: &Settings, open_files: u64) -> Result<Gate, Invalid> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let (tokens, mut reloader) = (Arc::new(self.tokens()?), Reloader::default());
        let tls = files
            .map(|(certificate, key)| reloader.follow_certificate(certificate, key))
            .transpose()?;
        self.tokens_file
            .iter()
            .try_for_each(|path| reloader.follow_tokens(path, tokens.clone()))?;
        let bounds = Bounds {
            max_connections: max_connections(self.max_connections, open_files)?,
            max_in_flight: self.max_in_flight as usize,
            peer_timeout: self.peer_timeout,
            idle_timeout: self.idle_timeout,
            requests_bytes: settings.requests_bytes(),
            answers_bytes: settings.answers_bytes(),
        };
        Ok(Gate::new(tokens, tls, reloader, bounds, settings.averaging_span))
    }

    fn tokens(&self) -> Result<Tokens, Invalid> {
        let mut tokens = Tokens::new(self.tokens_file.is_some());
        for (role, token) in [
            (Role::Admin, &self.admin_token),
            (Role::Write, &self.write_token),
            (Role::Read, &self.read_token),
        ] {
            let Some(Token(token)) = token else { continue };
            // After an unset shell variable, the next flag would become a token that all can guess.
            let added = if token.starts_with("--") {
                Err("it starts with --, like a flag; is its value missing?".into())
            } else {
                tokens.add(role, token)
            };
            added.map_err(|problem| format!("--{role}-token: {problem}"))?;
        }
        Ok(tokens)
    }

    /// How the node at `address` calls the others of its cluster, which have the same tokens and TLS.
    pub fn peers(
        &self,
        address: &str,
        authority: Option<&Path>,
        timeout: Duration,
    ) -> Result<Peers, Invalid> {
        let mut builder = QueryableStateClient::builder(address).timeout(timeout);
        if let Some(Token(token)) = &self.admin_token {
            builder = builder.token(token.trim());
        } else if self.write_token.is_some()
            || self.read_token.is_some()
            || self.tokens_file.is_some()
        {
            return Err("the nodes of a cluster call each other with --admin-token".into());
        }
        if self.tls_cert.is_some() {
            let tls = match authority {
                Some(path) => {
                    let in_file = |problem| format!("--peer-ca {}: {problem}", path.display());
                    let pem = std::fs::read(path).map_err(|error| in_file(error.to_string()))?;
                    Tls::private_ca(pem).map_err(|error| in_file(error.to_string()))?
                }
                None => Tls::system_roots().map_err(|error| format!("{error}; give --peer-ca"))?,
            };
            builder = builder.tls(tls);
        }
        builder.peers().map_err(|error| Invalid(error.to_string()))
    }

    /// `address` is what `--http` says.
    pub fn sites(&self, address: &str, is_on_network: bool) -> Sites {
        let own_name = address.rsplit_once(':').map(|(name, _)| name.to_ascii_lowercase());
        let names = self.server_name.iter().cloned().chain(own_name).collect();
        Sites { origins: self.allow_origin.clone(), names, is_on_network }
    }
}

/// Connections get at most half of the open files, since a job fails if it cannot open one.
fn max_connections(asked: Option<u32>, open_files: u64) -> Result<usize, Invalid> {
    let half = usize::try_from(open_files / 2).unwrap_or(usize::MAX);
    let most = half.saturating_sub(Bounds::SPARE_CONNECTIONS).max(1);
    match asked.map(|asked| asked as usize) {
        None => Ok(most.min(DEFAULT_MAX_CONNECTIONS)),
        Some(asked) if asked <= most => Ok(asked),
        Some(asked) => Err(format!(
            "--max-connections {asked} would leave jobs too few of the {open_files} files that this \
             process may open; give at most {most}, or raise `ulimit -n` to {}",
            2 * (asked + Bounds::SPARE_CONNECTIONS)
        ).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_leave_half_of_the_open_files_to_jobs() {
        assert_eq!(max_connections(None, 1 << 20), Ok(4096));
        assert_eq!(max_connections(None, 1024), Ok(448));
        assert_eq!(max_connections(Some(9936), 20_000), Ok(9936));
        assert!(max_connections(Some(9937), 20_000).unwrap_err().0.ends_with("to 20002"));
    }
}
