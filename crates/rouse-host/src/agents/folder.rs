//! The private folder that each run has while it lasts. All of this blocks.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use nix::unistd::Pid;

use super::process_tree::{self, Leader};

/// The place that holds them.
#[derive(Clone)]
pub(crate) struct RunFolders(PathBuf);

pub(super) struct RunFolder {
    run_id: String,
    path: PathBuf,
}

impl RunFolders {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("runs"))
    }

    pub(super) fn of(&self, run_id: &str) -> RunFolder {
        RunFolder {
            run_id: run_id.into(),
            path: self.0.join(run_id),
        }
    }

    /// Ends whatever a crash left running, and removes its folders. A folder is made before its
    /// agent starts and removed after it has ended, so none is missed.
    pub(crate) fn clear_leftovers(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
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
        process_tree::end(&self.run_id, group);
    }

    pub(super) fn remove(&self) {
        if let Err(error) = fs::remove_dir_all(&self.path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", self.path.display());
        }
    }
}
