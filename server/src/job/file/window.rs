//! A state's `window` and `dedup` in a job file.

use super::section::{Section, Setting};
use crate::job::spec::Written;
use crate::time::{self, Aligned, Dedup, Length, Shape, Windowing};

pub fn read(window: &mut Section, has_event_time: bool) -> Option<Windowing> {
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
        .and_then(|shape| Windowing::new(shape, retain, lateness, has_event_time))
        .map_or_else(|problem| window.problem(problem), Some)
}

/// The id, and how long it is remembered.
pub fn read_dedup(dedup: &mut Section, has_event_time: bool) -> (Written, Dedup) {
    let by = dedup.expression("by", "\"event_id\"");
    let within = dedup.get("within").and_then(Setting::positive_duration);
    (by, Dedup::new(within, has_event_time))
}
