//! Reads a source's Kafka topics in turn. Each has a consumer of its own.

mod ahead;
mod cursor;
mod registry;
mod topic;
mod watcher;

use std::collections::BTreeMap;
use std::time::Duration;

use cursor::Cursor;
pub use cursor::split_of_topic;
use itertools::Itertools;
use topic::TopicSource;

use super::{Intake, Read, Setup, Source, SourceError, Split};
use crate::job::KafkaSource;
use crate::log::{Mark, SplitId};
use crate::meter::Activity;

/// How long one call waits for the messages of a lone topic.
const POLL: Duration = Duration::from_millis(50);
/// None of several may keep the others waiting, so they are looked at this often.
const SHARED_POLL: Duration = Duration::from_millis(5);

pub struct Topics {
    topics: Vec<TopicSource>,
    last_read: usize,
    /// The splits of topics that an update has taken away. They would hold the watermark for ever.
    obsolete: Vec<SplitId>,
}

impl Topics {
    /// With `ends`, it is for a backfill, and reads only up to those marks.
    pub fn open(
        setup: Setup,
        settings: KafkaSource,
        ends: Option<&BTreeMap<SplitId, Mark>>,
    ) -> Result<Self, SourceError> {
        let wait = if settings.topics.len() == 1 { POLL } else { Duration::ZERO };
        let topics = settings
            .topics
            .iter()
            .map(|topic| TopicSource::open(&setup, &settings, topic, wait, ends))
            .try_collect()?;
        let is_read = |split, cursor| {
            settings.topics.iter().any(|it| Cursor::decode(&it.name, split, cursor).is_some())
        };
        let obsolete = setup
            .marks
            .iter()
            .filter(|(split, mark)| **split != SplitId::PUSH && !is_read(**split, &mark.cursor));
        Ok(Self { topics, last_read: 0, obsolete: obsolete.map(|(split, _)| *split).collect() })
    }
}

/// Finds what is wrong with the settings on this node. It sends nothing.
pub fn probe(settings: &KafkaSource) -> Result<(), SourceError> {
    settings.topics.iter().take(1).try_for_each(crate::kafka::probe)?;
    Ok(settings.registry.iter().try_for_each(|it| it.client(registry::WAIT).map(drop))?)
}

impl Source for Topics {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        if let Some(split) = self.obsolete.pop() {
            return Ok(Read::Forget(split));
        }
        let count = self.topics.len();
        for _ in 0..count {
            self.last_read = (self.last_read + 1) % count;
            match self.topics[self.last_read].read(intake)? {
                Read::Idle(_) if count > 1 => {}
                read => return Ok(read),
            }
        }
        Ok(Read::Idle(SHARED_POLL))
    }

    fn divisible(&self) -> Vec<Split> {
        let is_settled =
            self.obsolete.is_empty() && self.topics.iter().all(TopicSource::is_settled);
        self.topics.iter().filter(|_| is_settled).flat_map(Source::divisible).collect()
    }

    fn keep_to(&mut self, splits: &[Split]) -> Result<(), SourceError> {
        self.obsolete.clear();
        self.topics.iter_mut().try_for_each(|topic| topic.keep_to(splits))
    }

    fn holds_back(&self) -> bool {
        self.topics.iter().any(|topic| !topic.has_begun() || topic.holds_back())
    }

    fn is_behind(&self) -> Option<bool> {
        self.topics[self.last_read].is_behind()
    }

    fn made_durable(&self, split: SplitId, cursor: &[u8]) {
        self.topics.iter().for_each(|topic| topic.made_durable(split, cursor));
    }

    fn lag_records(&self) -> u64 {
        self.topics.iter().map(Source::lag_records).sum()
    }

    fn has_caught_up(&self) -> bool {
        self.topics.iter().all(Source::has_caught_up)
    }

    fn activity(&self) -> Activity {
        let all = Vec::from_iter(self.topics.iter().map(Source::activity));
        [Activity::Unreachable, Activity::Working]
            .into_iter()
            .find(|it| all.contains(it))
            .unwrap_or(Activity::Idle)
    }

    fn condition(&self) -> Option<String> {
        Some(self.topics.iter().filter_map(Source::condition).unique().join("; "))
    }
}
