//! This process's state as one of the replicas that share a store.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::{Error, Result, Tx, params};

/// The database's clock, in milliseconds since 1970.
pub(crate) const NOW: &str = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

/// How long to wait for the heartbeat to write a change. After that, the store counts as down. It
/// may have to connect first, and each host that is gone takes `connect_timeout`.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(20);

/// The background tasks that only PostgreSQL has. Each runs on its own thread, by the real clock,
/// so that a busy runtime does not lose a lease.
pub(crate) trait Server: Send + Sync {
    /// Passes on notifications, for as long as anybody follows `nudges` or `changed`.
    fn listen(&self, changed: Arc<Notify>, nudges: watch::Sender<()>);

    /// Keeps `membership` in the store, and its view up to date, until it leaves.
    fn keep(&self, membership: Arc<Membership>, lease: Duration, changes: watch::Receiver<u64>);
}

/// This process as one replica of a PostgreSQL store.
pub(crate) struct Replica {
    pub(crate) server: Box<dyn Server>,
    pub(crate) nudges: watch::Sender<()>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) joined: tokio::sync::OnceCell<()>,
}

/// The state that the heartbeat shares with the rest of the process.
#[derive(Default)]
pub(crate) struct Membership {
    /// Set once the replica has joined.
    pub(crate) identity: Mutex<Identity>,
    /// The leases that are in use here, or are being taken.
    pub(crate) held: Mutex<HashSet<String>>,
    pub(crate) view: watch::Sender<View>,
    /// Makes the heartbeat run at once.
    pub(crate) wake_heartbeat: Notify,
    pub(crate) leaving: CancellationToken,
    pub(crate) left: CancellationToken,
    /// The number of this replica's last write that the database has confirmed.
    pub(crate) commits: AtomicI64,
    /// Cancelled if the store has lost commits, so that this process must restart.
    pub(crate) rolled_back: CancellationToken,
}

/// A replica's name, and the digest of its configuration.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Identity {
    pub(crate) node: String,
    pub(crate) configuration: String,
}

/// The store's replicas and leases, as last read.
#[derive(Clone, Default)]
pub(crate) struct View {
    /// `None` while this replica is cut off.
    pub(crate) session: Option<Session>,
    pub(crate) configuration: String,
    pub(crate) rank: Rank,
    /// How many replicas may hold leases.
    pub(crate) leaders: usize,
    /// The leases of other replicas.
    pub(crate) taken: HashSet<String>,
}

/// One uninterrupted period of membership. Its leases end with it.
#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) id: String,
    pub(crate) expired: CancellationToken,
}

/// How a replica's configuration compares with the others'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rank {
    /// The replica has the newest configuration.
    Latest,
    /// A newer configuration exists, but no replica runs it. This replica may hold leases, but
    /// should not end things just because its own configuration lacks them.
    Older,
    /// A replica with a newer configuration is running, and gets the leases. A replica that is cut
    /// off from the store has this rank too.
    #[default]
    Superseded,
}

impl Rank {
    /// Compares the replica's generation with the newest that runs, and the newest of all.
    pub(crate) fn of(own: i64, running: i64, latest: i64) -> Self {
        match own {
            own if own < running => Self::Superseded,
            own if own < latest => Self::Older,
            _ => Self::Latest,
        }
    }
}

/// Watches this replica's rank and its share of the leases.
#[derive(Clone)]
pub struct Peers(pub(crate) Option<watch::Receiver<View>>);

impl Peers {
    pub fn rank(&self) -> Rank {
        (self.0.as_ref()).map_or(Rank::Latest, |view| view.borrow().rank)
    }

    /// This replica's rank, and the digest of its configuration.
    pub fn rank_and_configuration(&self) -> (Rank, String) {
        match self.0.as_ref().map(watch::Receiver::borrow) {
            None => (Rank::Latest, String::new()),
            Some(view) => (view.rank, view.configuration.clone()),
        }
    }

    /// Waits for a [rank or configuration](Self::rank_and_configuration) other than `seen`. The
    /// rank alone would miss a reload, which lowers it only briefly.
    pub async fn other_than(&mut self, seen: &(Rank, String)) -> (Rank, String) {
        loop {
            match self.rank_and_configuration() {
                now if now != *seen => return now,
                _ => self.changed().await,
            }
        }
    }

    /// How many of `leases` this replica should hold, so that each holds about as many.
    pub fn share_of(&self, leases: usize) -> usize {
        match self.0.as_ref().map(watch::Receiver::borrow) {
            None => leases,
            Some(view) if view.rank == Rank::Superseded => 0,
            Some(view) => leases.div_ceil(view.leaders.max(1)),
        }
    }

    /// Waits until a replica or a lease may have come or gone.
    pub async fn changed(&mut self) {
        if let Some(view) = &mut self.0
            && view.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    pub async fn wait_for(&mut self, is_wanted: impl Fn(Rank) -> bool) {
        while !is_wanted(self.rank()) {
            self.changed().await;
        }
    }
}

impl Replica {
    pub(crate) fn new(server: Box<dyn Server>) -> Arc<Self> {
        Arc::new(Self {
            server,
            nudges: watch::Sender::default(),
            membership: Arc::default(),
            joined: tokio::sync::OnceCell::new(),
        })
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.membership.leaving.cancel();
    }
}

impl Membership {
    /// Gives a write its number, or 0 before the replica has joined. Fails if the store lacks an
    /// earlier write of this process, on which this one may build.
    pub(crate) fn number_commit(&self, tx: &Tx<'_>) -> Result<i64> {
        let node = self.identity.lock().node.clone();
        if node.is_empty() {
            return Ok(0);
        }
        let number = tx.query_one(
            "INSERT INTO replica_commits (node, commits) VALUES (?1, 1)
             ON CONFLICT (node) DO UPDATE SET commits = replica_commits.commits + 1
             RETURNING commits",
            params![node],
            |row| row.get(0),
        )?;
        if number <= self.commits.load(Ordering::SeqCst) {
            self.rolled_back.cancel();
        }
        match self.rolled_back.is_cancelled() {
            true => Err(Error::RolledBack),
            false => Ok(number),
        }
    }

    pub(crate) async fn wait_until_seen(self: &Arc<Self>, configuration: &str) -> Result<()> {
        let (membership, configuration) = (Arc::clone(self), configuration.to_owned());
        // On a blocking thread, since the heartbeat goes by the real clock and a test's may not.
        let wait = tokio::task::spawn_blocking(move || {
            let deadline = std::time::Instant::now() + HEARTBEAT_TIMEOUT;
            while membership.view.borrow().configuration != configuration {
                if std::time::Instant::now() > deadline {
                    return Err(Error::database("this replica cannot enter itself in it"));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            Ok(())
        });
        wait.await.map_err(Error::database)?
    }
}

/// The file records its own inode, so that a copy of the folder becomes a new replica.
impl Identity {
    pub(crate) fn read(store: &Path) -> Option<Self> {
        let path = store.with_file_name("replica");
        let text = std::fs::read_to_string(&path).ok()?;
        let [node, configuration, inode] = Vec::from_iter(text.lines())[..] else {
            return None;
        };
        (inode.parse() == Ok(path.metadata().ok()?.ino())).then(|| Self {
            node: node.to_owned(),
            configuration: configuration.to_owned(),
        })
    }

    pub(crate) fn write(&self, store: &Path) -> Result<()> {
        let path = store.with_file_name("replica");
        let written = crate::sqlite::private_file(&path).and_then(|_| {
            let inode = path.metadata()?.ino();
            std::fs::write(
                &path,
                format!("{}\n{}\n{inode}\n", self.node, self.configuration),
            )
        });
        written.map_err(|cause| Error::open(path.display(), cause))
    }
}
