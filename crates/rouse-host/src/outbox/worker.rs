//! Sends the messages in one destination's queue, oldest first.

use std::{slice, sync::Arc, time::Duration};

use futures_util::FutureExt;
use metrics::counter;
use rouse_notices::Notice;
use rouse_store::Lease;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    DeliveryState, DeliveryWorkers,
    retry::{Retries, RetryDecision},
    threads::Threaded,
    workers::Routes,
};
use crate::{
    db::HostStore,
    destinations::{
        Destination, DestinationContext, Progress, SendError, SendErrorKind, SendRequest,
    },
    messages::Delivery,
    retry::retry_forever,
};

/// If a destination detects repeats, one commit records the deliveries of this long, and at most
/// this many. A crash repeats no more than those.
const UNRECORDED_TIME: Duration = Duration::from_millis(100);
const UNRECORDED_COUNT: usize = 256;

/// The task that sends the queue of one destination.
pub(super) struct DeliveryWorker {
    name: String,
    db: HostStore,
    routes: watch::Receiver<Arc<Routes>>,
    changes: watch::Receiver<u64>,
    queued: watch::Receiver<()>,
    drain: CancellationToken,
    closed: CancellationToken,
    retries: Retries,
    /// The end of the wait that the service's rate limit asks for.
    paced_until: Instant,
    /// The end of the wait after a failure.
    paused_until: Instant,
    /// How many deliveries to read for [`Self::deliver_each`]. A slow destination gets to few.
    read_ahead: usize,
}

impl DeliveryWorker {
    pub(super) fn new(name: &str, workers: &DeliveryWorkers) -> Self {
        Self {
            name: name.into(),
            db: workers.db.clone(),
            routes: workers.routes.subscribe(),
            changes: workers.db.store.changes(),
            queued: workers.db.queued.subscribe(),
            drain: workers.drain.clone(),
            closed: workers.closed.clone(),
            retries: Retries::default(),
            paced_until: Instant::now(),
            paused_until: Instant::now(),
            read_ahead: 1,
        }
    }

    /// Delivers whenever this replica has the destination's lease. Returns after `drain`, as soon as
    /// it would otherwise wait.
    pub(super) async fn run(mut self) {
        let (db, drain) = (self.db.clone(), self.drain.clone());
        let name = format!("destination {}", self.name);
        loop {
            let lease = tokio::select! {
                biased;
                lease = db.store.lease(&name) => lease,
                () = drain.cancelled() => return,
            };
            self.db = db.under(&lease);
            (lease.lost().run_until_cancelled(self.serve(&lease))).await;
            if drain.is_cancelled() {
                return;
            }
        }
    }

    /// A message that is on its way when the lease is recalled is finished first.
    async fn serve(&mut self, lease: &Lease) {
        while lease.recalled().now_or_never().is_none() && !self.closed.is_cancelled() {
            let last_round = self.drain.is_cancelled();
            let routes = self.routes.borrow().clone();
            let mut due = None;
            if let Some((destination, context)) = routes.destinations.get(&self.name) {
                let batch = self.next(destination).await;
                due = (!batch.is_empty()).then(|| self.paced_until.max(self.paused_until));
                if due.is_some_and(|due| due <= Instant::now()) {
                    match destination.settings().detects_repeats() {
                        true => self.deliver_each(destination, context, &batch).await,
                        false => self.deliver(destination, context, &batch).await,
                    }
                    continue;
                }
            }
            if last_round {
                return;
            }
            tokio::select! {
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                Ok(()) = self.changes.changed() => {}
                Ok(()) = self.queued.changed() => {}
                Ok(()) = self.routes.changed() => {
                    self.paced_until = Instant::now();
                    self.start_over();
                }
                () = self.drain.cancelled() => {}
                () = lease.recalled() => {}
            }
        }
    }

    async fn next(&mut self, destination: &Destination) -> Vec<Delivery> {
        let most = match destination.settings().detects_repeats() {
            true => self.read_ahead,
            false => destination.settings().batch_size(),
        };
        let front = || self.db.undelivered(&self.name, most);
        let front = retry_forever("read results", front).await;
        // After a failure, the owner's `retry` or `drop` leaves an untried delivery in front.
        if front.first().is_none_or(|first| first.attempts == 0) {
            self.start_over();
        }
        if self.retries.is_others_turn()
            && let Some(other) =
                retry_forever("read results", || self.db.least_tried(&self.name)).await
        {
            return vec![other];
        }
        front
    }

    fn start_over(&mut self) {
        self.retries.start_over();
        self.paused_until = Instant::now();
    }

    async fn deliver(
        &mut self,
        destination: &Destination,
        context: &DestinationContext,
        batch: &[Delivery],
    ) {
        let (db, kind, delivery) = (&self.db, destination.kind(), &batch[0]);
        let threaded = Threaded::of(&self.name, destination, delivery);
        let envelope = match &threaded {
            Some(threaded) => retry_forever("find a thread", || threaded.envelope(db)).await,
            None => Default::default(),
        };
        let request = SendRequest {
            delivery,
            batch,
            envelope: &envelope,
            context,
            record_call: record_call(delivery, db).boxed(),
        };
        let sent = match destination.settings().send(request).await {
            Ok(sent) => sent,
            Err(failure) => {
                let most = context.limits.result_attempts;
                return self.record_failure(kind, delivery, failure, most).await;
            }
        };
        self.paced_until = Instant::now() + sent.pause;
        if let Some((threaded, posted)) = threaded.as_ref().zip(sent.posted.as_ref()) {
            retry_forever("record a message", || {
                threaded.record(db, &envelope, posted)
            })
            .await;
        }
        let record = || async {
            match sent.progress {
                Progress::Done => db.settle(batch, DeliveryState::Delivered).await,
                Progress::Until(end) => db.mark_sent(&delivery.id, end).await,
                Progress::Skipped => db.settle(batch, DeliveryState::Skipped).await,
            }
        };
        retry_forever("record a delivery", record).await;
        match sent.progress {
            Progress::Done => counter!("rouse_results_delivered_total", "kind" => kind)
                .increment(batch.len() as u64),
            Progress::Until(_) => {}
            Progress::Skipped => {
                let run = delivery.message.content.report().map(|it| &*it.run_id);
                return tracing::info!(
                    destination = %self.name, run,
                    "nothing is sent: this destination takes only answers, and there is none"
                );
            }
        }
        self.retries.delivered();
    }

    /// Sends one delivery after another, each once the last has arrived, and records them together.
    async fn deliver_each(
        &mut self,
        destination: &Destination,
        context: &DestinationContext,
        front: &[Delivery],
    ) {
        let (db, kind, envelope) = (&self.db, destination.kind(), Default::default());
        let deadline = Instant::now() + UNRECORDED_TIME;
        let (mut arrived, mut recorded, mut failure) = (0_usize, 0, None);
        for delivery in front {
            let mut send = destination.settings().send(SendRequest {
                delivery,
                batch: slice::from_ref(delivery),
                envelope: &envelope,
                context,
                record_call: record_call(delivery, db).boxed(),
            });
            let sent = match timeout_at(deadline, &mut send).await {
                Ok(sent) => sent,
                // A request that hangs must not leave those before it unrecorded.
                Err(_) => {
                    recorded = arrived;
                    tokio::join!(send, record_arrived(db, kind, &front[..arrived])).0
                }
            };
            failure = sent.err();
            if failure.is_some() {
                break;
            }
            arrived += 1;
            self.retries.delivered();
            if Instant::now() >= deadline || self.closed.is_cancelled() {
                break;
            }
        }
        self.read_ahead = match Instant::now() < deadline && failure.is_none() {
            true => UNRECORDED_COUNT,
            false => (2 * arrived).clamp(1, UNRECORDED_COUNT),
        };
        record_arrived(db, kind, &front[recorded..arrived]).await;
        if let Some(failure) = failure {
            let most = context.limits.result_attempts;
            (self.record_failure(kind, &front[arrived], failure, most)).await;
        }
    }

    async fn record_failure(
        &mut self,
        kind: &'static str,
        delivery: &Delivery,
        failure: SendError,
        most_attempts: u32,
    ) {
        let (name, db) = (&self.name, &self.db);
        let (id, cause, now) = (&delivery.id, failure.cause, Instant::now());
        self.paced_until = now + failure.pause;
        match (self.retries).failed(failure.kind, delivery.attempts, most_attempts, now) {
            RetryDecision::SetAside { notify } => {
                // A refused notice causes no further notice, since that could be refused in turn.
                let report = delivery.message.content.report().filter(|_| notify);
                let notice = report.map(|report| {
                    let text = format!(
                        "The destination {name:?} did not take the result of {} ({cause}). \
                         Rouse keeps it for `limits.run_retention`. `rouse delivery list` shows \
                         it and any more, and `rouse delivery retry {id}` sends it again.",
                        report.run_id
                    );
                    notice_about(delivery, "delivery_refused", text)
                });
                let refuse = || db.mark_refused(id, &cause, notice.clone());
                retry_forever("record a refusal", refuse).await;
                counter!("rouse_results_refused_total", "kind" => kind).increment(1);
                tracing::warn!(destination = %name, delivery = %id, "marked as refused: {cause}");
            }
            RetryDecision::Again {
                attempts,
                pause,
                notify,
            } => {
                self.paused_until = now + pause;
                let wait = self.paced_until.max(self.paused_until) - now;
                let record = || db.mark_failed(id, attempts, &cause, wait);
                retry_forever("record a failed delivery", record).await;
                counter!("rouse_result_retries_total", "kind" => kind).increment(1);
                tracing::warn!(
                    destination = %name, delivery = %id, wait = ?Duration::from_secs(wait.as_secs()),
                    "cannot deliver; the results are kept, and will be tried again: {cause}"
                );
                if notify {
                    let text = format!(
                        "Results wait for the destination {name:?} ({cause}). Rouse keeps them and \
                         goes on trying. `rouse delivery list` shows them, and \
                         `rouse delivery retry --destination {name}` tries now."
                    );
                    let mut notice = notice_about(delivery, "destination_failing", text);
                    notice.except = Some(name.clone());
                    retry_forever("store a notice", || db.notify(notice.clone())).await;
                }
            }
        }
    }
}

async fn record_arrived(db: &HostStore, kind: &'static str, arrived: &[Delivery]) {
    if !arrived.is_empty() {
        let record = || db.settle(arrived, DeliveryState::Delivered);
        retry_forever("record deliveries", record).await;
        counter!("rouse_results_delivered_total", "kind" => kind).increment(arrived.len() as u64);
    }
}

/// Records that a tool or a command is about to be called. If Rouse stopped during an earlier call,
/// that call may have taken effect, so only the owner may repeat it.
async fn record_call(delivery: &Delivery, db: &HostStore) -> Result<(), SendError> {
    if delivery.was_calling {
        let cause = "the call may or may not have taken effect: Rouse was stopped during it";
        return Err(SendErrorKind::Refused.because(cause));
    }
    match db.mark_calling(&delivery.id).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(SendErrorKind::Refused.because("it was dropped before the call")),
        Err(error) => Err(SendErrorKind::Down.because(format!("cannot record the call: {error}"))),
    }
}

fn notice_about(delivery: &Delivery, reason: &'static str, text: String) -> Notice {
    Notice {
        trigger: delivery.message.content.trigger().map(Into::into),
        fallback: delivery.message.audience.clone(),
        ..Notice::new(reason, text)
    }
}
