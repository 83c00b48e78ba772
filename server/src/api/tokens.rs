//! Who may do what.

use qstate_proto::{ApiError, ErrorCode};
use subtle::{Choice, ConditionallySelectable, ConstantTimeEq};

use crate::text::Invalid;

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
                format!("this needs the {needed} token, and the {self} token was given"),
            )),
        }
    }
}

pub fn no_token() -> ApiError {
    ApiError::new(ErrorCode::Unauthorized, "this node needs a token, and none was given")
}

/// A node's tokens. With none, every caller is an admin. It has no `Debug`, so it cannot be logged.
#[derive(Default)]
pub struct Tokens(Vec<(Role, Secret)>);

/// Padded, so that the time of a comparison depends only on the length of the guess.
struct Secret {
    padded: [u8; MAX_TOKEN_BYTES],
    length: usize,
}

impl Secret {
    fn matches(&self, guess: &[u8]) -> Choice {
        let start = &self.padded[..guess.len().min(MAX_TOKEN_BYTES)];
        start.ct_eq(guess) & self.length.ct_eq(&guess.len())
    }
}

impl Tokens {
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
        if let Some(other) = self.find(token.as_bytes()) {
            return Err(format!("it is the same as the {other} token").into());
        }
        let mut secret = Secret { padded: [0; MAX_TOKEN_BYTES], length: token.len() };
        secret.padded[..token.len()].copy_from_slice(token.as_bytes());
        self.0.push((role, secret));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The role of a caller that has shown no token.
    pub fn anonymous(&self) -> Role {
        if self.is_empty() { Role::Admin } else { Role::Anyone }
    }

    /// The role of a caller that shows `token`. A node with no tokens takes any.
    pub fn role_of(&self, token: &[u8]) -> Result<Role, ApiError> {
        if self.is_empty() {
            return Ok(Role::Admin);
        }
        let wrong =
            || ApiError::new(ErrorCode::Unauthorized, "the token is not one of this node's");
        self.find(token.trim_ascii()).ok_or_else(wrong)
    }

    fn find(&self, token: &[u8]) -> Option<Role> {
        let mut found = u8::MAX;
        for (index, (_, secret)) in (0..).zip(&self.0) {
            found.conditional_assign(&index, secret.matches(token));
        }
        self.0.get(usize::from(found)).map(|(role, _)| *role)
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
        let role = |token: &str| tokens.role_of(token.as_bytes()).ok();
        assert_eq!((role("secret"), role(&longest)), (Some(Role::Read), Some(Role::Admin)));
        for wrong in ["", "secre", "secret\0", "secrets", "Secret", &format!("{longest}a")] {
            assert_eq!(role(wrong), None, "{wrong}");
        }
    }
}
