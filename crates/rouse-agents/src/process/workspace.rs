//! Where a run's programs start, and with what environment.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::File,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use rouse_config::EnvValue;
use rouse_connect::Redactor;
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    Process, ProgramSettings, RunFolders, Tail,
    folder::{RunFolder, WorkdirLock},
};
use crate::{
    attempt::Attempt,
    conversation::JobCase,
    outcome::{NoAnswer, RunFailure, Unavailable, output_tail},
    sandbox::{HostRule, Launch, Mechanism, Policy, Role, RunPaths, Sandbox},
};

pub(crate) const URL_VARIABLE: &str = "ROUSE_MCP_URL";

/// The token is passed only in this variable, since any user can read a command line.
pub(crate) const TOKEN_VARIABLE: &str = "ROUSE_MCP_TOKEN";

/// How long a program that has printed its result has to exit by itself.
const EXIT_GRACE: Duration = Duration::from_secs(3);

/// A run's folder and working directory, in which its programs are started.
pub(crate) struct Workspace<'a> {
    pub(crate) attempt: &'a Attempt<'a>,
    pub(crate) settings: &'a ProgramSettings,
    base_dir: &'a Path,
    pub(crate) folder: RunFolder,
    pub(crate) workdir: PathBuf,
    /// If unset, the run's programs run as the owner.
    pub(crate) sandbox: Option<Arc<Sandbox>>,
    _workdir_lock: Option<WorkdirLock>,
}

/// One of a run's programs, before it starts.
pub(crate) struct Start {
    /// The setting that names it.
    pub(crate) key: &'static str,
    pub(crate) role: Role,
    pub(crate) command: Command,
    pub(crate) stdin: Stdio,
}

impl Start {
    pub(crate) fn agent(key: &'static str, command: Command, stdin: impl Into<Stdio>) -> Self {
        Self {
            key,
            role: Role::Agent,
            command,
            stdin: stdin.into(),
        }
    }
}

/// What a program prints on stdout, which decides the size limit.
#[derive(Clone, Copy)]
pub(crate) enum Stdout {
    /// The agent's answer. Exceeding the limit stops the program.
    Answer,
    /// The agent's log of its work.
    Events,
    /// What `prepare` prints, of which only the end matters.
    Log,
}

/// How a program exited, and what it printed.
pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// Whether the start of `stdout` may be missing.
    pub(crate) overflowed: bool,
}

impl<'a> Workspace<'a> {
    pub(crate) async fn open(
        attempt: &'a Attempt<'a>,
        settings: &'a ProgramSettings,
        base_dir: &'a Path,
        folders: &RunFolders,
        confinement: Option<(Mechanism, Policy)>,
    ) -> Result<Self, NoAnswer> {
        let (job, workdir) = (attempt.job, settings.workdir(base_dir));
        // One run's `prepare` must not change the `workdir` while another run uses it.
        let lock = match workdir.as_ref().filter(|_| settings.prepare.is_some()) {
            Some(shared) => {
                let lock = folders.lock_workdir(shared);
                let lock = attempt.abort.run_until_cancelled(lock);
                Some(lock.await.ok_or(NoAnswer::Aborted)?)
            }
            None => None,
        };
        let folder = folders.of(&job.run_id);
        let workdir = workdir.or(job.case.as_ref().map(JobCase::workdir));
        let mut workspace = Self {
            attempt,
            settings,
            base_dir,
            workdir: workdir.unwrap_or_else(|| folder.workdir()),
            folder,
            sandbox: None,
            _workdir_lock: lock,
        };
        let (event, prompt) = (job.event.clone(), job.prompt.clone());
        let created = workspace.in_folder(move |folder| {
            folder
                .create(&event, &prompt)
                .inspect_err(|_| folder.remove())
        });
        created.await?;
        if let Some((mechanism, mut policy)) = confinement {
            let tools = job.tools.as_ref().and_then(|it| it.url.parse().ok());
            policy
                .hosts
                .extend(tools.as_ref().and_then(HostRule::of_url));
            let (paths, meter) = (workspace.paths(), Arc::clone(&attempt.meter));
            match Sandbox::open(mechanism, policy, folders.protected(), paths, meter).await {
                Ok(sandbox) => workspace.sandbox = Some(Arc::new(sandbox)),
                Err(error) => {
                    workspace.close().await;
                    return Err(Unavailable::CannotStart(format!("its proxy: {error}")).into());
                }
            }
        }
        Ok(workspace)
    }

    fn paths(&self) -> RunPaths {
        let own = [self.folder.event_file(), self.folder.prompt_file()];
        RunPaths {
            base_dir: self.base_dir.into(),
            work: self.workdir.clone(),
            home: self.lasting_folder().join("home"),
            run: self.folder.path().into(),
            given: [&own, &self.attempt.job.read[..]].concat(),
        }
    }

    pub(crate) async fn close(self) {
        if let Some(sandbox) = &self.sandbox {
            *self.attempt.refused_hosts.lock() = sandbox.refused();
        }
        let case = self.attempt.job.case.as_ref().map(|it| it.folder.clone());
        let _ = spawn_blocking(move || {
            drop(self.sandbox);
            self.folder.remove();
            if let Some(folder) = case {
                sync_folder(&folder);
            }
        })
        .await;
    }

    /// Does blocking work on the run's folder.
    pub(crate) async fn in_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&RunFolder) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let folder = self.folder.clone();
        let done = async { spawn_blocking(move || work(&folder)).await? };
        done.await.map_err(|error: io::Error| {
            let path = self.folder.path().display();
            Unavailable::CannotStart(format!("cannot write in {path}: {error}"))
        })
    }

    /// The command for `words`, with the environment that all of a run's programs get.
    pub(crate) fn command(&self, words: &[String]) -> Command {
        let mut command = self.settings.command(words, self.base_dir);
        command
            .current_dir(&self.workdir)
            .envs(self.folder.marks())
            .envs((self.attempt.job.case.iter()).map(|case| ("ROUSE_CASE_ID", &case.id)))
            // Otherwise git could find a repository that contains the data folder.
            .env("GIT_CEILING_DIRECTORIES", self.lasting_folder());
        command
    }

    /// The folder whose path is the same in each run of a case. With no case, it is the run's.
    pub(crate) fn lasting_folder(&self) -> &Path {
        let case = self.attempt.job.case.as_ref();
        case.map_or(self.folder.path(), |case| &case.folder)
    }

    /// The folders besides its own in which the run has files, for a CLI that keeps its file tools
    /// to a list of folders. This does blocking I/O.
    pub(crate) fn further_folders(&self) -> BTreeSet<PathBuf> {
        let named = (self.settings.sandbox.iter()).flat_map(|it| it.read.iter().chain(&it.write));
        let named = named.map(|path| path.resolve(self.base_dir));
        let all = named.chain(self.attempt.job.read.iter().cloned());
        let folders = all.map(|path| match path.is_dir() {
            true => path,
            false => path.with_file_name(""),
        });
        folders.filter(|folder| folder.is_dir()).collect()
    }

    /// The agent's command, with access to the run's tools. `flags` go before the owner's `args`.
    pub(crate) fn agent_command(&self, flags: &[String]) -> Command {
        let mut command = self.command(&self.settings.command);
        let locate = |arg: &String| self.settings.locate(arg, self.base_dir);
        (command.args(flags)).args(self.settings.args.iter().map(locate));
        if let Some(tools) = &self.attempt.job.tools {
            command
                .env(URL_VARIABLE, &tools.url)
                .env(TOKEN_VARIABLE, &tools.token);
            keep_loopback_from_proxy(&mut command);
        }
        command
    }

    /// The prompt, for stdin. Unlike a pipe, a file needs no reader and stays whole if Rouse dies.
    pub(crate) async fn prompt(&self) -> Result<File, Unavailable> {
        self.in_folder(|folder| File::open(folder.prompt_file()))
            .await
    }

    /// Starts a program. Every process of a run starts here.
    pub(crate) async fn spawn(&self, start: Start) -> Result<Process, Unavailable> {
        let Start {
            key,
            role,
            command,
            stdin,
        } = start;
        let path = command.get_program().display().to_string();
        let (sandbox, folder) = (self.sandbox.clone(), self.folder.clone());
        let started = spawn_blocking(move || {
            let sandbox = match sandbox {
                Some(sandbox) if sandbox.confines(role)? => sandbox,
                _ => return Process::spawn(Launch::unconfined(command), stdin, folder),
            };
            let mut process =
                Process::spawn(sandbox.confine(&command, None, role)?, stdin, folder)?;
            sandbox.attach(&mut process.supervisor)?;
            Ok(process)
        });
        async { started.await? }.await.map_err(|error: io::Error| {
            let setting = self.attempt.setting(key);
            Unavailable::CannotStart(format!("{setting}: {path}: {error}"))
        })
    }

    /// Runs `words` on the owner's terminal, with what the agent could reach.
    pub(crate) async fn try_out(&self, words: &[String]) -> io::Result<ExitStatus> {
        let (command, agent) = (self.command(words), self.agent_command(&[]));
        let sandbox = self.sandbox.clone();
        let ended = spawn_blocking(move || {
            let launch = match &sandbox {
                Some(sandbox) => sandbox.confine(&command, Some(&agent), Role::Trial)?,
                None => Launch::unconfined(command),
            };
            let stderr = io::stderr().as_fd().try_clone_to_owned()?;
            let (mut child, mut supervisor) = launch.start(stderr, |mut it| it.spawn())?;
            sandbox.map_or(Ok(()), |sandbox| sandbox.attach(&mut supervisor))?;
            child.wait()
        });
        ended.await?
    }

    /// Runs a program, and then kills its process tree. `is_last` recognizes its final line.
    pub(crate) async fn output(
        &self,
        start: Start,
        kind: Stdout,
        is_last: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> Result<Output, NoAnswer> {
        let mut process = self.spawn(start).await?;
        (self.attempt).may_have_acted(!matches!(kind, Stdout::Log));
        let limit = match kind {
            Stdout::Answer => self.attempt.longest_answer(),
            Stdout::Events | Stdout::Log => self.attempt.longest_message(),
        };
        let stdout = Tail::follow(process.child.stdout.take(), limit, is_last);
        let (overflow, is_answer) = (stdout.overflow.clone(), matches!(kind, Stdout::Answer));
        let enough = match is_answer {
            true => &overflow,
            false => &stdout.complete,
        };
        let exit = enough.run_until_cancelled(process.child.wait());
        let mut exit = self.attempt.within(exit).await;
        if matches!(exit, Ok(None)) && !is_answer {
            let own = timeout(EXIT_GRACE, process.child.wait()).await;
            exit = Ok(Some(own.unwrap_or(Ok(ExitStatus::default()))));
        }
        let (stderr, stdout) = (process.end().await, stdout.finish().await);
        let overflowed = overflow.is_cancelled();
        match exit {
            Ok(Some(status)) if !(overflowed && is_answer) => Ok(Output {
                status: status.map_err(RunFailure::Io)?,
                stdout,
                stderr,
                overflowed,
            }),
            Ok(_) => Err(self.attempt.too_long()),
            Err(interruption) => Err(self
                .attempt
                .explain(interruption, self.said(&stdout, &stderr))),
        }
    }

    /// The output that best explains how a program ended: its stderr, or else its stdout.
    pub(crate) fn said(&self, stdout: &str, stderr: &str) -> String {
        self.quote(match stderr.trim() {
            "" => stdout,
            stderr => stderr,
        })
    }

    /// The end of a program's output, with the values of `env` redacted.
    pub(crate) fn quote(&self, said: &str) -> String {
        let given = Redactor::from_iter(self.settings.env.values().map(EnvValue::expose));
        output_tail(&given.text(said))
    }
}

/// Puts a case's files on disk. Programs seldom sync what they write, and after a power cut the next
/// run would find empty files in place of its checkout and its conversation.
pub(crate) fn sync_folder(folder: &Path) {
    // A folder may have a great many files, and no call syncs only those.
    #[cfg(target_os = "linux")]
    let sync = |file: File| Ok(rustix::fs::syncfs(file)?);
    #[cfg(not(target_os = "linux"))]
    let sync = |file: File| {
        rustix::fs::sync();
        file.sync_all()
    };
    if let Err(error) = File::open(folder).and_then(sync) {
        tracing::warn!("cannot sync {}: {error}", folder.display());
    }
}

/// The value that `command` has been given for a variable.
pub(crate) fn variable<'c>(command: &'c Command, name: &str) -> Option<&'c OsStr> {
    command.get_envs().find(|(key, _)| *key == name)?.1
}

/// A proxy could not reach the run's endpoint, and must not see its token.
fn keep_loopback_from_proxy(command: &mut Command) {
    const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
    let exempt = NAMES.iter().find_map(|name| variable(command, name));
    let mut exempt = exempt.unwrap_or_default().to_owned();
    if exempt != "*" {
        exempt.push(if exempt.is_empty() { "" } else { "," });
        exempt.push("127.0.0.1");
    }
    command.envs(NAMES.map(|name| (name, &exempt)));
}
