//! The supervisor's descendants, where no namespace holds them. It adopts every orphan among them.

use std::{fs, iter, thread, time::Duration};

use nix::{
    sys::{
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpgid, getpgrp},
};

fn parent(process: Pid) -> Option<Pid> {
    let status = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The process chooses its name, which ends at the last bracket.
    let fields = str::from_utf8(status.rsplit(|&byte| byte == b')').next()?).ok()?;
    let parent = fields.split_whitespace().nth(1)?.parse().ok()?;
    Some(Pid::from_raw(parent))
}

fn processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid::from_raw))
}

/// `process` may be the id of a thread.
pub(super) fn contains(process: Pid) -> bool {
    iter::successors(parent(process), |&it| parent(it)).any(|it| it == Pid::this())
}

/// The program has a session of its own, so no group holds both descendants and others.
pub(super) fn contains_group(group: Pid) -> bool {
    group != getpgrp() && processes().any(|it| getpgid(Some(it)) == Ok(group) && contains(it))
}

/// Kills the children until none is left, since their own children take their place.
pub(super) fn end_all() {
    while let Ok(status) = waitpid(None, Some(WaitPidFlag::WNOHANG)) {
        if status != WaitStatus::StillAlive {
            continue;
        }
        for child in processes().filter(|&it| parent(it) == Some(Pid::this())) {
            // A signal to the group also reaches a process that is being forked.
            if let Some(group) = getpgid(Some(child)).ok().filter(|&it| it != getpgrp()) {
                let _ = killpg(group, Signal::SIGKILL);
            }
            let _ = kill(child, Signal::SIGKILL);
        }
        thread::sleep(Duration::from_millis(1));
    }
}
