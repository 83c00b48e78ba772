//! Reads of several states at once: on their own, or along with the event that they score.

use bytes::Bytes;
use futures_util::future::join_all;
use qstate_proto::ApiError;
use qstate_proto::report::IngestReport;
use qstate_proto::wire::{Chunk, KeyReading, Reading, Request, Response, StateRead, Upload};

use super::{Entry, Stamp, State};
use crate::retry::retrying;
use crate::upload::random_key;
use crate::{Error, ErrorKind, QueryableStateClient};

/// The answer to [`ingest_and_read`](QueryableStateClient::ingest_and_read).
#[derive(Debug)]
#[non_exhaustive]
pub struct Scored<T> {
    /// What became of the event.
    pub report: IngestReport,
    /// For each state, in their order: the entry of the event's key, if there is one.
    pub entries: Vec<Result<Option<Entry<T>>, Error>>,
}

impl QueryableStateClient {
    /// Reads one key of each of some states, of any jobs. The requests travel together, each to its
    /// owner, so it takes one round trip. One that fails does not fail the others.
    ///
    /// Views whose types differ can be read together as [`any_shape`](State::any_shape), or by
    /// `tokio::join!`, which is as quick.
    pub async fn get_all<T>(
        &self,
        reads: &[(&State<T>, &str)],
    ) -> Vec<Result<Option<Entry<T>>, Error>> {
        join_all(reads.iter().map(|(state, key)| state.entry(key))).await
    }

    /// Sends one event, and reads the key that it has in each of `states`, in one round trip. The
    /// entries include the event. The states must be of one job, which gets the event.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use qstate_client::{At, QueryableStateClient, Value};
    /// # async fn example(client: QueryableStateClient) -> Result<(), qstate_client::Error> {
    /// let card = client.state::<Value>("pay", "card").any_shape::<Value>();
    /// let recent = client.state::<Value>("pay", "velocity").last(Duration::from_mins(10), At::Now);
    /// let event = r#"{"card": "c1", "amount": 12.50}"#;
    /// let scored = client.ingest_and_read(event, &[&card, &recent.any_shape()]).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn ingest_and_read<T>(
        &self,
        event: impl AsRef<[u8]>,
        states: &[&State<T>],
    ) -> Result<Scored<T>, Error> {
        self.score(None, event, states).await
    }

    /// The same, for a job in which several sources take posts.
    pub async fn ingest_to_source_and_read<T>(
        &self,
        source: &str,
        event: impl AsRef<[u8]>,
        states: &[&State<T>],
    ) -> Result<Scored<T>, Error> {
        self.score(Some(source), event, states).await
    }

    async fn score<T>(
        &self,
        source: Option<&str>,
        event: impl AsRef<[u8]>,
        states: &[&State<T>],
    ) -> Result<Scored<T>, Error> {
        let mut jobs = states.iter().map(|state| &state.view.reader.name.job);
        let job = jobs.next().filter(|first| jobs.all(|job| job == *first));
        let job = job.ok_or_else(|| {
            Error::new(ErrorKind::Input, "give one or more states, all of one job")
        })?;
        if event.as_ref().len() > Chunk::MAX_BYTES {
            return Err(Error::new(
                ErrorKind::Input,
                "an event that is sent with reads is at most 256 KiB",
            ));
        }
        let read = |State { view, .. }: &&State<T>| {
            let (windows, part) = (view.windows()?.cloned(), view.part.as_deref().cloned());
            Ok(StateRead { state: view.reader.name.state.clone(), windows, part })
        };
        let request = Request::IngestAndRead {
            upload: Upload {
                job: source.map_or_else(|| job.clone(), |source| format!("{job}/{source}")),
                file_name: None,
                idempotency_key: Some(random_key()),
            },
            event: Bytes::copy_from_slice(event.as_ref()),
            reads: states.iter().map(read).collect::<Result<_, Error>>()?,
        };
        let (response, _) =
            retrying(self.core.timeout, || self.core.nodes.ask_any(&request)).await?;
        match response {
            Response::Scored { report, results } if results.len() == states.len() => {
                let typed = |(state, result): (&&State<T>, Result<Option<_>, ApiError>)| {
                    result
                        .map_err(Error::refused)?
                        .map_or(Ok(None), |found| state.typed_reading(found))
                };
                let report = serde_json::from_str(&report).map_err(Error::bad_answer)?;
                Ok(Scored { report, entries: states.iter().zip(results).map(typed).collect() })
            }
            _ => Err(Error::wrong_answer()),
        }
    }
}

impl<T> State<T> {
    fn typed_reading(&self, found: KeyReading) -> Result<Option<Entry<T>>, Error> {
        let KeyReading { key, reading: Reading { position, watermark, entry, .. }, remarks } =
            found;
        self.view.reader.note(remarks);
        let stamp = Stamp { position: Some(position), watermark, is_stale: false, remarks };
        entry.map(|entry| self.typed(key, entry, stamp)).transpose()
    }
}
