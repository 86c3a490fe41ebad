//! The log of each run's tool calls.

use jiff::Timestamp;
use rouse_store::{Result, Tx, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::IntoStaticStr;

use crate::{
    clock::{Millis, timestamp},
    db::{HostStore, optional_time, stored_as_word},
    inbox::own_results,
};

/// How a tool call ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CallState {
    /// Never sent to a server.
    Refused,
    /// It waits for the owner's verdict.
    Waiting,
    /// In progress, unless Rouse ended before the answer came.
    Started,
    Succeeded,
    Failed,
    /// The agent cancelled it, or its run ended.
    Cancelled,
}
stored_as_word!(CallState);

/// One tool call of a run, as it was logged.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolCall {
    /// `SERVER/TOOL`, or the unknown name that the agent asked for.
    pub tool: String,
    /// The arguments, without secrets. Long ones are truncated, and are then a string.
    pub arguments: Value,
    /// Whether it was let through to a tool that does not say that it is read-only.
    pub writes: bool,
    pub state: CallState,
    pub error: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

/// A call that is about to be made, or refused.
pub(crate) struct NewCall {
    pub(crate) tool: String,
    pub(crate) arguments: Value,
    /// The whole arguments, if it is let through to a tool that writes. They are not stored.
    pub(crate) written: Option<Value>,
    pub(crate) refusal: Option<String>,
}

impl HostStore {
    /// Logs a call, and returns its position in its run.
    pub(crate) async fn start_call(&self, run_id: &str, call: NewCall) -> Result<i64> {
        let run_id = run_id.to_owned();
        (self.write(move |tx, now| start(tx, now, &run_id, call, CallState::Started))).await
    }

    pub(crate) async fn finish_call(
        &self,
        run_id: &str,
        position: i64,
        state: CallState,
        error: Option<String>,
    ) -> Result<()> {
        let (run_id, error) = (run_id.to_owned(), error.map(|text| json!(text).to_string()));
        let sql = "UPDATE host_tool_calls SET state = ?3, error = ?4, finished_at = ?5
                   WHERE run_id = ?1 AND position = ?2";
        let state = state.as_str();
        let write =
            move |tx: &Tx<'_>, now| tx.execute(sql, params![run_id, position, state, error, now]);
        self.write(write).await.map(drop)
    }
}

/// Logs a call in `state`, unless it is refused. Returns its position in its run.
pub(super) fn start(
    tx: &Tx<'_>,
    now: Millis,
    run_id: &str,
    call: NewCall,
    state: CallState,
) -> Result<i64> {
    let sql = "SELECT COALESCE(MAX(position), 0) + 1 FROM host_tool_calls WHERE run_id = ?1";
    let position: i64 = tx.query_one(sql, params![run_id], |row| row.get(0))?;
    let (state, finished_at) = match call.refusal {
        Some(_) => (CallState::Refused, Some(now)),
        None => (state, None),
    };
    let tool = json!(call.tool).to_string();
    let error = call.refusal.map(|text| json!(text).to_string());
    let (arguments, state) = (call.arguments.to_string(), state.as_str());
    tx.execute(
        "INSERT INTO host_tool_calls (run_id, position, tool, arguments, writes, state,
                                              error, started_at, finished_at)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
        params![
            run_id,
            position,
            tool,
            arguments,
            call.written.is_some(),
            state,
            error,
            now,
            finished_at
        ],
    )?;
    if let Some(arguments) = &call.written {
        own_results::record_call(tx, now, run_id, arguments)?;
    }
    Ok(position)
}

/// Whether the run may have changed anything through its tools, at `since` or later. The answer is
/// final once its endpoint is dropped.
pub(crate) fn has_written(tx: &Tx<'_>, run_id: &str, since: Millis) -> Result<bool> {
    let sql = "SELECT 1 FROM host_tool_calls WHERE run_id = ?1 AND writes = 1 AND started_at >= ?2";
    let found = tx.query_opt(sql, params![run_id, since], |_| Ok(()))?;
    Ok(found.is_some())
}

/// The calls of all the run's attempts, oldest first.
pub(crate) fn of_run(tx: &Tx<'_>, run_id: &str) -> Result<Vec<ToolCall>> {
    let sql = "SELECT tool, arguments, writes, state, error, started_at, finished_at
               FROM host_tool_calls WHERE run_id = ?1 ORDER BY position";
    tx.query(sql, params![run_id], |row| {
        Ok(ToolCall {
            tool: row.json(0)?,
            arguments: row.json(1)?,
            writes: row.get(2)?,
            state: row.get(3)?,
            error: row.json(4)?,
            started_at: timestamp(row.get(5)?),
            finished_at: optional_time(row, 6)?,
        })
    })
}
