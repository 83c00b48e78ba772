use qstate_tests::{
    Certificates, Hook, Launch, Process, Server, assert_mentions, eventually, eventually_eq,
};
use serde_json::json;

use crate::fixtures::{CLICKS, clicks_on, snapshot};

const SECRET: &str = "wq7Zk2Xv9Bn4";

fn posting_to(url: &str, more: &str) -> String {
    format!("{CLICKS}sink = {{ type = 'webhook', url = '{url}', every = '10ms'{more} }}\n")
}

#[track_caller]
fn wait_for_failure(server: &Server, part: &str) {
    server.job("clicks").wait_for(&format!("the sink's condition mentions {part}"), |report| {
        report.sinks[0].condition.as_ref().is_some_and(|it| it.contains(part))
    });
}

#[test]
fn nothing_is_lost_through_refusals_and_a_kill_and_no_secret_is_shown_or_stored() {
    let hook = Hook::start(None);
    let url = format!("http://{}/in/${{QSTATE_SECRET_HOOK}}", hook.address);
    let job_file =
        posting_to(&url, ", headers = { Authorization = 'Bearer ${QSTATE_SECRET_HOOK}' }");
    let mut server = Launch::run().job(&job_file).env("QSTATE_SECRET_HOOK", SECRET).start();
    let mut shown = String::new();
    for status in [500, 307, 429] {
        hook.answer_with(status);
        server.job("clicks").post(clicks_on(0..1200));
        wait_for_failure(&server, &status.to_string());
    }
    for path in ["/v1/jobs", "/v1/jobs/clicks", "/v1/jobs/clicks/backpressure", "/metrics"] {
        shown += &server.http.get(path).text;
    }
    shown += &server.process().stderr();
    server.crash_and_recover();
    hook.answer_with(200);
    eventually("each key's last value has come", || {
        let taken = hook.taken();
        (0..1200).all(|key| taken.contains(&json!({"key": key.to_string(), "value": 3})))
    });
    for call in hook.calls() {
        assert_mentions!(
            call.head,
            format!("POST /in/{SECRET} "),
            format!("Bearer {SECRET}"),
            "qstate-state: counts"
        );
        assert!(call.messages.len() <= 500);
    }
    shown.extend(
        snapshot(&server.path("data")).iter().map(|(bytes, _)| String::from_utf8_lossy(bytes)),
    );
    assert!(shown.contains("429") && !shown.contains(SECRET));
}

#[test]
fn tls_needs_a_certificate_that_holds_up() {
    let certificates = Certificates::generate();
    let hook = Hook::start(Some(&certificates));
    let url = format!("https://{}/", hook.address);
    let launch = Launch::run().file("hook.pem", Certificates::generate().authority);
    let server = launch.job(&posting_to(&url, ", ca = 'hook.pem'")).start();
    server.job("clicks").post(clicks_on(["a"]));
    wait_for_failure(&server, "certificate");
    assert!(hook.calls().is_empty());
    std::fs::write(server.path("hook.pem"), certificates.authority).unwrap();
    eventually_eq(|| hook.taken(), vec![json!({"key": "a", "value": 1})]);
}

#[test]
fn a_submitted_job_names_only_allowed_hosts_and_shared_variables() {
    let allowed = Hook::start(None);
    let server = Launch::run().flag("--allow-host", allowed.address).env("PRIVATE", SECRET).start();
    let (job, url) = (server.job("clicks"), format!("http://{}/", allowed.address));
    let elsewhere = posting_to("https://hooks.invalid/", "");
    assert_mentions!(job.put(&elsewhere).error("forbidden"), "--allow-host");
    let with_header =
        |value: &str| posting_to(&url, &format!(", headers = {{ Authorization = '{value}' }}"));
    assert_mentions!(job.put(&with_header("${PRIVATE}")).error("forbidden"), "QSTATE_SECRET_");
    assert_mentions!(
        job.put(&with_header("${QSTATE_SECRET_UNSET}")).error("bad_request"),
        "is not set"
    );
    let literal = Process::run(&mut Launch::check().job(&with_header(SECRET)).command()).failure(2);
    assert!(literal.contains("is a secret") && !literal.contains(SECRET), "{literal}");

    server.submit("clicks", &posting_to(&url, "")).post(clicks_on(["a"]));
    eventually_eq(|| allowed.taken().len(), 1);
}
