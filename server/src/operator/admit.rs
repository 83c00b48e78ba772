//! Decides what becomes of an event, without changing anything: it is a duplicate, it is late, it
//! deletes its key, or it is folded in.

use super::outcomes::{Late, Outcome};
use super::turn::Stalled;
use super::window::Assignment;
use crate::binary::Reader;
use crate::expr::Datum;
use crate::job::StatePlan;
use crate::state::{Located, Tables};

pub enum Verdict {
    Refuse(Outcome),
    Delete,
    Fold(Assignment),
}

pub struct Admitted<'a> {
    pub verdict: Verdict,
    /// The event's input, without its id.
    pub input: &'a [u8],
    /// The id to remember if the event counts.
    pub id: Option<&'a str>,
}

#[inline]
pub fn admit<'a>(
    tables: &Tables,
    plan: &StatePlan,
    it: &Located<'a>,
) -> Result<Admitted<'a>, Stalled> {
    let (mut input, mut id) = (it.event.input, None);
    if let Some(dedup) = &plan.dedup {
        let mut reader = Reader::new(input);
        if let Some(Datum::Text(text)) = Datum::decode(&mut reader)? {
            id = Some(text);
            let refuse = |outcome| Ok(Admitted { verdict: Verdict::Refuse(outcome), input, id });
            if !it.is_version_1 && dedup.is_late(it.event.time, it.watermark) {
                return refuse(Outcome::Late(Late::Dedup));
            }
            let mut counted = tables.elements.times_of(it.event.key, text.as_bytes())?;
            if counted.any(|time| dedup.are_twins(it.event.time, time)) {
                return refuse(Outcome::Duplicate);
            }
        }
        input = reader.rest();
    }
    let verdict = match &plan.windowing {
        _ if it.event.is_deletion => Verdict::Delete,
        None => Verdict::Fold(Assignment::Whole),
        Some(windowing) => Assignment::of(it, windowing, tables.entry(it.slot))?
            .map_or(Verdict::Refuse(Outcome::Late(Late::Window)), Verdict::Fold),
    };
    Ok(Admitted { verdict, input, id })
}
