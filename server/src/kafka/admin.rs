//! Questions about a topic, and the offsets of a consumer group. Each call waits for its answer.

use std::ffi::c_int;
use std::ops::Range;
use std::{ptr, slice};

use rdkafka::bindings::{self as sys, rd_kafka_admin_op_t as Operation};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::{Client, Code, KafkaError, Owned, describe, text};
use crate::access::Access;
use crate::job::Topic;

const TIMEOUT_MS: c_int = 3000;

/// What tells a topic from an earlier one of the same name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicId(pub(super) String);

impl TopicId {
    /// Brokers before Kafka 2.8 give only zeros, which contradict nothing.
    pub fn contradicts(&self, other: &Self) -> bool {
        let is_known = |id: &Self| id.0.bytes().any(|digit| digit != b'A');
        is_known(self) && is_known(other) && self != other
    }
}

/// It has connections of its own, since on a consumer's a question would wait behind a fetch.
pub struct Admin {
    client: Client,
    topic: String,
}

impl Admin {
    /// `group` is the one that it commits to.
    pub fn new(topic: &Topic, access: Option<&Access>, group: &str) -> Result<Self, KafkaError> {
        let settings = [("group.id", group), ("enable.auto.commit", "false")];
        Ok(Self { client: Client::new(topic, access, &settings)?, topic: topic.name.clone() })
    }

    /// The topic's id, and how many partitions it has.
    pub fn describe(&self) -> Result<(TopicId, usize), KafkaError> {
        // SAFETY: the request copies the names, and all that is read is part of the live answer.
        unsafe {
            let names =
                sys::rd_kafka_TopicCollection_of_topic_names(&mut self.client.topic.as_ptr(), 1);
            let names = Owned::new(names, sys::rd_kafka_TopicCollection_destroy)?;
            let answer =
                self.ask(Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |options, queue| {
                    sys::rd_kafka_DescribeTopics(self.client.ptr(), names.ptr(), options, queue)
                })?;
            let result = sys::rd_kafka_event_DescribeTopics_result(answer.ptr());
            let topics = list(|count| sys::rd_kafka_DescribeTopics_result_topics(result, count));
            let topic = *topics.first().ok_or("Kafka has not described the topic")?;
            let error = sys::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                self.check(sys::rd_kafka_error_code(error))?;
            }
            let id = sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(topic));
            let partitions = list(|count| sys::rd_kafka_TopicDescription_partitions(topic, count));
            Ok((TopicId(text(id)), partitions.len()))
        }
    }

    /// For each partition, from the first offset that is kept to the first that is not committed.
    pub fn offsets(&self, partitions: usize) -> Result<Vec<Range<i64>>, KafkaError> {
        let (starts, ends) =
            (self.edges(partitions, Offset::Beginning)?, self.edges(partitions, Offset::End)?);
        self.client.clear_failures();
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    fn edges(&self, partitions: usize, edge: Offset) -> Result<Vec<i64>, KafkaError> {
        let wanted = self.partition_list((0..partitions).map(|partition| (partition, edge)))?;
        let mut edges = vec![None; partitions];
        // SAFETY: the request copies the list, and all that is read is part of the live answer.
        unsafe {
            let answer = self.ask(Operation::RD_KAFKA_ADMIN_OP_LISTOFFSETS, |options, queue| {
                let level = sys::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED;
                // It fails only for a level that does not exist.
                sys::rd_kafka_AdminOptions_set_isolation_level(options, level);
                sys::rd_kafka_ListOffsets(self.client.ptr(), wanted.ptr(), options, queue)
            })?;
            let result = sys::rd_kafka_event_ListOffsets_result(answer.ptr());
            for info in list(|count| sys::rd_kafka_ListOffsets_result_infos(result, count)) {
                let found = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(*info);
                self.check(found.err)?;
                if let Some(edge) = edges.get_mut(found.partition as usize) {
                    *edge = Some(found.offset).filter(|offset| *offset >= 0);
                }
            }
        }
        Ok(edges.into_iter().collect::<Option<_>>().ok_or("a partition has no offsets")?)
    }

    /// Sets the group's offsets without joining it, which Kafka allows while it has no members.
    ///
    /// This is a consumer's commit. librdkafka's admin call for it uses freed memory, and aborts the
    /// process, if the connection breaks at the wrong moment.
    pub fn commit(&self, offsets: &[(usize, i64)]) -> Result<(), KafkaError> {
        let offsets = offsets.iter().map(|(partition, next)| (*partition, Offset::Offset(*next)));
        let offsets = self.partition_list(offsets)?;
        // SAFETY: the call copies the list, and all that is read is part of the live answer.
        unsafe {
            let answer = self.answer_to(|queue| {
                let (client, list) = (self.client.ptr(), offsets.ptr());
                self.check(sys::rd_kafka_commit_queue(client, list, queue, None, ptr::null_mut()))
            })?;
            let Some(list) = sys::rd_kafka_event_topic_partition_list(answer.ptr()).as_ref() else {
                return Ok(());
            };
            (0..list.cnt as usize).try_for_each(|index| self.check((*list.elems.add(index)).err))
        }
    }

    /// Has `send` make a request with these options and this queue, and returns the answer.
    fn ask(
        &self,
        operation: Operation,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Result<Owned<sys::rd_kafka_event_t>, KafkaError> {
        // SAFETY: the client is live, and each thing is freed by its own function.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(self.client.ptr(), operation);
            let owned = Owned::new(options, sys::rd_kafka_AdminOptions_destroy)?;
            sys::rd_kafka_AdminOptions_set_request_timeout(options, TIMEOUT_MS, ptr::null_mut(), 0);
            self.answer_to(|queue| {
                send(owned.ptr(), queue);
                Ok(())
            })
        }
    }

    fn answer_to(
        &self,
        send: impl FnOnce(*mut sys::rd_kafka_queue_t) -> Result<(), KafkaError>,
    ) -> Result<Owned<sys::rd_kafka_event_t>, KafkaError> {
        // SAFETY: the client is live, and each thing is freed by its own function.
        unsafe {
            let queue = sys::rd_kafka_queue_new(self.client.ptr());
            let queue = Owned::new(queue, sys::rd_kafka_queue_destroy)?;
            send(queue.ptr())?;
            // An admin request that times out is answered sooner. A commit may wait for far longer.
            let answer = sys::rd_kafka_queue_poll(queue.ptr(), 2 * TIMEOUT_MS);
            let answer = Owned::new(answer, sys::rd_kafka_event_destroy);
            let answer = answer.map_err(|_| self.client.timeout_reason())?;
            self.check(sys::rd_kafka_event_error(answer.ptr())).map(|()| answer)
        }
    }

    fn check(&self, code: Code) -> Result<(), KafkaError> {
        Err(KafkaError(match code {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => return Ok(()),
            Code::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART => {
                format!("Kafka has no topic '{}'", self.topic)
            }
            Code::RD_KAFKA_RESP_ERR__TIMED_OUT
            | Code::RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE
            | Code::RD_KAFKA_RESP_ERR__TRANSPORT => self.client.timeout_reason(),
            _ => describe(code),
        }))
    }

    fn partition_list(
        &self,
        offsets: impl Iterator<Item = (usize, Offset)>,
    ) -> Result<TopicPartitionList, KafkaError> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let added = list.add_partition(&self.topic, partition as i32).set_offset(offset);
            added.map_err(|error| error.to_string())?;
        }
        Ok(list)
    }
}

/// # Safety
/// `get` returns an array that lasts for `'a`, and writes its length.
unsafe fn list<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut count = 0;
    let first = get(&raw mut count);
    // SAFETY: as the caller promises.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}
