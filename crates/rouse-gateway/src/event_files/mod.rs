//! The files that belong to an event, such as a mail's attachments, for its runs to read.
//!
//! They are found by the event's type and id, and never by anything in its data.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rouse_store::{Result, Store, Tx, now_millis, params};
use rustix::fs::{Mode, OFlags, openat};

/// The most time between two deletions of old files.
const SWEEP_EVERY: Duration = Duration::from_secs(10 * 60);

/// A file that a source gives to an event.
pub enum EventFile {
    /// The store keeps the content for `retention`.
    Stored { name: String, content: Vec<u8> },
    /// The file stays at `path` inside `folder`, and is read when a run starts.
    OnDisk { folder: String, path: String },
}

impl EventFile {
    /// The bytes that it takes in the store.
    pub(crate) fn size(&self) -> u64 {
        match self {
            Self::Stored { content, .. } => content.len() as u64,
            Self::OnDisk { .. } => 0,
        }
    }
}

/// A file's name, its place if it is on disk, and its content or why that cannot be read.
pub type OpenFile = (String, Option<PathBuf>, io::Result<Box<dyn Read + Send>>);

pub(crate) fn save(tx: &Tx<'_>, event: &str, id: &str, files: &[EventFile]) -> Result<()> {
    for (position, file) in files.iter().enumerate() {
        let (name, folder, content) = match file {
            EventFile::Stored { name, content } => (name, None, Some(content)),
            EventFile::OnDisk { folder, path } => (path, Some(folder), None),
        };
        tx.execute(
            "INSERT INTO event_files
                 (event_name, event_id, position, stored_at, size, name, folder, content)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO NOTHING",
            params![
                event,
                id,
                position,
                now_millis(),
                file.size(),
                name,
                folder,
                content
            ],
        )?;
    }
    Ok(())
}

/// The bytes that the stored files take.
pub(crate) fn size(tx: &Tx<'_>) -> Result<u64> {
    let sql = "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM event_files";
    tx.query_one(sql, params![], |row| row.get(0))
}

/// How many files each event has, by the event's type and id.
pub fn counts(tx: &Tx<'_>) -> Result<HashMap<(String, String), u64>> {
    let sql =
        "SELECT event_name, event_id, COUNT(*) FROM event_files GROUP BY event_name, event_id";
    let rows = tx.query(sql, &[], |row| {
        Ok(((row.get(0)?, row.get(1)?), row.get(2)?))
    })?;
    Ok(rows.into_iter().collect())
}

/// Deletes an event's files from the store. One that is on disk stays there.
pub fn delete(tx: &Tx<'_>, event: &str, id: &str) -> Result<()> {
    let sql = "DELETE FROM event_files WHERE event_name = ?1 AND event_id = ?2";
    tx.execute(sql, params![event, id]).map(drop)
}

/// Opens the files of the event `id` of the type `event`.
pub async fn open(store: &Store, event: String, id: String) -> Result<Vec<OpenFile>> {
    let read = move |tx: &Tx<'_>| {
        let sql = "SELECT name, folder, content FROM event_files
                   WHERE event_name = ?1 AND event_id = ?2 ORDER BY position";
        tx.query(sql, params![event, id], |row| {
            let (name, folder): (String, Option<String>) = (row.get(0)?, row.get(1)?);
            let content: Option<Vec<u8>> = row.get(2)?;
            let origin = folder.as_ref().map(|it| Path::new(it).join(&name));
            let opened: io::Result<Box<dyn Read + Send>> = match folder {
                Some(folder) => {
                    open_inside(folder.as_ref(), name.as_ref()).map(|it| Box::new(it) as _)
                }
                None => Ok(Box::new(Cursor::new(content.unwrap_or_default()))),
            };
            Ok((name, origin, opened))
        })
    };
    store.read(read).await
}

/// Follows no link, since whoever writes to the folder may have put one in the file's place.
fn open_inside(folder: &Path, path: &Path) -> io::Result<File> {
    // Without NONBLOCK, a named pipe would never open.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let not_plain = || io::Error::other("it is no longer a plain file");
    let mut file = File::open(folder)?;
    for part in path.components() {
        let Component::Normal(name) = part else {
            return Err(not_plain());
        };
        file = match openat(&file, name, flags, Mode::empty()) {
            Err(rustix::io::Errno::LOOP) => return Err(not_plain()),
            opened => opened?.into(),
        };
    }
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(not_plain()),
    }
}

/// Deletes the files that are older than `retention`. Never returns.
pub(crate) async fn expire(store: &Store, retention: Duration) {
    let age = i64::try_from(retention.as_millis()).unwrap_or(i64::MAX);
    loop {
        let before = now_millis().saturating_sub(age);
        let sweep = async {
            let sql = "SELECT 1 FROM event_files WHERE stored_at < ?1 LIMIT 1";
            let find = move |tx: &Tx<'_>| tx.query_opt(sql, params![before], |_| Ok(()));
            if store.read(find).await?.is_some() {
                let sql = "DELETE FROM event_files WHERE stored_at < ?1";
                store
                    .write(move |tx| tx.execute(sql, params![before]))
                    .await?;
                store.erase_deleted();
            }
            Ok::<_, rouse_store::Error>(())
        };
        if let Err(error) = sweep.await {
            tracing::warn!("cannot delete the files of old events: {error}");
        }
        tokio::time::sleep(retention.clamp(Duration::from_secs(1), SWEEP_EVERY)).await;
    }
}
