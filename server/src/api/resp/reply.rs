//! Writes the answer to one command, in RESP2 or RESP3.

use super::fault::{Fault, Outcome};
use crate::api::gate::SMALL_BYTES;
use crate::query;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

pub struct Reply<'a> {
    output: &'a mut Vec<u8>,
    /// The answers before this one end here.
    start: usize,
    pub protocol: Protocol,
}

impl<'a> Reply<'a> {
    pub fn new(output: &'a mut Vec<u8>, protocol: Protocol) -> Self {
        Self { start: output.len(), output, protocol }
    }

    /// Makes room at once for a large answer, which would be copied again and again as it grew.
    pub fn reserve(&mut self, bytes: usize) {
        self.output.reserve(bytes);
    }

    pub fn written_bytes(&self) -> usize {
        self.output.len() - self.start
    }

    /// For a command that can ask for one value many times.
    pub fn check_size(&self) -> Outcome {
        Ok(query::check_answer_size(self.written_bytes())?)
    }

    /// Takes the place of all that was written.
    pub fn fail(&mut self, fault: &Fault) {
        let was_large = self.written_bytes() > SMALL_BYTES;
        self.output.truncate(self.start);
        if was_large {
            // No room is set aside for it, and the peer may be slow to read.
            self.output.shrink_to_fit();
        }
        self.line(b'-', &fault.line);
    }

    pub fn status(&mut self, status: &'static str) {
        self.line(b'+', status);
    }

    pub fn integer(&mut self, number: impl itoa::Integer) {
        self.line(b':', itoa::Buffer::new().format(number));
    }

    pub fn string(&mut self, bytes: impl AsRef<[u8]>) {
        self.header(b'$', bytes.as_ref().len());
        self.output.extend_from_slice(bytes.as_ref());
        self.output.extend_from_slice(b"\r\n");
    }

    pub fn string_or_nil(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.string(bytes),
            None => self.nil(),
        }
    }

    /// Lines that a terminal should show as they are.
    pub fn text(&mut self, text: &str) {
        if self.protocol == Protocol::Resp2 {
            return self.string(text);
        }
        self.header(b'=', "txt:".len() + text.len());
        self.output.extend_from_slice(format!("txt:{text}\r\n").as_bytes());
    }

    pub fn nil(&mut self) {
        match self.protocol {
            Protocol::Resp2 => self.line(b'$', "-1"),
            Protocol::Resp3 => self.line(b'_', ""),
        }
    }

    /// Its elements must follow.
    pub fn array(&mut self, length: usize) {
        self.header(b'*', length);
    }

    /// Its keys and values must follow, in turns.
    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(2 * pairs),
            Protocol::Resp3 => self.header(b'%', pairs),
        }
    }

    pub fn strings(&mut self, strings: impl ExactSizeIterator<Item: AsRef<[u8]>>) {
        self.array(strings.len());
        strings.for_each(|string| self.string(string));
    }

    pub fn string_map<S: AsRef<[u8]>>(&mut self, pairs: &[(S, S)]) {
        self.map(pairs.len());
        for (name, value) in pairs {
            self.string(name);
            self.string(value);
        }
    }

    fn header(&mut self, marker: u8, length: usize) {
        self.line(marker, itoa::Buffer::new().format(length));
    }

    fn line(&mut self, marker: u8, text: &str) {
        self.output.push(marker);
        self.output.extend_from_slice(text.as_bytes());
        self.output.extend_from_slice(b"\r\n");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(protocol: Protocol, write: impl Fn(&mut Reply)) -> String {
        let mut output = b"+OK\r\n".to_vec();
        write(&mut Reply::new(&mut output, protocol));
        String::from_utf8(output).unwrap().strip_prefix("+OK\r\n").unwrap().to_owned()
    }

    #[test]
    fn the_protocols_differ_in_nil_maps_and_text() {
        let write = |reply: &mut Reply| {
            reply.map(2);
            reply.string("é\r\n");
            reply.nil();
            reply.integer(-1);
            reply.text("a");
        };
        let resp2 = "*4\r\n$4\r\né\r\n\r\n$-1\r\n:-1\r\n$1\r\na\r\n";
        assert_eq!(written(Protocol::Resp2, write), resp2);
        let resp3 = "%2\r\n$4\r\né\r\n\r\n_\r\n:-1\r\n=5\r\ntxt:a\r\n";
        assert_eq!(written(Protocol::Resp3, write), resp3);
    }

    #[test]
    fn an_error_is_one_line_and_replaces_half_an_answer() {
        let write = |reply: &mut Reply| {
            reply.array(2);
            reply.fail(&Fault::bad("ERR", "a\r\n+OK"));
        };
        assert_eq!(written(Protocol::Resp2, write), "-ERR bad_request: a\\r\\n+OK\r\n");
    }
}
