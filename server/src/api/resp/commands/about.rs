//! What the node tells clients of itself: `CONFIG GET`, `COMMAND` and the like.

use super::{Action, COMMANDS, Command, named};
use crate::api::Role;
use crate::api::resp::fault::{Fault, Outcome};
use crate::api::resp::frame::{Arguments, is};
use crate::api::resp::glob::Glob;
use crate::api::resp::reply::Reply;
use crate::api::resp::session::Session;
use crate::time;

pub fn time(_: &mut Session, _: Arguments, reply: &mut Reply) -> Outcome {
    let now = time::now();
    reply.strings([now / 1000, now % 1000 * 1000].iter().map(i64::to_string));
    Ok(())
}

/// A master with no replicas, as `INFO` has it.
pub fn role(_: &mut Session, _: Arguments, reply: &mut Reply) -> Outcome {
    reply.array(3);
    reply.string("master");
    reply.integer(0);
    reply.array(0);
    Ok(())
}

pub fn module(_: &mut Session, arguments: Arguments, reply: &mut Reply) -> Outcome {
    if !is(arguments.at(0), "list") {
        return Err(Fault::unknown("subcommand", arguments.at(0)));
    }
    reply.array(0);
    Ok(())
}

/// The log is off, as `CONFIG GET slowlog-*` says.
pub fn slow_log(_: &mut Session, arguments: Arguments, reply: &mut Reply) -> Outcome {
    match arguments.at(0) {
        subcommand if is(subcommand, "get") => reply.array(0),
        subcommand if is(subcommand, "len") => reply.integer(0),
        other => return Err(Fault::unknown("subcommand", other)),
    }
    Ok(())
}

pub fn config(session: &mut Session, mut arguments: Arguments, reply: &mut Reply) -> Outcome {
    let subcommand = arguments.next().unwrap_or_default();
    if !is(subcommand, "get") {
        return Err(Fault::unknown("subcommand", subcommand));
    }
    let idle_seconds = session.gate.bounds.idle_timeout.as_secs().max(1).to_string();
    let max_clients = session.gate.bounds.max_connections.to_string();
    let max_memory = session.node.settings().memory_bytes.to_string();
    // `valkey-benchmark` warns unless it is told of Redis's two kinds of files.
    let settings = [
        ("databases", "1"),
        ("timeout", &idle_seconds),
        ("save", ""),
        ("appendonly", "no"),
        ("maxclients", &max_clients),
        ("maxmemory", &max_memory),
        ("maxmemory-policy", "noeviction"),
        ("slowlog-log-slower-than", "-1"),
        ("slowlog-max-len", "0"),
    ];
    let mut is_wanted = settings.map(|_| false);
    for pattern in arguments {
        let glob = Glob::new(&pattern.to_ascii_lowercase())?;
        for ((name, _), is_wanted) in settings.iter().zip(&mut is_wanted) {
            *is_wanted |= glob.matches(name.as_bytes());
        }
    }
    let wanted = settings.into_iter().zip(is_wanted).filter_map(|(it, keep)| keep.then_some(it));
    reply.string_map(&Vec::from_iter(wanted));
    Ok(())
}

pub fn command(_: &mut Session, mut arguments: Arguments, reply: &mut Reply) -> Outcome {
    let subcommand = arguments.next().unwrap_or(b"info");
    let chosen: Vec<_> = match arguments.len() {
        0 => COMMANDS.iter().map(Some).collect(),
        _ => arguments.map(named).collect(),
    };
    match (&*subcommand.to_ascii_lowercase(), arguments.len()) {
        (b"count", 0) => reply.integer(COMMANDS.len()),
        (b"list", 0) => reply.strings(COMMANDS.iter().map(|command| command.name)),
        (b"count" | b"list", _) => return Err(Fault::arity("command")),
        (b"info", _) => {
            reply.array(chosen.len());
            for command in chosen {
                match command {
                    Some(command) => describe(command, reply),
                    None => reply.nil(),
                }
            }
        }
        (b"docs", _) => {
            reply.map(chosen.iter().flatten().count());
            chosen.into_iter().flatten().for_each(|command| document(command, reply));
        }
        _ => return Err(Fault::unknown("subcommand", subcommand)),
    }
    Ok(())
}

fn describe(command: &Command, reply: &mut Reply) {
    // The first argument that is a key, the last, and the step between them.
    let keys = match command.action {
        Action::Get
        | Action::Entry
        | Action::Key(_)
        | Action::Length
        | Action::Range
        | Action::Hash(_) => [1, 1, 1],
        Action::Object | Action::Memory => [2, 2, 1],
        Action::GetMany | Action::Exists => [1, -1, 1],
        Action::Scan | Action::Keys | Action::Size | Action::Info => [0, 0, 0],
        Action::Local(_) | Action::Control(_) => [0, 0, 0],
    };
    let flag = match command.action {
        _ if command.role == Role::Anyone => "no_auth",
        Action::Local(_) | Action::Control(_) => "fast",
        _ => "readonly",
    };
    reply.array(10);
    reply.string(command.name);
    reply.integer(command.arity);
    reply.array(1);
    reply.status(flag);
    keys.into_iter().for_each(|position: i8| reply.integer(position));
    // No access categories, tips, key specifications or subcommands.
    (0..4).for_each(|_| reply.array(0));
}

fn document(command: &Command, reply: &mut Reply) {
    let group = match command.action {
        Action::Get | Action::GetMany | Action::Entry | Action::Length | Action::Range => "string",
        Action::Hash(_) => "hash",
        Action::Exists | Action::Key(_) | Action::Object | Action::Scan | Action::Keys => "generic",
        Action::Memory | Action::Size | Action::Info => "server",
        Action::Local(_) | Action::Control(_) => "connection",
    };
    reply.string(command.name);
    reply.map(3);
    for part in ["summary", command.summary, "group", group, "arguments"] {
        reply.string(part);
    }
    reply.array(0);
}
