//! Reads of many keys at once.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::try_join_all;
use qstate_proto::wire::{self, ReadTarget, Response};

use super::{Entry, Stamp, State, View};
use crate::Error;
use crate::connection::MAX_REQUEST_BYTES;
use crate::routes::Route;

/// A node refuses more in one request.
const MAX_BATCH_KEYS: usize = 10_000;
/// The other half is room for the keys' lengths and the rest of the request.
const MAX_BATCH_BYTES: usize = MAX_REQUEST_BYTES / 2;

/// What one node said of some keys, and their indices in the batch.
type Share = (Vec<usize>, Vec<Option<wire::Entry>>, Stamp);

impl<T> State<T> {
    /// The value of each of `keys`, in their order, with `None` for an unknown key.
    ///
    /// Each value is whole, but they are no snapshot: an event may be applied between two of them.
    /// There may be any number of keys. They are sent in batches, and each has its own deadline.
    pub async fn get_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<T>>, Error> {
        self.view
            .read_many(keys, |_, key, entry, stamp| {
                self.value_of(key, entry.content, stamp.remarks)
            })
            .await
    }

    /// Like [`get_many`](Self::get_many), and also tells how fresh the values are.
    pub async fn entries(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Entry<T>>>, Error> {
        let typed = |route: &Route, key: &str, entry, stamp| {
            self.typed(route.target(key).key.into_owned(), entry, stamp)
        };
        self.view.read_many(keys, typed).await
    }
}

/// As many keys as fit a request, and at least one.
fn first_batch<'a>(keys: &'a [&'a str]) -> &'a [&'a str] {
    let mut bytes = 0;
    let fitting = keys.iter().take(MAX_BATCH_KEYS).take_while(|key| {
        bytes += key.len();
        bytes <= MAX_BATCH_BYTES
    });
    &keys[..fitting.count().max(1)]
}

impl View {
    pub(super) async fn read_many<U>(
        &self,
        keys: &[impl AsRef<str>],
        make: impl Fn(&Route, &str, wire::Entry, Stamp) -> Result<U, Error>,
    ) -> Result<Vec<Option<U>>, Error> {
        let keys: Vec<&str> = keys.iter().map(AsRef::as_ref).collect();
        let mut found: Vec<_> = keys.iter().map(|_| None).collect();
        let mut start = 0;
        while start < keys.len() {
            let batch = first_batch(&keys[start..]);
            let (shares, route) =
                self.reader.retrying(|route| self.ask_owners(route, batch)).await?;
            for (indices, entries, stamp) in shares {
                for (index, entry) in indices.into_iter().zip(entries) {
                    found[start + index] =
                        entry.map(|it| make(&route, batch[index], it, stamp)).transpose()?;
                }
            }
            start += batch.len();
        }
        Ok(found)
    }

    /// One key's entry, whatever kind of view this is.
    pub(super) async fn read_one(&self, key: &str) -> Result<Option<(wire::Entry, Stamp)>, Error> {
        let keys = [key];
        let (mut shares, _) = self.reader.retrying(|route| self.ask_owners(route, &keys)).await?;
        Ok(shares.pop().and_then(|(_, mut entries, stamp)| Some((entries.pop()??, stamp))))
    }

    async fn ask_owners(
        &self,
        route: Arc<Route>,
        batch: &[&str],
    ) -> Result<(Vec<Share>, Arc<Route>), Error> {
        if route.has_one_node() {
            return Ok((
                vec![self.ask_share(&route, batch, (0..batch.len()).collect()).await?],
                route,
            ));
        }
        let mut shares: HashMap<_, Vec<usize>> = HashMap::default();
        for (index, key) in batch.iter().enumerate() {
            let target = route.target(key);
            let standbys = if self.accepts_stale { route.standbys(target.partition) } else { &[] };
            shares.entry((target.owner.address(), standbys)).or_default().push(index);
        }
        let mut asks = Vec::new();
        for indices in shares.into_values() {
            asks.push(self.ask_share(&route, batch, indices));
        }
        Ok((try_join_all(asks).await?, route))
    }

    /// The keys at `indices` are all on the same nodes.
    async fn ask_share(
        &self,
        route: &Route,
        batch: &[&str],
        indices: Vec<usize>,
    ) -> Result<Share, Error> {
        let keys = indices.iter().map(|&index| batch[index].to_owned()).collect();
        let request = self.request(route, ReadTarget::Keys(keys))?;
        let target = route.target(batch[indices[0]]);
        let answer = match self.accepts_stale {
            true => route.ask_holders(target.partition, &request).await?,
            false => target.owner.call(&request).await?,
        };
        let answer = match answer {
            Response::Entries(answer) if answer.entries.len() == indices.len() => answer,
            _ => return Err(Error::wrong_answer()),
        };
        let stamp = Stamp::note(&answer.freshness, route, &self.reader);
        Ok((indices, answer.entries, stamp))
    }
}
