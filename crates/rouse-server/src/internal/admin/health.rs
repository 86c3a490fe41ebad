//! How webhook subscriptions are doing, as of the last checkpoint. Nothing here holds a secret.

use std::ops::{ControlFlow, Range};

use jiff::Timestamp;
use rouse_protocol::JsonObject;
use rouse_protocol::wire::DeliveryError;
use rouse_store::{Result, Row, Tx, params};
use serde::Serialize;

use super::filter::{SubscriptionFilter, client_name};
use super::matches::{selector_of, visit_matches};
use crate::clock::WallTime;
use crate::log::database::events::last_before;
use crate::log::database::subscriptions::{COLUMNS, Checkpoints, checkpoints, saved};
use crate::log::{Progress, SavedSubscription, Shard};
use crate::{EventType, Principal};

/// A shorter lag may only be the wait for the next checkpoint.
const BEHIND_SECONDS: u64 = 3;
const LISTED_IN_DETAIL: usize = 100;
/// How much of the log is read to find what an ended subscription was owed.
const OWED_PAGES: usize = 16;

/// One webhook subscription, and how its delivery is going.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSummary {
    pub id: String,
    pub principal: String,
    /// Its token's name, or its OAuth subject.
    pub client: String,
    pub pins: JsonObject,
    pub name: String,
    pub arguments: JsonObject,
    /// The callback's origin. Its path is often a credential.
    pub callback: String,
    pub refresh_before: Option<String>,
    pub unsettled: usize,
    pub failed_since: Option<String>,
    pub last_error: Option<DeliveryError>,
    /// When a failed delivery is tried again.
    pub next_attempt_at: Option<Timestamp>,
    pub given_up: u64,
    pub health: Health,
    /// The age of the oldest event that it has yet to settle or to look at.
    pub lag_seconds: u64,
    /// Its callback answers 410, so its events are given up and not held.
    pub refusing: bool,
    /// Why it has ended, if it has.
    pub end_cause: Option<String>,
    pub ended_at: Option<Timestamp>,
    /// How many events it had not got when it ended, those that were given up included.
    pub owed: u64,
    pub more_may_be_owed: bool,
}

/// How delivery is going, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Behind,
    Failing,
    Ended,
}

/// A subscription with its recent failures.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionDetail {
    #[serde(flatten)]
    pub summary: SubscriptionSummary,
    /// This list and the next have only the newest entries.
    pub given_up_events: Vec<GivenUpEvent>,
    pub failed_attempts: Vec<FailedAttempt>,
    /// The oldest of the events that it was owed, and that were not given up.
    pub owed_events: Vec<OwedEvent>,
}

/// An event that a subscription had not got when it ended.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwedEvent {
    pub event_id: String,
    pub stored_at: Timestamp,
}

/// An event whose delivery was given up.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GivenUpEvent {
    pub event_id: String,
    pub stored_at: Timestamp,
    pub reason: String,
}

/// One attempt that the callback did not accept.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FailedAttempt {
    pub event_id: String,
    pub at: Timestamp,
    pub error: String,
}

/// Counts over all webhook subscriptions.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionTotals {
    pub total: u64,
    pub behind: u64,
    pub failing: u64,
    /// Given-up events, over all subscriptions.
    pub given_up: u64,
    /// The greatest lag of any subscription.
    pub lag_seconds: u64,
}

const GIVEN_UP: &str = "(SELECT COUNT(*) FROM given_up WHERE subscription_id = id)";
const CAUGHT_UP: &str = "(progress IS NULL AND refusing_since IS NULL)";
/// Holds for a subscription that is not [`CAUGHT_UP`], or has given-up events.
const NOTABLE: &str = "id IN (SELECT id FROM subscriptions WHERE progress IS NOT NULL
    UNION ALL SELECT id FROM subscriptions WHERE refusing_since IS NOT NULL
    UNION ALL SELECT subscription_id FROM given_up)";
/// What [`summary`] reads after [`COLUMNS`] and [`GIVEN_UP`].
const STATE: &str = "refusing_since, end_cause, ended_at, undelivered";

/// Lists the subscriptions that have not ended.
pub fn subscriptions(
    tx: &Tx<'_>,
    now: Timestamp,
    limit: usize,
) -> Result<Vec<SubscriptionSummary>> {
    find_subscriptions(tx, now, &SubscriptionFilter::default(), 0..limit)
}

/// Gives these `places` of a list that starts with the subscriptions that are behind or have given
/// up events, and ends with those that have ended.
pub fn find_subscriptions(
    tx: &Tx<'_>,
    now: Timestamp,
    filter: &SubscriptionFilter,
    places: Range<usize>,
) -> Result<Vec<SubscriptionSummary>> {
    // Each part of the list has an index, so the start of a long list is read without the rest.
    let ended = format!("removed = 1 AND {}", filter.condition());
    let by_trouble = format!("{CAUGHT_UP}, {GIVEN_UP} = 0, name, id");
    let parts = [
        format!("removed = 0 AND {NOTABLE} ORDER BY {by_trouble}"),
        format!("removed = 0 AND {CAUGHT_UP} AND {GIVEN_UP} = 0 ORDER BY name, id"),
        format!("{ended} ORDER BY ended_at DESC, {by_trouble}"),
    ];
    let (shared, mut found, mut place) = (checkpoints(tx)?, Vec::new(), 0);
    for part in parts {
        if place >= places.end {
            break;
        }
        let sql = format!(
            "SELECT {COLUMNS}, {GIVEN_UP}, {STATE} FROM subscriptions WHERE {part} LIMIT ?1"
        );
        let rows = filter
            .test
            .as_ref()
            .map_or(places.end - place, |_| usize::MAX);
        tx.for_each(&sql, params![rows], |row| {
            if filter.allows(&Principal(row.json(2)?), &row.get::<String>(3)?) {
                if places.contains(&place) {
                    found.push(summary(tx, row, &shared, now)?);
                }
                place += 1;
            }
            Ok(match place < places.end {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            })
        })?;
    }
    Ok(found)
}

/// Counts the subscriptions that are failing or have given-up events.
pub fn subscriptions_in_trouble(tx: &Tx<'_>, now: Timestamp) -> Result<usize> {
    let sql = format!(
        "SELECT {COLUMNS}, {GIVEN_UP}, {STATE} FROM subscriptions WHERE removed = 0 AND {NOTABLE}"
    );
    let shared = checkpoints(tx)?;
    let verdicts = tx.query(&sql, &[], |row| {
        summary(tx, row, &shared, now).map(|it| it.failed_since.is_some() || it.given_up > 0)
    })?;
    Ok(verdicts.into_iter().filter(|it| *it).count())
}

pub fn subscription(
    tx: &Tx<'_>,
    now: Timestamp,
    id: &str,
    filter: &SubscriptionFilter,
    types: &[EventType],
) -> Result<Option<SubscriptionDetail>> {
    let sql = format!(
        "SELECT {COLUMNS}, {GIVEN_UP}, {STATE} FROM subscriptions WHERE id = ?1 AND {}",
        filter.condition()
    );
    let shared = checkpoints(tx)?;
    let read = |row: &Row<'_>| {
        Ok((
            saved(row, Default::default())?,
            summary(tx, row, &shared, now)?,
        ))
    };
    let found = tx.query_opt(&sql, params![id], read)?;
    let Some((saved, mut summary)) = found.filter(|(it, _)| filter.allows(&it.principal, &it.name))
    else {
        return Ok(None);
    };
    let owed_events = count_owed(
        tx,
        (&saved, &progress_of(&saved, &shared)),
        types,
        &mut summary,
    )?;
    let given_up_events = tx.query(
        "SELECT event_id, stored_at, reason FROM given_up JOIN events USING (seq)
         WHERE subscription_id = ?1 ORDER BY seq DESC LIMIT ?2",
        params![id, LISTED_IN_DETAIL],
        |row| {
            Ok(GivenUpEvent {
                event_id: row.get(0)?,
                stored_at: WallTime(row.get(1)?).timestamp(),
                reason: row.get(2)?,
            })
        },
    )?;
    let failed_attempts = tx.query(
        "SELECT event_id, failed_at, reason FROM failed_attempts JOIN events USING (seq)
         WHERE subscription_id = ?1 ORDER BY number DESC LIMIT ?2",
        params![id, LISTED_IN_DETAIL],
        failed_attempt,
    )?;
    Ok(Some(SubscriptionDetail {
        summary,
        given_up_events,
        failed_attempts,
        owed_events,
    }))
}

/// Lists what an ended subscription was owed, and makes the count in `summary` exact.
fn count_owed(
    tx: &Tx<'_>,
    (saved, progress): (&SavedSubscription, &Progress),
    types: &[EventType],
    summary: &mut SubscriptionSummary,
) -> Result<Vec<OwedEvent>> {
    let (mut listed, mut count) = (Vec::new(), summary.given_up);
    let (Some(ended_at), Ok(selector)) = (summary.ended_at, selector_of(saved, types)) else {
        return Ok(listed);
    };
    let last = last_before(tx, WallTime(ended_at.as_millisecond() + 1))?;
    let range = (progress.watermark().passed(), Some(last));
    let stopped = visit_matches(tx, selector.into(), range, OWED_PAGES, |record| {
        if progress.is_unsettled(record.position.seq) {
            count += 1;
            if listed.len() < LISTED_IN_DETAIL {
                listed.push(OwedEvent {
                    event_id: record.event.event_id.clone(),
                    stored_at: record.position.at.timestamp(),
                });
            }
        }
    })?;
    // The oldest may have left the log by now.
    summary.more_may_be_owed &= stopped.is_some() || count < summary.owed;
    summary.owed = summary.owed.max(count);
    Ok(listed)
}

/// Reads only the subscriptions that have a position of their own.
pub fn subscription_totals(tx: &Tx<'_>, now: Timestamp) -> Result<SubscriptionTotals> {
    let count = |sql| tx.query_one(sql, &[], |row| row.get::<u64>(0));
    let mut totals = SubscriptionTotals {
        total: count("SELECT COUNT(*) FROM subscriptions")?
            - count("SELECT COUNT(*) FROM subscriptions WHERE removed = 1")?,
        given_up: count(
            "SELECT COUNT(*) FROM given_up JOIN subscriptions ON id = subscription_id
             WHERE removed = 0",
        )?,
        failing: count(
            "SELECT COUNT(*) FROM subscriptions WHERE refusing_since IS NOT NULL AND removed = 0",
        )?,
        ..SubscriptionTotals::default()
    };
    let sql = "SELECT name, progress, refusing_since FROM subscriptions
               WHERE progress IS NOT NULL AND removed = 0";
    let health_and_lag = |row: &Row<'_>| {
        let health_and_lag = health_and_lag(tx, &row.get::<String>(0)?, &row.json(1)?, now)?;
        Ok((health_and_lag, row.get::<Option<i64>>(2)?.is_some()))
    };
    for ((health, lag_seconds), is_counted) in tx.query(sql, &[], health_and_lag)? {
        totals.behind += u64::from(health == Health::Behind && !is_counted);
        totals.failing += u64::from(health == Health::Failing && !is_counted);
        totals.lag_seconds = totals.lag_seconds.max(lag_seconds);
    }
    Ok(totals)
}

/// The subscription's own progress, or else its shard's checkpoint.
pub(super) fn progress_of(saved: &SavedSubscription, shared: &Checkpoints) -> Progress {
    let at_checkpoint = || Progress::at(shared[&Shard::of(&saved.key.id)]);
    saved.progress.clone().unwrap_or_else(at_checkpoint)
}

pub(super) fn origin(url: &str) -> String {
    url::Url::parse(url).map_or_else(|_| String::new(), |url| url.origin().ascii_serialization())
}

pub(super) fn failed_attempt(row: &Row<'_>) -> Result<FailedAttempt> {
    Ok(FailedAttempt {
        event_id: row.get(0)?,
        at: WallTime(row.get(1)?).timestamp(),
        error: row.get(2)?,
    })
}

fn summary(
    tx: &Tx<'_>,
    row: &Row<'_>,
    shared: &Checkpoints,
    now: Timestamp,
) -> Result<SubscriptionSummary> {
    let saved = saved(row, Default::default())?;
    let progress = progress_of(&saved, shared);
    let refusing_since: Option<i64> = row.get(10)?;
    let refusing = refusing_since.filter(|_| progress.failing.is_none());
    let failing = refusing.map(|since| (WallTime(since), DeliveryError::Http4xx));
    let (failing, end_cause) = (progress.failing.or(failing), row.get::<Option<String>>(11)?);
    let (health, lag_seconds) = match health_and_lag(tx, &saved.name, &progress, now)? {
        _ if end_cause.is_some() => (Health::Ended, 0),
        (_, lag_seconds) if failing.is_some() => (Health::Failing, lag_seconds),
        health_and_lag => health_and_lag,
    };
    let retry_at = progress.retry_at.filter(|_| end_cause.is_none());
    let ended_at: Option<i64> = row.get(12)?;
    // Its row counts the events that had been read, and each deferred range as one.
    let had_unread =
        |at| Ok(next_stored_at(tx, &saved.name, &progress)?.is_some_and(|it| it <= at));
    let had_unread: Result<bool> = ended_at.map_or(Ok(false), had_unread);
    Ok(SubscriptionSummary {
        more_may_be_owed: had_unread? || (ended_at.is_some() && !progress.deferred.is_empty()),
        owed: row.get(13)?,
        ended_at: ended_at.map(|at| WallTime(at).timestamp()),
        client: client_name(&saved.principal).to_owned(),
        pins: saved.principal.pins().clone(),
        id: saved.key.id.to_string(),
        principal: saved.principal.id().to_owned(),
        name: saved.name,
        arguments: saved.arguments.parse(),
        callback: origin(&saved.url),
        refresh_before: saved.grant.expires_at.map(WallTime::iso_8601),
        unsettled: progress.unsettled.len(),
        failed_since: failing.map(|(since, _)| since.iso_8601()),
        last_error: failing.map(|(_, error)| error),
        next_attempt_at: retry_at.map(|at| at.timestamp().max(now)),
        given_up: row.get(9)?,
        health,
        lag_seconds,
        refusing: refusing.is_some(),
        end_cause,
    })
}

fn health_and_lag(
    tx: &Tx<'_>,
    name: &str,
    progress: &Progress,
    now: Timestamp,
) -> Result<(Health, u64)> {
    let oldest = match progress.oldest_unsettled() {
        Some(oldest) => Some(oldest.at.0),
        None => next_stored_at(tx, name, progress)?,
    };
    let millis = oldest.map_or(0, |stored_at| now.as_millisecond() - stored_at);
    let lag_seconds = u64::try_from(millis / 1000).unwrap_or(0);
    let health = match (progress.failing, lag_seconds) {
        (Some(_), _) => Health::Failing,
        (None, BEHIND_SECONDS..) => Health::Behind,
        (None, _) => Health::Ok,
    };
    Ok((health, lag_seconds))
}

/// When the first event that the subscription has not read was stored, whether or not it matches.
fn next_stored_at(tx: &Tx<'_>, name: &str, progress: &Progress) -> Result<Option<i64>> {
    let sql = "SELECT stored_at FROM events WHERE name = ?1 AND seq > ?2 ORDER BY seq LIMIT 1";
    tx.query_opt(sql, params![name, progress.scanned.passed()], |row| {
        row.get(0)
    })
}
