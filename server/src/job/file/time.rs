//! The `[time]` table of a job file.

use super::section::{Section, Setting};
use crate::job::spec::TimeSpec;
use crate::time::{self, TimeFormat};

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
    spec
}

fn in_year(format: Option<TimeFormat>, year: Setting) -> Option<TimeFormat> {
    let format = format.unwrap_or_default().in_year(year.integer(TimeFormat::YEARS)?);
    format.map_or_else(|problem| year.problem(problem), Some)
}
