//! Who may do what.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use futures_util::future::AbortHandle;
use parking_lot::{Mutex, RwLock};
use qstate_proto::{ApiError, ErrorCode};

use crate::node::Caller;
use crate::text::{Invalid, Quoted};

const MAX_TOKEN_BYTES: usize = 1024;

/// What a caller is, or what a request needs. Each role includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Role {
    /// Has shown no token to a node that asks for one.
    #[display("anonymous")]
    Anyone,
    /// Reads state, and the status and rejects of jobs.
    Read,
    /// Also posts events.
    Write,
    /// Also creates, changes and erases jobs.
    Admin,
}

impl Role {
    /// The refusal depends on the two roles alone, so it tells nothing of what was asked for.
    pub fn require(self, needed: Self) -> Result<(), ApiError> {
        match self {
            _ if self >= needed => Ok(()),
            Self::Anyone => Err(no_token()),
            _ => Err(ApiError::new(
                ErrorCode::Forbidden,
                format!("this needs a token with the {needed} role, and the one given has {self}"),
            )),
        }
    }
}

pub fn no_token() -> ApiError {
    ApiError::new(ErrorCode::Unauthorized, "this node needs a token, and none was given")
}

/// A token's SHA-256. How long a look-up of one takes tells nothing of any token.
pub(super) type Digest = [u8; 32];

pub(super) fn digest(token: &[u8]) -> Digest {
    ring::digest::digest(&ring::digest::SHA256, token).as_ref().try_into().expect("it has 32 bytes")
}

/// What a token gives its holder.
pub struct Grant {
    pub role: Role,
    pub caller: Arc<Caller>,
    is_withdrawn: AtomicBool,
}

impl Grant {
    pub(super) fn new(role: Role, caller: Caller) -> Arc<Self> {
        Arc::new(Self { role, caller: Arc::new(caller), is_withdrawn: false.into() })
    }
}

/// The token that a connection has last shown. The connection ends once that is withdrawn.
pub struct Login {
    grant: Mutex<Arc<Grant>>,
    end: AbortHandle,
}

impl Login {
    pub fn set(&self, grant: &Arc<Grant>) {
        self.grant.lock().clone_from(grant);
    }
}

/// A node's tokens. With none and no file of them, every caller is an admin.
#[derive(Default)]
pub struct Tokens {
    of_flags: HashMap<Digest, Arc<Grant>>,
    of_file: Option<RwLock<HashMap<Digest, Arc<Grant>>>>,
    /// Only a file's tokens can be withdrawn, so without one this stays empty.
    logins: Mutex<Vec<Weak<Login>>>,
}

impl Tokens {
    pub fn new(has_file: bool) -> Self {
        Self { of_file: has_file.then(RwLock::default), ..Self::default() }
    }

    /// Space around a token is dropped: files end with a newline, and a header could not carry it.
    /// The error never holds the token.
    pub fn add(&mut self, role: Role, token: &str) -> Result<(), Invalid> {
        let token = token.trim();
        if token.is_empty() {
            return Err("it is empty".into());
        }
        if token.len() > MAX_TOKEN_BYTES {
            return Err(format!("it is longer than {MAX_TOKEN_BYTES} bytes").into());
        }
        if token.contains(char::is_control) {
            return Err("it holds a line break or another control character".into());
        }
        let caller = Caller { name: Some(format!("--{role}-token")), jobs: None };
        match self.of_flags.insert(digest(token.as_bytes()), Grant::new(role, caller)) {
            Some(other) => Err(format!("it is the same as the {} token", other.role).into()),
            None => Ok(()),
        }
    }

    /// Puts `next` in the place of the file's tokens. One whose rights have changed is withdrawn too, so that
    /// its holders connect again.
    pub(super) fn replace(&self, mut next: HashMap<Digest, Arc<Grant>>) -> Result<(), Invalid> {
        if let Some((own, of_flag)) =
            next.iter().find_map(|(digest, it)| Some((it, self.of_flags.get(digest)?)))
        {
            let name = Quoted(own.caller.name.as_deref().unwrap_or_default());
            return Err(format!("{name} is the same as --{}-token", of_flag.role).into());
        }
        let mut current = self.of_file.as_ref().expect("the node has a file of tokens").write();
        for (digest, old) in current.drain() {
            match next
                .get_mut(&digest)
                .filter(|it| (it.role, &it.caller) == (old.role, &old.caller))
            {
                Some(same) => *same = old,
                None => {
                    tracing::info!(token = old.caller.name, "withdrew a token");
                    old.is_withdrawn.store(true, Relaxed);
                }
            }
        }
        *current = next;
        Ok(())
    }

    /// For a new connection, which `end` ends.
    pub fn login(&self, end: AbortHandle) -> Arc<Login> {
        let login = Arc::new(Login { grant: Mutex::new(self.anonymous()), end });
        self.of_file.iter().for_each(|_| self.logins.lock().push(Arc::downgrade(&login)));
        login
    }

    /// It is called again and again, since a connection may note its token just after that is withdrawn.
    pub(super) fn end_withdrawn_logins(&self) {
        self.logins.lock().retain(|login| {
            let Some(login) = login.upgrade() else { return false };
            if login.grant.lock().is_withdrawn.load(Relaxed) {
                login.end.abort();
            }
            true
        });
    }

    pub fn is_empty(&self) -> bool {
        self.of_flags.is_empty() && self.of_file.is_none()
    }

    /// For a caller that has shown no token, or a wrong one.
    pub fn anonymous(&self) -> Arc<Grant> {
        Grant::new(if self.is_empty() { Role::Admin } else { Role::Anyone }, Caller::default())
    }

    /// A node with no tokens takes any.
    pub fn grant_of(&self, token: &[u8]) -> Result<Arc<Grant>, ApiError> {
        if self.is_empty() {
            return Ok(self.anonymous());
        }
        let digest = digest(token.trim_ascii());
        let in_file = || self.of_file.as_ref()?.read().get(&digest).cloned();
        let wrong =
            || ApiError::new(ErrorCode::Unauthorized, "the token is not one of this node's");
        self.of_flags.get(&digest).cloned().or_else(in_file).ok_or_else(wrong)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_token_matches() {
        let longest = "a".repeat(MAX_TOKEN_BYTES);
        let mut tokens = Tokens::default();
        tokens.add(Role::Read, "secret\n").unwrap();
        tokens.add(Role::Admin, &longest).unwrap();
        let role = |token: &str| tokens.grant_of(token.as_bytes()).ok().map(|it| it.role);
        assert_eq!((role("secret"), role(&longest)), (Some(Role::Read), Some(Role::Admin)));
        for wrong in ["", "secre", "secret\0", "secrets", "Secret", &format!("{longest}a")] {
            assert_eq!(role(wrong), None, "{wrong}");
        }
    }
}
