//! Time: reading it, watermarks and windows. Inside the server a time is a number of milliseconds
//! since the epoch.

mod bounds;
mod clock;
mod dedup;
mod pattern;
mod value;
mod watermark;
mod window;
mod windowing;
pub mod written;

pub use bounds::{Bounds, Length};
#[cfg(test)]
pub use clock::SIMULATED;
pub use clock::{instant, now};
pub use dedup::Dedup;
use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};
pub use pattern::Pattern;
pub use value::{DatePart, Dial, Interval, Strftime, Time};
pub use watermark::{Horizon, Moment, Report, WatermarkRule, Watermarks};
pub use window::{Aligned, Shape};
pub use windowing::{Settled, Windowing};

use crate::text::{self, Invalid, Quoted};

/// A time, or a length of time, in milliseconds.
pub type Millis = i64;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;
const WEEK: Millis = 7 * DAY;
/// Bounds every setting, so that no sum of a time and a few durations can overflow.
pub const MAX_DURATION: Millis = 36_600 * DAY;
/// The years 1 to 8999, which leaves calendar arithmetic room on both sides.
pub const EVENT_TIMES: std::ops::Range<Millis> = -62_135_596_800_000..221_845_392_000_000;

const UNITS: [(&str, Millis); 6] =
    [("w", WEEK), ("d", DAY), ("h", HOUR), ("m", MINUTE), ("s", SECOND), ("ms", 1)];

/// `time` as a timestamp, held to the years that one can show.
pub fn timestamp(time: Millis) -> Timestamp {
    let nearest = if time < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_millisecond(time).unwrap_or(nearest)
}

/// Reads a duration such as `250ms`, `7d` or `1h30m`.
pub fn duration(text: &str) -> Result<Millis, Invalid> {
    // `humantime` also knows months and years, as averages. A window of `1M` must not be 30.44 days.
    let mut units =
        text.split(|it: char| it.is_ascii_digit() || it == ' ').filter(|it| !it.is_empty());
    let has_our_units = text.trim_end().ends_with(char::is_alphabetic)
        && units.all(|unit| UNITS.iter().any(|(name, _)| *name == unit.trim()));
    let problem = match humantime::parse_duration(text.trim()).map(|it| it.as_millis()) {
        Ok(millis) if has_our_units && millis <= MAX_DURATION as u128 => {
            return Ok(millis as Millis);
        }
        Ok(_) | Err(humantime::DurationError::NumberOverflow) if has_our_units => {
            "is longer than 100 years"
        }
        _ => "is not a duration such as 250ms, 30s, 15m, 1h or 7d",
    };
    Err(format!("{} {problem}", Quoted(text)).into())
}

/// A duration in its largest whole unit, up to days.
pub fn show_duration(duration: Millis) -> String {
    let (name, unit) =
        UNITS[1..].iter().find(|(_, unit)| duration % unit == 0).unwrap_or(&UNITS[5]);
    format!("{}{name}", duration / unit)
}

/// Finds a zone by its IANA name, or by an offset such as `+05:30`.
pub fn zone(name: &str) -> Result<TimeZone, Invalid> {
    let zones = TimeZoneDatabase::bundled();
    let by_offset = || Some(TimeZone::fixed(written::whole_offset(name)?));
    zones.get(name).ok().filter(|zone| !zone.is_unknown()).or_else(by_offset).ok_or_else(|| {
        let names: Vec<_> = zones.available().map(|name| name.to_string()).collect();
        let names = || names.iter().map(String::as_str);
        let is_its_city =
            |zone: &&str| zone.rsplit('/').next().is_some_and(|it| it.eq_ignore_ascii_case(name));
        if name.contains(|it: char| it.is_ascii_digit()) {
            return format!("unknown time zone {}; write an offset as +02:00", Quoted(name)).into();
        }
        let nearest = names().find(is_its_city).or_else(|| text::nearest(name, names()));
        let nearest = nearest.unwrap_or("Europe/Berlin");
        format!("unknown time zone {}; did you mean '{nearest}'?", Quoted(name)).into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_and_print() {
        assert_eq!(duration("250ms"), Ok(250));
        assert_eq!(duration("1h 30m").map(show_duration).as_deref(), Ok("90m"));
        assert_eq!(duration(" 30s1m 2 s "), Ok(92 * SECOND));
        assert_eq!(duration("2w").map(show_duration).as_deref(), Ok("14d"));
        for wrong in
            ["", "15", "m", "-1s", "1.5h", "1mo", "1M", "0", "99999999999999999999d", "40000d"]
        {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_misspelt_zone_gets_its_nearest_name() {
        assert!(zone("America/NewYork").unwrap_err().0.contains("'America/New_York'"));
        assert_eq!(zone("+05:30").unwrap().to_offset(Timestamp::UNIX_EPOCH).seconds(), 19_800);
    }
}
