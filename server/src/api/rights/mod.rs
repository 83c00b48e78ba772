//! Who may do what, and what the node shows of who it is. Both may come from files that change as it runs.

mod reload;
mod tls;
mod token_file;
mod tokens;

pub use reload::Reloader;
pub use tokens::{Grant, Login, Role, Tokens, no_token};
