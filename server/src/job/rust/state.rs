//! The kinds of state that a keyed stream can keep.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::serial;
use crate::expr::Fault;
use crate::job::user::{Show, UserFold};

/// A kind of state for events of type `T`: [`Fold`], [`Reduce`] or [`Last`]. Other crates cannot
/// add kinds.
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
    merge: Option<Box<Combine<S>>>,
}

type Step<S, T> = dyn Fn(S, &T) -> S + Send + Sync;
type Combine<S> = dyn Fn(S, S) -> S + Send + Sync;

impl<S, T> Fold<S, T> {
    /// A key starts at `initial`, and `step` gives its value after each event.
    ///
    /// Recovery runs `step` again, so its result must depend on its arguments alone. If it panics,
    /// the event is rejected and the key keeps its value.
    pub fn new(initial: S, step: impl Fn(S, &T) -> S + Send + Sync + 'static) -> Self {
        Self { initial, step: Box::new(step), merge: None }
    }

    /// Says how to join the values of an earlier and a later stretch of time. Sliding windows,
    /// sessions and merged reads need it. Each stretch starts at `initial`, so that must add nothing.
    pub fn merge(self, merge: impl Fn(S, S) -> S + Send + Sync + 'static) -> Self {
        Self { merge: Some(Box::new(merge)), ..self }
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

    fn can_merge(&self) -> bool {
        self.merge.is_some()
    }

    fn merge(&self, earlier: &[u8], later: &[u8]) -> Result<Vec<u8>, Fault> {
        let merge = self.merge.as_deref().ok_or_else(|| Fault::new("the fold cannot merge"))?;
        combine(merge, earlier, later)
    }

    fn show(&self) -> Show {
        serial::write_json::<S>
    }
}

fn combine<S: Serialize + DeserializeOwned>(
    combine: &Combine<S>,
    earlier: &[u8],
    later: &[u8],
) -> Result<Vec<u8>, Fault> {
    serial::contain_panic(|| {
        serial::encode(&combine(serial::decode(earlier)?, serial::decode(later)?))
    })
}

/// State that is itself an event: the first one, joined with each that follows.
pub struct Reduce<T> {
    /// `None` keeps the newer event, and decodes neither.
    combine: Option<Box<Combine<T>>>,
}

impl<T> Reduce<T> {
    /// `combine` is given what is held and then what is newer. It also merges windows.
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self { combine: Some(Box::new(combine)) }
    }
}

impl<T: Serialize + DeserializeOwned + 'static> QueryableState<T> for Reduce<T> {
    fn erase(self) -> Erased {
        Erased(Arc::new(self))
    }
}

impl<T: Serialize + DeserializeOwned> UserFold for Reduce<T> {
    fn fold(&self, old: Option<&[u8]>, event: &[u8]) -> Result<Vec<u8>, Fault> {
        old.map_or_else(|| Ok(event.to_vec()), |old| self.merge(old, event))
    }

    fn can_merge(&self) -> bool {
        true
    }

    fn merge(&self, earlier: &[u8], later: &[u8]) -> Result<Vec<u8>, Fault> {
        self.combine.as_deref().map_or_else(|| Ok(later.to_vec()), |it| combine(it, earlier, later))
    }

    fn show(&self) -> Show {
        serial::write_json::<T>
    }
}

/// Value state: each key holds the event that arrived last.
pub struct Last<T>(PhantomData<fn() -> T>);

impl<T> Last<T> {
    /// Keeps the last event of each key.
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
        Reduce::<T> { combine: None }.erase()
    }
}
