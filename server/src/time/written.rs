//! The ways that people and programs write a date and a time, where only one reading is possible.
//!
//! Crates that read "any" date guess whether 03/04 is in March, and which zone CST is. A wrong guess
//! puts an event in the wrong window unnoticed, so this finds the parts itself, and `jiff` does the rest.

use std::cmp::Ordering;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

/// Longer text is no time, which bounds the cost of asking whether any text is one.
const MAX_BYTES: usize = 128;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Unread {
    /// A date such as `12/01/2024`. So is `13/01/2024`, or only part of a column would count.
    DayOrMonth,
    /// A date such as `5 Mar 24` or `05.03.24`.
    NoCentury,
    /// Such as `1.2.24`, which is more often a version than a date.
    VersionOrDate,
    /// A time such as `Jun 14 15:16:01`, or `5 Mar 2024 14:07 EST`.
    NoYearOrOffset,
    /// A time of day such as `9:30`, in nanoseconds.
    NoDate(i64),
    Invalid,
}

impl Unread {
    /// Whether the text is surely a date, though it does not tell which.
    pub fn is_date_in_doubt(self) -> bool {
        matches!(self, Self::DayOrMonth | Self::NoCentury | Self::NoYearOrOffset)
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Number {
    value: i32,
    digits: usize,
    /// The byte that follows it in a date.
    mark: Option<u8>,
}

/// The parts of a time, in whatever order they come.
#[derive(Default)]
struct Parts {
    date: [Number; 3],
    date_len: usize,
    month_name: Option<i32>,
    /// Hour, minute, second and nanosecond.
    clock: Option<[i32; 4]>,
    is_pm: Option<bool>,
    offset: Option<Offset>,
    /// The offset was given in digits, and not only as `UTC`.
    has_offset_digits: bool,
    /// It has a zone such as `EST`, and no offset before that.
    has_bare_zone: bool,
}

/// A time as it was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Written {
    pub wall: DateTime,
    pub offset: Option<Offset>,
}

impl Written {
    #[inline]
    pub fn read(text: &str) -> Result<Self, Unread> {
        let text = Some(text.trim_ascii()).filter(|text| text.len() <= MAX_BYTES);
        let mut text = Scanner(text.ok_or(Unread::Invalid)?.as_bytes());
        let mut parts = Parts::of_usual_start(&mut text).unwrap_or_default();
        parts.scan(&mut text).ok_or(Unread::Invalid)?;
        let [hour, minute, second, nanosecond] = parts.clock.unwrap_or_default();
        let hour = match parts.is_pm {
            Some(is_pm) if (1..=12).contains(&hour) => hour % 12 + if is_pm { 12 } else { 0 },
            Some(_) => return Err(Unread::Invalid),
            None => hour,
        };
        if parts.is_only_a_clock() {
            let seconds = i64::from((hour * 60 + minute) * 60 + second);
            return Err(Unread::NoDate(seconds * 1_000_000_000 + i64::from(nanosecond)));
        }
        let (year, month, day) = parts.date()?;
        if parts.has_bare_zone {
            // With its year first, its text is in order at least within its zone.
            let is_year_first = parts.date[0].digits == 4 && parts.month_name.is_none();
            return Err(if is_year_first { Unread::Invalid } else { Unread::NoYearOrOffset });
        }
        // A leap second counts as the second before it.
        let second = if second == 60 { 59 } else { second };
        let [month, day, hour, minute, second] =
            [month, day, hour, minute, second].map(|part| i8::try_from(part).unwrap_or(-1));
        let wall = DateTime::new(year as i16, month, day, hour, minute, second, nanosecond);
        Ok(Self { wall: wall.map_err(|_| Unread::Invalid)?, offset: parts.offset })
    }

    /// Milliseconds since the epoch. `zone` is for a time that has no offset: one that happens twice
    /// there is its first, and one that is skipped is moved forward.
    #[inline]
    pub fn instant(self, zone: &TimeZone) -> Result<i64, jiff::Error> {
        let Self { wall, offset } = self;
        let instant =
            offset.map_or_else(|| zone.to_timestamp(wall), |offset| offset.to_timestamp(wall))?;
        Ok(instant.as_second() * 1000
            + i64::from(instant.subsec_nanosecond().div_euclid(1_000_000)))
    }

    /// Since the epoch, taking no offset for UTC. Unlike a timestamp, it can hold `9999-12-31`.
    pub fn nanos(self) -> i128 {
        let wall = self.wall.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        wall.as_nanos() - i128::from(self.offset.map_or(0, Offset::seconds)) * 1_000_000_000
    }

    /// A time that has no offset is taken to have the other's, so `2025-01-01` starts its local day.
    pub fn compare(self, other: Self) -> Ordering {
        match self.offset.and(other.offset) {
            Some(_) => self.nanos().cmp(&other.nanos()),
            None => self.wall.cmp(&other.wall),
        }
    }
}

/// An offset such as `+05:30`, with nothing else.
pub fn whole_offset(text: &str) -> Option<Offset> {
    let mut scanner = Scanner(text.as_bytes());
    scanner.offset().filter(|_| scanner.0.is_empty())
}

impl Parts {
    /// Most times start as `2024-03-05T14:07:00` does, and there each part has a fixed place.
    #[inline]
    fn of_usual_start(text: &mut Scanner) -> Option<Self> {
        let (start, rest) = text.0.split_first_chunk::<19>()?;
        let marks = [4, 7, 10, 13, 16].map(|at| start[at]);
        let [b'-', b'-', b'T' | b' ', b':', b':'] = marks else { return None };
        let digit = |at: usize| start[at].is_ascii_digit().then(|| i32::from(start[at] - b'0'));
        let pair = |at: usize| Some(digit(at)? * 10 + digit(at + 1)?);
        let date = [(pair(0)? * 100 + pair(2)?, 4), (pair(5)?, 2), (pair(8)?, 2)];
        let (hour, minute, second) = (pair(11)?, pair(14)?, pair(17)?);
        text.0 = rest;
        Some(Self {
            date: date.map(|(value, digits)| Number { value, digits, mark: None }),
            date_len: 3,
            clock: Some([hour, minute, second, text.fraction()]),
            ..Self::default()
        })
    }

    #[inline]
    fn scan(&mut self, text: &mut Scanner) -> Option<()> {
        while let Some(&next) = text.0.first() {
            match next {
                b'0'..=b'9' => self.number(text)?,
                b'+' | b'-' if self.clock.is_some() => {
                    // Go repeats the offset of a zone that has no name: "-0300 -03".
                    let offset = Some(text.offset()?);
                    if self.has_offset_digits && offset != self.offset {
                        return None;
                    }
                    (self.offset, self.has_offset_digits) = (offset, true);
                }
                // Go ends a time with its monotonic clock: "m=+0.200282679".
                b'm' if self.has_offset_digits && text.0.starts_with(b"m=") => break,
                b'a'..=b'z' | b'A'..=b'Z' => self.word(text.take_while(u8::is_ascii_alphabetic))?,
                // A zone's name after its offset adds nothing: "+01:00[Europe/Paris]", "+0100 (CET)".
                b'[' | b'(' if self.offset.is_some() => break,
                b' ' | b'-' | b'/' | b'.' | b',' | b':' | b'_' | b'[' | b']' => {
                    text.0 = &text.0[1..]
                }
                // The narrow and the non-breaking space that formatters put before AM and PM.
                _ => {
                    let after = |space: &str| text.0.strip_prefix(space.as_bytes());
                    text.0 = after("\u{202f}").or(after("\u{a0}"))?;
                }
            }
        }
        Some(())
    }

    #[inline]
    fn number(&mut self, text: &mut Scanner) -> Option<()> {
        let number @ Number { value, digits, .. } = text.number()?;
        let split = |value: i32| [value / 10_000, value / 100 % 100, value % 100];
        match (digits, self.date_len) {
            (1 | 2, _) if self.clock.is_none() && text.skip(b':') => {
                let minute = text.two_digits()?;
                let second = if text.skip(b':') { text.two_digits()? } else { 0 };
                self.clock = Some([value, minute, second, text.fraction()]);
            }
            (8, 0) => {
                let [year, month, day] = split(value);
                let date = [(year, 4), (month, 2), (day, 2)];
                self.date = date.map(|(value, digits)| Number { value, digits, mark: None });
                self.date_len = 3;
            }
            (6, 3) if self.clock.is_none() => {
                let [hour, minute, second] = split(value);
                self.clock = Some([hour, minute, second, text.fraction()]);
            }
            (1 | 2 | 4, 0..3) => {
                self.date[self.date_len] = number;
                self.date_len += 1;
            }
            _ => return None,
        }
        Some(())
    }

    fn word(&mut self, word: &[u8]) -> Option<()> {
        let is = |name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let abbreviates = |name: &&str| word.len() >= 3 && name.get(..word.len()).is_some_and(is);
        if ["z", "utc", "gmt"].into_iter().any(is) {
            self.offset = self.offset.or(Some(Offset::UTC));
        } else if is("am") || is("pm") {
            self.is_pm = Some(is("pm"));
        } else if let Some(month) =
            MONTHS.iter().position(abbreviates).filter(|_| self.month_name.is_none())
        {
            self.month_name = Some(month as i32 + 1);
        } else if !["t", "at", "st", "nd", "rd", "th"].into_iter().any(is)
            && !WEEKDAYS.iter().any(abbreviates)
        {
            // EST and IST mean different offsets in different places, so only one beside them decides.
            let is_zone = word == b"ChST"
                || ((3..=5).contains(&word.len()) && word.iter().all(u8::is_ascii_uppercase));
            self.has_bare_zone |= !self.has_offset_digits;
            return (is_zone && self.clock.is_some()).then_some(());
        }
        Some(())
    }

    #[inline]
    fn is_only_a_clock(&self) -> bool {
        let has_zone = self.offset.is_some() || self.has_bare_zone;
        self.date_len == 0 && self.month_name.is_none() && self.clock.is_some() && !has_zone
    }

    /// The year, month and day.
    #[inline]
    fn date(&self) -> Result<(i32, i32, i32), Unread> {
        let digits = self.date.map(|number| number.digits);
        let [a, b, c] = self.date.map(|number| number.value);
        let marks = [self.date[0].mark, self.date[1].mark];
        let could_be_a_date = (1..=12).contains(&a.min(b)) && a.max(b) <= 31;
        match (self.month_name, digits) {
            (None, [4, 1 | 2, 1 | 2]) => Ok((a, b, c)),
            // The places that write dots all put the day first.
            (None, [1 | 2, 1 | 2, 4]) if marks == [Some(b'.'); 2] => Ok((c, b, a)),
            (None, [1 | 2, 1 | 2, 4]) if could_be_a_date => Err(Unread::DayOrMonth),
            (None, [1 | 2, 1 | 2, 2]) if could_be_a_date && marks == [Some(b'/'); 2] => {
                Err(Unread::DayOrMonth)
            }
            (Some(month), [4, 1 | 2, 0]) => Ok((a, month, b)),
            (Some(month), [1 | 2, 4, 0]) => Ok((b, month, a)),
            (Some(_), [1 | 2, 2, 0]) => Err(Unread::NoCentury),
            (None, [2, 2, 2]) if could_be_a_date => Err(Unread::NoCentury),
            (None, [1 | 2, 1 | 2, 2]) => Err(Unread::VersionOrDate),
            (Some(_), [1 | 2, 0, 0]) if self.clock.is_some() => Err(Unread::NoYearOrOffset),
            _ => Err(Unread::Invalid),
        }
    }
}

struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    #[inline]
    fn take_while(&mut self, is_wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) =
            self.0.split_at(self.0.iter().take_while(|byte| is_wanted(byte)).count());
        self.0 = rest;
        taken
    }

    #[inline]
    fn skip(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    #[inline]
    fn number(&mut self) -> Option<Number> {
        let text = self.take_while(u8::is_ascii_digit);
        let value = || text.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0'));
        let (digits, mark) = (text.len(), self.0.first().copied());
        (1..=8).contains(&digits).then(|| Number { value: value(), digits, mark })
    }

    #[inline]
    fn two_digits(&mut self) -> Option<i32> {
        self.number().filter(|number| number.digits == 2).map(|number| number.value)
    }

    /// The whole nanoseconds of a fraction of a second, if one comes next.
    #[inline]
    fn fraction(&mut self) -> i32 {
        let [b'.' | b',', b'0'..=b'9', ..] = self.0 else { return 0 };
        self.0 = &self.0[1..];
        let digits = self.take_while(u8::is_ascii_digit);
        let weights = [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
        digits.iter().zip(weights).map(|(digit, weight)| i32::from(digit - b'0') * weight).sum()
    }

    fn offset(&mut self) -> Option<Offset> {
        let sign = if self.skip(b'-') { -1 } else { self.skip(b'+').then_some(1)? };
        let (hours, minutes) = match self.number()? {
            Number { value, digits: 4, .. } => (value / 100, value % 100),
            Number { value, digits: 1 | 2, .. } => {
                (value, if self.skip(b':') { self.two_digits()? } else { 0 })
            }
            _ => return None,
        };
        let offset = Offset::from_seconds(sign * (hours * 3600 + minutes * 60));
        offset.ok().filter(|_| hours < 24 && minutes < 60)
    }
}
