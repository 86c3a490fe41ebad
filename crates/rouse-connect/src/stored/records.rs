use std::collections::BTreeMap;

use rouse_store::{Error, Result, Row, Tx, params};
use serde::Serialize;
use strum::{Display, EnumString, IntoStaticStr};

use super::access;
use crate::{
    catalog::{Entry, Values, plan},
    pool::{ServerConfig, StoredServers, ToolSettings},
    secrets::{SealedColumn, SecretError, Secrets},
};

const COLUMNS: &str = "state, origin, entry, plain_values, sealed_values, discovery_error";

pub(crate) static SEALED: SealedColumn = SealedColumn {
    table: "connections",
    name: "sealed_values",
    kind: "connection",
    keys: &["name"],
};

/// Where a server's description came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Configuration,
    Catalog,
    /// The owner gave its URL or its command.
    Custom,
    Import,
}

/// A row of the `connections` table.
pub(crate) struct ConnectionRecord {
    pub(crate) entry: Entry,
    pub(crate) origin: Origin,
    pub(crate) enabled: bool,
    pub(crate) discovery_error: Option<String>,
    pub(crate) plain: Values,
    sealed: Option<Vec<u8>>,
}

impl ConnectionRecord {
    pub(crate) fn seal(
        entry: Entry,
        origin: Origin,
        values: &Values,
        secrets: &Secrets,
    ) -> Result<Self, SecretError> {
        let secret = values.select(&entry.variables, true);
        let seal = || secrets.seal(&context(&entry), secret.to_json().as_bytes());
        Ok(Self {
            sealed: (!secret.is_empty()).then(seal).transpose()?,
            plain: values.select(&entry.variables, false),
            entry,
            origin,
            enabled: true,
            discovery_error: None,
        })
    }

    /// Whether the server was imported and is disabled. The owner must review it to enable it.
    pub(crate) fn needs_review(&self) -> bool {
        self.origin == Origin::Import && !self.enabled
    }

    /// All values, including the decrypted secrets.
    pub(crate) fn values(&self, secrets: &Secrets) -> Result<Values, SecretError> {
        let mut values = self.plain.clone();
        if let Some(sealed) = &self.sealed {
            let json = secrets.open(&context(&self.entry), sealed)?;
            values.merge(serde_json::from_slice(&json).unwrap_or_default());
        }
        Ok(values)
    }

    pub(crate) fn config(&self, secrets: &Secrets) -> Result<ServerConfig, String> {
        let values = self.values(secrets).map_err(|error| error.to_string())?;
        plan::fill(&self.entry, &values)
    }

    fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            enabled: row.get::<String>(0)? == "enabled",
            origin: row.get::<String>(1)?.parse().map_err(Error::corrupt)?,
            entry: row.json(2)?,
            plain: row.json(3)?,
            sealed: row.get(4)?,
            discovery_error: row.get(5)?,
        })
    }
}

fn context(entry: &Entry) -> [&str; 2] {
    [SEALED.kind, &entry.name]
}

pub(crate) fn all(tx: &Tx<'_>) -> Result<BTreeMap<String, ConnectionRecord>> {
    let sql = format!("SELECT {COLUMNS} FROM connections WHERE state <> 'removed'");
    let records = tx.query(&sql, &[], ConnectionRecord::read)?.into_iter();
    Ok(records.map(|it| (it.entry.name.clone(), it)).collect())
}

pub(crate) fn get(tx: &Tx<'_>, name: &str) -> Result<Option<ConnectionRecord>> {
    let sql = format!("SELECT {COLUMNS} FROM connections WHERE name = ?1 AND state <> 'removed'");
    tx.query_opt(&sql, params![name], ConnectionRecord::read)
}

/// Each stored name's server for the pool, or else why it cannot be used.
pub(crate) fn servers(tx: &Tx<'_>, secrets: &Secrets) -> Result<StoredServers> {
    secrets.load(tx)?;
    let mut servers = BTreeMap::new();
    let unusable = |name: &str, reason: &str, action: &str| {
        format!("the server {name:?} {reason}; run `rouse connect {action} {name}`")
    };
    for (name, record) in all(tx)? {
        let cannot_start = |reason| unusable(&name, &format!("cannot start: {reason}"), "install");
        let server = match record.enabled {
            true => record.config(secrets).map_err(cannot_start),
            false => Err(unusable(&name, "is disabled", "enable")),
        };
        servers.insert(name, server);
    }
    let sql = "SELECT name FROM connections WHERE state = 'removed'";
    for name in tx.query(sql, &[], |row| row.get::<String>(0))? {
        servers.insert(name.clone(), Err(unusable(&name, "was removed", "install")));
    }
    Ok(StoredServers(servers))
}

pub(crate) fn revisions(tx: &Tx<'_>) -> Result<BTreeMap<String, u64>> {
    let sql = "SELECT name, revision FROM connections";
    let rows: Vec<(String, u64)> = tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(rows.into_iter().collect())
}

/// Replaces `earlier` with `record`. Grants carry over only to a newer catalog entry, or to an
/// entry with the same address or command.
pub(crate) fn replace(
    tx: &Tx<'_>,
    earlier: Option<&ConnectionRecord>,
    record: &ConnectionRecord,
) -> Result<()> {
    let ConnectionRecord { entry, plain, .. } = record;
    let is_same = |earlier: &ConnectionRecord| {
        earlier.entry.transport == entry.transport
            || [earlier.origin, record.origin] == [Origin::Catalog; 2]
    };
    if !earlier.is_some_and(is_same) {
        access::revoke(tx, None, Some(&entry.name))?;
    } else if earlier.is_some_and(|earlier| earlier.plain == *plain) {
        access::forget_fingerprint(tx, &entry.name)?;
    }
    let state = if record.enabled {
        "enabled"
    } else {
        "disabled"
    };
    tx.execute(
        &format!(
            "INSERT INTO connections (name, revision, {COLUMNS})
             VALUES (?1, 1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT (name) DO UPDATE SET
                 revision = connections.revision + 1, state = ?2, origin = ?3, entry = ?4,
                 plain_values = ?5, sealed_values = ?6, discovery_error = ?7"
        ),
        params![
            entry.name,
            state,
            record.origin.to_string(),
            serde_json::to_string(entry).map_err(Error::corrupt)?,
            plain.to_json(),
            record.sealed,
            record.discovery_error,
        ],
    )?;
    tx.announce_change()
}

/// `None` if there is no such connection.
pub(crate) fn set_tools(tx: &Tx<'_>, name: &str, tools: ToolSettings) -> Result<Option<()>> {
    let Some(ConnectionRecord { entry, .. }) = get(tx, name)? else {
        return Ok(None);
    };
    let json = serde_json::to_string(&Entry { tools, ..entry }).map_err(Error::corrupt)?;
    let sql = "UPDATE connections SET entry = ?2 WHERE name = ?1";
    tx.execute(sql, params![name, json])?;
    tx.announce_change().map(Some)
}

pub(crate) fn enable(tx: &Tx<'_>, name: &str, discovery_error: Option<&str>) -> Result<()> {
    tx.execute(
        "UPDATE connections SET state = 'enabled', discovery_error = ?2
         WHERE name = ?1 AND state <> 'removed'",
        params![name, discovery_error],
    )?;
    tx.announce_change()
}

/// `None` if there is no such connection.
pub(crate) fn disable(tx: &Tx<'_>, name: &str) -> Result<Option<()>> {
    let changed = tx.execute(
        "UPDATE connections SET state = 'disabled', revision = revision + 1
         WHERE name = ?1 AND state <> 'removed'",
        params![name],
    )?;
    tx.announce_change().map(|()| (changed > 0).then_some(()))
}

pub(crate) fn remove(tx: &Tx<'_>, name: &str) -> Result<()> {
    tx.execute(
        "UPDATE connections SET state = 'removed', revision = revision + 1, entry = '{}',
             plain_values = '{}', sealed_values = NULL, discovery_error = NULL
         WHERE name = ?1 AND state <> 'removed'",
        params![name],
    )?;
    tx.announce_change()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An import's entry, as format 20 stored it.
    const ENTRY: &str = r#"{"name":"a","description":"","url":"http://127.0.0.1:1/mcp?team=${TEAM}","variables":[{"name":"TEAM","prompt":"TEAM","required":true,"secret":true}],"tools":{"include":[],"exclude":[],"direct":false},"events":true}"#;

    #[test]
    fn an_entry_is_written_as_format_20_stored_it() {
        let entry: Entry = serde_json::from_str(ENTRY).unwrap();
        assert_eq!(serde_json::to_string(&entry).unwrap(), ENTRY);
    }

    #[test]
    fn a_value_that_was_taken_out_of_a_url_is_not_encoded_after_an_upgrade() {
        let upgraded = ENTRY.replace(r#""required""#, r#""verbatim":true,"required""#);
        let entry: Entry = serde_json::from_str(&upgraded).unwrap();
        let config = plan::fill(&entry, &Values::from_iter([("TEAM", "R%26D")]));
        let remote = config.unwrap().oauth_server("a").unwrap();
        assert_eq!(remote.url.query(), Some("team=R%26D"));
    }
}
