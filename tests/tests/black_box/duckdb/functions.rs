use fastrand::Rng;
use qstate_tests::{Trial, ask_duckdb};
use serde_json::{Value, json};

use super::{agree, assert_covers, cents, object, time_at};

const ROWS: usize = 300;
const COLUMNS: &str = "id: 'INT', i: 'BIGINT', n: 'INT', p: 'INT', d: 'DECIMAL(12,2)', e: 'DECIMAL(12,2)', \
    f: 'DOUBLE', s: 'TEXT', u: 'TEXT', b: 'BOOLEAN', t: 'TIMESTAMPTZ', v: 'TIMESTAMPTZ', l: 'INT[]', j: 'TEXT'";

/// These are spelt alike in both.
#[rustfmt::skip]
const ALIKE: &[&str] = &[
    "nullif(n, p)", "nullif(s, u)", "ifnull(i, p)", "coalesce(s, u, 'x')", "if(b, s, u)", "if(i > 0, d, e)",
    "greatest(i, n, p)", "least(d, e)", "greatest(s, u)", "least(s, u)", "least(CAST(t AS timestamptz), CAST(v AS timestamptz))",
    "b IS TRUE", "b IS NOT TRUE", "(i > 0) IS NOT FALSE", "(i > 0) IS FALSE", "n IS DISTINCT FROM p", "s IS NOT DISTINCT FROM u",

    "d + e", "d - e * 3", "d * e", "d * 1.075", "d / p", "d % 0.07", "-d", "d + f", "d + 0.1 + 0.2 = d + 0.3 AND b", "d < e", "d > i",
    "abs(d)", "round(d)", "round(d, 1)", "round(d * e, 3)", "round(d, -1)", "round(f, 2)",
    "floor(d)", "floor(f)", "ceil(d)", "ceil(f)", "ceil(i)", "sign(d)", "sign(n)", "sign(f)",
    "sqrt(abs(d))", "pow(p, n)", "pow(abs(f), 0.3)", "exp(f / 100)", "ln(abs(d) + 1)", "log10(p)",
    "CAST(d * e AS decimal(20, 1))", "CAST(i AS decimal(6, 2))", "TRY_CAST(d AS decimal(4, 1))", "CAST(d * 100 AS integer)", "CAST(d AS double)",

    "concat(s, i, u)", "concat_ws('-', s, u, n)", "s || u", "lower(s)", "upper(s)", "length(s)", "len(s)",
    "substring(s, p)", "substring(s, p, 2)", "substring(s FROM p FOR 2)", "substring(s, n, p)", "substr(s, p, 3)", "split_part(s, 'a', p)",
    "replace(s, 'a', u)", "replace(s, u, '!')", "left(s, n)", "right(s, n)", "lpad(s, p + 2, 'xé')", "rpad(s, p + 2, 'xy')",
    "trim(s)", "ltrim(s)", "rtrim(s)", "ltrim(s, u)", "rtrim(s, 'ab')", "contains(s, u)", "starts_with(s, u)", "ends_with(s, u)",
    "regexp_matches(s, 'a.?b')", "regexp_matches(s, '^B', 'i')", "regexp_replace(s, '(a+)', '<\\1>')", "regexp_replace(s, '[ab]', '$', 'g')",
    "s LIKE '%' || u", "md5(s)", "sha256(s)",

    "CAST(t AS timestamp)", "CAST(t AS date)", "t + INTERVAL '5 minutes'", "t - INTERVAL '1 month'", "t + INTERVAL '1 year 2 days'", "t + INTERVAL 36 HOUR",
    "t + INTERVAL '400 days' > v", "t < TIMESTAMP '2022-06-01 12:00:00'",
    "date_trunc('year', t)", "date_trunc('quarter', t)", "date_trunc('month', t)", "date_trunc('week', t)", "date_trunc('day', t)",
    "date_trunc('hour', t)", "date_trunc('minute', t)", "date_trunc('second', t)",
    "date_part('quarter', t)", "date_part('week', t)", "date_part('second', t)", "date_part('millisecond', t)", "date_part('isodow', t)",
    "date_part('doy', t)", "date_part('isoyear', t)", "date_part('epoch', t)", "EXTRACT(month FROM t)", "EXTRACT(dow FROM t)",
    "year(t)", "month(t)", "day(t)", "hour(t)", "minute(t)", "dayofweek(t)", "epoch_ms(t)", "epoch_ms(i * 98765432101)",
    "strftime(t, '%Y-%m-%d %H:%M:%S.%g')", "strftime(t, '%a %A %b %B %-d %j %y %I%p %%')", "strptime(strftime(t, '%d/%m/%Y %H.%M'), '%d/%m/%Y %H.%M')",
    "hour(t AT TIME ZONE 'America/New_York')", "dayofweek(t AT TIME ZONE 'Asia/Kolkata')", "CAST(t AT TIME ZONE 'Pacific/Auckland' AS date)",
    "strftime(timezone('Europe/Berlin', t), '%Y-%m-%d %H:%M')", "strptime(strftime(t, '%Y%m%d %H'), '%Y%m%d %H') AT TIME ZONE 'Europe/London'",

    "len(l)", "list_contains(l, ifnull(n, 0))", "contains(l, ifnull(p, 1))", "list_contains([1, 3], p)",
];

/// Ours, and DuckDB's way to say the same.
#[rustfmt::skip]
const TRANSLATED: &[(&str, &str)] = &[
    ("CAST(d AS integer)", "trunc(d)"),
    ("sqrt(n)", "CASE WHEN n >= 0 THEN sqrt(n) END"),
    ("ln(n)", "CASE WHEN n > 0 THEN ln(n) END"),
    ("d / n", "d / nullif(n, 0)"),
    ("'' || d", "regexp_replace(CAST(d AS text), '(\\.[0-9])0$', '\\1')"),
    ("regexp_extract(s, '(a+)b')", "nullif(regexp_extract(s, '(a+)b', 1), '')"),
    ("l[0]", "l[1]"),
    ("parse_json(j).a", "CAST(j ->> 'a' AS INT)"),
    ("event_time()", "to_timestamp(1700000000 + id)"),
    ("date_trunc('day', t AT TIME ZONE 'Europe/Berlin')", "date_trunc('day', t AT TIME ZONE 'Europe/Berlin') AT TIME ZONE 'Europe/Berlin'"),
    ("distance_km(i, f / 2, n, p)", "2 * 6371 * asin(sqrt(pow(sin(radians(n - i) / 2), 2) + cos(radians(i)) * cos(radians(n)) * pow(sin(radians(p - f / 2) / 2), 2)))"),
];

/// Ours is DuckDB's for times without a zone.
const UNITS: [&str; 9] =
    ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond"];

fn row(id: usize, rng: &mut Rng) -> String {
    let letters = Vec::from_iter("aaabbBé 日".chars());
    let text = |most, rng: &mut Rng| {
        json!(String::from_iter((0..rng.usize(..=most)).map(|_| rng.choice(&letters).unwrap())))
            .to_string()
    };
    let time = |rng: &mut Rng| time_at(rng.i64(1_550_000_000_000..1_750_000_000_000));
    let fields = [
        ("i", rng.i32(-50..50).to_string()),
        ("n", rng.i32(-4..5).to_string()),
        ("p", rng.i32(1..7).to_string()),
        ("d", cents(rng.i64(-200_000..200_000))),
        ("e", cents(rng.i64(-9_999..9_999))),
        ("f", format!("{:e}", rng.f64() * 600.0 - 300.0)),
        ("s", text(7, rng)),
        ("u", text(2, rng)),
        ("b", rng.bool().to_string()),
        ("t", time(rng)),
        ("v", time(rng)),
        ("l", json!(Vec::from_iter((0..rng.usize(..5)).map(|_| rng.i32(-2..4)))).to_string()),
        ("j", json!(json!({"a": rng.i32(..)}).to_string()).to_string()),
    ];
    let fields =
        fields.map(|(name, json)| (name, if rng.u8(..12) == 0 { "null".into() } else { json }));
    object(fields.into_iter().chain([("id", id.to_string())]))
}

#[test]
fn every_function_agrees_with_duckdb() {
    let alike = ALIKE.iter().map(|it| (*it, *it));
    let mut cases = Vec::from_iter(
        alike.chain(TRANSLATED.iter().copied()).map(|(a, b)| (a.to_owned(), b.to_owned())),
    );
    cases.extend(UNITS.map(|unit| {
        (
            format!("date_diff('{unit}', t, v)"),
            format!("date_diff('{unit}', t::TIMESTAMP, v::TIMESTAMP)"),
        )
    }));
    let files = ["maths", "patterns", "text", "times", "values"]
        .map(|it| format!("expr/functions/{it}.rs"));
    let tested = Vec::from_iter(cases.iter().map(|it| &*it.0));
    assert_covers(&tested, &files.each_ref().map(|it| &**it), "Builtin::new(\"");

    let mut rng = Rng::with_seed(1);
    let lines: String = (0..ROWS).map(|id| row(id, &mut rng)).collect();
    let queries =
        Vec::from_iter(cases.iter().map(|(_, sql)| format!("SELECT {sql} FROM t ORDER BY id")));
    let fields = tested
        .iter()
        .enumerate()
        .map(|(at, sql)| format!("f{at} = {}\n", json!(format!("last({sql})"))));
    let job_file = format!(
        "name = 'j'\ntime.field = '1700000000 + id'\n[[state]]\nname = 's'\nkey = 'id'\n[state.value]\n{}",
        String::from_iter(fields)
    );
    let trial = Trial::of(&job_file, "rows.jsonl", &lines);
    assert!(trial.0.status.success() && trial.warnings().is_empty(), "{}", trial.0.stderr);
    let (ours, mut wrong) = (trial.states()["s"].take(), Vec::new());
    for (at, theirs) in ask_duckdb(&lines, COLUMNS, &queries).into_iter().enumerate() {
        let (sql, theirs) = (tested[at], theirs.concat());
        let known = Vec::from_iter(theirs.iter().filter(|it| **it != Value::Null));
        assert!(
            known.len() > ROWS / 10 && known.iter().any(|it| *it != known[0]),
            "{sql} hardly varies"
        );
        let ours = |id: usize| &ours[id.to_string()][format!("f{at}")];
        let differing = lines.lines().enumerate().find(|(id, _)| !agree(ours(*id), &theirs[*id]));
        wrong.extend(
            differing
                .map(|(id, row)| format!("{sql} is {}, not {}, for {row}", ours(id), theirs[id])),
        );
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
