//! Names, defaults and shapes that scripts are written against.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use qstate_proto::report::{JobStatus, Stage};
use qstate_tests::{ClosedPort, Launch, Process, Server, Trial};
use qstate_tests::{assert_mentions, eventually_eq, json_lines, qstate};
use serde_json::json;

use crate::fixtures::{CLICKS, Gate, clicks_at, clicks_named, clicks_on, count, minute};
use crate::fixtures::{sent_to, windowed_clicks};

const HOURLY: &str = "type = 'tumbling', size = '1h'";

/// A job file whose `count(*)` gives way to this table of aggregates.
fn with_values(job_file: &str, aggregates: &str) -> String {
    job_file.replace("value = \"count(*)\"", &format!("value = {{ {aggregates} }}"))
}

#[test]
fn a_job_or_state_name_is_a_letter_then_letters_digits_dashes_and_underscores() {
    let hex = "abcdef0123456789ABCDEF0123456789";
    for place in ["clicks", "counts"] {
        let check = |name: &str| Launch::check().job(&CLICKS.replace(place, name));
        for name in ["A-b_9", &hex[..31]] {
            Process::run(&mut check(name).command()).success();
        }
        for name in ["", "1a", "_a", "a b", "a.b", "a:b", "é", hex] {
            assert_mentions!(check(name).refused(), format!("the name '{name}' must"));
        }
    }
}

#[test]
fn a_step_does_one_thing_and_a_state_reads_only_what_the_job_has() {
    let cases = [
        ("[[step]]", "exactly one of filter, set, split and lookup"),
        (
            "[[step]]\nfilter = 'n > 0'\nset = { m = 'n' }",
            "exactly one of filter, set, split and lookup",
        ),
        ("[[join]]\nwith = 'views'", "unknown setting 'join'"),
        ("from = 'views'", "unknown source or state 'views'"),
    ];
    for (more, cause) in cases {
        assert_mentions!(
            Launch::check().job(&format!("{CLICKS}{more}")).refused(),
            "line 8",
            cause
        );
    }
}

#[test]
fn a_field_may_be_nested_quoted_or_indexed_and_its_case_matters() {
    let values = r#"login = 'last(actor.login)', odd = 'last("odd name")', tag = 'last(tags[0])'"#;
    let job_file = with_values(CLICKS, &format!("{values}, upper = 'last(Item)'"));
    let event = json!({"item": "a", "actor": {"login": "ann"}, "odd name": 5, "tags": ["x", "y"]});
    let states = Trial::of(&job_file, "clicks.jsonl", event.to_string()).states();
    let expected = json!({"login": "ann", "odd": 5, "tag": "x", "upper": null});
    assert_eq!(states["counts"], json!({"a": expected}));
}

#[test]
fn text_has_the_nulls_that_csv_has() {
    let job_file = with_values(CLICKS, "sum = 'sum(n)', notes = 'count_by(note)'")
        + "[source]\nformat = 'text'\npattern = '^(?<item>.*),(?<n>.*),(?<note>.*)$'\nnulls = ['?']";
    let lines = "a,,\na,NA,NA\na,N/A,?\na,NULL,-\na,-,\na,5,\n,7,x\n";
    let trial = Trial::of(&job_file, "notes.log", lines);
    assert_eq!(trial.states()["counts"], json!({"a": {"sum": 5, "notes": {"-": 1, "NA": 1}}}));
    assert_mentions!(trial.0.stderr, "6 applied, 1 skipped");
}

#[test]
fn a_body_without_a_telling_content_type_is_in_the_jobs_format() {
    let by_line = CLICKS.replace("\"item\"", "\"line\"") + "[source]\nformat = 'text'";
    let by_cell = clicks_named("rows") + "[source]\nformat = 'csv'";
    let server = Launch::run().job(&by_line).job(&by_cell).start();
    for (name, body) in [("clicks", "a\n"), ("rows", "item\na\n")] {
        let job = server.job(name);
        job.post(body);
        job.events(body).header("Content-Type", "text/plain").send().expect(200);
        let as_json = job.events(r#"{"item": "a", "line": "a"}"#);
        as_json.header("Content-Type", "application/json").send().expect(200);
        assert_eq!(count(&job, "a"), 3, "{name}");
    }
}

#[test]
fn the_generator_makes_users_and_three_character_items_no_faster_than_its_rate() {
    let job_file = "name = 'bumps'\npartitions = 1\n\
         source = { type = 'generator', count = 100, rate = 100 }\n\
         state = [{ name = 'latest', key = 'itemId', value = 'last(*)' }]";
    let server = Launch::run().start();
    let start = Instant::now();
    let bumps = server.submit("bumps", job_file);
    assert_eq!(bumps.wait_until(JobStatus::Finished).events.accepted, 100);
    assert!(start.elapsed() > Duration::from_millis(800));

    let page = bumps.request("GET", "/states/latest/keys").send().expect(200);
    let entries = page["entries"].as_array().unwrap();
    assert!(entries.len() > 90, "{page}");
    for entry in entries {
        let (item, user) = (entry["key"].as_str().unwrap(), &entry["value"]["userId"]);
        assert!(item.len() == 3 && item.bytes().all(|it| it.is_ascii_alphanumeric()), "{item}");
        assert_eq!(entry["value"], json!({"userId": user.as_u64().unwrap(), "itemId": item}));
    }
}

#[test]
fn a_week_starts_on_monday() {
    let server = Server::with_job(&windowed_clicks("type = 'tumbling', size = '7d'"));
    let (clicks, monday) = (server.job("clicks"), 7 * 24 * 60);
    clicks.post(clicks_at("a", [monday - 1, monday]));
    let windows = clicks.entry("counts", "a", "").unwrap()["windows"].take();
    assert_eq!(windows[0]["start"], "2024-01-01T00:00:00Z");
    assert_eq!(windows[1]["start"], "2024-01-08T00:00:00Z");
}

#[test]
fn a_read_lists_the_newest_100_windows_or_up_to_10000_and_merges_any_number() {
    let server = Server::with_job(&windowed_clicks("type = 'tumbling', size = '1m'"));
    let clicks = server.job("clicks");
    clicks.post(clicks_at("a", 0..10_050));
    for (query, listed, oldest) in [("", 100, 9950), ("windows=10000", 10_000, 50)] {
        let entry = clicks.entry("counts", "a", query).unwrap();
        assert_eq!(entry["windows"].as_array().map(Vec::len), Some(listed));
        assert_eq!(entry["windows"][0]["start"], minute(oldest));
        assert_eq!(entry["more"], true);
    }
    let merged = clicks.entry("counts", "a", "merge=true").unwrap();
    let covered = json!([merged["start"], merged["end"], merged["value"]]);
    assert_eq!(covered, json!([minute(0), minute(10_050), 10_050]));
}

#[test]
fn a_running_jobs_trailing_read_ends_now_and_an_empty_one_has_counts_of_0_and_nulls() {
    let values = "events = 'count(*)', kinds = 'count(distinct x)', \
         about = 'approx_count_distinct(x)', spread = 'stddev(x)', newest = 'last(*)', \
         tail = 'last_n(x, 2)', times = 'count_by(x)'";
    let server = Server::with_job(&with_values(&windowed_clicks(HOURLY), values));
    let clicks = server.job("clicks");
    let event = |(at, x): (i64, u64)| json!({"item": "a", "time": minute(at), "x": x});
    clicks.post(json_lines([(120, 5), (0, 1), (60, 3)].map(event)));
    let value = |query: &str| clicks.entry("counts", "a", query).unwrap()["value"].take();

    let all = json!({
        "events": 3, "kinds": 3, "about": 3, "spread": 2.0, "newest": event((120, 5)),
        "tail": [3, 5], "times": {"1": 1, "3": 1, "5": 1},
    });
    let none = json!({
        "events": 0, "kinds": 0, "about": 0, "spread": null, "newest": null,
        "tail": null, "times": null,
    });
    assert_eq!([value("last=1d&at=latest"), value("last=1d")], [all, none]);
    clicks.post(json!({"item": "a", "time": Timestamp::now()}).to_string());
    assert_eq!(value("last=1d")["events"], 1);
}

#[test]
fn a_page_may_have_10000_entries() {
    let server = Server::with_job(CLICKS);
    let clicks = server.job("clicks");
    clicks.post(clicks_on(0..10_001));
    let page = clicks.request("GET", "/states/counts/keys?limit=10000").send().expect(200);
    assert_eq!(page["entries"].as_array().map(Vec::len), Some(10_000));
    assert!(page["next"].is_string());
}

#[test]
fn changing_a_value_or_changing_or_removing_a_window_is_a_conflict_that_names_the_state() {
    let hourly = windowed_clicks(HOURLY);
    let server = Server::with_job(&hourly);
    let clicks = server.job("clicks");
    clicks.post(clicks_at("a", [0]));
    for (job_file, what) in [
        (hourly.replace("count(*)", "count(item)"), "value"),
        (hourly.replace("1h", "2h"), "window"),
        (hourly.replace("window =", "# window ="), "window"),
    ] {
        let message = clicks.put(&job_file).error("conflict");
        assert_mentions!(message, format!("'counts' changes its {what}"), "?reset=counts");
    }
    assert_eq!(clicks.entry("counts", "a", "merge=true").unwrap()["value"], 1);
}

#[test]
fn a_submitted_sink_writes_beside_its_job_file_and_at_most_once_a_second() {
    let job_file = format!("{CLICKS}sink = {{ type = 'file', path = 'sent' }}");
    let server = Launch::run().flag("--allow-path", ".").file("jobs/clicks.toml", job_file).start();
    server.cli(&["submit", "jobs/clicks.toml"]).success();
    let (clicks, sent) = (server.job("clicks"), || sent_to(&server.path("jobs/sent")));
    clicks.wait_until_started();

    let start = Instant::now();
    for total in 1..=3 {
        clicks.post(clicks_on(["a"]));
        eventually_eq(|| sent().pop(), Some(json!({"key": "a", "value": total})));
    }
    assert!(start.elapsed() > Duration::from_millis(1500), "three messages are two periods apart");
}

#[test]
fn a_lone_node_owns_the_8_partitions_of_a_job_and_runs_them_on_its_threads() {
    let job_file = CLICKS.replace("partitions = 2\n", "");
    let server = Launch::run().job(&job_file).flag("--threads", 3).start();
    let answer = server.http.get("/v1/nodes").expect(200);
    let [node] = &answer["nodes"].as_array().unwrap()[..] else { panic!("{answer}") };
    let (native, http) = (server.native.to_string(), format!("http://{}", server.http.address()));
    let listed = json!([node["address"], node["http"], node["owned"], node["standby"]]);
    assert_eq!(listed, json!([native, http, 8, 0]));
    assert_mentions!(server.cli(&["nodes"]).success(), node["id"].as_str().unwrap(), native);

    let stages = server.job("clicks").back_pressure().tasks;
    assert_eq!(stages.iter().filter(|it| it.stage == Stage::Task).count(), 3);
}

#[test]
fn lag_tells_how_long_a_record_has_waited() {
    let server = Launch::rust_job("ledger").start();
    let (ledger, gate) = (server.job("ledger"), Gate::block(&server, "a"));
    let report = ledger.wait_for("the record has waited", |report| report.lag.ms >= 100);
    assert_eq!(report.lag.records, 1);
    gate.open();
    ledger.wait_for("nothing waits", |report| (report.lag.records, report.lag.ms) == (0, 0));
}

#[test]
fn the_default_addresses_directory_and_sizes_are_fixed() {
    let help = Process::run(&mut Launch::run().arg("--help").command()).success();
    let help = Vec::from_iter(help.split_whitespace()).join(" ");
    for (variable, default) in [
        ("DATA_DIR", "./qstate-data"),
        ("MEMORY", "1GiB"),
        ("LISTEN", "127.0.0.1:9069"),
        ("HTTP", "127.0.0.1:8081"),
        ("STANDBYS", "1"),
    ] {
        assert_mentions!(help, format!("QSTATE_{variable}=] [default: {default}]"));
    }
    assert_mentions!(Process::run(qstate().arg("--help")).success(), "127.0.0.1:9069");

    let said = Launch::run().start().process().stderr();
    assert!(!said.contains("redis"), "the Redis protocol is off: {said}");
}

#[test]
fn every_flag_of_a_subcommand_has_its_variable() {
    let of_qstate = ["submit", "get", "scan", "top", "watch", "ingest", "savepoint"]
        .map(|name| Process::run(qstate().args([name, "--help"])));
    let of_server = [Launch::check(), Launch::demo()]
        .map(|launch| Process::run(&mut launch.arg("--help").command()));
    for output in of_qstate.into_iter().chain(of_server) {
        let help = output.success();
        let lines = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let flags = lines.filter_map(|it| it.split(' ').find_map(|word| word.strip_prefix("--")));
        let flags = Vec::from_iter(flags.filter(|flag| *flag != "help"));
        assert!(!flags.is_empty(), "{help}");
        for flag in flags {
            assert_mentions!(help, format!("QSTATE_{}", flag.replace('-', "_").to_uppercase()));
        }
    }
}

#[test]
fn the_command_passes_over_a_dead_server_in_its_list() {
    let (server, dead) = (Server::with_job(CLICKS), ClosedPort::any());
    server.job("clicks").post(clicks_on(["a"]));
    let servers = format!("--server={},{}", dead.address(), server.native);
    let output = Process::run(qstate().args(["get", "clicks", "counts", "a"]).arg(servers));
    assert_eq!(output.success(), "1\n");
}

#[test]
fn the_repl_lists_its_commands_and_moves_between_states() {
    let sums = "[[state]]\nname = 'sums'\nkey = 'item'\nvalue = 'sum(n)'";
    let server = Server::with_job(&format!("{CLICKS}{sums}"));
    server.job("clicks").post(r#"{"item": "a", "n": 7}"#);
    let typed = |lines: &str| {
        let mut repl = Process::spawn(&mut server.cli_command(&["clicks"]));
        repl.type_line(lines);
        repl.wait().success()
    };
    assert_mentions!(typed(".help"), ".states", ".use", ".scan", ".top", ".watch", ".where");
    assert_eq!(typed(".states"), "* counts\n  sums\n");
    assert_mentions!(typed("a\n.use sums\na"), "1 (query took", "\n7 (query took");
}
