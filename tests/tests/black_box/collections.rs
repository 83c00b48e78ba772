//! Aggregates that hold many elements: sets, maps and lists.

use std::collections::BTreeMap;

use qstate_tests::{Launch, Server, Signal, json_lines};
use serde_json::json;

#[test]
fn the_numbers_0_to_1024_go_to_one_map_and_one_list() {
    let mut server = Server::with_job(
        "name = 'numbers'\npartitions = 2\n\
         [[state]]\nname = 'map'\nkey = 'k'\nvalue = 'count_by(n)'\n\
         [[state]]\nname = 'list'\nkey = 'k'\nvalue = 'last_n(n, 2000)'\n\
         [[state]]\nname = 'tail'\nkey = 'k'\nvalue = 'last_n(n, 3)'\n\
         [[state]]\nname = 'set'\nkey = 'k'\nvalue = 'count(distinct n)'",
    );
    let job = server.job("numbers");
    for numbers in [0..=511, 512..=1024] {
        job.post(json_lines(numbers.map(|n| json!({"k": "a", "n": n}))));
        server.stop(Signal::TERM).success();
        server.start_again();
    }

    let map: BTreeMap<u64, u64> = serde_json::from_value(job.value("map", "a").unwrap()).unwrap();
    assert_eq!(map.iter().map(|(n, times)| n * times).sum::<u64>(), 524_800);
    assert_eq!(map.len(), 1025);
    assert_eq!(job.value("list", "a"), Some((0..=1024).collect()));
    assert_eq!(job.value("tail", "a"), Some(json!([1022, 1023, 1024])));
    assert_eq!(job.value("set", "a"), Some(json!(1025)));
}

const VISITS: &str = r#"
name = "visits"
partitions = 2

[[state]]
name = "sites"
key = "site"
delete_when = "op = 'd'"
value = { pages = "count(distinct page)", visits = "count_by(page)" }
"#;

/// Each is a prefix of the next, so that a careless range would take in its neighbour's elements.
const SITES: [&str; 4] = ["s", "s\0", "s\0s", "s\0ss"];

#[test]
fn sets_and_maps_stay_exact_through_eviction_checkpoints_kills_and_deletions() {
    // A round brings about 14 MB of elements, so the memory cannot keep those of earlier ones.
    let launch = Launch::run().job(VISITS).flag("--memory", "32MiB").flag("--max-log", "4MiB");
    let mut server = launch.start();
    let job = server.job("visits");
    let padding = "p".repeat(1000);
    let mut random = fastrand::Rng::with_seed(3);
    let mut expected = BTreeMap::<&str, BTreeMap<String, u64>>::new();

    // The site to delete in the middle of a round, and the signal that ends the round.
    let rounds = [
        (None, None),
        (Some(SITES[0]), Some(Signal::KILL)),
        (None, Some(Signal::TERM)),
        (Some(SITES[2]), None),
        (Some(SITES[2]), Some(Signal::KILL)),
    ];
    for (round, (deleted, signal)) in rounds.into_iter().enumerate() {
        let mut body = String::new();
        for event in 0..7000 {
            if let (3500, Some(site)) = (event, deleted) {
                body += &json_lines([json!({"site": site, "op": "d"})]);
                expected.remove(site);
            }
            let site = random.choice(SITES).unwrap();
            let page = format!("{}{padding}", random.u32(..10_000));
            body += &format!("{{\"site\": {}, \"page\": \"{page}\"}}\n", json!(site));
            *expected.entry(site).or_default().entry(page).or_default() += 1;
        }
        job.post(body);
        if let Some(signal) = signal {
            let _ = server.stop(signal);
            server.start_again();
        }
        for (site, visits) in &expected {
            let value = job.value("sites", site).unwrap();
            assert_eq!(value["pages"], visits.len(), "{site:?} in round {round}");
            assert!(value["visits"] == json!(visits), "{site:?} in round {round}");
        }
    }
}
