//! Starts the tasks that a configuration calls for, and stops them in order.

use std::{path::PathBuf, sync::Arc};

use axum::Router;
use rouse_client::Receiver;
use rouse_connect::Pool;
use rouse_protocol::Cursor;
use rouse_store::{Store, now_millis};
use tokio::{sync::watch, time::timeout};
use url::Url;

use crate::{
    chat,
    checkout::Checkouts,
    clock,
    db::HostStore,
    destinations::DestinationContext,
    follow, hooks,
    inbox::TriggerChannelMap,
    limits::Limits,
    outbox::DeliveryWorkers,
    retention,
    runs::{OpenEventFiles, RunContext},
    supervisor::{ReadUrl, Services, Supervisor, report_interrupted},
    triggers::{Config, StartError},
};

/// What the host needs from the process around it.
pub struct Context {
    pub store: Store,
    /// It must contain `local`. The host adds the configured servers, and closes it at shutdown.
    pub pool: Pool,
    /// The configuration's folder, as an absolute path.
    pub base_dir: PathBuf,
    /// An absolute path, which no other running host may share.
    pub data_dir: PathBuf,
    /// Where servers can reach [`Host::router`].
    pub public_url: Option<Url>,
    pub limits: Limits,
    /// Where Rouse's own log ends. A new trigger on `local` gets every event after it.
    pub start: Cursor,
    /// Without it, no event has files.
    pub event_files: Option<OpenEventFiles>,
    /// For the triggers that watch a URL.
    pub read_url: ReadUrl,
}

/// The running triggers. Clones share them.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    supervisor: Supervisor,
    router: Router,
    workers: DeliveryWorkers,
}

impl Host {
    /// `config` must have been checked. When this returns, each trigger on `local` holds a stored
    /// cursor. Other servers are reached in the background.
    pub async fn start(config: &Config, context: Context) -> Result<Self, StartError> {
        Self::start_by(config, context, now_millis).await
    }

    pub(crate) async fn start_by(
        config: &Config,
        context: Context,
        wall: impl Fn() -> clock::Millis + Send + Sync + 'static,
    ) -> Result<Self, StartError> {
        let (store, pool, limits) = (context.store, context.pool, context.limits);
        let (base_dir, public_url) = (context.base_dir, context.public_url);
        let config = &config.with(pool.stored());
        pool.replace(&config.servers)?;
        let (changes, peers) = (store.changes(), store.peers());
        let rank = peers.rank_and_configuration();
        let db = HostStore::open(store.clone(), wall).await?;

        let configs = watch::Sender::default();
        let checkouts = Checkouts::new(&context.data_dir, configs.subscribe());
        let mirrors = checkouts.mirrors.clone();
        let destinations = DestinationContext {
            db: db.clone(),
            mirrors: mirrors.clone(),
            base_dir: base_dir.clone(),
            pool: pool.clone(),
            limits: limits.clone(),
            client: Default::default(),
        };
        let mut runs = RunContext::new(
            db.clone(),
            pool,
            limits.clone(),
            base_dir,
            &context.data_dir,
        );
        runs.folders.protect(config.protected(&runs.base_dir));
        recover(&runs).await?;
        runs.checkouts = checkouts;
        runs.event_files.open = context.event_files;
        let runs = Arc::new(runs);
        let channel_map = TriggerChannelMap::default();
        let supervisor = Supervisor::new(Services {
            runs: Arc::clone(&runs),
            config: configs.clone(),
            receiver: Receiver::default(),
            channel_map: channel_map.clone(),
            leases: Default::default(),
            public_url,
            read_url: context.read_url,
        });
        supervisor.configure(config, context.start).await?;

        // Nothing fails from here on, so no task is left behind by an error.
        let notify = config.notify.as_ref();
        let host = Self(Arc::new(Inner {
            router: hooks::router(Arc::clone(&supervisor.services)),
            supervisor,
            workers: DeliveryWorkers::start(&db, destinations, &config.destinations, notify),
        }));
        let inner = Arc::clone(&host.0);
        let (pool, timeout) = (runs.pool.clone(), limits.result_timeout);
        let following = follow::run(db.clone(), pool, timeout, configs.subscribe());
        (runs.tasks).spawn(runs.stop.clone().run_until_cancelled_owned(following));
        let background = async move {
            let folders = inner.supervisor.services.runs.case_folders.free_closed(&db);
            let retention = retention::run(db.clone(), mirrors, channel_map, limits);
            let sign_ins = inner.supervisor.follow_sign_ins(store);
            let ranks = inner.supervisor.follow_rank(peers, rank);
            tokio::join!(
                inner.supervisor.follow(changes),
                sign_ins,
                ranks,
                retention,
                folders
            );
        };
        let stop = runs.stop.clone();
        (runs.tasks).spawn(stop.run_until_cancelled_owned(background));
        Ok(host)
    }

    /// The configuration that the host is using.
    pub fn config(&self) -> Arc<Config> {
        self.services().current_config()
    }

    /// Applies a checked configuration, and restarts only what has changed. Its new triggers on
    /// `local` get every event after `start`.
    pub async fn reload(&self, config: &Config, start: Cursor) -> Result<(), StartError> {
        let (pool, old) = (&self.services().runs.pool, self.config());
        let config = &config.with(pool.stored());
        pool.replace(&config.servers)?;
        // Destinations change before triggers, so that no message is queued for an unknown one.
        let route = |it: &Config| (self.0.workers).replace(&it.destinations, it.notify.as_ref());
        route(config);
        if let Err(error) = self.0.supervisor.configure(config, start).await {
            route(&old);
            pool.replace(&old.servers)?;
            return Err(error.into());
        }
        Ok(())
    }

    /// Starts reading the two-way chats. Call it once.
    pub fn serve_chats(&self, operations: Arc<dyn chat::Operations>) {
        let (runs, configs) = (&self.services().runs, self.services().config.subscribe());
        let chats = chat::serve(runs.db.clone(), configs, runs.limits.clone(), operations);
        (runs.tasks).spawn(runs.stop.clone().run_until_cancelled_owned(chats));
    }

    /// Serves `/hooks/{trigger}`.
    pub fn router(&self) -> Router {
        self.0.router.clone()
    }

    /// False once the host is stopping. Until then, every trigger on `local` has a stored cursor.
    pub fn ready(&self) -> bool {
        !self.services().runs.stop.is_cancelled()
    }

    /// Starts no more runs, and gives those under way `limits.drain` to finish.
    pub async fn finish_runs(&self) {
        let runs = &self.services().runs;
        runs.stop.cancel();
        if runs.tasks.close() {
            let _ = timeout(runs.limits.drain, runs.tasks.wait()).await;
        }
    }

    /// Stops the host, and aborts the runs that do not finish in time.
    pub async fn shutdown(&self) {
        self.finish_runs().await;
        let runs = &self.services().runs;
        runs.abort.cancel();
        runs.tasks.wait().await;

        self.0.workers.shutdown().await;
        runs.pool.close().await;
    }

    fn services(&self) -> &Services {
        &self.0.supervisor.services
    }
}

/// Ends what a crash left running before any of those runs can start again.
async fn recover(runs: &RunContext) -> Result<(), StartError> {
    let (db, folders) = (&runs.db, runs.folders.clone());
    let _ = tokio::task::spawn_blocking(move || folders.clear_leftovers()).await;
    runs.event_files.clear_leftovers();
    (runs.case_folders.clear_leftovers(db, runs.limits.case_idle)).await?;
    // On a shared store the runs may be another replica's, so taking a lease recovers them.
    if !db.store.is_shared() {
        report_interrupted(db.recover(None).await?);
    }
    Ok(())
}
