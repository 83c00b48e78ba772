//! A service that a webhook can post to.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::Certificates;

/// It listens on loopback until it is dropped.
pub struct Hook {
    /// Where it listens.
    pub address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

struct Log {
    status: u16,
    calls: Vec<Call>,
}

/// A request that a [`Hook`] has answered.
#[derive(Debug, Clone)]
pub struct Call {
    /// Its first line and its headers.
    pub head: String,
    /// The items of its JSON array.
    pub messages: Vec<Value>,
    /// What it was answered with.
    pub status: u16,
}

impl Hook {
    /// Starts one that answers 200, and speaks TLS if it is given certificates.
    pub fn start(certificates: Option<&Certificates>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let log = Arc::new(Mutex::new(Log { status: 200, calls: Vec::new() }));
        let (address, shared) = (listener.local_addr().unwrap(), Arc::downgrade(&log));
        let tls = certificates.map(Certificates::for_server);
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| shared.strong_count() > 0) {
                let (log, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || accept(stream, tls, &log));
            }
        });
        Self { address, log }
    }

    /// Sets the status of its answers from now on.
    pub fn answer_with(&self, status: u16) {
        self.log.lock().status = status;
    }

    /// Every request so far.
    pub fn calls(&self) -> Vec<Call> {
        self.log.lock().calls.clone()
    }

    /// The messages of the requests that it answered with 200, less their positions.
    pub fn taken(&self) -> Vec<Value> {
        let taken = self.calls().into_iter().filter(|call| call.status == 200);
        let mut messages = Vec::from_iter(taken.flat_map(|call| call.messages));
        for message in &mut messages {
            message.as_object_mut().unwrap().shift_remove("position").expect("it has a position");
        }
        messages
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        // One more connection makes the listener see that the log is gone.
        self.log = Arc::new(Mutex::new(Log { status: 0, calls: Vec::new() }));
        let _ = TcpStream::connect(self.address);
    }
}

fn accept(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    log: &Weak<Mutex<Log>>,
) -> io::Result<()> {
    match tls {
        Some(config) => {
            serve(StreamOwned::new(ServerConnection::new(config).unwrap(), stream), log)
        }
        None => serve(stream, log),
    }
}

fn serve(stream: impl Read + Write, log: &Weak<Mutex<Log>>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if stream.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.expect("a post has a length").parse().unwrap()];
        stream.read_exact(&mut body)?;
        let Some(log) = log.upgrade() else { return Ok(()) };
        let status = {
            let Log { status, calls } = &mut *log.lock();
            calls.push(Call { head, messages: serde_json::from_slice(&body)?, status: *status });
            *status
        };
        let answer = format!("HTTP/1.1 {status} \r\nlocation: /moved\r\ncontent-length: 0\r\n\r\n");
        stream.get_mut().write_all(answer.as_bytes())?;
    }
}
