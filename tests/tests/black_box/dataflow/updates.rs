//! Changing a graph, and moving it through a savepoint.

use qstate_tests::{Launch, assert_mentions};

use super::*;

#[test]
fn a_stage_that_changes_is_worked_out_anew_with_all_that_comes_from_it() {
    let server = Launch::run().start();
    let job = server.submit("shop", SHOP);
    post(&job, "customers", [customer(1, "DE"), customer(2, "FR")]);
    post(&job, "orders", [order(1, 1, 900), order(2, 2, 5), order(3, 2, 2000)]);
    let changed = SHOP
        .replace("key = \"customer.country\"", "key = 'customer.country'\nwhere = 'amount < 1000'");
    assert_mentions!(
        job.put(&changed).error("conflict"),
        "comes from 'revenueByCountry'",
        "?reset=revenueByCountry,countriesBySize"
    );
    assert_mentions!(
        job.request("PUT", "?keep=revenueByCountry,countriesBySize")
            .body(&changed)
            .send()
            .error("conflict"),
        "cannot be kept"
    );
    assert_mentions!(
        job.request("PUT", "?reset=customers").body(SHOP).send().error("conflict"),
        "?reset=customers,revenueByCountry,countriesBySize"
    );

    let report = job
        .request("PUT", "?reset=revenueByCountry,countriesBySize")
        .body(&changed)
        .send()
        .expect(200);
    assert_eq!(report["submitted"]["reset"], json!(["revenueByCountry", "countriesBySize"]));
    assert_eq!(all(&job, "countriesBySize"), json!({ "small": 2 }));
    post(&job, "orders", [deleted(3), deleted(1)]);
    assert_eq!(all(&job, "revenueByCountry"), json!({ "FR": { "orders": 1, "total": 5 } }));
    assert!(job.report().states.iter().all(|it| it.since.is_none()));
}

#[test]
fn the_short_form_becomes_one_of_several_sources_and_keeps_its_place() {
    let server = Launch::run()
        .file("a.jsonl", "{}\n{}\n")
        .file("b.jsonl", "{}\n")
        .flag("--allow-path", ".")
        .start();
    let (source, state) = (
        |file| format!("{{ type = 'file', path = '{file}.jsonl' }}"),
        |name, from| format!("[[state]]\nname = '{name}'\nkey = '1'\nvalue = 'count(*)'\n{from}\n"),
    );
    let job = server
        .submit("j", &format!("name = 'j'\nsource = {}\n{}", source("a"), state("first", "")));
    job.wait_until(qstate_proto::report::JobStatus::Finished);
    let sources = format!("name = 'j'\nsources.b = {}\nsources.a = {}\n", source("b"), source("a"));
    job.put(&format!("{sources}{}{}", state("first", "from = 'a'"), state("second", "from = 'b'")))
        .expect(200);
    assert_eq!(job.wait_until(qstate_proto::report::JobStatus::Finished).events.received, 3);
    assert_eq!(
        [job.value("first", "1"), job.value("second", "1")],
        [Some(json!(2)), Some(json!(1))]
    );
    assert_mentions!(
        job.put(&format!(
            "{sources}{}{}",
            state("first", "from = 'b'"),
            state("second", "from = 'b'")
        ))
        .error("conflict"),
        "its sources from 'a' to 'b'"
    );
}

#[test]
fn a_savepoint_with_changes_between_stages_is_restored_to_other_partitions() {
    let server = Launch::run().flag("--allow-path", ".").start();
    let job = server.submit("shop", SHOP);
    post(&job, "customers", (0..4).map(|id| customer(id, "DE")));
    post(&job, "orders", (0..80_000).map(|id| order(id, id % 4, id as i64)));
    let url = format!("file://{}", server.path("saved").display());
    std::thread::scope(|threads| {
        threads.spawn(|| post(&job, "customers", (0..4).map(|id| customer(id, "FR"))));
        qstate_tests::eventually("the rows are moving", || job.value("revenueByCountry", "FR"));
        server.cli(&["savepoint", "shop", &url]).success();
    });
    std::fs::write(
        server.path("copy.toml"),
        SHOP.replace("\"shop\"", "'copy'").replace("partitions = 4", "partitions = 3"),
    )
    .unwrap();
    server
        .cli(&["submit", server.path("copy.toml").to_str().unwrap(), "--from-savepoint", &url])
        .success();
    let copy = server.job("copy");
    post(&copy, "orders", [deleted(1)]);
    assert_eq!(
        all(&copy, "revenueByCountry"),
        json!({ "FR": { "orders": 79_999, "total": 80_000u64 * 79_999 / 2 - 1 } })
    );
    assert_eq!(all(&copy, "countriesBySize"), json!({ "large": 1 }));
}
