//! The files and hosts that a job may use if it arrived over the network. A job from the node's own
//! command line or binary has the operator's rights, and is not confined.

use std::borrow::Cow;
use std::net::IpAddr;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::text::{Invalid, Quoted};

/// A confined job may read only the environment variables that start with this.
pub const SHARED_VARIABLES: &str = "QSTATE_SECRET_";

#[derive(Debug, Clone, Default)]
pub struct Access {
    /// With no symbolic links in them.
    pub directories: Vec<PathBuf>,
    /// The node's own keys and data. Allowing a directory above one does not allow it. They are resolved at each
    /// check, since a key is often renewed by changing a link.
    pub private: Vec<PathBuf>,
    /// Each a `host:port`.
    pub hosts: Vec<String>,
    /// Only programs on this machine can reach the node, and they can reach loopback themselves.
    pub allows_loopback: bool,
    /// Some callers have only some jobs, and must not get at the others' savepoints and checkpoints as files.
    pub hides_stored_state: bool,
}

impl Access {
    /// Checks where `path` leads now. Links can change, so it is checked again at each use.
    pub fn check_path(&self, path: &Path) -> Result<(), Invalid> {
        let real = resolve(path).unwrap_or_default();
        let advice = match innermost(&real, &self.directories) {
            None => "start the node with --allow-path for its directory",
            Some(_) if self.is_private(&real) => "the node keeps its own keys or data there",
            Some(_) => return self.check_name(&name_of(&real)),
        };
        Err(refusal(path.display(), advice))
    }

    /// Whether a pattern must pass over `path`, since to refuse it would be to name another team's file.
    pub fn hides(&self, path: &Path) -> bool {
        let is_others =
            |real: PathBuf| self.is_private(&real) || self.check_name(&name_of(&real)).is_err();
        self.hides_stored_state && resolve(path).is_some_and(is_others)
    }

    fn is_private(&self, real: &Path) -> bool {
        let private = Vec::from_iter(self.private.iter().flat_map(|it| it.canonicalize()));
        innermost(real, &private) > innermost(real, &self.directories)
    }

    /// For a topic, or the last part of a file's path or of an object's key.
    pub fn check_name(&self, name: &str) -> Result<(), Invalid> {
        static STORED_STATE: LazyLock<Regex> = LazyLock::new(|| {
            // A savepoint's manifest, also while it is written, and its pieces; a checkpoint's files; a log's topic.
            let names = r"^(manifest\.json(#|$)|[0-9a-f]{16}-[0-9]+-[0-9]+\.zst|[0-9]+-[0-9a-f]{16}-[0-9]+-|.*-log-[0-9a-f]{32}$)";
            Regex::new(names).expect("it is valid")
        });
        if self.hides_stored_state && STORED_STATE.is_match(name) {
            let advice =
                "it is named like a job's log, savepoint or checkpoint, and the node has --tokens";
            return Err(refusal(Quoted(name), advice));
        }
        Ok(())
    }

    /// `address` is a `host:port`. Names are compared as they are written, and never looked up.
    pub fn check_host(&self, address: &str) -> Result<(), Invalid> {
        let is_listed = self.hosts.iter().any(|host| host.eq_ignore_ascii_case(address));
        if is_listed || (self.allows_loopback && is_loopback(address)) {
            return Ok(());
        }
        Err(refusal(Quoted(address), "start the node with --allow-host for it"))
    }

    pub fn check_variable(&self, name: &str) -> Result<(), Invalid> {
        if name.starts_with(SHARED_VARIABLES) {
            return Ok(());
        }
        Err(Invalid(format!(
            "a job that is sent over the network may not read the variable {}, but only those that \
             start with {SHARED_VARIABLES}",
            Quoted(name)
        )))
    }
}

fn refusal(what: impl std::fmt::Display, advice: &str) -> Invalid {
    let who = "a job or savepoint that is asked for over the network";
    Invalid(format!("{who} may not use {what}; {advice}"))
}

/// The length of the longest of `directories` that `real` is in.
fn innermost(real: &Path, directories: &[PathBuf]) -> Option<usize> {
    directories.iter().filter(|it| real.starts_with(it)).map(|it| it.as_os_str().len()).max()
}

fn name_of(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The real path of the part that exists, and then the rest. `None` if it cannot be told where the
/// path leads: through a link to nothing, or a `..` after something that is not there.
fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|start| start.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let only_descends = rest.components().all(|part| matches!(part, Component::Normal(_)));
    Some(existing.canonicalize().ok().filter(|_| only_descends)?.join(rest))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_is_judged_by_where_it_leads() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        for directory in ["open", "open-not", "closed"] {
            std::fs::create_dir(root.join(directory)).unwrap();
        }
        symlink(root.join("closed"), root.join("open/out")).unwrap();
        symlink(root.join("closed/new"), root.join("open/dangling")).unwrap();
        symlink(root.join("open"), root.join("closed/in")).unwrap();

        let access = Access { directories: vec![root.join("open")], ..Access::default() };
        let allows = |path: &str| access.check_path(&root.join(path)).is_ok();
        for path in ["open/a.csv", "open/*/new/*.csv", "closed/../open/a", "closed/in/a"] {
            assert!(allows(path), "{path}");
        }
        for path in [
            "open-not/a",
            "open/../closed/a",
            "open/*/../../closed/a",
            "open/out/a",
            "open/dangling",
            "*/a",
        ] {
            assert!(!allows(path), "{path}");
        }
    }

    #[test]
    fn loopback_needs_no_flag_only_on_a_node_that_listens_there() {
        let mut access = Access { hosts: vec!["Cache.example:6379".into()], ..Access::default() };
        let addresses = [
            "cache.example:6379",
            "localhost:1",
            "[::1]:1",
            "cache.example:1",
            "0.0.0.0:1",
            "127.0.0.1.example:1",
        ];
        let allowed = |access: &Access| addresses.map(|address| access.check_host(address).is_ok());
        assert_eq!(allowed(&access), [true, false, false, false, false, false]);
        access.allows_loopback = true;
        assert_eq!(allowed(&access), [true, true, true, false, false, false]);
    }
}
