//! Reads the objects in S3 that a path names, each record once: to their end, or with `follow` as more appear.
//!
//! An object never changes, but another can take its key. So a split is a key with its entity tag. The source
//! works in rounds: it lists the keys a page at a time, and then reads the objects that it has not finished.

mod bucket;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bucket::{Bucket, Failure, Object, Ranges, Stream};
use bytes::Bytes;
use glob::{MatchOptions, Pattern};
use object_store::ObjectMeta;
use qstate_proto::codec;
use serde::{Deserialize, Serialize};

use super::bookkeeping::is_bookkeeping;
use super::reader::{CHANGED, Reader, Stopped};
use super::{Intake, Read, Setup, Source, SourceError, Split, all_but_last, compression};
use crate::backoff::Backoff;
use crate::format::{Bookmark, Format};
use crate::job::Objects;
use crate::log::SplitId;
use crate::meter::Activity;
use crate::text::printable;

/// How long it waits between two listings, for each page that the last one had. A store charges for each.
const POLL: Duration = Duration::from_secs(1);
/// How long a followed object that the store has refused is left alone.
const REFUSALS_LAST: Duration = Duration::from_secs(60);
/// How many splits whose objects are gone are remembered, in case those come back.
const MAX_ORPHANS: usize = 256;
const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// A split's mark.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    url: String,
    bookmark: Bookmark,
    is_finished: bool,
}

/// A listing that is under way.
#[derive(Default)]
struct Listing {
    found: Vec<(SplitId, ObjectMeta)>,
    present: BTreeSet<SplitId>,
    page_token: Option<String>,
    pages: u32,
}

pub struct ObjectSource {
    setup: Setup,
    settings: Objects,
    pattern: Pattern,
    cursors: BTreeMap<SplitId, Cursor>,
    listing: Option<Listing>,
    queue: VecDeque<(SplitId, ObjectMeta)>,
    current: Option<(SplitId, Arc<Object>, Reader<Stream>)>,
    to_forget: Vec<SplitId>,
    /// The followed objects that cannot be read, and why. One that the store has refused has the time of
    /// that, and any other stays so until it is replaced.
    unreadable: BTreeMap<SplitId, (String, Option<Instant>)>,
    /// Why the last request failed, if it did.
    outage: Option<String>,
    backoff: Backoff,
    /// Of the next listing.
    due: Instant,
    /// What ends the job, once the records before it are logged.
    failure: Option<SourceError>,
    /// If it reads only some of the objects: those.
    share: Option<BTreeSet<SplitId>>,
    /// It comes last, since what is above has requests on its thread.
    bucket: Bucket,
}

impl ObjectSource {
    pub fn open(setup: Setup, settings: Objects) -> Result<Self, SourceError> {
        let marks = setup.marks.iter().filter(|(split, _)| **split != SplitId::PUSH);
        let cursors = marks
            .map(|(split, mark)| codec::decode(&mark.cursor).map(|(cursor, _)| (*split, cursor)));
        let (queue, current, to_forget, unreadable, outage, backoff, failure) = Default::default();
        Ok(Self {
            cursors: cursors.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            bucket: Bucket::connect(&settings.bucket, setup.access.as_ref())?,
            pattern: Pattern::new(&settings.pattern).map_err(|error| error.to_string())?,
            listing: Some(Listing::default()),
            due: Instant::now(),
            share: None,
            setup,
            settings,
            queue,
            current,
            to_forget,
            unreadable,
            outage,
            backoff,
            failure,
        })
    }

    /// Fails if the store refuses the listing, or if a job that does not follow would fail on its first page.
    /// A store that cannot be reached is left for the job to wait for.
    pub fn probe(mut self, intake: &mut dyn Intake) -> Result<(), SourceError> {
        let mut listing = Listing::default();
        match self.list_page(&mut listing) {
            Err(failure) if failure.is_refusal => Err(self.cannot_list(failure)),
            Ok(())
                if !self.settings.follow
                    && (listing.page_token.is_none() || !listing.found.is_empty()) =>
            {
                self.listing = None;
                self.finish(listing)?;
                self.read(intake)?;
                self.failure.map_or(Ok(()), Err)
            }
            _ => Ok(()),
        }
    }

    fn cannot_list(&self, problem: impl Display) -> SourceError {
        cannot_read(&self.settings.url_of(&self.settings.pattern), problem)
    }

    fn list_page(&self, listing: &mut Listing) -> Result<(), Failure> {
        let Objects { pattern, .. } = &self.settings;
        let prefix = pattern.split(['*', '?', '[']).next().unwrap_or_default();
        let objects;
        (objects, listing.page_token) = self.bucket.list(prefix, listing.page_token.clone())?;
        listing.pages += 1;
        let is_named = |key: &str| {
            // To refuse another team's checkpoint would be to name it.
            let name = key.rsplit('/').next().unwrap_or_default();
            self.setup.access.iter().all(|it| it.check_name(name).is_ok())
                && (key == pattern
                    || self.pattern.matches_with(key, MATCHING) && !is_bookkeeping(key, pattern))
        };
        // Folders are empty objects.
        for object in objects.into_iter().filter(|it| it.size > 0 && is_named(it.location.as_ref()))
        {
            let name = [
                self.settings.url_of(object.location.as_ref()),
                object.e_tag.clone().unwrap_or_default(),
            ];
            // The top bit keeps it apart from pushed input.
            let split = SplitId(xxhash_rust::xxh3::xxh3_64(name.join("\0").as_bytes()) | 1 << 63);
            listing.present.insert(split);
            if !self.cursors.get(&split).is_some_and(|it| it.is_finished)
                && !self.unreadable.contains_key(&split)
            {
                listing.found.push((split, object));
            }
        }
        Ok(())
    }

    /// Acts on a whole listing.
    fn finish(
        &mut self,
        Listing { mut found, present, pages, .. }: Listing,
    ) -> Result<(), SourceError> {
        if let Some(share) = &self.share {
            self.queue = found.into_iter().filter(|(split, _)| share.contains(split)).collect();
            return Ok(());
        }
        let gone =
            Vec::from_iter(self.cursors.iter().filter(|(split, _)| !present.contains(split)));
        if self.settings.follow {
            self.to_forget = gone.iter().skip(MAX_ORPHANS).map(|(split, _)| **split).collect();
            self.unreadable.retain(|split, (_, refused)| {
                present.contains(split) && refused.is_none_or(|at| at.elapsed() < REFUSALS_LAST)
            });
            self.due = Instant::now() + POLL * pages;
            found.sort_by_key(|(_, object)| object.last_modified);
        } else {
            let urls = BTreeSet::from_iter(
                found.iter().map(|(_, it)| self.settings.url_of(it.location.as_ref())),
            );
            let folder = self.settings.url_of("");
            let is_named = |url: &str| {
                url.strip_prefix(&folder)
                    .is_some_and(|key| self.pattern.matches_with(key, MATCHING))
            };
            let is_changed =
                |it: &&Cursor| urls.contains(&it.url) || (!it.is_finished && is_named(&it.url));
            if let Some(changed) = gone.iter().map(|(_, cursor)| *cursor).find(is_changed) {
                return Err(cannot_read(&changed.url, CHANGED));
            }
            if present.is_empty() {
                return Err(self.cannot_list("there is no such object"));
            }
        }
        self.queue = found.into();
        Ok(())
    }

    /// After a request has failed, it lists again, since the object may be gone or replaced.
    fn retry(&mut self, problem: SourceError) -> Duration {
        (self.outage, self.listing) = (Some(problem.0), Some(Listing::default()));
        self.queue.clear();
        // Their cause may be this one, such as credentials that have expired.
        self.unreadable.retain(|_, (_, refused)| refused.is_none());
        let pause = self.backoff.next_pause();
        self.due = Instant::now() + pause;
        pause
    }

    fn list_further(&mut self, mut listing: Listing) -> Result<Read, SourceError> {
        if let Err(failure) = self.list_page(&mut listing) {
            return Ok(Read::Idle(self.retry(self.cannot_list(failure))));
        }
        if listing.page_token.is_some() {
            self.listing = Some(listing);
        } else {
            self.finish(listing)?;
            self.outage.take_if(|_| self.queue.is_empty());
        }
        Ok(Read::Idle(Duration::ZERO))
    }

    fn begin(&self, split: SplitId, object: &Arc<Object>) -> io::Result<Reader<Stream>> {
        let (plan, first_bytes) = (&self.setup.plan, Ranges::first_bytes(object)?);
        let hint = Format::of_file(object.listed.location.as_ref())
            .or_else(|| Format::of_file(&self.settings.pattern));
        let bookmark =
            self.cursors.get(&split).map_or_else(Bookmark::default, |it| it.bookmark.clone());
        let mut parser = self.setup.parser(plan.input.format_for(hint, &plan.fields), bookmark);
        let whole = (!compression::is_compressed(&first_bytes)).then(|| object.clone() as _);
        parser.inspect(
            &mut compression::decompressed(Ranges::new(object, 0, first_bytes.clone()))?,
            whole,
        )?;
        Ok(Reader::new(Stream::open(object, first_bytes, parser.offset())?, parser, false))
    }

    fn report(&mut self, split: SplitId, object: &Object, problem: io::Error) {
        let error = cannot_read(&self.settings.url_of(object.listed.location.as_ref()), problem);
        match (object.was_refused(), self.settings.follow) {
            (Some(true), true) => {
                _ = self.unreadable.insert(split, (error.0, Some(Instant::now())))
            }
            (Some(_), _) => _ = self.retry(error),
            (None, true) => _ = self.unreadable.insert(split, (error.0, None)),
            (None, false) => self.failure = Some(error),
        }
    }
}

impl Source for ObjectSource {
    fn read(&mut self, intake: &mut dyn Intake) -> Result<Read, SourceError> {
        self.failure.take().map_or(Ok(()), Err)?;
        if let Some(split) = self.to_forget.pop() {
            self.cursors.remove(&split);
            return Ok(Read::Forget(split));
        }
        self.current.take_if(|(split, ..)| !intake.wants(*split));
        while self.current.is_none()
            && self.queue.pop_front_if(|(split, _)| !intake.wants(*split)).is_some()
        {}
        let (split, object, mut reader) =
            match (self.current.take(), self.due.checked_duration_since(Instant::now())) {
                (Some(current), _) => current,
                _ if let Some((split, listed)) = self.queue.pop_front() => {
                    let object = self.bucket.open(listed);
                    match self.begin(split, &object) {
                        Ok(reader) => (split, object, reader),
                        Err(problem) => {
                            self.report(split, &object, problem);
                            return Ok(Read::Idle(Duration::ZERO));
                        }
                    }
                }
                _ if self.listing.is_none() && (!self.settings.follow || self.share.is_some()) => {
                    return Ok(Read::Finished);
                }
                (_, Some(wait)) => return Ok(Read::Idle(wait.min(POLL))),
                _ => {
                    let listing = self.listing.take().unwrap_or_default();
                    return self.list_further(listing);
                }
            };
        let (stopped, url) =
            (reader.read(intake), self.settings.url_of(object.listed.location.as_ref()));
        let is_finished = matches!(stopped, Ok(Stopped::AtEnd));
        let (cursor, mut encoded) =
            (Cursor { url: url.clone(), bookmark: reader.bookmark(), is_finished }, Vec::new());
        codec::encode(&cursor, &mut encoded);
        self.cursors.insert(split, cursor);
        match stopped {
            Ok(_) => {
                (self.outage, self.backoff) = Default::default();
                self.current = (!is_finished).then_some((split, object, reader));
            }
            Err(problem) => self.report(split, &object, problem),
        }
        Ok(Read::Records { split, name: url, cursor: encoded.into() })
    }

    fn divisible(&self) -> Vec<Split> {
        let current = self.current.iter().map(|(split, object, _)| (*split, &object.listed));
        let unread = current.chain(self.queue.iter().map(|(split, object)| (*split, object)));
        let unread = unread.filter(|_| self.to_forget.is_empty() && self.failure.is_none());
        all_but_last(unread.map(|(id, object)| (id, object.size)))
            .map(|id| Split { id, name: String::new(), start: Bytes::new() })
            .collect()
    }

    fn keep_to(&mut self, splits: &[Split]) -> Result<(), SourceError> {
        let share = self.share.insert(splits.iter().map(|it| it.id).collect());
        self.current.take_if(|(split, ..)| !share.contains(split));
        self.queue.retain(|(split, _)| share.contains(split));
        Ok(())
    }

    fn holds_back(&self) -> bool {
        self.share.is_some() || !self.queue.is_empty() || self.outage.is_some()
    }

    fn has_caught_up(&self) -> bool {
        self.listing.is_none() && self.current.is_none() && !self.holds_back()
    }

    fn work_left(&self) -> u64 {
        let current = self
            .current
            .iter()
            .map(|(_, object, reader)| object.listed.size.saturating_sub(reader.bookmark().offset));
        self.queue.iter().map(|(_, it)| it.size).chain(current).sum()
    }

    fn has_ended(&self, split: SplitId) -> bool {
        self.cursors.get(&split).is_some_and(|it| it.is_finished)
            || self.unreadable.contains_key(&split)
    }

    fn activity(&self) -> Activity {
        match self.outage {
            Some(_) => Activity::Unreachable,
            None if self.current.is_some() || !self.queue.is_empty() => Activity::Working,
            None => Activity::Idle,
        }
    }

    fn condition(&self) -> Option<String> {
        let is_waiting = self.settings.follow && self.cursors.is_empty() && self.queue.is_empty();
        (self.outage.as_ref().map(|problem| format!("retrying: {problem}")))
            .or_else(|| self.unreadable.values().next().map(|(why, _)| why.clone()))
            .or_else(|| {
                is_waiting.then(|| {
                    format!("waiting for {}", self.settings.url_of(&self.settings.pattern))
                })
            })
    }
}

fn cannot_read(url: &str, problem: impl Display) -> SourceError {
    SourceError(format!("cannot read {}: {problem}", printable(url)))
}
