//! Stages and lookups across nodes.

use qstate_tests::{Cluster, eventually};

use super::*;

#[test]
fn joins_and_lookups_stay_exact_through_an_update_and_the_loss_of_each_node() {
    let mut cluster = Cluster::start(3);
    let without_last = SHOP.split("[[state]]\nname = \"countriesBySize\"").next().unwrap();
    cluster.submit("shop", without_last);
    let countries = ["DE", "FR", "IT"];
    for round in 0..3u64 {
        cluster.wait_until_even();
        let job = cluster.nodes[(round as usize + 1) % 3].job("shop");
        let send = |source: &str, records: String| {
            let post = || {
                posting(&job, source, &records).header("Idempotency-Key", &round.to_string()).send()
            };
            eventually("the post is answered", || post().status == 200);
        };
        send("orders", json_lines((0..9000).map(|id| order(id, (id + round) % 300, id as i64))));
        std::thread::scope(|threads| {
            threads.spawn(|| {
                send(
                    "customers",
                    json_lines((0..300).map(|id| customer(id, countries[round as usize]))),
                )
            });
            cluster.nodes[round as usize].kill();
        });
        send("clicks", json_lines((0..600).map(|id| json!({ "customer_id": id }))));
        assert_eq!(
            all(&job, "revenueByCountry"),
            json!({ countries[round as usize]: { "orders": 9000, "total": 9000 * 8999 / 2 } })
        );
        cluster.nodes[round as usize].start_again();
        if round == 0 {
            cluster.wait_until_even();
            job.put(SHOP).expect(200);
        }
    }
    let job = cluster.any().job("shop");
    assert_eq!(
        all(&job, "clicksByCountry"),
        json!({ "DE": 300, "FR": 300, "IT": 300, "none": 900 })
    );
    assert_eq!(all(&job, "countriesBySize"), json!({ "large": 1 }));
}
