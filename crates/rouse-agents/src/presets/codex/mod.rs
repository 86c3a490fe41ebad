mod renewal;

use std::process::Command;

use async_trait::async_trait;
use rouse_config::Problem;
use serde_json::{Value, json};

use super::{Account, Preset, PresetInfo, Report, folder_in, owners_home, read_json, start_with};
use crate::{
    attempt::MCP_SERVER,
    cost::{Meter, Tokens},
    outcome::NoAnswer,
    process::{Ability, Output, ProgramSettings, TOKEN_VARIABLE, Workspace},
    sandbox::{OPENAI_URL, Refresh, SignIn},
};

const FLAGS: [&str; 4] = [
    "--json",
    "--skip-git-repo-check",
    // This also drops the list of trusted projects, so no repository's settings are read.
    "--ignore-user-config",
    "--ignore-rules",
];

const SETTINGS: [&str; 5] = [
    r#"approval_policy="never""#,
    "agents.enabled=false",
    "skills.include_instructions=false",
    // Otherwise Codex would follow an AGENTS.md that links to any of the owner's files.
    "project_doc_max_bytes=0",
    // By default Codex cuts the middle out of a tool's result at about 48 KB.
    "tool_output_token_limit=250000",
];

/// Turned off through settings, since `--disable` rejects a name that a version does not know.
const FEATURES_OFF: [&str; 13] = [
    "apps",
    "browser_use",
    "computer_use",
    "goals",
    "hooks",
    "image_generation",
    "memories",
    "plugins",
    "shell_snapshot",
    "skill_mcp_dependency_install",
    "tool_suggest",
    "unbounded_connection_retries",
    "view_image",
];

const HOME: &str = "CODEX_HOME";
const KEY: &str = "CODEX_API_KEY";

/// The preset for Codex.
pub(super) struct Codex;

#[async_trait]
impl Preset for Codex {
    fn info(&self) -> PresetInfo {
        PresetInfo {
            name: "codex",
            product: "Codex",
            home_variable: HOME,
            sign_in_variables: &[KEY],
            usage_errors: &["error: unexpected argument", "Error loading config"],
        }
    }

    fn check(&self, name: &str, settings: &ProgramSettings) -> Result<(), Problem> {
        if settings.allow.contains(&Ability::Read) && !settings.allow.contains(&Ability::Shell) {
            return Err(Problem::new(
                ["agents", name, "allow"],
                r#"Codex reads files only through its shell, so add "shell"; without "write", its sandbox lets no command change a file"#,
            ));
        }
        Ok(())
    }

    fn account(&self, settings: &ProgramSettings) -> Account {
        let folder = folder_in(settings, HOME).unwrap_or(owners_home(settings).join(".codex"));
        let (file, mut account) = (folder.join("auth.json"), Account::default());
        let saved = read_json(&file);
        if saved["tokens"].is_object() {
            account.sign_in = Some(SignIn {
                file,
                folder: ".codex",
                refresh: Refresh::Outside,
            });
        } else if let Some(key) = saved["OPENAI_API_KEY"].as_str() {
            account.variables.push((KEY.into(), key.into()));
        }
        let url = configured(settings, "base_url").map(|(_, url)| (OPENAI_URL.into(), url));
        account.variables.extend(url);
        account.key_variable = configured(settings, ".env_key").map(|(_, name)| name);
        account.hosts = &["chatgpt.com"];
        account
    }

    fn renews_as_owner(&self) -> bool {
        true
    }

    fn has_read_only_shell(&self) -> bool {
        true
    }

    async fn command(&self, workspace: &Workspace<'_>) -> Result<Command, NoAnswer> {
        let allows = |ability| workspace.settings.allow.contains(&ability);
        let (write, shell) = (allows(Ability::Write), allows(Ability::Shell));
        let mut settings = Vec::from(SETTINGS.map(String::from));
        settings.extend(FEATURES_OFF.map(|feature| format!("features.{feature}=false")));
        settings.push(format!("features.shell_tool={shell}"));
        let search = match allows(Ability::Web) {
            true => "live",
            false => "disabled",
        };
        settings.push(format!("web_search={search:?}"));
        if workspace.sandbox.is_some() {
            settings.push("analytics.enabled=false".into());
        }
        if workspace.sandbox.is_some() && (shell || write) {
            // Codex's own sandbox cannot start inside Rouse's, which does its work instead.
            settings.push(r#"sandbox_mode="danger-full-access""#.into());
        } else if shell {
            let mode = match write {
                true => "workspace-write",
                false => "read-only",
            };
            settings.push(format!("sandbox_mode={mode:?}"));
        } else {
            // Codex's patch tool cannot be removed, and a failed patch reveals a file's contents.
            let workdir = match write {
                true => r#",":workspace_roots"={"."="write"}"#,
                false => "",
            };
            settings.push(format!(
                r#"permissions.rouse.filesystem={{":minimal"="read"{workdir}}}"#
            ));
            settings.push(r#"default_permissions="rouse""#.into());
        }
        if let Some(access) = &workspace.attempt.job.tools {
            let keys = [
                ("url", json!(access.url)),
                ("bearer_token_env_var", json!(TOKEN_VARIABLE)),
                ("required", json!(true)),
                ("default_tools_approval_mode", json!("approve")),
            ];
            settings
                .extend(keys.map(|(key, value)| format!("mcp_servers.{MCP_SERVER}.{key}={value}")));
        }
        let start = match (&workspace.attempt.job.case, workspace.attempt.resumed_id()) {
            (None, _) => vec!["exec", "--ephemeral"],
            (_, None) => vec!["exec"],
            (_, Some(id)) => vec!["exec", "resume", id],
        };
        let mut flags = Vec::from_iter(start.into_iter().chain(FLAGS).map(String::from));
        flags.extend(settings.iter().map(|it| format!("--config={it}")));
        let mut command = start_with(workspace, flags, HOME);
        if let Some(file) = workspace.sandbox.as_ref().and_then(|it| it.sign_in()) {
            renewal::renew_if_due(workspace, file).await?;
            command.envs([renewal::NO_REFRESH]);
        }
        let (own_url, key) = (
            configured(workspace.settings, "base_url"),
            configured(workspace.settings, ".env_key"),
        );
        if let Some(sandbox) = &workspace.sandbox
            && (sandbox.variable(key.as_ref().map_or(KEY, |(_, name)| name))).is_some()
            && let Some(proxy) = sandbox.variable(OPENAI_URL)
        {
            // This comes after the owner's `args`, which may set the same key.
            let key = own_url.map_or("openai_base_url".into(), |(key, _)| key);
            command.arg(format!("--config={key}={proxy:?}"));
        }
        Ok(command)
    }

    fn conversation_id<'e>(&self, event: &'e Value) -> Option<&'e str> {
        (event["thread_id"].as_str()).filter(|_| event["type"] == "thread.started")
    }

    fn is_last(&self, event: &Value) -> bool {
        event["type"] == "turn.completed" || event["type"] == "turn.failed"
    }

    /// The proxy's count is better, since Codex does not name its model.
    fn record_cost(&self, events: &[Value], model: Option<&str>, meter: &Meter) {
        let usage = events.iter().rev().find_map(|event| event.get("usage"));
        if let Some(usage) = usage.filter(|_| !meter.has_counted()) {
            meter.report_total(meter.prices.of(model, Tokens::read(usage)));
        }
    }

    fn report(&self, events: &[Value], _: &Output) -> Option<Report> {
        let mut events = events.iter().rev();
        let end = events.find(|event| self.is_last(event))?;
        if let Some(message) = end["error"]["message"].as_str() {
            let (status, message) = (status_in(message), message.into());
            return Some(Report::Error { status, message });
        }
        let last_message = events.find(|event| event["item"]["type"] == "agent_message")?;
        Some(Report::Answer(
            last_message["item"]["text"].as_str()?.into(),
        ))
    }

    fn may_write(&self, event: &Value) -> bool {
        let item = &event["item"];
        match item["type"].as_str() {
            None | Some("agent_message" | "error" | "reasoning" | "todo_list" | "web_search") => {
                false
            }
            Some("mcp_tool_call") => item["server"] != MCP_SERVER,
            Some(_) => true,
        }
    }
}

/// The last setting in the agent's `args` whose key has this ending, with its value.
fn configured(settings: &ProgramSettings, ending: &str) -> Option<(String, String)> {
    let mut found = Vec::new();
    let args = settings
        .args
        .iter()
        .map(|it| it.trim_start_matches("--config="));
    for (key, text) in args.filter_map(|arg| arg.split_once('=')) {
        // As in Codex, a value that is not TOML is text.
        match (
            key.trim(),
            text.trim().parse().unwrap_or(toml::Value::from(text)),
        ) {
            (key, toml::Value::Table(table)) => {
                found.extend(
                    table
                        .into_iter()
                        .map(|(name, it)| (format!("{key}.{name}"), it)),
                );
            }
            (key, value) => found.push((key.to_owned(), value)),
        }
    }
    let is_wanted = |key: &str| key.ends_with(ending) && key != "chatgpt_base_url";
    let (key, value) = found.into_iter().rfind(|(key, _)| is_wanted(key))?;
    Some((key, value.as_str()?.into()))
}

fn status_in(message: &str) -> Option<u64> {
    let openings = ["unexpected status ", "exceeded retry limit, last status: "];
    let rest = openings.iter().find_map(|it| message.strip_prefix(it))?;
    rest.get(..3)?.parse().ok()
}

#[cfg(test)]
mod tests;
