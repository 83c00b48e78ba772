//! The operator for a Rust job's fold. User code may be slow or may panic, so it works on a copy outside
//! the lock, and its result is swapped in after it returns.

use std::sync::Arc;

use crate::aggregate::Accumulator;
use crate::job::user::{UserFold, check_value};
use crate::operator::Operator;
use crate::operator::admit::{Verdict, admit};
use crate::operator::commit::commit;
use crate::operator::outcomes::Outcome;
use crate::operator::turn::{Stalled, Turn};
use crate::state::{Located, Row, StateWriter};

pub struct Fold(pub Arc<dyn UserFold>);

impl Operator for Fold {
    fn on_events(
        &mut self,
        state: &mut StateWriter,
        run: &[Located],
        turn: &mut Turn,
    ) -> Result<(), Stalled> {
        let (fold, it) = (&*self.0, &run[0]);
        state.write(|locked| turn.begin_event(locked, it))?;
        let tables = state.read();
        let admitted = admit(&tables, state.plan(), it)?;
        let folded = match admitted.verdict {
            Verdict::Fold(to) => match to.rows(tables.entry(it.slot)).map(|row| row?.opaque()) {
                [Some(earlier), Some(later)] => {
                    fold.merge(earlier, later).and_then(|old| fold.fold(Some(&old), admitted.input))
                }
                [old, _] => fold.fold(old, admitted.input),
            },
            Verdict::Refuse(_) | Verdict::Delete => Ok(Vec::new()),
        };
        drop(tables);
        let outcome = match folded.and_then(|value| check_value(&value).map(|()| value.into())) {
            Err(fault) => Outcome::Rejected(fault),
            Ok(value) => state.write(|locked| {
                locked.tables.point = turn.point().plus_events(1);
                commit(locked, it, admitted, 1, |row, _| {
                    *row = Row::One(Accumulator::Opaque(value));
                    Ok(())
                })
            })?,
        };
        turn.finish_event(state.index, it, outcome);
        Ok(())
    }
}
