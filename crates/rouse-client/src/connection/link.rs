//! One completed handshake with a server. A connection replaces its link when that breaks.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, ClientConfig, ClientRequest, CustomRequest, Implementation, ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, RunningService, serve_client_with_lifecycle};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::{TokioChildProcess, Transport};
use rmcp::{Peer, RoleClient};
use rouse_protocol::{DRAFT_CAPABILITY, EXTENSION_ID};
use serde_json::Value;
use tokio::io::DuplexStream;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::pipe::{self, Tap};
use super::{Frames, http};
use crate::{Error, ErrorKind};

/// How long rmcp waits for `server/discover` before it takes the server for an old one.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(10);

pub(super) enum Server {
    Http(Arc<http::Endpoint>),
    Child(Box<dyn Fn() -> Command + Send + Sync>),
    InProcess(Box<dyn Fn() -> DuplexStream + Send + Sync>),
}

type Service = RunningService<RoleClient, ClientConfig>;

pub(super) struct Link {
    service: Mutex<Service>,
    peer: Peer<RoleClient>,
    http: Option<http::Session>,
}

/// The revision in it is only what `initialize` offers.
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

impl Link {
    /// Gives a link only to a server that advertises events (D2).
    pub(super) async fn open(server: &Server) -> Result<Self, Error> {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let any_revision = ClientLifecycleMode::Auto {
            preferred_versions: preferred_versions.clone(),
            legacy_version: None,
        };
        let started = Instant::now();
        let mut link = Self::handshake(server, any_revision).await;
        let second_try = match &link {
            Ok(link) if link.has_events() => None,
            // It answered the discovery, but with older revisions only.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                Some(ClientLifecycleMode::Initialize)
            }
            // A current server that was only slow to start offers no events on the old revision.
            _ if started.elapsed() >= DISCOVERY_PATIENCE => {
                Some(ClientLifecycleMode::Discover { preferred_versions })
            }
            _ => None,
        };
        if let Some(lifecycle) = second_try {
            drop(link);
            link = Self::handshake(server, lifecycle).await;
        }
        Some(link?).filter(Self::has_events).ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "the server speaks MCP, but offers no events",
            )
        })
    }

    async fn handshake(server: &Server, lifecycle: ClientLifecycleMode) -> Result<Self, Error> {
        let (service, http) = match server {
            Server::Http(endpoint) => {
                let session = http::Session::new(Arc::clone(endpoint));
                (serve(session.transport(), lifecycle).await?, Some(session))
            }
            Server::Child(command) => (serve(Tap::new(spawn(command())?), lifecycle).await?, None),
            Server::InProcess(start) => {
                let (read, write) = tokio::io::split(start());
                (
                    serve(Tap::new(AsyncRwTransport::new(read, write)), lifecycle).await?,
                    None,
                )
            }
        };
        Ok(Self {
            peer: service.peer().clone(),
            service: Mutex::new(service),
            http,
        })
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

    pub(super) fn is_closed(&self) -> bool {
        self.peer.is_transport_closed()
    }

    /// Returns once a child process has ended.
    pub(super) async fn close(&self) {
        // It fails only if rmcp's task panicked, and then that has ended too.
        let _ = self.service.lock().await.close().await;
    }

    pub(super) async fn send(&self, method: &str, params: Value) -> Result<Frames, Error> {
        let name = params
            .get("name")
            .and_then(Value::as_str)
            .map(str::to_owned);
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        match (&self.http, self.peer.peer_info()) {
            (Some(http), Some(server)) => {
                http.send(&server.protocol_version, request, name.as_deref())
                    .await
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

fn spawn(command: Command) -> Result<TokioChildProcess, Error> {
    let program = command.get_program().to_owned();
    let mut command = tokio::process::Command::from(command);
    // rmcp ends a dropped child from a task, which a runtime that is shutting down never runs.
    command.kill_on_drop(true);
    TokioChildProcess::new(command)
        .map_err(|error| Error::unreachable(format!("cannot start {program:?}: {error}")))
}
