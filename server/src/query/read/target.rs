//! The state that a read is of, and what can be checked of the read before any key is.

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use itertools::Itertools;
use jiff::tz::TimeZone;
use qstate_proto::report::JobStatus;
use qstate_proto::wire::{Location, Part, WindowQuery};
use qstate_proto::{ApiError, ErrorCode, JobId, Position};

use super::large::take_permit;
use super::options::{ReadOptions, check_limits};
use crate::error::{bad_request, internal, too_large};
use crate::job::{OperatorPlan, StatePlan};
use crate::runtime::{Job, Replicas, no_owner};
use crate::state::{self, ReadTier, Selection, Watchers};
use crate::text::{Invalid, Quoted};
use crate::time::Millis;

/// One state of one job.
#[derive(Clone)]
pub struct Target {
    pub(in crate::query) replicas: Arc<Replicas>,
    pub(super) state: usize,
    /// If the job had failed or was cancelled when it was looked up.
    pub(in crate::query) job_status: Option<JobStatus>,
}

impl Target {
    pub fn new(job: &Job, state: &str) -> Result<Self, ApiError> {
        let replicas = job.replicas()?.clone();
        let states = &replicas.plan.states;
        let Some(state) = states.iter().position(|known| known.name == state && !known.is_private)
        else {
            let names = states.iter().filter(|it| it.is_public()).map(|it| &it.name).join(", ");
            let (job, state) = (&job.name, Quoted(state));
            let message = format!("job '{job}' has no state {state}; its states are: {names}");
            return Err(ApiError::new(ErrorCode::UnknownState, message));
        };
        if let Some(name) = &states[state].shadow_of {
            return Err(ApiError::new(
                ErrorCode::NotReady,
                format!("state '{name}' is being backfilled; the job's status shows how far it is"),
            ));
        }
        Ok(Self { replicas, state, job_status: job.stopped_as() })
    }

    /// The job's states that can be queried.
    pub fn all(job: &Job) -> Result<Vec<Self>, ApiError> {
        let replicas = job.replicas()?;
        let public = replicas.plan.states.iter().enumerate().filter(|(_, state)| state.is_public());
        let job_status = job.stopped_as();
        let target = |(state, _)| Self { replicas: replicas.clone(), state, job_status };
        Ok(public.map(target).collect())
    }

    /// Where there is no owner to name, the caller is to ask this node.
    pub fn location(&self) -> Location {
        let (Replicas { job, peers, plan, .. }, ignore_case) =
            (&*self.replicas, self.plan().ignore_case);
        let holders = (0..plan.partitions).filter_map(|partition| peers.holders(*job, partition));
        let (mut owners, standbys): (Vec<_>, _) = holders.map(|it| (it.owner, it.standbys)).unzip();
        owners.resize(plan.partitions as usize, None);
        Location { job: *job, ignore_case, owners, standbys }
    }

    /// `key` as the state stores it.
    pub fn stored_form<'k>(&self, key: &'k str) -> Cow<'k, str> {
        if self.plan().ignore_case { qstate_proto::fold_case(key) } else { key.into() }
    }

    pub fn job(&self) -> JobId {
        self.replicas.job
    }

    /// The state's, in its job.
    pub fn index(&self) -> usize {
        self.state
    }

    pub fn plan(&self) -> &StatePlan {
        &self.replicas.plan.states[self.state]
    }

    /// The zone of its windows, which is that of a time that a read gives without an offset.
    pub fn zone(&self) -> Option<&TimeZone> {
        self.plan().windowing.as_ref()?.shape.zone()
    }

    /// Runs a long read on a scan thread. Those are few, which bounds the processor time and the
    /// memory of all such reads. Dropping the future stops it.
    pub(super) async fn run_long<T: Send + 'static>(
        &self,
        tier: fn(Weak<()>) -> ReadTier,
        read: impl FnOnce(&ReadTier) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let caller = Arc::new(());
        let tier = tier(Arc::downgrade(&caller));
        self.replicas.resources.scans.run(move || read(&tier)).await
    }

    /// The same for a read that takes much memory, once it has [a permit](super::large) for that.
    pub(super) async fn run_large<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ReadTier) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let _permit = take_permit(&self.replicas.resources.large_answers).await?;
        self.run_long(ReadTier::Long, read).await
    }

    pub(super) fn elsewhere(&self, partition: u32) -> ApiError {
        let job = &self.replicas.plan.name;
        no_owner(format!("this node does not own partition {partition} of job '{job}'"))
    }

    /// `key` must be in its stored form.
    pub(in crate::query) fn partition_of(&self, key: &str) -> u32 {
        qstate_proto::partition_of(key, self.replicas.plan.partitions)
    }

    pub(super) fn watchers(&self) -> &Arc<Watchers> {
        &self.replicas.watchers[self.state]
    }

    /// A key whose last event is no newer than this has expired, even if its timer is yet to fire. A
    /// process function's states are left to their timers, since a late one may still change them.
    ///
    /// It is taken before a read, so that every event that is older than it is in what is read.
    pub(super) fn expired_until(&self) -> Option<Millis> {
        let state = self.plan();
        let ttl = state.ttl.filter(|_| !matches!(state.operator, OperatorPlan::Managed { .. }))?;
        Some(self.replicas.settled_clock()? - ttl)
    }

    /// Refuses what is wrong with a read, whatever its keys.
    pub(in crate::query) fn check(&self, options: &ReadOptions) -> Result<Selection, ApiError> {
        // Nothing tells whether a write in another log is in this one, so no answer could promise that.
        let is_foreign = |after: &Position| after.incarnation() != self.replicas.incarnation;
        if let Some(after) = options.after.positions().find(is_foreign) {
            return Err(bad_request(format!(
                "'after' is {after}, which is not a position of job '{}': it is from another job, or \
                 from before this one was restored or made again",
                self.replicas.plan.name
            )));
        }
        self.select(options.windows.as_ref(), options.part.as_ref())
    }

    fn select(
        &self,
        windows: Option<&WindowQuery>,
        part: Option<&Part>,
    ) -> Result<Selection, ApiError> {
        if let Some(query) = windows {
            check_limits(query)?;
            crate::job::check_windows(self.plan(), query).map_err(|why| self.bad_read(why))?;
        }
        let Some(part) = part else { return Ok(Selection::default()) };
        let selection = Selection::new(self.plan(), part).map_err(|why| self.bad_read(why))?;
        let has_several_values = match windows {
            Some(WindowQuery::Trailing { spans, .. }) => spans.len() > 1,
            other => matches!(other, Some(WindowQuery::List { .. } | WindowQuery::Steps { .. })),
        };
        if selection.is_of_elements() && has_several_values {
            let why = "elements are of one value; choose it by 'at', 'last' or 'merge'";
            return Err(self.bad_read(why));
        }
        Ok(selection)
    }

    /// Refuses a field that no value can have. It is for the callers who would take a misspelt one
    /// for one that is missing.
    pub fn check_fields(&self, part: Option<&Part>) -> Result<(), ApiError> {
        let Some(Part::Fields(paths)) = part else { return Ok(()) };
        let check = |path: &String| Selection::check_path(self.plan(), path);
        paths.iter().try_for_each(check).map_err(|why| self.bad_read(why))
    }

    /// What a window with no event would give.
    pub fn empty_value(&self, part: Option<&Part>) -> Result<String, ApiError> {
        state::empty_value(self.plan(), &self.select(None, part)?).map_err(internal)
    }

    fn bad_read(&self, why: impl Into<Invalid>) -> ApiError {
        bad_request(format!("state '{}' cannot be read that way: {}", self.plan().name, why.into()))
    }

    /// The most that a multi-get takes.
    pub fn max_keys(&self) -> usize {
        self.replicas.resources.settings.max_multi_get_keys
    }

    pub fn check_key_count(&self, count: usize) -> Result<(), ApiError> {
        let most = self.max_keys();
        if count <= most {
            return Ok(());
        }
        Err(too_large(format!("a multi-get takes at most {most} keys (--max-multi-get)")))
    }

    /// What this state can use of a query that is for several states.
    pub fn applicable(&self, query: WindowQuery) -> Option<WindowQuery> {
        match query {
            query if self.plan().windowing.is_some() => Some(query),
            WindowQuery::Trailing { at, .. } | WindowQuery::Holding { at }
                if self.plan().decays() =>
            {
                Some(WindowQuery::Holding { at })
            }
            _ => None,
        }
    }

    /// The key that a caller means by one text. For a key of several parts, that is its JSON array.
    pub fn key_of_text(&self, text: String) -> Result<String, ApiError> {
        if self.plan().key_parts.is_none() {
            return Ok(text);
        }
        self.key_of_parts(&serde_json::from_str(&text).unwrap_or_else(|_| vec![text]))
    }

    pub fn key_of_parts(&self, parts: &[String]) -> Result<String, ApiError> {
        self.check_parts(|wanted| parts.len() == wanted, parts.len())?;
        Ok(qstate_proto::key_of_parts(parts))
    }

    /// What the keys start with whose first parts are these.
    pub fn prefix_of_parts(&self, parts: &[String]) -> Result<String, ApiError> {
        self.check_parts(|wanted| parts.len() <= wanted, parts.len())?;
        Ok(qstate_proto::prefix_of_parts(parts))
    }

    fn check_parts(&self, fit: impl Fn(usize) -> bool, given: usize) -> Result<(), ApiError> {
        let name = &self.plan().name;
        Err(bad_request(match self.plan().key_parts {
            Some(wanted) if fit(wanted) => return Ok(()),
            Some(wanted) => format!("the key of state '{name}' has {wanted} parts, not {given}"),
            None => format!("the key of state '{name}' has no parts"),
        }))
    }
}
