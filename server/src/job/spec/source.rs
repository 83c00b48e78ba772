//! Where a job's records come from.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::kafka::{self, KafkaSource};
use crate::format::{Format, Options};
use crate::text::Invalid;

/// What a medium of Kafka starts with.
const TOPICS: &str = "kafka topic ";

#[derive(Debug, Clone, Default, PartialEq)]
pub enum SourceSpec {
    #[default]
    Http,
    File(Files),
    Objects(Objects),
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

#[derive(Debug, Clone, PartialEq)]
pub struct Objects {
    pub bucket: String,
    /// A key or a glob.
    pub pattern: String,
    pub follow: bool,
}

impl Objects {
    pub const SCHEME: &str = "s3://";

    pub fn url_of(&self, key: &str) -> String {
        format!("{}{}/{key}", Self::SCHEME, self.bucket)
    }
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
    /// Whether its splits are promised to be read one after another.
    pub fn is_in_order(&self) -> bool {
        !matches!(self, Self::Kafka(_))
    }

    /// The same place, from its start to where it ends now.
    pub fn unfollowed(mut self) -> Self {
        match &mut self {
            Self::File(Files { follow, .. }) | Self::Objects(Objects { follow, .. }) => {
                *follow = false
            }
            Self::Kafka(topics) => topics.starts_at_latest = false,
            _ => {}
        }
        self
    }

    /// `path` is a URL of S3, or else a path that starts from `directory`.
    pub fn at_path(path: &Path, directory: &Path, follow: bool) -> Result<Self, Invalid> {
        let Some(url) = path.to_str().and_then(|it| it.strip_prefix(Objects::SCHEME)) else {
            if path.to_str().is_some_and(|it| it.contains("://")) {
                return Err("a path is a file's, or starts with s3://".into());
            }
            return Ok(Self::File(Files { path: directory.join(path), follow }));
        };
        let parts = url.split_once('/').filter(|(bucket, key)| {
            !bucket.contains(['@', ':']) && !key.is_empty() && !key.ends_with('/')
        });
        let (bucket, pattern) = parts.ok_or("a path in S3 is like \"s3://bucket/events/*.parquet\", with no login; for a folder's objects, end it with /*")?;
        glob::Pattern::new(pattern)
            .map_err(|error| format!("the path is not a glob: {}", error.msg))?;
        Ok(Self::Objects(Objects {
            bucket: bucket.to_owned(),
            pattern: pattern.to_owned(),
            follow,
        }))
    }

    /// The format that its path suggests, if it has one.
    pub fn format_hint(&self) -> Option<Option<Format>> {
        match self {
            Self::File(files) => Some(Format::of_file(&files.path.to_string_lossy())),
            Self::Objects(objects) => Some(Format::of_file(&objects.pattern)),
            _ => None,
        }
    }

    /// The source's `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::File(_) | Self::Objects(_) => "file",
            Self::Socket(_) => "socket",
            Self::Kafka(_) => "kafka",
            Self::Generator(_) => "generator",
        }
    }

    /// What the source's marks are places in, and which part of that it reads. An update keeps the
    /// marks if the first [overlaps](shares_marks), and leaves an ended source ended if both are the same. They are stored,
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
            Self::Objects(objects) => {
                let verb = if objects.follow { "follow" } else { "read" };
                ("objects".to_owned(), format!("{verb} {}", objects.url_of(&objects.pattern)))
            }
            Self::Kafka(source) => (
                format!("{TOPICS}{}", source.topics.iter().map(|it| &it.name).join(",")),
                String::new(),
            ),
            Self::Generator(Generator { count, .. }) => {
                ("generator".to_owned(), count.map(|count| count.to_string()).unwrap_or_default())
            }
        }
    }

    /// Whether its records are gone once they are read, unless the job keeps them.
    pub fn is_pushed(&self) -> bool {
        matches!(self, Self::Http | Self::Socket(_))
    }

    /// Whether both listen on one port, so that the other cannot until this one has stopped.
    pub fn shares_port_with(&self, other: &Self) -> bool {
        let port = |source: &Self| {
            let Self::Socket(Socket::Listen(address)) = source else { return None };
            address.rsplit(':').next()?.parse::<u16>().ok()
        };
        port(self).is_some_and(|ours| ours != 0 && port(other) == Some(ours))
    }

    /// Whether a split of this name is one of its Kafka partitions, whose lines are offsets.
    pub fn has_partition_named(&self, name: &str) -> bool {
        let topic = name.rsplit_once(" partition ").map(|(topic, _)| topic);
        matches!(self, Self::Kafka(source) if source.topics.iter().any(|it| Some(&*it.name) == topic))
    }

    /// Whether the source comes to an end.
    pub fn is_bounded(&self) -> bool {
        matches!(self, Self::File(files) if !files.follow)
            || matches!(self, Self::Objects(objects) if !objects.follow)
            || matches!(self, Self::Generator(generator) if generator.count.is_some())
    }

    /// Whether events can be posted to the job.
    pub fn takes_posts(&self) -> bool {
        matches!(self, Self::Http | Self::Socket(_))
    }
}

/// Whether a source in one medium goes on from marks in the other: they are the same, or have a topic in common.
pub fn shares_marks(one: &str, other: &str) -> bool {
    match one.strip_prefix(TOPICS).zip(other.strip_prefix(TOPICS)) {
        Some((one, other)) => one.split(',').any(|topic| other.split(',').contains(&topic)),
        None => one == other,
    }
}

/// Checks the settings for reading against each other, and fills in what `source` decides.
pub fn check_options(source: Option<&SourceSpec>, options: &mut Options) -> Result<(), Invalid> {
    match (source, options.format) {
        (Some(SourceSpec::Kafka(source)), _) => kafka::complete_options(source, options)?,
        (Some(SourceSpec::Socket(_)), Some(Format::Parquet)) => {
            return Err("Parquet is for files, and not for sockets".into());
        }
        (Some(_), Some(Format::Protobuf)) if options.schema.is_none() => {
            return Err("Protobuf needs its .proto file as 'schema'".into());
        }
        _ => {}
    }
    for (name, other) in [("quote", options.quote.character()), ("escape", options.escape)] {
        if other.is_some() && other == options.delimiter {
            return Err(format!("'{name}' and 'delimiter' must be different characters").into());
        }
    }
    Ok(())
}
