//! Reads a time from a value: an event's own, or one that an expression needs.

mod numeric;

use std::ops::RangeInclusive;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use numeric::DateSystem;

use super::number::Spelling;
use super::{Datum, Fault, Number};
use crate::text::{self, Invalid, Quoted};
use crate::time::written::{Unread, Written};
use crate::time::{self, EVENT_TIMES, Millis, Pattern, Time};

const NAMED: [(&str, TimeFormat); 6] = [
    ("epoch_s", TimeFormat::Epoch(1_000_000_000)),
    ("epoch_ms", TimeFormat::Epoch(1_000_000)),
    ("epoch_us", TimeFormat::Epoch(1_000)),
    ("epoch_ns", TimeFormat::Epoch(1)),
    ("excel", TimeFormat::Days(DateSystem::OF_1900)),
    ("excel_1904", TimeFormat::Days(DateSystem::OF_1904)),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub enum TimeFormat {
    /// Any spelling or number that can be read only one way.
    #[default]
    Any,
    /// A number since the epoch, in units of this many nanoseconds.
    Epoch(i64),
    /// A spreadsheet's day number.
    Days(DateSystem),
    Strftime(Pattern),
}

impl TimeFormat {
    pub const YEARS: RangeInclusive<u64> = 1..=8999;

    pub fn new(format: &str) -> Result<Self, Invalid> {
        if let Some((_, named)) = NAMED.into_iter().find(|(name, _)| *name == format) {
            return Ok(named);
        }
        if !format.contains('%') {
            let unknown = text::unknown("time format", format, &NAMED.map(|(name, _)| name));
            return Err(format!("{unknown} (or a pattern such as \"%d/%m/%Y %H:%M\")").into());
        }
        Pattern::new(format).map(Self::Strftime)
    }

    /// Gives a year to a pattern that has none.
    pub fn in_year(self, year: u64) -> Result<Self, Invalid> {
        if !Self::YEARS.contains(&year) {
            return Err(format!("'year' must be from 1 to {}", Self::YEARS.end()).into());
        }
        match self {
            Self::Strftime(pattern) => pattern.in_year(year as i16).map(Self::Strftime),
            _ => None,
        }
        .ok_or_else(|| "'year' is for a 'format' that has none, such as \"%b %d %H:%M:%S\"".into())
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
    pub fn read(&self, datum: Datum) -> Result<Millis, Fault> {
        self.read_until(datum, time::now)
    }

    /// `latest` gives the last time that is not in the future. Only a time with no year asks it.
    #[inline]
    pub fn read_until(
        &self,
        datum: Datum,
        latest: impl FnOnce() -> Millis,
    ) -> Result<Millis, Fault> {
        let time = match (&self.format, datum) {
            (_, Datum::Null) => return Err(Fault::new("the event has no time")),
            (_, Datum::Time(time)) => {
                time.instant_in(&self.zone).ok_or_else(|| datum.fault("is not a time"))?
            }
            (TimeFormat::Any, Datum::Text(text) | Datum::Numeral(text, _))
                if !is_number(datum, text) =>
            {
                self.spelled(text)?
            }
            (TimeFormat::Any, _) => self.by_size(datum)?,
            (TimeFormat::Epoch(unit_nanos), _) => numeric::since_epoch(number(datum)?, *unit_nanos),
            (TimeFormat::Days(system), _) => {
                let problem = "is not a spreadsheet's day number, which 'format' in [time] expects";
                let wall = system.wall(number(datum)?.to_float());
                wall.and_then(|wall| self.local(wall)).ok_or_else(|| datum.fault(problem))?
            }
            (TimeFormat::Strftime(pattern), _) => {
                let arena = bumpalo::Bump::new();
                let text = Datum::to_key(datum, &arena).unwrap_or_default().trim();
                let problem = || format!("is not a time in the format {}", Quoted(&pattern.text));
                pattern.read(text, &self.zone, latest).ok_or_else(|| datum.fault(&problem()))?
            }
        };
        if EVENT_TIMES.contains(&time) {
            return Ok(time);
        }
        Err(datum.fault("is not a time between the years 1 and 8999; see 'format' in [time]"))
    }

    #[inline]
    fn by_size(&self, datum: Datum) -> Result<Millis, Fault> {
        numeric::by_size(number(datum)?, |wall| self.local(wall)).ok_or_else(|| {
            datum.fault(
                "is a number whose unit is in doubt; set 'format' in [time] to \"excel\" for a \
                 spreadsheet's day number, to \"epoch_s\", \"epoch_ms\", \"epoch_us\" or \"epoch_ns\", \
                 or to a pattern such as \"%Y%m%d%H%M\"",
            )
        })
    }

    fn local(&self, wall: DateTime) -> Option<Millis> {
        Written { wall, offset: None }.instant(&self.zone).ok()
    }

    #[inline]
    fn spelled(&self, text: &str) -> Result<Millis, Fault> {
        let read = Written::read(text)
            .and_then(|time| time.instant(&self.zone).map_err(|_| Unread::Invalid));
        read.map_err(|unread| {
            Datum::Text(text).fault(match unread {
                Unread::DayOrMonth => "could be more than one date; set 'format' in [time] to say whether the day or the month is first, such as \"%d/%m/%Y\" or \"%m/%d/%Y\"",
                Unread::NoCentury | Unread::VersionOrDate => "could be more than one date; set 'format' in [time], such as \"%d.%m.%y\" or \"%y-%m-%d\"",
                Unread::NoYearOrOffset | Unread::NoDate(_) | Unread::Invalid => "is not a time; if it is one in a form of its own, set 'format' in [time]",
            })
        })
    }
}

/// `datum` where an expression needs a time. `None` is NULL.
pub fn time_of(datum: Datum) -> Result<Option<Time>, Fault> {
    let read = match datum {
        Datum::Time(time) => return Ok(Some(time)),
        Datum::Text(text) | Datum::Numeral(text, _) if !is_number(datum, text) => {
            Written::read(text).and_then(|it| Time::written(it).ok_or(Unread::Invalid))
        }
        _ if let Some(number) = datum.to_bare_number() => {
            let packed = std::cell::Cell::new(None);
            let millis = numeric::by_size(number, |wall| {
                packed.set(Time::written(Written { wall, offset: None }));
                Some(0)
            });
            let problem = "is a number whose unit is in doubt; use epoch_ms or strptime";
            let time = packed.get().or_else(|| Time::instant(millis?));
            return time.map(Some).ok_or_else(|| datum.fault(problem));
        }
        _ => Err(Unread::Invalid),
    };
    match read {
        Ok(time) => Ok(Some(time)),
        Err(_) if datum.spelling() == Spelling::Missing => Ok(None),
        Err(unread) if unread.is_date_in_doubt() => {
            Err(datum.fault("could be more than one time; say which with strptime"))
        }
        Err(_) => Err(datum.fault("is not a time")),
    }
}

#[inline]
fn is_number(datum: Datum, text: &str) -> bool {
    // Most text is a date such as 2024-03-05, whose first dash rules a number out cheaply.
    text.as_bytes().get(4) != Some(&b'-') && datum.to_bare_number().is_some()
}

#[inline]
fn number(datum: Datum) -> Result<Number, Fault> {
    let problem = "is not a time: a number is expected; see 'format' in [time]";
    datum.to_bare_number().ok_or_else(|| datum.fault(problem))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::timestamp;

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
            "2024-03-05 15:07:00 +0100 CET",
            "2024-03-05 11:07:00 -0300 -03 m=+0.200282679",
            "2024-03-06 00:07:00 +1000 ChST",
            "05.03.2024 14:07",
            "5. 3. 2024 14:07",
            "20240305140700",
            "20240305140700000",
            "1709647620",
            "1709647620000000",
            "1709647620000000000",
            " 1709647620000 ",
            "1.70964762E+12",
        ];
        for text in spellings {
            assert_eq!(read("", "UTC", text).as_deref(), Ok("2024-03-05T14:07:00Z"), "{text}");
        }
        assert_eq!(read("", "UTC", "Dec 25 2024 12:30 AM").as_deref(), Ok("2024-12-25T00:30:00Z"));
        assert_eq!(
            read("", "UTC", "1969-12-31T23:59:59.9999Z").as_deref(),
            Ok("1969-12-31T23:59:59.999Z")
        );
    }

    #[test]
    fn what_could_be_misread_is_refused_and_shown() {
        for text in
            ["01/02/2024", "25/12/2024", "12-25-2024", "5/5/2024", "25/12/24", "1.2.24", "5 Mar 24"]
        {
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
            "2024-03-05 14:07 +0100 +0200",
            "2024-03-05 14:07 UTC EST",
            "12.25.2024",
            "$1709647620",
            "2024-03",
            "14:07",
            "13:07 PM 2024-03-05",
        ] {
            assert!(read("", "UTC", text).unwrap_err().contains(text), "{text}");
        }
    }

    #[test]
    fn a_unit_is_told_by_size_from_1974_on() {
        for zeros in ["", "000", "000000", "000000000"] {
            let first = read("", "UTC", &format!("126230400{zeros}"));
            assert_eq!(first.as_deref(), Ok("1974-01-01T00:00:00Z"));
            assert!(
                read("", "UTC", &format!("126230399{zeros}")).unwrap_err().contains("in doubt")
            );
        }
    }

    #[test]
    fn a_time_with_no_year_is_the_latest_that_is_not_in_the_future() {
        let cases = [
            ("2025-01-01T00:00:30Z", "UTC", "Dec 31 23:59:59", "2024-12-31T23:59:59Z"),
            ("2025-01-01T00:00:30Z", "UTC", "Jan  1 00:00:01", "2025-01-01T00:00:01Z"),
            ("2025-01-01T00:00:30Z", "UTC", "Jan  1 00:00:31", "2024-01-01T00:00:31Z"),
            ("2024-12-31T16:00:00Z", "Asia/Tokyo", "Jan 1 00:30:00", "2024-12-31T15:30:00Z"),
            ("2025-01-01T02:00:00Z", "America/Lima", "Dec 31 20:00:00", "2025-01-01T01:00:00Z"),
            ("2027-06-01T00:00:00Z", "UTC", "Feb 29 12:00:00", "2024-02-29T12:00:00Z"),
        ];
        for (now, zone, text, expected) in cases {
            let format = TimeFormat::new("%b %d %H:%M:%S").unwrap();
            let reader = TimeReader { format, zone: crate::time::zone(zone).unwrap() };
            let now = || now.parse::<jiff::Timestamp>().unwrap().as_millisecond();
            let time = reader.read_until(Datum::Text(text), now).unwrap();
            assert_eq!(timestamp(time).to_string(), expected);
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
        assert!(TimeFormat::new("epoch_sec").unwrap_err().0.contains("'epoch_s'"));
    }
}
