//! What became of many events, in one word for each trigger that took one in.

use rouse_ids::short_hash;
use rouse_store::{Result, Tx, Value};
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::db::stored_as_word;

/// The ids in one query. Fewer are padded, so that the database prepares only one statement.
const IDS: usize = 100;

/// What became of an event. The worst comes first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Failed,
    Waiting,
    Done,
    Skipped,
    /// Nothing is recorded of it.
    None,
}
stored_as_word!(Outcome);

/// What became of one event with one trigger.
pub struct Recorded {
    pub trigger: String,
    pub event: Identity,
    pub outcome: Outcome,
}

/// What tells one event from another. An id is unique only within a type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub event_id: String,
    pub name: String,
    pub timestamp: String,
}

/// Deliveries that were made before a run finished are of a failure from before its retry.
const SELECT: &str = "
    SELECT taken.trigger_name, event, CASE
        WHEN fate = 'undecided' OR fate = 'run' AND run.state = 'failed' THEN 'failed'
        WHEN fate = 'waiting' THEN 'waiting'
        WHEN fate <> 'run' OR run.state = 'cancelled' THEN 'skipped'
        WHEN run.state <> 'succeeded' THEN 'waiting'
        WHEN EXISTS (SELECT 1 FROM host_deliveries WHERE run_id = run.id
                     AND created_at >= run.finished_at AND refused_at IS NOT NULL)
          OR EXISTS (SELECT 1 FROM host_delivery_outcomes sent WHERE run_id = run.id
                     AND created_at >= run.finished_at AND sent.state IN ('dropped', 'expired'))
            THEN 'failed'
        WHEN EXISTS (SELECT 1 FROM host_deliveries WHERE run_id = run.id
                     AND created_at >= run.finished_at) THEN 'waiting'
        ELSE 'done' END
    FROM host_events taken LEFT JOIN host_runs run ON run.id = taken.run_id";

/// The outcomes of all events that have one of these ids.
pub fn of_events(tx: &Tx<'_>, ids: &[&str]) -> Result<Vec<Recorded>> {
    let places = Vec::from_iter((1..=IDS).map(|number| format!("?{number}")));
    let sql = format!("{SELECT} WHERE event_id_digest IN ({})", places.join(", "));
    let mut all = Vec::new();
    for ids in ids.chunks(IDS) {
        let mut digests = Vec::from_iter(ids.iter().map(short_hash));
        digests.resize(IDS, digests[0].clone());
        let values = Vec::from_iter(digests.iter().map(|it| Value::Text(it)));
        all.extend(tx.query(&sql, &values, |row| {
            Ok(Recorded {
                trigger: row.get(0)?,
                event: row.json(1)?,
                outcome: row.get(2)?,
            })
        })?);
    }
    Ok(all)
}
