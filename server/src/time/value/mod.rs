//! A time as a value of an expression.
//!
//! SQL has three such types. Here they are one, whose [`Dial`] says how it is read:
//!
//! | From | Dial | `hour` | Shown |
//! |---|---|---|---|
//! | `2024-03-05T15:07:00+01:00`, an epoch number | UTC | 14 | `2024-03-05T14:07:00Z` |
//! | That `AT TIME ZONE 'Asia/Tokyo'` | Local | 23 | `2024-03-05T23:07:00+09:00` |
//! | `2024-03-05 15:07` | Unzoned | 15 | `2024-03-05T15:07:00Z` |
//! | `CAST(… AS date)` | Date | 0 | `2024-03-05` |

mod interval;
mod part;
mod strftime;

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

pub use interval::Interval;
use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use parking_lot::RwLock;
pub use part::DatePart;
pub use strftime::Strftime;

use super::written::Written;
use super::{DAY, MINUTE, Millis, SECOND, timestamp};
use crate::binary::{Corrupt, Put, Reader};
use crate::text::Invalid;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The years 1 to 9999.
const RANGE: Range<Millis> = -62_135_596_800_000..253_402_300_800_000;

/// What a time's date and hour are read from.
#[derive(Debug, PartialEq)]
pub enum Dial {
    /// The time is an instant.
    Utc,
    /// The time is what some clock showed. Until it is given a zone, that is taken for UTC.
    Unzoned,
    /// The same, at the start of a day.
    Date,
    /// The time is an instant, as the clocks of a zone showed it.
    Local { name: String, zone: TimeZone },
}

impl Dial {
    /// The dial of a zone. Each is made once and kept, so that a time can be `Copy`. There are only so
    /// many zones and offsets.
    pub fn of_zone(name: &str) -> Result<&'static Self, Invalid> {
        static KNOWN: RwLock<BTreeMap<String, &Dial>> = RwLock::new(BTreeMap::new());
        if let Some(dial) = KNOWN.read().get(name) {
            return Ok(dial);
        }
        let zone = super::zone(name)?;
        let by_offset = || Rfc3339Offset(zone.to_offset(timestamp(0))).to_string();
        let name = zone.iana_name().map_or_else(by_offset, str::to_owned);
        let mut known = KNOWN.write();
        Ok(known
            .entry(name.clone())
            .or_insert_with(|| Box::leak(Box::new(Self::Local { name, zone }))))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Time {
    millis: Millis,
    dial: &'static Dial,
}

/// Whatever makes a time gives `None` outside the years 1 to 9999.
impl Time {
    #[inline]
    fn new(millis: Millis, dial: &'static Dial) -> Option<Self> {
        RANGE.contains(&millis).then_some(Self { millis, dial })
    }

    #[inline]
    pub fn instant(millis: Millis) -> Option<Self> {
        Self::new(millis, &Dial::Utc)
    }

    pub fn unzoned(millis: Millis) -> Option<Self> {
        Self::new(millis, &Dial::Unzoned)
    }

    /// `days` are since the epoch.
    pub fn date(days: i64) -> Option<Self> {
        Self::new(days.checked_mul(DAY)?, &Dial::Date)
    }

    pub fn written(written: Written) -> Option<Self> {
        let dial = if written.offset.is_some() { &Dial::Utc } else { &Dial::Unzoned };
        Self::new(written.nanos().div_euclid(1_000_000) as Millis, dial)
    }

    /// When `dial` shows `wall`. If that happens twice it is the later, and an hour that is skipped is
    /// moved forward.
    fn showing(wall: DateTime, dial: &'static Dial) -> Option<Self> {
        let millis = match dial {
            Dial::Local { zone, .. } => {
                zone.to_ambiguous_timestamp(wall).later().ok()?.as_millisecond()
            }
            _ => wall.duration_since(EPOCH).as_millis() as Millis,
        };
        Self::new(millis, dial)
    }

    /// Since the epoch.
    pub fn millis(self) -> Millis {
        self.millis
    }

    /// The same, where a time that has no zone is in `zone`.
    pub fn instant_in(self, zone: &TimeZone) -> Option<Millis> {
        if self.is_instant() {
            return Some(self.millis);
        }
        Written { wall: self.wall(), offset: None }.instant(zone).ok()
    }

    fn is_instant(self) -> bool {
        matches!(self.dial, Dial::Utc | Dial::Local { .. })
    }

    /// The date and time that it shows, if it has no zone.
    pub fn unzoned_wall(self) -> Option<DateTime> {
        matches!(self.dial, Dial::Unzoned).then(|| self.wall())
    }

    pub fn is_date(self) -> bool {
        matches!(self.dial, Dial::Date)
    }

    /// In whole minutes, as RFC 3339 has it.
    fn offset(self) -> Offset {
        let Dial::Local { zone, .. } = self.dial else { return Offset::UTC };
        let seconds = zone.to_offset(timestamp(self.millis)).seconds();
        Offset::from_seconds(seconds / 60 * 60).unwrap_or(Offset::UTC)
    }

    fn wall_millis(self) -> Millis {
        self.millis + Millis::from(self.offset().seconds()) * SECOND
    }

    /// What its dial shows.
    fn wall(self) -> DateTime {
        EPOCH.saturating_add(SignedDuration::from_millis(self.wall_millis()))
    }

    pub fn to_date(self) -> Option<Self> {
        Self::new(self.wall_millis().div_euclid(DAY) * DAY, &Dial::Date)
    }

    /// A date becomes its midnight.
    pub fn to_timestamp(self) -> Self {
        if self.is_date() { Self { dial: &Dial::Unzoned, ..self } } else { self }
    }

    pub fn to_utc(self) -> Self {
        Self { dial: &Dial::Utc, ..self }
    }

    /// As in SQL, it goes both ways: an instant becomes the zone's local time, and a local time becomes
    /// the instant at which the zone's clocks showed it.
    pub fn at_time_zone(self, zone: &'static Dial) -> Option<Self> {
        match self.dial {
            Dial::Utc => Self::new(self.millis, zone),
            _ => Self::showing(self.wall(), zone).map(Self::to_utc),
        }
    }

    /// Two times on one scale. One that has no zone is taken to have the other's.
    fn beside(self, other: Self) -> (Millis, Millis) {
        if self.is_instant() && other.is_instant() {
            return (self.millis, other.millis);
        }
        (self.wall_millis(), other.wall_millis())
    }

    pub fn compare(self, other: Self) -> Ordering {
        let (ours, theirs) = self.beside(other);
        ours.cmp(&theirs)
    }

    /// The milliseconds; which dial; a zone's name.
    pub fn encode(self, out: &mut Vec<u8>) {
        out.put_signed(self.millis);
        match self.dial {
            Dial::Utc => out.push(0),
            Dial::Unzoned => out.push(1),
            Dial::Date => out.push(2),
            Dial::Local { name, .. } => {
                out.push(3);
                out.put_bytes(name.as_bytes());
            }
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Corrupt> {
        let millis = reader.signed()?;
        let dial = match reader.byte()? {
            0 => &Dial::Utc,
            1 => &Dial::Unzoned,
            2 => &Dial::Date,
            3 => Dial::of_zone(reader.text()?).map_err(|_| Corrupt)?,
            _ => return Err(Corrupt),
        };
        Self::new(millis, dial).ok_or(Corrupt)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dial {
            Dial::Utc | Dial::Unzoned => write!(f, "{}Z", self.wall()),
            Dial::Date => write!(f, "{}", self.wall().date()),
            Dial::Local { .. } => write!(f, "{}{}", self.wall(), Rfc3339Offset(self.offset())),
        }
    }
}

struct Rfc3339Offset(Offset);

impl fmt::Display for Rfc3339Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let minutes = (Millis::from(self.0.seconds()) * SECOND / MINUTE).abs();
        let sign = if self.0.is_negative() { '-' } else { '+' };
        write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60)
    }
}
