//! Targets for the server's own parsers. `make fuzz` runs them under libFuzzer, and the
//! tests on mutations of their seeds. A target panics if its input shows a fault.

use bumpalo::Bump;
use bytes::BytesMut;
use qstate_proto::wire::{self, Request, Response, Scan};
use qstate_proto::{JobId, Position};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::expr::{Datum, TimeFormat, TimeReader};
use crate::format::Limits;
use crate::job::JobFile;
use crate::time;

/// One parser.
pub struct Target {
    /// As `scripts/fuzz` takes it.
    pub name: &'static str,
    /// Tries one input.
    pub run: fn(&[u8]),
    /// Good inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 8] = [
    Target { name: "native", run: native, seeds: native_seeds },
    Target {
        name: "redis",
        run: crate::api::resp::fuzz::commands,
        seeds: || {
            texts(&[
                "*2\r\n$3\r\nGET\r\n$5\r\na:b:c\r\n",
                "SCAN 0 MATCH \"a\\x41[^b-d]*?\" 'x'\r\n",
            ])
        },
    },
    Target {
        name: "log",
        run: crate::log::files::fuzz::segment,
        seeds: crate::log::files::fuzz::seeds,
    },
    Target {
        name: "cursors",
        run: cursors,
        seeds: || {
            texts(&[
                "\x01\x01a\x02ab",
                "000000000000feed-1000000",
                "0488a115d832013edbbd5a6599e49e45",
            ])
        },
    },
    Target {
        name: "formats",
        run: crate::format::fuzz::any_format,
        seeds: || {
            texts(&[
                "0{\"id\":1,\"l\":[{}]}\n[{\"id\":\"\\u00e9\"}]",
                "1Title\n\nnote;ID\r\n\"a;\"\"b\";1,5\r\n",
                "21 é\n2 b",
            ])
        },
    },
    Target {
        name: "binary",
        run: crate::format::fuzz::binary::any_framing,
        seeds: crate::format::fuzz::binary::seeds,
    },
    Target {
        name: "times",
        run: times,
        seeds: || {
            texts(&[
                "2025-03-30T02:30:00.5+01:00",
                "Sun, 30 Mar 2025 02:30:00 GMT",
                "30/03/2025 2:30 PM",
                "1700000000.25",
                "2025-03-30 02:30:00 +0100 CET m=+0.25",
                "excel\n45356.58819",
                "%b %d %T\nFeb 29 15:16:01",
                "1h30m",
                "%d/%b/%Y:%H:%M:%S %z\n10/Oct/2000:13:55:36 -0700",
            ])
        },
    },
    Target {
        name: "jobs",
        run: job_files,
        seeds: || texts(&[JOB_FILE, include_str!("cli/demo.toml")]),
    },
];

const JOB_FILE: &str = r#"name = "j"
source = { type = "file", path = "a.csv", nulls = ["NA"] }
time = { field = "at", max_delay = "1h", zone = "Europe/Berlin" }
step = [{ set = { c = "substr(b, 2, n) || CAST(n / 3 AS TEXT)" } }, { split = { field = "b", pattern = '\s', into = "w" } }]
[[state]]
name = "s"
key = "CASE WHEN n BETWEEN 1 AND 9 THEN lower(w) ELSE o.l[0] END"
where = "b LIKE 'x%' OR round(-n * 1.5, 1) % 2 IN (1, NULL)"
value = { a = "sum(n) FILTER (WHERE n > 0)", p = "approx_percentile(n, 0.9)", l = "last_n(c, 2)" }
window = { type = "sliding", size = "1d", slide = "1h", retain = "7d" }
dedup = { by = "n", within = "1d" }
sink = { type = "stdout" }
"#;

fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

fn native(input: &[u8]) {
    fn survives_encoding<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(
        input: &[u8],
    ) {
        let mut input = BytesMut::from(input);
        while let Ok(Some((id, message))) = wire::read_frame::<T>(&mut input, 1 << 20) {
            let mut again = Vec::new();
            wire::write_frame(id, &message, &mut again);
            assert_eq!(
                wire::read_frame(&mut again[..].into(), usize::MAX).unwrap(),
                Some((id, message))
            );
        }
    }
    survives_encoding::<Request>(input);
    survives_encoding::<Response>(input);
    let _ = crate::runtime::Call::decode::<crate::runtime::Call>(input);
}

fn native_seeds() -> Vec<Vec<u8>> {
    let (job, state) = (JobId::default(), "state".to_owned());
    let (after, windows) = (
        vec![Some(Position::new(1, 2))],
        Some(wire::WindowQuery::Merge { from: Some(1), to: None }),
    );
    let read =
        Box::new(wire::Read { job, state, after, windows, accepts_stale: false, partitions: None });
    let mut frames = Vec::new();
    wire::write_frame(
        1,
        &Request::GetMany { read: read.clone(), keys: vec!["a".into()] },
        &mut frames,
    );
    wire::write_frame(2, &Request::Scan { read, scan: Box::<Scan>::default() }, &mut frames);
    vec![frames]
}

fn cursors(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(position) = text.parse::<Position>() {
        assert_eq!(position.to_string().parse(), Ok(position));
    }
    if let Ok(id) = text.parse::<JobId>() {
        assert_eq!(id.to_string(), text.to_lowercase());
    }
    // A fuzzer cannot guess a checksum, and a caller can compute one.
    for cursor in [text.into_owned(), crate::query::cursor::seal(input)] {
        if let Some(range) = crate::query::cursor::decode(&cursor) {
            assert_eq!(
                crate::query::cursor::decode(&crate::query::cursor::encode(&range)),
                Some(range)
            );
        }
    }
}

/// A first line, if there are two, is the format.
fn times(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(duration) = time::duration(&text) {
        assert_eq!(time::duration(&time::show_duration(duration)), Ok(duration));
    }
    let (format, text) = text
        .split_once('\n')
        .map_or((Ok(TimeFormat::Any), &*text), |it| (TimeFormat::new(it.0), it.1));
    let Ok(format) = format else { return };
    let reader = TimeReader { format, zone: time::zone("Europe/Berlin").unwrap() };
    let arena = Bump::new();
    let number = text.parse::<f64>().ok().filter(|it| it.is_finite()).map(Datum::Float);
    for time in [Datum::Text(text)].into_iter().chain(number).flat_map(|it| reader.read(it)) {
        let written = arena.alloc_str(&time::timestamp(time).to_string());
        assert_eq!(TimeReader::default().read(Datum::Text(written)).ok(), Some(time), "{written}");
    }
}

/// A job that passes its check is also given some records.
fn job_files(input: &[u8]) {
    use crate::format::{Bookmark, Format, Parser};
    use crate::source::Intake;

    let Ok(plan) = JobFile::from_bytes(input).and_then(|file| file.check()) else { return };
    let limits = Limits::SMALL;
    let mut parser = Parser::new(
        Format::Json,
        &plan.sources[0].input,
        &plan.sources[0].fields,
        limits,
        Bookmark::default(),
    );
    parser.push(
        r#"{"at":1e9,"b":"xé y","n":2,"o":{"l":[1]}} {"at":2e9,"b":"x","n":-9223372036854775808}"#
            .as_bytes(),
    );
    parser.close();
    let _ = crate::router::Batch::new(&plan, 0, limits, Default::default(), Default::default())
        .drain(&mut parser);
}

#[test]
fn every_target_takes_its_seeds_and_mutations_of_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for (run, seed) in
        TARGETS.iter().flat_map(|it| (it.seeds)().into_iter().map(|seed| (it.run, seed)))
    {
        run(&seed);
        for _ in 0..200 {
            let mut input = seed.clone();
            for _ in 0..random.usize(1..4) {
                let (at, copied) = (random.usize(..input.len()), *random.choice(&seed).unwrap());
                let new = [copied, random.u8(..)].into_iter().filter(|_| random.bool());
                input.splice(at..=at, Vec::from_iter(new));
            }
            run(&input);
        }
    }
    JobFile::from_bytes(JOB_FILE.as_bytes())
        .and_then(|file| file.check())
        .expect("the seed is a job");
}
