//! One attempt at a run, from its record in the store to the record of its end.

use std::{sync::Arc, time::Duration};

use metrics::counter;
use rouse_agents::{Agent, Conversation, Cost, Job, NoAnswer, RunFailure, Unavailable};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    AttemptPlan, AttemptResult, NextStep, Run, RunContext, Runner, case_attempt,
    event_files::Copies, forward, prompt,
};
use crate::{gate::AttemptEnd, retry::retry_forever, run_tools::Asking};

/// A service manager may signal the agent and Rouse together. Rouse waits this long for its signal.
const STOP_RACE: Duration = Duration::from_secs(2);

impl Runner {
    /// Puts the attempt on record. `None` if there is nothing to attempt after all.
    pub(super) async fn start(&self, plan: AttemptPlan) -> Option<Arc<Run>> {
        let (context, agreement) = (&self.context, &self.agreement);
        let plan = Arc::new(plan);
        if self.offers(&plan.work) {
            let offer = || context.db.offer(agreement, &plan);
            context
                .retry_forever("offer a run to sessions", offer)
                .await;
            self.gate.lock().started(&plan.work, context.db.now());
            return None;
        }
        let start = || context.db.start_attempt(agreement, &plan);
        let run = context.retry_forever("record a run's start", start).await;
        self.gate.lock().started(&plan.work, context.db.now());
        run.flatten().map(Arc::new)
    }

    pub(super) async fn attempt(
        self: Arc<Self>,
        run: Arc<Run>,
        _slot: Option<OwnedSemaphorePermit>,
    ) {
        let (context, channels) = (&self.context, &self.channels);
        let was_refused = self.refused.lock().contains(run.id());
        let ending = match &self.agent {
            _ if run.crashes >= context.limits.run_attempts => {
                let failure = RunFailure::Attempts(context.limits.run_attempts);
                AttemptResult::caused_by(AttemptEnd::Exhausted, &failure)
            }
            None => forward::answer(&run.agreement.terms, &run.plan.events),
            Some(agent) => supervise(context, agent, &run, was_refused).await,
        };

        // The gate and the loop detector learn of it before the store does, and so before the next
        // start.
        self.note_writes(run.id()).await;
        let now = context.db.now();
        if ending.end == AttemptEnd::Answered {
            (self.loops.lock()).answered(run.id(), &run.agreement.name, &ending.text);
        }
        self.loops.lock().ended(run.id(), now);
        self.gate.lock().ended(ending.end, now);
        // Each attempt would add its prompt to the case's conversation, so a probe comes first.
        let has_resumed = ending
            .conversation
            .as_ref()
            .is_some_and(Conversation::is_programs);
        if ending.reason == AttemptResult::REFUSED
            || (ending.end == AttemptEnd::Unavailable && has_resumed)
        {
            self.refused.lock().insert(run.id().into());
        }

        let end = || (context.db).end_attempt(&run, &ending, &context.limits);
        if let Some(next_step) = context.retry_forever("store a result", end).await {
            if !matches!(next_step, Some(NextStep::Requeue | NextStep::Retry(_))) {
                self.refused.lock().remove(run.id());
            }
            log(&run, &ending, next_step);
        }
        channels.attempt_ended.notify_one();
        channels.run_finished.notify_one();
    }
}

/// Has the agent work on the run, until it ends, the owner cancels it or Rouse stops.
async fn supervise(
    context: &RunContext,
    agent: &Agent,
    run: &Run,
    was_refused: bool,
) -> AttemptResult {
    let (trigger, event_id) = (&run.agreement.name, &run.last_event()["eventId"]);
    counter!("rouse_runs_started_total").increment(1);
    tracing::info!(%trigger, event_id = ?event_id.as_str().unwrap_or_default(), run = %run.id(), "run started");
    let abort = context.abort.child_token();
    let cancel = async {
        let mut changes = context.db.store.changes();
        while !retry_forever("read a run", || context.db.is_cancelled(run.id())).await {
            let _ = changes.changed().await;
        }
        abort.cancel();
        std::future::pending().await
    };
    tokio::select! {
        ending = probe_and_run(context, agent, run, was_refused, &abort) => ending,
        never = cancel => never,
    }
}

/// Runs the agent. If the model refused this run before, a probe comes first. If it refuses the
/// probe too, it is down. Otherwise another refusal fails only this run, and delays no others.
async fn probe_and_run(
    context: &RunContext,
    agent: &Agent,
    run: &Run,
    was_refused: bool,
    abort: &CancellationToken,
) -> AttemptResult {
    if !was_refused {
        return run_agent(context, agent, run, false, abort).await;
    }
    let probe = agent.probe(run.id(), abort).await;
    let ending = match probe.answer {
        Err(NoAnswer::Unavailable(cause) | NoAnswer::Refused(cause)) => {
            not_begun(AttemptResult::caused_by(AttemptEnd::Unavailable, &cause))
        }
        Err(NoAnswer::Aborted) => not_begun(stopped()),
        Ok(_) | Err(NoAnswer::Failed(_)) => run_agent(context, agent, run, true, abort).await,
    };
    let costs = [probe.cost, ending.cost].into_iter().flatten();
    let cost = costs.reduce(|one, other| Cost(one.0.saturating_add(other.0)));
    AttemptResult { cost, ..ending }
}

fn stopped() -> AttemptResult {
    let cause = "Rouse was stopped during the run";
    AttemptResult::new(AttemptEnd::CutShort, "shutdown", cause)
}

/// Marks an attempt as safe to repeat, because its agent never got the event.
fn not_begun(ending: AttemptResult) -> AttemptResult {
    AttemptResult {
        may_repeat: true,
        ..ending
    }
}

/// Runs the agent with its tools. The run's token for those tools is revoked before this returns.
async fn run_agent(
    context: &RunContext,
    agent: &Agent,
    run: &Run,
    model_is_up: bool,
    abort: &CancellationToken,
) -> AttemptResult {
    let files = match abort.run_until_cancelled(Copies::of(context, run)).await {
        Some(Ok(files)) => files,
        Some(Err(error)) => {
            let cause = format!("its event's files cannot be copied: {error}");
            let cause = Unavailable::CannotStart(cause);
            return not_begun(AttemptResult::caused_by(AttemptEnd::Unavailable, &cause));
        }
        None => return not_begun(stopped()),
    };
    let asking = run.plan.turn.as_ref().map(|turn| Asking {
        agreement: Arc::clone(&run.agreement),
        case_id: turn.id.clone(),
    });
    let (terms, tools) = (&run.agreement.terms, context.tools(asking));
    let endpoint = tools.open(run.id(), &terms.tools, agent.settings.longest_tool_result());
    let endpoint = match abort.run_until_cancelled(endpoint).await {
        Some(Ok(endpoint)) => endpoint,
        Some(Err(error)) => {
            let ending = AttemptResult::new(AttemptEnd::Unavailable, AttemptResult::TOOLS, error);
            return not_begun(ending);
        }
        None => return not_begun(stopped()),
    };
    let mut job = Job {
        run_id: run.id().into(),
        prompt: run.plan.prompt.clone().unwrap_or_default(),
        tools: endpoint.as_ref().map(|endpoint| endpoint.access.clone()),
        timeout: terms.timeout.map(Into::into),
        max_cost: terms.max_run_cost.map(|it| Cost(it.millionths())),
        ..Job::default()
    };
    let mut event = prompt::event_file(terms, &run.plan.events);
    if let Some(files) = &files {
        files.give(&mut job, &mut event);
    }
    job.event = event.to_string();
    let result = match &run.plan.turn {
        Some(turn) => case_attempt::run(context, agent, run, turn, job, abort).await,
        None => agent.run(job, abort).await,
    };
    drop(endpoint);
    let mut may_repeat = !result.may_have_acted;
    let ending = match result.answer {
        Ok(answer) => AttemptResult::new(AttemptEnd::Answered, "answered", answer),
        Err(NoAnswer::Failed(failure))
            if failure.is_by_stop_signal()
                && timeout(STOP_RACE, context.stop.cancelled()).await.is_ok() =>
        {
            stopped()
        }
        // A retry would spend as much again.
        Err(NoAnswer::Failed(failure @ RunFailure::Cost(_))) => {
            AttemptResult::caused_by(AttemptEnd::Exhausted, &failure)
        }
        Err(NoAnswer::Failed(failure)) => {
            // By setting `retry` for a command, the owner has asked to repeat it after a failure.
            let has_exited = matches!(failure, RunFailure::Exit { .. });
            may_repeat |= has_exited && agent.settings.is_command() && terms.has_own_retry();
            AttemptResult::caused_by(AttemptEnd::Failed, &failure)
        }
        Err(NoAnswer::Refused(cause)) if model_is_up => {
            AttemptResult::caused_by(AttemptEnd::Failed, &cause.into_failure())
        }
        Err(NoAnswer::Refused(cause)) => {
            AttemptResult::new(AttemptEnd::Unavailable, AttemptResult::REFUSED, cause)
        }
        Err(NoAnswer::Unavailable(cause)) => {
            AttemptResult::caused_by(AttemptEnd::Unavailable, &cause)
        }
        Err(NoAnswer::Aborted) => stopped(),
    };
    AttemptResult {
        cost: result.cost,
        conversation: result.conversation,
        refused_hosts: result.refused_hosts,
        may_repeat,
        ..ending
    }
}

/// Logs and counts an attempt's end. Notices for the owner are logged separately.
pub(super) fn log(run: &Run, ending: &AttemptResult, next_step: Option<NextStep>) {
    let event_id = run.last_event()["eventId"].as_str().unwrap_or_default();
    let (trigger, run, error) = (&run.agreement.name, run.id(), &ending.text);
    match (ending.end, next_step) {
        (_, None) => tracing::info!(%trigger, %run, "run cancelled"),
        (AttemptEnd::Answered, _) => {
            counter!("rouse_runs_succeeded_total").increment(1);
            tracing::info!(%trigger, ?event_id, %run, "run succeeded");
        }
        (_, Some(NextStep::Retry(pause))) => {
            counter!("rouse_runs_retried_total", "reason" => ending.reason).increment(1);
            let pause = rouse_config::Duration::from(pause);
            tracing::warn!(%trigger, ?event_id, %run, ?error, "run failed; trying again in {pause}");
        }
        (AttemptEnd::Failed | AttemptEnd::Exhausted, _) => {
            counter!("rouse_runs_failed_total", "reason" => ending.reason).increment(1);
            tracing::warn!(%trigger, ?event_id, %run, ?error, "run failed");
        }
        (AttemptEnd::Unavailable, Some(NextStep::Hold)) => count_held(ending.reason),
        (AttemptEnd::Unavailable, _) => {
            count_held(ending.reason);
            tracing::info!(%trigger, %run, reason = ending.reason, "run put back, as its agent cannot work");
        }
        (AttemptEnd::CutShort, _) => {
            counter!("rouse_runs_interrupted_total", "reason" => ending.reason).increment(1);
            tracing::info!(%trigger, %run, "run stopped with Rouse");
        }
    }
}

/// Counts one occasion on which a trigger's events had to wait.
pub(super) fn count_held(reason: &'static str) {
    counter!("rouse_runs_held_total", "reason" => reason).increment(1);
}
