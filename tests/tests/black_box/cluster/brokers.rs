//! The Kafka that holds the logs: several brokers, logins, limits and properties.

use std::fs::File;

use qstate_tests::{Background, Broker, Cluster, Job, Launch, Process, Server, Signal, Topic};
use qstate_tests::{assert_mentions, eventually, eventually_eq, json_lines};
use serde_json::json;

use super::{ITEMS, assert_each_has, fill, filled, hasty, post, post_as};
use crate::fixtures::{assert_comes_to, clicks_in, clicks_named, clicks_on};

fn scram(password: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n\
         sasl.username=qstate\nsasl.password={password}\n"
    )
}

fn with_properties(launch: Launch, properties: &str) -> Launch {
    launch.file("kafka.properties", properties).flag("--kafka-properties", "kafka.properties")
}

fn log_on(broker: &Broker, cluster: &Cluster, job: &Job) -> Topic {
    let name = format!("{}-log-{}", cluster.name, job.report().id);
    Topic { brokers: broker.address().to_string(), name }
}

/// It is one test, since each broker takes seconds to start.
#[test]
fn a_log_gets_three_replicas_whichever_brokers_are_up_and_all_log_in_with_scram() {
    let first = Broker::first_of_three();
    let (mut second, address) = (first.add(2), first.scram_address());
    let cluster = Cluster::start_with(2, move |launch| {
        with_properties(launch.flag("--kafka", address), &scram("qstate-secret"))
            .env("QSTATE_SECRET_KAFKA", "qstate-secret")
    });

    // Kafka has yet to hear of its third broker.
    let refusal = cluster[0].job("clicks").put(&clicks_in(6)).error("not_ready");
    assert_mentions!(refusal, "needs 3 replicas");
    let with_job = cluster.member(Launch::run()).job(&clicks_in(6));
    let mut waiting = Process::spawn(&mut with_job.command());
    eventually("a node with a job file waits", || waiting.stderr().contains("needs 3 replicas"));
    waiting.signal(Signal::TERM);
    assert_mentions!(waiting.wait().failure(2), "stopped before");
    let mut third = first.add(3);
    let cluster = filled(cluster);

    third.stop();
    let input = first.topic(1);
    input.send_lines(0, &clicks_on(0..ITEMS));
    let source = format!(
        "source = {{ type = 'kafka', brokers = '{address}', topic = '{}', properties = {{ \
         security.protocol = 'SASL_PLAINTEXT', sasl.mechanism = 'SCRAM-SHA-256', \
         sasl.username = 'qstate', sasl.password = '${{QSTATE_SECRET_KAFKA}}' }} }}\n",
        input.name
    );
    let later = cluster[1].submit("later", &(source + &clicks_named("later")));
    assert_comes_to(&later, (ITEMS, 0));
    assert_eq!(log_on(&first, &cluster, &later).replicas(), [3, 3]);
    assert!(!later.report().warnings.concat().contains("min.insync.replicas"));
    let clicks = cluster[0].job("clicks");
    fill(&clicks);
    assert_each_has(&clicks, 2);

    // One replica is too few to acknowledge anything.
    second.stop();
    let unanswered = clicks.events(clicks_on(0..ITEMS)).header("Idempotency-Key", "third").send();
    assert!(matches!(unanswered.status, 503 | 504), "{}", unanswered.text);
    clicks.wait_for("it says why", |it| it.warnings.concat().contains("1 of the 3 replicas"));
    second.start_again();
    clicks.wait_for("the log takes writes", |it| it.warnings.is_empty());
    post_as(&clicks, "third", &clicks_on(0..ITEMS));
    assert_each_has(&clicks, 3);
    clicks.wait_for("the warning is gone", |it| it.warnings.is_empty());

    let stranger = Cluster::start_with(1, move |launch| {
        with_properties(launch.flag("--kafka", address), &scram("hunter2"))
    });
    let refusal = stranger[0].job("clicks").put(&clicks_in(1)).error("not_ready");
    assert!(refusal.contains("SASL") && !refusal.contains("hunter2"), "{refusal}");
}

#[test]
fn records_and_frames_of_many_mebibytes_pass_through_a_managed_kafka() {
    let broker = Broker::start(|_| vec!["create.topic.policy.class.name=ManagedPolicy".into()]);
    let address = broker.address();
    let mut cluster = Cluster::start_with(1, move |launch| {
        hasty(launch)
            .flag("--kafka", address)
            .flag("--max-record", "8MiB")
            .flag("--checkpoint-every", "300d")
    });
    let job_file = clicks_in(1) + "[[state]]\nname = 'texts'\nkey = 'item'\nvalue = 'last(text)'\n";
    let job = cluster.submit("clicks", &job_file);

    // Random text does not compress.
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = [5 << 20, 10, (1 << 20) - 100, 700 << 10, 700 << 10, 700 << 10];
    let texts = lengths.map(|it| String::from_iter((0..it).map(|_| random.alphanumeric())));
    let events = texts.iter().enumerate().map(|(item, text)| json!({"item": item, "text": text}));
    assert_eq!(post(&job, &json_lines(events)).accepted, 6);
    let assert_is_whole = |node: &Server| {
        for (item, text) in texts.iter().enumerate() {
            assert_eq!(super::count(&node.job("clicks"), item), 1);
            assert!(node.job("clicks").value("texts", &item.to_string()) == Some(json!(text)));
        }
    };
    assert_is_whole(&cluster[0]);

    // A node with nothing but the log reads the same.
    cluster[0].kill();
    cluster.add();
    assert_is_whole(&cluster[1]);
}

#[test]
fn properties_that_are_meant_for_other_clients_do_not_stop_the_log() {
    for alone in ["socket.timeout.ms=60000", "message.max.bytes=10000000"] {
        let cluster = filled(Cluster::start_with(1, |it| with_properties(it, alone)));
        assert_each_has(&cluster[0].job("clicks"), 1);
    }
    let properties = "socket.timeout.ms=60000\nmessage.max.bytes=10000000\nreconnect.backoff.ms=1000\n\
        enable.idempotence=false\nrequest.required.acks=1\nmax.in.flight=100\nretries=0\n\
        delivery.timeout.ms=120000\nqueue.buffering.max.kbytes=1\nsession.timeout.ms=600000\n";
    let mut cluster = filled(Cluster::start_with(1, |it| with_properties(it, properties)));
    let job = cluster[0].job("clicks");
    post(&job, &clicks_on(vec!["many"; 10_000]));
    assert_each_has(&job, 1);
    eventually_eq(|| super::count(&job, "many"), 10_000);
    assert_mentions!(cluster[0].process().stderr(), "'message.max.bytes' is not used");
}

/// Kafka 4.4 drops a transaction's marker if its partition has no leader just then, as when the last replica stops.
#[test]
fn what_was_committed_as_the_broker_stopped_is_applied_with_no_further_post() {
    let mut broker = Broker::start(|_| Vec::new());
    let address = broker.address();
    let cluster = Cluster::start_with(1, move |launch| launch.flag("--kafka", address));
    let names = (0..8).map(|number| format!("clicks{number}"));
    let jobs = Vec::from_iter(names.map(|name| cluster.submit(&name, &clicks_named(&name))));
    for _ in 0..3 {
        let post = |job: &mut Job| drop(job.events(clicks_on(0..ITEMS)).send());
        let posters = Vec::from_iter(jobs.iter().map(|job| Background::repeat(job.clone(), post)));
        for job in &jobs {
            let before = job.report().events.accepted;
            job.wait_for("posts flow", |it| it.events.accepted > before + ITEMS);
        }
        broker.stop();
        drop(posters);
        broker.start_again();
        jobs.iter().for_each(|job| _ = job.wait_for("all is applied", |it| it.lag.records == 0));
    }
}

/// A node that has a job with one click on each item, and that never trims its log.
fn on_own_broker() -> (Broker, Cluster, Topic) {
    let broker = Broker::start(|_| vec!["broker.session.timeout.ms=3000".into()]);
    let address = broker.address();
    let cluster = filled(Cluster::start_with(1, move |launch| {
        hasty(launch).flag("--kafka", address).flag("--checkpoint-every", "300d")
    }));
    let log = log_on(&broker, &cluster, &cluster[0].job("clicks"));
    (broker, cluster, log)
}

fn segment_of(broker: &Broker, log: &Topic, shard: i32) -> File {
    let path = broker.directory_of(log, shard).join(format!("{:020}.log", 0));
    File::options().write(true).open(path).unwrap()
}

/// Kills the node, and starts another once the last transaction hangs in shard 0. `meanwhile` runs with Kafka down.
fn lose_last_marker(
    (broker, cluster, log): (&mut Broker, &mut Cluster, &Topic),
    meanwhile: impl FnOnce(),
) -> Job {
    /// What a batch of one control record takes.
    const MARKER_BYTES: u64 = 78;
    cluster[0].kill();
    let ends = log.offsets();
    broker.stop();
    let segment = segment_of(broker, log, 0);
    segment.set_len(segment.metadata().unwrap().len() - MARKER_BYTES).unwrap();
    meanwhile();
    broker.start_again();
    // Readers stop before its frame, its seal, and where its marker was.
    eventually("the transaction hangs", || log.offsets()[0].1 == ends[0].1 - 3);
    cluster.add();
    cluster[1].job("clicks")
}

#[test]
fn a_new_sequencer_keeps_a_frame_whose_commit_one_shard_has_lost() {
    let (mut broker, mut cluster, log) = on_own_broker();
    let job = lose_last_marker((&mut broker, &mut cluster, &log), || {});
    post(&job, &clicks_on((0..ITEMS).chain(0..ITEMS)));
    assert_each_has(&job, 3);
}

/// Shard 0 has a frame that hangs, and the others never got it. So it is as if Kafka had aborted it.
#[test]
fn a_new_sequencer_drops_a_frame_whose_abort_one_shard_has_lost() {
    let (mut broker, mut cluster, log) = on_own_broker();
    let others = Vec::from_iter((1..log.partitions()).map(|it| segment_of(&broker, &log, it)));
    let lengths = Vec::from_iter(others.iter().map(|it| it.metadata().unwrap().len()));
    fill(&cluster[0].job("clicks"));
    let job = lose_last_marker((&mut broker, &mut cluster, &log), || {
        others.iter().zip(lengths).for_each(|(segment, length)| segment.set_len(length).unwrap());
    });
    post(&job, &clicks_on((0..ITEMS).chain(0..ITEMS)));
    assert_each_has(&job, 3);
}
