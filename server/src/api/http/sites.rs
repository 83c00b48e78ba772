//! Keeps other sites' web pages away from a node that their reader's browser can reach.
//!
//! A page can send to any address, and then the browser says whose page it is. Or it can point its
//! own name at the node (DNS rebinding), and then the browser sends that name as the `Host`.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use qstate_proto::{ApiError, ErrorCode};

use crate::text::Quoted;

/// Endings that the public DNS does not have, and that containers and clusters use.
const PRIVATE_ENDINGS: [&str; 3] = [".internal", ".local", ".svc"];

pub struct Sites {
    /// From [`parse_origin`].
    pub origins: Vec<String>,
    /// From [`parse_name`].
    pub names: Vec<String>,
    /// HTTP listens beyond loopback, so callers have cause to use their network's own names.
    pub is_on_network: bool,
}

/// An origin as a browser spells it, or `*`.
pub fn parse_origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    match origin.split_once("://") {
        None if origin == "*" => Ok(origin),
        Some((scheme, host)) if !scheme.is_empty() && host.chars().all(is_plain) => {
            let usual_port = match scheme {
                "http" => ":80",
                "https" => ":443",
                _ => "",
            };
            Ok(origin.strip_suffix(usual_port).unwrap_or(&origin).to_owned())
        }
        _ => {
            Err("expected a scheme and a host with no path, such as https://app.example.com, or *")
        }
    }
}

/// A host name with no port, or `*`.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if name == "*" || (!name.is_empty() && name.chars().all(is_plain)) {
        return Ok(name);
    }
    Err("expected a name with no scheme or port, such as qstate.example.com, or *")
}

fn lists(list: &[String], given: &str) -> bool {
    list.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(given))
}

/// A header that is not text is there, and matches nothing.
fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?.?"))
}

impl Sites {
    /// The request's `Origin`, if pages from there may read the answer.
    pub(super) fn allowed_origin(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let origin = headers.get(header::ORIGIN)?;
        lists(&self.origins, origin.to_str().ok()?).then(|| origin.clone())
    }

    pub(super) fn check_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let origin = text(headers, header::ORIGIN);
        // No page can set the `Sec-` headers, and they stay true behind a proxy that changes `Host`.
        let is_own = match (text(headers, "sec-fetch-site"), origin) {
            (Some("same-origin" | "none"), _) | (None, None) => true,
            // A link was followed. The page that had it cannot see the answer.
            (Some(_), None) => text(headers, "sec-fetch-dest") == Some("document"),
            (Some(_), Some(_)) => false,
            (None, Some(origin)) => (origin.split_once("://").zip(text(headers, header::HOST)))
                .is_some_and(|((_, page), host)| page.eq_ignore_ascii_case(host)),
        };
        if is_own || origin.is_some_and(|origin| lists(&self.origins, origin)) {
            return Ok(());
        }
        let page = origin.map_or("another site".to_owned(), |origin| Quoted(origin).to_string());
        let message = format!("a page from {page} may not use this node; see --allow-origin");
        Err(ApiError::new(ErrorCode::Forbidden, message))
    }

    pub(super) fn check_host(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        // A browser always sends one.
        let Some(host) = text(headers, header::HOST) else { return Ok(()) };
        let name = match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((address, _)) => address,
            None => host.split_once(':').map_or(host, |(name, _)| name),
        };
        if name.parse::<IpAddr>().is_ok() || self.answers_to(name) {
            return Ok(());
        }
        let message = format!(
            "this node has no token, and does not answer to the name {}; start it with a token, or \
             with that name as a --server-name",
            Quoted(name)
        );
        Err(ApiError::new(ErrorCode::Forbidden, message))
    }

    fn answers_to(&self, name: &str) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase();
        let is_private =
            || !name.contains('.') || PRIVATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
        name.rsplit('.').next() == Some("localhost")
            || lists(&self.names, &name)
            || (self.is_on_network && is_private())
    }

    /// Lets a page from `origin`, which [`Self::allowed_origin`] gave, read an answer.
    pub(super) fn share(&self, origin: Option<HeaderValue>, answer: &mut HeaderMap) {
        if !self.origins.is_empty() {
            answer.append(header::VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = origin {
            answer.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            let exposed = HeaderValue::from_static("Retry-After, WWW-Authenticate");
            answer.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
        }
    }
}

/// Whether it is a CORS preflight request, with which a browser sends no token.
pub fn is_preflight(request: &Request) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

pub fn preflight() -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, DELETE"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            "Authorization, Cache-Control, Content-Encoding, Content-Type, Idempotency-Key, \
             Last-Event-ID",
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}
