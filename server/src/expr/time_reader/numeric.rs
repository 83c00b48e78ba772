//! Times that are written as one number.

use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::DateTime;

use crate::expr::Number;
use crate::time::{DAY, Millis, SECOND};

/// The epoch seconds from 1974 to 2286. The span is under a factor of 1,000, so that in each finer
/// unit it is a range of numbers that no other unit has.
const PLAUSIBLE_SECONDS: Range<f64> = 126_230_400.0..1e10;

/// The time that a number is when no `format` says, unless that is in doubt. `local` places digits
/// such as `20240305` or `20240305140700` in the job's zone.
#[inline]
pub fn by_size(number: Number, local: impl FnOnce(DateTime) -> Option<Millis>) -> Option<Millis> {
    let size = number.to_float();
    let units = [(1e3, 1_000_000), (1.0, 1_000_000_000), (1e6, 1_000), (1e9, 1)];
    let unit =
        units.into_iter().find(|(per_second, _)| PLAUSIBLE_SECONDS.contains(&(size / per_second)));
    match (unit, packed_date(number)) {
        (Some((_, unit_nanos)), None) => Some(since_epoch(number, unit_nanos)),
        (None, Some(wall)) => local(wall),
        // Both are possible with twelve digits: 202403051407 is also milliseconds in 1976.
        _ => None,
    }
}

/// The date, from 1900 to 2199, whose digits `number` has, with or without a time of day.
#[inline]
fn packed_date(number: Number) -> Option<DateTime> {
    let digits = match number {
        Number::Int(int) => int,
        // As pandas writes a column of integers that has a gap.
        _ => Some(number.to_float()).filter(|it| it.fract() == 0.0 && *it < 1e15)? as i64,
    };
    // Filled up to the millisecond: YYYYMMDDhhmmssfff.
    let full = match digits {
        19_000_000..22_000_000 => digits * 1_000_000_000,
        190_000_000_000..220_000_000_000 => digits * 100_000,
        19_000_000_000_000..22_000_000_000_000 => digits * 1_000,
        19_000_000_000_000_000..22_000_000_000_000_000 => digits,
        _ => return None,
    };
    let [month, day, hour, minute, second] =
        [11, 9, 7, 5, 3].map(|place| (full / 10i64.pow(place) % 100) as i8);
    let (year, nanos) = ((full / 10i64.pow(13)) as i16, (full % 1000) as i32 * 1_000_000);
    DateTime::new(year, month, day, hour, minute, second, nanos).ok()
}

#[inline]
pub fn since_epoch(number: Number, unit_nanos: i64) -> Millis {
    let nanos = match number {
        Number::Int(millis) if unit_nanos == 1_000_000 => return millis,
        Number::Int(units) => i128::from(units) * i128::from(unit_nanos),
        // By way of whole microseconds, since 1.001 seconds is 1.000999… as a float.
        _ => ((number.to_float() * (unit_nanos as f64 / 1e3)).round() as i128).saturating_mul(1000),
    };
    nanos.div_euclid(1_000_000).clamp(Millis::MIN.into(), Millis::MAX.into()) as Millis
}

/// How a spreadsheet numbers its days.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DateSystem {
    day_zero: DateTime,
    first_day: f64,
}

impl DateSystem {
    /// It starts in March 1900, because spreadsheets disagree on whether that February had a 29th.
    pub const OF_1900: Self =
        Self { day_zero: DateTime::constant(1899, 12, 30, 0, 0, 0, 0), first_day: 61.0 };
    pub const OF_1904: Self =
        Self { day_zero: DateTime::constant(1904, 1, 1, 0, 0, 0, 0), first_day: 1.0 };

    /// A fraction is the time of day. A sheet shows it rounded, so it means a whole second if its
    /// digits allow that: 45356.58819 is 14:07:00, and not 14:06:59.616.
    pub fn wall(self, days: f64) -> Option<DateTime> {
        let exact = Some(days).filter(|days| (self.first_day..3e6).contains(days))? * DAY as f64;
        let decimals = days.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let whole_second = (exact / SECOND as f64).round() * SECOND as f64;
        let is_allowed =
            (exact - whole_second).abs() * 10f64.powi(decimals as i32) <= DAY as f64 / 2.0;
        let millis = if is_allowed { whole_second } else { exact.round() };
        self.day_zero.checked_add(SignedDuration::from_millis(millis as Millis)).ok()
    }
}
