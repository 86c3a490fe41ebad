//! A run's part in its case: which case that is, and what the run leaves for the next.

use std::sync::Arc;

use rouse_agents::Conversation;
use rouse_store::{Result, Row, Tx, params};
use serde_json::{Value, json};

use super::{STATE, closing, require_open};
use crate::{
    clock::Millis, db::HostStore, destinations::pull_request::records, gate::Work,
    inbox::InboxEvent, triggers::Agreement,
};

/// The case of an attempt, as it was when the attempt was planned.
#[derive(Clone)]
pub(crate) struct Turn {
    pub(crate) id: String,
    /// The key to open the case with, if this is its first run.
    opens_with: Option<String>,
    /// The latest event that the trigger's subscription brought for the case.
    pub(crate) subject: Value,
    pub(crate) conversation: Option<Conversation>,
    /// Whether the case has other runs.
    pub(crate) has_history: bool,
    /// Whether an earlier attempt at this run has found the conversation gone.
    pub(crate) was_from_record: bool,
}

pub(super) fn new_case_id() -> String {
    format!("case_{}", rouse_ids::random_hex::<8>())
}

impl HostStore {
    /// Finds the case for `work`, or plans a new one. `None` if the run belongs to no case.
    pub(crate) async fn plan_turn(
        &self,
        agreement: &Arc<Agreement>,
        run_id: &str,
        work: &Work,
        events: &[InboxEvent],
    ) -> Result<Option<Turn>> {
        let (sent_to, key) = match work {
            Work::New(group) if group.case_id.is_none() && !agreement.terms.has_cases() => {
                return Ok(None);
            }
            Work::New(group) => (group.case_id.clone(), group.key.clone()),
            Work::Repeat(_) => (None, None),
        };
        let key = key.filter(|_| agreement.terms.case.is_some());
        let subject = events.iter().rfind(|it| it.case.is_none());
        let subject = subject.map(|it| it.event.clone());
        let (agreement, run_id) = (Arc::clone(agreement), run_id.to_owned());
        let read = self.store.read(move |tx| {
            let found = tx.query_opt(
                "SELECT id, subject, conversation,
                        EXISTS (SELECT 1 FROM host_runs
                                WHERE case_id = host_cases.id AND host_runs.id <> ?2),
                        EXISTS (SELECT 1 FROM host_runs WHERE host_runs.id = ?2 AND from_record = 1)
                 FROM host_cases WHERE id = COALESCE(
                     ?1,
                     (SELECT case_id FROM host_runs WHERE host_runs.id = ?2),
                     (SELECT id FROM host_cases
                      WHERE trigger_name = ?3 AND case_key = ?4 AND closed_at IS NULL))",
                params![sent_to, run_id, agreement.name, key],
                known,
            )?;
            let new = || Turn {
                id: new_case_id(),
                opens_with: Some(key.unwrap_or(run_id)),
                subject: Value::Null,
                conversation: None,
                has_history: false,
                was_from_record: false,
            };
            let turn = found.or_else(|| agreement.terms.has_cases().then(new));
            Ok(turn.map(|turn| Turn {
                subject: subject.unwrap_or(turn.subject),
                ..turn
            }))
        });
        read.await
    }

    /// Records that a run goes on from Rouse's record, with the prompt that holds that.
    pub(crate) async fn note_from_record(&self, run_id: &str, prompt: &str) -> Result<()> {
        let (run_id, prompt) = (run_id.to_owned(), json!(prompt).to_string());
        let sql = "UPDATE host_runs SET from_record = 1, prompt = ?2 WHERE id = ?1";
        let write = move |tx: &Tx<'_>| tx.execute(sql, params![run_id, prompt]).map(drop);
        self.store.write(write).await
    }
}

fn known(row: &Row<'_>) -> Result<Turn> {
    Ok(Turn {
        id: row.get(0)?,
        opens_with: None,
        subject: row.json(1)?,
        // A conversation that cannot be read counts as gone.
        conversation: row.json(2).unwrap_or_default(),
        has_history: row.get(3)?,
        was_from_record: row.get(4)?,
    })
}

impl Turn {
    /// Whether the case has been closed since this was planned.
    pub(crate) fn is_outdated(&self, tx: &Tx<'_>) -> Result<bool> {
        Ok(self.opens_with.is_none() && require_open(tx, &self.id)?.is_err())
    }

    /// Makes the run, whose attempt has just started, the case's latest.
    pub(crate) fn start(
        &self,
        tx: &Tx<'_>,
        now: Millis,
        agreement: &Agreement,
        run_id: &str,
    ) -> Result<()> {
        let (id, is_temporary) = (&self.id, !agreement.terms.keeps_cases());
        if let Some(key) = &self.opens_with {
            open(
                tx,
                now,
                id,
                &agreement.name,
                key,
                is_temporary,
                &self.subject,
            )?;
        } else {
            let sql = "UPDATE host_cases SET active_at = ?2, subject = ?3 WHERE id = ?1";
            tx.execute(sql, params![id, now, self.subject.to_string()])?;
        }
        let sql = "UPDATE host_runs SET case_id = ?2 WHERE id = ?1";
        tx.execute(sql, params![run_id, id]).map(drop)
    }

    /// Keeps the conversation that an attempt has left, however the attempt ended.
    pub(crate) fn end(
        &self,
        tx: &Tx<'_>,
        now: Millis,
        conversation: Option<&Conversation>,
    ) -> Result<()> {
        let stored = conversation.map(|it| rouse_connect::redact(&json!(it).to_string()));
        tx.execute(
            "UPDATE host_cases SET active_at = ?2, conversation = COALESCE(?3, conversation)
             WHERE id = ?1 AND closed_at IS NULL",
            params![self.id, now, stored],
        )?;
        // A verdict, or the removal of the folder, may have waited for the attempt to end.
        tx.announce_change()
    }

    /// Closes a case that exists only for its run's calls or checkout, unless something still waits in it.
    pub(crate) fn close_if_done(&self, tx: &Tx<'_>, now: Millis) -> Result<()> {
        let sql = format!(
            "SELECT 1 FROM host_cases WHERE id = ?1 AND is_temporary = 1 AND {STATE} = 'waiting'"
        );
        match tx.query_opt(&sql, params![self.id], |_| Ok(()))? {
            Some(()) if !records::has_work(tx, &self.id)? => {
                closing::close_open(tx, now, &self.id, "its work is done")
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn open(
    tx: &Tx<'_>,
    now: Millis,
    id: &str,
    trigger: &str,
    key: &str,
    is_temporary: bool,
    subject: &Value,
) -> Result<()> {
    let sql = "INSERT INTO host_cases
                   (id, trigger_name, case_key, is_temporary, opened_at, active_at, subject)
               VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6)";
    let subject = subject.to_string();
    let opened = tx.execute(sql, params![id, trigger, key, is_temporary, now, subject]);
    opened.map(drop)
}

pub(super) fn note_activity(tx: &Tx<'_>, now: Millis, id: &str) -> Result<()> {
    let sql = "UPDATE host_cases SET active_at = ?2 WHERE id = ?1";
    tx.execute(sql, params![id, now]).map(drop)
}
