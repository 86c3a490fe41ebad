//! The copies of the store that Rouse has made. An erasure cannot reach them, and so names them.

use std::{fs, path::Path};

use jiff::Timestamp;
use rouse_store::{Error, Result, Store, Tx, params};
use serde::Serialize;

use crate::store::Storage;

/// Starts the name of each folder to which a restore moves the store.
pub(super) const REPLACED: &str = "replaced-";

/// One copy of the store. It may have been moved or deleted since.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// An admin token is not told this.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub made_at: Timestamp,
}

impl Backup {
    pub(super) fn new(path: &Path) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Self {
            path: path.display().to_string(),
            made_at: Timestamp::now(),
        }
    }

    pub(super) fn record(&self, tx: &Tx<'_>) -> Result<()> {
        let sql = "INSERT INTO backups (path, made_at) VALUES (?1, ?2)
                   ON CONFLICT (path) DO UPDATE SET made_at = excluded.made_at";
        tx.execute(sql, params![self.path, self.made_at.as_millisecond()])
            .map(drop)
    }

    pub(super) fn recorded(tx: &Tx<'_>) -> Result<Vec<Self>> {
        tx.query("SELECT path, made_at FROM backups", &[], |row| {
            Ok(Self {
                path: row.get(0)?,
                made_at: Timestamp::from_millisecond(row.get(1)?).map_err(Error::corrupt)?,
            })
        })
    }

    /// The copies from `since` or later, oldest first: backups, the stores that restores replaced,
    /// and the file that a move to PostgreSQL left.
    pub(crate) async fn since(
        storage: &Storage,
        store: &Store,
        since: Timestamp,
    ) -> Result<Vec<Self>> {
        let entries = fs::read_dir(&storage.data_dir)
            .into_iter()
            .flatten()
            .flatten();
        let replaced = entries.filter(|it| it.file_name().to_string_lossy().starts_with(REPLACED));
        let moved = store.is_shared().then(|| storage.file());
        let on_disk = replaced
            .map(|it| it.path())
            .chain(moved)
            .filter_map(|path| {
                let made_at = fs::metadata(&path).ok()?.modified().ok()?.try_into().ok()?;
                Some(Self {
                    made_at,
                    ..Self::new(&path)
                })
            });
        let mut all = Vec::from_iter(on_disk);
        all.extend(store.read(Self::recorded).await?);
        all.retain(|it| it.made_at >= since);
        all.sort_by_key(|it| it.made_at);
        Ok(all)
    }
}
