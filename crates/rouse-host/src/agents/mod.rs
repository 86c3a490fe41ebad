//! The kinds of agent, one file each, and what every run of one needs.

mod acp;
mod attempt;
mod chat;
mod command;
mod folder;
mod outcome;
mod presets;
mod process;
mod process_tree;
mod trouble;
mod workspace;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

pub use self::{
    acp::bridge::{BRIDGE_COMMAND, bridge_run_tools},
    folder::end_leftover_runs,
};
use self::{attempt::Attempt, outcome::NoAnswer, workspace::Workspace};
pub(crate) use self::{
    folder::RunFolders,
    outcome::{Cost, Ended, Failure, Outcome, Unavailable},
};
use crate::config::{
    self,
    agent::{Ability, Interface, Kind, Local},
};

/// What an agent knows the run's MCP endpoint as.
const MCP_SERVER: &str = "rouse";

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

pub(crate) struct Agent {
    name: String,
    config: config::Agent,
    base_dir: PathBuf,
    folders: RunFolders,
    max_output: u64,
}

impl Agent {
    pub(crate) fn new(
        name: &str,
        agent: &config::Agent,
        base_dir: &Path,
        folders: RunFolders,
        max_output: u64,
    ) -> Self {
        Self {
            name: name.into(),
            config: agent.clone(),
            base_dir: base_dir.into(),
            folders,
            max_output,
        }
    }

    /// What would keep the agent from starting, as far as can be seen without trying.
    pub(crate) fn obstacle(&self) -> Option<String> {
        match &self.config.kind {
            Kind::Local(local) => workspace::obstacle(self, local),
            Kind::Chat(_) => None,
        }
    }

    /// Whether `allow` lets it change things by calls that Rouse does not see.
    pub(crate) fn acts_on_its_own(&self) -> bool {
        matches!(&self.config.kind, Kind::Local(Local { allow, .. })
            if allow.contains(&Ability::Write) || allow.contains(&Ability::Shell))
    }

    /// Leaves none of the run's processes or files, however it ends.
    pub(crate) async fn run(&self, job: Job, abort: &CancellationToken) -> Ended {
        let attempt = Attempt::new(self, &job, abort);
        let answer = match &self.config.kind {
            Kind::Local(local) => run_program(&attempt, local).await,
            Kind::Chat(endpoint) => chat::run(&attempt, endpoint).await,
        };
        attempt.end(answer)
    }

    /// How a message names one of its keys.
    fn setting(&self, key: &str) -> String {
        format!("`agents.{}.{key}`", self.name)
    }
}

async fn run_program(attempt: &Attempt<'_>, local: &Local) -> Result<String, NoAnswer> {
    let workspace = Workspace::open(attempt, local).await?;
    let work = async {
        command::prepare(&workspace).await?;
        match local.interface {
            Interface::Command => command::run(&workspace).await,
            Interface::Preset(preset) => presets::run(&workspace, preset).await,
            Interface::Acp => acp::run(&workspace).await,
        }
    };
    let answer = work.await;
    workspace.close().await;
    answer
}

#[cfg(test)]
mod tests;
