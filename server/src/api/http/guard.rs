//! What stands between every request and its handler. A refusal is made from the head alone, before
//! any of the body is read or any job is looked up.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use qstate_proto::{ApiError, ErrorCode};

use super::body::Held;
use super::reply::{self, Failure, Reply};
use super::{Api, Shared, sites};
use crate::api::Role;
use crate::api::gate::{Room, SMALL_BYTES};
use crate::api::rights::{Grant, Login};
use crate::api::timings::{Kind, Protocol};
use crate::error::internal;
use crate::query;

/// Marks a request whose connection is past `--max-connections`.
#[derive(Clone)]
pub struct PastConnectionLimit;

pub async fn answer<T>(
    State(api): Shared,
    needed: Role,
    kind: Kind,
    request: Request,
    handler: impl Handler<T, Arc<Api>>,
) -> Response {
    let (began, origin) = (Instant::now(), api.sites.allowed_origin(request.headers()));
    let is_event_source =
        matches!(kind, Kind::Watch) && reply::accepts_only_events(request.headers());
    let mut response = if origin.is_some() && sites::is_preflight(&request) {
        sites::preflight()
    } else if needed == Role::Anyone {
        // Not even a full node turns a probe away, or it would be restarted for being busy.
        let is_stranger = check(&api, request.headers(), Role::Read).is_err();
        let response = handler.call(request, api.clone()).await;
        if is_stranger { and_close(response) } else { response }
    } else {
        query::keeping_permit(admit(&api, needed, request, handler)).await.into_response()
    };
    if is_event_source {
        response = reply::invite_retry(response).await;
    }
    api.sites.share(origin, response.headers_mut());
    api.gate.timings.record(Protocol::Http, kind, began, response.extensions().get().copied());
    response
}

async fn admit<T>(
    api: &Arc<Api>,
    needed: Role,
    request: Request,
    handler: impl Handler<T, Arc<Api>>,
) -> Reply {
    if request.extensions().get::<PastConnectionLimit>().is_some() {
        return Err(api.gate.bounds.too_many_connections().into());
    }
    let grant = match check(api, request.headers(), needed) {
        Ok(grant) => grant,
        Err(refusal) => return Ok(and_close(Failure(refusal))),
    };
    request.extensions().get::<Arc<Login>>().expect("its connection has added it").set(&grant);
    let own = Api {
        node: api.node.seen_by(&grant.caller),
        gate: api.gate.clone(),
        sites: api.sites.clone(),
    };
    let _in_flight = api.gate.admit(needed)?;
    let response = handler.call(request, Arc::new(own)).await;
    if needed == Role::Read { with_room(api, response).await } else { Ok(response) }
}

/// A caller that may do nothing does not get to keep its connection.
fn and_close(response: impl IntoResponse) -> Response {
    ([(header::CONNECTION, HeaderValue::from_static("close"))], response).into_response()
}

/// Whether a request with these headers may do what needs the role `needed`.
pub fn check(api: &Api, headers: &HeaderMap, needed: Role) -> Result<Arc<Grant>, ApiError> {
    let tokens = &api.gate.tokens;
    api.sites.check_origin(headers)?;
    if tokens.is_empty() {
        // With tokens the name does not matter: a page that rebinds its own has no token to send.
        return api.sites.check_host(headers).map(|()| tokens.anonymous());
    }
    let grant = match headers.get(header::AUTHORIZATION) {
        Some(credentials) => tokens.grant_of(bearer_token(credentials)?)?,
        None => tokens.anonymous(),
    };
    grant.role.require(needed).map(|()| grant)
}

fn bearer_token(credentials: &HeaderValue) -> Result<&[u8], ApiError> {
    let usage = "send the token as 'Authorization: Bearer TOKEN'";
    match credentials.as_bytes().split_at_checked("Bearer ".len()) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(b"Bearer ") => Ok(token),
        _ => Err(ApiError::new(ErrorCode::Unauthorized, usage)),
    }
}

/// Makes an answer hold `room` until its last byte is written.
pub async fn holding(room: Room, response: Response) -> Reply {
    let (head, body) = response.into_parts();
    let bytes = BodyExt::collect(body).await.map_err(internal)?.to_bytes();
    Ok(Response::from_parts(head, Bytes::from_owner(Held { bytes, room }).into()))
}

/// Makes a large answer hold room until its last byte is written. A stream does so for each part,
/// and breaks off if there is none.
async fn with_room(api: &Api, response: Response) -> Reply {
    let length = response.body().size_hint().exact();
    match length {
        Some(length) if length <= SMALL_BYTES as u64 => return Ok(response),
        Some(length) => return holding(api.gate.room_for_answer(length as usize)?, response).await,
        None => {}
    }
    let gate = api.gate.clone();
    let hold = move |bytes: Bytes| {
        let room = gate.room_for_answer(bytes.len())?;
        Ok::<_, ApiError>(Bytes::from_owner(Held { bytes, room }))
    };
    let (head, body) = response.into_parts();
    let parts = body.into_data_stream();
    let body = Body::from_stream(parts.map(move |part| hold(part?).map_err(axum::Error::new)));
    Ok(Response::from_parts(head, body))
}
