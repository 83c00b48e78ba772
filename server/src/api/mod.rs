//! The protocols that a node serves. Each only translates to and from [`crate::query`], and all
//! share one [`Gate`], which says who may ask and how much they may hold.

mod connections;
mod gate;
pub mod http;
mod link;
mod listener;
mod metrics;
pub mod native;
mod parameters;
pub mod resp;
mod rights;
mod stream;
mod timings;

pub use gate::{Bounds, Gate};
pub use listener::Listener;
pub use rights::{Reloader, Role, Tokens};
