//! Following the change counter, which other processes raise too.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::store::WeakStore;

/// SQLite cannot tell one process of another's write, so the counter is read this often.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Publishes the counter until the store is dropped.
pub(crate) async fn follow(store: WeakStore, announced: Arc<Notify>, counter: watch::Sender<u64>) {
    while let Some(store) = store.upgrade() {
        let read = store.read(|tx| tx.query_one("SELECT counter FROM changes", &[], |r| r.get(0)));
        // A failed read is tried again on the next round, and writers report the cause.
        if let Ok(latest) = read.await {
            counter.send_if_modified(|seen| std::mem::replace(seen, latest) != latest);
        }
        drop(store);
        let _ = tokio::time::timeout(POLL_INTERVAL, announced.notified()).await;
    }
}
