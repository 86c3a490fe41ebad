//! Opens connections: resolve, check, then dial the very address that was checked.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::egress::{self, EgressGuard};
use super::network::{Io, Network};

/// How long one address may stay silent while there is another to try.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_secs(1);

/// Opens connections to callbacks, on allowed addresses only.
pub(super) struct Connector {
    guard: Arc<EgressGuard>,
    network: Arc<dyn Network>,
}

/// Why a request to a callback got no answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    #[error("it has no address that the egress settings allow")]
    Blocked,
    #[error("it took too long")]
    Timeout,
    #[error("TLS failed: {0}")]
    Tls(io::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Connector {
    pub(super) fn new(guard: Arc<EgressGuard>, network: Arc<dyn Network>) -> Self {
        Self { guard, network }
    }

    pub(super) async fn connect(&self, uri: &Uri) -> Result<Box<dyn Io>, ConnectError> {
        let (host, encrypted) = (uri.host().unwrap_or_default(), egress::is_encrypted(uri));
        let literal = egress::literal(host);
        let mut addresses = match literal {
            Some(address) => vec![address],
            None => self.network.resolve(host).await?,
        };
        addresses.retain(|address| self.guard.allows(*address, encrypted));
        let port = uri.port_u16().unwrap_or(if encrypted { 443 } else { 80 });
        let io = self.dial(&addresses, port).await?;
        if !encrypted {
            return Ok(io);
        }

        let handshake = async {
            let name = match literal {
                Some(address) => address.into(),
                None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
            };
            let config = self.network.tls().map_err(io::Error::other)?;
            // No HTTP/2: a host's callbacks would share one connection. A few hanging ones could
            // use up its streams, and no timeout would notice if it died silently.
            let connector = TlsConnector::from(config);
            let connector = connector.with_alpn(vec![b"http/1.1".to_vec()]);
            connector.connect(name, io).await
        };
        let tls = handshake.await.map_err(ConnectError::Tls)?;
        Ok(Box::new(tls))
    }

    async fn dial(&self, addresses: &[IpAddr], port: u16) -> Result<Box<dyn Io>, ConnectError> {
        let dial = |address: &IpAddr| self.network.dial(SocketAddr::new(*address, port));
        let (last, others) = addresses.split_last().ok_or(ConnectError::Blocked)?;
        for address in others {
            if let Ok(Ok(io)) = timeout(NEXT_ADDRESS_AFTER, dial(address)).await {
                return Ok(io);
            }
        }
        Ok(dial(last).await?)
    }
}
