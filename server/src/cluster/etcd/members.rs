//! The way to etcd. Requests go to one member until it fails one, and then to the next.
//!
//! The client's own balancing would go on sending a share of them to a member that is dead.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions};
use futures_util::future::{BoxFuture, FutureExt, Shared, join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;

use super::EtcdError;
use crate::text::Invalid;

pub const REQUEST_WAIT: Duration = Duration::from_secs(3);
/// etcd is slow to check a password, on purpose.
const LOGIN_WAIT: Duration = Duration::from_secs(10);

/// How etcd refuses a token that has expired, and one from before a change to any user or role. Both
/// mean that the request has done nothing. Their codes also stand for other errors.
const STALE_TOKEN: [&str; 2] = ["invalid auth token", "revision of auth store is old"];
/// How often one request logs in again. Users and roles are often changed several times in a row.
const MAX_LOGINS: usize = 3;

/// It has no `Debug`, so that its password cannot be logged.
#[derive(Clone)]
pub struct EtcdSettings {
    pub urls: Vec<String>,
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A name and its password.
    pub user: Option<(String, String)>,
}

/// A connection to a member, with its token. All requests share the wait for it.
type Login = Shared<BoxFuture<'static, Result<Client, Arc<Error>>>>;

pub struct Members {
    /// Each with its URL. A login needs the member to be up, so it is made when it is needed.
    logins: Vec<(String, Mutex<Option<Login>>)>,
    current: watch::Sender<usize>,
    options: ConnectOptions,
    /// The connections run here, where no load on the node can hold up a lease's renewal.
    runtime: Handle,
    /// Why the last request failed, if it did.
    pub problem: Mutex<Option<String>>,
}

impl Members {
    /// It fails only for what waiting cannot mend, such as a wrong password.
    pub async fn connect(settings: &EtcdSettings) -> Result<Self, Invalid> {
        let members = Self {
            logins: settings.urls.iter().map(|url| (url.clone(), Mutex::default())).collect(),
            current: watch::Sender::new(0),
            options: options(settings)?,
            runtime: Handle::current(),
            problem: Mutex::default(),
        };
        let tries = (0..members.logins.len()).map(|it| timeout(REQUEST_WAIT, members.login(it)));
        for error in join_all(tries).await.into_iter().flatten().filter_map(Result::err) {
            if says(&error, "authentication") || !matches!(*error, Error::GRpcStatus(_)) {
                return Err(failure(&error).0.into());
            }
        }
        Ok(members)
    }

    /// It goes on if its caller gives up, so a short wait for a renewal cannot starve it.
    fn login(&self, index: usize) -> Login {
        let (url, login) = &self.logins[index];
        let mut login = login.lock();
        login.take_if(|it| it.peek().is_some_and(Result::is_err));
        let begin = || {
            let connect = Client::connect([url.clone()], Some(self.options.clone()));
            let connecting = self.runtime.spawn(async { timeout(LOGIN_WAIT, connect).await });
            let connected = async {
                let in_time = connecting.await.map_err(|error| Error::IoError(error.into()))?;
                Ok(in_time.map_err(|elapsed| Error::IoError(elapsed.into()))??)
            };
            connected.boxed().shared()
        };
        login.get_or_insert_with(begin).clone()
    }

    /// Makes `request` of one member, with a new login if etcd no longer takes the token.
    async fn ask_member<T, F: Future<Output = Result<T, Error>>>(
        &self,
        index: usize,
        request: impl Fn(Client) -> F,
    ) -> Result<T, EtcdError> {
        let mut logins = 0;
        loop {
            let login = self.login(index);
            let client = login.clone().await.map_err(|error| failure(&error))?;
            match request(client).await {
                Err(error)
                    if logins < MAX_LOGINS && STALE_TOKEN.iter().any(|it| says(&error, it)) =>
                {
                    // Of the requests that are refused together, only the first logs in.
                    self.logins[index].1.lock().take_if(|it| it.ptr_eq(&login));
                    logins += 1;
                }
                outcome => return outcome.map_err(|error| failure(&error)),
            }
        }
    }

    /// Makes one attempt, so `request` is carried out once at most.
    pub async fn ask<T, F: Future<Output = Result<T, Error>>>(
        &self,
        patience: Duration,
        request: impl Fn(Client) -> F,
    ) -> Result<T, EtcdError> {
        let index = *self.current.borrow();
        let outcome = timeout(patience, self.ask_member(index, request)).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(EtcdError(format!("{patience:?} have passed"))));
        *self.problem.lock() = outcome.as_ref().err().map(|error| error.0.clone());
        if outcome.is_err() {
            // Of the requests that fail together, only the first moves on.
            let next = (index + 1) % self.logins.len();
            self.current.send_if_modified(|current| {
                *current == index && std::mem::replace(current, next) != next
            });
        }
        outcome
    }

    /// For a request that does no harm if it arrives twice.
    pub async fn ask_each<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, EtcdError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        for _ in 1..self.logins.len() {
            if let Ok(answer) = self.ask(REQUEST_WAIT, &request).await {
                return Ok(answer);
            }
        }
        self.ask(REQUEST_WAIT, request).await
    }

    /// Ends once requests go to another member.
    pub async fn replaced(&self) {
        let _ = self.current.subscribe().changed().await;
    }
}

fn options(settings: &EtcdSettings) -> Result<ConnectOptions, Invalid> {
    let read = |path: &PathBuf| {
        std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    let mut options = ConnectOptions::new()
        .with_connect_timeout(REQUEST_WAIT)
        // Without these, a watch on a member that is cut off would look like a quiet cluster.
        .with_keep_alive(Duration::from_secs(10), REQUEST_WAIT)
        .with_require_leader(true);
    let has_files = settings.authority.is_some() || settings.identity.is_some();
    if has_files && settings.urls.iter().any(|url| url.starts_with("http://")) {
        return Err("--etcd-ca and --etcd-cert need https:// URLs".into());
    }
    if has_files || settings.urls.iter().any(|url| url.starts_with("https://")) {
        let mut tls = match &settings.authority {
            Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &settings.identity {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        options = options.with_tls(tls);
    }
    if let Some((name, password)) = &settings.user {
        // The client's own refresh misses stale revisions, and refusals of a lease's renewal.
        options = options.with_user(name, password);
    }
    Ok(options)
}

fn says(error: &Error, part: &str) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.message().contains(part))
}

pub fn failure(error: &Error) -> EtcdError {
    let Error::GRpcStatus(status) = error else {
        return EtcdError(error.to_string());
    };
    if says(error, "user name is empty") {
        return EtcdError("it asks for a login; give --etcd-user".to_owned());
    }
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    let cause = causes.last().map(|cause| format!(": {cause}"));
    EtcdError(format!("{}{}", status.message(), cause.unwrap_or_default()))
}
