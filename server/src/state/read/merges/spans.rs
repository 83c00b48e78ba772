//! Trailing spans, at a cost that does not grow with their windows.
//!
//! A span is covered by a few [blocks](Block), and those that are complete are kept for the key's next
//! read. So that reads from the store only the newest windows, and what the span's start has cut into.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use qstate_proto::wire::{At, Content, Merged};

use crate::aggregate::Aggregates;
use crate::binary::Corrupt;
use crate::state::entry::Row;
use crate::state::read::budget::ReadFailure;
use crate::state::read::newest::CellQuery;
use crate::state::read::values::merge_steps;
use crate::state::read::view::{ReadRequest, View};
use crate::state::read::windows::{time_of, trailing};
use crate::state::read::{Now, Reading};
use crate::state::rollups::{Block, Blocks, Kept};
use crate::state::shared::State;
use crate::state::table::Weigh;
use crate::time::{Millis, Windowing};

/// A key with fewer windows than this is as quick to read without its blocks.
const MIN_CELLS: usize = 32;
/// Past this many blocks, a key keeps only those of its last read.
const MAX_BLOCKS: usize = 256;

impl State {
    /// Its aggregates, if all that `request` needs of them is in their rows.
    pub(in crate::state::read) fn rolls_up(&self, request: &ReadRequest) -> Option<&Aggregates> {
        let all = &**self.plan.aggregates()?;
        (0..all.width())
            .filter(|column| !all.function(*column).is_in_row())
            .all(|it| !request.selection.needs(&self.plan, it))
            .then_some(all)
    }

    pub(in crate::state::read) fn spans(
        &self,
        request: ReadRequest,
        (all, windowing): (&Aggregates, &Windowing),
        (spans, at): (&[Millis], At),
        now: Now,
    ) -> Result<Reading, ReadFailure> {
        let (aligned, key) = (self.plan.aligned().ok_or(Corrupt)?, request.key.bytes);
        let columns =
            Vec::from_iter((0..all.width()).map(|it| request.selection.needs(&self.plan, it)));
        let (mut ranges, mut tree, mut retained) = (Vec::new(), Tree::new(all), 0);
        let view = View::take(self, request, |moment| {
            let at = time_of(at, moment, now);
            ranges.extend(spans.iter().map(|span| trailing(aligned, *span, at)));
            retained =
                aligned.first_ending_after(windowing.settled_at(moment.watermark).dropped_until);
            (tree.kept, tree.complete_until) =
                (self.rollups.get(key, &columns), aligned.first_ending_after(moment.watermark));
            ranges
                .iter()
                .flat_map(|it| Block::covering(it.start.max(retained)..it.end))
                .for_each(|it| tree.plan(it));
            CellQuery::of(tree.gaps())
        })?;
        self.reading(view, request.decays_to(now), |mut view| {
            let (hot, mut cells) = (view.take_hot(), 0);
            let mut values = view.values(ranges.len());
            view.walk(hot, |id, _, cell| {
                cells += 1;
                let (merges, held_bytes) = tree.add(id.at, &cell.row)?;
                view.budget.hold(held_bytes)?;
                view.budget.spend(merge_steps(&cell.row) * merges)
            })?;
            tree.finish()?;
            let mut merged = Vec::with_capacity(ranges.len());
            for (index, range) in ranges.iter().enumerate() {
                let mut row = None;
                for block in Block::covering(range.start.max(retained)..range.end) {
                    tree.merge_into(&mut row, block)?;
                    view.budget.spend(row.as_ref().map_or(1, merge_steps))?;
                }
                let covers = Some((aligned.start(range.start), aligned.end(range.end - 1)));
                merged.push(Merged {
                    covers,
                    value: values.write(index, row.as_ref(), view.decays_to)?,
                });
            }
            if cells >= MIN_CELLS || !tree.kept.blocks.is_empty() {
                let blocks =
                    tree.blocks_to_keep(ranges.iter().map(|it| it.start.max(retained)..it.end));
                let _no_event_meanwhile = self.tables.read();
                blocks
                    .into_iter()
                    .for_each(|blocks| self.rollups.put(key, &tree.kept, &columns, blocks));
            }
            Ok(Content::Merged(merged))
        })
    }
}

/// The blocks of one read.
///
/// A block's row is always merged from those of its children, whichever of them were kept. So a float
/// comes out the same in every read.
struct Tree<'a> {
    all: &'a Aggregates,
    kept: Kept,
    /// The panes before this one are complete.
    complete_until: i64,
    /// Those that are being merged from cells, each with the row so far of each level below it.
    missing: BTreeMap<Block, Vec<(Block, Option<Row>)>>,
    /// How many levels those are on.
    levels: usize,
    /// What this read has worked out.
    made: Blocks,
}

impl<'a> Tree<'a> {
    fn new(all: &'a Aggregates) -> Self {
        let (kept, missing, made) = Default::default();
        Self { all, kept, complete_until: 0, missing, levels: 0, made }
    }

    /// Notes which parts of `block` must be read.
    fn plan(&mut self, block: Block) {
        let panes = block.panes();
        if self.kept.blocks.contains_key(&block) {
            return;
        }
        let is_partly_complete =
            panes.start < self.complete_until && self.complete_until < panes.end;
        if is_partly_complete
            || self.kept.blocks.range(block.descendants()).any(|(it, _)| block.holds(*it))
        {
            block.children().for_each(|child| self.plan(child));
        } else {
            self.missing.insert(block, Vec::new());
            self.levels = self.levels.max(block.level() as usize + 1);
        }
    }

    fn gaps(&self) -> impl Iterator<Item = Range<i64>> {
        let join = |a: Range<i64>, b: Range<i64>| {
            if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
        };
        self.missing.keys().map(|block| block.panes()).coalesce(join)
    }

    /// Takes the next cell, and returns into how many blocks, and how much more memory that takes.
    fn add(&mut self, pane: i64, row: &Row) -> Result<(u64, usize), Corrupt> {
        let (mut merges, mut bytes) = (0, 0);
        for block in Block::holding(pane).take(self.levels) {
            let Some(open) = self.missing.get_mut(&block) else { continue };
            bytes += if open.is_empty() { row.heap_bytes() } else { 0 };
            close_blocks(self.all, open, |it| !it.panes().contains(&pane))?;
            // From the outermost that is not open yet down to the pane's parent, or the pane itself.
            let levels = block.level() as usize + 1 - open.len();
            let new = Block::holding(pane).take(levels).skip(usize::from(block.level() > 0));
            let first = open.len();
            open.extend(new.map(|block| (block, None)));
            open[first..].reverse();
            merge(self.all, &mut open.last_mut().ok_or(Corrupt)?.1, Some(row))?;
            merges += 1;
        }
        Ok((merges, bytes))
    }

    fn finish(&mut self) -> Result<(), Corrupt> {
        for (block, mut open) in std::mem::take(&mut self.missing) {
            close_blocks(self.all, &mut open, |it| it != block)?;
            self.made.insert(block, open.pop().and_then(|(_, row)| row));
        }
        Ok(())
    }

    fn merge_into(&mut self, merged: &mut Option<Row>, block: Block) -> Result<(), Corrupt> {
        if let Some(row) = self.kept.blocks.get(&block).or_else(|| self.made.get(&block)) {
            return merge(self.all, merged, row.as_ref());
        }
        let mut row = None;
        block.children().try_for_each(|child| self.merge_into(&mut row, child))?;
        merge(self.all, merged, row.as_ref())?;
        self.made.insert(block, row);
        Ok(())
    }

    /// `None` if it has worked out nothing that lasts. `ranges` are those that were read.
    fn blocks_to_keep(&mut self, ranges: impl Iterator<Item = Range<i64>>) -> Option<Blocks> {
        let mut blocks = std::mem::take(&mut self.made);
        blocks.retain(|block, _| block.panes().end <= self.complete_until);
        blocks.first_key_value()?;
        let used = Vec::from_iter(ranges.flat_map(Block::covering));
        // The parts of a block that is not complete are as good as used.
        let is_used = |block: &Block| {
            used.iter()
                .any(|it| it == block || (it.holds(*block) && it.panes().end > self.complete_until))
        };
        let is_full = blocks.len() + self.kept.blocks.len() > MAX_BLOCKS;
        let kept = self.kept.blocks.iter().filter(|(block, _)| !is_full || is_used(block));
        blocks.extend(kept.map(|(block, row)| (*block, row.clone())));
        Some(blocks)
    }
}

/// Merges the innermost of the `open` blocks into their parents, for as long as they are `done`.
fn close_blocks(
    all: &Aggregates,
    open: &mut Vec<(Block, Option<Row>)>,
    done: impl Fn(Block) -> bool,
) -> Result<(), Corrupt> {
    while let Some((_, row)) = open.pop_if(|(block, _)| done(*block)) {
        merge(all, &mut open.last_mut().ok_or(Corrupt)?.1, row.as_ref())?;
    }
    Ok(())
}

fn merge(all: &Aggregates, merged: &mut Option<Row>, later: Option<&Row>) -> Result<(), Corrupt> {
    match (merged.as_mut(), later) {
        (Some(merged), Some(later)) => return all.merge(merged, later),
        (None, later) => *merged = later.cloned(),
        (_, None) => {}
    }
    Ok(())
}
