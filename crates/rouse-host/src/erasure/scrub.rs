//! Stops the work on erased events, and empties every column that may hold their content.

use rouse_notices::{Notice, notify};
use rouse_store::{Result, Tx, params};
use serde_json::{Value, json};

use super::{
    notices,
    reach::{EventKey, Reach, unerased_events},
};
use crate::{
    cases::{self, calls},
    clock::{Millis, timestamp},
    inbox::{cancel_run, count_finished},
    outbox::DeliveryChoice,
    triggers::registry,
};

const ERASED: &str = "it was erased";
const HELD: &str = "some of its events were erased, and a retry runs the others";

/// Each takes a run's id.
const OF_RUN: &[&str] = &[
    "UPDATE host_runs SET prompt = NULL, result = NULL WHERE id = ?1",
    "UPDATE host_attempts SET error = NULL, refused_hosts = '[]' WHERE run_id = ?1",
    "UPDATE host_tool_calls SET arguments = '{}', error = NULL WHERE run_id = ?1",
    "UPDATE host_delivery_outcomes SET error = NULL WHERE run_id = ?1",
    "DELETE FROM host_changes WHERE run_id = ?1",
];

/// Each takes the id of a closed case.
const OF_CASE: &[&str] = &[
    "DELETE FROM host_checkouts WHERE case_id = ?1",
    "UPDATE chat_requests SET shown = '\"\"'
     WHERE request_id IN (SELECT id FROM host_call_requests WHERE case_id = ?1)",
];

/// It changes nothing more when it is repeated.
pub(super) fn all(tx: &Tx<'_>, reach: &Reach) -> Result<()> {
    let now = registry::now(tx)?;
    (reach.cases.iter()).try_for_each(|id| case(tx, now, id))?;
    (reach.events.iter()).try_for_each(|key| event(tx, now, key))?;
    let sql = "SELECT 1 FROM host_deliveries WHERE run_id = ?1 LIMIT 1";
    let mut runs = Vec::new();
    for id in &reach.runs {
        runs.push((id, tx.query_opt(sql, params![id], |_| Ok(()))?.is_some()));
    }
    for id in reach.deliveries(tx)? {
        let (id, destination) = (Some(id), None);
        DeliveryChoice { id, destination }.discard(tx)?;
    }
    notices::scrub(tx, reach)?;
    (runs.into_iter()).try_for_each(|(id, lost_result)| run(tx, now, id, lost_result))?;
    tx.announce_change()
}

/// What is left in an event's place.
fn placeholder(now: Millis) -> String {
    json!({ "eventId": "erased", "name": "erased", "timestamp": timestamp(now), "data": {} })
        .to_string()
}

fn case(tx: &Tx<'_>, now: Millis, id: &str) -> Result<()> {
    let _closed_already = cases::close(tx, id, ERASED)?;
    tx.execute(
        "UPDATE host_cases SET case_key = '\"erased\"', subject = ?2, reason = ?3 WHERE id = ?1",
        params![id, placeholder(now), json!(ERASED).to_string()],
    )?;
    // A call that is being made finds its request told, and so stores no outcome.
    let sql = "SELECT id, exact_call FROM host_call_requests WHERE case_id = ?1";
    let requests: Vec<(String, Value)> =
        tx.query(sql, params![id], |row| Ok((row.get(0)?, row.json(1)?)))?;
    for (request, mut call) in requests {
        call["arguments"] = json!({});
        tx.execute(
            "UPDATE host_call_requests
             SET exact_call = ?2, stage = 'told', outcome = NULL, reason = NULL WHERE id = ?1",
            params![request, call.to_string()],
        )?;
    }
    (OF_CASE.iter()).try_for_each(|sql| tx.execute(sql, params![id]).map(drop))
}

fn event(tx: &Tx<'_>, now: Millis, (trigger, position): &EventKey) -> Result<()> {
    let fate: Option<String> = tx.query_opt(
        "UPDATE host_events SET event = ?3, event_id = '\"erased\"', event_id_digest = '', reason = ?4
         WHERE trigger_name = ?1 AND position = ?2 RETURNING fate",
        params![trigger, position, placeholder(now), json!(ERASED).to_string()],
        |row| row.get(0),
    )?;
    match fate.as_deref() {
        Some("waiting") => count_finished(tx, trigger, 1)?,
        Some("undecided") => {}
        _ => return Ok(()),
    }
    let sql = "UPDATE host_events SET fate = 'cancelled', settled_at = ?3
               WHERE trigger_name = ?1 AND position = ?2";
    tx.execute(sql, params![trigger, position, now]).map(drop)
}

/// A run that has other events too keeps those. If it is unfinished, or its result had yet to
/// arrive somewhere, it waits for the owner, since it may have acted on them already.
fn run(tx: &Tx<'_>, now: Millis, id: &str, lost_result: bool) -> Result<()> {
    let sql = "SELECT trigger_name, events, state IN ('waiting', 'running', 'held'),
                      state = 'succeeded' AND case_id IS NULL
               FROM host_runs WHERE id = ?1";
    let found: Option<(String, i64, bool, bool)> = tx.query_opt(sql, params![id], |row| {
        Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?))
    })?;
    let Some((trigger, events, is_unfinished, could_run_again)) = found else {
        return Ok(());
    };
    let staying = unerased_events(tx, id)?.into_iter();
    let latest = staying.map(|(_, position)| position).max();
    let is_shared = latest.is_some();
    let sql = "UPDATE host_events SET fate = 'cancelled'
               WHERE run_id = ?1 AND fate = 'run' AND event_id_digest = ''";
    let left = if is_shared {
        tx.execute(sql, params![id])? as i64
    } else {
        0
    };
    let sql = "UPDATE host_runs SET events = events - ?2, position = COALESCE(?3, position)
               WHERE id = ?1";
    tx.execute(sql, params![id, left, latest])?;
    let is_reopened = lost_result
        && could_run_again
        && registry::status(tx, &trigger)?.is_some_and(|it| !it.removed);
    if is_shared && (is_unfinished || is_reopened) {
        count_finished(tx, &trigger, if is_reopened { left - events } else { left })?;
        let sql =
            "UPDATE host_runs SET state = 'held', reason = ?2, finished_at = NULL WHERE id = ?1";
        tx.execute(sql, params![id, json!(HELD).to_string()])?;
        if left > 0 {
            notify_held(tx, &trigger)?;
        }
    } else {
        if is_unfinished {
            calls::withdraw_of_run(tx, now, id, ERASED)?;
            cancel_run(tx, now, id, ERASED)?;
        }
        let sql = "UPDATE host_runs SET reason = ?2, batch_key = NULL WHERE id = ?1";
        tx.execute(sql, params![id, json!(ERASED).to_string()])?;
    }
    (OF_RUN.iter()).try_for_each(|sql| tx.execute(sql, params![id]).map(drop))
}

/// It does not name the run, since the erasure's next pass drops the notices that do.
fn notify_held(tx: &Tx<'_>, trigger: &str) -> Result<()> {
    let text = format!(
        "A run of {trigger:?} waits for you: {HELD}. See `rouse run list --state held`, and then \
         use `rouse run retry` or `rouse run cancel`."
    );
    let entry = registry::get(tx, trigger).ok().flatten();
    let audience = entry.map(|it| it.terms.audience()).unwrap_or_default();
    notify(tx, &Notice::new("run_held", text).about(trigger, audience))
}
