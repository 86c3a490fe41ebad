//! The keys that a rotation has replaced, which the store keeps for older values and backups.

use std::{fs, io, path::Path, sync::Arc};

use rouse_store::{Result, Tx, params};
use serde::{Deserialize, Serialize};

use super::{
    key::{Key, SecretError},
    private_file,
};

const CONTEXT: &[&str] = &["earlier key"];

/// A copy of the table in the data folder, with which a backup opens after the store is lost.
const COPY: &str = "earlier-keys.json";

/// A key, encrypted with the one that replaces it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EarlierKey {
    pub(crate) id: String,
    pub(crate) successor: String,
    sealed: String,
    /// Whether its rotation has finished.
    pub(crate) is_retired: bool,
}

impl EarlierKey {
    pub(crate) fn new(key: &Key, successor: &Key) -> Result<Self, SecretError> {
        Ok(Self {
            id: key.id(),
            successor: successor.id(),
            sealed: hex::encode(successor.seal(CONTEXT, key.text.as_bytes())?),
            is_retired: false,
        })
    }

    /// `None` unless `successor` is its successor.
    pub(super) fn open(&self, successor: &Key) -> Option<Arc<Key>> {
        let text = successor.open(CONTEXT, &hex::decode(&self.sealed).ok()?)?;
        Key::read(str::from_utf8(&text).ok()?, &"the store").ok()
    }

    pub fn all(tx: &Tx<'_>) -> Result<Vec<Self>> {
        let sql = "SELECT id, successor, sealed, is_retired FROM earlier_keys";
        tx.query(sql, &[], |row| {
            Ok(Self {
                id: row.get(0)?,
                successor: row.get(1)?,
                sealed: row.get(2)?,
                is_retired: row.get(3)?,
            })
        })
    }

    /// A retired key stays retired, and the successors that it was offered in vain are forgotten.
    pub(crate) fn save(&self, tx: &Tx<'_>) -> Result<()> {
        tx.execute(
            "INSERT INTO earlier_keys (id, successor, sealed, is_retired) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (id, successor) DO UPDATE SET is_retired = 1 WHERE excluded.is_retired = 1",
            params![self.id, self.successor, self.sealed, self.is_retired],
        )?;
        tx.execute(
            "DELETE FROM earlier_keys
             WHERE is_retired = 0 AND id IN (SELECT id FROM earlier_keys WHERE is_retired = 1)",
            &[],
        )?;
        tx.announce_change()
    }

    pub(crate) fn write_copy(keys: &[Self], data_dir: &Path) -> io::Result<()> {
        private_file::replace(&data_dir.join(COPY), &serde_json::to_string(keys)?)
    }

    /// Empty if there is no copy that can be read.
    pub fn read_copy(data_dir: &Path) -> Vec<Self> {
        let json = fs::read(data_dir.join(COPY)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }
}
