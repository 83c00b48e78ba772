//! Ties each state to what it comes from, and refuses unknown names and cycles.
//!
//! A plan has more states than its spec: the tables, and before each state one for each of its joins.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::aggregate::Aggregates;
use crate::job::plan::{StatePlan, Takes};
use crate::job::problems::Problems;
use crate::job::spec::{
    InputSpec, MAX_STATES, OperatorPlan, SqlValue, StateSpec, StepSpec, TableSpec, ValueSpec,
    Written,
};
use crate::text;
use crate::time::{Dedup, Millis, Windowing};

/// The states, with no expression compiled. With them come the stages that can be compiled, each as its
/// depth and its state, and after all that it reads.
pub fn connect(
    job: &str,
    sources: &[InputSpec],
    declared: Vec<StateSpec>,
    problems: &mut Problems,
) -> (Vec<StatePlan>, Vec<(usize, usize)>) {
    let tables = sources
        .iter()
        .enumerate()
        .filter_map(|(stream, it)| Some(table(stream, &it.name, it.table.as_ref()?)));
    // A Rust job's code knows its own states by their indexes, so those keep them.
    let (of_code, declared): (Vec<_>, Vec<_>) =
        declared.into_iter().partition(|it| matches!(it.value, ValueSpec::Rust(_)));
    let mut states = Vec::from_iter(of_code.into_iter().map(plan_of).chain(tables));
    for spec in declared {
        let keeper = |into| StateSpec {
            is_private: true,
            ..StateSpec::new(format!("{}.{into}", spec.name), OperatorPlan::Join)
        };
        states.extend(spec.joins.iter().map(|join| plan_of(keeper(&join.into))));
        states.push(plan_of(spec));
    }
    states.extend(
        sources
            .iter()
            .enumerate()
            .filter_map(|(stream, it)| Some(kept(stream, &it.name, it.keep?))),
    );
    if let Some(extra) = states.get(MAX_STATES) {
        problems.add(
            extra.line,
            format!("a job can have at most {MAX_STATES} states, counting its tables and joins"),
        );
        return (Vec::new(), Vec::new());
    }
    let mut graph = Graph { sources, states, problems };
    let is_declared = |it: &StatePlan| {
        !it.is_table() && !matches!(it.operator, OperatorPlan::Join | OperatorPlan::Kept)
    };
    let declared =
        Vec::from_iter((0..graph.states.len()).filter(|it| is_declared(&graph.states[*it])));
    declared.iter().for_each(|index| _ = graph.find_upstream(*index));
    let order = graph.order_stages();
    graph.give_times(&order);
    graph.check_lookups(job);
    (graph.states, order)
}

fn plan_of(spec: StateSpec) -> StatePlan {
    let operator = match &spec.value {
        ValueSpec::Rust(operator) => operator.clone(),
        ValueSpec::Sql(_) => OperatorPlan::Aggregates(Arc::new(Aggregates::of(Vec::new(), None))),
    };
    let (
        streams,
        has_event_time,
        upstream,
        has_followers,
        has_deletions,
        key_parts,
        sinks,
        since,
        began,
    ) = Default::default();
    StatePlan {
        spec,
        operator,
        takes: Takes::Events,
        streams,
        has_event_time,
        upstream,
        has_followers,
        has_deletions,
        key_parts,
        sinks,
        since,
        began,
    }
}

/// A table is stored and read as a `last(*)` would be.
fn table(
    stream: usize,
    name: &str,
    TableSpec { primary_key, delete_when, envelope }: &TableSpec,
) -> StatePlan {
    let fields = vec![(None, Written { text: "last(*)".to_owned(), line: primary_key.line })];
    let value = SqlValue {
        key: primary_key.clone(),
        delete_when: delete_when.clone(),
        filter: None,
        fields,
        dedup_by: None,
    };
    let spec = StateSpec::of(
        if name.is_empty() { "(table)" } else { name }.to_owned(),
        ValueSpec::Sql(value),
    );
    let spec = StateSpec { is_private: name.is_empty(), line: primary_key.line, ..spec };
    StatePlan {
        takes: Takes::Records { may_lack_columns: envelope.is_some() },
        streams: vec![stream],
        ..plan_of(spec)
    }
}

fn kept(stream: usize, source: &str, keep: Millis) -> StatePlan {
    let spec = StateSpec::new(format!("{source} (kept)"), OperatorPlan::Kept);
    StatePlan {
        streams: vec![stream],
        ..plan_of(StateSpec { is_private: true, ttl: Some(keep), ..spec })
    }
}

struct Graph<'g> {
    sources: &'g [InputSpec],
    states: Vec<StatePlan>,
    problems: &'g mut Problems,
}

/// What a name stands for. A table is its state.
enum Node {
    Source(usize),
    State(usize),
}

impl Graph<'_> {
    fn problem<T>(&mut self, line: Option<usize>, message: impl ToString) -> Option<T> {
        self.problems.add(line, message);
        None
    }

    fn node_of_source(&self, stream: usize) -> Node {
        let table = self.states.iter().position(|it| it.is_table() && it.streams == [stream]);
        table.map_or(Node::Source(stream), Node::State)
    }

    fn node(&mut self, Written { text, line }: &Written) -> Option<Node> {
        if let Some(stream) =
            self.sources.iter().position(|it| it.name == *text && !text.is_empty())
        {
            return Some(self.node_of_source(stream));
        }
        let public = self.states.iter().enumerate().filter(|(_, it)| !it.is_private);
        if let Some((index, _)) = public.clone().find(|(_, it)| it.name == *text) {
            return Some(Node::State(index));
        }
        let names = self.sources.iter().map(|it| &it.name).chain(public.map(|(_, it)| &it.name));
        let names = Vec::from_iter(BTreeSet::from_iter(
            names.map(String::as_str).filter(|it| !it.is_empty()),
        ));
        let message = text::unknown("source or state", text, &names);
        self.problem(*line, message)
    }

    /// For a lookup or a join.
    fn state_named(&mut self, name: &Written) -> Option<usize> {
        match self.node(name)? {
            Node::State(index) => Some(index),
            Node::Source(_) => self.problem(name.line, format!("source '{}' has events and no rows; give it a 'primary_key' to make it a table", name.text)),
        }
    }

    /// Gives a state its sources, or else its edges. After a problem it has neither.
    fn find_upstream(&mut self, index: usize) -> Option<()> {
        let StateSpec { name, line, from, is_from_a_list, joins, .. } =
            self.states[index].spec.clone();
        if self.sources.iter().any(|it| it.name == name && !name.is_empty()) {
            return self.problem(line, format!("a source and a state are both named '{name}'"));
        }
        let nodes =
            match (&from[..], self.sources.iter().filter(|it| it.history_of.is_none()).count()) {
                ([], 1) => vec![self.node_of_source(0)],
                ([], _) => {
                    return self.problem(
                        line,
                        format!("the job has several sources, so state '{name}' needs 'from'"),
                    );
                }
                _ => Vec::from_iter(from.iter().map(|it| self.node(it)))
                    .into_iter()
                    .collect::<Option<_>>()?,
            };
        let line = from.first().map_or(line, |it| it.line);
        if let [Node::State(from)] = nodes[..] {
            let joined = Vec::from_iter(joins.iter().map(|it| self.state_named(&it.state)));
            self.states[index].upstream =
                [Some(from)].into_iter().chain(joined).collect::<Option<_>>()?;
            return Some(());
        }
        let streams =
            nodes.iter().map(|it| if let Node::Source(stream) = it { Some(*stream) } else { None });
        let Some(streams) = streams.collect::<Option<BTreeSet<_>>>() else {
            return self.problem(
                line,
                "a list in 'from' has only sources of events, and no table or state",
            );
        };
        if let Some(join) = joins.first() {
            return self.problem(join.state.line, "'join' is for rows, which a table or a state has; to add a value to an event, use a lookup step");
        }
        if is_from_a_list
            && BTreeSet::from_iter(streams.iter().map(|it| self.sources[*it].time.is_some())).len()
                > 1
        {
            return self
                .problem(line, "either all the sources in 'from' have a 'time', or none has");
        }
        self.states[index].streams = streams.into_iter().collect();
        Some(())
    }

    /// Gives each stage its stream, and leaves out those that are in a cycle or after one.
    fn order_stages(&mut self) -> Vec<(usize, usize)> {
        let mut depths =
            Vec::from_iter(self.states.iter().map(|it| it.upstream.is_empty().then_some(0)));
        let mut left = Vec::from_iter((0..depths.len()).filter(|it| depths[*it].is_none()));
        for (stream, &index) in (self.sources.len()..).zip(&left) {
            self.states[index]
                .upstream
                .clone()
                .into_iter()
                .for_each(|it| self.states[it].has_followers = true);
            let first = index - self.states[index].joins.len();
            self.states[first..=index]
                .iter_mut()
                .for_each(|it| (it.streams, it.takes) = (vec![stream], Takes::Edits));
        }
        let mut order = Vec::new();
        let depth_of = |index: usize, depths: &[Option<usize>]| {
            self.states[index]
                .upstream
                .iter()
                .try_fold(0, |most: usize, it| Some(most.max(depths[*it]? + 1)))
        };
        while let Some((at, depth)) =
            left.iter().enumerate().find_map(|(at, it)| Some((at, depth_of(*it, &depths)?)))
        {
            let index = left.remove(at);
            depths[index] = Some(depth);
            order.push((depth, index));
        }
        if let Some(&first) = left.first() {
            let cycle = cycle_from(first, |it| {
                self.states[it].upstream.iter().copied().find(|it| left.contains(it))
            });
            let names = Vec::from_iter(cycle.iter().map(|it| self.states[*it].name.as_str()))
                .join("' comes from '");
            self.problems
                .add(self.states[cycle[0]].line, format!("the states form a cycle: '{names}'"));
        }
        order
    }

    fn give_times(&mut self, order: &[(usize, usize)]) {
        for state in self.states.iter_mut().filter(|it| it.takes != Takes::Edits) {
            state.has_event_time = state.streams.iter().any(|it| self.sources[*it].time.is_some());
            if !state.has_event_time {
                state.windowing = state.windowing.take().map(Windowing::by_clock);
            }
            state.dedup = state.dedup.map(|it| Dedup::new(it.within, state.has_event_time));
        }
        for &(_, index) in order {
            let from = &self.states[self.states[index].upstream[0]];
            let (has_time, joins) = (
                from.windowing.is_some() || (from.is_table() && from.has_event_time),
                self.states[index].joins.len(),
            );
            self.states[index - joins..=index]
                .iter_mut()
                .for_each(|it| it.has_event_time = has_time);
        }
    }

    /// A source waits for those that it looks up to load, so they must not wait for it.
    fn check_lookups(&mut self, job: &str) {
        let mut waits = vec![Vec::new(); self.sources.len()];
        for (stream, source) in self.sources.iter().enumerate() {
            let lookups = source
                .steps
                .iter()
                .filter_map(|it| if let StepSpec::Lookup(it) = it { Some(it) } else { None });
            for lookup in lookups {
                if lookup.job.as_deref() == Some(job) {
                    self.problems.add(lookup.state.line, "'job' is for a state of another job");
                } else if let Some(state) =
                    lookup.job.is_none().then(|| self.state_named(&lookup.state)).flatten()
                {
                    let awaited = StatePlan::streams_behind(&self.states, state).into_iter();
                    let awaited = awaited.filter(|it| {
                        *it != stream && self.sources.get(*it).is_some_and(InputSpec::loads)
                    });
                    waits[stream].extend(awaited.map(|it| (it, lookup.state.line)));
                }
            }
        }
        let mut left = Vec::from_iter(0..waits.len());
        while let Some(at) =
            left.iter().position(|it| waits[*it].iter().all(|(other, _)| !left.contains(other)))
        {
            left.remove(at);
        }
        if let Some(&first) = left.first() {
            let cycle = cycle_from(first, |it| {
                waits[it].iter().map(|it| it.0).find(|it| left.contains(it))
            });
            let names = Vec::from_iter(cycle.iter().map(|it| self.sources[*it].name.as_str()))
                .join("' waits for '");
            let line = waits[cycle[0]].iter().find(|it| it.0 == cycle[1]).and_then(|it| it.1);
            self.problems.add(
                line,
                format!("the lookups form a cycle, so none of these sources could load: '{names}'"),
            );
        }
    }
}

/// The cycle that `next` leads into, with its first node at both ends.
fn cycle_from(first: usize, next: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let mut path = vec![first];
    while let Some(node) = next(path[path.len() - 1]) {
        let met = path.iter().position(|it| *it == node);
        path.push(node);
        if let Some(start) = met {
            return path.split_off(start);
        }
    }
    path
}
