//! Results and notices wait here until their destination takes them.
//!
//! Each destination has a queue in the store, and one worker that sends it in order. The functions
//! here are the owner's view of the queues, from any process.

mod notices;
mod outcomes;
mod queue;
mod retry;
mod threads;
mod worker;
mod workers;

use jiff::Timestamp;
use rouse_store::{Result, Row, Tx, params};
use serde::Serialize;
use serde_json::Value;

pub use self::outcomes::{DeliveryState, RunDelivery};
pub(crate) use self::{
    outcomes::outcomes_of_run,
    queue::{enqueue, enqueue_as},
    workers::DeliveryWorkers,
};
use crate::{clock::timestamp, db::future_time, messages::OutboxMessage};

/// One delivery that has not arrived.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliverySummary {
    pub id: String,
    pub destination: String,
    /// `waiting`, or `refused`, which is not tried until the owner sends it again.
    pub state: &'static str,
    pub trigger: Option<String>,
    /// `None` for a notice.
    pub run_id: Option<String>,
    pub created_at: Timestamp,
    pub attempts: u32,
    /// Why the latest attempt failed. It may hold outside text.
    pub error: Option<String>,
    /// When its destination's queue is tried again, if it waits after a failure.
    pub retry_at: Option<Timestamp>,
}

/// Which deliveries a command is about: one, by its id, or all of a destination.
pub struct DeliveryChoice {
    pub id: Option<String>,
    pub destination: Option<String>,
}

const CHOSEN: &str = "id = ?1 OR destination = ?2";

const SUMMARIES: &str = "SELECT id, destination, refused_at IS NOT NULL, trigger_name, run_id,
                                created_at, attempts, error FROM host_deliveries";

fn summary(row: &Row<'_>) -> Result<DeliverySummary> {
    Ok(DeliverySummary {
        id: row.get(0)?,
        destination: row.get(1)?,
        state: if row.get(2)? { "refused" } else { "waiting" },
        trigger: row.get(3)?,
        run_id: row.get(4)?,
        created_at: timestamp(row.get(5)?),
        attempts: row.get(6)?,
        error: row.json(7)?,
        retry_at: None,
    })
}

/// The deliveries of a run's result that have not arrived.
pub(crate) fn deliveries_of_run(tx: &Tx<'_>, run_id: &str) -> Result<Vec<DeliverySummary>> {
    let sql = format!("{SUMMARIES} WHERE run_id = ?1 ORDER BY destination, position");
    let mut all = tx.query(&sql, params![run_id], summary)?;
    for one in all.iter_mut().filter(|it| it.state == "waiting") {
        one.retry_at = outcomes::next_attempt(tx, &one.destination)?;
    }
    Ok(all)
}

/// The deliveries that have not arrived: the oldest `most` of each destination.
pub fn deliveries(tx: &Tx<'_>, most: u32) -> Result<Vec<DeliverySummary>> {
    let sql = format!("{SUMMARIES} WHERE destination = ?1 ORDER BY position LIMIT ?2");
    let mut all = Vec::new();
    for backlog in backlogs(tx)? {
        for mut one in tx.query(&sql, params![backlog.destination, u64::from(most)], summary)? {
            one.retry_at = backlog.retry_at.filter(|_| one.state == "waiting");
            all.push(one);
        }
    }
    Ok(all)
}

/// A delivery's result or notice, as a `file` destination would write it.
pub fn delivery_content(tx: &Tx<'_>, id: &str) -> Result<Option<Value>> {
    let sql = "SELECT parcel FROM host_deliveries WHERE id = ?1";
    let record = |row: &Row<'_>| Ok(row.json::<OutboxMessage>(0)?.content.record());
    tx.query_opt(sql, params![id], record)
}

impl DeliveryChoice {
    /// Retries the deliveries at once, except for the parts that have arrived. Returns how many.
    pub fn retry(self, tx: &Tx<'_>) -> Result<usize> {
        let sql = format!(
            "UPDATE host_deliveries SET refused_at = NULL, attempts = 0, error = NULL WHERE {CHOSEN}"
        );
        tx.announce_change()?;
        let chosen = params![self.id, self.destination];
        // A queue goes in order, so those in front of a chosen delivery stop pausing too.
        let queues = format!(
            "UPDATE host_deliveries SET attempts = 0, retry_at = NULL
             WHERE refused_at IS NULL AND attempts > 0
               AND destination IN (SELECT destination FROM host_deliveries WHERE {CHOSEN})"
        );
        tx.execute(&queues, chosen)?;
        tx.execute(&sql, chosen)
    }

    /// Drops the deliveries, and returns how many.
    pub fn discard(self, tx: &Tx<'_>) -> Result<usize> {
        tx.announce_change()?;
        let chosen = params![self.id, self.destination];
        outcomes::settle(tx, DeliveryState::Dropped, CHOSEN, chosen)
    }
}

/// A summary of one destination's undelivered messages.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    pub destination: String,
    pub waiting: u64,
    pub refused: u64,
    /// Why the first waiting delivery fails, or else why the latest was refused.
    pub error: Option<String>,
    /// When the queue is tried again, if it waits after a failure.
    pub retry_at: Option<Timestamp>,
}

/// One entry for each destination, past or present, that has deliveries.
pub fn backlogs(tx: &Tx<'_>) -> Result<Vec<Backlog>> {
    let sql = "SELECT destination, COUNT(*) - COUNT(refused_at), COUNT(refused_at), (
                   SELECT error FROM host_deliveries failed
                   WHERE failed.destination = queue.destination AND error IS NOT NULL
                   ORDER BY refused_at IS NOT NULL, refused_at DESC, position LIMIT 1), MAX(retry_at)
               FROM host_deliveries queue GROUP BY destination ORDER BY destination";
    tx.query(sql, &[], |row| {
        Ok(Backlog {
            destination: row.get(0)?,
            waiting: row.get(1)?,
            refused: row.get(2)?,
            error: row.json(3)?,
            retry_at: future_time(row, 4)?,
        })
    })
}
