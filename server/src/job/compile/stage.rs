//! Compiles a state that comes from a table or from another state.

use super::expressions::Expressions;
use crate::expr::{Expr, Fields, Part, Parts, Path, Segment};
use crate::job::plan::{StatePlan, Takes};
use crate::job::stage::{Join, Stage};
use crate::text;

/// The states that it reads must have been compiled.
pub fn compile(
    index: usize,
    depth: usize,
    states: &mut [StatePlan],
    job: &mut Expressions,
) -> Stage {
    let (state, from) = (states[index].clone(), &states[states[index].upstream[0]]);
    if let Some(names) = from.row_names() {
        let (names, from) =
            (Vec::from_iter(names.into_iter().map(str::to_owned)), from.name.clone());
        job.check_field = Some(Box::new(move |path: &[Segment]| match &path[0] {
            Segment::Name(name) if !names.contains(name) => Some(text::unknown(
                &format!("field of '{from}'"),
                name,
                &Vec::from_iter(names.iter().map(String::as_str)),
            )),
            _ => None,
        }));
    }
    let (mut joins, mut entries) = (Vec::new(), Vec::new());
    // The states that keep its joins come just before it.
    for ((spec, joined), own) in
        state.joins.iter().zip(&state.upstream[1..]).zip(index - state.joins.len()..)
    {
        let (on, read) = (job.key(&spec.on), Fields::read_by(&spec.on.text));
        let is_read = |name: &String| {
            read.named()
                .any(|(_, path)| path.0.len() > 1 && path.0[0] == Segment::Name(name.clone()))
        };
        if let Expr::Comparison(..) | Expr::And(_) = on {
            job.problems.add(
                spec.on.line,
                "'on' is the key of the entry, such as \"customer_id\", and not a condition",
            );
        } else if let Some(later) =
            state.joins[joins.len()..].iter().find(|it| is_read(&it.into) && it.into != spec.into)
        {
            job.problems.add(
                spec.on.line,
                format!("'on' uses '{}', so that join must come first", later.into),
            );
        }
        states[*joined]
            .check_key_parts(on.key_parts().map(<[_]>::len))
            .unwrap_or_else(|why| job.problems.add(spec.on.line, why));
        joins.push(Join { on, state: own });
        entries.push(job.compiler.define_entry(&spec.into));
    }
    let extractor = job.extractor(index, &mut states[index]).expect("a stage has expressions");
    let joined = Vec::from_iter(entries.into_iter().map(|slot| job.compiler.parts_of(slot)));
    let fields = job.finish_stream();
    for ((spec, joined), parts) in state.joins.iter().zip(&state.upstream[1..]).zip(&joined) {
        states[*joined]
            .check_parts(parts)
            .unwrap_or_else(|why| job.problems.add(spec.state.line, why));
    }
    let mut carried = Vec::from_iter([parts_in(&fields)].into_iter().chain(joined));
    carried.iter_mut().for_each(|parts| parts.sort_by_cached_key(|(part, _)| part.to_string()));
    if let Some(why) = refusal(&states[index], states, &fields) {
        job.problems.add(state.line, format!("state '{}' {why}", state.name));
    }
    Stage {
        state: index,
        depth,
        carried,
        joins,
        slot_count: fields.slot_count(),
        event_time: fields.event_time,
        extractor,
    }
}

fn parts_in(fields: &Fields) -> Parts {
    let whole = fields.whole().map(|slot| (Part::At(Path::default()), slot));
    fields.named().map(|(slot, path)| (Part::At(path.clone()), slot)).chain(whole).collect()
}

/// Why `state` could not be kept exact as rows are taken back, if it could not.
fn refusal(state: &StatePlan, states: &[StatePlan], fields: &Fields) -> Option<String> {
    let (from, upstream) =
        (&states[state.upstream[0]], state.upstream.iter().map(|it| &states[*it]));
    let takes_back = |what: &str| {
        Some(format!("must take back the rows of '{}' as they change, and {what}", from.name))
    };
    if let Some(call) = state.aggregates()?.cannot_retract() {
        return takes_back(&format!(
            "{call} cannot; counts, sums, avg, stddev, variance, min, max, min_by, max_by, count_by, top_k, histogram, bool_and and bool_or can"
        ));
    }
    let settings = [
        ("ttl", state.ttl.is_some()),
        ("dedup", state.dedup.is_some()),
        ("delete_when", state.has_deletions),
    ];
    if let Some((name, _)) = settings.into_iter().find(|(_, is_set)| *is_set) {
        return takes_back(&format!("with '{name}' it would not know what they had given"));
    }
    if state.windowing.is_some() && state.aligned().is_none() {
        return takes_back("a session cannot be split again");
    }
    if (state.windowing.is_some() || fields.event_time.is_some()) && !state.has_event_time {
        let remedy = if from.takes == Takes::Events || from.takes == Takes::Edits {
            "windows"
        } else {
            "a 'time'"
        };
        return Some(format!(
            "goes by the time of its rows, and those of '{}' have none; give that {remedy}",
            from.name
        ));
    }
    if let Some(decaying) = upstream.clone().find(|it| it.decays()) {
        return Some(format!(
            "cannot follow '{}', whose values decay with no event; use a lookup",
            decaying.name
        ));
    }
    let windowed = upstream.skip(1).find(|it| it.windowing.is_some())?;
    Some(format!(
        "cannot join '{}', which has a value for each window; join a state of it with window_start in its key",
        windowed.name
    ))
}
