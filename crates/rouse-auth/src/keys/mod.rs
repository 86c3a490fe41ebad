//! Rouse's own private keys, such as that of its TLS certificate. Each can be replaced by a new one.

use rouse_store::{Result, Tx, params};

/// The place of one key in the store.
#[derive(Debug, Clone)]
pub struct ServerKey {
    pub kind: &'static str,
    pub name: String,
}

impl ServerKey {
    pub fn get(&self, tx: &Tx<'_>) -> Result<Option<String>> {
        let sql = "SELECT secret FROM server_keys WHERE kind = ?1 AND name = ?2";
        tx.query_opt(sql, params![self.kind, self.name], |row| row.get(0))
    }

    /// Stores the key in place of any other of its kind, and tells the replicas.
    pub fn set(&self, tx: &Tx<'_>, secret: &str) -> Result<()> {
        tx.execute(
            "DELETE FROM server_keys WHERE kind = ?1",
            params![self.kind],
        )?;
        let sql = "INSERT INTO server_keys (kind, name, secret) VALUES (?1, ?2, ?3)";
        tx.execute(sql, params![self.kind, self.name, secret])?;
        tx.announce_change()
    }
}
