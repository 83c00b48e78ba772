//! A consumer whose backlog is decoded on several threads. Messages are copied out in runs of one
//! partition, and the runs are taken back in order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::format::{Message, MessageDecoder};
use crate::kafka::{Consumer, Fetched};
use crate::source::Intake;
use crate::source::fork::Fork;

/// Fewer messages than this are not worth another thread.
const MIN_MESSAGES: usize = 512;

#[derive(Default)]
struct Copies {
    bytes: Vec<u8>,
    messages: Vec<Copied>,
}

struct Copied {
    partition: u32,
    offset: u64,
    timestamp: Option<i64>,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
    headers: Vec<(Range<usize>, Option<Range<usize>>)>,
}

impl Copies {
    fn push(&mut self, Message { partition, offset, timestamp, key, value, headers }: Message) {
        let mut copy = |part: &[u8]| {
            self.bytes.extend_from_slice(part);
            self.bytes.len() - part.len()..self.bytes.len()
        };
        let (key, value) = (key.map(&mut copy), value.map(&mut copy));
        let headers =
            headers.into_iter().map(|(name, value)| (copy(name), value.map(&mut copy))).collect();
        self.messages.push(Copied { partition, offset, timestamp, key, value, headers });
    }

    fn weight_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.messages)
    }

    /// Gives `intake` the messages from `taken` on, and returns how many have been taken by then.
    fn drain(&self, taken: usize, intake: &mut dyn Intake, decoder: &mut MessageDecoder) -> usize {
        let bytes = |range: &Option<Range<usize>>| range.clone().map(|range| &self.bytes[range]);
        let mut rest = self.messages[taken..].iter().map(|it| Message {
            partition: it.partition,
            offset: it.offset,
            timestamp: it.timestamp,
            key: bytes(&it.key),
            value: bytes(&it.value),
            headers: it
                .headers
                .iter()
                .map(|(name, value)| (&self.bytes[name.clone()], bytes(value)))
                .collect(),
        });
        intake.drain_messages(&mut rest, decoder);
        self.messages.len() - rest.len()
    }

    /// The offset after the first `count`, which is not zero.
    fn offset_after(&self, count: usize) -> i64 {
        self.messages[count - 1].offset as i64 + 1
    }
}

/// It has at least one message.
struct Run {
    partition: usize,
    copies: Arc<Copies>,
    taken: usize,
    fork: Option<Fork<usize>>,
}

pub struct ConsumerAhead {
    pub consumer: Consumer,
    runs: VecDeque<Run>,
}

impl ConsumerAhead {
    pub fn new(consumer: Consumer) -> Self {
        Self { consumer, runs: VecDeque::new() }
    }

    /// Hands out the messages that are at hand, while there are many. `unread` tells which offsets of a
    /// partition are yet to be taken, or `None` if the consumer must not be read further.
    pub fn fork(
        &mut self,
        intake: &mut dyn Intake,
        decoder: &MessageDecoder,
        unread: impl Fn(&Consumer, usize) -> Option<Range<i64>>,
    ) {
        while let Some(piece_bytes) = intake.room_to_fork()
            && let Some((partition, Fetched::Messages)) = self.consumer.peek(Duration::ZERO)
            && self.consumer.at_hand() >= MIN_MESSAGES
            && let Some(Range { start: next, end }) = unread(&self.consumer, partition)
        {
            let last =
                self.runs.iter().rfind(|run| run.partition == partition).map(|it| &it.copies);
            let mut next = last.map_or(next, |it| it.offset_after(it.messages.len()));
            let (mut copies, needs) = (Copies::default(), decoder.needs());
            let mut messages = self.consumer.take_messages(partition, &mut next, |it| {
                (it.offset as i64) < end && needs.missing_for(it).is_none()
            });
            while copies.weight_bytes() < piece_bytes
                && let Some(message) = messages.next()
            {
                copies.push(message);
            }
            if copies.messages.is_empty() {
                return;
            }
            let (copies, mut decoder) = (Arc::new(copies), decoder.fork());
            let shared = copies.clone();
            let work = move |intake: &mut dyn Intake| Some(shared.drain(0, intake, &mut decoder));
            let fork = Fork::start(intake, copies.weight_bytes(), work);
            self.runs.push_back(Run { partition, copies, taken: 0, fork });
        }
    }

    /// Gives `intake` a frame's worth of the oldest run, if there is one. Returns its partition, and the
    /// offset that follows.
    pub fn join(
        &mut self,
        intake: &mut dyn Intake,
        decoder: &mut MessageDecoder,
    ) -> Option<(usize, i64)> {
        let Run { partition, copies, taken, fork } = self.runs.front_mut()?;
        let joined = fork.take().and_then(|fork| fork.join(intake, 0));
        *taken = joined.unwrap_or_else(|| copies.drain(*taken, intake, decoder));
        let reached = (*partition, copies.offset_after(*taken));
        self.runs.pop_front_if(|run| run.taken == run.copies.messages.len());
        Some(reached)
    }
}
