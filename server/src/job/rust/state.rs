//! The kinds of state that a keyed stream can keep.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::serial;
use crate::expr::Fault;
use crate::job::UserFold;

/// A kind of state for events of type `T`: [`Fold`] or [`Last`]. Other crates cannot add kinds.
pub trait QueryableState<T> {
    #[doc(hidden)]
    fn erase(self) -> Erased;
}

/// A state without its types. Other crates cannot name it, which seals [`QueryableState`].
pub struct Erased(pub(super) Arc<dyn UserFold>);

/// State of type `S` that each event of type `T` changes.
pub struct Fold<S, T> {
    initial: S,
    step: Box<Step<S, T>>,
}

type Step<S, T> = dyn Fn(S, &T) -> S + Send + Sync;

impl<S, T> Fold<S, T> {
    /// A key starts at `initial`, and `step` gives its value after each event.
    ///
    /// Recovery runs `step` again, so its result must depend on its arguments alone. If it panics,
    /// the event is rejected and the key keeps its value.
    pub fn new(initial: S, step: impl Fn(S, &T) -> S + Send + Sync + 'static) -> Self {
        Self { initial, step: Box::new(step) }
    }
}

impl<S, T> QueryableState<T> for Fold<S, T>
where
    S: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    T: DeserializeOwned + 'static,
{
    fn erase(self) -> Erased {
        Erased(Arc::new(self))
    }
}

impl<S, T> UserFold for Fold<S, T>
where
    S: Serialize + DeserializeOwned + Clone + Send + Sync,
    T: DeserializeOwned,
{
    fn fold(&self, old: Option<&[u8]>, event: &[u8]) -> Result<Vec<u8>, Fault> {
        serial::contain_panic(|| {
            let old = old.map_or_else(|| Ok(self.initial.clone()), serial::decode)?;
            serial::encode(&(self.step)(old, &serial::decode(event)?))
        })
    }

    fn write_json(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        serial::write_json::<S>(value, out)
    }
}

/// Value state: each key holds its newest event.
pub struct Last<T>(PhantomData<fn() -> T>);

impl<T> Last<T> {
    /// Keeps the newest event of each key.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T> Default for Last<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Serialize + DeserializeOwned + 'static> QueryableState<T> for Last<T> {
    fn erase(self) -> Erased {
        Erased(Arc::new(self))
    }
}

impl<T: Serialize + DeserializeOwned> UserFold for Last<T> {
    fn fold(&self, _: Option<&[u8]>, event: &[u8]) -> Result<Vec<u8>, Fault> {
        Ok(event.to_vec())
    }

    fn write_json(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        serial::write_json::<T>(value, out)
    }
}
