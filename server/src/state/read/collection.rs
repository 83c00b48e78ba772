//! A collection as a reader has it: a copy of its dirty elements, and the way to its stored ones.
//!
//! The copy is taken under the lock. The two are merged afterwards, in order and a chunk at a time,
//! so going through a collection takes little memory however large it is.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use super::budget::{ELEMENT_STEPS, ReadBudget, ReadFailure};
use super::keys::KeyRange;
use crate::aggregate::Accumulator;
use crate::binary::Corrupt;
use crate::state::collections::{self, CollectionStore, Element, ElementValue};
use crate::state::shared::Tables;
use crate::state::table::{Cached, SlotId};
use crate::store::keys::{self, Keyspace};
use crate::store::{Order, Reach, ReadError, Snapshot};

/// What an element takes in memory besides its own bytes.
const ELEMENT_BYTES: usize = 64;
const CHUNK_BYTES: usize = 256 << 10;
/// The most that a task gathers of one collection: for user code, or to join two sessions. An event that
/// needs more is a reject, so this cannot follow `--memory`: every replica must reject the same.
pub const MAX_GATHERED_BYTES: usize = 64 << 20;

/// An element's text, and what the collection has for it.
pub type Item = (Box<[u8]>, ElementValue);

/// Which of a collection's elements a read is about.
#[derive(Debug, Clone)]
pub enum ElementScope {
    All,
    /// In order, with no repeats.
    Named(Vec<Box<str>>),
    /// The first `limit` of a range.
    Page {
        range: KeyRange,
        limit: usize,
    },
}

/// Where a collection is.
pub struct CollectionRef<'a> {
    pub key: &'a [u8],
    pub id: u64,
    pub hint: SlotId,
    pub keyspace: Keyspace,
    /// `None` if its row is from the store, which then has all of it.
    pub table: Option<&'a CollectionStore>,
}

pub struct CollectionCopy {
    /// They override the store. An absent one hides a stored one.
    hot: Vec<Item>,
    stored_prefix: Option<Vec<u8>>,
}

fn weight_bytes(text: &[u8], payload: &ElementValue) -> usize {
    ELEMENT_BYTES + text.len() + payload.bytes().map_or(0, <[u8]>::len)
}

/// With one more than a page of its own, no page reaches what follows them.
fn keep_first(dirty: &mut Vec<(&[u8], &ElementValue)>, limit: usize) {
    let present = dirty.iter().filter(|(_, payload)| payload.is_present());
    let mut present = Vec::from_iter(present.map(|(text, _)| *text));
    if present.len() > limit {
        let last = *present.select_nth_unstable(limit).1;
        dirty.retain(|(text, _)| *text <= last);
    }
}

impl CollectionRef<'_> {
    fn stored_prefix(&self) -> Option<Vec<u8>> {
        match self.table {
            Some(table) => table.stored_prefix(self.key, self.id),
            None => Some(collections::stored_prefix(self.keyspace, self.key, self.id)),
        }
    }
}

impl CollectionCopy {
    /// Enough for the first `limit` elements of `range`, whatever that costs. It is ready for a [`Cursor`].
    pub fn page(of: CollectionRef, range: &KeyRange, limit: usize) -> Result<Self, ReadError> {
        let dirty = of.table.into_iter().flat_map(|table| table.dirty(of.key, of.id, of.hint));
        let mut found = Vec::from_iter(dirty.filter(|(text, _)| range.contains(text)));
        keep_first(&mut found, limit);
        let mut copy = Self::new(found.into_iter(), of.stored_prefix(), Reach::Disk)?;
        copy.sort();
        Ok(copy)
    }

    pub fn new<'e>(
        hot: impl Iterator<Item = (&'e [u8], &'e ElementValue)>,
        stored_prefix: Option<Vec<u8>>,
        reach: Reach,
    ) -> Result<Self, ReadError> {
        if stored_prefix.is_some() && reach == Reach::Memory {
            return Err(ReadError::WouldBlock);
        }
        let hot = hot.map(|(text, payload)| (text.into(), payload.clone())).collect();
        Ok(Self { hot, stored_prefix })
    }

    /// Copies as much as `scope` needs of a collection of `len` elements, and charges for reading
    /// them. If their texts `are_shown`, too many are refused before they are copied.
    pub fn take(
        of: CollectionRef,
        len: u64,
        scope: &ElementScope,
        are_shown: bool,
        budget: &ReadBudget,
    ) -> Result<Self, ReadFailure> {
        let (stored_prefix, CollectionRef { key, id, hint, table, .. }) = (of.stored_prefix(), of);
        budget.hold(2 * ELEMENT_BYTES + key.len())?;
        let dirty = || table.into_iter().flat_map(|table| table.dirty(key, id, hint));
        match scope {
            ElementScope::All => {
                if are_shown {
                    // No element is shorter than `"":1,`.
                    budget.check_fit((len as usize).saturating_mul(5))?;
                }
                budget.spend(len.saturating_mul(ELEMENT_STEPS))?;
                let mut shown_bytes = 0;
                for (text, payload) in dirty() {
                    if are_shown && payload.is_present() {
                        shown_bytes += text.len();
                        budget.check_fit(shown_bytes)?;
                    }
                    budget.hold(weight_bytes(text, payload))?;
                }
                Ok(Self::new(dirty(), stored_prefix, budget.reach())?)
            }
            ElementScope::Named(names) => {
                budget.spend(names.len() as u64 * ELEMENT_STEPS)?;
                let mut hot = Vec::new();
                for name in names.iter().map(|name| name.as_bytes()) {
                    if let Some(Ok(payload)) = table.map(|table| table.get(key, id, name)) {
                        budget.hold(weight_bytes(name, payload))?;
                        hot.push((name.into(), payload.clone()));
                    }
                }
                Ok(Self { hot, stored_prefix })
            }
            ElementScope::Page { range, limit } => {
                budget.spend(len.min(*limit as u64) * ELEMENT_STEPS)?;
                let mut found = Vec::new();
                for element in dirty() {
                    budget.spend(1)?;
                    found.extend(Some(element).filter(|(text, _)| range.contains(text)));
                }
                keep_first(&mut found, *limit);
                budget.hold(found.iter().map(|(text, it)| weight_bytes(text, it)).sum())?;
                Ok(Self::new(found.into_iter(), stored_prefix, budget.reach())?)
            }
        }
    }

    /// Does the part of [`Self::take`] that needs no lock. It must come before a [`Cursor`].
    pub fn finish(
        &mut self,
        scope: &ElementScope,
        stored: &Snapshot,
        budget: &ReadBudget,
    ) -> Result<(), ReadFailure> {
        self.sort();
        let ElementScope::Named(names) = scope else { return Ok(()) };
        let Some(prefix) = self.stored_prefix.take() else { return Ok(()) };
        let known = self.hot.len();
        for name in names.iter().map(|name| name.as_bytes()) {
            if self.hot[..known].binary_search_by(|(text, _)| (**text).cmp(name)).is_err()
                && let Some(found) =
                    stored.get(&[&prefix, name].concat(), budget.reach(), Element::decode)?
            {
                budget.hold(weight_bytes(name, &found.payload))?;
                self.hot.push((name.into(), found.payload));
            }
            budget.check_caller()?;
        }
        self.sort();
        Ok(())
    }

    fn sort(&mut self) {
        self.hot.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    }

    /// The elements in `range`, in order. `stored` is the snapshot that went with the table, and is
    /// read `chunk_bytes` at a time.
    pub fn cursor<'c>(
        &'c self,
        stored: &'c Snapshot,
        range: &KeyRange,
        chunk_bytes: usize,
    ) -> Cursor<'c> {
        let unread = self.stored_prefix.as_ref().map(|prefix| {
            let end = match &range.to {
                Some(to) => [&prefix[..], to].concat(),
                None => keys::after_prefix(prefix),
            };
            [&prefix[..], &range.from].concat()..end
        });
        Cursor {
            hot: &self.hot,
            stored,
            prefix_bytes: self.stored_prefix.as_ref().map_or(0, Vec::len),
            chunk: VecDeque::new(),
            chunk_bytes: chunk_bytes.min(CHUNK_BYTES),
            unread: unread.filter(|range| range.start < range.end),
            reach: Reach::Disk,
        }
    }

    /// Shows `visit` each element in order, with the memory that it and those before it would take,
    /// for as long as it says to go on. Says whether it did so to the end.
    pub fn visit<E: From<ReadError> + From<Corrupt>>(
        mut self,
        stored: &Snapshot,
        mut visit: impl FnMut(&str, &ElementValue, usize) -> Result<bool, E>,
    ) -> Result<bool, E> {
        self.sort();
        let (mut cursor, mut bytes) = (self.cursor(stored, &KeyRange::default(), CHUNK_BYTES), 0);
        while let Some((text, payload)) = cursor.take()? {
            bytes += weight_bytes(&text, &payload);
            if !visit(str::from_utf8(&text).map_err(|_| Corrupt)?, &payload, bytes)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Tables {
    /// Shows `visit` the elements of a collection of `key`, in order. Says whether that was all of
    /// them: it stops past [`MAX_GATHERED_BYTES`].
    pub fn visit_elements(
        &self,
        key: &[u8],
        collection: &Accumulator,
        mut visit: impl FnMut(&str, &ElementValue) -> Result<(), Corrupt>,
    ) -> Result<bool, ReadError> {
        let Accumulator::Collection { id, hint, .. } = *collection.collection() else {
            return Err(Corrupt.into());
        };
        let (dirty, prefix) =
            (self.elements.dirty(key, id, hint), self.elements.stored_prefix(key, id));
        let copy = CollectionCopy::new(dirty, prefix, Reach::Disk)?;
        copy.visit(&self.stored, |text, payload, bytes| {
            let fits = bytes <= MAX_GATHERED_BYTES;
            fits.then(|| visit(text, payload)).transpose()?;
            Ok::<_, ReadError>(fits)
        })
    }
}

pub struct Cursor<'c> {
    hot: &'c [Item],
    stored: &'c Snapshot,
    prefix_bytes: usize,
    chunk: VecDeque<Item>,
    chunk_bytes: usize,
    /// The stored keys that follow `chunk`.
    unread: Option<std::ops::Range<Vec<u8>>>,
    reach: Reach,
}

impl Cursor<'_> {
    /// The next element that is present.
    pub fn take(&mut self) -> Result<Option<Item>, ReadError> {
        loop {
            if self.chunk.is_empty() {
                self.refill()?;
            }
            let Some((hot, rest)) = self.hot.split_first() else {
                return Ok(self.chunk.pop_front());
            };
            match self.chunk.front().map(|(stored, _)| stored.cmp(&hot.0)) {
                Some(std::cmp::Ordering::Less) => return Ok(self.chunk.pop_front()),
                Some(std::cmp::Ordering::Equal) => drop(self.chunk.pop_front()),
                _ => {}
            }
            self.hot = rest;
            if hot.1.is_present() {
                return Ok(Some(hot.clone()));
            }
        }
    }

    fn refill(&mut self) -> Result<(), ReadError> {
        let Some(unread) = self.unread.take() else { return Ok(()) };
        let (mut bytes, mut next) = (0, None);
        let range = &unread.start[..]..&unread.end[..];
        self.stored.scan(range, Order::Ascending, self.reach, |key, value| {
            if bytes >= self.chunk_bytes {
                next = Some(key.to_vec());
                return Ok(ControlFlow::Break(()));
            }
            bytes += ELEMENT_BYTES + key.len() + value.len();
            let text = key.get(self.prefix_bytes..).ok_or(Corrupt)?;
            self.chunk.push_back((text.into(), Element::decode(value)?.payload));
            Ok(ControlFlow::Continue(()))
        })?;
        self.unread = next.map(|start| start..unread.end);
        // A large collection must not push all else out of the cache.
        self.reach = Reach::Sweep;
        Ok(())
    }
}
