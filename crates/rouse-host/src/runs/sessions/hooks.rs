//! Which triggers each open session asked for, and which process waits for it.

use std::time::Duration;

use rouse_ids::short_hash;
use rouse_store::{Result, Tx, now_millis, params};

use crate::clock::millis;

/// A session that has not been seen for this long is forgotten.
const KEPT: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// Notes that the session asked for `trigger`, which may still wait for its approval.
pub fn add_trigger(tx: &Tx<'_>, session: &str, trigger: &str) -> Result<()> {
    let sql = "INSERT INTO session_triggers (session_id, trigger_name) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![touch(tx, session)?, trigger])
        .map(drop)
}

pub fn triggers(tx: &Tx<'_>, session: &str) -> Result<Vec<String>> {
    let sql = "SELECT trigger_name FROM session_triggers WHERE session_id = ?1";
    tx.query(sql, params![short_hash(session)], |row| row.get(0))
}

/// Makes `waiter` the one process that waits for the session. Any earlier one then ends.
pub fn set_waiter(tx: &Tx<'_>, session: &str, waiter: Option<&str>) -> Result<()> {
    let sql = "UPDATE session_hooks SET waiter = ?2 WHERE id = ?1";
    tx.execute(sql, params![touch(tx, session)?, waiter])?;
    tx.announce_change()
}

pub fn waiter(tx: &Tx<'_>, session: &str) -> Result<Option<String>> {
    let sql = "SELECT waiter FROM session_hooks WHERE id = ?1";
    Ok(tx
        .query_opt(sql, params![short_hash(session)], |row| {
            row.get::<Option<String>>(0)
        })?
        .flatten())
}

/// Records that the session is in use, and returns its key.
fn touch(tx: &Tx<'_>, session: &str) -> Result<String> {
    let (id, now) = (short_hash(session), now_millis());
    let sql = "INSERT INTO session_hooks (id, seen_at) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET seen_at = ?2";
    tx.execute(sql, params![id, now])?;
    tx.execute(
        "DELETE FROM session_hooks WHERE seen_at < ?1",
        params![now - millis(KEPT)],
    )?;
    Ok(id)
}
