//! The ways to read a key, as the command line and the REPL spell them.

use std::time::Duration;

use clap::Args;
use clap::builder::FalseyValueParser;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use qstate_client::{
    At, QueryableStateClient, Timestamp, WindowRange, key_of_parts, prefix_of_parts,
};

use crate::args::parse_duration;
use crate::outcome::Failure;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Read {
    /// The value, or the newest windows if the state has windows.
    Plain,
    Windows(Range),
    Holding(When),
    Merge(Range),
    Steps {
        from: Time,
        to: Time,
        step: Duration,
    },
    Last(Duration, When),
    Spans(Vec<Span>, When),
}

impl Read {
    /// Whether it has a time that means nothing without the zone of the state's windows.
    pub fn needs_zone(&self) -> bool {
        let times = match *self {
            Self::Windows(range) | Self::Merge(range) => [range.from, range.to],
            Self::Steps { from, to, .. } => [Some(from), Some(to)],
            Self::Holding(When::At(time))
            | Self::Last(_, When::At(time))
            | Self::Spans(_, When::At(time)) => [Some(time), None],
            _ => [None, None],
        };
        times.iter().any(|time| matches!(time, Some(Time::Local(_))))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Time {
    Exact(Timestamp),
    /// It was written without an offset.
    Local(DateTime),
}

impl Time {
    pub fn in_zone(self, zone: &TimeZone) -> Result<Timestamp, Failure> {
        match self {
            Self::Exact(time) => Ok(time),
            Self::Local(wall) => zone.to_timestamp(wall).map_err(|it| Failure::new(it.to_string())),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum When {
    #[default]
    Now,
    Latest,
    At(Time),
}

impl When {
    pub fn in_zone(self, zone: &TimeZone) -> Result<At, Failure> {
        match self {
            Self::Now => Ok(At::Now),
            Self::Latest => Ok(At::Latest),
            Self::At(time) => time.in_zone(zone).map(At::Time),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Range {
    pub from: Option<Time>,
    pub to: Option<Time>,
    pub newest: Option<u32>,
}

impl Range {
    pub fn in_zone(self, zone: &TimeZone) -> Result<WindowRange, Failure> {
        let [from, to] = [self.from, self.to].map(|it| it.map(|it| it.in_zone(zone)).transpose());
        let range = from?.into_iter().fold(WindowRange::all(), WindowRange::from);
        let range = to?.into_iter().fold(range, WindowRange::to);
        Ok(self.newest.into_iter().fold(range, WindowRange::newest))
    }
}

/// Another way to give a key, or the start of some.
#[derive(Debug, Clone, Default, PartialEq, Args)]
pub struct PartFlags {
    /// For a key of several parts: each of them, in order. A scan or a top-N takes the first few
    #[arg(long = "key", env = "QSTATE_KEY", value_name = "PART", allow_negative_numbers = true)]
    pub parts: Vec<String>,
}

impl PartFlags {
    pub fn key(&self) -> Option<String> {
        (!self.parts.is_empty()).then(|| key_of_parts(&self.parts))
    }

    pub fn prefix(&self) -> Option<String> {
        (!self.parts.is_empty()).then(|| prefix_of_parts(&self.parts))
    }
}

/// One or more keys.
#[derive(Debug, PartialEq, Args)]
pub struct Keys {
    /// Put -- before a key that starts with a dash
    #[arg(required_unless_present = "parts", allow_negative_numbers = true, value_name = "KEY")]
    pub whole: Vec<String>,
    #[command(flatten)]
    pub parts: PartFlags,
}

impl Keys {
    /// Parts count only if there is no whole key, since they may be from the environment.
    pub async fn of(
        self,
        client: &QueryableStateClient,
        job: &str,
        state: &str,
    ) -> Result<Vec<String>, Failure> {
        let Some(key) = self.parts.key().filter(|_| self.whole.is_empty()) else {
            return Ok(self.whole);
        };
        let report = client.status(job).await?;
        let has_no_parts =
            report.states.iter().any(|it| it.name == state && it.key_parts.is_none());
        match self.parts.parts.len() {
            1 if has_no_parts => Ok(self.parts.parts),
            _ if has_no_parts => {
                Err(Failure::new("the state's key has no parts; give several keys without --key"))
            }
            _ => Ok(vec![key]),
        }
    }
}

#[derive(Debug, Default, PartialEq, Args)]
pub struct FieldFlags {
    /// Only this field of each value, where dots lead into nested ones; may be repeated
    #[arg(long = "field", env = "QSTATE_FIELD", value_name = "FIELD")]
    #[arg(allow_negative_numbers = true)]
    pub fields: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    /// As it was typed, which is how the answer names it.
    pub name: String,
    pub length: Duration,
}

#[derive(Debug, Default, PartialEq, Args)]
#[command(next_help_heading = "Windows")]
pub struct WindowFlags {
    /// Only windows that start at this time or later: RFC 3339, or a date. Without an offset it is in
    /// the windows' zone
    #[arg(long, env = "QSTATE_FROM", value_name = "TIME", value_parser = parse_time)]
    pub from: Option<Time>,

    /// Only windows that start before this time
    #[arg(long, env = "QSTATE_TO", value_name = "TIME", value_parser = parse_time)]
    pub to: Option<Time>,

    /// How many of the newest windows to show [default: 100, or all in a scan of all keys]
    #[arg(long, env = "QSTATE_WINDOWS", value_name = "N", value_parser = parse_count)]
    pub windows: Option<u32>,

    /// One value for all the windows between --from and --to
    #[arg(long, env = "QSTATE_MERGE", value_parser = FalseyValueParser::new())]
    pub merge: bool,

    /// The windows between --from and --to, merged into steps such as 5m, empty ones too
    #[arg(long, env = "QSTATE_STEP", value_name = "DURATION", value_parser = parse_duration)]
    pub step: Option<Duration>,

    /// One value for the windows that overlap this long up to --at, such as 15m
    #[arg(long, env = "QSTATE_LAST", value_name = "DURATION", value_parser = parse_duration)]
    pub last: Option<Duration>,

    /// Several such values at one position, such as 10m,1h,24h
    #[arg(long, env = "QSTATE_SPANS", value_name = "DURATIONS")]
    #[arg(value_delimiter = ',', value_parser = parse_span)]
    pub spans: Vec<Span>,

    /// Where --last and --spans end, or alone the window that holds this time. `latest` is the
    /// job's newest event [default: now; latest for a finished job]
    #[arg(long, env = "QSTATE_AT", value_name = "TIME", value_parser = parse_at)]
    pub at: Option<When>,
}

impl WindowFlags {
    /// A flag that would have no effect is a mistake.
    pub fn into_read(self) -> Result<Read, Failure> {
        let mistake = |message: &str| Err(Failure::new(message));
        let range = self.range();
        let has_range = range != Range::default();
        let at = self.at.unwrap_or_default();
        if let Some(step) = self.step {
            let only_steps =
                Self { from: self.from, to: self.to, step: self.step, ..Self::default() };
            return match self.from.zip(self.to).filter(|_| self == only_steps) {
                Some((from, to)) => Ok(Read::Steps { from, to, step }),
                None => mistake("--step needs --from and --to, and takes no other window flag"),
            };
        }
        match (self.last, self.spans.is_empty()) {
            (Some(_), false) => mistake("give either --last or --spans"),
            (None, true) if self.at.is_some() && (has_range || self.merge) => mistake(
                "--at picks its own windows, and takes no --from, --to, --windows or --merge",
            ),
            (None, true) if self.at.is_some() => Ok(Read::Holding(at)),
            (None, true) if self.merge && self.windows.is_some() => {
                mistake("--merge takes every window between --from and --to, so drop --windows")
            }
            (None, true) if self.merge => Ok(Read::Merge(range)),
            (None, true) if has_range => Ok(Read::Windows(range)),
            (None, true) => Ok(Read::Plain),
            _ if has_range => {
                mistake("--last and --spans end at --at, and take no --from, --to or --windows")
            }
            (Some(span), true) => Ok(Read::Last(span, at)),
            (None, false) => Ok(Read::Spans(without_repeats(self.spans), at)),
        }
    }

    pub fn range(&self) -> Range {
        Range { from: self.from, to: self.to, newest: self.windows }
    }
}

/// The names become the keys of a JSON object.
fn without_repeats(mut spans: Vec<Span>) -> Vec<Span> {
    let mut seen = std::collections::HashSet::new();
    spans.retain(|span| seen.insert(span.name.clone()));
    spans
}

/// A date is its midnight.
pub fn parse_time(text: &str) -> Result<Time, &'static str> {
    // Parsing as a civil time would drop a zone in brackets without a word.
    let local = || text.parse().ok().filter(|_| !text.contains('[')).map(Time::Local);
    let time = text.parse().ok().map(Time::Exact).or_else(local);
    time.ok_or("write a time such as 2013-03-01T09:30:00Z, or a date such as 2013-03-01")
}

pub fn parse_at(text: &str) -> Result<When, &'static str> {
    if text == "latest" {
        return Ok(When::Latest);
    }
    parse_time(text)
        .map(When::At)
        .map_err(|_| "write `latest`, a time such as 2013-03-01T09:30:00Z, or a date")
}

pub fn parse_count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("write a whole number above zero")
}

pub fn parse_span(text: &str) -> Result<Span, &'static str> {
    Ok(Span { name: text.to_owned(), length: parse_duration(text)? })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Get {
        #[command(flatten)]
        flags: WindowFlags,
    }

    fn read(flags: &str) -> Result<Read, Failure> {
        Get::parse_from(format!("get {flags}").split_whitespace()).flags.into_read()
    }

    #[test]
    fn the_flags_choose_the_read() {
        let march = parse_time("2013-03-01").unwrap();
        let spans = ["60m", "1h"].map(|name| parse_span(name).unwrap()).to_vec();
        for (flags, expected) in [
            ("", Read::Plain),
            ("--at latest", Read::Holding(When::Latest)),
            (
                "--to 2013-03-01 --windows 3",
                Read::Windows(Range { from: None, to: Some(march), newest: Some(3) }),
            ),
            (
                "--merge --from 2013-03-01",
                Read::Merge(Range { from: Some(march), ..Range::default() }),
            ),
            ("--last 1m --at 2013-03-01", Read::Last(Duration::from_secs(60), When::At(march))),
            ("--spans 60m,1h,60m --at latest", Read::Spans(spans, When::Latest)),
        ] {
            assert_eq!(read(flags), Ok(expected), "{flags}");
        }
        for idle in [
            "--at latest --merge",
            "--last 1m --spans 1h",
            "--last 1m --windows 2",
            "--merge --windows 2",
        ] {
            assert!(read(idle).is_err(), "{idle}");
        }
    }

    #[test]
    fn a_time_is_in_the_given_zone_unless_it_says_otherwise() {
        for text in
            ["2013-03-01", "2013-03-01 00:00", "2013-02-28T15:00:00Z", "2013-02-28T10:00:00-05:00"]
        {
            let time = parse_time(text).unwrap().in_zone(&TimeZone::fixed(jiff::tz::offset(9)));
            assert_eq!(time.unwrap().to_string(), "2013-02-28T15:00:00Z", "{text}");
        }
        for wrong in ["", "latest", "01/03/2013", "2013-02-30", "2013-03-01T00:00[Asia/Tokyo]"] {
            assert!(parse_time(wrong).is_err(), "{wrong}");
        }
    }
}
