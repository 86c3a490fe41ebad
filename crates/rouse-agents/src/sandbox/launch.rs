//! Starts a program inside this machine's kind of sandbox.

use std::{
    ffi::OsString,
    io,
    net::TcpListener,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::Command,
};

use serde::{Deserialize, Serialize};

use super::files::Files;

/// The hidden command of `rouse` that sets up a sandbox, or checks one from inside.
pub(super) const COMMAND: &str = "confine";

/// What the kernel offers. On macOS, which has Seatbelt instead, it offers neither of these.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Mechanism {
    pub(super) namespaces: bool,
    /// The version of Landlock, or 0.
    pub(super) landlock: i32,
}

/// One program, and everything that it can reach.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) mechanism: Mechanism,
    pub(super) program: OsString,
    pub(super) args: Vec<OsString>,
    pub(super) env: Vec<(OsString, OsString)>,
    /// The working directory.
    pub(super) folder: PathBuf,
    pub(super) files: Files,
    /// The ports of 127.0.0.1 that it can connect to.
    pub(super) ports: Vec<u16>,
    /// The file of a CLI's sign-in, and the place where the CLI finds it.
    pub(super) sign_in: Option<(PathBuf, PathBuf)>,
    /// An empty folder on which the new root is built.
    pub(super) staging: PathBuf,
    /// Whether it keeps the terminal of the command that starts it.
    pub(super) has_terminal: bool,
}

/// A program that is ready to start. The caller sets up the stdin and stdout of `command`.
pub(crate) struct Launch {
    pub(crate) command: Command,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    plan: Option<Plan>,
}

/// Dropping this ends the confined program and all that it started.
#[derive(Default)]
pub(crate) struct Supervisor {
    /// They listen inside the sandbox, on [`Plan::ports`].
    pub(super) listeners: Vec<TcpListener>,
    pub(super) channel: Option<UnixStream>,
}

impl Supervisor {
    /// Has it end all of the program's processes, and then exit. False if there is no supervisor.
    pub(crate) fn release(self) -> bool {
        self.channel.is_some()
    }
}

impl Launch {
    pub(crate) fn unconfined(command: Command) -> Self {
        Self {
            command,
            plan: None,
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn confined(plan: Plan) -> Self {
        Self {
            command: super::linux::command(),
            plan: Some(plan),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn confined(plan: Plan) -> Self {
        Self::unconfined(super::seatbelt::command(&plan))
    }

    /// Blocks until the program runs.
    pub(crate) fn start<C>(
        mut self,
        stderr: OwnedFd,
        spawn: impl FnOnce(Command) -> io::Result<C>,
    ) -> io::Result<(C, Supervisor)> {
        #[cfg(target_os = "linux")]
        if let Some(plan) = &self.plan {
            return super::linux::start(self.command, plan, stderr, spawn);
        }
        self.command.stderr(stderr);
        Ok((spawn(self.command)?, Supervisor::default()))
    }
}
