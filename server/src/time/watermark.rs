//! A job's watermark, as a fold over what its frames report.
//!
//! A split's watermark is the highest event time that it has shown, less the delay. The job's is the
//! least over the splits that are not idle, and never falls. A split that is known to have more is not
//! idle, however long it has been silent.
//!
//! An event from the future shows no more than the log's clock. Otherwise one sender with a wrong clock
//! would close every key's windows, and make the events of all the others late. The router leaves
//! out of a frame's `high` those that it can tell are strays.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Millis;

/// What time it is for a state, by the log alone.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub clock: Millis,
    /// [`Millis::MIN`] until there is one.
    pub watermark: Millis,
    /// The newest event time, or [`Millis::MIN`].
    pub latest: Millis,
    /// The source is bounded and has no more. That completes every window, and drops none.
    pub has_ended: bool,
}

impl Default for Moment {
    /// Before anything has happened, or has expired.
    fn default() -> Self {
        Self { clock: Millis::MIN, watermark: Millis::MIN, latest: Millis::MIN, has_ended: false }
    }
}

impl Moment {
    /// The event time before which no more events are expected.
    #[inline]
    pub fn complete_until(&self) -> Millis {
        if self.has_ended { Millis::MAX } else { self.watermark }
    }

    /// The moment of a state that follows two streams. One that has ended holds nothing back.
    pub fn least(self, other: Self) -> Self {
        let watermark = match (self.has_ended, other.has_ended) {
            (true, true) => self.watermark.max(other.watermark),
            _ => self.complete_until().min(other.complete_until()),
        };
        let (clock, latest) = (self.clock.max(other.clock), self.latest.max(other.latest));
        Self { clock, watermark, latest, has_ended: self.has_ended && other.has_ended }
    }

    pub fn known_watermark(&self) -> Option<Millis> {
        Some(self.watermark).filter(|watermark| *watermark != Millis::MIN)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct WatermarkRule {
    pub max_delay: Millis,
    pub idle_after: Millis,
}

/// What one frame says about time.
#[derive(Default)]
pub struct Report<'a> {
    pub clock: Millis,
    /// Only in frames of version 1.
    pub may_pass_clock: bool,
    pub split: u64,
    pub split_name: &'a str,
    /// The highest time among its records, if any has one.
    pub high: Option<Millis>,
    pub ends_split: bool,
    pub ends_source: bool,
    /// If every split is idle, the watermark is to follow the clock.
    pub is_idle: bool,
    /// Whether the source has splits that it has not yet read, if the frame is from the source.
    pub holds_back: Option<bool>,
    /// Whether the split has more that is not yet read, if its source can tell.
    pub is_behind: Option<bool>,
    /// A stream of changes is told its watermark, since a row of any age can change.
    pub watermark: Option<Millis>,
    /// The watermark must not pass this.
    pub ceiling: Option<Millis>,
}

impl Report<'_> {
    /// The latest time that an event can show, if it arrives at `clock`.
    fn latest_shown(&self, clock: Millis) -> Millis {
        if self.may_pass_clock { Millis::MAX } else { clock }
    }
}

/// How time moves through one frame.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    pub before: Moment,
    pub after: Moment,
    /// The least watermark of the other splits.
    ceiling: Millis,
    latest_shown: Millis,
    max_delay: Millis,
}

impl Horizon {
    /// A horizon in which time moves only once the events are done.
    pub fn still(before: Moment, after: Moment) -> Self {
        Self { before, after, ceiling: Millis::MIN, latest_shown: Millis::MIN, max_delay: 0 }
    }

    /// For a state that also follows a stream which this frame is not of.
    pub fn with(self, other: &Self) -> Self {
        let (before, after) = (self.before.least(other.before), self.after.least(other.after));
        Self { before, after, ceiling: self.ceiling.min(other.before.complete_until()), ..self }
    }

    /// The moment for an event, where `high` is the highest time before it in its frame.
    #[inline]
    pub fn at(&self, high: Millis) -> Moment {
        let own = high.min(self.latest_shown).saturating_sub(self.max_delay);
        Moment { watermark: self.before.watermark.max(own.min(self.ceiling)), ..self.before }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Split {
    name: String,
    /// [`Millis::MIN`] if it is known of, and has shown no event.
    high: Millis,
    /// The clock of its last event, or else of when it became known.
    active_at: Millis,
    is_behind: bool,
}

impl Split {
    fn is_active(&self, rule: WatermarkRule, clock: Millis) -> bool {
        self.is_behind || clock < self.active_at + rule.idle_after
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermarks {
    pub moment: Moment,
    splits: BTreeMap<u64, Split>,
    is_held_back: bool,
}

impl Watermarks {
    /// What a frame does to time. Without a `rule`, the job has no event time and goes by the clock.
    pub fn horizon(&self, rule: Option<WatermarkRule>, report: &Report) -> Horizon {
        let clock = self.moment.clock.max(report.clock);
        let has_ended = self.moment.has_ended || report.ends_source;
        let Some(rule) = rule else {
            let latest = if report.high.is_some() { clock } else { self.moment.latest };
            let before = Moment { clock, watermark: clock, latest, ..self.moment };
            return Horizon::still(before, Moment { has_ended, ..before });
        };
        if let Some(told) = report.watermark {
            let latest = self.moment.latest.max(report.high.unwrap_or(Millis::MIN));
            let before = Moment { clock, latest, ..self.moment };
            return Horizon::still(
                before,
                Moment { watermark: before.watermark.max(told), ..before },
            );
        }
        let is_held_back = report.holds_back.unwrap_or(self.is_held_back);
        // A frame with no event leaves its own split among those that are waited for.
        let own = self.split_after(report, clock).filter(|_| report.high.is_none());
        let splits = self.splits.iter().filter(|(id, _)| **id != report.split);
        let splits = splits.map(|(_, split)| split).chain(&own);
        let active = splits.clone().filter(|split| split.is_active(rule, clock));
        let others = active.map(|split| split.high.saturating_sub(rule.max_delay)).min();
        let latest = self.moment.latest.max(report.high.unwrap_or(Millis::MIN));
        let before = Moment { clock, latest, ..self.moment };
        let ceiling = if is_held_back { Millis::MIN } else { others.unwrap_or(Millis::MAX) };
        let ceiling = ceiling.min(report.ceiling.unwrap_or(Millis::MAX));
        let (latest_shown, max_delay) = (report.latest_shown(clock), rule.max_delay);
        let mut horizon = Horizon { before, after: before, ceiling, latest_shown, max_delay };
        horizon.before = match report.high {
            Some(_) => {
                horizon.at(self.splits.get(&report.split).map_or(Millis::MIN, |split| split.high))
            }
            None if others.is_some() => horizon.at(Millis::MAX),
            None if report.is_idle && !has_ended => horizon.at(clock),
            // When every split is idle, the watermark holds, but not for one that never had an event.
            None => {
                let shown = splits.map(|split| split.high).filter(|high| *high != Millis::MIN);
                horizon.at(shown.min().unwrap_or(Millis::MIN))
            }
        };
        horizon.after = Moment { has_ended, ..horizon.at(report.high.unwrap_or(Millis::MIN)) };
        horizon
    }

    /// Moves past a frame.
    pub fn advance(&mut self, rule: Option<WatermarkRule>, report: &Report) {
        self.moment = self.horizon(rule, report).after;
        self.is_held_back = report.holds_back.unwrap_or(self.is_held_back);
        match rule
            .filter(|_| report.watermark.is_none())
            .and_then(|_| self.split_after(report, self.moment.clock))
        {
            Some(split) => self.splits.insert(report.split, split),
            None => self.splits.remove(&report.split),
        };
    }

    /// What is known of a frame's split once the frame is past.
    fn split_after(&self, report: &Report, clock: Millis) -> Option<Split> {
        let known = self.splits.get(&report.split);
        if report.ends_split || (report.high.is_none() && report.is_behind.is_none()) {
            return known.filter(|_| !report.ends_split).cloned();
        }
        let high = report.high.max(known.map(|known| known.high));
        Some(Split {
            name: report.split_name.to_owned(),
            high: high.map_or(Millis::MIN, |high| high.min(report.latest_shown(clock))),
            active_at: known.filter(|_| report.high.is_none()).map_or(clock, |it| it.active_at),
            is_behind: report.is_behind == Some(true),
        })
    }

    /// Forgets the splits, which are of a source that the job no longer has.
    pub fn forget_splits(&mut self) {
        self.splits.clear();
    }

    /// Lets a source that has changed go on, even if it had ended.
    pub fn reopen(&mut self) {
        (self.moment.has_ended, self.is_held_back) = (false, false);
    }

    /// Forgets all of event time, which is now read from somewhere else.
    pub fn restart(&mut self) {
        self.forget_splits();
        (self.moment.watermark, self.moment.latest) = (Millis::MIN, Millis::MIN);
    }

    fn active(&self, rule: WatermarkRule) -> impl Iterator<Item = &Split> {
        self.splits.values().filter(move |split| split.is_active(rule, self.moment.clock))
    }

    /// The split that the watermark is waiting for.
    pub fn holder(&self, rule: WatermarkRule) -> Option<&str> {
        if self.is_held_back {
            return Some("input that is not yet read");
        }
        let lowest = self.active(rule).min_by_key(|split| split.high);
        lowest.filter(|_| !self.moment.has_ended).map(|split| split.name.as_str())
    }

    /// The clock at which the watermark will move if no event comes, because its holder goes idle.
    pub fn due(&self, rule: WatermarkRule) -> Option<Millis> {
        let holder = self.active(rule).min_by_key(|split| split.high).filter(|it| !it.is_behind)?;
        let outlasts = |other: &Split| other.is_behind || other.active_at > holder.active_at;
        let would_move = holder.high == Millis::MIN || self.active(rule).any(outlasts);
        would_move.then_some(holder.active_at + rule.idle_after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: WatermarkRule = WatermarkRule { max_delay: 10, idle_after: 100 };

    /// The clock starts after every event's time.
    const START: Millis = 1000;

    fn report(elapsed: Millis, split: u64, high: Option<Millis>) -> Report<'static> {
        let split_name = ["push", "a", "b"][split as usize];
        Report {
            clock: START + elapsed,
            may_pass_clock: false,
            split,
            split_name,
            high,
            ends_split: false,
            ends_source: false,
            is_idle: false,
            holds_back: None,
            is_behind: None,
            watermark: None,
            ceiling: None,
        }
    }

    #[test]
    fn the_slowest_split_holds_the_watermark_until_it_is_idle() {
        let mut marks = Watermarks::default();
        let mut after = |report: Report| {
            marks.advance(Some(RULE), &report);
            (marks.moment.known_watermark(), marks.holder(RULE).map(str::to_owned), marks.due(RULE))
        };
        assert_eq!(after(Report { holds_back: Some(true), ..report(0, 1, Some(500)) }).0, None);
        assert_eq!(
            after(Report { holds_back: Some(false), ..report(5, 2, Some(900)) }),
            (Some(490), Some("a".into()), Some(START + 100))
        );
        assert_eq!(after(report(99, 0, None)).0, Some(490));
        assert_eq!(after(report(100, 0, None)), (Some(890), Some("b".into()), None));
        assert_eq!(after(report(900, 0, None)), (Some(890), None, None), "all are idle");
        assert_eq!(after(report(901, 1, Some(600))).0, Some(890), "it never falls");
    }

    #[test]
    fn an_idle_frame_takes_the_watermark_to_the_clock_only_if_every_split_is_idle() {
        let mut marks = Watermarks::default();
        let mut after = |report: Report| {
            marks.advance(Some(RULE), &report);
            marks.moment.watermark
        };
        let idle = |elapsed| Report { is_idle: true, ..report(elapsed, 0, None) };
        after(report(0, 1, Some(500)));
        assert_eq!([after(idle(99)), after(idle(100))], [490, START + 90]);
        after(Report { is_behind: Some(true), ..report(101, 1, None) });
        assert_eq!(after(idle(900)), START + 90);
    }

    #[test]
    fn a_split_that_is_behind_never_goes_idle() {
        let mut marks = Watermarks::default();
        let mut after = |report: Report, is_behind| {
            marks.advance(Some(RULE), &Report { is_behind, ..report });
            (marks.moment.known_watermark(), marks.holder(RULE).map(str::to_owned), marks.due(RULE))
        };
        after(report(0, 1, None), Some(true));
        assert_eq!(after(report(500, 2, Some(900)), Some(false)), (None, Some("a".into()), None));
        assert_eq!(after(report(510, 1, Some(300)), Some(true)).0, Some(290));
        assert_eq!(
            after(report(800, 2, Some(950)), Some(false)),
            (Some(290), Some("a".into()), None)
        );
        assert_eq!(after(report(801, 1, None), Some(false)), (Some(940), Some("b".into()), None));
    }

    #[test]
    fn an_empty_split_is_waited_for_until_it_is_idle_even_if_all_are() {
        let mut marks = Watermarks::default();
        marks.advance(Some(RULE), &Report { is_behind: Some(false), ..report(0, 1, None) });
        marks.advance(Some(RULE), &report(0, 2, Some(900)));
        assert_eq!((marks.moment.known_watermark(), marks.due(RULE)), (None, Some(START + 100)));
        marks.advance(Some(RULE), &report(100, 0, None));
        assert_eq!((marks.moment.known_watermark(), marks.due(RULE)), (Some(890), None));
    }

    #[test]
    fn an_event_from_the_future_takes_the_watermark_only_as_far_as_its_arrival() {
        let mut marks = Watermarks::default();
        marks.advance(Some(RULE), &report(0, 0, Some(START + 5000)));
        assert_eq!((marks.moment.watermark, marks.moment.latest), (START - 10, START + 5000));
        marks.advance(Some(RULE), &report(50, 0, Some(START + 20)));
        assert_eq!(marks.moment.watermark, START + 10);
    }

    #[test]
    fn an_event_is_judged_by_the_events_before_it() {
        let mut marks = Watermarks::default();
        marks.advance(Some(RULE), &report(0, 0, Some(50)));
        let horizon = marks.horizon(Some(RULE), &report(1, 0, Some(300)));
        let seen = [Millis::MIN, 20, 200].map(|high| horizon.at(high).watermark);
        assert_eq!((seen, horizon.after.watermark), ([40, 40, 190], 290));
    }
}
