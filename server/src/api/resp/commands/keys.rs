//! The commands that ask about a key, whatever its value is. None but `MEMORY` reads that value.

use super::Context;
use crate::api::resp::fault::{Fault, Outcome};
use crate::api::resp::frame::is;
use crate::api::resp::keyspace::kind_of;
use crate::time::{self, Millis, SECOND};

#[derive(Clone, Copy)]
pub enum Question {
    Type,
    /// How long it has left, in this unit.
    TimeToLive(Millis),
    /// When it expires, in this unit since the epoch.
    ExpiryTime(Millis),
}

pub async fn answer(question: Question, context: Context<'_, '_>) -> Outcome {
    let Context { keyspace, arguments, reply, .. } = context;
    let key = arguments.at(0);
    let entry = keyspace.outline(key).await?;
    let (since, unit) = match question {
        Question::Type => {
            reply.status(entry.as_ref().map_or("none", kind_of));
            return Ok(());
        }
        Question::TimeToLive(unit) => (time::now(), unit),
        Question::ExpiryTime(unit) => (0, unit),
    };
    reply.integer(match (entry, keyspace.target(key)?.and_then(|target| target.plan().ttl)) {
        (None, _) => -2,
        (Some(_), None) => -1,
        (Some(entry), Some(ttl)) => ((entry.updated_at + ttl - since).max(0) + unit / 2) / unit,
    });
    Ok(())
}

/// A key is idle while it gets no event, since reads leave no trace.
pub async fn object(Context { keyspace, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    let subcommand = arguments.at(0);
    if !["encoding", "idletime", "refcount"].iter().any(|known| is(subcommand, known)) {
        return Err(Fault::unknown("subcommand", subcommand));
    }
    match keyspace.outline(arguments.at(1)).await? {
        None => reply.nil(),
        Some(entry) if is(subcommand, "encoding") => {
            reply.string(if kind_of(&entry) == "hash" { "hashtable" } else { "raw" })
        }
        Some(entry) if is(subcommand, "idletime") => {
            reply.integer((time::now() - entry.updated_at).max(0) / SECOND)
        }
        Some(_) => reply.integer(1),
    }
    Ok(())
}

/// The size of the key and of what `GET` gives. Most keys are on disk, and take no memory at all.
pub async fn memory(Context { keyspace, arguments, reply, .. }: Context<'_, '_>) -> Outcome {
    if !is(arguments.at(0), "usage") {
        return Err(Fault::unknown("subcommand", arguments.at(0)));
    }
    if arguments.len() != 2 && !(arguments.len() == 4 && is(arguments.at(2), "samples")) {
        return Err(Fault::syntax("MEMORY USAGE key [SAMPLES count]"));
    }
    let key = arguments.at(1);
    match keyspace.value(key, None).await? {
        Some(value) => reply.integer(key.len() + value.text().len()),
        None => reply.nil(),
    }
    Ok(())
}
