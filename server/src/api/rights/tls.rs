//! Loads the certificate that all of a node's listeners show.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{Error, ServerConfig};

use crate::text::Invalid;

/// Each file comes with its contents.
pub fn acceptor(
    (certificate_file, chain): (&Path, &[u8]),
    (key_file, key): (&Path, &[u8]),
) -> Result<TlsAcceptor, Invalid> {
    let in_certificate =
        |problem: &dyn Display| format!("--tls-cert {}: {problem}", certificate_file.display());
    let in_key = |problem: &dyn Display| format!("--tls-key {}: {problem}", key_file.display());

    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<Vec<_>, _>>()
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|error| in_certificate(&explain(error, "certificate")))?;
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|error| in_key(&explain(error, "unencrypted private key")))?;

    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is small to build")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let config = config.map_err(|error| match error {
        Error::InconsistentKeys(_) => {
            let file = certificate_file.display();
            in_key(&format_args!("it is not the key of the first certificate in {file}"))
        }
        Error::InvalidCertificate(_) => in_certificate(&error),
        _ => in_key(&error),
    })?;
    Ok(Arc::new(config).into())
}

/// The library's own messages can quote the file, which may be a key.
fn explain(error: pem::Error, expected: &str) -> String {
    match error {
        pem::Error::NoItemsFound => format!("it holds no {expected} in PEM form"),
        _ => "it is not well-formed PEM".to_owned(),
    }
}
