//! The protocols that a node serves. Each only translates to and from [`crate::query`].

pub mod http;
pub mod native;
