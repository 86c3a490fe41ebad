//! Runs that the owner asks for. They go through the inbox and the gate, so the terms and limits hold.

use rouse_protocol::Occurrence;
use rouse_store::{Result, Tx, params};

use super::history::why_waiting;
use crate::{inbox, triggers::registry};

/// Puts an event in the trigger's inbox, where it joins no batch. Gives its position.
pub fn add(tx: &Tx<'_>, trigger: &str, event: &Occurrence) -> Result<u64> {
    inbox::add_manual(tx, registry::now(tx)?, trigger, event)
}

/// Closes the trigger's open batches. Gives how many events wait, and the position of the last.
pub fn close_batches(tx: &Tx<'_>, trigger: &str) -> Result<Option<(u64, u64)>> {
    let sql = "SELECT COUNT(*), MAX(position) FROM host_events
               WHERE trigger_name = ?1 AND fate = 'waiting'";
    let (count, last): (u64, Option<u64>) =
        tx.query_one(sql, params![trigger], |row| Ok((row.get(0)?, row.get(1)?)))?;
    if last.is_some() {
        let sql = "UPDATE host_triggers SET closed_to = ?2 WHERE name = ?1";
        tx.execute(sql, params![trigger, last])?;
        tx.announce_change()?;
    }
    Ok(last.map(|last| (count, last)))
}

/// The id of the run of the event at `position`, or else why it has none so far.
pub fn run_of(tx: &Tx<'_>, trigger: &str, position: u64) -> Result<Result<String, String>> {
    let sql = "SELECT run_id, reason FROM host_events WHERE trigger_name = ?1 AND position = ?2";
    let found = tx.query_opt(sql, params![trigger, position], |row| {
        Ok((
            row.get::<Option<String>>(0)?,
            row.json::<Option<String>>(1)?,
        ))
    })?;
    Ok(match found.unwrap_or_default() {
        (Some(run_id), _) => Ok(run_id),
        (None, Some(reason)) => Err(reason),
        (None, None) => Err(why_waiting(tx, trigger)?),
    })
}
