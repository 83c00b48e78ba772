//! The parameters that several routes share.

use schemars::{JsonSchema, SchemaGenerator};

use super::Parameter;

impl Parameter {
    pub(super) fn query<T: JsonSchema>(name: &'static str, about: &'static str) -> Self {
        let schema = SchemaGenerator::subschema_for::<T>;
        Self { place: "query", name, about, schema, is_required: false }
    }

    pub(super) fn text(name: &'static str, about: &'static str) -> Self {
        Self::query::<String>(name, about)
    }

    /// One that may be repeated.
    pub(super) fn texts(name: &'static str, about: &'static str) -> Self {
        Self::query::<Vec<String>>(name, about)
    }

    pub(super) fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

/// Those that `path` has.
pub fn in_path(path: &str) -> impl Iterator<Item = Parameter> {
    let known = [
        Parameter::text("job", "The job's name, or its id"),
        Parameter::text("state", "The state's name"),
        Parameter::text("key", "The key, percent-encoded"),
        Parameter::text("file", "The file's name"),
    ];
    let used = known.into_iter().filter(move |it| path.contains(&format!("{{{}}}", it.name)));
    used.map(|it| Parameter { place: "path", ..it.required() })
}

pub fn idempotency_key() -> Parameter {
    let about = "The same request with the same key takes effect once";
    Parameter { place: "header", ..Parameter::text("Idempotency-Key", about) }
}

pub fn of_every_read() -> [Parameter; 10] {
    [
        Parameter::texts("field", "Only these fields of each value. Dots lead inside one"),
        Parameter::text("after", "Waits until this position of the job has been reached"),
        Parameter::query::<bool>("stale", "Accepts a replica that may be behind"),
        Parameter::text(
            "from",
            "Only the windows that start at or after this time. Without an offset it is in their zone",
        ),
        Parameter::text("to", "Only the windows that start before this time"),
        Parameter::query::<u32>(
            "windows",
            "How many of the newest windows: 100, and at most 10,000",
        ),
        Parameter::query::<bool>("merge", "One value, merged over the windows from `from` to `to`"),
        Parameter::text("last", "One value, merged over the windows of a span such as `15m`"),
        Parameter::text("spans", "Several such merges, as in `10m,1h,24h`"),
        Parameter::text("at", "The time that spans end at, or `latest` for the newest event time"),
    ]
}
