//! What the tests of every kind of agent share.

use std::{fs, path::PathBuf};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::{
    agent::Agent,
    attempt::{Job, ToolAccess},
    outcome::{AgentResult, NoAnswer},
    process::{RunFolders, new_run_id},
};

const MAX_OUTPUT: u64 = 4096;
pub(crate) const TOKEN: &str =
    "rouse_run_0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// An agent called `a`, with a folder for its configuration and data.
pub(crate) struct Fixture {
    pub(crate) agent: Agent,
    base: TempDir,
}

impl Fixture {
    pub(crate) fn new(keys: &str) -> Self {
        let base = tempfile::tempdir().unwrap();
        let mut keys = keys.replace("{BASE}", base.path().to_str().unwrap());
        // Only Rouse's own binary can set up a sandbox, so the flow tests cover that.
        if !keys.contains("url =") {
            keys.insert_str(0, "sandbox = false\n");
        }
        let agent = Agent {
            name: "a".into(),
            settings: toml::from_str(&keys).unwrap(),
            base_dir: base.path().into(),
            folders: RunFolders::new(base.path()),
            max_output: MAX_OUTPUT,
        };
        Self { agent, base }
    }

    /// An agent that runs `script`. `$BASE` is the configuration's folder.
    pub(crate) fn script(script: &str, keys: &str) -> Self {
        let fixture = Self::new(&format!(
            "command = ['sh', 'agent.sh']\nenv.BASE = '{{BASE}}'\n{keys}"
        ));
        fixture.write("agent.sh", script);
        fixture
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.base.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) async fn attempt(&self, job: Job) -> AgentResult {
        self.agent.run(job, &CancellationToken::new()).await
    }

    pub(crate) async fn run(&self, prompt: &str) -> Result<String, String> {
        outcome(self.attempt(job(prompt)).await)
    }
}

pub(crate) fn job(prompt: &str) -> Job {
    Job {
        run_id: new_run_id(),
        prompt: prompt.into(),
        event: r#"{"eventId":"e1"}"#.into(),
        ..Job::default()
    }
}

pub(crate) fn job_with_tools() -> Job {
    let (url, token) = ("http://127.0.0.1:1/mcp".into(), TOKEN.into());
    Job {
        tools: Some(ToolAccess { url, token }),
        ..job("")
    }
}

/// The answer, or else a line like `failed, exit: ...` or `held, signed_out: ...`.
pub(crate) fn outcome(ended: AgentResult) -> Result<String, String> {
    ended.answer.map_err(|why| match &why {
        NoAnswer::Failed(failure) => format!("failed, {}: {failure}", <&str>::from(failure)),
        NoAnswer::Unavailable(cause) => format!("held, {}: {cause}", <&str>::from(cause)),
        NoAnswer::Refused(cause) => format!("refused, {}: {cause}", <&str>::from(cause)),
        NoAnswer::Aborted => "aborted".into(),
    })
}

#[track_caller]
pub(crate) fn assert_no_answer(answer: Result<String, String>, start: &str, end: &str) {
    let line = answer.unwrap_err();
    assert!(line.starts_with(start) && line.ends_with(end), "{line}");
}
