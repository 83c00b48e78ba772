//! The `[source]` table of a job file.

use std::path::Path;

use super::kafka;
use super::section::{Section, Setting};
use crate::expr::DecimalMark;
use crate::format::{Format, Header, Options, TotalRows};
use crate::job::definition::JobFile;
use crate::job::spec::input::{delimiter, encoding, escape, line_pattern, quote};
use crate::job::spec::{Generator, Socket, SourceSpec, address, check_options, schema_files};

pub fn read(source: &mut Section, file: &JobFile, name: &str) -> Option<(SourceSpec, Options)> {
    const TYPES: [(&str, &[&str]); 5] = [
        ("http", &[]),
        ("file", &["path", "follow"]),
        ("socket", &["connect", "listen"]),
        ("kafka", &["brokers", "topic", "start", "properties", "on_data_loss", "registry"]),
        ("generator", &["rate", "count", "keys", "seed"]),
    ];
    let directory = &file.directory;
    let spec = source.variant("source type", Some("http"), &TYPES).and_then(|kind| match kind {
        "http" => Some(SourceSpec::Http),
        "file" => files(source, directory),
        "socket" => socket(source),
        "kafka" => kafka::read_source(source, directory).map(SourceSpec::Kafka),
        _ => generator(source),
    });
    let mut options = options(source);
    add_schema(source, file, name, &mut options)?;
    if let Err(problem) = check_options(spec.as_ref(), &mut options) {
        return source.problem(problem);
    }
    Some((spec?, options))
}

fn files(source: &mut Section, directory: &Path) -> Option<SourceSpec> {
    let follow = source.get("follow").and_then(Setting::flag).unwrap_or(false);
    source
        .require("path", "\"events.csv\"")?
        .parsed(|path| SourceSpec::at_path(Path::new(path), directory, follow))
}

fn add_schema(
    source: &mut Section,
    file: &JobFile,
    name: &str,
    options: &mut Options,
) -> Option<()> {
    let (schema, message) = (source.get("schema"), source.get("message"));
    if let Some(setting) = schema {
        let schema = setting.parsed(|path| {
            let format = schema_files::format_of(Path::new(path), options.format)?;
            let files = file.schemas.get(name).cloned().unwrap_or_default();
            file.schema_problems
                .get(name)
                .cloned()
                .map_or_else(|| schema_files::parse(&files, format), Err)
        })?;
        options.format = Some(schema.format());
        options.schema = Some(match message {
            Some(message) => message.parsed(|name| schema.with_message(Some(name)))?,
            None => setting.parsed(|_| schema.with_message(None))?,
        });
    }
    match message.filter(|_| schema.is_none() || options.format != Some(Format::Protobuf)) {
        Some(message) => message.problem("'message' is for a .proto file in 'schema'"),
        None => Some(()),
    }
}

fn socket(source: &mut Section) -> Option<SourceSpec> {
    let socket = match (source.get("connect"), source.get("listen")) {
        (Some(connect), None) => connect.parsed(address).map(Socket::Connect),
        (None, Some(listen)) => listen.parsed(address).map(Socket::Listen),
        _ => source.problem(r#"a socket has either connect = "host:port" or listen = "host:port""#),
    };
    socket.map(SourceSpec::Socket)
}

fn generator(source: &mut Section) -> Option<SourceSpec> {
    let mut integer = |name, least| source.get(name)?.integer(least..=u64::MAX);
    Some(SourceSpec::Generator(Generator {
        events_per_second: integer("rate", 1),
        count: integer("count", 0),
        keys: integer("keys", 1).unwrap_or(36 * 36 * 36),
        seed: integer("seed", 0).unwrap_or(0),
    }))
}

fn options(source: &mut Section) -> Options {
    let formats = [
        ("json", (Format::Json, None)),
        ("csv", (Format::Csv, None)),
        ("tsv", (Format::Csv, Some(b'\t'))),
        ("text", (Format::Text, None)),
        ("avro", (Format::Avro, None)),
        ("protobuf", (Format::Protobuf, None)),
        ("parquet", (Format::Parquet, None)),
    ];
    let marks = [(".", DecimalMark::Point), (",", DecimalMark::Comma)];
    let totals = [("skip", TotalRows::Skip), ("count", TotalRows::Count)];
    let (format, tab) = source.get("format").and_then(|it| it.choice("format", &formats)).unzip();
    let pattern = source.get("pattern").and_then(|pattern| match format {
        None | Some(Format::Text) => pattern.parsed(line_pattern),
        Some(_) => pattern.problem("'pattern' is for format = \"text\""),
    });
    Options {
        format: format.or(pattern.as_ref().map(|_| Format::Text)),
        encoding: source.get("encoding").and_then(|it| it.parsed(encoding)),
        delimiter: source.get("delimiter").and_then(|it| it.parsed(delimiter)).or(tab.flatten()),
        quote: source.get("quote").and_then(|it| it.parsed(quote)).unwrap_or_default(),
        escape: source.get("escape").and_then(|it| it.parsed(escape)).flatten(),
        total_rows: (source.get("total_rows"))
            .and_then(|it| it.choice("value for total_rows", &totals))
            .unwrap_or_default(),
        decimal: source.get("decimal").and_then(|it| it.choice("decimal mark", &marks)),
        header: source.get("header").and_then(header).unwrap_or_default(),
        pattern,
        nulls: source.get("nulls").map_or(Vec::new(), |it| it.texts("a list, such as [\"NA\"]")),
        ..Options::default()
    }
}

fn header(setting: Setting) -> Option<Header> {
    match setting.kind() {
        "boolean" if setting.flag()? => Some(Header::Line(1)),
        "boolean" => Some(Header::Given(Vec::new())),
        "integer" => setting.integer(1..=u64::MAX).map(Header::Line),
        _ => Some(Header::Given(setting.texts("a line number, a list of column names, or false"))),
    }
}
