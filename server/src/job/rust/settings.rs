//! The windows and sinks of a Rust job.

use std::path::PathBuf;
use std::time::Duration;

use super::{Kafka, millis};
use crate::endpoint::Endpoint;
use crate::job::spec::check_redis_url;
use crate::job::{Destination, SinkSpec};
use crate::text::Invalid;
use crate::time::{self, Aligned, Length, Shape, Windowing};

#[derive(Debug, Clone, Copy)]
enum Kind {
    Aligned { size: Length, slide: Length },
    Session(Duration),
}

/// How a key's events are grouped by time. The settings are those of `window` in a job file.
#[derive(Debug, Clone)]
pub struct Window {
    kind: Kind,
    zone: Option<String>,
    offset: Option<Length>,
    retain: Option<Duration>,
    lateness: Option<Duration>,
}

impl Window {
    fn new(kind: Kind) -> Self {
        Self { kind, zone: None, offset: None, retain: None, lateness: None }
    }

    /// Windows of `size`, end to end. Whole weeks start on Monday.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of `count` calendar months, end to end.
    pub fn months(count: u8) -> Self {
        let size = Length::Months(count.into());
        Self::new(Kind::Aligned { size, slide: size })
    }

    /// A window of `size` that starts every `slide`. Its state must be able to merge.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        let [size, slide] = [size, slide].map(|length| Length::Fixed(millis(length)));
        Self::new(Kind::Aligned { size, slide })
    }

    /// Windows that end `gap` after their last event. Their state must be able to merge.
    pub fn session(gap: Duration) -> Self {
        Self::new(Kind::Session(gap))
    }

    /// Days and months start at midnight in this zone, such as `Europe/Berlin`.
    pub fn zone(self, name: impl Into<String>) -> Self {
        Self { zone: Some(name.into()), ..self }
    }

    /// Every window starts this much later: six days make weeks start on Sunday.
    pub fn offset(self, later_by: Duration) -> Self {
        Self { offset: Some(Length::Fixed(millis(later_by))), ..self }
    }

    /// The same for windows of [months](Self::months): 3 makes years start in April.
    pub fn offset_months(self, count: u8) -> Self {
        Self { offset: Some(Length::Months(count.into())), ..self }
    }

    /// A window is dropped once the watermark is this far past its end. The default is never.
    pub fn retain(self, duration: Duration) -> Self {
        Self { retain: Some(duration), ..self }
    }

    /// A window refuses events once the watermark is this far past its end. By default it takes them
    /// for as long as it is retained.
    pub fn allowed_lateness(self, duration: Duration) -> Self {
        Self { lateness: Some(duration), ..self }
    }

    pub(super) fn check(&self) -> Result<Windowing, Invalid> {
        let shape = match self.kind {
            Kind::Aligned { size, slide } => {
                let zone = self.zone.as_deref().map(time::zone).transpose()?;
                let aligned = Aligned::new(size, slide, zone)?;
                Shape::Aligned(self.offset.into_iter().try_fold(aligned, Aligned::moved_by)?)
            }
            Kind::Session(_) if self.offset.is_some() => {
                return Err("a session starts with its first event, so it has no offset".into());
            }
            Kind::Session(gap) => Shape::Session { gap: millis(gap) },
        };
        Windowing::new(shape, self.retain.map(millis), self.lateness.map(millis))
    }
}

/// Where a state's changes, or a process function's output, are sent: at least once, and in order
/// for each key.
#[derive(Clone)]
pub struct Sink(pub(super) Result<SinkSpec, Invalid>);

impl Sink {
    /// A line of JSON for each, on standard output.
    pub fn stdout() -> Self {
        Self(Ok(SinkSpec::new(Destination::Stdout)))
    }

    /// A line of JSON for each, appended to a file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Ok(SinkSpec::new(Destination::File(path.into()))))
    }

    /// A Redis key for each key, at a URL such as `redis://127.0.0.1:6379`.
    pub fn redis(url: impl Into<String>) -> Self {
        let url = url.into();
        Self(check_redis_url(&url).map(|()| SinkSpec::new(Destination::Redis(url))))
    }

    /// A message for each, keyed so that compaction keeps the newest value of each key and window.
    pub fn kafka(topic: Kafka) -> Self {
        Self(topic.into_sink().map(|topic| SinkSpec::new(Destination::Kafka(topic))))
    }

    /// Posts JSON arrays of them to `url`. There and in the `headers`' values, `${NAME}` stands for that
    /// environment variable.
    pub fn webhook<'h>(url: &str, headers: impl IntoIterator<Item = (&'h str, &'h str)>) -> Self {
        Self(Endpoint::webhook(url).and_then(|mut webhook| {
            headers.into_iter().try_for_each(|(name, value)| webhook.add_header(name, value))?;
            Ok(SinkSpec::new(Destination::Webhook(webhook)))
        }))
    }

    /// A window is sent only once it is final, and not when it completes or a late event changes it.
    pub fn only_final(self) -> Self {
        Self(self.0.map(|spec| SinkSpec { only_final: true, ..spec }))
    }

    /// Without windows, a key that changes is sent at most this often. The default is a second.
    pub fn every(self, period: Duration) -> Self {
        Self(self.0.map(|spec| SinkSpec { every: millis(period).max(1), ..spec }))
    }
}
