//! A run's processes and its folder. [`Workspace`] builds each command, and [`Process`] starts it.

mod folder;
mod settings;
mod tree;
mod workspace;

use std::{io, os::unix::process::CommandExt, process::Stdio, time::Duration};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    net::unix::pipe,
    process::Child,
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::folder::{RunFolders, new_run_id, remove_folder};
use self::{folder::RunFolder, tree::Leader};
pub(crate) use self::{
    settings::{Ability, ProgramSettings, find_program},
    workspace::{
        Output, Start, Stdout, TOKEN_VARIABLE, URL_VARIABLE, Workspace, sync_folder, variable,
    },
};
use crate::sandbox::{Launch, Supervisor};

/// How long an agent has to clean up between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(2);

/// How long to wait for a pipe to close. A process that escaped the kill may hold it open.
const PIPE_GRACE: Duration = Duration::from_secs(2);

/// More is kept than is shown, so that redaction still sees a secret whole.
const STDERR_KEPT: usize = 64 << 10;

/// One of a run's programs, with its pipes.
pub(crate) struct Process {
    pub(crate) child: Child,
    group: Option<Pid>,
    supervisor: Supervisor,
    stderr: Tail,
    folder: RunFolder,
}

impl Process {
    /// This does blocking I/O.
    fn spawn(mut launch: Launch, stdin: Stdio, folder: RunFolder) -> io::Result<Self> {
        let command = &mut launch.command;
        command.stdin(stdin).stdout(Stdio::piped()).process_group(0);
        // The supervisor of a confined program carries the run's marks too.
        command.envs(folder.marks());
        let (stderr, theirs) = io::pipe()?;
        let (child, supervisor) = launch.start(theirs.into(), |command| {
            (tokio::process::Command::from(command).kill_on_drop(true)).spawn()
        })?;
        if let Some(leader) = child.id().and_then(Leader::identify) {
            // Without this record, the run's id still finds its processes.
            let _ = folder.record_leader(leader);
        }
        let stderr = pipe::Receiver::from_owned_fd(stderr.into())?;
        Ok(Self {
            group: child.id().and_then(tree::to_pid),
            stderr: Tail::follow(Some(stderr), STDERR_KEPT, |_| false),
            child,
            supervisor,
            folder,
        })
    }

    /// Kills the program's whole process tree, and returns the end of its stderr.
    pub(crate) async fn end(mut self) -> String {
        let Self { folder, group, .. } = self;
        if let (Ok(None), Some(group)) = (self.child.try_wait(), group) {
            let _ = killpg(group, Signal::SIGTERM);
            let _ = timeout(TERM_GRACE, self.child.wait()).await;
        }
        if self.supervisor.release() {
            let _ = timeout(TERM_GRACE, self.child.wait()).await;
        }
        let _ = spawn_blocking(move || folder.end_processes(group)).await;
        self.stderr.finish().await
    }
}

/// Reads a pipe to its end in the background, and keeps its last bytes.
pub(crate) struct Tail {
    /// Cancelled once the output exceeds the limit.
    pub(crate) overflow: CancellationToken,
    /// Cancelled once `is_last` has matched a line.
    pub(crate) complete: CancellationToken,
    reader: JoinHandle<Vec<u8>>,
    stop: DropGuard,
}

impl Tail {
    pub(crate) fn follow(
        pipe: Option<impl AsyncRead + Unpin + Send + 'static>,
        limit: usize,
        is_last: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> Self {
        let tokens = [(); 3].map(|()| CancellationToken::new());
        let [overflowed, completed, stopped] = tokens.clone();
        let [overflow, complete, stop] = tokens;
        let reader = tokio::spawn(async move {
            let mut kept = Vec::new();
            let Some(mut pipe) = pipe else { return kept };
            let mut line_start = 0;
            while let Some(Ok(new @ 1..)) =
                stopped.run_until_cancelled(pipe.read_buf(&mut kept)).await
            {
                for end in (kept.len() - new..kept.len()).filter(|&at| kept[at] == b'\n') {
                    if is_last(&kept[line_start..end]) {
                        completed.cancel();
                    }
                    line_start = end + 1;
                }
                if kept.len() > limit {
                    overflowed.cancel();
                }
                if kept.len() / 2 > limit {
                    let dropped = kept.drain(..kept.len() - limit).len();
                    line_start = line_start.saturating_sub(dropped);
                }
            }
            kept
        });
        Self {
            overflow,
            complete,
            reader,
            stop: stop.drop_guard(),
        }
    }

    pub(crate) async fn finish(mut self) -> String {
        let kept = match timeout(PIPE_GRACE, &mut self.reader).await {
            Ok(kept) => kept,
            Err(_) => {
                drop(self.stop);
                self.reader.await
            }
        };
        String::from_utf8_lossy(&kept.unwrap_or_default()).into_owned()
    }
}

#[cfg(test)]
mod tests;
