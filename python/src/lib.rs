//! The Rust client, for the Python package.
//!
//! Python describes each call as an [`Operation`](operation::Operation), and gets its answer as JSON. So what is
//! Python's own, such as types and defaults, is written in Python.

mod call;
mod encode;
mod operation;
mod view;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::call::{Call, Connection, Running};
    #[pymodule_export]
    use super::encode::json_lines;
}
