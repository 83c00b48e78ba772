//! Which windows a query is about.

use std::ops::Range;

use qstate_proto::wire::At;

pub use crate::job::{starting, windows_in};
use crate::time::{Aligned, Millis, Moment};

/// The windows that overlap the `span` up to `at`.
pub fn trailing(aligned: &Aligned, span: Millis, at: Millis) -> Range<i64> {
    aligned.first_ending_after(at.saturating_sub(span))..aligned.pane_of(at) + 1
}

pub fn time_of(at: At, moment: &Moment, now: impl Fn() -> Millis) -> Millis {
    match at {
        At::Time(time) => time,
        At::Default if !moment.has_ended => now().max(moment.clock),
        At::Default | At::Latest => moment.latest,
    }
}
