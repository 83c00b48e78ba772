//! How frames are laid out in a topic's messages, in the protocol's codec.
//!
//! ```text
//! whole    version 3; the job's generation; the frame's sequence. Then the frame, with only that
//!          shard's sections
//! chunk    version 2; its index; how many chunks there are. Then that part of a whole message
//! seal     version 4; the id of the group that it ends; how many messages of that it follows
//! blank    version 5. It only gives a transaction something to abort
//! ```
//!
//! A whole message of version 1 has a frame of 0.1.0.
//!
//! A message that is too large for Kafka's default limit is sent as chunks. A reader may get the first
//! few from a transaction that was given up, and then all of them from its next try.

use bytes::Bytes;
use qstate_proto::codec;

use crate::log::{Frame, Generation, Layout};

const VERSION_1_WHOLE: u32 = 1;
const CHUNK: u32 = 2;
const WHOLE: u32 = 3;
const SEAL: u32 = 4;
const BLANK: u32 = 5;

/// The last message of a group in each shard. A shard takes messages in order, so one that has the seal has the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Seal {
    /// It is random, and stays the same if the group is written again.
    pub group: u64,
    pub messages: u32,
}

impl Seal {
    pub fn encode(self) -> Vec<u8> {
        let mut message = Vec::new();
        codec::encode(&(SEAL, self.group, self.messages), &mut message);
        message
    }

    /// 0.1.0 sealed nothing. Each of its messages counts as an empty group, where a search can stop.
    pub fn decode(message: &[u8]) -> Option<Self> {
        match codec::decode::<u32>(message).ok()? {
            (SEAL, rest) => {
                let ((group, messages), _) = codec::decode(rest).ok()?;
                Some(Self { group, messages })
            }
            (VERSION_1_WHOLE, _) => Some(Self::default()),
            _ => None,
        }
    }
}

pub fn blank() -> Vec<u8> {
    let mut message = Vec::new();
    codec::encode(&BLANK, &mut message);
    message
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadMessage {
    #[error("a message is not a frame")]
    Damaged,
    #[error("a part of a frame is missing")]
    MissingChunk,
    #[error("a message has version {0}, and is from a newer qstate")]
    Newer(u32),
}

/// With its heads, a chunk is within the 1,000,000 bytes that librdkafka puts in a batch, and so
/// within the broker's 1 MiB.
const CHUNK_BYTES: usize = 900 << 10;

/// Gives `send` the messages of one frame, in order.
pub fn encode<E>(
    generation: Generation,
    sequence: u64,
    frame: &Frame,
    mut send: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut whole = Vec::new();
    codec::encode(&(WHOLE, generation, sequence), &mut whole);
    frame.encode(&mut whole);
    if whole.len() <= CHUNK_BYTES {
        return send(&whole);
    }
    let count = whole.len().div_ceil(CHUNK_BYTES) as u32;
    (0u32..).zip(whole.chunks(CHUNK_BYTES)).try_for_each(|(index, part)| {
        let mut chunk = Vec::new();
        codec::encode(&(CHUNK, index, count), &mut chunk);
        chunk.extend_from_slice(part);
        send(&chunk)
    })
}

/// Takes one partition's messages in order, from the start of a frame.
#[derive(Default)]
pub struct Decoder {
    /// The chunks that it has of the next frame, end to end.
    joined: Vec<u8>,
    chunks: u32,
}

impl Decoder {
    pub fn is_between_frames(&self) -> bool {
        self.chunks == 0
    }

    /// The frame that `message` completes, if any, after its generation and its sequence.
    pub fn push(&mut self, message: &[u8]) -> Result<Option<(Generation, u64, Frame)>, BadMessage> {
        let whole = match codec::decode::<u32>(message).map_err(damaged)? {
            (SEAL | BLANK, _) => {
                *self = Self::default();
                return Ok(None);
            }
            (WHOLE | VERSION_1_WHOLE, _) => {
                *self = Self::default();
                Bytes::copy_from_slice(message)
            }
            (CHUNK, rest) => {
                let ((index, count), part) = codec::decode::<(u32, u32)>(rest).map_err(damaged)?;
                if index == 0 {
                    *self = Self::default();
                } else if index != self.chunks {
                    return Err(BadMessage::MissingChunk);
                }
                self.joined.extend_from_slice(part);
                self.chunks += 1;
                if self.chunks < count {
                    return Ok(None);
                }
                std::mem::take(self).joined.into()
            }
            (version, _) => return Err(BadMessage::Newer(version)),
        };
        let ((version, generation, sequence), frame) =
            codec::decode::<(u32, _, _)>(&whole).map_err(damaged)?;
        let layout = if version == WHOLE { Layout::Current } else { Layout::Version1 };
        let frame = Frame::decode(&mut whole.slice_ref(frame), layout).map_err(damaged)?;
        Ok(Some((generation, sequence, frame)))
    }
}

fn damaged<E>(_: E) -> BadMessage {
    BadMessage::Damaged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::{Records, Section};

    fn frame_of(bytes: usize) -> Frame {
        let body = Vec::from_iter((0..bytes).map(|it| (it % 251) as u8));
        let sections = vec![Section { partition: 0, state: 0, bytes: bytes as u32 }];
        let payload = Records { sections, body: body.into(), ..Records::default() }.into();
        Frame { payload, ..Frame::default() }
    }

    fn messages_of(frame: &Frame) -> Vec<Vec<u8>> {
        let mut messages = Vec::new();
        let sent = encode(3, 7, frame, |message| {
            messages.push(message.to_vec());
            Ok::<_, ()>(())
        });
        sent.map(|()| messages).unwrap()
    }

    #[test]
    fn a_frame_of_any_size_goes_in_small_messages_and_comes_back() {
        let mut decoder = Decoder::default();
        for (bytes, count) in [(0, 1), (CHUNK_BYTES, 2), (3 << 20, 4), (CHUNK_BYTES - 200, 1)] {
            let frame = frame_of(bytes);
            let messages = messages_of(&frame);
            assert_eq!(messages.len(), count);
            assert!(messages.iter().all(|it| it.len() < 950_000));
            let decoded = messages.iter().filter_map(|it| decoder.push(it).unwrap());
            assert!(Vec::from_iter(decoded) == [(3, 7, frame)]);
        }
    }

    #[test]
    fn a_missing_chunk_is_noticed() {
        let (chunks, mut decoder) = (messages_of(&frame_of(2 << 20)), Decoder::default());
        assert_eq!(decoder.push(&chunks[1]), Err(BadMessage::MissingChunk));
        assert_eq!(decoder.push(&chunks[0]), Ok(None));
        assert_eq!(decoder.push(&chunks[2]), Err(BadMessage::MissingChunk));
    }

    #[test]
    fn the_chunks_of_a_try_that_was_given_up_are_dropped() {
        let given_up = messages_of(&frame_of(2 << 20));
        for frame in [frame_of(2 << 20), frame_of(1)] {
            let mut decoder = Decoder::default();
            let messages = [&given_up[..2], &messages_of(&frame)].concat();
            let decoded = messages.iter().filter_map(|it| decoder.push(it).unwrap());
            assert!(Vec::from_iter(decoded) == [(3, 7, frame)] && decoder.is_between_frames());
        }
        let mut decoder = Decoder::default();
        assert_eq!(decoder.push(&given_up[0]), Ok(None));
        assert_eq!(decoder.push(&Seal::default().encode()), Ok(None));
        assert!(decoder.is_between_frames());
    }
}
