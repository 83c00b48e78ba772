//! The parts of a time: taking one out, cutting a time down to one, and counting them.

use jiff::ToSpan;
use jiff::civil::Date;

use super::Time;
use crate::text::{self, Invalid, Quoted};
use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DatePart {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    /// Sunday is 0.
    DayOfWeek,
    /// Monday is 1.
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
}

/// The units of time come first.
const NAMES: [(DatePart, &[&str]); 14] = [
    (DatePart::Year, &["year", "years", "y", "yr", "yrs"]),
    (DatePart::Quarter, &["quarter", "quarters"]),
    (DatePart::Month, &["month", "months", "mon", "mons"]),
    (DatePart::Week, &["week", "weeks", "w", "weekofyear"]),
    (DatePart::Day, &["day", "days", "d", "dayofmonth"]),
    (DatePart::Hour, &["hour", "hours", "h", "hr", "hrs"]),
    (DatePart::Minute, &["minute", "minutes", "m", "min", "mins"]),
    (DatePart::Second, &["second", "seconds", "s", "sec", "secs"]),
    (DatePart::Millisecond, &["millisecond", "milliseconds", "ms", "msec", "msecs"]),
    (DatePart::DayOfWeek, &["dayofweek", "dow", "weekday"]),
    (DatePart::IsoDayOfWeek, &["isodow"]),
    (DatePart::DayOfYear, &["dayofyear", "doy"]),
    (DatePart::IsoYear, &["isoyear"]),
    (DatePart::Epoch, &["epoch"]),
];
const UNITS: usize = 9;

impl DatePart {
    pub fn named(name: &str) -> Result<Self, Invalid> {
        Self::among(&NAMES, name)
            .ok_or_else(|| text::unknown("date part", name, &NAMES.map(|it| it.1[0])).into())
    }

    /// A part that is also a length of time.
    pub fn unit(name: &str) -> Result<Self, Invalid> {
        Self::among(&NAMES[..UNITS], name).ok_or_else(|| {
            let units = Vec::from_iter(NAMES[..UNITS].iter().map(|it| it.1[0]));
            format!("{} is not a unit of time: {}", Quoted(name), units.join(", ")).into()
        })
    }

    fn among(parts: &[(Self, &[&str])], name: &str) -> Option<Self> {
        let has_name = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
        parts.iter().find(|(_, names)| has_name(names)).map(|(part, _)| *part)
    }

    /// The length of a unit that is shorter than a day.
    pub(super) fn millis(self) -> Option<Millis> {
        match self {
            Self::Hour => Some(HOUR),
            Self::Minute => Some(MINUTE),
            Self::Second => Some(SECOND),
            Self::Millisecond => Some(1),
            _ => None,
        }
    }

    /// The length of a unit that is whole months.
    pub(super) fn months(self) -> Option<i64> {
        match self {
            Self::Year => Some(12),
            Self::Quarter => Some(3),
            Self::Month => Some(1),
            _ => None,
        }
    }
}

impl Time {
    /// `Epoch` is in milliseconds, and `Millisecond` includes the seconds.
    pub fn part(self, part: DatePart) -> i64 {
        let (of_day, date) = (self.wall_millis().rem_euclid(DAY), || self.wall().date());
        match part {
            DatePart::Year => date().year().into(),
            DatePart::Quarter => i64::from(date().month() + 2) / 3,
            DatePart::Month => date().month().into(),
            DatePart::Week => date().iso_week_date().week().into(),
            DatePart::Day => date().day().into(),
            DatePart::Hour => of_day / HOUR,
            DatePart::Minute => of_day % HOUR / MINUTE,
            DatePart::Second => of_day % MINUTE / SECOND,
            DatePart::Millisecond => of_day % MINUTE,
            DatePart::DayOfWeek => date().weekday().to_sunday_zero_offset().into(),
            DatePart::IsoDayOfWeek => date().weekday().to_monday_one_offset().into(),
            DatePart::DayOfYear => date().day_of_year().into(),
            DatePart::IsoYear => date().iso_week_date().year().into(),
            DatePart::Epoch => self.millis,
        }
    }

    /// The start of the `unit` that it is in. A week starts on Monday.
    pub fn truncated(self, unit: DatePart) -> Option<Self> {
        let dial = self.to_timestamp().dial;
        if let Some(length) = unit.millis() {
            return Self::new(self.millis - self.wall_millis().rem_euclid(length), dial);
        }
        let date = self.wall().date();
        let first = match (unit, unit.months()) {
            (_, Some(months)) => {
                let month = date.month() - (date.month() - 1) % months as i8;
                Date::new(date.year(), month, 1).ok()?
            }
            (DatePart::Week, _) => {
                date.checked_sub(date.weekday().to_monday_zero_offset().days()).ok()?
            }
            _ => date,
        };
        Self::showing(first.into(), dial)
    }

    /// How many starts of `unit` lie between this and `end`. Weeks are runs of seven such days.
    pub fn until(self, end: Self, unit: DatePart) -> i64 {
        if let Some(length) = unit.millis() {
            // The hours of a zone such as +05:30 start at half past.
            let shift = if self.is_instant() && end.is_instant() {
                self.wall_millis() - self.millis
            } else {
                0
            };
            let (start, end) = self.beside(end);
            return (end + shift).div_euclid(length) - (start + shift).div_euclid(length);
        }
        if let Some(length) = unit.months() {
            let month = |it: Self| it.part(DatePart::Year) * 12 + it.part(DatePart::Month) - 1;
            return month(end) / length - month(self) / length;
        }
        let days = end.wall_millis().div_euclid(DAY) - self.wall_millis().div_euclid(DAY);
        if unit == DatePart::Week { days / 7 } else { days }
    }
}
