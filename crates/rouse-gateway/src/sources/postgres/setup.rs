//! Checks the server, and makes and drops the slot.
//!
//! A slot's name has only small letters, digits and `_`, so it is safe in a statement.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::PgLsn;

use crate::polling::{FailureKind, PollError};

/// Leaves out the server's detail, which may quote a row.
pub(super) fn failure(error: tokio_postgres::Error) -> PollError {
    let Some(refusal) = error.as_db_error() else {
        let cause = rouse_text::root_cause(&error);
        return FailureKind::Transient.because(format!("PostgreSQL did not answer: {cause}"));
    };
    let kind = match *refusal.code() {
        SqlState::INSUFFICIENT_PRIVILEGE | SqlState::CONFIGURATION_LIMIT_EXCEEDED => {
            FailureKind::Permanent
        }
        _ => FailureKind::Transient,
    };
    let hint = refusal
        .hint()
        .map(|hint| format!(" ({hint})"))
        .unwrap_or_default();
    kind.because(format!("PostgreSQL says: {}{hint}", refusal.message()))
}

pub(super) fn refuse<T>(message: impl Into<String>) -> Result<T, PollError> {
    Err(FailureKind::Permanent.because(message))
}

/// Fails unless this user can decode the server's log. Returns a warning if there is one.
pub(super) async fn check_server(client: &Client) -> Result<Option<String>, PollError> {
    let sql =
        "SELECT current_setting('wal_level'), current_setting('max_slot_wal_keep_size', true),
                      quote_ident(current_user), EXISTS (
                          SELECT FROM pg_roles
                          WHERE rolname = current_user AND (rolsuper OR rolreplication)
                             OR rolname = 'rds_replication' AND pg_has_role(oid, 'member'))";
    let row = client.query_one(sql, &[]).await.map_err(failure)?;
    let (level, kept, user): (&str, Option<&str>, &str) = (row.get(0), row.get(1), row.get(2));
    match (level, kept, row.get(3)) {
        (_, None, _) => refuse("this source needs PostgreSQL 13 or later"),
        (_, _, false) => refuse(format!(
            "the user may not replicate; run ALTER ROLE {user} REPLICATION"
        )),
        ("logical", Some("-1"), true) => Ok(Some(
            "while Rouse is off, its slot keeps the database's log without limit; run \
             ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf()"
                .into(),
        )),
        ("logical", ..) => Ok(None),
        _ => refuse(format!(
            "the server's `wal_level` is {level}; run ALTER SYSTEM SET wal_level = logical, and restart it"
        )),
    }
}

/// Makes the slot if it is missing or useless. Returns its position, and whether it is new.
pub(super) async fn slot(client: &Client, name: &str) -> Result<(u64, bool), PollError> {
    let sql = "SELECT confirmed_flush_lsn, (wal_status = 'lost') IS TRUE,
                      (database = current_database()) IS TRUE
               FROM pg_replication_slots WHERE slot_name = $1";
    let row = client.query_opt(sql, &[&name]).await.map_err(failure)?;
    match row.map(|row| (row.get::<_, Option<PgLsn>>(0), row.get(1), row.get(2))) {
        Some((_, _, false)) => {
            return refuse(format!(
                "the slot {name} belongs to another database; set `slot`"
            ));
        }
        Some((Some(position), false, _)) => return Ok((position.into(), false)),
        Some((None, false, _)) => {
            let message = format!("the slot {name} waits for older transactions to end");
            return Err(FailureKind::Transient.because(message));
        }
        Some((_, true, _)) => drop(drop_slot(client, name).await?),
        None => {}
    }
    let sql = "SELECT lsn FROM pg_create_logical_replication_slot($1, 'pgoutput')";
    let row = client.query_one(sql, &[&name]).await.map_err(failure)?;
    Ok((row.get::<_, PgLsn>(0).into(), true))
}

pub(super) async fn drop_slot(client: &Client, name: &str) -> Result<bool, PollError> {
    let sql = "SELECT pg_drop_replication_slot(slot_name) IS NULL FROM pg_replication_slots
               WHERE slot_name = $1 AND database = current_database()";
    Ok(client.execute(sql, &[&name]).await.map_err(failure)? > 0)
}

/// Drops the slot and the publication, and says whether either was there.
pub(super) async fn drop_all(client: &Client, name: &str) -> Result<bool, PollError> {
    let had_slot = drop_slot(client, name).await?;
    let sql = "SELECT FROM pg_publication WHERE pubname = $1";
    if client.execute(sql, &[&name]).await.map_err(failure)? == 0 {
        return Ok(had_slot);
    }
    let statement = format!("DROP PUBLICATION {name}");
    client
        .batch_execute(&statement)
        .await
        .map(|()| true)
        .map_err(|error| {
            let PollError { message, kind } = failure(error);
            kind.because(format!(
                "the slot is gone, but {message}; as its owner, run {statement}"
            ))
        })
}
