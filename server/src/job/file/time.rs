//! The `[time]` table of a job file.

use super::section::{Section, Setting};
use crate::job::spec::TimeSpec;
use crate::time::{self, TimeFormat, TimeReader, WatermarkRule};

pub fn read(table: &mut Section) -> TimeSpec {
    let default = TimeSpec::new(table.expression("field", "\"timestamp\""));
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
    TimeSpec {
        reader: TimeReader {
            format: format.unwrap_or_default(),
            zone: zone.unwrap_or(default.reader.zone),
        },
        rule: WatermarkRule {
            max_delay: max_delay.unwrap_or(default.rule.max_delay),
            idle_after: idle_after.unwrap_or(default.rule.idle_after),
        },
        max_future: max_future.unwrap_or(default.max_future),
        ..default
    }
}

fn in_year(format: Option<TimeFormat>, year: Setting) -> Option<TimeFormat> {
    let format = format.unwrap_or_default().in_year(year.integer(TimeFormat::YEARS)?);
    format.map_or_else(|problem| year.problem(problem), Some)
}
