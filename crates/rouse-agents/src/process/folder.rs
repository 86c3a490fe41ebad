//! Each run's private, temporary folder. The functions that access a folder do blocking I/O.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use nix::unistd::Pid;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::tree::{self, Leader};
use crate::sandbox::Protected;

/// How often a run checks whether another process has released the `workdir` lock.
const LOCK_POLL: Duration = Duration::from_millis(100);

const RUN_PREFIX: &str = "run_";
const RUN_BYTES: usize = 12;

/// Makes an id for a run. It also names the run's folder.
pub fn new_run_id() -> String {
    format!("{RUN_PREFIX}{}", rouse_ids::ordered_hex())
}

fn is_run_id(text: &str) -> bool {
    text.strip_prefix(RUN_PREFIX)
        .is_some_and(|digits| hex::decode_to_slice(digits, &mut [0; RUN_BYTES]).is_ok())
}

/// The folder that holds the folders of all runs.
#[derive(Clone)]
pub struct RunFolders {
    path: PathBuf,
    protected: Arc<parking_lot::Mutex<Protected>>,
    queues: Arc<parking_lot::Mutex<HashMap<PathBuf, Arc<Mutex<()>>>>>,
}

/// While this lives, no other run uses the same `workdir`.
pub(crate) struct WorkdirLock {
    _lock: Option<File>,
    _queue_guard: OwnedMutexGuard<()>,
}

/// One run's folder, which holds its event, its prompt and its default working directory.
#[derive(Clone)]
pub(crate) struct RunFolder {
    run_id: String,
    path: PathBuf,
}

impl RunFolders {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            path: data_dir.join("runs"),
            protected: Arc::new(parking_lot::Mutex::new(Protected {
                data_dir: data_dir.into(),
                ..Protected::default()
            })),
            queues: Arc::default(),
        }
    }

    /// Sets what the runs that start from now on may not touch.
    pub fn protect(&self, protected: Protected) {
        *self.protected.lock() = protected;
    }

    pub fn protected(&self) -> Protected {
        self.protected.lock().clone()
    }

    /// Waits until no other run, of any agent or replica, uses `workdir`.
    pub(crate) async fn lock_workdir(&self, workdir: &Path) -> WorkdirLock {
        let queue = Arc::clone(self.queues.lock().entry(workdir.into()).or_default());
        let _queue_guard = queue.lock_owned().await;
        // A folder that is missing is reported when the agent starts.
        let lock = File::open(workdir).ok();
        while let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            tokio::time::sleep(LOCK_POLL).await;
        }
        WorkdirLock {
            _lock: lock,
            _queue_guard,
        }
    }

    pub(crate) fn of(&self, run_id: &str) -> RunFolder {
        RunFolder {
            run_id: run_id.into(),
            path: self.path.join(run_id),
        }
    }

    /// Kills the processes that a crashed host left running, and removes their folders. No run is
    /// missed, since a folder exists from before its agent starts until after it has ended.
    pub fn clear_leftovers(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if let Some(run_id) = name.to_str().filter(|name| is_run_id(name)) {
                let folder = self.of(run_id);
                folder.end_processes(folder.leader().and_then(Leader::group));
                folder.remove();
            }
        }
    }
}

impl RunFolder {
    pub(crate) fn create(&self, event: &str, prompt: &str) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(self.workdir())?;
        fs::write(self.event_file(), event)?;
        fs::write(self.prompt_file(), prompt)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn workdir(&self) -> PathBuf {
        self.path.join("work")
    }

    pub(crate) fn event_file(&self) -> PathBuf {
        self.path.join("event.json")
    }

    pub(crate) fn prompt_file(&self) -> PathBuf {
        self.path.join("prompt.md")
    }

    /// The variables by which the run's processes are found.
    pub(crate) fn marks(&self) -> [(&'static str, OsString); 2] {
        let (id, file) = (self.run_id.clone(), self.event_file());
        [(tree::RUN_ID, id.into()), (tree::EVENT_FILE, file.into())]
    }

    fn leader_file(&self) -> PathBuf {
        self.path.join("leader.json")
    }

    /// Not synced to disk: a power loss that loses this file also ends the process.
    pub(crate) fn record_leader(&self, leader: Leader) -> io::Result<()> {
        fs::write(self.leader_file(), serde_json::to_vec(&leader)?)
    }

    fn leader(&self) -> Option<Leader> {
        serde_json::from_slice(&fs::read(self.leader_file()).ok()?).ok()
    }

    pub(crate) fn end_processes(&self, group: Option<Pid>) {
        tree::end(&self.run_id, &self.event_file(), group);
    }

    pub(crate) fn remove(&self) {
        if let Err(error) = remove_folder(&self.path) {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Removes a folder that an agent has written in, if it is there. It follows no link.
pub fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            make_writable(path);
            fs::remove_dir_all(path)
        }
        _ => Ok(()),
    }
}

/// Some build tools leave read-only folders, whose files even their owner cannot remove.
fn make_writable(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(inner.map(|entry| entry.path()));
    }
}
