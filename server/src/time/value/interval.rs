//! A length of time that is added to a time.

use jiff::Span;

use super::{DatePart, Time};
use crate::text::{Invalid, Quoted};
use crate::time::{DAY, HOUR, MINUTE, Millis, SECOND};

/// No sum of parts this large overflows, and no time lasts so long.
const MAX_AMOUNT: f64 = 1e15;

/// Months and days are kept apart from the rest, as their length depends on the date.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Interval {
    months: i64,
    days: i64,
    millis: Millis,
}

impl Interval {
    /// Reads `5 minutes`, `1 day 2.5 hours`, `90s` or `01:30:00`.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let wrong = || format!("{} is not an interval such as '5 minutes'", Quoted(text));
        let (mut rest, mut sum) = (text.trim(), None);
        while !rest.is_empty() {
            let end = rest.find(|it: char| it.is_alphabetic() || it == ' ').unwrap_or(rest.len());
            let (amount, after) = (&rest[..end], rest[end..].trim_start());
            let end = after.find(|it: char| !it.is_alphabetic()).unwrap_or(after.len());
            let more = match &after[..end] {
                "" => Self::of_clock(amount),
                unit => Self::of(amount.parse().map_err(|_| wrong())?, DatePart::unit(unit)?),
            };
            sum = Some(more.and_then(|more| more.plus(sum.unwrap_or_default())).ok_or_else(wrong)?);
            rest = after[end..].trim_start();
        }
        Ok(sum.ok_or_else(wrong)?)
    }

    /// A fraction of a month is in days of which it has 30.
    pub fn of(amount: f64, unit: DatePart) -> Option<Self> {
        let months = unit.months().map_or(0.0, |months| amount * months as f64);
        let days = match unit {
            DatePart::Week => amount * 7.0,
            DatePart::Day => amount,
            _ => months.fract() * 30.0,
        };
        let millis = unit.millis().map_or(days.fract() * DAY as f64, |unit| amount * unit as f64);
        let whole = |part: f64| (part.abs() < MAX_AMOUNT).then_some(part as i64);
        Some(Self { months: whole(months)?, days: whole(days)?, millis: whole(millis.round())? })
    }

    fn of_clock(text: &str) -> Option<Self> {
        let (sign, digits) = text.strip_prefix('-').map_or((1.0, text), |digits| (-1.0, digits));
        let parts: Vec<f64> = digits.split(':').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let millis = parts.iter().zip([HOUR, MINUTE, SECOND]).map(|(it, unit)| it * unit as f64);
        Self::of(sign * millis.sum::<f64>(), DatePart::Millisecond)
            .filter(|_| matches!(parts.len(), 2 | 3))
    }

    fn plus(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            days: self.days.checked_add(other.days)?,
            millis: self.millis.checked_add(other.millis)?,
        })
    }
}

impl Time {
    /// Adds the months, then the days, then the rest, each `sign` times. A month from 31 January is the
    /// last day of February.
    pub fn plus(self, Interval { months, days, millis }: Interval, sign: i64) -> Option<Self> {
        let mut time = self.to_timestamp();
        if months != 0 || days != 0 {
            let span = Span::new().try_months(months.checked_mul(sign)?).ok()?;
            let wall = time.wall().checked_add(span).ok()?;
            let span = Span::new().try_days(days.checked_mul(sign)?).ok()?;
            time = Self::showing(wall.checked_add(span).ok()?, time.dial)?;
        }
        Self::new(time.millis.checked_add(millis.checked_mul(sign)?)?, time.dial)
    }
}
