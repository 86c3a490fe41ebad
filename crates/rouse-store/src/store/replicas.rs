//! What a [`Store`] does as one of several replicas. On an SQLite file it is alone, and each call
//! here answers at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::replica::{Identity, NOW};
use crate::{Error, Peers, Rank, Result, Row, Store, Tx, params};

/// After this long, a replica that stops leaves its leases to expire.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// How many replicas a store has. A killed replica counts until its leases expire.
#[derive(Clone, Copy, Debug)]
pub struct ReplicaCounts {
    pub running: u64,
    /// How many running replicas have a configuration that is not the latest.
    pub older: u64,
}

impl Store {
    /// [Claims](Self::claim) the folder, and becomes a replica that can hold leases. They expire
    /// when the replica has been silent for `lease`. Only the first call has an effect.
    ///
    /// `configuration` is a digest of what replicas should agree on. It becomes the latest if the
    /// store has never seen it, or if this folder last ran another.
    pub async fn join(&self, configuration: &str, lease: Duration) -> Result<()> {
        self.claim()?;
        let Some(replica) = &self.inner.replica else {
            return Ok(());
        };
        let join = async || {
            let last = Identity::read(&self.inner.path);
            let is_edited = (last.as_ref()).is_some_and(|it| it.configuration != configuration);
            let identity = Identity {
                node: last.map_or_else(rouse_ids::random_hex::<16>, |last| last.node),
                configuration: configuration.to_owned(),
            };
            let entering = identity.clone();
            self.write(move |tx| {
                // The claim shows that the folder's last process has ended.
                let sql = "DELETE FROM replicas WHERE node = ?1";
                tx.execute(sql, params![entering.node])?;
                record_configuration(tx, &entering.configuration, is_edited)
            })
            .await?;
            identity.write(&self.inner.path)?;
            let membership = &replica.membership;
            *membership.identity.lock() = identity;
            (replica.server).keep(Arc::clone(membership), lease, self.changes());
            membership.wait_until_seen(configuration).await
        };
        replica.joined.get_or_try_init(join).await.map(drop)
    }

    /// Records an edited configuration as the latest. Call this before applying it, and
    /// [`run_configuration`](Self::run_configuration) after.
    pub async fn announce_configuration(&self, configuration: &str) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        let configuration = configuration.to_owned();
        self.write(move |tx| record_configuration(tx, &configuration, true))
            .await
    }

    /// Records the configuration that this replica now runs.
    pub async fn run_configuration(&self, configuration: &str) -> Result<()> {
        let Some(replica) = &self.inner.replica else {
            return Ok(());
        };
        let membership = &replica.membership;
        configuration.clone_into(&mut membership.identity.lock().configuration);
        membership.identity.lock().write(&self.inner.path)?;
        membership.wake_heartbeat.notify_one();
        membership.wait_until_seen(configuration).await
    }

    /// Unlike [`Peers::rank`], this queries the store. In a write, the answer holds until commit.
    pub fn rank_in(&self, tx: &Tx<'_>) -> Result<Rank> {
        let Some(replica) = &self.inner.replica else {
            return Ok(Rank::Latest);
        };
        let own = replica.membership.identity.lock().configuration.clone();
        let sql = format!(
            "SELECT COALESCE(MAX(generation) FILTER (WHERE digest = ?1), 0),
                    COALESCE(MAX(generation) FILTER (WHERE digest IN (
                        SELECT configuration FROM replicas WHERE expires_at > {NOW})), 0),
                    COALESCE(MAX(generation), 0)
             FROM configurations"
        );
        tx.query_one(&sql, params![own], |row| {
            Ok(Rank::of(row.get(0)?, row.get(1)?, row.get(2)?))
        })
    }

    /// The time by a clock that all replicas share, in milliseconds since 1970. `None` on SQLite.
    pub fn shared_time(&self, tx: &Tx<'_>) -> Result<Option<i64>> {
        let read = || tx.query_one(&format!("SELECT {NOW}"), &[], |row| row.get(0));
        self.is_shared().then(read).transpose()
    }

    pub async fn rank(&self) -> Result<Rank> {
        let store = self.clone();
        self.read(move |tx| store.rank_in(tx)).await
    }

    pub fn peers(&self) -> Peers {
        let replica = self.inner.replica.as_ref();
        Peers(replica.map(|replica| replica.membership.view.subscribe()))
    }

    /// The id of this folder's replica, which any process can read. It is empty on SQLite.
    pub fn node(&self) -> String {
        let identity = Identity::read(&self.inner.path).filter(|_| self.is_shared());
        identity.unwrap_or_default().node
    }

    /// Whether a server runs on the store, in this folder or in any other.
    pub async fn is_served(&self) -> Result<bool> {
        Ok(self.is_claimed() || self.servers_elsewhere().await? > 0)
    }

    /// Whether a server runs on the store, other than one that has this handle.
    pub(crate) fn is_served_by_another(&self, tx: &Tx<'_>) -> Result<bool> {
        let is_here = self.inner.claim.lock().is_none() && self.is_claimed();
        Ok(is_here || self.count_elsewhere(tx)? > 0)
    }

    /// The [`node`](Self::node) of each server that runs. A killed replica counts until its leases
    /// expire.
    pub fn running_nodes(&self, tx: &Tx<'_>) -> Result<Vec<String>> {
        if !self.is_shared() {
            return Ok(Vec::from_iter(self.is_claimed().then(String::new)));
        }
        let sql = format!("SELECT node FROM replicas WHERE expires_at > {NOW}");
        tx.query(&sql, &[], |row| row.get(0))
    }

    /// How many replicas run in other folders.
    pub async fn servers_elsewhere(&self) -> Result<u64> {
        if !self.is_shared() {
            return Ok(0);
        }
        let store = self.clone();
        self.read(move |tx| store.count_elsewhere(tx)).await
    }

    fn count_elsewhere(&self, tx: &Tx<'_>) -> Result<u64> {
        let (own, running) = (self.node(), self.running_nodes(tx)?);
        Ok(running.iter().filter(|node| **node != own).count() as u64)
    }

    /// `None` on SQLite.
    pub async fn replica_counts(&self) -> Result<Option<ReplicaCounts>> {
        if !self.is_shared() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT COUNT(*), COUNT(*) FILTER (
                        WHERE generation < (SELECT MAX(generation) FROM configurations))
             FROM replicas JOIN configurations ON digest = configuration WHERE expires_at > {NOW}"
        );
        let replica_counts = |row: &Row<'_>| {
            Ok(Some(ReplicaCounts {
                running: row.get(0)?,
                older: row.get(1)?,
            }))
        };
        self.read(move |tx| tx.query_one(&sql, &[], replica_counts))
            .await
    }

    /// Releases every lease now, so that other replicas need not wait for it to expire.
    pub async fn leave(&self) {
        if let Some(replica) = (self.inner.replica.as_ref()).filter(|it| it.joined.initialized()) {
            replica.membership.leaving.cancel();
            let _ = timeout(LEAVE_TIMEOUT, replica.membership.left.cancelled()).await;
        }
    }

    /// Says that a shared store has lost commits which this process has read, as after a restore.
    /// What the process has in memory is then wrong.
    pub fn report_rollback(&self) -> Error {
        if let Some(replica) = &self.inner.replica {
            replica.membership.rolled_back.cancel();
        }
        Error::RolledBack
    }

    /// Waits until the store is found to have lost commits that this process has made or read.
    pub async fn rolled_back(&self) -> Error {
        match &self.inner.replica {
            Some(replica) => replica.membership.rolled_back.cancelled().await,
            None => std::future::pending().await,
        }
        Error::RolledBack
    }
}

/// A known configuration keeps its generation, unless the owner went back to it by an edit.
fn record_configuration(tx: &Tx<'_>, digest: &str, is_edited: bool) -> Result<()> {
    tx.execute(
        "INSERT INTO configurations (digest, generation)
         SELECT ?1, COALESCE(MAX(generation), 0) + 1 FROM configurations
         ON CONFLICT (digest) DO UPDATE SET generation = excluded.generation WHERE ?2 = 1",
        params![digest, is_edited],
    )?;
    tx.announce_change()
}
