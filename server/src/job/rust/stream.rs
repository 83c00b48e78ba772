//! The chain of stateless steps between a Rust job's source and its states. The whole chain runs in
//! one thread, and an event is serialized only where it is keyed.

use std::cell::{LazyCell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::process::{Factory, Process};
use super::state::QueryableState;
use super::{Declared, Sink, States, Window, serial};
use crate::expr::Fault;
use crate::job::spec::{OperatorPlan, StateSpec};
use crate::job::user::Outlet;

/// Takes an event through the rest of the chain.
pub(super) type Consumer<T> = Box<dyn Fn(&T, &mut dyn Outlet) -> Result<(), Fault> + Send + Sync>;

/// Makes a consumer once the job is whole, since until then a stream may gain more of them.
type Finish<T> = Box<dyn FnOnce() -> Consumer<T>>;

/// The events of a [`Job`](super::Job) at one point on their way. It can feed several others.
///
/// If a step panics, its record is rejected, and none of that record's events count.
pub struct Stream<T> {
    consumers: Rc<RefCell<Vec<Finish<T>>>>,
    declared: Declared,
}

impl<T: 'static> Stream<T> {
    pub(super) fn new(declared: Declared) -> Self {
        Self { consumers: Rc::default(), declared }
    }

    /// All of this stream's consumers, as one.
    pub(super) fn downstream(&self) -> Finish<T> {
        let consumers = self.consumers.clone();
        Box::new(move || {
            let consumers: Vec<_> = consumers.take().into_iter().map(|finish| finish()).collect();
            Box::new(move |event, outlet| consumers.iter().try_for_each(|next| next(event, outlet)))
        })
    }

    /// A stream of what `step` passes on to its second argument.
    fn chain<U: 'static>(
        &self,
        step: impl Fn(&T, &mut dyn FnMut(&U) -> Result<(), Fault>) -> Result<(), Fault>
        + Send
        + Sync
        + 'static,
    ) -> Stream<U> {
        let next = Stream::new(self.declared.clone());
        let downstream = next.downstream();
        self.consumers.borrow_mut().push(Box::new(move || {
            let downstream = downstream();
            Box::new(move |event, outlet| step(event, &mut |made| downstream(made, outlet)))
        }));
        next
    }

    /// A stream of what `change` makes of each event.
    pub fn map<U: 'static>(&self, change: impl Fn(&T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.chain(move |event, pass_on| pass_on(&change(event)))
    }

    /// A stream of the events that `is_wanted`.
    pub fn filter(&self, is_wanted: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.chain(move |event, pass_on| if is_wanted(event) { pass_on(event) } else { Ok(()) })
    }

    /// A stream of all that `expand` makes of each event.
    pub fn flat_map<U: 'static, I: IntoIterator<Item = U>>(
        &self,
        expand: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Stream<U> {
        self.chain(move |event, pass_on| {
            expand(event).into_iter().try_for_each(|made| pass_on(&made))
        })
    }

    /// A stream of what `combine` makes of each event and the value that its key has now in `state`. That
    /// is a table or a state of this job, or `"JOB/STATE"`. An event whose value is not a `V` is rejected.
    pub fn lookup<K: ToString, V: DeserializeOwned, U: 'static>(
        &self,
        state: impl Into<String>,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
        combine: impl Fn(&T, Option<V>) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        let (state, next) = (state.into(), Stream::new(self.declared.clone()));
        self.declared.add_lookup(&state);
        let downstream = next.downstream();
        self.consumers.borrow_mut().push(Box::new(move || {
            let downstream = downstream();
            Box::new(move |event, outlet| {
                let json = outlet.look_up(&state, &key_of(event).to_string())?;
                let value = json.map(|it| serde_json::from_str(&it)).transpose();
                let value =
                    value.map_err(|error| serial::not_a::<V>("what was looked up", error))?;
                downstream(&combine(event, value), outlet)
            })
        }));
        next
    }

    /// A stream of the events of both, whose watermark is the least of their sources'.
    pub fn union(&self, other: &Self) -> Self {
        let next = Self::new(self.declared.union(&other.declared));
        let downstream = next.downstream();
        let shared = Rc::new(LazyCell::new(|| Arc::new(downstream())));
        for stream in [self, other] {
            let shared = shared.clone();
            stream.consumers.borrow_mut().push(Box::new(move || {
                let downstream = Arc::clone(&shared);
                Box::new(move |event, outlet| downstream(event, outlet))
            }));
        }
        next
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
        let keyed = KeyedStream { fed: fed.clone(), stream: Self::new(self.declared.clone()) };
        self.consumers.borrow_mut().push(Box::new(move || {
            let fed = fed.take();
            Box::new(move |event, outlet| {
                let (key, input) = (key_of(event).to_string(), serial::encode(event)?);
                fed.iter().for_each(|&state| outlet.emit(state, &key, &input));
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
    ) -> StateSettings<'_, T> {
        self.feed(StateSpec::new(name.into(), OperatorPlan::Fold(state.erase().0)), None)
    }

    /// Groups each key's events by time as well.
    pub fn window(&self, window: Window) -> WindowedStream<'_, T> {
        WindowedStream { keyed: self, window }
    }

    /// Calls a [`Process`] function for each event. `make` declares its states, and each partition
    /// gets a clone of what it returns. `name` stands for the function in counters and rejects.
    pub fn process<P>(
        &self,
        name: impl Into<String>,
        make: impl FnOnce(&mut States) -> P,
    ) -> ProcessSettings<'_, T>
    where
        P: Process<T>,
        T: DeserializeOwned + 'static,
    {
        let function = make(&mut States(self.stream.declared.clone()));
        ProcessSettings(self.feed(Factory::spec(name.into(), function), None))
    }

    fn feed(&self, spec: StateSpec, window: Option<Window>) -> StateSettings<'_, T> {
        let index = self.stream.declared.push(spec, window);
        self.fed.borrow_mut().push(index);
        StateSettings { keyed: self, index }
    }
}

/// Events that are grouped by key and by window.
pub struct WindowedStream<'k, T> {
    keyed: &'k KeyedStream<T>,
    window: Window,
}

impl<'k, T> WindowedStream<'k, T> {
    /// Keeps a value for each key and window, and serves them under `name`.
    pub fn as_queryable_state(
        &self,
        name: impl Into<String>,
        state: impl QueryableState<T>,
    ) -> StateSettings<'k, T> {
        let spec = StateSpec::new(name.into(), OperatorPlan::Fold(state.erase().0));
        self.keyed.feed(spec, Some(self.window.clone()))
    }
}

/// A state that has just been declared. It also stands for its stream, to declare the next one.
pub struct StateSettings<'k, T> {
    keyed: &'k KeyedStream<T>,
    index: usize,
}

impl<T> StateSettings<'_, T> {
    /// Forgets a key this long after its last event arrived.
    pub fn ttl(self, ttl: Duration) -> Self {
        self.keyed.stream.declared.set_ttl(self.index, ttl);
        self
    }

    /// Also sends the state's changes to `sink`.
    pub fn sink(self, sink: Sink) -> Self {
        self.keyed.stream.declared.set_sink(self.index, sink);
        self
    }
}

impl<T> Deref for StateSettings<'_, T> {
    type Target = KeyedStream<T>;

    fn deref(&self) -> &KeyedStream<T> {
        self.keyed
    }
}

/// A process function that has just been declared.
pub struct ProcessSettings<'k, T>(StateSettings<'k, T>);

impl<T> ProcessSettings<'_, T> {
    /// Sends the function's output to `sink`. Without one, its output is dropped.
    pub fn sink(self, sink: Sink) -> Self {
        Self(self.0.sink(sink))
    }
}
