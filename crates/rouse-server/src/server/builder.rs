//! Sets a server up, and starts its tasks.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::maintenance;
use crate::access::{Access, AccessCheck, Refresh};
use crate::clock::Clock;
use crate::delivery::Core;
use crate::delivery::webhook::Webhooks;
use crate::event_types::first_catalog;
use crate::log::LogReader;
use crate::publish::Appender;
use crate::sender::{Network, Sender, SystemNetwork};
use crate::slots::Slots;
use crate::{
    AccessStatus, EventType, Events, InvalidEventType, Log, Principal, Publisher, Settings,
    StorageError,
};

/// Sets up [`Events`]. By default the log is in memory.
#[must_use]
pub struct Builder {
    event_types: Vec<EventType>,
    log: Log,
    history: Option<Log>,
    settings: Settings,
    access: Option<AccessCheck>,
    refresh: Option<Refresh>,
    pub(crate) clock: Clock,
    pub(crate) network: Arc<dyn Network>,
}

/// Why [`Events`] did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// An event type is declared wrongly.
    #[error(transparent)]
    EventType(#[from] InvalidEventType),
    /// The log could not be opened.
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            event_types: Vec::new(),
            log: Log::memory(),
            history: None,
            settings: Settings::default(),
            access: None,
            refresh: None,
            clock: Clock::system(),
            network: Arc::new(SystemNetwork::default()),
        }
    }
}

impl Builder {
    /// Adds event types for the server to offer.
    pub fn event_types(mut self, event_types: impl IntoIterator<Item = EventType>) -> Self {
        self.event_types.extend(event_types);
        self
    }

    /// Keeps events and subscriptions in `log`.
    pub fn log(mut self, log: Log) -> Self {
        self.log = log;
        self
    }

    /// Makes [`history`](crate::internal::history) read this log, which another process may serve.
    #[cfg(feature = "internal")]
    pub fn history(mut self, log: Log) -> Self {
        self.history = Some(log);
        self
    }

    /// Replaces the default limits and timings.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings.within_bounds();
        self
    }

    /// Sets the check of whether a caller who subscribed earlier still has access. Without it,
    /// rights last as long as the subscription.
    ///
    /// `check` is called for each subscription at the start and every few seconds, so it should
    /// answer from memory. It must not call back into [`Events`]. Idle webhook subscriptions take
    /// turns, at 5,000 a second, so call [`Events::recheck_access`] when you withdraw a right.
    pub fn access(
        mut self,
        check: impl Fn(&Principal) -> AccessStatus + Send + Sync + 'static,
    ) -> Self {
        self.access = Some(Box::new(check));
        self
    }

    /// On a shared store, `refresh` updates the [`access`](Self::access) check before that is
    /// applied to a subscription from another replica.
    #[cfg(feature = "internal")]
    pub fn refresh_access<F>(mut self, refresh: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), StorageError>> + Send + 'static,
    {
        self.refresh = Some(Box::new(move || Box::pin(refresh())));
        self
    }

    /// Opens the log, and resumes delivery to the webhook subscriptions in it.
    pub async fn start(self) -> Result<Events, StartError> {
        let catalog = first_catalog(self.event_types)?;
        let (settings, clock) = (Arc::new(self.settings), self.clock);
        let backend = self.log.open(clock.now()).await?;
        let startup = backend.take_over().await?;
        let last_served = startup.last_served;

        let history = match self.history {
            Some(log) => Some(log.open(clock.now()).await?),
            None => None,
        };

        let stop = CancellationToken::new();
        let stop_on_drop = Arc::new(stop.clone().drop_guard());
        let core = Arc::new(Core {
            access: Access {
                catalog: Arc::clone(&catalog),
                check: self.access,
                refresh: self.refresh,
                max_filter_values: settings.max_filter_values,
                promises: Default::default(),
            },
            log: Arc::new(LogReader::new(backend, startup.head)),
            history,
            read_ahead: Default::default(),
            clock: clock.clone(),
            streams: Slots::new(settings.max_streams),
            slow_readers: Default::default(),
            rechecks: watch::Sender::new(()),
            settings: Arc::clone(&settings),
            stop: stop.clone(),
            tasks: TaskTracker::new(),
        });
        let sender = Sender::new(&settings, self.network, clock.clone());
        let webhooks = Webhooks::resume(Arc::clone(&core), sender, startup).await?;

        let (appender, appending) =
            Appender::queued(Arc::clone(&core.log), &settings, clock.clone(), stop);
        let subscriptions = Arc::clone(&webhooks);
        core.tasks.spawn(async move {
            appending.await;
            // Drop these last: that takes the log reader's lock, which is held while waking them.
            drop(subscriptions);
        });
        let periodic = maintenance::run(Arc::clone(&core), Arc::clone(&webhooks), last_served);
        core.tasks.spawn(periodic);
        Ok(Events {
            core,
            webhooks,
            publisher: Publisher {
                catalog,
                settings,
                clock,
                appender,
            },
            _stop_on_drop: stop_on_drop,
        })
    }

    /// Opens the log only to publish. The server that uses the same file delivers these events:
    /// at once if it is running, or else when it starts.
    pub async fn publisher(self) -> Result<Publisher, StartError> {
        let catalog = first_catalog(self.event_types)?;
        let backend = self.log.open(self.clock.now()).await?;
        Ok(Publisher {
            catalog,
            appender: Appender::direct(backend, &self.settings, self.clock.clone()),
            settings: Arc::new(self.settings),
            clock: self.clock,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").finish_non_exhaustive()
    }
}
