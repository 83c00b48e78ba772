//! A job's input is decoded on all of its nodes, and means just what it does on one.

use std::fs;
use std::io::Write;

use flate2::write::GzEncoder;
use qstate_proto::report::JobStatus;
use qstate_tests::{
    Background, ClosedPort, Cluster, Job, Launch, Server, Signal, Topic, block_on, eventually,
    eventually_eq, json_lines,
};
use serde_json::{Value, json};

use super::{ITEMS, count, hasty, post, post_as, shelved_in};
use crate::binary::objects::Folder;
use crate::fixtures::{
    assert_comes_to, clicks_at, clicks_in, clicks_on, minute, outcomes, wait_for_condition,
    windowed_clicks,
};

const MINUTES: &str = "type = 'tumbling', size = '1m', allowed_lateness = '0s', retain = '30d'";

fn sequencer_of(cluster: &Cluster, job: &str) -> usize {
    eventually("the home partition has an owner", || {
        let stats = cluster.any().job(job).request("GET", "/stats").send();
        let stats: Value = serde_json::from_str(&stats.text).ok()?;
        let owner = stats["partitions"][0]["owner"].as_str()?;
        cluster.running().into_iter().find(|it| cluster[*it].native.to_string() == owner)
    })
}

#[test]
fn a_topic_counts_once_through_kills_an_update_and_new_partitions() {
    let (topic, mut cluster) = (Topic::new(5, &[]), Cluster::start_with(3, hasty));
    let file = format!("source = {{ {} }}\n{}", topic.settings(), clicks_in(6));
    cluster.submit("clicks", &file);
    let producer = topic.producer(&[]);
    let sending = Background::repeat(0, move |rounds| {
        producer.send_lines(*rounds % 5, &clicks_on(0..ITEMS));
        producer.flush();
        *rounds += 1;
        std::thread::sleep(std::time::Duration::from_millis(10));
    });
    let wait_for_shares = |cluster: &Cluster| {
        let job = cluster.any().job("clicks");
        wait_for_condition(&job, &format!("shared by {} nodes", cluster.running().len()));
        let before = count(&job, 0);
        eventually("every partition is read", || count(&job, 0) > before + 10);
    };
    for kills_sequencer in [false, true] {
        wait_for_shares(&cluster);
        let victim = (sequencer_of(&cluster, "clicks") + usize::from(!kills_sequencer)) % 3;
        cluster[victim].kill();
        wait_for_shares(&cluster);
        cluster[victim].start_again();
    }
    cluster.wait_until_even();
    let job = cluster.any().job("clicks");
    eventually_eq(|| job.put(&(file.clone() + "where = 'true'")).status, 200);
    wait_for_shares(&cluster);
    topic.grow_to(6);
    topic.send_lines(5, &clicks_on(0..ITEMS));
    let rounds = sending.finish() as u64 + 1;

    assert_comes_to(&job, (rounds * ITEMS, 0));
    (0..ITEMS).for_each(|item| eventually_eq(|| count(&job, item), rounds));
    eventually("the group has every node's offsets", || {
        topic.progress("qstate-clicks").iter().all(|it| it.0 == Some(it.1))
    });
}

#[test]
fn the_watermark_waits_for_the_partitions_on_every_node() {
    let (topic, cluster) = (Topic::new(3, &[]), Cluster::start(3));
    let file =
        windowed_clicks(MINUTES).replace("[time]", "[time]\nidle_after = '1h'\nmax_delay = '0s'");
    let file = file.replace("partitions = 2", "partitions = 3");
    let job = cluster.submit("clicks", &format!("source = {{ {} }}\n{file}", topic.settings()));
    wait_for_condition(&job, "shared by 3 nodes");
    // Each partition in turn runs ahead of the others.
    for round in 0..3 {
        for partition in (round..round + 3).map(|it| it % 3) {
            topic.send_lines(partition as i32, &clicks_at("a", round * 10..round * 10 + 10));
            let sent = (round * 3 + (partition + 3 - round) % 3 + 1) as u64 * 10;
            assert_comes_to(&job, (sent, 0));
        }
        eventually_eq(
            || job.report().watermark.map(|it| it.to_string()),
            Some(minute(round * 10 + 9)),
        );
    }
    assert_eq!(job.report().states[0].late, 0);
}

#[test]
fn the_partitions_of_a_silent_node_do_not_go_idle() {
    let (topic, mut cluster) = (Topic::new(2, &[]), Cluster::start(2));
    let file =
        windowed_clicks(MINUTES).replace("[time]", "[time]\nidle_after = '3s'\nmax_delay = '0s'");
    let job = cluster.submit("clicks", &format!("source = {{ {} }}\n{file}", topic.settings()));
    cluster.wait_until_even();
    wait_for_condition(&job, "shared by 2 nodes");
    let sequencer = sequencer_of(&cluster, "clicks");
    cluster[1 - sequencer].process().freeze();
    // The other node has partition 0.
    topic.send_lines(0, &clicks_at("a", [0]));
    let mut minutes = 0;
    eventually("the sequencer reads alone", || {
        minutes += 1;
        topic.send_lines(1, &clicks_at("a", [minutes]));
        cluster[sequencer].process().stderr().contains("on one node for now")
    });
    cluster[1 - sequencer].process().signal(Signal::CONT);
    assert_comes_to(&job, (minutes as u64 + 1, 0));
    assert_eq!(job.report().states[0].late, 0);
}

#[test]
fn nor_do_they_while_the_other_partitions_are_quiet() {
    let topic = Topic::new(2, &[]);
    let mut cluster = Cluster::start_with(2, |it| it.flag("--lease", "1h"));
    let file =
        windowed_clicks(MINUTES).replace("[time]", "[time]\nidle_after = '7s'\nmax_delay = '0s'");
    cluster.submit("clicks", &format!("source = {{ {} }}\n{file}", topic.settings()));
    cluster.wait_until_even();
    let sequencer = sequencer_of(&cluster, "clicks");
    let job = cluster[sequencer].job("clicks");
    wait_for_condition(&job, "shared by 2 nodes");
    for (partition, at) in [(0, 0), (1, 9)] {
        topic.send_lines(partition, &clicks_at("a", [at]));
        assert_comes_to(&job, (partition as u64 + 1, 0));
    }
    cluster[1 - sequencer].process().freeze();
    topic.send_lines(0, &clicks_at("a", [1]));
    eventually("the sequencer reads alone", || {
        cluster[sequencer].process().stderr().contains("on one node for now")
    });
    cluster[1 - sequencer].process().signal(Signal::CONT);
    assert_comes_to(&job, (3, 0));
    assert_eq!(job.report().states[0].late, 0);
    eventually("the watermark is let go", || {
        job.report().watermark.is_some_and(|it| it.to_string() >= minute(1))
    });
}

#[test]
fn a_node_that_cannot_reach_the_source_leaves_its_share_to_the_sequencer() {
    let folder = Folder::new();
    files().for_each(|(name, text)| folder.write(&name, text));
    let file = folder.read_by("*.jsonl", "", &windowed_clicks(MINUTES));
    let (shelf, nowhere) = (tempfile::tempdir().unwrap(), ClosedPort::any());
    let mut cluster = Cluster::start_with(1, shelved_in(&shelf));
    let cut_off = cluster
        .member(Launch::run())
        .env("AWS_ENDPOINT_URL_S3", format!("http://{}", nowhere.address()));
    cluster.nodes.push(Server::spawn(cut_off));
    // Each job's sequencer is on another node than the last's.
    let mut names = (0..).map(|number| format!("job{number}"));
    eventually("the other node has been given a share", || {
        let name = names.next().unwrap();
        let job = cluster[0].submit(&name, &file.replace("clicks", &name));
        if sequencer_of(&cluster, &name) == 0 {
            assert_eq!(result_of(&job).1[..2], [41_979, 7]);
        }
        cluster[0].process().stderr().contains("on one node for now")
    });
}

/// Each goes back in time twice, which makes events late only in the last.
fn files() -> impl Iterator<Item = (String, String)> {
    let note = "x".repeat(200);
    let event = move |at: i64| json!({"item": at % 7, "time": minute(at / 100 % 20), "note": note});
    (0..7).map(move |file| {
        (format!("{file}.jsonl"), json_lines((file..6000).map(&event)) + "broken\n")
    })
}

/// All that a finished job has made of its input.
fn result_of(job: &Job) -> (Value, [u64; 3]) {
    let report = job.wait_until(JobStatus::Finished);
    let page = job.request("GET", "/states/counts/keys").send().expect(200);
    let windows =
        page["entries"].as_array().unwrap().iter().map(|it| it["windows"].clone()).collect();
    (windows, [report.events.accepted, report.events.rejected, report.states[0].late])
}

/// A job may have read all before its other nodes are ready, and is then made again.
fn is_divided_with_the_same_result(cluster: &mut Cluster, file: &str, alone: &Server) {
    let expected = result_of(&alone.job("clicks"));
    assert!(expected.1[2] > 0, "some events are late");
    eventually("the source is divided", || {
        let job = cluster.submit("clicks", file);
        assert_eq!(result_of(&job), expected);
        job.request("DELETE", "").send().expect(204);
        let logs = String::from_iter(cluster.nodes.iter_mut().map(|it| it.process().stderr()));
        assert!(!logs.contains("on one node for now"), "{logs}");
        logs.contains("dividing")
    });
}

#[test]
fn files_give_what_they_do_on_one_machine() {
    let directory = tempfile::tempdir().unwrap();
    files().for_each(|(name, text)| fs::write(directory.path().join(name), text).unwrap());
    let path = directory.path().display().to_string();
    let file = format!(
        "source = {{ type = 'file', path = '{path}/*.jsonl' }}\n{}",
        windowed_clicks(MINUTES)
    );
    let mut cluster = Cluster::start_with(3, move |launch| launch.flag("--allow-path", &path));
    is_divided_with_the_same_result(&mut cluster, &file, &Server::with_job(&file));

    // The last value of a key depends on the order of the files.
    let in_order = file.replace("clicks", "ordered").replace("count(*)", "last(note)");
    cluster.submit("ordered", &in_order).wait_until(JobStatus::Finished);
    let logs = String::from_iter(cluster.nodes.iter_mut().map(|it| it.process().stderr()));
    assert!(!logs.lines().any(|it| it.contains("dividing") && it.contains("ordered")));
}

#[test]
fn so_do_objects() {
    let folder = Folder::new();
    files().for_each(|(name, text)| folder.write(&name, text));
    let file = folder.read_by("*.jsonl", "", &windowed_clicks(MINUTES));
    is_divided_with_the_same_result(
        &mut Cluster::start(3),
        &file,
        &Launch::run().job(&file).start(),
    );
}

#[test]
fn a_large_post_has_the_same_answer_from_any_node_and_counts_once() {
    let cluster = Cluster::start(2);
    let file = windowed_clicks(MINUTES);
    cluster.submit("clicks", &file);
    cluster.wait_until_even();
    let other = &cluster[1 - sequencer_of(&cluster, "clicks")];
    let (job, alone) = (other.job("clicks"), Server::with_job(&file));
    let answer = |report| {
        let mut answer = json!(report);
        answer["position"].take();
        answer
    };
    for (round, events) in [(0, 500), (1, 60_000)] {
        let clicks = (0..events)
            .map(|at| json!({"item": at, "time": minute(round * 100 + at * 10 / events)}));
        let body = format!("{{broken\n{}{}", json_lines(clicks), clicks_at("late", [0]));
        let expected = answer(alone.job("clicks").post(&body));
        for _retry in 0..2 {
            assert_eq!(answer(post_as(&job, &format!("round {round}"), &body)), expected);
        }
        let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(body.as_bytes()).unwrap();
        let packed = packed.finish().unwrap();
        let upload =
            |server: &Server| answer(block_on(server.client().ingest("clicks", &packed)).unwrap());
        assert_eq!(upload(other), upload(&alone));
    }
    assert_eq!(
        outcomes(&job.report(), "counts"),
        outcomes(&alone.job("clicks").report(), "counts")
    );
}

#[test]
fn a_post_from_the_future_is_a_stray_though_another_node_has_had_the_timely_ones() {
    let cluster = Cluster::start(2);
    cluster.submit("clicks", &windowed_clicks(MINUTES));
    cluster.wait_until_even();
    let sequencer = sequencer_of(&cluster, "clicks");
    let soon = (jiff::Timestamp::now() + jiff::SignedDuration::from_mins(10)).to_string();
    let strays = json_lines((0..500).map(|item| json!({"item": item, "time": soon})));
    for (round, (timely, ahead)) in
        [(1 - sequencer, sequencer), (sequencer, 1 - sequencer)].into_iter().enumerate()
    {
        post(&cluster[timely].job("clicks"), &clicks_at("a", [round as i64; 500]));
        assert_eq!(post(&cluster[ahead].job("clicks"), &strays).accepted, 500);
    }
    assert_eq!(post(&cluster[0].job("clicks"), &clicks_at("a", [2])).states["counts"].late, 0);
}
