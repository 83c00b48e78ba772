//! What the rest relies on and cannot see from outside, against the broker at `KAFKA_BROKERS`.

use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};

use super::*;
use crate::job::{JobFile, SourceSpec};

const PATIENCE: Duration = Duration::from_secs(60);

fn broker() -> String {
    std::env::var("KAFKA_BROKERS")
        .expect("KAFKA_BROKERS is needed: run `make test`, or use `scripts/services kafka`")
}

fn topic_at(broker: &str, name: &str) -> Topic {
    let job = format!(
        "name = 'job'\nsource = {{ type = 'kafka', brokers = '{broker}', topic = '{name}' }}\n\
         state = [{{ name = 'state', key = 'key', value = 'count(*)' }}]"
    );
    match JobFile::from_bytes(job.as_bytes()).unwrap().check().unwrap().sources[0].source.clone() {
        SourceSpec::Kafka(mut source) => source.topics.remove(0),
        other => panic!("{other:?}"),
    }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "waited in vain"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[tokio::test]
async fn a_consumer_tells_the_id_that_it_fetches_by() {
    let topic = topic_at(&broker(), &format!("topic{}", fastrand::u64(..)));
    let creator: AdminClient<_> =
        ClientConfig::new().set("bootstrap.servers", broker()).create().unwrap();
    let new = NewTopic::new(&topic.name, 1, TopicReplication::Fixed(1));
    creator.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    let admin = Admin::new(&topic, None, "any").unwrap();
    let (id, _) = eventually(|| admin.describe().ok());
    assert!(id.contradicts(&TopicId("other".into())), "{id:?} is not a real id");

    let mut consumer = Consumer::start(&topic, None, [(0, 0)].into_iter(), false).unwrap();
    assert!(matches!(eventually(|| consumer.peek(PATIENCE)), (0, Fetched::End(0))));
    assert_eq!(consumer.topic_id(), Some(id));
}

#[test]
fn a_broker_that_is_advertised_must_be_allowed_too() {
    let (advertised, given) = (broker(), broker().replace("127.0.0.1", "localhost"));
    let access = Access { hosts: vec![given.clone()], ..Access::default() };
    let admin = Admin::new(&topic_at(&given, "any"), Some(&access), "any").unwrap();
    let is_refusal = |problem: &KafkaError| problem.to_string().contains("--allow-host");
    let refusal = eventually(|| admin.describe().err().filter(is_refusal)).to_string();
    assert!(refusal.contains(&advertised), "{refusal}");
}
