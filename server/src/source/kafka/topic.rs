//! Reads a Kafka topic from the offsets in the job's marks.
//!
//! The consumer is never repaired. Whatever goes wrong with it, it is dropped with all that it has
//! fetched; a new look at the topic tells what has happened; and another starts from the offsets.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::ahead::ConsumerAhead;
use super::cursor::{Cursor, PartitionCursor, TopicCursor};
use super::registry::Registry;
use super::watcher::{Survey, Watcher};
use crate::access::Access;
use crate::format::{Message, MessageDecoder};
use crate::job;
use crate::kafka::{Admin, Consumer, Fetched, TopicId};
use crate::log::{Mark, SplitId};
use crate::meter::Activity;
use crate::source::{Intake, Read, Setup, Source, SourceError, Split};

/// How soon the watcher's findings are looked at again while there is no consumer.
const RECHECK: Duration = Duration::from_millis(10);
/// An older survey no longer shows that a partition has nothing more.
const MAX_SURVEY_AGE: Duration = Duration::from_secs(5);

/// How long a broker that is behind may still tell of a topic that has been made anew.
const STALE_METADATA: Duration = Duration::from_secs(60);

struct Partition {
    position: PartitionCursor,
    /// What the log was last told, in this run.
    is_behind: Option<bool>,
    /// Another node reads it.
    is_elsewhere: bool,
}

/// Why the consumer was dropped.
struct Halt {
    at: Instant,
    /// The partition that no longer has its next offset.
    out_of_range: Option<usize>,
}

pub struct TopicSource {
    topic: job::Topic,
    starts_at_latest: bool,
    skips_losses: bool,
    /// How long one read waits for messages.
    wait: Duration,
    registry: Option<Registry>,
    access: Option<Access>,
    has_event_time: bool,
    decoder: MessageDecoder,
    origin: Option<TopicCursor>,
    /// For a backfill: where the source itself is. A partition that is not among them has nothing to read.
    ends: Option<Vec<PartitionCursor>>,
    /// The id of the topic that this one has replaced, and when it did.
    replaced: Option<(TopicId, Instant)>,
    partitions: Vec<Partition>,
    /// If it reads only some of them: those.
    share: Option<Vec<SplitId>>,
    /// How many there were when it was divided, if this is the source that was.
    divided: Option<usize>,
    /// The partitions of earlier generations that the log still knows of. One that the new topic
    /// lacks would hold the watermark for ever.
    obsolete: Vec<PartitionCursor>,
    /// The one that the last frame was about.
    last_read: Option<usize>,
    /// The newest survey, if it is recent and nothing has failed since.
    survey: Option<Arc<Survey>>,
    consumer: Option<ConsumerAhead>,
    halt: Option<Halt>,
    /// A fetch's failure, with its partition. It stands until that partition is read again.
    fetch_problem: Option<(usize, String)>,
    watcher: Watcher,
}

/// Those of one topic.
fn cursors_in(
    topic: &str,
    marks: &BTreeMap<SplitId, Mark>,
) -> (Option<TopicCursor>, Vec<PartitionCursor>) {
    let (mut origin, mut positions) = (None, Vec::new());
    for (split, mark) in marks {
        match Cursor::decode(topic, *split, &mark.cursor) {
            Some(Cursor::Topic(found)) => origin = Some(found),
            Some(Cursor::Partition(position)) => positions.push(position),
            None => {}
        }
    }
    (origin, positions)
}

/// The offset that a partition is read up to.
fn end_of(ends: Option<&[PartitionCursor]>, at: &PartitionCursor) -> i64 {
    let is_it =
        |it: &&PartitionCursor| (it.generation, it.partition) == (at.generation, at.partition);
    ends.map_or(i64::MAX, |all| all.iter().find(is_it).map_or(0, |it| it.next))
}

impl TopicSource {
    pub fn open(
        setup: &Setup,
        settings: &job::KafkaSource,
        topic: &job::Topic,
        wait: Duration,
        ends: Option<&BTreeMap<SplitId, Mark>>,
    ) -> Result<Self, SourceError> {
        let Setup { plan, limits, marks, access, .. } = setup;
        let decoder = MessageDecoder::new(&topic.name, &plan.input, &plan.fields, *limits)
            .map_err(|it| it.0)?;
        let group = topic.properties.group().map_or(format!("qstate-{}", plan.job), str::to_owned);
        let admin = Admin::new(topic, access.as_ref(), &group).map_err(|it| it.0)?;
        let watcher = Watcher::start(admin, group)
            .map_err(|error| format!("cannot start a thread: {error}"))?;

        let (mut origin, positions) = cursors_in(&topic.name, marks);
        let ends = ends.map(|marks| {
            let ends;
            (origin, ends) = cursors_in(&topic.name, marks);
            ends
        });
        let generation = origin.as_ref().map(|origin| origin.generation);
        let (positions, obsolete): (Vec<_>, Vec<_>) =
            positions.into_iter().partition(|position| Some(position.generation) == generation);
        let mut source = Self {
            topic: topic.clone(),
            starts_at_latest: settings.starts_at_latest,
            skips_losses: settings.skips_losses,
            wait,
            registry: settings
                .registry
                .as_deref()
                .map(|it| Registry::new(it.clone(), access.clone())),
            access: access.clone(),
            has_event_time: plan.time.is_some(),
            decoder,
            origin,
            ends,
            replaced: None,
            partitions: Vec::new(),
            share: None,
            divided: None,
            obsolete,
            last_read: None,
            survey: None,
            consumer: None,
            halt: None,
            fetch_problem: None,
            watcher,
        };
        source.grow_to(0);
        for position in positions {
            source.grow_to(position.partition + 1);
            source.partitions[position.partition].position = position;
        }
        Ok(source)
    }

    /// Adds partitions until there are `count`, and at least those that the origin has.
    fn grow_to(&mut self, count: usize) {
        let Some(origin) = &self.origin else { return };
        for index in self.partitions.len()..count.max(origin.starts.len()) {
            let position = origin.start_of(index);
            let split = Cursor::Partition(position).split(&self.topic.name);
            let is_elsewhere = self.share.as_ref().is_some_and(|it| !it.contains(&split));
            self.partitions.push(Partition { position, is_behind: None, is_elsewhere });
            self.consumer = None;
        }
    }

    /// Acts on a survey, and returns what the log must be told of it first.
    fn apply_survey(&mut self, survey: &Survey) -> Result<Option<Read>, SourceError> {
        let is_stale =
            |(id, at): &(TopicId, Instant)| *id == survey.id && at.elapsed() < STALE_METADATA;
        let has_changed = self.origin.as_ref().is_none_or(|it| it.id.contradicts(&survey.id))
            || self.divided.is_some_and(|count| survey.partitions > count);
        match &self.origin {
            Some(_) if self.replaced.as_ref().is_some_and(is_stale) => return Ok(None),
            _ if self.share.is_some() && has_changed => {
                return Err(SourceError(format!("the topic '{}' has changed", self.topic.name)));
            }
            None => return Ok(self.begin(survey)),
            Some(origin) if origin.id.contradicts(&survey.id) => {
                self.consumer = None;
                if survey.offsets.is_some() {
                    let loss = "it has been deleted and made anew, or these are other brokers";
                    self.allow_loss(loss, "read the new one from its beginning")?;
                }
                return Ok(self.begin(survey));
            }
            Some(_) => self.grow_to(survey.partitions),
        }
        match self.halt {
            Some(Halt { at, .. }) if survey.began < at => return Ok(None),
            Some(Halt { out_of_range: Some(index), .. }) => {
                let kept = survey.offsets.as_ref().and_then(|offsets| offsets.get(index));
                return kept.map(|kept| self.move_into(index, kept)).transpose();
            }
            _ => self.halt = None,
        }
        if self.consumer.is_none() {
            let offsets = self.own().map(|it| (it.position.partition as i32, it.position.next));
            let consumer = Consumer::start(
                &self.topic,
                self.access.as_ref(),
                offsets,
                self.decoder.reads_headers(),
            );
            self.consumer = Some(ConsumerAhead::new(consumer.map_err(|it| it.0)?));
        }
        Ok(None)
    }

    /// Fixes where the partitions of a topic that is new to the job start, if the survey tells.
    fn begin(&mut self, survey: &Survey) -> Option<Read> {
        let (offsets, former) = (survey.offsets.as_ref()?, self.origin.take());
        let at_end = self.starts_at_latest && former.is_none();
        let origin = TopicCursor {
            generation: former.as_ref().map_or(0, |former| former.generation + 1),
            id: survey.id.clone(),
            starts: offsets.iter().map(|kept| if at_end { kept.end } else { kept.start }).collect(),
        };
        self.replaced = former.map(|former| (former.id, Instant::now()));
        self.origin = Some(origin.clone());
        self.obsolete.extend(self.partitions.drain(..).map(|partition| partition.position));
        (self.halt, self.fetch_problem, self.last_read) = (None, None, None);
        self.grow_to(0);
        Some(Cursor::Topic(origin).frame(&self.topic.name))
    }

    /// Moves a partition whose next offset is gone to the nearest one that is `kept`.
    fn move_into(&mut self, index: usize, kept: &Range<i64>) -> Result<Read, SourceError> {
        let next = self.partitions[index].position.next;
        let loss = if next < kept.start {
            let last = kept.start - 1;
            format!(
                "offsets {next} to {last} of partition {index} were removed before they were read"
            )
        } else {
            format!(
                "partition {index} has been cut back to before offset {next}, where the job was"
            )
        };
        self.allow_loss(&loss, "go on with what is left")?;
        let position = &mut self.partitions[index].position;
        position.next = next.min(kept.end).max(kept.start);
        position.lost += position.next.abs_diff(next);
        self.halt = None;
        Ok(self.frame_of(index))
    }

    /// Fails the job, unless it has asked to go on after a loss.
    fn allow_loss(&self, loss: &str, remedy: &str) -> Result<(), SourceError> {
        let topic = &self.topic.name;
        if self.skips_losses {
            tracing::warn!("the topic '{topic}' has lost data: {loss}");
            return Ok(());
        }
        Err(SourceError(format!(
            "the topic '{topic}' has lost data: {loss}; to {remedy}, set on_data_loss = \"skip\" in \
             [source] and submit the job again"
        )))
    }

    fn consume(&mut self, intake: &mut dyn Intake) -> Read {
        let (Some(ahead), Some(origin)) = (&mut self.consumer, &self.origin) else {
            return Read::Idle(RECHECK);
        };
        let unread = |consumer: &Consumer, index: usize| {
            let is_same_topic = !consumer.topic_id().is_some_and(|id| id.contradicts(&origin.id));
            let position = &self.partitions.get(index).filter(|_| is_same_topic)?.position;
            Some(position.next..end_of(self.ends.as_deref(), position))
        };
        ahead.fork(intake, &self.decoder, unread);
        if let Some((index, next)) = ahead.join(intake, &mut self.decoder) {
            return self.move_to(index, next);
        }
        // No message is on another thread now, so the decoder's schemas may change.
        if self.registry.as_mut().is_some_and(|it| it.is_awaited(&mut self.decoder, self.wait)) {
            return Read::Idle(Duration::ZERO);
        }
        let consumer = &mut ahead.consumer;
        let Some((index, fetched)) = consumer.peek(self.wait) else {
            return Read::Idle(Duration::ZERO);
        };
        let Some(Range { start: mut next, end }) = unread(consumer, index) else {
            return self.drop_consumer(None);
        };
        match fetched {
            Fetched::Messages => {
                let (needs, mut missing) = (self.decoder.needs(), None);
                let is_past = |message: &Message| message.offset as i64 >= end;
                if consumer.take_messages(index, &mut 0, is_past).count() > 0 {
                    return self.move_to(index, next.max(end));
                }
                let may_take = |message: &Message| {
                    missing = needs.missing_for(message);
                    missing.is_none() && !is_past(message)
                };
                intake.drain_messages(
                    &mut consumer.take_messages(index, &mut next, may_take),
                    &mut self.decoder,
                );
                self.registry
                    .iter_mut()
                    .zip(missing)
                    .for_each(|(registry, id)| registry.ask_for(id));
            }
            Fetched::End(offset) => {
                consumer.skip();
                next = next.max(offset.min(end));
            }
            Fetched::OutOfRange => return self.drop_consumer(Some(index)),
            Fetched::Failed(problem) => {
                let problem = format!("cannot read partition {index} at offset {next}: {problem}");
                self.fetch_problem = Some((index, problem));
                return self.drop_consumer(None);
            }
        }
        self.move_to(index, next)
    }

    fn move_to(&mut self, index: usize, next: i64) -> Read {
        let has_moved = std::mem::replace(&mut self.partitions[index].position.next, next) != next;
        self.fetch_problem.take_if(|(failed, _)| *failed == index);
        if has_moved { self.frame_of(index) } else { Read::Idle(Duration::ZERO) }
    }

    fn drop_consumer(&mut self, out_of_range: Option<usize>) -> Read {
        (self.consumer, self.halt) = (None, Some(Halt { at: Instant::now(), out_of_range }));
        Read::Idle(RECHECK)
    }

    /// Whether a partition has, or may have, more than was read. Only event time needs to know.
    fn is_behind_now(&self, position: &PartitionCursor) -> Option<bool> {
        if self.ends.is_some() {
            return Some(position.next < end_of(self.ends.as_deref(), position));
        }
        let offsets = self.survey.as_ref().and_then(|survey| survey.offsets.as_ref());
        let kept = offsets.and_then(|offsets| offsets.get(position.partition));
        self.has_event_time.then(|| kept.is_none_or(|kept| position.next < kept.end))
    }

    /// A partition of which the log has yet to be told that it is behind, or no longer is.
    fn unreported(&self) -> Option<usize> {
        self.own()
            .find(|it| it.is_behind != self.is_behind_now(&it.position))
            .map(|it| it.position.partition)
    }

    fn own(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(|it| !it.is_elsewhere)
    }

    /// Whether it is reading, and the log has been told all that concerns the whole topic.
    pub fn is_settled(&self) -> bool {
        self.consumer.is_some() && self.obsolete.is_empty() && self.problem().is_none()
    }

    /// Whether the log knows where its partitions start.
    pub fn has_begun(&self) -> bool {
        self.origin.is_some()
    }

    fn problem(&self) -> Option<String> {
        let of_fetch = self.fetch_problem.as_ref().map(|(_, problem)| problem.clone());
        self.watcher
            .findings()
            .problem
            .or(of_fetch)
            .or_else(|| self.registry.as_ref()?.problem.clone())
    }

    fn frame_of(&mut self, index: usize) -> Read {
        let position = self.partitions[index].position;
        self.partitions[index].is_behind = self.is_behind_now(&position);
        self.last_read = Some(index);
        Cursor::Partition(position).frame(&self.topic.name)
    }
}

impl Source for TopicSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        // It comes first, since a new partition has the split of the old one with its number.
        if let Some(position) = self.obsolete.pop() {
            return Ok(Read::Forget(Cursor::Partition(position).split(&self.topic.name)));
        }
        let findings = self.watcher.findings();
        let survey = findings.survey;
        let is_current =
            |it: &Arc<Survey>| findings.problem.is_none() && it.began.elapsed() < MAX_SURVEY_AGE;
        self.survey = survey.clone().filter(is_current);
        if let Some(read) = survey.map(|survey| self.apply_survey(&survey)).transpose()?.flatten() {
            return Ok(read);
        }
        Ok(match self.unreported() {
            Some(index) => self.frame_of(index),
            None => self.consume(intake),
        })
    }

    fn divisible(&self) -> Vec<Split> {
        let ids =
            self.partitions.iter().map(|it| Cursor::Partition(it.position).split(&self.topic.name));
        ids.map(|id| Split { id, name: String::new(), start: Bytes::new() }).collect()
    }

    fn keep_to(&mut self, splits: &[Split]) -> Result<(), SourceError> {
        let share = self.share.insert(splits.iter().map(|it| it.id).collect());
        for partition in &mut self.partitions {
            partition.is_elsewhere =
                !share.contains(&Cursor::Partition(partition.position).split(&self.topic.name));
        }
        self.divided = self.consumer.take().map(|_| self.partitions.len());
        self.obsolete.clear();
        Ok(())
    }

    /// A frame is about one split, so the watermark stands still until the log knows of them all.
    fn holds_back(&self) -> bool {
        self.unreported().is_some()
    }

    fn is_behind(&self) -> Option<bool> {
        self.partitions.get(self.last_read?)?.is_behind
    }

    fn made_durable(&self, split: SplitId, cursor: &[u8]) {
        if let Some(cursor) = Cursor::decode(&self.topic.name, split, cursor) {
            self.watcher.made_durable(cursor);
        }
    }

    fn lag_records(&self) -> u64 {
        let survey = self.watcher.findings().survey;
        let offsets = survey.iter().flat_map(|survey| survey.offsets.iter().flatten());
        let waiting = offsets.enumerate().map(|(index, kept)| match self.partitions.get(index) {
            Some(partition) if !partition.is_elsewhere => kept.end - partition.position.next,
            // A source that waits for a lookup has yet to take its partitions on.
            None if self.share.is_none() && (self.has_begun() || !self.starts_at_latest) => {
                kept.end - kept.start
            }
            _ => 0,
        });
        waiting.map(|count| count.max(0) as u64).sum()
    }

    /// A topic's lag reads as none until its partitions' ends are known, as just after a restart.
    fn has_caught_up(&self) -> bool {
        if let Some(ends) = &self.ends {
            let is_known = |it: &PartitionCursor| {
                it.partition < self.partitions.len()
                    || self.origin.as_ref().is_none_or(|origin| origin.generation != it.generation)
            };
            return ends.iter().all(is_known)
                && self.partitions.iter().all(|it| it.is_behind == Some(false));
        }
        let survey = self.watcher.findings().survey;
        let ends = survey.iter().flat_map(|survey| survey.offsets.iter().flatten()).count();
        ends > 0
            && ends == self.partitions.len()
            && !self.holds_back()
            && self.activity() == Activity::Idle
    }

    /// Waiting for messages that the brokers are known to have is work.
    fn activity(&self) -> Activity {
        if self.problem().is_some() {
            Activity::Unreachable
        } else if self.lag_records() > 0 {
            Activity::Working
        } else {
            Activity::Idle
        }
    }

    fn condition(&self) -> Option<String> {
        let (findings, topic) = (self.watcher.findings(), &self.topic.name);
        let mut parts = vec![match (self.problem(), &self.consumer, self.partitions.len()) {
            (Some(problem), ..) => format!("retrying: {problem}"),
            (None, None, _) => "connecting".to_owned(),
            (None, Some(_), 1) => format!("reading 1 partition of '{topic}'"),
            (None, Some(_), count) => format!("reading {count} partitions of '{topic}'"),
        }];
        parts.extend(findings.commit_problem);
        let lost: u64 = self.own().map(|partition| partition.position.lost).sum();
        parts.extend((lost > 0).then(|| format!("{lost} offsets were lost")));
        let is_remade = self.origin.as_ref().is_some_and(|origin| origin.generation > 0);
        parts.extend(is_remade.then(|| "the topic has been made anew".to_owned()));
        Some(parts.join("; "))
    }
}
