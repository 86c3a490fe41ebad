//! What became of many events, in one word for each trigger that took one in.

use rouse_ids::short_hash;
use rouse_store::{Result, Tx, Value, params};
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

/// The ids of all events that may have `outcome` with a trigger, or any outcome if there is none.
/// Gives `None` if there are more than `most`, or if no index leads to them.
pub fn candidates(
    tx: &Tx<'_>,
    outcome: Option<Outcome>,
    trigger: Option<&str>,
    most: usize,
) -> Result<Option<Vec<String>>> {
    // Naming the triggers lets each query use an index that begins with the trigger.
    let named = "trigger_name IN (SELECT name FROM host_triggers WHERE name = COALESCE(?1, name))";
    let events = |fates| format!("host_events WHERE {named} AND fate IN ({fates})");
    let runs = |states| {
        format!(
            "host_runs run CROSS JOIN host_events
             WHERE run.{named} AND state IN ({states}) AND run_id = run.id"
        )
    };
    let deliveries = |table, condition| {
        format!(
            "{table} sent CROSS JOIN host_events taken WHERE {condition}
               AND taken.run_id = sent.run_id
               AND taken.trigger_name = COALESCE(?1, taken.trigger_name)"
        )
    };
    let sources = match outcome {
        None => vec![format!("host_events WHERE {named}")],
        Some(Outcome::Failed) => vec![
            events("'undecided'"),
            runs("'failed'"),
            deliveries("host_deliveries", "refused_at IS NOT NULL"),
            deliveries("host_delivery_outcomes", "state IN ('dropped', 'expired')"),
        ],
        Some(Outcome::Waiting) => vec![
            events("'waiting'"),
            runs("'waiting', 'running', 'held'"),
            deliveries("host_deliveries", "refused_at IS NULL"),
        ],
        Some(Outcome::Done) => vec![runs("'succeeded'")],
        Some(Outcome::Skipped) => vec![
            events("'superseded', 'filtered', 'cancelled'"),
            runs("'cancelled'"),
        ],
        Some(Outcome::None) => return Ok(None),
    };
    let mut ids = Vec::new();
    for source in sources {
        let sql = format!("SELECT event_id FROM {source} LIMIT ?2");
        let room = most + 1 - ids.len();
        ids.extend(tx.query(&sql, params![trigger, room], |row| row.json::<String>(0))?);
        if ids.len() > most {
            return Ok(None);
        }
    }
    Ok(Some(ids))
}
