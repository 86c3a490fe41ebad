//! Erasing events. Each keeps its row and its size, and nothing that came from outside.

use rouse_store::{Result, ToValue, Tx};

use crate::log::Erased;

pub(crate) fn erase(tx: &Tx<'_>, seqs: &[u64]) -> Result<()> {
    let marks = Vec::from_iter((1..=seqs.len()).map(|number| format!("?{number}"))).join(", ");
    let values = Vec::from_iter(seqs.iter().map(ToValue::to_value));
    for change in [
        "UPDATE events
         SET name = '', event_id = '', timestamp = '', data = '{}', dedupe_key = NULL",
        "DELETE FROM given_up",
        "DELETE FROM failed_attempts",
    ] {
        tx.execute(&format!("{change} WHERE seq IN ({marks})"), &values)?;
    }
    tx.execute("UPDATE log_floor SET erasures = erasures + 1", &[])?;
    tx.announce_change()
}

pub(super) fn since(tx: &Tx<'_>, known: u64) -> Result<Option<Erased>> {
    let version = tx.query_one("SELECT erasures FROM log_floor", &[], |row| {
        row.get::<u64>(0)
    })?;
    if version == known {
        return Ok(None);
    }
    let sql = "SELECT seq FROM events WHERE name = '' ORDER BY seq";
    let seqs = tx.query(sql, &[], |row| row.get(0))?;
    Ok(Some(Erased { version, seqs }))
}
