//! Deferred events in the store, as operands of its merge operator. Whoever reads the store, and compaction,
//! sees only whole entries and cells.
//!
//! ```text
//! to a row        updated at; 2; recipe; events
//! to cells        updated at; 3; at most how many cells are new; their last end; their last `at`
//! to one cell     its end; 4; recipe; how many events; for each: how long before the end, inputs
//! of version 1    updated at; 0; a row of one count
//! ```

use super::{Cell, Entry, Row};
use crate::aggregate::{Accumulator, Function, Recipe};
use crate::binary::{Corrupt, Put, Reader};
use crate::state::table::Cached;
use crate::time::Millis;

const VERSION_1: u8 = 0;
const TO_ROW: u8 = 2;
const TO_CELLS: u8 = 3;
const TO_CELL: u8 = 4;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub time: Millis,
    pub inputs: &'a [u8],
}

pub fn events(bytes: &[u8]) -> impl Iterator<Item = Result<Event<'_>, Corrupt>> {
    let mut reader = Reader::new(bytes);
    std::iter::from_fn(move || {
        (!reader.is_empty()).then(|| Ok(Event { time: reader.signed()?, inputs: reader.bytes()? }))
    })
}

fn begin(out: &mut Vec<u8>, time: Millis, tag: u8) {
    out.clear();
    out.put_signed(time);
    out.push(tag);
}

pub fn to_row<'o>(
    updated_at: Millis,
    recipe: &Recipe,
    events: &[u8],
    out: &'o mut Vec<u8>,
) -> &'o [u8] {
    begin(out, updated_at, TO_ROW);
    out.put_bytes(recipe.encoded());
    out.put_bytes(events);
    out
}

pub fn to_cells(
    updated_at: Millis,
    count: u64,
    last_end: Millis,
    newest: i64,
    out: &mut Vec<u8>,
) -> &[u8] {
    begin(out, updated_at, TO_CELLS);
    out.put_unsigned(count);
    out.put_signed(last_end);
    out.put_signed(newest);
    out
}

pub fn to_cell<'o, 'e>(
    end: Millis,
    recipe: &Recipe,
    events: impl ExactSizeIterator<Item = Event<'e>>,
    out: &'o mut Vec<u8>,
) -> &'o [u8] {
    begin(out, end, TO_CELL);
    out.put_bytes(recipe.encoded());
    out.put_unsigned(events.len() as u64);
    for Event { time, inputs } in events {
        out.put_signed(end - time);
        out.put_bytes(inputs);
    }
    out
}

/// The store's merge operator, for entries and for cells.
pub fn apply_additions(
    stored: Option<&[u8]>,
    additions: &mut dyn Iterator<Item = &[u8]>,
) -> Result<Vec<u8>, Corrupt> {
    let mut sum = Sum { stored, entry: None, cell: None, recipe: Recipe::default() };
    for mut joined in additions.map(Reader::new) {
        while !joined.is_empty() {
            sum.add(&mut joined)?;
        }
    }
    let mut bytes = Vec::with_capacity(48);
    sum.entry.inspect(|entry| entry.encode(&mut bytes));
    sum.cell.inspect(|cell| cell.encode(&mut bytes));
    Ok(bytes)
}

/// The first addition tells whether the stored value is an entry or a cell.
struct Sum<'s> {
    stored: Option<&'s [u8]>,
    entry: Option<Entry>,
    cell: Option<Cell>,
    /// That of the last addition.
    recipe: Recipe,
}

impl Sum<'_> {
    fn add(&mut self, addition: &mut Reader) -> Result<(), Corrupt> {
        let (time, tag) = (addition.signed()?, addition.byte()?);
        if let TO_ROW | TO_CELL = tag
            && let recipe = addition.bytes()?
            && recipe != self.recipe.encoded()
        {
            self.recipe = Recipe::decode(recipe)?;
        }
        let (stored, recipe) = (self.stored.take(), &self.recipe);
        if tag == TO_CELL {
            self.cell = stored.map(Cell::decode).transpose()?.or(self.cell.take());
            let row = &mut self
                .cell
                .get_or_insert_with(|| Cell::new(Row::empty(recipe.width()), time))
                .row;
            return (0..addition.unsigned()?).try_for_each(|_| {
                let before_end = addition.signed()?;
                recipe.add(row, addition.bytes()?, time - before_end)
            });
        }
        self.entry = stored.map(Entry::decode).transpose()?.or(self.entry.take());
        let entry = self.entry.get_or_insert_default();
        entry.updated_at = entry.updated_at.max(time);
        match tag {
            TO_ROW => events(addition.bytes()?).try_for_each(|event| {
                event
                    .and_then(|it| recipe.add(entry.row_or_new(recipe.width()), it.inputs, it.time))
            }),
            TO_CELLS => {
                let cells = entry.cells_or_new();
                cells.count += addition.unsigned()?;
                cells.last_end = cells.last_end.max(addition.signed()?);
                cells.stored_until = cells.stored_until.max(addition.signed()?);
                Ok(())
            }
            VERSION_1 => match Row::decode(addition)? {
                Row::One(more @ (Accumulator::Count(_) | Accumulator::Empty)) => {
                    Function::Count.merge(&mut entry.row_or_new(1)[0], &more)
                }
                _ => Err(Corrupt),
            },
            _ => Err(Corrupt),
        }
    }
}
