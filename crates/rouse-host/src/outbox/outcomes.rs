//! What became of each delivery of a run's result.

use jiff::Timestamp;
use rouse_store::{Result, Tx, Value, now_millis, params};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{
    clock::timestamp,
    db::{future_time, optional_time, stored_as_word},
};

/// The state of one delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeliveryState {
    Waiting,
    /// Not tried until the owner sends it again.
    Refused,
    Delivered,
    /// Nothing was sent: the destination takes only answers, and there was none.
    Skipped,
    /// The owner dropped it.
    Dropped,
    /// It was refused, and then removed for its age.
    Expired,
    /// It left the queue before Rouse recorded outcomes.
    Unknown,
}
stored_as_word!(DeliveryState);

impl DeliveryState {
    /// Explains the state, if its name is not enough.
    fn explanation(self) -> Option<&'static str> {
        match self {
            Self::Waiting | Self::Refused | Self::Delivered | Self::Dropped => None,
            Self::Skipped => Some(
                "nothing was sent, since this destination takes only answers and there was none",
            ),
            Self::Expired => {
                Some("it was refused, and not sent again within `limits.run_retention`")
            }
            Self::Unknown => {
                Some("the version of Rouse that handled it did not record the outcome")
            }
        }
    }
}

/// One result of a run, and what became of it at one destination.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunDelivery {
    /// `None` if its state is unknown.
    pub id: Option<String>,
    pub destination: String,
    pub state: DeliveryState,
    /// What explains its state. It may hold outside text.
    pub reason: Option<String>,
    /// When it left the queue.
    pub settled_at: Option<Timestamp>,
    /// When its queue is tried again, if it waits after a failure.
    pub retry_at: Option<Timestamp>,
    /// Whether this result is an earlier failure, from before the run was retried.
    pub earlier: bool,
}

/// Takes the deliveries for which the SQL `condition` holds out of their queues, and records that
/// they ended in `state`. Gives how many there were.
pub(super) fn settle(
    tx: &Tx<'_>,
    state: DeliveryState,
    condition: &str,
    values: &[Value<'_>],
) -> Result<usize> {
    // The time is a parameter, since each new text of a statement is prepared and then kept.
    let with_time = [values, &[Value::Integer(now_millis())]].concat();
    let (state, now) = (state.as_str(), with_time.len());
    let record = format!(
        "INSERT INTO host_delivery_outcomes
             (run_id, id, destination, created_at, state, settled_at, sent, error)
         SELECT run_id, id, destination, created_at, '{state}', ?{now}, sent, error
         FROM host_deliveries
         WHERE ({condition}) AND EXISTS (SELECT 1 FROM host_runs WHERE host_runs.id = run_id)"
    );
    tx.execute(&record, &with_time)?;
    let remove = format!("DELETE FROM host_deliveries WHERE {condition}");
    tx.execute(&remove, values)
}

/// Corrects the record of a delivery that the owner dropped while it was on its way.
pub(super) fn amend(tx: &Tx<'_>, run_id: &str, id: &str, state: DeliveryState) -> Result<()> {
    let sql = "UPDATE host_delivery_outcomes SET state = ?3 WHERE run_id = ?1 AND id = ?2";
    tx.execute(sql, params![run_id, id, state.as_str()])
        .map(drop)
}

/// The deliveries of a run's results, oldest first. `latest` is when the current result was made,
/// and `meant_for` lists that result's destinations.
pub(crate) fn outcomes_of_run(
    tx: &Tx<'_>,
    run_id: &str,
    latest: Option<Timestamp>,
    meant_for: &[String],
) -> Result<Vec<RunDelivery>> {
    let mut all = tx.query(
        "SELECT created_at, destination, id, state, settled_at, sent, error
         FROM host_delivery_outcomes WHERE run_id = ?1
         UNION ALL
         SELECT created_at, destination, id,
                CASE WHEN refused_at IS NULL THEN 'waiting' ELSE 'refused' END, NULL, sent, error
         FROM host_deliveries WHERE run_id = ?1
         ORDER BY 1, 2",
        params![run_id],
        |row| {
            let state = row.get(3)?;
            Ok(RunDelivery {
                earlier: Some(timestamp(row.get(0)?)) != latest,
                destination: row.get(1)?,
                id: row.get(2)?,
                state,
                settled_at: optional_time(row, 4)?,
                retry_at: None,
                reason: reason(state, row.get(5)?, row.json(6)?),
            })
        },
    )?;
    for one in all
        .iter_mut()
        .filter(|it| it.state == DeliveryState::Waiting)
    {
        one.retry_at = next_attempt(tx, &one.destination)?;
    }
    for name in meant_for {
        if !all.iter().any(|it| it.destination == *name && !it.earlier) {
            all.push(RunDelivery {
                id: None,
                destination: name.clone(),
                state: DeliveryState::Unknown,
                reason: reason(DeliveryState::Unknown, 0, None),
                settled_at: None,
                retry_at: None,
                earlier: false,
            });
        }
    }
    Ok(all)
}

pub(super) fn next_attempt(tx: &Tx<'_>, destination: &str) -> Result<Option<Timestamp>> {
    let sql = "SELECT MAX(retry_at) FROM host_deliveries WHERE destination = ?1";
    tx.query_one(sql, params![destination], |row| future_time(row, 0))
}

fn reason(state: DeliveryState, sent: u64, error: Option<String>) -> Option<String> {
    if state == DeliveryState::Delivered {
        return None;
    }
    let partly = (sent > 0).then_some("only the start of the text has arrived");
    let parts = [state.explanation(), partly, error.as_deref()];
    Some(Vec::from_iter(parts.into_iter().flatten()).join("; ")).filter(|it| !it.is_empty())
}
