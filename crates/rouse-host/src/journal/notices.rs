//! Notices, which any process may store, and `rouse up` addresses by its configuration.

use rouse_store::{Error, Result, Tx, params};

use super::{Journal, deliveries::enqueue};
use crate::{
    notice::Notice,
    parcel::{Audience, Content, Parcel},
};

/// Notices addressed in one transaction, so that other writes do not wait long.
const CHUNK: usize = 100;

/// Stores a notice for the owner. It goes out if, and once, the transaction commits.
pub fn notify(tx: &Tx<'_>, notice: &Notice) -> Result<()> {
    tx.execute(
        "INSERT INTO host_notices (position, notice)
         VALUES (1 + COALESCE((SELECT MAX(position) FROM host_notices), 0), ?1)",
        params![serde_json::to_string(notice).map_err(Error::corrupt)?],
    )?;
    tx.announce_change()
}

impl Journal {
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
                enqueue(tx, &Parcel { audience, content }, notice.at)?;
                notices.push(notice);
            }
            Ok(notices)
        });
        write.await
    }
}
