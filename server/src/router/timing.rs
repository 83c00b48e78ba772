//! Gives a batch's events their times.

use crate::expr::{Fault, Scope};
use crate::job::EventTime;
use crate::time::{self, Millis};

/// An event's time, and whether it looks like seconds that were taken for milliseconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timed {
    pub time: Millis,
    pub is_suspect: bool,
}

/// `now` may be a little old, and is brought up to date before it rejects anything.
#[inline]
pub fn time_of<'a>(
    rule: &'a EventTime,
    event: Scope<'_, 'a>,
    now: &mut Millis,
) -> Result<Timed, Fault> {
    let datum = rule.field.eval(event)?;
    let time = rule.reader.read(datum)?;
    if time > *now + rule.max_future {
        *now = time::now();
        if time > *now + rule.max_future {
            let (time, limit) = (time::timestamp(time), time::show_duration(rule.max_future));
            return Err(
                datum.fault(&format!("is {time}, more than {limit} in the future (max_future)"))
            );
        }
    }
    Ok(Timed { time, is_suspect: rule.reader.suspects_seconds(datum, time) })
}
