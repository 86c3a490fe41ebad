//! Subscriptions that ended without anyone asking, and those that a configuration would end.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rouse_store::{Result, Store, Tx, params};
use tokio::time::Instant;

use crate::access::{self, Access, Permission, Review};
use crate::clock::WallTime;
use crate::event_types::first_catalog;
use crate::log::database::subscriptions::SharedValues;
use crate::{AccessStatus, EventType, Principal, Settings, StartError, StorageError};

/// How long an ending is reported, unless pruning deletes it first.
const REPORTED_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Subscriptions to one event type that ended for one cause, and whose clients have not come back.
#[derive(Debug)]
pub struct Ended {
    pub name: String,
    pub cause: String,
    pub count: u64,
    /// A lower bound on their undelivered events.
    pub undelivered: u64,
    /// The id of one of them.
    pub example: String,
}

/// Subscriptions that an edit ended, or that ended by themselves with events undelivered. The latest come first.
pub fn ended_subscriptions(tx: &Tx<'_>, now: Timestamp, limit: usize) -> Result<Vec<Ended>> {
    let since = WallTime(now.as_millisecond()).minus(REPORTED_FOR);
    tx.query(
        "SELECT name, end_cause, COUNT(*), CAST(SUM(undelivered) AS BIGINT), MIN(id)
         FROM subscriptions WHERE ended_at > ?1 AND (end_reason = 'changed'
             OR (end_reason IN ('lapsed', 'failing') AND undelivered > 0))
         GROUP BY name, end_cause ORDER BY MAX(ended_at) DESC LIMIT ?2",
        params![since.0, limit],
        |row| {
            Ok(Ended {
                name: row.get(0)?,
                cause: row.get(1)?,
                count: row.get(2)?,
                undelivered: row.get(3)?,
                example: row.get(4)?,
            })
        },
    )
}

/// How many webhook subscriptions a server with these event types and this access check would end,
/// by cause.
pub async fn would_end(
    store: &Store,
    types: Vec<EventType>,
    settings: &Settings,
    check: impl Fn(&Principal) -> AccessStatus + Send + Sync + 'static,
) -> Result<BTreeMap<String, u64>, StartError> {
    let access = Access {
        catalog: first_catalog(types)?,
        check: Some(Box::new(check)),
        refresh: None,
        max_filter_values: settings.max_filter_values,
        promises: Default::default(),
    };
    let sql = "SELECT principal, name, arguments, payload FROM subscriptions WHERE removed = 0";
    let causes = store.read(move |tx| {
        let mut shared = SharedValues::default();
        tx.query(sql, &[], |row| {
            let (who, schema) = (shared.principal(row, 0)?, shared.schema(tx, row, 3)?);
            let mut permission = Permission::new(who, row.get(1)?, row.json(2)?, schema);
            Ok(match permission.review(&access, Instant::now(), true) {
                Review::Withheld(error) => Some(access::cause_of(&error).to_owned()),
                _ => None,
            })
        })
    });
    let causes = causes.await;
    let mut counts = BTreeMap::new();
    for cause in causes.map_err(StorageError::from)?.into_iter().flatten() {
        *counts.entry(cause).or_default() += 1;
    }
    Ok(counts)
}
