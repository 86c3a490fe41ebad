//! The parts of `rouse up` that need a store, and how they are tied together.

use anyhow::Context;
use axum::Router;
use rouse_client::Connection;
use rouse_gateway::{Gateway, mcp::endpoint::bound_bodies};
use rouse_host::{Host, StartError};
use std::sync::Arc;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Fronts, chat::ChatFront, health, notices, replicas};
use crate::{
    App,
    ops::{
        self,
        admin::AdminOps,
        agents::{AgentOps, RelayCredential},
    },
};

/// The running gateway and host.
pub(super) struct Engine {
    pub(super) app: App,
    pub(super) gateway: Arc<Gateway>,
    pub(super) host: Host,
    /// Held during a reload, when this replica's rank is not meaningful.
    pub(super) reloading: Mutex<()>,
    agent_ops: AgentOps,
    /// Ends the streams that agents hold open, which would keep the listener from closing.
    agent_streams: CancellationToken,
    health: Router,
}

impl Engine {
    pub(super) async fn start(app: App) -> anyhow::Result<Self> {
        let (config, store, pool) = (app.config(), app.store(), app.connections().pool());
        let instance = ops::health::instance(store).await?;
        let (settings, limits) = (config.settings.clone(), config.gateway_limits.clone());
        let public_url = config.public_url.as_ref();
        let gateway = Gateway::start(&config.gateway, store.clone(), settings, limits, public_url);
        let gateway = gateway.await.context("cannot start the gateway")?;
        gateway.set_servers(pool.clone());
        pool.set_local(Connection::in_process(gateway.local_server()));
        let context = rouse_host::Context {
            store: store.clone(),
            pool: pool.clone(),
            base_dir: config.storage.base_dir.clone(),
            data_dir: config.storage.data_dir.clone(),
            public_url: config.public_url.clone(),
            limits: config.host_limits.clone(),
            start: ops::events::log_head(store).await?,
            event_files: Some(ops::sources::event_files(store)),
            read_url: ops::sources::read_url(config),
        };
        let host = match Host::start(&config.host, context).await {
            Err(StartError::Config(problem)) => return Err(config.locate(&problem).into()),
            host => host.context("cannot start the triggers")?,
        };

        config.record_in_effect(&config.storage);
        tokio::spawn(notices::of_log_size(store.clone(), config.settings.clone()));
        if let Some(alerts) = gateway.take_alerts() {
            tokio::spawn(notices::of_subscriptions(alerts, store.clone()));
        }
        let relay = RelayCredential::issue(config);
        let relay =
            relay.context("cannot leave a credential for `rouse mcp` in the data folder")?;
        Ok(Self {
            agent_ops: AgentOps::new(app.clone(), &relay),
            agent_streams: CancellationToken::new(),
            health: health::router(store.clone(), host.clone(), instance),
            reloading: Mutex::default(),
            app,
            gateway: gateway.into(),
            host,
        })
    }

    /// The routes on `listen`.
    pub(super) fn public_routes(&self, fronts: Fronts) -> Router {
        let (app, gateway) = (self.app.clone(), Arc::clone(&self.gateway));
        let routes = gateway.router();
        let routes = routes.merge((fronts.admin)(AdminOps { app, gateway }));
        routes.merge(self.host.router()).merge(self.health.clone())
    }

    /// The routes on `console`.
    pub(super) fn private_routes(&self, fronts: Fronts) -> Router {
        let limits = &self.app.config().gateway_limits;
        let for_agents = (fronts.agents)(self.agent_ops.clone(), self.agent_streams.clone());
        let for_agents = bound_bodies(for_agents, limits, |reason| {
            metrics::counter!("rouse_agent_refused_total", "reason" => reason).increment(1);
        });
        bound_bodies((fronts.console)(self.app.clone()), limits, |_| {}).merge(for_agents)
    }

    pub(super) fn run_sources(&self) {
        let pool = self.app.connections().pool().clone();
        self.gateway.run_sources(pool);
        let (app, gateway) = (self.app.clone(), Arc::clone(&self.gateway));
        self.host.serve_chats(Arc::new(ChatFront { app, gateway }));
    }

    /// Follows this replica's rank and the secret key until it cannot go on, and returns the cause.
    pub(super) async fn watch_store(&self) -> anyhow::Error {
        let rotation = self.app.key_rotation();
        tokio::select! {
            retired = rotation.follow() => retired.into(),
            never = replicas::report_rank(self.app.store(), &self.reloading) => match never {},
            cause = self.app.store().rolled_back() => cause.into(),
        }
    }

    pub(super) async fn finish_runs(&self) {
        let drain = rouse_config::Duration::from(self.app.config().host_limits.drain);
        tracing::info!(
            "stopping; any runs under way have {drain} to end, or until the next Ctrl-C"
        );
        self.host.finish_runs().await;
    }

    pub(super) async fn stop_host(&self) {
        tokio::join!(self.host.shutdown(), self.app.connections().close());
    }

    pub(super) async fn stop_gateway(&self) {
        self.agent_streams.cancel();
        self.gateway.shutdown().await;
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        RelayCredential::withdraw(&self.app.config().storage.data_dir);
    }
}
