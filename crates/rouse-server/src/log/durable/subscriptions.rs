//! The queries on webhook subscriptions.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest;
use rouse_store::{Result, Tx, params};
use serde_json::Value;

use super::{json_at, position, to_json};
use crate::Principal;
use crate::log::{Checkpoint, GivenUp, Position, RowKey, SavedSubscription};

pub(super) fn load(tx: &Tx<'_>) -> Result<Vec<SavedSubscription>> {
    let sql = "SELECT digest, body FROM payload_schemas";
    let schemas = tx.query(sql, &[], |row| Ok((row.get(0)?, json_at(row, 1)?)))?;
    let schemas: HashMap<String, Arc<Value>> = schemas.into_iter().collect();
    let sql =
        "SELECT id, incarnation, principal, name, arguments, url, terms, progress, gap, payload
               FROM subscriptions ORDER BY name, id";
    tx.query(sql, &[], |row| {
        Ok(SavedSubscription {
            key: RowKey {
                id: row.get::<String>(0)?.into(),
                incarnation: row.get(1)?,
            },
            principal: Principal(json_at(row, 2)?),
            name: row.get(3)?,
            arguments: json_at(row, 4)?,
            payload_schema: schemas
                .get(&row.get::<String>(9)?)
                .cloned()
                .unwrap_or_default(),
            url: row.get(5)?,
            grant: json_at(row, 6)?,
            progress: json_at(row, 7)?,
            gap: row.get(8)?,
        })
    })
}

pub(super) fn save(tx: &Tx<'_>, subscription: &SavedSubscription) -> Result<()> {
    let RowKey { id, incarnation } = &subscription.key;
    let sql = "DELETE FROM subscriptions WHERE id = ?1 AND incarnation <> ?2";
    tx.execute(sql, params![id, incarnation])?;
    let schema = to_json(&subscription.payload_schema)?;
    let payload = hex::encode(digest::digest(&digest::SHA256, schema.as_bytes()));
    let sql = "INSERT INTO payload_schemas (digest, body) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![payload, schema])?;
    tx.execute(
        "INSERT INTO subscriptions
             (id, incarnation, principal, name, arguments, url, terms, progress, gap, payload)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
         ON CONFLICT (id) DO UPDATE
         SET principal = excluded.principal, terms = excluded.terms, payload = excluded.payload",
        params![
            id,
            incarnation,
            to_json(&subscription.principal.0)?,
            subscription.name,
            to_json(&subscription.arguments)?,
            subscription.url,
            to_json(&subscription.grant)?,
            subscription.progress.as_ref().map(to_json).transpose()?,
            subscription.gap,
            payload,
        ],
    )?;
    Ok(())
}

pub(super) fn remove(tx: &Tx<'_>, key: &RowKey) -> Result<()> {
    let sql = "DELETE FROM subscriptions WHERE id = ?1 AND incarnation = ?2";
    tx.execute(sql, params![key.id, key.incarnation]).map(drop)
}

pub(super) fn checkpoint(tx: &Tx<'_>, checkpoint: &Checkpoint) -> Result<()> {
    let shared = to_json(&checkpoint.shared)?;
    tx.execute("UPDATE event_log SET checkpoint = ?1", params![shared])?;
    for (key, progress, gap) in &checkpoint.changed {
        let progress = progress.as_ref().map(to_json).transpose()?;
        tx.execute(
            "UPDATE subscriptions SET progress = ?3, gap = ?4 WHERE id = ?1 AND incarnation = ?2",
            params![key.id, key.incarnation, progress, gap],
        )?;
    }
    for (key, change) in &checkpoint.given_up {
        match change {
            GivenUp::Add { seq, reason } => tx.execute(
                "INSERT INTO given_up (subscription_id, seq, reason, replay)
                 SELECT id, ?3, ?4, 0 FROM subscriptions WHERE id = ?1 AND incarnation = ?2
                 ON CONFLICT DO NOTHING",
                params![key.id, key.incarnation, seq, reason],
            )?,
            GivenUp::Remove { seq } => tx.execute(
                "DELETE FROM given_up WHERE subscription_id = ?1 AND seq = ?2",
                params![key.id, seq],
            )?,
        };
    }
    checkpoint.ended.iter().try_for_each(|key| remove(tx, key))
}

pub(super) fn replays(tx: &Tx<'_>) -> Result<Vec<(String, Position)>> {
    let sql = "SELECT events.seq, nonce, stored_at, subscription_id
               FROM given_up JOIN events ON events.seq = given_up.seq
               WHERE replay = 1 ORDER BY given_up.seq";
    tx.query(sql, &[], |row| Ok((row.get(3)?, position(row)?)))
}
