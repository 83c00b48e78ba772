//! The nodes that a client knows, and its connection to each.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use qstate_proto::wire::{Request, Response};
use tokio::time::{Instant, timeout};

use crate::connection::{Connection, unreachable};
use crate::hedge::{HEAD_START, first_answer};
use crate::retry::timed_out;
use crate::transport::Access;
use crate::{Error, ErrorKind};

/// How long a node that was slower than another is asked after it.
const SUSPICION: Duration = Duration::from_secs(1);

/// How many uploads' connections to a node are kept for later ones.
const MAX_SPARE_CONNECTIONS: usize = 8;

/// The addresses that the user gave (the seeds), and the owners that those have named.
pub(crate) struct Nodes {
    seeds: Vec<Arc<Node>>,
    /// Those to ask what any node can answer, in that order: the seeds, and in a cluster the members
    /// that the last lookup named, so that a client outlives its seeds.
    contacts: Mutex<Vec<Arc<Node>>>,
    is_cluster: AtomicBool,
    /// A node that is no seed lives, with its connection, only while a route leads to it.
    by_address: Mutex<HashMap<String, Weak<Node>>>,
    patience: Patience,
    access: Arc<Access>,
}

#[derive(Clone, Copy)]
struct Patience {
    dial: Duration,
    silence: Duration,
}

impl Nodes {
    pub fn new(addresses: &str, call_timeout: Duration, access: Access) -> Result<Self, Error> {
        let addresses = addresses.split(',').map(check_address).collect::<Result<Vec<_>, _>>()?;
        let patience = Patience {
            // Seeds that never answer must leave time for the one that does.
            dial: call_timeout / u32::try_from(addresses.len()).unwrap_or(u32::MAX),
            silence: call_timeout / 2,
        };
        let mut nodes = Self {
            seeds: Vec::new(),
            contacts: Mutex::default(),
            is_cluster: AtomicBool::new(false),
            by_address: Mutex::default(),
            patience,
            access: Arc::new(access),
        };
        nodes.seeds = addresses.into_iter().map(|address| nodes.at(address)).collect();
        nodes.contacts = Mutex::new(nodes.seeds.clone());
        Ok(nodes)
    }

    pub fn at(&self, address: &str) -> Arc<Node> {
        let mut known = self.by_address.lock();
        if let Some(node) = known.get(address).and_then(Weak::upgrade) {
            return node;
        }
        let node = Arc::new(Node {
            address: address.to_owned(),
            patience: self.patience,
            access: Arc::clone(&self.access),
            shared: Mutex::default(),
            spares: Mutex::default(),
            dialing: tokio::sync::Mutex::default(),
            passed_over_at: Mutex::default(),
        });
        known.retain(|_, node| node.strong_count() > 0);
        known.insert(address.to_owned(), Arc::downgrade(&node));
        node
    }

    /// Takes note of a cluster's members.
    pub fn learn(&self, members: &[Vec<Arc<Node>>]) {
        self.is_cluster.store(true, Relaxed);
        let (members, mut contacts) = (members.iter().flatten(), self.contacts.lock());
        contacts.retain(|it| {
            self.seeds.iter().chain(members.clone()).any(|kept| Arc::ptr_eq(it, kept))
        });
        for member in members {
            if !contacts.iter().any(|it| Arc::ptr_eq(it, member)) {
                contacts.push(Arc::clone(member));
            }
        }
    }

    /// The first contact that can be reached, trying each once.
    pub async fn reachable(&self) -> Result<Arc<Node>, Error> {
        let (contacts, mut failures) = (self.contacts.lock().clone(), Vec::new());
        for contact in contacts {
            match contact.connection().await {
                Ok(_) => {
                    self.prefer(&contact, 0);
                    return Ok(contact);
                }
                Err(failure) => failures.push(failure),
            }
        }
        // A node that answered, if only to refuse the token, has more to say than those that did not.
        if let Some(answer) = failures.iter().find(|error| error.kind() != ErrorKind::Unreachable) {
            return Err(answer.clone());
        }
        let failures: Vec<_> = failures.iter().map(Error::to_string).collect();
        Err(Error::new(ErrorKind::Unreachable, failures.join("; ")))
    }

    /// Makes one attempt at a request that any node can answer, and says which one did.
    pub async fn ask_any(&self, request: &Request) -> Result<(Response, Arc<Node>), Error> {
        let node = self.reachable().await?;
        let response = node.call(request).await.inspect_err(|error| self.blame(&node, error))?;
        Ok((response, node))
    }

    /// The same for a request so cheap that, in a cluster, several nodes may be asked.
    pub async fn ask_quickest(&self, request: &Request) -> Result<(Response, Arc<Node>), Error> {
        if !self.is_cluster.load(Relaxed) {
            return self.ask_any(request).await;
        }
        let mut contacts = self.contacts.lock().clone();
        let (response, index) = first_answer(&contacts, request).await?;
        self.prefer(&contacts[index], 0);
        Ok((response, contacts.swap_remove(index)))
    }

    /// Ends if the node that [`Self::ask_any`] asks falls silent and another answers, which is then asked first.
    pub async fn until_another_is_quicker(&self) -> Error {
        let first = || self.contacts.lock().first().map(|it| it.address.clone());
        let asked = first();
        loop {
            tokio::time::sleep(HEAD_START).await;
            if self.is_cluster.load(Relaxed)
                && self.ask_quickest(&Request::Nodes).await.is_ok()
                && first() != asked
            {
                return Error::new(ErrorKind::Unreachable, "the node has fallen silent");
            }
        }
    }

    /// Sends the next attempt to the contact after this one, if another node might do better.
    pub fn blame(&self, node: &Node, error: &Error) {
        if error.is_transient() {
            self.prefer(node, 1);
        }
    }

    /// Starts from the contact that is `places` after `node`.
    fn prefer(&self, node: &Node, places: usize) {
        let mut contacts = self.contacts.lock();
        if let Some(index) = contacts.iter().position(|it| it.address == node.address) {
            contacts.rotate_left(index + places);
        }
    }
}

fn check_address(address: &str) -> Result<&str, Error> {
    let address = address.trim();
    match address.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(address)
        }
        _ => Err(Error::new(
            ErrorKind::Input,
            format!("{address:?} is not a server address: write host:port, as in 127.0.0.1:9069"),
        )),
    }
}

pub(crate) struct Node {
    address: String,
    patience: Patience,
    access: Arc<Access>,
    shared: Mutex<Option<Arc<Connection>>>,
    spares: Mutex<Vec<Connection>>,
    /// Held while replacing `shared`, so that a crowd of callers opens one connection.
    dialing: tokio::sync::Mutex<()>,
    passed_over_at: Mutex<Option<Instant>>,
}

impl Node {
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Notes that another node has answered in its place.
    pub fn pass_over(&self) {
        *self.passed_over_at.lock() = Some(Instant::now());
    }

    pub fn is_suspect(&self) -> bool {
        self.passed_over_at.lock().is_some_and(|it| it.elapsed() < SUSPICION)
    }

    /// Makes one attempt at a request, on the connection that all callers share.
    pub async fn call(&self, request: &Request) -> Result<Response, Error> {
        self.connection().await?.call(request).await
    }

    /// Opens a connection for the caller alone.
    pub async fn dial(&self) -> Result<Connection, Error> {
        self.patiently(Connection::open(&self.address, &self.access)).await
    }

    /// Makes a call on a connection that the caller then has alone, and may
    /// [give back](Self::keep_spare).
    pub async fn call_alone(
        &self,
        request: &Request,
        limit: Duration,
    ) -> Result<(Response, Connection), Error> {
        let spare = std::iter::from_fn(|| self.spares.lock().pop())
            .find(|it| it.is_healthy(self.patience.silence));
        let Some(spare) = spare else {
            let connection = self.dial().await?;
            let response = timeout(limit, connection.call(request)).await;
            return Ok((response.map_err(|_| timed_out(limit))??, connection));
        };
        // No greeting has shown that the node is alive, so silence counts as it would for a dial.
        let response = self.patiently(spare.call(request)).await;
        Ok((response.inspect_err(|_| self.spares.lock().clear())?, spare))
    }

    /// Nothing may be under way on it.
    pub fn keep_spare(&self, connection: Connection) {
        let mut spares = self.spares.lock();
        if spares.len() < MAX_SPARE_CONNECTIONS {
            spares.push(connection);
        }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, Error> {
        match self.healthy_connection() {
            Some(connection) => Ok(connection),
            // Boxed, to keep the rare path out of the size of every read's future.
            None => Box::pin(self.patiently(self.reconnect())).await,
        }
    }

    /// Lets go of a connection that has failed or gone silent. Calls that are already on a silent
    /// one keep it open, and may still be answered.
    fn healthy_connection(&self) -> Option<Arc<Connection>> {
        let mut shared = self.shared.lock();
        shared.take_if(|connection| !connection.is_healthy(self.patience.silence));
        shared.clone()
    }

    async fn reconnect(&self) -> Result<Arc<Connection>, Error> {
        let _dialing = self.dialing.lock().await;
        if let Some(connection) = self.healthy_connection() {
            return Ok(connection);
        }
        let connection = Arc::new(Connection::open(&self.address, &self.access).await?);
        *self.shared.lock() = Some(Arc::clone(&connection));
        Ok(connection)
    }

    async fn patiently<T>(&self, dial: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.patience.dial;
        let silent = |_| unreachable(&self.address, format_args!("no answer within {limit:?}"));
        timeout(limit, dial).await.map_err(silent)?
    }
}
