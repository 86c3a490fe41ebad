//! The signing secrets of webhooks and Rouse's own keys, which a backup holds encrypted.
//!
//! The store itself has them in the clear, since every replica signs with them and replicas need
//! not share a key.

use rouse_connect::{SecretError, Secrets};
use rouse_protocol::SigningSecret;
use rouse_store::{Error, Result, Store, Tx, params};

const SEALED: &str = "sealed:";

/// A column that holds a secret. Its rows are told apart by two other columns.
struct Column {
    table: &'static str,
    name: &'static str,
    keys: [&'static str; 2],
}

const SUBSCRIBERS: Column = Column {
    table: "subscriptions",
    name: "terms",
    keys: ["id", "name"],
};

const TRIGGERS: Column = Column {
    table: "host_subscriptions",
    name: "secret",
    keys: ["trigger_name", "history"],
};

const OWN_KEYS: Column = Column {
    table: "server_keys",
    name: "secret",
    keys: ["kind", "name"],
};

impl Column {
    /// Replaces each value whose state matches `is_sealed`. `change` returns `None` to keep one.
    fn rewrite(
        &self,
        tx: &Tx<'_>,
        is_sealed: bool,
        mut change: impl FnMut(&[&str], &str) -> Result<Option<String>>,
    ) -> Result<()> {
        let (table, name, [first, second]) = (self.table, self.name, self.keys);
        let like = if is_sealed { "LIKE" } else { "NOT LIKE" };
        let select = format!(
            "SELECT {first}, {second}, {name} FROM {table} WHERE {name} {like} '{SEALED}%'"
        );
        let update = format!("UPDATE {table} SET {name} = ?3 WHERE {first} = ?1 AND {second} = ?2");
        let rows: Vec<[String; 3]> = tx.query(&select, &[], |row| {
            Ok([row.get(0)?, row.get(1)?, row.get(2)?])
        })?;
        for [first, second, value] in rows {
            if let Some(value) = change(&[table, &first, &second], &value)? {
                tx.execute(&update, params![first, second, value])?;
            }
        }
        Ok(())
    }
}

pub(super) fn seal(tx: &Tx<'_>, key: &Secrets) -> Result<()> {
    key.load(tx)?;
    [SUBSCRIBERS, TRIGGERS, OWN_KEYS]
        .iter()
        .try_for_each(|column| {
            column.rewrite(tx, false, |context, plain| {
                let sealed = key.seal(context, plain.as_bytes());
                let sealed = sealed.map_err(|error| Error::Database(error.to_string()))?;
                Ok(Some(format!("{SEALED}{}", hex::encode(sealed))))
            })
        })
}

/// Decrypts what it can, and returns the error if a subscriber's secret stays encrypted.
pub(super) fn open(tx: &Tx<'_>, key: &Secrets) -> Result<Option<SecretError>> {
    let open = |context: &[&str], stored: &str| {
        let sealed = hex::decode(&stored[SEALED.len()..]).unwrap_or_default();
        let plain = key.open(context, &sealed);
        plain.map(|plain| String::from_utf8_lossy(&plain).into_owned())
    };
    // A trigger subscribes again when it is resumed, so a new secret does as well.
    TRIGGERS.rewrite(tx, true, |context, stored| {
        let secret = open(context, stored).unwrap_or_else(|_| SigningSecret::generate().expose());
        Ok(Some(secret))
    })?;
    // Rouse makes new keys, and gets a new certificate, in place of any that it cannot decrypt.
    OWN_KEYS.rewrite(tx, true, |context, stored| Ok(open(context, stored).ok()))?;
    tx.execute(
        &format!("DELETE FROM server_keys WHERE secret LIKE '{SEALED}%'"),
        &[],
    )?;
    let mut fault = None;
    SUBSCRIBERS.rewrite(tx, true, |context, stored| {
        Ok(open(context, stored).map_err(|it| fault = Some(it)).ok())
    })?;
    Ok(fault)
}

/// The ids of the subscriptions that [`open`] could not decrypt.
pub(super) fn unopened(tx: &Tx<'_>) -> Result<Vec<String>> {
    let sql = format!("SELECT id FROM subscriptions WHERE terms LIKE '{SEALED}%'");
    tx.query(&sql, &[], |row| row.get(0))
}

/// Decrypts the secrets of a backup that was put in the store's place by hand.
pub(crate) async fn finish_restore(store: &Store, key: &Secrets) -> anyhow::Result<()> {
    if store.is_shared() {
        return Ok(());
    }
    let key = key.clone();
    match store.write(move |tx| open(tx, &key)).await? {
        None => Ok(()),
        Some(fault) => anyhow::bail!(
            "the store is a backup, and {fault}. `rouse restore` can do without the key"
        ),
    }
}
