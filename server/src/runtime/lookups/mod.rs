//! Opens the states that `lookup` steps read, in any job of the node and on any node of its cluster.

use std::borrow::Cow;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use qstate_proto::{ApiError, fold_case};
use tokio::time::timeout;

use super::Runtime;
use super::dataflow::{Answer, Ask, Fetcher};
use super::job::Job;
use super::peers::Call;
use crate::exec::Waiter;
use crate::job::{Lookup, Plan, SourcePlan};
use crate::router::{Entries, Found, Lookups, Unavailable};
use crate::task::HOME;

/// How long one attempt waits for a state to have all that is acknowledged.
const SETTLE_WAIT: Duration = Duration::from_millis(500);

pub struct NodeLookups(pub Weak<Runtime>);

impl Lookups for NodeLookups {
    fn open(
        &self,
        (plan, source): (&Plan, &SourcePlan),
        lookup: &Lookup,
    ) -> Result<Box<dyn Entries>, Unavailable> {
        let (name, runtime) = (&lookup.state.text, self.0.upgrade());
        let title = lookup
            .job
            .as_ref()
            .map_or_else(|| format!("'{name}'"), |job| format!("'{name}' of job '{job}'"));
        let unavailable =
            |why: &dyn std::fmt::Display| Unavailable(format!("{title}, which it looks up: {why}"));
        let runtime = runtime.ok_or_else(|| unavailable(&"the node is stopping"))?;
        let job = runtime
            .job(lookup.job.as_ref().unwrap_or(&plan.name))
            .map_err(|_| unavailable(&"there is no such job"))?;
        let replicas = job.replicas().map_err(|it| unavailable(&it.message))?;
        if replicas.has_stopped() {
            return Err(unavailable(&"its job is being updated"));
        }
        let state = replicas.plan.states.iter().position(|it| it.name == *name && !it.is_private);
        let state = state.ok_or_else(|| unavailable(&"there is no such state"))?;
        let windows =
            lookup.check(&replicas.plan.states[state]).map_err(|why| unavailable(&why))?;

        let (asker, waiter) =
            (lookup.job.is_none().then_some(source.stream), runtime.resources.waiter.clone());
        let at_once =
            job.sequencer().ok().and_then(|it| it.wait_for_lookups(name, asker).now_or_never());
        at_once
            .unwrap_or_else(|| waiter.block_on(wait_for(&job, name, asker)))
            .map_err(|it| unavailable(&it.message))?;
        let (fetcher, ignores_case) =
            (Fetcher::new(replicas, state, windows), replicas.plan.states[state].ignore_case);
        Ok(Box::new(OpenState {
            is_local: fetcher.is_local(),
            fetcher,
            ignores_case,
            is_table: replicas.plan.states[state].is_table(),
            waiter,
            title,
        }))
    }
}

async fn wait_for(job: &Arc<Job>, state: &str, asker: Option<usize>) -> Result<(), ApiError> {
    let peers = &job.replicas()?.peers;
    let asked = async {
        match job.sequencer() {
            Ok(sequencer) => sequencer.wait_for_lookups(state, asker).await,
            Err(_) => {
                peers
                    .call(
                        &peers.owner_of(job.id, HOME)?,
                        &Call::Lookups { job: job.id, state: state.to_owned(), asker },
                        SETTLE_WAIT,
                    )
                    .await
            }
        }
    };
    timeout(SETTLE_WAIT, asked)
        .await
        .unwrap_or_else(|_| Err(crate::error::not_ready("it is catching up")))
}

struct OpenState {
    fetcher: Fetcher,
    is_local: bool,
    is_table: bool,
    ignores_case: bool,
    waiter: Waiter,
    title: String,
}

impl OpenState {
    fn stored<'k>(&self, key: &'k str) -> Cow<'k, str> {
        if self.ignores_case { fold_case(key) } else { key.into() }
    }

    fn unavailable(&self, why: impl std::fmt::Display) -> Unavailable {
        Unavailable(format!("{}, which it looks up: {why}", self.title))
    }
}

impl Entries for OpenState {
    fn are_local(&self) -> bool {
        self.is_local
    }

    fn are_rows(&self) -> bool {
        self.is_table
    }

    fn prefetch(&self, keys: &[&str]) {
        self.fetcher.prefetch(keys);
    }

    fn get(&self, key: &str) -> Result<Found, Unavailable> {
        match self.fetcher.value_here(&self.stored(key)) {
            Some(found) => found.map_err(|error| self.unavailable(error)),
            None => Ok(self.get_all(&[key.to_owned()])?.remove(0)),
        }
    }

    fn get_all(&self, keys: &[String]) -> Result<Vec<Found>, Unavailable> {
        let ask =
            |key: Cow<str>| (self.fetcher.partition_of(&key), Ask::Value { key: key.into_owned() });
        let asks = Vec::from_iter(keys.iter().map(|key| ask(self.stored(key))));
        let answers = self
            .waiter
            .block_on(self.fetcher.fetch_all(&asks))
            .map_err(|error| self.unavailable(error))?;
        let found = |answer| {
            if let Answer::Value(found) = answer {
                Ok(found)
            } else {
                Err(self.unavailable("an answer makes no sense"))
            }
        };
        answers.into_iter().map(found).collect()
    }
}
