//! Starts, reloads and stops the gateway, and gives its routes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use axum::Router;
use rouse_auth::Authenticator;
use rouse_auth::oauth::Resource;
use rouse_auth::tokens::check_tokens;
use rouse_config::Problem;
use rouse_connect::Pool;
use rouse_server::internal::SubscriptionAlert;
use rouse_server::internal::stateless::StandaloneSender;
use rouse_server::{EventType, Events, Log, Principal, Settings};
use rouse_store::Store;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::config::Config;
use crate::diagnostics::{DiagnosticKey, ISSUER_CAUSE, Outcome, Recorder};
use crate::event_files;
use crate::ingest::{Pipeline, RawEvent, Snapshot};
use crate::limits::Limits;
use crate::mcp::{Front, McpServer, OpenStreams};
use crate::polling::Tasks;
use crate::requests::{BodyBuffers, Rejection};
use crate::rollout::Rollout;
use crate::router;

/// Why a gateway did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] Problem),
    #[error(transparent)]
    Store(#[from] rouse_store::Error),
    #[error(transparent)]
    Events(#[from] rouse_server::StartError),
}

/// A running gateway. It listens nowhere itself: serve its [`router`](Self::router).
pub struct Gateway {
    pipeline: Arc<Pipeline>,
    pub auth: Arc<Authenticator>,
    streams: Arc<OpenStreams>,
    front: Arc<Front>,
    /// Fetches the metadata documents of OAuth clients.
    fetcher: Arc<StandaloneSender>,
    tasks: Tasks,
    token_follower: AbortOnDropHandle<()>,
    recorder: AbortOnDropHandle<()>,
}

impl Gateway {
    pub async fn start(
        config: &Config,
        store: Store,
        settings: Settings,
        limits: Limits,
        public_url: Option<&Url>,
    ) -> Result<Self, StartError> {
        let (snapshot, types) = prepare(config)?;
        let changes = store.changes();
        let auth = Arc::new(authenticator(config, &store, &limits, public_url).await?);
        let (access, following) = (Arc::clone(&auth), Arc::clone(&auth));
        let (max_nesting, max_event_bytes) = (settings.max_nesting, settings.max_event_bytes);
        let front = Arc::new(Front::new(config.front.clone(), store.clone(), public_url));
        let fetcher = Arc::new(StandaloneSender::new(&settings));
        let retention = settings.retention;
        let diagnostics = Recorder::new(store.clone());
        let events = Events::builder()
            .event_types(types)
            .log(Log::in_store(store.clone()))
            .settings(settings)
            .access(move |principal| access.access_status(principal))
            .refresh_access(move || {
                let auth = Arc::clone(&following);
                async move { Ok(auth.tokens.refresh(Instant::now()).await?) }
            })
            .start()
            .await?;
        let token_follower = AbortOnDropHandle::new(tokio::spawn({
            let (auth, events) = (Arc::clone(&auth), events.clone());
            let recheck = move || events.recheck_access();
            async move { auth.tokens.follow(changes, recheck).await }
        }));
        let pipeline = Arc::new(Pipeline {
            snapshot: ArcSwap::from_pointee(snapshot),
            events,
            auth: Arc::clone(&auth),
            diagnostics,
            rollout: Rollout::new(store.clone()),
            buffers: BodyBuffers::new(&limits).into(),
            limits,
            store,
            public_url: public_url.cloned(),
            max_nesting,
            max_event_bytes,
        });
        let recorder = tokio::spawn(keep_records(
            Arc::clone(&pipeline),
            Arc::clone(&auth),
            Arc::clone(&front),
            retention,
        ));
        Ok(Self {
            pipeline,
            auth,
            streams: Arc::default(),
            front,
            fetcher,
            tasks: Tasks::default(),
            token_follower,
            recorder: AbortOnDropHandle::new(recorder),
        })
    }

    /// Gives the gateway the servers that `[front]` may name. Call it once, before the router is served.
    pub fn set_servers(&self, pool: Pool) {
        let _ = self.front.pool.set(pool);
    }

    /// Starts the sources that work in the background. Call it once, when the router is served.
    pub fn run_sources(&self, pool: Pool) {
        self.tasks.start(Arc::clone(&self.pipeline), pool);
    }

    /// Stores an event of a source that has no task of its own. A repeated id is stored once.
    pub async fn emit(&self, source: &str, event: RawEvent) -> Result<(), Rejection> {
        let snapshot = self.pipeline.snapshot.load_full();
        let prepared = Vec::from_iter(self.pipeline.prepare(&snapshot.catalog, source, event).ok());
        self.pipeline.store(source, prepared).await.map(drop)
    }

    /// A server whose tools read the events in `store`, and change nothing there.
    pub async fn reader(
        config: &Config,
        settings: Settings,
        store: Store,
    ) -> Result<McpServer, StartError> {
        let (_, types) = config.catalog()?;
        let events = Events::builder().event_types(types).settings(settings);
        let events = events.history(Log::in_store(store)).start().await?;
        Ok(McpServer::in_process(events))
    }

    /// How many of the store's webhook subscriptions a gateway with `config` would end, by cause.
    pub async fn would_end(
        config: &Config,
        store: &Store,
        settings: &Settings,
        public_url: Option<&Url>,
    ) -> Result<BTreeMap<String, u64>, StartError> {
        let (_, types) = config.catalog()?;
        let auth = authenticator(config, store, &Limits::default(), public_url).await?;
        let status = move |principal: &_| auth.access_status(principal);
        Ok(rouse_server::internal::admin::would_end(store, types, settings, status).await?)
    }

    /// Applies new sources, event types, tokens, `[oauth]` and `[front]`. An error changes nothing.
    pub fn reload(&self, config: &Config) -> Result<(), Problem> {
        let (mut snapshot, types) = prepare(config)?;
        let public_url = self.pipeline.public_url.as_ref();
        let oauth = resource(config, public_url, self.auth.oauth().as_deref())?;
        let replaced = self.pipeline.events.set_event_types(types);
        replaced.map_err(|invalid| Problem::new(["events"], invalid.to_string()))?;
        // Keep the instance of an unchanged source, since it shares state with its running task.
        for (name, running) in &self.pipeline.snapshot.load().sources {
            if let Some(source) = snapshot.sources.get_mut(name).filter(|new| *new == running) {
                *source = running.clone();
            }
        }
        self.pipeline.snapshot.store(Arc::new(snapshot));
        self.tasks.follow_reload();
        self.auth.configure(&config.tokens, oauth);
        self.front
            .settings
            .store(config.front.clone().map(Arc::new));
        self.pipeline.events.recheck_access();
        Ok(())
    }

    /// `/mcp` with its OAuth routes, `/publish` and `/ingest/{source}`. Failed
    /// authentication is counted by the `ConnectInfo<SocketAddr>` of each request.
    pub fn router(&self) -> Router {
        router::router(
            &self.pipeline,
            &self.auth,
            &self.streams,
            &self.front,
            &self.fetcher,
        )
    }

    /// The memory for request bodies, which all routes on `listen` share.
    pub fn buffers(&self) -> &BodyBuffers {
        &self.pipeline.buffers
    }

    /// The owner of each stream that is open on `/mcp`.
    pub fn stream_owners(&self) -> Vec<Principal> {
        self.streams.owners()
    }

    /// Ends at once the streams and subscriptions that the store no longer allows.
    pub async fn enforce_access(&self) -> rouse_store::Result<()> {
        self.auth.tokens.refresh(Instant::now()).await?;
        self.pipeline.events.recheck_access();
        Ok(())
    }

    /// An MCP server with the same events, for a client in this process. It needs no token.
    pub fn local_server(&self) -> McpServer {
        McpServer::in_process(self.pipeline.events.clone())
    }

    /// Alerts about suspended or expired subscriptions. Only the first caller gets the receiver.
    pub fn take_alerts(&self) -> Option<mpsc::Receiver<SubscriptionAlert>> {
        rouse_server::internal::take_alerts(&self.pipeline.events)
    }

    /// Ends streams and deliveries. Subscriptions go on at the next start.
    pub async fn shutdown(&self) {
        self.token_follower.abort();
        self.tasks.shutdown().await;
        self.recorder.abort();
        self.pipeline.diagnostics.flush().await;
        self.pipeline.events.shutdown().await;
        self.front.shutdown().await;
    }
}

fn prepare(config: &Config) -> Result<(Snapshot, Vec<EventType>), Problem> {
    check_tokens(&config.tokens)?;
    let (catalog, types) = config.catalog()?;
    for (token, entry) in &config.tokens {
        for warning in catalog.warnings(&entry.rights()) {
            tracing::warn!(token, "{warning}");
        }
    }
    for (scope, rights) in config.oauth.iter().flat_map(|oauth| oauth.rights()) {
        for warning in catalog.warnings(&rights) {
            tracing::warn!(scope, "{warning}");
        }
    }
    let sources = config.sources.clone();
    let pinned = config.pinned_filters();
    Ok((
        Snapshot {
            sources,
            catalog,
            pinned,
        },
        types,
    ))
}

async fn authenticator(
    config: &Config,
    store: &Store,
    limits: &Limits,
    public_url: Option<&Url>,
) -> Result<Authenticator, StartError> {
    let oauth = resource(config, public_url, None)?;
    let auth = Authenticator::open(store.clone(), limits.failed_auth).await?;
    auth.configure(&config.tokens, oauth);
    Ok(auth)
}

fn resource(
    config: &Config,
    public_url: Option<&Url>,
    earlier: Option<&Resource>,
) -> Result<Option<Resource>, Problem> {
    let resource = |oauth| Resource::new(oauth, public_url, earlier);
    config.oauth.as_ref().map(resource).transpose()
}

/// Keeps the diagnostics, the issuer's health and the digests of the event types in the store,
/// closes idle sessions, and deletes the files of old events.
async fn keep_records(
    pipeline: Arc<Pipeline>,
    auth: Arc<Authenticator>,
    front: Arc<Front>,
    retention: Duration,
) {
    let issuer = || DiagnosticKey::new(Outcome::Failing, "", ISSUER_CAUSE);
    let digests = || pipeline.snapshot.load().catalog.digests().clone();
    tokio::join!(
        pipeline.diagnostics.keep_writing(),
        pipeline.rollout.announce(digests),
        front.close_idle_sessions(),
        event_files::expire(&pipeline.store, retention),
        auth.watch_issuer(|error| match error {
            Some(error) => pipeline.diagnostics.record(issuer(), &error.to_string()),
            None => pipeline.diagnostics.resolve(issuer()),
        }),
    );
}
