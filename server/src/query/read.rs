//! Reading one key.

use std::borrow::Cow;
use std::sync::Arc;

use qstate_proto::wire::{Entry, Location, Reading, WindowQuery};
use qstate_proto::{ApiError, ErrorCode, Position};

use super::{READY_WAIT, blocking, not_ready, runtime_of};
use crate::job::Folding;
use crate::log::Point;
use crate::node::{Job, Runtime};
use crate::operator::{self, ReadFailure};
use crate::store::{Reach, ReadError};
use crate::text::Quoted;
use crate::time::{self, MAX_DURATION, Millis};

const MAX_WINDOWS: u32 = 10_000;
const MAX_SPANS: usize = 32;

/// One state of one job.
#[derive(Clone)]
pub struct Target {
    runtime: Arc<Runtime>,
    state: usize,
}

/// A read of one key.
#[derive(Debug, Clone)]
pub struct Get {
    pub key: String,
    /// The answer must be no older than this.
    pub after: Option<Position>,
    /// For a windowed state. Without it, that gives its newest windows.
    pub windows: Option<WindowQuery>,
}

/// Why a read has no answer yet.
enum Pending {
    Replay,
    Position(Point),
    Disk,
}

impl Target {
    pub fn new(job: &Job, state: &str) -> Result<Self, ApiError> {
        let runtime = runtime_of(job)?.clone();
        let states = &runtime.plan.states;
        let Some(state) = states.iter().position(|known| known.name == state && !known.is_private)
        else {
            let names: Vec<_> = states
                .iter()
                .filter(|state| !state.is_private)
                .map(|state| state.name.as_str())
                .collect();
            let message = format!(
                "job '{}' has no state {}; its states are: {}",
                job.name,
                Quoted(state),
                names.join(", ")
            );
            return Err(ApiError::new(ErrorCode::UnknownState, message));
        };
        Ok(Self { runtime, state })
    }

    pub fn location(&self) -> Location {
        let Runtime { id, plan, .. } = &*self.runtime;
        let ignore_case = plan.states[self.state].ignore_case;
        Location { job: *id, ignore_case, owners: vec![None; plan.partitions as usize] }
    }

    /// `key` as the state stores it.
    pub fn stored_form<'k>(&self, key: &'k str) -> Cow<'k, str> {
        if self.runtime.plan.states[self.state].ignore_case {
            qstate_proto::fold_case(key)
        } else {
            key.into()
        }
    }

    /// The answer, if it can be had without waiting for anything. Most can.
    pub fn get_now(&self, get: &Get) -> Option<Result<Reading, ApiError>> {
        self.attempt(get, Reach::Memory).map(Result::ok).transpose()
    }

    pub async fn get(&self, get: &Get) -> Result<Reading, ApiError> {
        let (log, name) = (&self.runtime.log.tail, &self.runtime.plan.name);
        let mut attempt = self.attempt(get, Reach::Memory)?;
        loop {
            match attempt {
                Ok(reading) => return Ok(reading),
                Err(Pending::Disk) => {
                    let (target, get) = (self.clone(), get.clone());
                    attempt = blocking(move || target.attempt(&get, Reach::Disk)).await?;
                    continue;
                }
                Err(Pending::Replay) => {
                    let replayed = tokio::time::timeout(
                        READY_WAIT,
                        log.wait_until(|log| log.all_are_serving()),
                    );
                    let replayed = replayed
                        .await
                        .map_err(|_| not_ready(format!("job '{name}' is replaying its log")))?;
                    replayed.map_err(|ended| not_ready(ended.to_string()))?;
                }
                Err(Pending::Position(point)) => {
                    let reached = log.wait_until(|log| log.applied_by_all() >= point.frame());
                    let reached =
                        tokio::time::timeout(READY_WAIT, reached).await.map_err(|_| {
                            ApiError::new(
                                ErrorCode::Timeout,
                                format!("job '{name}' has not reached that position"),
                            )
                        })?;
                    reached.map_err(|ended| not_ready(ended.to_string()))?;
                }
            }
            attempt = self.attempt(get, Reach::Memory)?;
        }
    }

    /// Shows `visit` each entry of a job that has stopped, until it returns false. It blocks.
    pub fn for_each_stored(
        &self,
        mut visit: impl FnMut(&str, Entry) -> bool,
    ) -> Result<(), ApiError> {
        const EVERY_WINDOW: WindowQuery =
            WindowQuery::List { from: None, to: None, limit: Some(MAX_WINDOWS) };
        let has_windows = self.runtime.plan.states[self.state].windowing.is_some();
        let internal = |error: ReadFailure| ApiError::new(ErrorCode::Internal, error.to_string());
        self.runtime.views.iter().try_for_each(|view| {
            let (state, mut outcome) = (&view.states[self.state], Ok(()));
            let scanned = state.for_each_stored_key(|key| {
                match state.get(
                    key,
                    Some(&EVERY_WINDOW).filter(|_| has_windows),
                    time::now,
                    Reach::Disk,
                ) {
                    Ok(reading) => reading.entry.is_none_or(|entry| visit(key, entry)),
                    Err(error) => {
                        outcome = Err(error);
                        false
                    }
                }
            });
            scanned.map_err(ReadFailure::from).and(outcome).map_err(internal)
        })
    }

    /// A key whose last event is no newer than this has expired, even if its timer is yet to fire. A
    /// process function's states are left to their timers, since a late one may still change them.
    fn expired_until(&self) -> Option<Millis> {
        let state = &self.runtime.plan.states[self.state];
        let ttl = state.ttl.filter(|_| !matches!(state.folding, Folding::Managed { .. }))?;
        Some(self.runtime.router.get()?.settled_clock() - ttl)
    }

    fn attempt(&self, get: &Get, reach: Reach) -> Result<Result<Reading, Pending>, ApiError> {
        let Runtime { plan, log, views, incarnation, .. } = &*self.runtime;
        let key = self.stored_form(&get.key);
        let partition = qstate_proto::partition_of(&key, plan.partitions);
        let applied = log
            .tail
            .progress(|log| log.is_serving(partition).then(|| log.applied[partition as usize]));
        let Some(applied) = applied else { return Ok(Err(Pending::Replay)) };
        get.windows.iter().try_for_each(check_limits)?;
        // Taken before the read, so that every event that is older than it is in what is read.
        let expired_until = self.expired_until();
        let state = &views[partition as usize].states[self.state];
        let operator::Reading { entry, point, moment } =
            match state.get(&key, get.windows.as_ref(), time::now, reach) {
                Ok(reading) => reading,
                Err(ReadFailure::Unsupported(why)) => {
                    let message = format!(
                        "state '{}' cannot be read that way: {why}",
                        plan.states[self.state].name
                    );
                    return Err(ApiError::new(ErrorCode::BadRequest, message));
                }
                Err(ReadFailure::Store(ReadError::WouldBlock)) => return Ok(Err(Pending::Disk)),
                Err(error) => return Err(ApiError::new(ErrorCode::Internal, error.to_string())),
            };
        let entry = entry.filter(|entry| Some(entry.updated_at) > expired_until);
        let point = point.max(Point::after(applied));
        // A position in another log, such as that of a deleted job of this name, says nothing here.
        let after = get.after.filter(|after| after.incarnation() == *incarnation);
        Ok(match after.map(|after| Point(after.sequence())) {
            Some(after) if after > point => Err(Pending::Position(after)),
            _ => Ok(Reading {
                position: Position::new(*incarnation, point.0),
                watermark: moment.known_watermark(),
                entry,
            }),
        })
    }
}

fn check_limits(query: &WindowQuery) -> Result<(), ApiError> {
    let problem = match query {
        WindowQuery::List { limit: Some(limit), .. } if !(1..=MAX_WINDOWS).contains(limit) => {
            format!("'windows' must be from 1 to {MAX_WINDOWS}")
        }
        WindowQuery::List { from: Some(from), to: Some(to), .. }
        | WindowQuery::Merge { from: Some(from), to: Some(to) }
            if from > to =>
        {
            "'from' must not be after 'to'".to_owned()
        }
        WindowQuery::Trailing { spans, .. } if !(1..=MAX_SPANS).contains(&spans.len()) => {
            format!("a read takes from 1 to {MAX_SPANS} spans")
        }
        WindowQuery::Trailing { spans, .. }
            if !spans.iter().all(|span| (1..=MAX_DURATION).contains(span)) =>
        {
            "a span must be more than zero, and at most 100 years".to_owned()
        }
        _ => return Ok(()),
    };
    Err(ApiError::new(ErrorCode::BadRequest, problem))
}
