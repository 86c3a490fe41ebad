//! Agent CLIs that Rouse knows how to run unattended, with only the tools that the owner allows.
//!
//! A preset is a folder with a type that implements [`Preset`], and an entry in [`PRESETS`]. Each
//! flag and each error here was seen with the real program: `cargo xtask agents` runs them.

mod claude;
mod codex;
mod gemini;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use async_trait::async_trait;
use rouse_config::{ConfigPath, Problem};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use crate::{
    cost::Meter,
    model_error,
    outcome::{NoAnswer, RunFailure, Unavailable},
    process::{Ability, Output, ProgramSettings, Start, Stdout, Workspace, variable},
    sandbox::SignIn,
};

const PRESETS: &[&dyn Preset] = &[&claude::Claude, &codex::Codex, &gemini::Gemini];

/// In bytes. This is about 100,000 tokens, half of a usual context.
pub(crate) const LONGEST_TOOL_RESULT: usize = 400_000;

/// The fixed facts about a preset.
pub struct PresetInfo {
    /// The value of `preset`, and the name of the CLI's program.
    pub name: &'static str,
    /// The display name.
    pub product: &'static str,
    /// The variable that says where the CLI keeps its sign-in.
    pub home_variable: &'static str,
    /// The variables that may hold a user's credentials. A run gets them only through `env`.
    pub sign_in_variables: &'static [&'static str],
    /// Prefixes of the CLI's errors about unknown arguments, which a too old version prints.
    usage_errors: &'static [&'static str],
}

/// What a confined CLI needs from outside its sandbox to reach its model.
#[derive(Default)]
pub(crate) struct Account {
    /// Keys and addresses that the owner keeps in the CLI's files. The agent's `env` comes first.
    pub(crate) variables: Vec<(String, String)>,
    /// A further variable in which it looks for its key.
    pub(crate) key_variable: Option<String>,
    /// This and what follows count only if it has no key.
    pub(crate) sign_in: Option<SignIn>,
    pub(crate) hosts: &'static [&'static str],
    pub(crate) folders: Vec<ConfigPath>,
}

pub fn presets() -> impl Iterator<Item = PresetInfo> {
    PRESETS.iter().map(|preset| preset.info())
}

pub(crate) fn preset_names() -> Vec<&'static str> {
    presets().map(|it| it.name).collect()
}

/// How to start one CLI, and how to read the JSON lines that it prints.
#[async_trait]
pub(crate) trait Preset: Sync {
    fn info(&self) -> PresetInfo;

    /// Checks the settings of the agent `name` for problems specific to this CLI.
    fn check(&self, _name: &str, _settings: &ProgramSettings) -> Result<(), Problem> {
        Ok(())
    }

    /// How the CLI gets to its model, by the owner's files and the agent's `args`.
    fn account(&self, settings: &ProgramSettings) -> Account;

    /// Whether Rouse may start the CLI outside the sandbox, to renew its sign-in.
    fn renews_as_owner(&self) -> bool {
        false
    }

    /// Whether its shell may change the agent's folder only with `write`.
    fn has_read_only_shell(&self) -> bool {
        false
    }

    /// Whether a command that it runs can change nothing without `write`, here or elsewhere.
    fn confines_shell(&self, settings: &ProgramSettings) -> bool {
        let is_closed = settings.sandbox.as_ref().is_none_or(|sandbox| {
            let has_web = settings.allow.contains(&Ability::Web);
            sandbox.write.is_empty() && sandbox.hosts.as_ref().map_or(!has_web, Vec::is_empty)
        });
        self.has_read_only_shell() && is_closed
    }

    /// Whether `settings` give the CLI built-in tools that can change something.
    fn can_act(&self, settings: &ProgramSettings) -> bool {
        settings.allow.contains(&Ability::Write)
            || (settings.allow.contains(&Ability::Shell) && !self.confines_shell(settings))
            || settings.args_may_add_tools()
    }

    /// The most bytes of a tool's result that the CLI passes on to its model.
    fn longest_tool_result(&self) -> usize {
        LONGEST_TOOL_RESULT
    }

    /// Builds the command, and writes any files that it needs into the run's folder.
    async fn command(&self, workspace: &Workspace<'_>) -> Result<Command, NoAnswer>;

    /// The id of the conversation, if `event` says that the CLI has started or resumed it.
    fn conversation_id<'e>(&self, event: &'e Value) -> Option<&'e str>;

    /// Whether Rouse needs nothing more after `event`. A CLI may print it and then never exit.
    fn is_last(&self, event: &Value) -> bool;

    /// Reads the run's outcome. `None` if the output has no result.
    fn report(&self, events: &[Value], output: &Output) -> Option<Report>;

    /// Records the cost that the CLI has reported. `model` is the agent's setting.
    fn record_cost(&self, events: &[Value], model: Option<&str>, meter: &Meter);

    /// Whether the CLI stops by itself at `max_run_cost`, where the proxy cannot count.
    fn limits_cost(&self) -> bool {
        false
    }

    /// Whether `event` may have changed something. Calls to the trigger's tools do not count, since
    /// Rouse keeps its own log of those.
    fn may_write(&self, event: &Value) -> bool;
}

impl PartialEq for dyn Preset {
    fn eq(&self, other: &Self) -> bool {
        self.info().name == other.info().name
    }
}

impl<'de> Deserialize<'de> for &'static dyn Preset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static NAMES: LazyLock<Vec<&str>> = LazyLock::new(preset_names);
        let name = String::deserialize(deserializer)?;
        let found = PRESETS.iter().copied().find(|it| it.info().name == name);
        found.ok_or_else(|| de::Error::unknown_variant(&name, &NAMES))
    }
}

/// A run's outcome, as the CLI reports it.
pub(crate) enum Report {
    Answer(String),
    Error {
        status: Option<u64>,
        message: String,
    },
}

pub(crate) async fn run(
    workspace: &Workspace<'_>,
    preset: &'static dyn Preset,
) -> Result<String, NoAnswer> {
    // A CLI would take a leading `/` for a slash command, and give its output as the answer.
    if workspace.attempt.job.prompt.starts_with('/') {
        open_prompt_with(workspace, "Your instructions follow.").await?;
    }
    let command = preset.command(workspace).await?;
    let start = Start::agent("command", command, workspace.prompt().await?);
    let is_last =
        move |line: &[u8]| serde_json::from_slice(line).is_ok_and(|it| preset.is_last(&it));
    let output = workspace.output(start, Stdout::Events, is_last);
    let output = output.await?;
    let events = events_in(&output.stdout);
    let report = preset.report(&events, &output);
    let (model, meter) = (
        workspace.settings.model.as_deref(),
        &workspace.attempt.meter,
    );
    preset.record_cost(&events, model, meter);
    // Only a complete log proves that the agent changed nothing.
    if report.is_some() && !output.overflowed {
        (workspace.attempt).may_have_acted(events.iter().any(|it| preset.may_write(it)));
    }
    let answer = match report {
        Some(Report::Answer(answer)) => Ok(answer),
        Some(Report::Error { status, message }) => {
            let quoted = workspace.quote(&message);
            Err(model_error::classify(status, &message, quoted))
        }
        None => {
            let why = without_report(workspace, &output, preset.info().usage_errors);
            if matches!(why, NoAnswer::Unavailable(_)) && events.is_empty() {
                workspace.attempt.may_have_acted(false);
            }
            Err(why)
        }
    };
    // The id becomes an argument of the case's next run.
    let is_plain = |id: &&str| {
        id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.len() <= 100
            && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let id = events.iter().find_map(|it| preset.conversation_id(it));
    match (id.filter(is_plain), workspace.attempt.resumed_id()) {
        (Some(id), _) => workspace.attempt.keep_id(id),
        // The start of a log that overflowed is missing.
        (None, Some(id)) if output.overflowed => workspace.attempt.keep_id(id),
        // A CLI that cannot resume exits before it announces a conversation.
        (None, Some(_)) if matches!(answer, Err(NoAnswer::Failed(_))) => {
            (workspace.attempt).may_have_acted(events.iter().any(|it| preset.may_write(it)));
            return Err(RunFailure::ConversationGone.into());
        }
        (None, _) => {}
    }
    answer
}

/// Each CLI prints one JSON object on a line for each step of its work.
fn events_in(log: &str) -> Vec<Value> {
    let events = log.lines().flat_map(serde_json::from_str::<Value>);
    events.filter(Value::is_object).collect()
}

/// Whether `tool` is one of a CLI's read-only tools. `names` lists its tools by ability.
fn only_reads(tool: &str, names: fn(Ability) -> &'static [&'static str]) -> bool {
    names(Ability::Read).contains(&tool) || names(Ability::Web).contains(&tool)
}

fn without_report(workspace: &Workspace<'_>, output: &Output, usage_errors: &[&str]) -> NoAnswer {
    let output_tail = workspace.said(&output.stdout, &output.stderr);
    let is_usage_error = |line: &&str| usage_errors.iter().any(|words| line.starts_with(words));
    let usage_error = output.stderr.lines().find(is_usage_error);
    if let Some(error) = usage_error.filter(|_| output.stdout.is_empty()) {
        let (error, args) = (workspace.quote(error), workspace.attempt.setting("args"));
        return Unavailable::CannotStart(format!("{error}; update it, or correct {args}")).into();
    }
    match output.status.code() {
        // The launcher found nothing to run, as when `node` is not on a service's PATH.
        Some(126 | 127) => Unavailable::CannotStart(output_tail).into(),
        _ if output.overflowed => workspace.attempt.too_long(),
        Some(0) => {
            RunFailure::Reported(format!("its output has no result in it: {output_tail}")).into()
        }
        _ => NoAnswer::Failed(RunFailure::Exit {
            status: output.status,
            output_tail,
        }),
    }
}

async fn open_prompt_with(workspace: &Workspace<'_>, opening: &str) -> Result<(), Unavailable> {
    let prompt = format!("{opening}\n\n{}", workspace.attempt.job.prompt);
    (workspace.in_folder(move |folder| fs::write(folder.prompt_file(), prompt))).await
}

/// The CLI's command, with `flags` and the configured model. `home` is its `home_variable`.
fn start_with(workspace: &Workspace<'_>, mut flags: Vec<String>, home: &str) -> Command {
    if let Some(model) = &workspace.settings.model {
        flags.push(format!("--model={model}"));
    }
    let mut command = workspace.agent_command(&flags);
    if let (None, Some(ours)) = (variable(&command, home), env::var_os(home)) {
        command.env(home, ours);
    }
    command
}

/// The folder that a variable names, in the agent's `env` or else in Rouse's own.
fn folder_in(settings: &ProgramSettings, name: &str) -> Option<PathBuf> {
    let configured = settings.env.get(name).map(|it| it.expose().into());
    let value = configured.or_else(|| env::var_os(name));
    value.filter(|it| !it.is_empty()).map(PathBuf::from)
}

fn owners_home(settings: &ProgramSettings) -> PathBuf {
    (folder_in(settings, "HOME").or_else(env::home_dir)).unwrap_or_default()
}

/// One of a CLI's own files. It is null if it is missing, as it usually is.
fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap_or_default()).unwrap_or_default()
}

/// The CLI's names for the tools that `allow` permits.
fn allowed(
    workspace: &Workspace<'_>,
    names: fn(Ability) -> &'static [&'static str],
) -> Vec<&'static str> {
    let abilities = workspace.settings.allow.iter().copied();
    abilities.flat_map(names).copied().collect()
}

#[cfg(test)]
mod tests;
