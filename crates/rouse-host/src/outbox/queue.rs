//! Each destination's queue of results and notices.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;
use rouse_notices::{Notice, notify};
use rouse_store::{Error, Result, Tx, params};
use serde_json::Value;

use super::{DeliveryState, outcomes, threads};
use crate::{
    clock::millis,
    db::HostStore,
    messages::{Delivery, OutboxMessage},
};

/// A batch grows until its messages add up to this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// Queues a message for each destination of its audience, and for the chat that asked for it. The
/// caller wakes the workers.
pub(crate) fn enqueue(tx: &Tx<'_>, message: &OutboxMessage, at: Timestamp) -> Result<()> {
    let mut destinations = message.audience.destinations.clone();
    destinations.extend(threads::asked_in(tx, &message.content)?);
    destinations.iter().try_for_each(|destination| {
        let id = format!("msg_{}", rouse_ids::ordered_hex());
        insert(tx, &id, destination, message, at)
    })
}

/// Queues a message for one destination, as the delivery `id`, and wakes the workers.
pub(crate) fn enqueue_as(
    tx: &Tx<'_>,
    id: &str,
    destination: &str,
    message: &OutboxMessage,
    at: Timestamp,
) -> Result<()> {
    insert(tx, id, destination, message, at)?;
    tx.announce_change()
}

fn insert(
    tx: &Tx<'_>,
    id: &str,
    destination: &str,
    message: &OutboxMessage,
    at: Timestamp,
) -> Result<()> {
    let stored = serde_json::to_string(message).map_err(Error::corrupt)?;
    let (trigger, at) = (message.content.trigger(), at.as_millisecond());
    let run_id = message.content.report().map(|report| &report.run_id);
    tx.execute(
        "INSERT INTO host_deliveries (id, destination, position, trigger_name, run_id, created_at, parcel)
         VALUES (?1, ?2, 1 + COALESCE(
            (SELECT MAX(position) FROM host_deliveries WHERE destination = ?2), 0
         ), ?3, ?4, ?5, ?6)",
        params![id, destination, trigger, run_id, at, stored],
    )
    .map(drop)
}

impl HostStore {
    /// The front of a destination's queue.
    pub(crate) async fn undelivered(
        &self,
        destination: &str,
        most: usize,
    ) -> Result<Vec<Delivery>> {
        let sql = "SELECT id, attempts, sent, parcel, calling FROM host_deliveries
                   WHERE destination = ?1 AND refused_at IS NULL ORDER BY position LIMIT ?2";
        self.deliveries(sql, destination, most).await
    }

    /// The oldest of the deliveries with the fewest attempts, apart from the first in the queue.
    pub(crate) async fn least_tried(&self, destination: &str) -> Result<Option<Delivery>> {
        let sql = "SELECT id, attempts, sent, parcel, calling FROM host_deliveries
                   WHERE destination = ?1 AND refused_at IS NULL AND position > (
                       SELECT MIN(position) FROM host_deliveries
                       WHERE destination = ?1 AND refused_at IS NULL)
                   ORDER BY attempts, position LIMIT ?2";
        Ok(self.deliveries(sql, destination, 1).await?.pop())
    }

    /// Marks as refused any row that it cannot read, which would otherwise block the queue for ever.
    async fn deliveries(
        &self,
        sql: &'static str,
        destination: &str,
        most: usize,
    ) -> Result<Vec<Delivery>> {
        loop {
            let destination = destination.to_owned();
            let rows = self.store.read(move |tx| {
                let (mut rows, mut bytes) = (Vec::new(), 0);
                tx.for_each(sql, params![destination, most], |row| {
                    let (id, stored): (String, String) = (row.get(0)?, row.get(3)?);
                    bytes += stored.len();
                    rows.push(match serde_json::from_str(&stored) {
                        Ok(message) => Ok(Delivery {
                            id,
                            attempts: row.get(1)?,
                            sent: row.get(2)?,
                            was_calling: row.get(4)?,
                            message,
                        }),
                        Err(error) => Err((id, format!("what is stored cannot be read: {error}"))),
                    });
                    Ok(match bytes {
                        ..BATCH_BYTES => ControlFlow::Continue(()),
                        _ => ControlFlow::Break(()),
                    })
                })?;
                Ok(rows)
            });
            match rows.await?.into_iter().collect() {
                Ok(deliveries) => return Ok(deliveries),
                Err((id, error)) => {
                    let text = format!("The delivery {id} is marked as refused, since {error}.");
                    let notice = Notice::new("delivery_refused", text);
                    self.mark_refused(&id, &error, Some(notice)).await?;
                }
            }
        }
    }

    /// Takes deliveries out of their queue, and records that they ended in `state`.
    pub(crate) async fn settle(&self, deliveries: &[Delivery], state: DeliveryState) -> Result<()> {
        let ids = Vec::from_iter(deliveries.iter().map(|one| {
            let run_id = one.message.content.report().map(|it| it.run_id.clone());
            (one.id.clone(), run_id)
        }));
        let write = self.store.write(move |tx| {
            for (id, run_id) in ids {
                if outcomes::settle(tx, state, "id = ?1", params![id])? == 0
                    && let Some(run_id) = run_id
                {
                    outcomes::amend(tx, &run_id, &id, state)?;
                }
            }
            Ok(())
        });
        write.await
    }

    /// Records that a text has arrived up to the byte `sent`.
    pub(crate) async fn mark_sent(&self, id: &str, sent: usize) -> Result<()> {
        let id = id.to_owned();
        let sql = "UPDATE host_deliveries SET sent = ?2, attempts = 0, error = NULL WHERE id = ?1";
        let write = move |tx: &Tx<'_>| tx.execute(sql, params![id, sent]).map(drop);
        self.store.write(write).await
    }

    /// Records that a tool or a command is about to be called. False if the delivery was dropped.
    pub(crate) async fn mark_calling(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        let sql = "UPDATE host_deliveries SET calling = 1 WHERE id = ?1";
        let write = move |tx: &Tx<'_>| Ok(tx.execute(sql, params![id])? > 0);
        self.store.write(write).await
    }

    /// `wait` is the time until its queue is tried again.
    pub(crate) async fn mark_failed(
        &self,
        id: &str,
        attempts: u32,
        error: &str,
        wait: Duration,
    ) -> Result<()> {
        let (id, error) = (id.to_owned(), Value::from(error).to_string());
        self.write(move |tx, now| {
            let sql = "UPDATE host_deliveries SET retry_at = NULL
                       WHERE retry_at IS NOT NULL
                         AND destination = (SELECT destination FROM host_deliveries WHERE id = ?1)";
            tx.execute(sql, params![id])?;
            let sql =
                "UPDATE host_deliveries SET attempts = ?2, error = ?3, calling = 0, retry_at = ?4
                       WHERE id = ?1";
            tx.execute(sql, params![id, attempts, error, now + millis(wait)])
                .map(drop)
        })
        .await
    }

    /// Takes a delivery out of its queue, and keeps it for the owner to send again.
    pub(crate) async fn mark_refused(
        &self,
        id: &str,
        error: &str,
        notice: Option<Notice>,
    ) -> Result<()> {
        let (id, error) = (id.to_owned(), Value::from(error).to_string());
        self.write(move |tx, now| {
            let refused = tx.execute(
                "UPDATE host_deliveries SET attempts = attempts + 1, error = ?2, refused_at = ?3,
                     calling = 0
                 WHERE id = ?1 AND refused_at IS NULL",
                params![id, error, now],
            )?;
            let notice = notice.filter(|_| refused > 0);
            notice.map_or(Ok(()), |notice| notify(tx, &notice))
        })
        .await
    }

    /// Removes the deliveries that were refused long ago.
    pub(crate) async fn prune_refused(&self, retention: Duration) -> Result<()> {
        let is_old = "refused_at < (SELECT aged_to FROM host_clock) - ?1";
        let (state, age) = (DeliveryState::Expired, millis(retention));
        let write = move |tx: &Tx<'_>| outcomes::settle(tx, state, is_old, params![age]).map(drop);
        self.store.write(write).await
    }
}
