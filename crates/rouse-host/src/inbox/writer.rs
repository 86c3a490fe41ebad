//! Moves a trigger's events from its subscription to its inbox.

use std::sync::atomic::Ordering::Relaxed;

use rouse_client::Batch;
use rouse_store::Result;

use super::{IncomingBatch, TriggerChannels, count_refused};
use crate::{db::HostStore, retry::retry_forever, triggers::TriggerRevision};

/// The most updates that share one commit.
const BATCH: u64 = 256;

/// Stores one trigger's events, as long as its inbox has room.
pub(crate) struct InboxWriter<'a> {
    revision: &'a TriggerRevision,
    db: &'a HostStore,
    channels: &'a TriggerChannels,
    /// `limits.inbox_events`.
    capacity: u64,
    refusing: bool,
}

impl<'a> InboxWriter<'a> {
    pub(crate) fn new(
        revision: &'a TriggerRevision,
        db: &'a HostStore,
        channels: &'a TriggerChannels,
        capacity: u64,
    ) -> Self {
        Self {
            revision,
            db,
            channels,
            capacity,
            refusing: false,
        }
    }

    /// Waits until the inbox has room, and says how many updates to take at once.
    pub(crate) async fn room(&self) -> usize {
        let trigger = &self.revision.agreement.name;
        let (mut needed, mut has_waited) = (1, false);
        loop {
            let unfinished = retry_forever("read an inbox", || self.db.unfinished(trigger)).await;
            let room = self.capacity.saturating_sub(unfinished);
            if room >= needed {
                if has_waited {
                    // The writers of the trigger's other event types may wait too.
                    self.channels.run_finished.notify_one();
                }
                self.channels.inbox_full.store(false, Relaxed);
                return room.min(BATCH) as usize;
            }
            if !self.channels.inbox_full.swap(true, Relaxed) {
                self.channels.caught_up.store(false, Relaxed);
                tracing::warn!(
                    %trigger,
                    "the inbox is full (`limits.inbox_events` = {}), so events stay with their server",
                    self.capacity
                );
            }
            // A sender gives up on an event that fails right after another got through, so the
            // inbox opens only when it can take many.
            needed = self.capacity.div_ceil(10).max(1);
            self.channels.run_finished.notified().await;
            has_waited = true;
        }
    }

    /// Returns how many events the batch had, or `None` if the trigger has changed meanwhile.
    pub(crate) async fn store(&mut self, batch: &Batch<'_>) -> Result<Option<usize>> {
        let mut incoming = IncomingBatch::of(batch.updates());
        incoming.cursor = batch.cursor().cloned();
        let trigger = &self.revision.agreement.name;
        let stored = self.write(incoming).await;
        match (&stored, self.refusing) {
            (Err(error), false) => {
                tracing::error!(%trigger, "events stay with their server for now: {error}");
                self.channels.caught_up.store(false, Relaxed);
            }
            (Ok(_), true) => tracing::info!(%trigger, "storing events again"),
            _ => {}
        }
        self.refusing = stored.is_err();
        stored
    }

    async fn write(&self, incoming: IncomingBatch) -> Result<Option<usize>> {
        let events = incoming.event_count();
        if events > 0 {
            let room = self.db.store.ensure_room();
            room.inspect_err(|_| count_refused("disk", events))?;
        } else if incoming.cursor.is_none() && !incoming.gap {
            return Ok(Some(0));
        }
        let stored = self.db.accept_batch(self.revision, incoming).await;
        let stored = stored.inspect_err(|_| count_refused("store", events))?;
        if stored.is_some() && events > 0 {
            self.channels.event_stored.notify_one();
        }
        Ok(stored.map(|_| events as usize))
    }
}
