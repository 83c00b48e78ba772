//! A private certificate authority, and client connections that trust only it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned,
};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::PATIENCE;

/// A new authority, and a certificate from it for `localhost` and `127.0.0.1`, all as PEM.
pub struct Certificates {
    /// The authority's own certificate.
    pub authority: String,
    /// The server's certificate.
    pub certificate: String,
    /// The server's private key.
    pub key: String,
    pub(crate) trust: Trust,
}

impl Certificates {
    /// Makes new keys.
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "qstate test authority");
        authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap());
        let (authority, key) = (authority.unwrap(), KeyPair::generate().unwrap());
        let mut server = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        // Python's strict checks want it.
        server.use_authority_key_identifier_extension = true;

        let mut roots = RootCertStore::empty();
        roots.add(authority.der().clone()).unwrap();
        #[expect(deprecated, reason = "the server uses ring")]
        let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap();
        Self {
            authority: authority.pem(),
            certificate: server.signed_by(&key, &authority).unwrap().pem(),
            key: key.serialize_pem(),
            trust: Trust(Arc::new(config.with_root_certificates(roots).with_no_client_auth())),
        }
    }

    pub(crate) fn for_server(&self) -> Arc<ServerConfig> {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        #[expect(deprecated, reason = "the server uses ring")]
        let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap();
        Arc::new(config.with_no_client_auth().with_single_cert(chain, key).unwrap())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Trust(Arc<ClientConfig>);

/// A blocking connection, which waits for [`PATIENCE`] at most.
#[derive(Debug)]
pub(crate) enum Socket {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

impl Socket {
    pub fn connect(address: SocketAddr, trust: Option<&Trust>) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let Some(Trust(config)) = trust else { return Ok(Self::Plain(stream)) };
        let session = ClientConnection::new(config.clone(), address.ip().into()).unwrap();
        Ok(Self::Tls(Box::new(StreamOwned::new(session, stream))))
    }

    pub fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => &stream.sock,
        }
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(stream) => stream.write_all(bytes),
            Self::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        }
    }
}

// ureq's own TLS would turn on features of rustls that the server does not ship with.
impl Connector for Trust {
    type Out = Https;

    fn connect(&self, to: &ConnectionDetails, _: Option<()>) -> Result<Option<Https>, ureq::Error> {
        let buffers =
            LazyBuffers::new(to.config.input_buffer_size(), to.config.output_buffer_size());
        Ok(Some(Https { socket: Socket::connect(to.addrs[0], Some(self))?, buffers }))
    }
}

#[derive(Debug)]
pub(crate) struct Https {
    socket: Socket,
    buffers: LazyBuffers,
}

impl Transport for Https {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, length: usize, _: NextTimeout) -> Result<(), ureq::Error> {
        Ok(self.socket.write_all(&self.buffers.output()[..length])?)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, ureq::Error> {
        let length = self.socket.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(length);
        Ok(length > 0)
    }

    /// Each request gets a new connection, so none is ever found closed.
    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        true
    }
}
