//! What is stored of a job's logic: its job file, or the version of its Rust code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use toml::de::DeTable;

use super::problems::Problems;
use super::spec::Objects;
use super::spec::schema_files::{self, Guard, SchemaFiles};
use crate::format::{self, Format};
use crate::text::Invalid;
use crate::time::Millis;
use crate::units::Size;

const MAX_BYTES: usize = 256 << 10;

/// What the catalog keeps of a job, to resume it and to tell whether it has changed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    File(JobFile),
    /// The logic is in a user's binary. Only this and the schema tell whether another binary would
    /// replay the job's log to the same state.
    Rust {
        version: u32,
        /// The `max_delay` and `idle_after` of its event time.
        watermark_rule: Option<[Millis; 2]>,
        /// The same for each source after the first.
        #[serde(default)]
        later_rules: Vec<Option<[Millis; 2]>>,
    },
}

/// The text of a job, and where its relative paths start.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobFile {
    pub(super) text: String,
    pub(super) directory: PathBuf,
    /// By the name of a source: the texts of its `schema`, or for a new job why they could not be read.
    #[serde(default)]
    pub(super) schemas: BTreeMap<String, SchemaFiles>,
    #[serde(skip)]
    pub(super) schema_problems: BTreeMap<String, Invalid>,
    /// False for one that a node has stored. That must open, even if a new one like it is refused.
    #[serde(skip)]
    pub(super) is_new: bool,
}

impl JobFile {
    /// A job file that came with no place of its own, so its paths start at the working directory.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Problems> {
        Self::new(bytes, Path::new("."))
    }

    pub fn load(path: &Path) -> Result<Self, Problems> {
        use std::io::Read;
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Problems::one(format!("cannot read it: {error}")))?;
        // A descriptor is in no directory of the user's.
        let path =
            Path::new(".").join(if path.starts_with("/dev/fd") { Path::new("job") } else { path });
        let file = Self::new(&bytes, path.parent().unwrap_or(Path::new("/")))?;
        Ok(file.with_schema(&|_| Ok(())))
    }

    /// Reads the files of each source's `schema`. Any problem is left for [`Self::check`] to report.
    pub fn with_schema(mut self, guard: Guard) -> Self {
        let mut settings = self.settings().unwrap_or_default();
        for (name, source) in sources_in(&mut settings) {
            let setting = |name| source.get(name)?.as_str();
            let Some(path) = setting("schema").map(Path::new) else { continue };
            let stated = setting("format")
                .map(|it| if it == "protobuf" { Format::Protobuf } else { Format::Avro });
            match schema_files::format_of(path, stated)
                .and_then(|format| schema_files::read(path, format, guard))
            {
                Ok(files) => _ = self.schemas.insert(name, files),
                Err(problem) => _ = self.schema_problems.insert(name, problem),
            }
        }
        self
    }

    fn new(bytes: &[u8], directory: &Path) -> Result<Self, Problems> {
        if bytes.len() > MAX_BYTES {
            let limit = Size::of(MAX_BYTES);
            return Err(Problems::one(format!("a job file can be at most {limit}")));
        }
        let text = format::decode_document(bytes)
            .ok_or_else(|| Problems::one("a job file must be text; save it as UTF-8"))?;
        let directory = directory.canonicalize().map_err(|error| {
            Problems::one(format!("cannot find the directory {}: {error}", directory.display()))
        })?;
        let (schemas, schema_problems) = Default::default();
        Ok(Self { text, directory, schemas, schema_problems, is_new: true })
    }

    /// The names in each `set` and each `value`, in their order, which matters and which a parsed
    /// table does not keep.
    fn member_order(&self) -> Vec<String> {
        let Ok(job) = DeTable::parse(&self.text) else { return Vec::new() };
        let mut order = Vec::new();
        let named = job.get_ref().get("sources").and_then(|it| it.get_ref().as_table());
        let named = named.into_iter().flatten().filter_map(|(_, it)| it.get_ref().as_table());
        let steps = named.chain([job.get_ref()]).map(|source| (source, "step", "set"));
        for (table, list, setting) in steps.chain([(job.get_ref(), "state", "value")]) {
            let items = table.get(list).and_then(|items| items.get_ref().as_array());
            let tables = items.into_iter().flatten().filter_map(|item| item.get_ref().as_table());
            for members in tables.filter_map(|table| table.get(setting)?.get_ref().as_table()) {
                let names = members.keys().sorted_by_key(|name| name.span().start);
                order.extend(names.map(|name| name.get_ref().to_string()));
            }
        }
        order
    }

    /// The settings, without the comments and layout, and with paths made absolute.
    fn settings(&self) -> Option<toml::Table> {
        let mut settings: toml::Table = self.text.parse().ok()?;
        let make_absolute = |table: Option<&mut toml::Value>, name: &str| {
            if let Some(toml::Value::String(path)) = table.and_then(|table| table.get_mut(name))
                && !path.starts_with(Objects::SCHEME)
            {
                let absolute: PathBuf = self.directory.join(&path).components().collect();
                *path = absolute.to_string_lossy().into_owned();
            }
        };
        for (_, source) in sources_in(&mut settings) {
            ["path", "schema"].into_iter().for_each(|name| make_absolute(Some(source), name));
        }
        let states = settings.get_mut("state").and_then(toml::Value::as_array_mut);
        states.into_iter().flatten().for_each(|state| make_absolute(state.get_mut("sink"), "path"));
        Some(settings)
    }
}

/// The table of each source, with its name.
fn sources_in(settings: &mut toml::Table) -> Vec<(String, &mut toml::Value)> {
    let sources = settings.iter_mut().flat_map(|(name, value)| match (name.as_str(), value) {
        ("sources", toml::Value::Table(named)) => {
            Vec::from_iter(named.iter_mut().map(|(name, it)| (name.clone(), it)))
        }
        ("source", only) => vec![(String::new(), only)],
        _ => Vec::new(),
    });
    sources.collect()
}

/// Two job files are equal if they describe the same job.
impl PartialEq for JobFile {
    fn eq(&self, other: &Self) -> bool {
        self.settings() == other.settings()
            && self.member_order() == other.member_order()
            && self.schemas == other.schemas
    }
}
