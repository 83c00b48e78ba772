//! The settings of a Kafka source or sink in a job file.

use std::path::Path;

use super::endpoint::read_registry;
use super::section::{Section, Setting};
use crate::job::spec::kafka::{brokers, topic_name, topic_names};
use crate::job::spec::{KafkaSource, Properties, Role, Topic};

/// Relative paths start from `directory`.
pub fn read_source(source: &mut Section, directory: &Path) -> Option<KafkaSource> {
    let mut choose = |name, off, on| {
        source.get(name).and_then(|it| it.choice(name, &[(off, false), (on, true)])) == Some(true)
    };
    let (starts_at_latest, skips_losses) =
        (choose("start", "earliest", "latest"), choose("on_data_loss", "fail", "skip"));
    let registry = source.get("registry").map(|it| read_registry(it, directory));
    let topics = source.require("topic", "\"events\"").and_then(|topics| {
        let names =
            topics.one_or_several().into_iter().map(Setting::text).collect::<Option<Vec<_>>>()?;
        topic_names(names).map_or_else(|why| topics.problem(why), Some)
    });
    let (brokers, properties) = read_connection(source, Role::Consumer, directory)?;
    let topic = |name| Topic { brokers: brokers.clone(), name, properties: properties.clone() };
    let (topics, registry) =
        (topics?.into_iter().map(topic).collect(), registry.map_or(Some(None), |it| it.map(Some))?);
    Some(KafkaSource { topics, starts_at_latest, skips_losses, registry: registry.map(Box::new) })
}

pub fn read_sink(sink: &mut Section, directory: &Path) -> Option<Topic> {
    let name = sink.require("topic", "\"events\"").and_then(|name| name.parsed(topic_name));
    let (brokers, properties) = read_connection(sink, Role::Producer, directory)?;
    Some(Topic { brokers, name: name?, properties })
}

fn read_connection(
    table: &mut Section,
    role: Role,
    directory: &Path,
) -> Option<(Vec<String>, Properties)> {
    let brokers = table.require("brokers", "\"127.0.0.1:9092\"").and_then(|list| {
        if list.kind() != "array" {
            return list.parsed(brokers);
        }
        brokers(&list.texts("a list").join(",")).map_or_else(|why| list.problem(why), Some)
    });
    let mut properties = Properties::new(role);
    match table.get("properties") {
        Some(given) if given.kind() != "table" => {
            return given.problem("'properties' must be a table");
        }
        Some(given) => add_members(&mut properties, "", given, directory),
        None => {}
    }
    Some((brokers?, properties))
}

/// To TOML, a name with dots and no quotes is a table in a table.
fn add_members(properties: &mut Properties, prefix: &str, table: Setting, directory: &Path) {
    for member in table.members().unwrap_or_default() {
        let name = format!("{prefix}{}", member.name);
        let value = match member.kind() {
            "table" => {
                add_members(properties, &format!("{name}."), member, directory);
                continue;
            }
            "integer" => member.integer(0..=u64::MAX).map(|number| number.to_string()),
            "boolean" => member.flag().map(|flag| flag.to_string()),
            _ => member.text().map(str::to_owned),
        };
        if let Some(Err(problem)) = value.map(|value| properties.set(&name, &value, directory)) {
            member.problem::<()>(problem);
        }
    }
}
