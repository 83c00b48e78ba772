//! What each route does. [`routes`](super::routes) lists them.

pub mod dashboard;
pub mod events;
pub mod export;
pub mod get;
pub mod jobs;
pub mod keys;
pub mod monitor;
pub mod reads;
pub mod watch;
