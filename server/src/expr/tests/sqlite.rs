//! Each expression is written twice: for a job, and for SQLite with every difference that is meant
//! spelt out. The two must give the same value, of the same type.

use Kind::{Condition as C, Number as N, Text as T};
use fastrand::Rng;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value;

use super::{Compiled, is_word_in_sqlite, number_in_sqlite};
use crate::expr::Datum;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Text,
    Condition,
}

/// What it gives, what it takes, how a job writes it, and how SQLite does if that differs.
type Form = (Kind, &'static [Kind], &'static str, Option<&'static str>);

#[rustfmt::skip]
const FORMS: &[Form] = &[
    (N, &[N, N], "$0 + $1", None),
    (N, &[N, N], "$0 - $1", None),
    (N, &[N, N], "$0 * $1", None),
    (N, &[N, N], "$0 / $1", Some("CAST($0 AS REAL) / $1")),
    (N, &[N, N], "$0 % $1", Some("iif(typeof($0) = 'real' OR typeof($1) = 'real', fmod($0, $1), $0 % $1)")),
    (N, &[N, N, N], "$0 - $1 * $2", None),
    (N, &[N, N, N], "$0 - $1 - $2", None),
    (N, &[N], "- $0", None),
    (N, &[N], "+ $0", None),
    (N, &[N], "abs($0)", None),
    (N, &[N], "round($0)", Some("iif(typeof($0) = 'integer', $0, round($0))")),
    (N, &[N], "round($0, 1)", Some("iif(typeof($0) = 'integer', $0, round($0, 1))")),
    (N, &[N], "round($0, 2)", Some("iif(typeof($0) = 'integer', $0, round($0, 2))")),
    (N, &[N], "CAST($0 AS INTEGER)", None),
    (N, &[N], "CAST($0 AS REAL)", None),
    (N, &[T], "length($0)", None),
    (N, &[N, N], "coalesce($0 + 0, $1 + 0)", None),
    (N, &[C, N, N], "CASE WHEN $0 THEN $1 + 0 ELSE $2 + 0 END", None),
    (T, &[T, T], "$0 || $1", None),
    (T, &[N], "CAST(CAST($0 AS INTEGER) AS TEXT)", None),
    (T, &[C], "CAST($0 AS TEXT)", Some("CASE $0 WHEN 1 THEN 'true' WHEN 0 THEN 'false' END")),
    (T, &[T], "$0 || real", None),
    (T, &[T], "lower($0)", Some("replace(lower($0), 'É', 'é')")),
    (T, &[T], "upper($0)", Some("replace(upper($0), 'é', 'É')")),
    (T, &[T], "trim($0)", None),
    (T, &[T, T], "trim($0, $1)", None),
    (T, &[T], "substr($0, small)", None),
    (T, &[T, N], "substr($0, small, $1 % 4)", Some("substr($0, small, fmod($1, 4))")),
    (T, &[T, T, T], "coalesce($0, $1, $2)", None),
    (T, &[C, T, C, T], "CASE WHEN $0 THEN $1 WHEN $2 THEN $3 END", None),
    (T, &[N, N, T, T], "CASE $0 + 0 WHEN $1 THEN $2 ELSE $3 END", None),
    (C, &[N, N], "$0 + 0 = $1", None),
    (C, &[N, N], "$0 <> $1 + 0", None),
    (C, &[N, N], "$0 + 0 < $1", None),
    (C, &[N, N], "$0 <= $1 + 0", None),
    (C, &[N, N], "$0 + 0 > $1", None),
    (C, &[N, N], "$0 >= $1 + 0", None),
    (C, &[T, T], "$0 = $1", None),
    (C, &[T, T], "$0 != $1", None),
    (C, &[T, T], "$0 < $1", Some("ordered($0, $1) < ordered($1, $0)")),
    (C, &[T, T], "$0 >= $1", Some("ordered($0, $1) >= ordered($1, $0)")),
    (C, &[C, C], "$0 = $1", None),
    (C, &[C, C], "$0 AND $1", None),
    (C, &[C, C], "$0 OR $1", None),
    (C, &[C, C, C], "$0 OR NOT $1 AND $2", None),
    (C, &[C], "NOT $0", None),
    (C, &[N], "NOT $0", None),
    (C, &[N], "CAST($0 AS BOOLEAN)", Some("$0 <> 0")),
    (C, &[N], "$0 + 0 IS NULL", None),
    (C, &[T], "$0 IS NOT NULL", None),
    (C, &[N, N, N], "$0 + 0 IN ($1, $2, 2)", None),
    (C, &[T, T, T], "$0 NOT IN ($1, $2)", None),
    (C, &[N, N, N], "$0 + 0 BETWEEN $1 AND $2", None),
    (C, &[T, T, T], "$0 NOT BETWEEN $1 AND $2", Some("ordered($0, $1) < ordered($1, $0) OR ordered($0, $2) > ordered($2, $0)")),
    (C, &[T, T], "$0 LIKE $1", None),
    (C, &[T, T], "$0 NOT LIKE '%' || $1", None),
    (C, &[T, T], "$0 LIKE $1 ESCAPE '!'", None),
    (C, &[T, T], "$0 ILIKE $1", Some("replace(lower($0), 'É', 'é') LIKE replace(lower($1), 'É', 'é')")),
];

/// SQLite has no decimals, so these have none. Those are compared with DuckDB's.
const NUMERALS: [&str; 9] = ["7", "-3", "007", " 12 ", "25e-1", "-25e-2", "1e1", "+4", "NA"];

fn sqlite() -> Connection {
    let sqlite = Connection::open_in_memory().unwrap();
    sqlite.pragma_update(None, "case_sensitive_like", true).unwrap();
    // SQLite's own `mod` is left out of the bundled build.
    let fmod = |call: &mut rusqlite::functions::Context| {
        let operands = call.get::<Option<f64>>(0)?.zip(call.get::<Option<f64>>(1)?);
        Ok(operands.map(|(left, right)| left % right))
    };
    sqlite.create_scalar_function("fmod", 2, FunctionFlags::SQLITE_UTF8, fmod).unwrap();
    // The first of two texts as it is ordered against the second: as a number if both spell one.
    let ordered = |call: &mut rusqlite::functions::Context| {
        let texts = call.get::<Option<String>>(0)?.zip(call.get::<Option<String>>(1)?);
        let Some((text, other)) = texts else { return Ok(Value::Null) };
        let [number, other] = [&text, &other]
            .map(|text| Datum::Text(text).to_number().ok().filter(|_| !text.is_empty()));
        Ok(match (number, other) {
            (Some(Some(number)), Some(Some(_))) => Value::Real(number.to_float()),
            (Some(Some(_)), Some(None)) | (Some(None), Some(Some(_))) => Value::Null,
            _ => Value::Text(text),
        })
    };
    sqlite.create_scalar_function("ordered", 2, FunctionFlags::SQLITE_UTF8, ordered).unwrap();
    sqlite
}

fn fill(template: &str, operands: &[String]) -> String {
    let put = |text: String, (index, operand): (usize, &String)| {
        text.replace(&format!("${index}"), operand)
    };
    format!("({})", operands.iter().enumerate().fold(template.to_owned(), put))
}

/// The job's spelling and SQLite's.
fn expression(form: &Form, depth: u32, rng: &mut Rng) -> (String, String) {
    let (_, takes, ours, theirs) = form;
    let operands: (Vec<_>, Vec<_>) = takes.iter().map(|kind| operand(*kind, depth, rng)).unzip();
    (fill(ours, &operands.0), fill(theirs.unwrap_or(ours), &operands.1))
}

fn operand(kind: Kind, depth: u32, rng: &mut Rng) -> (String, String) {
    if depth > 0 && rng.bool() {
        let forms: Vec<_> = FORMS.iter().filter(|form| form.0 == kind).collect();
        return expression(rng.choice(forms).unwrap(), depth - 1, rng);
    }
    let leaf = match (kind, rng.u8(..8)) {
        (N, 0) => return ("numeral".to_owned(), number_in_sqlite("numeral")),
        (N, 1) => format!("({})", rng.i8(-3..=3)),
        (N, 2) => format!("({:e})", real(rng)),
        (N, _) => rng.choice(["whole", "small", "real"]).unwrap().to_owned(),
        (T, 0..3) => format!("'{}'", word(rng).replace('\'', "''")),
        (T, _) => rng.choice(["word", "other", "numeral"]).unwrap().to_owned(),
        (C, _) => rng.choice(["true", "false", "(small > 0)", "(real < 1)"]).unwrap().to_owned(),
    };
    (leaf.clone(), leaf)
}

fn real(rng: &mut Rng) -> f64 {
    f64::from(rng.i32(-3000..3000)) / rng.choice([8.0, 100.0, 1000.0]).unwrap()
}

fn word(rng: &mut Rng) -> String {
    let letters: Vec<_> = "aaaAbéÉ%%_! .'\n".chars().collect();
    (0..rng.usize(..5)).map(|_| rng.choice(&letters).unwrap()).collect()
}

fn row(rng: &mut Rng) -> [(&'static str, Value); 6] {
    let row = [
        ("whole", Value::Integer(rng.i64(-50..50))),
        ("small", Value::Integer(rng.i64(-4..5))),
        ("real", Value::Real(real(rng))),
        ("numeral", Value::Text(rng.choice(NUMERALS).unwrap().to_owned())),
        ("word", Value::Text(word(rng))),
        ("other", Value::Text(word(rng))),
    ];
    row.map(|(name, value)| (name, if rng.u8(..12) == 0 { Value::Null } else { value }))
}

/// `datum` as SQLite holds it, where a condition is 1 or 0.
fn value(datum: Datum, kind: Kind) -> Value {
    match (datum, kind) {
        (Datum::Null, _) => Value::Null,
        (Datum::Bool(truth), C) => Value::Integer(truth.into()),
        (Datum::Int(int), N) => Value::Integer(int),
        (Datum::Float(float), N) => Value::Real(float),
        (Datum::Text(text), T) => Value::Text(text.to_owned()),
        _ => panic!("{datum:?} is no {kind:?}"),
    }
}

#[test]
fn generated_expressions_agree_with_sqlite() {
    let (sqlite, mut rng) = (sqlite(), Rng::with_seed(1));
    let rows: Vec<_> = (0..40).map(|_| row(&mut rng)).collect();
    sqlite.execute("CREATE TABLE t (whole, small, real, numeral, word, other)", []).unwrap();
    for row in &rows {
        let values = row.each_ref().map(|(_, value)| value);
        sqlite.execute("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?)", values).unwrap();
    }
    for form in FORMS {
        let mut results = Vec::new();
        for attempt in 0..40 {
            let (ours, theirs) = expression(form, attempt % 3, &mut rng);
            let compiled = Compiled::new(&ours);
            let mut query = sqlite.prepare(&format!("SELECT {theirs} FROM t")).unwrap();
            let answers = query.query_map([], |answer| answer.get::<_, Value>(0)).unwrap();
            for (row, answer) in rows.iter().zip(answers) {
                let result = compiled.eval(row, |datum| value(datum, form.0));
                assert_eq!(result, Ok(answer.unwrap()), "{ours} on {row:?}");
                results.extend(result);
            }
        }
        let cases = results.len();
        results.retain(|result| *result != Value::Null);
        assert!(results.len() * 2 > cases, "{} is mostly NULL", form.2);
        assert!(results.iter().any(|result| *result != results[0]), "{} never varies", form.2);
    }
}

#[test]
fn words_and_overflow_are_rejects_where_sqlite_makes_do() {
    const OVERFLOWS: &str = "abs($r + 0.0) = 1e999 OR typeof($r) = 'real' AND typeof($0) || typeof($1) = 'integerinteger'";
    // The job's spelling, SQLite's, and when it is a reject. `$r` is the result, and `$w` whether an
    // operand is a word.
    let forms = [
        ("a + b", "$0 + $1", format!("$w OR {OVERFLOWS}")),
        ("a - b", "$0 - $1", format!("$w OR {OVERFLOWS}")),
        ("a * b", "$0 * $1", format!("$w OR {OVERFLOWS}")),
        ("a / b", "CAST($0 AS REAL) / $1", "$w OR abs($r) = 1e999".to_owned()),
        ("a = b", "iif($w, a = b, $0 = $1)", "false".to_owned()),
        ("a <> b", "iif($w, a <> b, $0 <> $1)", "false".to_owned()),
        ("a < b", "$0 < $1", "$w AND b NOTNULL".to_owned()),
        ("a >= b", "$0 >= $1", "$w AND b NOTNULL".to_owned()),
    ];
    let integers = [0, 1, -1, 3, 1 << 32, (1 << 53) + 1, i64::MAX, i64::MIN].map(Value::Integer);
    let floats = [0.0, -2.5, 1e-300, 1e300, 2f64.powi(53), 2f64.powi(63)].map(Value::Real);
    let numbers = [&integers[..], &floats, &[Value::Null]].concat();
    let texts = ["", "-", "N/A", "NULL", "abc", "12abc", "inf", "NaN", "0x10"];
    let texts = NUMERALS.iter().chain(&texts).map(|text| Value::Text((*text).to_owned()));
    let anything: Vec<_> = numbers.iter().cloned().chain(texts).collect();

    let (sqlite, mut rejects) = (sqlite(), 0);
    for (ours, theirs, is_reject) in forms {
        let query = format!("{is_reject}, $r").replace("$r", &format!("({theirs})"));
        let query = query.replace("$w", &is_word_in_sqlite("a"));
        let query = query.replace("$0", &number_in_sqlite("a")).replace("$1", "b");
        let query = format!("SELECT {query} FROM (SELECT ? AS a, ? AS b)");
        let (mut query, compiled) = (sqlite.prepare(&query).unwrap(), Compiled::new(ours));
        let kind = if ours.contains(['=', '<', '>']) { C } else { N };
        for (a, b) in anything.iter().flat_map(|a| numbers.iter().map(move |b| (a, b))) {
            let (is_reject, answer): (Option<bool>, Value) =
                query.query_row([a, b], |answer| answer.try_into()).unwrap();
            let row = [("a", a.clone()), ("b", b.clone())];
            let result = compiled.eval(&row, |datum| value(datum, kind)).ok();
            assert_eq!(result, (is_reject != Some(true)).then_some(answer), "{ours} on {row:?}");
            rejects += usize::from(result.is_none());
        }
    }
    assert!(rejects > 100);
}
