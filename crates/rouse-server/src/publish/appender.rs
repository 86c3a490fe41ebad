//! Group commit for events: what arrives during one commit goes into the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::space::{self, SpaceBudget, SpaceRequest};
use crate::clock::Clock;
use crate::log::{Appended, Backend, LogReader};
use crate::record::Entry;
use crate::storage_error::Result;
use crate::{PublishError, Receipt, Refusal, Settings, StorageError};

const MAX_WAITING: usize = 1024;
/// A commit takes no more requests once it has this many events.
const COMMIT_EVENTS: usize = 4096;
/// How often to catch up after a failure, or on a shared store, which can lose notifications.
const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

const NO_ROOM: &str = "the event log has no room for more from this sender (limits.log_size). Try \
    again later: room is made as events pass `retention`, or when the owner raises that limit";

/// Writes events to the log. Clones share one queue.
#[derive(Clone)]
pub(crate) struct Appender {
    backend: Arc<dyn Backend>,
    clock: Clock,
    /// The initial budget. The commit task has its own copy.
    space: SpaceBudget,
    /// The queue to the commit task. `None` if another process delivers the events.
    queue: Option<mpsc::Sender<AppendRequest>>,
}

struct AppendRequest {
    entries: Vec<Entry>,
    claim: SpaceRequest,
    reply: oneshot::Sender<Result<AppendOutcome>>,
}

enum AppendOutcome {
    Appended(Vec<Appended>),
    NoRoom(Vec<Entry>),
}

impl Appender {
    pub(crate) fn direct(backend: Arc<dyn Backend>, settings: &Settings, clock: Clock) -> Self {
        Self {
            space: SpaceBudget::new(space::limit(settings, &*backend)),
            backend,
            clock,
            queue: None,
        }
    }

    /// The appender, and the task behind it, which runs until `stop`.
    pub(crate) fn queued(
        log: Arc<LogReader>,
        settings: &Settings,
        clock: Clock,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, requests) = mpsc::channel(MAX_WAITING);
        let mut appender = Self::direct(Arc::clone(&log.backend), settings, clock.clone());
        appender.queue = Some(queue);
        let task = run(log, clock, appender.space.clone(), requests, stop);
        (appender, task)
    }

    /// Stores all of `entries` or none. They must have the same sender.
    pub(crate) async fn append(&self, entries: Vec<Entry>) -> Result<Vec<Receipt>, PublishError> {
        let claim = SpaceRequest {
            sender: entries.first().map_or(0, |first| first.sender),
            bytes: entries.iter().map(|entry| entry.size() as u64).sum(),
        };
        if claim.bytes > self.space.largest_share() {
            return Err(PublishError::Refused {
                index: 0,
                reason: Refusal::TooLarge,
                message: "this request alone is more than a sender's share of the event log \
                          (limits.log_size); send less, or raise that limit"
                    .to_owned(),
            });
        }
        let appended = match self.submit(entries, claim).await? {
            AppendOutcome::Appended(appended) => appended,
            AppendOutcome::NoRoom(entries) => self.as_repeats(entries).await?,
        };
        let receipt = |appended| match appended {
            Appended::New(record) => Receipt {
                event_id: record.event.event_id.clone(),
                duplicate: false,
                missing_filters: (record.event.keys.get().map(|keys| keys.missing()))
                    .unwrap_or_default(),
            },
            Appended::Repeat(event_id) => Receipt {
                event_id,
                duplicate: true,
                missing_filters: Vec::new(),
            },
        };
        Ok(appended.into_iter().map(receipt).collect())
    }

    /// Stores gap markers, however full the log is.
    pub(crate) async fn append_marks(&self, marks: Vec<Entry>) -> Result<()> {
        let claim = SpaceRequest {
            sender: 0,
            bytes: 0,
        };
        self.submit(marks, claim).await.map(drop)
    }

    async fn submit(&self, entries: Vec<Entry>, claim: SpaceRequest) -> Result<AppendOutcome> {
        let Some(queue) = &self.queue else {
            if self.space.clone().grant(&*self.backend, &[claim]).await? != [true] {
                return Ok(AppendOutcome::NoRoom(entries));
            }
            let appended = self.backend.append(entries, self.clock.now(), None);
            return appended.await.map(AppendOutcome::Appended);
        };
        let (reply, outcome) = oneshot::channel();
        // If the task has stopped, the request is dropped, and its reply with it.
        let _ = queue
            .send(AppendRequest {
                entries,
                claim,
                reply,
            })
            .await;
        let stopped = |_| StorageError::new("the server is shutting down");
        outcome.await.map_err(stopped)?
    }

    /// Accepts `entries` only if all are duplicates, which need no room.
    async fn as_repeats(&self, entries: Vec<Entry>) -> Result<Vec<Appended>, PublishError> {
        let full = || PublishError::Full {
            message: NO_ROOM.to_owned(),
        };
        let mut repeats = Vec::new();
        for mut entry in entries {
            loop {
                let key = entry.dedupe_key.ok_or_else(full)?;
                let stored = self.backend.data_of(entry.event_id.clone(), key);
                if entry.repeats_or_rename(&stored.await?.ok_or_else(full)?) {
                    break repeats.push(Appended::Repeat(entry.event_id));
                }
            }
        }
        Ok(repeats)
    }
}

async fn run(
    log: Arc<LogReader>,
    clock: Clock,
    mut space: SpaceBudget,
    mut requests: mpsc::Receiver<AppendRequest>,
    stop: CancellationToken,
) {
    let (mut changes, mut appends) = (log.backend.changes(), log.backend.appends());
    let mut ticks = interval(CATCH_UP_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut due, mut failing) = (true, false);
    loop {
        if std::mem::take(&mut due) {
            let outcome = log.catch_up().await;
            if let (Err(error), false) = (&outcome, failing) {
                error.log();
            }
            failing = outcome.is_err();
        }
        let is_shared = appends.is_some();
        let appended = OptionFuture::from(appends.as_mut().map(watch::Receiver::changed));
        tokio::select! {
            Some(first) = requests.recv() => {
                failing |= commit(&log, &clock, &mut space, first, &mut requests).await;
            }
            Ok(()) = changes.changed() => due = true,
            // A commit reads the events that came before it.
            Some(Ok(())) = appended => due = requests.is_empty(),
            _ = ticks.tick(), if failing || is_shared => due = true,
            () = stop.cancelled() => return,
        }
    }
}

/// Commits `first` and the waiting requests. Returns whether the log reader may be behind.
async fn commit(
    log: &LogReader,
    clock: &Clock,
    space: &mut SpaceBudget,
    first: AppendRequest,
    waiting: &mut mpsc::Receiver<AppendRequest>,
) -> bool {
    let (mut count, mut requests) = (first.entries.len(), vec![first]);
    while count < COMMIT_EVENTS
        && let Ok(request) = waiting.try_recv()
    {
        count += request.entries.len();
        requests.push(request);
    }
    let claims = Vec::from_iter(requests.iter().map(|request| request.claim));
    let granted = space.grant(&*log.backend, &claims).await;
    let (mut entries, mut replies) = (Vec::with_capacity(count), Vec::new());
    for (index, request) in requests.into_iter().enumerate() {
        match granted.as_ref().map(|granted| granted[index]) {
            Ok(true) => {
                replies.push((request.reply, request.entries.len()));
                entries.extend(request.entries);
            }
            Ok(false) => {
                _ = request
                    .reply
                    .send(Ok(AppendOutcome::NoRoom(request.entries)))
            }
            Err(error) => _ = request.reply.send(Err(error.clone())),
        }
    }
    if replies.is_empty() {
        return false;
    }

    let appended = match log
        .backend
        .append(entries, clock.now(), Some(log.head()))
        .await
    {
        Ok(appended) => appended,
        Err(error) => {
            for (reply, _) in replies {
                let _ = reply.send(Err(error.clone()));
            }
            // A commit that is reported as failed may have gone through.
            return true;
        }
    };
    // Before the replies, so that a publisher can read what it has just written.
    let behind = log.show(&appended).await.is_err();
    let mut appended = appended.into_iter();
    for (reply, count) in replies {
        let _ = reply.send(Ok(AppendOutcome::Appended(
            appended.by_ref().take(count).collect(),
        )));
    }
    behind
}
