//! Sharing a connection, deadlines, and nodes that misbehave.

use std::time::Duration;

use qstate_client::ErrorCode::{NotReady, Overloaded, Timeout, TooLarge};
use qstate_client::{ErrorKind, Position, QueryableStateClient, State};
use qstate_proto::wire::Response;
use tokio::join;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::fake::*;

/// A view whose every get is a request of its own.
async fn uncombined(deadline: Duration) -> (Node, Peer, State<u64>) {
    let (node, peer, state) = located(deadline).await;
    (node, peer, state.after(Position::new(1, 0)))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn answers_in_any_order_reach_their_own_callers() {
    let (_node, mut peer, state) = uncombined(LONG).await;
    let mut callers = JoinSet::new();
    for n in 0..3 * 1024 {
        let state = state.clone();
        callers.spawn(async move { assert_eq!(state.get(n.to_string()).await.unwrap(), Some(n)) });
    }
    for _ in 0..3 {
        let mut in_flight = Vec::new();
        while in_flight.len() < 1024 {
            in_flight.push(peer.request().await);
        }
        for (id, request) in in_flight.into_iter().rev() {
            peer.send(id, echo(request)).await;
        }
    }
    callers.join_all().await;
}

#[tokio::test]
async fn calls_past_the_bound_are_not_sent() {
    let (_node, mut peer, state) = uncombined(LONG).await;
    // Nothing yields here, so the connection's task never gets to empty the queue.
    let mut first = Box::pin(state.get("0"));
    abandon(&mut first).await;
    for _ in 0..5000 {
        abandon(state.get("1")).await;
    }
    let node = async {
        let mut sent_before = 0;
        loop {
            let (id, request) = peer.request().await;
            let response = echo(request);
            peer.send(id, response.clone()).await;
            if response == value("2") {
                return sent_before;
            }
            sent_before += 1;
        }
    };
    let (first, last, sent_before) = join!(first, state.get("2"), node);
    assert_eq!((first.unwrap(), last.unwrap(), sent_before), (Some(0), Some(2), 1024));
}

#[tokio::test]
async fn dropped_calls_give_their_room_back_even_if_never_answered() {
    let (_node, mut peer, state) = uncombined(LONG).await;
    let mut last_id = 0;
    for _ in 0..3000 {
        abandon(state.get("1")).await;
        last_id = peer.request().await.0;
    }
    peer.send(last_id, value("1")).await;
    assert_eq!(join!(state.get("2"), peer.answer_read(value("2"))).0.unwrap(), Some(2));
}

#[tokio::test]
async fn requests_and_values_larger_than_the_socket_arrive_whole() {
    let (_node, peer, client) = connected(LONG).await;
    tokio::spawn(peer.echo_keys());
    let mut callers = JoinSet::new();
    for letter in 'a'..='p' {
        let state = client.state::<String>("bumps", "names");
        let text = letter.to_string().repeat(900_000);
        callers.spawn(async move { state.get(format!("\"{text}\"")).await.unwrap() == Some(text) });
    }
    assert!(callers.join_all().await.into_iter().all(|whole| whole));

    let (_node, mut peer, client) = connected(LONG).await;
    let (state, text) = (client.state::<String>("bumps", "names"), "x".repeat(6 << 20));
    let node = async {
        peer.answer_lookup(here()).await;
        peer.answer_read(value(&format!("\"{text}\""))).await;
    };
    assert!(join!(state.get("a"), node).0.unwrap() == Some(text));
}

#[tokio::test]
async fn an_outsize_request_is_refused_without_harming_the_connection() {
    let (_node, peer, state) = uncombined(LONG).await;
    tokio::spawn(peer.echo_keys());
    let huge = "1".repeat(2 << 20);
    let (before, refused, after) = join!(state.get("1"), state.get(huge), state.get("2"));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Input);
    assert_eq!((before.unwrap(), after.unwrap()), (Some(1), Some(2)));
}

#[tokio::test]
async fn silence_ends_at_the_deadline_and_the_next_call_uses_a_new_connection() {
    let (node, mut silent, state) = uncombined(SHORT).await;
    let error = join!(state.get("1"), silent.request()).0.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Timeout, None));

    tokio::spawn(async move { node.accept().await.echo_keys().await });
    assert_eq!(state.get("2").await.unwrap(), Some(2));
    assert_eq!(silent.next().await, None);
}

#[tokio::test]
async fn a_read_outlasts_a_connection_that_ends_badly() {
    let half_a_frame = b"\x09\0\0\0\x01".as_slice();
    for (bytes, hang_up) in
        [(&[][..], true), (half_a_frame, true), (b"\x02\0\0\0\x01\x7f", false), (&[0xff; 4], false)]
    {
        let (node, mut peer, state) = uncombined(LONG).await;
        tokio::spawn(async move {
            peer.request().await;
            peer.send_bytes(bytes).await;
            if !hang_up {
                assert_eq!(peer.next().await, None);
            }
            drop(peer);
            node.accept().await.echo_keys().await;
        });
        assert_eq!(state.get("5").await.unwrap(), Some(5), "{bytes:?}");
    }
}

#[tokio::test]
async fn all_calls_fail_while_the_port_is_closed_and_work_once_it_is_back() {
    let (node, mut peer, state) = uncombined(SHORT).await;
    let address = node.address();
    let mut callers = JoinSet::new();
    for _ in 0..1500 {
        let state = state.clone();
        callers.spawn(async move { state.get("1").await.unwrap_err() });
    }
    peer.request().await;
    let port = node.stop();
    drop(peer);
    assert!(callers.join_all().await.iter().all(|error| error.kind() == ErrorKind::Timeout));
    assert_mentions(&state.get("1").await.unwrap_err(), &["timed out after 1s", &address]);

    let node = Node::start_at(port);
    tokio::spawn(async move { node.accept().await.echo_keys().await });
    assert_eq!(state.get("2").await.unwrap(), Some(2));
}

#[tokio::test]
async fn a_busy_node_is_asked_again_and_a_firm_refusal_is_final() {
    let (_node, mut peer, state) = uncombined(LONG).await;
    let node = async {
        for code in [NotReady, Overloaded, Timeout, TooLarge] {
            peer.answer_read(refusal(code)).await;
        }
    };
    let error = join!(state.get("1"), node).0.unwrap_err();
    assert_eq!((error.kind(), error.code()), (ErrorKind::Refused, Some(TooLarge)));
}

#[tokio::test]
async fn an_answer_that_makes_no_sense_is_an_error() {
    let (_node, mut peer, state) = uncombined(LONG).await;
    for nonsense in [Response::Done, here(), value("{")] {
        let error = join!(state.get("1"), peer.answer_read(nonsense)).0.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol, "{error}");
    }
}

#[tokio::test]
async fn connecting_takes_the_first_address_that_answers() {
    let (wrong, right) = (Node::start().await, Node::start().await);
    let http = b"HTTP/1.1 400 Bad Request\r\n\r\n";
    let connecting = QueryableStateClient::connect(wrong.address());
    let error = join!(connecting, wrong.accept_saying(http)).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert_mentions(&error, &[&wrong.address(), "speaks HTTP"]);

    // Now the wrong one takes the connection and says nothing.
    let both = format!("{}, {}", wrong.address(), right.address());
    let connecting = QueryableStateClient::builder(both).timeout(2 * SHORT).connect();
    join!(connecting, right.accept()).0.unwrap();
}

#[tokio::test]
async fn a_malformed_address_is_explained() {
    for address in ["", "localhost", "127.0.0.1:port", "127.0.0.1:1,", "http://127.0.0.1:1"] {
        let error = QueryableStateClient::connect(address).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input, "{address}");
    }
}

#[tokio::test]
async fn dropping_the_last_handle_closes_the_connection() {
    let (_node, mut peer, state) = uncombined(LONG).await;
    drop(state);
    assert_eq!(peer.next().await, None);
}

#[test]
fn a_client_outlives_the_runtime_on_which_it_connected() {
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    let server = Runtime::new().unwrap();
    let node = server.block_on(Node::start());
    let address = node.address();
    server.spawn(async move {
        loop {
            tokio::spawn(node.accept().await.echo_keys());
        }
    });
    let client = runtime().block_on(QueryableStateClient::connect(address)).unwrap();
    let state = client.state::<u64>("bumps", "counts");
    assert_eq!(runtime().block_on(state.get("3")).unwrap(), Some(3));
}
