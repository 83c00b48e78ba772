//! `INFO`: the node as a standalone Redis would describe itself, in the figures that both have.

use std::sync::atomic::Ordering::Relaxed;

use super::{Context, scan};
use crate::api::resp::REDIS_VERSION;
use crate::api::resp::fault::Outcome;
use crate::api::resp::frame::is;
use crate::time::{self, DAY, SECOND};

pub async fn info(Context { session, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    let (node, stats) = (&session.node, session.gate.node_stats(&session.node));
    let uptime = time::now() - stats.started_at.as_millisecond();
    let server = vec![
        format!("redis_version:{REDIS_VERSION}"),
        "redis_mode:standalone".to_owned(),
        "server_name:qstate".to_owned(),
        format!("qstate_version:{}", stats.version),
        format!("tcp_port:{}", session.local_address.port()),
        format!("uptime_in_seconds:{}", uptime / SECOND),
        format!("uptime_in_days:{}", uptime / DAY),
    ];
    let clients = vec![
        format!("connected_clients:{}", stats.connections),
        format!("maxclients:{}", stats.max_connections),
    ];
    let mut memory = vec![format!("maxmemory:{}", stats.memory.budget_bytes)];
    if let Some(bytes) = stats.memory.resident_bytes {
        memory.extend([format!("used_memory:{bytes}"), format!("used_memory_rss:{bytes}")]);
    }
    // No answer of Redis has room for the `job_status` of the other protocols.
    let jobs = node.jobs().into_iter().filter_map(|job| {
        job.stopped_as().map(|status| format!("job_{}:status={status}", job.name))
    });
    let lines = |lines: &[&str]| Vec::from_iter(lines.iter().map(|line| (*line).to_owned()));
    let opened = session.shared.connections_opened.load(Relaxed);
    let mut sections = vec![
        ("Server", server),
        ("Clients", clients),
        ("Memory", memory),
        // Clients send nothing while this is 1, so one job's replay would hide all the others.
        ("Persistence", lines(&["loading:0"])),
        ("Stats", vec![format!("total_connections_received:{opened}")]),
        // Clients send reads to a master unless they are told otherwise.
        ("Replication", lines(&["role:master", "connected_slaves:0"])),
        ("Cluster", lines(&["cluster_enabled:0"])),
        ("Jobs", jobs.collect()),
    ];
    let is_named = |name| { arguments }.any(|given| is(given, name));
    let is_wanted = |name| {
        arguments.len() == 0 || [name, "all", "default", "everything"].into_iter().any(is_named)
    };
    sections.retain(|(name, _)| is_wanted(name));
    if is_wanted("keyspace") {
        // Many clients send a plain `INFO` when they connect, which must be quick and must not fail.
        let keys = match is_named("keyspace") {
            true => Some(scan::count_keys(session).await?),
            false => scan::estimate_keys(node).await,
        };
        // In Redis too, an `avg_ttl` of 0 is one that is not known.
        let line =
            |it: scan::KeyCount| format!("db0:keys={},expires={},avg_ttl=0", it.all, it.expiring);
        let line = keys.filter(|keys| keys.all > 0).map(line);
        sections.push(("Keyspace", Vec::from_iter(line)));
    }
    let section = |(name, lines): &(&str, Vec<String>)| {
        format!("# {name}\r\n{}", String::from_iter(lines.iter().flat_map(|line| [line, "\r\n"])))
    };
    reply.text(&Vec::from_iter(sections.iter().map(section)).join("\r\n"));
    Ok(())
}
