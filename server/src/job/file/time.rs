//! The settings of time in a job file: the `[time]` table, and a state's `window` and `dedup`.

use super::section::{Section, Setting};
use crate::expr::TimeFormat;
use crate::job::spec::{TimeSpec, Written};
use crate::time::{self, Aligned, Dedup, Length, Shape, Windowing};

pub fn read(table: &mut Section) -> TimeSpec {
    let mut spec = TimeSpec::new(table.expression("field", "\"timestamp\""));
    let format = table.get("format").and_then(|format| format.parsed(TimeFormat::new));
    let format = match table.get("year") {
        // A format that cannot be read has been reported.
        Some(year) if format.is_some() || table.get("format").is_none() => in_year(format, year),
        _ => format,
    };
    let zone = table.get("zone").and_then(|zone| zone.parsed(time::zone));
    let [max_delay, max_future] =
        ["max_delay", "max_future"].map(|name| table.get(name).and_then(Setting::duration));
    let idle_after = table.get("idle_after").and_then(Setting::positive_duration);
    spec.reader.format = format.unwrap_or_default();
    spec.reader.zone = zone.unwrap_or(spec.reader.zone);
    spec.rule.max_delay = max_delay.unwrap_or(spec.rule.max_delay);
    spec.rule.idle_after = idle_after.unwrap_or(spec.rule.idle_after);
    spec.max_future = max_future.unwrap_or(spec.max_future);
    spec.advances_when_idle =
        table.get("advance_when_idle").and_then(Setting::flag).unwrap_or(false);
    spec
}

fn in_year(format: Option<TimeFormat>, year: Setting) -> Option<TimeFormat> {
    let format = format.unwrap_or_default().in_year(year.integer(TimeFormat::YEARS)?);
    format.map_or_else(|problem| year.problem(problem), Some)
}

pub fn read_window(window: &mut Section) -> Option<Windowing> {
    const TYPES: [(&str, &[&str]); 3] = [
        ("tumbling", &["size", "zone", "offset"]),
        ("sliding", &["size", "slide", "zone", "offset"]),
        ("session", &["gap"]),
    ];
    let kind = window.variant("window type", None, &TYPES);
    let [retain, lateness] =
        ["retain", "allowed_lateness"].map(|name| window.get(name).and_then(Setting::duration));
    let zone = window.get("zone").and_then(|zone| zone.parsed(time::zone));
    let offset = window.get("offset").and_then(|offset| offset.parsed(Length::parse_signed));
    let aligned = |(size, slide)| {
        let moved =
            offset.into_iter().try_fold(Aligned::new(size, slide, zone)?, Aligned::moved_by);
        moved.map(Shape::Aligned)
    };
    let mut length = |name| window.require(name, "\"1m\"")?.parsed(Length::parse);
    let shape = match kind? {
        "tumbling" => length("size").map(|size| aligned((size, size)))?,
        "sliding" => length("size").zip(length("slide")).map(aligned)?,
        _ => Ok(Shape::Session { gap: window.require("gap", "\"30m\"")?.duration()? }),
    };
    shape
        .and_then(|shape| Windowing::new(shape, retain, lateness))
        .map_or_else(|problem| window.problem(problem), Some)
}

/// The id, and how long it is remembered.
pub fn read_dedup(dedup: &mut Section) -> (Written, Dedup) {
    let by = dedup.expression("by", "\"event_id\"");
    let within = dedup.get("within").and_then(Setting::positive_duration);
    (by, Dedup::new(within, true))
}
