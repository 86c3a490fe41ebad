//! Renews a subscription's sign-in before a confined run.
//!
//! Codex saves a sign-in only by replacing the file in the owner's folder, which no run may write.
//! A run that refreshed it would spend the refresh token and lose the new one. So a run cannot
//! refresh, and Codex does that beforehand, as the owner and with no event.

use std::{
    io::{self, Write},
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::HOME;
use crate::{
    outcome::{NoAnswer, RunFailure},
    presets::read_json,
    process::{Start, Stdout, Workspace},
    sandbox::Role,
};

/// Sends a run's own attempts to refresh to a port that is closed.
pub(super) const NO_REFRESH: (&str, &str) =
    ("CODEX_REFRESH_TOKEN_URL_OVERRIDE", "http://127.0.0.1:1");

/// An access token lasts about ten days.
const MARGIN: Duration = Duration::from_hours(48);

/// If Codex cannot renew it, the run goes ahead with the token that there is.
pub(super) async fn renew_if_due(workspace: &Workspace<'_>, file: &Path) -> Result<(), NoAnswer> {
    if expiry(file).is_some_and(|it| it > SystemTime::now() + MARGIN) {
        return Ok(());
    }
    let client = json!({ "name": "rouse", "version": env!("CARGO_PKG_VERSION") });
    let messages = [
        json!({ "id": 1, "method": "initialize", "params": { "clientInfo": client } }),
        json!({ "method": "initialized" }),
        json!({ "id": 2, "method": "account/read", "params": { "refreshToken": true } }),
    ];
    // Codex stops once its stdin ends, so `writer` lives until the reply.
    let (stdin, mut writer) = io::pipe().map_err(RunFailure::Io)?;
    for message in messages {
        writeln!(writer, "{message}").map_err(RunFailure::Io)?;
    }
    let mut command = workspace.command(&workspace.settings.command);
    // The agent's own folder may hold a stranger's files.
    let home = file.with_file_name("");
    command
        .arg("app-server")
        .current_dir(&home)
        .env(HOME, &home);
    let start = Start {
        key: "command",
        role: Role::Renewal,
        command,
        stdin: stdin.into(),
    };
    let is_reply = |line: &[u8]| serde_json::from_slice(line).is_ok_and(|it: Value| it["id"] == 2);
    workspace.output(start, Stdout::Log, is_reply).await?;
    Ok(())
}

fn expiry(file: &Path) -> Option<SystemTime> {
    let saved = read_json(file);
    let claims = saved["tokens"]["access_token"]
        .as_str()?
        .split('.')
        .nth(1)?;
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    UNIX_EPOCH.checked_add(Duration::from_secs(claims["exp"].as_u64()?))
}
