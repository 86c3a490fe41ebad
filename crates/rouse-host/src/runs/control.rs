//! What the owner can do to runs, from any process.

use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::{RunState, Runs};
use crate::{
    cases::calls,
    clock::Millis,
    inbox::{cancel_run, count_finished},
    run_totals,
    triggers::registry,
};

/// Why a run cannot be retried or cancelled.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RunError {
    #[error("there is no run {0:?}; see `rouse run list`")]
    Unknown(String),
    #[error("the run is still going; `rouse run cancel` stops it")]
    Running,
    #[error("the run has succeeded; `rouse trigger run NAME EVENT_ID` runs its event again")]
    Succeeded,
    #[error("the run is over already: its state is `{}`", .0.as_str())]
    Over(RunState),
    #[error("the run's trigger {0:?} has been removed")]
    Removed(String),
    #[error("the run's case has been closed")]
    CaseClosed,
    #[error("the run's events have been erased")]
    Erased,
}

impl Runs {
    /// Requeues a run, with the same id and all of its retries restored.
    pub async fn retry(&self, id: &str) -> Result<Result<(), RunError>> {
        let id = id.to_owned();
        let write = self.db.write(move |tx, _| {
            let Some((state, trigger, events)) = run_status(tx, &id)? else {
                return Ok(Err(RunError::Unknown(id)));
            };
            if let Some(refusal) = why_no_retry(tx, &id, state, &trigger)? {
                return Ok(Err(refusal));
            }
            if matches!(state, RunState::Failed | RunState::Cancelled) {
                count_finished(tx, &trigger, -events)?;
                run_totals::forget_failure(tx, &id)?;
            }
            tx.execute(
                "UPDATE host_runs
                 SET state = 'waiting', reason = ?2, not_before = NULL, failures = 0, crashes = 0,
                     finished_at = NULL, result = NULL
                 WHERE id = ?1",
                params![id, json!("the owner asked for it again").to_string()],
            )?;
            tx.announce_change().map(Ok)
        });
        write.await
    }

    /// Ends a run with no result. If its agent is at work, `rouse up` stops it.
    pub async fn cancel(&self, id: &str) -> Result<Result<(), RunError>> {
        let id = id.to_owned();
        let cancel = move |tx: &Tx<'_>, now| match run_status(tx, &id)? {
            None => Ok(Err(RunError::Unknown(id))),
            Some((RunState::Waiting | RunState::Running | RunState::Held, ..)) => {
                calls::withdraw_of_run(tx, now, &id, "the owner cancelled its run")?;
                cancel_run(tx, now, &id, "the owner cancelled it").map(Ok)
            }
            Some((over, ..)) => Ok(Err(RunError::Over(over))),
        };
        self.db.write(cancel).await
    }
}

/// `None` if the run can be retried.
pub(super) fn why_no_retry(
    tx: &Tx<'_>,
    id: &str,
    state: RunState,
    trigger: &str,
) -> Result<Option<RunError>> {
    if registry::status(tx, trigger)?.is_none_or(|it| it.removed) {
        return Ok(Some(RunError::Removed(trigger.into())));
    }
    let sql = "SELECT 1 FROM host_events
               WHERE run_id = ?1 AND fate = 'run' AND event_id_digest = ''";
    if tx.query_opt(sql, params![id], |_| Ok(()))?.is_some() {
        return Ok(Some(RunError::Erased));
    }
    let sql = "SELECT 1 FROM host_runs JOIN host_cases ON host_cases.id = case_id
               WHERE host_runs.id = ?1 AND closed_at IS NOT NULL";
    match state {
        RunState::Running => Ok(Some(RunError::Running)),
        RunState::Succeeded => Ok(Some(RunError::Succeeded)),
        _ => tx.query_opt(sql, params![id], |_| Ok(RunError::CaseClosed)),
    }
}

/// A run's state, its trigger, and how many events it has.
fn run_status(tx: &Tx<'_>, id: &str) -> Result<Option<(RunState, String, i64)>> {
    let sql = "SELECT state, trigger_name, events FROM host_runs WHERE id = ?1";
    tx.query_opt(sql, params![id], |row| {
        Ok((row.get(0)?, row.get(1)?, row.get(2)?))
    })
}

/// Empties a trigger's inbox. Runs in progress continue, but their `reason` marks this attempt as
/// their last, so that a later trigger of the same name does not retry them.
pub(crate) fn cancel_waiting(tx: &Tx<'_>, now: Millis, trigger: &str, reason: &str) -> Result<()> {
    let sql = "SELECT id FROM host_runs WHERE trigger_name = ?1 AND state IN ('waiting', 'held')";
    for id in tx.query(sql, params![trigger], |row| row.get::<String>(0))? {
        cancel_run(tx, now, &id, reason)?;
    }
    let sql = "UPDATE host_runs SET reason = ?2 WHERE trigger_name = ?1 AND state = 'running'";
    tx.execute(sql, params![trigger, json!(reason).to_string()])?;
    let cancel = |fate: &str| {
        tx.execute(
            "UPDATE host_events SET fate = 'cancelled', reason = ?3, settled_at = ?4
             WHERE trigger_name = ?1 AND fate = ?2",
            params![trigger, fate, json!(reason).to_string(), now],
        )
    };
    count_finished(tx, trigger, cancel("waiting")? as i64)?;
    cancel("undecided")?;
    let sql = "DELETE FROM host_alerts WHERE trigger_name = ?1";
    tx.execute(sql, params![trigger]).map(drop)
}
