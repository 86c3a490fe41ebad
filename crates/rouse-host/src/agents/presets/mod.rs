//! Agent CLIs that Rouse knows how to run unattended, with only the tools that the owner allows.
//!
//! Each flag and each error here was seen with the real program: `cargo xtask agents` runs them.

mod claude;
mod codex;
mod gemini;

use std::{env, ffi::OsString, fs, process::Command};

use super::{
    Failure, Unavailable,
    outcome::NoAnswer,
    trouble,
    workspace::{Output, Stdout, Workspace, variable},
};
use crate::config::agent::{Ability, Preset};

/// How the CLIs' complaints about their arguments begin, as with a version that is too old.
const USAGE_ERRORS: [&str; 4] = [
    "error: unknown option",
    "error: unexpected argument",
    "Error loading config",
    "Unknown argument",
];

/// How a CLI says that its run went.
enum Report {
    Answer(String),
    Error {
        status: Option<u64>,
        message: String,
    },
}

pub(super) async fn run(workspace: &Workspace<'_>, preset: Preset) -> Result<String, NoAnswer> {
    // A CLI would take that for one of its own commands, and its reply for the answer.
    if workspace.attempt.job.prompt.starts_with('/') {
        open_prompt_with(workspace, "Your instructions follow.").await?;
    }
    let mut command = match preset {
        Preset::Claude => claude::command(workspace),
        Preset::Codex => codex::command(workspace),
        Preset::Gemini => gemini::command(workspace).await?,
    };
    command.stdin(workspace.prompt().await?);
    let output = workspace.output("command", command, Stdout::Log).await?;
    let report = match preset {
        Preset::Claude => claude::report(&output, workspace.attempt),
        Preset::Codex => codex::report(&output),
        Preset::Gemini => gemini::report(&output),
    };
    match report {
        Some(Report::Answer(answer)) => Ok(answer),
        Some(Report::Error { status, message }) => {
            Err(trouble::judge(status, &message, workspace.quote(&message)))
        }
        None => Err(without_report(workspace, &output)),
    }
}

fn without_report(workspace: &Workspace<'_>, output: &Output) -> NoAnswer {
    let last_words = workspace.said(&output.stdout, &output.stderr);
    let is_usage_error = |line: &&str| USAGE_ERRORS.iter().any(|words| line.starts_with(words));
    let usage_error = output.stderr.lines().find(is_usage_error);
    if let Some(error) = usage_error.filter(|_| output.stdout.is_empty()) {
        let (error, args) = (
            workspace.quote(error),
            workspace.attempt.agent.setting("args"),
        );
        return Unavailable::CannotStart(format!("{error}; update it, or correct {args}")).into();
    }
    match output.status.code() {
        // Its launcher found nothing to run, as when `node` is not on a service's PATH.
        Some(126 | 127) => Unavailable::CannotStart(last_words).into(),
        _ if output.overflowed => workspace.attempt.too_long(),
        Some(0) => {
            Failure::Reported(format!("its output has no result in it: {last_words}")).into()
        }
        _ => NoAnswer::Failed(Failure::Exit {
            status: output.status,
            last_words,
        }),
    }
}

async fn open_prompt_with(workspace: &Workspace<'_>, opening: &str) -> Result<(), Unavailable> {
    let prompt = format!("{opening}\n\n{}", workspace.attempt.job.prompt);
    (workspace.in_folder(move |folder| fs::write(folder.prompt_file(), prompt))).await
}

/// The CLI with `flags` and the owner's model. `home` is its variable for where its sign-in is.
fn start_with(workspace: &Workspace<'_>, mut flags: Vec<OsString>, home: &str) -> Command {
    if let Some(model) = &workspace.config.model {
        flags.push(format!("--model={model}").into());
    }
    let mut command = workspace.agent_command(&flags);
    if let (None, Some(ours)) = (variable(&command, home), env::var_os(home)) {
        command.env(home, ours);
    }
    command
}

/// The CLI's own names for all that the owner allows.
fn allowed(
    workspace: &Workspace<'_>,
    names: fn(Ability) -> &'static [&'static str],
) -> Vec<&'static str> {
    let abilities = workspace.config.allow.iter().copied();
    abilities.flat_map(names).copied().collect()
}
