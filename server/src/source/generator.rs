//! Makes `{userId, itemId}` events. Each depends only on the seed and its own number, so a restart
//! goes on with the same sequence.

use std::time::{Duration, Instant};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Drained, Intake, Read, Setup, Source, SourceError};
use crate::format::{Bookmark, Format, Parser};
use crate::job::Generator;
use crate::log::SplitId;

pub const SPLIT: SplitId = SplitId(1);
const USERS: u64 = 1_000_000;
const DIGITS: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const MAX_EVENTS_AT_ONCE: u64 = 16_384;
/// A paced generator makes the events that are due this often, which is also how often its log syncs.
const TICK: Duration = Duration::from_millis(10);
/// After a stall it catches up on no more than this, instead of flooding the job.
const MAX_LAG: Duration = Duration::from_secs(1);

pub struct GeneratorSource {
    settings: Generator,
    item_digits: u32,
    made: u64,
    /// The moment up to which the rate has been met.
    made_until: Instant,
    parser: Parser,
    has_backlog: bool,
    text: Vec<u8>,
}

impl GeneratorSource {
    pub fn new(setup: &Setup, settings: Generator) -> Self {
        Self {
            item_digits: (settings.keys - 1).checked_ilog(36).map_or(0, |log| log + 1).max(3),
            made: setup.marks.get(&SPLIT).map_or(0, |mark| mark.tally.received),
            made_until: Instant::now(),
            parser: setup.parser(Format::Json, Bookmark::default()),
            has_backlog: false,
            text: Vec::new(),
            settings,
        }
    }

    /// How many events to make now.
    fn take_due(&mut self, most: u64) -> u64 {
        let Some(rate) = self.settings.events_per_second else { return most };
        let mut lag = self.made_until.elapsed();
        if lag < TICK {
            return 0;
        }
        if lag > MAX_LAG + TICK {
            self.made_until += lag - MAX_LAG;
            lag = MAX_LAG;
        }
        let due = most.min((lag.as_secs_f64() * rate as f64) as u64);
        self.made_until += Duration::from_secs_f64(due as f64 / rate as f64);
        due
    }

    fn write_event(&mut self, number: u64) {
        let draw = |seed| xxh3_64_with_seed(&number.to_le_bytes(), seed);
        let (user, item) =
            (draw(!self.settings.seed) % USERS, draw(self.settings.seed) % self.settings.keys);
        self.text.extend_from_slice(b"{\"userId\":");
        self.text.extend_from_slice(itoa::Buffer::new().format(user).as_bytes());
        self.text.extend_from_slice(b",\"itemId\":\"");
        let places = (0..self.item_digits).rev();
        self.text.extend(places.map(|place| DIGITS[(item / 36u64.pow(place) % 36) as usize]));
        self.text.extend_from_slice(b"\"}\n");
    }
}

impl Source for GeneratorSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        if !self.has_backlog {
            let left =
                self.settings.count.map_or(u64::MAX, |count| count.saturating_sub(self.made));
            if left == 0 {
                return Ok(Read::Finished);
            }
            let due = self.take_due(left.min(MAX_EVENTS_AT_ONCE));
            if due == 0 {
                return Ok(Read::Idle(TICK));
            }
            self.text.clear();
            (self.made..self.made + due).for_each(|number| self.write_event(number));
            self.parser.push(&self.text);
            self.made += due;
        }
        let drained = intake.drain(&mut self.parser).map_err(|error| error.0)?;
        self.has_backlog = drained == Drained::Full;
        Ok(Read::Records { split: SPLIT, name: "generator".to_owned(), cursor: Bytes::new() })
    }
}
