//! A state's `sink` in a job file.

use std::path::Path;

use super::section::{Section, Setting};
use super::{endpoint, kafka};
use crate::endpoint::Endpoint;
use crate::job::spec::{Destination, SinkSpec, check_redis_url};

/// Relative paths start from `directory`. Unless the job `is_new`, a bad URL is left for its sink to
/// report, so that its state can still be read and the job updated.
pub fn read(
    sink: &mut Section,
    directory: &Path,
    has_windows: bool,
    is_new: bool,
) -> Option<SinkSpec> {
    const TYPES: [(&str, &[&str]); 5] = [
        ("stdout", &[]),
        ("file", &["path"]),
        ("redis", &["url"]),
        ("kafka", &["brokers", "topic", "properties"]),
        ("webhook", &["url", "headers", "ca"]),
    ];
    let kind = sink.variant("sink type", None, &TYPES);
    let only_final = sink.get("emit").and_then(|emit| match has_windows {
        true => emit.choice("emit", &[("updates", false), ("final", true)]),
        false => emit.problem("'emit' is for a state with a window"),
    });
    let every = sink.get("every").and_then(|every| match has_windows {
        true => every
            .problem("'every' is for a state without a window; a window is sent when it completes"),
        false => every.positive_duration(),
    });
    let when = sink.get("when").and_then(Setting::written);
    let mut spec = SinkSpec::new(match kind? {
        "stdout" => Destination::Stdout,
        "file" => sink.require("path", "\"out.jsonl\"")?.parsed(|path| {
            if path.is_empty() || path.ends_with('/') {
                return Err("a file sink's path must name a file, such as \"out.jsonl\"".into());
            }
            Ok(Destination::File(directory.join(path)))
        })?,
        "kafka" => Destination::Kafka(kafka::read_sink(sink, directory)?),
        "webhook" => Destination::Webhook(endpoint::read(
            sink,
            Endpoint::webhook,
            "https://example.com/alerts",
            directory,
        )?),
        _ => sink.require("url", "\"redis://127.0.0.1:6379\"")?.parsed(|url| {
            if is_new {
                check_redis_url(url)?;
            }
            Ok(Destination::Redis(url.to_owned()))
        })?,
    });
    spec.only_final = only_final.unwrap_or(spec.only_final);
    spec.every = every.unwrap_or(spec.every);
    Some(SinkSpec { when, ..spec })
}
