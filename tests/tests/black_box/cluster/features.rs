//! Scoring and purging, through any node.

use qstate_tests::{Cluster, eventually};
use serde_json::json;

use super::{hasty, log_of, post, shelved_in};
use crate::erasure::{
    CARD, CARDS, assert_only_the_card_is_gone, purge_everywhere, round, traces_in,
};
use crate::fixtures::files_under;
use crate::reads::gathered::{PAY, payment};

#[test]
fn any_node_scores_an_event_and_reads_many_states() {
    let cluster = Cluster::start(2);
    cluster.submit("pay", PAY);
    cluster.wait_until_even();
    let cards = Vec::from_iter((0..12).map(|card| format!("c{card}")));
    for node in 0..2 {
        for card in &cards {
            let post = cluster[node]
                .job("pay")
                .request("POST", "/events?read=byCard&read=pairs&merge=true");
            let entries =
                post.body(payment(card, "m", 1).to_string()).send().expect(200)["entries"].take();
            assert_eq!([&entries["byCard"]["value"], &entries["pairs"]["value"]], [node + 1; 2]);
        }
        let reads =
            cards.iter().map(|card| json!({"job": "pay", "state": "pairs", "key": [card, "m"]}));
        let body = json!({"reads": Vec::from_iter(reads)}).to_string();
        let results =
            cluster[1 - node].http.request("POST", "/v1/get").body(body).send().expect(200);
        for (result, card) in results["results"].as_array().unwrap().iter().zip(&cards) {
            assert_eq!(
                (&result["key"], &result["value"]),
                (&json!(json!([card, "m"]).to_string()), &json!(node + 1))
            );
        }
    }
}

#[test]
fn a_purge_reaches_owners_standbys_checkpoints_and_the_log() {
    let shelf = tempfile::tempdir().unwrap();
    let shelved = shelved_in(&shelf);
    let mut cluster = Cluster::start_with(2, move |launch| hasty(shelved(launch)));
    let job = cluster.submit("cards", CARDS);
    cluster.wait_until_even();
    (0..2).for_each(|number| drop(post(&job, &round(number))));
    let has_card = |bytes: &[u8]| bytes.windows(CARD.len()).any(|part| part == CARD.as_bytes());
    let in_shelf = || {
        let read = |file| std::fs::read(shelf.path().join(file)).unwrap_or_default();
        files_under(shelf.path()).into_iter().map(read).any(|it| has_card(&it))
    };
    eventually("a checkpoint has the card", in_shelf);

    // One of the two passes it on to the other.
    (0..2).for_each(|node| purge_everywhere(&cluster[node].job("cards")));
    assert!(!in_shelf());
    let log = log_of(&cluster, &job).read();
    assert!(!log.iter().any(|message| message.value.as_ref().is_some_and(|it| it.contains(CARD))));
    (0..2).for_each(|node| cluster[node].kill());
    for node in 0..2 {
        assert_eq!(traces_in(&cluster[node].path("data")), [""; 0]);
        cluster[node].respawn();
    }
    (0..2).for_each(|node| cluster[node].wait_until_ready());
    cluster.wait_until_even();
    assert_only_the_card_is_gone(&cluster[0].job("cards"), 2);
}
