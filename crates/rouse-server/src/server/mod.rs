//! Starting, running and stopping a server.

mod builder;
mod maintenance;

use std::fmt;
use std::sync::Arc;

use tokio_util::sync::DropGuard;

pub use self::builder::{Builder, StartError};
use crate::delivery::Core;
use crate::delivery::webhook::Webhooks;
use crate::{EventType, InvalidEventType, Publisher, event_types};

/// A running Events server. Clones share it, and it stops when the last is dropped.
#[derive(Clone)]
pub struct Events {
    pub(crate) core: Arc<Core>,
    pub(crate) webhooks: Arc<Webhooks>,
    pub(crate) publisher: Publisher,
    pub(crate) _stop_on_drop: Arc<DropGuard>,
}

impl Events {
    /// Returns a [`Builder`] with the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The [`Publisher`] that adds events to this server's log.
    pub fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    /// Replaces the event types. A subscription whose type is removed, or changes incompatibly,
    /// stops receiving events, and ends after a minute unless the change is undone. Adding types,
    /// filters or fields ends no subscription.
    pub fn set_event_types(
        &self,
        event_types: impl IntoIterator<Item = EventType>,
    ) -> Result<(), InvalidEventType> {
        let catalog = &self.core.access.catalog;
        let next = event_types::catalog(event_types, &catalog.load())?;
        catalog.store(Arc::new(next));
        self.recheck_access();
        Ok(())
    }

    /// Runs the [`Builder::access`] check on every stream and webhook subscription now. Call this
    /// when a right is withdrawn, so that delivery does not go on until the periodic check.
    pub fn recheck_access(&self) {
        self.core.rechecks.send_replace(());
        self.webhooks.review_all();
    }

    /// Ends the streams, gives deliveries under way a moment to finish, and saves how far they came.
    ///
    /// Stopping without this call loses nothing, but the last second's deliveries may be repeated.
    pub async fn shutdown(&self) {
        self.core.stop.cancel();
        self.core.tasks.close();
        self.core.tasks.wait().await;
        if let Err(error) = self.webhooks.checkpoint().await {
            tracing::warn!("some deliveries will be repeated after the restart: {error}");
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Events").finish_non_exhaustive()
    }
}
