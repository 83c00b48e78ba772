//! A job's graph, with the rate and the lag of each edge.

use qstate_proto::report::{EventCounts, Graph, GraphEdge, GraphSource, SinkReport};
use serde::{Deserialize, Serialize};

use crate::job::{Plan, SourcePlan};
use crate::log::{SplitId, Tally};
use crate::runtime::Sequencer;
use crate::task::Ledger;
use crate::time::{self, Millis};

/// Changes that have waited for this long are held up.
const SLOW: Millis = 1000;

/// What the sequencer knows of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Flows {
    /// By source.
    pub sources: Vec<SourceFlow>,
    /// By edge index: the changes a second, and the bytes that are pending.
    edges: Vec<(f64, u64)>,
    /// Since when changes have been under way, and the edge that they have come to.
    working_on: Option<(Millis, usize)>,
    are_edges_full: bool,
    are_outboxes_full: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceFlow {
    pub condition: Option<String>,
    pub lag_records: u64,
    per_second: f64,
}

impl Flows {
    pub fn of(sequencer: &Sequencer) -> Self {
        let (plan, router) = (&sequencer.replicas.plan, sequencer.router.get());
        let rate =
            |stream, edge| router.map_or(0.0, |it| (it.rate(stream, edge) * 10.0).round() / 10.0);
        let statuses = sequencer.source_status.lock().clone().into_iter().enumerate();
        let sources = statuses.map(|(stream, it)| SourceFlow {
            condition: it.condition,
            lag_records: it.lag_records,
            per_second: rate(stream, 0),
        });
        let pending_bytes = |index| {
            sequencer.dataflow.pending(index).iter().map(|it| it.end.saturating_sub(it.start)).sum()
        };
        let edges = plan.edges().enumerate().map(|(index, it)| {
            (rate(plan.states[it.to].streams[0], it.number), pending_bytes(index))
        });
        let working_on = *sequencer.dataflow.working_on.lock();
        Self {
            sources: sources.collect(),
            edges: edges.collect(),
            working_on,
            are_edges_full: router.is_some_and(|it| it.are_edges_full()),
            are_outboxes_full: router.is_some_and(|it| it.are_outboxes_full()),
        }
    }

    /// What the sources are doing or waiting for. Each that has a name is given it.
    pub fn condition(&self, plan: &Plan) -> Option<String> {
        let said = |(source, flow): (&std::sync::Arc<SourcePlan>, &SourceFlow)| {
            let condition = flow.condition.as_ref()?;
            Some(if source.name.is_empty() {
                condition.clone()
            } else {
                format!("{}: {condition}", source.name)
            })
        };
        plan.sources
            .iter()
            .zip(&self.sources)
            .filter_map(said)
            .reduce(|all, next| format!("{all}; {next}"))
    }
}

pub fn counts_in(tally: &Tally) -> EventCounts {
    let mut events = EventCounts::default();
    (events.received, events.accepted) = (tally.received, tally.accepted());
    (events.filtered, events.rejected) = (tally.filtered, tally.rejected);
    events
}

/// `None` for a job with one source of events and nothing more. `log_lag_ms` is how far the partitions are behind.
pub fn graph(
    plan: &Plan,
    ledger: &Ledger,
    flows: &Flows,
    sinks: &[SinkReport],
    log_lag_ms: u64,
) -> Option<Graph> {
    if matches!(plan.declared_sources(), [only] if only.lookups.is_empty() && only.table.is_none() && plan.stages.is_empty())
    {
        return None;
    }
    let mut graph = Graph::default();
    for (source, stream) in plan.declared_sources().iter().zip(&ledger.streams) {
        let (mut shown, flow) =
            (GraphSource::default(), flows.sources.get(source.stream).cloned().unwrap_or_default());
        shown.name = if source.name.is_empty() { "source".to_owned() } else { source.name.clone() };
        (shown.kind, shown.table, shown.events) =
            (source.source.kind().to_owned(), source.table.is_some(), counts_in(&stream.tally()));
        (shown.condition, shown.lag_records, shown.per_second) =
            (flow.condition, flow.lag_records, flow.per_second);
        shown.watermark = source
            .time
            .as_ref()
            .and(stream.watermarks.moment.known_watermark())
            .map(time::timestamp);
        let of_records = |from: &str, to: &str, kind| {
            edge(from, to, kind, (shown.events.received, shown.per_second), (0, log_lag_ms))
        };
        for lookup in &source.lookups {
            let from = lookup.job.as_ref().map_or_else(
                || lookup.state.text.clone(),
                |job| format!("{job}/{}", lookup.state.text),
            );
            graph.edges.push(of_records(&from, &shown.name, "lookup"));
        }
        let fed = plan
            .states
            .iter()
            .filter(|it| it.streams.contains(&source.stream) && !it.is_table() && !it.is_private);
        graph.edges.extend(fed.map(|state| of_records(&shown.name, &state.name, "events")));
        graph.sources.push(shown);
    }
    let (waited, busy_edge) =
        flows.working_on.map(|(since, edge)| (time::now() - since, edge)).unzip();
    for (index, it) in
        plan.edges().enumerate().filter(|(_, it)| plan.states[it.to].shadow_of.is_none())
    {
        let ([from, to], (per_second, pending_bytes)) = (
            [it.from, it.to].map(|it| &plan.states[it]),
            flows.edges.get(index).copied().unwrap_or_default(),
        );
        let count = ledger.streams[to.streams[0]]
            .marks
            .get(&SplitId::of_edge(it.number))
            .map_or(0, |it| it.tally.received);
        let lag_ms =
            waited.filter(|_| pending_bytes > 0 || busy_edge == Some(index)).unwrap_or(0).max(0)
                as u64;
        let (from, kind) = (
            if from.is_private { "source" } else { &from.name },
            if it.number == 0 { "rows" } else { "join" },
        );
        graph.edges.push(edge(from, &to.name, kind, (count, per_second), (pending_bytes, lag_ms)));
        if busy_edge == Some(index) && (flows.are_edges_full || waited >= Some(SLOW)) {
            graph.held_up_by = Some(to.name.clone());
        }
    }
    // Full outboxes stop the sources and every stage, whether changes wait or not, and wherever they do.
    if let Some(fullest) = sinks.iter().max_by_key(|it| it.pending_bytes)
        && flows.are_outboxes_full
    {
        graph.held_up_by = Some(fullest.state.clone());
    }
    Some(graph)
}

fn edge(
    from: &str,
    to: &str,
    kind: &str,
    (count, per_second): (u64, f64),
    (pending_bytes, lag_ms): (u64, u64),
) -> GraphEdge {
    let mut edge = GraphEdge::default();
    (edge.from, edge.to, edge.kind) = (from.to_owned(), to.to_owned(), kind.to_owned());
    (edge.count, edge.per_second, edge.pending_bytes, edge.lag_ms) =
        (count, per_second, pending_bytes, lag_ms);
    edge
}
