//! Which triggers there are, and whether each is on.
//!
//! Any process may call these functions, inside a transaction of its own. Each change is announced,
//! and a running [`Host`](crate::Host) follows it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rouse_protocol::Cursor;
use rouse_store::{Error, Result, Row, Tx, now_millis, params};
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::IntoStaticStr;

use super::{Agreement, EDIT_GRACE, Trigger, cursors};
use crate::{
    clock::{Millis, millis, timestamp},
    db::{future_time, optional_time, stored_as_word},
};

/// The reason for a pause that needs no explaining.
pub const BY_OWNER: &str = "paused by its owner";

/// A trigger as the store knows it. It holds no secret.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub name: String,
    pub origin: Origin,
    pub state: State,
    /// Why it is not on.
    pub reason: Option<String>,
    /// When it came into its state.
    pub since: Timestamp,
    /// Why no events come for now, although it is on.
    pub fault: Option<String>,
    /// The delivery mode with which it last connected.
    pub connected_by: Option<String>,
    pub caught_up_at: Option<Timestamp>,
    pub last_gap_at: Option<Timestamp>,
    /// How many events it has accepted.
    pub accepted: u64,
    /// How many of those events are unfinished.
    pub waiting: u64,
    /// When its next run is due, if its events wait for a batch, a limit or another attempt.
    pub next_run_at: Option<Timestamp>,
    pub terms: Trigger,
    /// Rises whenever the terms or the state change.
    #[serde(skip)]
    pub revision: u64,
    /// The stored id. It cannot be recomputed, since a later version may add defaults to the terms.
    #[serde(skip)]
    pub(super) agreement_id: String,
}

/// How the owner agreed to a trigger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Configuration,
    /// `rouse trigger add`.
    Command,
    /// An agent asked, and the owner approved.
    Request,
}
stored_as_word!(Origin);

/// Whether a trigger takes in events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    On,
    /// It takes in no events and starts no runs.
    Paused,
    /// Its server refused it. The events in its inbox still run.
    Ended,
}
stored_as_word!(State);

/// Why a trigger cannot be changed as asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TriggerError {
    #[error("there is no trigger {0:?}; see `rouse trigger list`")]
    Unknown(String),
    #[error("the trigger {0:?} is in the configuration, and only an edit there can change it")]
    Configured(String),
}

const ENTRIES: &str = "SELECT name, origin, state, reason, since, fault, mode, caught_up_at,
                              last_gap_at, accepted, accepted - finished, terms, revision, id, due_at
                       FROM host_triggers JOIN host_agreements ON id = agreement_id";

/// Every trigger, by name. One that cannot be read is left out, so that it stops no other.
pub fn list(tx: &Tx<'_>) -> Result<Vec<Entry>> {
    let sql = format!("{ENTRIES} WHERE removed = 0 ORDER BY name");
    let entries = tx.query(&sql, &[], |row| {
        let trigger: String = row.get(0)?;
        let unreadable = |error: &Error| tracing::warn!(%trigger, "left out: {error}");
        Ok(entry(row).inspect_err(unreadable).ok())
    })?;
    Ok(entries.into_iter().flatten().collect())
}

/// Like [`list`], for a configuration that no host may have seen yet.
pub fn list_with(tx: &Tx<'_>, configured: BTreeMap<String, Trigger>) -> Result<Vec<Entry>> {
    let mut entries = list(tx)?;
    entries.retain(|it| it.origin != Origin::Configuration && !configured.contains_key(&it.name));
    let (origin, since) = (Origin::Configuration, timestamp(now(tx)?));
    for (name, terms) in configured {
        let known = tx.query_opt(&format!("{ENTRIES} WHERE name = ?1"), params![name], entry)?;
        entries.push(match known {
            Some(known) => Entry {
                origin,
                terms,
                ..known
            },
            None => Entry {
                name,
                origin,
                state: State::On,
                reason: None,
                since,
                fault: None,
                connected_by: None,
                caught_up_at: None,
                last_gap_at: None,
                accepted: 0,
                waiting: 0,
                next_run_at: None,
                terms,
                revision: 0,
                agreement_id: String::new(),
            },
        });
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// What runs, or what would at the next start. While Rouse runs, the file may hold an edit that was
/// refused, so only the store counts.
pub fn in_effect(
    tx: &Tx<'_>,
    is_running: bool,
    configured: BTreeMap<String, Trigger>,
) -> Result<Vec<Entry>> {
    match is_running {
        true => list(tx),
        false => list_with(tx, configured),
    }
}

/// The triggers whose present terms the owner set, and no agent asked for.
pub fn set_by_owner(tx: &Tx<'_>) -> Result<Vec<String>> {
    let sql = "SELECT name FROM host_triggers WHERE removed = 0 AND origin <> ?1";
    tx.query(sql, params![Origin::Request.as_str()], |row| row.get(0))
}

/// The name and terms of every agreement that was ever adopted, and that can be read.
pub fn agreements(tx: &Tx<'_>) -> Result<Vec<(String, Trigger)>> {
    let sql = "SELECT trigger_name, terms FROM host_agreements";
    let all = tx.query(sql, &[], |row| Ok(Some(row.get(0)?).zip(row.json(1).ok())))?;
    Ok(all.into_iter().flatten().collect())
}

pub fn get(tx: &Tx<'_>, name: &str) -> Result<Option<Entry>> {
    let sql = format!("{ENTRIES} WHERE removed = 0 AND name = ?1");
    tx.query_opt(&sql, params![name], entry)
}

/// Notes that the configuration has no trigger of this name. If it had one, that stops, but keeps
/// its state, its cursor and its inbox: the file may be half saved.
pub fn unconfigure(tx: &Tx<'_>, name: &str) -> Result<()> {
    let sql = "UPDATE host_triggers SET removed = 1
               WHERE name = ?1 AND origin = 'configuration' AND removed = 0";
    if tx.execute(sql, params![name])? > 0 {
        release_subscriptions(tx, name, now(tx)? + millis(EDIT_GRACE))?;
        revise(tx, name)?;
    }
    Ok(())
}

/// Stops a trigger until the owner resumes it. Runs in progress go on.
pub fn pause(tx: &Tx<'_>, name: &str, reason: &str) -> Result<Result<(), TriggerError>> {
    set_state(tx, name, State::Paused, Some(reason))
}

/// Pauses every trigger, and gives how many there are.
pub fn pause_all(tx: &Tx<'_>, reason: &str) -> Result<usize> {
    let sql = "SELECT name FROM host_triggers WHERE removed = 0";
    let names: Vec<String> = tx.query(sql, &[], |row| row.get(0))?;
    for name in &names {
        let _ = pause(tx, name, reason)?;
    }
    Ok(names.len())
}

/// Turns a paused or ended trigger back on, from its cursor. Only the owner may call for this.
pub fn resume(tx: &Tx<'_>, name: &str) -> Result<Result<(), TriggerError>> {
    set_state(tx, name, State::On, None)
}

pub(super) fn set_state(
    tx: &Tx<'_>,
    name: &str,
    state: State,
    reason: Option<&str>,
) -> Result<Result<(), TriggerError>> {
    if status(tx, name)?.is_none_or(|old| old.removed) {
        return Ok(Err(TriggerError::Unknown(name.into())));
    }
    let (now, reason) = (now(tx)?, reason.map(|text| json!(text).to_string()));
    let sql = "UPDATE host_triggers SET state = ?2, reason = ?3, since = ?4
               WHERE name = ?1 AND state <> ?2";
    if tx.execute(sql, params![name, state.as_str(), reason, now])? > 0 {
        revise(tx, name)?;
        if state != State::On {
            release_subscriptions(tx, name, now)?;
        }
    }
    Ok(Ok(()))
}

/// Makes `agreement` the trigger's current one, and creates the trigger if it is new.
pub(crate) fn adopt(
    tx: &Tx<'_>,
    now: Millis,
    agreement: &Agreement,
    origin: Origin,
    start: Option<Cursor>,
) -> Result<()> {
    let Agreement {
        id, name, terms, ..
    } = agreement;
    let old = status(tx, name)?;
    let is_same =
        |old: &TriggerStatus| !old.removed && old.agreement_id == *id && old.origin == origin;
    if old.as_ref().is_some_and(is_same) {
        return Ok(());
    }
    tx.execute(
        "INSERT INTO host_agreements (id, trigger_name, terms, created_at)
         VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
        params![id, name, json!(terms).to_string(), now],
    )?;
    tx.execute(
        "INSERT INTO host_triggers (name, agreement_id, origin, since) VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (name) DO UPDATE SET agreement_id = ?2, origin = ?3, removed = 0",
        params![name, id, origin.as_str(), now],
    )?;
    let old_id = old.as_ref().map(|old| old.agreement_id.as_str());
    cursors::take_over(tx, old_id, agreement, start)?;
    revise(tx, name)
}

/// Marks a trigger as removed, and forgets its state, its cursors and the ids that it has seen.
pub(crate) fn erase(tx: &Tx<'_>, now: Millis, name: &str) -> Result<()> {
    tx.execute(
        "UPDATE host_triggers
         SET removed = 1, origin = 'command', state = 'on', reason = NULL, since = ?2, mode = NULL,
             caught_up_at = NULL, last_gap_at = NULL, gap_told_at = NULL
         WHERE name = ?1",
        params![name, now],
    )?;
    for sql in [
        "DELETE FROM host_subscriptions WHERE trigger_name = ?1",
        "DELETE FROM host_keys WHERE trigger_name = ?1",
    ] {
        tx.execute(sql, params![name])?;
    }
    release_subscriptions(tx, name, now)?;
    revise(tx, name)
}

/// Raises the trigger's revision, so that new tasks replace those that serve it.
pub(super) fn revise(tx: &Tx<'_>, name: &str) -> Result<()> {
    let sql = "UPDATE host_triggers SET revision = revision + 1, fault = NULL, fault_told = 0,
                                        due_at = NULL
               WHERE name = ?1";
    tx.execute(sql, params![name])?;
    tx.announce_change()
}

/// Schedules the end of the trigger's webhook subscriptions for `time`, unless it is due sooner.
pub(super) fn release_subscriptions(tx: &Tx<'_>, name: &str, time: Millis) -> Result<()> {
    let sql = "UPDATE host_remote_subscriptions SET release_at = ?2
               WHERE trigger_name = ?1 AND (release_at IS NULL OR release_at > ?2)";
    tx.execute(sql, params![name, time]).map(drop)
}

/// A trigger's row, even if the trigger has been removed or its terms cannot be read.
pub(crate) struct TriggerStatus {
    pub(crate) agreement_id: String,
    pub(crate) origin: Origin,
    pub(crate) state: State,
    pub(crate) removed: bool,
}

pub(crate) fn status(tx: &Tx<'_>, name: &str) -> Result<Option<TriggerStatus>> {
    let sql = "SELECT agreement_id, origin, state, removed FROM host_triggers WHERE name = ?1";
    tx.query_opt(sql, params![name], |row| {
        Ok(TriggerStatus {
            agreement_id: row.get(0)?,
            origin: row.get(1)?,
            state: row.get(2)?,
            removed: row.get(3)?,
        })
    })
}

/// Whether the trigger may start runs under `agreement`.
pub(crate) fn may_start(tx: &Tx<'_>, agreement: &Agreement) -> Result<bool> {
    Ok(status(tx, &agreement.name)?.is_some_and(|it| {
        !it.removed && it.state != State::Paused && it.agreement_id == agreement.id
    }))
}

/// The current time: the later of the wall clock and the latest time that the host has stored.
pub(crate) fn now(tx: &Tx<'_>) -> Result<Millis> {
    let latest: Millis = tx.query_one("SELECT latest FROM host_clock", &[], |row| row.get(0))?;
    Ok(latest.max(now_millis()))
}

fn entry(row: &Row<'_>) -> Result<Entry> {
    Ok(Entry {
        name: row.get(0)?,
        origin: row.get(1)?,
        state: row.get(2)?,
        reason: row.json(3)?,
        since: timestamp(row.get(4)?),
        fault: row.json(5)?,
        connected_by: row.get(6)?,
        caught_up_at: optional_time(row, 7)?,
        last_gap_at: optional_time(row, 8)?,
        accepted: row.get(9)?,
        waiting: row.get(10)?,
        next_run_at: future_time(row, 14)?,
        terms: row.json(11)?,
        revision: row.get(12)?,
        agreement_id: row.get(13)?,
    })
}
