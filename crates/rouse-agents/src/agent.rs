use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use crate::{
    acp,
    attempt::{Attempt, Job},
    command, model,
    outcome::{AgentResult, NoAnswer, Unavailable},
    presets,
    process::{ProgramSettings, RunFolders, Workspace},
    settings::{AgentSettings, Interface, Kind},
};

/// A configured agent, with what it needs to run on this machine.
#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub settings: AgentSettings,
    /// The configuration's folder.
    pub base_dir: PathBuf,
    pub folders: RunFolders,
    /// The most bytes that an answer may have.
    pub max_output: u64,
}

impl Agent {
    /// Makes one attempt. However it ends, none of the run's processes or files remain.
    pub async fn run(&self, job: Job, abort: &CancellationToken) -> AgentResult {
        let timeout = self.settings.timeout.get();
        let attempt = Attempt::new(&self.name, timeout, self.max_output, &job, abort);
        let answer = match &self.settings.kind {
            Kind::Program(interface, program) => self.start(&attempt, *interface, program).await,
            Kind::Model(endpoint) => model::run(&attempt, endpoint).await,
        };
        attempt.end(answer)
    }

    /// Sends a prompt with no event in it, to learn whether the model answers at all.
    pub async fn probe(&self, run_id: &str, abort: &CancellationToken) -> AgentResult {
        let mut bare = self.clone();
        if let Kind::Program(_, program) = &mut bare.settings.kind {
            program.allow.clear();
            program.prepare = None;
        }
        let job = Job {
            run_id: run_id.into(),
            prompt: "Reply with the word OK, and do nothing else.".into(),
            event: "{}".into(),
            ..Job::default()
        };
        bare.run(job, abort).await
    }

    async fn start(
        &self,
        attempt: &Attempt<'_>,
        interface: Interface,
        program: &ProgramSettings,
    ) -> Result<String, NoAnswer> {
        let health = self.settings.health(&self.name, &self.base_dir);
        health.map_err(Unavailable::CannotStart)?;
        let workspace = Workspace::open(attempt, program, &self.base_dir, &self.folders).await?;
        let work = async {
            command::prepare(&workspace).await?;
            match interface {
                Interface::Command => command::run(&workspace).await,
                Interface::Preset(preset) => presets::run(&workspace, preset).await,
                Interface::Acp => acp::run(&workspace).await,
            }
        };
        let answer = work.await;
        workspace.close().await;
        answer
    }
}
