//! Reading what became of events and runs, from any process.

use std::cmp::Reverse;

use jiff::Timestamp;
use rouse_ids::short_hash;
use rouse_protocol::Occurrence;
use rouse_store::{Error, Result, Row, Store, Tx, now_millis, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::IntoStaticStr;

use super::control::why_no_retry;
use crate::{
    clock::timestamp,
    db::{HostStore, dollars, future_time, optional_time, stored_as_word},
    inbox::events_of_run,
    messages::RunResult,
    outbox::{DeliverySummary, RunDelivery, deliveries_of_run, outcomes_of_run},
    run_tools::{ToolCall, call_log},
    triggers::{Alert, AlertKind, State, Trigger, alerts, registry},
};

/// The runs in a store, and what became of each event that a trigger took in.
#[derive(Clone)]
pub struct Runs {
    pub(super) db: HostStore,
}

/// The state of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RunState {
    /// It waits for another attempt.
    Waiting,
    Running,
    /// Cut short after it may have changed something, so it waits for the owner.
    Held,
    Succeeded,
    Failed,
    Cancelled,
}
stored_as_word!(RunState);

/// What became of an event in an inbox. Commands and JSON call this its `fate`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EventState {
    Waiting,
    Run,
    /// A later event with the same key got the run.
    Superseded,
    Filtered,
    Undecided,
    Cancelled,
}
stored_as_word!(EventState);

/// Which runs to list.
pub struct RunFilter {
    pub trigger: Option<String>,
    pub state: Option<RunState>,
    pub limit: usize,
}

/// Which events to list.
pub struct EventQuery {
    pub trigger: Option<String>,
    pub event_id: Option<String>,
    pub fate: Option<EventState>,
    pub limit: usize,
}

/// One line of a list of runs.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub id: String,
    pub trigger: String,
    pub state: RunState,
    /// Why it is in that state, if there is more to say.
    pub reason: Option<String>,
    /// For a batch, the id of its latest event.
    pub event_id: String,
    pub event_count: u64,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// When a run that waits is next due.
    pub retry_at: Option<Timestamp>,
    /// In US dollars, if it is known.
    pub cost: Option<f64>,
    pub case_id: Option<String>,
    /// Whether the case's conversation was gone, so that the agent got Rouse's record instead.
    pub from_record: bool,
}

/// All that is known of one run.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunDetail {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub events: Vec<Value>,
    /// The prompt of the latest attempt. `None` if there is no agent.
    pub prompt: Option<String>,
    pub attempts: Vec<AttemptRecord>,
    pub tool_calls: Vec<ToolCall>,
    pub output: Option<String>,
    /// The destinations that the result was meant for.
    pub destinations: Vec<String>,
    /// What became of the result at each of those, and of any earlier result.
    pub deliveries: Vec<RunDelivery>,
    /// The deliveries that are still in a queue, or refused.
    pub undelivered: Vec<DeliverySummary>,
    pub can_retry: bool,
}

/// One attempt at a run, as it was recorded.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttemptRecord {
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// `running`, `answered`, `failed`, `unavailable`, `interrupted` or `cancelled`.
    pub outcome: String,
    pub error: Option<String>,
    pub cost: Option<f64>,
    /// The hosts that the sandbox refused, each as `sandbox.hosts` would have to name it.
    pub refused_hosts: Vec<String>,
}

/// One event of one trigger, and what became of it.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventRecord {
    pub trigger: String,
    pub event_id: String,
    pub accepted_at: Timestamp,
    pub fate: EventState,
    pub reason: String,
    pub run_id: Option<String>,
    pub run_state: Option<RunState>,
    /// How often the same `eventId` came again, and was dropped.
    pub repeats: u64,
}

const SUMMARIES: &str = "
    SELECT id, run.trigger_name, state, run.reason, event_id, events, started_at, finished_at,
           not_before, (SELECT CAST(SUM(cost) AS BIGINT) FROM host_attempts WHERE run_id = id),
           run.case_id, from_record, (SELECT due_at FROM host_triggers WHERE name = run.trigger_name)
    FROM host_runs run JOIN host_events USING (trigger_name, position)";

impl Runs {
    pub async fn open(store: Store) -> Result<Self> {
        HostStore::open(store, now_millis).await.map(Self::new)
    }

    pub(crate) fn new(db: HostStore) -> Self {
        Self { db }
    }

    /// Lists runs, newest first.
    pub async fn list(&self, filter: RunFilter) -> Result<Vec<RunSummary>> {
        // A query for each choice, so that each can use its index.
        let by_trigger =
            (filter.trigger.as_ref()).map_or("?1 IS NULL", |_| "run.trigger_name = ?1");
        let by_state = filter.state.map_or("?2 IS NULL", |_| "state = ?2");
        let sql = format!(
            "{SUMMARIES} WHERE {by_trigger} AND {by_state}
             ORDER BY started_at DESC, position DESC LIMIT ?3"
        );
        let state = filter.state.map(RunState::as_str);
        let read = move |tx: &Tx<'_>| {
            tx.query(&sql, params![filter.trigger, state, filter.limit], summary)
        };
        self.db.store.read(read).await
    }

    pub async fn show(&self, id: &str) -> Result<Option<RunDetail>> {
        let id = id.to_owned();
        let read = self.db.store.read(move |tx| {
            let sql = format!("{SUMMARIES} WHERE id = ?1");
            let summary = tx.query_opt(&sql, params![id], summary)?;
            summary.map(|summary| detail(tx, summary)).transpose()
        });
        read.await
    }

    /// The terms that each of these runs ran under, or `None` for one that is gone.
    pub async fn terms(&self, ids: Vec<String>) -> Result<Vec<Option<Trigger>>> {
        let sql = "SELECT terms FROM host_runs run
                   JOIN host_agreements agreement ON agreement.id = agreement_id WHERE run.id = ?1";
        let read = self.db.store.read(move |tx| {
            let terms = |id| tx.query_opt(sql, params![id], |row| row.json(0));
            ids.into_iter().map(terms).collect()
        });
        read.await
    }

    /// What became of the events that triggers took in, newest first.
    pub async fn events(&self, filter: EventQuery) -> Result<Vec<EventRecord>> {
        // No index orders the events of all triggers, so this merges the latest of each.
        let by_fate = filter.fate.map_or("?3 IS NULL", |_| "fate = ?3");
        let chosen = match filter.event_id {
            Some(_) => {
                "event_id_digest = ?1 AND event.trigger_name = COALESCE(?2, event.trigger_name)
                        AND fate = COALESCE(?3, fate) ORDER BY accepted_at DESC,"
                    .into()
            }
            None => format!("?1 IS NULL AND event.trigger_name = ?2 AND {by_fate} ORDER BY"),
        };
        let sql = format!(
            "SELECT event.trigger_name, event_id, accepted_at, fate, event.reason, run_id, state,
                    repeats
             FROM host_events event LEFT JOIN host_runs ON id = run_id
             WHERE {chosen} event.position DESC LIMIT ?4"
        );
        let id = filter.event_id.as_deref().map(short_hash);
        let fate = filter.fate.map(EventState::as_str);
        let read = self.db.store.read(move |tx| {
            let names = "SELECT name FROM host_triggers WHERE accepted > 0 ORDER BY name";
            let triggers = match (&id, filter.trigger) {
                (None, None) => tx.query(names, &[], |row| row.get(0))?,
                (_, trigger) => vec![trigger],
            };
            let mut all = Vec::<EventRecord>::new();
            for trigger in triggers {
                let values = params![id, trigger, fate, filter.limit];
                all.extend(tx.query(&sql, values, |row| event_record(tx, row))?);
                all.sort_by_key(|it| Reverse(it.accepted_at));
                all.truncate(filter.limit);
            }
            Ok(all)
        });
        read.await
    }

    /// The event with this id, from `trigger`'s own history if it is there. With no id, its latest.
    pub async fn event(&self, trigger: &str, event_id: Option<&str>) -> Result<Option<Occurrence>> {
        let (trigger, id) = (trigger.to_owned(), event_id.map(short_hash));
        let read = self.db.store.read(move |tx| match id {
            Some(id) => tx.query_opt(
                "SELECT event FROM host_events WHERE event_id_digest = ?2
                 ORDER BY trigger_name <> ?1, accepted_at DESC LIMIT 1",
                params![trigger, id],
                |row| row.json(0),
            ),
            None => tx.query_opt(
                "SELECT event FROM host_events WHERE trigger_name = ?1 AND case_id IS NULL
                   AND event_id_digest <> ''
                 ORDER BY position DESC LIMIT 1",
                params![trigger],
                |row| row.json(0),
            ),
        });
        read.await
    }

    /// What is wrong with the runs of one trigger, or of all.
    pub async fn alerts(&self, trigger: Option<&str>) -> Result<Vec<Alert>> {
        let trigger = trigger.map(str::to_owned);
        let read = move |tx: &Tx<'_>| alerts::active(tx, trigger.as_deref());
        self.db.store.read(read).await
    }
}

fn event_record(tx: &Tx<'_>, row: &Row<'_>) -> Result<EventRecord> {
    let trigger: String = row.get(0)?;
    let reason: Option<String> = row.json(4)?;
    Ok(EventRecord {
        reason: reason.map_or_else(|| why_waiting(tx, &trigger), Ok)?,
        trigger,
        event_id: row.json(1)?,
        accepted_at: timestamp(row.get(2)?),
        fate: row.get(3)?,
        run_id: row.get(5)?,
        run_state: row.get(6)?,
        repeats: row.get(7)?,
    })
}

pub(super) fn why_waiting(tx: &Tx<'_>, trigger: &str) -> Result<String> {
    let holds = |reason: &str| AlertKind::HOLDS.iter().any(|it| it.as_str() == reason);
    let active = alerts::active(tx, Some(trigger))?;
    let hold = active.into_iter().find(|alert| holds(&alert.reason));
    let sql = "SELECT due_at FROM host_triggers WHERE name = ?1";
    let due = tx
        .query_opt(sql, params![trigger], |row| future_time(row, 0))?
        .flatten();
    let until = |text: &str| match due {
        Some(time) => format!("{}; next run at {time:.0}", text.trim_end_matches('.')),
        None => text.to_owned(),
    };
    Ok(match (registry::status(tx, trigger)?, hold) {
        (Some(it), _) if it.removed => "its trigger has left the configuration".into(),
        (Some(it), _) if it.state == State::Paused => "its trigger is paused".into(),
        (_, Some(hold)) => until(&hold.text),
        (_, None) => until("it waits for its batch or its turn"),
    })
}

fn summary(row: &Row<'_>) -> Result<RunSummary> {
    let (state, gate_opens) = (row.get(2)?, future_time(row, 12)?);
    Ok(RunSummary {
        id: row.get(0)?,
        trigger: row.get(1)?,
        state,
        reason: row.json(3)?,
        event_id: row.json(4)?,
        event_count: row.get(5)?,
        started_at: timestamp(row.get(6)?),
        finished_at: optional_time(row, 7)?,
        retry_at: optional_time(row, 8)?
            .map(|at| at.max(gate_opens.unwrap_or(at)))
            .filter(|at| state == RunState::Waiting && *at != Timestamp::MAX),
        cost: dollars(row, 9)?,
        case_id: row.get(10)?,
        from_record: row.get(11)?,
    })
}

fn detail(tx: &Tx<'_>, summary: RunSummary) -> Result<RunDetail> {
    let id = &summary.id;
    let (prompt, report, terms): (_, Option<RunResult>, Value) = tx.query_one(
        "SELECT prompt, result, terms
         FROM host_runs JOIN host_agreements ON host_agreements.id = agreement_id
         WHERE host_runs.id = ?1",
        params![id],
        |row| Ok((row.json(0)?, row.json(1)?, row.json(2)?)),
    )?;
    let attempts = tx.query(
        "SELECT started_at, finished_at, COALESCE(outcome, 'running'), error, cost, refused_hosts
         FROM host_attempts WHERE run_id = ?1 ORDER BY number",
        params![id],
        |row| {
            Ok(AttemptRecord {
                started_at: timestamp(row.get(0)?),
                finished_at: optional_time(row, 1)?,
                outcome: row.get(2)?,
                error: row.json(3)?,
                cost: dollars(row, 4)?,
                refused_hosts: row.json(5)?,
            })
        },
    )?;
    // A run that succeeded has a reason only if its agent chose to say nothing.
    let was_silent = summary.state == RunState::Succeeded && summary.reason.is_some();
    let destinations = match report.as_ref().filter(|_| !was_silent) {
        Some(_) => Vec::deserialize(&terms["deliver"]).map_err(Error::corrupt)?,
        None => Vec::new(),
    };
    // An erased run has no report, but its deliveries are still those of its last result.
    let made_at = (report.as_ref().map(|report| report.finished_at)).or(summary.finished_at);
    Ok(RunDetail {
        deliveries: outcomes_of_run(tx, id, made_at, &destinations)?,
        events: Vec::from_iter(events_of_run(tx, id)?.into_iter().map(|it| it.event)),
        prompt,
        attempts,
        tool_calls: call_log::of_run(tx, id)?,
        output: report.and_then(|report| report.output),
        destinations,
        undelivered: deliveries_of_run(tx, id)?,
        can_retry: why_no_retry(tx, id, summary.state, &summary.trigger)?.is_none(),
        summary,
    })
}
