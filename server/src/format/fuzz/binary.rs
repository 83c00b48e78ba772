//! Reads binary input in ways that must agree, for the [fuzz target](crate::fuzz).

use bumpalo::Bump;
use fastrand::Rng;

use crate::expr::{Compiler, Fields};
use crate::format::{
    Bookmark, Format, Limits, Message, MessageDecoder, Options, Parser, Record, Schema, SchemaId,
    parquet,
};

const AVRO: &str = r#"{"type":"record","name":"R","fields":[{"name":"id","type":"long"},
{"name":"l","type":{"type":"array","items":["null","R"]}},{"name":"m","type":{"type":"map","values":"string"}}]}"#;
const PROTO: &str = r#"syntax = "proto3"; import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
message R { sint64 id = 1; repeated R l = 2; map<string, string> m = 3; repeated fixed32 p = 4;
oneof o { google.protobuf.Value v = 5; google.protobuf.Timestamp t = 6; } }"#;
const AVRO_RECORD: &[u8] = b"\x0e\x04\x00\x02\x02\x00\x00\x00\x02\x02k\x02v\x00";
const PROTO_RECORD: &[u8] = b"\x08\x0e\x12\x02\x08\x02\x1a\x06\x0a\x01k\x12\x01v\x22\x04abcd\x2a\x02\x20\x01\x32\x02\x08\x09";

fn fields() -> Fields {
    let mut compiler = Compiler::default();
    ["id", "l[1].id", "m.k"]
        .into_iter()
        .for_each(|field| _ = compiler.compile_text(field).unwrap());
    compiler.whole_event();
    compiler.finish()
}

fn schema(format: Format) -> Schema {
    static ALL: std::sync::LazyLock<[Schema; 2]> = std::sync::LazyLock::new(|| {
        [(Format::Avro, AVRO), (Format::Protobuf, PROTO)]
            .map(|(format, text)| Schema::parse(format, &[("r".into(), text.into())]).unwrap())
    });
    ALL[usize::from(format == Format::Protobuf)].clone()
}

fn describe(record: Record) -> String {
    format!("{} {:?} {}", record.line, record.slots, record.original.shown(99))
}

/// The records after `from`, each with the bookmark that follows it, and whether the input ends well.
fn read(
    format: Format,
    input: &[u8],
    from: Bookmark,
    mut length: impl FnMut() -> usize,
) -> (Vec<(String, Bookmark)>, bool) {
    let options =
        Options { schema: Some(schema(format).with_message(None).unwrap()), ..Options::default() };
    let (mut rest, mut records) = (&input[from.offset as usize..], Vec::new());
    let mut parser = Parser::new(format, &options, &fields(), Limits::SMALL, from);
    parser.inspect(&mut &input[..], None).unwrap();
    loop {
        let piece = rest.split_off(..length().min(rest.len())).unwrap();
        if piece.is_empty() {
            parser.close()
        } else {
            parser.push(piece)
        }
        loop {
            match parser.next(&Bump::new()).map(|record| record.map(describe)) {
                Ok(Some(record)) => records.push((record, parser.bookmark())),
                Ok(None) if !piece.is_empty() => break,
                ending => return (records, ending.is_ok()),
            }
        }
    }
}

/// Returns how many records there are, if the input ends well.
fn stream(format: Format, input: &[u8]) -> Option<usize> {
    let (mut rng, whole) =
        (Rng::with_seed(1), read(format, input, Bookmark::default(), || usize::MAX));
    assert_eq!(
        read(format, input, Bookmark::default(), || rng.usize(1..9 + input.len() / 200)),
        whole
    );
    for (index, (_, bookmark)) in whole.0.iter().enumerate().step_by(1 + whole.0.len() / 10) {
        assert_eq!(
            read(format, input, bookmark.clone(), || usize::MAX),
            (whole.0[index + 1..].to_vec(), whole.1)
        );
    }
    whole.1.then_some(whole.0.len())
}

/// Schema 1 is Avro, and 2 is Protobuf.
fn message(value: &[u8]) -> Option<usize> {
    let options = Options {
        format: Some(Format::Avro),
        has_registry: true,
        embeds_metadata: true,
        ..Options::default()
    };
    let mut decoder = MessageDecoder::new("t", &options, &fields(), Limits::SMALL).unwrap();
    for (id, format) in [(1, Format::Avro), (2, Format::Protobuf)] {
        decoder.learn(SchemaId::Number(id), Some(Ok(schema(format))));
    }
    let message = Message {
        partition: 0,
        offset: 0,
        timestamp: None,
        key: Some(value),
        value: Some(value),
        headers: Vec::new(),
    };
    let arena = Bump::new();
    let record = decoder.decode(&message, &arena)?;
    let is_decoded = record.slots.is_ok();
    describe(record);
    is_decoded.then_some(1)
}

/// The first byte chooses the framing.
fn records(input: &[u8]) -> Option<usize> {
    let (choice, input) = input.split_first()?;
    match choice % 4 {
        0 => stream(Format::Avro, input),
        1 => stream(Format::Protobuf, input),
        2 => message(input),
        _ => parquet::check_schema(&mut &input[..]).map(|()| 0),
    }
}

pub fn any_framing(input: &[u8]) {
    records(input);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (marker, length) = (b"0123456789abcdef", 2 * AVRO.len());
    let header = [
        b"Obj\x01\x02\x16avro.schema",
        &[length as u8 | 0x80, (length >> 7) as u8][..],
        AVRO.as_bytes(),
        b"\0",
        marker,
    ]
    .concat();
    let block = [&[4, 4 * AVRO_RECORD.len() as u8], AVRO_RECORD, AVRO_RECORD, marker].concat();
    let delimited = [&[PROTO_RECORD.len() as u8], PROTO_RECORD].concat();
    vec![
        [b"0", &header[..], &block, &block].concat(),
        [b"0", AVRO_RECORD, AVRO_RECORD].concat(),
        [b"1", &delimited[..], b"\0", &delimited].concat(),
        [b"2\0\0\0\0\x01", AVRO_RECORD].concat(),
        [b"2\0\0\0\0\x02\x02\x00", PROTO_RECORD].concat(),
        b"3\x15\x02\x19\x2c\x48\x01s\x15\x02\x00\x15\x02\x38\x01a\x00\x16\x00\x00".to_vec(),
    ]
}

#[test]
fn the_seeds_are_valid() {
    let counts = Vec::from_iter(seeds().iter().map(|seed| records(seed)));
    assert_eq!(counts, [4, 2, 3, 1, 1, 0].map(Some));
}
