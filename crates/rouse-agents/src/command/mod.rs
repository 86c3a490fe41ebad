//! Any program that reads a prompt on stdin and answers on stdout, and an agent's `prepare`.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::{
    outcome::{NoAnswer, RunFailure, Unavailable},
    process::{Output, Start, Stdout, Workspace, sync_folder},
    sandbox::Role,
};

/// `EX_TEMPFAIL`, the conventional exit code for "try again later".
const TRY_LATER: i32 = 75;

pub(crate) async fn prepare(workspace: &Workspace<'_>) -> Result<(), NoAnswer> {
    let Some(words) = &workspace.settings.prepare else {
        return Ok(());
    };
    // A case's folder is prepared once. After that it holds the agent's work.
    let is_own = workspace.attempt.job.case.is_some() && workspace.settings.workdir.is_none();
    let marker = is_own.then(|| workspace.lasting_folder().join("prepared"));
    if marker.as_ref().is_some_and(|marker| marker.exists()) {
        return Ok(());
    }
    let start = Start {
        role: Role::Prepare,
        ..Start::agent("prepare", workspace.command(words), Stdio::null())
    };
    let output = workspace.output(start, Stdout::Log, |_| false).await?;
    let status = output.status;
    answer_of(workspace, output, |output_tail| RunFailure::Prepare {
        setting: workspace.attempt.setting("prepare"),
        status,
        output_tail,
    })?;
    if let Some(marker) = marker {
        let folder = workspace.lasting_folder().to_owned();
        let mark = workspace.in_folder(move |_| {
            sync_folder(&folder);
            fs::write(marker, "")
        });
        mark.await?;
    }
    Ok(())
}

pub(crate) async fn run(workspace: &Workspace<'_>) -> Result<String, NoAnswer> {
    let mut command = workspace.agent_command(&[]);
    if let Some(model) = &workspace.settings.model {
        command.env("ROUSE_MODEL", model);
    }
    answer(workspace, command, Role::Agent).await
}

/// Runs one of Rouse's own commands where the agent works.
pub(crate) async fn exec(workspace: &Workspace<'_>, words: &[String]) -> Result<String, NoAnswer> {
    answer(workspace, workspace.command(words), Role::Helper).await
}

async fn answer(
    workspace: &Workspace<'_>,
    command: Command,
    role: Role,
) -> Result<String, NoAnswer> {
    let start = Start {
        role,
        ..Start::agent("command", command, workspace.prompt().await?)
    };
    let output = workspace.output(start, Stdout::Answer, |_| false).await?;
    let status = output.status;
    // With `TRY_LATER`, the program itself asks for another attempt, so a repeat is safe.
    (workspace.attempt).may_have_acted(status.code() != Some(TRY_LATER));
    answer_of(workspace, output, |output_tail| RunFailure::Exit {
        status,
        output_tail,
    })
}

fn answer_of(
    workspace: &Workspace<'_>,
    output: Output,
    failure: impl FnOnce(String) -> RunFailure,
) -> Result<String, NoAnswer> {
    let said = || workspace.said(&output.stdout, &output.stderr);
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(TRY_LATER) => Err(Unavailable::TryLater(said()).into()),
        _ => Err(failure(said()).into()),
    }
}

#[cfg(test)]
mod tests;
