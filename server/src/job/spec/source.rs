//! Where a job's records come from.

use std::path::PathBuf;

use super::kafka::{self, KafkaSource};
use crate::format::Options;
use crate::text::Invalid;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum SourceSpec {
    #[default]
    Http,
    File(Files),
    Socket(Socket),
    Kafka(KafkaSource),
    Generator(Generator),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Files {
    /// A file or a glob.
    pub path: PathBuf,
    pub follow: bool,
}

/// Each holds a `host:port`.
#[derive(Debug, Clone, PartialEq)]
pub enum Socket {
    Connect(String),
    Listen(String),
}

/// Makes `{userId, itemId}` events.
#[derive(Debug, Clone, PartialEq)]
pub struct Generator {
    /// `None` is as fast as the job takes them.
    pub events_per_second: Option<u64>,
    /// `None` is without end.
    pub count: Option<u64>,
    pub keys: u64,
    pub seed: u64,
}

impl SourceSpec {
    /// The source's `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::File(_) => "file",
            Self::Socket(_) => "socket",
            Self::Kafka(_) => "kafka",
            Self::Generator(_) => "generator",
        }
    }

    /// What the source's marks are places in, and which part of that it reads. An update keeps the
    /// marks if the first is the same, and leaves an ended source ended if both are. They are stored,
    /// so they must hold no secret.
    pub fn medium_and_extent(&self) -> (String, String) {
        match self {
            Self::Http => ("pushes".to_owned(), String::new()),
            Self::Socket(Socket::Connect(peer)) => ("pushes".to_owned(), format!("from {peer}")),
            Self::Socket(Socket::Listen(address)) => ("pushes".to_owned(), format!("to {address}")),
            Self::File(Files { path, follow }) => {
                let path: PathBuf = path.components().collect();
                let verb = if *follow { "follow" } else { "read" };
                ("files".to_owned(), format!("{verb} {}", path.display()))
            }
            Self::Kafka(source) => (format!("kafka topic {}", source.topic.name), String::new()),
            Self::Generator(Generator { count, .. }) => {
                ("generator".to_owned(), count.map(|count| count.to_string()).unwrap_or_default())
            }
        }
    }

    /// Whether both listen on one port, so that the other cannot until this one has stopped.
    pub fn shares_port_with(&self, other: &Self) -> bool {
        let port = |source: &Self| {
            let Self::Socket(Socket::Listen(address)) = source else { return None };
            address.rsplit(':').next()?.parse::<u16>().ok()
        };
        port(self).is_some_and(|ours| ours != 0 && port(other) == Some(ours))
    }

    /// Whether the source comes to an end.
    pub fn is_bounded(&self) -> bool {
        matches!(self, Self::File(files) if !files.follow)
            || matches!(self, Self::Generator(generator) if generator.count.is_some())
    }

    /// Whether events can be posted to the job.
    pub fn takes_posts(&self) -> bool {
        matches!(self, Self::Http | Self::Socket(_))
    }
}

/// Checks the settings for reading against each other, and fills in what `source` decides.
pub fn check_options(source: Option<&SourceSpec>, options: &mut Options) -> Result<(), Invalid> {
    if let Some(SourceSpec::Kafka(_)) = source {
        kafka::complete_options(options)?;
    }
    for (name, other) in [("quote", options.quote.character()), ("escape", options.escape)] {
        if other.is_some() && other == options.delimiter {
            return Err(format!("'{name}' and 'delimiter' must be different characters").into());
        }
    }
    Ok(())
}
