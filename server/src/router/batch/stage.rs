//! Turns the changes of one edge into a frame of edits, for a stage's state and for those of its joins.
//!
//! A fault in a row is the same when that is taken back. So it is a reject as the row comes, and nothing as it goes.

use std::collections::VecDeque;

use bumpalo::Bump;
use indexmap::IndexMap;

use super::sections::{Sections, check_key, empty_tally, stored_key};
use crate::binary::{Put, Reader};
use crate::expr::{Datum, Fault, Part, Parts, Scope, json};
use crate::format::{Limits, ValueDecoder};
use crate::job::{Edge, Plan, RowEdit, Stage};
use crate::log::{Event, Records, Refused, Tally};
use crate::state::Change;
use crate::text::excerpt;
use crate::time::{Millis, Time};

/// Some equal rows, as they were and as they are, with what the [`Stage`] carries of each.
pub struct RowChange {
    pub rows: [Option<Vec<u8>>; 2],
    pub count: u64,
}

/// Room for most rows, and for most inputs, so that they are not moved as they grow.
const ROW_BYTES: usize = 64;
/// What the old row and the new one each do to a count.
const SIGNS: [i64; 2] = [-1, 1];

pub struct StageBatch<'p> {
    plan: &'p Plan,
    stage: &'p Stage,
    edge: Edge,
    limits: Limits,
    carrier: Carrier<'p>,
    arena: Bump,
    edits: Edits,
}

/// Takes what the stage reads out of an edge's rows or values.
struct Carrier<'p> {
    parts: &'p Parts,
    slot_count: usize,
    decoder: ValueDecoder,
    is_of_table: bool,
}

impl Carrier<'_> {
    /// `tally` sees each part that has a value, by its index.
    fn append(
        &self,
        json: &str,
        arena: &Bump,
        tally: &mut Tally,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let slots = arena.alloc_slice_fill_copy(self.slot_count, Datum::Null);
        match self.is_of_table {
            true => self.decoder.decode_row(Some(json), slots, arena)?,
            false => self.decoder.decode(Some(json), slots, arena)?,
        }
        tally.decoded += 1;
        for (index, (_, slot)) in self.parts.iter().enumerate() {
            Datum::encode(Some(slots[*slot]), out);
            if !matches!(slots[*slot], Datum::Null) {
                tally.see(index);
            }
        }
        Ok(())
    }
}

struct Edits {
    /// By state and key: the input of its one event.
    inputs: IndexMap<(usize, String), Vec<u8>, foldhash::fast::RandomState>,
    tally: Tally,
    refused: VecDeque<Refused>,
    /// The highest time of a row that has been added.
    high: Option<Millis>,
}

impl Edits {
    fn push(&mut self, state: usize, key: String, edit: RowEdit) {
        edit.encode(
            self.inputs.entry((state, key)).or_insert_with(|| Vec::with_capacity(ROW_BYTES)),
        );
    }

    #[cold]
    fn reject(&mut self, state: usize, fault: &Fault, row: &str) {
        self.tally.states[state].rejected += 1;
        let [reason, text] =
            [&fault.to_string(), row].map(|text| excerpt(text, Refused::MAX_TEXT_BYTES));
        self.refused.drain(..(self.refused.len() + 1).saturating_sub(Refused::KEPT));
        self.refused.push_back(Refused { record: 0, state: Some(state as u16), reason, text });
    }
}

impl<'p> StageBatch<'p> {
    pub fn new(plan: &'p Plan, stage: &'p Stage, edge: Edge, limits: Limits) -> Self {
        let edits = Edits {
            inputs: IndexMap::default(),
            tally: empty_tally(plan),
            refused: VecDeque::new(),
            high: None,
        };
        Self {
            plan,
            stage,
            edge,
            limits,
            carrier: Carrier {
                parts: &stage.carried[edge.number],
                slot_count: stage.slot_count,
                decoder: ValueDecoder::new(&stage.carried[edge.number]),
                is_of_table: plan.states[edge.from].is_table(),
            },
            arena: Bump::new(),
            edits,
        }
    }

    /// For the edge of `from`. `None` if the change is to nothing that is carried.
    pub fn take_row(&mut self, Change { key, rows }: Change) -> Option<RowChange> {
        self.arena.reset();
        self.edits.tally.received += 1;
        let state = &self.plan.states[self.stage.state];
        let needs_time = state.windowing.is_some()
            || self.stage.event_time.is_some()
            || self.stage.extractor.aggregates.follow_time();
        let rows = [0, 1].map(|side| {
            let (row, mut carried) = (rows[side]?, Vec::with_capacity(ROW_BYTES));
            let json = if self.carrier.is_of_table {
                row.value
            } else {
                row.with_key(&self.plan.states[self.edge.from], key, false, &self.arena)
            };
            carried.put_signed(if needs_time { row.time } else { 0 });
            let outcome =
                self.carrier.append(json, &self.arena, &mut self.edits.tally, &mut carried);
            if let (Err(fault), 1) = (&outcome, side) {
                self.edits.reject(self.stage.state, fault, json);
            }
            outcome.ok().map(|()| carried)
        });
        (rows[0] != rows[1]).then_some(RowChange { rows, count: 1 })
    }

    /// For a join's edge: what is carried of the entry's new value. `None` if that is all NULL, as with no entry.
    pub fn take_entry(&mut self, Change { rows: [_, after], .. }: Change) -> Option<Box<[u8]>> {
        self.arena.reset();
        self.edits.tally.received += 1;
        let (value, mut carried) = (after?.value, Vec::new());
        let outcome = self.carrier.append(value, &self.arena, &mut self.edits.tally, &mut carried);
        let outcome =
            outcome.inspect_err(|fault| self.edits.reject(self.stage.state, fault, value));
        (outcome.is_ok() && carried != self.joined(self.edge.number - 1, &[], None))
            .then(|| carried.into())
    }

    /// Has a join's own state keep the entry of `key`.
    pub fn keep_entry(&mut self, join: usize, key: String, entry: Option<&[u8]>) {
        self.edits.push(
            self.stage.joins[join].state,
            key,
            RowEdit { times: 0, time: 0, bytes: entry.unwrap_or_default() },
        );
    }

    /// `row`, with what is carried of its entry in `join`.
    pub fn joined(&self, join: usize, row: &[u8], entry: Option<&[u8]>) -> Vec<u8> {
        let mut joined = [row, entry.unwrap_or_default()].concat();
        self.stage.carried[join + 1]
            .iter()
            .filter(|_| entry.is_none())
            .for_each(|_| Datum::encode(Some(Datum::Null), &mut joined));
        joined
    }

    /// Has a join's own state keep the rows of `change`, and returns the key of each there. A row that has a
    /// fault is dropped.
    pub fn keep_rows(&mut self, join: usize, change: &mut RowChange) -> [Option<String>; 2] {
        self.arena.reset();
        let (stage, joined) =
            (self.stage, &self.plan.states[self.plan.states[self.stage.state].upstream[join + 1]]);
        [0, 1].map(|side| {
            let row = change.rows[side].as_deref()?;
            let event = scope_of(stage, row, &self.arena).1;
            let key = stage.joins[join]
                .on
                .eval(event)
                .map(|key| key.to_key(&self.arena).map(|it| stored_key(joined, it).into_owned()));
            let key = key.and_then(|key| {
                key.iter().try_for_each(|key| check_key(key, self.limits)).map(|()| key)
            });
            match &key {
                Ok(Some(key)) => self.edits.push(
                    stage.joins[join].state,
                    key.clone(),
                    RowEdit { times: SIGNS[side] * change.count as i64, time: 0, bytes: row },
                ),
                Err(fault) if side == 1 => {
                    self.edits.reject(stage.state, fault, &shown(stage, event))
                }
                _ => {}
            }
            key.unwrap_or_else(|_| change.rows[side].take().and(None))
        })
    }

    /// Gives the state a change whose rows have been through every join.
    pub fn fold(&mut self, change: &RowChange) {
        self.arena.reset();
        let (stage, mut inputs) = (self.stage, Vec::with_capacity(ROW_BYTES));
        for (row, sign) in
            change.rows.iter().zip(SIGNS).filter_map(|(row, sign)| Some((row.as_ref()?, sign)))
        {
            inputs.clear();
            let (time, event) = scope_of(stage, row, &self.arena);
            let key = stage
                .extractor
                .evaluate(event, &mut inputs)
                .map(|it| it.map(|(key, _)| stored_key(&self.plan.states[stage.state], key)));
            // The limit may have been higher when the row came.
            match key.and_then(|key| {
                key.iter()
                    .filter(|_| sign > 0)
                    .try_for_each(|key| check_key(key, self.limits))
                    .map(|()| key)
            }) {
                Ok(Some(key)) => {
                    self.edits.high = self.edits.high.max((sign > 0).then_some(time));
                    self.edits.push(
                        stage.state,
                        key.into_owned(),
                        RowEdit { times: sign * change.count as i64, time, bytes: &inputs },
                    );
                }
                _ if sign < 0 => {}
                Ok(None) => self.edits.tally.states[stage.state].skipped += 1,
                Err(fault) => self.edits.reject(stage.state, &fault, &shown(stage, event)),
            }
        }
    }

    /// A frame's payload, whose mark has the tally of these changes alone.
    pub fn into_records(self) -> Records {
        let (Edits { inputs, tally, refused, high }, mut sections) =
            (self.edits, Sections::new(self.plan, false));
        for ((state, key), input) in &inputs {
            let event = Event { key: key.as_bytes(), input, ..Event::default() };
            sections.push(qstate_proto::partition_of(key, self.plan.partitions), *state, event);
        }
        let (stream, source) = (
            self.plan.states[self.stage.state].streams[0],
            self.plan.states[self.edge.from].name.clone(),
        );
        let mut records =
            Records { stream, source, refused: refused.into(), high, ..sections.take() };
        records.mark.tally = tally;
        records
    }
}

/// The time and the slots of a row, as far as it has been joined.
fn scope_of<'a>(stage: &Stage, row: &'a [u8], arena: &'a Bump) -> (Millis, Scope<'a, 'a>) {
    let (slots, mut reader) =
        (arena.alloc_slice_fill_copy(stage.slot_count, Datum::Null), Reader::new(row));
    let time = reader.signed().unwrap_or_default();
    for (_, slot) in stage.carried.iter().flatten() {
        let Ok(Some(datum)) = Datum::decode(&mut reader) else { break };
        slots[*slot] = datum;
    }
    stage
        .event_time
        .inspect(|slot| slots[*slot] = Time::instant(time).map_or(Datum::Null, Datum::Time));
    (time, Scope { slots, arena })
}

/// For a reject: the fields that are carried of `from`.
#[cold]
fn shown(stage: &Stage, row: Scope) -> String {
    let name = |part: &Part| match part {
        Part::At(path) if !path.0.is_empty() => path.to_string(),
        _ => "*".to_owned(),
    };
    let (fields, mut out) = (
        Vec::from_iter(stage.carried[0].iter().map(|(part, slot)| (name(part), row.slots[*slot]))),
        Vec::new(),
    );
    json::write_object(
        fields.iter().map(|(name, datum)| (name.as_str(), *datum)),
        &mut out,
        Datum::write_json,
    );
    String::from_utf8_lossy(&out).into_owned()
}
