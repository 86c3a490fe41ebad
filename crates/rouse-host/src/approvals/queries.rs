//! The queries that create, settle and read requests, inside the caller's transaction.

use rouse_protocol::Cursor;
use rouse_store::{Result, Row, Tx, params};
use serde_json::json;
use std::collections::BTreeMap;

use super::{Answer, ApprovalRequest, ApprovalState, DecideError, Proposal};
use crate::{
    clock::{Millis, millis, timestamp},
    limits::Limits,
    requests::new_request_id,
    trigger_edits,
    triggers::{Origin, State, cursors, registry},
};

/// How many settled requests are kept, so that an agent can look up the outcome of its own.
const SETTLED_KEPT: u32 = 100;

const REQUESTS: &str =
    "SELECT id, state, reason, asked_at, lapses_at, proposal, decided_by FROM approval_requests";

/// The outcome of [`ask`].
pub enum Asked {
    New(ApprovalRequest),
    /// A request for this trigger was already pending.
    Again(ApprovalRequest),
    TooMany,
}

/// Records a request, which replaces any pending request for the same trigger.
pub fn ask(tx: &Tx<'_>, now: Millis, proposal: Proposal, limits: &Limits) -> Result<Asked> {
    expire_and_prune(tx, now)?;
    let sql = format!("{REQUESTS} WHERE state = 'pending' AND trigger_name = ?1");
    let earlier = tx.query_opt(&sql, params![proposal.trigger], |row| request(row, now))?;
    let sql = "SELECT COUNT(*) FROM approval_requests WHERE state = 'pending'";
    let waiting: u64 = tx.query_one(sql, &[], |row| row.get(0))?;
    let asked = match earlier {
        Some(same) if same.proposal.is_same_as(&proposal) => return Ok(Asked::Again(same)),
        Some(_) => Asked::Again,
        None if waiting >= limits.pending_approvals => return Ok(Asked::TooMany),
        None => Asked::New,
    };
    withdraw(tx, now, &proposal.trigger, "an agent asked for other terms")?;

    let id = new_request_id();
    let lapses_at = now.saturating_add(millis(limits.approval_timeout));
    let stored = json!(proposal).to_string();
    tx.execute(
        "INSERT INTO approval_requests
             (id, position, trigger_name, proposal, asked_at, lapses_at, state)
         VALUES (?1, 1 + COALESCE((SELECT MAX(position) FROM approval_requests), 0),
                 ?2, ?3, ?4, ?5, 'pending')",
        params![id, proposal.trigger, stored, now, lapses_at],
    )?;
    // The configuration may have changed since the proposal was made, so `rouse up` checks it.
    tx.announce_change()?;
    Ok(asked(ApprovalRequest {
        id,
        state: ApprovalState::Pending,
        reason: None,
        decided_by: None,
        not_started: None,
        asked_at: timestamp(now),
        lapses_at: timestamp(lapses_at),
        proposal,
    }))
}

/// Withdraws all pending requests. Those in a backup, for example, may have been answered since.
pub fn withdraw_requests(tx: &Tx<'_>, reason: &str) -> Result<()> {
    let sql =
        "UPDATE approval_requests SET state = 'withdrawn', reason = ?1 WHERE state = 'pending'";
    tx.execute(sql, params![json!(reason).to_string()])
        .map(drop)
}

/// Withdraws the pending request for `trigger`, and returns whether there was one.
pub fn withdraw(tx: &Tx<'_>, now: Millis, trigger: &str, reason: &str) -> Result<bool> {
    let sql = "UPDATE approval_requests SET state = 'withdrawn', reason = ?3
               WHERE state = 'pending' AND trigger_name = ?1 AND lapses_at > ?2";
    let was_pending = tx.execute(sql, params![trigger, now, json!(reason).to_string()])? > 0;
    if was_pending {
        tx.announce_change()?;
    }
    Ok(was_pending)
}

/// Settles a pending request. It fails if its approval cannot be applied. A trigger on `local` gets
/// every event after `start`.
pub fn decide(
    tx: &Tx<'_>,
    now: Millis,
    id: &str,
    answer: Answer,
    start: Option<Cursor>,
    by: Option<String>,
) -> Result<Result<ApprovalRequest, DecideError>> {
    expire_and_prune(tx, now)?;
    let mut request = match get(tx, now, id)? {
        Some(request) if request.state == ApprovalState::Pending => request,
        Some(settled) => return Ok(Err(DecideError::Settled(settled.into()))),
        None => return Ok(Err(DecideError::Unknown(id.into()))),
    };
    (request.state, request.reason) = match answer {
        Answer::Yes => match apply_proposal(tx, &request.proposal, start)? {
            Ok(()) => (ApprovalState::Approved, None),
            Err(reason) => (ApprovalState::Failed, Some(reason)),
        },
        Answer::No(reason) => (ApprovalState::Denied, reason),
        Answer::Failed(reason) => (ApprovalState::Failed, Some(reason)),
    };
    let sql = "UPDATE approval_requests SET state = ?2, reason = ?3, decided_by = ?4 WHERE id = ?1";
    request.decided_by = by;
    let [reason, by] = [&request.reason, &request.decided_by].map(|it| json!(it).to_string());
    tx.execute(sql, params![id, request.state.as_str(), reason, by])?;
    tx.announce_change()?;
    Ok(Ok(request))
}

/// The owner approved the change that was shown, so the trigger must not have changed since.
fn apply_proposal(
    tx: &Tx<'_>,
    proposal: &Proposal,
    start: Option<Cursor>,
) -> Result<Result<(), String>> {
    let Proposal { trigger, terms, .. } = proposal;
    let current = registry::get(tx, trigger)?.map(|now| (now.origin, now.state, now.terms));
    let shown = (proposal.replaces.clone()).map(|terms| (Origin::Request, State::On, terms));
    if current != shown {
        let reason = format!("the trigger {trigger} was changed, stopped or removed meanwhile");
        return Ok(Err(reason));
    }
    let put = trigger_edits::put(tx, trigger, terms, Origin::Request, start)?;
    Ok(put.map_err(|refusal| refusal.to_string()))
}

pub fn get(tx: &Tx<'_>, now: Millis, id: &str) -> Result<Option<ApprovalRequest>> {
    let sql = format!("{REQUESTS} WHERE id = ?1");
    let found = tx.query_opt(&sql, params![id], |row| request(row, now))?;
    found.map(|request| with_start(tx, request)).transpose()
}

/// Every request that is still on record, oldest first.
pub fn all(tx: &Tx<'_>, now: Millis) -> Result<Vec<ApprovalRequest>> {
    let sql = format!("{REQUESTS} ORDER BY position");
    let all = tx.query(&sql, &[], |row| request(row, now))?;
    all.into_iter().map(|it| with_start(tx, it)).collect()
}

/// The pending requests, oldest first.
pub fn pending(tx: &Tx<'_>, now: Millis) -> Result<Vec<ApprovalRequest>> {
    let sql = format!("{REQUESTS} WHERE state = 'pending' AND lapses_at > ?1 ORDER BY position");
    tx.query(&sql, params![now], |row| request(row, now))
}

/// The hash of the owning token, for each trigger whose name was not derived from that hash.
pub fn trigger_owners(tx: &Tx<'_>) -> Result<BTreeMap<String, String>> {
    let sql = "SELECT trigger_name, token_hash FROM agent_trigger_owners";
    let owners = tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(owners.into_iter().collect())
}

fn with_start(tx: &Tx<'_>, mut request: ApprovalRequest) -> Result<ApprovalRequest> {
    if request.state == ApprovalState::Approved {
        request.not_started = cursors::why_not_started(tx, &request.proposal.trigger)?;
    }
    Ok(request)
}

/// Records expiries, so that setting the clock back does not undo them, and deletes old requests.
fn expire_and_prune(tx: &Tx<'_>, now: Millis) -> Result<()> {
    tx.execute(
        "UPDATE approval_requests SET state = 'lapsed' WHERE state = 'pending' AND lapses_at <= ?1",
        params![now],
    )?;
    tx.execute(
        "DELETE FROM approval_requests WHERE state <> 'pending' AND id NOT IN (
             SELECT id FROM approval_requests WHERE state <> 'pending'
             ORDER BY position DESC LIMIT ?1
         )",
        params![SETTLED_KEPT],
    )?;
    Ok(())
}

fn request(row: &Row<'_>, now: Millis) -> Result<ApprovalRequest> {
    let lapses_at = row.get(4)?;
    Ok(ApprovalRequest {
        id: row.get(0)?,
        state: match row.get(1)? {
            ApprovalState::Pending if now >= lapses_at => ApprovalState::Lapsed,
            state => state,
        },
        reason: row.json(2)?,
        decided_by: row.json(6)?,
        not_started: None,
        asked_at: timestamp(row.get(3)?),
        lapses_at: timestamp(lapses_at),
        proposal: row.json(5)?,
    })
}
