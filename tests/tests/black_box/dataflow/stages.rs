//! States of states, their windows, and states of several sources.

use qstate_tests::{Launch, Server, eventually_eq};

use super::*;

fn at(minute: u32) -> String {
    format!("2025-01-01T12:{minute:02}:00Z")
}

#[test]
fn floats_and_extremes_are_exact_once_a_row_is_taken_back() {
    let value = "{ sum = 'sum(x)', mean = 'avg(x)', spread = 'variance(x)', most = 'max(x)', who = 'min_by(id, x)', top = 'top_k(x, 1)', bars = 'histogram(x, [1])' }";
    let server = Server::with_job(&format!(
        "name = 'j'\nsources.t = {{ primary_key = 'id', delete_when = 'deleted' }}\nstate = [{{ name = 's', key = '1', value = {value} }}]"
    ));
    let job = server.job("j");
    posting(&job, "t", r#"{"id":1,"x":1e300} {"id":2,"x":0.25} {"id":3,"x":0.25} {"id":4,"x":1.00} {"id":5,"x":-1e-300}"#).send().expect(200);
    post(&job, "t", [deleted(1), deleted(5)]);
    let text = job.lookup("s", "1").send().text;
    let expected = r#"{"sum":1.50,"mean":0.5,"spread":0.1875,"most":1.00,"who":2,"top":[{"value":"0.25","count":2}],"bars":[2,1]}"#;
    assert!(text.contains(expected), "{text}");
}

#[test]
fn a_row_moves_between_windows_and_a_sink_hears_of_one_that_is_emptied() {
    let job_file = "name = 'j'\nsources.t = { primary_key = 'id', delete_when = 'deleted', time = { field = 'at' } }\n\
        [[state]]\nname = 's'\nkey = 'k'\nvalue = 'max(x)'\nwindow = { type = 'tumbling', size = '1m' }\nsink = { type = 'file', path = 'out' }\n\
        [[state]]\nname = 'slides'\nkey = 'k'\nvalue = 'count(*)'\nwindow = { type = 'sliding', size = '2m', slide = '1m' }";
    let server = Server::with_job(job_file);
    let (job, row) = (
        server.job("j"),
        |id: u64, minute, x: i64| json!({ "id": id, "k": "a", "at": at(minute), "x": x }),
    );
    post(&job, "t", [row(1, 0, 5), row(2, 1, 9), row(3, 1, 2), row(4, 5, 0)]);
    let sent = || std::fs::read_to_string(server.path("out")).unwrap_or_default();
    eventually_eq(|| sent().lines().count(), 2);
    post(&job, "t", [row(1, 5, 5), json!({ "id": 2, "deleted": true, "at": at(2) })]);
    assert_eq!(all(&job, "s"), json!({ "a": { at(1): 2, at(5): 5 } }));
    assert_eq!(all(&job, "slides"), json!({ "a": { at(0): 1, at(1): 1, at(4): 2, at(5): 2 } }));
    let last_of = |minute| {
        sent()
            .lines()
            .rfind(|it| it.contains(&format!(r#""start":"{}""#, at(minute))))
            .unwrap()
            .to_owned()
    };
    eventually_eq(
        || (last_of(0).contains(r#""removed":"deleted""#), last_of(1).contains(r#""value":2"#)),
        (true, true),
    );
}

#[test]
fn windows_are_rows_that_retain_does_not_take_back_and_a_delete_does() {
    let job_file = "name = 'j'\ntime = { field = 'at' }\n\
        [[state]]\nname = 'minutes'\nkey = 'k'\nvalue = 'count(*)'\nwindow = { type = 'tumbling', size = '1m', retain = '2m' }\n\
        [[state]]\nname = 'peaks'\nfrom = 'minutes'\nkey = 'key'\nvalue = { most = 'max(value)', when = 'max_by(window_start, value)', all = 'sum(value)' }\n\
        window = { type = 'tumbling', size = '10m', allowed_lateness = '0s' }\n\
        [[state]]\nname = 'visits'\nkey = 'k'\nvalue = 'count(*)'\nwindow = { type = 'session', gap = '2m' }\n\
        [[state]]\nname = 'lengths'\nfrom = 'visits'\nkey = \"date_diff('minute', window_start, window_end)\"\nvalue = 'sum(value)'";
    let server = Server::with_job(job_file);
    let job = server.job("j");
    let send = |minutes: &[u32]| {
        job.post(json_lines(minutes.iter().map(|it| json!({ "k": "a", "at": at(*it) }))))
    };
    send(&[0, 3, 3]);
    assert_eq!(all(&job, "lengths"), json!({ "2": 3 }));
    send(&[1, 2, 9, 11]);
    // The minute from 9 can still change, so the ten that hold it are not final.
    send(&[9]);
    assert_eq!(all(&job, "lengths"), json!({ "5": 5, "2": 3 }));
    send(&[15]);
    let peaks = json!({ at(0): { "most": 2, "when": at(3), "all": 7 }, at(10): { "most": 1, "when": at(11), "all": 2 } });
    assert_eq!(
        (all(&job, "minutes"), all(&job, "peaks")),
        (json!({ "a": { at(15): 1 } }), json!({ "a": peaks }))
    );
    assert_eq!(job.entry("peaks", "a", "").unwrap()["windows"][0]["final"], true);
    job.request("DELETE", "/states/minutes/keys/a").send().expect(204);
    assert_eq!(all(&job, "peaks")["a"][at(10)]["all"], 1);
}

#[test]
fn a_key_that_expires_is_taken_back_and_a_bounded_job_finishes_after_its_stages() {
    let job_file = "name = 'j'\nsource = { type = 'generator', count = 20000, keys = 50 }\n\
        [[state]]\nname = 'items'\nkey = 'itemId'\nvalue = 'count(*)'\n\
        [[state]]\nname = 'brief'\nkey = 'itemId'\nvalue = 'count(*)'\nttl = '200ms'\n\
        [[state]]\nname = 'all'\nfrom = 'items'\nkey = '1'\nvalue = { items = 'count(*)', events = 'sum(value)' }\n\
        [[state]]\nname = 'recent'\nfrom = 'brief'\nkey = '1'\nvalue = 'count(*)'";
    let server = Server::with_job(job_file);
    let job = server.job("j");
    let report = job.wait_until(qstate_proto::report::JobStatus::Finished);
    assert_eq!(job.value("all", "1"), Some(json!({ "items": 50, "events": 20000 })));
    assert!(report.states[3].applied > 0);
    eventually_eq(|| job.value("recent", "1"), None);
}

#[test]
fn a_state_of_several_sources_goes_by_the_least_watermark() {
    let job_file = "name = 'j'\nsources.views.time.field = 'at'\nsources.buys = { time.field = 'when', step = [{ set = { page = 'item' } }] }\n\
        [[state]]\nname = 's'\nfrom = ['views', 'buys']\nkey = 'page'\nvalue = { by = 'count_by(_source)', paid = 'sum(price)' }\n\
        window = { type = 'tumbling', size = '1m', allowed_lateness = '0s' }";
    let server = Launch::run().job(job_file).start();
    let job = server.job("j");
    post(&job, "views", [0, 9].map(|minute| json!({ "page": "a", "at": at(minute) })));
    let report = post(
        &job,
        "buys",
        [0, 1, 0].map(|minute| json!({ "item": "a", "when": at(minute), "price": 3 })),
    );
    assert_eq!((report.states["s"].applied, report.states["s"].late), (2, 1));
    assert_eq!(all(&job, "s")["a"][at(0)], json!({ "by": { "buys": 1, "views": 1 }, "paid": 3 }));
    let report = job.report();
    assert_eq!(report.watermark.unwrap().to_string(), at(1));
    assert!(!report.warnings.iter().any(|it| it.contains("no record")), "{:?}", report.warnings);
}

#[test]
fn a_rust_job_has_tables_lookups_and_states_of_rows() {
    let mut server = qstate_tests::Launch::rust_job("shop").start();
    let (job, click) = (server.job("shop"), |id: u64| json!({ "customer_id": id }));
    post(&job, "customers", [customer(1, "DE"), json!({ "id": 2, "country": 7 })]);
    post(&job, "orders", [order(1, 1, 5), order(2, 1, 7)]);
    assert_eq!(post(&job, "web", [click(1), click(2), click(3)]).rejected, 1);
    server.crash_and_recover();
    post(&job, "app", [click(1)]);
    post(&job, "customers", [customer(1, "FR")]);
    post(&job, "orders", [deleted(1)]);
    assert_eq!(
        ["clicksByCountry", "countriesByClicks", "revenueByCountry"].map(|it| all(&job, it)),
        [
            json!({ "DE": 2, "none": 1 }),
            json!({ "1": { "n": 1 }, "2": { "n": 1 } }),
            json!({ "FR": { "total": 7 } })
        ]
    );
}
