//! The settings of a Kafka source or sink in a job file.

use std::path::Path;

use super::section::{Section, Setting};
use crate::job::spec::kafka::{brokers, topic_name};
use crate::job::spec::{KafkaSource, Properties, Role, Topic};

/// Relative paths start from `directory`.
pub fn read_source(source: &mut Section, directory: &Path) -> Option<KafkaSource> {
    let mut choose = |name, off, on| {
        source.get(name).and_then(|it| it.choice(name, &[(off, false), (on, true)])) == Some(true)
    };
    Some(KafkaSource {
        starts_at_latest: choose("start", "earliest", "latest"),
        skips_losses: choose("on_data_loss", "fail", "skip"),
        topic: read_topic(source, Role::Consumer, directory)?,
    })
}

pub fn read_topic(table: &mut Section, role: Role, directory: &Path) -> Option<Topic> {
    let brokers = table.require("brokers", "\"127.0.0.1:9092\"").and_then(|list| {
        if list.kind() != "array" {
            return list.parsed(brokers);
        }
        brokers(&list.texts("a list").join(",")).map_or_else(|why| list.problem(why), Some)
    });
    let name = table.require("topic", "\"events\"").and_then(|name| name.parsed(topic_name));
    let mut properties = Properties::new(role);
    match table.get("properties") {
        Some(given) if given.kind() != "table" => {
            return given.problem("'properties' must be a table");
        }
        Some(given) => add_members(&mut properties, "", given, directory),
        None => {}
    }
    Some(Topic { brokers: brokers?, name: name?, properties })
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
