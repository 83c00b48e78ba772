//! Whether a state can answer a query about its windows, or a lookup.

use std::ops::Range;

use qstate_proto::wire::{At, WindowQuery};

use super::lookup::Lookup;
use super::plan::StatePlan;
use super::spec::OperatorPlan;
use crate::text::Invalid;
use crate::time::{self, Aligned, DAY, HOUR, Millis, Shape, Windowing};

/// The most windows or steps that one entry has.
pub const MAX_WINDOWS: u32 = 10_000;

/// Refuses a query that the state's windows cannot answer.
pub fn check_windows(plan: &StatePlan, query: &WindowQuery) -> Result<(), Invalid> {
    let Some(windowing) = &plan.windowing else {
        let is_at_a_time = plan.decays() && matches!(query, WindowQuery::Holding { .. });
        return if is_at_a_time { Ok(()) } else { Err("it has no windows".into()) };
    };
    match (query, &windowing.shape, &plan.operator) {
        (WindowQuery::List { .. } | WindowQuery::Holding { .. }, ..) => return Ok(()),
        (.., OperatorPlan::Fold(fold)) if !fold.can_merge() => {
            return Err("its fold has no merge function".into());
        }
        (&WindowQuery::Steps { from, to, step }, Shape::Aligned(aligned), _)
            if aligned.tumbles() =>
        {
            let windows = starting(windowing, Some(from), Some(to));
            if windows.end.abs_diff(windows.start).div_ceil(windows_in(step, aligned)? as u64)
                > MAX_WINDOWS.into()
            {
                return Err(format!(
                    "there would be more than {MAX_WINDOWS} steps from 'from' to 'to'"
                )
                .into());
            }
        }
        (_, Shape::Aligned(aligned), _) if aligned.tumbles() => {}
        _ => return Err("only tumbling windows can be merged".into()),
    }
    if let (WindowQuery::Trailing { spans, .. }, Some(retain)) = (query, windowing.retain)
        && let Some(&span) = spans.iter().find(|span| **span > retain)
    {
        let [span, retain] = [span, retain].map(show_either_way);
        return Err(format!(
            "a span of {span} is longer than its 'retain' of {retain}, so older windows would be \
             missing from it"
        )
        .into());
    }
    Ok(())
}

/// A day is written `24h` as often as `1d`, and only its length is known here.
fn show_either_way(duration: Millis) -> String {
    let shown = time::show_duration(duration);
    if duration > 0 && duration % DAY == 0 {
        format!("{shown} ({}h)", duration / HOUR)
    } else {
        shown
    }
}

/// The windows that start in `from..to`: by number, or for sessions by start.
pub fn starting(windowing: &Windowing, from: Option<Millis>, to: Option<Millis>) -> Range<i64> {
    let (from, to) = (from.unwrap_or(Millis::MIN), to.unwrap_or(Millis::MAX));
    match &windowing.shape {
        Shape::Aligned(aligned) => {
            aligned.first_starting_from(from)..aligned.first_starting_from(to)
        }
        Shape::Session { .. } => from..to,
    }
}

/// How many tumbling windows make a `step`.
pub fn windows_in(step: Millis, aligned: &Aligned) -> Result<i64, Invalid> {
    let size = aligned
        .nominal_size()
        .ok_or("its windows are months, which have no one length to step by")?;
    if step <= 0 || step % size != 0 {
        return Err(format!(
            "'step' must be a multiple of its windows' size, {}",
            time::show_duration(size)
        )
        .into());
    }
    Ok(step / size)
}

impl Lookup {
    /// Checks it against its state, and gives its [query](super::spec::LookupSpec::query). Of a state with
    /// windows, that is by default the current one.
    pub fn check(&self, state: &StatePlan) -> Result<(Option<WindowQuery>, Vec<String>), Invalid> {
        let (query, spans) = self.query(state.windowing.as_ref().and_then(|it| it.shape.zone()))?;
        let query =
            query.or(state.windowing.as_ref().map(|_| WindowQuery::Holding { at: At::Default }));
        if let Some(WindowQuery::List { limit: Some(limit), .. }) = query
            && !(1..=MAX_WINDOWS).contains(&limit)
        {
            return Err(format!("'windows' must be from 1 to {MAX_WINDOWS}").into());
        }
        query
            .iter()
            .try_for_each(|it| check_windows(state, it))
            .map_err(|why| format!("cannot look up '{}': {why}", state.name))?;
        state.check_key_parts(self.key_parts)?;
        if spans.is_empty()
            && !matches!(query, Some(WindowQuery::List { .. } | WindowQuery::Steps { .. }))
        {
            state.check_parts(&self.parts)?;
        }
        Ok((query, spans))
    }
}
