//! The steps that `rouse up` takes with a request, from the run's call to the agent's being told.

use std::time::Duration;

use rouse_notices::{Notice, notify};
use rouse_protocol::key::canonical_json;
use rouse_store::{Error, Result, Tx, params};
use rouse_text::truncate_bytes;
use serde_json::json;

use super::{
    CallOutcome, CallRequest, ExactCall, IS_OUTDATED, OUTDATED, end_in_log, get, open_ids, refuse,
};
use crate::{
    cases::inputs,
    clock::{Millis, millis},
    db::HostStore,
    inbox::own_results,
    requests::{ApprovalState, new_request_id},
    triggers::{Agreement, registry},
};

/// How many bytes of a tool's error the log of calls keeps.
const LOGGED_ERROR: usize = 1000;

/// The number of the attempt that the run `?2` is in.
const ATTEMPT: &str = "(SELECT MAX(number) FROM host_attempts WHERE host_attempts.run_id = ?2)";

/// Whether the run that asked can no longer take the answer itself.
const ASKER_IS_OVER: &str = "NOT EXISTS (
    SELECT 1 FROM host_runs
    WHERE host_runs.id = asker AND host_runs.state IN ('waiting', 'running'))";

/// A call that a run is about to ask for.
pub(crate) struct NewRequest<'a> {
    pub(crate) agreement: &'a Agreement,
    pub(crate) case_id: &'a str,
    pub(crate) run_id: &'a str,
    pub(crate) call: &'a ExactCall,
}

impl NewRequest<'_> {
    fn digest(&self) -> String {
        rouse_ids::short_hash(canonical_json(&json!(self.call)))
    }
}

/// The request that already stands for this call, which from now on is this run's.
///
/// That is one whose end the agent has not heard, or one that an earlier attempt at the run had
/// approved. So a run that starts again after a crash does not ask for its call a second time.
pub(crate) fn earlier(tx: &Tx<'_>, new: &NewRequest<'_>) -> Result<Option<String>> {
    let sql = format!(
        "SELECT id FROM host_call_requests WHERE case_id = ?1 AND digest = ?3
           AND (stage <> 'told' OR (state = 'approved' AND asker = ?2 AND attempt < {ATTEMPT}))
         ORDER BY asked_at LIMIT 1"
    );
    let digest = new.digest();
    let values = params![new.case_id, new.run_id, digest];
    let found: Option<String> = tx.query_opt(&sql, values, |row| row.get(0))?;
    if let Some(id) = &found {
        let sql =
            format!("UPDATE host_call_requests SET asker = ?2, attempt = {ATTEMPT} WHERE id = ?1");
        tx.execute(&sql, params![id, new.run_id])?;
    }
    Ok(found)
}

/// Records a request, and tells the owner. `position` is the call's place in its run's log.
pub(crate) fn ask(
    tx: &Tx<'_>,
    now: Millis,
    new: &NewRequest<'_>,
    position: i64,
    timeout: Duration,
) -> Result<String> {
    let (id, agreement) = (new_request_id(), new.agreement);
    tx.execute(
        &format!(
            "INSERT INTO host_call_requests
                 (id, run_id, asker, attempt, call_position, trigger_name, agreement_id, case_id,
                  digest, exact_call, asked_at, lapses_at, state, stage)
             VALUES (?1, ?2, ?2, {ATTEMPT}, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, 'pending', 'open')"
        ),
        params![
            id,
            new.run_id,
            position,
            agreement.name,
            agreement.id,
            new.case_id,
            new.digest(),
            json!(new.call).to_string(),
            now,
            now.saturating_add(millis(timeout))
        ],
    )?;
    let text = format!(
        "{}\n\nAnswer with `rouse approve {id}`, or in the console.",
        require(tx, &id)?.agreement()
    );
    let notice = Notice {
        case: Some(new.case_id.into()),
        request: Some(id.clone()),
        ..agreement.notice("call", text)
    };
    notify(tx, &notice).map(|()| id)
}

fn require(tx: &Tx<'_>, id: &str) -> Result<CallRequest> {
    get(tx, id)?.ok_or_else(|| Error::corrupt(format_args!("the request {id} is gone")))
}

/// Gives a request that has ended to the run that waits for it, instead of to the inbox.
pub(crate) fn take(tx: &Tx<'_>, id: &str) -> Result<CallRequest> {
    let sql = "UPDATE host_call_requests SET stage = 'told' WHERE id = ?1 AND stage = 'settled'";
    tx.execute(sql, params![id])?;
    require(tx, id)
}

/// A request whose end its agent has not heard.
pub(crate) struct Untold {
    pub(crate) id: String,
    /// Its call is to be made.
    pub(crate) is_due: bool,
    pub(crate) is_calling: bool,
    pub(crate) is_settled: bool,
    /// It is settled, and has to go to the inbox.
    pub(crate) is_for_inbox: bool,
    /// When it lapses, if it still can.
    pub(crate) lapses_at: Option<Millis>,
}

/// A trigger's requests that Rouse has not finished with, oldest first.
pub(crate) fn untold(tx: &Tx<'_>, trigger: &str) -> Result<Vec<Untold>> {
    let sql = format!(
        "SELECT id, stage, state = 'approved', {ASKER_IS_OVER}, lapses_at FROM host_call_requests
         WHERE trigger_name = ?1 AND stage <> 'told' ORDER BY asked_at, call_position"
    );
    tx.query(&sql, params![trigger], |row| {
        let stage: String = row.get(1)?;
        Ok(Untold {
            id: row.get(0)?,
            is_due: stage == "open" && row.get(2)?,
            is_calling: stage == "calling",
            is_settled: stage == "settled",
            is_for_inbox: stage == "settled" && row.get(3)?,
            lapses_at: Some(row.get(4)?).filter(|_| stage == "open"),
        })
    })
}

/// Lets a trigger's overdue requests lapse, and wakes the cases of those that have ended.
pub(crate) fn advance(tx: &Tx<'_>, now: Millis, trigger: &str) -> Result<()> {
    for request in untold(tx, trigger)? {
        if request.lapses_at.is_some_and(|time| time <= now) {
            let reason = match request.is_due {
                true => "its server could not be reached within `limits.ask_timeout`",
                false => "no verdict came within `limits.ask_timeout`",
            };
            refuse(tx, now, &request.id, ApprovalState::Lapsed, Some(reason))?;
        }
    }
    for untold in untold(tx, trigger)?.iter().filter(|it| it.is_for_inbox) {
        let request = take(tx, &untold.id)?;
        inputs::send_verdict(tx, now, &request.case_id, &request.id, &request.verdict())?;
    }
    Ok(())
}

/// Lets the requests lapse whose trigger has changed, so that undoing the change revives none.
pub(crate) async fn lapse_outdated(db: &HostStore) -> Result<()> {
    // Mostly there are none, and a read is far cheaper than a write.
    if (db.store.read(|tx| open_ids(tx, IS_OUTDATED, &[])).await?).is_empty() {
        return Ok(());
    }
    let lapse = db.write(|tx, now| {
        let lapse = |id: &String| refuse(tx, now, id, ApprovalState::Lapsed, Some(OUTDATED));
        open_ids(tx, IS_OUTDATED, &[])?.iter().try_for_each(lapse)
    });
    lapse.await
}

pub(crate) fn exact_call(tx: &Tx<'_>, id: &str) -> Result<ExactCall> {
    let sql = "SELECT exact_call FROM host_call_requests WHERE id = ?1";
    tx.query_one(sql, params![id], |row| row.json(0))
}

/// Lets an approved request lapse, because its call can no longer be made as it was shown.
pub(crate) fn give_up(tx: &Tx<'_>, now: Millis, id: &str, reason: &str) -> Result<()> {
    let lapse = |id: &String| refuse(tx, now, id, ApprovalState::Lapsed, Some(reason));
    (open_ids(tx, "id = ?1", params![id])?.iter()).try_for_each(lapse)
}

/// Records that an approved call is about to be made. It returns true at most once for a request.
pub(crate) fn claim(tx: &Tx<'_>, now: Millis, id: &str, writes: bool) -> Result<bool> {
    let sql = format!(
        "UPDATE host_call_requests SET stage = 'calling'
         WHERE id = ?1 AND stage = 'open' AND state = 'approved' AND NOT ({IS_OUTDATED})
         RETURNING run_id, call_position"
    );
    let claimed: Option<(String, i64)> =
        tx.query_opt(&sql, params![id], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let Some((run_id, position)) = claimed else {
        return Ok(false);
    };
    tx.execute(
        "UPDATE host_tool_calls SET state = 'started', writes = ?3, started_at = ?4
         WHERE run_id = ?1 AND position = ?2",
        params![run_id, position, writes, now],
    )?;
    if writes {
        own_results::record_call(tx, now, &run_id, &exact_call(tx, id)?.arguments.into())?;
    }
    Ok(true)
}

/// Records what came of a claimed call. The owner hears of one that got no answer.
pub(crate) fn finish(tx: &Tx<'_>, now: Millis, id: &str, outcome: &CallOutcome) -> Result<()> {
    let sql = "UPDATE host_call_requests SET stage = 'settled', outcome = ?2
               WHERE id = ?1 AND stage = 'calling'";
    if tx.execute(sql, params![id, json!(outcome).to_string()])? == 0 {
        return Ok(());
    }
    let error = truncate_bytes(outcome.text(), LOGGED_ERROR);
    match outcome.word() {
        "succeeded" => end_in_log(tx, now, id, "succeeded", None)?,
        _ => end_in_log(tx, now, id, "failed", Some(&error))?,
    }
    if let CallOutcome::Unknown(_) = outcome {
        let request = require(tx, id)?;
        let text = format!(
            "The call to {:?} that you approved as {id} may or may not have taken effect: {error}. \
             Rouse does not make it again. See `rouse case show {}`.",
            request.tool, request.case_id
        );
        let audience = registry::get(tx, &request.trigger)?.map(|it| it.terms.audience());
        let notice = Notice {
            case: Some(request.case_id),
            ..Notice::new("call_unanswered", text)
        };
        notify(
            tx,
            &notice.about(&request.trigger, audience.unwrap_or_default()),
        )?;
    }
    tx.announce_change()
}

/// Ends the calls that a crash cut short, of one trigger or of all.
pub(crate) fn recover(tx: &Tx<'_>, now: Millis, trigger: Option<&str>) -> Result<()> {
    let sql = "SELECT id FROM host_call_requests
               WHERE stage <> 'told' AND stage = 'calling'
                 AND trigger_name = COALESCE(?1, trigger_name)";
    let outcome = CallOutcome::Unknown("Rouse was killed during the call".into());
    let ids: Vec<String> = tx.query(sql, params![trigger], |row| row.get(0))?;
    ids.iter().try_for_each(|id| finish(tx, now, id, &outcome))
}
