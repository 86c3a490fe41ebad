//! A log in a database.

mod append;
pub(crate) mod endings;
pub(crate) mod erasures;
pub(crate) mod events;
mod leases;
pub(crate) mod replays;
mod senders;
pub(crate) mod subscriptions;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream, StreamExt};
use rouse_store::{Component, Error, Rank, Row, Store, Tx, Upgrade, params};
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::leases::Leases;
use super::backend::{Page, Renewal, Scan, StartupState};
use super::{
    Appended, Backend, Checkpoint, Erased, LoadedShards, Prune, Removal, ReplayRequest, RowKey,
    SaveOptions, SaveOutcome, SavedSubscription, Shard,
};
use crate::clock::WallTime;
use crate::record::{Entry, Position, Record};
use crate::storage_error::Result;

/// The log's tables. [`create`] adds their first rows.
pub(crate) const TABLES: Component = Component {
    postgres: include_str!("postgres.sql"),
    ..Component::new("log", include_str!("schema.sql"))
};

/// The log's schema upgrades. They are in this crate because `Log::sqlite` needs them too.
pub const UPGRADES: &[Upgrade] = &[Upgrade {
    postgres: include_str!("format_31.postgres.sql"),
    ..Upgrade::new(31, "log", include_str!("format_31.sql"))
}];

/// The backend for SQLite and PostgreSQL.
pub(crate) struct DatabaseBackend {
    store: Store,
    leases: Leases,
}

impl DatabaseBackend {
    pub(crate) async fn open(store: Store, now: WallTime) -> Result<Self> {
        store.write(move |tx| create(tx, now)).await?;
        let leases = Leases::default();
        Ok(Self { store, leases })
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Tx<'_>) -> rouse_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.store.read(query).await?)
    }
}

/// Starts an empty log at `now`, unless there is one.
pub(crate) fn create(tx: &Tx<'_>, now: WallTime) -> rouse_store::Result<()> {
    let existing = tx.query_opt("SELECT 1 FROM log_floor", &[], |_| Ok(()))?;
    if existing.is_some() {
        return Ok(());
    }
    let origin = to_json(&Position::origin(now))?;
    let sql = "INSERT INTO event_log (id, head, size, message_key) VALUES (1, ?1, 0, ?2)";
    tx.execute(sql, params![origin, rouse_ids::random_bytes::<32>()])?;
    let sql = "INSERT INTO log_floor (floor, pruned) VALUES (?1, 0)";
    tx.execute(sql, params![origin])?;
    let sql = "INSERT INTO shards (digit, checkpoint) VALUES (?1, ?2)";
    Shard::all().try_for_each(|shard| tx.execute(sql, params![shard.digit(), origin]).map(drop))
}

#[async_trait]
impl Backend for DatabaseBackend {
    fn is_durable(&self) -> bool {
        true
    }

    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    async fn take_over(&self) -> Result<StartupState> {
        self.store.claim()?;
        let startup = self.store.read(|tx| {
            let checkpoints = subscriptions::checkpoints(tx)?.into_values();
            let last_served = checkpoints.map(|it| it.at).min().unwrap_or(WallTime(0));
            tx.query_one("SELECT head, message_key FROM event_log", &[], |row| {
                Ok(StartupState {
                    head: row.json(0)?,
                    message_key: row.get(1)?,
                    last_served,
                })
            })
        });
        Ok(startup.await?)
    }

    async fn append(
        &self,
        entries: Vec<Entry>,
        now: WallTime,
        seen: Option<Position>,
    ) -> Result<Vec<Appended>> {
        self.store.ensure_room()?;
        if self.store.is_shared() {
            let store = self.store.clone();
            let append =
                move |tx: &Tx<'_>| append::in_one_statement(&store, tx, entries, now, seen);
            return Ok(self.store.write_by_statement(append).await?);
        }
        let appended = self.store.write(move |tx| {
            if seen.is_none() {
                tx.announce_change()?;
            }
            append::row_by_row(tx, entries, now)
        });
        Ok(appended.await?)
    }

    async fn data_of(&self, event_id: String, key: [u8; 16]) -> Result<Option<String>> {
        self.read(move |tx| events::data_of(tx, &event_id, key))
            .await
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.store.read(events::bounds).await?.size)
    }

    async fn sizes_by_sender(&self, wanted: BTreeSet<i64>) -> Result<HashMap<i64, u64>> {
        self.read(move |tx| senders::sizes(tx, &wanted)).await
    }

    async fn tally_senders(&self, above: u64) -> Result<bool> {
        let is_due = self.store.read(move |tx| senders::is_tally_due(tx, above));
        Ok(is_due.await? && self.store.write(senders::tally).await?)
    }

    async fn scan(&self, scan: Scan) -> Result<Page> {
        self.read(move |tx| events::scan(tx, &scan)).await
    }

    async fn scan_back(&self, scan: Scan, last: u64) -> Result<Page> {
        self.read(move |tx| events::scan_back(tx, &scan, last))
            .await
    }

    async fn find(&self, event_id: String) -> Result<Vec<Arc<Record>>> {
        self.read(move |tx| events::find(tx, &event_id)).await
    }

    async fn locate(&self, seq: u64) -> Result<Option<Position>> {
        self.read(move |tx| events::locate(tx, seq)).await
    }

    async fn last_before(&self, time: WallTime) -> Result<Position> {
        self.read(move |tx| events::last_before(tx, time)).await
    }

    async fn prune(&self, prune: Prune) -> Result<(Position, u64)> {
        // Read first, since there is usually nothing to prune. A superseded replica only reads the
        // floor, since its retention setting may be out of date.
        let most = u64::from(self.store.peers().rank() != Rank::Superseded);
        let first = self.store.read(move |tx| events::prunable(tx, prune, most));
        match first.await? {
            nothing if nothing.events == 0 => Ok((nothing.floor, 0)),
            _ => {
                let pruned = self.store.write(move |tx| events::prune(tx, prune)).await?;
                self.store.erase_deleted();
                Ok(pruned)
            }
        }
    }

    async fn erased_since(&self, version: u64) -> Result<Option<Erased>> {
        self.read(move |tx| erasures::since(tx, version)).await
    }

    async fn take_shards(&self) -> Result<Vec<(Shard, CancellationToken)>> {
        Ok(self.leases.take(&self.store).await?)
    }

    fn share(&self) -> usize {
        self.store.peers().share_of(Shard::COUNT)
    }

    fn release(&self, shard: Shard) {
        self.leases.release(shard);
    }

    async fn load(&self, shards: Vec<Shard>, unapplied: bool) -> Result<LoadedShards> {
        self.read(move |tx| subscriptions::load(tx, &shards, unapplied))
            .await
    }

    async fn save_subscription(
        &self,
        mut saved: SavedSubscription,
        options: SaveOptions,
    ) -> Result<SaveOutcome> {
        let lease = options
            .as_holder
            .then(|| self.leases.get(Shard::of(&saved.key.id)));
        let (lease, is_shared) = (lease.transpose()?, self.is_shared());
        let store = lease.as_ref().map_or(&self.store, |lease| lease.store());
        let shared = self.store.clone();
        let save = store.write(move |tx| {
            events::ensure_kept(&shared, tx, saved.progress.as_ref().map(|it| it.scanned))?;
            let outcome = is_shared.then(|| subscriptions::admit(tx, &saved, options));
            if let Some(refusal) = outcome.transpose()?.filter(|it| *it != SaveOutcome::Done) {
                return Ok(refusal);
            }
            if !options.as_holder {
                saved.revision += 1;
                tx.announce_change()?;
            }
            subscriptions::save(tx, &saved).map(|()| SaveOutcome::Done)
        });
        Ok(save.await?)
    }

    async fn renew_subscription(
        &self,
        id: String,
        renew: Renewal,
    ) -> Result<Option<SavedSubscription>> {
        let wanted = id.clone();
        let found = self.store.read(move |tx| subscriptions::find(tx, &wanted));
        if found.await?.is_none() {
            return Ok(None);
        }
        let renew = move |tx: &Tx<'_>| subscriptions::renew(tx, &id, renew);
        Ok(self.store.write(renew).await?)
    }

    async fn unsubscribe(&self, id: String) -> Result<Option<SavedSubscription>> {
        let is_shared = self.is_shared();
        let unsubscribe = move |tx: &Tx<'_>| subscriptions::unsubscribe(tx, &id, is_shared);
        Ok(self.store.write(unsubscribe).await?)
    }

    async fn save_checkpoint(&self, checkpoint: Checkpoint) -> Result<()> {
        let leases = checkpoint.shards.iter().map(|it| self.leases.get(*it));
        let leases: Vec<_> = leases.collect::<Result<_, _>>()?;
        let store = self.store.clone();
        let save = self.store.write(move |tx| {
            leases.iter().try_for_each(|lease| lease.check(tx))?;
            events::ensure_kept(&store, tx, Some(checkpoint.furthest()))?;
            subscriptions::checkpoint(tx, &checkpoint)
        });
        Ok(save.await?)
    }

    async fn replays(&self) -> Result<Vec<(String, Position)>> {
        self.read(replays::given_up).await
    }

    async fn replay_requests(&self) -> Result<Vec<ReplayRequest>> {
        self.read(replays::requests).await
    }

    async fn removals(&self) -> Result<HashMap<RowKey, Removal>> {
        self.read(subscriptions::removals).await
    }

    async fn has_latest_configuration(&self) -> Result<bool> {
        Ok(self.store.rank().await? == Rank::Latest)
    }

    fn changes(&self) -> watch::Receiver<u64> {
        self.store.changes()
    }

    fn appends(&self) -> Option<watch::Receiver<()>> {
        self.store.nudges()
    }

    fn handovers(&self) -> BoxStream<'static, ()> {
        let next = async |mut peers: rouse_store::Peers| Some((peers.changed().await, peers));
        stream::unfold(self.store.peers(), next).boxed()
    }

    fn report_rollback(&self) {
        self.store.report_rollback();
    }
}

fn to_json(value: &impl Serialize) -> rouse_store::Result<String> {
    serde_json::to_string(value).map_err(Error::corrupt)
}

/// Reads `seq`, `nonce` and `stored_at` from a row's first columns.
fn position(row: &Row<'_>) -> rouse_store::Result<Position> {
    Ok(Position::after(
        row.get(0)?,
        row.get(1)?,
        WallTime(row.get(2)?),
    ))
}
