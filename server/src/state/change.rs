//! A change to one row of a state, as an edge's queue has it.
//!
//! ```text
//! change    key; the row before; the row after
//! row       0 for none; or 1, its time and its value; or 2, its window's start and length, and its value
//! ```

use std::borrow::Cow;

use bumpalo::Bump;

use crate::binary::{Corrupt, Put, Reader};
use crate::expr::{Datum, json};
use crate::job::StatePlan;
use crate::time::{Millis, Time};

/// What a state has for a key, or for one of its windows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct StateRow<T> {
    /// A window's start and end.
    pub window: Option<(Millis, Millis)>,
    /// The start of its window, or the time of a table's record, or else 0.
    pub time: Millis,
    /// As JSON.
    pub value: T,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change<'a> {
    pub key: &'a str,
    /// What it was and what it is. `None` where there is no row.
    pub rows: [Option<StateRow<&'a str>>; 2],
}

impl<'a> StateRow<&'a str> {
    /// `name`, with as many `_` before it as it takes to be free.
    pub fn own_name(name: &str, is_taken: impl Fn(&str) -> bool) -> Cow<'_, str> {
        let mut name = Cow::Borrowed(name);
        while is_taken(&name) {
            name.to_mut().insert(0, '_');
        }
        name
    }

    /// As a JSON object: `key`, a window's `window_start` and `window_end`, and the value's fields, or else `value`. A
    /// field with one of those names takes its place, unless it `keeps_both`. Then `_` goes before the name.
    pub fn with_key(
        self,
        state: &StatePlan,
        key: &str,
        keeps_both: bool,
        arena: &'a Bump,
    ) -> &'a str {
        let columns = if state.is_table() { json::members(self.value) } else { Vec::new() };
        let names = || {
            state
                .aggregates()
                .into_iter()
                .flat_map(|all| all.names())
                .chain(columns.iter().map(|it| &*it.0))
        };
        // A Rust fold's value has fields if it is a struct or a map.
        let has_fields = match state.aggregates() {
            Some(_) if !state.is_table() => names().next().is_some(),
            _ => self.value.starts_with("{\""),
        };
        let key = if state.key_parts.is_some() { Datum::Json(key) } else { Datum::Text(key) };
        let edge = |name, edge| Some((name, Datum::Time(Time::instant(edge)?)));
        let window = self
            .window
            .into_iter()
            .flat_map(|(start, end)| [edge("window_start", start), edge("window_end", end)])
            .flatten();
        let own = [("key", key)].into_iter().chain(window).filter_map(|(name, datum)| {
            let name = Self::own_name(name, |name| names().any(|it| it == name));
            (keeps_both || matches!(name, Cow::Borrowed(_))).then(|| {
                (
                    match name {
                        Cow::Borrowed(name) => name,
                        Cow::Owned(name) => &*arena.alloc_str(&name),
                    },
                    datum,
                )
            })
        });
        let object = json::written(arena, |out| {
            json::write_object(own, out, Datum::write_json);
            out.pop();
            out.extend((out.len() > 1).then_some(b','));
            match has_fields {
                true => out.extend(&self.value.as_bytes()[1..]),
                false => [br#""value":"#, self.value.as_bytes(), b"}"]
                    .iter()
                    .for_each(|it| out.extend(*it)),
            }
        });
        object.to_text(arena).unwrap_or(self.value)
    }
}

impl StateRow<String> {
    pub fn borrowed(&self) -> StateRow<&str> {
        StateRow { window: self.window, time: self.time, value: &self.value }
    }
}

impl<'a> Change<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let values: usize = self.rows.iter().flatten().map(|it| it.value.len() + 24).sum();
        let mut out = Vec::with_capacity(self.key.len() + 4 + values);
        out.put_bytes(self.key.as_bytes());
        for row in &self.rows {
            out.push(row.map_or(0, |it| 1 + u8::from(it.window.is_some())));
            let Some(StateRow { window, time, value }) = row else { continue };
            out.put_signed(*time);
            window.inspect(|(start, end)| out.put_signed(end - start));
            out.put_bytes(value.as_bytes());
        }
        out
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Corrupt> {
        Self::read(&mut Reader::new(bytes))
    }

    pub fn read(reader: &mut Reader<'a>) -> Result<Self, Corrupt> {
        let key = reader.text()?;
        let mut row = || {
            let kind @ 1.. = reader.byte()? else { return Ok(None) };
            let time = reader.signed()?;
            let window = (kind == 2)
                .then(|| reader.signed())
                .transpose()?
                .map(|length| (time, time + length));
            Ok(Some(StateRow { window, time, value: reader.text()? }))
        };
        Ok(Self { key, rows: [row()?, row()?] })
    }
}
