//! Where windows start and end.
//!
//! Tumbling and sliding windows are made of panes: the longest stretches that no window's edge cuts.
//! An event changes its one pane, and a window is merged from its panes when it is read. So the cost
//! of an event does not depend on how many windows overlap.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::bounds::{Bounds, Length, Zone};
use super::{DAY, EVENT_TIMES, HOUR, MAX_DURATION, Millis, WEEK, show_duration, timestamp};
use crate::text::Invalid;

/// Bounds the work of reading one window.
const MAX_PANES: i64 = 100_000;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// The epoch was a Thursday, so weeks are counted from this long before it.
const MONDAY_TO_EPOCH: Millis = 3 * DAY;
const SHORTEST_MONTH: Millis = 28 * DAY;

#[derive(Debug, Clone)]
enum Unit {
    /// Panes of equal length, in a zone that is always `zone_offset` ahead of UTC.
    Fixed { size: Millis, zone_offset: Millis },
    /// Panes of equal length on a zone's wall clock, so a day can have 23 hours or 25.
    Wall { size: Millis, zone: TimeZone },
    /// Pane 0 starts in the month `first`, counted from the epoch.
    Months { count: i64, first: i64, zone: TimeZone },
}

/// When a zone's clock first shows `wall`, or skips it.
fn first_instant_from(wall: DateTime, zone: &TimeZone) -> Result<Timestamp, jiff::Error> {
    let ambiguous = zone.to_ambiguous_timestamp(wall);
    let is_skipped = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. });
    let instant = ambiguous.compatible()?;
    if !is_skipped {
        return Ok(instant);
    }
    let just_after = instant.checked_add(SignedDuration::from_secs(1))?;
    Ok(zone.preceding(just_after).next().map_or(instant, |skip| skip.timestamp()))
}

fn offset_at(zone: &TimeZone, time: Millis) -> Millis {
    Millis::from(zone.to_offset(timestamp(time)).seconds()) * 1000
}

/// Tumbling or sliding windows. Window `w` is the `span` panes from `w * step` on.
#[derive(Debug, Clone)]
pub struct Aligned {
    unit: Unit,
    /// Pane 0 starts this long after the epoch, by the zone's wall clock.
    shift: Millis,
    step: i64,
    span: i64,
    zone: Option<TimeZone>,
    from_monday: bool,
    /// As the job gives it, less whole slides.
    offset: Option<Length>,
}

impl Aligned {
    /// Windows tumble if `slide` is `size`. One starts at the epoch, or on a Monday if they start
    /// whole weeks apart.
    pub fn new(size: Length, slide: Length, zone: Option<TimeZone>) -> Result<Self, Invalid> {
        let (length, step, in_months) = match (size, slide) {
            (Length::Fixed(size), Length::Fixed(slide)) => (size, slide, false),
            (Length::Months(size), Length::Months(slide)) => (size, slide, true),
            _ => return Err("a window's size and slide must both be in months, or neither".into()),
        };
        if length <= 0 || step <= 0 {
            let setting = if length <= 0 { "size" } else { "slide" };
            return Err(format!("a window's {setting} must be more than zero").into());
        }
        if step > length {
            return Err("a window's slide must not be larger than its size, or events would fall between windows".into());
        }
        let pane = greatest_common_divisor(length, step);
        if length / pane > MAX_PANES {
            return Err(format!(
                "each window would be made of {} panes of {}, and the most is {MAX_PANES}; make the slide larger",
                length / pane,
                show_duration(pane)
            ).into());
        }
        let unit = match zone.clone() {
            zone if in_months => {
                Unit::Months { count: pane, first: 0, zone: zone.unwrap_or(TimeZone::UTC) }
            }
            None => Unit::Fixed { size: pane, zone_offset: 0 },
            // The hour that happens twice is two windows, so these follow the zone's winter time.
            Some(zone) if HOUR % pane == 0 => {
                Unit::Fixed { size: pane, zone_offset: offset_at(&zone, 19_723 * DAY) }
            }
            Some(zone) if pane % HOUR == 0 => Unit::Wall { size: pane, zone },
            Some(_) => {
                let rule = "a window's size and slide must be whole hours, or divide an hour";
                return Err(format!("with a zone, {rule}").into());
            }
        };
        let from_monday = !in_months && step % WEEK == 0;
        let shift = if from_monday { -MONDAY_TO_EPOCH } else { 0 };
        let (step, span) = (step / pane, length / pane);
        Ok(Self { unit, shift, step, span, zone, from_monday, offset: None })
    }

    /// How long a window is on a day when the clocks do not change. `None` for months.
    pub fn nominal_size(&self) -> Option<Millis> {
        if let Length::Fixed(size) = self.length_of(self.span) { Some(size) } else { None }
    }

    /// The same windows, each `offset` later. It must not be moved already.
    pub fn moved_by(mut self, offset: Length) -> Result<Self, Invalid> {
        // Whole slides move nothing, and windows that are alike must number their panes alike.
        let offset = match (offset, self.length_of(self.step)) {
            (Length::Fixed(by), Length::Fixed(slide)) => Length::Fixed(by.rem_euclid(slide)),
            (Length::Months(by), Length::Months(slide)) => Length::Months(by.rem_euclid(slide)),
            (Length::Fixed(by), Length::Months(_)) if by.abs() < SHORTEST_MONTH => offset,
            (Length::Fixed(_), Length::Months(_)) => {
                return Err("the offset of months must be in months, or less than 28d".into());
            }
            (Length::Months(_), Length::Fixed(_)) => {
                return Err("an offset in months needs a size in months".into());
            }
        };
        match (offset, &mut self.unit) {
            (Length::Months(by), Unit::Months { first, .. }) => *first = by,
            (Length::Months(_), _) => unreachable!("only months are moved by months"),
            (Length::Fixed(by), _) => self.shift += by,
        }
        Ok(Self { offset: Some(offset), ..self })
    }

    /// These weeks as version 1 of the store has them, from Thursday. `None` unless these are weeks
    /// whose `offset` is left out, or says Thursday too.
    pub fn weeks_from_epoch(&self) -> Option<Self> {
        let may_be_thursday = self.offset.is_none_or(|it| it == Length::Fixed(MONDAY_TO_EPOCH));
        let from_epoch = || Self { shift: 0, from_monday: false, ..self.clone() };
        (self.from_monday && may_be_thursday).then(from_epoch)
    }

    /// These windows as a new state would have them, which undoes [`Self::weeks_from_epoch`].
    pub fn as_written(&self) -> Self {
        let mut written = self.clone();
        if self.is_weekly() && !self.from_monday {
            written.from_monday = true;
            written.shift = if self.offset.is_some() { 0 } else { -MONDAY_TO_EPOCH };
        }
        written
    }

    fn is_weekly(&self) -> bool {
        matches!(self.length_of(self.step), Length::Fixed(slide) if slide % WEEK == 0)
    }

    /// Whether these are [weeks from the epoch](Self::weeks_from_epoch) whose job does not say so.
    pub fn has_unstated_offset(&self) -> bool {
        self.offset.is_none() && self.offset().is_some()
    }

    /// The `offset` that would make these windows in a new state, unless that is none.
    pub fn offset(&self) -> Option<Length> {
        if self.is_weekly() && !self.from_monday {
            return Some(Length::Fixed(MONDAY_TO_EPOCH));
        }
        self.offset.filter(|offset| !matches!(offset, Length::Fixed(0) | Length::Months(0)))
    }

    pub fn bounds(&self) -> Bounds {
        let zone = match &self.unit {
            Unit::Fixed { zone_offset: 0, .. } => Zone::Utc,
            Unit::Fixed { zone_offset, .. } => Zone::Ahead(*zone_offset),
            Unit::Wall { zone, .. } | Unit::Months { zone, .. } => match zone.iana_name() {
                Some("UTC") => Zone::Utc,
                Some(name) => Zone::Named(name.to_owned()),
                None => Zone::Fixed(offset_at(zone, 0)),
            },
        };
        let is_moved =
            self.from_monday || self.shift != 0 || matches!(self.unit, Unit::Months { .. });
        let [size, slide] = [self.span, self.step].map(|panes| self.length_of(panes));
        let offset = self.offset().filter(|_| is_moved);
        Bounds::Aligned { size, slide, zone, from_monday: self.from_monday, offset }
    }

    /// How many panes a window is made of.
    pub fn span(&self) -> i64 {
        self.span
    }

    pub fn tumbles(&self) -> bool {
        self.span == 1
    }

    #[inline]
    pub fn pane_of(&self, time: Millis) -> i64 {
        let time =
            time.clamp(EVENT_TIMES.start - 2 * MAX_DURATION, EVENT_TIMES.end + 2 * MAX_DURATION);
        let shifted = time - self.shift;
        let mut pane = match &self.unit {
            Unit::Fixed { size, zone_offset } => return (shifted + zone_offset).div_euclid(*size),
            Unit::Wall { size, zone } => (shifted + offset_at(zone, time)).div_euclid(*size),
            Unit::Months { count, first, zone } => {
                let wall = zone.to_datetime(timestamp(shifted));
                ((i64::from(wall.year()) - 1970) * 12 + i64::from(wall.month()) - 1 - first)
                    .div_euclid(*count)
            }
        };
        // Where the clock is put back or forward across an edge, the edges decide.
        pane -= i64::from(time < self.start_of(pane));
        pane + i64::from(time >= self.start_of(pane + 1))
    }

    #[inline]
    fn start_of(&self, pane: i64) -> Millis {
        let (from, elapsed, zone) = match &self.unit {
            Unit::Fixed { size, zone_offset } => return pane * size + self.shift - zone_offset,
            Unit::Wall { size, zone } => (Ok(EPOCH), pane * size, zone),
            Unit::Months { count, first, zone } => {
                let months = pane * count + first;
                let (year, month) = (1970 + months.div_euclid(12), months.rem_euclid(12) + 1);
                (Date::new(year as i16, month as i8, 1).map(DateTime::from), 0, zone)
            }
        };
        let elapsed = SignedDuration::from_millis(elapsed + self.shift);
        let start = from.and_then(|from| first_instant_from(from.checked_add(elapsed)?, zone));
        start.expect("times and sizes are bounded well within the calendar").as_millisecond()
    }

    fn length_of(&self, panes: i64) -> Length {
        match self.unit {
            Unit::Fixed { size, .. } | Unit::Wall { size, .. } => Length::Fixed(size * panes),
            Unit::Months { count, .. } => Length::Months(count * panes),
        }
    }

    /// The first and the last window that hold `pane`.
    #[inline]
    pub fn windows_of(&self, pane: i64) -> (i64, i64) {
        // Most windows step by one pane, and a division is slow.
        if self.step == 1 {
            return (pane - self.span + 1, pane);
        }
        ((pane - self.span).div_euclid(self.step) + 1, pane.div_euclid(self.step))
    }

    pub fn panes_of(&self, window: i64) -> std::ops::Range<i64> {
        window * self.step..window * self.step + self.span
    }

    pub fn start(&self, window: i64) -> Millis {
        self.start_of(self.panes_of(window).start)
    }

    pub fn end(&self, window: i64) -> Millis {
        self.start_of(self.panes_of(window).end)
    }

    /// The end of the last window that holds `pane`.
    #[inline]
    pub fn last_end_of(&self, pane: i64) -> Millis {
        self.end(self.windows_of(pane).1)
    }

    pub fn first_ending_after(&self, time: Millis) -> i64 {
        self.windows_of(self.pane_of(time)).0
    }

    pub fn first_starting_from(&self, time: Millis) -> i64 {
        self.windows_of(self.pane_of(time.saturating_sub(1))).1 + 1
    }
}

fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[derive(Debug, Clone)]
pub enum Shape {
    Aligned(Aligned),
    /// A session ends this long after its last event.
    Session {
        gap: Millis,
    },
}

impl Shape {
    pub fn bounds(&self) -> Bounds {
        match self {
            Self::Aligned(aligned) => aligned.bounds(),
            Self::Session { gap } => Bounds::Session { gap: *gap },
        }
    }

    /// The zone that the job gives, if it gives one.
    pub fn zone(&self) -> Option<&TimeZone> {
        match self {
            Self::Aligned(aligned) => aligned.zone.as_ref(),
            Self::Session { .. } => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start and end of each window that holds `time`.
    fn windows(size: &str, slide: &str, zone: Option<&str>, time: &str) -> Vec<String> {
        let zone = zone.map(|name| crate::time::zone(name).unwrap());
        let aligned =
            Aligned::new(Length::parse(size).unwrap(), Length::parse(slide).unwrap(), zone)
                .unwrap();
        let (first, last) = aligned
            .windows_of(aligned.pane_of(time.parse::<jiff::Timestamp>().unwrap().as_millisecond()));
        let show = |time| timestamp(time).strftime("%m-%d %H:%M").to_string();
        (first..=last)
            .map(|window| {
                format!("{} to {}", show(aligned.start(window)), show(aligned.end(window)))
            })
            .collect()
    }

    #[test]
    fn windows_are_half_open_and_aligned_to_the_epoch() {
        assert_eq!(
            windows("1h", "1h", None, "2024-03-05T14:00:00Z"),
            ["03-05 14:00 to 03-05 15:00"]
        );
        assert_eq!(
            windows("1h", "1h", None, "1969-12-31T23:59:59.999Z"),
            ["12-31 23:00 to 01-01 00:00"]
        );
        assert_eq!(
            windows("5m", "2m", None, "2024-03-05T14:05:00Z"),
            ["03-05 14:02 to 03-05 14:07", "03-05 14:04 to 03-05 14:09"]
        );
    }

    #[test]
    fn schemas_have_the_text_of_version_1_for_the_windows_that_it_had() {
        let new = |size: &str, zone: Option<&str>| {
            let size = Length::parse(size).unwrap();
            Aligned::new(size, size, zone.map(|it| crate::time::zone(it).unwrap())).unwrap()
        };
        let text = |aligned: Aligned| aligned.bounds().to_string();
        assert_eq!(text(new("1h", Some("Asia/Kolkata"))), "tumbling 1h offset by 330m");
        assert_eq!(text(new("3mo", Some("Asia/Tokyo"))), "tumbling 3mo in Asia/Tokyo");
        assert_eq!(text(new("1d", None).moved_by(Length::Fixed(DAY)).unwrap()), "tumbling 1d");

        let thursday = new("1w", None).moved_by(Length::Fixed(-4 * DAY)).unwrap();
        assert_eq!(text(thursday.weeks_from_epoch().unwrap()), "tumbling 7d");
        assert_eq!(text(thursday), "tumbling 7d from Monday moved by 3d");
    }

    #[test]
    fn local_days_and_months_follow_daylight_saving() {
        let new_york = Some("America/New_York");
        assert_eq!(
            windows("1d", "1d", new_york, "2024-03-10T12:00:00Z"),
            ["03-10 05:00 to 03-11 04:00"]
        );
        assert_eq!(
            windows("1d", "1d", new_york, "2024-11-04T04:59:00Z"),
            ["11-03 04:00 to 11-04 05:00"]
        );
        assert_eq!(
            windows("1mo", "1mo", new_york, "2024-04-01T03:59:00Z"),
            ["03-01 05:00 to 04-01 04:00"]
        );
        assert_eq!(
            windows("1h", "1h", new_york, "2024-11-03T06:30:00Z"),
            ["11-03 06:00 to 11-03 07:00"]
        );
        assert_eq!(
            windows("1h", "1h", Some("Asia/Kolkata"), "2024-03-05T14:00:00Z"),
            ["03-05 13:30 to 03-05 14:30"]
        );
        // There, the day that summer time began had no midnight.
        assert_eq!(
            windows("1d", "1d", Some("America/Sao_Paulo"), "2018-11-04T03:00:00Z"),
            ["11-04 03:00 to 11-05 02:00"]
        );
    }

    #[test]
    fn every_time_lies_in_its_own_pane_even_at_the_ends_of_time() {
        let mut random = fastrand::Rng::with_seed(4);
        for zone in ["America/Havana", "Pacific/Apia", "Australia/Lord_Howe"] {
            for size in
                ["2h", "1d", "36600d", "1mo", "1200mo"].map(|size| Length::parse(size).unwrap())
            {
                let aligned = Aligned::new(size, size, crate::time::zone(zone).ok()).unwrap();
                let offset = random.choice([0, -HOUR / 2, 27 * DAY + HOUR]).unwrap();
                let aligned = aligned.moved_by(Length::Fixed(offset)).unwrap();
                let times = (0..2000).map(|_| random.i64(1_300_000_000_000..1_340_000_000_000));
                for time in times.chain([EVENT_TIMES.start, EVENT_TIMES.end, 1_325_239_200_000]) {
                    let pane = aligned.pane_of(time);
                    assert!(
                        (aligned.start(pane)..aligned.end(pane)).contains(&time),
                        "{zone} {size:?} {time}"
                    );
                }
                assert!(
                    aligned.start(aligned.first_ending_after(Millis::MIN))
                        < aligned.end(aligned.first_starting_from(Millis::MAX))
                );
            }
        }
    }
}
