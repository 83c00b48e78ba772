//! Writes to a topic, in order for each key, and tells which message was the first to fail.

use std::ffi::{c_int, c_void};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::bindings as sys;

use super::{Client, Code, Context, KafkaError, Owned, describe};
use crate::access::Access;
use crate::job::Topic;

/// Why not all that was queued has arrived.
pub enum Undelivered {
    /// It is still being sent.
    Pending(String),
    /// Nothing is being sent any more, and this is the lowest number that has not arrived.
    Failed { number: usize, is_too_large: bool, problem: String },
}

pub struct Producer {
    topic: Owned<sys::rd_kafka_topic_t>,
    client: Client,
}

impl Producer {
    /// With `has_suffixes`, a key's partition is chosen by what comes before its last `@`.
    /// `batch_bytes` overrides the property `batch.size`.
    pub fn new(
        topic: &Topic,
        access: Option<&Access>,
        has_suffixes: bool,
        batch_bytes: Option<usize>,
    ) -> Result<Self, KafkaError> {
        let batch_bytes = batch_bytes.map(|bytes| bytes.to_string());
        // By default a missing topic is reported only after half a minute.
        let mut extra = vec![("topic.metadata.propagation.max.ms", "1000")];
        extra.extend(batch_bytes.as_deref().map(|bytes| ("batch.size", bytes)));
        let client = Client::new(topic, access, &extra)?;
        let partitioner =
            if has_suffixes { partition_by_stem } else { sys::rd_kafka_msg_partitioner_murmur2 };
        // SAFETY: the client is live. The topic takes over the settings, and is freed before it.
        let topic = unsafe {
            let settings = sys::rd_kafka_default_topic_conf_dup(client.ptr());
            sys::rd_kafka_topic_conf_set_partitioner_cb(settings, Some(partitioner));
            let topic = sys::rd_kafka_topic_new(client.ptr(), client.topic.as_ptr(), settings);
            Owned::new(topic, sys::rd_kafka_topic_destroy)?
        };
        Ok(Self { topic, client })
    }

    /// Queues a copy of a message. No `value` makes a tombstone.
    pub fn queue(&self, number: usize, key: &[u8], value: Option<&[u8]>) {
        const ANY_PARTITION: i32 = -1;
        let (value, length) = value.map_or((ptr::null(), 0), |it| (it.as_ptr(), it.len()));
        // SAFETY: the topic is live, and the key and the value are copied.
        let refusal = unsafe {
            let outcome = sys::rd_kafka_produce(
                self.topic.ptr(),
                ANY_PARTITION,
                sys::RD_KAFKA_MSG_F_COPY,
                value.cast_mut().cast(),
                length,
                key.as_ptr().cast(),
                key.len(),
                ptr::without_provenance_mut(number),
            );
            (outcome != 0).then(|| sys::rd_kafka_last_error())
        };
        refusal.inspect(|code| note_failure(&self.client.context, number, *code));
    }

    /// Waits up to `wait` until all that is queued has arrived.
    pub fn flush(&self, wait: Duration) -> Result<(), Undelivered> {
        // SAFETY: the client is live.
        let outcome = unsafe { sys::rd_kafka_flush(self.client.ptr(), wait.as_millis() as c_int) };
        if outcome != Code::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Err(Undelivered::Pending(self.client.timeout_reason()));
        }
        self.client.clear_failures();
        let failure = self.client.context.notes.lock().undelivered.take();
        let Some((number, code)) = failure else { return Ok(()) };
        let is_too_large = matches!(
            code,
            Code::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE
                | Code::RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE
        );
        Err(Undelivered::Failed { number, is_too_large, problem: describe(code) })
    }
}

impl Drop for Producer {
    /// What is still queued must not arrive after the newer values that a successor sends.
    fn drop(&mut self) {
        let all = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_INFLIGHT;
        // SAFETY: the client is live.
        unsafe {
            sys::rd_kafka_purge(self.client.ptr(), all | sys::RD_KAFKA_PURGE_F_NON_BLOCKING);
            sys::rd_kafka_poll(self.client.ptr(), 0);
        }
    }
}

fn note_failure(context: &Context, number: usize, code: Code) {
    let first = &mut context.notes.lock().undelivered;
    if first.is_none_or(|(lowest, _)| number < lowest) {
        *first = Some((number, code));
    }
}

pub(super) unsafe extern "C" fn on_delivery(
    _client: *mut sys::rd_kafka_t,
    message: *const sys::rd_kafka_message_t,
    context: *mut c_void,
) {
    // SAFETY: a client's opaque is its context, and the message lasts for this call.
    let (context, message) = unsafe { (&*context.cast::<Context>(), &*message) };
    if message.err != Code::RD_KAFKA_RESP_ERR_NO_ERROR {
        note_failure(context, message._private.addr(), message.err);
    }
}

/// Partitions by the key's stem, the part before its last `@`. The two opaques are only passed on.
unsafe extern "C" fn partition_by_stem(
    topic: *const sys::rd_kafka_topic_t,
    key: *const c_void,
    length: usize,
    partitions: i32,
    of_topic: *mut c_void,
    of_message: *mut c_void,
) -> i32 {
    // SAFETY: every message is queued with a key, and the stem is a part of it.
    unsafe {
        let bytes = slice::from_raw_parts(key.cast(), length);
        let stem = memchr::memrchr(b'@', bytes).unwrap_or(length);
        sys::rd_kafka_msg_partitioner_murmur2(topic, key, stem, partitions, of_topic, of_message)
    }
}
