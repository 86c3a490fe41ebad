//! A real `rouse up`, in a temporary folder and on free loopback ports.

use std::{
    env,
    fs::{self, File},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use rouse_app::config::FILE_NAME;
use rouse_ids::random_hex;
use serde::{Deserialize, de::DeserializeOwned};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{sleep, timeout},
};

use crate::commands::up::UP_AT;

use super::agent::WORKDIR;

const SETUP: &str = r#"listen   = "127.0.0.1:0"
console  = "127.0.0.1:0"
data_dir = "data"

[tokens.demo]
secret    = "${ROUSE_DEMO_TOKEN}"
subscribe = ["github.*"]
"#;

const LOG: &str = "rouse.log";

/// Each step takes milliseconds; this only keeps a broken one from hanging.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);

/// Longer than an agent's `timeout`, which gives the better message.
const RUN_TIMEOUT: Duration = Duration::from_mins(16);

/// The demo's `rouse up` process, with its folder and its secrets.
pub(super) struct DemoServer {
    pub(super) url: String,
    pub(super) webhook_secret: String,
    pub(super) token: String,
    up: Child,
    pub(super) folder: TempDir,
}

/// A line of `results.jsonl`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Saved {
    pub(super) event_id: String,
    pub(super) run_id: String,
    pub(super) output: Option<String>,
    pub(super) error: Option<String>,
}

/// A notice in `results.jsonl`, which says why events wait.
#[derive(Deserialize)]
struct SavedNotice {
    notice: String,
}

impl DemoServer {
    pub(super) async fn start(configuration: &str) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix("rouse-demo-").context("cannot make a folder")?;
        let path = |name| folder.path().join(name);
        fs::write(path(FILE_NAME), format!("{SETUP}\n{configuration}"))?;
        fs::create_dir(path(WORKDIR))?;
        fs::write(path(WORKDIR).join("agent.sh"), include_str!("agent.sh"))?;
        let (webhook_secret, token) = (random_hex::<16>(), random_hex::<16>());
        let up = Command::new(env::current_exe()?)
            .args(["up", "--config", FILE_NAME])
            .current_dir(&folder)
            .env("GITHUB_WEBHOOK_SECRET", &webhook_secret)
            .env("ROUSE_DEMO_TOKEN", &token)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(path(LOG))?)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start `rouse up`")?;
        let mut server = Self {
            url: String::new(),
            webhook_secret,
            token,
            up,
            folder,
        };
        let url = server.announced_url().await;
        server.url = url.ok_or_else(|| server.failure("`rouse up` did not start"))?;
        Ok(server)
    }

    async fn announced_url(&mut self) -> Option<String> {
        let mut lines = BufReader::new(self.up.stdout.as_mut()?).lines();
        let line = timeout(TIMEOUT, lines.next_line()).await.ok()?.ok()??;
        line.strip_prefix(UP_AT).map(str::to_owned)
    }

    /// Empty if there is no such file yet.
    pub(super) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    /// The lines of `results.jsonl` that are of this kind.
    pub(super) fn lines<T: DeserializeOwned>(&self) -> Vec<T> {
        let text = self.read("results.jsonl");
        let parse = |line| serde_json::from_str(line).ok();
        text.lines().filter_map(parse).collect()
    }

    pub(super) async fn result_of(&self, event_id: &str) -> anyhow::Result<Saved> {
        let wait = async {
            loop {
                if let Some(SavedNotice { notice }) = self.lines().pop() {
                    // Drop the notice's first part, which is about resuming.
                    let (_, cause) = notice.split_once(": ").unwrap_or(("", &notice));
                    bail!("{cause}");
                }
                let mut results = self.lines::<Saved>().into_iter();
                match results.find(|r| r.event_id == event_id) {
                    Some(saved) => return Ok(saved),
                    None => sleep(Duration::from_millis(10)).await,
                }
            }
        };
        let saved = timeout(RUN_TIMEOUT, wait).await;
        saved.map_err(|_| self.failure("no result was saved"))?
    }

    /// An error with the log in it, since the folder is about to go.
    pub(super) fn failure(&self, what: &str) -> anyhow::Error {
        anyhow!("{what}. Its log says:\n{}", self.read(LOG).trim_end())
    }

    /// Ends `rouse up` and any agent at work, and only then removes its folder.
    pub(super) async fn close(mut self) {
        let _ = self.up.kill().await;
        rouse_agents::RunFolders::new(&self.folder.path().join("data")).clear_leftovers();
    }
}
