//! Reads the tokens' file and the certificate's again when they change. What is broken replaces nothing.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio_rustls::TlsAcceptor;

use super::{Tokens, tls, token_file};
use crate::text::Invalid;
use crate::units::Size;

const POLL: Duration = Duration::from_millis(500);
const TOKENS: &str = "tokens";
const CERTIFICATE: &str = "certificate";
const MAX_FILE_BYTES: u64 = 16 << 20;

/// What some files have, or why one cannot be read.
type Contents = Result<Vec<Vec<u8>>, Invalid>;
type Apply = Box<dyn Fn(&[Vec<u8>]) -> Result<(), Invalid> + Send + Sync>;

#[derive(Default)]
pub struct Reloader {
    watched: Vec<Watched>,
    tokens: Option<Arc<Tokens>>,
}

struct Watched {
    what: &'static str,
    /// Each with its flag.
    files: Vec<(&'static str, PathBuf)>,
    apply: Apply,
    state: Mutex<State>,
}

struct State {
    tried: Contents,
    last_seen: Contents,
    is_broken: bool,
}

fn in_file(flag: &str, path: &Path, problem: impl std::fmt::Display) -> Invalid {
    Invalid(format!("{flag} {}: {problem}", path.display()))
}

fn read(files: &[(&str, PathBuf)]) -> Contents {
    let one = |(flag, path): &(&str, PathBuf)| {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(bytes),
            Ok(_) => Err(in_file(flag, path, format!("it has more than {}", Size(MAX_FILE_BYTES)))),
            Err(error) => Err(in_file(flag, path, error)),
        }
    };
    files.iter().map(one).collect()
}

impl Reloader {
    pub fn follow_tokens(&mut self, path: &Path, tokens: Arc<Tokens>) -> Result<(), Invalid> {
        let (files, path) = (vec![("--tokens", path.to_owned())], path.to_owned());
        self.tokens = Some(tokens.clone());
        let apply: Apply = Box::new(move |contents| {
            let replaced = token_file::parse(&contents[0]).and_then(|it| tokens.replace(it));
            replaced.map_err(|problem| in_file("--tokens", &path, problem))
        });
        let contents = read(&files)?;
        apply(&contents).map(|()| self.follow(TOKENS, files, contents, apply))
    }

    pub fn follow_certificate(
        &mut self,
        certificate: &Path,
        key: &Path,
    ) -> Result<Arc<RwLock<TlsAcceptor>>, Invalid> {
        let files = vec![("--tls-cert", certificate.to_owned()), ("--tls-key", key.to_owned())];
        let (certificate, key) = (certificate.to_owned(), key.to_owned());
        let make = move |pem: &[Vec<u8>]| tls::acceptor((&certificate, &pem[0]), (&key, &pem[1]));
        let contents = read(&files)?;
        let acceptor = Arc::new(RwLock::new(make(&contents)?));
        let current = acceptor.clone();
        self.follow(
            CERTIFICATE,
            files,
            contents,
            Box::new(move |pem| make(pem).map(|it| *current.write() = it)),
        );
        Ok(acceptor)
    }

    fn follow(
        &mut self,
        what: &'static str,
        files: Vec<(&'static str, PathBuf)>,
        contents: Vec<Vec<u8>>,
        apply: Apply,
    ) {
        let state = Mutex::new(State {
            tried: Ok(contents.clone()),
            last_seen: Ok(contents),
            is_broken: false,
        });
        self.watched.push(Watched { what, files, apply, state });
    }

    /// What it can follow, each with whether its files are broken.
    pub fn conditions(&self) -> [(&'static str, bool); 2] {
        let is_broken =
            |what| self.watched.iter().any(|it| it.what == what && it.state.lock().is_broken);
        [TOKENS, CERTIFICATE].map(|what| (what, is_broken(what)))
    }

    pub async fn run(self: Arc<Self>) {
        while !self.watched.is_empty() {
            tokio::time::sleep(POLL).await;
            let this = self.clone();
            let _ = crate::exec::unblock(move || this.watched.iter().for_each(Watched::look)).await;
            self.tokens.iter().for_each(|tokens| tokens.end_withdrawn_logins());
        }
    }
}

impl Watched {
    /// Only what has stood for two looks is taken, since a file may be caught half written.
    fn look(&self) {
        let (contents, what) = (read(&self.files), self.what);
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.last_seen, contents.clone()) != contents
            || state.tried == contents
        {
            return;
        }
        let outcome = contents.clone().and_then(|it| (self.apply)(&it));
        (state.tried, state.is_broken) = (contents, outcome.is_err());
        match outcome {
            Ok(()) => tracing::info!("read the {what} again"),
            Err(problem) => tracing::error!("going on with the old {what}: {problem}"),
        }
    }
}
