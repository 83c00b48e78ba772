//! The file of `--tokens`. Its errors quote no value, since one may be a token in place of its hash.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use glob::Pattern;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::tokens::{Digest, Grant, Role, digest};
use crate::node::Caller;
use crate::text::Invalid;

const MAX_NAME_BYTES: usize = 128;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    token: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Value,
    sha256: Value,
    role: Value,
    jobs: Value,
}

pub fn parse(bytes: &[u8]) -> Result<HashMap<Digest, Arc<Grant>>, Invalid> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let at = |offset: usize, problem: &str| {
        let line = 1 + text.bytes().take(offset).filter(|it| *it == b'\n').count();
        Invalid(format!("line {line}: {problem}"))
    };
    let file: File = toml::from_str(&text).map_err(|error| {
        let is_of_value = error.message().starts_with("invalid type");
        let problem = if is_of_value { "each token is a [[token]] table" } else { error.message() };
        at(error.span().map_or(0, |it| it.start), problem)
    })?;
    let (mut tokens, mut names) = (HashMap::new(), HashSet::new());
    for entry in file.token {
        let wrong = |problem| at(entry.span().start, problem);
        let (digest, grant) = entry.get_ref().check().map_err(wrong)?;
        if !names.insert(grant.caller.name.clone()) {
            return Err(wrong("an earlier token has the same name"));
        }
        if tokens.insert(digest, grant).is_some() {
            return Err(wrong("an earlier token has the same sha256"));
        }
    }
    Ok(tokens)
}

impl Entry {
    fn check(&self) -> Result<(Digest, Arc<Grant>), &'static str> {
        let is_name =
            |it: &&str| (1..=MAX_NAME_BYTES).contains(&it.len()) && !it.contains(char::is_control);
        let name = self
            .name
            .as_str()
            .filter(is_name)
            .ok_or("name must be one line of at most 128 bytes")?;
        let hash = self.sha256.as_str().and_then(|it| hex::FromHex::from_hex(it.trim()).ok());
        let hash: Digest =
            hash.ok_or("sha256 must be the token's SHA-256, as 64 hex digits in quotes")?;
        if hash == digest(b"") {
            return Err("sha256 is that of an empty token");
        }
        let role = [Role::Read, Role::Write, Role::Admin]
            .into_iter()
            .find(|it| self.role.as_str() == Some(&it.to_string()));
        let role = role.ok_or(r#"role must be "read", "write" or "admin""#)?;
        let pattern = |it: &Value| Pattern::new(it.as_str()?).ok();
        let jobs: Option<Vec<_>> =
            self.jobs.as_array().and_then(|all| all.iter().map(pattern).collect());
        let jobs =
            jobs.ok_or(r#"jobs must be a list of names or patterns, such as ["pay", "shop-*"]"#)?;
        let jobs = Some(jobs).filter(|jobs| jobs.iter().all(|it| it.as_str() != "*"));
        Ok((hash, Grant::new(role, Caller { name: Some(name.to_owned()), jobs })))
    }
}
