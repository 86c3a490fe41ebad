//! The user operations, each implemented once for all front ends.
//!
//! Operations go through the store, so the console and a command give the same answers, and a
//! command works whether or not `rouse up` runs. Those that need the configuration are methods of
//! [`App`]. The others take only the store, so an invalid file does not stop them.
//!
//! A caller who is not the owner gets a narrower type: [`agents::AgentOps`] or [`admin::AdminOps`].

pub mod admin;
pub mod agents;
pub mod approvals;
pub mod backup;
pub mod cases;
pub(crate) mod certificate;
pub mod chats;
pub mod connections;
pub mod costs;
pub mod customers;
pub mod deliveries;
pub mod doctor;
pub mod erasure;
pub mod events;
pub(crate) mod health;
pub mod runs;
pub mod sandbox;
pub mod secret_key;
pub mod sessions;
pub mod sign_ins;
pub mod sources;
pub mod status;
pub mod subscriptions;
pub mod tokens;
pub mod triggers;
pub mod wait;

use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use rouse_auth::tokens::TokenStore;
use rouse_connect::Connections;
use rouse_host::Runs;
use rouse_store::Store;

use crate::config::{Config, LiveConfig};

/// The handle to all of the owner's operations. Clones share everything.
#[derive(Clone)]
pub struct App {
    store: Store,
    connections: Connections,
    runs: Runs,
    token_store: TokenStore,
    /// The configuration at the process's start. Only the keys that no reload changes are used.
    config: Arc<Config>,
    live: Arc<ArcSwap<LiveConfig>>,
    /// Whether this process is `rouse up`. A command's file may not have been applied yet.
    is_server: bool,
}

impl App {
    /// Opens the store for a command. It contacts no server.
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let store = config.storage.open().await?;
        Self::new(Arc::new(config), store, false).await
    }

    /// Like [`open`](Self::open), and also checks the configuration against the stored servers.
    pub async fn open_checked(config: Config) -> anyhow::Result<Self> {
        let app = Self::open(config).await?;
        let Err(problem) = app.host_config().check() else {
            return Ok(app);
        };
        let earlier = app.config.fall_back(app.config.locate(&problem))?;
        Box::pin(Self::open_checked(earlier)).await
    }

    pub(crate) async fn new(
        config: Arc<Config>,
        store: Store,
        is_server: bool,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            token_store: TokenStore(store.clone()),
            connections: connections::open(store.clone(), &config).await?,
            runs: Runs::open(store.clone()).await?,
            live: Arc::new(ArcSwap::from_pointee(config.live()?)),
            store,
            config,
            is_server,
        })
    }

    /// The configuration as the process read it at its start.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// Switches to a configuration that `rouse up` has just reloaded.
    pub(crate) fn reconfigure(&self, live: LiveConfig) {
        self.live.store(Arc::new(live));
        let app = self.clone();
        tokio::spawn(async move {
            // Without the record, a trail only says that it does not know.
            if let Err(error) = app.record_filters().await {
                tracing::warn!("cannot record when the filters changed: {error}");
            }
        });
    }

    /// Ends the servers that a command has started.
    pub async fn close(&self) {
        self.connections.close().await;
        self.connections.pool().close().await;
    }

    pub(crate) fn live(&self) -> Arc<LiveConfig> {
        self.live.load_full()
    }

    /// The host's tables, with the stored servers as they are now.
    fn host_config(&self) -> rouse_host::Config {
        self.live().host.with(self.connections.pool().stored())
    }
}

/// Like "1 run" or "3 runs".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reads a time with its zone, or a length of time before now.
pub fn parse_time(text: &str) -> Option<Timestamp> {
    let age = || text.parse::<rouse_config::Duration>().ok();
    (text.parse().ok()).or_else(|| Timestamp::now().checked_sub(age()?.get()).ok())
}
