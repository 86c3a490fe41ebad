//! The kinds of agent, one file each, and what every run of one needs.

mod command;
mod folder;
mod process_tree;

use std::{io, os::unix::process::ExitStatusExt, process::ExitStatus};

pub(crate) use command::{CommandAgent, Running};
pub(crate) use folder::RunFolders;
use nix::sys::signal::Signal;
use rouse_config::{ByteSize, Duration};

/// An agent's answer, or why there is none.
pub(crate) type Outcome = Result<String, Failure>;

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

fn quote(last_words: &str) -> String {
    match last_words {
        "" => String::new(),
        words => format!(". It said: {words}"),
    }
}

#[cfg(test)]
mod tests;
