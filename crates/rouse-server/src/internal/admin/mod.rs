//! What the `rouse` binary's commands read and write, whether or not a server is running.

mod endings;
mod erasure;
mod event_trace;
mod filter;
mod find;
mod health;
mod matches;
mod replay;
mod search;
mod shortlist;
mod totals;

use std::sync::Arc;

pub use endings::{Ended, ended_subscriptions, would_end};
pub use erasure::{CustomerEvents, LoggedEvent, erase_events, logged_events, logged_types};
pub use event_trace::{StoredEvent, Subscriber, SubscriberOutcome, misses, stored_events};
pub use filter::{Endings, SubscriptionFilter, SubscriptionTest, client_name};
pub use find::{Backlogs, Criteria, Unsearched, given_up_among};
pub use health::{
    FailedAttempt, GivenUpEvent, Health, OwedEvent, SubscriptionDetail, SubscriptionSummary,
    SubscriptionTotals, find_subscriptions, subscription, subscription_totals, subscriptions,
    subscriptions_in_trouble,
};
pub use replay::{Replay, ReplayRefusal, Replayed, replay, replay_given_up};
use rouse_protocol::{Cursor, Occurrence};
use rouse_store::{Component, Result, Store, Tx, params};
pub use search::{Unread, filter_rules, unread, visit_latest};
pub use shortlist::Shortlist;
pub use totals::{
    LogTotals, Period, latest_of, log_size, log_totals, log_warning, newest, periods,
};

use crate::clock::Clock;
use crate::event_types::Catalog;
use crate::log::SubscriptionTerms;
pub use crate::log::database::UPGRADES;
use crate::log::database::subscriptions::SharedValues;
use crate::log::database::{TABLES, create};
pub use crate::matching::Miss;
use crate::record::Position;
use crate::{EventType, Principal, StorageError};

/// The log's tables and their initial rows, which every function here needs.
pub const COMPONENTS: &[Component] = &[Component {
    first_rows: |tx| create(tx, Clock::system().now()),
    ..TABLES
}];

/// The cursor from which a reader gets every event that is stored after this call.
pub async fn head_cursor(store: &Store) -> Result<Cursor, StorageError> {
    let sql = "SELECT head FROM event_log";
    let head = store.read(move |tx| tx.query_one(sql, &[], |row| row.json::<Position>(0)));
    Ok(head.await?.cursor())
}

/// The latest event of the type `name`, with this id if one is given.
pub async fn find_event(store: &Store, name: &str, id: Option<&str>) -> Result<Option<Occurrence>> {
    let (name, id) = (name.to_owned(), id.map(str::to_owned));
    let sql = "SELECT event_id, timestamp, data FROM events
               WHERE name = ?1 AND event_id = COALESCE(?2, event_id) AND event_id <> ''
               ORDER BY seq DESC LIMIT 1";
    let read = store.read(move |tx| {
        tx.query_opt(sql, params![name, id], |row| {
            let (id, timestamp): (String, String) = (row.get(0)?, row.get(1)?);
            Ok(Occurrence::new(id, &name, timestamp, row.json(2)?))
        })
    });
    read.await
}

pub async fn list_subscriptions(store: &Store) -> Result<Vec<SubscriptionSummary>, StorageError> {
    let now = Clock::system().now().timestamp();
    let read = store.read(move |tx| subscriptions(tx, now, usize::MAX));
    Ok(read.await?)
}

/// Marks a subscription for a server to end, now or when one starts. If it has already ended,
/// deletes its record. Returns whether it was found.
pub async fn remove_subscription(store: &Store, id: &str) -> Result<bool> {
    let id = id.to_owned();
    let remove = store.write(move |tx| {
        tx.announce_change()?;
        let sql = "UPDATE subscriptions SET removed = 1 WHERE id = ?1 AND removed = 0";
        let record = "DELETE FROM subscriptions WHERE id = ?1 AND ended_at IS NOT NULL";
        Ok(tx.execute(sql, params![id])? + tx.execute(record, params![id])?)
    });
    Ok(remove.await? > 0)
}

/// Gives every webhook subscription a gap, for a store that may have lost undelivered events. No
/// server may be using the store.
pub fn open_gaps(tx: &Tx<'_>) -> Result<()> {
    let sql = "UPDATE subscriptions SET gap = gap_told + 1 WHERE gap <= gap_told";
    tx.execute(sql, &[]).map(drop)
}

/// When the newest event was stored, among the types in `names` if that is given.
pub async fn last_stored(
    store: &Store,
    names: Option<Vec<String>>,
) -> Result<Option<jiff::Timestamp>> {
    let latest = store.read(move |tx| match names {
        Some(names) => latest_of(tx, &names),
        None => Ok(newest(tx, None)?.map(|(_, stored_at)| stored_at)),
    });
    latest.await
}

/// The principal of each subscription that has neither expired nor been removed.
pub async fn subscription_owners(store: &Store) -> Result<Vec<Principal>> {
    let now = Clock::system().now();
    let sql = "SELECT principal, terms FROM subscriptions WHERE removed = 0";
    let read = store.read(move |tx| {
        let mut shared = SharedValues::default();
        tx.query(sql, &[], |row| {
            let is_live = !row.json::<SubscriptionTerms>(1)?.has_lapsed(now);
            is_live.then(|| shared.principal(row, 0)).transpose()
        })
    });
    Ok(read.await?.into_iter().flatten().collect())
}

fn catalog_of(types: &[EventType], name: &str) -> Catalog {
    let own = types.iter().filter(|it| *it.name == *name);
    Catalog::from_iter(own.map(|it| (Arc::clone(&it.name), Arc::new(it.clone()))))
}
