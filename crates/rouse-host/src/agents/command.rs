//! The `command` agent: any program that reads a prompt on stdin and answers on stdout.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    pin::pin,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rouse_config::{ByteSize, Program};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Failure, Job, RunFolders,
    folder::RunFolder,
    process_tree::{self, Leader},
};
use crate::config;

/// How long an agent has to tidy up between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);

/// How long to wait for the pipes to close, which a process out of our reach could prevent.
const PIPE_GRACE: Duration = Duration::from_secs(2);

/// How much of the end of its output explains an agent's failure.
const LAST_WORDS: usize = 2048;

pub(crate) struct CommandAgent {
    name: String,
    program: Program,
    args: Vec<String>,
    base_dir: PathBuf,
    workdir: Option<PathBuf>,
    timeout: Duration,
    max_output: u64,
    folders: RunFolders,
}

/// An agent at work on one run.
pub(crate) struct Running {
    agent: Arc<CommandAgent>,
    child: Child,
    group: Option<Pid>,
    timeout: Duration,
    folder: RunFolder,
}

enum End {
    Exited(io::Result<ExitStatus>),
    TimedOut,
    Overflowed,
    Aborted,
}

impl CommandAgent {
    pub(crate) fn new(
        name: &str,
        agent: &config::Agent,
        base_dir: &Path,
        folders: RunFolders,
        max_output: u64,
    ) -> Self {
        let mut words = agent.command.iter().chain(&agent.args).cloned();
        Self {
            name: name.into(),
            program: Program::new(&words.next().unwrap_or_default(), &agent.env, base_dir),
            args: words.collect(),
            base_dir: base_dir.into(),
            workdir: agent.workdir.as_ref().map(|path| path.resolve(base_dir)),
            timeout: agent.timeout.get(),
            max_output,
            folders,
        }
    }

    /// What would keep the agent from starting, as far as can be seen without trying.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let name = &self.name;
        if let Some(workdir) = self.workdir.as_ref().filter(|path| !path.is_dir()) {
            let workdir = workdir.display();
            return Some(format!(
                "`agents.{name}.workdir`: there is no folder {workdir}"
            ));
        }
        let program = self.program.path();
        (!self.program.exists()).then(|| {
            format!(
                "`agents.{name}.command`: there is no program {program:?}; give its path, and each \
                 argument as an item of its own"
            )
        })
    }

    /// After an error, nothing of the agent has run.
    pub(crate) async fn start(self: &Arc<Self>, job: Job) -> io::Result<Running> {
        let agent = Arc::clone(self);
        spawn_blocking(move || {
            let folder = agent.folders.of(&job.run_id);
            let child = folder
                .create(&job.event, &job.prompt)
                .and_then(|()| agent.spawn(&job, &folder))
                .inspect_err(|_| folder.remove())?;
            if let Some(leader) = child.id().and_then(Leader::identify) {
                // Without this record, the run's id still finds its processes.
                let _ = folder.record_leader(leader);
            }
            Ok(Running {
                group: child.id().and_then(process_tree::to_pid),
                timeout: agent.timeout.min(job.timeout.unwrap_or(Duration::MAX)),
                agent,
                child,
                folder,
            })
        })
        .await?
    }

    fn spawn(&self, job: &Job, folder: &RunFolder) -> io::Result<Child> {
        if let Some(obstacle) = self.obstacle() {
            return Err(io::Error::other(obstacle));
        }
        let workdir = self.workdir.clone().unwrap_or_else(|| folder.workdir());
        let mut command = self.program.command();
        command
            .args(self.args.iter().map(|arg| self.locate(arg)))
            .current_dir(workdir)
            .env(process_tree::RUN_ID, &job.run_id)
            .env("ROUSE_EVENT_FILE", folder.event_file())
            // A file, unlike a pipe, is whole whether or not anyone reads it, and if Rouse dies.
            .stdin(File::open(folder.prompt_file())?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        if let Some(tools) = &job.tools {
            command
                .env("ROUSE_MCP_URL", &tools.url)
                .env("ROUSE_MCP_TOKEN", &tools.token);
        }
        let child = Command::from(command).kill_on_drop(true).spawn();
        child.map_err(|error| {
            let (name, path) = (&self.name, self.program.path().display());
            io::Error::other(format!("`agents.{name}.command`: {path}: {error}"))
        })
    }

    /// A run's own folder is empty, so there `["python3", "agent.py"]` can only mean the file
    /// beside the configuration. A bare word, such as `build`, is never taken for a file.
    fn locate(&self, arg: &str) -> OsString {
        let beside = self.base_dir.join(arg);
        if self.workdir.is_none() && arg.contains(['.', '/']) && beside.is_file() {
            return beside.into();
        }
        arg.into()
    }

    fn last_words(&self, stdout: &[u8], stderr: &[u8]) -> String {
        let said = match stderr.trim_ascii() {
            [] => stdout,
            stderr => stderr,
        };
        let said = self.program.redact(&String::from_utf8_lossy(said));
        let start = said.ceil_char_boundary(said.len().saturating_sub(LAST_WORDS));
        said[start..].trim().into()
    }
}

impl Running {
    /// Waits for the agent, and leaves none of its processes or files. `None` if `abort` came first.
    pub(crate) async fn finish(
        mut self,
        abort: &CancellationToken,
    ) -> Option<Result<String, Failure>> {
        let agent = Arc::clone(&self.agent);
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let (out, err) = (self.child.stdout.take(), self.child.stderr.take());
        let overflow = CancellationToken::new();
        let end = {
            let mut reading = pin!(async {
                tokio::join!(
                    read_head(out, &mut stdout, agent.max_output, &overflow),
                    read_tail(err, &mut stderr),
                )
            });
            let mut ending = pin!(self.end(&overflow, abort));
            tokio::select! {
                end = &mut ending => {
                    let _ = timeout(PIPE_GRACE, reading).await;
                    end
                }
                _ = &mut reading => ending.await,
            }
        };
        let too_long = Failure::Output(ByteSize::new(agent.max_output));
        Some(match end {
            End::Aborted => return None,
            End::Overflowed => Err(too_long),
            _ if overflow.is_cancelled() => Err(too_long),
            End::TimedOut => Err(Failure::Timeout {
                agent: agent.name.clone(),
                limit: agent.timeout.into(),
                last_words: agent.last_words(&stdout, &stderr),
            }),
            End::Exited(Err(error)) => Err(error.into()),
            End::Exited(Ok(status)) if status.success() => {
                Ok(String::from_utf8_lossy(&stdout).trim_end().into())
            }
            End::Exited(Ok(status)) => Err(Failure::Exit {
                status,
                last_words: agent.last_words(&stdout, &stderr),
            }),
        })
    }

    async fn end(mut self, overflow: &CancellationToken, abort: &CancellationToken) -> End {
        let end = tokio::select! {
            biased;
            status = self.child.wait() => End::Exited(status),
            () = overflow.cancelled() => End::Overflowed,
            () = sleep(self.timeout) => End::TimedOut,
            () = abort.cancelled() => End::Aborted,
        };
        let Self { folder, group, .. } = self;
        if let (End::TimedOut | End::Aborted, Some(group)) = (&end, group) {
            let _ = killpg(group, Signal::SIGTERM);
            let _ = timeout(TERM_GRACE, self.child.wait()).await;
        }
        let _ = spawn_blocking(move || {
            folder.end_processes(group);
            folder.remove();
        })
        .await;
        end
    }
}

/// Keeps a pipe's first bytes, and cancels `overflow` if there are more than `limit`.
async fn read_head(
    pipe: Option<impl AsyncRead + Unpin>,
    kept: &mut Vec<u8>,
    limit: u64,
    overflow: &CancellationToken,
) {
    let Some(pipe) = pipe else { return };
    let mut pipe = pipe.take(limit.saturating_add(1));
    while let Ok(1..) = pipe.read_buf(kept).await {}
    if kept.len() as u64 > limit {
        overflow.cancel();
    }
}

/// Reads a pipe to its end, and keeps only its last bytes.
async fn read_tail(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    // More than is shown, so that a secret is still whole when it is looked for.
    const KEPT: usize = 8 * LAST_WORDS;
    let Some(mut pipe) = pipe else { return };
    kept.reserve(2 * KEPT);
    while let Ok(1..) = pipe.read_buf(kept).await {
        kept.drain(..kept.len().saturating_sub(KEPT));
    }
}
