//! One pass over a JSON object, which checks all of it and finds the values that a job uses.
//!
//! It accepts only valid JSON, but not all of it, and never says what is wrong. Whatever it gives up
//! on goes to `serde_json`, which has the last word and the error messages.
//!
//! Most of a record is strings that nobody reads. So the bytes that can end a string are found 64 at a
//! time, with the widest vector instructions that the processor has, and a string is passed over by
//! counting bits. The SIMD parsers on crates.io build a tree or a tape of the whole record instead.

use std::hint::black_box;

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

/// Values that are nested deeper are given up on, which bounds the recursion.
const MAX_DEPTH: usize = 32;
const BLOCK_BYTES: usize = 64;

/// Which parts of a value are wanted.
pub trait Wanted {
    fn member(&self, name: &[u8]) -> Option<&Self>;
    fn item(&self, index: usize) -> Option<&Self>;
}

/// A wanted value, as it is written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Found<'a> {
    /// What is between the quotes of a string that has no escapes.
    Text(&'a str),
    Json(&'a str),
}

/// Shows `visit` each wanted value, and succeeds if `object` is one valid object that is nested no deeper
/// than `max_depth`.
#[inline]
pub fn scan<'a, W: Wanted>(
    object: &'a str,
    max_depth: usize,
    wanted: &W,
    visit: impl FnMut(&W, Found<'a>) -> Option<()>,
) -> Option<()> {
    scan_with(Level::new(), object, max_depth, wanted, visit)
}

#[inline]
fn scan_with<'a, W: Wanted>(
    level: Level,
    object: &'a str,
    max_depth: usize,
    wanted: &W,
    mut visit: impl FnMut(&W, Found<'a>) -> Option<()>,
) -> Option<()> {
    let depth = max_depth.min(MAX_DEPTH);
    object.starts_with('{').then_some(())?;
    let end =
        dispatch!(level, simd => container(simd, object, 0, depth, Some(wanted), &mut visit))?;
    object.as_bytes()[end..].iter().all(|byte| is_space(*byte)).then_some(())
}

/// Passes the object or array that starts at `start`, and returns where it ends.
#[inline(always)]
fn container<'a, S: Simd, W: Wanted>(
    simd: S,
    json: &'a str,
    start: usize,
    depth: usize,
    wanted: Option<&W>,
    visit: &mut impl FnMut(&W, Found<'a>) -> Option<()>,
) -> Option<usize> {
    let (bytes, depth) = (json.as_bytes(), depth.checked_sub(1)?);
    let mut scanner = Scanner { simd, bytes, at: start + 1, block: 0, stops: 0 };
    let close = if bytes[start] == b'{' { b'}' } else { b']' };
    if scanner.peek()? == close {
        return Some(scanner.at + 1);
    }
    for index in 0.. {
        let part = if close == b'}' {
            let name = scanner.name()?;
            wanted.and_then(|it| it.member(name))
        } else {
            wanted.and_then(|it| it.item(index))
        };
        let (first, start, mut is_text) = (scanner.peek()?, scanner.at, false);
        match first {
            b'"' => is_text = scanner.string()?,
            b'-' | b'0'..=b'9' => scanner.number()?,
            b'{' | b'[' => {
                scanner.at = simd.vectorize(
                    #[inline(always)]
                    || container(simd, json, start, depth, part, visit),
                )?
            }
            _ => scanner.word()?,
        }
        match part {
            Some(part) if is_text => {
                visit(part, Found::Text(json.get(start + 1..scanner.at - 1)?))?
            }
            Some(part) => visit(part, Found::Json(json.get(start..scanner.at)?))?,
            None => {}
        }
        if scanner.take(b',').is_none() {
            break;
        }
    }
    scanner.take(close).map(|()| scanner.at)
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

struct Scanner<'a, S> {
    simd: S,
    bytes: &'a [u8],
    at: usize,
    /// Where the block starts that `stops` is about.
    block: usize,
    /// A bit for each quote, backslash and control character in that block.
    stops: u64,
}

impl<'a, S: Simd> Scanner<'a, S> {
    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                byte if byte > b' ' || !is_space(byte) => return Some(byte),
                _ => self.at += 1,
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> Option<()> {
        if self.bytes.get(self.at) != Some(&byte) && self.peek()? != byte {
            return None;
        }
        self.at += 1;
        Some(())
    }

    /// Passes the very next byte, if it is one of `choices`.
    #[inline(always)]
    fn skip<const N: usize>(&mut self, choices: &[u8; N]) -> bool {
        let is_there =
            self.bytes.get(self.at).is_some_and(|byte| choices.iter().any(|it| it == byte));
        if is_there {
            self.at += 1;
        }
        is_there
    }

    /// A member's name, which must have no escapes, and its colon.
    #[inline(always)]
    fn name(&mut self) -> Option<&'a [u8]> {
        self.take(b'"')?;
        let start = self.at;
        (self.next_stop()? == b'"').then_some(())?;
        let name = &self.bytes[start..self.at - 1];
        self.take(b':').map(|()| name)
    }

    /// Passes a string, and says whether it is free of escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<bool> {
        let mut is_plain = true;
        self.at += 1;
        loop {
            match self.next_stop()? {
                b'"' => return Some(is_plain),
                b'\\' if self.skip(b"\"\\/bfnrt") => {}
                b'\\' if self.skip(b"u") => {
                    let digits = self.bytes.get(self.at..self.at + 4)?;
                    digits.iter().all(u8::is_ascii_hexdigit).then_some(())?;
                }
                _ => return None,
            }
            is_plain = false;
        }
    }

    /// Passes the next quote, backslash or control character.
    #[inline(always)]
    fn next_stop(&mut self) -> Option<u8> {
        let passed = self.at - self.block;
        let mut ahead = if passed < BLOCK_BYTES { self.stops >> passed } else { 0 };
        if ahead == 0 {
            while self.load_block() == 0 {
                self.at += BLOCK_BYTES;
            }
            ahead = self.stops;
        }
        self.at += ahead.trailing_zeros() as usize + 1;
        self.bytes.get(self.at - 1).copied()
    }

    /// Finds the stops in the block that starts here. The end of the input is one.
    #[inline(always)]
    fn load_block(&mut self) -> u64 {
        let rest = &self.bytes[self.at..];
        self.block = self.at;
        self.stops = if let Some(block) = rest.first_chunk() {
            stops_in(self.simd, block)
        } else if let Some(last) = self.bytes.last_chunk() {
            (stops_in(self.simd, last) >> 1 | 1 << 63) >> (BLOCK_BYTES - 1 - rest.len())
        } else {
            let mut padded = [0; BLOCK_BYTES];
            padded[..rest.len()].copy_from_slice(rest);
            stops_in(self.simd, &padded)
        };
        self.stops
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.skip(b"-");
        if !self.skip(b"0") {
            self.digits()?;
        }
        if self.skip(b".") {
            self.digits()?;
        }
        if self.skip(b"eE") {
            self.skip(b"+-");
            self.digits()?;
        }
        Some(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(())
    }

    #[inline(always)]
    fn word(&mut self) -> Option<()> {
        self.at += match self.bytes[self.at..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            _ => return None,
        };
        Some(())
    }
}

#[inline(always)]
fn stops_in<S: Simd>(simd: S, block: &[u8; BLOCK_BYTES]) -> u64 {
    let bytes = u8x64::from_slice(simd, block);
    let stops = bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_lt(b' ');
    // LLVM would carry the mask across branches as 64 booleans. AVX2 has no register for those, so
    // they would be moved one by one, which doubles the time of a scan.
    black_box(stops.to_bitmask())
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;
    use crate::expr::json;

    /// Wants every member of the record, if it is `true`.
    impl Wanted for bool {
        fn member(&self, _: &[u8]) -> Option<&Self> {
            self.then_some(&false)
        }

        fn item(&self, _: usize) -> Option<&Self> {
            None
        }
    }

    fn scanned(level: Level, object: &str) -> Option<Vec<String>> {
        let mut values = Vec::new();
        scan_with(level, object, MAX_DEPTH, &true, |_, found| {
            values.push(match found {
                Found::Text(text) if !text.contains('\\') => format!("\"{text}\""),
                Found::Text(_) => panic!("{found:?} has an escape"),
                Found::Json(json) => json.to_owned(),
            });
            Some(())
        })?;
        Some(values)
    }

    #[test]
    fn it_finds_the_members_that_serde_json_does_and_accepts_nothing_invalid() {
        let long = format!(
            r#"{{"a":"{}\n{}","b":"{}"}}"#,
            "x".repeat(57),
            "y".repeat(130),
            "z".repeat(62)
        );
        let mixed = r#"{"a":-10.5e+3, "long name é":"x\"\\\u00e9 and more text","c":[0,{"d":null},[ ]],"":{},"t":true ,"f":false}"#;
        let alphabet = Vec::from_iter("{}[]\",:\\ \t\n\0\u{1f}\u{7f}0159-+.eEuntfgé".chars());
        let values =
            |object: &str| json::members(object).into_iter().map(|it| it.1.to_owned()).collect();
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for valid in [mixed, &long, r#"{"a":"b","c":[1]}"#] {
            assert_eq!(scanned(Level::new(), valid), Some(values(valid)));
            for _ in 0..15_000 {
                let mut characters = Vec::from_iter(valid.chars());
                for _ in 0..random.usize(1..4) {
                    let at = random.usize(..characters.len());
                    let new = random.choice(&alphabet).copied().filter(|_| random.bool());
                    characters.splice(at..at + random.usize(..2), new);
                }
                characters.truncate(random.usize(..8 * characters.len()));
                let object = String::from_iter(characters);
                let found = scanned(Level::new(), &object);
                assert_eq!(found, scanned(Level::baseline(), &object), "{object}");
                if found.is_some() {
                    assert!(serde_json::from_str::<IgnoredAny>(&object).is_ok(), "{object}");
                    assert_eq!(found, Some(values(&object)), "{object}");
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 5000, "only {accepted} were valid");
    }
}
