//! Functions, aggregates and a whole job, against DuckDB on the same generated rows.

mod aggregates;
mod fraud;
mod functions;

use std::fs;

use jiff::Timestamp;
use qstate_tests::repository;
use serde_json::Value;

/// Numbers may differ by what float arithmetic in another order changes, and times in their spelling.
pub fn agree(ours: &Value, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Value::Number(ours), Value::Number(theirs)) => {
            let [ours, theirs] = [ours, theirs].map(|it| it.as_f64().unwrap());
            ours == theirs
                || theirs.fract() != 0.0 && (ours - theirs).abs() <= 1e-11 * theirs.abs().max(1.0)
        }
        (Value::String(ours), Value::String(theirs)) => {
            let [one, other] = [ours, theirs].map(|it| it.parse::<Timestamp>().ok());
            ours == theirs || one.is_some() && one == other
        }
        (Value::Array(ours), Value::Array(theirs)) => {
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| agree(a, b))
        }
        (Value::Object(ours), Value::Object(theirs)) => {
            let has = |(name, value)| theirs.get::<String>(name).is_some_and(|it| agree(value, it));
            ours.len() == theirs.len() && ours.iter().all(has)
        }
        _ => ours == theirs,
    }
}

/// A number of hundredths, with its two places.
fn cents(cents: i64) -> String {
    format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
}

fn time_at(epoch_ms: i64) -> String {
    format!("\"{}\"", Timestamp::from_millisecond(epoch_ms).unwrap())
}

/// A line of JSON, of values that are already spelt.
fn object(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let fields = fields.into_iter().map(|(name, json)| format!("\"{name}\":{json}"));
    format!("{{{}}}\n", Vec::from_iter(fields).join(","))
}

/// Asserts that `tested` calls every name that follows `marker` in some of the server's files.
fn assert_covers(tested: &[&str], files: &[&str], marker: &str) {
    let read = |file| fs::read_to_string(repository().join("server/src").join(file)).unwrap();
    let source: String = files.iter().map(read).collect();
    let names =
        Vec::from_iter(source.split(marker).skip(1).map(|it| it.split('"').next().unwrap()));
    assert!(names.len() > 15, "{names:?}");
    // No call spells these: they make a list, and a key of several parts.
    for name in names.into_iter().filter(|it| !["[]", "key"].contains(it)) {
        let is_operator = !name.starts_with(char::is_lowercase);
        let spelt = if is_operator { name.to_owned() } else { format!("{name}(") };
        assert!(tested.iter().any(|it| it.contains(&spelt)), "{name} is not compared with DuckDB");
    }
}
