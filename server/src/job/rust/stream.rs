//! The chain of stateless steps between a Rust job's source and its states.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Serialize;

use super::serial;
use super::state::QueryableState;
use crate::expr::Fault;
use crate::job::{Emit, Folding, StatePlan};

/// Takes an event through the rest of the chain.
pub(super) type Consumer<T> = Box<dyn Fn(&T, &mut Emit) -> Result<(), Fault> + Send + Sync>;

/// Makes a consumer once the job is whole, since until then a stream may gain more of them.
type Finish<T> = Box<dyn FnOnce() -> Consumer<T>>;

/// The events of a [`Job`](super::Job) at one point on their way. It can feed several states.
pub struct Stream<T> {
    consumers: Rc<RefCell<Vec<Finish<T>>>>,
    states: Rc<RefCell<Vec<StatePlan>>>,
}

impl<T: 'static> Stream<T> {
    pub(super) fn new(states: Rc<RefCell<Vec<StatePlan>>>) -> Self {
        Self { consumers: Rc::default(), states }
    }

    /// All of this stream's consumers, as one.
    pub(super) fn downstream(&self) -> Finish<T> {
        let consumers = self.consumers.clone();
        Box::new(move || {
            let consumers: Vec<_> = consumers.take().into_iter().map(|finish| finish()).collect();
            Box::new(move |event, emit| consumers.iter().try_for_each(|next| next(event, emit)))
        })
    }

    /// Groups the events by a key, which is the text of whatever `key_of` returns.
    pub fn key_by<K: ToString>(
        &self,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> KeyedStream<T>
    where
        T: Serialize,
    {
        let fed: Rc<RefCell<Vec<usize>>> = Rc::default();
        let keyed = KeyedStream { fed: fed.clone(), stream: Self::new(self.states.clone()) };
        self.consumers.borrow_mut().push(Box::new(move || {
            let fed = fed.take();
            Box::new(move |event, emit| {
                let (key, input) = (key_of(event).to_string(), serial::encode(event)?);
                fed.iter().for_each(|&state| emit(state, &key, &input));
                Ok(())
            })
        }));
        keyed
    }
}

/// Events that are grouped by key. It can feed several states.
pub struct KeyedStream<T> {
    /// The indexes of the states that take these events.
    fed: Rc<RefCell<Vec<usize>>>,
    stream: Stream<T>,
}

impl<T> KeyedStream<T> {
    /// Keeps a value for each key, and serves it under `name`.
    pub fn as_queryable_state(
        &self,
        name: impl Into<String>,
        state: impl QueryableState<T>,
    ) -> &Self {
        let mut states = self.stream.states.borrow_mut();
        self.fed.borrow_mut().push(states.len());
        let folding = Folding::Rust(state.erase().0);
        states.push(StatePlan { name: name.into(), ignore_case: false, folding });
        self
    }
}
