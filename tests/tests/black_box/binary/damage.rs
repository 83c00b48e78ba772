//! Input that is cut off, damaged or hostile.

use qstate_proto::report::JobStatus;
use qstate_tests::{Launch, Server, assert_mentions, eventually};
use serde_json::json;

use super::*;

static SIZES: LazyLock<PathBuf> = LazyLock::new(|| written("sizes"));

fn zigzag(number: i64) -> Vec<u8> {
    let mut left = (number << 1 ^ number >> 63) as u64;
    let mut bytes = Vec::new();
    while left >= 0x80 {
        bytes.push(left as u8 | 0x80);
        left >>= 7;
    }
    [bytes, vec![left as u8]].concat()
}

/// A container file with one block, whose records have a text `item` and then `more` of this type.
fn avro(more: &str, codec: &str, count: i64, block: &[u8]) -> Vec<u8> {
    let fields = format!(r#"[{{"name":"item","type":"string"}},{{"name":"more","type":{more}}}]"#);
    let schema = format!(r#"{{"type":"record","name":"R","fields":{fields}}}"#);
    let sized = |bytes: &[u8]| [zigzag(bytes.len() as i64), bytes.to_vec()].concat();
    let members =
        ["avro.schema", &schema, "avro.codec", codec].map(|it| sized(it.as_bytes())).concat();
    [&b"Obj\x01\x04"[..], &members, b"\0", &[7; 16], &zigzag(count), &sized(block), &[7; 16]]
        .concat()
}

#[test]
fn a_damaged_file_is_named_with_its_place_and_what_came_before_stays_counted_once() {
    let cut = |name: &str| table(name)[..table(name).len() * 2 / 3].to_vec();
    let flipped = |name: &str| {
        let mut bytes = table(name);
        let middle = bytes.len() / 2;
        bytes[middle..middle + 600].iter_mut().for_each(|byte| *byte ^= 0x55);
        bytes
    };
    for (name, bytes, settings, place) in [
        ("cut.avro", cut("null.avro"), String::new(), "block at byte"),
        ("flipped.avro", flipped("snappy.avro"), String::new(), "block at byte"),
        ("flipped.parquet", flipped("v2.parquet"), String::new(), "row group 2"),
        ("cut.protobuf", cut("table.protobuf"), format!(", {}", protobuf()), "is cut off at byte"),
    ] {
        let job_file = with_source(&format!("type = 'file', path = '{name}'{settings}"), PAYMENTS);
        let mut server = Launch::run().job(&job_file).file(name, bytes).start();
        let job = server.job("pay");
        let failed = eventually("it has failed with some counted", || {
            Some(job.report()).filter(|it| it.status == JobStatus::Failed && it.events.accepted > 0)
        });
        assert_mentions!(failed.error.unwrap(), name, place);
        server.crash_and_recover();
        let counted = job.wait_until(JobStatus::Failed).events.accepted as usize;
        assert!((ROWS as usize / 4..ROWS as usize).contains(&counted), "{name}: {counted}");
        let ids: usize = (0..counted).step_by(5).sum();
        assert_eq!(job.value("cards", "c1").unwrap()["ids"], ids, "{name}");
    }
}

#[test]
fn a_bad_value_costs_only_its_record_which_is_shown_readably() {
    let job_file = "name = 'j'\nstate = [{ name = 's', key = 'item', value = 'sum(more)' }]";
    let server = Server::with_job(job_file);
    let job = server.job("j");
    let report =
        job.post(avro(r#""string""#, "null", 4, b"\x02a\x021\x04\xffz\x022\x02a\x02x\x02a\x024"));
    assert_eq!((report.accepted, report.rejected, job.value("s", "a")), (3, 1, Some(json!(5))));
    let shown = Vec::from_iter(job.rejects().into_iter().map(|it| (it.line, it.record)));
    assert_eq!(
        shown,
        [(3, r#"{"item":"a","more":"x"}"#.to_owned()), (2, r"\x04\xffz\x022".to_owned())]
    );

    let job =
        server.submit("k", "name = 'k'\nstate = [{ name = 's', key = 'id', value = 'sum(kind)' }]");
    job.post(table("none.parquet"));
    assert_eq!(job.rejects()[0].record, r#"{"id":2999,"kind":"ATM"}"#);
}

#[test]
fn a_length_or_a_nesting_past_the_limits_is_refused_with_little_memory() {
    let job_file = with_source("schema = 'click.proto'", crate::fixtures::CLICKS);
    let launch = Launch::run()
        .job(&job_file)
        .file("click.proto", "message Click { optional string item = 1; }");
    let mut server = launch.flag("--memory", "64MiB").flag("--max-record", "4KiB").start();
    let (job, before) = (server.job("clicks"), server.usage().peak_resident_bytes);
    let nulls = [&b"\x02a"[..], &zigzag(1 << 60), b"\0"].concat();
    let chain = [b"\x02a\x02".repeat(1000), b"\x02a\0".to_vec()].concat();
    let mut long_block = avro(r#""null""#, "null", 1, b"");
    long_block.splice(long_block.len() - 17.., zigzag(1 << 40));
    let level = b"\x35\x00\x18\x01a\x15\x02\x00";
    let footer = [&b"\x15\x02\x19\xfc\xa1\x8d\x06"[..], &level.repeat(100_001), b"\0"].concat();
    let deep = [&b"PAR1"[..], &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    let mut long_page = std::fs::read(CLICK_FILES.join("clicks.parquet")).unwrap();
    long_page.splice(7..12, zigzag(i32::MAX.into()));
    let mut many_lengths = std::fs::read(SIZES.join("lengths.parquet")).unwrap();
    let count = many_lengths.windows(4).position(|it| it == b"\x80\x01\x04\x05").unwrap() + 3;
    many_lengths[count..count + 7].copy_from_slice(b"\xff\xff\xff\xff\xff\x7f\x06");
    for (body, hint) in [
        (many_lengths, "wrong number of values"),
        (
            avro(r#"{"type":"array","items":"null"}"#, "null", 1, &nulls),
            "far more values than bytes",
        ),
        (avro(r#"["null","R"]"#, "null", 1, &chain), "--max-nesting"),
        (avro(r#""null""#, "null", 1 << 60, b"\x02a"), "wrong number of records"),
        (avro(r#""null""#, "snappy", 1, b"\xff\xff\xff\xff\x07abcd"), "--memory"),
        (avro(r#""null""#, "lzo", 1, b""), "unknown Avro codec 'lzo'"),
        (long_block, "--memory"),
        (deep, "nested too deep"),
        (long_page, "--memory"),
        (b"PAR1\x15\xff\xff\xff\x7fPAR1".to_vec(), "longer than the file"),
    ] {
        assert_mentions!(
            job.events(body).header("Content-Type", "application/avro").send().error("bad_request"),
            hint
        );
    }
    assert_mentions!(
        job.events(b"\xff\xff\xff\xff\x7f").send().error("bad_request"),
        "no valid length"
    );
    let report = job.post([&b"\x88\x27"[..], &[1; 5000], b"\x03\x0a\x01a"].concat());
    assert_eq!((report.accepted, report.rejected), (1, 1));
    assert!(server.usage().peak_resident_bytes < before + (32 << 20));
}

#[test]
fn a_small_parquet_file_with_long_values_takes_little_memory() {
    let job_file = "name = 'j'\nstate = [{ name = 's', key = '1', value = 'sum(length(item))' }]";
    let mut server = Launch::run().job(job_file).flag("--memory", "64MiB").start();
    let (job, before) = (server.job("j"), server.usage().peak_resident_bytes);
    for name in ["lengths.parquet", "prefixes.parquet", "skewed.parquet"] {
        assert_eq!(job.post(std::fs::read(SIZES.join(name)).unwrap()).rejected, 0);
    }
    assert_eq!(job.value("s", "1"), Some(json!(5 * 3 + 2 * 512 * 400_000)));
    assert!(server.usage().peak_resident_bytes < before + (64 << 20));
}

#[test]
fn no_change_to_a_parquet_file_stops_the_node() {
    let server =
        Server::with_job("name = 'j'\nstate = [{ name = 's', key = '1', value = 'last(*)' }]");
    let (job, mut random) = (server.job("j"), fastrand::Rng::with_seed(1));
    let (whole, mut statuses) = (std::fs::read(TYPES.join("types.parquet")).unwrap(), Vec::new());
    for _ in 0..400 {
        let mut bytes = whole.clone();
        (0..3).for_each(|_| bytes[random.usize(5..whole.len())] = random.u8(..));
        statuses.push(job.events(bytes).send().status);
    }
    statuses.sort_unstable();
    statuses.dedup();
    assert_eq!(statuses, [200, 400]);
}
