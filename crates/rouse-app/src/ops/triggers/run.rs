//! Running a trigger now: on a past event, on a tick of its schedule, or on its open batches.

use std::time::Duration;

use rouse_host::{
    FilterOutcome, Trigger,
    runs::run_now,
    triggers::registry::{self, State, TriggerError},
};
use rouse_protocol::Occurrence;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{PastEvent, test::trial};
use crate::{
    error::{ErrorKind, Result},
    ops::{App, counted},
};

/// How long to wait for the run to start, so that the owner can be given its id.
const PATIENCE: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_millis(50);

/// A run that the owner has asked for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AskedRun {
    /// What it gets, such as "the event a1" or "the 3 events that wait".
    pub subject: String,
    /// Set if it has started.
    pub run_id: Option<String>,
    /// Otherwise, why it has not.
    pub reason: Option<String>,
}

impl App {
    /// Starts a real run, within the trigger's terms and limits. With no event named, a trigger with
    /// `batch` closes its batches, one on a schedule gets a tick, and any other its latest event.
    pub async fn run_trigger(&self, name: &str, wanted: PastEvent) -> Result<AskedRun> {
        let entry = super::find(name, self.triggers_in_effect().await?)?;
        if entry.state == State::Paused {
            let text =
                format!("the trigger is paused; `rouse trigger resume {name}` turns it back on");
            return Err(ErrorKind::Conflict.because(text));
        }
        let is_unnamed = wanted.id.is_none() && !wanted.fetch;
        let needs_a_tick = entry.waiting == 0 && self.tick_now(&entry.terms, None).is_some();
        let (subject, position) = match is_unnamed && entry.terms.batch.is_some() && !needs_a_tick {
            true => self.close_batches(name).await?,
            false => {
                let event = self.event_to_run(name, &entry.terms, &wanted).await?;
                let subject = format!("the event {}", event.event_id);
                let add = self.change(name, move |tx, name| match registry::get(tx, name)? {
                    Some(_) => run_now::add(tx, name, &event).map(Ok),
                    None => Ok(Err(TriggerError::Unknown(name.into()))),
                });
                (subject, add.await?.1)
            }
        };
        let started = self.wait_for_start(name, position).await?;
        Ok(AskedRun {
            subject,
            run_id: started.clone().ok(),
            reason: started.err(),
        })
    }

    async fn close_batches(&self, name: &str) -> Result<(String, u64)> {
        let close = self.change(name, |tx, name| run_now::close_batches(tx, name).map(Ok));
        let (count, last) = close.await?.1.ok_or_else(|| {
            ErrorKind::Conflict.because(
                "no event waits for a batch, so there is no run; name a past event to run on",
            )
        })?;
        Ok((
            format!("the {} in its inbox", counted(count, "event")),
            last,
        ))
    }

    async fn event_to_run(
        &self,
        name: &str,
        terms: &Trigger,
        wanted: &PastEvent,
    ) -> Result<Occurrence> {
        let past = self.past_event(name, terms, wanted).await?;
        let tick = self
            .tick_now(terms, past.as_ref())
            .filter(|_| wanted.id.is_none());
        let misses = past
            .iter()
            .filter(|_| tick.is_none())
            .flat_map(|it| self.misses(terms, it));
        let miss = Vec::from_iter(misses).pop();
        let event = tick.or(past).ok_or_else(|| {
            ErrorKind::NotFound.because(format!(
                "no {} event is stored yet, so there is nothing to run on",
                terms.event
            ))
        })?;
        let verdict = trial(name, terms, &event)
            .preview(&self.live().host)
            .verdict;
        let reason = match (miss, verdict) {
            (Some(miss), _) => format!("it fails the filter `{}`", miss.filter),
            (None, FilterOutcome::Passed { .. }) => return Ok(event),
            (None, FilterOutcome::Filtered { reason } | FilterOutcome::Undecided { reason }) => {
                reason
            }
        };
        Err(ErrorKind::Conflict.because(format!(
            "the trigger's terms give the event {} no run: {reason}",
            event.event_id
        )))
    }

    /// The run's id, or why it has not started.
    async fn wait_for_start(&self, name: &str, position: u64) -> Result<Result<String, String>> {
        if !self.is_server && !self.store.is_served().await? {
            return Ok(Err("it waits for `rouse up` to start".into()));
        }
        let deadline = Instant::now() + PATIENCE;
        loop {
            let name = name.to_owned();
            let run = self
                .store
                .read(move |tx| run_now::run_of(tx, &name, position))
                .await?;
            if run.is_ok() || Instant::now() >= deadline {
                return Ok(run);
            }
            sleep(INTERVAL).await;
        }
    }
}
