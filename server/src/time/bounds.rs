//! What decides where a state's windows start and end. A schema stores it, and an update keeps a state's
//! windows only if it is equal.

use std::fmt;

use jiff::tz::Offset;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Millis, SECOND, duration, show_duration};
use crate::text::Invalid;

/// The size, the slide or the offset of a window.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, derive_more::Display)]
pub enum Length {
    #[display("{}", show_duration(*_0))]
    Fixed(Millis),
    #[display("{_0}mo")]
    Months(i64),
}

impl Length {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        match text.strip_suffix("mo").and_then(|count| count.parse().ok()) {
            Some(count @ 0..=1200) => Ok(Self::Months(count)),
            _ => duration(text).map(Self::Fixed),
        }
    }

    /// The same, with a minus sign if it is negative.
    pub fn parse_signed(text: &str) -> Result<Self, Invalid> {
        let Some(magnitude) = text.strip_prefix('-') else { return Self::parse(text) };
        Ok(match Self::parse(magnitude)? {
            Self::Fixed(length) => Self::Fixed(-length),
            Self::Months(count) => Self::Months(-count),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Bounds {
    Aligned { size: Length, slide: Length, zone: Zone, from_monday: bool, offset: Option<Length> },
    Session { gap: Millis },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Zone {
    Utc,
    /// Panes of an hour or less, which follow a zone's winter time. That is this far ahead of UTC.
    Ahead(Millis),
    Named(String),
    /// A zone such as `+05:30`.
    Fixed(Millis),
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session { gap } => write!(f, "sessions with a gap of {}", show_duration(*gap))?,
            Self::Aligned { size, slide, .. } if size == slide => write!(f, "tumbling {size}")?,
            Self::Aligned { size, slide, .. } => write!(f, "sliding {size} by {slide}")?,
        }
        let Self::Aligned { zone, from_monday, offset, .. } = self else { return Ok(()) };
        match zone {
            Zone::Utc => {}
            Zone::Ahead(by) => write!(f, " offset by {}", show_duration(*by))?,
            Zone::Named(name) => write!(f, " in {name}")?,
            Zone::Fixed(by) => {
                let offset = Offset::from_seconds((by / SECOND) as i32).unwrap_or(Offset::UTC);
                write!(f, " at {offset}")?
            }
        }
        if *from_monday {
            f.write_str(" from Monday")?;
        }
        offset.iter().try_for_each(|offset| write!(f, " moved by {offset}"))
    }
}

impl Bounds {
    /// Version 1 of a schema has them as text, such as `sliding 7d by 1d in Europe/Berlin`.
    pub fn deserialize_version_1<'d, D: Deserializer<'d>>(
        from: D,
    ) -> Result<Option<Self>, D::Error> {
        let parse = |text: String| {
            Self::from_version_1(&text).ok_or_else(|| de::Error::custom("unknown kind of window"))
        };
        Option::deserialize(from)?.map(parse).transpose()
    }

    fn from_version_1(text: &str) -> Option<Self> {
        let length = |text| Length::parse_signed(text).ok();
        let words: Vec<_> = text.split(' ').collect();
        let (size, slide, zone) = match words[..] {
            ["sessions", .., gap] => return Some(Self::Session { gap: duration(gap).ok()? }),
            ["tumbling", size, ref zone @ ..] => (length(size)?, length(size)?, zone),
            ["sliding", size, "by", slide, ref zone @ ..] => (length(size)?, length(slide)?, zone),
            _ => return None,
        };
        let zone = match *zone {
            [] => Zone::Utc,
            ["offset", "by", by] if let Length::Fixed(by) = length(by)? => Zone::Ahead(by),
            ["in", name] => Zone::Named(name.to_owned()),
            ["at", offset] => {
                let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(offset);
                Zone::Fixed(Millis::from(zone.ok()?.to_fixed_offset().ok()?.seconds()) * SECOND)
            }
            _ => return None,
        };
        Some(Self::Aligned { size, slide, zone, from_monday: false, offset: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{Aligned, HOUR, zone};

    #[test]
    fn the_text_of_version_1_means_the_same_windows() {
        let aligned = [
            ("tumbling 1m", "60s", "1m", None),
            ("sliding 90m by 1500ms", "90m", "1500ms", None),
            ("tumbling 1h offset by -210m", "1h", "1h", Some("America/St_Johns")),
            ("sliding 3d by 1d in Europe/Berlin", "3d", "1d", Some("Europe/Berlin")),
            ("tumbling 3mo at +05:30", "3mo", "3mo", Some("+05:30")),
            ("tumbling 1d at -08", "1d", "1d", Some("-08:00")),
        ];
        for (text, size, slide, name) in aligned {
            let [size, slide] = [size, slide].map(|it| Length::parse(it).unwrap());
            let windows = Aligned::new(size, slide, name.map(|it| zone(it).unwrap())).unwrap();
            assert_eq!(Bounds::from_version_1(text), Some(windows.bounds()), "{text}");
        }
        let sessions = Bounds::from_version_1("sessions with a gap of 2h");
        assert_eq!(sessions, Some(Bounds::Session { gap: 2 * HOUR }));
        assert_eq!(Bounds::from_version_1("tumbling 1m on Mars"), None);
    }
}
