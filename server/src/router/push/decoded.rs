//! A post that is decoded by the node that takes it, so that the sequencer has only to append its frames.
//!
//! They go there as the body of an upload: pieces in the protocol's codec, each after its length in four bytes.

use std::io::Read;

use bytes::Bytes;
use qstate_proto::report::LineError;
use qstate_proto::{ApiError, ErrorCode, codec};
use serde::{Deserialize, Serialize};

use super::{Attempt, LOOKUP_WAIT, Upload, unreadable};
use crate::error::bad_request;
use crate::router::inlets::encode;
use crate::router::{Inlets, Router};
use crate::time;

/// Far more than any frame has.
const MAX_PIECE_BYTES: u32 = 256 << 20;

#[derive(Serialize, Deserialize)]
enum Piece {
    /// With how many events it has for each state.
    Frame(Vec<u64>, Bytes),
    /// With the lines, reasons and states of the first rejects.
    End(Vec<(u64, String, Option<String>)>),
    Failed(ApiError),
}

impl Piece {
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; 4];
        codec::encode(self, &mut bytes);
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        bytes
    }

    fn read(body: &mut dyn Read) -> Result<Self, ApiError> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        body.read_exact(&mut length).map_err(unreadable)?;
        let length = u32::from_le_bytes(length).min(MAX_PIECE_BYTES);
        body.take(length.into()).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(codec::decode(&bytes).map_err(unreadable)?.0)
    }
}

/// What the sequencer knows that decoding depends on.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Earlier {
    /// How many of the post's records earlier attempts have logged. A frame must end there.
    records: u64,
    has_timely_events: bool,
}

impl Router {
    /// It blocks. `None` while another attempt at `request` is under way.
    pub fn earlier(&self, stream: usize, request: Option<u128>) -> Option<Earlier> {
        let logged = |request| {
            Some(self.requests.claim(request, std::time::Instant::now())?.earlier().ok()?.0.records)
        };
        let has_timely_events = self.inlets.strays.get(stream)?.has_timely_events(time::now());
        Some(Earlier { records: request.map_or(Some(0), logged)?, has_timely_events })
    }
}

impl Inlets {
    /// Gives `send` the body that stands for `upload`, for as long as it says to go on. It blocks.
    pub fn decode(
        &self,
        stream: usize,
        upload: Result<Upload, ApiError>,
        earlier: Earlier,
        mut send: impl FnMut(Vec<u8>) -> bool,
    ) {
        earlier.has_timely_events.then(|| self.strays[stream].note_time(time::now()));
        let decode = |mut upload: Upload| {
            upload.logged.records = earlier.records;
            let mut parser = upload.parser_for(&self.plan.sources[stream], self.limits);
            let mut batch = self.batch(stream, true, |waited| waited < LOOKUP_WAIT);
            loop {
                let drained = upload.fill(&mut parser, &mut batch)?;
                let received = batch.tally().received;
                upload.routed += received;
                let frame = (received > 0)
                    .then(|| Piece::Frame(batch.events().to_vec(), encode(batch.take_records())));
                let is_wanted = frame.is_none_or(|it| send(it.to_bytes()));
                if !is_wanted || !upload.go_on(&mut parser, drained)? {
                    break;
                }
            }
            Ok(Piece::End(
                batch.into_line_errors().map(|it| (it.line, it.reason, it.state)).collect(),
            ))
        };
        let last = upload.and_then(decode).unwrap_or_else(Piece::Failed);
        send(last.to_bytes());
    }
}

impl Attempt<'_> {
    /// Like [`Self::route`], but an update ends it, since its frames are of the old plan.
    pub(super) fn take_decoded(&mut self, stream: usize) -> Result<bool, ApiError> {
        let again = |why| ApiError::new(ErrorCode::NotOwner, why);
        loop {
            let (events, frame) = match Piece::read(&mut self.upload.body)? {
                Piece::Frame(events, frame) => (events, frame),
                Piece::End(errors) => {
                    self.upload
                        .answer
                        .add_errors(errors.into_iter().map(|it| LineError::new(it.0, it.1, it.2)));
                    return Ok(true);
                }
                Piece::Failed(error) => return Err(error),
            };
            let records = self.router.inlets.accept(stream, frame).map_err(bad_request)?;
            let (routed, logged) = (self.upload.routed, self.upload.logged.records);
            if routed < logged && logged < routed.saturating_add(records.mark.tally.received) {
                return Err(again("another attempt at the post has come between"));
            }
            let _drafting =
                self.router.begin_frame().ok_or_else(|| again("the job is being updated"))?;
            self.write(events, records)?;
        }
    }
}
