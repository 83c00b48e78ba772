//! Reads request bodies into a bounded amount of memory.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::HeaderMap;
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::Api;
use super::reply::{Failure, bad_request};
use crate::api::gate::{Room, SMALL_BYTES};
use crate::error::too_large;
use crate::units::Size;

/// A body that holds room must bring this much in each `--peer-timeout`, so that a trickle cannot
/// keep the room for ever.
const STRIDE_BYTES: usize = 64 << 10;

/// Bytes, and the room that they hold for as long as they live.
pub struct Held<T> {
    pub bytes: T,
    pub room: Room,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// A request's headers and its whole body. That is read before a handler checks anything, since a
/// sender that is cut off in the middle of its body may never see the error.
pub struct Input {
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl FromRequest<Arc<Api>> for Input {
    type Rejection = Failure;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Failure> {
        let (head, mut body) = request.into_parts();
        let max_bytes = api.node.settings().max_request_bytes;
        let declared = body.size_hint().exact().map(|bytes| Size(bytes).bytes());
        check_length(declared.unwrap_or(0), max_bytes)?;
        let bounds = &api.gate.bounds;
        let mut held = Held { bytes: Vec::new(), room: Room::default() };
        let (mut deadline, mut renewed_at_bytes) = (Instant::now() + bounds.peer_timeout, 0);
        loop {
            // Not a `timeout`, which would say that some of it may count.
            let frame = timeout_at(deadline, body.frame()).await.map_err(|_| {
                let slow = bounds.too_slow("send the next part of the body");
                bad_request(slow.message)
            })?;
            let Some(frame) = frame else { break };
            let frame =
                frame.map_err(|error| bad_request(format!("cannot read the body: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            let length = held.bytes.len() + data.len();
            check_length(length, max_bytes)?;
            let outgrows = length > SMALL_BYTES.max(held.room.bytes());
            if outgrows {
                // A known length is reserved at once, since bodies that each hold a part can block one
                // another until one gives up. An unknown one must not claim the most on a guess.
                let wanted = declared.unwrap_or(2 * length).clamp(length, max_bytes);
                api.gate.room_for_request(&mut held.room, wanted).await?;
                held.bytes.reserve_exact(wanted - held.bytes.len());
            }
            held.bytes.extend_from_slice(data);
            if outgrows || length <= SMALL_BYTES || length >= renewed_at_bytes + STRIDE_BYTES {
                (deadline, renewed_at_bytes) = (Instant::now() + bounds.peer_timeout, length);
            }
        }
        held.room.shrink_to(held.bytes.len());
        Ok(Self { headers: head.headers, body: Bytes::from_owner(held) })
    }
}

fn check_length(bytes: usize, max_bytes: usize) -> Result<(), Failure> {
    let message = || format!("the body is larger than {} (--max-request)", Size::of(max_bytes));
    if bytes <= max_bytes { Ok(()) } else { Err(too_large(message()).into()) }
}
