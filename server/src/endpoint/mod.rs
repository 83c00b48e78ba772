//! An HTTP service that a job names: a webhook, or a schema registry.

mod client;

use std::path::PathBuf;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use client::cause_of;
use regex::Regex;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use url::Url;

use crate::access::{Access, SHARED_VARIABLES};
use crate::text::{Invalid, Quoted};

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Za-z0-9_]+)\}").expect("it is valid"));

const SECRET_HEADERS: [&str; 3] = ["authorization", "cookie", "proxy-authorization"];
const OWN_HEADERS: [&str; 5] =
    ["connection", "content-length", "content-type", "host", "transfer-encoding"];

/// In its URL's path and query, and in its headers, `${NAME}` stands for a variable of the node. So it
/// holds no secret. No error repeats the URL or a header's value all the same.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    /// What messages call it.
    role: &'static str,
    url: String,
    is_tls: bool,
    /// As `host:port`.
    host: String,
    headers: Vec<(HeaderName, String)>,
    /// As `user:password`.
    login: Option<String>,
    /// A PEM file of the only authorities to trust. Without it, those are the system's.
    pub ca: Option<PathBuf>,
}

impl Endpoint {
    pub fn webhook(url: &str) -> Result<Self, Invalid> {
        Self::new(
            url,
            "webhook",
            "https://example.com/alerts",
            "put that in an Authorization header",
        )
    }

    pub fn registry(url: &str) -> Result<Self, Invalid> {
        Self::new(
            url,
            "registry",
            "https://registry.example:8081",
            "give that as 'user' and 'password'",
        )
    }

    fn new(url: &str, role: &'static str, example: &str, for_login: &str) -> Result<Self, Invalid> {
        let refuse = |why: &str| format!("a {role}'s url must be like \"{example}\"{why}");
        let parsed = Url::parse(url).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let parsed = parsed.ok_or_else(|| refuse(""))?;
        if !parsed.username().is_empty() || parsed.password().is_some() {
            return Err(refuse(&format!(", with no login; {for_login}")).into());
        }
        let host =
            parsed.host_str().filter(|it| !it.contains('$')).zip(parsed.port_or_known_default());
        let (host, port) = host
            .filter(|it| it.1 > 0)
            .ok_or_else(|| refuse(", with its host written out, and a port from 1 on"))?;
        let (host, is_tls) = (format!("{host}:{port}"), parsed.scheme() == "https");
        Ok(Self {
            role,
            url: url.to_owned(),
            is_tls,
            host,
            headers: Vec::new(),
            login: None,
            ca: None,
        })
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> Result<(), Invalid> {
        if !VARIABLE.is_match(password) {
            return Err(format!("the password {}", is_secret("", "REGISTRY")).into());
        }
        self.login = Some(format!("{user}:{password}"));
        Ok(())
    }

    pub fn add_header(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let name = HeaderName::try_from(name)
            .map_err(|_| format!("{} cannot be the name of a header", Quoted(name)))?;
        let problem = if OWN_HEADERS.contains(&name.as_str()) {
            "is set by qstate".to_owned()
        } else if SECRET_HEADERS.contains(&name.as_str()) && !VARIABLE.is_match(value) {
            is_secret("Bearer ", "HOOK")
        } else if HeaderValue::try_from(value).is_err() {
            "has a control character in its value".to_owned()
        } else {
            self.headers.push((name, value.to_owned()));
            return Ok(());
        };
        Err(format!("the header '{name}' {problem}").into())
    }

    /// Without the path, which is itself the secret of many webhooks.
    pub fn address(&self) -> String {
        format!("{}://{}", if self.is_tls { "https" } else { "http" }, self.host)
    }

    pub fn check_access(&self, access: &Access) -> Result<(), Invalid> {
        access.check_host(&self.host)?;
        self.ca.iter().try_for_each(|path| access.check_path(path))?;
        let texts =
            self.headers.iter().map(|(_, value)| value).chain([&self.url]).chain(&self.login);
        texts
            .flat_map(|text| VARIABLE.captures_iter(text))
            .try_for_each(|it| access.check_variable(&it[1]))
    }

    /// The URL and the headers, with the node's variables put in.
    fn resolve(&self) -> Result<(Url, HeaderMap), Invalid> {
        let (mut headers, filled) = (HeaderMap::new(), |template| filled(template, self.role));
        if let Some(login) = &self.login {
            let value = format!("Basic {}", BASE64_STANDARD.encode(filled(login)?));
            let mut value = HeaderValue::try_from(value).expect("base64 is plain text");
            value.set_sensitive(true);
            headers.append(AUTHORIZATION, value);
        }
        for (name, value) in &self.headers {
            let invalid = |_| format!("a variable of the header '{name}' has a control character");
            let mut value = HeaderValue::try_from(filled(value)?).map_err(invalid)?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        let url =
            Url::parse(&filled(&self.url)?).map_err(|_| "its variables make the url invalid")?;
        Ok((url, headers))
    }
}

/// With an example that has `prefix` before a variable called `name`.
fn is_secret(prefix: &str, name: &str) -> String {
    format!(
        "is a secret, and a job is stored as it is written; name an environment variable of the node, as in \
         \"{prefix}${{{SHARED_VARIABLES}{name}}}\""
    )
}

fn filled(template: &str, role: &str) -> Result<String, Invalid> {
    // A secret that comes from a file often ends in a newline.
    let value_of =
        |name: &str| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty());
    if let Some(unset) = VARIABLE.captures_iter(template).find(|it| value_of(&it[1]).is_none()) {
        return Err(format!(
            "the node's variable {} is not set, and the {role} needs it",
            &unset[1]
        )
        .into());
    }
    Ok(VARIABLE
        .replace_all(template, |it: &regex::Captures| value_of(&it[1]).unwrap_or_default())
        .into())
}
