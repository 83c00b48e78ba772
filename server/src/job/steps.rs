//! The `[[step]]` tables of a job file: the stateless work between a record and the states.

use bumpalo::Bump;
use bumpalo::collections::Vec as ArenaVec;
use regex::Regex;

use super::spec::Missing;
use crate::expr::{Datum, Expr, Fault, LaterReads, Scope, json};

/// Bounds the recursion of [`run`].
pub const MAX_STEPS: usize = 100;
/// Each piece of a split reads the event's other fields again, which for a long field that is cut
/// into many pieces takes quadratic time.
const MAX_REREAD_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub enum Step {
    Filter(Expr),
    /// In order, each into its slot.
    Set(Vec<(usize, Expr)>),
    /// An event for each piece of some text, or each item of an array.
    Split {
        whole: Expr,
        separator: Regex,
        into: usize,
        /// The fields from before the split that are read for each piece.
        reread: LaterReads,
    },
    /// With the index of its [`Lookup`](super::Lookup), and the name of its state.
    Lookup {
        index: usize,
        state: String,
        key: Expr,
        missing: Missing,
    },
}

/// What steps need from outside.
pub trait Host {
    /// It is told how much the arena has as that grows, and may refuse the record.
    fn take_memory(&mut self, arena_bytes: usize) -> Result<(), Fault>;

    /// A purge must find a record's keys even if it is filtered out, since a later job may not do that.
    fn ignores_filters(&self) -> bool {
        false
    }

    /// Fills the slots of the lookup `index` from the entry of `key`, and says whether there is one.
    /// `None` ends the event, since that is not known yet.
    fn look_up<'a>(
        &mut self,
        index: usize,
        key: Option<&str>,
        slots: &mut [Datum<'a>],
        arena: &'a Bump,
    ) -> Result<Option<bool>, Fault>;
}

/// Takes one event through `steps`, and appends the slots of each event that comes out.
pub fn run<'a>(
    steps: &'a [Step],
    slots: &mut [Datum<'a>],
    arena: &'a Bump,
    events: &mut ArenaVec<'a, &'a [Datum<'a>]>,
    host: &mut impl Host,
) -> Result<(), Fault> {
    run_within(steps, slots, arena, events, &mut { MAX_REREAD_BYTES }, host)
}

/// `allowance` is how many more bytes the record's splits may have read again.
fn run_within<'a>(
    steps: &'a [Step],
    slots: &mut [Datum<'a>],
    arena: &'a Bump,
    events: &mut ArenaVec<'a, &'a [Datum<'a>]>,
    allowance: &mut usize,
    host: &mut impl Host,
) -> Result<(), Fault> {
    host.take_memory(arena.allocated_bytes())?;
    let Some((step, later)) = steps.split_first() else {
        events.push(arena.alloc_slice_copy(slots));
        return Ok(());
    };
    match step {
        Step::Filter(condition)
            if host.ignores_filters() || condition.holds(Scope { slots, arena })? =>
        {
            run_within(later, slots, arena, events, allowance, host)
        }
        Step::Filter(_) => Ok(()),
        Step::Set(assignments) => {
            for (slot, value) in assignments {
                slots[*slot] = value.eval(Scope { slots, arena })?;
            }
            run_within(later, slots, arena, events, allowance, host)
        }
        Step::Lookup { index, state, key, missing } => {
            let key = key.eval(Scope { slots, arena })?.to_key(arena);
            match (host.look_up(*index, key, slots, arena)?, missing) {
                (None, _) | (Some(false), Missing::Drop) => Ok(()),
                (Some(false), Missing::Reject) => Err(key
                    .map_or(Datum::Null, Datum::Text)
                    .fault(&format!("is not a key of '{state}'"))),
                _ => run_within(later, slots, arena, events, allowance, host),
            }
        }
        Step::Split { whole, separator, into, reread } => {
            let whole = whole.eval(Scope { slots, arena })?;
            let text = whole.to_text(arena).unwrap_or_default();
            let items = || matches!(whole, Datum::Json(_)).then(|| json::items(text)).flatten();
            let length = |slot: &usize| slots[*slot].to_text(arena).map_or(0, str::len);
            let piece_cost: usize = reread.get().into_iter().flatten().map(length).sum();
            // Pieces are counted ahead only if there could be too many, to refuse before the work.
            if piece_cost.saturating_mul(text.len()) > *allowance {
                let pieces = items().map_or_else(
                    || separator.split(text).filter(|piece| !piece.is_empty()).count(),
                    Iterator::count,
                );
                if piece_cost.saturating_mul(pieces) > *allowance {
                    return Err(too_much_rereading(pieces, piece_cost));
                }
            }
            let mut take = |piece| {
                slots[*into] = piece;
                if matches!(piece, Datum::Null | Datum::Text("")) {
                    return Ok(());
                }
                *allowance = allowance.saturating_sub(piece_cost);
                run_within(later, slots, arena, events, allowance, host)
            };
            match items() {
                Some(mut items) => items.try_for_each(|item| take(json::datum(item, arena)?)),
                None => separator.split(text).map(|piece| whole.piece(piece)).try_for_each(take),
            }
        }
    }
}

#[cold]
fn too_much_rereading(pieces: usize, piece_cost: usize) -> Fault {
    Fault::new(format!(
        "each of the {pieces} pieces of a split would read {piece_cost} bytes of other fields again, \
         and the limit is {}GiB for a record; work out what they need in a step before the split",
        MAX_REREAD_BYTES >> 30
    ))
}
