//! The union of the collections in several cells, for several values at once.
//!
//! Each cell counts for a run of neighbouring values, such as the sliding windows that hold a pane.
//! The cells' elements are merged in order, so each is read once however many values it is in:
//!
//! ```text
//! pane 1, for values 0..2    a: 1           value 0    a: 1
//! pane 2, for values 1..3    a: 2, b: 1     value 1    a: 3, b: 1
//!                                           value 2    a: 2, b: 1
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{ControlFlow, Range};

use super::budget::{ReadBudget, ReadFailure};
use super::collection::{CollectionCopy, ElementScope};
use super::keys::KeyRange;
use crate::binary::Corrupt;
use crate::expr::{Datum, json};
use crate::job::user::Show;
use crate::state::collections::ElementValue;
use crate::store::Snapshot;

/// The last element of a page, if more follow.
pub type PageEnd = Option<Box<[u8]>>;

/// All the cursors of a union together buffer about this much.
const BUFFER_BYTES: usize = 4 << 20;
const MIN_CHUNK_BYTES: usize = 512;
/// Past this size, the values are measured to their end before any more of them is kept.
const UNMEASURED_BYTES: usize = 1 << 20;
/// What `{"value":"","count":1},` takes.
const TOP_ITEM_BYTES: usize = 23;
/// A page ends early at this size.
const MAX_PAGE_BYTES: usize = 8 << 20;

/// One cell's collection, and the values that it counts for.
pub struct UnionInput {
    pub values: Range<usize>,
    pub copy: CollectionCopy,
}

/// How elements are shown.
#[derive(Clone, Copy)]
pub enum Style {
    /// An object of how often each came.
    Counts,
    /// An array of this many of the most frequent, each with its count.
    Top(usize),
    /// A process function's map, as an object.
    Map(Show),
    /// A process function's list, as an array.
    List(Show),
}

impl Style {
    pub fn brackets(self) -> [u8; 2] {
        if matches!(self, Self::List(_) | Self::Top(_)) { *b"[]" } else { *b"{}" }
    }
}

pub struct Union<'u> {
    /// Each must have had [`CollectionCopy::finish`].
    pub inputs: &'u [UnionInput],
    /// How many values they count for.
    pub values: usize,
    pub scope: &'u ElementScope,
    pub stored: &'u Snapshot,
    pub budget: &'u ReadBudget<'u>,
}

/// Neighbouring values that have an element equally often, and how often.
type Run = (Range<usize>, u64);

impl Union<'_> {
    /// How many different elements each value has.
    pub fn sizes(&self) -> Result<Vec<u64>, ReadFailure> {
        let mut changes = vec![0i64; self.values + 1];
        self.each_element(|_, _, runs| {
            for (values, _) in runs {
                changes[values.start] += 1;
                changes[values.end] -= 1;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let running = changes[..self.values].iter().scan(0, |size, change| {
            *size += change;
            Some(*size as u64)
        });
        Ok(running.collect())
    }

    /// Each value as JSON, or empty if it has no element. With a page that is not the last, it also
    /// gives that page's last element.
    pub fn write(&self, style: Style) -> Result<(Vec<Vec<u8>>, PageEnd), ReadFailure> {
        if let Style::Top(most) = style {
            return Ok((self.write_top(most)?, None));
        }
        let (mut texts, mut sizes) = (vec![Vec::new(); self.values], vec![1; self.values]);
        let (mut bytes, [open, close]) = (0, style.brackets());
        let append = |text: &mut Vec<u8>, member: &[u8]| {
            text.push(if text.is_empty() { open } else { b',' });
            text.extend_from_slice(member);
        };
        let mut last = self.each_member(style, |values, member| {
            bytes += values.len() * (member.len() + 1);
            self.budget.check_fit(bytes)?;
            for value in values {
                sizes[value] += member.len() + 1;
                if bytes <= UNMEASURED_BYTES {
                    append(&mut texts[value], member);
                }
            }
            Ok(())
        })?;
        self.budget.answer(bytes)?;
        if bytes > UNMEASURED_BYTES {
            texts = sizes.into_iter().map(Vec::with_capacity).collect();
            last = self.each_member(style, |values, member| {
                texts[values].iter_mut().for_each(|text| append(text, member));
                Ok(())
            })?;
        }
        texts.iter_mut().filter(|text| !text.is_empty()).for_each(|text| text.push(close));
        Ok((texts, last))
    }

    fn write_top(&self, most: usize) -> Result<Vec<Vec<u8>>, ReadFailure> {
        // The first to leave a heap is the rarest, and of those the last in bytewise order.
        let mut heaps = vec![BinaryHeap::<(Reverse<u64>, Box<[u8]>)>::new(); self.values];
        let mut bytes = 0;
        self.each_element(|text, _, runs| {
            for (values, count) in runs {
                self.budget.spend(values.len() as u64)?;
                for heap in &mut heaps[values.clone()] {
                    if heap.len() < most || heap.peek().is_some_and(|(rarest, _)| rarest.0 < *count)
                    {
                        heap.push((Reverse(*count), text.into()));
                        bytes += TOP_ITEM_BYTES + text.len();
                    }
                    if heap.len() > most
                        && let Some((_, text)) = heap.pop()
                    {
                        bytes -= TOP_ITEM_BYTES + text.len();
                    }
                    self.budget.check_fit(bytes)?;
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let mut texts = vec![Vec::new(); self.values];
        for (heap, out) in heaps.into_iter().zip(&mut texts).filter(|(heap, _)| !heap.is_empty()) {
            json::write_array(heap.into_sorted_vec(), out, |(count, text), out| {
                let text = String::from_utf8_lossy(&text);
                let members =
                    [("value", Datum::Text(&text)), ("count", Datum::Int(count.0 as i64))];
                json::write_object(members, out, Datum::write_json);
            });
            self.budget.answer(out.len())?;
        }
        Ok(texts)
    }

    /// Shows `visit` the JSON of each member or item, with the values that have it so.
    fn each_member(
        &self,
        style: Style,
        mut visit: impl FnMut(Range<usize>, &[u8]) -> Result<(), ReadFailure>,
    ) -> Result<PageEnd, ReadFailure> {
        let (mut elements_left, mut bytes_left) = match self.scope {
            ElementScope::Page { limit, .. } => (*limit, MAX_PAGE_BYTES),
            ElementScope::All | ElementScope::Named(_) => (usize::MAX, usize::MAX),
        };
        let (mut member, mut last, mut has_more) = (Vec::new(), Vec::new(), false);
        self.each_element(|text, payload, runs| {
            has_more = elements_left == 0 || bytes_left == 0;
            if has_more {
                return Ok(ControlFlow::Break(()));
            }
            member.clear();
            if !matches!(style, Style::List(_)) {
                Datum::Text(str::from_utf8(text).map_err(|_| Corrupt)?).write_json(&mut member);
                member.push(b':');
            }
            let name_bytes = member.len();
            for (values, count) in runs {
                member.truncate(name_bytes);
                match style {
                    Style::Counts | Style::Top(_) => {
                        member.extend(itoa::Buffer::new().format(*count).bytes())
                    }
                    Style::Map(show) | Style::List(show) => {
                        show(payload.bytes().ok_or(Corrupt)?, &mut member)?
                    }
                }
                visit(values.clone(), &member)?;
            }
            (elements_left, bytes_left) =
                (elements_left - 1, bytes_left.saturating_sub(member.len()));
            text.clone_into(&mut last);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(has_more.then(|| last.into()))
    }

    /// Shows `visit` each element in order, with its payload in one of the cells.
    fn each_element(
        &self,
        mut visit: impl FnMut(&[u8], &ElementValue, &[Run]) -> Result<ControlFlow<()>, ReadFailure>,
    ) -> Result<(), ReadFailure> {
        let everything = KeyRange::default();
        let range =
            if let ElementScope::Page { range, .. } = self.scope { range } else { &everything };
        let chunk_bytes = MIN_CHUNK_BYTES.max(BUFFER_BYTES / self.inputs.len().max(1));
        let (mut heads, mut cursors) = (BinaryHeap::new(), Vec::new());
        for (at, input) in self.inputs.iter().enumerate() {
            self.budget.check_caller()?;
            let mut cursor = input.copy.cursor(self.stored, range, chunk_bytes);
            let (text, payload) = cursor.take()?.unzip();
            heads.extend(text.map(|text| Reverse((text, at))));
            cursors.push((cursor, payload.unwrap_or_default()));
        }
        let (mut edges, mut runs) = (Vec::new(), Vec::new());
        while let Some(Reverse((text, at))) = heads.pop() {
            self.budget.check_caller()?;
            let (cursor, head) = &mut cursors[at];
            let (next, payload) = cursor.take()?.unzip();
            let payload = std::mem::replace(head, payload.unwrap_or_default());
            heads.extend(next.map(|next| Reverse((next, at))));

            let (values, count) = (&self.inputs[at].values, i128::from(payload.count().max(1)));
            edges.extend([(values.start, count), (values.end, -count)]);
            if heads.peek().is_none_or(|Reverse((next, _))| *next != text) {
                find_runs(&mut edges, &mut runs);
                if visit(&text, &payload, &runs)?.is_break() {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Empties `edges`, which say at which value an element's count rises or falls, into `runs`.
fn find_runs(edges: &mut Vec<(usize, i128)>, runs: &mut Vec<Run>) {
    edges.sort_unstable();
    runs.clear();
    let (mut start, mut count) = (0, 0);
    for (value, change) in edges.drain(..) {
        if value > start && count > 0 {
            runs.push((start..value, count as u64));
        }
        (start, count) = (value, count + change);
    }
}
