//! A Beava with its default settings, and a client of its binary protocol that costs next to nothing.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::valkey::{free_address, wait_for_port};
use crate::http::Connection;
use crate::settings::{provided, scratch_dir};
use crate::usage::Usage;

/// A frame's operation, and that its payload is JSON.
const PUSH: [u8; 3] = [0x00, 0x10, 0x01];

/// Dropping it kills the process.
pub struct Beava {
    http: String,
    pub tcp: String,
    child: Child,
    _directory: TempDir,
}

impl Beava {
    pub fn start() -> Result<Self> {
        let (http, tcp, directory) = (free_address()?, free_address()?, scratch_dir()?);
        let mut command = Command::new(provided("BEAVA")?);
        command
            .args(["--http-addr", &http, "--tcp-addr", &tcp, "--data-dir"])
            .arg(directory.path());
        command.env("BEAVA_ADMIN_ADDR", "127.0.0.1:0").stdout(Stdio::null()).stderr(Stdio::null());
        let beava = Self { child: command.spawn()?, http, tcp, _directory: directory };
        wait_for_port(&beava.http).and_then(|()| wait_for_port(&beava.tcp)).map(|()| beava)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let request = Connection::post(path, body.to_string().as_bytes());
        let answer: Value = serde_json::from_slice(Connection::open(&self.http)?.ask(&request)?)?;
        ensure!(answer.get("error").is_none(), "Beava answers {answer}");
        Ok(answer)
    }

    /// Appends the frame that pushes one event, which is all that a frame can hold.
    pub fn write_push(name: &str, event: &str, out: &mut Vec<u8>) {
        let payload = format!(r#"{{"event":"{name}","body":{event}}}"#);
        out.extend_from_slice(&((PUSH.len() + payload.len()) as u32).to_be_bytes());
        out.extend_from_slice(&PUSH);
        out.extend_from_slice(payload.as_bytes());
    }

    /// Sends each batch of so many frames as a pipeline, and waits for its answers.
    pub fn push<'b>(&self, batches: impl Iterator<Item = &'b (Vec<u8>, usize)>) -> Result<()> {
        let (mut stream, mut answer) = (BufReader::new(TcpStream::connect(&self.tcp)?), Vec::new());
        stream.get_ref().set_nodelay(true)?;
        for (frames, count) in batches {
            stream.get_mut().write_all(frames)?;
            for _ in 0..*count {
                let mut length = [0; 4];
                stream.read_exact(&mut length)?;
                answer.resize(u32::from_be_bytes(length) as usize, 0);
                stream.read_exact(&mut answer)?;
                ensure!(answer.starts_with(&PUSH), "Beava answers {}", answer.escape_ascii());
            }
        }
        Ok(())
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.child.id())
    }
}

impl Drop for Beava {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
