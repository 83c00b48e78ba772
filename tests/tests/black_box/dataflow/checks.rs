//! What `check` refuses of a graph, and its trial on several samples.

use qstate_tests::{Launch, Process, Trial, assert_mentions};

use super::*;

#[test]
fn a_graph_that_cannot_work_is_refused_with_its_line() {
    let state = |settings: &str| {
        format!("[[state]]\nname = 'more'\nkey = '1'\n{}", settings.replace("; ", "\n"))
    };
    let count = |settings: &str| state(&format!("value = 'count(*)'; {settings}"));
    let changed = |from: &str, to: &str| SHOP.replacen(from, to, 1);
    let mut cases = Vec::from([
        (
            changed("from = \"orders\"", "from = 'countriesBySize'"),
            21,
            "a cycle: 'revenueByCountry' comes from 'countriesBySize' comes from 'revenueByCountry'",
        ),
        (changed("from = \"orders\"", "from = 'order'"), 23, "did you mean 'orders'?"),
        (
            changed("state = \"customers\", key", "state = 'clicks', key"),
            13,
            "give it a 'primary_key'",
        ),
        (changed("total > 1000", "totl > 1000"), 31, "did you mean 'total'?"),
        (changed("on = \"customer_id\"", "on = 'customer_id = id'"), 24, "and not a condition"),
        (changed("on = \"customer_id\"", "on = ['a', 'b']"), 24, "is not a list"),
        (
            changed("into = \"customer\" } }]", "into = 'customer', last = '1h' } }]"),
            13,
            "it has no windows",
        ),
        (changed("name = \"clicksByCountry\"", "name = 'clicks'"), 15, "both named 'clicks'"),
        (changed("partitions = 4", "time.field = 'at'"), 2, "goes in [sources.NAME]"),
        (changed("primary_key = \"id\"", ""), 6, "needs a 'primary_key'"),
    ]);
    let waiting = |name: &str, other: &str| {
        format!(
            "sources.{name} = {{ type = 'file', path = '{name}', primary_key = 'id', step = [{{ lookup = {{ state = '{other}', key = 'id', into = 'it' }} }}] }}\n"
        )
    };
    cases.push((
        format!("name = 'j'\n{}{}", waiting("a", "b"), waiting("b", "a")),
        2,
        "'a' waits for 'b' waits for 'a'",
    ));
    for (more, line, hint) in [
        (count(""), 33, "needs 'from'"),
        (state("value = 'last(id)'; from = 'orders'"), 33, "last(id) cannot"),
        (
            state("value = 'approx_count_distinct(id)'; from = 'orders'"),
            33,
            "must take back the rows of 'orders'",
        ),
        (count("from = 'orders'; ttl = '1h'"), 33, "with 'ttl'"),
        (
            count("from = 'orders'; window = { type = 'tumbling', size = '1m' }"),
            33,
            "give that a 'time'",
        ),
        (
            count("from = 'orders'; window = { type = 'session', gap = '1m' }"),
            33,
            "cannot be split",
        ),
        (count("from = ['clicks', 'orders']"), 37, "only sources of events"),
        (
            count("from = 'clicks'; join = { state = 'customers', on = 'id', into = 'c' }"),
            38,
            "use a lookup",
        ),
        (
            count(
                "from = 'orders'; where = 'c.totl > 1'; join = { state = 'revenueByCountry', on = 'id', into = 'c' }",
            ),
            39,
            "did you mean 'total'?",
        ),
    ] {
        cases.push((format!("{SHOP}{more}"), line, hint));
    }
    for (job_file, line, hint) in cases {
        let said = Process::run(&mut Launch::check().job(&job_file).command()).stderr;
        let problem =
            said.lines().find(|it| it.contains(hint)).unwrap_or_else(|| panic!("{hint}: {said}"));
        assert_mentions!(problem, format!("line {line}: "));
    }
}

#[test]
fn samples_are_read_in_their_order() {
    let files = [
        ("before.csv", "id,country\n1,DE\n"),
        ("clicks.jsonl", r#"{"customer_id":1}"#),
        ("after.csv", "id,country\n1,FR\n"),
        ("orders.jsonl", r#"{"id":1,"customer_id":1,"amount":2.50}"#),
    ];
    let check = |samples: &[&str]| {
        let launch = files
            .iter()
            .fold(Launch::check().job(SHOP), |launch, (name, text)| launch.file(name, text));
        Process::run(
            &mut samples.iter().fold(launch, |launch, it| launch.arg("--sample").arg(it)).command(),
        )
    };
    let states = Trial(check(&[
        "customers=before.csv",
        "orders=orders.jsonl",
        "clicks=clicks.jsonl",
        "customers=after.csv",
    ]))
    .states();
    assert_eq!(
        [&states["clicksByCountry"], &states["revenueByCountry"]],
        [&json!({ "DE": 1 }), &json!({ "FR": { "orders": 1, "total": 2.5 } })]
    );
    assert_mentions!(check(&["before.csv"]).stderr, "--sample customers=FILE");
    assert_mentions!(check(&["order=orders.jsonl"]).stderr, "did you mean 'orders'?");
}
