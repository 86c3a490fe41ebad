//! Each case's folder, which is on the disk of the replica that last ran the case.
//!
//! The folder and the case's row hold the same random stamp. A replica that finds another stamp has
//! an outdated copy, from before another replica took the case.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rouse_agents::{JobCase, remove_folder};
use rouse_store::{Error, Result, Tx, params};
use tokio::task::spawn_blocking;

use crate::{clock::Millis, db::HostStore, retry::retry_forever};

const STAMP_FILE: &str = "stamp";

/// How long replicas look for a closed case's folder. The one that has it may be gone for good.
const SEARCH: Millis = 60 * 60 * 1000;

/// The folder that holds the folders of all cases.
#[derive(Clone)]
pub(crate) struct CaseFolders(PathBuf);

impl CaseFolders {
    pub(crate) fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("cases"))
    }

    /// Where a case's agent works, with no conversation yet.
    pub(crate) fn of(&self, id: &str) -> JobCase {
        JobCase {
            id: id.into(),
            folder: self.0.join(id),
            conversation: None,
        }
    }

    /// Makes sure that the case has its folder. Returns whether the folder is new.
    pub(crate) async fn open(&self, db: &HostStore, id: &str) -> io::Result<bool> {
        let (case, id) = (self.of(id), id.to_owned());
        let (sql, key) = (
            "SELECT folder_stamp FROM host_cases WHERE id = ?1",
            id.clone(),
        );
        let read = move |tx: &Tx<'_>| tx.query_one(sql, params![key], |row| row.get(0));
        let stored: Option<String> = db.store.read(read).await.map_err(io::Error::other)?;
        let made = spawn_blocking(move || {
            let is_current = stored.is_some() && stamp_in(&case.folder)? == stored;
            if is_current && case.workdir().is_dir() {
                return Ok(None);
            }
            create(&case).map(Some)
        });
        let Some(stamp) = made.await?? else {
            return Ok(false);
        };
        let sql = "UPDATE host_cases SET folder_stamp = ?2 WHERE id = ?1";
        let write = db
            .store
            .write(move |tx| tx.execute(sql, params![id, stamp]));
        write.await.map(|_| true).map_err(io::Error::other)
    }

    /// Removes the folder of each case that is closed, by any process, once its agent has ended.
    pub(crate) async fn free_closed(&self, db: &HostStore) {
        let mut changes = db.store.changes();
        loop {
            retry_forever("free the folders of closed cases", || self.free_once(db)).await;
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn free_once(&self, db: &HostStore) -> Result<()> {
        let sql = "SELECT id, folder_stamp, closed_at FROM host_cases
                   WHERE closed_at IS NOT NULL AND folder_stamp IS NOT NULL AND NOT EXISTS (
                       SELECT 1 FROM host_runs JOIN host_attempts ON run_id = host_runs.id
                       WHERE case_id = host_cases.id AND host_attempts.finished_at IS NULL)";
        let closed: Vec<(String, String, Millis)> = (db.store)
            .read(|tx| tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))))
            .await?;
        for (id, stamp, closed_at) in closed {
            let folder = self.0.join(&id);
            let freed = spawn_blocking(move || {
                let was_here = stamp_in(&folder).ok().flatten() == Some(stamp);
                remove(&folder);
                was_here
            });
            if freed.await.unwrap_or_default() || closed_at < db.now() - SEARCH {
                let sql = "UPDATE host_cases SET folder_stamp = NULL WHERE id = ?1";
                (db.store.write(move |tx| tx.execute(sql, params![id]))).await?;
            }
        }
        Ok(())
    }

    /// Removes the folders of the cases that were closed while this replica did not run.
    ///
    /// The folder of a case that the store does not know stays for `idle`, since the owner may undo
    /// the restore that lost the case.
    pub(crate) async fn clear_leftovers(&self, db: &HostStore, idle: Duration) -> Result<()> {
        let sql = "SELECT id, closed_at IS NULL FROM host_cases";
        let known: Vec<(String, bool)> = (db.store)
            .read(|tx| tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?))))
            .await?;
        let (known, root) = (HashSet::<_>::from_iter(known), self.0.clone());
        let clear = spawn_blocking(move || {
            for entry in fs::read_dir(root).into_iter().flatten().flatten() {
                let id = entry.file_name().to_string_lossy().into_owned();
                let changed = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
                if id.starts_with("case_")
                    && !known.contains(&(id.clone(), true))
                    && (known.contains(&(id, false)) || changed() > Some(idle))
                {
                    remove(&entry.path());
                }
            }
        });
        clear.await.map_err(Error::corrupt)
    }
}

/// Replaces whatever is there with an empty folder, and returns its stamp.
fn create(case: &JobCase) -> io::Result<String> {
    remove_folder(&case.folder)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(case.workdir())?;
    let (stamp, file) = (rouse_ids::random_hex::<16>(), case.folder.join(STAMP_FILE));
    fs::write(file, &stamp)?;
    Ok(stamp)
}

/// Any error but a missing file is passed on, so that it never costs a case its folder.
fn stamp_in(folder: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(folder.join(STAMP_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        stamp => stamp.map(Some),
    }
}

fn remove(folder: &Path) {
    if let Err(error) = remove_folder(folder) {
        tracing::warn!("cannot remove {}: {error}", folder.display());
    }
}
