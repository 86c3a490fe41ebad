use std::{collections::BTreeSet, io, path::PathBuf, process::ExitStatus};

use tokio_util::sync::CancellationToken;

use crate::{
    acp,
    attempt::{Attempt, Job},
    command, model,
    outcome::{AgentResult, NoAnswer, Unavailable},
    presets,
    process::{RunFolders, Workspace, new_run_id},
    sandbox,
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
        let attempt = self.attempt(&job, abort);
        let answer = match &self.settings.kind {
            Kind::Program(interface, _) => self.start(&attempt, *interface).await,
            Kind::Model(endpoint) => model::run(&attempt, endpoint).await,
        };
        attempt.end(answer)
    }

    /// Runs a command in the agent's folder, confined as the agent is. Its output is the answer.
    pub async fn exec(&self, job: Job, words: &[String], abort: &CancellationToken) -> AgentResult {
        let attempt = self.attempt(&job, abort);
        let answer = async {
            let workspace = self.open(&attempt).await?;
            let answer = command::exec(&workspace, words).await;
            workspace.close().await;
            answer
        };
        let answer = answer.await;
        attempt.end(answer)
    }

    /// Runs a command on the owner's terminal, with what a run of the agent could reach. Returns
    /// how it exited, and the hosts that it was refused.
    pub async fn try_out(&self, words: &[String]) -> Result<(ExitStatus, Vec<String>), NoAnswer> {
        let job = Job {
            run_id: new_run_id(),
            event: "{}".into(),
            ..Job::default()
        };
        let abort = CancellationToken::new();
        let attempt = self.attempt(&job, &abort);
        let workspace = self.open(&attempt).await?;
        let status = workspace.try_out(words).await;
        workspace.close().await;
        let cannot = |error| Unavailable::CannotStart(format!("{}: {error}", words.join(" ")));
        Ok((status.map_err(cannot)?, attempt.refused_hosts.into_inner()))
    }

    /// What a run may read outside the system, as the agent's own program. This does blocking I/O.
    pub fn installation(&self) -> io::Result<BTreeSet<PathBuf>> {
        let Kind::Program(_, program) = &self.settings.kind else {
            return Ok(BTreeSet::new());
        };
        let words = [&program.command[..], &program.args].concat();
        let mut command = program.command(&words, &self.base_dir);
        command.current_dir(program.workdir(&self.base_dir).unwrap_or("/".into()));
        sandbox::installation(&command, &self.base_dir, &self.folders.protected())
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

    fn attempt<'a>(&'a self, job: &'a Job, abort: &'a CancellationToken) -> Attempt<'a> {
        let (timeout, prices) = (self.settings.timeout.get(), self.settings.prices.clone());
        Attempt::new(&self.name, timeout, self.max_output, prices, job, abort)
    }

    async fn open<'a>(&'a self, attempt: &'a Attempt<'a>) -> Result<Workspace<'a>, NoAnswer> {
        let Kind::Program(_, program) = &self.settings.kind else {
            let cause = "an agent with a `url` starts no program, and so has no folder";
            return Err(Unavailable::CannotStart(cause.into()).into());
        };
        let confinement = self.settings.confinement()?;
        let health = self.settings.find_files(&self.name, &self.base_dir);
        health.map_err(Unavailable::CannotStart)?;
        Workspace::open(attempt, program, &self.base_dir, &self.folders, confinement).await
    }

    async fn start(&self, attempt: &Attempt<'_>, interface: Interface) -> Result<String, NoAnswer> {
        let workspace = self.open(attempt).await?;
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
