//! Reads partitions of a topic from given offsets. It joins no group, so nothing rebalances.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as sys;

use super::{Client, Code, KafkaError, Owned, TopicId, describe, text};
use crate::access::Access;
use crate::format::Message;
use crate::job::Topic;

/// The most that one poll takes.
const BATCH: usize = 16 << 10;

/// What comes next in a partition.
pub enum Fetched {
    /// [`Consumer::take_messages`] has them.
    Messages,
    /// For now the partition ends at this offset, which is past any markers and aborted messages.
    End(i64),
    /// The partition no longer has the offset that follows.
    OutOfRange,
    /// Messages may have been passed over, so nothing after this can be used.
    Failed(String),
}

pub struct Consumer {
    /// All are live, and freed together.
    batch: Vec<*mut sys::rd_kafka_message_t>,
    taken: Cell<usize>,
    started_partitions: Vec<i32>,
    reads_headers: bool,
    queue: Owned<sys::rd_kafka_queue_t>,
    topic: Owned<sys::rd_kafka_topic_t>,
    client: Client,
}

// SAFETY: a message may be read and freed on any thread.
unsafe impl Send for Consumer {}

impl Consumer {
    /// `offsets` has each partition that is to be read.
    pub fn start(
        topic: &Topic,
        access: Option<&Access>,
        offsets: impl Iterator<Item = (i32, i64)>,
        reads_headers: bool,
    ) -> Result<Self, KafkaError> {
        // For `adopted_id`.
        let client = Client::new(topic, access, &[("debug", "topic")])?;
        // SAFETY: the client is live, and each thing is freed by its own function, before the client.
        unsafe {
            let topic =
                sys::rd_kafka_topic_new(client.ptr(), client.topic.as_ptr(), ptr::null_mut());
            let topic = Owned::new(topic, sys::rd_kafka_topic_destroy)?;
            let queue =
                Owned::new(sys::rd_kafka_queue_new(client.ptr()), sys::rd_kafka_queue_destroy)?;
            let (batch, taken) = (Vec::with_capacity(BATCH), Cell::new(0));
            let mut consumer = Self {
                batch,
                taken,
                started_partitions: Vec::new(),
                reads_headers,
                queue,
                topic,
                client,
            };
            for (partition, offset) in offsets {
                let (topic, queue) = (consumer.topic.ptr(), consumer.queue.ptr());
                if sys::rd_kafka_consume_start_queue(topic, partition, offset, queue) != 0 {
                    return Err(KafkaError(describe(sys::rd_kafka_last_error())));
                }
                consumer.started_partitions.push(partition);
            }
            Ok(consumer)
        }
    }

    /// The id of the topic that the newest messages came from.
    pub fn topic_id(&self) -> Option<TopicId> {
        self.client.context.notes.lock().topic_id.clone()
    }

    /// The next partition that has anything, and what that is. It waits up to `wait` for one.
    pub fn peek(&mut self, wait: Duration) -> Option<(usize, Fetched)> {
        if self.first().is_none() {
            self.free_batch();
            // A poll waits until it has all that it asks for, so only the first is waited for.
            self.poll(1, wait);
            self.poll(BATCH - 1, Duration::ZERO);
        }
        let message = self.first()?;
        let partition = message.partition as usize;
        let fetched = match message.err {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => Fetched::Messages,
            Code::RD_KAFKA_RESP_ERR__PARTITION_EOF => Fetched::End(message.offset),
            Code::RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET => Fetched::OutOfRange,
            _ => {
                // SAFETY: the message is live, and an error has a text.
                let problem = unsafe { text(sys::rd_kafka_message_errstr(message)) };
                Fetched::Failed(self.client.context.shown(&problem))
            }
        };
        Some((partition, fetched))
    }

    /// Passes what [`Self::peek`] has shown.
    pub fn skip(&self) {
        self.taken.update(|taken| taken + 1);
    }

    /// How many messages the last poll has left.
    pub fn at_hand(&self) -> usize {
        self.batch.len() - self.taken.get()
    }

    /// The messages that come next, as long as they are from `partition` and `may_take` allows. Those that
    /// are not asked for stay. `next` is moved past each, and those before it are left out, since counting
    /// once must not rest on librdkafka never fetching a message twice.
    pub fn take_messages(
        &self,
        partition: usize,
        next: &mut i64,
        mut may_take: impl FnMut(&Message) -> bool,
    ) -> impl Iterator<Item = Message<'_>> {
        let all = std::iter::from_fn(move || {
            let message = self.first().filter(|it| {
                it.err == Code::RD_KAFKA_RESP_ERR_NO_ERROR && it.partition as usize == partition
            })?;
            // SAFETY: it is live, and freeing it takes `&mut self`.
            let message = unsafe { view(message, self.reads_headers) };
            may_take(&message).then(|| self.skip()).map(|()| message)
        });
        all.filter(|message| {
            let (offset, first_new) = (message.offset as i64, *next);
            *next = first_new.max(offset + 1);
            offset >= first_new
        })
    }

    fn first(&self) -> Option<&sys::rd_kafka_message_t> {
        // SAFETY: all in the batch are live.
        self.batch.get(self.taken.get()).map(|message| unsafe { &**message })
    }

    fn poll(&mut self, most: usize, wait: Duration) {
        let room = &mut self.batch.spare_capacity_mut()[..most];
        let (room, wait) = (room.as_mut_ptr().cast(), wait.as_millis() as c_int);
        // SAFETY: there is room for `most`, and it returns how many it has written.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(self.queue.ptr(), wait, room, most);
            self.batch.set_len(self.batch.len() + usize::try_from(count).unwrap_or(0));
        }
    }

    fn free_batch(&mut self) {
        self.taken.set(0);
        // SAFETY: each is live, and leaves the batch.
        self.batch.drain(..).for_each(|message| unsafe { sys::rd_kafka_message_destroy(message) });
    }
}

/// # Safety
///
/// `message` must be from librdkafka, which then keeps all that it points to for as long as itself.
#[inline]
unsafe fn view(message: &sys::rd_kafka_message_t, with_headers: bool) -> Message<'_> {
    // SAFETY: each pointer is the message's, with its own length, and a header's name ends in a zero.
    unsafe {
        let bytes = |start: *const c_void, length| {
            (!start.is_null()).then(|| slice::from_raw_parts(start.cast(), length))
        };
        let (mut all, mut headers) = (ptr::null_mut(), Vec::new());
        if with_headers
            && sys::rd_kafka_message_headers(message, &mut all) == Code::RD_KAFKA_RESP_ERR_NO_ERROR
        {
            let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
            while sys::rd_kafka_header_get_all(
                all,
                headers.len(),
                &mut name,
                &mut value,
                &mut length,
            ) == Code::RD_KAFKA_RESP_ERR_NO_ERROR
            {
                headers.push((CStr::from_ptr(name).to_bytes(), bytes(value, length)));
            }
        }
        Message {
            partition: message.partition as u32,
            offset: message.offset as u64,
            timestamp: Some(sys::rd_kafka_message_timestamp(message, ptr::null_mut()))
                .filter(|it| *it != -1),
            key: bytes(message.key, message.key_len),
            value: bytes(message.payload, message.len),
            headers,
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.free_batch();
        for partition in self.started_partitions.drain(..) {
            // SAFETY: the topic is live, and this partition was started.
            unsafe { sys::rd_kafka_consume_stop(self.topic.ptr(), partition) };
        }
    }
}

/// The id in a line of librdkafka's log which says that it has learnt one.
///
/// When a topic is made anew, librdkafka goes on in the new one from the same offsets. This line
/// comes before the first such fetch, and is the only sign of it: no call tells which id a consumer
/// fetches by, and the broker that answers `DescribeTopics` may be behind the one that it fetches from.
pub(super) fn adopted_id(line: &str) -> Option<TopicId> {
    let (_, ids) = line.strip_prefix("Topic ")?.split_once(" changed id from ")?;
    Some(TopicId(ids.split_once(" to ")?.1.to_owned()))
}
