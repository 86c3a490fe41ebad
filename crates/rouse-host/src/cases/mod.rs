//! Cases: runs about one subject, which share a folder and the agent's conversation.
//!
//! A case is a row and a folder, so it costs nothing while it waits. Whatever wakes it comes through
//! its trigger's inbox: an event with its key, the owner's [`reply`], or a verdict on one of its
//! [`calls`]. The functions that take a transaction work in any process.

pub mod calls;
mod closing;
mod folders;
mod history;
mod inputs;
mod turn;

use jiff::Timestamp;
use rouse_store::{Result, Row, Tx, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::IntoStaticStr;

pub use self::{
    closing::close,
    history::{CaseDetail, CaseRun, show},
    inputs::{Sender, ignore, of_run, reply, wake},
};
pub(crate) use self::{closing::close_all, folders::CaseFolders, history::runs_of, turn::Turn};
use crate::{
    clock::timestamp,
    db::{optional_time, stored_as_word},
};

/// One line of a list of cases.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Case {
    pub id: String,
    pub trigger: String,
    /// The value of the trigger's `case`, or its digest if that is long. Without one, a run's id.
    pub key: Value,
    pub state: CaseState,
    /// Why it was closed.
    pub reason: Option<String>,
    pub opened_at: Timestamp,
    pub active_at: Timestamp,
    pub closed_at: Option<Timestamp>,
    pub run_count: u64,
    /// In US dollars, if the agent reports it.
    pub cost: Option<f64>,
}

/// What a case is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CaseState {
    /// A call waits for the owner's verdict.
    Asking,
    /// A run is under way, or is due.
    Running,
    /// A run was cut short, and waits for the owner.
    Held,
    /// It waits for an event or a reply.
    Waiting,
    Closed,
}
stored_as_word!(CaseState);

/// Which cases to list.
pub struct CaseFilter {
    pub trigger: Option<String>,
    pub state: Option<CaseState>,
    pub limit: usize,
}

/// Why a case cannot be woken or closed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CaseError {
    #[error("there is no case {0:?}; see `rouse case list`")]
    Unknown(String),
    #[error("the case {id} is closed, since {reason}")]
    Closed { id: String, reason: String },
    #[error("the trigger {0:?} has been removed, or has no agent to answer")]
    NoAgent(String),
    #[error(
        "a reply must have some text, and at most {} bytes",
        inputs::LONGEST_REPLY
    )]
    ReplyLength,
    #[error(
        "{} messages wait for this case already, which is the most",
        inputs::MOST_WAITING
    )]
    Full,
}

/// The state of the row `host_cases`.
const STATE: &str = "CASE
    WHEN closed_at IS NOT NULL THEN 'closed'
    WHEN EXISTS (SELECT 1 FROM host_call_requests
                 WHERE case_id = host_cases.id AND state = 'pending') THEN 'asking'
    WHEN EXISTS (SELECT 1 FROM host_runs
                 WHERE case_id = host_cases.id AND state IN ('waiting', 'running'))
      OR EXISTS (SELECT 1 FROM host_events WHERE case_id = host_cases.id AND fate = 'waiting')
      OR EXISTS (SELECT 1 FROM host_call_requests
                 WHERE case_id = host_cases.id AND stage <> 'told') THEN 'running'
    WHEN EXISTS (SELECT 1 FROM host_runs
                 WHERE case_id = host_cases.id AND state = 'held') THEN 'held'
    ELSE 'waiting' END";

fn select(rest: &str) -> String {
    format!(
        "SELECT id, trigger_name, case_key, {STATE}, reason, opened_at, active_at, closed_at,
                (SELECT COUNT(*) FROM host_runs WHERE case_id = host_cases.id),
                (SELECT CAST(SUM(cost) AS BIGINT) FROM host_runs
                 JOIN host_attempts ON run_id = host_runs.id WHERE case_id = host_cases.id)
         FROM host_cases {rest}"
    )
}

pub fn get(tx: &Tx<'_>, id: &str) -> Result<Option<Case>> {
    tx.query_opt(&select("WHERE id = ?1"), params![id], case)
}

/// Lists cases, the most recently active first.
pub fn list(tx: &Tx<'_>, filter: &CaseFilter) -> Result<Vec<Case>> {
    // This lets the query use the index of the open cases.
    let is_open = filter.state.is_some_and(|it| it != CaseState::Closed);
    let open = if is_open { "closed_at IS NULL AND" } else { "" };
    let sql = select(&format!(
        "WHERE {open} trigger_name = COALESCE(?1, trigger_name) AND (?2 IS NULL OR {STATE} = ?2)
         ORDER BY active_at DESC, id LIMIT ?3"
    ));
    let state = filter.state.map(CaseState::as_str);
    tx.query(&sql, params![filter.trigger, state, filter.limit], case)
}

/// The latest event that the trigger's subscription brought for this case.
pub fn subject(tx: &Tx<'_>, id: &str) -> Result<Option<Value>> {
    let sql = "SELECT subject FROM host_cases WHERE id = ?1";
    tx.query_opt(sql, params![id], |row| row.json(0))
}

/// The name of the case's trigger, if the case is open.
pub(crate) fn require_open(tx: &Tx<'_>, id: &str) -> Result<Result<String, CaseError>> {
    let sql = "SELECT trigger_name, reason FROM host_cases WHERE id = ?1";
    let found = tx.query_opt(sql, params![id], |row| Ok((row.get(0)?, row.json(1)?)))?;
    Ok(match found {
        None => Err(CaseError::Unknown(id.into())),
        Some((trigger, None)) => Ok(trigger),
        Some((_, Some(reason))) => Err(CaseError::Closed {
            id: id.into(),
            reason,
        }),
    })
}

fn case(row: &Row<'_>) -> Result<Case> {
    let key: String = row.get(2)?;
    Ok(Case {
        id: row.get(0)?,
        trigger: row.get(1)?,
        key: serde_json::from_str(&key).unwrap_or(Value::String(key)),
        state: row.get(3)?,
        reason: row.json(4)?,
        opened_at: timestamp(row.get(5)?),
        active_at: timestamp(row.get(6)?),
        closed_at: optional_time(row, 7)?,
        run_count: row.get(8)?,
        cost: crate::db::dollars(row, 9)?,
    })
}
