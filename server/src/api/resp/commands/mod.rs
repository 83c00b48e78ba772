//! Every command, and the role that it needs.

pub mod about;
pub mod entry;
pub mod hashes;
pub mod info;
pub mod keys;
pub mod scan;
pub mod strings;

use super::fault::{Fault, Outcome};
use super::frame::{Arguments, is};
use super::keyspace::Keyspace;
use super::reply::Reply;
use super::session::{self, Session};
use crate::api::Role::{self, Anyone, Read};
use crate::api::timings::Kind;
use crate::time::SECOND;
use Action::Local;
use hashes::Hash;
use keys::Question::{self, ExpiryTime, TimeToLive};

pub struct Command {
    pub name: &'static str,
    pub role: Role,
    /// How many arguments it has with its name, or if negative how many at least.
    pub arity: isize,
    pub action: Action,
    pub summary: &'static str,
}

/// What a command that reads state is given, and where it answers.
pub struct Context<'a, 'o> {
    pub session: &'a Session,
    pub keyspace: &'a mut Keyspace,
    /// Those after the command's name.
    pub arguments: Arguments<'a>,
    pub reply: &'a mut Reply<'o>,
}

#[derive(Clone, Copy)]
pub enum Action {
    Get,
    GetMany,
    Entry,
    Exists,
    Key(Question),
    Object,
    Memory,
    Length,
    Range,
    Hash(Hash),
    Scan,
    Keys,
    Size,
    Info,
    /// It reads no state, and never waits.
    Local(fn(&mut Session, Arguments, &mut Reply) -> Outcome),
    /// It is not queued by `MULTI`.
    Control(Control),
}

impl Action {
    /// What it is timed as.
    pub fn kind(self) -> Kind {
        match self {
            Self::Get | Self::Entry | Self::Length | Self::Range | Self::Hash(_) => Kind::Get,
            Self::Exists | Self::Key(_) | Self::Object | Self::Memory => Kind::Get,
            Self::GetMany => Kind::MultiGet,
            Self::Scan | Self::Keys | Self::Size => Kind::Scan,
            Self::Info | Self::Local(_) | Self::Control(_) => Kind::Other,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Control {
    Multi,
    Exec,
    Discard,
    Reset,
    Quit,
}

const fn command(
    name: &'static str,
    role: Role,
    arity: isize,
    action: Action,
    summary: &'static str,
) -> Command {
    Command { name, role, arity, action, summary }
}

/// The most used come first, since it is searched in order.
pub static COMMANDS: &[Command] = &[
    command("get", Read, 2, Action::Get, "A key's value"),
    command("mget", Read, -2, Action::GetMany, "Several keys' values"),
    command(
        "entry",
        Read,
        -2,
        Action::Entry,
        "A key's entry as JSON, read with any window parameters",
    ),
    command("hget", Read, 3, Action::Hash(Hash::Get), "A field, or a window by its start"),
    command("hmget", Read, -3, Action::Hash(Hash::GetMany), "Several fields or windows"),
    command("hgetall", Read, 2, Action::Hash(Hash::GetAll), "All fields, with their values"),
    command("hkeys", Read, 2, Action::Hash(Hash::Keys), "All fields"),
    command("hvals", Read, 2, Action::Hash(Hash::Values), "The values of all fields"),
    command("hlen", Read, 2, Action::Hash(Hash::Length), "How many fields there are"),
    command("hexists", Read, 3, Action::Hash(Hash::Exists), "Whether a field or window exists"),
    command("hscan", Read, -3, Action::Hash(Hash::Scan), "A page of fields"),
    command("hstrlen", Read, 3, Action::Hash(Hash::FieldLength), "The length of a field's value"),
    command("windows", Read, 2, Action::Hash(Hash::Windows), "All windows, by their starts"),
    command("exists", Read, -2, Action::Exists, "How many of these keys exist"),
    command("type", Read, 2, Action::Key(Question::Type), "Whether a key is a string or a hash"),
    command("ttl", Read, 2, Action::Key(TimeToLive(SECOND)), "The seconds until a key expires"),
    command("pttl", Read, 2, Action::Key(TimeToLive(1)), "The same in milliseconds"),
    command("expiretime", Read, 2, Action::Key(ExpiryTime(SECOND)), "When a key expires"),
    command("pexpiretime", Read, 2, Action::Key(ExpiryTime(1)), "The same in milliseconds"),
    command("touch", Read, -2, Action::Exists, "As EXISTS, since no read delays an expiry"),
    command("object", Read, 3, Action::Object, "A key's encoding, or how long it has been idle"),
    command("memory", Read, -2, Action::Memory, "The size of a key and its value"),
    command("getrange", Read, 4, Action::Range, "Some bytes of a key's value"),
    command("substr", Read, 4, Action::Range, "As GETRANGE"),
    command("dbsize", Read, 1, Action::Size, "How many keys there are"),
    command("strlen", Read, 2, Action::Length, "The length of a key's value"),
    command("scan", Read, -2, Action::Scan, "A page of keys"),
    command("keys", Read, 2, Action::Keys, "All the keys that match a pattern"),
    command("ping", Read, -1, Local(session::ping), "Checks the connection"),
    command("echo", Read, 2, Local(session::echo), "Sends its argument back"),
    command("hello", Anyone, -1, Local(session::hello), "Chooses RESP2 or RESP3"),
    command("auth", Anyone, -2, Local(session::auth), "Shows a token"),
    command("client", Read, -2, Local(session::client), "Names or describes the connection"),
    command("readonly", Read, 1, Local(session::ok), "Does nothing: all commands only read"),
    command("readwrite", Read, 1, Local(session::ok), "Does nothing"),
    command("select", Read, 2, Local(session::select), "Chooses database 0"),
    command("command", Read, -1, Local(about::command), "Describes the commands"),
    command("config", Read, -3, Local(about::config), "Redis settings that apply"),
    command("info", Read, -1, Action::Info, "Describes the node"),
    command("time", Read, 1, Local(about::time), "The node's clock"),
    command("role", Read, 1, Local(about::role), "Says that the node is a master"),
    command("module", Read, -2, Local(about::module), "Lists no modules"),
    command("slowlog", Read, -2, Local(about::slow_log), "Lists no slow commands"),
    command("multi", Read, 1, Action::Control(Control::Multi), "Begins to queue commands"),
    command("exec", Read, 1, Action::Control(Control::Exec), "Runs the queued commands"),
    command("discard", Read, 1, Action::Control(Control::Discard), "Drops the queued commands"),
    command("reset", Anyone, 1, Action::Control(Control::Reset), "Makes the connection as new"),
    command("quit", Anyone, -1, Action::Control(Control::Quit), "Closes the connection"),
];

/// Those of Redis's commands that change keys, which get a better answer than "unknown".
const WRITES: &str = "append bitfield bitop blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax \
    bzpopmin copy decr decrby del expire expireat flushall flushdb geoadd getdel getex getset hdel \
    hexpire hgetdel hgetex hincrby hincrbyfloat hmset hset hsetex hsetnx incr incrby incrbyfloat \
    linsert lmove lmpop lpop lpush lpushx lrem lset ltrim migrate move mset msetnx persist pexpire \
    pexpireat pfadd pfmerge psetex rename renamenx restore rpop rpoplpush rpush rpushx sadd \
    sdiffstore set setbit setex setnx setrange sinterstore smove spop srem sunionstore swapdb \
    unlink xack xadd xdel xgroup xtrim zadd zdiffstore zincrby zinterstore zmpop zpopmax zpopmin \
    zrangestore zrem zremrangebylex zremrangebyrank zremrangebyscore zunionstore";

pub fn named(name: &[u8]) -> Option<&'static Command> {
    COMMANDS.iter().find(|command| is(name, command.name))
}

/// The command `name`, if a caller of this role may run it with so many further arguments.
pub fn admit(name: &[u8], arguments: usize, role: Role) -> Outcome<&'static Command> {
    let command = named(name);
    role.require(command.map_or(Read, |command| command.role))?;
    let Some(command) = command else {
        if !WRITES.split(' ').any(|write| is(name, write)) {
            return Err(Fault::unknown("command", name));
        }
        let message = "state changes only through events; post them to /v1/jobs/JOB/events over \
                       HTTP, or send them with `qstate ingest`";
        return Err(Fault::bad("READONLY", message));
    };
    let (given, wanted) = (arguments + 1, command.arity.unsigned_abs());
    let fits = given == wanted || (command.arity < 0 && given > wanted);
    if fits { Ok(command) } else { Err(Fault::arity(command.name)) }
}
