use std::collections::BTreeSet;
use std::fs;

use fastrand::Rng;
use qstate_tests::{Server, ask_duckdb, eventually, repository};
use serde_json::{Value, json};

use super::{agree, cents, object, time_at};
use crate::fixtures::messages;

const CARDS: usize = 150;
const COLUMNS: &str = "\"at\": 'TIMESTAMP', card: 'TEXT', merchant: 'TEXT', amount: 'DECIMAL(12,2)', declined: 'BOOLEAN', lat: 'DOUBLE', lon: 'DOUBLE'";
const KM: &str = "round(2 * 6371 * asin(sqrt(pow(sin(radians(lat - lat0) / 2), 2) \
    + cos(radians(lat0)) * cos(radians(lat)) * pow(sin(radians(lon - lon0) / 2), 2))))";

/// A day's payments, each up to some seconds out of order. Cards stay near home, but for a few payments.
fn payments(rng: &mut Rng) -> Vec<String> {
    let payment = |index: i64| {
        let (card, is_far) = (rng.usize(..CARDS), rng.u8(..20) == 0);
        let at = 1_735_689_600_000 + (index ^ 3) * 4_320 + rng.i64(0..4_320);
        let lon = if is_far { rng.i64(-17_000..17_000) } else { card as i64 * 50 + rng.i64(0..30) };
        object([
            ("at", time_at(at)),
            ("card", format!("\"c{card:03}\"")),
            ("merchant", format!("\"m{}\"", rng.u8(..12))),
            ("amount", cents(rng.i64(50..40_000))),
            ("declined", (rng.u8(..9) == 0).to_string()),
            ("lat", cents(rng.i64(4_800..4_830))),
            ("lon", cents(lon)),
        ])
    };
    (0..20_000).map(payment).collect()
}

fn velocity_since(start: &str) -> String {
    let recent = format!("\"at\" >= TIMESTAMP '2025-01-01 {start}'");
    format!(
        "{{payments: count_if({recent}), spent: sum(amount) FILTER ({recent} AND NOT declined), \
         decline_rate: count_if({recent} AND declined) / nullif(count_if({recent}), 0), \
         merchants: count(DISTINCT merchant) FILTER ({recent})}}"
    )
}

#[test]
fn the_fraud_example_gives_duckdbs_features_for_a_day_in_one_request() {
    let job_file = fs::read_to_string(repository().join("examples/fraud/fraud.toml")).unwrap();
    let (mut server, payments) = (Server::with_job(&job_file), payments(&mut Rng::with_seed(3)));
    for some in payments.chunks(5_000) {
        assert_eq!(server.job("pay").post(some.concat()).accepted, 5_000);
    }
    let [minutes, hour, day] = ["23:49", "22:59", "00:00"].map(velocity_since);
    let queries = [
        format!("SELECT {{'10m': {minutes}, '1h': {hour}, '24h': {day}}} FROM t GROUP BY card ORDER BY card"),
        format!(
            "SELECT {{seconds_since_last: date_diff('second', at0, \"at\"), km_from_last: {KM}, times_the_average: round(amount / mean, 2)}} \
             FROM (SELECT *, lag(\"at\") OVER w at0, lag(lat) OVER w lat0, lag(lon) OVER w lon0, avg(amount) OVER w mean \
             FROM t WINDOW w AS (PARTITION BY card ORDER BY \"at\") QUALIFY lead(card) OVER w IS NULL) ORDER BY card"
        ),
        "SELECT {visits: count(*), first_at: min(\"at\")} FROM t WHERE merchant = 'm7' GROUP BY card ORDER BY card".to_owned(),
    ];
    let theirs = ask_duckdb(&payments.concat(), COLUMNS, &queries);

    let reads = (0..CARDS).map(|card| format!("c{card:03}")).flat_map(|card| {
        [
            json!({"job": "pay", "state": "velocity", "key": card, "spans": "10m,1h,24h", "at": "latest"}),
            json!({"job": "pay", "state": "card", "key": card}),
            json!({"job": "pay", "state": "pairs", "key": [card, "m7"]}),
        ]
    });
    let body = json!({"reads": Vec::from_iter(reads)}).to_string();
    let answer = server.http.request("POST", "/v1/get").body(body).send().expect(200);
    let mut suspects = BTreeSet::new();
    for (card, results) in
        answer["results"].as_array().unwrap().as_chunks::<3>().0.iter().enumerate()
    {
        let [velocity, last, pair] = results;
        for (ours, theirs) in
            [&velocity["values"], &last["value"], &pair["value"]].into_iter().zip(&theirs)
        {
            assert!(
                agree(ours, &theirs[card][0]),
                "card {card} has {ours}, not {}",
                theirs[card][0]
            );
        }
        let [km, seconds] =
            ["km_from_last", "seconds_since_last"].map(|it| last["value"][it].as_f64().unwrap());
        if km > 300.0 && km > seconds / 3.0 {
            suspects.insert(last["key"].to_string());
        }
    }
    assert!((5..CARDS / 4).contains(&suspects.len()), "{suspects:?}");
    eventually("the alerts that stand are those of the suspects", || {
        let mut standing = BTreeSet::new();
        for alert in messages(&server.process().stdout()) {
            match alert["removed"] {
                Value::Null => standing.insert(alert["key"].to_string()),
                _ => standing.remove(&alert["key"].to_string()),
            };
        }
        standing == suspects
    });
}
