//! Adds Rouse's hooks to a CLI's settings, and removes them. Both CLIs have the same form of hooks.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde_json::{Map, Value, json};

use super::Cli;

/// Claude Code stops a hook after ten minutes, unless it has a timeout. This is 20 days.
const LONGEST_WAIT_SECONDS: u64 = 20 * 24 * 60 * 60;

/// Replaces Rouse's hooks with those that run `command`, or with none. Returns the file, and whether
/// it has changed.
pub(super) fn replace(cli: Cli, command: Option<&str>) -> anyhow::Result<(PathBuf, bool)> {
    let path = cli.home()?.join(match cli {
        Cli::Claude => "settings.json",
        Cli::Codex => "hooks.json",
    });
    let edit = || -> anyhow::Result<bool> {
        let before: Map<String, Value> = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Map::new(),
            Ok(text) if text.trim().is_empty() => Map::new(),
            text => serde_json::from_str(text?.trim_start_matches('\u{feff}'))
                .context("it is not a JSON object")?,
        };
        let mut settings = before.clone();
        remove(&mut settings, cli);
        if let Some(command) = command {
            add(&mut settings, cli, command).context("its `hooks` are not a table of lists")?;
        }
        if settings != before {
            write(&path, &format!("{:#}\n", json!(settings)))?;
        }
        Ok(settings != before)
    };
    let has_changed = edit().with_context(|| format!("{} was left as it is", path.display()))?;
    Ok((path, has_changed))
}

fn add(settings: &mut Map<String, Value>, cli: Cli, command: &str) -> Option<()> {
    let plain = json!({ "type": "command", "command": command });
    let mut waiting = plain.clone();
    if cli == Cli::Claude {
        (waiting["asyncRewake"], waiting["timeout"]) = (true.into(), LONGEST_WAIT_SECONDS.into());
    }
    let events = settings
        .entry("hooks")
        .or_insert(json!({}))
        .as_object_mut()?;
    for (event, group) in [
        ("SessionStart", json!({ "hooks": [waiting] })),
        ("Stop", json!({ "hooks": [waiting] })),
        (
            "PostToolUse",
            json!({ "matcher": "^mcp__.+__subscribe_event$", "hooks": [plain] }),
        ),
        ("SessionEnd", json!({ "hooks": [plain] })),
    ] {
        events
            .entry(event)
            .or_insert(json!([]))
            .as_array_mut()?
            .push(group);
    }
    Some(())
}

/// Also removes each list and table that held nothing but Rouse's hooks.
fn remove(settings: &mut Map<String, Value>, cli: Cli) {
    /// Returns false if that left a list empty which was not.
    fn retain(list: Option<&mut Value>, keeps: impl FnMut(&mut Value) -> bool) -> bool {
        let Some(Value::Array(items)) = list.filter(|it| **it != json!([])) else {
            return true;
        };
        items.retain_mut(keeps);
        !items.is_empty()
    }

    let mark = format!(" hook run {}", cli.name());
    let is_foreign = |hook: &mut Value| {
        !hook["command"]
            .as_str()
            .is_some_and(|it| it.contains(&mark))
    };
    if let Some(Value::Object(events)) = settings.get_mut("hooks").filter(|it| **it != json!({})) {
        events.retain(|_, groups| {
            retain(Some(groups), |group| {
                retain(group.get_mut("hooks"), is_foreign)
            })
        });
        if events.is_empty() {
            settings.retain(|key, _| key != "hooks");
        }
    }
}

/// Replaces the file in one step, since a running CLI reads it. A link and the mode stay.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    if let Ok(old) = fs::metadata(&path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(&path)?;
    fs::File::open(folder)?.sync_all()
}
