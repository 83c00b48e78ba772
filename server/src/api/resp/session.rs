//! What a connection has said of itself, and the commands that clients send when they connect.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::fault::{Fault, Outcome};
use super::frame::{Arguments, is, number};
use super::reply::{Protocol, Reply};
use super::{REDIS_VERSION, Shared};
use crate::api::rights::{Grant, Login};
use crate::api::stream::Stream;
use crate::api::{Gate, Role};
use crate::node::Node;

const MAX_NAME_BYTES: usize = 1024;

pub struct Session {
    pub shared: Arc<Shared>,
    pub gate: Arc<Gate>,
    /// As its token sees it.
    pub node: Arc<Node>,
    pub role: Role,
    login: Arc<Login>,
    pub protocol: Protocol,
    pub local_address: SocketAddr,
    peer_address: SocketAddr,
    opened_at: Instant,
    id: usize,
    name: Option<String>,
    /// The name and the version of the client's library.
    library: [Option<String>; 2],
}

impl Session {
    pub fn new(shared: Arc<Shared>, stream: &Stream) -> std::io::Result<Self> {
        Ok(Self {
            local_address: stream.tcp().local_addr()?,
            peer_address: stream.tcp().peer_addr()?,
            id: shared.connections_opened.fetch_add(1, Relaxed) + 1,
            node: shared.node.clone(),
            login: stream.login.clone(),
            shared,
            gate: stream.gate.clone(),
            role: stream.gate.tokens.anonymous().role,
            protocol: Protocol::default(),
            opened_at: Instant::now(),
            name: None,
            library: [None, None],
        })
    }

    pub fn reset(&mut self) {
        self.act_as(&self.gate.tokens.anonymous());
        (self.protocol, self.name) = Default::default();
    }

    fn authenticate(&mut self, token: &[u8]) -> Outcome {
        let shown = self.gate.tokens.grant_of(token);
        // A wrong token does not leave the role of an earlier one.
        self.act_as(&shown.clone().unwrap_or_else(|_| self.gate.tokens.anonymous()));
        shown.map(drop).map_err(|error| Fault::new("WRONGPASS", &error))
    }

    fn act_as(&mut self, grant: &Arc<Grant>) {
        self.login.set(grant);
        (self.role, self.node) = (grant.role, self.node.seen_by(&grant.caller));
    }

    /// A line of `CLIENT LIST`. Some clients need every field of Redis's, so those that mean nothing
    /// here are as for an idle connection.
    fn describe(&self, subcommand: &str) -> String {
        let Self { id, peer_address, local_address, .. } = self;
        let [name, library, version] =
            [&self.name, &self.library[0], &self.library[1]].map(|it| it.as_deref().unwrap_or(""));
        let (age, protocol) = (self.opened_at.elapsed().as_secs(), self.protocol as u8);
        format!(
            "id={id} addr={peer_address} laddr={local_address} fd=-1 name={name} age={age} idle=0 \
             flags=N db=0 sub=0 psub=0 ssub=0 multi=-1 qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 \
             rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd=client|{subcommand} \
             user=default redir=-1 resp={protocol} lib-name={library} lib-ver={version}\n"
        )
    }
}

/// Text that cannot break a line of `CLIENT LIST`. `None` if it is empty.
fn word(text: &[u8]) -> Outcome<Option<String>> {
    if text.len() > MAX_NAME_BYTES || !text.iter().all(u8::is_ascii_graphic) {
        let rule = format!("a name is at most {MAX_NAME_BYTES} bytes of ASCII, with no spaces");
        return Err(Fault::bad("ERR", rule));
    }
    Ok((!text.is_empty()).then(|| String::from_utf8_lossy(text).into_owned()))
}

pub fn hello(session: &mut Session, mut arguments: Arguments, reply: &mut Reply) -> Outcome {
    let protocol = match arguments.next() {
        None => session.protocol,
        Some(b"2") => Protocol::Resp2,
        Some(b"3") => Protocol::Resp3,
        Some(_) => return Err(Fault::bad("NOPROTO", "the protocol version must be 2 or 3")),
    };
    let (mut token, mut name) = (None, None);
    while let Some(option) = arguments.next() {
        match arguments.len() {
            2.. if is(option, "auth") => token = arguments.nth(1),
            1.. if is(option, "setname") => name = arguments.next(),
            _ => return Err(Fault::syntax("HELLO [2 | 3 [AUTH user token] [SETNAME name]]")),
        }
    }
    token.map(|token| session.authenticate(token)).transpose()?;
    session.role.require(Role::Read)?;
    if let Some(name) = name {
        session.name = word(name)?;
    }
    (session.protocol, reply.protocol) = (protocol, protocol);

    reply.map(7);
    ["server", "qstate", "version", REDIS_VERSION, "proto"].iter().for_each(|it| reply.string(it));
    reply.integer(protocol as u8);
    reply.string("id");
    reply.integer(session.id);
    ["mode", "standalone", "role", "master", "modules"].iter().for_each(|it| reply.string(it));
    reply.array(0);
    Ok(())
}

/// A token says who the caller is, so any user name will do.
pub fn auth(session: &mut Session, arguments: Arguments, reply: &mut Reply) -> Outcome {
    if arguments.len() > 2 {
        return Err(Fault::syntax("AUTH [user] token"));
    }
    session.authenticate(arguments.at(arguments.len() - 1))?;
    reply.status("OK");
    Ok(())
}

pub fn client(session: &mut Session, mut arguments: Arguments, reply: &mut Reply) -> Outcome {
    let subcommand = arguments.next().unwrap_or_default();
    match (&*subcommand.to_ascii_lowercase(), arguments.len()) {
        (b"id", 0) => reply.integer(session.id),
        (b"getname", 0) => reply.string_or_nil(session.name.as_ref()),
        (b"setname", 1) => {
            session.name = word(arguments.at(0))?;
            reply.status("OK");
        }
        (b"setinfo", 2) => {
            let known = ["lib-name", "lib-ver"].iter().position(|it| is(arguments.at(0), it));
            let known =
                known.ok_or_else(|| Fault::syntax("CLIENT SETINFO LIB-NAME | LIB-VER text"));
            session.library[known?] = word(arguments.at(1))?;
            reply.status("OK");
        }
        (b"info", 0) => reply.text(&session.describe("info")),
        // A reader has no right to the addresses of others.
        (b"list", _) => reply.text(&session.describe("list")),
        // No client is evicted, and no read delays an expiry.
        (b"no-evict" | b"no-touch", 1) => reply.status("OK"),
        (b"id" | b"getname" | b"setname" | b"setinfo" | b"info" | b"no-evict" | b"no-touch", _) => {
            return Err(Fault::arity("client"));
        }
        _ => return Err(Fault::unknown("subcommand", subcommand)),
    }
    Ok(())
}

pub fn select(_: &mut Session, arguments: Arguments, reply: &mut Reply) -> Outcome {
    if number(arguments.at(0)) != Some(0) {
        return Err(Fault::bad("ERR", "there is only database 0"));
    }
    reply.status("OK");
    Ok(())
}

pub fn ok(_: &mut Session, _: Arguments, reply: &mut Reply) -> Outcome {
    reply.status("OK");
    Ok(())
}

pub fn ping(_: &mut Session, arguments: Arguments, reply: &mut Reply) -> Outcome {
    match arguments.len() {
        0 => reply.status("PONG"),
        1 => reply.string(arguments.at(0)),
        _ => return Err(Fault::arity("ping")),
    }
    Ok(())
}

pub fn echo(_: &mut Session, arguments: Arguments, reply: &mut Reply) -> Outcome {
    reply.string(arguments.at(0));
    Ok(())
}
