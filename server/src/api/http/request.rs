//! The parts of a request, with errors in this API's own shape.

use axum::extract::{FromRequestParts, Path};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;
use qstate_proto::ApiError;
use serde::de::DeserializeOwned;

use super::reply::{Failure, bad_request};
pub use crate::api::parameters::Parameters;
use crate::node::Node;
use crate::query::Target;
use crate::text::Quoted;

pub fn idempotency_key(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get("idempotency-key").map(|key| key.as_bytes()).filter(|key| !key.is_empty())
}

/// The variable parts of the path.
#[derive(derive_more::Deref)]
pub struct Names<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Names<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let names = Path::from_request_parts(parts, state).await;
        names.map(|Path(names)| Self(names)).map_err(|rejection| bad_request(rejection.body_text()))
    }
}

pub type JobPath = Names<String>;
/// The job and the state that a path names.
pub type StatePath = Names<(String, String)>;

impl StatePath {
    pub fn target(&self, node: &Node) -> Result<Target, ApiError> {
        let Self((job, state)) = self;
        Target::new(&*node.job(job)?, state)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let decode = |text: &str| match percent_decode_str(&text.replace('+', " ")).decode_utf8() {
            Ok(decoded) => Ok(decoded.into_owned()),
            Err(_) => Err(bad_request(format!("the parameter text {} is not UTF-8", Quoted(text)))),
        };
        let pairs = parts.uri.query().unwrap_or("").split('&').filter(|pair| !pair.is_empty());
        (pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))))
            .map(|(name, value)| Ok((decode(name)?, decode(value)?)))
            .collect()
    }
}

/// The query string of a route that takes none.
pub struct NoParameters;

impl<S: Send + Sync> FromRequestParts<S> for NoParameters {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        Parameters::from_request_parts(parts, state).await?.finish()?;
        Ok(Self)
    }
}
