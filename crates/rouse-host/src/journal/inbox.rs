//! Taking events in.

use rouse_protocol::{Cursor, Occurrence};
use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::{Agreement, Journal};
use crate::{
    clock::Millis,
    ids::{digest, new_run_id},
};

/// What came from a subscription together, and is stored together.
#[derive(Default)]
pub(crate) struct Arrivals {
    /// The digest of each event's id, and its JSON.
    events: Vec<(String, String)>,
    pub(crate) cursor: Option<Cursor>,
    pub(crate) gap: bool,
}

impl Arrivals {
    pub(crate) fn push(&mut self, event: &Occurrence) {
        let stored = json!({
            "eventId": event.event_id,
            "name": event.name,
            "timestamp": event.timestamp,
            "data": event.data,
        });
        self.events
            .push((digest(&event.event_id), stored.to_string()));
    }

    pub(crate) fn event_count(&self) -> u64 {
        self.events.len() as u64
    }
}

/// Stores the events and their keys. Returns how many were new.
pub(super) fn accept(
    tx: &Tx<'_>,
    now: Millis,
    agreement: &Agreement,
    arrivals: &Arrivals,
) -> Result<u64> {
    let Agreement { name, terms, .. } = agreement;
    let (before, key_clock): (u64, u64) = tx.query_one(
        "SELECT accepted, key_clock FROM host_triggers WHERE name = ?1",
        params![name],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    let mut position = before;
    for (id_digest, event) in &arrivals.events {
        // An edited trigger may meet a known id again, on an event that is not the same.
        let key = digest(&json!([terms.server, terms.event, id_digest]).to_string());
        let new_keys = tx.execute(
            "INSERT INTO host_keys (trigger_name, event_key, seen_at)
                     VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            params![name, key, key_clock],
        )?;
        if new_keys == 0 {
            continue;
        }
        position += 1;
        tx.execute(
            "INSERT INTO host_runs
                         (id, trigger_name, position, event_id_digest, state, accepted_at, event)
                     VALUES (?1, ?2, ?3, ?4, 'waiting', ?5, ?6)",
            params![new_run_id(), name, position, id_digest, now, event],
        )?;
    }
    let sql = "UPDATE host_triggers SET accepted = ?2 WHERE name = ?1";
    tx.execute(sql, params![name, position])?;
    Ok(position - before)
}

impl Journal {
    /// How many of a trigger's events have no result yet.
    pub(crate) async fn unfinished(&self, trigger: &str) -> Result<u64> {
        let trigger = trigger.to_owned();
        let sql = "SELECT accepted - finished FROM host_triggers WHERE name = ?1";
        self.store
            .read(move |tx| tx.query_one(sql, params![trigger], |row| row.get(0)))
            .await
    }

    /// Every trigger, past or present, that has events with no result yet, and how many.
    pub(crate) async fn backlogs(&self) -> Result<Vec<(String, u64)>> {
        self.counts("SELECT name, accepted - finished FROM host_triggers WHERE accepted > finished")
            .await
    }

    pub(super) async fn counts(&self, sql: &'static str) -> Result<Vec<(String, u64)>> {
        self.store
            .read(|tx| tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?))))
            .await
    }
}
