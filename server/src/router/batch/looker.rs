//! Runs a batch's `lookup` steps.
//!
//! Records are held in runs. A state on this node is read as each event needs it, once the run's keys have been
//! prefetched. For one on other nodes, the run is first taken through the steps
//! only to learn its keys, which are then fetched together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bumpalo::Bump;
use foldhash::HashMap;
use itertools::Itertools;

use crate::expr::{Datum, Fault, Scope};
use crate::format::{Record, ValueDecoder};
use crate::job::steps::Step;
use crate::job::{Plan, Routing, SourcePlan};
use crate::log::Tally;
use crate::router::lookups::{Entries, Found, Lookups, Unavailable};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Says whether to go on waiting for a state, given for how long that has been unavailable.
pub type Patience<'p> = Box<dyn Fn(Duration) -> bool + 'p>;

pub struct Looker<'p> {
    plan: &'p Plan,
    source: &'p SourcePlan,
    pub lookups: Option<Arc<dyn Lookups>>,
    pub patience: Patience<'p>,
    /// By lookup.
    decoders: Vec<ValueDecoder>,
    /// By lookup, between [`Self::begin`] and [`Self::end`].
    open: Vec<Open>,
    /// A key that has not been fetched is noted, and ends its event.
    pub is_probing: bool,
    /// It has given up, so the batch is not to be logged.
    pub failure: Option<Unavailable>,
    /// It sees the slot of each part that has had a value.
    seen: Tally,
}

struct Open {
    entries: Box<dyn Entries>,
    fetched: HashMap<String, Found>,
    wanted: Vec<String>,
}

impl<'p> Looker<'p> {
    pub fn new(plan: &'p Plan, source: &'p SourcePlan) -> Self {
        let decoders = source.lookups.iter().map(|it| ValueDecoder::new(&it.parts)).collect();
        Self {
            plan,
            source,
            lookups: None,
            patience: Box::new(|_| false),
            decoders,
            open: Vec::new(),
            is_probing: false,
            failure: None,
            seen: Tally::default(),
        }
    }

    fn open_one(&self, index: usize) -> Result<Box<dyn Entries>, Unavailable> {
        let lookups = self
            .lookups
            .as_ref()
            .ok_or_else(|| Unavailable("a node that can look states up".to_owned()))?;
        lookups.open((self.plan, self.source), &self.source.lookups[index])
    }

    /// Whether every state can be read now.
    pub fn check(&self) -> Result<(), Unavailable> {
        (0..self.decoders.len()).try_for_each(|index| self.open_one(index).map(drop))
    }

    /// `None` once it has given up.
    fn insist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self, bool) -> Result<T, Unavailable>,
    ) -> Option<T> {
        let mut since = None;
        while self.failure.is_none() {
            match attempt(self, since.is_some()) {
                Ok(outcome) => return Some(outcome),
                Err(_) if (self.patience)(since.get_or_insert_with(Instant::now).elapsed()) => {
                    std::thread::sleep(RETRY_PAUSE)
                }
                Err(why) => self.failure = Some(why),
            }
        }
        None
    }

    /// Reads the state of the lookup `index`, which is opened again after a failure.
    fn read<T>(
        &mut self,
        index: usize,
        read: impl Fn(&dyn Entries) -> Result<T, Unavailable>,
    ) -> Option<T> {
        self.insist(|this, has_failed| {
            if has_failed {
                this.open[index].entries = this.open_one(index)?;
            }
            read(&*this.open[index].entries)
        })
    }

    /// It must come after the records that it is for have arrived, so that it sees all that was acknowledged
    /// before they were sent.
    pub fn begin(&mut self) {
        while self.open.len() < self.decoders.len()
            && let Some(entries) = self.insist(|this, _| this.open_one(this.open.len()))
        {
            self.open.push(Open { entries, fetched: HashMap::default(), wanted: Vec::new() });
        }
    }

    /// Returns a tally with only the slots that it has seen.
    pub fn end(&mut self) -> Tally {
        self.open.clear();
        std::mem::take(&mut self.seen)
    }

    pub fn is_remote(&self) -> bool {
        self.open.iter().any(|it| !it.entries.are_local())
    }

    /// Whether it has a use for seeing records before their steps are run.
    pub fn looks_ahead(&self) -> bool {
        !self.open.is_empty() && matches!(self.source.routing, Routing::Sql { .. })
    }

    /// Prefetches the keys that can be told from records as they are decoded. They are only hints.
    pub fn prefetch(&self, records: &[Record], arena: &Bump) {
        let Routing::Sql { steps, .. } = &self.source.routing else { return };
        for step in steps {
            let Step::Lookup { index, key, .. } = step else { continue };
            let decoded = records.iter().filter_map(|it| it.slots.as_ref().ok()?.as_deref());
            let keys = Vec::from_iter(
                decoded.filter_map(|slots| key.eval(Scope { slots, arena }).ok()?.to_key(arena)),
            );
            self.open.get(*index).inspect(|it| it.entries.prefetch(&keys));
        }
    }

    /// Fetches the keys that probing has noted, and says whether there were any.
    pub fn fetch_wanted(&mut self) -> bool {
        let mut has_fetched = false;
        for index in 0..self.open.len() {
            let keys = Vec::from_iter(self.open[index].wanted.drain(..).unique());
            if let Some(found) =
                (!keys.is_empty()).then(|| self.read(index, |it| it.get_all(&keys))).flatten()
            {
                self.open[index].fetched.extend(keys.into_iter().zip(found));
                has_fetched = true;
            }
        }
        has_fetched
    }

    pub fn forget_fetched(&mut self) {
        self.open.iter_mut().for_each(|it| it.fetched.clear());
    }

    /// See [`Outlet::look_up`](crate::job::user::Outlet::look_up).
    pub fn value_of(&mut self, into: &str, key: &str) -> Result<Option<String>, Fault> {
        let index = self.source.lookups.iter().position(|it| it.into == into);
        // Once it has given up the batch is dropped, and this fault with it.
        let found = index.and_then(|index| self.read(index, |it| it.get(key)));
        found.unwrap_or_else(|| Err("the state is unavailable".to_owned())).map_err(Fault::new)
    }

    /// See [`Host::look_up`](crate::job::steps::Host::look_up).
    pub fn look_up<'a>(
        &mut self,
        index: usize,
        key: Option<&str>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<Option<bool>, Fault> {
        let Some(open) = self.open.get_mut(index) else { return Ok(None) };
        let keep = |found: &Found| match found {
            Ok(value) => Ok(value.as_deref().map(|it| &*arena.alloc_str(it))),
            Err(why) => Err(Fault::new(why)),
        };
        let value = match key {
            None => None,
            Some(key) if let Some(found) = open.fetched.get(key) => keep(found)?,
            Some(key) if self.is_probing && !open.entries.are_local() => {
                open.wanted.push(key.to_owned());
                return Ok(None);
            }
            Some(key) if let Some(found) = self.read(index, |it| it.get(key)) => keep(&found)?,
            Some(_) => return Ok(None),
        };
        match self.open[index].entries.are_rows() {
            true => self.decoders[index].decode_row(value, slots, arena)?,
            false => self.decoders[index].decode(value, slots, arena)?,
        }
        for (_, slot) in &self.source.lookups[index].parts {
            if slots[*slot] != Datum::Null {
                self.seen.see(*slot);
            }
        }
        Ok(Some(value.is_some()))
    }
}
