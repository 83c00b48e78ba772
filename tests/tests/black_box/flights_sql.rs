//! Every aggregate over the whole flights table, against SQLite.

use std::fs;

use qstate_proto::report::JobStatus;
use qstate_tests::Launch;
use rusqlite::{Connection, params_from_iter};
use serde_json::Value;

use crate::fixtures::{outcomes, records};
use crate::flights::whole_table;

const ROWS: u64 = 336_776;

const STEPS: &str = r#"
name = "flights"

[source]
type = "file"
path = "flights.csv"
nulls = ["NA"]

[[step]]
filter = "distance > 100 AND dest NOT IN ('ORD', 'ATL')"
[[step]]
set = { route = "origin || '-' || dest", gain = "dep_delay - arr_delay", speed = "distance / air_time * 60" }
"#;

const STEPS_IN_SQL: &str = "
    CREATE VIEW stepped AS
    SELECT rowid AS n, *, origin || '-' || dest AS route, dep_delay - arr_delay AS gain,
           1.0 * distance / air_time * 60 AS speed
    FROM flights WHERE distance > 100 AND dest NOT IN ('ORD', 'ATL')";

/// How an answer must compare with SQLite's.
#[derive(Clone, Copy)]
enum Match {
    Exact,
    /// To within this share of SQLite's answer.
    Within(f64),
    /// SQLite, which has no square root, gives the variance.
    RootOf,
    /// Exact up to 1,024, and then within four standard errors of 0.81%.
    Cardinality,
    /// In each member that SQLite gives.
    Superset,
}

const ROUNDING: f64 = 1e-9;

impl Match {
    fn holds(self, ours: &Value, theirs: &Value) -> bool {
        let is_within =
            |share: f64, ours: f64, theirs: f64| (ours - theirs).abs() <= share * theirs.abs();
        match (self, ours.as_f64().zip(theirs.as_f64())) {
            (Self::Within(share), Some((ours, theirs))) => is_within(share, ours, theirs),
            (Self::RootOf, Some((ours, theirs))) => is_within(ROUNDING, ours, theirs.sqrt()),
            (Self::Cardinality, Some((ours, theirs))) if theirs > 1024.0 => {
                is_within(4.0 * 0.0081, ours, theirs)
            }
            (Self::Superset, _) if let Some(members) = theirs.as_object() => {
                members.iter().all(|(name, member)| ours[name] == *member)
            }
            _ => ours == theirs,
        }
    }
}

/// An aggregate, and SQL that gives the same for a group of the table `events`.
struct Column(&'static str, String, Match);

/// One that is written alike in both.
fn standard(aggregate: &'static str, comparison: Match) -> Column {
    Column(aggregate, aggregate.to_owned(), comparison)
}

/// The rows of the current group, for a subquery.
const GROUP: &str = "events AS e WHERE e.key = events.key";

fn pick(value: &str, condition: &str, order: &str) -> String {
    format!("(SELECT {value} FROM {GROUP} AND {condition} ORDER BY n {order} LIMIT 1)")
}

fn variance(x: &str) -> String {
    format!(
        "(count({x}) * sum({x} * {x}) - sum({x}) * sum({x})) / (count({x}) * (count({x}) - 1.0))"
    )
}

/// By nearest rank.
fn percentile(x: &str, percent: u32) -> String {
    let sorted = format!("json_group_array({x} ORDER BY {x}) FILTER (WHERE {x} NOT NULL)");
    format!("{sorted} ->> (({percent} * count({x}) + 99) / 100 - 1)")
}

struct State {
    name: &'static str,
    key: &'static str,
    condition: &'static str,
    columns: Vec<Column>,
}

fn states() -> [State; 3] {
    use Match::{Cardinality, Exact, RootOf, Superset, Within};
    let last_routes = format!(
        "json((SELECT json_group_array(route ORDER BY n) \
               FROM (SELECT n, route FROM {GROUP} ORDER BY n DESC LIMIT 5)))"
    );
    let count_by = |x: &str, condition: &str| {
        format!(
            "json((SELECT nullif(json_group_object({x}, times), '{{}}') \
                   FROM (SELECT {x}, count(*) AS times FROM {GROUP} AND {condition} GROUP BY {x})))"
        )
    };
    let carriers = vec![
        standard("count(*)", Exact),
        standard("count(air_time)", Exact),
        standard("count(distinct tailnum)", Exact),
        standard("sum(distance)", Exact),
        standard("min(dep_delay)", Exact),
        standard("max(tailnum)", Exact),
        standard("avg(gain)", Within(ROUNDING)),
        Column("stddev(arr_delay)", variance("arr_delay"), RootOf),
        Column("first(tailnum)", pick("tailnum", "tailnum NOT NULL", "ASC"), Exact),
        Column("last(gain)", pick("gain", "gain NOT NULL", "DESC"), Exact),
        Column("last(gain) RESPECT NULLS", pick("gain", "true", "DESC"), Exact),
        Column("last_n(route, 5)", last_routes, Exact),
        Column("count_by(dest)", count_by("dest", "true"), Exact),
        Column("approx_count_distinct(tailnum)", "count(distinct tailnum)".into(), Cardinality),
        Column("approx_count_distinct(time_hour)", "count(distinct time_hour)".into(), Cardinality),
        Column("approx_percentile(arr_delay, 0.99)", percentile("arr_delay", 99), Within(0.01)),
        Column("approx_percentile(arr_delay, 0.25)", percentile("arr_delay", 25), Within(0.01)),
    ];
    let summer_routes = vec![
        standard("count(*) FILTER (WHERE arr_delay > 15)", Exact),
        standard("count(distinct carrier) FILTER (WHERE dep_time IS NULL)", Exact),
        standard("sum(CASE WHEN gain > 0 THEN gain ELSE 0 END) FILTER (WHERE day % 2 = 0)", Exact),
        standard("max(speed) FILTER (WHERE tailnum LIKE 'N5%')", Within(ROUNDING)),
        standard("avg(abs(dep_delay)) FILTER (WHERE hour < 12)", Within(ROUNDING)),
        Column("stddev(air_time)", variance("air_time"), RootOf),
        Column("first(carrier) FILTER (WHERE gain < 0)", pick("carrier", "gain < 0", "ASC"), Exact),
        Column("approx_percentile(speed, 0.5)", percentile("speed", 50), Within(0.01)),
    ];
    let some_fields = "json_object('dest', dest, 'tailnum', tailnum, 'time_hour', time_hour)";
    let planes = vec![
        Column("last(*)", format!("json({})", pick(some_fields, "true", "DESC")), Superset),
        Column("count_by(month) FILTER (WHERE day > 7)", count_by("month", "day > 7"), Exact),
    ];
    [
        State { name: "carriers", key: "carrier", condition: "true", columns: carriers },
        State {
            name: "summerRoutes",
            key: "lower(route) || '/' || month",
            condition: "month BETWEEN 7 AND 8",
            columns: summer_routes,
        },
        // A flight with no tail number has no key.
        State {
            name: "planes",
            key: "substr(tailnum, 1, 3)",
            condition: "dep_delay > 60 OR dep_delay IS NULL",
            columns: planes,
        },
    ]
}

impl State {
    fn in_job_file(&self) -> String {
        let Self { name, key, condition, columns } = self;
        let values = columns.iter().map(|Column(call, ..)| format!("value.{call:?} = {call:?}\n"));
        let values: String = values.collect();
        format!("[[state]]\nname = {name:?}\nkey = {key:?}\nwhere = {condition:?}\n{values}")
    }

    /// Each key, with its number of events and a value for each column.
    fn in_sql(&self, database: &Connection) -> Vec<(String, u64, Vec<Value>)> {
        let Self { key, condition, columns, .. } = self;
        let events = format!(
            "DROP TABLE IF EXISTS events;
             CREATE TABLE events AS
             SELECT {key} AS key, * FROM stepped WHERE ({condition}) AND key NOT NULL ORDER BY key;
             CREATE INDEX by_key ON events (key, n)"
        );
        database.execute_batch(&events).unwrap();
        let values: Vec<_> = columns.iter().map(|Column(_, sql, _)| sql.as_str()).collect();
        let values = values.join(", ");
        let query = format!(
            "SELECT json_array(key, count(*), json_array({values})) FROM events GROUP BY key"
        );
        let mut query = database.prepare(&query).unwrap();
        let rows = query.query_map([], |row| row.get::<_, String>(0)).unwrap();
        rows.map(|row| serde_json::from_str(&row.unwrap()).unwrap()).collect()
    }
}

/// No cell of the table is quoted, so splitting at commas reads it.
fn load(table: &str) -> Connection {
    let mut lines = table.lines();
    let header: Vec<_> = lines.next().unwrap().split(',').collect();
    let columns = header.join(" NUMERIC, ");
    let database = Connection::open_in_memory().unwrap();
    database
        .execute_batch(&format!("BEGIN; CREATE TABLE flights ({columns}); {STEPS_IN_SQL}"))
        .unwrap();

    let cells = vec!["nullif(?, 'NA')"; header.len()].join(", ");
    let mut insert = database.prepare(&format!("INSERT INTO flights VALUES ({cells})")).unwrap();
    for line in lines {
        insert.execute(params_from_iter(line.split(','))).unwrap();
    }
    drop(insert);
    database
}

#[test]
fn every_aggregate_agrees_with_sqlite() {
    let table = fs::read_to_string(whole_table()).unwrap();
    let states = states();
    let job_file = states.iter().fold(STEPS.to_owned(), |file, state| file + &state.in_job_file());
    let server = Launch::run().file("flights.csv", &table).job(&job_file).start();
    let job = server.job("flights");

    let database = load(&table);
    let expected = states.each_ref().map(|state| state.in_sql(&database));
    let kept: u32 =
        database.query_row("SELECT count(*) FROM stepped", [], |row| row.get(0)).unwrap();
    let kept = u64::from(kept);

    let report = job.wait_until(JobStatus::Finished);
    assert_eq!((report.events.received, records(&report)), (ROWS, (kept, 0)));
    for (state, groups) in states.iter().zip(expected) {
        assert!(groups.len() > 10, "{} has too few keys to show much", state.name);
        let applied = groups.iter().map(|(_, events, _)| events).sum();
        assert_eq!(outcomes(&report, state.name), (applied, kept - applied, 0));
        for (key, _, values) in groups {
            let value = job.value(state.name, &key).unwrap_or_else(|| panic!("{key} is missing"));
            for (Column(call, _, comparison), theirs) in state.columns.iter().zip(values) {
                let ours = &value[call];
                assert!(comparison.holds(ours, &theirs), "{call} of {key}: {ours}, not {theirs}");
            }
        }
    }
}
