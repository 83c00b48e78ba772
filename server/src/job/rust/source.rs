//! Where a Rust job's events come from, and how they get their time.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Kafka, millis};
use crate::expr::{DecimalMark, TimeFormat};
use crate::format::{Format, Header, Options, TotalRows};
use crate::job::spec::{Socket, SourceSpec, TimeSpec, check_options, input, schema_files};
use crate::text::Invalid;
use crate::time;

/// Where a [`Job`](super::Job)'s events come from.
#[derive(Debug, Clone)]
pub struct Source {
    spec: Result<SourceSpec, Invalid>,
    input: Options,
    time: Option<EventTime>,
}

impl Source {
    fn new(spec: SourceSpec) -> Self {
        Self { spec: Ok(spec), input: Options::default(), time: None }
    }

    fn at_path(path: &Path, follow: bool) -> Self {
        Self { spec: SourceSpec::at_path(path, Path::new(""), follow), ..Self::http() }
    }

    /// Events are posted to the job, over HTTP or with a client.
    pub fn http() -> Self {
        Self::new(SourceSpec::Http)
    }

    /// Events are read from a file or a glob, which may be in `s3://`, in the format of its extension.
    /// The job finishes at the end.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::at_path(&path.into(), false)
    }

    /// Events are read from a file or a glob, as files grow, rotate and appear.
    pub fn follow(path: impl Into<PathBuf>) -> Self {
        Self::at_path(&path.into(), true)
    }

    /// Events are read from a TCP connection to `host:port`, which is made again when it breaks.
    pub fn connect(address: impl Into<String>) -> Self {
        Self::new(SourceSpec::Socket(Socket::Connect(address.into())))
    }

    /// Events are read from whoever connects to `host:port`.
    pub fn listen(address: impl Into<String>) -> Self {
        Self::new(SourceSpec::Socket(Socket::Listen(address.into())))
    }

    /// Events are read from a Kafka topic, one from each message.
    pub fn kafka(topic: Kafka) -> Self {
        let Kafka { embeds_key, embeds_metadata, .. } = topic;
        let input = Options { embeds_key, embeds_metadata, ..Options::default() };
        Self { spec: topic.into_source().map(SourceSpec::Kafka), input, time: None }
    }

    /// A record is a line of text, with the one field `line`, and not JSON or CSV.
    pub fn text(mut self) -> Self {
        self.input.format = Some(Format::Text);
        self
    }

    /// A record is a row of CSV, unless a post says otherwise. Without this, only a file's
    /// extension or a post's content type makes it one.
    pub fn csv(mut self) -> Self {
        self.input.format = Some(Format::Csv);
        self
    }

    /// Records are Avro, with the schema in this `.avsc` file. Container files need none.
    pub fn avro(self, schema: impl AsRef<Path>) -> Self {
        self.with_schema(Format::Avro, schema.as_ref(), None)
    }

    /// Records are Protobuf: this `message` of this `.proto` file. In a file or a post, each follows its length.
    pub fn protobuf(self, schema: impl AsRef<Path>, message: &str) -> Self {
        self.with_schema(Format::Protobuf, schema.as_ref(), Some(message))
    }

    fn with_schema(self, format: Format, path: &Path, message: Option<&str>) -> Self {
        let files = schema_files::read(path, format, &|_| Ok(()));
        let schema =
            files.and_then(|files| schema_files::parse(&files, format)?.with_message(message));
        self.set(schema, |input, schema| {
            (input.format, input.schema) = (Some(format), Some(schema))
        })
    }

    /// The encoding of input that has no byte order mark, such as `windows-1250`. The default is UTF-8.
    pub fn encoding(self, label: &str) -> Self {
        self.set(input::encoding(label), |input, encoding| input.encoding = Some(encoding))
    }

    /// What separates the cells of CSV. Without this, the header shows it.
    pub fn delimiter(self, delimiter: char) -> Self {
        self.set(input::delimiter(&delimiter.to_string()), |input, it| input.delimiter = Some(it))
    }

    /// What encloses a cell of CSV, or `None` if quotes are just text. Without this it is `"`, and a
    /// row that could be read either way is rejected.
    pub fn quote(self, quote: Option<char>) -> Self {
        self.set(input::quote(&String::from_iter(quote)), |input, quote| input.quote = quote)
    }

    /// What makes an ordinary character of a quote, a delimiter, a line break or itself in CSV.
    pub fn escape(self, escape: char) -> Self {
        self.set(input::escape(&escape.to_string()), |input, escape| input.escape = escape)
    }

    /// The decimal mark of numbers in CSV: `'.'` or `','`. Without this, the numbers show it.
    pub fn decimal(self, mark: char) -> Self {
        let decimal = match mark {
            '.' => Ok(DecimalMark::Point),
            ',' => Ok(DecimalMark::Comma),
            _ => Err(format!("the decimal mark must be '.' or ',', not {mark:?}").into()),
        };
        self.set(decimal, |input, decimal| input.decimal = Some(decimal))
    }

    /// The names of a CSV's columns are on this line, counting from 1.
    pub fn header_line(mut self, line: u64) -> Self {
        self.input.header = Header::Line(line);
        self
    }

    /// The names of the columns of CSV that has no header.
    pub fn header(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.input.header = Header::Given(names.into_iter().map(Into::into).collect());
        self
    }

    /// More spellings of a missing value in CSV, such as `NA`.
    pub fn nulls(mut self, spellings: impl IntoIterator<Item: Into<String>>) -> Self {
        self.input.nulls = spellings.into_iter().map(Into::into).collect();
        self
    }

    /// Whether a CSV row such as `Total,1250` is filtered, or is a record. Without this, such a row
    /// is rejected if it closes its table.
    pub fn skip_total_rows(mut self, skips: bool) -> Self {
        self.input.total_rows = if skips { TotalRows::Skip } else { TotalRows::Count };
        self
    }

    /// A setting that is wrong makes the whole source so, which the job's check reports.
    fn set<T>(mut self, setting: Result<T, Invalid>, apply: impl FnOnce(&mut Options, T)) -> Self {
        match setting {
            Ok(value) => apply(&mut self.input, value),
            Err(problem) => self.spec = self.spec.and(Err(problem)),
        }
        self
    }

    /// Where the records come from, how they are read, and how they get their time.
    pub(super) fn check(&self) -> Result<(SourceSpec, Options, Option<TimeSpec>), Invalid> {
        let spec = self.spec.clone()?;
        let mut input = Options { keeps_marks: true, ..self.input.clone() };
        check_options(Some(&spec), &mut input)?;
        Ok((spec, input, self.time.clone().map(EventTime::check).transpose()?))
    }

    /// Events have a time of their own. Without this, an event's time is its arrival.
    pub fn event_time(self, time: EventTime) -> Self {
        Self { time: Some(time), ..self }
    }
}

/// How records get their event time. The settings are those of `[time]` in a job file.
#[derive(Debug, Clone)]
pub struct EventTime {
    /// It has the settings that need no check.
    spec: TimeSpec,
    format: Option<String>,
    year: Option<u16>,
    zone: Option<String>,
}

impl EventTime {
    /// The time is in this field of the record, as RFC 3339, another common spelling, or a number
    /// since the epoch whose size tells its unit.
    pub fn field(name: impl Into<String>) -> Self {
        let spec = TimeSpec::new(name.into().as_str().into());
        Self { spec, format: None, year: None, zone: None }
    }

    /// A `strftime` pattern, or `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns`, `excel` or `excel_1904`.
    pub fn format(self, format: impl Into<String>) -> Self {
        Self { format: Some(format.into()), ..self }
    }

    /// The year, for a pattern that has none. By default it is the latest that keeps each time out
    /// of the future.
    pub fn year(self, year: u16) -> Self {
        Self { year: Some(year), ..self }
    }

    /// The zone of times that are written without an offset. The default is UTC.
    pub fn zone(self, name: impl Into<String>) -> Self {
        Self { zone: Some(name.into()), ..self }
    }

    /// How far the watermark stays behind the newest event. The default is zero.
    pub fn max_delay(mut self, delay: Duration) -> Self {
        self.spec.rule.max_delay = millis(delay);
        self
    }

    /// A file that is silent this long no longer holds the watermark back. The default is a minute.
    pub fn idle_after(mut self, silence: Duration) -> Self {
        self.spec.rule.idle_after = millis(silence).max(1);
        self
    }

    /// The watermark follows the clock while the whole source is idle, so the last windows complete.
    pub fn advance_when_idle(mut self) -> Self {
        self.spec.advances_when_idle = true;
        self
    }

    /// An event further ahead of the clock than this is rejected. The default is an hour.
    pub fn max_future(mut self, lead: Duration) -> Self {
        self.spec.max_future = millis(lead);
        self
    }

    fn check(self) -> Result<TimeSpec, Invalid> {
        let mut time = self.spec;
        if let Some(format) = &self.format {
            time.reader.format = TimeFormat::new(format)?;
        }
        if let Some(year) = self.year {
            time.reader.format = time.reader.format.in_year(year.into())?;
        }
        if let Some(zone) = &self.zone {
            time.reader.zone = time::zone(zone)?;
        }
        Ok(time)
    }
}
