//! Finds the keys that a posted event has, by routing it into a batch that is then thrown away.

use std::io::BufRead;
use std::sync::Arc;

use qstate_proto::ApiError;

use super::batch::{Allowance, Batch, Strays};
use super::lookups::Lookups;
use super::push::{LOOKUP_WAIT, new_parser, unreadable};
use crate::error::{bad_request, not_ready};
use crate::format::{Format, Limits};
use crate::job::Plan;
use crate::source::Intake;
use crate::source::compression::{self, BLOCK_BYTES};

/// By state index. An event has none if a step drops it, or if its key is NULL.
pub fn keys_of_event<'p>(
    (plan, source): (&'p Plan, Option<&str>),
    lookups: Arc<dyn Lookups>,
    limits: Limits,
    allowance: Allowance<'p>,
    format: Option<Format>,
    body: impl BufRead + Send + 'static,
) -> Result<Vec<Option<String>>, ApiError> {
    let mut body = compression::decompressed(body).map_err(unreadable)?;
    let source = plan.source_named(source).map_err(bad_request)?;
    let mut parser = new_parser(source, limits, format);
    let mut batch = Batch::new(plan, source.stream, limits, allowance, Strays::default())
        .with_lookups(Some(lookups), |waited| waited < LOOKUP_WAIT);
    batch.note_keys();
    batch.stop_after(1);
    let (mut records, mut at_end) = (0, false);
    while records < 2 && !at_end {
        let block = body.fill_buf().map_err(unreadable)?;
        let length = block.len().min(BLOCK_BYTES);
        parser.push(&block[..length]);
        body.consume(length);
        at_end = length == 0;
        if at_end {
            parser.close();
        }
        // One record at a time, so that no more is decoded than it takes to refuse a second.
        for _ in 0..2 {
            batch.drain(&mut parser).map_err(unreadable)?;
            batch.check_is_whole().map_err(|why| not_ready(format!("the job is {why}")))?;
            records += batch.take_records().mark.tally.received;
            batch.stop_after(1);
        }
    }
    if records != 1 {
        return Err(bad_request("a post that reads must have exactly one event"));
    }
    let mut keys = vec![None; plan.states.len()];
    for (state, key) in batch.into_keys() {
        if keys[state].get_or_insert_with(|| key.clone()) != &key {
            return Err(bad_request(
                "a post that reads must have exactly one event, and the job makes several of this one",
            ));
        }
    }
    Ok(keys)
}
