//! Reads request bodies into a bounded amount of memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use qstate_proto::{ApiError, ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::node::Settings;
use crate::units::Size;

/// A body this small costs about what its connection does. It needs no room set aside, so it is
/// never stuck behind a large one.
const SMALL_BYTES: usize = 64 << 10;
const ROOM_WAIT: Duration = Duration::from_secs(5);
const SILENCE_WAIT: Duration = Duration::from_secs(30);

pub struct Bodies {
    /// A permit for each KiB.
    room: Arc<Semaphore>,
    max_bytes: usize,
}

/// A body, and the room that it holds for as long as it lives.
struct Held {
    bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Bodies {
    pub fn new(settings: &Settings) -> Self {
        let room = Arc::new(Semaphore::new(settings.request_bodies_bytes().div_ceil(1024)));
        Self { room, max_bytes: settings.max_request_bytes }
    }

    pub async fn read(&self, mut body: Body) -> Result<Bytes, ApiError> {
        let declared = body.size_hint().exact().map(|bytes| Size(bytes).bytes());
        self.check_length(declared.unwrap_or(0))?;
        let mut held = Held { bytes: Vec::new(), room: None };
        loop {
            let frame = timeout(SILENCE_WAIT, body.frame()).await;
            let frame = frame
                .map_err(|_| ApiError::new(ErrorCode::BadRequest, "the body stopped arriving"))?;
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|error| {
                ApiError::new(ErrorCode::BadRequest, format!("cannot read the body: {error}"))
            })?;
            let Some(data) = frame.data_ref() else { continue };
            let length = held.bytes.len() + data.len();
            self.check_length(length)?;
            let reserved = held.room.as_ref().map_or(0, |room| room.num_permits() * 1024);
            if length > SMALL_BYTES.max(reserved) {
                // A known length is reserved at once, since bodies that each hold a part can block one
                // another until one gives up. An unknown one must not claim the most on a guess.
                let wanted = declared.unwrap_or(2 * length).clamp(length, self.max_bytes);
                let mut room = self.reserve(wanted - reserved).await?;
                held.room.take().into_iter().for_each(|earlier| room.merge(earlier));
                held.room = Some(room);
                held.bytes.reserve_exact(wanted - held.bytes.len());
            }
            held.bytes.extend_from_slice(data);
        }
        held.room = held.room.and_then(|mut room| room.split(held.bytes.len().div_ceil(1024)));
        Ok(Bytes::from_owner(held))
    }

    fn check_length(&self, bytes: usize) -> Result<(), ApiError> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        let message =
            format!("the body is larger than {} (--max-request)", Size::of(self.max_bytes));
        Err(ApiError::new(ErrorCode::TooLarge, message))
    }

    async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, ApiError> {
        let permits = u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX);
        let room = timeout(ROOM_WAIT, self.room.clone().acquire_many_owned(permits)).await;
        let busy = || {
            ApiError::new(ErrorCode::Overloaded, "the node's memory for request bodies is in use")
        };
        room.ok().and_then(Result::ok).ok_or_else(busy)
    }
}
