//! Runs a trigger's own source. Each event is stored together with what the source remembers, which
//! is the trigger's cursor. So a crash neither loses nor repeats one.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use rouse_protocol::{Cursor, DeliveryMode, Occurrence};
use rouse_schedule::{Position, Timetable};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use url::Url;

use super::{
    subscriber::{count_problem, outage_notice},
    subscription_health::{FaultCause, SubscriptionHealth},
    trigger_task::TriggerTask,
};
use crate::{
    clock::{Millis, millis, timestamp},
    db::HostStore,
    inbox::{InboxWriter, IncomingBatch},
    retry::retry_forever,
    triggers::{
        TriggerRevision,
        own_source::{OwnSource, Watch, tick_event},
    },
};

/// Fetches a public URL, and gives its JSON or else its text. The error is for the owner.
pub type ReadUrl = Arc<dyn Fn(Url) -> BoxFuture<'static, Result<Value, String>> + Send + Sync>;

/// Timers stop while a machine sleeps, so a wait checks the wall clock this often.
const CLOCK_CHECK: Millis = 5000;

/// A failed fetch is tried again after this time, unless the interval is shorter.
const RETRY: Duration = Duration::from_secs(5 * 60);

struct Source<'a> {
    task: &'a TriggerTask,
    revision: &'a TriggerRevision,
    db: &'a HostStore,
}

/// It may be dropped at any point.
pub(super) async fn run(task: &TriggerTask, revision: &TriggerRevision, own: OwnSource) {
    let db = &task.services.runs.db;
    let source = Source { task, revision, db };
    match own {
        OwnSource::Schedule(schedule) => {
            if let Ok(timetable) = schedule.timetable() {
                source.tick(&timetable).await;
            }
        }
        OwnSource::Watch(watch) => source.watch(&watch).await,
    }
}

impl Source<'_> {
    async fn tick(&self, timetable: &Timetable) {
        let name = self.revision.agreement.terms.event.first();
        let now = || timestamp(self.db.now());
        let mut position = (self.recall().await).unwrap_or_else(|| Position::starting(now(), None));
        loop {
            self.wait_for_room().await;
            let tick = timetable.advance(&mut position, now());
            let event = tick.map(|tick| tick_event(name, timetable, &tick));
            self.store(event, &position).await;
            let next = timetable
                .next_after(position.from)
                .unwrap_or(Timestamp::MAX);
            // Rounded up, or the wait would end just before the tick.
            self.wait_until(next.as_millisecond() + 1).await;
        }
    }

    async fn watch(&self, watch: &Watch) {
        let (interval, mut health) = (watch.interval().get(), SubscriptionHealth::default());
        // In a list, since the content itself may be null.
        let mut known = self.recall::<[Value; 1]>().await;
        loop {
            self.wait_for_room().await;
            let reply = (self.task.services.read_url)(watch.url.clone()).await;
            let content = match reply.and_then(|reply| watch.content_of(reply)) {
                Ok(content) => content,
                Err(fault) => {
                    self.report(&mut health, &fault).await;
                    self.wait_until(self.db.now() + millis(interval.min(RETRY)))
                        .await;
                    continue;
                }
            };
            if known.as_ref().is_none_or(|[old]| *old != content) {
                let now = timestamp(self.db.now());
                let event = known.as_ref().map(|[old]| watch.event(old, &content, now));
                self.store(event, &[&content]).await;
                known = Some([content]);
            }
            if !health.is_up()
                && self
                    .db
                    .connected(self.revision, DeliveryMode::Poll)
                    .await
                    .is_ok()
            {
                health.connected();
            }
            self.wait_until(self.db.now() + millis(interval)).await;
        }
    }

    async fn report(&self, health: &mut SubscriptionHealth, fault: &str) {
        let fault = format!("cannot watch its URL: {fault}");
        let response = health.failed(&fault, FaultCause::Server, Instant::now());
        count_problem("fault");
        if response.is_new {
            tracing::warn!(trigger = %self.task.name, "{fault}");
        }
        let notice = (response.notify_owner).then(|| outage_notice(self.revision, &fault));
        let recorded = self.db.faulted(self.revision, &fault, notice).await;
        if recorded.is_ok() && response.notify_owner {
            health.mark_notified();
        }
    }

    async fn recall<T: DeserializeOwned>(&self) -> Option<T> {
        let read = || self.db.resume_point(self.revision);
        let cursor = retry_forever("read a cursor", read).await?.cursor?;
        serde_json::from_str(cursor.as_str()).ok()
    }

    async fn store(&self, event: Option<Occurrence>, memory: &impl Serialize) {
        let cursor = Cursor::new(json!(memory).to_string());
        let write = || {
            let mut incoming = IncomingBatch::default();
            event.iter().for_each(|event| incoming.push(event));
            incoming.cursor = Some(cursor.clone());
            self.db.accept_batch(self.revision, incoming)
        };
        retry_forever("store an event", write).await;
        self.task.channels.event_stored.notify_one();
    }

    async fn wait_for_room(&self) {
        let capacity = self.task.services.runs.limits.inbox_events;
        let writer = InboxWriter::new(self.revision, self.db, &self.task.channels, capacity);
        writer.room().await;
        self.task.channels.caught_up.store(true, Relaxed);
    }

    async fn wait_until(&self, time: Millis) {
        while let left @ 1.. = time - self.db.now() {
            sleep(Duration::from_millis(left.min(CLOCK_CHECK).unsigned_abs())).await;
        }
    }
}
