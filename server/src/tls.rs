//! What every TLS client of the node needs first.

use tokio_rustls::rustls::crypto::ring;

/// `reqwest` takes its cryptography from the process's default.
pub fn install_provider() {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, and is small to build")]
    let _ = ring::default_provider().install_default();
}
