//! Gemini CLI.
//!
//! It takes an MCP server only from the settings of a trusted folder that it starts in, and to
//! trust a checkout is to run its hooks. So it starts in a folder that Rouse fills, and the workdir
//! is one more that it may use.

use std::{ffi::OsString, fs, os::unix::fs::symlink, path::Path, process::Command};

use serde_json::{Value, json};

use super::{Report, allowed, start_with};
use crate::{
    agents::{
        MCP_SERVER, Unavailable,
        workspace::{Output, TOKEN_VARIABLE, Workspace, variable},
    },
    config::agent::Ability,
};

const HOME: &str = "GEMINI_CLI_HOME";
const POLICY: &str = "policy.toml";

/// Its exit code when it has no way to sign in.
const SIGNED_OUT: i32 = 41;

fn tools(ability: Ability) -> &'static [&'static str] {
    match ability {
        Ability::Read => &["read_file", "list_directory", "glob", "grep_search"],
        Ability::Write => &["write_file", "replace"],
        Ability::Shell => &["run_shell_command"],
        Ability::Web => &["web_fetch", "google_web_search"],
    }
}

pub(super) async fn command(workspace: &Workspace<'_>) -> Result<Command, Unavailable> {
    let start = workspace.folder.path().join("gemini");
    // An `@path` in the prompt reads from any folder that it may use, even with no tools.
    let uses_files = (workspace.config.allow.iter()).any(|ability| *ability != Ability::Web);
    let workdir = uses_files.then_some(workspace.workdir.as_path());
    let flags = [
        "--output-format=json",
        "--extensions=none",
        "--approval-mode=default",
        &format!("--policy={POLICY}"),
        &format!("--allowed-mcp-server-names={MCP_SERVER}"),
    ];
    let mut command = start_with(workspace, flags.map(OsString::from).into(), HOME);
    command
        .current_dir(&start)
        .env("GEMINI_CLI_TRUST_WORKSPACE", "true")
        .env("NO_BROWSER", "true")
        .env("NO_COLOR", "1");

    let home = variable(&command, HOME).or(variable(&command, "HOME"));
    let owners_env = home.map(|home| Path::new(home).join(".gemini/.env"));
    let (settings, policy) = (settings(workspace, workdir), policy(workspace));
    // Something always comes first, since a prompt that opens with `/` is taken for a command.
    let opening = match workdir {
        Some(workdir) => format!("Your working directory is {}.", workdir.display()),
        None => "You have no working directory.".into(),
    };
    let prompt = format!("{opening}\n\n{}", workspace.attempt.job.prompt);
    let written = workspace.in_folder(move |folder| {
        fs::create_dir_all(start.join(".gemini"))?;
        fs::write(start.join(".gemini/settings.json"), settings.to_string())?;
        fs::write(start.join(POLICY), policy)?;
        fs::write(folder.prompt_file(), prompt)?;
        // It loads the first `.env` on the way up, which could otherwise be Rouse's own.
        match owners_env.filter(|path| path.is_file()) {
            Some(owners) => symlink(owners, start.join(".gemini/.env")),
            None => fs::write(start.join(".gemini/.env"), ""),
        }
    });
    written.await?;
    Ok(command)
}

fn settings(workspace: &Workspace<'_>, workdir: Option<&Path>) -> Value {
    let mut settings = json!({
        // Its default keeps trying for minutes, which would make an outage look like a time-out.
        "general": { "maxAttempts": 4 },
        "hooksConfig": { "enabled": false },
        "skills": { "enabled": false },
        "context": {
            "includeDirectories": Vec::from_iter(workdir.map(Path::to_string_lossy)),
            "loadMemoryFromIncludeDirectories": false,
        },
    });
    match &workspace.attempt.job.tools {
        Some(access) => {
            let headers = json!({ "Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}") });
            settings["mcpServers"][MCP_SERVER] =
                json!({ "httpUrl": access.url, "headers": headers });
        }
        // The owner may well know `rouse mcp` by the same name, and a run must not get that.
        None => settings["mcp"]["excluded"] = json!([MCP_SERVER]),
    }
    settings
}

/// The highest priority wins, and these are the highest that there are.
fn policy(workspace: &Workspace<'_>) -> String {
    let allow = |matcher: String| {
        format!(
            "[[rule]]\n{matcher}\ndecision = 'allow'\nallowRedirection = true\npriority = 999\n"
        )
    };
    let mut rules = String::from("[[rule]]\ntoolName = '*'\ndecision = 'deny'\npriority = 998\n");
    rules += &allow(format!("mcpName = '{MCP_SERVER}'\ntoolName = '*'"));
    let own_tools = allowed(workspace, tools);
    rules.extend(
        own_tools
            .iter()
            .map(|tool| allow(format!("toolName = '{tool}'"))),
    );
    rules
}

pub(super) fn report(output: &Output) -> Option<Report> {
    // An error's report goes to stderr.
    let report = last_object(&output.stdout).or_else(|| last_object(&output.stderr));
    let report = report.unwrap_or_default();
    let message = report["error"]["message"].as_str();
    if output.status.code() == Some(SIGNED_OUT) {
        let (status, message) = (Some(401), message.unwrap_or(&output.stderr).into());
        return Some(Report::Error { status, message });
    }
    let Some(message) = message else {
        return Some(Report::Answer(report["response"].as_str()?.into()));
    };
    // An API error may be passed on whole, as JSON in the message.
    let whole: Value = serde_json::from_str(message).unwrap_or_default();
    Some(Report::Error {
        status: report["error"]["code"].as_u64(),
        message: whole["error"]["message"].as_str().unwrap_or(message).into(),
    })
}

/// The indented JSON object that ends a log.
fn last_object(log: &str) -> Option<Value> {
    let start = log.rfind("\n{\n").unwrap_or(0);
    let mut values = serde_json::Deserializer::from_str(&log[start..]).into_iter();
    values.next()?.ok()
}
