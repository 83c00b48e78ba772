//! Takes some parts out of a state's value, which is JSON that qstate has written.

use bumpalo::Bump;

use super::csv::is_same_name;
use super::projection::Projection;
use crate::expr::{Datum, Fault, Fields, Part, Parts, Path, Segment, json};

pub struct ValueDecoder {
    projection: Projection,
    /// Each part with the slot that it is wanted in, and the one that the projection has for it.
    parts: Vec<(Part, usize, usize)>,
}

impl ValueDecoder {
    pub fn new(parts: &Parts) -> Self {
        let mut fields = Fields::default();
        let mut own_slot = |part: &Part| match part {
            Part::At(path) if !path.0.is_empty() => fields.slot_of(path.clone()),
            _ => 0,
        };
        let parts =
            parts.iter().map(|(part, slot)| (part.clone(), *slot, own_slot(part))).collect();
        Self { projection: Projection::new(&fields), parts }
    }

    /// Fills its slots from `value`. With none, they are NULL.
    #[inline]
    pub fn decode<'a>(
        &self,
        value: Option<&'a str>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        let whole = value.map_or(Ok(Datum::Null), |it| json::datum(it, arena))?;
        let members = self.projection.empty_slots(arena);
        let object = value.filter(|it| it.starts_with('{') && !members.is_empty());
        if let Some(object) = object {
            self.projection.decode_json(object, usize::MAX, members, arena)?;
        }
        for (part, slot, own) in &self.parts {
            slots[*slot] = match part {
                Part::Presence if whole == Datum::Null => Datum::Null,
                Part::Presence => Datum::Bool(true),
                Part::At(path) if path.0.is_empty() => whole,
                Part::At(_) if object.is_some() => members[*own],
                Part::At(path) => json::inside(whole, &path.0, arena)?,
            };
        }
        Ok(())
    }

    /// The same for a table's row. That may have come as CSV, so a column that it lacks is looked for as in a
    /// header: `Unit Price` is `unit_price`.
    #[inline]
    pub fn decode_row<'a>(
        &self,
        row: Option<&'a str>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<(), Fault> {
        self.decode(row, slots, arena)?;
        for (part, slot, _) in &self.parts {
            if let (Part::At(path), Datum::Null, Some(row)) = (part, slots[*slot], row) {
                slots[*slot] = column_like(path, row, arena)?;
            }
        }
        Ok(())
    }

    /// Shows `visit` the slot of each part that some value has had.
    pub fn for_each_seen(&self, mut visit: impl FnMut(usize)) {
        self.projection.for_each_seen(&mut |seen| {
            let is_it = |part: &Part| matches!(part, Part::At(path) if !path.0.is_empty());
            self.parts
                .iter()
                .filter(|(part, _, own)| *own == seen && is_it(part))
                .for_each(|it| visit(it.1));
        });
    }
}

/// NULL if `row` has the very name that `path` starts with.
fn column_like<'a>(path: &Path, row: &'a str, arena: &'a Bump) -> Result<Datum<'a>, Fault> {
    let Some(Segment::Name(first)) = path.0.first() else { return Ok(Datum::Null) };
    if row.contains(bumpalo::format!(in arena, "\"{}\":", first).as_str()) {
        return Ok(Datum::Null);
    }
    let name = path.to_string();
    let column = json::members(row).into_iter().find(|(column, _)| is_same_name(column, &name));
    column.map_or(Ok(Datum::Null), |(_, value)| json::datum(value, arena))
}
