//! A job's sources and edges, for `qstate status`.

use qstate_client::{Graph, GraphEdge, GraphSource};

use crate::table::Align::{Left, Right};
use crate::table::Table;

pub fn show(graph: &Graph) -> String {
    let mut sources = Table::new([
        ("SOURCE", Left),
        ("TYPE", Left),
        ("RECEIVED", Right),
        ("REJECTED", Right),
        ("PER SECOND", Right),
        ("CONDITION", Left),
    ]);
    for GraphSource { name, kind, table, condition, events, per_second, .. } in &graph.sources {
        let kind = if *table { format!("{kind} table") } else { kind.clone() };
        sources.row([
            name,
            &kind,
            &events.received,
            &events.rejected,
            &per_second.round(),
            &condition.as_deref().unwrap_or("ok"),
        ]);
    }
    let mut edges = Table::new([
        ("FROM", Left),
        ("TO", Left),
        ("BY", Left),
        ("CARRIED", Right),
        ("PER SECOND", Right),
        ("PENDING BYTES", Right),
        ("LAG MS", Right),
    ]);
    for GraphEdge { from, to, kind, count, per_second, pending_bytes, lag_ms, .. } in &graph.edges {
        edges.row([from, to, kind, count, &per_second.round(), pending_bytes, lag_ms]);
    }
    let held_up = graph
        .held_up_by
        .as_ref()
        .map(|state| format!("\n\nThe stage of '{state}' is holding the job up."));
    format!("{sources}\n\n{edges}{}", held_up.unwrap_or_default())
}
