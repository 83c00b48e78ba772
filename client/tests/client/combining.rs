//! Concurrent gets, which share requests.

use futures_util::future::{join_all, try_join_all};
use qstate_client::ErrorCode::TooLarge;
use qstate_client::{ErrorKind, State};
use qstate_proto::wire::Request;
use tokio::join;
use tokio::task::JoinSet;

use crate::fake::*;

async fn get_all(state: &State<u64>, count: u64) {
    let found = try_join_all((0..count).map(|key| state.get(key.to_string()))).await.unwrap();
    assert_eq!(found, Vec::from_iter((0..count).map(Some)));
}

/// Answers requests until they have had `count` keys, and returns how many each had.
async fn answer_keys(peer: &mut Peer, count: usize) -> Vec<usize> {
    let mut sizes = Vec::new();
    while sizes.iter().sum::<usize>() < count {
        let (id, request) = peer.request().await;
        sizes.push(if let Request::GetMany { keys, .. } = &request { keys.len() } else { 1 });
        peer.send(id, echo(request)).await;
    }
    sizes.sort_unstable();
    sizes
}

#[tokio::test]
async fn a_crowd_shares_requests_of_bounded_size_and_a_lone_get_goes_back_to_its_own() {
    let (_node, mut peer, state) = located(LONG).await;
    assert_eq!(join!(get_all(&state, 200), answer_keys(&mut peer, 200)).1, [1, 71, 128]);
    assert_eq!(join!(get_all(&state, 50), answer_keys(&mut peer, 50)).1, [50]);
    join!(get_all(&state, 1), answer_keys(&mut peer, 1));
    assert_eq!(join!(state.get("7"), peer.answer_read(value("7"))).0.unwrap(), Some(7));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn gets_on_many_threads_each_have_their_own_answer() {
    let (_node, peer, state) = located(LONG).await;
    tokio::spawn(peer.echo_keys());
    let mut callers = JoinSet::new();
    for key in 0..5000 {
        let state = state.clone();
        callers
            .spawn(async move { assert_eq!(state.get(key.to_string()).await.unwrap(), Some(key)) });
    }
    callers.join_all().await;
}

#[tokio::test]
async fn a_key_that_is_refused_or_has_another_type_fails_only_its_own_get() {
    let (_node, mut peer, state) = located(LONG).await;
    tokio::spawn(async move {
        while let Some((id, request)) = peer.next().await {
            let is_refused = format!("{request:?}").contains("huge");
            peer.send(id, if is_refused { refusal(TooLarge) } else { echo(request) }).await;
        }
    });
    for (bad, kind) in [("true", ErrorKind::WrongType), ("huge", ErrorKind::Refused)] {
        let found = join_all(["1", "2", bad, "4"].map(|key| state.get(key))).await;
        let found = Vec::from_iter(found.into_iter().map(|it| it.map_err(|error| error.kind())));
        assert_eq!(found, [Ok(Some(1)), Ok(Some(2)), Err(kind), Ok(Some(4))]);
    }
}

#[tokio::test]
async fn a_get_waits_for_no_other_caller_and_a_dropped_one_is_not_sent() {
    let (_node, mut peer, state) = located(LONG).await;
    let (mut alone, mut first_in_batch) = (Box::pin(state.get("1")), Box::pin(state.get("2")));
    abandon(&mut alone).await;
    abandon(&mut first_in_batch).await;
    abandon(state.get("3")).await;
    let (last, sizes) = join!(state.get("4"), answer_keys(&mut peer, 3));
    assert_eq!((last.unwrap(), sizes), (Some(4), vec![1, 2]));
}

#[tokio::test]
async fn a_silent_owner_holds_up_only_its_own_keys_and_only_until_the_deadline() {
    let ((_home, mut peer, client), silent) = (connected(SHORT).await, Node::start().await);
    let state = client.state::<u64>("bumps", "counts");
    join!(state.locate(""), peer.answer_lookup(location(JOB, &[None, Some(&silent)]))).0.unwrap();
    tokio::spawn(peer.echo_keys());
    let gets = join_all((0..20).map(|key| state.get(key.to_string())));
    for (key, found) in (0..).zip(join!(gets, silent.accept()).0) {
        let is_here = qstate_proto::partition_of(&key.to_string(), 2) == 0;
        let expected = if is_here { Ok(Some(key)) } else { Err(ErrorKind::Timeout) };
        assert_eq!(found.map_err(|error| error.kind()), expected);
    }
}

#[tokio::test]
async fn a_key_that_a_node_is_slow_to_read_holds_up_no_other_for_long() {
    let (_node, mut peer, state) = located(LONG).await;
    tokio::spawn(async move {
        while let Some((id, request)) = peer.next().await {
            if request != Request::Abandon && !format!("{request:?}").contains("slow") {
                peer.send(id, echo(request)).await;
            }
        }
    });
    tokio::select! {
        biased;
        _ = join_all([state.get("slow"), state.get("slow too")]) => panic!("they are never answered"),
        found = state.get("3") => assert_eq!(found.unwrap(), Some(3)),
    }
}
