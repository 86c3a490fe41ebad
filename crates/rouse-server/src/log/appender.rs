//! Group commit for events: what arrives during one commit goes into the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use super::backend::Result;
use super::{Backend, Entry, Journal, StorageError};
use crate::clock::Clock;

const MAX_WAITING: usize = 1024;
/// A commit takes no more requests once it has this many events.
const COMMIT_EVENTS: usize = 4096;
/// After a failure; and always on a shared store, whose word of an append may be lost.
const CATCH_UP_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) enum Appender {
    /// Through the task that also feeds this process's readers.
    Queued(mpsc::Sender<Request>),
    /// Straight to the backend, for another process to deliver.
    Direct(Arc<dyn Backend>, Clock),
}

pub(crate) struct Request {
    entries: Vec<Entry>,
    reply: oneshot::Sender<Result<Vec<bool>>>,
}

impl Appender {
    /// The appender, and the task behind it, which runs until `stop`.
    pub(crate) fn queued(
        journal: Arc<Journal>,
        clock: Clock,
        stop: CancellationToken,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, requests) = mpsc::channel(MAX_WAITING);
        (Self::Queued(sender), run(journal, clock, requests, stop))
    }

    /// Stores all of `entries` or none. Says of each whether it was new.
    pub(crate) async fn append(&self, entries: Vec<Entry>) -> Result<Vec<bool>> {
        match self {
            Self::Direct(backend, clock) => {
                let appended = backend.append(entries, clock.now(), true).await?;
                Ok(appended.iter().map(Option::is_some).collect())
            }
            Self::Queued(requests) => {
                let (reply, outcome) = oneshot::channel();
                // If the task has stopped, the request is dropped, and its reply with it.
                let _ = requests.send(Request { entries, reply }).await;
                let stopped = |_| StorageError::new("the server is shutting down");
                outcome.await.map_err(stopped)?
            }
        }
    }
}

async fn run(
    journal: Arc<Journal>,
    clock: Clock,
    mut requests: mpsc::Receiver<Request>,
    stop: CancellationToken,
) {
    let (mut changes, mut appends) = (journal.backend.changes(), journal.backend.appends());
    let mut ticks = interval(CATCH_UP_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut due, mut failing) = (true, false);
    loop {
        if std::mem::take(&mut due) {
            let outcome = journal.catch_up().await;
            if let (Err(error), false) = (&outcome, failing) {
                error.clone().report();
            }
            failing = outcome.is_err();
        }
        let is_shared = appends.is_some();
        let appended = OptionFuture::from(appends.as_mut().map(watch::Receiver::changed));
        tokio::select! {
            Some(first) = requests.recv() => {
                failing |= commit(&journal, &clock, first, &mut requests).await;
            }
            Ok(()) = changes.changed() => due = true,
            Some(Ok(())) = appended => due = true,
            _ = ticks.tick(), if failing || is_shared => due = true,
            () = stop.cancelled() => return,
        }
    }
}

/// Commits `first` and those waiting after it. Says whether the journal may now be behind the backend.
async fn commit(
    journal: &Journal,
    clock: &Clock,
    first: Request,
    waiting: &mut mpsc::Receiver<Request>,
) -> bool {
    let mut replies = vec![(first.reply, first.entries.len())];
    let mut entries = first.entries;
    while entries.len() < COMMIT_EVENTS
        && let Ok(request) = waiting.try_recv()
    {
        replies.push((request.reply, request.entries.len()));
        entries.extend(request.entries);
    }

    let appended = match journal.backend.append(entries, clock.now(), false).await {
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
    let behind = journal.show(&appended).await.is_err();
    let mut stored = appended.iter().map(Option::is_some);
    for (reply, count) in replies {
        let _ = reply.send(Ok(stored.by_ref().take(count).collect()));
    }
    behind
}
