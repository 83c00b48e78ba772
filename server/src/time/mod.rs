//! Time. Inside the server a time is a number of milliseconds since the epoch.

use jiff::Timestamp;

/// A time, or a length of time, in milliseconds.
pub type Millis = i64;

/// The time of day. Tasks must not call this: their clock is the one written in the log.
#[expect(clippy::disallowed_methods, reason = "the one place that reads the time of day")]
pub fn now() -> Millis {
    Timestamp::now().as_millisecond()
}

/// `time` as a timestamp, held to the years that one can show.
pub fn timestamp(time: Millis) -> Timestamp {
    let nearest = if time < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_millisecond(time).unwrap_or(nearest)
}
