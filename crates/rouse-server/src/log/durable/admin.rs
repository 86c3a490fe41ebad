//! What the `rouse` binary's commands read and write, whether or not a server is running.
//! No stable interface.
#![allow(missing_docs)]

use std::collections::HashMap;

use rouse_protocol::wire::DeliveryError;
use rouse_protocol::{Cursor, JsonObject, Occurrence};
use rouse_store::{Result, Store, params};
use serde::Serialize;

use super::{COMPONENT, Durable, MIGRATIONS, json_at, subscriptions};
use crate::StorageError;
use crate::clock::{Clock, WallTime};
use crate::log::Position;

/// A webhook subscription, as of the last checkpoint. It holds no secret.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSummary {
    pub id: String,
    pub principal: String,
    pub name: String,
    pub arguments: JsonObject,
    /// The callback's origin. Its path is often a credential.
    pub callback: String,
    pub refresh_before: Option<String>,
    pub unsettled: usize,
    pub failed_since: Option<String>,
    pub last_error: Option<DeliveryError>,
    pub given_up: u64,
}

/// The cursor from which a reader gets every event that is stored after this call.
pub async fn head_cursor(store: &Store) -> Result<Cursor, StorageError> {
    Durable::open(store.clone(), Clock::system().now()).await?;
    let head = store.read(|tx| {
        tx.query_one("SELECT head FROM event_log", &[], |row| {
            json_at::<Position>(row, 0)
        })
    });
    Ok(head.await?.cursor())
}

/// The latest event of the type `name`, with this id if one is given.
pub async fn find_event(store: &Store, name: &str, id: Option<&str>) -> Result<Option<Occurrence>> {
    store.migrate(COMPONENT, MIGRATIONS).await?;
    let (name, id) = (name.to_owned(), id.map(str::to_owned));
    let sql = "SELECT event_id, timestamp, data FROM events
               WHERE name = ?1 AND event_id = COALESCE(?2, event_id) ORDER BY seq DESC LIMIT 1";
    let read = store.read(move |tx| {
        tx.query_opt(sql, params![name, id], |row| {
            let (id, timestamp): (String, String) = (row.get(0)?, row.get(1)?);
            Ok(Occurrence::new(id, &name, timestamp, json_at(row, 2)?))
        })
    });
    read.await
}

pub async fn list_subscriptions(store: &Store) -> Result<Vec<SubscriptionSummary>> {
    store.migrate(COMPONENT, MIGRATIONS).await?;
    let (saved, given_up) = store
        .read(|tx| {
            let sql = "SELECT subscription_id, COUNT(*) FROM given_up GROUP BY subscription_id";
            let counts = tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok((
                subscriptions::load(tx)?,
                HashMap::<String, u64>::from_iter(counts),
            ))
        })
        .await?;
    let summaries = saved.into_iter().map(|saved| {
        let failing = saved
            .progress
            .as_ref()
            .and_then(|progress| progress.failing);
        let origin = url::Url::parse(&saved.url).map(|url| url.origin().ascii_serialization());
        SubscriptionSummary {
            id: saved.key.id.to_string(),
            principal: saved.principal.id().to_owned(),
            name: saved.name,
            arguments: saved.arguments,
            callback: origin.unwrap_or_default(),
            refresh_before: saved.grant.expires_at.map(WallTime::iso_8601),
            unsettled: saved
                .progress
                .map_or(0, |progress| progress.unsettled.len()),
            failed_since: failing.map(|(since, _)| since.iso_8601()),
            last_error: failing.map(|(_, error)| error),
            given_up: given_up.get(&*saved.key.id).copied().unwrap_or(0),
        }
    });
    Ok(summaries.collect())
}

/// Asks for a subscription's given-up events to be sent again. Gives how many there are, or `None`
/// if there is no such subscription.
pub async fn replay_given_up(store: &Store, id: &str) -> Result<Option<usize>> {
    store.migrate(COMPONENT, MIGRATIONS).await?;
    let id = id.to_owned();
    let replay = store.write(move |tx| {
        let sql = "SELECT 1 FROM subscriptions WHERE id = ?1";
        if tx.query_opt(sql, params![id], |_| Ok(()))?.is_none() {
            return Ok(None);
        }
        tx.announce_change()?;
        let sql = "UPDATE given_up SET replay = 1 WHERE subscription_id = ?1";
        tx.execute(sql, params![id]).map(Some)
    });
    replay.await
}

/// When the newest event was stored, of those with one of `names`, or else of all.
pub async fn last_stored(
    store: &Store,
    names: Option<Vec<String>>,
) -> Result<Option<jiff::Timestamp>> {
    store.migrate(COMPONENT, MIGRATIONS).await?;
    let latest = store.read(move |tx| {
        let Some(names) = names else {
            let sql = "SELECT stored_at FROM events ORDER BY seq DESC LIMIT 1";
            return tx.query_opt(sql, &[], |row| row.get(0));
        };
        let sql = "SELECT stored_at FROM events WHERE name = ?1 ORDER BY seq DESC LIMIT 1";
        names.iter().try_fold(None, |latest: Option<i64>, name| {
            Ok(latest.max(tx.query_opt(sql, params![name], |row| row.get(0))?))
        })
    });
    Ok(latest
        .await?
        .and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok()))
}
