//! Keeps the rows of subscriptions that have ended, so that the owner can see when and why.

use rouse_store::{Result, Tx, params};

use crate::clock::WallTime;
use crate::log::ProgressUpdate;

/// Holds for a subscription that its client or the owner ended on purpose.
pub(crate) const ON_REQUEST: &str = "end_reason IN ('removed', 'unsubscribed')";

/// The most ended subscriptions to keep. Those that ended on request are counted apart, so that a
/// client that often unsubscribes pushes no other record out.
const KEPT: u64 = 10_000;
const KEPT_ON_REQUEST: u64 = 1000;

/// Records the ending in the row, unless another replica has refreshed the subscription.
pub(super) fn record(tx: &Tx<'_>, ended: &ProgressUpdate) -> Result<()> {
    let Some(ending) = &ended.ending else {
        return Ok(());
    };
    let progress = ended.progress.as_ref();
    let unsettled = progress.map_or(0, |it| it.unsettled.len() + it.deferred.len());
    tx.execute(
        "UPDATE subscriptions
         SET removed = 1, ended_at = ?4, end_cause = ?5, end_reason = ?6,
             undelivered = ?7 + (SELECT COUNT(*) FROM given_up WHERE subscription_id = ?1)
         WHERE id = ?1 AND incarnation = ?2 AND (revision = ?3 OR removed = 1)",
        params![
            ended.key.id,
            ended.key.incarnation,
            ended.revision,
            ending.at.0,
            ending.reason.cause(),
            ending.reason.word(),
            unsettled,
        ],
    )?;
    Ok(())
}

pub(super) fn forget_surplus(tx: &Tx<'_>) -> Result<()> {
    for (not, kept) in [("NOT", KEPT), ("", KEPT_ON_REQUEST)] {
        let sql = format!(
            "DELETE FROM subscriptions WHERE {not} {ON_REQUEST} AND ended_at < (
                 SELECT ended_at FROM subscriptions WHERE ended_at IS NOT NULL AND {not} {ON_REQUEST}
                 ORDER BY ended_at DESC LIMIT 1 OFFSET ?1)"
        );
        tx.execute(&sql, params![kept])?;
    }
    Ok(())
}

pub(super) fn forget_before(tx: &Tx<'_>, time: WallTime) -> Result<()> {
    let sql = "DELETE FROM subscriptions WHERE ended_at < ?1";
    tx.execute(sql, params![time.0]).map(drop)
}
