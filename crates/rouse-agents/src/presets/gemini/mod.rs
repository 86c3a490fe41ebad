//! Gemini CLI.
//!
//! Gemini CLI reads MCP servers only from the settings of a trusted start folder, and trusting a
//! checkout would run its hooks. So it starts in a folder that Rouse fills, and gets the workdir as
//! an additional directory.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use async_trait::async_trait;
use rouse_config::EnvFile;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::{
    Account, Preset, PresetInfo, Report, allowed, folder_in, only_reads, open_prompt_with,
    owners_home, read_json, start_with,
};
use crate::{
    attempt::MCP_SERVER,
    cost::{Meter, Tokens},
    outcome::{NoAnswer, RunFailure},
    process::{Ability, Output, ProgramSettings, TOKEN_VARIABLE, Workspace, remove_folder},
    sandbox::{Refresh, SignIn},
};

const HOME: &str = "GEMINI_CLI_HOME";
const SIGN_INS: [&str; 2] = ["oauth_creds.json", "gemini-credentials.json"];
const POLICY: &str = "policy.toml";
const CONTEXT: &str = "GEMINI.md";

/// Gemini CLI's exit code when it has no way to sign in.
const SIGNED_OUT: i32 = 41;

const NO_ACCESS: &str = "Error authenticating: ";

/// The preset for Gemini CLI.
pub(super) struct Gemini;

#[async_trait]
impl Preset for Gemini {
    fn info(&self) -> PresetInfo {
        PresetInfo {
            name: "gemini",
            product: "Gemini CLI",
            home_variable: HOME,
            sign_in_variables: &[
                "GEMINI_API_KEY",
                "GOOGLE_CLOUD_PROJECT",
                "GOOGLE_GEMINI_BASE_URL",
            ],
            usage_errors: &["Unknown argument"],
        }
    }

    fn account(&self, settings: &ProgramSettings) -> Account {
        let folder = owners_folder(settings);
        let saved = EnvFile::read(&folder.join(".env"))
            .into_iter()
            .flat_map(EnvFile::into_variables);
        // The file may hold other programs' secrets too.
        let is_own = |name: &str| self.info().sign_in_variables.contains(&name);
        let own = saved.filter_map(|(name, it)| is_own(&name).then_some((name, it.ok()?)));
        let mut files = SIGN_INS.iter().map(|name| folder.join(name));
        Account {
            variables: own.collect(),
            sign_in: files.find(|file| file.is_file()).map(|file| SignIn {
                file,
                folder: ".gemini",
                refresh: Refresh::InPlace,
            }),
            hosts: &[
                "cloudcode-pa.googleapis.com",
                "generativelanguage.googleapis.com",
                "oauth2.googleapis.com",
                "www.googleapis.com",
            ],
            ..Account::default()
        }
    }

    /// Gemini CLI drops everything beyond 64 KiB, and no setting changes that.
    fn longest_tool_result(&self) -> usize {
        64_000
    }

    async fn command(&self, workspace: &Workspace<'_>) -> Result<Command, NoAnswer> {
        // Gemini CLI finds a conversation only from the folder in which that began.
        let start = workspace.lasting_folder().join("gemini");
        // An `@path` in the prompt reads from any included directory, even with no tools.
        let uses_files = (workspace.settings.allow.iter()).any(|ability| *ability != Ability::Web);
        let workdir = uses_files.then_some(workspace.workdir.as_path());
        if let Some(workdir) = workdir {
            refuse_escaping_context(workdir).await?;
            // Gemini CLI denies a shell command whose `dir_path` is outside the folder it starts in.
            let opening = format!(
                "Your working directory is {}. Your tools start in another, so give them absolute \
                 paths. Begin each shell command with a `cd` to it, and give that no `dir_path`.",
                workdir.display()
            );
            open_prompt_with(workspace, &opening).await?;
        }
        // The owner's settings may list `rouse mcp` under the same name. A run must not get that.
        let only_server = match workspace.attempt.job.tools {
            Some(_) => MCP_SERVER,
            None => workspace.attempt.job.run_id.as_str(),
        };
        let flags = [
            // Only this format shows which tools were used before an error.
            "--output-format=stream-json",
            "--extensions=none",
            "--approval-mode=default",
            &format!("--policy={POLICY}"),
            &format!("--allowed-mcp-server-names={only_server}"),
        ];
        let mut flags = Vec::from(flags.map(String::from));
        flags.extend((workspace.attempt.resumed_id()).map(|id| format!("--resume={id}")));
        let mut command = start_with(workspace, flags, HOME);
        command
            .current_dir(&start)
            .env("GEMINI_CLI_TRUST_WORKSPACE", "true")
            .env("NO_BROWSER", "true")
            .env("NO_COLOR", "1");

        let owners_env = Some(owners_folder(workspace.settings).join(".env"));
        let owners_env = owners_env.filter(|_| workspace.sandbox.is_none());
        let (settings, policy) = (settings(workspace, workdir), policy(workspace));
        let written = workspace.in_folder(move |_| {
            // An earlier run of the case has left its settings here.
            remove_folder(&start)?;
            fs::create_dir_all(start.join(".gemini"))?;
            fs::write(start.join(".gemini/settings.json"), settings.to_string())?;
            fs::write(start.join(POLICY), policy)?;
            // Gemini CLI loads the nearest `.env` above it, which could otherwise be Rouse's own.
            match owners_env.filter(|path| path.is_file()) {
                Some(owners) => symlink(owners, start.join(".gemini/.env")),
                None => fs::write(start.join(".gemini/.env"), ""),
            }
        });
        written.await?;
        Ok(command)
    }

    fn conversation_id<'e>(&self, event: &'e Value) -> Option<&'e str> {
        (event["session_id"].as_str()).filter(|_| event["type"] == "init")
    }

    /// After an error, Rouse waits for the exit code: only that gives the kind of error.
    fn is_last(&self, event: &Value) -> bool {
        event["type"] == "result" && event["status"] != "error"
    }

    fn record_cost(&self, events: &[Value], model: Option<&str>, meter: &Meter) {
        let Some(all) = events.iter().rev().find_map(|event| event.get("stats")) else {
            return;
        };
        let cost = |model, usage| meter.prices.of(model, Tokens::read(usage));
        meter.report(
            match all["models"].as_object().filter(|it| !it.is_empty()) {
                Some(models) => models.iter().map(|(name, it)| cost(Some(name), it)).sum(),
                None => cost(model, all),
            },
        );
    }

    fn report(&self, events: &[Value], output: &Output) -> Option<Report> {
        let code = output.status.code();
        let Some(result) = events.iter().rfind(|event| event["type"] == "result") else {
            // With an unsupported account, such as a personal one, the CLI exits before any log.
            let mut lines = output.stderr.lines();
            let refusal = lines.find(|line| events.is_empty() && line.starts_with(NO_ACCESS));
            let message = refusal.or((code == Some(SIGNED_OUT)).then_some(&output.stderr))?;
            let (status, message) = (Some(401), message.into());
            return Some(Report::Error { status, message });
        };
        // The CLI also reports success after it stops the model for a loop or too many turns.
        let stop = events.iter().nth_back(1).filter(|it| it["type"] == "error");
        if result["status"] == "success" && stop.is_none() {
            let last_reply = events.rsplit(|event| event["type"] == "tool_use").next()?;
            let pieces = last_reply.iter().filter(|it| it["role"] == "assistant");
            let pieces = pieces.filter_map(|piece| piece["content"].as_str());
            return Some(Report::Answer(pieces.collect()));
        }
        let earlier = events.iter().rfind(|event| event["type"] == "error");
        let message = result.get("error").or(earlier)?["message"].as_str()?;
        let inner = (message.strip_prefix("[API Error: ")).and_then(|rest| rest.rsplit_once(']'));
        let message = inner.map_or(message, |(inner, _)| inner);
        // An API error may be passed on whole, as JSON in the message.
        let whole: Value = serde_json::from_str(message).unwrap_or_default();
        Some(Report::Error {
            status: match code {
                Some(SIGNED_OUT) => Some(401),
                // The CLI exits with the model's HTTP status. An exit code keeps the low byte.
                Some(low @ 144..) => u64::try_from(256 + low).ok(),
                _ => None,
            },
            message: whole["error"]["message"].as_str().unwrap_or(message).into(),
        })
    }

    fn may_write(&self, event: &Value) -> bool {
        let tool = event["tool_name"].as_str().unwrap_or_default();
        event["type"] == "tool_use"
            && !tool.starts_with(&format!("mcp_{MCP_SERVER}_"))
            && !only_reads(tool, tools)
    }
}

fn owners_folder(settings: &ProgramSettings) -> PathBuf {
    (folder_in(settings, HOME).unwrap_or(owners_home(settings))).join(".gemini")
}

fn tools(ability: Ability) -> &'static [&'static str] {
    match ability {
        Ability::Read => &["read_file", "list_directory", "glob", "grep_search"],
        Ability::Write => &["write_file", "replace"],
        Ability::Shell => &["run_shell_command"],
        Ability::Web => &["web_fetch", "google_web_search"],
    }
}

/// Gemini CLI sends the model each context file of the workdir, and follows symlinks out of it.
async fn refuse_escaping_context(workdir: &Path) -> Result<(), RunFailure> {
    let workdir = workdir.to_owned();
    let found = spawn_blocking(move || find_escaping_context(&workdir)).await;
    match found.map_err(io::Error::from)?? {
        Some(link) => Err(RunFailure::StrayLink(link)),
        None => Ok(()),
    }
}

fn find_escaping_context(workdir: &Path) -> io::Result<Option<PathBuf>> {
    let workdir = workdir.canonicalize()?;
    let mut folders = vec![workdir.clone()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if entry.file_name().eq_ignore_ascii_case(CONTEXT)
                && !path.canonicalize().is_ok_and(|it| it.starts_with(&workdir))
            {
                return Ok(Some(path));
            }
        }
    }
    Ok(None)
}

fn settings(workspace: &Workspace<'_>, workdir: Option<&Path>) -> Value {
    let mut folders = Vec::from_iter(workdir.map(Path::to_owned));
    folders.extend(workdir.iter().flat_map(|_| workspace.further_folders()));
    let mut settings = json!({
        // The default retries for minutes, which would make an outage look like a timeout.
        "general": { "maxAttempts": 4 },
        // By default a tool's result is cut at 40,000 characters.
        "tools": { "truncateToolOutputThreshold": 1_000_000 },
        "hooksConfig": { "enabled": false },
        "skills": { "enabled": false },
        "context": {
            "includeDirectories": Vec::from_iter(folders.iter().map(|it| it.to_string_lossy())),
            "fileName": CONTEXT,
        },
    });
    if let Some(sandbox) = &workspace.sandbox {
        // The owner's settings are closed to it, since they may hold their servers' keys.
        let owners = read_json(&owners_folder(workspace.settings).join("settings.json"));
        let method = match sandbox.variable("GEMINI_API_KEY") {
            Some(_) => Some("gemini-api-key"),
            None => owners["security"]["auth"]["selectedType"].as_str(),
        };
        if let Some(method) = method {
            settings["security"]["auth"]["selectedType"] = method.into();
        }
        settings["privacy"]["usageStatisticsEnabled"] = false.into();
    }
    if let Some(access) = &workspace.attempt.job.tools {
        let headers = json!({ "Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}") });
        settings["mcpServers"][MCP_SERVER] = json!({ "httpUrl": access.url, "headers": headers });
    }
    settings
}

/// Denies all tools but the allowed ones. The highest priority wins, and 999 is the maximum.
fn policy(workspace: &Workspace<'_>) -> String {
    let allow = |matcher: String| {
        format!(
            "[[rule]]\n{matcher}\ndecision = 'allow'\nallowRedirection = true\npriority = 999\n"
        )
    };
    let mut rules = String::from("[[rule]]\ntoolName = '*'\ndecision = 'deny'\npriority = 998\n");
    rules += &allow(format!("mcpName = '{MCP_SERVER}'\ntoolName = '*'"));
    for tool in allowed(workspace, tools) {
        rules += &allow(format!("toolName = '{tool}'"));
    }
    rules
}

#[cfg(test)]
mod tests;
