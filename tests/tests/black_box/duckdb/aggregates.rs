use fastrand::Rng;
use qstate_tests::{Job, Server, ask_duckdb};
use serde_json::{Value, json};

use super::{agree, assert_covers, cents, object, time_at};

const START: i64 = 1_704_067_200_000;
const HOUR: i64 = 3_600_000;
const KEYS: usize = 6;
const COLUMNS: &str = "k: 'TEXT', t: 'TIMESTAMPTZ', i: 'INT', d: 'DECIMAL(12,2)', f: 'DOUBLE', s: 'TEXT', b: 'BOOLEAN'";

/// Ours, and DuckDB's if that differs. `weight` is what an event has decayed to.
#[rustfmt::skip]
const CALLS: &[(&str, Option<&str>)] = &[
    ("count(*)", None), ("count(s)", None), ("count(distinct s)", None), ("count(*) FILTER (WHERE b)", None),
    ("sum(i)", None), ("sum(d)", None), ("sum(f)", None), ("sum(d) FILTER (WHERE i > 0)", None), ("avg(d)", None), ("avg(i)", None),
    ("min(d)", None), ("max(s)", None), ("max(event_time())", Some("max(t)")), ("stddev(d)", None), ("variance(f)", None),
    ("bool_or(i > 7)", None), ("bool_and(i > -8)", None),
    ("count_by(s)", Some("histogram(s)")),
    ("first(s)", Some("first(s ORDER BY t) FILTER (s NOTNULL)")),
    ("last(d)", Some("last(d ORDER BY t) FILTER (d NOTNULL)")),
    ("last_n(i, 3)", Some("(list(i ORDER BY t) FILTER (i NOTNULL))[-3:]")),
    ("lag(d)", Some("(list(d ORDER BY t) FILTER (d NOTNULL))[-2]")),
    ("lag(s, 3)", Some("(list(s ORDER BY t) FILTER (s NOTNULL))[-4]")),
    ("max_by(s, f)", None), ("min_by(d, f)", None),
    ("max_by(d, i)", Some("first(d ORDER BY i DESC, t) FILTER (d NOTNULL AND i NOTNULL)")),
    ("min_by(s, i)", Some("first(s ORDER BY i, t) FILTER (s NOTNULL AND i NOTNULL)")),
    ("top_k(s, 2)", Some("[{value: it.v, count: -it.n} FOR it IN list_sort([{n: -it.value::INT, v: it.key} FOR it IN map_entries(histogram(s))])[:2]]")),
    ("histogram(i, [-3, 4])", Some("[count(*) FILTER (i < -3), count(*) FILTER (i >= -3 AND i < 4), count(*) FILTER (i >= 4)]")),
    ("decayed_count('1h')", Some("sum(weight)")),
    ("decayed_sum(d, '1h')", Some("sum(d * weight)")),
    ("decayed_avg(d, '1h')", Some("sum(d * weight) / sum(weight) FILTER (d NOTNULL)")),
    ("approx_count_distinct(i)", Some("count(distinct i)")),
    ("round(approx_percentile(i, 0.5))", Some("quantile_disc(i, 0.5)")),
    ("count(*) FILTER (WHERE b) / count(*)", None),
    ("max(d) - min(d)", None),
    ("CASE WHEN count(distinct s) > 2 THEN round(sum(d) * 0.2, 2) END", None),
    ("date_diff('second', min(event_time()), max(event_time()))", Some("date_diff('second', min(t)::TIMESTAMP, max(t)::TIMESTAMP)")),
];

/// The state's name, its window, how it is read, and SQL for each event's `stop`: the end of each of the
/// windows that it is in.
#[rustfmt::skip]
const READS: &[(&str, &str, &str, &str)] = &[
    ("plain", "", "at=2024-01-01T06:00:00Z", "TIMESTAMPTZ '2024-01-01 06:00'"),
    ("tumbling", "type = 'tumbling', size = '20m'", "", "time_bucket(INTERVAL 20 MINUTE, t) + INTERVAL 20 MINUTE"),
    ("merged", "type = 'tumbling', size = '5m'", "merge=true&to=2024-01-01T06:00:00Z", "TIMESTAMPTZ '2024-01-01 06:00'"),
    ("steps", "type = 'tumbling', size = '5m'", "from=2024-01-01&to=2024-01-01T06:00:00Z&step=2h", "time_bucket(INTERVAL 2 HOUR, t) + INTERVAL 2 HOUR"),
    ("sliding", "type = 'sliding', size = '1h', slide = '20m'", "", "time_bucket(INTERVAL 20 MINUTE, t) + to_minutes(unnest([20, 40, 60]))"),
    ("session", "type = 'session', gap = '8m'", "", "(SELECT min(a.t) FROM t a WHERE a.k = t.k AND a.t >= t.t AND NOT EXISTS \
        (FROM t b WHERE b.k = a.k AND b.t > a.t AND b.t < a.t + INTERVAL 8 MINUTE)) + INTERVAL 8 MINUTE"),
];

/// In no order of time, and no two at the same time.
fn events(rng: &mut Rng) -> Vec<String> {
    let mut times =
        Vec::from_iter((0..600).map(|at| START + at * (6 * HOUR / 600) + rng.i64(0..30_000)));
    rng.shuffle(&mut times);
    let event = |time| {
        let fields = [
            ("i", rng.i32(-9..10).to_string()),
            ("d", cents(rng.i64(-50_000..900_000))),
            ("f", format!("{:e}", rng.f64() * 100.0)),
            ("s", json!(rng.choice(["a", "a", "ab", "B", "é", "z"])).to_string()),
            ("b", rng.bool().to_string()),
        ];
        let fields =
            fields.map(|(name, json)| (name, if rng.u8(..6) == 0 { "null".into() } else { json }));
        object(
            fields
                .into_iter()
                .chain([("k", format!("\"k{}\"", rng.usize(..KEYS))), ("t", time_at(time))]),
        )
    };
    times.into_iter().map(event).collect()
}

/// Each key's value, or those of its windows, in order.
fn values(job: &Job, state: &str, parameters: &str) -> Vec<Value> {
    let of_key = |key| match job.entry(state, &format!("k{key}"), parameters).unwrap() {
        entry if entry["windows"].is_array() => Vec::from_iter(
            entry["windows"].as_array().unwrap().iter().map(|it| it["value"].clone()),
        ),
        entry => vec![entry["value"].clone()],
    };
    (0..KEYS).flat_map(of_key).collect()
}

#[test]
fn every_aggregate_agrees_with_duckdb_in_every_kind_of_window() {
    let tested = Vec::from_iter(CALLS.iter().map(|it| it.0));
    assert_covers(&tested, &["aggregate/compile.rs"], "\n    (\"");
    let fields = tested.iter().enumerate().map(|(at, sql)| format!("f{at} = {}", json!(sql)));
    let value = Vec::from_iter(fields).join(", ");
    let state = |(name, window, ..): &(&str, &str, &str, &str)| {
        let window =
            if window.is_empty() { String::new() } else { format!("window = {{ {window} }}") };
        format!("[[state]]\nname = '{name}'\nkey = 'k'\nvalue = {{ {value} }}\n{window}\n")
    };
    let states: String = READS.iter().map(state).collect();
    let mut server =
        Server::with_job(&format!("name = 'j'\npartitions = 2\ntime.field = 't'\n{states}"));
    let (job, events) = (server.job("j"), events(&mut Rng::with_seed(2)));
    // So that some of each value is in the store, and some in memory.
    job.post(events[..400].concat());
    server.stop(qstate_tests::Signal::TERM).success();
    server.start_again();
    job.post(events[400..].concat());

    let calls =
        Vec::from_iter(CALLS.iter().map(|(ours, theirs)| theirs.unwrap_or(ours))).join(", ");
    let query = |(.., stop): &(&str, &str, &str, &str)| {
        let weight = format!("pow(0.5, (epoch_ms(stop) - epoch_ms(t)) / {HOUR})");
        format!(
            "SELECT {calls} FROM (SELECT *, {weight} weight FROM (SELECT *, {stop} AS stop FROM t)) GROUP BY k, stop ORDER BY k, stop"
        )
    };
    let answers = ask_duckdb(&events.concat(), COLUMNS, &Vec::from_iter(READS.iter().map(query)));
    let mut wrong = Vec::new();
    for ((state, _, parameters, _), theirs) in READS.iter().zip(answers) {
        let ours = values(&job, state, parameters);
        assert_eq!(ours.len(), theirs.len(), "the windows of {state}");
        for (at, sql) in tested.iter().enumerate() {
            let mut pairs = ours
                .iter()
                .zip(&theirs)
                .map(|(ours, theirs)| (&ours[format!("f{at}")], &theirs[at]));
            let differing = pairs.find(|(ours, theirs)| !agree(ours, theirs));
            wrong.extend(
                differing.map(|(ours, theirs)| format!("{state}: {sql} is {ours}, not {theirs}")),
            );
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
