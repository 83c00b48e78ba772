//! The `[source]` table of a job file.

use std::path::{Path, PathBuf};

use super::section::Section;
use crate::format::{Format, Options};

/// Where a job's records come from.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum SourcePlan {
    #[default]
    Http,
    File {
        path: PathBuf,
    },
    Generator(Generator),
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

impl SourcePlan {
    /// The source's `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::File { .. } => "file",
            Self::Generator(_) => "generator",
        }
    }

    /// Whether events can be posted to the job.
    pub fn takes_posts(&self) -> bool {
        matches!(self, Self::Http)
    }
}

type Check = fn(&mut Section, &Path) -> Option<SourcePlan>;

const TYPES: [(&str, Check); 3] =
    [("http", |_, _| Some(SourcePlan::Http)), ("file", file), ("generator", generator)];

/// Relative paths start from `directory`.
pub fn check(source: &mut Section, directory: &Path) -> Option<(SourcePlan, Options)> {
    let check = match source.get("type") {
        Some(kind) => kind.choice("source type", &TYPES),
        None if source.get("path").is_some() => {
            source.problem("a source with a 'path' needs type = \"file\"")
        }
        None => Some(TYPES[0].1),
    };
    let plan = match check {
        Some(check) => check(source, directory),
        None => {
            // Without a type, no setting of any type can be called unknown.
            for name in ["path", "rate", "count", "keys", "seed"] {
                source.get(name);
            }
            None
        }
    };
    let options = options(source);
    Some((plan?, options))
}

fn file(source: &mut Section, directory: &Path) -> Option<SourcePlan> {
    let path = source.require("path", "\"events.csv\"")?.text()?;
    Some(SourcePlan::File { path: directory.join(path) })
}

fn generator(source: &mut Section, _: &Path) -> Option<SourcePlan> {
    let mut integer = |name, least| source.get(name)?.integer(least..=u64::MAX);
    Some(SourcePlan::Generator(Generator {
        events_per_second: integer("rate", 1),
        count: integer("count", 0),
        keys: integer("keys", 1).unwrap_or(36 * 36 * 36),
        seed: integer("seed", 0).unwrap_or(0),
    }))
}

fn options(source: &mut Section) -> Options {
    let formats = [("json", Format::Json), ("csv", Format::Csv)];
    let nulls = source.get("nulls").map(|nulls| nulls.items("a list, such as [\"NA\"]"));
    Options {
        format: source.get("format").and_then(|format| format.choice("format", &formats)),
        nulls: nulls.iter().flatten().filter_map(|null| Some(null.text()?.to_owned())).collect(),
    }
}
