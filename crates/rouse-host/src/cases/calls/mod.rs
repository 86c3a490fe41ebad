//! Calls that wait for the owner: those to the tools in a trigger's `ask`.
//!
//! A request has a `state`, which is the owner's verdict, and a `stage`, which is how far Rouse has
//! got with it. Each step is one transaction, and a stage never goes back:
//!
//! ```text
//! open ── approved, and claimed ──▶ calling ──▶ settled ──▶ told
//!   └──────────── denied or lapsed ────────────────▲
//! ```
//!
//! The stage is `calling` before the call is made, so a crash can never repeat one. The agent is told
//! through the call itself if its run still waits, and otherwise through the inbox.

mod request;
mod stages;

use rouse_store::{Result, Row, Tx, Value, params};
use serde_json::json;

pub use self::request::CallRequest;
pub(crate) use self::{
    request::{CallOutcome, ExactCall},
    stages::{
        NewRequest, Untold, advance, ask, claim, earlier, exact_call, finish, give_up,
        lapse_outdated, recover, take, untold,
    },
};
use crate::{
    clock::{Millis, timestamp},
    requests::{ApprovalState, Verdict},
    triggers::registry,
};

/// Whether a request's trigger has been removed, or has other terms than when the run asked.
const IS_OUTDATED: &str = "NOT EXISTS (
    SELECT 1 FROM host_triggers WHERE name = trigger_name AND removed = 0
      AND host_triggers.agreement_id = host_call_requests.agreement_id)";

const OUTDATED: &str = "its trigger was changed or removed meanwhile";

fn select(tx: &Tx<'_>, condition: &str, values: &[Value<'_>]) -> Result<Vec<CallRequest>> {
    let sql = format!(
        "SELECT id, state, reason, decided_by, asked_at, lapses_at, trigger_name, case_id, run_id,
                exact_call, outcome, {IS_OUTDATED}
         FROM host_call_requests WHERE {condition} ORDER BY asked_at, call_position"
    );
    let now = registry::now(tx)?;
    tx.query(&sql, values, |row| request(row, now))
}

/// A pending request reads as lapsed as soon as it has, even before `rouse up` records that.
fn request(row: &Row<'_>, now: Millis) -> Result<CallRequest> {
    let (call, result): (ExactCall, Option<CallOutcome>) = (row.json(9)?, row.json(10)?);
    let lapses_at = row.get(5)?;
    let (state, reason) = match row.get(1)? {
        ApprovalState::Pending if row.get(11)? => (ApprovalState::Lapsed, Some(OUTDATED.into())),
        ApprovalState::Pending if now >= lapses_at => (ApprovalState::Lapsed, None),
        state => (state, row.json(2)?),
    };
    Ok(CallRequest {
        id: row.get(0)?,
        state,
        reason,
        decided_by: row.json(3)?,
        asked_at: timestamp(row.get(4)?),
        lapses_at: timestamp(lapses_at),
        trigger: row.get(6)?,
        case_id: row.get(7)?,
        run_id: row.get(8)?,
        tool: format!("{}/{}", call.server, call.tool),
        arguments: call.arguments,
        outcome: result.as_ref().map(CallOutcome::word),
        result,
    })
}

pub fn get(tx: &Tx<'_>, id: &str) -> Result<Option<CallRequest>> {
    Ok(select(tx, "id = ?1", params![id])?.pop())
}

/// The requests that wait for a verdict, oldest first.
pub fn pending(tx: &Tx<'_>) -> Result<Vec<CallRequest>> {
    let mut all = select(tx, "stage <> 'told' AND state = 'pending'", &[])?;
    all.retain(|request| request.state == ApprovalState::Pending);
    Ok(all)
}

/// The latest requests that no longer wait, among the `most` that were made last.
pub fn decided(tx: &Tx<'_>, most: usize) -> Result<Vec<CallRequest>> {
    let latest = "id IN (SELECT id FROM host_call_requests ORDER BY asked_at DESC LIMIT ?1)";
    let mut all = select(tx, latest, params![most])?;
    all.retain(|request| request.state != ApprovalState::Pending);
    Ok(all)
}

pub(super) fn of_run(tx: &Tx<'_>, run_id: &str) -> Result<Vec<CallRequest>> {
    select(tx, "run_id = ?1", params![run_id])
}

/// Stores the owner's verdict, and returns false if the request no longer waits for one. `by` says
/// where it was given. `rouse up` then makes an approved call.
pub fn decide(tx: &Tx<'_>, id: &str, verdict: &Verdict, by: &str) -> Result<bool> {
    if get(tx, id)?.is_none_or(|request| request.state != ApprovalState::Pending) {
        return Ok(false);
    }
    let now = registry::now(tx)?;
    let sql = "UPDATE host_call_requests SET decided_by = ?2 WHERE id = ?1";
    tx.execute(sql, params![id, json!(by).to_string()])?;
    match verdict {
        // Rouse has as long to make the call as the owner had to decide.
        Verdict::Approve => {
            let sql = "UPDATE host_call_requests
                       SET state = 'approved', lapses_at = ?2 + lapses_at - asked_at WHERE id = ?1";
            tx.execute(sql, params![id, now])?;
        }
        Verdict::Deny(reason) => refuse(tx, now, id, ApprovalState::Denied, reason.as_deref())?,
    }
    tx.announce_change().map(|()| true)
}

/// Withdraws every call that has not been made. After a restore, it may have been made since.
pub fn withdraw_all(tx: &Tx<'_>, reason: &str) -> Result<()> {
    withdraw(tx, registry::now(tx)?, "stage <> 'told'", &[], reason)
}

pub(super) fn withdraw_of_case(
    tx: &Tx<'_>,
    now: Millis,
    case_id: &str,
    reason: &str,
) -> Result<()> {
    withdraw(tx, now, "case_id = ?1", params![case_id], reason)
}

pub(crate) fn withdraw_of_run(tx: &Tx<'_>, now: Millis, run_id: &str, reason: &str) -> Result<()> {
    let condition = "stage <> 'told' AND asker = ?1";
    withdraw(tx, now, condition, params![run_id], reason)
}

fn withdraw(
    tx: &Tx<'_>,
    now: Millis,
    condition: &str,
    values: &[Value<'_>],
    reason: &str,
) -> Result<()> {
    for id in open_ids(tx, condition, values)? {
        refuse(tx, now, &id, ApprovalState::Withdrawn, Some(reason))?;
    }
    Ok(())
}

/// The requests for which `condition` holds, among those whose call has not been made.
fn open_ids(tx: &Tx<'_>, condition: &str, values: &[Value<'_>]) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT id FROM host_call_requests WHERE stage <> 'told' AND stage = 'open' AND {condition}"
    );
    tx.query(&sql, values, |row| row.get(0))
}

/// Settles an open request without its call. No agent waits to hear of one that is withdrawn.
fn refuse(
    tx: &Tx<'_>,
    now: Millis,
    id: &str,
    state: ApprovalState,
    reason: Option<&str>,
) -> Result<()> {
    let stage = match state {
        ApprovalState::Withdrawn => "told",
        _ => "settled",
    };
    tx.execute(
        "UPDATE host_call_requests SET state = ?2, stage = ?3, reason = ?4 WHERE id = ?1",
        params![id, state.as_str(), stage, json!(reason).to_string()],
    )?;
    end_in_log(tx, now, id, "refused", Some(&state.describe(reason)))?;
    tx.announce_change()
}

/// Completes the call's entry in the log of its run.
fn end_in_log(tx: &Tx<'_>, now: Millis, id: &str, state: &str, error: Option<&str>) -> Result<()> {
    let sql = "UPDATE host_tool_calls SET state = ?2, error = ?3, finished_at = ?4
               WHERE (run_id, position) IN (
                   SELECT run_id, call_position FROM host_call_requests WHERE id = ?1)";
    let error = json!(error).to_string();
    tx.execute(sql, params![id, state, error, now]).map(drop)
}
