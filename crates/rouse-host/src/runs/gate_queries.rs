//! What the gate needs to know of the runs in the store.

use std::sync::Arc;

use rouse_agents::Cost;
use rouse_notices::notify;
use rouse_store::{Result, params};
use serde_json::Value;

use crate::{
    clock::Millis,
    db::HostStore,
    gate::{COST_PERIOD, Load, Repeat},
    run_tools::call_log,
    triggers::{Agreement, registry},
};

/// The most waiting runs that are read: enough to find one whose batch key is free.
const REPEATS: usize = 100;

impl HostStore {
    /// `None` while the trigger may start nothing under this agreement.
    pub(crate) async fn load(&self, agreement: &Arc<Agreement>) -> Result<Option<Load>> {
        let (agreement, since) = (Arc::clone(agreement), self.now() - COST_PERIOD);
        let read = self.store.read(move |tx| {
            let name = &agreement.name;
            if !registry::may_start(tx, &agreement)? {
                return Ok(None);
            }
            // Count attempts, since a cancelled run is in progress until its agent has ended.
            let running: Vec<(String, _)> = tx.query(
                "SELECT id, batch_key FROM host_attempts JOIN host_runs ON id = run_id
                 WHERE host_attempts.trigger_name = ?1 AND host_attempts.finished_at IS NULL",
                params![name],
                |row| Ok((row.get(0)?, row.get(1)?)),
            )?;
            let mut repeats = tx.query(
                "SELECT id, batch_key, not_before FROM host_runs
                 WHERE trigger_name = ?1 AND state = 'waiting' AND NOT EXISTS (
                     SELECT 1 FROM host_attempts JOIN host_runs other ON other.id = run_id
                     WHERE host_attempts.trigger_name = ?1 AND host_attempts.finished_at IS NULL
                       AND other.case_id = host_runs.case_id)
                 ORDER BY COALESCE(not_before, 0), position LIMIT ?2",
                params![name, REPEATS],
                |row| {
                    Ok(Repeat {
                        run_id: row.get(0)?,
                        key: row.get(1)?,
                        not_before: row.get(2)?,
                    })
                },
            )?;
            repeats.retain(|repeat| running.iter().all(|(id, _)| *id != repeat.run_id));
            let busy_cases = tx.query(
                "SELECT case_key FROM host_runs JOIN host_cases ON host_cases.id = case_id
                 WHERE host_runs.trigger_name = ?1 AND state = 'waiting'
                 UNION SELECT case_key FROM host_attempts
                 JOIN host_runs ON host_runs.id = run_id JOIN host_cases ON host_cases.id = case_id
                 WHERE host_attempts.trigger_name = ?1 AND host_attempts.finished_at IS NULL",
                params![name],
                |row| row.get(0),
            )?;
            let spent = tx.query(
                "SELECT finished_at, cost FROM host_attempts
                 WHERE trigger_name = ?1 AND cost > 0 AND finished_at > ?2 ORDER BY finished_at",
                params![name, since],
                |row| Ok((row.get(0)?, Cost(row.get(1)?))),
            )?;
            let sql = "SELECT closed_to, accepted - finished FROM host_triggers WHERE name = ?1";
            let (closed_to, unfinished) =
                tx.query_one(sql, params![name], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(Some(Load {
                closed_to,
                unfinished,
                running,
                repeats,
                busy_cases: busy_cases.into_iter().collect(),
                spent,
            }))
        });
        read.await
    }

    /// Notes when the trigger's gate next opens, for its owner to see.
    pub(crate) async fn note_due(
        &self,
        agreement: &Arc<Agreement>,
        time: Option<Millis>,
    ) -> Result<()> {
        let agreement = Arc::clone(agreement);
        let sql = "UPDATE host_triggers SET due_at = ?3
                   WHERE name = ?1 AND agreement_id = ?2 AND state <> 'paused'";
        self.write(move |tx, _| {
            tx.execute(sql, params![agreement.name, agreement.id, time])
                .map(drop)
        })
        .await
    }

    /// The arguments of a run's calls to tools that write.
    pub(crate) async fn written_by(&self, run_id: &str) -> Result<Value> {
        let id = run_id.to_owned();
        let calls = self.store.read(move |tx| call_log::of_run(tx, &id)).await?;
        let written = calls.into_iter().filter(|call| call.writes);
        Ok(written.map(|call| call.arguments).collect())
    }

    pub(crate) async fn pause_for_loop(&self, agreement: &Arc<Agreement>) -> Result<()> {
        let agreement = Arc::clone(agreement);
        self.write(move |tx, _| {
            let Agreement { name, terms, .. } = &*agreement;
            let reason = format!(
                "its own results woke it {} times in a row, which is its `max_echoes`",
                terms.max_echoes
            );
            let text = format!(
                "The trigger {name:?} is paused: {reason}. Leave its own results out with `where`, \
                 and then use `rouse trigger resume {name}`. Its events are kept."
            );
            match registry::pause(tx, name, &reason)? {
                Ok(()) => notify(tx, &agreement.notice("loop", text)),
                Err(_removed) => Ok(()),
            }
        })
        .await
    }
}
