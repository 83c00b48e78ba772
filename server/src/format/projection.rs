//! The fields that a job uses, as a tree that a decoder can follow into a nested record.

use std::cell::Cell;

use bumpalo::Bump;

use crate::expr::{Datum, Fields, Segment};

/// What is wanted of one value: itself, some of its parts, or both.
#[derive(Debug, Clone, Default)]
pub struct Projection {
    pub slot: Option<usize>,
    pub parts: Vec<(Segment, Projection)>,
    /// Some record has had this value, if only as null.
    pub is_seen: Cell<bool>,
    /// The job's. Only the root has it.
    slot_count: usize,
}

impl Projection {
    pub fn new(fields: &Fields) -> Self {
        let mut root =
            Self { slot: fields.whole(), slot_count: fields.slot_count(), ..Self::default() };
        for (slot, path) in fields.named() {
            path.0.iter().fold(&mut root, Self::part_mut).slot = Some(slot);
        }
        root
    }

    pub fn without_parts(&self) -> Self {
        Self { slot: self.slot, ..Self::default() }
    }

    #[inline]
    pub fn empty_slots<'a>(&self, arena: &'a Bump) -> &'a mut [Datum<'a>] {
        arena.alloc_slice_fill_copy(self.slot_count, Datum::Null)
    }

    #[inline]
    pub fn member(&self, name: &[u8]) -> Option<&Self> {
        // Names are short, and a call to `memcmp` would cost more than comparing them.
        let is_name =
            |it: &String| it.len() == name.len() && it.bytes().zip(name).all(|(a, b)| a == *b);
        let mut parts = self.parts.iter();
        parts.find(|(it, _)| matches!(it, Segment::Name(it) if is_name(it))).map(|(_, part)| part)
    }

    #[inline]
    pub fn item(&self, index: usize) -> Option<&Self> {
        self.parts.iter().find(|(it, _)| *it == Segment::Index(index)).map(|(_, part)| part)
    }

    /// Shows `visit` the slot of each field that some record has had.
    pub fn for_each_seen(&self, visit: &mut dyn FnMut(usize)) {
        for (_, part) in self.parts.iter().filter(|(_, part)| part.is_seen.get()) {
            part.slot.into_iter().for_each(&mut *visit);
            part.for_each_seen(visit);
        }
    }

    fn part_mut(&mut self, segment: &Segment) -> &mut Self {
        let index =
            self.parts.iter().position(|(known, _)| known == segment).unwrap_or_else(|| {
                self.parts.push((segment.clone(), Self::default()));
                self.parts.len() - 1
            });
        &mut self.parts[index].1
    }
}
