//! The settings of a Kafka source or sink.

use super::properties::Properties;
use crate::access::Access;
use crate::endpoint::Endpoint;
use crate::expr::DecimalMark;
use crate::format::{Format, Header, Options, TotalRows};
use crate::text::{Invalid, Quoted};

/// Each has a consumer of its own.
const MAX_TOPICS: usize = 32;

/// A topic, and how to reach it.
#[derive(Debug, Clone, PartialEq)]
pub struct Topic {
    /// Each a `host:port`.
    pub brokers: Vec<String>,
    pub name: String,
    pub properties: Properties,
}

#[derive(Debug, Clone, PartialEq)]
pub struct KafkaSource {
    /// At least one, in the order of their names.
    pub topics: Vec<Topic>,
    pub registry: Option<Box<Endpoint>>,
    /// A new job leaves out the messages that are already there.
    pub starts_at_latest: bool,
    /// The job goes on when messages are gone before it has read them.
    pub skips_losses: bool,
}

impl KafkaSource {
    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        self.topics.iter().try_for_each(|topic| topic.check_access(access))?;
        self.registry.iter().try_for_each(|registry| registry.check_access(access))
    }
}

impl Topic {
    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        self.brokers.iter().try_for_each(|broker| access.check_host(broker))?;
        access.check_name(&self.name)?;
        self.properties.check_access(access)
    }
}

/// Checks that `text` is a `host:port`.
pub fn address(text: &str) -> Result<String, Invalid> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err(format!("{} is not an address such as \"127.0.0.1:9999\"", Quoted(text)).into()),
    }
}

/// Reads addresses with commas between them. Nothing else of librdkafka's own syntax is let through,
/// so that the host that is checked is the host that is used.
pub fn brokers(list: &str) -> Result<Vec<String>, Invalid> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    let broker = |text: &str| match address(text) {
        Ok(address) if address.chars().all(is_plain) => Ok(address),
        _ => Err(format!("{} is not a broker's address, such as \"kafka-1:9092\"", Quoted(text))),
    };
    list.split(',').map(|text| broker(text.trim()).map_err(Invalid)).collect()
}

pub fn topic_name(name: &str) -> Result<String, Invalid> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.len() > 249 || matches!(name, "" | "." | "..") || !name.chars().all(is_legal) {
        let rule = "up to 249 letters, digits, '.', '_' and '-'";
        return Err(format!("{} cannot be a topic, whose name has {rule}", Quoted(name)).into());
    }
    Ok(name.to_owned())
}

/// Checks a source's topics, and puts them in order.
pub fn topic_names(mut names: Vec<&str>) -> Result<Vec<String>, Invalid> {
    names.sort_unstable();
    if let Some([twice, _]) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("the topic {} is listed twice", Quoted(twice)).into());
    }
    if !(1..=MAX_TOPICS).contains(&names.len()) {
        return Err(format!("a source reads from 1 to {MAX_TOPICS} topics").into());
    }
    names.into_iter().map(topic_name).collect()
}

/// Fills in what a file's start would show, since each message is read apart from the others.
pub fn complete_options(source: &KafkaSource, options: &mut Options) -> Result<(), Invalid> {
    options.has_registry = source.registry.is_some();
    match (options.format, options.has_registry, &options.schema) {
        // Each message's schema tells its format.
        (None, true, _) => options.format = Some(Format::Avro),
        (Some(Format::Csv | Format::Text), true, _) => {
            return Err("'registry' is for Avro, Protobuf and JSON".into());
        }
        (Some(Format::Parquet), ..) => {
            return Err("Parquet is for files, and not for messages".into());
        }
        (Some(Format::Avro | Format::Protobuf), false, None) => {
            return Err(
                "messages do not hold their schema; set 'registry', or 'schema' to its file".into(),
            );
        }
        _ => {}
    }
    // No other message shows a message's decimal mark, and none is the total of those before it.
    if options.delimiter == Some(b';') {
        options.decimal.get_or_insert(DecimalMark::Either);
    }
    if options.total_rows == TotalRows::Reject {
        options.total_rows = TotalRows::Count;
    }
    options.encoding.get_or_insert(encoding_rs::UTF_8);
    options.delimiter.get_or_insert(b',');
    if options.format == Some(Format::Csv) {
        options.decimal.get_or_insert(DecimalMark::Point);
    }
    let has_columns = matches!(&options.header, Header::Given(names) if !names.is_empty());
    if *options.format.get_or_insert(Format::Json) == Format::Csv && !has_columns {
        let example = r#"header = ["id", "amount"]"#;
        return Err(format!("CSV messages need their columns named, as in {example}").into());
    }
    Ok(())
}
