//! Errors as Redis clients expect them: a word that they act on, then our code and message.

use qstate_proto::{ApiError, ErrorCode};

use crate::error::{bad_request, too_large};
use crate::text::{self, Quoted};

#[derive(Debug)]
pub struct Fault {
    pub code: ErrorCode,
    /// With no control characters.
    pub line: String,
}

pub type Outcome<T = ()> = Result<T, Fault>;

impl Fault {
    pub fn new(prefix: &str, error: &ApiError) -> Self {
        let line = format!("{prefix} {}: {}", error.code, text::printable(&error.message));
        Self { code: error.code, line }
    }

    /// A request that is wrong as it stands.
    pub fn bad(prefix: &str, message: impl ToString) -> Self {
        Self::new(prefix, &bad_request(message))
    }

    pub fn too_large(message: String) -> Self {
        too_large(message).into()
    }

    pub fn unknown_cursor() -> Self {
        let why = "this node never gave it, or has forgotten it; scan again from 0";
        Self::bad("ERR", format!("invalid cursor: {why}"))
    }

    pub fn syntax(usage: &str) -> Self {
        Self::bad("ERR", format!("syntax error; the form is {usage}"))
    }

    /// `what` is a command or a subcommand. Clients match these words, so no code precedes them.
    pub fn unknown(what: &str, name: &[u8]) -> Self {
        let line = format!("ERR unknown {what} {}", Quoted(&String::from_utf8_lossy(name)));
        Self { code: ErrorCode::BadRequest, line }
    }

    /// Clients match these words too.
    pub fn arity(command: &str) -> Self {
        let line = format!("ERR wrong number of arguments for '{command}' command");
        Self { code: ErrorCode::BadRequest, line }
    }
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        let prefix = match error.code {
            ErrorCode::Unauthorized => "NOAUTH",
            ErrorCode::Forbidden => "NOPERM",
            ErrorCode::NotReady => "LOADING",
            ErrorCode::Overloaded => "TRYAGAIN",
            _ => "ERR",
        };
        Self::new(prefix, &error)
    }
}
