use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, assert_mentions, json_lines};
use serde_json::json;

use super::{ask, keys_of};
use crate::fixtures::{CLICKS, clicks_at, minute, windowed_clicks};

#[test]
fn ties_are_in_key_order_and_nulls_last_either_way() {
    let server = Server::with_job(&CLICKS.replace("count(*)", "max(n)"));
    let clicks = server.job("clicks");
    let values = json!({"e": null, "d": 2, "c": 10, "b": 2, "a": null, "f": -0.5});
    let events = values.as_object().unwrap().iter().map(|(item, n)| json!({"item": item, "n": n}));
    clicks.post(json_lines(events));

    let top = |below| keys_of(&ask(&clicks, "counts", below).expect(200)).concat();
    assert_eq!(
        ["top", "top?order=asc", "top?n=2", "top?prefix=d"].map(top),
        ["cbdfae", "fbdcae", "cb", "d"]
    );
}

#[test]
fn what_cannot_be_ranked_is_refused_with_what_can() {
    let job_file = r#"
        name = "sales"
        state = [
            { name = "totals", key = "shop", value = { orders = "count(*)", kinds = "count_by(kind)" } },
            { name = "latest", key = "shop", value = "last(*)" },
        ]
    "#;
    let server = Server::with_job(job_file);
    let sales = server.job("sales");
    let refusal = |state, below| ask(&sales, state, below).error("bad_request");
    assert_mentions!(refusal("totals", "top"), "orders, kinds");
    assert_mentions!(refusal("totals", "top?by=ordres"), "'orders'");
    assert_mentions!(refusal("totals", "top?by=orders&n=10001"), "10000");
    assert_mentions!(refusal("totals", "top?by=orders&order=up"), "asc or desc");

    let sale = |shop, kind, price| json!({"shop": shop, "kind": kind, "price": price});
    sales.post(json_lines([sale("a", "hat", 1), sale("a", "hat", 2), sale("b", "tea", 3)]));
    assert_mentions!(refusal("latest", "top"), "'by'", "price");
    assert_mentions!(refusal("latest", "top?by=prize"), "prize", "price");
    let top = |state, below| keys_of(&ask(&sales, state, below).expect(200)).concat();
    assert_eq!(
        [
            top("totals", "top?by=orders"),
            top("totals", "top?by=kinds.tea"),
            top("latest", "top?by=price")
        ],
        ["ab", "ba", "ba"]
    );
}

#[test]
fn a_windowed_top_is_of_the_window_that_holds_at_for_every_kind_of_window() {
    let events =
        [clicks_at("a", [0, 1, 2, 61]), clicks_at("b", [1, 60, 61]), clicks_at("c", [2, 2])];
    let windows = [
        "type = 'tumbling', size = '10m'",
        "type = 'sliding', size = '10m', slide = '5m'",
        "type = 'session', gap = '5m'",
    ];
    for window in windows {
        let source = "\n[source]\ntype = 'file'\npath = 'events.json'";
        let launch = Launch::run().job(&(windowed_clicks(window) + source));
        let server = launch.file("events.json", events.concat()).start();
        let clicks = server.job("clicks");
        clicks.wait_until(JobStatus::Finished);

        let top = |below: &str| ask(&clicks, "counts", below).expect(200);
        let early = top(&format!("top?at={}", minute(2)));
        assert_eq!(keys_of(&early), ["a", "c", "b"], "{window}");
        assert_eq!(early["entries"][0]["windows"].as_array().map(Vec::len), Some(1));
        assert_eq!(keys_of(&top("top")), ["b", "a"], "{window}");
        assert_eq!(top(&format!("top?at={}", minute(30)))["entries"], json!([]));
    }
}

/// Sums rise and fall, keys are deleted and windows pass, so leaders drop out and indexes run short.
#[test]
fn an_indexed_top_equals_a_full_scan_through_falls_deletions_and_kills() {
    let state = |name, more| {
        let value = "{ sum = 'sum(x)', n = 'count(*)', mean = 'sum(x) / count(*)' }";
        format!(
            "[[state]]\nname = '{name}'\nkey = 'k'\nvalue = {value}\ndelete_when = 'x = 0'\n{more}\n"
        )
    };
    let states =
        state("all", "") + &state("minutes", "window = { type = 'tumbling', size = '1m' }");
    let mut server =
        Server::with_job(&format!("name = 'j'\npartitions = 2\ntime.field = 'at'\n{states}"));
    let (mut rng, mut leaders) = (fastrand::Rng::with_seed(1), Vec::<String>::new());
    for round in 0..24 {
        if round % 10 == 9 {
            server.crash_and_recover();
        }
        let job = server.job("j");
        let at = minute(round / 6);
        let others = (0..700).map(
            |_| json!({"k": format!("k{}", rng.u16(..1500)), "x": rng.i64(-20..40), "at": at}),
        );
        let falls = leaders.iter().map(|key| json!({"k": key, "x": -1000 * (round % 2), "at": at}));
        job.post(json_lines(others.chain(falls)));
        for (state, window) in [("all", ""), ("minutes", "&at=latest")] {
            let all = ask(&job, state, &format!("keys?limit=10000{window}")).expect(200);
            for (by, order, n, prefix) in
                [("n", "asc", 5, ""), ("mean", "desc", 3, "k1"), ("sum", "desc", 1 + round * 3, "")]
            {
                let ranked = all["entries"].as_array().unwrap().iter().filter_map(|entry| {
                    let value = entry.get("value").or_else(|| entry["windows"][0].get("value"))?;
                    let rank = value[by].as_f64()? * if order == "asc" { 1.0 } else { -1.0 };
                    Some((rank + 0.0, entry["key"].as_str()?))
                        .filter(|(_, key)| key.starts_with(prefix))
                });
                let mut ranked = Vec::from_iter(ranked);
                ranked.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(b.1)));
                let query = format!("top?by={by}&order={order}&n={n}&prefix={prefix}{window}");
                leaders = keys_of(&ask(&job, state, &query).expect(200))
                    .iter()
                    .map(|it| it.to_string())
                    .collect();
                assert_eq!(
                    leaders,
                    Vec::from_iter(ranked[..n as usize].iter().map(|it| it.1)),
                    "{state}/{query}"
                );
            }
        }
    }
}
