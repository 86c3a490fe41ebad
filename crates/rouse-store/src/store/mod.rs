//! The handle to the database, with its leases and its change counter.

mod changes;
mod lease;
mod replicas;

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use self::lease::Fence;
pub use self::lease::Lease;
pub use self::replicas::ReplicaCounts;
use crate::driver::{Access, Connection, Database};
use crate::pool::Pool;
use crate::replica::Replica;
use crate::sqlite::{self, Sqlite};
use crate::writer::Writer;
use crate::{Component, Error, Result, Tx, Upgrade, backup, claim, erase, migrate};

const MAX_READERS: usize = 4;
const DEFAULT_DISK_RESERVE: u64 = 128 << 20;

/// An SQL expression for PostgreSQL. It changes the other processes' [`Store::nudges`] when its
/// statement commits.
pub const NUDGE: &str =
    "pg_notify(current_setting('rouse.channel'), current_setting('rouse.sender'))";

/// A handle to the database. Clones share it.
#[derive(Clone)]
pub struct Store {
    pub(crate) inner: Arc<Inner>,
    /// The lease that its writes depend on.
    pub(crate) fence: Option<Arc<Fence>>,
}

/// A handle that does not keep the store open.
pub(crate) struct WeakStore(Weak<Inner>);

/// The state that the clones of a [`Store`] share.
pub(crate) struct Inner {
    /// The SQLite file. On PostgreSQL it does not exist, and only locates this replica's files.
    pub(crate) path: PathBuf,
    /// The store's name in messages. It holds no password.
    name: String,
    pub(crate) database: Arc<dyn Database>,
    readers: Arc<Pool>,
    pub(crate) writer: Arc<Writer>,
    autocommit: Arc<Pool>,
    changes: OnceLock<watch::Receiver<u64>>,
    erasures: OnceLock<watch::Sender<()>>,
    disk_reserve: AtomicU64,
    claim: Mutex<Option<File>>,
    /// Present on PostgreSQL.
    pub(crate) replica: Option<Arc<Replica>>,
}

impl Store {
    /// Opens an SQLite file, creating it and its folder, private to this user, if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let path = std::path::absolute(path).map_err(|cause| Error::open(path.display(), cause))?;
        let connection = sqlite::prepare(&path)?;
        let (database, name) = (Arc::new(Sqlite(path.clone())), path.display().to_string());
        Ok(Self::new(database, connection, path, name, None))
    }

    pub(crate) fn new(
        database: Arc<dyn Database>,
        connection: Box<dyn Connection>,
        path: PathBuf,
        name: String,
        replica: Option<Arc<Replica>>,
    ) -> Self {
        let membership = replica.as_ref().map(|it| Arc::clone(&it.membership));
        let inner = Arc::new(Inner {
            path,
            name,
            readers: Pool::new(&database, Access::Read, MAX_READERS),
            writer: Arc::new(Writer::new(Arc::clone(&database), connection, membership)),
            autocommit: Pool::new(&database, Access::Write, 1),
            database,
            changes: OnceLock::new(),
            erasures: OnceLock::new(),
            disk_reserve: AtomicU64::new(DEFAULT_DISK_RESERVE),
            claim: Mutex::default(),
            replica,
        });
        Self { inner, fence: None }
    }

    /// The folder of this replica's own files.
    pub fn folder(&self) -> &Path {
        self.inner.path.parent().unwrap_or(&self.inner.path)
    }

    /// Whether it is on PostgreSQL, where other replicas may serve from it too.
    pub fn is_shared(&self) -> bool {
        self.inner.replica.is_some()
    }

    /// Makes this the one store that serves from its folder, until it is dropped or the process
    /// ends. Others may still open the store, to read and write.
    pub fn claim(&self) -> Result<()> {
        let mut claim = self.inner.claim.lock();
        if claim.is_none() {
            *claim = Some(claim::take(&self.inner.path)?);
        }
        Ok(())
    }

    /// Whether some process, which may be this one, has [claimed](Self::claim) the folder.
    pub fn is_claimed(&self) -> bool {
        claim::is_taken(&self.inner.path)
    }

    /// Writes one snapshot of an SQLite file to a new private file, and holds up no write
    /// meanwhile. `prepare` may change the copy before it gets its name.
    pub async fn back_up(
        &self,
        to: PathBuf,
        prepare: impl FnOnce(&Tx<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let from = self.inner.path.clone();
        let copy = tokio::task::spawn_blocking(move || backup::back_up(&from, &to, prepare));
        copy.await.map_err(Error::database)?
    }

    /// Fails if any page of an SQLite file is damaged. PostgreSQL looks after its own.
    pub async fn check_integrity(&self) -> Result<()> {
        match self.is_shared() {
            true => Ok(()),
            false => self.read(sqlite::check_integrity).await,
        }
    }

    /// Soon removes deleted rows from an SQLite store's files. A delete overwrites them, but only
    /// in the write-ahead log, which also keeps their earlier versions.
    pub fn erase_deleted(&self) {
        let wanted = self.inner.erasures.get_or_init(|| {
            let (wanted, requests) = watch::channel(());
            tokio::spawn(erase::on_request(
                Arc::downgrade(&self.inner.writer),
                requests,
            ));
            wanted
        });
        wanted.send_replace(());
    }

    /// Like [`erase_deleted`](Self::erase_deleted), but it is done when this returns.
    pub async fn erase_deleted_now(&self) -> Result<()> {
        erase::at_once(&self.inner.writer).await
    }

    /// Writes an SQLite store anew, and holds up every write meanwhile. When SQLite moves a row, it
    /// may leave a copy in the unused part of a page, which deleting the row does not overwrite.
    pub async fn rewrite(&self) -> Result<()> {
        let writer = Arc::clone(&self.inner.writer);
        let rewritten = tokio::task::spawn_blocking(move || writer.rewrite());
        rewritten.await.map_err(Error::database)?
    }

    /// Puts a copy of `backup` in the place of the store at `path`, whose own files move to the
    /// folder `aside`. Gives whether there were any.
    pub fn restore(backup: &Path, path: &Path, aside: &Path) -> Result<bool> {
        let _claim = claim::take(path)?;
        backup::restore(backup, path, aside)
    }

    /// Upgrades the tables that the store has, and creates those that it lacks. That is one
    /// transaction, so processes that start together take turns. It upgrades no store that another
    /// process serves from.
    pub async fn migrate(&self, components: &[Component], upgrades: &[Upgrade]) -> Result<()> {
        let (components, upgrades) = (components.to_vec(), upgrades.to_vec());
        let store = self.clone();
        let apply = move |tx: &Tx<'_>| {
            let (is_shared, name) = (store.is_shared(), store.to_string());
            let is_served = || store.is_served_by_another(tx);
            migrate::apply(tx, is_shared, &name, is_served, &components, &upgrades)
        };
        self.write(apply).await
    }

    /// Runs `work` atomically, and resolves once its commit is on disk.
    ///
    /// Writes are queued by this call, run in that order, and go ahead even if the future is
    /// dropped. Concurrent writes share a commit; one that fails is undone alone.
    pub fn write<F, T>(&self, work: F) -> impl Future<Output = Result<T>> + use<F, T>
    where
        F: FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let fence = self.fence.clone();
        let outcome = self.inner.writer.submit(move |tx| {
            fence.map_or(Ok(()), |fence| fence.check(tx))?;
            work(tx)
        });
        async {
            outcome
                .await
                .map_err(|_| Error::database("it is closing"))?
        }
    }

    /// Runs `work` on one snapshot of what is committed. It holds up no write.
    pub async fn read<F, T>(&self, work: F) -> Result<T>
    where
        F: FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let read = self.inner.readers.run(|connection| {
            connection.begin(Access::Read)?;
            work(&Tx::new(connection))
        });
        read.await
    }

    /// Runs `work` outside any transaction, so that each statement commits by itself. It waits for
    /// no other write, and this process holds no lock even if it is paused half-way.
    pub async fn write_by_statement<F, T>(&self, work: F) -> Result<T>
    where
        F: FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let autocommit = &self.inner.autocommit;
        autocommit.run(|it| work(&Tx::new(it))).await
    }

    /// Changes after each commit, by any process, that called [`Tx::announce_change`]. It may also
    /// change for no reason. Call this before you read the state that you mean to follow.
    pub fn changes(&self) -> watch::Receiver<u64> {
        let changes = self.inner.changes.get_or_init(|| {
            let (counter, changes) = watch::channel(0);
            let store = WeakStore(Arc::downgrade(&self.inner));
            let announced = Arc::clone(&self.inner.writer.announced);
            if let Some(replica) = &self.inner.replica {
                replica
                    .server
                    .listen(Arc::clone(&announced), replica.nudges.clone());
            }
            tokio::spawn(changes::follow(store, announced, counter));
            changes
        });
        changes.clone()
    }

    /// On PostgreSQL: changes soon after another process has run [`NUDGE`]. That is not certain, so
    /// look now and then in any case.
    pub fn nudges(&self) -> Option<watch::Receiver<()>> {
        let replica = self.inner.replica.as_ref()?;
        self.changes();
        Some(replica.nudges.subscribe())
    }

    /// Sets how many bytes of the disk [`Store::ensure_room`] keeps free.
    pub fn set_disk_reserve(&self, bytes: u64) {
        self.inner.disk_reserve.store(bytes, Ordering::Relaxed);
    }

    /// Fails if this machine's disk is nearly full. Ask before taking on new work, so that the
    /// results of old work, and pruning, still fit.
    pub fn ensure_room(&self) -> Result<()> {
        let folder = self.inner.path.parent().unwrap_or(&self.inner.path);
        let disk = rustix::fs::statvfs(folder).map_err(Error::database)?;
        self.ensure_room_with(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    fn ensure_room_with(&self, free: u64) -> Result<()> {
        let reserve = self.inner.disk_reserve.load(Ordering::Relaxed);
        // Pruning makes room inside the file and gives the disk none back, so that has to count.
        // The write-ahead log cannot use it, so half of the reserve stays on the disk itself.
        let reusable = self.inner.writer.reusable.load(Ordering::Relaxed);
        if free.saturating_add(reusable.min(reserve / 2)) < reserve {
            return Err(Error::LowDisk { free, reserve });
        }
        Ok(())
    }
}

impl WeakStore {
    pub(crate) fn upgrade(&self) -> Option<Store> {
        let inner = self.0.upgrade()?;
        Some(Store { inner, fence: None })
    }
}

/// Shows the store's file, or its server and database.
impl fmt::Display for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.inner.name)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.inner.name;
        formatter.debug_tuple("Store").field(name).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn deleting_rows_makes_room_again_while_half_the_reserve_is_free() {
        const MIB: u64 = 1 << 20;
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("test.db")).unwrap();
        store.set_disk_reserve(4 * MIB);
        let run = |sql| store.write(move |tx| tx.execute_batch(sql));
        let fill = "INSERT INTO blobs VALUES (zeroblob(5000000))";
        run("CREATE TABLE blobs (bytes BLOB)").await.unwrap();
        for _ in 0..2 {
            run(fill).await.unwrap();
            assert!(store.ensure_room_with(3 * MIB).is_err());
            run("DELETE FROM blobs").await.unwrap();
            assert!(store.ensure_room_with(3 * MIB).is_ok());
            assert!(store.ensure_room_with(MIB).is_err());
        }
    }
}
