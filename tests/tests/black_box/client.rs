//! The Rust client against a real server.

use std::time::Duration;
use std::{fs, thread};

use qstate_client::{ErrorCode, QueryableStateClient};
use qstate_proto::report::JobStatus;
use qstate_tests::{ClosedPort, Launch, Server, assert_mentions, block_on, eventually};
use tokio::task::JoinSet;

use crate::fixtures::{CLICKS, clicks_in, clicks_on, count};

fn impatient(addresses: &str) -> Result<QueryableStateClient, qstate_client::Error> {
    block_on(QueryableStateClient::builder(addresses).timeout(Duration::from_secs(1)).connect())
}

#[test]
fn a_miss_is_not_cached() {
    let server = Launch::run().start();
    let counts = server.client().state::<u64>("clicks", "counts");
    assert_eq!(block_on(counts.get("a")).unwrap_err().code(), Some(ErrorCode::UnknownJob));

    let clicks = server.submit("clicks", CLICKS);
    assert_eq!(block_on(counts.get("a")).unwrap(), None);
    clicks.post(clicks_on(["a"]));
    assert_eq!(block_on(counts.get("a")).unwrap(), Some(1));
}

#[test]
fn a_name_follows_its_job_through_deletion_and_creation() {
    let server = Server::with_job(CLICKS);
    let clicks = server.job("clicks");
    let counts = server.client().state::<u64>("clicks", "counts");
    (0..5).for_each(|_| drop(clicks.post(clicks_on(["a"]))));
    assert_eq!(block_on(counts.get("a")).unwrap(), Some(5));

    clicks.request("DELETE", "").send().expect(204);
    server.submit("clicks", &clicks_in(3)).post(clicks_on(["a"]));
    assert_eq!(block_on(counts.get("a")).unwrap(), Some(1));
}

#[test]
fn four_threads_with_1024_requests_in_flight_each_get_their_own_answers() {
    let job_file = "name = 'squares'\n[[state]]\nname = 'of'\nkey = 'n'\nvalue = 'max(square)'";
    let server = Server::with_job(job_file);
    let events = (0..1024).map(|n| format!("{{\"n\": {n}, \"square\": {}}}\n", n * n));
    server.job("squares").post(events.collect::<String>());

    let client = server.client();
    let ask_for_all = || async {
        let mut requests = JoinSet::new();
        for n in 0..1024 {
            let squares = client.state::<u64>("squares", "of");
            requests.spawn(async move {
                assert_eq!(squares.get(&n.to_string()).await.unwrap(), Some(n * n));
            });
        }
        requests.join_all().await;
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| block_on(ask_for_all()));
        }
    });
    assert_eq!(client.stats().location_lookups, 1);
}

#[test]
fn a_wrong_type_is_an_error_that_names_both_types() {
    let server = Server::with_job(CLICKS);
    server.job("clicks").post(clicks_on(["a"]));

    let error = block_on(server.client().state::<String>("clicks", "counts").get("a")).unwrap_err();
    assert_mentions!(error, "String", "integer");
    assert_eq!(error.code(), None);
}

#[test]
fn a_closed_port_is_an_error_that_names_it() {
    let port = ClosedPort::any();
    let address = port.address().to_string();
    assert_mentions!(impatient(&address).err().unwrap(), address);
}

#[test]
fn a_dead_address_among_several_is_passed_over() {
    let (server, dead) = (Server::with_job(CLICKS), ClosedPort::any());
    server.job("clicks").post(clicks_on(["a"]));

    let addresses = format!("{},{}", dead.address(), server.native);
    let client = block_on(QueryableStateClient::connect(&addresses)).unwrap();
    assert_eq!(block_on(client.state::<u64>("clicks", "counts").get("a")).unwrap(), Some(1));
}

#[test]
fn requests_fail_while_the_server_is_gone_and_the_same_client_works_once_it_is_back() {
    let mut server = Server::with_job(CLICKS);
    server.job("clicks").post(clicks_on(["a"]));
    let client = eventually("the client connects", || impatient(&server.native.to_string()));
    let read = || {
        let counts = client.state::<u64>("clicks", "counts");
        async move { counts.get("a").await }
    };
    let read_many = || async { (0..64).map(|_| read()).collect::<JoinSet<_>>().join_all().await };
    assert_eq!(eventually("a read is answered", || block_on(read())), Some(1));

    // Frozen, the server keeps its connections open, so only the deadline can end a request.
    server.process().freeze();
    assert!(block_on(read()).is_err());
    thread::scope(|scope| {
        let in_flight = scope.spawn(|| block_on(read_many()));
        server.kill();
        assert!(in_flight.join().unwrap().iter().all(Result::is_err));
    });

    server.start_again();
    assert_eq!(eventually("a read is answered again", || block_on(read())), Some(1));
}

#[test]
fn a_read_within_its_deadline_rides_out_a_restart() {
    let mut server = Server::with_job(CLICKS);
    server.job("clicks").post(clicks_on(["a"]));
    let counts = server.client().state::<u64>("clicks", "counts");
    assert_eq!(block_on(counts.get("a")).unwrap(), Some(1));

    server.kill();
    let read = thread::spawn(move || block_on(counts.get("a")));
    server.start_again();
    assert_eq!(read.join().unwrap().unwrap(), Some(1));
}

#[test]
fn a_job_is_managed_from_submission_to_deletion() {
    let server = Launch::run().start();
    let client = server.client();
    let id = block_on(client.submit(CLICKS)).unwrap().id;
    assert_eq!(block_on(client.jobs()).unwrap()[0].id, id);

    let report = block_on(client.ingest("clicks", clicks_on(["a"]) + "nonsense")).unwrap();
    assert_eq!((report.accepted, report.rejected, report.errors[0].line), (1, 1, 2));
    assert_eq!(block_on(client.rejects("clicks")).unwrap()[0].record, "nonsense");
    assert_eq!(block_on(client.status(&id.to_string())).unwrap().events.received, 2);

    assert_eq!(block_on(client.cancel("clicks")).unwrap().status, JobStatus::Cancelled);
    let refusal = block_on(client.ingest("clicks", clicks_on(["a"]))).unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::Conflict));

    block_on(client.delete("clicks")).unwrap();
    assert_eq!(block_on(client.jobs()).unwrap(), []);
}

#[test]
fn a_file_may_be_larger_than_a_request_and_reports_its_progress() {
    let server = Launch::run().job(CLICKS).flag("--max-request", "512KiB").start();
    let (path, item) = (server.path("clicks.csv"), "a".repeat(99));
    let text = "item\n".to_owned() + &format!("{item}\n").repeat(8000);
    fs::write(&path, &text).unwrap();

    let (client, mut progress) = (server.client(), Vec::new());
    let report = block_on(client.ingest_file("clicks", &path, |sent| progress.push(sent))).unwrap();
    assert_eq!((report.accepted, report.rejected), (8000, 0));
    assert_eq!(count(&server.job("clicks"), &item), 8000);
    assert!(progress.len() > 1 && progress.is_sorted(), "{progress:?}");
    assert_eq!(progress.last(), Some(&(text.len() as u64)));
}
