//! The options of a Rust job's Kafka source.

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, Topic, assert_mentions};
use serde_json::json;

use crate::fixtures::{assert_comes_to, wait_for_condition};

fn start(input: &Topic, output: &Topic, option: &str) -> Server {
    let topics = format!("{} {}", input.name, output.name);
    Launch::rust_job("kafka").env("TOPICS", topics).env("INPUT_OPTION", option).start()
}

fn send(topic: &Topic, amounts: &[u64]) {
    let producer = topic.producer(&[]);
    for amount in amounts {
        producer.send(0, Some(b"ann"), Some(json!({"amount": amount}).to_string().as_bytes()));
    }
    producer.flush();
}

#[test]
fn start_at_latest_leaves_out_what_the_topic_already_has() {
    let (input, output) = (Topic::new(1, &[]), Topic::new(1, &[]));
    send(&input, &[100]);
    let server = start(&input, &output, "start_at_latest");
    let job = server.job("kafka");
    job.wait_until(JobStatus::Running);
    send(&input, &[5]);
    assert_comes_to(&job, (1, 0));
    assert_eq!(job.value("sums", "ann"), Some(json!(5)));
}

#[test]
fn only_skip_data_loss_goes_on_past_messages_that_were_removed_unread() {
    let (input, output) = (Topic::new(1, &[]), Topic::new(1, &[]));
    send(&input, &[1]);
    let mut servers = ["", "skip_data_loss"].map(|option| start(&input, &output, option));
    for server in &mut servers {
        assert_comes_to(&server.job("kafka"), (1, 0));
        server.kill();
    }
    send(&input, &[100, 100, 5]);
    input.trim(0, 3);
    servers.iter_mut().for_each(Server::respawn);

    let [strict, skipping] = servers.each_ref().map(|server| server.job("kafka"));
    assert_mentions!(strict.wait_until(JobStatus::Failed).error.unwrap(), "offsets 1 to 2");
    assert_comes_to(&skipping, (2, 0));
    assert_eq!(skipping.value("sums", "ann"), Some(json!(6)));
    wait_for_condition(&skipping, "2 offsets were lost");
}
