//! Functions of times.

use super::builtin::Kind::{self, Any, Number, Text};
use super::builtin::{Builtin, Call, Outcome, Setting};
use crate::expr::{Datum, Decimal, Fault};
use crate::text::Quoted;
use crate::time::{DatePart, Dial, Interval, Strftime, Time};

const T: Kind = Kind::Time;

#[rustfmt::skip]
pub const FUNCTIONS: &[Builtin] = &[
    Builtin::new("year", &[T], Number, |it| part(it, 0, DatePart::Year)),
    Builtin::new("month", &[T], Number, |it| part(it, 0, DatePart::Month)),
    Builtin::new("day", &[T], Number, |it| part(it, 0, DatePart::Day)),
    Builtin::new("hour", &[T], Number, |it| part(it, 0, DatePart::Hour)),
    Builtin::new("minute", &[T], Number, |it| part(it, 0, DatePart::Minute)),
    Builtin::new("dayofweek", &[T], Number, |it| part(it, 0, DatePart::DayOfWeek)),
    Builtin::new("date_part", &[Text, T], Number, |it| part(it, 1, part_of(it)))
        .set_by(&[0], |name, _| DatePart::named(name[0]).map(Setting::Part)),
    Builtin::new("date_trunc", &[Text, T], T, |it| changed(it, 1, |time| time.truncated(part_of(it))))
        .set_by(&[0], |name, _| DatePart::unit(name[0]).map(Setting::Part)),
    Builtin::new("date_diff", &[Text, T, T], Number, date_diff)
        .set_by(&[0], |name, _| DatePart::unit(name[0]).map(Setting::Part)),
    Builtin::new("epoch_ms", &[Any], Any, epoch_ms),
    Builtin::new("strftime", &[T, Text], Text, strftime)
        .set_by(&[1], |format, _| Strftime::new(format[0]).map(Setting::Format)),
    Builtin::new("strptime", &[Text, Text], T, strptime)
        .set_by(&[1], |format, _| Strftime::new(format[0]).map(Setting::Format)),
    Builtin::new("timezone", &[Text, T], T, at_time_zone)
        .set_by(&[0], |zone, _| Dial::of_zone(zone[0]).map(Setting::Zone)),
];

/// `t + INTERVAL '5 minutes'`: the time, the interval's text, and 1 or -1.
pub const PLUS_INTERVAL: Builtin = Builtin::new("INTERVAL", &[T, Text, Number], T, plus_interval)
    .set_by(&[1], |text, _| Interval::parse(text[0]).map(Setting::Interval));

fn part_of(call: Call) -> DatePart {
    let Setting::Part(part) = call.setting else { unreachable!("it is set by a part") };
    *part
}

fn format_of<'c>(call: Call<'c, '_>) -> &'c Strftime {
    let Setting::Format(format) = call.setting else { unreachable!("it is set by a format") };
    format
}

fn out_of_range(datum: Datum) -> Fault {
    datum.fault("gives no time between the years 1 and 9999")
}

/// What `change` makes of the time at `index`.
fn changed<'a>(
    call: Call<'_, 'a>,
    index: usize,
    change: impl Fn(Time) -> Option<Time>,
) -> Outcome<'a> {
    let changed =
        call.time(index)?.map(|time| change(time).ok_or_else(|| out_of_range(Datum::Time(time))));
    Ok(changed.transpose()?.map(Datum::Time))
}

fn part<'a>(call: Call<'_, 'a>, index: usize, part: DatePart) -> Outcome<'a> {
    Ok(call.time(index)?.and_then(|time| match part {
        DatePart::Epoch => Decimal::new(time.part(part).into(), 3).map(Datum::Decimal),
        _ => Some(Datum::Int(time.part(part))),
    }))
}

fn date_diff<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    Ok(call
        .time(1)?
        .zip(call.time(2)?)
        .map(|(start, end)| Datum::Int(start.until(end, part_of(call)))))
}

/// It goes both ways: from a number to a time, and from a time to a number.
fn epoch_ms<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    if call.arguments[0].to_bare_number().is_none() {
        return Ok(call.time(0)?.map(|time| Datum::Int(time.millis())));
    }
    let time = call.whole(0)?.and_then(Time::instant);
    Ok(Some(Datum::Time(time.ok_or_else(|| out_of_range(call.arguments[0]))?)))
}

fn strftime<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let Some(time) = call.time(0)? else { return Ok(None) };
    let problem = || format!("cannot be written as {}", Quoted(&format_of(call).text));
    let text = format_of(call).write(time).ok_or_else(|| call.arguments[0].fault(&problem()))?;
    Ok(Some(Datum::Text(call.arena.alloc_str(&text))))
}

fn strptime<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let (format, datum) = (format_of(call), call.arguments[0]);
    match format.read(datum.to_key(call.arena).unwrap_or_default()) {
        None if datum.to_number() == Ok(None) => Ok(None),
        None => Err(datum.fault(&format!("is not a time in the format {}", Quoted(&format.text)))),
        time => Ok(time.map(Datum::Time)),
    }
}

fn at_time_zone<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let Setting::Zone(zone) = call.setting else { unreachable!("it is set by a zone") };
    changed(call, 1, |time| time.at_time_zone(zone))
}

fn plus_interval<'a>(call: Call<'_, 'a>) -> Outcome<'a> {
    let Setting::Interval(interval) = call.setting else {
        unreachable!("it is set by an interval")
    };
    let sign = call.whole(2)?.unwrap_or(1);
    changed(call, 0, |time| time.plus(*interval, sign))
}
