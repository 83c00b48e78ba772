//! Nodes that die, pause, join and leave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::StreamExt;
use qstate_client::{Change, Scan};
use qstate_proto::ErrorCode;
use qstate_proto::wire::{Request, Response};
use qstate_tests::{
    Background, Cluster, Launch, Relay, Signal, block_on, eventually, eventually_eq,
};
use tempfile::TempDir;

use super::{ITEMS, assert_each_has, count, fill, filled, hasty, post, post_as, shelved_in};
use crate::fixtures::{clicks_in, clicks_on, files_under};

#[test]
fn a_client_outlives_the_only_node_that_it_was_given_and_sees_nothing_older() {
    let mut cluster = filled(Cluster::start_with(3, hasty));
    let state = cluster[0].client().state::<u64>("clicks", "counts");
    let read_all =
        || Vec::from_iter((0..ITEMS).map(|it| block_on(state.get(it.to_string())).unwrap()));
    let job = cluster[1].job("clicks");
    let once = || job.events(clicks_on(0..ITEMS)).header("Idempotency-Key", "k").send().status;
    eventually_eq(once, 200);
    assert_eq!(read_all(), [Some(2); ITEMS as usize]);

    cluster[0].kill();
    assert_eq!(read_all(), [Some(2); ITEMS as usize]);
    eventually_eq(once, 200);
    fill(&job);
    assert_eq!(read_all(), [Some(3); ITEMS as usize]);

    cluster.wait_until_even();
    for item in 0..ITEMS {
        let location = block_on(state.locate(item.to_string())).unwrap();
        assert_ne!(location.owner, cluster[0].native.to_string());
    }
}

#[test]
fn a_client_leaves_an_owner_that_is_silent() {
    let mut cluster = filled(Cluster::start_with(2, hasty));
    let state = cluster.client().state::<u64>("clicks", "counts");
    assert_eq!(block_on(state.get("7")).unwrap(), Some(1));
    let owner = cluster.holders("clicks", "counts", "7")[0];
    cluster[owner].process().freeze();
    assert_eq!(block_on(state.get("7")).unwrap(), Some(1));
    assert_eq!(block_on(state.scan(Scan::all())).unwrap().entries.len(), ITEMS as usize);
}

#[test]
fn a_post_leaves_a_node_that_has_fallen_silent_since_the_last() {
    let mut cluster = filled(Cluster::start_with(2, hasty));
    let seeds = format!("{},{}", cluster[0].native, cluster[1].native);
    let builder = qstate_client::QueryableStateClient::builder(&seeds);
    let client = block_on(builder.timeout(qstate_tests::PATIENCE / 4).connect()).unwrap();
    block_on(client.ingest("clicks", clicks_on(["new"]))).unwrap();
    cluster[0].process().freeze();
    block_on(client.ingest("clicks", clicks_on(["new"]))).unwrap();
    assert_eq!(block_on(client.state("clicks", "counts").get("new")).unwrap(), Some(2));
}

#[test]
fn a_replaced_sequencer_does_not_answer_a_retry_from_its_successors_receipt() {
    let mut cluster = Cluster::start_with(0, hasty);
    let etcd = Relay::to(&std::env::var("ETCD_URLS").unwrap());
    let old = cluster.member(Launch::run()).flag("--etcd", etcd.url()).start();
    post(&old.submit("clicks", &clicks_in(1)), &clicks_on(["a"]));
    etcd.cut();
    cluster.nodes.push(cluster.member(Launch::run()).flag("--checkpoint-every", "1d").start());
    eventually("the other node takes over", || cluster[0].process().stderr().contains("owning"));
    post_as(&cluster[0].job("clicks"), "k", &clicks_on(["a"]));

    let job = old.job("clicks");
    let stale = || job.request("GET", "/states/counts/keys/a?stale=true").send().expect(200);
    eventually_eq(|| stale()["value"].as_u64(), Some(2));
    let retry = job.events(clicks_on(["a"])).header("Idempotency-Key", "k").send();
    assert_ne!(retry.status, 200, "its position would be from before the post: {}", retry.text);
}

#[test]
fn an_owner_that_was_paused_past_its_lease_serves_uploads_and_sinks_nothing() {
    let shelf = TempDir::new().unwrap();
    let shelved = shelved_in(&shelf);
    let mut cluster =
        Cluster::start_with(0, move |launch| shelved(hasty(launch)).flag("--allow-path", "."));
    // Its way to etcd is cut too, so that nothing but its own clock can tell it.
    let etcd = Relay::to(&std::env::var("ETCD_URLS").unwrap());
    let mut old = cluster.member(Launch::run()).flag("--etcd", etcd.url()).start();
    let job_file = clicks_in(1) + "sink = { type = 'stdout', every = '10ms' }\n";
    let id = old.submit("clicks", &job_file).report().id;
    post(&old.job("clicks"), &clicks_on(["a"]));
    eventually("it sinks", || old.process().stdout().contains("\"value\":1"));
    // An upload that is under way may finish, though it cannot count. After a savepoint none is.
    old.job("clicks").wait_for("its delivery is marked", |it| it.sinks[0].pending_bytes == 0);
    old.cli(&["savepoint", "clicks", "saved"]).success();
    let uploaded = files_under(shelf.path()).pop().unwrap();
    let epoch_of =
        |path: &std::path::Path| path.file_name()?.to_str()?.split('-').next()?.parse::<u64>().ok();
    let (old_epoch, mut connection) = (epoch_of(&uploaded).unwrap(), old.connect());
    old.process().freeze();
    etcd.cut();

    // It uploads only when asked, or it could trim the log past the old owner.
    let new = cluster.member(Launch::run()).flag("--checkpoint-every", "1d");
    cluster.nodes.push(new.start());
    let job = cluster[0].job("clicks");
    post(&job, &clicks_on(["a"]));
    let before = files_under(shelf.path());
    let (state, key) = ("counts".to_owned(), "a".to_owned());
    connection.send(1, &Request::Get { job: id, state, key, after: None, windows: None });
    old.process().signal(Signal::CONT);
    let (_, answer) = connection.receive();
    assert!(matches!(&answer, Response::Error(it) if it.code == ErrorCode::NotOwner), "{answer:?}");
    assert_ne!(old.job("clicks").events(clicks_on(["b"])).send().status, 200);

    // It still applies the log, so it has had every chance.
    for clicks in 3..6 {
        post(&job, &clicks_on(["a"]));
        let stale = || old.job("clicks").request("GET", "/states/counts/keys/a?stale=true").send();
        eventually_eq(|| stale().expect(200)["value"].clone(), clicks.into());
        eventually("the new owner sinks", || {
            cluster[0].process().stdout().contains(&format!("\"value\":{clicks}"))
        });
    }
    cluster[0].cli(&["savepoint", "clicks", "saved"]).success();
    let added = eventually("the new owner uploads", || {
        let added = files_under(shelf.path()).into_iter().filter(|it| !before.contains(it));
        Some(Vec::from_iter(added.filter_map(|it| epoch_of(&it)))).filter(|it| !it.is_empty())
    });
    assert!(added.iter().all(|epoch| *epoch > old_epoch), "{added:?} after {old_epoch}");
    assert!(old.process().stdout().lines().all(|line| line.contains("\"value\":1")));
    assert_eq!(count(&job, "b"), 0);

    etcd.mend();
    assert_eq!(count(&old.job("clicks"), "a"), 5);
}

/// A request meets the very end of a node in few restarts, so `RESTARTS=500` makes more.
#[test]
fn nodes_join_leave_and_restart_with_no_error_for_a_client_and_its_watch_goes_on() {
    let mut cluster = filled(Cluster::start(2));
    let state = cluster.client().state::<u64>("clicks", "counts");
    let mut watch = block_on(state.watch_prefix("")).unwrap();
    let posts = Arc::new(AtomicU64::new(1));
    let posters = [(); 3].map(|()| {
        let (client, acknowledged) = (cluster.client(), posts.clone());
        // A read tells a client of the nodes that it was not given.
        let state = client.state::<u64>("clicks", "counts");
        Background::repeat((), move |()| {
            block_on(client.ingest("clicks", clicks_on(0..ITEMS))).unwrap();
            let least = acknowledged.fetch_add(1, Ordering::SeqCst) + 1;
            assert!(block_on(state.get("0")).unwrap() >= Some(least));
        })
    });
    let known = posts.clone();
    let reader = Background::repeat(0, move |item| {
        let least = known.load(Ordering::SeqCst);
        *item = (*item + 1) % ITEMS;
        assert!(block_on(state.get(item.to_string())).unwrap() >= Some(least));
    });

    cluster.add();
    cluster.wait_until_even();
    cluster[0].stop(Signal::TERM).success();
    cluster.wait_until_even();
    let restarts = std::env::var("RESTARTS").map_or(2, |it| it.parse().unwrap());
    for node in [1, 2].into_iter().cycle().take(restarts) {
        cluster[node].stop(Signal::TERM).success();
        cluster[node].respawn();
        cluster.wait_until_even();
    }
    let _ = (posters.map(Background::finish), reader.finish());

    let (posts, mut shown) = (posts.load(Ordering::SeqCst), [0; ITEMS as usize]);
    assert_each_has(&cluster.any().job("clicks"), posts);
    while shown != [posts; ITEMS as usize] {
        match block_on(watch.next()).unwrap().unwrap() {
            Change::Entry(entry) => {
                let last = &mut shown[entry.key.parse::<usize>().unwrap()];
                assert!(entry.value >= std::mem::replace(last, entry.value));
            }
            Change::Removed { key, .. } => panic!("{key} was never removed"),
            _ => {}
        }
    }
}

#[test]
fn a_standby_answers_stale_reads_at_once_and_never_with_an_older_value() {
    let mut cluster = Cluster::start(2);
    let job = cluster.submit("clicks", &clicks_in(1));
    post(&job, &clicks_on(["a"]));
    let [owner, standby] = cluster.holders("clicks", "counts", "a")[..] else { panic!() };
    let state = cluster[owner].client().state::<u64>("clicks", "counts");

    cluster[standby].process().freeze();
    post(&cluster[owner].job("clicks"), &clicks_on(vec!["a"; 20_000]));
    let fresh = block_on(state.stale().entry("a")).unwrap().unwrap();
    assert_eq!((fresh.value, fresh.stale), (20_001, false));
    cluster[owner].kill();
    cluster[standby].process().signal(Signal::CONT);

    // The owner's lease has yet to end.
    let stale = block_on(state.stale().entry("a")).unwrap().unwrap();
    assert_eq!((stale.value, stale.stale), (20_001, true));
    let over_http = cluster[standby].job("clicks").entry("counts", "a", "stale=true").unwrap();
    assert_eq!((&over_http["value"], &over_http["stale"]), (&20_001.into(), &true.into()));
}

#[test]
fn a_read_of_many_keys_fails_whole_while_a_partition_has_no_replica() {
    let shelf = TempDir::new().unwrap();
    let shelved = shelved_in(&shelf);
    let mut cluster = Cluster::start_with(2, move |it| {
        shelved(hasty(it)).flag("--standbys", 0).flag("--checkpoint-every", "200ms")
    });
    let job = cluster[0].submit("clicks", &clicks_in(2));
    eventually("each has a partition", || cluster.members().iter().all(|it| it.owned == 1));
    fill(&job);
    let log = super::log_of(&cluster, &job);
    eventually("the log is trimmed", || log.offsets().iter().all(|it| it.0 > 0));

    // Without its checkpoint, the dead node's partition cannot come back.
    cluster.nodes.iter_mut().for_each(|node| node.process().freeze());
    let hidden = TempDir::new().unwrap();
    let (there, away) = (shelf.path(), hidden.path().join("shelf"));
    std::fs::rename(there, &away).unwrap();
    cluster[1].kill();
    cluster[0].process().signal(Signal::CONT);
    for path in ["keys", "top"] {
        job.request("GET", &format!("/states/counts/{path}")).send().error("not_ready");
    }
    assert_eq!(cluster[0].http.get("/readyz").status, 503);

    for file in files_under(&away) {
        let home = there.join(&file);
        std::fs::create_dir_all(home.parent().unwrap()).unwrap();
        std::fs::rename(away.join(file), home).unwrap();
    }
    assert_each_has(&job, 1);
}
