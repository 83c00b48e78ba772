//! Reads an input in many ways that must agree, for the tests and the [fuzz target](crate::fuzz).

pub mod binary;

use bumpalo::Bump;
use fastrand::Rng;
use qstate_proto::codec;

use super::{Bookmark, Format, Limits, Options, Parser, Unreadable, csv};
use crate::expr::Compiler;

const LIMITS: Limits = Limits { max_record_bytes: 120, ..Limits::SMALL };

/// A record's line, and its field `id` or why it is rejected.
pub type Seen = (u64, Result<String, String>);

/// The records after `from`, each with the bookmark that follows it. `length` sizes the pushes.
pub fn read(
    format: Format,
    input: &[u8],
    from: Bookmark,
    mut length: impl FnMut() -> usize,
) -> Result<Vec<(Seen, Bookmark)>, Unreadable> {
    let mut compiler = Compiler::default();
    compiler.compile_text("id").unwrap();
    let pattern = Some(crate::expr::regex(r"^(?<id>\d+) ").unwrap());
    let options = Options { pattern, ..Options::default() };
    let mut pushed = from.offset as usize;
    let mut parser = Parser::new(format, &options, &compiler.finish(), LIMITS, from);
    let (mut records, arena) = (Vec::new(), Bump::new());
    loop {
        let piece = &input[pushed..][..length().min(input.len() - pushed)];
        pushed += piece.len();
        if piece.is_empty() {
            parser.close()
        } else {
            parser.push(piece)
        }
        while let Some(record) = parser.next(&arena)? {
            let id = record.slots.map(|slots| match slots {
                Some(slots) => slots[0].to_text(&arena).unwrap_or("NULL").to_owned(),
                None => "filtered".to_owned(),
            });
            let seen = (record.line, id.map_err(|fault| fault.to_string()));
            records.push((seen, parser.bookmark()));
            assert!(records.len() <= input.len(), "the parser is going round in circles");
        }
        // Before the first record it may hold a sample, and UTF-16 takes two bytes for one.
        let sample = if records.is_empty() { csv::SAMPLE_BYTES } else { 0 };
        let held = pushed - parser.offset() as usize;
        assert!(held <= 2 * (sample + LIMITS.max_record_bytes + 8), "it holds {held} bytes");
        if piece.is_empty() {
            return Ok(records);
        }
    }
}

fn without_bookmarks(records: &[(Seen, Bookmark)]) -> Vec<Seen> {
    records.iter().map(|(seen, _)| seen.clone()).collect()
}

/// Reads `input` in every way, checks that they agree, and returns the records.
pub fn records(format: Format, input: &[u8], rng: &mut Rng) -> Result<Vec<Seen>, Unreadable> {
    let shown = || input[..input.len().min(3000)].escape_ascii().to_string();
    let whole = read(format, input, Bookmark::default(), || usize::MAX);
    let expected = whole.as_deref().map(without_bookmarks).map_err(Clone::clone);
    for most in [1 + input.len() / 2000, 7 + input.len() / 500, 300] {
        let cut = read(format, input, Bookmark::default(), || rng.usize(1..=most));
        let got = cut.as_deref().map(without_bookmarks).map_err(Clone::clone);
        assert_eq!(got, expected, "in pushes of up to {most}: {}", shown());
        let cut = cut.unwrap_or_default();
        for (index, (_, bookmark)) in cut.iter().enumerate().step_by(1 + cut.len() / 20) {
            let mut stored = Vec::new();
            codec::encode(bookmark, &mut stored);
            let from = codec::decode(&stored).unwrap().0;
            let rest = read(format, input, from, || rng.usize(1..400)).unwrap();
            let (got, expected) = (without_bookmarks(&rest), without_bookmarks(&cut[index + 1..]));
            assert_eq!(got, expected, "from {bookmark:?}: {}", shown());
        }
    }
    expected
}

/// The first byte chooses the format.
pub fn any_format(input: &[u8]) {
    if let [choice, input @ ..] = input {
        let format = [Format::Json, Format::Csv, Format::Text][usize::from(*choice) % 3];
        let _ = records(format, input, &mut Rng::with_seed(1));
    }
}
