//! The handshake with a server, and the choice of a protocol revision.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, CustomRequest, Implementation, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::Transport;
use rmcp::{Peer, RoleClient};
use rouse_protocol::{DRAFT_CAPABILITY, EXTENSION_ID};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::endpoint::Endpoint;
use super::pipe::{self, StreamRouter};
use super::sse::SseTransport;
use super::tap::Taps;
use super::{Child, Frames, http, in_process};
use crate::{Error, ErrorKind};

/// How long rmcp waits for `server/discover` before it takes the server for an old one.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// How to reach or start a server.
pub(super) enum Server {
    Http(Arc<Endpoint>),
    Child(Child),
    InProcess(Box<dyn Fn() -> in_process::End<RoleClient> + Send + Sync>),
}

type Service = RunningService<RoleClient, ClientConfig>;

/// A connection after its handshake, also called a link. It is replaced when it breaks.
pub(super) struct OpenConnection {
    service: Mutex<Service>,
    pub(super) peer: Peer<RoleClient>,
    pub(super) http: Option<http::Session>,
    /// Whether the server answered `server/discover` on a pipe, even if too late.
    discovered: Arc<AtomicBool>,
    /// Each tool call in progress holds a clone.
    calls: Arc<()>,
}

/// This client's details. The revision here is only the one that `initialize` offers.
pub(super) fn client_info() -> ClientConfig {
    let mut capabilities = ClientCapabilities::default();
    capabilities
        .extensions
        .get_or_insert_default()
        .insert(EXTENSION_ID.into(), Default::default());
    ClientConfig::new(
        capabilities,
        Implementation::new("rouse", env!("CARGO_PKG_VERSION")),
    )
    .with_protocol_version(ProtocolVersion::V_2025_11_25)
}

impl OpenConnection {
    /// Falls back to HTTP+SSE if an address refuses Streamable HTTP, as MCP advises.
    pub(super) async fn open(server: &Server) -> Result<Self, Error> {
        let (refusal, endpoint) = match (Self::negotiate(server).await, server) {
            (Err(error), Server::Http(endpoint)) if error.suggests_sse() => (error, endpoint),
            (link, _) => return link,
        };
        let (discovered, taps) = (Arc::default(), Taps::default());
        let transport = Box::pin(SseTransport::open(endpoint, taps.clone())).await?;
        let pipe = StreamRouter::new(transport.ok_or(refusal)?, Arc::clone(&discovered), taps);
        let service = serve(pipe, ClientLifecycleMode::Initialize).await?;
        Ok(Self::new(service, None, discovered))
    }

    /// Prefers the current revision, as a server may offer events on no other.
    async fn negotiate(server: &Server) -> Result<Self, Error> {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let any_revision = ClientLifecycleMode::Auto {
            preferred_versions: preferred_versions.clone(),
            legacy_version: None,
        };
        let started = Instant::now();
        let mut link = Self::handshake(server, any_revision.clone()).await;
        if started.elapsed() >= DISCOVERY_TIMEOUT
            && link.as_ref().map_or(true, Self::may_hide_events)
        {
            drop(link);
            let current = ClientLifecycleMode::Discover { preferred_versions };
            link = Self::handshake(server, current).await;
        }
        match link {
            // The server refused the discovery, or offered only older revisions.
            Err(error) if error.kind() == ErrorKind::Unsupported || error.reply().is_some() => {
                Self::handshake(server, ClientLifecycleMode::Initialize).await
            }
            // Some old servers exit at a request that they do not know.
            Err(_) if matches!(server, Server::Child(_)) => {
                let old = Self::handshake(server, ClientLifecycleMode::Initialize).await?;
                // A current server may have failed by chance, so try the discovery once more.
                Ok(Self::handshake(server, any_revision).await.unwrap_or(old))
            }
            // Other old servers answer an unknown request with an empty result.
            Err(error) if error.kind() == ErrorKind::Malformed => {
                Self::handshake(server, ClientLifecycleMode::Initialize).await
            }
            link => link,
        }
    }

    async fn handshake(server: &Server, lifecycle: ClientLifecycleMode) -> Result<Self, Error> {
        let (discovered, taps) = (Arc::default(), Taps::default());
        let (service, http) = match server {
            Server::Http(endpoint) => {
                let session = http::Session::new(Arc::clone(endpoint));
                (serve(session.transport(), lifecycle).await?, Some(session))
            }
            Server::Child(child) => {
                let process = child.spawn(taps.clone())?;
                let pipe = StreamRouter::new(process, Arc::clone(&discovered), taps);
                (serve(pipe, lifecycle).await?, None)
            }
            Server::InProcess(start) => {
                let pipe = StreamRouter::new(start(), Arc::clone(&discovered), taps);
                (serve(pipe, lifecycle).await?, None)
            }
        };
        Ok(Self::new(service, http, discovered))
    }

    fn new(service: Service, http: Option<http::Session>, discovered: Arc<AtomicBool>) -> Self {
        Self {
            peer: service.peer().clone(),
            service: Mutex::new(service),
            http,
            discovered,
            calls: Arc::default(),
        }
    }

    /// Whether this could be a current server that was taken for an old one, for being slow.
    fn may_hide_events(&self) -> bool {
        !self.has_events() && (self.is_http() || self.discovered.load(Ordering::Acquire))
    }

    pub(super) fn has_tools(&self) -> bool {
        self.peer
            .peer_info()
            .is_some_and(|server| server.capabilities.tools.is_some())
    }

    fn has_events(&self) -> bool {
        self.peer.peer_info().is_some_and(|server| {
            let capabilities = &server.capabilities;
            capabilities
                .extensions
                .as_ref()
                .is_some_and(|all| all.contains_key(EXTENSION_ID))
                || capabilities.extra.contains_key(DRAFT_CAPABILITY)
        })
    }

    pub(super) fn is_http(&self) -> bool {
        self.http.is_some()
    }

    /// Whether a new handshake would lose nothing: no process, and no session.
    pub(super) fn is_stateless(&self) -> bool {
        self.http.as_ref().is_some_and(|http| !http.has_id())
    }

    /// Marks a tool call as in progress, until the mark is dropped.
    pub(super) fn busy(&self) -> Arc<()> {
        Arc::clone(&self.calls)
    }

    pub(super) fn is_busy(&self) -> bool {
        Arc::strong_count(&self.calls) > 1
    }

    pub(super) fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    /// Returns once a child process has ended.
    pub(super) async fn close(&self) {
        // It fails only if rmcp's task panicked, and then that has ended too.
        let _ = self.service.lock().await.close().await;
    }

    /// Makes a request that is part of core MCP.
    pub(super) async fn ask(&self, request: impl Into<ClientRequest>) -> Result<Value, Error> {
        pipe::Pending::send(&self.peer, request.into())
            .await?
            .outcome()
            .await
    }

    /// Makes an `events/*` request, but only of a server that advertises events (D2).
    pub(super) async fn send(
        &self,
        method: &str,
        params: Value,
        mirrored: &[(String, String)],
    ) -> Result<Frames, Error> {
        if !self.has_events() {
            let message = "the server speaks MCP, but offers no events";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        match (&self.http, self.peer.peer_info()) {
            (Some(http), Some(server)) => {
                http.send(&server.protocol_version, request, mirrored).await
            }
            _ => pipe::send(&self.peer, request).await,
        }
    }
}

async fn serve(
    transport: impl Transport<RoleClient> + 'static,
    lifecycle: ClientLifecycleMode,
) -> Result<Service, Error> {
    let service = serve_client_with_lifecycle(client_info(), transport, lifecycle);
    Box::pin(service).await.map_err(Error::from_handshake)
}
