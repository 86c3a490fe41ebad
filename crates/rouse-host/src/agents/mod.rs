//! The kinds of agent, one file each, and what every run of one needs.

mod command;
mod folder;
mod outcome;
mod process_tree;

use std::{path::Path, sync::Arc, time::Duration};

use command::CommandAgent;
pub(crate) use folder::RunFolders;
pub(crate) use outcome::{Cost, Ended, Failure, Outcome, Unavailable};
use tokio_util::sync::CancellationToken;

use crate::config;

/// One attempt at a run.
pub(crate) struct Job {
    pub(crate) run_id: String,
    pub(crate) prompt: String,
    /// What `ROUSE_EVENT_FILE` holds.
    pub(crate) event: String,
    pub(crate) tools: Option<ToolAccess>,
    /// The trigger's own limit. The shorter of this and the agent's applies.
    pub(crate) timeout: Option<Duration>,
}

/// The run's MCP endpoint, and its bearer token.
pub(crate) struct ToolAccess {
    pub(crate) url: String,
    pub(crate) token: String,
}

pub(crate) struct Agent(Arc<CommandAgent>);

impl Agent {
    pub(crate) fn new(
        name: &str,
        agent: &config::Agent,
        base_dir: &Path,
        folders: RunFolders,
        max_output: u64,
    ) -> Self {
        let command = CommandAgent::new(name, agent, base_dir, folders, max_output);
        Self(Arc::new(command))
    }

    /// What would keep the agent from starting, as far as can be seen without trying.
    pub(crate) fn obstacle(&self) -> Option<String> {
        self.0.obstacle()
    }

    /// Whether `allow` lets it change things by calls that Rouse does not see.
    pub(crate) fn acts_on_its_own(&self) -> bool {
        false
    }

    /// Leaves none of the run's processes or files, however it ends.
    pub(crate) async fn run(&self, job: Job, abort: &CancellationToken) -> Ended {
        let outcome = match self.0.start(job).await {
            Ok(running) => match running.finish(abort).await {
                Some(Ok(answer)) => Outcome::Answer(answer),
                Some(Err(failure)) => Outcome::Failed(failure),
                None => Outcome::Aborted,
            },
            Err(error) => Outcome::Unavailable(Unavailable::CannotStart(error.to_string())),
        };
        Ended {
            outcome,
            cost: None,
        }
    }
}

#[cfg(test)]
mod tests;
