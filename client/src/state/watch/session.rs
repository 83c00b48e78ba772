//! A watch over as many connections as it takes.
//!
//! Each connection starts a new watch on the node, no older than what the client has seen. The next
//! batch is asked for only when the last has been handed out, so at most one is held here.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use qstate_proto::report::JobStatus;
use qstate_proto::wire::{self, Changes, ReadTarget, Request, Response, WATCH_HEARTBEAT, Watched};
use qstate_proto::{ApiError, ErrorCode, JobId};
use tokio::time::{sleep, timeout};

use super::shown::Shown;
use super::{Event, Removal};
use crate::connection::Connection;
use crate::retry::Backoff;
use crate::routes::Route;
use crate::state::reader::judge;
use crate::state::{Stamp, View};
use crate::{Error, ErrorKind};

/// A connection that is silent for this long is dead.
const MAX_SILENCE: Duration = WATCH_HEARTBEAT.saturating_mul(3);
/// Longer than a call's, since a node may be down for hours and have many watchers.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The loss itself, and two attempts: the first may only find that the shared connection has gone too.
const FAILURES_TO_TELL: u32 = 3;

pub(super) struct Session {
    view: View,
    watched: Watched,
    /// A new job of the same name is another job.
    job: JobId,
    link: Option<Link>,
    backoff: Backoff,
    shown: Shown,
    pending: VecDeque<Event>,
    told: Told,
    /// As the caller last heard it.
    job_status: Option<JobStatus>,
}

/// One connection's part of the watch.
struct Link {
    connection: Connection,
    route: Arc<Route>,
    is_live: bool,
}

/// What the caller last heard about the watch itself.
#[derive(PartialEq)]
enum Told {
    Nothing,
    Live,
    Interrupted,
}

impl Session {
    pub async fn start(view: View, watched: Watched) -> Result<Self, Error> {
        let (link, first) =
            view.reader.retrying(|route| Link::open(&view, &watched, route)).await?;
        let mut session = Self {
            view,
            watched,
            job: link.route.job,
            link: None,
            backoff: Backoff::up_to(LONGEST_PAUSE),
            shown: Shown::default(),
            pending: VecDeque::new(),
            told: Told::Nothing,
            job_status: None,
        };
        session.accept(link, first);
        Ok(session)
    }

    /// An error is final.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        let mut failures = 0;
        loop {
            if let Some(event) = self.pending.pop_front() {
                return Ok(event);
            }

            let outcome = match self.link.take() {
                Some(link) => link.more().await,
                None => self.resume().await,
            };
            match outcome {
                Ok((link, changes)) => {
                    failures = 0;
                    self.accept(link, changes);
                }
                Err(failure) if !failure.is_transient() => return Err(failure),
                Err(failure) => {
                    tracing::debug!(%failure, "a watch was cut off");
                    failures = FAILURES_TO_TELL.min(failures + 1);
                    if failures == FAILURES_TO_TELL && self.told != Told::Interrupted {
                        self.told = Told::Interrupted;
                        return Ok(Event::Interrupted(failure));
                    }
                }
            }
        }
    }

    async fn resume(&mut self) -> Result<(Link, Changes), Error> {
        sleep(self.backoff.next_pause()).await;
        let reader = &self.view.reader;
        let route = unless_silent(reader.route()).await?;
        if route.job != self.job {
            let message =
                format!("job '{}' was deleted, and another has its name", reader.name.job);
            return Err(Error::refused(ApiError::new(ErrorCode::UnknownJob, message)));
        }
        let opened = Link::open(&self.view, &self.watched, Arc::clone(&route)).await;
        let opened = opened.map_err(|failure| judge(failure, &route))?;
        self.shown.doubt_all();
        Ok(opened)
    }

    fn accept(&mut self, mut link: Link, batch: Changes) {
        let stamp = Stamp::note(&batch.freshness, &link.route, &self.view.reader);
        for (key, change) in batch.changes {
            match change {
                wire::Change::Entry(entry) if self.shown.put(&key, &entry) => {
                    self.pending.push_back(Event::Entry(key, entry, stamp));
                }
                wire::Change::Removed(reason) if self.shown.remove(&key) => {
                    let reason = match reason {
                        wire::Removal::Expired => Removal::Expired,
                        wire::Removal::Deleted
                        | wire::Removal::Merged
                        | wire::Removal::Unmatched => Removal::Deleted,
                    };
                    self.pending.push_back(Event::Removed(key, reason));
                }
                _ => {}
            }
        }
        if link.is_live {
            // Not sooner, or a node that starts each watch and then drops it would get no rest.
            self.backoff = Backoff::up_to(LONGEST_PAUSE);
        } else if batch.is_live {
            link.is_live = true;
            let missed = self.shown.take_unconfirmed().into_iter();
            self.pending.extend(missed.map(|key| Event::Removed(key, Removal::Missed)));
            if mem::replace(&mut self.told, Told::Live) != Told::Live {
                self.pending.push_back(Event::Live);
            }
        }
        let job_status = stamp.remarks.job_status;
        if link.is_live && mem::replace(&mut self.job_status, job_status) != job_status {
            self.pending.push_back(Event::JobStatus(job_status));
        }
        self.link = Some(link);
    }
}

impl Link {
    async fn open(
        view: &View,
        watched: &Watched,
        route: Arc<Route>,
    ) -> Result<(Self, Changes), Error> {
        let request = view.request(&route, ReadTarget::Watch(watched.clone()))?;
        let nodes = &view.reader.core.nodes;
        let node = match watched {
            Watched::Key(key) => route.target(key).owner,
            Watched::Prefix(_) => &*nodes.reachable().await?,
        };
        let started = async {
            let connection = node.dial().await?;
            let first = ask(&connection, &request).await?;
            Ok((connection, first))
        };
        let (connection, first) =
            started.await.inspect_err(|failure| nodes.blame(node, failure))?;
        Ok((Self { connection, route, is_live: false }, first))
    }

    async fn more(self) -> Result<(Self, Changes), Error> {
        match ask(&self.connection, &Request::WatchMore).await {
            Ok(changes) => Ok((self, changes)),
            Err(failure) => Err(judge(failure, &self.route)),
        }
    }
}

async fn ask(connection: &Connection, request: &Request) -> Result<Changes, Error> {
    match unless_silent(connection.call(request)).await? {
        Response::Changes(changes) => Ok(changes),
        _ => Err(Error::wrong_answer()),
    }
}

async fn unless_silent<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(MAX_SILENCE, call).await.map_err(|_| {
        Error::new(ErrorKind::Unreachable, format!("the node was silent for {MAX_SILENCE:?}"))
    })?
}
