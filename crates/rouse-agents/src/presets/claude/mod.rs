use std::process::Command;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    Account, Preset, PresetInfo, Report, allowed, folder_in, only_reads, owners_home, read_json,
    start_with,
};
use crate::{
    attempt::MCP_SERVER,
    cost::{Cost, Meter},
    outcome::NoAnswer,
    process::{Ability, Output, ProgramSettings, TOKEN_VARIABLE, Workspace, variable},
    sandbox::{Refresh, SignIn, TEMPORARY},
};

const FLAGS: [&str; 7] = [
    "--print",
    // Only this format shows which tools were used, and every piece of a long answer.
    "--output-format=stream-json",
    "--verbose",
    // Ignores every settings file, hooks included, and keeps the file tools to the workdir.
    "--restricted",
    "--strict-mcp-config",
    "--disable-slash-commands",
    "--permission-mode=dontAsk",
];

/// By default Claude Code retries for minutes, which would make an outage look like a timeout.
const RETRIES: (&str, &str) = ("CLAUDE_CODE_MAX_RETRIES", "5");

const HOME: &str = "CLAUDE_CONFIG_DIR";

/// Where Claude Code keeps the key that it gets by signing in to an API account.
const KEY: &str = "primaryApiKey";

/// The preset for Claude Code.
pub(super) struct Claude;

#[async_trait]
impl Preset for Claude {
    fn info(&self) -> PresetInfo {
        PresetInfo {
            name: "claude",
            product: "Claude Code",
            home_variable: HOME,
            sign_in_variables: &[
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "ANTHROPIC_BASE_URL",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
                "CLAUDE_CODE_OAUTH_TOKEN",
            ],
            usage_errors: &["error: unknown option"],
        }
    }

    fn account(&self, settings: &ProgramSettings) -> Account {
        let (own, home) = (folder_in(settings, HOME), owners_home(settings));
        let file = (own.clone().unwrap_or(home.join(".claude"))).join(".credentials.json");
        let mut account = Account {
            hosts: &["api.anthropic.com", "platform.claude.com"],
            ..Account::default()
        };
        if settings.env.contains_key("CLAUDE_CODE_OAUTH_TOKEN") {
            return account;
        }
        if read_json(&file).get("claudeAiOauth").is_some() {
            account.sign_in = Some(SignIn {
                file,
                folder: ".claude",
                refresh: Refresh::Shared("CLAUDE_SECURESTORAGE_CONFIG_DIR"),
            });
        } else if cfg!(target_os = "macos") {
            account.folders.extend("~/Library/Keychains".parse());
        } else if let Value::String(key) =
            &read_json(&own.unwrap_or(home).join(".claude.json"))[KEY]
        {
            account
                .variables
                .push(("ANTHROPIC_API_KEY".into(), key.clone()));
        }
        account
    }

    async fn command(&self, workspace: &Workspace<'_>) -> Result<Command, NoAnswer> {
        let tools = allowed(workspace, tools).join(",");
        let mut flags = Vec::from(FLAGS.map(String::from));
        match (&workspace.attempt.job.case, workspace.attempt.resumed_id()) {
            (None, _) => flags.push("--no-session-persistence".into()),
            (_, id) => flags.extend(id.map(|id| format!("--resume={id}"))),
        }
        flags.push(format!("--tools={tools}"));
        flags.push(format!("--allowedTools=mcp__{MCP_SERVER},{tools}"));
        if let Some(access) = &workspace.attempt.job.tools {
            let headers = json!({ "Authorization": format!("Bearer ${{{TOKEN_VARIABLE}}}") });
            let server = json!({ "type": "http", "url": access.url, "headers": headers });
            let servers = json!({ "mcpServers": { MCP_SERVER: server } });
            flags.push(format!("--mcp-config={servers}"));
        }
        let further = workspace.further_folders().into_iter();
        flags.extend(further.map(|folder| format!("--add-dir={}", folder.display())));
        let meter = &workspace.attempt.meter;
        if let Some(limit) = meter.limit {
            // Claude Code counts a resumed conversation's earlier turns too.
            let total = limit.dollars() + meter.before.dollars();
            flags.push(format!("--max-budget-usd={total}"));
        }
        let mut command = start_with(workspace, flags, HOME);
        if workspace.sandbox.is_some() {
            command
                .env(
                    "CLAUDE_CODE_TMPDIR",
                    workspace.folder.path().join(TEMPORARY),
                )
                .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        }
        command
            // Otherwise an `@path` in the prompt would be read, even with no tools.
            .env("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1")
            // What one event says must not reach later runs, or the owner's own sessions.
            .env("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
        if variable(&command, RETRIES.0).is_none() {
            command.envs([RETRIES]);
        }
        Ok(command)
    }

    fn conversation_id<'e>(&self, event: &'e Value) -> Option<&'e str> {
        (event["session_id"].as_str()).filter(|_| event["subtype"] == "init")
    }

    fn is_last(&self, event: &Value) -> bool {
        event["type"] == "result"
    }

    fn record_cost(&self, events: &[Value], _: Option<&str>, meter: &Meter) {
        if let Some(dollars) = events
            .iter()
            .rev()
            .find_map(|it| it["total_cost_usd"].as_f64())
        {
            meter.report_total(Cost::of(dollars));
        }
    }

    fn limits_cost(&self) -> bool {
        true
    }

    fn report(&self, events: &[Value], _: &Output) -> Option<Report> {
        let result = events.iter().rfind(|it| it["is_error"].is_boolean())?;
        // An error's text is in `result` too, and its `subtype` is still "success".
        let text = result["result"].as_str();
        if !result["is_error"].as_bool()? {
            let answer = resumed_answer(events).or(text.map(str::to_owned));
            return answer.map(Report::Answer);
        }
        let status = match result["api_error"].as_str() {
            Some("no_credential" | "org_disabled_credential") => Some(401),
            Some("usage_limit_reached") => Some(429),
            Some("connection_failed") => Some(503),
            _ => result["api_error_status"].as_u64(),
        };
        let message = text.or(result["errors"][0].as_str());
        let message = message.or(result["subtype"].as_str())?.into();
        Some(Report::Error { status, message })
    }

    fn may_write(&self, event: &Value) -> bool {
        let ours = format!("mcp__{MCP_SERVER}__");
        let calls = blocks(event).filter(|block| block["type"] == "tool_use");
        calls
            .map(|call| call["name"].as_str().unwrap_or_default())
            .any(|tool| !tool.starts_with(&ours) && !only_reads(tool, tools))
    }
}

fn tools(ability: Ability) -> &'static [&'static str] {
    match ability {
        Ability::Read => &["Read", "Glob", "Grep"],
        Ability::Write => &["Edit", "Write"],
        Ability::Shell => &["Bash"],
        Ability::Web => &["WebFetch", "WebSearch"],
    }
}

/// Joins an answer that hit the model's output limit and was resumed. `result` has only its end.
fn resumed_answer(events: &[Value]) -> Option<String> {
    let resumes = |event: &Value| {
        event["isSynthetic"] == true && texts(event).any(|text| text.contains("Resume directly"))
    };
    let is_input = |event: &Value| event["type"] == "user" && !resumes(event);
    let last_reply = events.rsplit(is_input).next()?;
    let pieces = last_reply.iter().filter(|it| it["type"] == "assistant");
    (last_reply.iter().any(resumes)).then(|| pieces.flat_map(texts).collect())
}

fn blocks(event: &Value) -> impl Iterator<Item = &Value> {
    event["message"]["content"].as_array().into_iter().flatten()
}

fn texts(event: &Value) -> impl Iterator<Item = &str> {
    blocks(event).filter_map(|block| block["text"].as_str())
}

#[cfg(test)]
mod tests;
