//! Reaches an endpoint. It follows no redirect and uses no proxy, so it reaches only the host that the job names.

use std::error::Error;
use std::time::Duration;

use reqwest::{Certificate, Client, redirect};
use url::Url;

use super::Endpoint;
use crate::text::{Invalid, excerpt, printable};

impl Endpoint {
    /// It reads the node's variables and the authorities, and sends nothing. Each request may take `wait`.
    pub fn client(&self, wait: Duration) -> Result<(Client, Url), Invalid> {
        crate::tls::install_provider();
        let (url, headers) = self.resolve()?;
        let mut builder =
            Client::builder().user_agent("qstate").default_headers(headers).timeout(wait);
        if let Some(path) = &self.ca {
            let pem = std::fs::read(path)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            let authorities = Certificate::from_pem_bundle(&pem).ok().filter(|it| !it.is_empty());
            let no_pem = || format!("{} has no certificate in PEM", path.display());
            builder = builder.tls_certs_only(authorities.ok_or_else(no_pem)?);
        } else if url.scheme() == "http" {
            // A machine need have no authorities for this.
            builder = builder.tls_certs_only([]);
        }
        Ok((builder.redirect(redirect::Policy::none()).no_proxy().build().map_err(cause_of)?, url))
    }
}

/// Without the URL, whose path may be a secret.
pub fn cause_of(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
    printable(&excerpt(&causes.last().unwrap_or(&error).to_string(), 300))
}
