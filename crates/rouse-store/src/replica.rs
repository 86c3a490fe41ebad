//! This process as one of several that serve from a shared store. On an SQLite file it is alone,
//! and each call here answers at once.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result, Row, Store, Tx, params};

/// The database's clock, in milliseconds since 1970.
pub(crate) const NOW: &str = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

/// How long to wait for the heartbeat to pass something on. If it cannot, the store is down.
const PATIENCE: Duration = Duration::from_secs(5);

/// What only a database server can do. Each runs on a thread of its own, by the real clock, so
/// that a busy runtime costs no lease.
pub(crate) trait Server: Send + Sync {
    /// Passes on notifications, for as long as anybody follows `nudges` or `changed`.
    fn listen(&self, changed: Arc<Notify>, nudges: watch::Sender<()>);

    /// Keeps `membership` in the store, and its view up to date, until it leaves.
    fn keep(&self, membership: Arc<Membership>, lease: Duration, changes: watch::Receiver<u64>);
}

pub(crate) struct Replica {
    pub(crate) server: Box<dyn Server>,
    pub(crate) nudges: watch::Sender<()>,
    pub(crate) membership: Arc<Membership>,
    joined: tokio::sync::OnceCell<()>,
}

/// What the heartbeat and the rest of the process tell each other.
#[derive(Default)]
pub(crate) struct Membership {
    /// Set once it has joined.
    pub(crate) identity: Mutex<Identity>,
    /// The leases that are in use here, or are being taken.
    pub(crate) held: Mutex<HashSet<String>>,
    pub(crate) view: watch::Sender<View>,
    /// Has the heartbeat look now.
    pub(crate) poke: Notify,
    pub(crate) leaving: CancellationToken,
    pub(crate) left: CancellationToken,
    /// Why this process must start afresh.
    void: watch::Sender<Option<String>>,
}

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
    /// The replicas that may hold leases.
    pub(crate) leaders: usize,
    /// The leases of other replicas.
    pub(crate) taken: HashSet<String>,
}

/// One unbroken stay among the replicas.
#[derive(Clone)]
pub(crate) struct Session {
    pub(crate) id: String,
    pub(crate) lapsed: CancellationToken,
}

/// How a replica's configuration compares with the others'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rank {
    /// No other has come into force since.
    Latest,
    /// There is a newer one, but no replica runs it now. It may hold leases, and should end nothing
    /// for being unknown to it.
    Older,
    /// A replica with a newer one runs, and the leases are for that one. One that is cut off from
    /// the store counts as this too.
    #[default]
    Superseded,
}

impl Rank {
    /// From three generations: its own, the newest that runs, and the newest of all.
    pub(crate) fn of(own: i64, running: i64, latest: i64) -> Self {
        match own {
            own if own < running => Self::Superseded,
            own if own < latest => Self::Older,
            _ => Self::Latest,
        }
    }
}

/// How many replicas a store has. One that was killed counts until its leases lapse.
#[derive(Clone, Copy, Debug)]
pub struct Census {
    pub running: u64,
    /// Those of them whose configuration is not the latest.
    pub older: u64,
}

/// Follows this replica's place among the others.
#[derive(Clone)]
pub struct Peers(pub(crate) Option<watch::Receiver<View>>);

impl Peers {
    pub fn rank(&self) -> Rank {
        (self.0.as_ref()).map_or(Rank::Latest, |view| view.borrow().rank)
    }

    /// Its rank, and the configuration that has it.
    pub fn standing(&self) -> (Rank, String) {
        match self.0.as_ref().map(watch::Receiver::borrow) {
            None => (Rank::Latest, String::new()),
            Some(view) => (view.rank, view.configuration.clone()),
        }
    }

    /// Waits for a [standing](Self::standing) other than `seen`. After an edit the rank may be what
    /// it was, although it was lower during the reload.
    pub async fn other_than(&mut self, seen: &(Rank, String)) -> (Rank, String) {
        loop {
            match self.standing() {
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

    /// Waits until `is_wanted` says yes to its rank.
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

impl Store {
    /// [Claims](Self::claim) the folder, and becomes a replica that can hold leases. They lapse
    /// when it has been silent for `lease`. Only the first call counts.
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
                node: last.map_or_else(random_name, |last| last.node),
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

    /// Says that an edited configuration is the latest. Call it before that is put in force, and
    /// [`run_configuration`](Self::run_configuration) after.
    pub async fn announce_configuration(&self, configuration: &str) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        let configuration = configuration.to_owned();
        self.write(move |tx| record_configuration(tx, &configuration, true))
            .await
    }

    /// Says which configuration is in force here.
    pub async fn run_configuration(&self, configuration: &str) -> Result<()> {
        let Some(replica) = &self.inner.replica else {
            return Ok(());
        };
        let membership = &replica.membership;
        configuration.clone_into(&mut membership.identity.lock().configuration);
        membership.identity.lock().write(&self.inner.path)?;
        membership.poke.notify_one();
        membership.wait_until_seen(configuration).await
    }

    /// Unlike [`Peers::rank`], this asks the store. In a write, it holds until the commit.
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

    /// Tells this folder's replica from the others, to any process. It is empty on SQLite.
    pub fn node(&self) -> String {
        let identity = Identity::read(&self.inner.path).filter(|_| self.is_shared());
        identity.unwrap_or_default().node
    }

    /// Whether a server runs on the store, in this folder or in any other.
    pub async fn is_served(&self) -> Result<bool> {
        Ok(self.is_claimed() || self.servers_elsewhere().await? > 0)
    }

    /// How many replicas run in other folders. One that was killed counts until its leases lapse.
    pub async fn servers_elsewhere(&self) -> Result<u64> {
        if !self.is_shared() {
            return Ok(0);
        }
        let node = self.node();
        let sql = format!("SELECT COUNT(*) FROM replicas WHERE node <> ?1 AND expires_at > {NOW}");
        self.read(move |tx| tx.query_one(&sql, params![node], |row| row.get(0)))
            .await
    }

    /// `None` on SQLite.
    pub async fn census(&self) -> Result<Option<Census>> {
        if !self.is_shared() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT COUNT(*), COUNT(*) FILTER (
                        WHERE generation < (SELECT MAX(generation) FROM configurations))
             FROM replicas JOIN configurations ON digest = configuration WHERE expires_at > {NOW}"
        );
        let census = |row: &Row<'_>| {
            Ok(Some(Census {
                running: row.get(0)?,
                older: row.get(1)?,
            }))
        };
        self.read(move |tx| tx.query_one(&sql, &[], census)).await
    }

    /// Hands every lease to the other replicas now, and not when it would lapse.
    pub async fn leave(&self) {
        if let Some(replica) = (self.inner.replica.as_ref()).filter(|it| it.joined.initialized()) {
            replica.membership.leaving.cancel();
            let _ = timeout(PATIENCE, replica.membership.left.cancelled()).await;
        }
    }

    /// Says that a shared store has lost commits which this process has read, as after a restore.
    /// What the process has in memory is then wrong.
    pub fn report_rollback(&self, cause: String) {
        if let Some(replica) = &self.inner.replica {
            replica.membership.void.send_replace(Some(cause));
        }
    }

    /// Waits for [`report_rollback`](Self::report_rollback), and gives its cause.
    pub async fn rolled_back(&self) -> String {
        if let Some(replica) = &self.inner.replica
            && let Ok(cause) = (replica
                .membership
                .void
                .subscribe()
                .wait_for(Option::is_some))
            .await
        {
            return cause.clone().unwrap_or_default();
        }
        std::future::pending().await
    }
}

impl Membership {
    async fn wait_until_seen(self: &Arc<Self>, configuration: &str) -> Result<()> {
        let (membership, configuration) = (Arc::clone(self), configuration.to_owned());
        // On a blocking thread, since the heartbeat goes by the real clock and a test's may not.
        let wait = tokio::task::spawn_blocking(move || {
            let deadline = std::time::Instant::now() + PATIENCE;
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

/// Its file names its own inode, so that a copy of the folder is another replica.
impl Identity {
    fn read(store: &Path) -> Option<Self> {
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

    fn write(&self, store: &Path) -> Result<()> {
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

/// One that is known keeps its place, unless it `is_edited`: the owner has gone back to it.
fn record_configuration(tx: &Tx<'_>, digest: &str, is_edited: bool) -> Result<()> {
    tx.execute(
        "INSERT INTO configurations (digest, generation)
         SELECT ?1, COALESCE(MAX(generation), 0) + 1 FROM configurations
         ON CONFLICT (digest) DO UPDATE SET generation = excluded.generation WHERE ?2 = 1",
        params![digest, is_edited],
    )?;
    tx.announce_change()
}

pub(crate) fn random_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    let half = || RandomState::new().hash_one(std::time::SystemTime::now());
    format!("{:016x}{:016x}", half(), half())
}
