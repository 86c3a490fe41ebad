//! Group commit for events: what arrives during one commit goes into the next.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::backend::Result;
use super::{Backend, Entry, Journal, StorageError};
use crate::clock::Clock;

const MAX_WAITING: usize = 1024;
/// A commit takes no more requests once it has this many events.
const COMMIT_EVENTS: usize = 4096;
const CATCH_UP_RETRY: Duration = Duration::from_secs(1);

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
                Ok(appended.records.iter().map(Option::is_some).collect())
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
    let mut changes = journal.backend.changes();
    let mut behind = true;
    loop {
        if behind {
            let caught_up = journal.catch_up().await;
            behind = caught_up.map_err(StorageError::report).is_err();
        }
        tokio::select! {
            Some(first) = requests.recv() => {
                behind |= commit(&journal, &clock, first, &mut requests).await;
            }
            Ok(()) = changes.changed() => behind = true,
            () = tokio::time::sleep(CATCH_UP_RETRY), if behind => {}
            () = stop.cancelled() => return,
        }
    }
}

/// Commits `first` and those waiting after it. Says whether the journal is now behind the backend.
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
            return false;
        }
    };
    let new = appended.records.iter().flatten();
    let mut behind = journal.head().seq + new.clone().count() as u64 != appended.head.seq;
    if behind {
        // Before the replies, so that a publisher can read what it has just written.
        behind = journal.catch_up().await.is_err();
    } else {
        journal.advance(new.cloned());
    }
    let mut stored = appended.records.iter().map(Option::is_some);
    for (reply, count) in replies {
        let _ = reply.send(Ok(stored.by_ref().take(count).collect()));
    }
    behind
}
