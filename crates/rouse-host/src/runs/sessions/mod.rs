//! Runs that go to an agent session which the owner has open.
//!
//! What passes the gate of a trigger with `session` becomes a run that waits, and is offered. Any
//! process may [`take`] it for a short time, hand it to a session, and only then [`acknowledge`]
//! it. If that process dies, the run is offered again. If nobody takes it, it is due at the time
//! that the terms name, like a run that waits for a retry.

pub mod hooks;

use std::{sync::Arc, time::Duration};

use rouse_store::{Result, Tx, params};
use serde::Serialize;
use serde_json::{Value, json};

use super::{AttemptPlan, prompt};
use crate::{
    clock::{Millis, millis},
    db::HostStore,
    gate::Work,
    inbox::{count_finished, events_of_run, make_run},
    run_totals,
    triggers::{Agreement, SessionWait, Trigger, registry},
};

/// How long a run stays with the process that took it, unless that calls [`hold`] again.
pub const HOLD: Duration = Duration::from_secs(10);

/// A wait that never ends, and that can still be added to a time.
const FOREVER: Millis = Millis::MAX / 2;

/// A run on its way to a session.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    pub run_id: String,
    pub trigger: String,
    /// The instructions, and then the events, marked as outside text.
    pub text: String,
    pub events: Vec<Value>,
}

fn wait(terms: &Trigger) -> Millis {
    match terms.session {
        None => 0,
        Some(SessionWait::For(wait)) => millis(wait.get()),
        Some(SessionWait::Forever) => FOREVER,
    }
}

impl HostStore {
    /// Makes the run of a new plan, and offers it to sessions.
    pub(super) async fn offer(
        &self,
        agreement: &Arc<Agreement>,
        plan: &Arc<AttemptPlan>,
    ) -> Result<()> {
        let (agreement, plan) = (Arc::clone(agreement), Arc::clone(plan));
        self.write(move |tx, now| {
            let id = &plan.run_id;
            if let Work::New(group) = &plan.work {
                make_run(tx, now, &agreement, id, group, None)?;
            }
            let reason = json!("it waits for an open session").to_string();
            let sql = "UPDATE host_runs SET not_before = ?2, reason = ?3 WHERE id = ?1 AND not_before IS NULL";
            if tx.execute(sql, params![id, now + wait(&agreement.terms), reason])? > 0 {
                tx.execute("INSERT INTO session_offers (run_id) VALUES (?1)", params![id])?;
            }
            tx.announce_change()
        })
        .await
    }

    /// Applies the agreement's `session` to the runs that earlier terms offered.
    pub(super) async fn reschedule_offers(&self, agreement: &Agreement) -> Result<()> {
        let (name, wait) = (agreement.name.clone(), wait(&agreement.terms));
        let sql = "UPDATE host_runs SET not_before = started_at + ?2
            WHERE trigger_name = ?1 AND state = 'waiting' AND not_before IS NOT NULL
              AND id IN (SELECT run_id FROM session_offers)";
        self.write(move |tx, _| tx.execute(sql, params![name, wait]).map(drop))
            .await
    }
}

/// Takes back the offer of a run that is about to start. False if a session is getting that run.
pub(super) fn withdraw(tx: &Tx<'_>, now: Millis, run_id: &str) -> Result<bool> {
    let sql = "SELECT taken_until FROM session_offers WHERE run_id = ?1";
    match tx.query_opt(sql, params![run_id], |row| row.get::<Millis>(0))? {
        None => Ok(true),
        Some(until) if until > now => hold_until(tx, run_id, until).map(|()| false),
        Some(_) => tx
            .execute(
                "DELETE FROM session_offers WHERE run_id = ?1",
                params![run_id],
            )
            .map(|_| true),
    }
}

/// The oldest run of these triggers that nobody has taken: its id, its trigger and today's terms.
pub fn first_offered(
    tx: &Tx<'_>,
    triggers: &[String],
) -> Result<Option<(String, String, Trigger)>> {
    let (now, mut offered) = (registry::now(tx)?, Vec::new());
    for name in triggers {
        let Some(entry) = registry::get(tx, name)? else {
            continue;
        };
        if entry.state == registry::State::Paused || entry.terms.session.is_none() {
            continue;
        }
        let sql = "SELECT started_at, id FROM host_runs JOIN session_offers ON run_id = id
            WHERE trigger_name = ?1 AND state = 'waiting' AND taken_until <= ?2
            ORDER BY position LIMIT 1";
        let found = tx.query_opt(sql, params![name, now], |row| {
            Ok((row.get::<Millis>(0)?, row.get::<String>(1)?))
        })?;
        offered.extend(found.map(|(at, id)| (at, (id, entry.name, entry.terms))));
    }
    Ok(offered
        .into_iter()
        .min_by_key(|(at, _)| *at)
        .map(|(_, run)| run))
}

/// Takes the run that [`first_offered`] finds, for the time of [`HOLD`].
pub fn take(tx: &Tx<'_>, triggers: &[String]) -> Result<Option<Offer>> {
    let Some((run_id, trigger, terms)) = first_offered(tx, triggers)? else {
        return Ok(None);
    };
    hold(tx, &run_id)?;
    let events = Vec::from_iter(events_of_run(tx, &run_id)?.into_iter().map(|it| it.event));
    let text = prompt::for_session(&trigger, &terms, &events);
    Ok(Some(Offer {
        run_id,
        trigger,
        text,
        events,
    }))
}

/// Keeps other sessions and the trigger's own agent from a run, for the time of [`HOLD`].
pub fn hold(tx: &Tx<'_>, run_id: &str) -> Result<()> {
    hold_until(tx, run_id, registry::now(tx)? + millis(HOLD))
}

fn hold_until(tx: &Tx<'_>, run_id: &str, until: Millis) -> Result<()> {
    tx.execute(
        "UPDATE session_offers SET taken_until = ?2 WHERE run_id = ?1",
        params![run_id, until],
    )?;
    let sql = "UPDATE host_runs SET not_before = ?2 WHERE id = ?1 AND COALESCE(not_before, 0) < ?2";
    tx.execute(sql, params![run_id, until]).map(drop)
}

/// Offers a run again, after its hand-over has failed.
pub fn give_back(tx: &Tx<'_>, run_id: &str) -> Result<()> {
    tx.execute(
        "UPDATE session_offers SET taken_until = 0 WHERE run_id = ?1",
        params![run_id],
    )?;
    tx.announce_change()
}

/// Ends a run that `session` has got. It has no result, since the session's answer stays there.
pub fn acknowledge(tx: &Tx<'_>, run_id: &str, session: &str) -> Result<()> {
    if tx.execute(
        "DELETE FROM session_offers WHERE run_id = ?1",
        params![run_id],
    )? == 0
    {
        return Ok(());
    }
    let reason = json!(format!("it was handed to {session}")).to_string();
    let ended: Option<(String, i64)> = tx.query_opt(
        "UPDATE host_runs SET state = 'succeeded', reason = ?2, finished_at = ?3
         WHERE id = ?1 AND state = 'waiting' RETURNING trigger_name, events",
        params![run_id, reason, registry::now(tx)?],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    if let Some((trigger, events)) = ended {
        count_finished(tx, &trigger, events)?;
        run_totals::count_run(tx, run_id)?;
    }
    tx.announce_change()
}
