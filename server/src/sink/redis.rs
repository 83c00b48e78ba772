//! The `redis` sink. A key becomes `JOB:STATE:KEY`: a string, or for a windowed state a hash with a
//! field for each window's start. Text is stored bare, and any other value as JSON.
//!
//! Commands on a connection that was given up, or from a partition's last owner, can reach Redis
//! after newer ones. So every write is a transaction that `WATCH`es its keys, and is sent only once
//! Redis has confirmed the watch. If a newer write gets there first, Redis discards the older one.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{Client, Cmd, Connection, RedisError, ServerError, Value};

use super::health::TIMED_OUT;
use super::{Message, Origin, Sink, SinkError, Step, Update};
use crate::access::Access;
use crate::job::Destination;
use crate::text::{bare_json, excerpt, printable};
use crate::time;

/// How long Redis may take over one reply, before the connection is given up.
const WAIT: Duration = Duration::from_secs(5);
/// Redis serves no one else during a transaction, and some versions watch n keys in n² steps.
const TRANSACTION_COMMANDS: usize = 500;

pub struct Redis {
    url: String,
    prefix: String,
    access: Option<Access>,
    connection: Option<Connection>,
}

/// An error of the client, of the server, or of a [`Step`].
type Failure = Box<dyn std::error::Error>;

/// A command, and the Redis key that it changes.
type Write = (String, Cmd);

impl Redis {
    pub fn new(url: String, origin: Origin) -> Self {
        let prefix = format!("{}:{}:", origin.job, origin.state);
        Self { url, prefix, access: origin.access, connection: None }
    }

    fn connect(&self) -> Result<Connection, Failure> {
        if let Some(access) = &self.access {
            Destination::Redis(self.url.clone()).check_access(access)?;
        }
        let connection = Client::open(self.url.as_str())?.get_connection_with_timeout(WAIT)?;
        connection.set_read_timeout(Some(WAIT))?;
        connection.set_write_timeout(Some(WAIT))?;
        Ok(connection)
    }

    /// After any failure the connection is dropped, since replies may still be on their way.
    fn with_connection(
        &mut self,
        work: impl FnOnce(&Self, &mut Connection) -> Result<(), Failure>,
    ) -> Result<(), SinkError> {
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let done = connection.and_then(|mut it| work(self, &mut it).map(|()| it));
        self.connection = Some(done.map_err(|failure| SinkError::new(self.describe(&failure)))?);
        Ok(())
    }

    fn describe(&self, failure: &Failure) -> String {
        if failure.downcast_ref().is_some_and(RedisError::is_timeout) {
            return TIMED_OUT.to_owned();
        }
        // A server that does not know a command repeats its arguments, even those of a login.
        let client = Client::open(self.url.as_str()).ok();
        let password =
            client.as_ref().and_then(|it| it.get_connection_info().redis_settings().password());
        let text = failure.to_string();
        let hidden = password.map(|password| text.replace(password, "[hidden]"));
        printable(&excerpt(&hidden.unwrap_or(text), 300))
    }

    fn write_for(&self, message: &Message) -> Write {
        let key = format!("{}{}", self.prefix, message.key);
        let start = message.window.map(|(start, _)| time::timestamp(start).to_string());
        let value = match &message.update {
            Update::Value(json) => Some(bare_json(json)),
            Update::Removed(_) | Update::Reset { .. } | Update::Cleared => None,
        };
        let mut command = redis::cmd(match (&value, &start) {
            (Some(_), None) => "SET",
            (Some(_), Some(_)) => "HSET",
            (None, None) => "DEL",
            (None, Some(_)) => "HDEL",
        });
        command.arg(&key).arg(start).arg(value.as_deref());
        (key, command)
    }
}

impl Sink for Redis {
    fn send(&mut self, messages: &[Message], step: Step) -> Result<(), SinkError> {
        self.with_connection(|sink, connection| {
            messages.chunks(TRANSACTION_COMMANDS).try_for_each(|messages| {
                let writes = messages.iter().map(|message| sink.write_for(message));
                write(connection, writes.collect(), step)
            })
        })
    }

    fn clear(&mut self, is_cleared: &dyn Fn(&str) -> bool, step: Step) -> Result<(), SinkError> {
        self.with_connection(|sink, connection| {
            // The names of jobs and states have nothing that is special in a pattern.
            let (pattern, mut cursor) = (format!("{}*", sink.prefix), 0_u64);
            loop {
                step()?;
                let mut scan = redis::cmd("SCAN");
                scan.arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(TRANSACTION_COMMANDS);
                let (next, found): (u64, Vec<Vec<u8>>) = scan.query(connection)?;
                let keys = found.into_iter().filter_map(|key| String::from_utf8(key).ok());
                let keys = keys.filter(|it| it.strip_prefix(&sink.prefix).is_some_and(is_cleared));
                write(connection, keys.map(deletion).collect(), step)?;
                if next == 0 {
                    return Ok(());
                }
                cursor = next;
            }
        })
    }
}

fn deletion(key: String) -> Write {
    let mut command = redis::cmd("DEL");
    command.arg(&key);
    (key, command)
}

/// A key of the wrong type is left from an earlier state of the same name, and is replaced.
fn write(connection: &mut Connection, writes: Vec<Write>, step: Step) -> Result<(), Failure> {
    if writes.is_empty() {
        return Ok(());
    }
    let mut refusals = transact(connection, &writes, step)?;
    let of_wrong_type = refusals.iter().filter(|(_, error)| error.code() == "WRONGTYPE");
    let replaced: BTreeSet<_> = of_wrong_type.map(|(key, _)| key.clone()).collect();
    if !replaced.is_empty() {
        let writes: Vec<_> = replaced.into_iter().map(deletion).chain(writes).collect();
        refusals = transact(connection, &writes, step)?;
    }
    refusals.into_iter().next().map_or(Ok(()), |(_, error)| Err(error.into()))
}

/// Runs `writes` as one transaction, and returns the errors of those that failed, with their keys.
fn transact(
    connection: &mut Connection,
    writes: &[Write],
    step: Step,
) -> Result<Vec<(String, ServerError)>, Failure> {
    let keys = || writes.iter().map(|(key, _)| key);
    redis::cmd("WATCH").arg(Vec::from_iter(keys())).exec(connection)?;
    step()?;

    let mut packed = redis::cmd("MULTI").get_packed_command();
    writes.iter().for_each(|(_, command)| packed.extend(command.get_packed_command()));
    packed.extend(redis::cmd("EXEC").get_packed_command());
    connection.send_packed_command(&packed)?;
    // The crate's pipelines read on after a timeout, and so wait that long for every reply.
    let mut reply = Value::Nil;
    for _ in 0..writes.len() + 2 {
        reply = match connection.recv_response()? {
            Value::ServerError(error) => return Err(error.into()),
            reply => reply,
        };
    }
    let Value::Array(results) = reply else {
        return Err("another client is writing the same keys".into());
    };
    let refusals = keys().zip(results).filter_map(|(key, result)| match result {
        Value::ServerError(error) => Some((key.clone(), error)),
        _ => None,
    });
    Ok(refusals.collect())
}
