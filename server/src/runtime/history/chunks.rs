//! Fetches a source's kept input, from whichever nodes own it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use qstate_proto::partition_of;

use crate::log::Chunk;
use crate::runtime::dataflow::{Answer, Ask, Fetcher};
use crate::runtime::replicas::Replicas;
use crate::source::{Chunks, SourceError};

/// About how much is fetched at once.
const FETCHED_BYTES: usize = 1 << 20;
const MAX_FETCHED: u64 = 4096;

/// Its calls block.
pub struct KeptChunks {
    replicas: Arc<Replicas>,
    state: usize,
    /// How many to ask for next. It follows their size.
    count: u64,
}

impl KeptChunks {
    /// `None` if the source `stream` keeps nothing.
    pub fn of(replicas: &Arc<Replicas>, stream: usize) -> Option<Self> {
        Some(Self {
            state: replicas.plan.sources[stream].kept?,
            replicas: replicas.clone(),
            count: 1,
        })
    }

    fn those_of(&self, numbers: Range<u64>) -> Result<Vec<(u64, Bytes)>, SourceError> {
        let ask =
            |key: String| (partition_of(&key, self.replicas.plan.partitions), Ask::Chunk { key });
        let (asks, fetcher) = (
            Vec::from_iter(numbers.clone().map(Chunk::key).map(ask)),
            Fetcher::new(&self.replicas, self.state, Default::default()),
        );
        let answers = self
            .replicas
            .resources
            .waiter
            .block_on(fetcher.fetch_all(&asks))
            .map_err(|it| it.message)?;
        let found = |(number, answer)| {
            if let Answer::Chunk(bytes) = answer { Some((number, bytes?)) } else { None }
        };
        Ok(numbers.zip(answers).filter_map(found).collect())
    }
}

impl Chunks for KeptChunks {
    fn fetch(
        &mut self,
        Range { mut start, end }: Range<u64>,
    ) -> Result<Vec<(u64, Bytes)>, SourceError> {
        while start < end {
            let found = self.those_of(start..end.min(start + self.count))?;
            if let Some(mean) =
                found.iter().map(|it| it.1.len()).sum::<usize>().checked_div(found.len())
            {
                self.count = ((FETCHED_BYTES / mean.max(1)) as u64)
                    .clamp(1, MAX_FETCHED.min(2 * self.count));
                return Ok(found);
            }
            // Chunks expire in order, so the first that is left can be searched for.
            let mut last = end;
            start += 1;
            while start < last {
                let middle = start.midpoint(last);
                (start, last) = if self.those_of(middle..middle + 1)?.is_empty() {
                    (middle + 1, last)
                } else {
                    (start, middle)
                };
            }
        }
        Ok(Vec::new())
    }
}
