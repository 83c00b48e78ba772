//! Accepts connections for any protocol: counts them, and does TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, FutureExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::gate::{ConnectionPermit, Gate};
use super::stream::Stream;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: u32 = 4096;
/// How long a connection past the limit has to hear so.
const SPARE_WAIT: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    pub(super) gate: Arc<Gate>,
}

impl Listener {
    /// Listens on the first of `addresses` that can be had.
    pub fn bind(addresses: &[SocketAddr], gate: Arc<Gate>) -> io::Result<Self> {
        let nowhere = Err(io::Error::other("the name has no address"));
        let socket =
            addresses.iter().fold(nowhere, |bound, address| bound.or_else(|_| listen(*address)))?;
        Ok(Self { address: socket.local_addr()?, socket, gate })
    }

    /// Runs `serve` for each connection, in a task of its own, until this future is dropped.
    pub(super) async fn serve<F>(self, serve: impl FnOnce(Stream) -> F + Clone + Send + 'static)
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        loop {
            let (socket, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // Most likely out of file descriptors, which only others can give back.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let permit = self.gate.connection_permit().await;
            let served = serve_connection(socket, permit, self.gate.clone(), serve.clone());
            let address = self.address;
            self.gate.connections.spawn(async move {
                if let Err(error) = served.await {
                    tracing::debug!(%peer, "closed a connection to {address}: {error}");
                }
            });
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn serve_connection<F: Future<Output = io::Result<()>>>(
    socket: TcpStream,
    permit: ConnectionPermit,
    gate: Arc<Gate>,
    serve: impl FnOnce(Stream) -> F,
) -> io::Result<()> {
    let is_spare = permit.is_spare;
    let (end, ended) = AbortHandle::new_pair();
    let login = gate.tokens.login(end);
    let served = async { serve(Stream::open(socket, permit, login, gate).await?).await };
    let served = Abortable::new(served, ended)
        .map(|served| served.unwrap_or_else(|_| Err(io::Error::other("its token was withdrawn"))));
    if is_spare { timeout(SPARE_WAIT, served).await? } else { served.await }
}
