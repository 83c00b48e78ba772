//! Where a webhook sink posts, and with which headers.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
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
pub struct Webhook {
    url: String,
    is_tls: bool,
    /// As `host:port`.
    host: String,
    headers: Vec<(HeaderName, String)>,
    /// A PEM file of the only authorities to trust. Without it, those are the system's.
    pub ca: Option<PathBuf>,
}

impl Webhook {
    pub fn new(url: &str) -> Result<Self, Invalid> {
        let refuse =
            |why: &str| format!("a webhook's url must be like \"https://example.com/alerts\"{why}");
        let parsed = Url::parse(url).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let parsed = parsed.ok_or_else(|| refuse(""))?;
        if !parsed.username().is_empty() || parsed.password().is_some() {
            return Err(refuse(", with no login; put that in an Authorization header").into());
        }
        let host =
            parsed.host_str().filter(|it| !it.contains('$')).zip(parsed.port_or_known_default());
        let (host, port) = host
            .filter(|it| it.1 > 0)
            .ok_or_else(|| refuse(", with its host written out, and a port from 1 on"))?;
        let (host, is_tls) = (format!("{host}:{port}"), parsed.scheme() == "https");
        Ok(Self { url: url.to_owned(), is_tls, host, headers: Vec::new(), ca: None })
    }

    pub fn add_header(&mut self, name: &str, value: &str) -> Result<(), Invalid> {
        let name = HeaderName::try_from(name)
            .map_err(|_| format!("{} cannot be the name of a header", Quoted(name)))?;
        let problem = if OWN_HEADERS.contains(&name.as_str()) {
            "is set by the sink".to_owned()
        } else if SECRET_HEADERS.contains(&name.as_str()) && !VARIABLE.is_match(value) {
            format!(
                "is a secret, and a job is stored as it is written; name an environment variable of the \
                 node, as in \"Bearer ${{{SHARED_VARIABLES}HOOK}}\""
            )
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
        let texts = self.headers.iter().map(|(_, value)| value).chain([&self.url]);
        texts
            .flat_map(|text| VARIABLE.captures_iter(text))
            .try_for_each(|it| access.check_variable(&it[1]))
    }

    /// The URL and the headers, with the node's variables put in.
    pub fn resolve(&self) -> Result<(Url, HeaderMap), Invalid> {
        let mut headers = HeaderMap::new();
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

fn filled(template: &str) -> Result<String, Invalid> {
    // A secret that comes from a file often ends in a newline.
    let value_of =
        |name: &str| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|it| !it.is_empty());
    if let Some(unset) = VARIABLE.captures_iter(template).find(|it| value_of(&it[1]).is_none()) {
        return Err(format!(
            "the node's variable {} is not set, and the webhook needs it",
            &unset[1]
        )
        .into());
    }
    Ok(VARIABLE
        .replace_all(template, |it: &regex::Captures| value_of(&it[1]).unwrap_or_default())
        .into())
}
