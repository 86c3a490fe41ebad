//! The queries on webhook subscriptions.

use rouse_store::{Result, Tx, params};

use super::{json_at, position, to_json};
use crate::Principal;
use crate::log::{Checkpoint, GivenUp, Position, RowKey, SavedSubscription};

pub(super) fn load(tx: &Tx<'_>) -> Result<Vec<SavedSubscription>> {
    let sql = "SELECT id, incarnation, principal, name, arguments, url, terms, progress, gap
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
    tx.execute(
        "INSERT INTO subscriptions
             (id, incarnation, principal, name, arguments, url, terms, progress, gap)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
         ON CONFLICT (id) DO UPDATE SET principal = excluded.principal, terms = excluded.terms",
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
