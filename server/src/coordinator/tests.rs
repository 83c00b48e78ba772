//! The contract of [`Coordinator`], which every implementation must pass. etcd's needs `ETCD_URLS` and
//! `KAFKA_BROKERS`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, LocalBoxFuture};
use qstate_proto::ErrorCode;
use qstate_proto::wire::Content;

use super::*;
use crate::catalog::Catalog;
use crate::cluster::etcd::EtcdSettings;
use crate::job::JobFile;
use crate::local::Local;
use crate::node::Node;
use crate::query::{self, Body, ReadOptions, Target};
use crate::runtime::{Post, Wait};
use crate::simulation::services::{self, Services};

const PATIENCE: Duration = Duration::from_secs(60);

fn submission(states: &[&str]) -> Submission {
    let state =
        |name: &&str| format!("[[state]]\nname = '{name}'\nkey = 'item'\nvalue = 'count(*)'\n");
    let file =
        format!("name = 'shop'\npartitions = 2\n{}", String::from_iter(states.iter().map(state)));
    let plan = JobFile::from_bytes(file.as_bytes()).unwrap().check().unwrap();
    Submission::new(Arc::new(plan), Submitter::Network)
}

/// Repeats a request for as long as the job is still starting.
async fn when_ready<T>(request: impl AsyncFn() -> Result<T, ApiError>) -> Result<T, ApiError> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match request().await {
            Err(error) if error.code == ErrorCode::NotReady && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Posts one event, which counts once however often it is sent with this `number`.
async fn post(node: &Node, job: JobId, number: u128) -> Result<u64, ApiError> {
    let (name, request) = ("post".to_owned(), Some(number));
    let post = Post {
        job,
        source: None,
        name,
        format: None,
        request,
        wait: Wait::Applied,
        decoded_by: None,
        may_forward: true,
    };
    let body = || Body::Whole { bytes: r#"{"item": "pen"}"#.into(), max_bytes: None };
    Ok(when_ready(async || query::ingest(node, post.clone(), body()).await).await?.accepted)
}

async fn count(node: &Node, state: &str) -> Option<Content> {
    let get =
        async || Target::new(&*node.job("shop")?, state)?.get("pen", &ReadOptions::default()).await;
    when_ready(get).await.unwrap().0.entry.map(|entry| entry.content)
}

fn counted(times: u8) -> Option<Content> {
    Some(Content::Value(times.to_string()))
}

/// `start` starts the same node each time. Each run has threads of its own, and ends with them.
fn keeps_the_contract(start: impl AsyncFn() -> Arc<Node>) {
    let run = |act: &dyn for<'n> Fn(&'n Node) -> LocalBoxFuture<'n, ()>| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let node = start().await;
            node.coordinator.begin();
            act(&node).await;
            node.stop().await;
        });
    };
    run(&|node| makes_and_changes_a_job(node).boxed_local());
    run(&|node| finds_the_job_again_and_deletes_it(node).boxed_local());
    run(&|node| async { assert!(node.jobs().is_empty()) }.boxed_local());
}

async fn finds_the_job_again_and_deletes_it(node: &Node) {
    assert_eq!(count(node, "old").await, counted(2));
    let id = node.job("shop").unwrap().id;
    node.coordinator.delete(id).await.unwrap();
    assert_eq!(node.coordinator.entry("shop").await.unwrap(), None);
    assert_eq!(node.coordinator.delete(id).await.unwrap_err().code, ErrorCode::UnknownJob);
}

async fn makes_and_changes_a_job(node: &Node) {
    let (coordinator, first) = (&node.coordinator, submission(&["old"]));
    assert_eq!(coordinator.entry("shop").await.unwrap(), None);

    // A name is taken once, and its job is listed and runs.
    let [entry, namesake] = [(); 2].map(|()| JobEntry::new(&first.plan, true));
    assert!(coordinator.create(&entry, &first, None).await.unwrap());
    assert!(!coordinator.create(&namesake, &first, None).await.unwrap());
    assert_eq!(coordinator.entry("shop").await.unwrap().as_ref(), Some(&entry));
    let id = node.job("shop").unwrap().id;
    assert_eq!((id, post(node, id, 1).await.unwrap()), (entry.id, 1));
    coordinator.check_ready().unwrap();
    let nodes = coordinator.nodes(&|_| true);
    assert!(coordinator.is_job_manager() && nodes.iter().map(|it| it.owned).eq([2]));

    // A cancelled job takes nothing, and can be read.
    coordinator.cancel(id).await.unwrap();
    assert_eq!(post(node, id, 2).await.unwrap_err().code, ErrorCode::Conflict);
    assert_eq!(count(node, "old").await, counted(1));
    coordinator.resume(id).await.unwrap();

    // An update keeps the state, and what has been counted once.
    assert!(coordinator.update(&entry, &submission(&["old", "new"])).await.unwrap());
    for number in [1, 2] {
        post(node, id, number).await.unwrap();
    }
    assert_eq!([count(node, "old").await, count(node, "new").await], [counted(2), counted(1)]);

    // A cut has every partition at one frame, with all that is acknowledged.
    let scratch = node.settings().scratch().unwrap();
    let slices = coordinator.cut(&node.job("shop").unwrap(), scratch.path()).await.unwrap();
    let cut = Vec::from_iter(
        slices.into_iter().map(|it| (it.ledger.sequence, it.ledger.tally().received)),
    );
    assert_eq!(cut, [(cut[0].0, 2); 2]);
}

#[test]
fn one_machine_keeps_the_contract() {
    let root = tempfile::tempdir().unwrap();
    keeps_the_contract(async || {
        let runtime = services::runtime(&root.path().join("node"));
        let catalog = Catalog::open(&runtime.settings().data_directory).unwrap();
        Node::new(runtime.clone(), Arc::new(Local::open(runtime, catalog)))
    });
}

#[test]
fn a_cluster_on_etcd_and_kafka_keeps_the_contract() {
    let (root, in_process, name) =
        (tempfile::tempdir().unwrap(), Services::default(), fastrand::u64(..));
    let list = |variable| vec![std::env::var(variable).expect("use `scripts/services kafka etcd`")];
    keeps_the_contract(async || {
        let real = crate::cluster::Services {
            name: format!("contract-{name}"),
            etcd: EtcdSettings {
                urls: list("ETCD_URLS"),
                authority: None,
                identity: None,
                user: None,
            },
            brokers: list("KAFKA_BROKERS"),
            kafka_properties: Vec::new(),
        };
        let mut settings = services::cluster_settings(root.path(), "node");
        // Other tests share the machine, and no failover is wanted here.
        settings.lease = PATIENCE / 2;
        let cluster = crate::cluster::connect(settings, real, Box::new(in_process.network.clone()));
        in_process.join(root.path(), cluster.await.unwrap()).await
    });
}

#[test]
fn a_simulated_cluster_keeps_the_contract() {
    let (root, simulated) = (tempfile::tempdir().unwrap(), Services::default());
    keeps_the_contract(async || {
        simulated.join(root.path(), simulated.connect(root.path(), "node", &Arc::default())).await
    });
}
