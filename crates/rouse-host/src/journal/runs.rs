//! A run's life: waiting, running, and then succeeded or failed.

use std::sync::Arc;

use rouse_store::{Error, Result, params};
use serde_json::Value;

use super::{Agreement, Journal, queue_result};
use crate::{
    clock::{Millis, millis},
    report::{Report, Status},
};

/// The run at the front of an inbox.
pub(crate) struct Waiting {
    pub(crate) id: String,
    /// Whether it has been through the gate before.
    pub(crate) admitted: bool,
}

/// A run whose attempt is on record.
pub(crate) struct Run {
    pub(crate) id: String,
    pub(crate) trigger: String,
    pub(crate) event: Value,
    /// This attempt, and those that a crash cut short.
    pub(crate) attempts: u32,
    pub(crate) started_at: Millis,
}

impl Run {
    pub(crate) fn event_field(&self, name: &str) -> &str {
        self.event[name].as_str().unwrap_or_default()
    }
}

impl Journal {
    /// Puts the runs that a crash cut short back in their inboxes, and returns their ids.
    pub(crate) async fn recover(&self) -> Result<Vec<String>> {
        let sql = "UPDATE host_runs SET state = 'waiting' WHERE state = 'running' RETURNING id";
        self.write(|tx, _| tx.query(sql, &[], |row| row.get(0)))
            .await
    }

    /// When the runs that still count against `max_runs` started, oldest first.
    pub(crate) async fn recent_starts(&self, agreement: &Agreement) -> Result<Vec<Millis>> {
        let name = agreement.name.clone();
        let since = self.now() - millis(agreement.terms.max_runs.period());
        let sql = "SELECT started_at FROM host_runs WHERE trigger_name = ?1 AND started_at > ?2
                   ORDER BY started_at";
        self.store
            .read(move |tx| tx.query(sql, params![name, since], |row| row.get(0)))
            .await
    }

    pub(crate) async fn first_waiting(&self, trigger: &str) -> Result<Option<Waiting>> {
        let trigger = trigger.to_owned();
        let read = self.store.read(move |tx| {
            tx.query_opt(
                "SELECT id, started_at FROM host_runs WHERE state = 'waiting' AND trigger_name = ?1
                 ORDER BY position LIMIT 1",
                params![trigger],
                |row| {
                    let (id, started_at): (_, Option<Millis>) = (row.get(0)?, row.get(1)?);
                    let admitted = started_at.is_some();
                    Ok(Waiting { id, admitted })
                },
            )
        });
        read.await
    }

    /// Records an attempt. This comes before the agent starts, so that no crash can hide one.
    pub(crate) async fn start_run(&self, id: &str, agreement: &Arc<Agreement>) -> Result<Run> {
        let (id, agreement) = (id.to_owned(), Arc::clone(agreement));
        self.write(move |tx, now| {
            let (event, attempts, started_at): (String, _, _) = tx.query_one(
                "UPDATE host_runs
                 SET state = 'running', attempts = attempts + 1, agreement_id = ?2,
                     started_at = COALESCE(started_at, ?3)
                 WHERE id = ?1 RETURNING event, attempts, started_at",
                params![id, agreement.id, now],
                |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)),
            )?;
            Ok(Run {
                id,
                trigger: agreement.name.clone(),
                // As plain text, an event that no longer parses cannot block those behind it.
                event: serde_json::from_str(&event).unwrap_or(Value::String(event)),
                attempts,
                started_at,
            })
        })
        .await
    }

    /// Puts a run back in its inbox without spending the attempt.
    pub(crate) async fn release_run(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        let sql = "UPDATE host_runs SET state = 'waiting', attempts = attempts - 1
                   WHERE id = ?1 AND state = 'running'";
        self.write(move |tx, _| tx.execute(sql, params![id]).map(drop))
            .await
    }

    /// Stores a result, and queues it for each of the agreement's destinations.
    pub(crate) async fn finish_run(
        &self,
        report: &Report,
        agreement: &Arc<Agreement>,
    ) -> Result<()> {
        let result = serde_json::to_string(report).map_err(Error::corrupt)?;
        let state = match report.status {
            Status::Succeeded => "succeeded",
            Status::Failed => "failed",
        };
        let (id, agreement) = (report.run_id.clone(), Arc::clone(agreement));
        let report = report.clone();
        self.write(move |tx, now| {
            let finished = tx.execute(
                "UPDATE host_runs SET state = ?2, finished_at = ?3, result = ?4
                 WHERE id = ?1 AND state = 'running'",
                params![id, state, now, result],
            )?;
            // A commit that was reported as failed may have gone through.
            if finished == 0 {
                return Ok(());
            }
            tx.execute(
                "UPDATE host_triggers SET finished = finished + 1 WHERE name = ?1",
                params![agreement.name],
            )?;
            let sql = "SELECT event FROM host_runs WHERE id = ?1";
            let event: String = tx.query_one(sql, params![id], |row| row.get(0))?;
            let event = serde_json::from_str(&event).unwrap_or_default();
            queue_result(tx, &report, &agreement.terms, &event)
        })
        .await
    }
}
