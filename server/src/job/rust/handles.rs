//! The states of a process function. A handle names a state; a [`Context`] says whose it is.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::process::Context;
use super::serial::{self, or_reject};
use super::{Declared, millis};
use crate::expr::Fault;
use crate::job::spec::{OperatorPlan, StateSpec};
use crate::job::user::{Change, Layout};
use crate::text::Quoted;

/// Declares the states of one process function.
pub struct States(pub(super) Declared);

impl States {
    /// Begins a state. Its name must be unique in the job.
    pub fn declare(&mut self, name: impl Into<String>) -> Declaration<'_> {
        Declaration { declared: &self.0, name: name.into(), is_queryable: false, ttl: None }
    }
}

/// A state that is being declared. One of the methods that give a handle finishes it.
#[must_use]
pub struct Declaration<'s> {
    declared: &'s Declared,
    name: String,
    is_queryable: bool,
    ttl: Option<Duration>,
}

impl Declaration<'_> {
    /// Serves the state under its name. Otherwise only its function can read it.
    pub fn queryable(self) -> Self {
        Self { is_queryable: true, ..self }
    }

    /// Forgets all that the state has for a key this long after it last changed.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    fn finish<V: Serialize + DeserializeOwned>(self, layout: Layout) -> usize {
        let operator = OperatorPlan::Managed { layout, show: serial::write_json::<V> };
        let spec = StateSpec::new(self.name, operator);
        let (is_private, ttl) = (!self.is_queryable, self.ttl.map(millis));
        self.declared.push(StateSpec { is_private, ttl, ..spec }, None)
    }

    /// One value for each key.
    pub fn value<V: Serialize + DeserializeOwned>(self) -> ValueState<V> {
        ValueState { state: self.finish::<V>(Layout::Value), value: PhantomData }
    }

    /// A value that starts at `initial`, and that `step` changes with each input.
    pub fn fold<V, I>(
        self,
        initial: V,
        step: impl Fn(V, I) -> V + Send + Sync + 'static,
    ) -> FoldState<V, I>
    where
        V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    {
        let step = move |old: Option<V>, input| step(old.unwrap_or_else(|| initial.clone()), input);
        FoldState { value: self.value(), step: Arc::new(step) }
    }

    /// A value that starts as its first input, and that `combine` joins with each later one.
    pub fn reduce<V: Serialize + DeserializeOwned>(
        self,
        combine: impl Fn(V, V) -> V + Send + Sync + 'static,
    ) -> FoldState<V, V> {
        let step = move |old, input| match old {
            Some(old) => combine(old, input),
            None => input,
        };
        FoldState { value: self.value(), step: Arc::new(step) }
    }

    /// A list for each key. Adding an item costs the same however long the list is.
    pub fn list<V: Serialize + DeserializeOwned>(self) -> ListState<V> {
        ListState { state: self.finish::<V>(Layout::List), item: PhantomData }
    }

    /// A map for each key. One member costs the same however many there are.
    pub fn map<K: ToString + FromStr, V: Serialize + DeserializeOwned>(self) -> MapState<K, V> {
        MapState { state: self.finish::<V>(Layout::Map), member: PhantomData }
    }
}

/// A call reads what is stored through what it has changed itself.
impl<Output> Context<'_, Output> {
    fn changed(&self, state: usize) -> Option<&Change> {
        self.effects.changes.get(&state)
    }

    fn change(&mut self, state: usize) -> &mut Change {
        self.effects.changes.entry(state).or_default()
    }

    fn clear(&mut self, state: usize) {
        *self.change(state) = Change { is_cleared: true, ..Change::default() };
    }

    fn is_cleared(&self, state: usize) -> bool {
        self.changed(state).is_some_and(|change| change.is_cleared)
    }

    fn elements(&mut self, state: usize) -> BTreeMap<String, Vec<u8>> {
        let mut elements =
            if self.is_cleared(state) { BTreeMap::new() } else { self.stored.elements(state) };
        for (text, value) in self.changed(state).into_iter().flat_map(|change| &change.elements) {
            match value {
                Some(value) => elements.insert(text.clone(), value.clone()),
                None => elements.remove(text),
            };
        }
        elements
    }
}

fn decode<V: DeserializeOwned>(bytes: &[u8]) -> V {
    or_reject(serial::decode(bytes))
}

/// One value for each key.
pub struct ValueState<V> {
    state: usize,
    value: PhantomData<fn(V) -> V>,
}

impl<V: Serialize + DeserializeOwned> ValueState<V> {
    /// The value, if the key has one.
    pub fn get<O>(&self, context: &mut Context<O>) -> Option<V> {
        match context.changed(self.state) {
            Some(change) => change.value.as_deref().map(decode),
            None => context.stored.value(self.state).as_deref().map(decode),
        }
    }

    /// Replaces the value.
    pub fn set<O>(&self, context: &mut Context<O>, value: &V) {
        let value = Some(or_reject(serial::encode(value)));
        *context.change(self.state) = Change { value, ..Change::default() };
    }

    /// Removes the value.
    pub fn clear<O>(&self, context: &mut Context<O>) {
        context.clear(self.state);
    }
}

/// A value of type `V` for each key, which inputs of type `I` are folded or reduced into.
pub struct FoldState<V, I> {
    value: ValueState<V>,
    step: Arc<dyn Fn(Option<V>, I) -> V + Send + Sync>,
}

impl<V: Serialize + DeserializeOwned, I> FoldState<V, I> {
    /// The value, if the key has had an input.
    pub fn get<O>(&self, context: &mut Context<O>) -> Option<V> {
        self.value.get(context)
    }

    /// Folds `input` in, and returns the new value.
    pub fn add<O>(&self, context: &mut Context<O>, input: I) -> V {
        let value = (self.step)(self.value.get(context), input);
        self.value.set(context, &value);
        value
    }

    /// Removes the value.
    pub fn clear<O>(&self, context: &mut Context<O>) {
        self.value.clear(context);
    }
}

/// A list for each key.
pub struct ListState<V> {
    state: usize,
    item: PhantomData<fn(V) -> V>,
}

impl<V: Serialize + DeserializeOwned> ListState<V> {
    /// All the items, oldest first.
    pub fn items<O>(&self, context: &mut Context<O>) -> Vec<V> {
        context.elements(self.state).values().map(|item| decode(item)).collect()
    }

    /// How many items there are.
    pub fn count<O>(&self, context: &mut Context<O>) -> u64 {
        let pushed = context.changed(self.state).map_or(0, |change| change.elements.len() as u64);
        let is_cleared = context.is_cleared(self.state);
        pushed + if is_cleared { 0 } else { context.stored.element_count(self.state) }
    }

    /// Adds an item at the end.
    pub fn push<O>(&self, context: &mut Context<O>, item: &V) {
        let place = format!("{:012x}", self.count(context));
        context.change(self.state).elements.insert(place, Some(or_reject(serial::encode(item))));
    }

    /// Removes every item.
    pub fn clear<O>(&self, context: &mut Context<O>) {
        context.clear(self.state);
    }
}

/// A map for each key. Its own keys are stored, and ordered, as their text.
pub struct MapState<K, V> {
    state: usize,
    member: PhantomData<fn(K, V) -> V>,
}

impl<K: ToString + FromStr, V: Serialize + DeserializeOwned> MapState<K, V> {
    /// The value for `member`, if there is one.
    pub fn get<O>(&self, context: &mut Context<O>, member: &K) -> Option<V> {
        let text = member.to_string();
        match context.changed(self.state).and_then(|change| change.elements.get(&text)) {
            Some(changed) => changed.as_deref().map(decode),
            None if context.is_cleared(self.state) => None,
            None => context.stored.element(self.state, &text).as_deref().map(decode),
        }
    }

    /// All the members with their values.
    pub fn entries<O>(&self, context: &mut Context<O>) -> Vec<(K, V)> {
        let elements = context.elements(self.state);
        let fault = |text| Fault::new(format!("the map's key {} does not parse", Quoted(text)));
        let member = |text| or_reject(K::from_str(text).map_err(|_| fault(text)));
        elements.iter().map(|(text, value)| (member(text.as_str()), decode(value))).collect()
    }

    /// Sets the value for `member`.
    pub fn insert<O>(&self, context: &mut Context<O>, member: &K, value: &V) {
        let elements = &mut context.change(self.state).elements;
        elements.insert(member.to_string(), Some(or_reject(serial::encode(value))));
    }

    /// Removes `member`, if it is there.
    pub fn remove<O>(&self, context: &mut Context<O>, member: &K) {
        context.change(self.state).elements.insert(member.to_string(), None);
    }

    /// Removes every member.
    pub fn clear<O>(&self, context: &mut Context<O>) {
        context.clear(self.state);
    }
}

// Derived, these would ask for values that can be cloned, and a handle holds none.
impl<V> Clone for ValueState<V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<V, I> Clone for FoldState<V, I> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), step: self.step.clone() }
    }
}

impl<V> Clone for ListState<V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<K, V> Clone for MapState<K, V> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}
