//! Runs git in a mirror. The owner's own git configuration does not apply, and no hook runs.

use std::{
    collections::BTreeMap, env, fs::File, io, os::unix::process::CommandExt, path::Path,
    process::Stdio, time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rouse_config::Program;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    time::timeout,
};

use super::Forge;

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const LONGEST_ERROR: u64 = 64 << 10;

/// A few megabytes of objects can describe billions of files, so git gets 2 GiB to read them.
const BOUNDED_GIT: &str = r#"ulimit -d 2097152 2>/dev/null; exec git "$@""#;

/// Gives git the token, which is then in no file and on no command line.
const HELPER: &str =
    r#"!f() { printf 'username=x-access-token\npassword=%s\n' "$ROUSE_GIT_TOKEN"; }; f"#;

const SETTINGS: [&str; 9] = [
    "core.hooksPath=/dev/null",
    // By default a power cut can leave objects and refs empty, after which every fetch fails.
    "core.fsync=committed,reference",
    // An empty value drops the system's helpers, which would store the token.
    "credential.helper=",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
    "http.lowSpeedLimit=100",
    "http.lowSpeedTime=120",
    "user.name=Rouse",
    "user.email=rouse@localhost",
];

/// A git command that failed. The message holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct GitError {
    pub(crate) failure: GitFailure,
    message: String,
}

/// What a failure of git concerns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GitFailure {
    /// Every repository: the network, the token or this machine.
    Outage,
    /// This repository or this command.
    Rejected,
}

/// One git command.
pub(super) struct Git<'a> {
    pub(super) forge: &'a Forge,
    pub(super) folder: &'a Path,
    /// Git holds this as its stdin, so the mirror stays locked even if git outlives Rouse.
    pub(super) lock: &'a File,
    pub(super) args: &'a [&'a str],
    /// Whether it talks to the forge.
    pub(super) is_remote: bool,
}

impl GitFailure {
    pub(crate) fn because(self, message: impl Into<String>) -> GitError {
        GitError {
            failure: self,
            message: message.into(),
        }
    }
}

impl Git<'_> {
    /// Returns its output, or `None` if that has more than `most` bytes.
    pub(super) async fn output(&self, most: u64) -> Result<Option<Vec<u8>>, GitError> {
        let name = self.args[0];
        let cannot = |error| GitFailure::Outage.because(format!("cannot run git {name}: {error}"));
        let mut running = self.spawn().map_err(cannot)?;
        let (stdout, stderr) = (running.0.stdout.take(), running.0.stderr.take());
        let work = async {
            let outputs = tokio::join!(
                read(stdout, most.saturating_add(1)),
                read(stderr, LONGEST_ERROR)
            );
            io::Result::Ok((outputs.0?, outputs.1?, running.0.wait().await?))
        };
        let Ok(done) = timeout(TIME_LIMIT, work).await else {
            let message = format!("git {name} was stopped after 30 minutes");
            return Err(GitFailure::Rejected.because(message));
        };
        let (stdout, stderr, status) = done.map_err(cannot)?;
        match status.code() {
            _ if stdout.len() as u64 > most => Ok(None),
            Some(0) => Ok(Some(stdout)),
            Some(127) => Err(GitFailure::Outage.because("there is no program git; install it")),
            _ => Err(self.explain(&String::from_utf8_lossy(&stderr))),
        }
    }

    fn spawn(&self) -> io::Result<Running> {
        let mut command = Program::new("sh", &BTreeMap::new(), self.folder).command();
        let script = if self.is_remote {
            r#"exec git "$@""#
        } else {
            BOUNDED_GIT
        };
        command.args(["-c", script, "git"]);
        for setting in SETTINGS {
            command.args(["-c", setting]);
        }
        if let Some(token) = self.forge.token().filter(|_| self.is_remote) {
            let origin = self.forge.web_url().origin().ascii_serialization();
            command.args(["-c", &format!("credential.{origin}.helper={HELPER}")]);
            command.env("ROUSE_GIT_TOKEN", token);
        }
        if rouse_net::is_loopback(&self.forge.api_url) {
            command.env("no_proxy", "*");
        }
        command
            .args(self.args)
            .current_dir(self.folder)
            .env("GIT_DIR", self.folder)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("LC_ALL", "C")
            .envs(env::var_os("SSL_CERT_FILE").map(|file| ("GIT_SSL_CAINFO", file)))
            .stdin(self.lock.try_clone()?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        Command::from(command).spawn().map(Running)
    }

    fn explain(&self, said: &str) -> GitError {
        let has = |text: &str| said.contains(text);
        let (failure, fix) = if has("Authentication failed") {
            (
                GitFailure::Outage,
                "; the source's `token` is wrong or has expired",
            )
        } else if has("could not read Username") {
            (
                GitFailure::Rejected,
                "; a private repository needs the source's `token`",
            )
        } else if has("returned error: 403") || has("' not found") {
            (
                GitFailure::Rejected,
                "; check the rights of the source's `token`",
            )
        } else if has("unable to access") || has("early EOF") || has("No space left") {
            (GitFailure::Outage, "")
        } else {
            (GitFailure::Rejected, "")
        };
        let said = self.forge.quote(said);
        failure.because(format!("git {} failed ({said}){fix}", self.args[0]))
    }
}

/// Reads at most `most` bytes and closes the pipe, which ends a program that writes more.
async fn read(pipe: Option<impl AsyncRead + Unpin>, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(most).read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

/// Ends git and its helpers on drop, unless git has exited.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(Ok(leader)) = self.0.id().map(i32::try_from) {
            let _ = killpg(Pid::from_raw(leader), Signal::SIGKILL);
        }
    }
}
