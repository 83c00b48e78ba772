//! Training sets from a job file, its events and some labels.

use std::fs;

use qstate_tests::{Launch, Topic, ask_duckdb, assert_mentions};

use super::*;
use crate::flights::whole_table;

fn replay(job_file: &str, labels: &str, arguments: &[&str]) -> Launch {
    let launch = Launch::replay().file("job.toml", job_file).file("labels", labels).arg("job.toml");
    arguments.iter().fold(launch.flag("--labels", "labels").flag("--label-time", "t"), Launch::arg)
}

#[track_caller]
fn values(launch: Launch, state: &str) -> Value {
    let text = Process::run(&mut launch.command()).success();
    text.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()[state].take()).collect()
}

fn labels_at(card: &str, seconds: impl IntoIterator<Item = i64>) -> String {
    json_lines(seconds.into_iter().map(|it| json!({ "card": card, "t": 1_700_000_000 + it })))
}

fn events_at(seconds: impl IntoIterator<Item = i64>) -> String {
    labels_at("a", seconds).replace("\"t\"", "\"at\"")
}

#[test]
fn the_flights_for_100_000_labels_equal_duckdbs_answer() {
    let flights = whole_table().display();
    let job_file = format!(
        "name = 'flights'\nsource = {{ type = 'file', path = '{flights}', format = 'csv', nulls = ['NA'] }}\ntime = {{ field = 'time_hour' }}\n\
        [[state]]\nname = 'plane'\nkey = 'tailnum'\nvalue = {{ n = 'count(*)', miles = 'sum(distance)', worst = 'max(dep_delay)' }}\n\
        [[state]]\nname = 'route'\nkey = ['origin', 'dest']\nvalue = 'count(*)'\nwindow = {{ type = 'tumbling', size = '1h' }}"
    );
    let reads = [
        "--read",
        "plane",
        "--read",
        "route?spans=6h,7d",
        "-o",
        "rows.parquet",
        "--memory",
        "32MiB",
    ];
    let launch = replay(&job_file, "", &reads);
    // Each label is at a flight's own time, which must not count.
    let load = format!("CREATE TABLE f AS FROM read_csv('{flights}', nullstr = 'NA')");
    let labels = format!(
        "COPY (SELECT row_number() OVER () AS id, tailnum, origin, dest, time_hour AS t FROM (FROM f ORDER BY hash(f) LIMIT 100000)) TO '{}' (FORMAT parquet)",
        launch.path("labels").display()
    );
    ask_duckdb("", "a: 'INT'", &[load.clone(), labels]);
    Process::run(&mut launch.command()).success();

    let rows = format!(
        "CREATE TABLE r AS FROM read_parquet('{}', file_row_number = true)",
        launch.path("rows.parquet").display()
    );
    let planes = "CREATE TABLE p AS SELECT DISTINCT tailnum, time_hour, count(*) OVER w AS n, sum(distance) OVER w AS miles, \
        max(dep_delay) OVER w AS worst FROM f WINDOW w AS (PARTITION BY tailnum ORDER BY time_hour)";
    let routes = "CREATE TABLE h AS SELECT DISTINCT origin, dest, time_hour, count(*) OVER (PARTITION BY origin, dest ORDER BY time_hour) AS n FROM f";
    let wrong_planes = "SELECT count(*), count(*) FILTER (id != file_row_number + 1), count(n) > 90000, \
        count(*) FILTER ((plane_n, plane_miles, plane_worst) IS DISTINCT FROM (n, miles, worst)) \
        FROM r ASOF LEFT JOIN p ON r.tailnum = p.tailnum AND r.t > p.time_hour";
    // A span starts with the window that holds its first instant.
    let wrong_spans = |span: &str, hours: u32| {
        format!(
            "SELECT count(*) FILTER (route_{span} IS DISTINCT FROM a.n - coalesce(b.n, 0)), sum(route_{span}) > 50000 FROM r \
            ASOF LEFT JOIN h a ON r.origin = a.origin AND r.dest = a.dest AND r.t > a.time_hour \
            ASOF LEFT JOIN h b ON r.origin = b.origin AND r.dest = b.dest AND r.t - INTERVAL {hours} HOUR > b.time_hour"
        )
    };
    let queries = [
        load,
        rows,
        planes.into(),
        routes.into(),
        wrong_planes.into(),
        wrong_spans("6h", 6),
        wrong_spans("7d", 168),
    ];
    assert_eq!(
        json!(ask_duckdb("", "a: 'INT'", &queries)[4..]),
        json!([[[100_000, 0, true, 0]], [[0, true]], [[0, true]]])
    );
}

#[test]
fn an_event_at_or_after_a_labels_time_never_counts_in_whatever_order_they_come() {
    let launch = replay(
        &job_of("", &[COUNTS]),
        &labels_at("a", [30, 10, 11, 0, 21, 20]),
        &["--read", "counts", "--sample", "events"],
    );
    assert_eq!(
        values(launch.file("events", events_at([20, 10, 30, 10])), "counts"),
        json!([3, null, 2, null, 3, 2])
    );
}

#[test]
fn a_label_with_no_key_or_time_gives_nulls_and_a_counted_reason() {
    let labels = format!(
        "{{\"t\": 1800000000}}\n{{\"card\": \"a\"}}\n{{\"card\": \"a\", \"t\": \"soon\"}}\n{{broken\n{}",
        labels_at("a", [5])
    );
    let launch =
        replay(&job_of("", &[COUNTS]), &labels, &["--read", "counts", "--sample", "events"])
            .file("events", events_at([1]));
    let output = Process::run(&mut launch.command());
    assert_mentions!(
        output.stderr,
        "5 labels",
        "1 labels have no key for 'counts'",
        "2 labels have no time",
        "1 labels cannot be read"
    );
    assert_eq!(output.stdout.lines().next(), Some(r#"{"label":{"t":1800000000},"counts":null}"#));
    assert_eq!(values(launch, "counts"), json!([null, null, null, null, 1]));
}

#[test]
fn lookups_joins_and_derived_states_are_as_of_each_time() {
    let job_file = "name = 'shop'\n[sources.people]\nprimary_key = 'id'\ntime = { field = 'at' }\n\
        [sources.orders]\nprimary_key = 'id'\ntime = { field = 'at' }\n\
        [sources.clicks]\ntime = { field = 'at' }\nstep = [{ lookup = { state = 'people', key = 'who', into = 'person' } }]\n\
        [[state]]\nname = 'looked'\nfrom = 'clicks'\nkey = 'person.land'\nvalue = 'count(*)'\n\
        [[state]]\nname = 'joined'\nfrom = 'orders'\njoin = { state = 'people', on = 'who', into = 'person' }\nkey = 'person.land'\nvalue = 'sum(id)'";
    let at = |seconds: i64| 1_700_000_000 + seconds;
    let labels = json_lines(
        [("DE", 15), ("DE", 40), ("FR", 15), ("FR", 40)]
            .map(|(land, it)| json!({ "person": { "land": land }, "t": at(it) })),
    );
    let launch = |state: &str| {
        let samples = [
            "--sample=people=people",
            "--sample=orders=orders",
            "--sample=clicks=clicks",
            "--read",
            state,
        ];
        replay(job_file, &labels, &samples)
            .file(
                "people",
                json_lines(
                    [("FR", 20), ("DE", 0)]
                        .map(|(land, it)| json!({ "id": 1, "land": land, "at": at(it) })),
                ),
            )
            .file(
                "orders",
                json_lines([5, 30].map(|it| json!({ "id": it, "who": 1, "at": at(it) }))),
            )
            .file(
                "clicks",
                json_lines([30, 5, 10, 20, 25].map(|it| json!({ "who": 1, "at": at(it) }))),
            )
    };
    assert_eq!(values(launch("looked"), "looked"), json!([2, 2, null, 3]));
    assert_eq!(values(launch("joined"), "joined"), json!([5, null, null, 35]));
}

#[test]
fn ttl_and_sessions_go_by_the_events_own_time() {
    let states = [
        &*format!("{COUNTS}\nttl = '1m'"),
        "name = 'visits'\nkey = 'card'\nvalue = 'count(*)'\nwindow = { type = 'session', gap = '1m' }",
    ];
    let launch = |read| {
        replay(
            &job_of("", &states),
            &labels_at("a", [30, 100, 210]),
            &["--read", read, "--sample", "events"],
        )
        .file("events", events_at([0, 20, 200]))
    };
    assert_eq!(values(launch("counts"), "counts"), json!([2, null, 1]));
    assert_eq!(values(launch("visits"), "visits"), json!([2, 0, 1]));
}

#[test]
fn a_topic_is_read_to_its_end_and_its_group_is_left_alone() {
    let topic = Topic::new(2, &[]);
    (0..2).for_each(|partition| topic.send_lines(partition, &events_at([i64::from(partition), 9])));
    let job_file = format!(
        "source = {{ {} }}\n{}",
        topic.settings(),
        job_of("", &[COUNTS]).replace("[source]", "")
    );
    assert_eq!(
        values(replay(&job_file, &labels_at("a", [1, 5, 10]), &["--read", "counts"]), "counts"),
        json!([1, 2, 4])
    );
    assert_eq!(topic.progress("qstate-pay"), [(None, 2), (None, 2)]);
}

#[test]
fn what_cannot_be_replayed_is_refused_with_the_cause() {
    let refusal = |job_file: &str, read: &str| {
        Process::run(&mut replay(job_file, &labels_at("a", [1]), &["--read", read]).command())
            .failure(2)
    };
    assert_mentions!(refusal(&job_of("", &[COUNTS]), "counts"), "--sample");
    assert_mentions!(refusal(&job_of("", &[COUNTS]), "count"), "'counts'");
    assert_mentions!(refusal(&job_of("", &[COUNTS]), "counts?spans=1h"), "window");
    assert_mentions!(
        refusal(&format!("name = 'pay'\n[[state]]\n{COUNTS}"), "counts"),
        "has no 'time'"
    );
}

#[test]
fn a_full_disk_leaves_no_half_file() {
    let launch = replay(
        &job_of("", &[COUNTS]),
        &labels_at("a", 0..5000),
        &["--read", "counts", "--sample", "events", "-o", "out/rows.csv"],
    )
    .file("events", events_at([1]));
    fs::create_dir(launch.path("out")).unwrap();
    assert_mentions!(with_little_room(&launch.command()).failure(2), "File too large");
    assert_eq!(fs::read_dir(launch.path("out")).unwrap().count(), 0);
}

#[test]
fn csv_labels_keep_their_numbers_nulls_and_every_column() {
    let labels =
        "card,t,amount,counts,label_counts\r\na,1700000005,-3.10,x,y\r\na,1700000000,NA,=1,007\r\n";
    let launch = replay(
        &job_of("nulls = ['NA']", &[COUNTS]),
        labels,
        &["--read", "counts", "--sample", "events", "--format", "csv"],
    );
    let launch = launch
        .file("labels.csv", labels)
        .flag("--labels", "labels.csv")
        .file("events", events_at([1]));
    assert_eq!(
        Process::run(&mut launch.command()).success(),
        "card,t,amount,label_counts,label_label_counts,counts\na,1700000005,-3.10,x,y,1\na,1700000000,,'=1,007,\n"
    );
    assert_mentions!(
        Process::run(&mut launch.flag("--label-time", "when").command()).failure(2),
        "none of the labels",
        "no time"
    );
}
