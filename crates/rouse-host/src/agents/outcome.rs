//! How a run ends.

use std::{io, os::unix::process::ExitStatusExt, process::ExitStatus};

use nix::sys::signal::Signal;
use rouse_config::{ByteSize, Duration};

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) outcome: Outcome,
    /// What the agent says that it spent, whatever the outcome.
    pub(crate) cost: Option<Cost>,
}

/// Millionths of a US dollar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cost(pub(crate) u64);

#[derive(Debug)]
pub(crate) enum Outcome {
    Answer(String),
    Failed(Failure),
    Unavailable(Unavailable),
    /// The caller ended it.
    Aborted,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("the agent failed ({status}){}", quote(.last_words))]
    Exit {
        status: ExitStatus,
        last_words: String,
    },
    #[error("the agent was stopped after {limit}; raise `agents.{agent}.timeout`{}", quote(.last_words))]
    Timeout {
        agent: String,
        limit: Duration,
        last_words: String,
    },
    #[error("the agent was stopped for writing more than {0}; raise `limits.run_output`")]
    Output(ByteSize),
    #[error("Rouse crashed during this run {0} times, which is `limits.run_attempts`")]
    Attempts(u32),
    #[error("lost contact with the agent: {0}")]
    Io(#[from] io::Error),
}

/// A fault that no event is to blame for, and that every other run would meet too.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("the agent cannot start: {0}")]
    CannotStart(String),
}

impl Failure {
    /// Whether SIGTERM ended the agent, directly or as a shell reports it.
    pub(crate) fn is_by_stop_signal(&self) -> bool {
        const TERM: i32 = Signal::SIGTERM as i32;
        matches!(self, Self::Exit { status, .. }
            if status.signal() == Some(TERM) || status.code() == Some(128 + TERM))
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Exit { .. } => "exit",
            Self::Timeout { .. } => "timeout",
            Self::Output(_) => "output",
            Self::Attempts(_) => "attempts",
            Self::Io(_) => "io",
        }
    }
}

impl Unavailable {
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::CannotStart(_) => "cannot_start",
        }
    }
}

fn quote(last_words: &str) -> String {
    match last_words {
        "" => String::new(),
        words => format!(". It said: {words}"),
    }
}
