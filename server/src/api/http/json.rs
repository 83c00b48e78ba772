//! The parts of a JSON body that several routes take.

use std::fmt;
use std::marker::PhantomData;

use bumpalo::Bump;
use qstate_proto::ApiError;
use schemars::JsonSchema;
use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::bad_request;
use crate::expr;
use crate::query::Target;
use crate::text::Quoted;

/// No key has more parts, and no read more spans or fields.
const MAX_TEXTS: usize = 1024;

/// A key, or a list of its parts.
#[derive(JsonSchema)]
#[schemars(rename = "Key", transparent)]
#[schemars(extend("type" = ["string", "number", "array"], "items" = { "type": ["string", "number"] }))]
#[expect(dead_code, reason = "it only describes a body")]
pub struct KeyJson(serde_json::Value);

pub fn parse<'j, T: Deserialize<'j>>(body: &'j [u8]) -> serde_json::Result<T> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body))
}

pub fn key(json: &RawValue, target: &Target) -> Result<String, ApiError> {
    if is_list(json) {
        return target.key_of_parts(&texts("a key", json)?);
    }
    target.key_of_text(text("a key", json)?)
}

/// The items of a list, or else the one value, as a query string would have them.
pub fn texts(what: &str, json: &RawValue) -> Result<Vec<String>, ApiError> {
    if !is_list(json) {
        return Ok(vec![text(what, json)?]);
    }
    match first_items::<&RawValue>("texts", json, MAX_TEXTS).map_err(bad_request)? {
        (items, ..=MAX_TEXTS) => items.into_iter().map(|item| text(what, item)).collect(),
        _ => Err(bad_request(format!("{what} is too long a list"))),
    }
}

fn is_list(json: &RawValue) -> bool {
    json.get().starts_with('[')
}

/// A number is spelt as it would be in an event's key, where `12.50` is `12.5`.
pub fn text(what: &str, json: &RawValue) -> Result<String, ApiError> {
    match json.get().as_bytes() {
        [b'-' | b'0'..=b'9', ..] => {
            let arena = Bump::new();
            let number = expr::json::datum(json.get(), &arena).map_err(bad_request)?;
            Ok(number.to_key(&arena).unwrap_or_default().to_owned())
        }
        _ => serde_json::from_str(json.get()).map_err(|_| {
            bad_request(format!("{what} is text or a number, not {}", Quoted(json.get())))
        }),
    }
}

/// Up to `most` of a list's items, and how many it has. So a huge list takes no memory to refuse.
pub fn first_items<'j, T: Deserialize<'j>>(
    what: &str,
    list: &'j RawValue,
    most: usize,
) -> serde_json::Result<(Vec<T>, usize)> {
    list.deserialize_seq(FirstItems(what, most, PhantomData))
}

struct FirstItems<'w, T>(&'w str, usize, PhantomData<T>);

impl<'j, T: Deserialize<'j>> Visitor<'j> for FirstItems<'_, T> {
    type Value = (Vec<T>, usize);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a list of {}", self.0)
    }

    fn visit_seq<A: SeqAccess<'j>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while items.len() < self.1
            && let Some(item) = list.next_element()?
        {
            items.push(item);
        }
        let mut count = items.len();
        while list.next_element::<IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok((items, count))
    }
}
