//! A trigger's inbox: the events that it has taken in, until each has its run or is left out.
//!
//! An event is stored together with its de-duplication key and the trigger's cursor.

mod channels;
pub(crate) mod own_results;
mod waiting;
mod writer;

use std::sync::Arc;

use jiff::Timestamp;
use metrics::counter;
use rouse_client::Update;
use rouse_ids::short_hash;
use rouse_protocol::{Cursor, JsonObject, Occurrence};
use rouse_store::{Result, Tx, params};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::{
    channels::{TriggerChannelMap, TriggerChannels},
    waiting::{InboxEvent, cancel_run, events_of_run, make_run},
    writer::InboxWriter,
};
use crate::{
    clock::{Millis, timestamp},
    db::HostStore,
    triggers::{Agreement, TriggerRevision, cursors, note_gap, registry},
};

/// Events and a cursor that arrived together, and are stored in one transaction.
#[derive(Default)]
pub(crate) struct IncomingBatch {
    /// Each event's id, and its JSON.
    events: Vec<(String, String)>,
    pub(crate) cursor: Option<Cursor>,
    pub(crate) gap: bool,
    /// Another replica serves the trigger, and has to be woken.
    pub(crate) is_for_another_replica: bool,
}

/// An event as the gate, agents and destinations see it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StoredForm<'a> {
    event_id: &'a str,
    name: &'a str,
    timestamp: &'a str,
    data: &'a JsonObject,
}

impl<'a> StoredForm<'a> {
    fn of(event: &'a Occurrence) -> Self {
        Self {
            event_id: &event.event_id,
            name: &event.name,
            timestamp: &event.timestamp,
            data: &event.data,
        }
    }
}

pub(crate) fn stored_form(event: &Occurrence) -> Value {
    json!(StoredForm::of(event))
}

/// The JSON of [`stored_form`], made without a copy of the data.
fn stored_text(event: &Occurrence) -> String {
    serde_json::to_string(&StoredForm::of(event)).expect("it has only JSON values")
}

impl IncomingBatch {
    /// Collects the events and gaps in `updates`, but not their cursor.
    pub(crate) fn of(updates: &[Update]) -> Self {
        let mut incoming = Self::default();
        for update in updates {
            match update {
                Update::Event(event) => incoming.push(event),
                Update::Gap => incoming.gap = true,
                _ => {}
            }
        }
        incoming
    }

    pub(crate) fn push(&mut self, event: &Occurrence) {
        let stored = stored_text(event);
        self.events.push((event.event_id.clone(), stored));
    }

    pub(crate) fn event_count(&self) -> u64 {
        self.events.len() as u64
    }
}

/// Stores the events, their keys and the cursor, and notes a gap. Returns how many were new.
/// `agreement` is that of one subscription.
pub(crate) fn accept(
    tx: &Tx<'_>,
    now: Millis,
    agreement: &Agreement,
    incoming: &IncomingBatch,
) -> Result<u64> {
    let Agreement { name, terms, .. } = agreement;
    let mut inbox = Inbox::of(tx, name)?;
    let before = inbox.position;
    for (id, event) in &incoming.events {
        // The key includes the server and type: after an edit, the same id may be a new event.
        inbox.insert(now, [&terms.server, terms.event.first()], id, event, None)?;
    }
    inbox.save()?;
    if incoming.gap {
        note_gap(tx, now, agreement, "missed")?;
    }
    if let Some(cursor) = &incoming.cursor {
        cursors::save(tx, agreement, cursor)?;
    }
    Ok(inbox.position - before)
}

/// Stores an event that came by no subscription. Returns its position, unless it is a repeat.
pub(crate) fn add(
    tx: &Tx<'_>,
    now: Millis,
    trigger: &str,
    case_id: Option<&str>,
    event: &Value,
) -> Result<Option<u64>> {
    let [name, id] = ["name", "eventId"].map(|key| event[key].as_str().unwrap_or_default());
    let (mut inbox, scope) = (Inbox::of(tx, trigger)?, [case_id.unwrap_or_default(), name]);
    let is_new = inbox.insert(now, scope, id, &event.to_string(), case_id)?;
    inbox.save()?;
    tx.announce_change()?;
    Ok(is_new.then_some(inbox.position))
}

/// Stores an event for which the owner wants a run, even if it has come before. Gives its position.
pub(crate) fn add_manual(
    tx: &Tx<'_>,
    now: Millis,
    trigger: &str,
    event: &Occurrence,
) -> Result<u64> {
    let (mut inbox, once) = (Inbox::of(tx, trigger)?, rouse_ids::random_hex::<12>());
    let stored = stored_text(event);
    inbox.insert(now, [&once, &event.name], &event.event_id, &stored, None)?;
    inbox.save()?;
    let sql = "UPDATE host_events SET is_manual = 1 WHERE trigger_name = ?1 AND position = ?2";
    tx.execute(sql, params![trigger, inbox.position])?;
    tx.announce_change().map(|()| inbox.position)
}

/// One trigger's inbox, while a transaction adds to it.
struct Inbox<'a> {
    tx: &'a Tx<'a>,
    trigger: &'a str,
    position: u64,
    key_clock: u64,
}

impl<'a> Inbox<'a> {
    fn of(tx: &'a Tx<'a>, trigger: &'a str) -> Result<Self> {
        let sql = "SELECT accepted, key_clock FROM host_triggers WHERE name = ?1";
        tx.query_one(sql, params![trigger], |row| {
            Ok(Self {
                tx,
                trigger,
                position: row.get(0)?,
                key_clock: row.get(1)?,
            })
        })
    }

    /// Returns false if an event with this id has come before, in the same `scope`.
    fn insert(
        &mut self,
        now: Millis,
        scope: [&str; 2],
        id: &str,
        event: &str,
        case_id: Option<&str>,
    ) -> Result<bool> {
        let (tx, trigger, id_digest) = (self.tx, self.trigger, short_hash(id));
        let key = short_hash(json!([scope[0], scope[1], id_digest]).to_string());
        let new_keys = tx.execute(
            "INSERT INTO host_keys (trigger_name, event_key, seen_at)
             VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            params![trigger, key, self.key_clock],
        )?;
        if new_keys == 0 {
            tx.execute(
                "UPDATE host_events SET repeats = repeats + 1
                 WHERE event_id_digest = ?2 AND trigger_name = ?1",
                params![trigger, id_digest],
            )?;
            return Ok(false);
        }
        self.position += 1;
        let id = json!(id).to_string();
        tx.execute(
            "INSERT INTO host_events (trigger_name, position, event_id, event_id_digest,
                                      accepted_at, fate, event, case_id)
             VALUES (?1, ?2, ?3, ?4, ?5, 'waiting', ?6, ?7)",
            params![trigger, self.position, id, id_digest, now, event, case_id],
        )?;
        Ok(true)
    }

    fn save(&self) -> Result<()> {
        let sql = "UPDATE host_triggers SET accepted = ?2 WHERE name = ?1";
        let saved = self.tx.execute(sql, params![self.trigger, self.position]);
        saved.map(drop)
    }
}

/// Counts `events` as finished, which frees room in the inbox. A negative number puts them back.
pub(crate) fn count_finished(tx: &Tx<'_>, trigger: &str, events: i64) -> Result<()> {
    let sql = "UPDATE host_triggers SET finished = finished + ?2 WHERE name = ?1";
    tx.execute(sql, params![trigger, events]).map(drop)
}

impl HostStore {
    /// Runs [`accept`] in a transaction. `None` if the revision is no longer the current one.
    pub(crate) async fn accept_batch(
        &self,
        revision: &TriggerRevision,
        incoming: IncomingBatch,
    ) -> Result<Option<u64>> {
        let (agreement, events) = (Arc::clone(&revision.agreement), incoming.event_count());
        let write = self.write_under(revision, move |tx, now| {
            if incoming.is_for_another_replica {
                tx.announce_change()?;
            }
            accept(tx, now, &agreement, &incoming)
        });
        Ok(write.await?.inspect(|&new| {
            counter!("rouse_inbox_accepted_total").increment(new);
            count_refused("duplicate", events - new);
        }))
    }

    /// Creates a trigger with these events in its inbox, in a store that no host serves.
    pub(crate) async fn seed(
        &self,
        agreement: &Arc<Agreement>,
        incoming: IncomingBatch,
    ) -> Result<u64> {
        let agreement = Arc::clone(agreement);
        self.write(move |tx, now| {
            registry::adopt(tx, now, &agreement, registry::Origin::Command, None)?;
            accept(tx, now, &agreement, &incoming)
        })
        .await
    }

    pub(crate) async fn unfinished(&self, trigger: &str) -> Result<u64> {
        let trigger = trigger.to_owned();
        let sql = "SELECT accepted - finished FROM host_triggers WHERE name = ?1";
        self.store
            .read(move |tx| tx.query_one(sql, params![trigger], |row| row.get(0)))
            .await
    }

    /// The number of unfinished events of each trigger that has any, even if it was removed.
    pub(crate) async fn backlogs(&self) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT name, accepted - finished FROM host_triggers WHERE accepted > finished";
        self.store
            .read(|tx| tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?))))
            .await
    }
}

/// When the event that has waited longest in `trigger`'s inbox was taken in.
pub fn oldest_waiting(tx: &Tx<'_>, trigger: &str) -> Result<Option<Timestamp>> {
    let sql = "SELECT accepted_at FROM host_events WHERE trigger_name = ?1 AND fate = 'waiting'
               ORDER BY position LIMIT 1";
    tx.query_opt(sql, params![trigger], |row| row.get(0).map(timestamp))
}

/// Counts events that were not stored. The server sends them again, unless they are `duplicate`.
fn count_refused(reason: &'static str, events: u64) {
    counter!("rouse_inbox_refused_total", "reason" => reason).increment(events);
}

#[cfg(test)]
mod tests;
