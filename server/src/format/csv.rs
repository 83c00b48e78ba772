//! Takes the fields that a job uses out of a CSV row.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use csv_core::ReadFieldResult;

use crate::expr::{Datum, Fault, Fields, Segment};

/// The cells of one whole row.
pub fn cells<'a>(row: &str, arena: &'a Bump) -> ArenaVec<'a, &'a str> {
    let mut reader = csv_core::ReaderBuilder::new().build();
    let mut room = arena.alloc_slice_fill_copy(row.len() + 1, 0);
    let (mut input, mut written) = (row.as_bytes(), 0);
    let mut cells = ArenaVec::new_in(arena);
    loop {
        let (result, read, wrote) = reader.read_field(input, &mut room[written..]);
        (input, written) = (&input[read..], written + wrote);
        match result {
            ReadFieldResult::Field { .. } => {
                let (cell, rest) = room.split_at_mut(std::mem::take(&mut written));
                cells.push(str::from_utf8(cell).unwrap_or_default());
                room = rest;
            }
            ReadFieldResult::InputEmpty => {}
            ReadFieldResult::OutputFull | ReadFieldResult::End => return cells,
        }
    }
}

pub fn decode<'a>(
    row: &str,
    header: &[String],
    fields: &Fields,
    nulls: &[String],
    slots: &mut [Datum<'a>],
    arena: &'a Bump,
) -> Result<(), Fault> {
    let cells = cells(row, arena);
    if cells.len() != header.len() {
        let (found, expected) = (cells.len(), header.len());
        return Err(Fault::new(format!(
            "the row has {found} cells, but the header has {expected}"
        )));
    }
    let datum = |cell: &'a str| {
        let is_null = cell.is_empty() || nulls.iter().any(|null| null == cell);
        if is_null { Datum::Null } else { Datum::Text(cell) }
    };
    for (slot, path) in fields.decoded() {
        slots[slot] = match path.0.first() {
            Some(Segment::Name(name)) => {
                let column = header.iter().position(|known| known == name);
                column.map_or(Datum::Null, |column| datum(cells[column]))
            }
            None => {
                let mut object = vec![];
                for (name, cell) in header.iter().zip(&cells) {
                    object.push(if object.is_empty() { b'{' } else { b',' });
                    Datum::Text(name).write_json(&mut object);
                    object.push(b':');
                    datum(cell).write_json(&mut object);
                }
                object.push(b'}');
                Datum::Json(arena.alloc_str(&String::from_utf8_lossy(&object)))
            }
        };
    }
    Ok(())
}
