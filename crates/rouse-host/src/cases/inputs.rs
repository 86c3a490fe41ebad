//! What is sent to a known case: the owner's replies, verdicts, and events that follow its work.

use rouse_protocol::Occurrence;
use rouse_store::{Result, Tx, params};
use serde_json::{Value, json};

use super::{CaseError, require_open, turn};
use crate::{
    clock::{Millis, timestamp},
    inbox::{self, count_finished, events_of_run, stored_form},
    run_totals,
    triggers::registry,
};

/// In bytes.
pub(super) const LONGEST_REPLY: usize = 100_000;
pub(super) const MOST_WAITING: u64 = 1000;

const REPLY: &str = "rouse.case.reply";
const VERDICT: &str = "rouse.call.verdict";

/// Who an event in an inbox is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Outside,
    /// A reply, whose words are in `data.text`.
    Owner,
    /// A verdict on a call.
    Rouse,
}

impl Sender {
    /// Reads the key `from`. No event from outside has it, whatever its name and data, since
    /// `stored_form` copies only four other keys.
    pub fn of(event: &Value) -> Self {
        match event["from"].as_str() {
            Some("owner") => Self::Owner,
            Some("rouse") => Self::Rouse,
            _ => Self::Outside,
        }
    }
}

/// Gives a case the owner's words. Returns false if a reply with this `message_id` has come before.
pub fn reply(
    tx: &Tx<'_>,
    id: &str,
    text: &str,
    message_id: Option<&str>,
) -> Result<Result<bool, CaseError>> {
    let (now, text) = (registry::now(tx)?, rouse_connect::redact(text.trim()));
    if text.is_empty() || text.len() > LONGEST_REPLY {
        return Ok(Err(CaseError::ReplyLength));
    }
    let own_id = format!("reply_{}", rouse_ids::random_hex::<12>());
    let event = json!({
        "eventId": message_id.unwrap_or(&own_id),
        "name": REPLY,
        "timestamp": timestamp(now),
        "from": "owner",
        "data": { "text": text },
    });
    let sent = send(tx, now, id, &event)?;
    if sent.is_ok() {
        // The owner may have more to say after the answer.
        let sql = "UPDATE host_cases SET is_temporary = 0 WHERE id = ?1";
        tx.execute(sql, params![id])?;
    }
    Ok(sent)
}

/// Gives a case an event from outside, which passes by the trigger's `where` and `from`. Returns
/// false if it has come before.
pub fn wake(tx: &Tx<'_>, id: &str, event: &Occurrence) -> Result<Result<bool, CaseError>> {
    send(tx, registry::now(tx)?, id, &stored_form(event))
}

/// Records that an event about a case gets no run, and why. Returns false if it has come before.
pub fn ignore(
    tx: &Tx<'_>,
    id: &str,
    event: &Occurrence,
    reason: &str,
) -> Result<Result<bool, CaseError>> {
    let (now, trigger) = match require_open(tx, id)? {
        Ok(trigger) => (registry::now(tx)?, trigger),
        Err(refusal) => return Ok(Err(refusal)),
    };
    let Some(position) = inbox::add(tx, now, &trigger, Some(id), &stored_form(event))? else {
        return Ok(Ok(false));
    };
    tx.execute(
        "UPDATE host_events SET fate = 'filtered', reason = ?3, settled_at = ?4
         WHERE trigger_name = ?1 AND position = ?2",
        params![trigger, position, json!(reason).to_string(), now],
    )?;
    count_finished(tx, &trigger, 1).map(|()| Ok(true))
}

/// Tells a case what became of one of its calls.
pub(super) fn send_verdict(
    tx: &Tx<'_>,
    now: Millis,
    id: &str,
    request_id: &str,
    data: &Value,
) -> Result<()> {
    let event = json!({
        "eventId": request_id,
        "name": VERDICT,
        "timestamp": timestamp(now),
        "from": "rouse",
        "data": data,
    });
    match require_open(tx, id)? {
        Ok(trigger) => inbox::add(tx, now, &trigger, Some(id), &event).map(drop),
        Err(_closed) => Ok(()),
    }
}

fn send(tx: &Tx<'_>, now: Millis, id: &str, event: &Value) -> Result<Result<bool, CaseError>> {
    let trigger = match require_open(tx, id)? {
        Ok(trigger) => trigger,
        Err(refusal) => return Ok(Err(refusal)),
    };
    if !has_agent(tx, &trigger)? {
        return Ok(Err(CaseError::NoAgent(trigger)));
    }
    let sql = "SELECT COUNT(*) FROM host_events WHERE case_id = ?1 AND fate = 'waiting'";
    if tx.query_one(sql, params![id], |row| row.get::<u64>(0))? >= MOST_WAITING {
        return Ok(Err(CaseError::Full));
    }
    let is_new = inbox::add(tx, now, &trigger, Some(id), event)?.is_some();
    turn::note_activity(tx, now, id)?;
    Ok(Ok(is_new))
}

fn has_agent(tx: &Tx<'_>, trigger: &str) -> Result<bool> {
    Ok(registry::get(tx, trigger)?.is_some_and(|entry| entry.terms.has_agent()))
}

/// The open case in which the owner can reply to a run's result. If the run had none, or had one
/// only for its calls, this opens one, which goes on from Rouse's record.
pub fn of_run(tx: &Tx<'_>, run_id: &str) -> Result<Result<String, CaseError>> {
    let sql = "SELECT host_runs.trigger_name, case_id, is_temporary
               FROM host_runs LEFT JOIN host_cases ON host_cases.id = case_id
               WHERE host_runs.id = ?1";
    let found: Option<(String, Option<String>, Option<bool>)> =
        tx.query_opt(sql, params![run_id], |row| {
            Ok((row.get(0)?, row.get(1)?, row.get(2)?))
        })?;
    let Some((trigger, earlier, is_temporary)) = found else {
        return Ok(Err(CaseError::Unknown(run_id.into())));
    };
    let mut latest = events_of_run(tx, run_id)?.pop().map(|it| it.event);
    if let Some(id) = &earlier {
        match require_open(tx, id)? {
            Err(_) if is_temporary == Some(true) => latest = super::subject(tx, id)?,
            open => return Ok(open.map(|_| id.clone())),
        }
    }
    if !has_agent(tx, &trigger)? {
        return Ok(Err(CaseError::NoAgent(trigger)));
    }
    let (id, now) = (turn::new_case_id(), registry::now(tx)?);
    turn::open(
        tx,
        now,
        &id,
        &trigger,
        run_id,
        false,
        &latest.unwrap_or_default(),
    )?;
    run_totals::move_costs(tx, run_id, earlier.as_deref(), &id)?;
    let sql = "UPDATE host_runs SET case_id = ?1 WHERE id = ?2 OR case_id = ?3";
    tx.execute(sql, params![id, run_id, earlier])?;
    Ok(Ok(id))
}
