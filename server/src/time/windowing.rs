//! How long a state's windows take events, and how long they are kept.

use serde::{Deserialize, Serialize};

use super::{HOUR, Length, Millis, Moment, SECOND, Shape};
use crate::text::Invalid;

/// A state's windows, and how long they last.
#[derive(Debug, Clone)]
pub struct Windowing {
    pub shape: Shape,
    /// How far past its end the watermark drops a window. `None` is never.
    pub retain: Option<Millis>,
    /// How far past its end the watermark makes a window final. It is at most `retain`.
    pub lateness: Option<Millis>,
    /// Each partition fills this in from its ledger.
    pub settled: Settled,
}

impl Windowing {
    pub fn new(
        shape: Shape,
        retain: Option<Millis>,
        lateness: Option<Millis>,
    ) -> Result<Self, Invalid> {
        if matches!(shape, Shape::Session { gap: ..=0 }) {
            return Err("a session's gap must be more than zero".into());
        }
        if retain.is_some_and(|retain| lateness > Some(retain)) {
            let why = "a dropped window takes no events";
            return Err(format!("allowed_lateness must not be longer than retain: {why}").into());
        }
        Ok(Self { shape, retain, lateness: lateness.or(retain), settled: Settled::default() })
    }

    /// For a state whose events are timed by their arrival. By the clock, no event is ever late.
    pub fn by_clock(self) -> Self {
        Self { lateness: Some(0), ..self }
    }

    /// The start of the first window that is not yet final at `watermark`, or if none ever is, not yet
    /// complete. A session that is open may have begun before it.
    pub fn open_from(&self, watermark: Millis) -> Millis {
        if watermark == Millis::MIN {
            return watermark;
        }
        let closed_until = watermark - self.lateness.unwrap_or(0);
        match &self.shape {
            Shape::Aligned(aligned) => aligned.start(aligned.first_ending_after(closed_until)),
            Shape::Session { gap } => (closed_until - gap).div_euclid(SECOND) * SECOND,
        }
    }

    /// The window's `type`.
    pub fn kind(&self) -> &'static str {
        match &self.shape {
            Shape::Aligned(aligned) if aligned.tumbles() => "tumbling",
            Shape::Aligned(_) => "sliding",
            Shape::Session { .. } => "session",
        }
    }

    /// How far its windows are moved, if they are.
    pub fn offset(&self) -> Option<Length> {
        let Shape::Aligned(aligned) = &self.shape else { return None };
        aligned.offset()
    }

    /// Whether a busy key gains more than a window an hour, and never loses one.
    pub fn grows_quickly(&self) -> bool {
        self.retain.is_none()
            && matches!(&self.shape, Shape::Aligned(aligned) if aligned.start(1) - aligned.start(0) < HOUR)
    }

    /// The watermark at which a window that ends at `end` is final.
    pub fn final_at(&self, end: Millis) -> Millis {
        if end <= self.settled.final_until {
            return end;
        }
        self.lateness.map_or(Millis::MAX, |lateness| end + lateness)
    }

    /// Which windows are final, and which dropped, at `watermark`.
    #[inline]
    pub fn settled_at(&self, watermark: Millis) -> Settled {
        self.settled.at(watermark, self.lateness, self.retain)
    }

    /// The watermark at which what ends at `end` is removed. A session outlasts its retention by a gap,
    /// unseen, since until then an event could still overlap it.
    pub fn removed_at(&self, end: Millis) -> Option<Millis> {
        let grace = if let Shape::Session { gap } = self.shape { gap } else { 0 };
        Some(end + self.retain? + grace)
    }

    pub fn is_dropped(&self, end: Millis, moment: &Moment) -> bool {
        end <= self.settled_at(moment.watermark).dropped_until
    }
}

/// What a state's earlier settings did to its windows. A longer `retain` or `allowed_lateness` must
/// not bring back a window that has lost panes, or reopen one that was shown as final.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Settled {
    /// The windows that end by this time are final.
    pub final_until: Millis,
    /// Those that end by this time are dropped.
    pub dropped_until: Millis,
}

impl Default for Settled {
    fn default() -> Self {
        Self { final_until: Millis::MIN, dropped_until: Millis::MIN }
    }
}

impl Settled {
    /// This, and what these settings have settled by `watermark`.
    #[inline]
    pub fn at(self, watermark: Millis, lateness: Option<Millis>, retain: Option<Millis>) -> Self {
        let behind = |by: Option<Millis>| by.map_or(Millis::MIN, |by| watermark.saturating_sub(by));
        Self {
            final_until: self.final_until.max(behind(lateness)),
            dropped_until: self.dropped_until.max(behind(retain)),
        }
    }
}
