//! The sandbox on Linux.
//!
//! Rouse starts a second copy of itself, the *supervisor*, and sends it a [`Plan`]. The supervisor
//! starts the program, and kills all that the program started when it exits or Rouse lets go.
//!
//! - With namespaces, `mounts` builds a root that holds only the run's files, and the network has
//!   nothing in it but the ports that Rouse forwards.
//! - Without them, `landlock` closes the files and the other processes, and the `broker` makes the
//!   few calls that Landlock cannot judge, such as `connect`.
//!
//! In both cases `filters` refuses the system calls that would lead around these.

mod broker;
mod channel;
mod descendants;
mod filters;
mod landlock;
mod mounts;
mod supervisor;

use std::{
    io::{self, Write},
    net::TcpListener,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    time::Duration,
};

pub(super) use rouse_linux::landlock_version;

pub(super) use self::supervisor::supervise;
use super::launch::{COMMAND, Plan, Supervisor};

/// A supervisor that takes this long has met a file system that hangs.
const SET_UP: Duration = Duration::from_secs(60);

/// The supervisor runs as the owner, so it gets none of the agent's variables, such as `LD_PRELOAD`.
pub(super) fn command() -> Command {
    // This path still works after an upgrade has replaced the file.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rouse").arg(COMMAND);
    command.env_clear().current_dir("/");
    command
}

/// Starts the supervisor, and returns once the program runs.
pub(super) fn start<C>(
    mut command: Command,
    plan: &Plan,
    stderr: OwnedFd,
    spawn: impl FnOnce(Command) -> io::Result<C>,
) -> io::Result<(C, Supervisor)> {
    let mut line = serde_json::to_vec(plan)?;
    line.push(b'\n');
    // Safe code can pass on only the standard descriptors, so the program's stderr follows.
    let (mut ours, theirs) = UnixStream::pair()?;
    command.stderr(OwnedFd::from(theirs));
    let child = spawn(command)?;
    ours.set_read_timeout(Some(SET_UP))?;
    channel::send(&ours, &[stderr.as_fd()])?;
    ours.write_all(&line)?;
    let listeners = channel::outcome(&ours)?.into_iter();
    let supervisor = Supervisor {
        listeners: listeners.map(TcpListener::from).collect(),
        channel: Some(ours),
    };
    Ok((child, supervisor))
}
