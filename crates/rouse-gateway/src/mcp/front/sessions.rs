//! A session of its own for each caller, at a server that has sessions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rouse_client::Connection;
use tokio_util::task::TaskTracker;

const IDLE: Duration = Duration::from_secs(30 * 60);

/// The open sessions, by caller. A session is in use while its connection has another owner.
#[derive(Default)]
pub(super) struct Sessions {
    open: Mutex<HashMap<String, (Arc<Connection>, Instant)>>,
    closing: TaskTracker,
}

impl Sessions {
    /// The caller's session at `server`. If `most` are open, the one that has been idle longest
    /// makes room. Returns `None` if all are in use.
    pub(super) fn of(
        &self,
        caller: String,
        server: &Connection,
        most: usize,
    ) -> Option<Arc<Connection>> {
        self.close_unless(|connection, _| !connection.is_closed());
        let mut open = self.open.lock();
        if !open.contains_key(&caller) && open.len() >= most {
            let idle = open.iter().filter(|(_, it)| Arc::strong_count(&it.0) == 1);
            let oldest = idle.min_by_key(|(_, it)| it.1)?.0.clone();
            self.close(open.remove(&oldest)?.0);
        }
        let fresh = || (Arc::new(server.fork()), Instant::now());
        let (connection, used) = open.entry(caller).or_insert_with(fresh);
        *used = Instant::now();
        Some(Arc::clone(connection))
    }

    pub(super) fn close_idle(&self) {
        self.close_unless(|connection, used| {
            !connection.is_closed() && (used.elapsed() < IDLE || Arc::strong_count(connection) > 1)
        });
    }

    /// Waits for the servers' processes to end.
    pub(super) async fn close_all(&self) {
        self.close_unless(|_, _| false);
        self.closing.close();
        self.closing.wait().await;
    }

    fn close_unless(&self, is_kept: impl Fn(&Arc<Connection>, Instant) -> bool) {
        let mut open = self.open.lock();
        for (_, (connection, _)) in open.extract_if(|_, it| !is_kept(&it.0, it.1)) {
            self.close(connection);
        }
    }

    fn close(&self, connection: Arc<Connection>) {
        self.closing.spawn(async move { connection.close().await });
    }
}
