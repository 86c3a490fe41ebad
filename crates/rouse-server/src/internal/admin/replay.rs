//! Sends events to a webhook subscription again.
//!
//! A request only names a part of the log. The subscription reads that part with its own filters
//! and its client's rights, so a replay sends nothing that the client may not have.

use jiff::Timestamp;
use rouse_store::{Result, Store, Tx, params};
use serde::Serialize;

use super::filter::SubscriptionFilter;
use super::matches::{selector_of, visit_matches};
use crate::EventType;
use crate::clock::WallTime;
use crate::log::database::subscriptions::{COLUMNS, saved};
use crate::log::database::{events, replays};

/// How much of the log is read to count a replay's events. The replay itself has no limit.
const COUNTED_PAGES: usize = 64;

/// Which events to send again.
#[derive(Clone, Debug)]
pub enum Replay {
    GivenUp,
    Event(String),
    /// Those that were stored from `since`, and before `until`.
    Period {
        since: Timestamp,
        until: Option<Timestamp>,
    },
}

/// What a replay will send.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replayed {
    pub replayed: u64,
    /// The count stopped early.
    pub more_may_follow: bool,
    /// Set if the period starts earlier than this, and the events up to it have left the log.
    pub pruned_until: Option<Timestamp>,
}

/// Why nothing is sent.
#[derive(Debug)]
pub enum ReplayRefusal {
    NoSubscription,
    Ended {
        cause: String,
    },
    /// Its event type has changed in this way.
    Unfit {
        why: String,
    },
    /// The log has no event with that id which the subscription matches.
    NoEvent,
}

/// What will be sent, and the parts of the log that hold it: each one's start and its last event.
type Plan = (Replayed, Vec<(u64, u64)>);

pub async fn replay(
    store: &Store,
    id: &str,
    filter: SubscriptionFilter,
    types: Vec<EventType>,
    wanted: Replay,
) -> Result<Result<Replayed, ReplayRefusal>> {
    let (key, only_given_up) = (id.to_owned(), matches!(wanted, Replay::GivenUp));
    let planned = store.read(move |tx| plan(tx, &key, &filter, &types, &wanted));
    let (mut replayed, ranges) = match planned.await? {
        Ok(plan) => plan,
        Err(refusal) => return Ok(Err(refusal)),
    };
    if only_given_up {
        replayed.replayed = replay_given_up(store, id).await?.unwrap_or(0) as u64;
    }
    for (after, last) in ranges {
        let id = id.to_owned();
        store
            .write(move |tx| replays::request(tx, &id, after, last))
            .await?;
    }
    Ok(Ok(replayed))
}

fn plan(
    tx: &Tx<'_>,
    id: &str,
    filter: &SubscriptionFilter,
    types: &[EventType],
    wanted: &Replay,
) -> Result<Result<Plan, ReplayRefusal>> {
    let sql = format!(
        "SELECT {COLUMNS}, end_cause FROM subscriptions
         WHERE id = ?1 AND (removed = 0 OR ended_at IS NOT NULL)"
    );
    let found = tx.query_opt(&sql, params![id], |row| {
        Ok((
            saved(row, Default::default())?,
            row.get::<Option<String>>(9)?,
        ))
    })?;
    let saved = match found.filter(|(it, _)| filter.allows(&it.principal, &it.name)) {
        None => return Ok(Err(ReplayRefusal::NoSubscription)),
        Some((_, Some(cause))) => return Ok(Err(ReplayRefusal::Ended { cause })),
        Some((saved, None)) => saved,
    };
    let (mut outcome, mut ranges) = (Replayed::default(), Vec::new());
    match (wanted, selector_of(&saved, types)) {
        (Replay::GivenUp, _) => {}
        (_, Err(why)) => return Ok(Err(ReplayRefusal::Unfit { why })),
        (Replay::Event(event_id), Ok(selector)) => {
            let found = events::find(tx, event_id)?;
            let matching = found.iter().filter(|it| selector.matches(it));
            ranges.extend(matching.map(|it| (it.position.seq - 1, it.position.seq)));
            if ranges.is_empty() {
                return Ok(Err(ReplayRefusal::NoEvent));
            }
            outcome.replayed = ranges.len() as u64;
        }
        (Replay::Period { since, until }, Ok(selector)) => {
            let since = WallTime(since.as_millisecond());
            let until = WallTime(until.map_or(i64::MAX, |it| it.as_millisecond()));
            let (from, last) = (
                events::last_before(tx, since)?,
                events::last_before(tx, until)?,
            );
            // Only the floor can be that late.
            outcome.pruned_until = (from.seq > 0 && from.at >= since).then(|| from.at.timestamp());
            let (range, count) = ((from.seq, Some(last)), |_: &_| outcome.replayed += 1);
            let stopped = visit_matches(tx, selector.into(), range, COUNTED_PAGES, count)?;
            outcome.more_may_follow = stopped.is_some();
            if outcome.replayed > 0 || outcome.more_may_follow {
                ranges.push((from.seq, last.seq));
            }
        }
    }
    Ok(Ok((outcome, ranges)))
}

/// Asks for a subscription's given-up events to be sent again. Gives how many there are, or `None`
/// if there is no such subscription.
pub async fn replay_given_up(store: &Store, id: &str) -> Result<Option<usize>> {
    let id = id.to_owned();
    let replay = store.write(move |tx| {
        let sql = "SELECT 1 FROM subscriptions WHERE id = ?1 AND removed = 0";
        if tx.query_opt(sql, params![id], |_| Ok(()))?.is_none() {
            return Ok(None);
        }
        tx.announce_change()?;
        let sql = "UPDATE given_up SET replay = 1 WHERE subscription_id = ?1";
        tx.execute(sql, params![id]).map(Some)
    });
    replay.await
}
