//! The formats of `strftime` and `strptime`: DuckDB's specifiers, put into `jiff`'s.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::Offset;

use super::{Dial, Time};
use crate::text::{Invalid, Quoted};
use crate::time::timestamp;
use crate::time::written::Written;

/// Bounds what a format that comes from an event costs.
const MAX_BYTES: usize = 256;
/// The specifiers that mean the same in both.
const SHARED: &str = "aAbBdeFGhHIjmMpSTuUVwWyY%";
/// Those of them that may follow `%-`, for no padding.
const PADDED: &str = "dHIjmMSy";
/// The ways to write an offset: `+05:30` or `+01`, `+0100`, and `Z`.
const OFFSETS: [&str; 3] = ["%:::z", "%z", "Z"];

#[derive(Debug, Clone, PartialEq)]
pub struct Strftime {
    pub text: String,
    for_writing: String,
    /// One for each of the [`OFFSETS`], if it has an offset.
    for_reading: Vec<String>,
}

impl Strftime {
    pub fn new(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_BYTES {
            return Err(format!("a time's format has at most {MAX_BYTES} bytes").into());
        }
        let mut for_reading = Vec::new();
        for offset in OFFSETS {
            for_reading.push(translate(text, Some(offset))?);
        }
        for_reading.dedup();
        Ok(Self { text: text.to_owned(), for_writing: translate(text, None)?, for_reading })
    }

    pub fn write(&self, time: Time) -> Option<String> {
        let mut parts = match time.dial {
            Dial::Local { zone, .. } => {
                (&timestamp(time.millis).to_zoned_datetime(zone.clone())).into()
            }
            _ => BrokenDownTime::from(time.wall()),
        };
        parts.set_offset(Some(time.offset()));
        match time.dial {
            Dial::Local { .. } => parts.to_string(&self.for_writing).ok(),
            _ => parts.to_string(self.for_writing.replace(ZONE_NAME, "UTC")).ok(),
        }
    }

    /// What the format lacks is taken from the start of 1900.
    pub fn read(&self, text: &str) -> Option<Time> {
        let mut formats = self.for_reading.iter().enumerate();
        let (index, mut parts) =
            formats.find_map(|(at, it)| Some((at, strtime::parse(it, text.trim()).ok()?)))?;
        if parts.iso_week_year().is_none() {
            parts.set_year(parts.year().or(Some(1900))).ok()?;
        }
        if parts.to_date().is_err() && parts.day_of_year().is_none() {
            parts.set_month(parts.month().or(Some(1))).ok()?;
            parts.set_day(parts.day().or(Some(1))).ok()?;
        }
        let [hour, minute, second] =
            [parts.hour(), parts.minute(), parts.second()].map(Option::unwrap_or_default);
        let clock =
            jiff::civil::Time::new(hour, minute, second, parts.subsec_nanosecond().unwrap_or(0));
        let wall = parts.to_date().ok()?.to_datetime(clock.ok()?);
        let offset = parts.offset().or((OFFSETS[index] == "Z").then_some(Offset::UTC));
        let time = Time::written(Written { wall, offset })?;
        match parts.iana_time_zone().filter(|_| offset.is_none()) {
            Some(zone) => time.at_time_zone(Dial::of_zone(zone).ok()?),
            None => Some(time),
        }
    }
}

/// `%Z`, in a spelling that `%%Z` does not contain.
const ZONE_NAME: &str = "%^Z";

/// `offset` is how to read one, or `None` for a format that is written.
fn translate(text: &str, offset: Option<&str>) -> Result<String, Invalid> {
    let (mut format, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        if character != '%' {
            format.push(character);
            continue;
        }
        let flag = if characters.next_if_eq(&'-').is_some() { "%-" } else { "%" };
        match (flag, characters.next(), offset) {
            ("%-", Some(it), _) if PADDED.contains(it) => format.extend([flag, &it.to_string()]),
            ("%", Some(it), _) if SHARED.contains(it) => format.extend([flag, &it.to_string()]),
            ("%", Some('c'), _) => format.push_str("%F %T"),
            ("%", Some('x'), _) => format.push_str("%F"),
            ("%", Some('X'), _) => format.push_str("%T"),
            ("%", Some('g' | 'f' | 'n'), Some(_)) => format.push_str("%f"),
            ("%", Some('g'), None) => format.push_str("%3f"),
            ("%", Some('f'), None) => format.push_str("%6f"),
            ("%", Some('n'), None) => format.push_str("%9f"),
            ("%", Some('z'), _) => format.push_str(offset.unwrap_or(OFFSETS[0])),
            ("%", Some('Z'), _) => format.push_str(offset.map_or(ZONE_NAME, |_| "%Q")),
            (_, unknown, _) => {
                let unknown = format!("{flag}{}", String::from_iter(unknown));
                return Err(format!(
                    "the format {} has {}, which stands for no part of a time",
                    Quoted(text),
                    Quoted(&unknown)
                )
                .into());
            }
        }
    }
    Ok(format)
}
