//! Reads a source, or a share of its splits, into frames. It is the same on every node.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::metered::Metered;
use super::stop::Stop;
use crate::log::{Origin, Payload, Records};
use crate::meter::{Activity, Stages};
use crate::router::{Blocked, Inlets, PATIENCE};
use crate::source::{Read, Source, SourceError};

/// How often a source looks whether the states that it looks up can be read.
const LOOKUP_POLL: Duration = Duration::from_millis(20);

/// How a source is doing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    /// What it is doing or waiting for.
    pub condition: Option<String>,
    pub lag_records: u64,
    /// It may have input that it cannot give now, and so is not idle.
    pub(super) is_held_up: bool,
    pub(super) holds_back: bool,
    pub(super) is_unreachable: bool,
}

/// Where the frames go.
pub(super) trait Outlet {
    /// Waits a moment for room for a frame.
    fn admit(&mut self) -> Result<(), Blocked>;

    /// It comes before each read, and says whether to go on.
    fn tell(&mut self, source: &dyn Source, status: SourceStatus) -> bool;

    /// Takes what a read has made, and says whether to go on. With `has_loaded`, the source has given all that
    /// it had at the start.
    fn put(&mut self, payload: Option<Payload>, has_loaded: bool) -> bool;
}

/// Returns whether `source` has been read no further than its outlet has taken, and so could go on.
pub(super) fn read(
    source: &mut dyn Source,
    (inlets, stream): (&Inlets, usize),
    stages: &Stages,
    stop: &Stop,
    outlet: &mut impl Outlet,
) -> Result<bool, SourceError> {
    let mut metered =
        Metered::new(inlets.batch(stream, false, |_| !stop.sleep(Duration::ZERO)), stages);
    let mut pause = Duration::ZERO;
    while !stop.sleep(std::mem::take(&mut pause)) {
        // Room comes first, so that what has been read never waits.
        let room = outlet.admit().and_then(|()| Ok(metered.batch.check_lookups()?));
        let condition = match &room {
            Err(full @ Blocked::DiskFull { .. }) => Some(format!("disk_full: {full}")),
            Err(Blocked::Lookup(why)) => Some(why.to_string()),
            _ => source.condition(),
        };
        let lag_records = source.lag_records();
        let is_unreachable = source.activity() == Activity::Unreachable;
        // While it waits for a lookup, it does not find out which of its splits are behind.
        let is_waiting = matches!(room, Err(Blocked::Lookup(_)));
        let (is_held_up, holds_back) =
            (is_unreachable || lag_records > 0 || is_waiting, is_waiting || source.holds_back());
        if !outlet.tell(
            source,
            SourceStatus { condition, lag_records, is_held_up, holds_back, is_unreachable },
        ) {
            break;
        }
        if let Err(blocked) = room {
            pause = match blocked {
                Blocked::Behind | Blocked::SinkBehind => Duration::ZERO,
                Blocked::DiskFull { .. } => PATIENCE,
                Blocked::Lookup(_) => LOOKUP_POLL,
                Blocked::Cancelled | Blocked::Ended(_) => return Ok(false),
            };
            continue;
        }
        let (read, batch) = (metered.read(source)?, &mut metered.batch);
        if batch.check_is_whole().is_err() {
            return Ok(false);
        }
        let is_empty = batch.tally().received == 0;
        let has_read_all =
            matches!(read, Read::Idle(_) | Read::Finished) || source.is_behind() == Some(false);
        let has_loaded = has_read_all && source.has_caught_up();
        let payload = match read {
            Read::Records { cursor, .. } if is_empty && cursor.is_empty() => continue,
            Read::Records { split, name, cursor } => {
                let origin = Origin::Pulled {
                    split,
                    is_behind: source.is_behind(),
                    holds_back: source.holds_back(),
                    ends_split: source.has_ended(split),
                };
                let mut records = Records { origin, source: name, ..batch.take_records() };
                records.mark.cursor = cursor;
                Some(records.into())
            }
            Read::Forget(split) => Some(Payload::SplitForgotten { stream, split }),
            Read::Finished => Some(Payload::Ended { stream }),
            Read::Idle(duration) => {
                pause = duration;
                None
            }
        };
        if !outlet.put(payload, has_loaded) {
            return Ok(false);
        }
    }
    Ok(true)
}
