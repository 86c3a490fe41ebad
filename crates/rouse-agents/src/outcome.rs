use std::{io, os::unix::process::ExitStatusExt, path::PathBuf, process::ExitStatus};

use nix::sys::signal::Signal;
use rouse_config::{ByteSize, Duration};
use strum::IntoStaticStr;

use crate::{conversation::Conversation, cost::Cost};

/// The outcome and the cost of one attempt.
#[derive(Debug)]
pub struct AgentResult {
    pub answer: Result<String, NoAnswer>,
    /// What the agent spent, whatever the outcome.
    pub cost: Option<Cost>,
    /// False only if the agent is known to have changed nothing with tools of its own.
    pub may_have_acted: bool,
    /// The hosts that the sandbox refused, each as `sandbox.hosts` would have to name it.
    pub refused_hosts: Vec<String>,
    /// What the next run of the job's case is to resume, if this attempt got that far.
    pub conversation: Option<Conversation>,
}

/// An attempt that ended before its agent got the prompt.
impl From<NoAnswer> for AgentResult {
    fn from(why: NoAnswer) -> Self {
        Self {
            answer: Err(why),
            cost: None,
            may_have_acted: false,
            refused_hosts: Vec::new(),
            conversation: None,
        }
    }
}

/// A failure of this one run. As a `&str`, it is the `reason` in metrics.
#[derive(Debug, thiserror::Error, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RunFailure {
    #[error("the agent failed ({status}){}", quote(.output_tail))]
    Exit {
        status: ExitStatus,
        output_tail: String,
    },
    #[error("{setting} failed ({status}){}", quote(.output_tail))]
    Prepare {
        setting: String,
        status: ExitStatus,
        output_tail: String,
    },
    #[error(
        "the agent was not started, since it would read {0:?}, a link out of its workdir; replace that with a file"
    )]
    #[strum(serialize = "prepare")]
    StrayLink(PathBuf),
    #[error("the checkout failed: {0}")]
    Checkout(String),
    /// The agent itself reported the error.
    #[error("the agent has no answer: {0}")]
    Reported(String),
    #[error("the prompt is too long for the model: {0}")]
    TooLong(String),
    #[error("the model refuses this run, though it answers another question{}", quote(.0))]
    Refused(String),
    #[error("the agent was stopped after {limit}; raise {setting}{}", quote(.output_tail))]
    Timeout {
        limit: Duration,
        setting: String,
        output_tail: String,
    },
    #[error("the agent was stopped for writing more than {0}; raise `limits.run_output`")]
    Output(ByteSize),
    #[error("the agent was stopped once it had cost ${}; raise the trigger's `max_run_cost`", .0.dollars())]
    Cost(Cost),
    #[error("Rouse crashed during this run {0} times, which is `limits.run_attempts`")]
    Attempts(u32),
    /// The agent has done nothing, so the job may be given to it again with no conversation.
    #[error("the agent no longer has this case's conversation")]
    ConversationGone,
    #[error("the model still called tools after {limit} turns; raise {setting}")]
    Turns { limit: u32, setting: String },
    #[error("lost contact with the agent: {0}")]
    Io(#[from] io::Error),
}

/// A failure that the event did not cause, and that every other run would meet too. As a `&str`, it
/// is the `reason` in metrics.
#[derive(Debug, thiserror::Error, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Unavailable {
    #[error("the agent cannot start: {0}")]
    CannotStart(String),
    #[error("the agent was not started, since it cannot be confined: {0}")]
    NoSandbox(String),
    #[error("the agent has reached a usage limit{}", quote(.0))]
    UsageLimit(String),
    #[error(
        "the agent is not signed in; sign in as the user that runs Rouse, or give the agent a \
         valid key{}", quote(.0)
    )]
    SignedOut(String),
    #[error("the agent cannot reach its model{}", quote(.0))]
    Unreachable(String),
    #[error("the agent asks to be tried later{}", quote(.0))]
    TryLater(String),
}

/// Why an attempt gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    #[error(transparent)]
    Failed(#[from] RunFailure),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// Either an outage or a rejected prompt: models give the same error for both.
    #[error(transparent)]
    Refused(Unavailable),
    #[error("the run was ended")]
    Aborted,
}

impl RunFailure {
    /// Whether SIGTERM ended the agent, directly or as a shell reports it.
    pub fn is_by_stop_signal(&self) -> bool {
        const TERM: i32 = Signal::SIGTERM as i32;
        matches!(self, Self::Exit { status, .. } | Self::Prepare { status, .. }
            if status.signal() == Some(TERM) || status.code() == Some(128 + TERM))
    }
}

impl Unavailable {
    /// Converts the error once it is known that the event caused it.
    pub fn into_failure(self) -> RunFailure {
        let (Self::CannotStart(said)
        | Self::NoSandbox(said)
        | Self::UsageLimit(said)
        | Self::SignedOut(said)
        | Self::Unreachable(said)
        | Self::TryLater(said)) = self;
        RunFailure::Refused(said)
    }
}

/// The redacted end of an agent's output, to explain a failure.
pub(crate) fn output_tail(said: &str) -> String {
    const LONGEST: usize = 2048;
    // Redact first, since truncating could leave half of a secret.
    let said = rouse_connect::redact(said);
    let start = said.ceil_char_boundary(said.len().saturating_sub(LONGEST));
    said[start..].trim().into()
}

fn quote(output_tail: &str) -> String {
    match output_tail {
        "" => String::new(),
        words => format!(". It said: {words}"),
    }
}
