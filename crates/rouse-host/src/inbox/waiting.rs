//! Reading the events that wait, and setting aside those that get no run.

use std::{ops::ControlFlow, slice, sync::Arc};

use rouse_store::{Result, Row, Tx, params};
use serde_json::{Value, json};

use super::{
    count_finished,
    own_results::{self, Producer},
};
use crate::{
    clock::{Millis, millis},
    db::HostStore,
    gate::{EventFilter, FilterOutcome, Group, Work},
    triggers::{Agreement, AlertKind, alerts},
};

/// A page of the inbox ends at either of these.
const PAGE_EVENTS: usize = 1000;
const PAGE_BYTES: u64 = 1 << 20;

/// An event in an inbox.
pub(crate) struct InboxEvent {
    pub(crate) position: u64,
    pub(crate) accepted_at: Millis,
    pub(crate) bytes: u64,
    pub(crate) event: Value,
    /// The id and the key of the case that it was sent to, if it came by no subscription.
    pub(crate) case: Option<(String, String)>,
    /// Whether the owner asked for a run on it.
    pub(crate) is_manual: bool,
    /// The run whose result this event is. Only [`HostStore::waiting`] looks it up.
    producer: Option<Producer>,
}

impl InboxEvent {
    /// An event as it would be in the inbox of `trigger`, had that taken it in.
    pub(crate) fn rehearsed(
        tx: &Tx<'_>,
        trigger: &str,
        accepted_at: Millis,
        event: Value,
    ) -> Result<Self> {
        Ok(Self {
            position: 0,
            accepted_at,
            bytes: event.to_string().len() as u64,
            case: None,
            is_manual: false,
            producer: own_results::producer(tx, trigger, &event, accepted_at)?,
            event,
        })
    }

    pub(crate) fn outcome(&self, agreement: &Agreement, filter: &EventFilter) -> FilterOutcome {
        // Whoever sent it to the case has checked its author.
        if let Some((_, key)) = &self.case {
            let key = Some(key.clone());
            return FilterOutcome::Passed { key };
        }
        match self.producer.as_ref().filter(|_| !self.is_manual) {
            // A trigger without an agent only forwards, so it gets other triggers' results too.
            Some(Producer { trigger, run_id })
                if *trigger == agreement.name || agreement.terms.has_agent() =>
            {
                let reason = format!("it is Rouse's own result, from {run_id} of {trigger:?}");
                FilterOutcome::Filtered { reason }
            }
            _ => filter.apply(&self.event),
        }
    }
}

const EVENTS: &str = "SELECT position, accepted_at, event, case_id,
                             (SELECT case_key FROM host_cases WHERE id = case_id), is_manual
                      FROM host_events";

fn stored(row: &Row<'_>) -> Result<InboxEvent> {
    let event: String = row.get(2)?;
    Ok(InboxEvent {
        position: row.get(0)?,
        accepted_at: row.get(1)?,
        bytes: event.len() as u64,
        // As plain text, an event that no longer parses cannot block those behind it.
        event: serde_json::from_str(&event).unwrap_or(Value::String(event)),
        case: row.get::<Option<_>>(3)?.zip(row.get::<Option<_>>(4)?),
        is_manual: row.get(5)?,
        producer: None,
    })
}

/// The events that a run gets, oldest first.
pub(crate) fn events_of_run(tx: &Tx<'_>, run_id: &str) -> Result<Vec<InboxEvent>> {
    let sql = format!("{EVENTS} WHERE run_id = ?1 AND fate = 'run' ORDER BY position");
    tx.query(&sql, params![run_id], stored)
}

impl HostStore {
    /// Puts the events that earlier terms left undecided back in the inbox. Returns the start times
    /// that still count against `max_runs`, oldest first.
    pub(crate) async fn open_gate(&self, agreement: &Arc<Agreement>) -> Result<Vec<Millis>> {
        let agreement = Arc::clone(agreement);
        self.write(move |tx, now| {
            let Agreement { id, name, .. } = &*agreement;
            let reopened = tx.execute(
                "UPDATE host_events SET fate = 'waiting', reason = NULL, settled_at = NULL
                 WHERE trigger_name = ?1 AND fate = 'undecided' AND agreement_id <> ?2",
                params![name, id],
            )?;
            if reopened > 0 {
                count_finished(tx, name, -(reopened as i64))?;
                alerts::clear(tx, name, &[AlertKind::Undecided])?;
            }
            tx.query(
                "SELECT started_at FROM host_runs WHERE trigger_name = ?1 AND started_at > ?2
                 ORDER BY started_at",
                params![name, now - millis(agreement.terms.max_runs.period())],
                |row| row.get(0),
            )
        })
        .await
    }

    /// A page of the events that wait behind `after`, and the position of the newest event.
    pub(crate) async fn waiting(
        &self,
        trigger: &str,
        after: u64,
    ) -> Result<(Vec<InboxEvent>, u64)> {
        let trigger = trigger.to_owned();
        let read = self.store.read(move |tx| {
            let sql = format!(
                "{EVENTS} WHERE trigger_name = ?1 AND fate = 'waiting' AND position > ?2
                 ORDER BY position LIMIT ?3"
            );
            let (mut page, mut bytes) = (Vec::new(), 0);
            tx.for_each(&sql, params![trigger, after, PAGE_EVENTS], |row| {
                let event = stored(row)?;
                bytes += event.bytes;
                page.push(event);
                Ok(match bytes {
                    ..PAGE_BYTES => ControlFlow::Continue(()),
                    _ => ControlFlow::Break(()),
                })
            })?;
            for stored in &mut page {
                stored.producer =
                    own_results::producer(tx, &trigger, &stored.event, stored.accepted_at)?;
            }
            let sql = "SELECT accepted FROM host_triggers WHERE name = ?1";
            Ok((page, tx.query_one(sql, params![trigger], |row| row.get(0))?))
        });
        read.await
    }

    /// Takes the events that did not pass out of the inbox, each with its reason.
    pub(crate) async fn set_aside(
        &self,
        agreement: &Arc<Agreement>,
        outcomes: &[(u64, FilterOutcome)],
    ) -> Result<()> {
        let (agreement, outcomes) = (Arc::clone(agreement), outcomes.to_vec());
        self.write(move |tx, now| {
            let Agreement { id, name, .. } = &*agreement;
            let (mut settled, mut first_error) = (0, None);
            for (position, outcome) in &outcomes {
                let (fate, reason) = match outcome {
                    FilterOutcome::Passed { .. } => continue,
                    FilterOutcome::Filtered { reason } => ("filtered", reason),
                    FilterOutcome::Undecided { reason } => {
                        first_error.get_or_insert(reason);
                        ("undecided", reason)
                    }
                };
                settled += tx.execute(
                    "UPDATE host_events
                     SET fate = ?3, reason = ?4, agreement_id = ?5, settled_at = ?6
                     WHERE trigger_name = ?1 AND position = ?2 AND fate = 'waiting'",
                    params![name, position, fate, json!(reason).to_string(), id, now],
                )?;
            }
            if let Some(error) = first_error {
                let text = format!(
                    "An event of {name:?} got no run, because {error}. Such events are kept, and \
                     are judged again when you change the trigger. See them with `rouse run events \
                     --trigger {name} --fate undecided`. If a field may be absent, test for it \
                     with `has(data.FIELD)`."
                );
                alerts::raise(tx, now, &agreement, AlertKind::Undecided, id, &text)?;
            }
            count_finished(tx, name, settled as i64)
        })
        .await
    }

    pub(crate) async fn events_for(&self, trigger: &str, work: &Work) -> Result<Vec<InboxEvent>> {
        let mut all = self.events_for_each(trigger, slice::from_ref(work)).await?;
        Ok(all.pop().unwrap_or_default())
    }

    pub(crate) async fn events_for_each(
        &self,
        trigger: &str,
        work: &[Work],
    ) -> Result<Vec<Vec<InboxEvent>>> {
        let (trigger, work) = (trigger.to_owned(), work.to_vec());
        let sql = format!("{EVENTS} WHERE trigger_name = ?1 AND position = ?2");
        let read = self.store.read(move |tx| {
            let read = |at| tx.query_opt(&sql, params![trigger, at], stored).transpose();
            let events = |work| match work {
                Work::Repeat(run_id) => events_of_run(tx, &run_id),
                Work::New(group) => group.events.into_iter().filter_map(read).collect(),
            };
            work.into_iter().map(events).collect()
        });
        read.await
    }
}

/// Creates the run `id` for `group` and takes its events from the inbox. Returns false if one is
/// gone. The run waits for its first attempt, or has succeeded if it has a `result`.
pub(crate) fn make_run(
    tx: &Tx<'_>,
    now: Millis,
    agreement: &Agreement,
    id: &str,
    group: &Group,
    result: Option<&str>,
) -> Result<bool> {
    let (name, events) = (&agreement.name, group.events.len());
    if events + group.superseded.len() > 1 {
        // Closing a case, or an erasure, cancels some of the group's events and leaves the others.
        let sql = "SELECT 1 FROM host_events
                   WHERE trigger_name = ?1 AND position = ?2 AND fate = 'waiting'";
        for position in group.events.iter().chain(&group.superseded) {
            if (tx.query_opt(sql, params![name, position], |_| Ok(()))?).is_none() {
                return Ok(false);
            }
        }
    }
    let last = group.events.last().copied();
    let (state, finished_at) = result.map_or(("waiting", None), |_| ("succeeded", Some(now)));
    let made = tx.execute(
        "INSERT INTO host_runs (id, trigger_name, position, events, batch_key, agreement_id,
                                started_at, state, finished_at, result)
         SELECT ?3, trigger_name, position, ?4, ?5, ?6, ?7, ?8, ?9, ?10 FROM host_events
         WHERE trigger_name = ?1 AND position = ?2 AND fate = 'waiting'",
        params![
            name,
            last,
            id,
            events,
            group.key,
            agreement.id,
            now,
            state,
            finished_at,
            result
        ],
    )?;
    if made == 0 {
        return Ok(false);
    }
    let passed = match events {
        1 => "it passed the gate".into(),
        _ => format!("it passed the gate, in a batch of {events}"),
    };
    let replaced = "a later event with its key took its place";
    for (positions, fate, reason) in [
        (&group.events, "run", &*passed),
        (&group.superseded, "superseded", replaced),
    ] {
        let reason = json!(reason).to_string();
        for position in positions {
            tx.execute(
                "UPDATE host_events
                 SET fate = ?3, reason = ?4, run_id = ?5, agreement_id = ?6, settled_at = ?7
                 WHERE trigger_name = ?1 AND position = ?2",
                params![name, position, fate, reason, id, agreement.id, now],
            )?;
        }
    }
    if !group.superseded.is_empty() {
        count_finished(tx, name, group.superseded.len() as i64)?;
    }
    Ok(true)
}

/// Cancels a run, which must not have finished.
pub(crate) fn cancel_run(tx: &Tx<'_>, now: Millis, id: &str, reason: &str) -> Result<()> {
    let (trigger, events): (String, _) = tx.query_one(
        "UPDATE host_runs SET state = 'cancelled', reason = ?2, finished_at = ?3
         WHERE id = ?1 RETURNING trigger_name, events",
        params![id, json!(reason).to_string(), now],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    count_finished(tx, &trigger, events)?;
    alerts::end_idle_outage(tx, &trigger)?;
    tx.announce_change()
}
