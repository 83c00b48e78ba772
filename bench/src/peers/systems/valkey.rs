//! A Valkey of the benchmark's own, and a client of the Redis protocol that costs next to nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::settings::{provided, scratch_dir};
use crate::usage::Usage;

/// A loopback address that was free a moment ago.
pub fn free_address() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

pub fn wait_for_port(address: &str) -> Result<()> {
    for _ in 0..1000 {
        if TcpStream::connect(address).is_ok() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("nothing has come to listen at {address}")
}

/// It syncs each write before it answers. Dropping it kills the process.
pub struct Valkey {
    pub address: String,
    child: Child,
    _directory: TempDir,
}

impl Valkey {
    pub fn start() -> Result<Self> {
        let (address, directory) = (free_address()?, scratch_dir()?);
        let (host, port) = address.split_once(':').context("an address has a port")?;
        let program = provided("REDIS_SERVER")?;
        ensure!(program.contains("valkey"), "{program} is not Valkey, which comes with micromamba");
        let mut command = Command::new(program);
        command.args(["--bind", host, "--port", port, "--save", "", "--dir"]).arg(directory.path());
        command.args(["--appendonly", "yes", "--appendfsync", "always"]);
        // A rewrite forks, which would stall its reads.
        command.args(["--auto-aof-rewrite-percentage", "0"]);
        let valkey =
            Self { child: command.stdout(Stdio::null()).spawn()?, address, _directory: directory };
        wait_for_port(&valkey.address).map(|()| valkey)
    }

    pub fn usage(&self) -> Result<Usage> {
        Usage::of(self.child.id())
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A connection on which every value is a count.
pub struct Resp {
    stream: BufReader<TcpStream>,
    commands: Vec<u8>,
    line: Vec<u8>,
}

impl Resp {
    pub fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self {
            stream: BufReader::with_capacity(64 << 10, stream),
            commands: Vec::new(),
            line: Vec::new(),
        })
    }

    /// A word as it is sent, so that it need be made only once.
    pub fn word(text: &str) -> Vec<u8> {
        format!("${}\r\n{text}\r\n", text.len()).into_bytes()
    }

    /// Queues a command. `arguments` are from [`Self::word`].
    pub fn queue<'w>(
        &mut self,
        name: &str,
        arguments: impl ExactSizeIterator<Item = &'w [u8]>,
    ) -> Result<()> {
        write!(self.commands, "*{}\r\n${}\r\n{name}\r\n", 1 + arguments.len(), name.len())?;
        arguments.for_each(|word| self.commands.extend_from_slice(word));
        Ok(())
    }

    pub fn send(&mut self) -> Result<()> {
        self.stream.get_mut().write_all(&self.commands)?;
        self.commands.clear();
        Ok(())
    }

    /// The next count among the answers, whether it is alone or in an array.
    pub fn count(&mut self) -> Result<u64> {
        loop {
            self.line.clear();
            self.stream.read_until(b'\n', &mut self.line)?;
            let digits = match self.line.trim_ascii_end() {
                [b'*' | b'$', b'0'..=b'9', ..] => continue,
                [b':', digits @ ..] | digits @ [b'0'..=b'9', ..] => digits,
                other => bail!("the answer is {:?}", String::from_utf8_lossy(other)),
            };
            return Ok(digits.iter().fold(0, |count, digit| count * 10 + u64::from(digit & 0xf)));
        }
    }
}
