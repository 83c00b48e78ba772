//! Counts and times the requests of every protocol.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use qstate_proto::ErrorCode;
use qstate_proto::report::ReadStats;

use crate::meter::{Histogram, Latencies, RecentLatencies};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    Native,
    Http,
    Redis,
}

/// What a request is for, the same in every protocol.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Get,
    MultiGet,
    Scan,
    Top,
    /// Only its start is timed.
    Watch,
    Ingest,
    /// Changes a job.
    Admin,
    /// Reports, probes, pages and all else.
    Other,
}

/// Both are in the order of their enums.
const PROTOCOLS: [&str; 3] = ["native", "http", "redis"];
const KINDS: [&str; 8] = ["get", "multi_get", "scan", "top", "watch", "ingest", "admin", "other"];
const CODES: usize = ErrorCode::Unrecognized as usize + 1;

/// Any thread may call it.
pub struct Timings {
    /// By protocol and kind.
    latencies: [[Histogram; KINDS.len()]; PROTOCOLS.len()],
    /// By protocol and code.
    errors: [[AtomicU64; CODES]; PROTOCOLS.len()],
    recent_reads: RecentLatencies,
}

impl Timings {
    pub fn new(span: Duration) -> Self {
        let (latencies, errors) = Default::default();
        Self { latencies, errors, recent_reads: RecentLatencies::new(span) }
    }

    /// Notes a request whose answer is now ready.
    #[inline]
    pub fn record(&self, protocol: Protocol, kind: Kind, began: Instant, error: Option<ErrorCode>) {
        let now = Instant::now();
        if matches!(kind, Kind::Get | Kind::MultiGet) {
            self.recent_reads.before_recording(now, || self.reads());
        }
        self.latencies[protocol as usize][kind as usize].record(now - began, 1);
        // An unknown key is an answer like any other, and only HTTP words it as an error.
        if let Some(code) = error.filter(|code| *code != ErrorCode::UnknownKey) {
            self.errors[protocol as usize][code as usize].fetch_add(1, Relaxed);
        }
    }

    /// The same for this many gets that were answered together.
    pub fn record_gets(&self, protocol: Protocol, began: Instant, count: u64) {
        let now = Instant::now();
        self.recent_reads.before_recording(now, || self.reads());
        self.latencies[protocol as usize][Kind::Get as usize].record(now - began, count);
    }

    fn reads(&self) -> Latencies {
        let reads = [Kind::Get as usize, Kind::MultiGet as usize];
        Latencies::of(self.latencies.iter().flat_map(|kinds| reads.map(|kind| &kinds[kind])))
    }

    pub fn read_stats(&self) -> ReadStats {
        let mut stats = ReadStats::default();
        stats.count = self.reads().count();
        if let Some((recent, per_second)) = self.recent_reads.read(Instant::now(), || self.reads())
        {
            let micros = |quantile| Some(recent.quantile(quantile)?.as_nanos() as f64 / 1e3);
            stats.per_second = (per_second * 100.0).round() / 100.0;
            (stats.p50_us, stats.p99_us) = (micros(0.5), micros(0.99));
        }
        stats
    }

    /// With their protocol and kind, for those that have had a request.
    pub fn latencies(&self) -> impl Iterator<Item = (&'static str, &'static str, Latencies)> {
        let all = PROTOCOLS.into_iter().zip(&self.latencies).flat_map(|(protocol, kinds)| {
            let kinds = KINDS.into_iter().zip(kinds);
            kinds.map(move |(kind, it)| (protocol, kind, Latencies::of([it])))
        });
        all.filter(|(.., latencies)| latencies.count() > 0)
    }

    /// With their protocol and code. Zeros are among them, so that a first error shows as a rise.
    pub fn errors(&self) -> impl Iterator<Item = (&'static str, ErrorCode, u64)> {
        PROTOCOLS.into_iter().zip(&self.errors).flat_map(|(protocol, counts)| {
            let codes = ErrorCode::all().filter(|code| *code != ErrorCode::UnknownKey);
            codes.map(move |code| (protocol, code, counts[code as usize].load(Relaxed)))
        })
    }
}
