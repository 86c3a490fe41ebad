//! Emptying SQLite's write-ahead log after rows were deleted.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::writer::Writer;
use crate::{Error, Result};

/// Regrowing the log slows commits, and a busy store deletes rows every second.
const LEAST_INTERVAL: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);

/// Empties the log, and waits about ten seconds for readers that are in the way.
pub(crate) async fn at_once(writer: &Arc<Writer>) -> Result<()> {
    for _ in 0..100 {
        let writer = Arc::clone(writer);
        let emptied = spawn_blocking(move || writer.empty_write_log()).await;
        if emptied.map_err(Error::database)?? {
            return Ok(());
        }
        sleep(RETRY / 10).await;
    }
    Err(Error::database(
        "another process keeps reading its write-ahead log",
    ))
}

/// Empties the log after each request, until the store is dropped.
pub(crate) async fn on_request(writer: Weak<Writer>, mut requests: watch::Receiver<()>) {
    while requests.changed().await.is_ok() {
        let Some(writer) = writer.upgrade() else {
            return;
        };
        let is_done = spawn_blocking(move || writer.empty_write_log()).await;
        if matches!(is_done, Ok(Ok(true))) {
            sleep(LEAST_INTERVAL).await;
        } else {
            requests.mark_changed();
            sleep(RETRY).await;
        }
    }
}
