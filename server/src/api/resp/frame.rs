//! Finds commands in a connection's input. A command comes in one of two forms:
//!
//! ```text
//! *2\r\n$3\r\nGET\r\n$5\r\na:b:c\r\n     an array of strings, each with its length
//! GET "a:b:c"\r\n                        inline: a line of words, as a person types it
//! ```
//!
//! Nothing is allocated for a length that a peer announces, and the work is linear in a command's
//! size, however it is cut into reads.

use std::ops::Range;

use qstate_proto::ApiError;

use crate::error::{bad_request, too_large};
use crate::units::Size;

const MAX_INLINE_BYTES: usize = 16 << 10;
/// Of a line such as `$5\r\n`.
const MAX_HEADER_BYTES: usize = 24;
/// After a longer command, the parser gives its memory back.
const USUAL_ARGUMENTS: usize = 256;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: usize,
    pub max_arguments: usize,
}

/// A whole command, at the front of the input.
pub struct Frame<'a> {
    pub bytes: &'a [u8],
    /// With the command's name first. A blank line has none.
    pub arguments: Arguments<'a>,
}

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    bytes: &'a [u8],
    ranges: &'a [Range<usize>],
}

impl<'a> Arguments<'a> {
    /// For an argument that the command's arity promises.
    pub fn at(&self, index: usize) -> &'a [u8] {
        &self.bytes[self.ranges[index].clone()]
    }
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.ranges.split_off_first().map(|range| &self.bytes[range.clone()])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.ranges.len(), Some(self.ranges.len()))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

#[derive(Default)]
pub struct Parser {
    /// How much of the command at the front of the input is understood.
    parsed_bytes: usize,
    /// How many arguments that command has.
    count: usize,
    ranges: Vec<Range<usize>>,
    /// The words of an inline command, without their quotes and escapes.
    words: Vec<u8>,
}

impl Parser {
    /// The command at the front of `input`, once it is whole. Until then `input` may only grow, and
    /// then the caller must take the frame's bytes out of it.
    pub fn parse<'a>(
        &'a mut self,
        input: &'a [u8],
        limits: Limits,
    ) -> Result<Option<Frame<'a>>, ApiError> {
        if self.parsed_bytes == 0 {
            self.ranges.clear();
            self.ranges.shrink_to(USUAL_ARGUMENTS);
        }
        let is_array = input.first() == Some(&b'*');
        if !(if is_array { self.array(input, limits)? } else { self.inline(input, limits)? }) {
            return Ok(None);
        }
        let bytes = &input[..std::mem::take(&mut self.parsed_bytes)];
        let source = if is_array { bytes } else { &self.words };
        Ok(Some(Frame { bytes, arguments: Arguments { bytes: source, ranges: &self.ranges } }))
    }

    /// The key of the `GET` at the front of `input`, and what follows it. `None` for anything else,
    /// and also while [`Self::parse`] is halfway through a command.
    pub fn peek_get<'a>(&self, input: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        const START: &[u8] = b"*2\r\n$3\r\nGET\r\n";
        let (start, rest) =
            input.split_at_checked(START.len()).filter(|_| self.parsed_bytes == 0)?;
        (start == START || start.eq_ignore_ascii_case(START)).then_some(())?;
        let (length, header_bytes) = header(rest, b'$').ok()??;
        let (key, rest) = rest[header_bytes..].split_at_checked(length)?;
        Some((key, rest.strip_prefix(b"\r\n")?))
    }

    fn array(&mut self, input: &[u8], limits: Limits) -> Result<bool, ApiError> {
        if self.parsed_bytes == 0 {
            let Some((count, header_bytes)) = header(input, b'*')? else { return Ok(false) };
            if count > limits.max_arguments {
                let message = format!("a command has at most {} arguments", limits.max_arguments);
                return Err(too_large(message));
            }
            (self.count, self.parsed_bytes) = (count, header_bytes);
        }
        while self.ranges.len() < self.count {
            let Some((length, header_bytes)) = header(&input[self.parsed_bytes..], b'$')? else {
                return Ok(false);
            };
            let start = self.parsed_bytes + header_bytes;
            let end = start.saturating_add(length);
            if end.saturating_add(2) > limits.max_bytes {
                return Err(too_long("a command (--max-request)", limits.max_bytes));
            }
            match input.get(end..end + 2) {
                None => return Ok(false),
                Some(b"\r\n") => self.ranges.push(start..end),
                Some(_) => return Err(malformed("an argument does not end where its length says")),
            }
            self.parsed_bytes = end + 2;
        }
        Ok(true)
    }

    fn inline(&mut self, input: &[u8], limits: Limits) -> Result<bool, ApiError> {
        let is_text = |byte: &&u8| !byte.is_ascii_control() || matches!(byte, b'\t' | b'\r');
        self.parsed_bytes += input[self.parsed_bytes..].iter().take_while(is_text).count();
        let max_bytes = MAX_INLINE_BYTES.min(limits.max_bytes);
        match input.get(self.parsed_bytes) {
            _ if self.parsed_bytes >= max_bytes => {
                return Err(too_long("an inline command", max_bytes));
            }
            None => return Ok(false),
            Some(b'\n') => self.parsed_bytes += 1,
            Some(_) => return Err(malformed("this is not the Redis protocol")),
        }
        let mut line = input[..self.parsed_bytes].trim_ascii();
        if is_http(line) {
            return Err(malformed("this port speaks the Redis protocol, and not HTTP"));
        }
        self.words.clear();
        while !line.is_empty() {
            let start = self.words.len();
            let rest = word(line, &mut self.words).ok_or_else(|| malformed("unbalanced quotes"))?;
            self.ranges.push(start..self.words.len());
            line = rest.trim_ascii_start();
        }
        Ok(true)
    }
}

/// The number in a line such as `$5\r\n`, and the length of that line.
fn header(input: &[u8], marker: u8) -> Result<Option<(usize, usize)>, ApiError> {
    let mut number = 0usize;
    for (at, &byte) in input.iter().enumerate() {
        match byte {
            _ if at == 0 && byte == marker => {}
            b'0'..=b'9' if (1..MAX_HEADER_BYTES).contains(&at) => {
                number = number.saturating_mul(10).saturating_add(usize::from(byte - b'0'));
            }
            b'\r' if at > 1 && input.get(at + 1).is_none_or(|next| *next == b'\n') => {
                return Ok((at + 2 <= input.len()).then_some((number, at + 2)));
            }
            _ => return Err(malformed(&format!("expected '{}' and a length", marker as char))),
        }
    }
    Ok(None)
}

/// A web page can send a request to any port, and choose its body, which would be read as commands.
fn is_http(line: &[u8]) -> bool {
    let mut words = line.split(|byte| *byte == b' ');
    let [first, path, version] = [(); 3].map(|()| words.next().unwrap_or_default());
    first.eq_ignore_ascii_case(b"POST")
        || first.eq_ignore_ascii_case(b"Host:")
        || (path.starts_with(b"/") && version.starts_with(b"HTTP/"))
}

/// Appends the first word of `line` to `out`, and returns the rest of the line.
fn word<'a>(mut line: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    let mut quote = None;
    loop {
        let byte;
        (byte, line) = match (quote, line) {
            (None, [] | [b' ' | b'\t' | b'\r', ..]) => return Some(line),
            (None, [opening @ (b'"' | b'\''), rest @ ..]) => {
                (quote, line) = (Some(*opening), rest);
                continue;
            }
            (Some(_), []) => return None,
            (Some(quote), [closing, rest @ ..]) if *closing == quote => {
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(rest);
            }
            (Some(b'"'), [b'\\', escaped, rest @ ..]) => unescape(*escaped, rest),
            (Some(b'\''), [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        out.push(byte);
    }
}

fn unescape(escaped: u8, rest: &[u8]) -> (u8, &[u8]) {
    let digit = |at: usize| char::from(*rest.get(at)?).to_digit(16);
    match (escaped, digit(0), digit(1)) {
        (b'x', Some(high), Some(low)) => ((high * 16 + low) as u8, &rest[2..]),
        (b'n', ..) => (b'\n', rest),
        (b'r', ..) => (b'\r', rest),
        (b't', ..) => (b'\t', rest),
        (b'b', ..) => (0x08, rest),
        (b'a', ..) => (0x07, rest),
        _ => (escaped, rest),
    }
}

fn malformed(problem: &str) -> ApiError {
    bad_request(format!("protocol error: {problem}"))
}

fn too_long(what: &str, max_bytes: usize) -> ApiError {
    too_large(format!("{what} has at most {}", Size::of(max_bytes)))
}

/// Whether `argument` is `word`, in any case.
pub fn is(argument: &[u8], word: &str) -> bool {
    argument.eq_ignore_ascii_case(word.as_bytes())
}

pub fn number<T: std::str::FromStr>(argument: &[u8]) -> Option<T> {
    str::from_utf8(argument).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use qstate_proto::ErrorCode;

    use super::*;

    const LIMITS: Limits = Limits { max_bytes: 64, max_arguments: 4 };

    /// The commands in `input`, when it arrives `step` bytes at a time.
    fn commands(input: &[u8], step: usize) -> Result<Vec<Vec<Vec<u8>>>, ApiError> {
        let (mut parser, mut buffer, mut found) = (Parser::default(), Vec::new(), Vec::new());
        for piece in input.chunks(step) {
            buffer.extend(piece);
            while let Some(frame) = parser.parse(&buffer, LIMITS)? {
                found.push(frame.arguments.map(<[u8]>::to_vec).collect());
                let length = frame.bytes.len();
                buffer.drain(..length);
            }
        }
        Ok(found)
    }

    #[test]
    fn commands_are_the_same_however_they_are_cut() {
        let input = b"*2\r\n$3\r\nGET\r\n$4\r\n\r\n\0\xff\r\n*0\r\n\r\n*1\r\n$0\r\n\r\n\
                      \tget  a\"b c\\x41\\n\\\"\" 'd\\'\\n' \"\"\n*1\r\n$4\r\nPI";
        let expected: [&[&[u8]]; 5] =
            [&[b"GET", b"\r\n\0\xff"], &[], &[], &[b""], &[b"get", b"ab cA\n\"", b"d'\\n", b""]];
        for step in 1..=input.len() {
            assert_eq!(commands(input, step).unwrap(), expected, "{step}");
        }
    }

    #[test]
    fn a_length_past_its_limit_is_refused_before_the_rest_arrives() {
        let inputs: [&[u8]; 5] = [
            b"*5\r\n",
            b"*99999999999999999999999\r\n",
            b"*1\r\n$54\r\n",
            b"*1\r\n$18446744073709551615\r\n",
            &[b'a'; 64],
        ];
        for input in inputs {
            assert_eq!(commands(input, 1).unwrap_err().code, ErrorCode::TooLarge, "{input:?}");
        }
        assert_eq!(commands(b"*1\r\n$53\r\n", 1), Ok(vec![]));
    }

    #[test]
    fn what_is_not_the_protocol_is_refused() {
        let inputs: [&[u8]; 13] = [
            b"*-1\r\n",
            b"*\r\n",
            b"*1\n",
            b"*1\rx",
            b"*1\r\n:1\r\n",
            b"*1\r\n$1\r\nab\r\n",
            b"*0000000000000000000000000",
            b"\x16\x03\x01",
            b"GET \"a\n",
            b"GET 'a'b\n",
            b"post /\r\n",
            b"Host: localhost\r\n",
            b"GET / HTTP/1.1\r\n",
        ];
        for input in inputs {
            assert_eq!(commands(input, 1).unwrap_err().code, ErrorCode::BadRequest, "{input:?}");
        }
        assert!(commands(b"HGET log:versions:a HTTP/1.1\r\n", 1).is_ok());
    }

    #[test]
    fn any_input_has_one_outcome_however_it_is_cut() {
        let pieces = ["*", "$", "1", "2", "0", "\r\n", "\r", "\n", "a", " ", "\"", "'", "\\", "x"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let input: String = (0..12).map(|_| random.choice(pieces).unwrap()).collect();
            assert_eq!(commands(input.as_bytes(), 1), commands(input.as_bytes(), 64), "{input:?}");
        }
    }
}
