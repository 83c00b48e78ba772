//! Sending records through failures.

use std::fs;
use std::iter::repeat_with;

use qstate_client::{ErrorCode, ErrorKind};
use qstate_proto::wire::{Chunk, Request, Response, Upload};
use tokio::io::AsyncWriteExt;
use tokio::join;

use crate::fake::*;

fn records(length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    repeat_with(|| random.u8(..)).take(length).collect()
}

/// Takes an upload to its end, or hangs up on the chunk at `fatal_index` without an answer.
async fn receive(node: &Node, fatal_index: Option<usize>) -> (Upload, Vec<Chunk>) {
    let mut peer = node.accept().await;
    let (mut id, Request::Ingest { upload, first }) = peer.request().await else {
        panic!("expected an upload");
    };
    let mut chunks = vec![first];
    while fatal_index != Some(chunks.len() - 1) {
        if chunks[chunks.len() - 1].last {
            peer.send(id, report(r#"{"accepted": 3}"#)).await;
            break;
        }
        peer.send(id, Response::Done).await;
        let (next_id, Request::IngestMore(chunk)) = peer.request().await else {
            panic!("expected a chunk");
        };
        id = next_id;
        chunks.push(chunk);
    }
    (upload, chunks)
}

fn joined(chunks: &[Chunk]) -> Vec<u8> {
    assert!(chunks.iter().all(|chunk| chunk.bytes.len() <= Chunk::MAX_BYTES));
    chunks.iter().flat_map(|chunk| chunk.bytes.clone()).collect()
}

#[tokio::test]
async fn input_of_any_length_arrives_whole_under_a_key_of_its_own() {
    let (node, _shared, client) = connected(LONG).await;
    let mut keys = Vec::new();
    for length in [0, 1, Chunk::MAX_BYTES, Chunk::MAX_BYTES + 1, 2 * Chunk::MAX_BYTES] {
        let records = records(length);
        let from_memory = join!(client.ingest("bumps", &records), receive(&node, None));
        let piped =
            join!(client.ingest_reader("bumps", &records[..], |_| {}), receive(&node, None));
        for (report, (upload, chunks)) in [from_memory, piped] {
            assert_eq!(report.unwrap().accepted, 3);
            assert!(joined(&chunks) == records, "{length}");
            let key = upload.idempotency_key.unwrap();
            assert!(!keys.contains(&key));
            keys.push(key);
        }
    }
}

#[tokio::test]
async fn a_broken_upload_starts_again_with_the_same_key_and_chunks() {
    let (node, _shared, client) = connected(LONG).await;
    let directory = tempfile::tempdir().unwrap();
    let (path, records) = (directory.path().join("day.csv"), records(1_000_000));
    fs::write(&path, &records).unwrap();

    let mut progress = Vec::new();
    let node = async {
        [receive(&node, Some(2)).await, receive(&node, Some(3)).await, receive(&node, None).await]
    };
    let (report, [first, second, whole]) =
        join!(client.ingest_file("bumps", &path, |bytes| progress.push(bytes)), node);
    assert_eq!(report.unwrap().accepted, 3);
    assert_eq!(whole.0.file_name.as_deref(), Some("day.csv"));
    assert!(joined(&whole.1) == records);
    assert!(first.0 == whole.0 && whole.1.starts_with(&first.1) && second == whole);
    assert_eq!(progress, [256 << 10, 512 << 10, 768 << 10, 1_000_000]);
}

#[tokio::test]
async fn a_file_that_changed_is_not_sent_again() {
    let (node, _shared, client) = connected(LONG).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "one\n").unwrap();
    let node = async {
        let mut peer = node.accept().await;
        peer.request().await;
        fs::write(&file, "one\ntwo\n").unwrap();
    };
    let error = join!(client.ingest_file("bumps", &file, |_| {}), node).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    assert_mentions(&error, &["has changed"]);
}

#[tokio::test]
async fn a_pipe_is_retried_only_within_its_first_chunk() {
    let (node, _shared, client) = connected(LONG).await;
    let records = records(1_000_000);
    let node = async {
        let refused = node.accept().await.answer(refusal(ErrorCode::NotReady)).await;
        let (upload, chunks) = receive(&node, Some(1)).await;
        assert!(refused == Request::Ingest { upload, first: chunks[0].clone() });
    };
    let error = join!(client.ingest_reader("bumps", &records[..], |_| {}), node).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert_mentions(&error, &["cannot be read again", "262144 bytes had arrived"]);
}

#[tokio::test]
async fn a_slow_pipe_is_sent_as_it_comes() {
    let (node, _shared, client) = connected(LONG).await;
    let (mut writer, reader) = tokio::io::duplex(64);
    let node = async {
        writer.write_all(b"one\n").await.unwrap();
        let mut peer = node.accept().await;
        let request = peer.answer(Response::Done).await;
        assert!(matches!(request, Request::Ingest { first, .. } if first.bytes == "one\n"));
        drop(writer);
        peer.answer(report("{}")).await;
    };
    join!(client.ingest_reader("bumps", reader, |_| {}), node).0.unwrap();
}

#[tokio::test]
async fn an_upload_that_never_gets_further_ends_at_the_deadline() {
    let (node, _shared, client) = connected(SHORT).await;
    tokio::spawn(async move {
        loop {
            receive(&node, Some(1)).await;
        }
    });
    let error = client.ingest("bumps", records(1_000_000)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn an_unreadable_file_is_named() {
    let (_node, _shared, client) = connected(LONG).await;
    let directory = tempfile::tempdir().unwrap();
    for path in [directory.path().join("absent.csv"), directory.path().to_owned()] {
        let error = client.ingest_file("bumps", &path, |_| {}).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert_mentions(&error, &[path.to_str().unwrap()]);
    }
}
