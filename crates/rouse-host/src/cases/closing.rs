//! Closing cases. The replica that has a closed case's folder then removes it.

use std::time::Duration;

use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::{CaseError, STATE, calls, require_open};
use crate::{
    clock::{Millis, millis},
    db::HostStore,
    inbox::{cancel_run, count_finished},
    triggers::registry,
};

/// The most idle cases that one transaction closes, so that other writes do not wait long.
const CHUNK: usize = 100;

/// Closes a case, and cancels whatever runs or waits in it. `reason` follows the word "since".
pub fn close(tx: &Tx<'_>, id: &str, reason: &str) -> Result<Result<(), CaseError>> {
    match require_open(tx, id)? {
        Ok(_) => close_open(tx, registry::now(tx)?, id, reason).map(Ok),
        Err(refusal) => Ok(Err(refusal)),
    }
}

/// Closes each case of a trigger, so that no later trigger of that name has their conversations.
pub(crate) fn close_all(tx: &Tx<'_>, now: Millis, trigger: &str, reason: &str) -> Result<()> {
    let sql = "SELECT id FROM host_cases WHERE trigger_name = ?1 AND closed_at IS NULL";
    let ids: Vec<String> = tx.query(sql, params![trigger], |row| row.get(0))?;
    ids.iter()
        .try_for_each(|id| close_open(tx, now, id, reason))
}

pub(super) fn close_open(tx: &Tx<'_>, now: Millis, id: &str, reason: &str) -> Result<()> {
    let trigger: String = tx.query_one(
        "UPDATE host_cases SET closed_at = ?2, reason = ?3, conversation = NULL
         WHERE id = ?1 RETURNING trigger_name",
        params![id, now, json!(reason).to_string()],
        |row| row.get(0),
    )?;
    let reason = format!("its case was closed, since {reason}");
    let sql = "SELECT id FROM host_runs
               WHERE case_id = ?1 AND state IN ('waiting', 'running', 'held')";
    for run_id in tx.query(sql, params![id], |row| row.get::<String>(0))? {
        cancel_run(tx, now, &run_id, &reason)?;
    }
    let cancelled = tx.execute(
        "UPDATE host_events SET fate = 'cancelled', reason = ?2, settled_at = ?3
         WHERE case_id = ?1 AND fate = 'waiting'",
        params![id, json!(reason).to_string(), now],
    )?;
    count_finished(tx, &trigger, cancelled as i64)?;
    calls::withdraw_of_case(tx, now, id, &reason)?;
    tx.announce_change()
}

impl HostStore {
    /// Closes the cases in which nothing waits, and nothing has happened for `idle`.
    pub(crate) async fn close_idle_cases(&self, idle: Duration) -> Result<()> {
        let sql = format!(
            "SELECT id FROM host_cases
             WHERE closed_at IS NULL AND active_at < (SELECT aged_to FROM host_clock) - ?1
               AND {STATE} = 'waiting'
             LIMIT ?2"
        );
        let reason = format!(
            "nothing happened in it for {}, which is `limits.case_idle`",
            rouse_config::Duration::from(idle)
        );
        loop {
            let (sql, reason) = (sql.clone(), reason.clone());
            let chunk = self.write(move |tx, now| {
                let ids: Vec<String> =
                    tx.query(&sql, params![millis(idle), CHUNK], |row| row.get(0))?;
                (ids.iter()).try_for_each(|id| close_open(tx, now, id, &reason))?;
                Ok(ids.len())
            });
            if chunk.await? < CHUNK {
                return Ok(());
            }
        }
    }
}
