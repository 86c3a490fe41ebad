//! The owner's requests to send events again, which wait for the replica that has the subscription.

use rouse_store::{Result, Tx, params};

use super::{events, position};
use crate::log::{ReplayRequest, SeqRange};
use crate::record::{Position, random};

/// Asks for the subscription's events after `after`, up to `last`.
pub(crate) fn request(tx: &Tx<'_>, subscription: &str, after: u64, last: u64) -> Result<()> {
    // The subscription may have gone since the caller read it.
    let sql = "INSERT INTO replays (id, subscription_id, after_seq, last_seq)
               SELECT ?1, id, ?3, ?4 FROM subscriptions WHERE id = ?2";
    tx.execute(sql, params![random::nonce(), subscription, after, last])?;
    tx.announce_change()
}

pub(super) fn requests(tx: &Tx<'_>) -> Result<Vec<ReplayRequest>> {
    let sql = "SELECT replays.id, subscription_id, after_seq, last_seq
               FROM replays JOIN subscriptions ON subscriptions.id = subscription_id
               WHERE removed = 0";
    tx.query(sql, &[], |row| {
        let from = match events::locate(tx, row.get(2)?)? {
            Some(position) => position,
            None => events::bounds(tx)?.floor,
        };
        Ok(ReplayRequest {
            id: row.get(0)?,
            subscription: row.get(1)?,
            range: SeqRange {
                from,
                last: row.get(3)?,
            },
        })
    })
}

/// Deletes a request that the subscription's progress now holds. Its events count as given up no
/// more, and a trail no longer says that they came before the subscription.
pub(super) fn start(tx: &Tx<'_>, id: i64) -> Result<usize> {
    let sql = "DELETE FROM replays WHERE id = ?1 RETURNING subscription_id, after_seq, last_seq";
    let found: Option<(String, u64, u64)> = tx.query_opt(sql, params![id], |row| {
        Ok((row.get(0)?, row.get(1)?, row.get(2)?))
    })?;
    let Some((subscription, after, last)) = found else {
        return Ok(0);
    };
    let sql = "UPDATE subscriptions SET started_after = ?2
               WHERE id = ?1 AND started_after > ?2 AND started_after <= ?3";
    tx.execute(sql, params![subscription, after, last])?;
    let sql = "DELETE FROM given_up WHERE subscription_id = ?1 AND seq > ?2 AND seq <= ?3";
    tx.execute(sql, params![subscription, after, last])
}

/// The given-up events that are marked to be sent again, by subscription id.
pub(super) fn given_up(tx: &Tx<'_>) -> Result<Vec<(String, Position)>> {
    let sql = "SELECT events.seq, nonce, stored_at, subscription_id
               FROM given_up JOIN events ON events.seq = given_up.seq
               WHERE replay = 1 ORDER BY given_up.seq";
    tx.query(sql, &[], |row| Ok((row.get(3)?, position(row)?)))
}
