//! Every aggregate against SQLite, and merged from parts against folded whole.

use std::collections::BTreeMap;

use bumpalo::Bump;
use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::types::Value;
use serde_json::Value as Json;

use super::{Accumulator, Aggregates, Collections, CompiledField, Function};
use crate::binary::Reader;
use crate::expr::tests::{is_word_in_sqlite, number_in_sqlite, slots};
use crate::expr::{Compiler, Fields, Scope};
use crate::time::Millis;

/// What float arithmetic in another order may change.
const ROUNDING: f64 = 1e-9;

/// A call, a query for its JSON over the rows `r` that pass the filter, and the error allowed.
#[rustfmt::skip]
const CALLS: &[(&str, &str, f64)] = &[
    ("count(*)", "SELECT count(*) FROM r", 0.0),
    ("count(word)", "SELECT count(word) FROM r", 0.0),
    ("count(distinct word)", "SELECT count(DISTINCT word) FROM r", 0.0),
    ("count(distinct real)", "SELECT count(DISTINCT real) FROM r", 0.0),
    ("count_by(word)", "SELECT nullif(json_group_object(word, n), '{}') FROM (SELECT word, count(*) n FROM r WHERE word NOTNULL GROUP BY word)", 0.0),
    ("sum(whole)", "SELECT sum(whole) FROM r", 0.0),
    ("sum(real)", "SELECT sum(real) FROM r", ROUNDING),
    ("sum(numeral)", "SELECT sum(number) FROM r", ROUNDING),
    ("avg(whole)", "SELECT avg(whole) FROM r", ROUNDING),
    ("avg(numeral)", "SELECT avg(number) FROM r", ROUNDING),
    ("min(real)", "SELECT min(real) FROM r", 0.0),
    ("max(whole)", "SELECT max(whole) FROM r", 0.0),
    ("max(numeral)", "SELECT max(number) FROM r", 0.0),
    ("min(word)", "SELECT min(number_or_word) FROM r", 0.0),
    ("max(word)", "SELECT max(number_or_word) FROM r", 0.0),
    ("stddev(real + 1e6)", "SELECT sqrt(sum((real - mean) * (real - mean)) / (count(real) - 1)) FROM r, (SELECT avg(real) mean FROM r)", 1e-6),
    ("first(word)", "SELECT word FROM r WHERE word NOTNULL ORDER BY time, arrival", 0.0),
    ("last(real)", "SELECT real FROM r WHERE real NOTNULL ORDER BY time DESC, arrival DESC", 0.0),
    ("last_n(whole, 3)", "SELECT nullif(json_group_array(whole ORDER BY time, arrival), '[]') FROM (SELECT * FROM r WHERE whole NOTNULL ORDER BY time DESC, arrival DESC LIMIT 3)", 0.0),
    ("first(word RESPECT NULLS)", "SELECT word FROM r ORDER BY time, arrival", 0.0),
    ("last(word RESPECT NULLS)", "SELECT word FROM r ORDER BY time DESC, arrival DESC", 0.0),
    ("approx_count_distinct(word)", "SELECT count(DISTINCT word) FROM r", 0.0),
    ("approx_count_distinct(whole)", "SELECT count(DISTINCT whole) FROM r", 0.025),
    ("approx_percentile(real, 0)", "SELECT min(real) FROM r", 0.005),
    ("approx_percentile(real, 0.5)", "SELECT min(real) FROM (SELECT real, cume_dist() OVER (ORDER BY real) share FROM r WHERE real NOTNULL) WHERE share >= 0.5", 0.005),
    ("approx_percentile(whole, 0.99)", "SELECT min(whole) FROM (SELECT whole, cume_dist() OVER (ORDER BY whole) share FROM r WHERE whole NOTNULL) WHERE share >= 0.99", 0.005),
    ("approx_percentile(real, 1)", "SELECT max(real) FROM r", 0.005),
];
/// These are compared with DuckDB's by the black-box tests, and here only with themselves.
#[rustfmt::skip]
const OTHER_CALLS: &[(&str, f64)] = &[
    ("variance(real)", 1e-6), ("bool_or(real > 80)", 0.0), ("bool_and(real < 80)", 0.0), ("lag(word)", 0.0), ("lag(whole, 4)", 0.0),
    ("max_by(whole, numeral)", 0.0), ("min_by(word, real)", 0.0), ("histogram(real, [-10, 0.5, 30])", 0.0), ("sum(CAST(real AS decimal(9, 2)))", 0.0),
    ("decayed_count('2ms')", ROUNDING), ("decayed_sum(real, '2ms')", ROUNDING), ("decayed_avg(real, '1ms')", ROUNDING),
];

fn all_calls() -> impl Iterator<Item = (&'static str, f64)> {
    CALLS.iter().map(|(text, _, error)| (*text, *error)).chain(OTHER_CALLS.iter().copied())
}

const FILTERS: [Option<&str>; 2] = [None, Some("real > -20 OR word LIKE 'a%'")];

type Event = (Millis, [(&'static str, Value); 4]);

/// Tables of every small size, and one that outgrows the exact phase of a sketch.
fn tables(rng: &mut Rng) -> Vec<Vec<Event>> {
    let text =
        |choices: &[&str], rng: &mut Rng| Value::Text(rng.choice(choices).unwrap().to_string());
    let mut event = || {
        let row = [
            ("whole", Value::Integer(rng.i64(-(1 << 48)..1 << 50))),
            ("real", Value::Real(f64::from(rng.i32(-9000..9000)) / 100.0)),
            ("numeral", text(&["7", "-3", "007", "10", "2.5", "NA", "-"], rng)),
            ("word", text(&["a", "ab", "B", "é", "9", "10", "1.5", "NA", "192.168.100.200"], rng)),
        ];
        let or_null = |(name, value)| (name, if rng.u8(..6) == 0 { Value::Null } else { value });
        let row = row.map(or_null);
        (rng.i64(-3..3), row)
    };
    (0..30).chain([4000]).map(|length| (0..length).map(|_| event()).collect()).collect()
}

/// The elements of one collection, with their counts.
#[derive(Debug, Clone, Default)]
struct Elements(BTreeMap<String, u64>);

impl Collections for Elements {
    fn add(&mut self, accumulator: &mut Accumulator, element: &str, times: u64, _: bool) {
        assert!(matches!(accumulator, Accumulator::Empty | Accumulator::Collection { .. }));
        *self.0.entry(element.into()).or_default() += times;
        *accumulator = Accumulator::Collection { id: 0, len: self.0.len() as u64, hint: 0 };
    }

    fn set(&mut self, _: &mut Accumulator, _: &str, _: Option<Box<[u8]>>) {
        unreachable!("these lists are too short to be spilled");
    }
}

/// The row of one aggregate, and the elements that are kept apart from it.
#[derive(Debug, Clone, Default)]
struct Folded {
    row: [Accumulator; 1],
    elements: Elements,
}

struct Call {
    text: String,
    aggregates: Aggregates,
    fields: Fields,
}

impl Call {
    fn new(call: &str, filter: Option<&str>) -> Self {
        let text = filter.map_or(call.to_owned(), |it| format!("{call} FILTER (WHERE {it})"));
        let mut compiler = Compiler::default();
        let aggregates =
            Aggregates::of(vec![CompiledField::compile(&text, &mut compiler).unwrap()], None);
        Self { text, aggregates, fields: compiler.finish() }
    }

    fn fold(&self, start: Folded, events: &[Event]) -> Result<Folded, String> {
        let (Folded { mut row, mut elements }, arena) = (start, Bump::new());
        for (time, event) in events {
            let (slots, mut inputs) = (slots(&self.fields, event), Vec::new());
            let scope = Scope { slots: &slots, arena: &arena };
            self.aggregates.write_inputs(scope, &mut inputs).map_err(|fault| fault.to_string())?;
            if let Some(fault) = self.aggregates.refusal(&row, &inputs).unwrap() {
                return Err(fault.to_string());
            }
            self.aggregates.add(&mut row, &inputs, *time, &mut elements).unwrap();
        }
        Ok(Folded { row, elements })
    }

    fn merge(&self, into: &mut Folded, later: Folded) {
        if self.aggregates.collections() == 0 {
            return self.aggregates.merge(&mut into.row, &later.row).unwrap();
        }
        for (element, times) in later.elements.0 {
            into.elements.add(&mut into.row[0], &element, times, false);
        }
    }

    fn value(&self, Folded { row, elements }: Folded) -> Json {
        if self.aggregates.function(0) == Function::CountBy && !elements.0.is_empty() {
            return elements.0.into_iter().collect();
        }
        let mut json = Vec::new();
        self.aggregates.write_json(&row, 10, &mut json).unwrap();
        serde_json::from_slice(&json).unwrap()
    }

    fn assert_close(&self, got: &Json, expected: &Json, error: f64) {
        let is_close = match (got.as_f64(), expected.as_f64()) {
            (Some(got), Some(expected)) if error > 0.0 => {
                (got - expected).abs() <= expected.abs() * (error + ROUNDING) + ROUNDING
            }
            _ => got == expected,
        };
        assert!(is_close, "{} is {got}, and should be {expected}", self.text);
    }
}

/// As it comes back from the store.
fn stored(folded: Folded) -> Folded {
    let mut bytes = Vec::new();
    folded.row[0].encode(&mut bytes);
    Folded { row: [Accumulator::decode(&mut Reader::new(&bytes)).unwrap()], ..folded }
}

fn sqlite(events: &[Event]) -> Connection {
    let sqlite = Connection::open_in_memory().unwrap();
    let sqrt =
        |call: &mut rusqlite::functions::Context| Ok(call.get::<Option<f64>>(0)?.map(f64::sqrt));
    sqlite.create_scalar_function("sqrt", 1, Default::default(), sqrt).unwrap();
    let [number, spelt] = ["numeral", "word"].map(number_in_sqlite);
    let is_word = is_word_in_sqlite("word");
    let table = format!(
        "CREATE TABLE t (arrival INTEGER PRIMARY KEY, time, whole, real, numeral, word,
         number AS {number}, number_or_word AS (iif({is_word}, word, {spelt})))"
    );
    sqlite.execute(&table, []).unwrap();
    for (time, row) in events {
        let [whole, real, numeral, word] = row.each_ref().map(|(_, value)| value);
        let mut insert =
            sqlite.prepare_cached("INSERT INTO t VALUES (NULL, ?, ?, ?, ?, ?)").unwrap();
        insert.execute((time, whole, real, numeral, word)).unwrap();
    }
    sqlite
}

#[test]
fn aggregates_agree_with_sqlite() {
    let (mut cases, mut nulls) = (0, 0);
    for events in tables(&mut Rng::with_seed(1)) {
        let sqlite = sqlite(&events);
        for ((call, query, error), filter) in CALLS.iter().flat_map(|it| FILTERS.map(|by| (it, by)))
        {
            let passed = filter.unwrap_or("true");
            let query = format!("WITH r AS (SELECT * FROM t WHERE {passed}) SELECT ({query})");
            let expected = match sqlite.query_row(&query, [], |answer| answer.get(0)).unwrap() {
                Value::Integer(int) => int.into(),
                Value::Real(float) => float.into(),
                Value::Text(json) if query.contains("json") => json.parse().unwrap(),
                Value::Text(text) => text.into(),
                _ => Json::Null,
            };
            let call = Call::new(call, filter);
            let got = call.value(call.fold(Folded::default(), &events).unwrap());
            call.assert_close(&got, &expected, *error);
            (cases, nulls) = (cases + 1, nulls + usize::from(got.is_null()));
        }
    }
    assert!(nulls * 5 < cases, "{nulls} of {cases} are NULL");
}

#[test]
fn merging_parts_or_going_on_from_the_store_equals_folding_the_whole() {
    let mut rng = Rng::with_seed(2);
    for events in tables(&mut rng) {
        for (text, error) in all_calls() {
            let call = Call::new(text, rng.choice(FILTERS).unwrap());
            let whole = call.value(call.fold(Folded::default(), &events).unwrap());
            let mut cuts: Vec<_> =
                (0..rng.usize(1..5)).map(|_| rng.usize(..=events.len())).collect();
            cuts.extend([0, events.len()]);
            cuts.sort_unstable();
            let (mut merged, mut resumed) = (Folded::default(), Folded::default());
            for part in cuts.windows(2).map(|ends| &events[ends[0]..ends[1]]) {
                let folded = call.fold(Folded::default(), part).unwrap();
                let folded = if rng.bool() { stored(folded) } else { folded };
                call.merge(&mut merged, folded);
                resumed = stored(call.fold(resumed, part).unwrap());
            }
            // A sketch merges without loss, so only rounding may differ.
            let error = if text.starts_with("approx") { 0.0 } else { error };
            for got in [merged.clone(), stored(merged), resumed] {
                call.assert_close(&call.value(got), &whole, error);
            }
        }
    }
}

#[test]
fn the_order_of_arrival_matters_only_among_events_of_one_time_to_those_that_keep_inputs() {
    let mut rng = Rng::with_seed(3);
    for events in tables(&mut rng) {
        for (text, error) in all_calls() {
            let (call, mut reordered) = (Call::new(text, None), events.clone());
            match call.aggregates.function(0).traits().keeps_inputs {
                true => reordered.sort_by_key(|(time, _)| -time),
                false => rng.shuffle(&mut reordered),
            }
            let [one, other] = [&events, &reordered]
                .map(|it| call.value(call.fold(Folded::default(), it).unwrap()));
            call.assert_close(&one, &other, if text.starts_with("approx") { 0.0 } else { error });
        }
    }
}

#[test]
fn a_word_or_an_overflow_is_a_reject() {
    let cases = [
        (
            "sum(whole)",
            Value::Integer(i64::MAX),
            "sum(whole): '9223372036854775807' would overflow it",
        ),
        ("sum(whole)", Value::Real(f64::MAX), "would overflow it"),
        ("avg(whole)", Value::Real(f64::MAX), "would overflow it"),
        ("stddev(whole)", Value::Text("abc".to_owned()), "stddev(whole): 'abc' is not a number"),
    ];
    for (call, value, expected) in cases {
        let event = (0, ["whole"; 4].map(|name| (name, value.clone())));
        let reason =
            Call::new(call, None).fold(Folded::default(), &[event.clone(), event]).unwrap_err();
        assert!(reason.contains(expected), "{reason}");
    }
}

#[test]
fn what_does_not_compile_says_how_to_call_it() {
    let cases = [
        ("cuont(*)", "unknown aggregate 'cuont'; did you mean 'count'?"),
        ("sum(a) / b", "'b' must be inside an aggregate, such as last(b)"),
        ("1 + 1", "has no aggregate"),
        ("rond(avg(a))", "unknown function 'rond'; did you mean 'round'?"),
        ("sum(event_time())", "sum takes a number, and is given a time"),
        ("histogram(a, [10, 10])", "numbers that rise"),
        ("histogram(a, [b])", "numbers that rise"),
        ("decayed_count('0s')", "a half-life that is more than zero"),
        ("decayed_count(a, '1h')", "decayed_count('1h')"),
        ("top_k(a, 0)", "with k from 1 to 1000"),
        ("max_by(a)", "max_by(x, by)"),
        ("sum(*)", "is not how sum is called: sum(x)"),
        ("sum(distinct a)", "is not how sum is called"),
        ("last_n(a, 10001)", "with n from 1 to 10000"),
        ("approx_percentile(a, 99)", "with a fraction from 0 to 1"),
        ("sum(a) RESPECT NULLS", "is for first, last, last_n"),
        ("sum(count(a))", "'count' is an aggregate"),
        ("sum(stddev(a))", "'stddev' is an aggregate"),
    ];
    for (text, expected) in cases {
        let error = CompiledField::compile(text, &mut Compiler::default()).err().unwrap();
        assert!(error.0.contains(expected), "{text}: {error}");
    }
}
