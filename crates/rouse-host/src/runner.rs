//! Gives each event in a trigger's inbox its run, oldest first.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    agents::{Agent, Failure, Job, Outcome, Unavailable},
    backoff::{Backoff, insist},
    counters,
    gate::Gate,
    intake::Signals,
    journal::{Agreement, Journal, Run, Waiting},
    prompt,
    report::Report,
    run_tools::RunTools,
};

/// Timers stand still while a laptop sleeps, so a long wait is checked against the clock this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

const DISK_RECHECK: Duration = Duration::from_secs(1);

/// A service manager may signal the agent along with Rouse, whose own stop takes a moment to show.
const STOP_RACE: Duration = Duration::from_secs(2);

/// How long shutdown waits for a store that fails.
const LAST_WRITE: Duration = Duration::from_secs(3);

/// What all runners share.
pub(crate) struct Shared {
    pub(crate) journal: Journal,
    pub(crate) run_tools: RunTools,
    /// `limits.concurrent_runs`. It is fair, so a busy trigger cannot starve another.
    pub(crate) slots: Arc<Semaphore>,
    pub(crate) max_attempts: u32,
    pub(crate) tasks: TaskTracker,
    /// Start nothing more.
    pub(crate) stop: CancellationToken,
    /// End the runs that are still going.
    pub(crate) abort: CancellationToken,
}

pub(crate) struct Runner {
    pub(crate) shared: Arc<Shared>,
    pub(crate) agreement: Arc<Agreement>,
    pub(crate) agent: Arc<Agent>,
    pub(crate) signals: Arc<Signals>,
}

/// Why a trigger's events wait, so that the owner is told once and not for each event.
#[derive(Default)]
struct Hold(Option<&'static str>);

impl Hold {
    const MAX_RUNS: &str = "max_runs";

    /// That ends a fault, but `max_runs` lets a run through now and then while it still holds.
    fn run_started(&mut self) {
        self.0.take_if(|reason| *reason != Self::MAX_RUNS);
    }

    fn begin(&mut self, trigger: &str, reason: &'static str, cause: impl std::fmt::Display) {
        if self.0.replace(reason) != Some(reason) {
            counters::runs_held(reason);
            tracing::warn!(%trigger, "events wait in the inbox: {cause}");
        }
    }
}

impl Runner {
    pub(crate) async fn run(self: Arc<Self>, stop: CancellationToken) {
        let journal = &self.shared.journal;
        let starts = insist("read recent runs", || {
            journal.recent_starts(&self.agreement)
        });
        let Some(starts) = stop.run_until_cancelled(starts).await else {
            return;
        };
        let mut gate = Gate::new(self.agreement.terms.max_runs, starts);
        let trigger = &self.agreement.name;
        // Only a warning: it may be installed or mounted later, and events can wait for that.
        if let Some(obstacle) = self.agent.obstacle() {
            tracing::warn!(%trigger, "the agent will not be able to start: {obstacle}");
        }
        let (mut hold, mut backoff) = (Hold::default(), Backoff::default());
        while let Some((waiting, slot)) =
            stop.run_until_cancelled(self.next(&gate, &mut hold)).await
        {
            let start = || journal.start_run(&waiting.id, &self.agreement);
            let Some(run) = self.insist("record a run's start", start).await else {
                return;
            };
            if !waiting.admitted {
                gate.record(run.started_at);
            }
            if run.attempts > self.shared.max_attempts {
                let failure = Failure::Attempts(self.shared.max_attempts);
                self.record(&run, Err(failure)).await;
                continue;
            }
            match self.agent.obstacle() {
                None => {
                    backoff.reset();
                    hold.run_started();
                    self.shared.tasks.spawn(Arc::clone(&self).watch(run, slot));
                }
                // No fault of the event's, so it keeps its place rather than be used up.
                Some(obstacle) => {
                    drop(slot);
                    let cause = Unavailable::CannotStart(obstacle);
                    hold.begin(trigger, cause.reason(), &cause);
                    self.release(&run).await;
                    stop.run_until_cancelled(backoff.pause()).await;
                }
            }
        }
    }

    /// Waits until the first event in the inbox may run.
    async fn next(&self, gate: &Gate, hold: &mut Hold) -> (Waiting, OwnedSemaphorePermit) {
        let Shared { journal, slots, .. } = &*self.shared;
        let trigger = &self.agreement.name;
        loop {
            let Some(waiting) = insist("read an inbox", || journal.first_waiting(trigger)).await
            else {
                *hold = Hold::default();
                self.signals.event_stored.notified().await;
                continue;
            };
            if let Some(wait) = gate.wait(journal.now()).filter(|_| !waiting.admitted) {
                let rate = self.agreement.terms.max_runs;
                let cause = format!("`triggers.{trigger}.max_runs` allows {rate}");
                hold.begin(trigger, Hold::MAX_RUNS, cause);
                sleep(wait.min(LONGEST_SLEEP)).await;
                continue;
            }
            let slot = Arc::clone(slots).acquire_owned().await;
            let slot = slot.expect("the slots are never closed");
            let Err(error) = journal.ensure_room() else {
                return (waiting, slot);
            };
            drop(slot);
            hold.begin(trigger, "disk", error);
            sleep(DISK_RECHECK).await;
        }
    }

    async fn watch(self: Arc<Self>, run: Run, _slot: OwnedSemaphorePermit) {
        let Shared { stop, abort, .. } = &*self.shared;
        let (trigger, event_id) = (&run.trigger, run.event_field("eventId"));
        counters::run_started();
        tracing::info!(%trigger, ?event_id, run = %run.id, "run started");
        let job = Job {
            run_id: run.id.clone(),
            prompt: prompt::build(&self.agreement.terms.instructions, &run.event),
            event: run.event.to_string(),
            tools: None,
            timeout: None,
        };
        let outcome = match self.agent.run(job, abort).await.outcome {
            Outcome::Answer(answer) => Some(Ok(answer)),
            Outcome::Failed(failure) => Some(Err(failure)),
            Outcome::Aborted => None,
            Outcome::Unavailable(cause) => {
                tracing::warn!(%trigger, "events wait in the inbox: {cause}");
                stop.run_until_cancelled(sleep(LONGEST_SLEEP)).await;
                self.release(&run).await;
                return self.signals.event_stored.notify_one();
            }
        };
        if matches!(&outcome, Some(Err(failure)) if failure.is_by_stop_signal()) {
            let _ = tokio::time::timeout(STOP_RACE, stop.cancelled()).await;
        }
        match outcome {
            Some(Err(failure)) if failure.is_by_stop_signal() && stop.is_cancelled() => {}
            Some(outcome) => return self.record(&run, outcome).await,
            None => {}
        }
        counters::run_interrupted("shutdown");
        tracing::info!(%trigger, run = %run.id, "run stopped; it starts again when Rouse does");
        self.release(&run).await;
    }

    async fn record(&self, run: &Run, outcome: Result<String, Failure>) {
        let journal = &self.shared.journal;
        let failure = outcome.as_ref().err().map(Failure::reason);
        let report = Report::new(run, outcome, journal.now());
        let finish = || journal.finish_run(&report, &self.agreement);
        if self.insist("store a result", finish).await.is_none() {
            return;
        }
        let (trigger, event_id) = (&run.trigger, &report.event_id);
        if let Some((reason, error)) = failure.zip(report.error.as_ref()) {
            counters::run_failed(reason);
            tracing::warn!(%trigger, ?event_id, run = %run.id, ?error, "run failed");
        } else {
            counters::run_succeeded();
            tracing::info!(%trigger, ?event_id, run = %run.id, "run succeeded");
        }
        self.signals.run_finished.notify_one();
    }

    async fn release(&self, run: &Run) {
        let release = || self.shared.journal.release_run(&run.id);
        self.insist("put a run back", release).await;
    }

    /// Tries a write until it works. If it never does, it gives up after shutdown's grace, and the
    /// next start recovers the run as it would after a crash.
    async fn insist<T, F>(&self, purpose: &str, write: impl FnMut() -> F) -> Option<T>
    where
        F: Future<Output = rouse_store::Result<T>>,
    {
        let give_up = async {
            self.shared.abort.cancelled().await;
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            value = insist(purpose, write) => Some(value),
            () = give_up => None,
        }
    }
}
