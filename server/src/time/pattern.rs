//! Times in a `strftime` pattern that the job gives.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::written::Written;
use super::{DAY, Millis, timestamp};
use crate::text::{Invalid, Quoted};

/// A day of the year comes back on the same weekday within this many years, and 29 February in fewer.
const YEARS_TO_TRY: i16 = 12;

#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    pub text: String,
    year: Year,
}

/// Where a time's year comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Year {
    Written,
    /// The latest that keeps the time out of the future.
    Latest,
    Given(i16),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Invalid> {
        // A pattern that cannot read what it writes would reject every event.
        let read_back = || {
            let sample = timestamp(1_700_000_000_000).in_tz("UTC")?;
            let mut parts = strtime::parse(text, strtime::format(text, &sample)?)?;
            let has_year = parts.year().or(parts.iso_week_year()).is_some();
            let year =
                if has_year || parts.timestamp().is_some() { Year::Written } else { Year::Latest };
            if year == Year::Latest {
                parts.set_year(Some(sample.year()))?;
            }
            instant(&parts, &TimeZone::UTC).map(|_| Self { text: text.to_owned(), year })
        };
        read_back().map_err(|error: jiff::Error| {
            format!("the format {} cannot give a time: {error}", Quoted(text)).into()
        })
    }

    /// `None` if the pattern has a year of its own.
    pub fn in_year(self, year: i16) -> Option<Self> {
        (self.year != Year::Written).then_some(Self { year: Year::Given(year), ..self })
    }

    /// `latest` gives the last time that is not in the future, for a pattern that has no year.
    pub fn read(
        &self,
        text: &str,
        zone: &TimeZone,
        latest: impl FnOnce() -> Millis,
    ) -> Option<Millis> {
        let mut parts = strtime::parse(&self.text, text).ok()?;
        // `%Y` would take the 24 of `05/03/24` for the year 24.
        if parts.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}"))) {
            return None;
        }
        let mut in_year =
            |year| parts.set_year(Some(year)).and_then(|()| instant(&parts, zone)).ok();
        match self.year {
            Year::Given(year) => in_year(year),
            Year::Latest => {
                let latest = latest();
                // East of Greenwich, the new year comes up to a day sooner.
                let newest = TimeZone::UTC.to_datetime(timestamp(latest + DAY)).year();
                let years = (newest - YEARS_TO_TRY..=newest).rev();
                years.filter_map(in_year).find(|time| *time <= latest)
            }
            Year::Written => instant(&parts, zone).ok(),
        }
    }
}

fn instant(parts: &BrokenDownTime, zone: &TimeZone) -> Result<Millis, jiff::Error> {
    if let Some(instant) = parts.timestamp() {
        return Ok(instant.as_millisecond());
    }
    let named =
        parts.iana_time_zone().map(|name| TimeZoneDatabase::bundled().get(name)).transpose()?;
    Written { wall: parts.to_datetime()?, offset: parts.offset() }
        .instant(named.as_ref().unwrap_or(zone))
}
