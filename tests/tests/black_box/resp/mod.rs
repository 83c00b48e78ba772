//! The Redis protocol. `scripts/services redis` provides the real server and clients.

mod browsers;
mod clients;
mod peers;
mod reads;
mod scans;
mod valkey;

use qstate_tests::{Connection, Launch, Server, json_lines, service};
use serde_json::json;

use crate::fixtures::minute;

const SHOP: &str = r#"name = "shop"
partitions = 2
time = { field = "time" }

[[state]]
name = "counts"
key = "item"
value = "count(*)"
ignore_case = true

[[state]]
name = "notes"
key = "item"
value = "last(note)"

[[state]]
name = "totals"
key = "item"
value = { sold = "count(*)", note = "last(note)", prices = "last_n(price, 2)" }

[[state]]
name = "minutes"
key = "item"
value = "sum(price)"
window = { type = "tumbling", size = "1m" }

[[state]]
name = "minuteTotals"
key = "item"
value = { sold = "count(*)", paid = "sum(price)" }
window = { type = "tumbling", size = "1m" }
"#;

/// Text that breaks a careless framing or quoting.
const NOTE: &str = "é \"hot\"\r\n+OK";

fn sales() -> String {
    json_lines([
        json!({"item": "tea", "time": minute(0), "price": 2, "note": "cold"}),
        json!({"item": "a:b", "time": minute(0), "price": 7}),
        json!({"item": "", "time": minute(0), "price": 1, "note": ""}),
        json!({"item": "tea", "time": minute(1), "price": 3}),
        json!({"item": "tea", "time": minute(1), "price": 5, "note": NOTE}),
    ])
}

/// A server with [`SHOP`] and its [`sales`].
fn shop(launch: Launch) -> Server {
    let server = launch.resp().job(SHOP).start();
    server.job("shop").post(sales());
    server
}

#[track_caller]
/// A command as clients send it.
fn command(arguments: &[impl AsRef<[u8]>]) -> Vec<u8> {
    redis::Cmd::new().arg(Vec::from_iter(arguments.iter().map(AsRef::as_ref))).get_packed_command()
}

/// The bytes of the answers to `input`, on a connection that may read.
#[track_caller]
fn exchange(connection: &mut Connection, input: impl AsRef<[u8]>) -> String {
    const END: &str = "$7\r\nthe-end\r\n";
    connection.write(&[input.as_ref(), b"ECHO the-end\r\n"].concat());
    connection.read_through(END).replace(END, "")
}

/// The same for an inline command, with a space for each line break.
#[track_caller]
fn ask(connection: &mut Connection, line: &str) -> String {
    exchange(connection, format!("{line}\r\n")).trim_end().replace("\r\n", " ")
}

/// A connection by the `redis` crate, to a server without tokens or TLS.
fn client(server: &Server) -> redis::Connection {
    redis::Client::open(format!("redis://{}", server.resp())).unwrap().get_connection().unwrap()
}
