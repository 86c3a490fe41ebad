//! Taking events in.

use std::sync::Arc;

use rouse_protocol::{Cursor, Occurrence};
use rouse_store::{Result, params};
use serde_json::json;

use super::{Agreement, Journal};
use crate::ids::{digest, new_run_id};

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

impl Journal {
    /// Stores the events, their keys and the cursor at once. Returns how many events were new.
    pub(crate) async fn accept(
        &self,
        agreement: &Arc<Agreement>,
        arrivals: Arrivals,
    ) -> Result<u64> {
        let agreement = Arc::clone(agreement);
        self.write(move |tx, now| {
            let Agreement { name, terms, .. } = &*agreement;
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
            tx.execute(
                "UPDATE host_triggers SET accepted = ?2, last_gap_at = COALESCE(?3, last_gap_at)
                 WHERE name = ?1",
                params![name, position, arrivals.gap.then_some(now)],
            )?;
            // Cursors cannot be compared, and any that a server sent is safe: the last one wins.
            if let Some(cursor) = arrivals.cursor {
                tx.execute(
                    "UPDATE host_subscriptions SET cursor = ?3
                     WHERE trigger_name = ?1 AND history = ?2",
                    params![name, agreement.history, json!(cursor).to_string()],
                )?;
            }
            Ok(position - before)
        })
        .await
    }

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
