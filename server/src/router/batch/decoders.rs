//! The threads that decode pieces of a backlog, each into a batch of its own.

use std::io;
use std::sync::Arc;
use std::sync::mpsc;

use tokio::sync::Semaphore;

use super::Batch;
use super::expansion::Allowance;
use super::timing::Strays;
use crate::exec::Pool;
use crate::format::Limits;
use crate::job::Plan;
use crate::router::lookups::Lookups;
use crate::source::{Decoded, Pending, Work};

/// A split's pieces are read and logged by one thread, which could not keep more than this busy.
const MAX_PIECES: usize = 32;
const MIN_PIECE_BYTES: usize = 16 << 10;
const FIRST_PIECE_BYTES: usize = 256 << 10;
/// A piece of up to this size stays in the processor's cache, and is less than a chunk of kept input.
const CACHED_PIECE_BYTES: usize = 1 << 20;
/// Every frame costs each partition a little, so a job with many does better with fuller frames.
const PIECE_BYTES_FOR_EACH_PARTITION: usize = 32 << 10;
/// How much of a frame a piece should fill. What is too much for the frame is left to one thread.
const FULLNESS: f64 = 0.75;

/// A node's.
#[derive(Clone)]
pub struct Decoders {
    threads: Pool,
    /// How many pieces a job may have under way, and how large each may be.
    pieces: usize,
    max_piece_bytes: usize,
}

impl Decoders {
    /// `None` for one thread, which is the router's own. A job's pieces take about `max_bytes` together.
    pub fn start(threads: usize, max_bytes: usize) -> io::Result<Option<Self>> {
        let pieces = (2 * threads).min(MAX_PIECES);
        let max_piece_bytes = (max_bytes / pieces).max(MIN_PIECE_BYTES);
        let threads = (threads > 1).then(|| Pool::start("decoder", threads, false)).transpose()?;
        Ok(threads.map(|threads| Self { threads, pieces, max_piece_bytes }))
    }

    /// `None` if the source must be decoded on one thread.
    pub fn for_source(
        &self,
        plan: &Arc<Plan>,
        stream: usize,
        limits: Limits,
        lookups: Option<Arc<dyn Lookups>>,
    ) -> Option<JobDecoders> {
        let wanted_bytes = match plan.sources[stream].kept {
            Some(_) => CACHED_PIECE_BYTES,
            None => {
                CACHED_PIECE_BYTES.max(plan.partitions as usize * PIECE_BYTES_FOR_EACH_PARTITION)
            }
        };
        plan.sources[stream].decodes_anywhere().then(|| JobDecoders {
            node: Self { max_piece_bytes: self.max_piece_bytes.min(wanted_bytes), ..self.clone() },
            plan: plan.clone(),
            stream,
            lookups,
            limits,
            permits: Arc::new(Semaphore::new(self.pieces)),
            piece_bytes: FIRST_PIECE_BYTES.min(self.max_piece_bytes),
        })
    }
}

/// Each of a source's batches has a clone.
#[derive(Clone)]
pub struct JobDecoders {
    node: Decoders,
    plan: Arc<Plan>,
    stream: usize,
    lookups: Option<Arc<dyn Lookups>>,
    limits: Limits,
    permits: Arc<Semaphore>,
    piece_bytes: usize,
}

impl JobDecoders {
    /// How large the next piece should be, if there may be one.
    pub fn room(&self) -> Option<usize> {
        (self.permits.available_permits() > 0).then_some(self.piece_bytes)
    }

    pub fn fork(&self, input_bytes: usize, work: Work, strays: Strays) -> Option<Pending> {
        let _permit = self.permits.clone().try_acquire_owned().ok()?;
        let (plan, limits, (sender, decoded)) =
            (self.plan.clone(), self.limits, mpsc::sync_channel(1));
        let (stream, lookups) = (self.stream, self.lookups.clone());
        let decode = move || {
            let mut batch = Batch::new(&plan, stream, limits, Allowance::modest(), strays)
                .with_lookups(lookups, |_| false);
            if work(&mut batch) && !batch.has_lacked_memory() && batch.check_is_whole().is_ok() {
                let _ = sender.send(batch.into_decoded());
            }
        };
        self.node.threads.offer(decode).then_some(Pending { decoded, input_bytes, _permit })
    }

    /// Waits for a piece. `None` if it has come to nothing.
    pub fn join(&mut self, piece: Pending) -> Option<Decoded> {
        let decoded = piece.decoded.recv().ok()?;
        let fitting = piece.input_bytes as f64 * FULLNESS / Batch::fullness(&decoded.records);
        self.piece_bytes = (fitting as usize).clamp(MIN_PIECE_BYTES, self.node.max_piece_bytes);
        Some(decoded)
    }
}
