//! Starts the tasks that a configuration calls for, and stops them in order.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::Router;
use rouse_client::{Connection, Receiver, Subscription, Webhook};
use rouse_config::Problem;
use rouse_connect::Pool;
use rouse_protocol::DeliveryMode;
use rouse_store::Store;
use tokio::{sync::Semaphore, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use url::Url;

use crate::{
    agents::{Agent, RunFolders},
    clock,
    config::{Config, Limits, Mode},
    counters,
    courier::Couriers,
    destinations::Surroundings,
    gate::Gate,
    hooks,
    intake::{Intake, Signals},
    journal::{Agreement, Journal, Place},
    run_tools::RunTools,
    runner::{Runner, Shared},
    servers, upkeep,
};

/// How long shutdown waits for runs to finish.
const GRACE: Duration = Duration::from_secs(3);

/// What the host needs from the process around it.
pub struct Context {
    pub store: Store,
    /// With `local` in it. The host puts in the configured servers, and closes it when it stops.
    pub pool: Pool,
    /// The configuration's folder, as an absolute path.
    pub base_dir: PathBuf,
    /// An absolute path, which no other running host may share.
    pub data_dir: PathBuf,
    /// Where servers can reach [`Host::router`].
    pub public_url: Option<Url>,
    pub limits: Limits,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] Problem),
    #[error(transparent)]
    Store(#[from] rouse_store::Error),
    #[error("a trigger cannot read Rouse's own events: {0}")]
    Local(String),
}

/// The running triggers. Clones share them.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    router: Router,
    local_triggers: Vec<Arc<Signals>>,
    pool: Pool,
    couriers: Couriers,
}

/// A trigger with all that it needs from the store.
struct Prepared {
    agreement: Arc<Agreement>,
    connection: Connection,
    place: Place,
    gate: Gate,
}

impl Host {
    /// When this returns, each trigger on `local` holds a stored cursor, and will see every event
    /// that is accepted from then on. Other servers are reached in the background.
    pub async fn start(config: &Config, context: Context) -> Result<Self, StartError> {
        config.check()?;
        context.pool.replace(&config.servers)?;
        let journal = Journal::open(context.store.clone(), clock::wall).await?;
        let folders = RunFolders::new(&context.data_dir);
        recover(&journal, folders.clone()).await?;
        let prepared = prepare(config, &context, &journal).await?;
        warn_of_orphans(config, &journal).await?;

        // Nothing fails from here on, so no task is left behind by an error.
        let limits = &context.limits;
        let surroundings = Surroundings {
            base_dir: context.base_dir.clone(),
            limits: limits.clone(),
        };
        let couriers = Couriers::start(&journal, config, surroundings);
        let slots = limits.concurrent_runs.min(Semaphore::MAX_PERMITS);
        let shared = Arc::new(Shared {
            journal: journal.clone(),
            run_tools: RunTools::new(context.pool.clone(), journal.clone(), limits),
            slots: Arc::new(Semaphore::new(slots)),
            max_attempts: limits.run_attempts,
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
        });
        let receiver = Receiver::default();
        let (mut triggers, mut local_triggers) = (BTreeMap::new(), Vec::new());
        for trigger in prepared {
            let Agreement { name, terms, .. } = &*trigger.agreement;
            let signals = Arc::new(Signals::default());
            triggers.insert(name.clone(), Arc::clone(&signals));
            local_triggers.extend(terms.is_local().then(|| Arc::clone(&signals)));

            let subscription = subscribe(&trigger, &receiver, &context);
            let intake = Intake {
                agreement: Arc::clone(&trigger.agreement),
                journal: journal.clone(),
                signals: Arc::clone(&signals),
                capacity: limits.inbox_events,
            };
            let stop = shared.stop.clone();
            shared.tasks.spawn(intake.run(subscription, stop));

            let runner = Arc::new(Runner {
                shared: Arc::clone(&shared),
                agreement: Arc::clone(&trigger.agreement),
                agent: Arc::new(Agent::new(
                    &terms.agent,
                    &config.agents[&terms.agent],
                    &context.base_dir,
                    folders.clone(),
                    limits.run_output,
                )),
                signals,
            });
            shared.tasks.spawn(runner.run(trigger.gate));
        }
        let upkeep = upkeep::run(journal, triggers.clone(), limits.clone());
        let stop = shared.stop.clone();
        shared.tasks.spawn(stop.run_until_cancelled_owned(upkeep));

        Ok(Self(Arc::new(Inner {
            shared,
            router: hooks::router(receiver, triggers, limits.hook_body),
            local_triggers,
            pool: context.pool,
            couriers,
        })))
    }

    /// Serves `/hooks/{trigger}`.
    pub fn router(&self) -> Router {
        self.0.router.clone()
    }

    /// Whether every trigger on `local` is following the log. Other servers make no difference.
    pub fn ready(&self) -> bool {
        let ended = |signals: &Arc<Signals>| signals.ended.load(Relaxed);
        !self.0.shared.stop.is_cancelled() && !self.0.local_triggers.iter().any(ended)
    }

    /// Gives runs a moment to finish. The rest are ended, and start again when the host does.
    pub async fn shutdown(&self) {
        let Inner {
            shared, couriers, ..
        } = &*self.0;
        shared.stop.cancel();
        shared.tasks.close();
        let _ = timeout(GRACE, shared.tasks.wait()).await;
        shared.abort.cancel();
        shared.tasks.wait().await;

        couriers.shutdown().await;
        self.0.pool.close().await;
    }
}

/// Ends what a crash left running before any of those runs can start again.
async fn recover(journal: &Journal, folders: RunFolders) -> Result<(), StartError> {
    let _ = tokio::task::spawn_blocking(move || folders.clear_leftovers()).await;
    for run in journal.recover().await? {
        counters::run_interrupted("crash");
        tracing::warn!(%run, "Rouse ended during this run, so it will start again");
    }
    Ok(())
}

async fn prepare(
    config: &Config,
    context: &Context,
    journal: &Journal,
) -> Result<Vec<Prepared>, StartError> {
    // All are checked first, so that a faulty configuration puts none of its agreements in force.
    let mut checked = Vec::new();
    for (name, terms) in &config.triggers {
        if terms.mode == Mode::Webhook && context.public_url.is_none() {
            let message = "webhook mode needs `public_url`; set that, or remove `mode`";
            return Err(Problem::new(["triggers", name, "mode"], message).into());
        }
        let connection = (context.pool.events(&terms.server))
            .map_err(|error| Problem::new(["triggers", name, "server"], error.to_string()))?;
        let start = match terms.is_local() {
            true => Some(servers::local_cursor(&connection, name, terms).await?),
            false => None,
        };
        checked.push((Agreement::new(name, terms), connection, start));
    }
    let mut prepared = Vec::new();
    for (agreement, connection, start) in checked {
        let starts = journal.recent_starts(&agreement).await?;
        prepared.push(Prepared {
            connection,
            place: journal.adopt(&agreement, start).await?,
            gate: Gate::new(agreement.terms.max_runs, starts),
            agreement,
        });
    }
    Ok(prepared)
}

/// What waits for a name that has left the configuration is kept, and the owner should know.
async fn warn_of_orphans(config: &Config, journal: &Journal) -> Result<(), StartError> {
    for (trigger, events) in journal.backlogs().await? {
        if !config.triggers.contains_key(&trigger) {
            tracing::warn!(%trigger, events, "events wait for a removed trigger; add it to run them");
        }
    }
    Ok(())
}

fn subscribe(trigger: &Prepared, receiver: &Receiver, context: &Context) -> Subscription {
    let Agreement { name, terms, .. } = &*trigger.agreement;
    let mut subscription = trigger
        .connection
        .subscribe(&terms.event)
        .arguments(terms.arguments.clone())
        .cursor(trigger.place.cursor.clone())
        .mode(match terms.mode {
            Mode::Auto => None,
            Mode::Poll => Some(DeliveryMode::Poll),
            Mode::Push => Some(DeliveryMode::Push),
            Mode::Webhook => Some(DeliveryMode::Webhook),
        });
    if let Some(public_url) = &context.public_url {
        let webhook = Webhook::new(receiver, name, hooks::callback(public_url, name));
        subscription = subscription.webhook(webhook.secret(trigger.place.secret.clone()));
    }
    subscription.start()
}
