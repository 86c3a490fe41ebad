//! Splits a batch whose prompt is too long for the model into two runs.

use rouse_agents::new_run_id;
use rouse_store::{Result, Tx, params};
use serde_json::json;

use crate::{clock::Millis, inbox::events_of_run};

/// If so few bytes of events are too long, the cause is elsewhere, and every part would fail too.
const FEWEST_BYTES: u64 = 8 << 10;

/// Moves the later half of the run's events to a new run. Returns false if it cannot be split.
pub(super) fn halve(tx: &Tx<'_>, now: Millis, id: &str) -> Result<bool> {
    let events = events_of_run(tx, id)?;
    let (kept, moved) = events.split_at(events.len() / 2);
    let is_large = events.iter().map(|it| it.bytes).sum::<u64>() >= FEWEST_BYTES;
    let Some(last) = kept.last().filter(|_| is_large) else {
        return Ok(false);
    };
    let (other, reason) = (
        new_run_id(),
        format!("it has the later half of the events of {id}"),
    );
    // A case's conversation would only grow, and a run with a reason is at its last attempt.
    let made = tx.execute(
        "INSERT INTO host_runs (id, trigger_name, position, events, batch_key, state, reason,
                                not_before, agreement_id, started_at)
         SELECT ?2, trigger_name, position, ?3, batch_key, 'waiting', ?4, ?5, agreement_id, started_at
         FROM host_runs WHERE id = ?1 AND case_id IS NULL AND reason IS NULL",
        params![id, other, moved.len(), json!(reason).to_string(), now],
    )?;
    if made > 0 {
        let sql = "UPDATE host_events SET run_id = ?2 WHERE run_id = ?1 AND position > ?3";
        tx.execute(sql, params![id, other, last.position])?;
        let sql = "UPDATE host_runs SET position = ?2, events = ?3 WHERE id = ?1";
        tx.execute(sql, params![id, last.position, kept.len()])?;
    }
    Ok(made > 0)
}
