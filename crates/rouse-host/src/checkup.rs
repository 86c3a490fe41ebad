//! What can be learned of agents and destinations without running one or sending anything.
//!
//! Each check gives the fault and its fix, or else the service that it depends on, if any. That URL
//! is the bare origin, which holds no secret.

use std::{fs, path::Path};

use rouse_config::Program;
use rouse_connect::Pool;
use rustix::fs::{Access, access};
use url::Url;

use crate::{
    agents::{Agent, RunFolders},
    config::{self, Destination, agent::Kind},
    destinations::{NTFY_SERVER, TELEGRAM_API},
};

pub fn agent(name: &str, agent: &config::Agent, base_dir: &Path) -> Result<Option<Url>, String> {
    // No run starts, so the folders are never used.
    let prepared = Agent::new(name, agent, base_dir, RunFolders::new(base_dir), 0);
    match (prepared.obstacle(), &agent.kind) {
        (Some(obstacle), _) => Err(obstacle),
        (None, Kind::Chat(chat)) => Ok(origin(&chat.url)),
        (None, Kind::Local(_)) => Ok(None),
    }
}

pub async fn destination(
    destination: &Destination,
    base_dir: &Path,
    pool: &Pool,
) -> Result<Option<Url>, String> {
    match destination {
        Destination::Slack { url }
        | Destination::Discord { url, .. }
        | Destination::Webhook { url, .. }
        | Destination::Telegram { url: Some(url), .. }
        | Destination::Ntfy { url: Some(url), .. } => return Ok(origin(url.expose())),
        Destination::Telegram { url: None, .. } => return Ok(TELEGRAM_API.parse().ok()),
        Destination::Ntfy { url: None, .. } => return Ok(NTFY_SERVER.parse().ok()),
        Destination::Command { command, env, .. } => {
            let program = Program::new(command.first().map_or("", String::as_str), env, base_dir);
            if !program.exists() {
                let path = program.path().display();
                return Err(format!(
                    "there is no program {path}; install it, or correct `command`"
                ));
            }
        }
        Destination::Tool { server, tool, .. } => {
            pool.tool(server, tool)
                .await
                .map_err(|error| error.to_string())?;
        }
        Destination::File { path } => can_append(&path.resolve(base_dir))?,
        Destination::Log {} => {}
    }
    Ok(None)
}

fn origin(url: &Url) -> Option<Url> {
    url.origin().ascii_serialization().parse().ok()
}

/// Missing folders are made when the first result is written.
fn can_append(path: &Path) -> Result<(), String> {
    let existing = path
        .ancestors()
        .find(|place| fs::exists(place).unwrap_or(false));
    let existing = existing.unwrap_or(path);
    let fault = match (existing == path, existing.is_dir()) {
        (true, true) => "is a folder",
        (false, false) => "is not a folder",
        _ if access(existing, Access::WRITE_OK).is_err() => "cannot be written",
        _ => return Ok(()),
    };
    Err(format!(
        "{} {fault}; set `path` to a file that you can write",
        existing.display()
    ))
}
