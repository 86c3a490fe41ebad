//! Moves a trigger's events from its subscription to its inbox.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rouse_client::{Subscription, Update};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    backoff::insist,
    counters,
    journal::{Agreement, Arrivals, Journal},
};

/// The most updates that share one commit.
const BATCH: u64 = 256;

/// How soon events that could not be stored are tried again.
const RETRY: Duration = Duration::from_secs(1);

/// What a trigger's tasks tell each other.
#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) event_stored: Notify,
    pub(crate) run_finished: Notify,
    pub(crate) inbox_full: AtomicBool,
    /// Connected, and with nothing known to wait at the server.
    pub(crate) caught_up: AtomicBool,
    pub(crate) ended: AtomicBool,
}

pub(crate) struct Intake {
    pub(crate) agreement: Arc<Agreement>,
    pub(crate) journal: Journal,
    pub(crate) signals: Arc<Signals>,
    /// `limits.inbox_events`.
    pub(crate) capacity: u64,
}

impl Intake {
    pub(crate) async fn run(self, mut subscription: Subscription, stop: CancellationToken) {
        stop.run_until_cancelled(self.follow(&mut subscription))
            .await;
        // The server's side stays, and holds events until Rouse is back.
        subscription.stop().await;
    }

    async fn follow(&self, subscription: &mut Subscription) {
        let trigger = &self.agreement.name;
        let mut link = Link::Unknown;
        let mut refusing = false;
        loop {
            let wanted = self.room().await.min(BATCH) as usize;
            let Some(batch) = subscription.next_batch(wanted).await else {
                return;
            };
            let mut arrivals = Arrivals::default();
            arrivals.cursor = batch.cursor().cloned();
            for update in batch.updates() {
                match update {
                    Update::Event(event) => arrivals.push(event),
                    Update::Gap => arrivals.gap = true,
                    _ => {}
                }
            }
            let more_to_come = arrivals.event_count() == wanted as u64;
            if let Err(error) = self.store(arrivals).await {
                if !std::mem::replace(&mut refusing, true) {
                    tracing::error!(%trigger, "events stay with their server for now: {error}");
                }
                self.signals.caught_up.store(false, Relaxed);
                // Unacknowledged, so a sender gets 503 and the batch is offered again.
                drop(batch);
                tokio::time::sleep(RETRY).await;
                continue;
            }
            if std::mem::take(&mut refusing) {
                tracing::info!(%trigger, "storing events again");
            }
            for update in batch.updates() {
                self.observe(update, &mut link);
            }
            let caught_up = link == Link::Up && !more_to_come;
            self.signals.caught_up.store(caught_up, Relaxed);
            batch.ack();
        }
    }

    /// Waits until the inbox has room, and says how much.
    async fn room(&self) -> u64 {
        let trigger = &self.agreement.name;
        let mut needed = 1;
        loop {
            let unfinished = insist("read an inbox", || self.journal.unfinished(trigger)).await;
            let room = self.capacity.saturating_sub(unfinished);
            if room >= needed {
                self.signals.inbox_full.store(false, Relaxed);
                return room;
            }
            if !self.signals.inbox_full.swap(true, Relaxed) {
                self.signals.caught_up.store(false, Relaxed);
                tracing::warn!(
                    %trigger,
                    "the inbox is full (`limits.inbox_events` = {}), so events stay with their server",
                    self.capacity
                );
            }
            // A sender gives up on an event that fails right after another got through, so the
            // inbox opens only when it can take many.
            needed = self.capacity.div_ceil(10).max(1);
            self.signals.run_finished.notified().await;
        }
    }

    async fn store(&self, arrivals: Arrivals) -> rouse_store::Result<()> {
        let events = arrivals.event_count();
        if events > 0 {
            let room = self.journal.ensure_room();
            room.inspect_err(|_| counters::refused("disk", events))?;
        } else if arrivals.cursor.is_none() && !arrivals.gap {
            return Ok(());
        }
        let stored = self.journal.accept(&self.agreement, arrivals).await;
        let new = stored.inspect_err(|_| counters::refused("store", events))?;
        counters::accepted(new);
        counters::refused("duplicate", events - new);
        if events > 0 {
            self.signals.event_stored.notify_one();
        }
        Ok(())
    }

    /// Tells the owner of changes in the subscription, and of a lasting fault only once.
    fn observe(&self, update: &Update, link: &mut Link) {
        let (trigger, server) = (&self.agreement.name, &self.agreement.terms.server);
        match update {
            Update::Connected { mode, .. } if *link != Link::Up => {
                *link = Link::Up;
                let event = &self.agreement.terms.event;
                tracing::info!(%trigger, %server, %mode, "listening for {event}");
            }
            // After a fault on a stream that stayed open, no `Connected` comes.
            Update::Event(_) | Update::Cursor(_) if *link != Link::Unknown => *link = Link::Up,
            Update::Fault { error, .. } => {
                counters::subscription_problem("fault");
                let fault = Link::Down(error.to_string());
                if *link != fault {
                    tracing::warn!(%trigger, %server, "no events for now, still trying: {error}");
                    *link = fault;
                }
            }
            Update::Gap => {
                counters::subscription_problem("gap");
                tracing::warn!(%trigger, %server, "the server skipped events, which get no run");
            }
            Update::Ended(error) => {
                counters::subscription_problem("ended");
                *link = Link::Down(error.to_string());
                self.signals.ended.store(true, Relaxed);
                tracing::error!(
                    %trigger, %server,
                    "the trigger has stopped; fix the cause and restart Rouse: {error}"
                );
            }
            _ => {}
        }
    }
}

#[derive(PartialEq)]
enum Link {
    Unknown,
    Up,
    Down(String),
}
