//! One agent outside any run, so that the owner can see and try what it reaches.

use anyhow::Context;
use rouse_agents::{Agent, RunFolders};
use tempfile::TempDir;

use crate::{config::Config, error::ErrorKind};

/// The agent, and the temporary folder that takes the place of its runs'.
pub fn agent(config: &Config, name: &str) -> anyhow::Result<(Agent, TempDir)> {
    let settings = config.host.agents.get(name).ok_or_else(|| {
        let names = Vec::from_iter(config.host.agents.keys().map(String::as_str)).join(", ");
        ErrorKind::Invalid.because(match names.is_empty() {
            true => "the configuration has no agent; add one under [agents]".into(),
            false => format!("there is no agent {name:?}; the configuration has {names}"),
        })
    })?;
    config.storage.prepare_folder()?;
    let scratch = tempfile::tempdir().context("cannot make a folder for the run")?;
    let (folders, base_dir) = (RunFolders::new(scratch.path()), &config.storage.base_dir);
    folders.protect(config.host.protected(base_dir));
    let agent = Agent {
        name: name.into(),
        settings: settings.clone(),
        base_dir: base_dir.clone(),
        folders,
        max_output: config.host_limits.run_output,
    };
    Ok((agent, scratch))
}
