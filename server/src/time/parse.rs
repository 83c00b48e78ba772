//! Reads an event's time from a field.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};

use super::spelling::{self, Unread};
use super::{EVENT_TIMES, Millis, timestamp};
use crate::expr::{Datum, Fault, Number};
use crate::text::{self, Quoted};

/// The names of the epoch formats, with how many nanoseconds their unit is.
const EPOCHS: [(&str, i64); 4] =
    [("epoch_s", 1_000_000_000), ("epoch_ms", 1_000_000), ("epoch_us", 1_000), ("epoch_ns", 1)];

#[derive(Debug, Clone, Default, PartialEq)]
pub enum TimeFormat {
    /// Any spelling that can be read only one way, or epoch milliseconds.
    #[default]
    Any,
    Epoch {
        unit_nanos: i64,
    },
    Strftime(String),
}

impl TimeFormat {
    pub fn new(format: &str) -> Result<Self, String> {
        if let Some(&(_, unit_nanos)) = EPOCHS.iter().find(|(name, _)| *name == format) {
            return Ok(Self::Epoch { unit_nanos });
        }
        if !format.contains('%') {
            let unknown = text::unknown("time format", format, &EPOCHS.map(|(name, _)| name));
            return Err(format!("{unknown} (or a pattern such as \"%d/%m/%Y %H:%M\")"));
        }
        // A pattern that cannot read what it writes would reject every event.
        let sample =
            timestamp(1_700_000_000_000).in_tz("UTC").map_err(|error| error.to_string())?;
        let read_back = strtime::format(format, &sample)
            .and_then(|text| read_pattern(format, &text, &TimeZone::UTC));
        read_back
            .map(|_| Self::Strftime(format.to_owned()))
            .map_err(|error| format!("the format {} cannot give a time: {error}", Quoted(format)))
    }
}

#[derive(Debug, Clone)]
pub struct TimeReader {
    pub format: TimeFormat,
    /// For times that are written without an offset.
    pub zone: TimeZone,
}

impl Default for TimeReader {
    fn default() -> Self {
        Self { format: TimeFormat::Any, zone: TimeZone::UTC }
    }
}

impl TimeReader {
    #[inline]
    pub fn read(&self, datum: Datum) -> Result<Millis, Fault> {
        let time = match (&self.format, datum) {
            (_, Datum::Null) => return Err(Fault::new("the event has no time")),
            (TimeFormat::Any, Datum::Int(millis)) => millis,
            (TimeFormat::Any, Datum::Text(text) | Datum::Numeral(text, _)) if !is_numeral(text) => {
                self.spelled(text)?
            }
            (TimeFormat::Any, _) => since_epoch(datum, 1_000_000)?,
            (TimeFormat::Epoch { unit_nanos }, _) => since_epoch(datum, *unit_nanos)?,
            (TimeFormat::Strftime(format), _) => {
                let arena = bumpalo::Bump::new();
                read_pattern(
                    format,
                    Datum::to_key(datum, &arena).unwrap_or_default().trim(),
                    &self.zone,
                )
                .map_err(|_| {
                    datum.fault(&format!("is not a time in the format {}", Quoted(format)))
                })?
            }
        };
        if EVENT_TIMES.contains(&time) {
            return Ok(time);
        }
        Err(datum.fault("is not a time between the years 1 and 8999; for another unit, set 'format' in [time] to epoch_us or epoch_ns"))
    }

    /// Whether `time` was read as epoch milliseconds, and is far likelier to be seconds.
    #[inline]
    pub fn suspects_seconds(&self, datum: Datum, time: Millis) -> bool {
        (100_000_000..10_000_000_000).contains(&time)
            && self.format == TimeFormat::Any
            && datum.to_number().is_ok()
    }

    #[inline]
    fn spelled(&self, text: &str) -> Result<Millis, Fault> {
        let read = spelling::read(text).and_then(|(wall, offset)| {
            instant(wall, offset, &self.zone).map_err(|_| Unread::Invalid)
        });
        read.map_err(|unread| {
            Datum::Text(text).fault(match unread {
                Unread::Ambiguous => "could be more than one date; set 'format' in [time], such as \"%d/%m/%Y\" or \"%m/%d/%Y\"",
                Unread::Invalid => "is not a time; if it is one in a form of its own, set 'format' in [time]",
            })
        })
    }
}

#[inline]
fn is_numeral(text: &str) -> bool {
    // The commonest spelling is told at a glance.
    text.as_bytes().get(4) != Some(&b'-') && matches!(Datum::Text(text).to_number(), Ok(Some(_)))
}

fn since_epoch(datum: Datum, unit_nanos: i64) -> Result<Millis, Fault> {
    let nanos = match datum.to_number() {
        Ok(Some(Number::Int(units))) if !matches!(datum, Datum::Bool(_)) => {
            i128::from(units) * i128::from(unit_nanos)
        }
        // By way of whole microseconds, since 1.001 seconds is 1.000999… as a float.
        Ok(Some(Number::Float(units))) => {
            ((units * (unit_nanos as f64 / 1e3)).round() as i128).saturating_mul(1000)
        }
        _ => return Err(datum.fault("is not a time: a number since the epoch is expected")),
    };
    Ok(nanos.div_euclid(1_000_000).clamp(Millis::MIN.into(), Millis::MAX.into()) as Millis)
}

fn read_pattern(format: &str, text: &str, zone: &TimeZone) -> Result<Millis, jiff::Error> {
    let parts = strtime::parse(format, text)?;
    if let Some(instant) = parts.timestamp() {
        return Ok(instant.as_millisecond());
    }
    let named = parts
        .iana_time_zone()
        .map(|name| jiff::tz::TimeZoneDatabase::bundled().get(name))
        .transpose()?;
    instant(parts.to_datetime()?, parts.offset(), named.as_ref().unwrap_or(zone))
}

/// A wall-clock time that happens twice is its first, and one that is skipped is moved forward.
#[inline]
fn instant(wall: DateTime, offset: Option<Offset>, zone: &TimeZone) -> Result<Millis, jiff::Error> {
    let instant =
        offset.map_or_else(|| zone.to_timestamp(wall), |offset| offset.to_timestamp(wall))?;
    Ok(instant.as_second() * 1000 + Millis::from(instant.subsec_nanosecond().div_euclid(1_000_000)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: &str, zone: &str, text: &str) -> Result<String, String> {
        let format = if format.is_empty() { TimeFormat::Any } else { TimeFormat::new(format)? };
        let time = TimeReader { format, zone: crate::time::zone(zone)? }.read(Datum::Text(text));
        Ok(timestamp(time.map_err(|fault| fault.to_string())?).to_string())
    }

    #[test]
    fn every_common_spelling_is_read() {
        let spellings = [
            "2024-03-05T14:07:00Z",
            "2024-03-05t14:07:00.000z",
            "2024-03-05 14:07",
            "2024-03-05T15:07:00+01:00",
            "2024-03-05 09:07:00 -0500",
            "2024-03-05 14:07:00+00",
            "2024-03-05 14:07:00 UTC",
            "2024/3/5 14:07:00",
            "2024.03.05 14:07",
            "20240305T140700Z",
            "2024-03-05 14:07:00,000",
            "2024-03-05T15:07:00+01:00[Europe/Paris]",
            "5 March 2024 14:07",
            "Mar 5, 2024 2:07 PM",
            "March 5th, 2024 at 2:07\u{202f}pm",
            "05-Mar-2024 14:07:00",
            "[05/Mar/2024:07:07:00 -0700]",
            "Tue, 05 Mar 2024 14:07:00 GMT",
            "Tue Mar  5 14:07:00 UTC 2024",
            "Tue Mar 05 2024 15:07:00 GMT+0100 (Central European Time)",
            " 1709647620000 ",
            "1.70964762E+12",
        ];
        for text in spellings {
            assert_eq!(read("", "UTC", text).as_deref(), Ok("2024-03-05T14:07:00Z"), "{text}");
        }
        assert_eq!(read("", "UTC", "25/12/2024").as_deref(), Ok("2024-12-25T00:00:00Z"));
        assert_eq!(read("", "UTC", "12/25/2024 12:30 AM").as_deref(), Ok("2024-12-25T00:30:00Z"));
        assert_eq!(
            read("", "UTC", "1969-12-31T23:59:59.9999Z").as_deref(),
            Ok("1969-12-31T23:59:59.999Z")
        );
    }

    #[test]
    fn what_could_be_misread_is_refused_and_shown() {
        for text in ["01/02/2024", "1.2.2024 10:00", "25/12/24", "5 Mar 24"] {
            let error = read("", "UTC", text).unwrap_err();
            assert!(
                error.contains(text) && error.contains("more than one date; set 'format'"),
                "{error}"
            );
        }
        for text in [
            "soon",
            "2024-02-30",
            "2024-03-05 25:00",
            "2024-03-05 14:07 EST",
            "2024-03",
            "14:07",
            "13:07 PM 2024-03-05",
        ] {
            assert!(read("", "UTC", text).unwrap_err().contains(text), "{text}");
        }
    }

    #[test]
    fn a_format_and_a_zone_decide() {
        assert_eq!(
            read("%d/%m/%Y", "Europe/Berlin", "01/02/2024").as_deref(),
            Ok("2024-01-31T23:00:00Z")
        );
        assert_eq!(
            read("%d/%b/%Y:%H:%M:%S %z", "Asia/Tokyo", "05/Mar/2024:07:07:00 -0700").as_deref(),
            Ok("2024-03-05T14:07:00Z")
        );
        assert_eq!(
            read("epoch_s", "UTC", "1709647620.001").as_deref(),
            Ok("2024-03-05T14:07:00.001Z")
        );
        assert_eq!(
            read("epoch_us", "UTC", "1709647620000999").as_deref(),
            Ok("2024-03-05T14:07:00Z")
        );
        assert!(TimeFormat::new("%H:%M").is_err(), "it has no date");
        assert!(TimeFormat::new("epoch_sec").unwrap_err().contains("'epoch_s'"));
    }
}
