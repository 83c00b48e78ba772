//! The contract of [`JobLog`], which every implementation must pass. Kafka's needs `KAFKA_BROKERS`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;
use crate::meter::Meter;
use crate::simulation::services::SimulatedLog;

const PARTITIONS: u32 = 2;
const PATIENCE: Duration = Duration::from_secs(60);

/// A frame with a section of `bytes` for each partition.
fn frame(clock: i64, bytes: usize) -> Frame {
    let section = |partition| Section { partition, state: 0, bytes: bytes as u32 };
    let body = Vec::from_iter((0..PARTITIONS as usize * bytes).map(|it| (it % 251) as u8)).into();
    let records =
        Records { sections: (0..PARTITIONS).map(section).collect(), body, ..Records::default() };
    Frame { head: Head { revision: 0, clock }, payload: records.into(), next_offset: 0 }
}

/// The frames of `partition` from `after` to the log's end.
fn read(log: &dyn JobLog, partition: u32, after: ResumePoint) -> Vec<Frame> {
    let (deadline, mut reader) = (Instant::now() + PATIENCE, log.read(partition, after));
    let ends =
        std::iter::repeat_with(|| log.end(partition)).take_while(|_| Instant::now() < deadline);
    let (end, mut frames) = (ends.flatten().next().expect("the log has an end"), Vec::new());
    loop {
        assert!(Instant::now() < deadline, "the end is never reached");
        match reader.next(Duration::from_millis(50)).unwrap() {
            Next::Frame(frame) => frames.push(frame),
            Next::Idle(offset) if end.is_none_or(|end| offset < end) => {}
            Next::Idle(_) | Next::End => return frames,
        }
    }
}

/// Readers may get a frame only a moment after its append has returned.
fn assert_has(log: &dyn JobLog, partition: u32, after: ResumePoint, expected: &[Frame]) {
    let own = |frame: &Frame| (frame.head, frame.part_for(partition..partition + 1).payload);
    let deadline = Instant::now() + PATIENCE;
    let mut readings = std::iter::repeat_with(|| read(log, partition, after));
    let found =
        readings.find(|it| it.len() >= expected.len() || Instant::now() > deadline).unwrap();
    assert!(found.iter().map(own).eq(expected.iter().map(own)), "{} frames", found.len());
}

/// A new writer must find the log ending at `last` at once, or it would number its frames wrongly.
fn take_over(
    log: &dyn JobLog,
    after: ResumePoint,
    last: u64,
) -> impl FnMut(u64, &[Frame]) -> bool + use<> {
    let mut writer = log.take_over(Box::new(|| true)).unwrap();
    assert_eq!(after.sequence + read(log, 0, after).len() as u64, last);
    move |first, frames| {
        let meter = Meter::new(PATIENCE);
        writer.append(first, frames, &meter).and_then(|()| writer.after_append(&meter)).is_ok()
    }
}

/// `open` gives the same log each time, as another run of a node would find it.
fn keeps_the_contract(open: impl Fn() -> Arc<dyn JobLog>) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_inside, start) = (runtime.enter(), ResumePoint::default());
    let tick = Frame { head: Head { revision: 0, clock: 2 }, ..Frame::default() };
    let frames = [frame(1, 10), tick, frame(3, 2 << 20), frame(4, 10), frame(5, 10)];
    let log = open();
    log.create().unwrap();
    assert_has(&*log, 1, start, &[]);

    // What is appended is there for every partition, in order, and whatever its size.
    let mut append = take_over(&*log, start, 0);
    assert!(append(1, &frames[..1]) && append(2, &frames[1..3]));
    (0..PARTITIONS).for_each(|partition| assert_has(&*open(), partition, start, &frames[..3]));

    // A new writer shuts out the last, which then adds nothing.
    let mut successor = take_over(&*log, start, 3);
    assert!(!append(4, &[frame(9, 10)]));
    assert!(successor(4, &frames[3..4]));
    (0..PARTITIONS).for_each(|partition| assert_has(&*open(), partition, start, &frames[..4]));

    // Each partition goes on from its own checkpoint, and trimming leaves all that follows that.
    let checkpoint = |partition: u32| {
        let sequence = 3 - u64::from(partition);
        let next_offset = read(&*open(), partition, start)[sequence as usize - 1].next_offset;
        ResumePoint { sequence, next_offset }
    };
    let checkpoints = [0, 1].map(checkpoint);
    (0..).zip(checkpoints).for_each(|(partition, it)| log.trim(partition, it).unwrap());
    assert!(take_over(&*open(), checkpoints[0], 4)(5, &frames[4..]));
    for (partition, after) in (0..).zip(checkpoints) {
        assert_has(&*open(), partition, after, &frames[after.sequence as usize..]);
    }

    // A reader never skips what has been trimmed.
    let (mut reader, deadline) = (open().read(0, start), Instant::now() + PATIENCE);
    let outcomes = std::iter::repeat_with(|| reader.next(Duration::from_millis(50)));
    let mut outcomes = outcomes.take_while(|_| Instant::now() < deadline);
    let first = outcomes.find(|outcome| !matches!(outcome, Ok(Next::Idle(0))));
    assert!(matches!(first, Some(Err(ReadEnd::Trimmed | ReadEnd::Failed(_)))));

    drop(reader);
    log.delete().unwrap();
    log.delete().expect("a log that is gone can be deleted again");
}

#[test]
fn files_keep_the_contract() {
    let job = tempfile::tempdir().unwrap();
    // Each group has a segment of its own, so that trimming has some to remove.
    keeps_the_contract(|| Arc::new(FileLog::new(job.path().join("log"), 1, 29, vec![0; 2])));
}

#[test]
fn a_topic_keeps_the_contract() {
    let open = topic::tests::opener(PARTITIONS);
    keeps_the_contract(|| Arc::new(open()));
}

#[test]
fn the_simulated_log_keeps_the_contract() {
    let (server, link, job, generation) = Default::default();
    let log =
        SimulatedLog { server, link, job, generation, shards: Shards::for_partitions(PARTITIONS) };
    keeps_the_contract(|| Arc::new(log.clone()));
}
