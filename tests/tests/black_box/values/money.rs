use fastrand::Rng;
use qstate_client::Decimal;
use qstate_tests::{Job, Launch, Server, assert_mentions, block_on};
use serde_json::json;

use super::job;

/// A value's text, which no float has been near.
#[track_caller]
fn spelling(job: &Job, state: &str, parameters: &str) -> String {
    let reply = job.request("GET", &format!("/states/{state}/keys/a?{parameters}")).send();
    reply.text.split_once("\"value\":").expect(&reply.text).1.split(',').next().unwrap().to_owned()
}

#[test]
fn a_million_amounts_sum_to_the_cent_in_any_order_across_kills_windows_and_a_savepoint() {
    const JOB: &str = "name = 'j'\npartitions = 2\ntime.field = '1700000000 + t'\n\
        [[state]]\nname = 'all'\nkey = \"'a'\"\nvalue = 'sum(x)'\n\
        [[state]]\nname = 'hourly'\nkey = \"'a'\"\nvalue = 'sum(x)'\nwindow = { type = 'tumbling', size = '1h' }\n";
    let mut rng = Rng::with_seed(4);
    // Their sum has more digits than a float.
    let mut amounts = Vec::from_iter(
        (0..1_000_000).map(|_| rng.i64(-(10_i64.pow(11))..10_i64.pow(14)) >> rng.u32(..40)),
    );
    let spell = |cents: i128| {
        format!(
            "{}{}.{:02}",
            if cents < 0 { "-" } else { "" },
            cents.abs() / 100,
            cents.abs() % 100
        )
    };
    let expected = spell(amounts.iter().map(|it| i128::from(*it)).sum());
    assert_ne!(format!("{:.2}", expected.parse::<f64>().unwrap()), expected);
    let mut table = |amounts: &[i64]| {
        let rows =
            amounts.iter().map(|it| format!("{},{}\n", rng.u32(..500_000), spell((*it).into())));
        "t,x\n".to_owned() + &String::from_iter(rows)
    };
    let post = |job: &Job, table: String, wait: &str| {
        let post =
            job.request("POST", &format!("/events?wait={wait}")).header("Content-Type", "text/csv");
        assert_eq!(post.body(table).send().expect(200)["accepted"], 100_000);
    };

    let mut server = Launch::run().job(JOB).flag("--allow-path", ".").start();
    for (round, some) in amounts.chunks(100_000).take(6).enumerate() {
        post(&server.job("j"), table(some), "durable");
        if round % 2 == 0 {
            server.crash_and_recover();
        }
    }
    server.job("j").post("");
    server.cli(&["savepoint", "j", "saved"]).success();
    std::fs::write(
        server.path("copy.toml"),
        JOB.replace("'j'\npartitions = 2", "'copy'\npartitions = 3"),
    )
    .unwrap();
    server.cli(&["submit", "copy.toml", "--from-savepoint", "saved"]).success();
    server.job("copy").wait_until_started();
    for name in ["j", "copy"] {
        let job = server.job(name);
        amounts[600_000..].chunks(100_000).for_each(|some| post(&job, table(some), "applied"));
        assert_eq!(spelling(&job, "all", ""), expected);
        assert_eq!(spelling(&job, "hourly", "merge=true"), expected);
        amounts[600_000..].sort_unstable();
    }
}

#[test]
fn every_digit_reaches_every_protocol() {
    const SUM: &str = "12345678901234567890.30";
    let server = Launch::run().resp().job(&job("", "value = 'sum(x)'")).start();
    server
        .job("j")
        .post("{\"k\":\"a\",\"x\":12345678901234567890.10}\n{\"k\":\"a\",\"x\":\"$0.20\"}");
    assert_eq!(spelling(&server.job("j"), "s", ""), SUM);
    assert_eq!(server.cli(&["get", "j", "s", "a"]).success().trim(), SUM);
    for command in ["scan", "top"] {
        assert_mentions!(server.cli(&[command, "j", "s", "--json"]).success(), SUM);
    }
    let sum = block_on(server.client().state::<Decimal>("j", "s").get("a"));
    assert_eq!(sum.unwrap().unwrap().as_str(), SUM);
    let mut redis = server.open(server.resp());
    redis.write(b"GET j:s:a\r\n");
    assert_mentions!(redis.read_through("30\r\n"), SUM);
}

#[test]
fn what_outgrows_a_decimal_goes_on_as_a_float() {
    let server = Server::with_job(&job("", "value = { sum = 'sum(x)', square = 'max(x * x)' }"));
    let event = format!("{{\"k\":\"a\",\"x\":9{}.5}}\n", "0".repeat(33));
    let report = server.job("j").post(event.repeat(100));
    assert_eq!(report.states["s"].applied, 100);
    let value = server.job("j").value("s", "a").unwrap();
    for (field, expected) in [("sum", 9e35), ("square", 81e66)] {
        assert!((value[field].as_f64().unwrap() / expected - 1.0).abs() < 1e-12, "{value}");
    }
}

#[test]
fn a_formula_is_added_or_changed_with_no_reset_if_its_aggregates_are_there() {
    let with =
        |fields: &str| job("", &format!("value = {{ n = 'count(*)', total = 'sum(x)'{fields} }}"));
    let mut server = Server::with_job(&with(""));
    let job = server.job("j");
    job.post("{\"k\":\"a\",\"x\":0.1}\n{\"k\":\"a\",\"x\":0.2}");
    job.put(&with(", mean = 'sum(x) / count(*)'")).expect(200);
    assert_eq!(job.value("s", "a"), Some(json!({"n": 2, "total": 0.3, "mean": 0.15})));
    job.put(&with(", mean = 'sum(x) * 100'")).expect(200);
    assert_mentions!(job.put(&with(", mean = 'max(x) * 100'")).error("conflict"), "reset");
    job.post("{\"k\":\"a\",\"x\":19.69}");
    assert_eq!(job.value("s", "a"), Some(json!({"n": 3, "total": 19.99, "mean": 1999.0})));
    server.stop(qstate_tests::Signal::TERM).success();
}
