//! Rouse's record of a case: what each run was given, and what it answered.

use jiff::Timestamp;
use rouse_store::{Result, Tx, params};
use serde::Serialize;
use serde_json::Value;

use super::{
    Case,
    calls::{self, CallRequest},
};
use crate::{
    clock::timestamp,
    db::{dollars, optional_time},
    inbox::events_of_run,
    messages::RunResult,
};

/// The most runs that one view of a case has, besides the first.
const RUNS_SHOWN: usize = 50;

/// A case, as a conversation.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaseDetail {
    #[serde(flatten)]
    pub case: Case,
    /// Its first run and its latest ones, oldest first.
    pub runs: Vec<CaseRun>,
    /// What was sent to it and waits for a run, oldest first.
    pub waiting: Vec<Value>,
}

/// One run of a case.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CaseRun {
    pub id: String,
    pub state: String,
    /// Why it is in that state, if there is more to say.
    pub reason: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// In US dollars, if the agent reports it.
    pub cost: Option<f64>,
    /// Whether the conversation was gone, so that the agent got Rouse's record instead.
    pub from_record: bool,
    /// Its events, replies and verdicts, oldest first. [`Sender`](super::Sender) tells them apart.
    pub inputs: Vec<Value>,
    /// The calls for which it asked the owner.
    pub requests: Vec<CallRequest>,
    pub output: Option<String>,
}

pub fn show(tx: &Tx<'_>, id: &str) -> Result<Option<CaseDetail>> {
    let Some(case) = super::get(tx, id)? else {
        return Ok(None);
    };
    let sql = "SELECT event FROM host_events WHERE case_id = ?1 AND fate = 'waiting'
               ORDER BY position";
    Ok(Some(CaseDetail {
        case,
        runs: runs_of(tx, id, RUNS_SHOWN)?,
        waiting: tx.query(sql, params![id], |row| row.json(0))?,
    }))
}

/// A case's first run, which says what it is about, and its `latest` runs. Oldest first.
pub(crate) fn runs_of(tx: &Tx<'_>, id: &str, latest: usize) -> Result<Vec<CaseRun>> {
    let sql = "SELECT id, state, reason, started_at, finished_at, from_record, result,
                      (SELECT CAST(SUM(cost) AS BIGINT) FROM host_attempts WHERE run_id = id)
               FROM host_runs WHERE case_id = ?1 AND (
                   position = (SELECT MIN(position) FROM host_runs WHERE case_id = ?1)
                   OR id IN (SELECT id FROM host_runs WHERE case_id = ?1
                             ORDER BY position DESC LIMIT ?2))
               ORDER BY position";
    let mut runs = tx.query(sql, params![id, latest], |row| {
        Ok(CaseRun {
            id: row.get(0)?,
            state: row.get(1)?,
            reason: row.json(2)?,
            started_at: timestamp(row.get(3)?),
            finished_at: optional_time(row, 4)?,
            from_record: row.get(5)?,
            output: row.json::<Option<RunResult>>(6)?.and_then(|it| it.output),
            cost: dollars(row, 7)?,
            inputs: Vec::new(),
            requests: Vec::new(),
        })
    })?;
    for run in &mut runs {
        run.inputs = Vec::from_iter(events_of_run(tx, &run.id)?.into_iter().map(|it| it.event));
        run.requests = calls::of_run(tx, &run.id)?;
    }
    Ok(runs)
}
