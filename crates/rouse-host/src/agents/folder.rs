//! The private folder that each run has while it lasts. What touches a folder blocks.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::unistd::Pid;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::process_tree::{self, Leader};

/// How often a run looks whether another process has ended its turn.
const GLANCE: Duration = Duration::from_millis(100);

/// The place that holds them.
#[derive(Clone)]
pub(crate) struct RunFolders {
    path: PathBuf,
    turns: Arc<parking_lot::Mutex<HashMap<PathBuf, Arc<Mutex<()>>>>>,
}

pub(super) struct Turn {
    _lock: Option<File>,
    _place: OwnedMutexGuard<()>,
}

#[derive(Clone)]
pub(super) struct RunFolder {
    run_id: String,
    path: PathBuf,
}

/// Ends the agents that a host on `data_dir` left running. That host must have gone.
pub fn end_leftover_runs(data_dir: &Path) {
    RunFolders::new(data_dir).clear_leftovers();
}

impl RunFolders {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self {
            path: data_dir.join("runs"),
            turns: Arc::default(),
        }
    }

    /// Waits until no other run, of whichever agent or replica, has its turn in `workdir`.
    pub(super) async fn turn_in(&self, workdir: &Path) -> Turn {
        let queue = Arc::clone(self.turns.lock().entry(workdir.into()).or_default());
        let _place = queue.lock_owned().await;
        // A folder that is missing is reported when the agent starts.
        let lock = File::open(workdir).ok();
        while let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            tokio::time::sleep(GLANCE).await;
        }
        Turn {
            _lock: lock,
            _place,
        }
    }

    pub(super) fn of(&self, run_id: &str) -> RunFolder {
        RunFolder {
            run_id: run_id.into(),
            path: self.path.join(run_id),
        }
    }

    /// Ends whatever a crash left running, and removes its folders. A folder is made before its
    /// agent starts and removed after it has ended, so none is missed.
    pub(crate) fn clear_leftovers(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if let Some(run_id) = name.to_str().filter(|name| crate::ids::is_run_id(name)) {
                let folder = self.of(run_id);
                folder.end_processes(folder.leader().and_then(Leader::group));
                folder.remove();
            }
        }
    }
}

impl RunFolder {
    pub(super) fn create(&self, event: &str, prompt: &str) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.workdir())?;
        fs::write(self.event_file(), event)?;
        fs::write(self.prompt_file(), prompt)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn workdir(&self) -> PathBuf {
        self.path.join("work")
    }

    pub(super) fn event_file(&self) -> PathBuf {
        self.path.join("event.json")
    }

    pub(super) fn prompt_file(&self) -> PathBuf {
        self.path.join("prompt.md")
    }

    fn leader_file(&self) -> PathBuf {
        self.path.join("leader.json")
    }

    /// Not synced: whatever loses this file also ends the process.
    pub(super) fn record_leader(&self, leader: Leader) -> io::Result<()> {
        fs::write(self.leader_file(), serde_json::to_vec(&leader)?)
    }

    fn leader(&self) -> Option<Leader> {
        serde_json::from_slice(&fs::read(self.leader_file()).ok()?).ok()
    }

    pub(super) fn end_processes(&self, group: Option<Pid>) {
        process_tree::end(&self.run_id, &self.event_file(), group);
    }

    pub(super) fn remove(&self) {
        let removed = fs::remove_dir_all(&self.path).or_else(|_| {
            unlock(&self.path);
            fs::remove_dir_all(&self.path)
        });
        if let Err(error) = removed
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Some build tools leave read-only folders, whose files even their owner cannot remove.
fn unlock(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
}
