//! The limits and the cost of one attempt at a run, for any kind of agent.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rouse_config::ByteSize;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    conversation::{Conversation, JobCase},
    cost::{Cost, Meter, Prices},
    outcome::{AgentResult, NoAnswer, RunFailure},
};

/// An attempt's time is counted in steps of at most this length.
const STEP: Duration = Duration::from_secs(1);

/// A step that ends this late shows that Rouse was suspended.
const LATE: Duration = Duration::from_millis(250);

/// The server name under which an agent sees the run's MCP endpoint.
pub(crate) const MCP_SERVER: &str = "rouse";

/// What an agent is given for one attempt at a run.
#[derive(Clone, Default)]
pub struct Job {
    pub run_id: String,
    pub prompt: String,
    /// What `ROUSE_EVENT_FILE` holds.
    pub event: String,
    pub tools: Option<ToolAccess>,
    /// The trigger's own limit. The shorter of this and the agent's applies.
    pub timeout: Option<Duration>,
    /// The cost at which the attempt is stopped.
    pub max_cost: Option<Cost>,
    /// Further files that this run may read, such as its event's attachments.
    pub read: Vec<PathBuf>,
    pub case: Option<JobCase>,
}

/// The run's MCP endpoint, and its bearer token.
#[derive(Clone)]
pub struct ToolAccess {
    pub url: String,
    pub token: String,
}

/// A [`Job`] in progress. It enforces the time limit, and records the cost.
pub(crate) struct Attempt<'a> {
    agent: &'a str,
    timeout: Duration,
    max_output: u64,
    pub(crate) job: &'a Job,
    pub(crate) abort: &'a CancellationToken,
    /// The time spent so far. Waiting for the `workdir` lock does not count.
    used: Mutex<Duration>,
    may_have_acted: AtomicBool,
    pub(crate) meter: Arc<Meter>,
    pub(crate) refused_hosts: Mutex<Vec<String>>,
    /// The conversation as this attempt leaves it, once the agent has taken it up.
    conversation: Mutex<Option<Conversation>>,
}

/// Why [`Attempt::within`] stopped waiting.
pub(crate) enum Interruption {
    TimedOut,
    TooDear,
    Aborted,
}

impl<'a> Attempt<'a> {
    pub(crate) fn new(
        agent: &'a str,
        timeout: Duration,
        max_output: u64,
        prices: Prices,
        job: &'a Job,
        abort: &'a CancellationToken,
    ) -> Self {
        let resumed = job.case.as_ref().and_then(|it| it.conversation.as_ref());
        let before = Cost(resumed.map_or(0, |it| it.spent));
        Self {
            agent,
            timeout,
            max_output,
            job,
            abort,
            used: Mutex::default(),
            may_have_acted: AtomicBool::new(false),
            meter: Arc::new(Meter::new(prices, job.max_cost, before)),
            refused_hosts: Mutex::default(),
            conversation: Mutex::new(None),
        }
    }

    /// Waits for `work` until the attempt's time or money runs out, or it is aborted.
    pub(crate) async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Interruption> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = self.use_up_time() => Err(Interruption::TimedOut),
            () = self.meter.exceeded.cancelled() => Err(Interruption::TooDear),
            () = self.abort.cancelled() => Err(Interruption::Aborted),
        }
    }

    /// Time while Rouse was suspended does not count, since the agent may have answered meanwhile.
    async fn use_up_time(&self) {
        let (limit, _) = self.time_limit();
        loop {
            let step = limit.saturating_sub(*self.used.lock()).min(STEP);
            if step.is_zero() {
                return;
            }
            let due = Instant::now() + step;
            sleep_until(due).await;
            if due.elapsed() < LATE {
                *self.used.lock() += step;
            }
        }
    }

    /// Records whether the agent may have changed anything with its own tools so far.
    pub(crate) fn may_have_acted(&self, may_have: bool) {
        self.may_have_acted.store(may_have, Relaxed);
    }

    pub(crate) fn explain(&self, interruption: Interruption, output_tail: String) -> NoAnswer {
        let (limit, setting) = self.time_limit();
        match interruption {
            Interruption::Aborted => NoAnswer::Aborted,
            Interruption::TooDear => self.too_dear(),
            Interruption::TimedOut => NoAnswer::Failed(RunFailure::Timeout {
                limit: limit.into(),
                setting,
                output_tail,
            }),
        }
    }

    fn time_limit(&self) -> (Duration, String) {
        match self.job.timeout {
            Some(triggers) if triggers < self.timeout => {
                (triggers, "the trigger's `timeout`".into())
            }
            _ => (self.timeout, self.setting("timeout")),
        }
    }

    /// The full name of one of the agent's settings, for messages.
    pub(crate) fn setting(&self, key: &str) -> String {
        format!("`agents.{}.{key}`", self.agent)
    }

    pub(crate) fn longest_answer(&self) -> usize {
        self.max_output.try_into().unwrap_or(usize::MAX)
    }

    /// The size limit of a JSON message that holds the escaped answer and other fields.
    pub(crate) fn longest_message(&self) -> usize {
        const OTHER_THINGS: usize = 8 << 20;
        (self.longest_answer().saturating_mul(2)).saturating_add(OTHER_THINGS)
    }

    pub(crate) fn too_long(&self) -> NoAnswer {
        RunFailure::Output(ByteSize::new(self.max_output)).into()
    }

    fn too_dear(&self) -> NoAnswer {
        RunFailure::Cost(self.meter.total().unwrap_or(Cost(0))).into()
    }

    /// The conversation that this attempt is to resume.
    pub(crate) fn resumes(&self) -> Option<&Conversation> {
        self.job.case.as_ref()?.conversation.as_ref()
    }

    /// The id of that conversation, for an agent that keeps it.
    pub(crate) fn resumed_id(&self) -> Option<&str> {
        self.resumes()?.id.as_deref()
    }

    /// Records the conversation that the case's next run is to resume.
    pub(crate) fn keep(&self, conversation: Conversation) {
        *self.conversation.lock() = Some(conversation);
    }

    /// Records the id under which the agent keeps the conversation.
    pub(crate) fn keep_id(&self, id: &str) {
        self.keep(Conversation {
            id: Some(id.into()),
            ..Conversation::default()
        });
    }

    pub(crate) fn end(self, answer: Result<String, NoAnswer>) -> AgentResult {
        let answer = answer.and_then(|answer| match answer.len() > self.longest_answer() {
            true => Err(self.too_long()),
            false => Ok(answer.trim_end().into()),
        });
        // The agent may have stopped by itself, or because the proxy refused it.
        let answer = answer.map_err(|why| match self.meter.exceeded.is_cancelled() {
            true if !matches!(why, NoAnswer::Aborted) => self.too_dear(),
            _ => why,
        });
        let Cost(spent) = self.meter.running_total();
        let conversation = self.conversation.into_inner();
        let conversation = conversation.filter(|_| self.job.case.is_some());
        AgentResult {
            answer,
            conversation: conversation.map(|it| Conversation { spent, ..it }),
            cost: self.meter.total(),
            refused_hosts: self.refused_hosts.into_inner(),
            may_have_acted: self.may_have_acted.into_inner(),
        }
    }
}
