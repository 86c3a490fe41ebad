//! Chooses destinations for the stored notices, and puts them in the outbox.

use rouse_notices::{Audience, Notice, notify};
use rouse_store::{Result, Tx, params};

use super::enqueue;
use crate::{
    db::HostStore,
    messages::{Content, OutboxMessage},
};

/// The most notices queued in one transaction, so that other writes do not wait long.
const CHUNK: usize = 100;

impl HostStore {
    /// [`notify`], in a transaction of its own.
    pub(crate) async fn notify(&self, notice: Notice) -> Result<()> {
        self.store.write(move |tx| notify(tx, &notice)).await
    }

    /// Moves the oldest notices to the queues that `address` names, and returns them.
    pub(crate) async fn dispatch_notices(
        &self,
        address: impl Fn(&Notice) -> Audience + Send + 'static,
    ) -> Result<Vec<Notice>> {
        let sql = "SELECT position, notice FROM host_notices ORDER BY position LIMIT ?1";
        let oldest = |tx: &Tx<'_>| -> Result<Vec<(i64, String)>> {
            tx.query(sql, params![CHUNK], |row| Ok((row.get(0)?, row.get(1)?)))
        };
        // Mostly there are none, and a read is far cheaper than a write.
        if self.store.read(oldest).await?.is_empty() {
            return Ok(Vec::new());
        }
        let write = self.store.write(move |tx| {
            let mut notices = Vec::new();
            for (position, stored) in oldest(tx)? {
                let sql = "DELETE FROM host_notices WHERE position = ?1";
                tx.execute(sql, params![position])?;
                let notice = serde_json::from_str(&stored);
                let notice = notice.unwrap_or_else(|_| Notice::new("unreadable", stored));
                let (audience, content) = (address(&notice), Content::Notice(notice.clone()));
                enqueue(tx, &OutboxMessage { audience, content }, notice.at)?;
                notices.push(notice);
            }
            tx.announce_change().map(|()| notices)
        });
        write.await
    }
}
