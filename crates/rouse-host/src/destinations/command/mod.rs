//! The `command` destination: a program that reads a result on stdin.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Seek, Write},
    os::unix::process::CommandExt,
    path::Path,
    pin::pin,
    process::Stdio,
    time::Duration,
};

use async_trait::async_trait;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rouse_config::{EnvValue, Problem, Program, check_program};
use rouse_connect::{Pool, Redactor};
use serde::Deserialize;
use tokio::{io::AsyncReadExt, process::Child, task::spawn_blocking, time::timeout};

use super::{
    Progress,
    SendErrorKind::{Down, Refused, Unclear},
    SendRequest,
    kind::Kind,
    outcome::{SendResult, excerpt},
};
use crate::messages::Delivery;

/// `EX_DATAERR`: the input is wrong, so trying it again is of no use.
const BAD_INPUT: i32 = 65;

/// How many bytes of stderr are kept: far more than is shown, so that redaction sees whole secrets.
const KEPT: u64 = 64 << 10;

/// How long to wait for stderr to close, which a process left in the background could prevent.
const PIPE_GRACE: Duration = Duration::from_secs(1);

/// Rouse starts a program, which reads the result on stdin.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// The program and its arguments. No shell is involved.
    #[schemars(length(min = 1))]
    command: Vec<String>,
    /// The program's environment variables.
    #[serde(default)]
    env: BTreeMap<String, EnvValue>,
    /// Whether the program reads the whole result as JSON, or only the answer.
    #[serde(default)]
    input: Input,
}

#[async_trait]
impl Kind for Command {
    async fn send(&self, request: SendRequest<'_>) -> SendResult {
        let (delivery, context) = (request.delivery, request.context);
        let (base_dir, limit) = (&context.base_dir, context.limits.result_timeout);
        let content = &delivery.message.content;
        let input = match (self.input, content.answer()) {
            (Input::Json, _) => format!("{}\n", content.record_with_data()),
            (Input::Answer, Some(answer)) => format!("{answer}\n"),
            (Input::Answer, None) => return Ok(Progress::Skipped.into()),
        };
        request.record_call.await?;
        let started = self.start(delivery, input, base_dir).await;
        let mut running = started.map_err(|error| {
            let path = self.program(base_dir).path().display().to_string();
            Down.because(format!("cannot start {path}: {error}"))
        })?;

        let (stderr, mut text) = (running.0.stderr.take(), Vec::new());
        let status = {
            let mut reading = pin!(async {
                let mut stderr = stderr?;
                (&mut stderr).take(KEPT).read_to_end(&mut text).await.ok()?;
                let mut sink = tokio::io::sink();
                tokio::io::copy(&mut stderr, &mut sink).await.ok()
            });
            let mut ending = pin!(timeout(limit, running.0.wait()));
            tokio::select! {
                status = &mut ending => {
                    let _ = timeout(PIPE_GRACE, reading).await;
                    status
                }
                _ = &mut reading => ending.await,
            }
        };
        let (kind, mut cause) = match status {
            Ok(Ok(status)) if status.success() => return Ok(Progress::Done.into()),
            Ok(Ok(status)) if status.code() == Some(BAD_INPUT) => {
                (Refused, format!("the command refused it ({status})"))
            }
            Ok(Ok(status)) => (Unclear, format!("the command failed ({status})")),
            Ok(Err(error)) => (Unclear, format!("lost the command: {error}")),
            Err(_) => {
                let limit = rouse_config::Duration::from(limit);
                let cause =
                    format!("the command was stopped after {limit} (`limits.result_timeout`)");
                // It may have acted before it hung.
                (Refused, cause)
            }
        };
        let redactor = Redactor::from_iter(self.env.values().map(EnvValue::expose));
        let text = excerpt(&redactor.text(&String::from_utf8_lossy(&text)));
        if !text.is_empty() {
            cause += &format!(": {text}");
        }
        Err(kind.because(cause))
    }

    fn command(&self) -> Option<&[String]> {
        Some(&self.command)
    }

    fn check(&self, name: &str) -> Result<(), Problem> {
        check_program(["destinations", name], &self.command, &self.env)
    }

    async fn health(&self, base_dir: &Path, _: &Pool) -> Result<(), String> {
        let program = self.program(base_dir);
        let path = program.path().display();
        let missing = format!("there is no program {path}; install it, or correct `command`");
        program.exists().then_some(()).ok_or(missing)
    }

    fn detail(&self) -> Option<String> {
        self.command.first().cloned()
    }

    fn takes_notices(&self) -> bool {
        self.input == Input::Json
    }
}

/// What a command reads.
#[derive(
    Clone, Copy, Default, PartialEq, Eq, Deserialize, serde::Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
enum Input {
    #[default]
    Json,
    Answer,
}

/// Kills the command's process group on drop, unless the command has exited. A mailer, for example,
/// exits and leaves its work to a process in the background.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(Ok(leader)) = self.0.id().map(i32::try_from) {
            let _ = killpg(Pid::from_raw(leader), Signal::SIGKILL);
        }
    }
}

impl Command {
    fn program(&self, base_dir: &Path) -> Program {
        let name = self.command.first().map_or("", String::as_str);
        Program::new(name, &self.env, base_dir)
    }

    async fn start(
        &self,
        delivery: &Delivery,
        input: String,
        base_dir: &Path,
    ) -> io::Result<Running> {
        // Unlike a pipe, a file stays complete if Rouse dies, so no half answer is ever read.
        let stdin = spawn_blocking(move || -> io::Result<File> {
            let mut file = tempfile::tempfile()?;
            file.write_all(input.as_bytes())?;
            file.rewind().map(|()| file)
        });
        let trigger = delivery.message.content.trigger();
        let mut command = self.program(base_dir).command();
        command
            .args(self.command.iter().skip(1))
            .current_dir(base_dir)
            .env("ROUSE_DELIVERY_ID", &delivery.id)
            .env("ROUSE_TRIGGER", trigger.unwrap_or_default())
            .stdin(stdin.await??)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        tokio::process::Command::from(command).spawn().map(Running)
    }
}

#[cfg(test)]
mod tests;
