//! The same payments in each format, and a tenth as many to show that memory does not follow a file's size.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use qstate_client::Decimal;
use serde::Deserialize;

use crate::payments::{Payments, cents_of};
use crate::samples::{Samples, take_turns};
use crate::server::Server;
use crate::settings::{Settings, provided, scratch_dir};
use crate::table::{Table, Target, grouped};

const EVENTS: usize = 12_000_000;
const CARDS: usize = 50_000;
/// Each with its extension, and its target beside JSON.
const FORMATS: [(&str, f64); 4] =
    [("jsonl", 1.0), ("avro", 1.0), ("protobuf", 1.0), ("parquet", 2.0)];
/// Java's writer ends a block at this size.
const AVRO_BLOCK_BYTES: usize = 64_000;

const AVRO: &str = r#"{"type": "record", "name": "Payment", "fields": [
{"name": "id", "type": "string"}, {"name": "card", "type": "string"},
{"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
{"name": "currency", "type": "string"},
{"name": "merchant", "type": {"type": "record", "name": "Merchant", "fields": [
    {"name": "id", "type": "string"}, {"name": "mcc", "type": "int"}, {"name": "name", "type": "string"}]}},
{"name": "device", "type": {"type": "record", "name": "Device", "fields": [
    {"name": "os", "type": "string"}, {"name": "ip", "type": "string"}]}},
{"name": "status", "type": "string"}, {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}]}"#;
const PROTO: &str = r#"syntax = "proto3";
import "confluent/type/decimal.proto";
message Payment {
    message Merchant { string id = 1; int32 mcc = 2; string name = 3; }
    message Device { string os = 1; string ip = 2; }
    string id = 1; string card = 2; confluent.type.Decimal amount = 3; string currency = 4;
    Merchant merchant = 5; Device device = 6; string status = 7; int64 at = 8;
}"#;

#[derive(Deserialize)]
struct Record {
    id: String,
    card: String,
    amount: Decimal,
    currency: String,
    merchant: Merchant,
    device: Device,
    status: String,
    at: u64,
}

#[derive(Deserialize)]
struct Merchant {
    id: String,
    mcc: u64,
    name: String,
}

#[derive(Deserialize)]
struct Device {
    os: String,
    ip: String,
}

/// A value of either format. No number is negative.
enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Nested(&'a [Value<'a>]),
}

fn varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn write_avro(values: &[Value], out: &mut Vec<u8>) {
    for value in values {
        match value {
            Value::Number(number) => varint(2 * number, out),
            Value::Bytes(bytes) => {
                varint(2 * bytes.len() as u64, out);
                out.extend_from_slice(bytes);
            }
            Value::Nested(values) => write_avro(values, out),
        }
    }
}

/// Appends a message after its length. Its fields are numbered from 1.
fn write_protobuf(values: &[Value], out: &mut Vec<u8>) {
    let mut message = Vec::with_capacity(256);
    for (number, value) in (1..).zip(values) {
        message.push(number << 3 | if let Value::Number(_) = value { 0 } else { 2 });
        match value {
            Value::Number(number) => varint(*number, &mut message),
            Value::Bytes(bytes) => {
                varint(bytes.len() as u64, &mut message);
                message.extend_from_slice(bytes);
            }
            Value::Nested(values) => write_protobuf(values, &mut message),
        }
    }
    varint(message.len() as u64, out);
    out.append(&mut message);
}

impl Record {
    fn write(&self, amount: Value, write: fn(&[Value], &mut Vec<u8>), out: &mut Vec<u8>) {
        fn text(text: &str) -> Value<'_> {
            Value::Bytes(text.as_bytes())
        }
        let Self { id, card, currency, merchant, device, status, at, .. } = self;
        let merchant = [text(&merchant.id), Value::Number(merchant.mcc), text(&merchant.name)];
        let device = [text(&device.os), text(&device.ip)];
        let (merchant, device) = (Value::Nested(&merchant), Value::Nested(&device));
        write(
            &[
                text(id),
                text(card),
                amount,
                text(currency),
                merchant,
                device,
                text(status),
                Value::Number(*at),
            ],
            out,
        );
    }
}

/// Writes the payments in each format, as `stem` with its extension.
fn convert(payments: &Payments, stem: &Path) -> Result<()> {
    let create = |extension| File::create(stem.with_extension(extension)).map(BufWriter::new);
    let (mut avro, mut protobuf, marker) = (create("avro")?, create("protobuf")?, [7; 16]);
    let (mut framed, mut block, mut count, mut message) =
        (b"Obj\x01".to_vec(), Vec::new(), 0, Vec::new());
    let header = [
        Value::Number(1),
        Value::Bytes(b"avro.schema"),
        Value::Bytes(AVRO.as_bytes()),
        Value::Number(0),
    ];
    write_avro(&header, &mut framed);
    avro.write_all(&[&framed[..], &marker].concat())?;
    for (index, line) in BufReader::new(File::open(&payments.path)?).lines().enumerate() {
        let record: Record = serde_json::from_str(&line?)?;
        let units = (cents_of(&record.amount)? as u16).to_be_bytes();
        let decimal = [Value::Bytes(&units), Value::Number(12), Value::Number(2)];
        message.clear();
        record.write(Value::Nested(&decimal), write_protobuf, &mut message);
        protobuf.write_all(&message)?;
        record.write(Value::Bytes(&units), write_avro, &mut block);
        count += 1;
        if block.len() >= AVRO_BLOCK_BYTES || index + 1 == payments.events {
            framed.clear();
            write_avro(
                &[Value::Number(std::mem::take(&mut count)), Value::Bytes(&block)],
                &mut framed,
            );
            avro.write_all(&[&framed[..], &marker].concat())?;
            block.clear();
        }
    }
    [avro, protobuf].into_iter().try_for_each(|file| file.into_inner()?.sync_all())?;
    fs::write(stem.with_extension("proto"), PROTO)?;
    std::os::unix::fs::symlink(&payments.path, stem.with_extension("jsonl"))?;
    let mut python = Command::new("python3");
    python
        .env("PYTHONPATH", provided("DUCKDB_PY")?)
        .args(["-c", include_str!("../../peers/write_parquet.py")]);
    ensure!(
        python.arg(&payments.path).arg(stem.with_extension("parquet")).status()?.success(),
        "DuckDB failed"
    );
    Ok(())
}

/// Events a second, and the peak in MiB.
fn measure(
    payments: &Payments,
    stem: &Path,
    extension: &str,
    settings: &Settings,
) -> Result<[f64; 2]> {
    let path =
        |extension| serde_json::Value::from(stem.with_extension(extension).to_string_lossy());
    let schema = if extension == "protobuf" {
        format!(", schema = {}", path("proto"))
    } else {
        String::new()
    };
    let source = format!("{{ type = 'file', path = {}{schema} }}", path(extension));
    let job = format!(
        "name = 'pay'\nsource = {source}\n[[state]]\nname = 'byCard'\nkey = 'card'\n{}",
        Payments::TOTALS
    );
    let server = Server::start(&settings.server()?, &[])?;
    let figures =
        [payments.events as f64 / server.run_to_end(&job)?.as_secs_f64(), server.usage()?.peak_mib];
    payments.check_totals(&server).map(|()| figures)
}

pub fn run(settings: &Settings) -> Result<Table> {
    let (events, directory) = (settings.scaled(EVENTS), scratch_dir()?);
    let sizes =
        [Payments::generate(events, CARDS)?, Payments::generate(events.div_ceil(10), CARDS)?];
    let stems = ["all", "tenth"].map(|name| directory.path().join(name));
    sizes.iter().zip(&stems).try_for_each(|(payments, stem)| convert(payments, stem))?;
    let runs = take_turns(settings.runs, 2 * FORMATS.len(), |turn| {
        measure(&sizes[turn % 2], &stems[turn % 2], FORMATS[turn / 2].0, settings)
    })?;
    let of = |turn: usize, figure: usize| Samples::of(runs[turn].iter().map(|it| it[figure]));
    let heading = ["Format", "MiB", "Events/s: median (range)", "Peak MiB", "With a tenth"];
    let mut table =
        Table::new(format!("a count and a sum of {} payments", grouped(events as f64)), &heading);
    for (turn, (name, target)) in (0..).step_by(2).zip(FORMATS) {
        let (mib, [peak, small_peak]) = (
            stems[0].with_extension(name).metadata()?.len() >> 20,
            [turn, turn + 1].map(|it| of(it, 1).median()),
        );
        table.row(&[&name, &mib, &of(turn, 0), &grouped(peak), &grouped(small_peak)]);
        if turn > 0 {
            table.check(
                format!("{name} / JSON"),
                of(turn, 0).median() / of(0, 0).median(),
                Target::AtLeast(target),
            );
            table.check(
                format!("{name}, memory at ten times the file"),
                peak / small_peak,
                Target::Under(1.2),
            );
        }
    }
    Ok(table)
}
