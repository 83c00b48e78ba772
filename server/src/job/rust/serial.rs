//! The boundary around users' types and code.
//!
//! Their events and states are logged and stored as MessagePack with field names. Unlike JSON it
//! holds every float, and unlike bincode it lets a type gain a field.

use std::any::type_name;
use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::expr::Fault;
use crate::text;

pub fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, Fault> {
    rmp_serde::to_vec_named(value)
        .map_err(|error| Fault::new(format!("cannot serialize a {}: {error}", type_name::<T>())))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    rmp_serde::from_slice(bytes).map_err(|error| not_a::<T>("what was stored", error))
}

/// Shows an encoded `T` as its own `Serialize` would.
pub fn write_json<T: Serialize + DeserializeOwned>(
    bytes: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Fault> {
    contain_panic(|| {
        serde_json::to_writer(out, &decode::<T>(bytes)?)
            .map_err(|error| Fault::new(format!("a {} is not JSON: {error}", type_name::<T>())))
    })
}

pub fn not_a<T>(what: &str, error: impl Display) -> Fault {
    Fault::new(format!("{what} is not a {}: {error}", type_name::<T>()))
}

/// Ends the user's call that is under way, as a panic would. State handles use it, so that user code
/// is not made to handle errors that it could do nothing about.
pub fn or_reject<T>(result: Result<T, Fault>) -> T {
    result.unwrap_or_else(|fault| panic::resume_unwind(Box::new(fault)))
}

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Logs a contained panic as one inert line. It may quote an event, and may come with every event,
/// so its raw text and a backtrace do not belong on a terminal.
pub fn quiet_contained_panics() {
    let default = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if IS_CONTAINED.get() {
            let message = text::printable(&text::excerpt(&panic.to_string(), 1024));
            tracing::warn!("the job's code {message}");
        } else {
            default(panic);
        }
    }));
}

/// Runs user code, and turns a panic into a fault. That is safe because the code holds only copies.
pub fn contain_panic<T>(code: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let was_contained = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(code));
    IS_CONTAINED.set(was_contained);
    outcome.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let panicked = || Fault::new(format!("the job's code panicked: {message}"));
        Err(panic.downcast_ref().cloned().unwrap_or_else(panicked))
    })
}
