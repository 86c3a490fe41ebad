//! The queries on webhook subscriptions.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rouse_ids::sha256_hex;
use rouse_store::{Error, Result, Row, Tx, params};
use serde_json::Value;

use super::{endings, replays, to_json};
use crate::Principal;
use crate::log::backend::Renewal;
use crate::log::{
    Checkpoint, DeliveryNote, LoadedShards, Progress, ProgressUpdate, Removal, RowKey, SaveOptions,
    SaveOutcome, SavedSubscription, Shard, SubscriptionTerms,
};
use crate::record::Position;

/// The most failed attempts to keep, over all subscriptions.
const FAILED_ATTEMPTS_KEPT: u64 = 50_000;

/// The first columns of a query whose rows go to [`saved`].
pub(crate) const COLUMNS: &str =
    "id, incarnation, principal, name, arguments, url, terms, progress, gap";

/// Each shard's checkpoint: the position of its subscriptions that have no progress of their own.
pub(crate) type Checkpoints = BTreeMap<Shard, Position>;

pub(crate) fn checkpoints(tx: &Tx<'_>) -> Result<Checkpoints> {
    let shards = tx.query("SELECT digit, checkpoint FROM shards", &[], |row| {
        Ok((Shard::of(&row.get::<String>(0)?), row.json(1)?))
    })?;
    match shards.len() {
        Shard::COUNT => Ok(shards.into_iter().collect()),
        _ => Err(Error::corrupt("a shard is missing")),
    }
}

pub(super) fn load(tx: &Tx<'_>, shards: &[Shard], unapplied: bool) -> Result<LoadedShards> {
    let digits = String::from_iter(shards.iter().map(|shard| shard.digit()));
    let which = match unapplied {
        true => "revision <> applied_revision AND",
        false => "",
    };
    let condition =
        format!("{which} ended_at IS NULL AND ?1 LIKE '%' || SUBSTR(id, LENGTH(id)) || '%'");
    Ok(LoadedShards {
        subscriptions: select(tx, &condition, &digits)?,
        checkpoints: checkpoints(tx)?,
    })
}

/// Finds a subscription that is not marked for removal.
pub(super) fn find(tx: &Tx<'_>, id: &str) -> Result<Option<SavedSubscription>> {
    Ok(select(tx, "id = ?1 AND removed = 0", id)?.pop())
}

fn select(tx: &Tx<'_>, condition: &str, value: &str) -> Result<Vec<SavedSubscription>> {
    let sql = format!(
        "SELECT {COLUMNS}, payload, gap_told, revision, applied_revision, refusing_since
         FROM subscriptions WHERE {condition}"
    );
    let mut shared = SharedValues::default();
    tx.query(&sql, params![value], |row| {
        let (principal, schema) = (shared.principal(row, 2)?, shared.schema(tx, row, 9)?);
        Ok(SavedSubscription {
            gap_told: row.get(10)?,
            revision: row.get(11)?,
            applied_revision: row.get(12)?,
            is_refusing: row.get::<Option<i64>>(13)?.is_some(),
            ..saved_for(principal, row, schema)?
        })
    })
}

/// Reads the values that many rows have in common. Each is parsed once, and its rows share it.
#[derive(Default)]
pub(crate) struct SharedValues {
    principals: HashMap<String, Principal>,
    schemas: HashMap<String, Arc<Value>>,
}

impl SharedValues {
    pub(crate) fn principal(&mut self, row: &Row<'_>, column: usize) -> Result<Principal> {
        Ok(match self.principals.entry(row.get(column)?) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Principal(row.json(column)?)).clone(),
        })
    }

    /// `column` holds the schema's digest.
    pub(crate) fn schema(
        &mut self,
        tx: &Tx<'_>,
        row: &Row<'_>,
        column: usize,
    ) -> Result<Arc<Value>> {
        Ok(match self.schemas.entry(row.get(column)?) {
            Entry::Occupied(known) => Arc::clone(known.get()),
            Entry::Vacant(new) => {
                let sql = "SELECT body FROM payload_schemas WHERE digest = ?1";
                let schema = tx.query_one(sql, params![new.key()], |row| row.json(0))?;
                Arc::clone(new.insert(schema))
            }
        })
    }
}

pub(crate) fn saved(row: &Row<'_>, payload_schema: Arc<Value>) -> Result<SavedSubscription> {
    saved_for(Principal(row.json(2)?), row, payload_schema)
}

fn saved_for(
    principal: Principal,
    row: &Row<'_>,
    payload_schema: Arc<Value>,
) -> Result<SavedSubscription> {
    Ok(SavedSubscription {
        key: key(row)?,
        principal,
        name: row.get(3)?,
        arguments: row.json(4)?,
        payload_schema,
        url: row.get(5)?,
        grant: row.json(6)?,
        progress: row.json(7)?,
        gap: row.get(8)?,
        gap_told: 0,
        revision: 0,
        applied_revision: 0,
        is_refusing: false,
    })
}

fn key(row: &Row<'_>) -> Result<RowKey> {
    Ok(RowKey {
        id: row.get(0)?,
        incarnation: row.get(1)?,
    })
}

/// Checks that `new` conflicts with no other replica's write, and is within the limit.
pub(super) fn admit(
    tx: &Tx<'_>,
    new: &SavedSubscription,
    options: SaveOptions,
) -> Result<SaveOutcome> {
    let sql = "SELECT incarnation, revision, applied_revision, removed, unsubscribed, terms
               FROM subscriptions WHERE id = ?1";
    let existing = tx.query_opt(sql, params![new.key.id], |row| {
        let (revision, applied): (u64, u64) = (row.get(1)?, row.get(2)?);
        if row.get::<i64>(0)? == new.key.incarnation {
            let is_current = revision == new.revision && !row.get::<bool>(4)?;
            return Ok(Some(match is_current {
                true => SaveOutcome::Done,
                false => SaveOutcome::Overtaken,
            }));
        }
        // The shard's replica creates a subscription that it knew only if that has ended.
        let is_over = row.get(3)?
            || row.json::<SubscriptionTerms>(5)?.has_lapsed(options.now)
            || (options.as_holder && revision == applied);
        Ok((!is_over).then_some(SaveOutcome::Overtaken))
    })?;
    if let Some(outcome) = existing.flatten() {
        return Ok(outcome);
    }
    let sql = "SELECT CAST(COALESCE(SUM(weight), 0) AS BIGINT) FROM subscriptions
               WHERE subscriber = ?1 AND id <> ?2 AND removed = 0";
    let subscriber = sha256_hex(new.principal.identity());
    let others: usize = tx.query_one(sql, params![subscriber, new.key.id], |row| row.get(0))?;
    // As in memory, a subscriber may always have one, however much it counts.
    match others + new.arguments.weight().min(options.limit) > options.limit {
        true => Ok(SaveOutcome::OverLimit),
        false => Ok(SaveOutcome::Done),
    }
}

/// A new row has its own progress, so that the shard's checkpoint cannot skip its events before the
/// shard's replica has loaded it.
pub(super) fn save(tx: &Tx<'_>, subscription: &SavedSubscription) -> Result<()> {
    let RowKey { id, incarnation } = &subscription.key;
    let sql = "DELETE FROM subscriptions WHERE id = ?1 AND incarnation <> ?2";
    tx.execute(sql, params![id, incarnation])?;
    let schema = to_json(&subscription.payload_schema)?;
    let payload = sha256_hex(&schema);
    let sql = "INSERT INTO payload_schemas (digest, body) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
    tx.execute(sql, params![payload, schema])?;
    tx.execute(
        "INSERT INTO subscriptions
             (id, incarnation, principal, name, arguments, url, terms, progress, gap, payload,
              started_after, gap_told, revision, subscriber, weight)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)
         ON CONFLICT (id) DO UPDATE
         SET principal = ?3, terms = ?7, payload = ?10, gap_told = ?12, revision = ?13,
             subscriber = ?14, weight = ?15",
        params![
            id,
            incarnation,
            to_json(&subscription.principal.0)?,
            subscription.name,
            to_json(&subscription.arguments)?,
            subscription.url,
            to_json(&subscription.grant)?,
            subscription.progress.as_ref().map(to_json).transpose()?,
            subscription.gap,
            payload,
            (subscription.progress.as_ref()).map_or(0, |progress| progress.scanned.passed()),
            subscription.gap_told,
            subscription.revision,
            sha256_hex(subscription.principal.identity()),
            subscription.arguments.weight(),
        ],
    )?;
    Ok(())
}

pub(super) fn renew(tx: &Tx<'_>, id: &str, renew: Renewal) -> Result<Option<SavedSubscription>> {
    let Some(mut saved) = find(tx, id)? else {
        return Ok(None);
    };
    if !renew(&mut saved) {
        return Ok(None);
    }
    let told_before = saved.gap_told;
    (saved.gap_told, saved.revision) = (told_before.max(saved.gap), saved.revision + 1);
    save(tx, &saved)?;
    tx.announce_change()?;
    saved.gap_told = told_before;
    let checkpoint = checkpoints(tx)?[&Shard::of(id)];
    saved.progress.get_or_insert(Progress::at(checkpoint));
    Ok(Some(saved))
}

/// Marks the row. The next checkpoint of its shard records the ending.
pub(super) fn unsubscribe(
    tx: &Tx<'_>,
    id: &str,
    is_shared: bool,
) -> Result<Option<SavedSubscription>> {
    let found = find(tx, id)?;
    let sql =
        "UPDATE subscriptions SET removed = 1, unsubscribed = 1 WHERE id = ?1 AND removed = 0";
    if tx.execute(sql, params![id])? > 0 && is_shared {
        tx.announce_change()?;
    }
    Ok(found)
}

fn save_progress(tx: &Tx<'_>, place: &ProgressUpdate) -> Result<()> {
    let RowKey { id, incarnation } = &place.key;
    let progress = place.progress.as_ref().map(to_json).transpose()?;
    let sql = "UPDATE subscriptions SET progress = ?3, gap = ?4, applied_revision = ?5
               WHERE id = ?1 AND incarnation = ?2";
    let (gap, revision) = (place.gap, place.revision);
    tx.execute(sql, params![id, incarnation, progress, gap, revision])?;
    Ok(())
}

pub(super) fn checkpoint(tx: &Tx<'_>, checkpoint: &Checkpoint) -> Result<()> {
    let digits = String::from_iter(checkpoint.shards.iter().map(|shard| shard.digit()));
    let sql = "UPDATE shards SET checkpoint = ?2 WHERE ?1 LIKE '%' || digit || '%'";
    tx.execute(sql, params![digits, to_json(&checkpoint.shared)?])?;
    for changed in &checkpoint.changed {
        save_progress(tx, changed)?;
    }
    for (key, note) in &checkpoint.notes {
        match note {
            DeliveryNote::Failed { seq, at, reason } => tx.execute(
                "INSERT INTO failed_attempts (number, subscription_id, seq, failed_at, reason)
                 SELECT COALESCE(MAX(number), 0) + 1, ?1, ?2, ?3, ?4 FROM failed_attempts",
                params![key.id, seq, at.0, reason],
            )?,
            DeliveryNote::GivenUp { seq, reason } => tx.execute(
                "INSERT INTO given_up (subscription_id, seq, reason, replay)
                 SELECT id, ?3, ?4, 0 FROM subscriptions WHERE id = ?1 AND incarnation = ?2
                 ON CONFLICT DO NOTHING",
                params![key.id, key.incarnation, seq, reason],
            )?,
            DeliveryNote::Replayed { seq } => tx.execute(
                "DELETE FROM given_up WHERE subscription_id = ?1 AND seq = ?2",
                params![key.id, seq],
            )?,
            DeliveryNote::ReplayStarted(id) => replays::start(tx, *id)?,
            DeliveryNote::RefusingSince(since) => tx.execute(
                "UPDATE subscriptions SET refusing_since = ?3 WHERE id = ?1 AND incarnation = ?2",
                params![key.id, key.incarnation, since.map(|it| it.0)],
            )?,
        };
    }
    if !checkpoint.notes.is_empty() {
        tx.execute(
            "DELETE FROM failed_attempts
             WHERE number <= (SELECT MAX(number) FROM failed_attempts) - ?1",
            params![FAILED_ATTEMPTS_KEPT],
        )?;
    }
    for ended in &checkpoint.ended {
        endings::record(tx, ended)?;
        save_progress(tx, ended)?;
    }
    if !checkpoint.ended.is_empty() {
        endings::forget_surplus(tx)?;
    }
    Ok(())
}

pub(super) fn removals(tx: &Tx<'_>) -> Result<HashMap<RowKey, Removal>> {
    let sql = "SELECT id, incarnation, unsubscribed FROM subscriptions
               WHERE removed = 1 AND ended_at IS NULL";
    let removals = tx.query(sql, &[], |row| match row.get(2)? {
        true => Ok((key(row)?, Removal::BySubscriber)),
        false => Ok((key(row)?, Removal::ByOwner)),
    })?;
    Ok(removals.into_iter().collect())
}
