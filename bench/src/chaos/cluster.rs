//! The processes under test: one `rouse up` on SQLite, or three and their PostgreSQL.

use std::{
    fs, io,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use rouse_store::Store;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use test_disk::Disk;
use tokio::{
    net::TcpSocket,
    process::Command,
    time::{Instant, sleep},
};

use super::{Options, StoreKind, checker::TRIGGERED, clients::token, history::TENANTS};
use crate::{
    client::TOKEN,
    event::NAME,
    server::{self, Server},
};

pub(super) const LEASE: Duration = Duration::from_secs(2);

/// The running processes and their storage. The fields must be dropped in this order.
pub(super) struct Cluster {
    replicas: Vec<Option<Server>>,
    database: Option<test_postgres::Server>,
    disk: Option<Disk>,
    /// Has each replica's configuration and log, and a link `disk` to what it stores.
    folder: TempDir,
    rouse: PathBuf,
    /// Where each replica listens. A replica that is down stays listed, as in a load balancer.
    addresses: Vec<SocketAddr>,
    reservations: Vec<TcpSocket>,
}

/// `store` is a top-level key, and `tables` are further tables.
fn configuration(store: &str, disk_reserve: &str, tables: &str) -> String {
    let tenants = String::from_iter((0..TENANTS).map(|tenant| {
        let (secret, pin) = (token(tenant), format!("{{ shop = 'shop-{tenant}' }}"));
        format!("tokens.t{tenant} = {{ secret = '{secret}', publish = '*', subscribe = '*', arguments = {pin} }}\n")
    }));
    let lease = LEASE.as_secs();
    format!(
        "{store}
        data_dir = 'disk/data'
        listen   = '${{LISTEN}}'
        console  = '127.0.0.1:0'
        egress   = {{ allow_loopback = true }}
        delivery = {{ retry = ['100ms', '300ms'], timeout = '1s', probe_interval = '500ms' }}
        tokens.owner = {{ secret = '{TOKEN}', subscribe = '*' }}
        {tenants}
        sources.app = {{ kind = 'publish' }}

        [limits]
        lease           = '{lease}s'
        disk_reserve    = '{disk_reserve}'
        publish_rate    = '1000000/m'
        concurrent_runs = 16
        ask_wait        = '1500ms'

        [events.'{NAME}']
        source      = 'app'
        description = 'An order was paid.'
        filters     = ['shop']

        [destinations.results]
        kind = 'file'
        path = 'disk/results.jsonl'

        [triggers.orders]
        event     = '{NAME}'
        arguments = {{ shop = 'shop-{TRIGGERED}' }}
        agent     = 'none'
        deliver   = 'results'
        max_runs  = '1000000/h'
        {tables}
        "
    )
}

impl Cluster {
    pub(super) async fn start(
        options: &Options,
        store: StoreKind,
        tables: &str,
        rng: &mut fastrand::Rng,
    ) -> anyhow::Result<Self> {
        let mut cluster = Self {
            replicas: Vec::new(),
            database: None,
            disk: (!options.no_disk_faults).then(Disk::mount).transpose()?,
            folder: TempDir::with_prefix("rouse-chaos-")?,
            rouse: server::binary(options.rouse.as_deref())?,
            addresses: Vec::new(),
            reservations: Vec::new(),
        };
        // PostgreSQL may run as another user.
        fs::set_permissions(&cluster.folder, fs::Permissions::from_mode(0o711))?;
        let volume = (cluster.disk.as_ref()).map_or(cluster.folder.path().into(), Disk::path);
        let (store, count) = match store {
            StoreKind::Sqlite => (String::new(), 1),
            StoreKind::Postgres => {
                let port = cluster.reserve_port()?.port();
                let database =
                    test_postgres::Server::start_reserved(port, &volume, "shared_buffers = 16MB")?;
                (
                    format!("store = '{}'", cluster.database.insert(database).url()),
                    3,
                )
            }
        };
        // With no reserve of free space, the store's own writes hit the full disk.
        let configuration = configuration(&store, if rng.bool() { "0B" } else { "8MiB" }, tables);
        for replica in 0..count {
            let (home, files) = (
                cluster.home(replica),
                volume.join(format!("files-{replica}")),
            );
            let address = cluster.reserve_port()?;
            fs::create_dir(&home).and_then(|()| fs::create_dir(&files))?;
            symlink(files, home.join("disk"))?;
            fs::write(home.join("rouse.toml"), &configuration)?;
            fs::write(home.join(".env"), format!("LISTEN={address}"))?;
            cluster.addresses.push(address);
            cluster.replicas.push(None);
        }
        // What was made so far is not Rouse's to sync.
        cluster.disk.iter().try_for_each(Disk::sync)?;
        cluster.restart_all().await?;
        Ok(cluster)
    }

    /// A port that stays this cluster's while its server is down, so that no request reaches another
    /// run. Linux lets a server bind a port that is bound but not listening, and other systems do not.
    fn reserve_port(&mut self) -> io::Result<SocketAddr> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = socket.local_addr()?;
        (self.reservations).extend(cfg!(target_os = "linux").then_some(socket));
        Ok(address)
    }

    fn home(&self, replica: usize) -> PathBuf {
        self.folder.path().join(format!("replica-{replica}"))
    }

    pub(super) fn size(&self) -> usize {
        self.replicas.len()
    }

    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.addresses.clone()
    }

    pub(super) fn disk(&self) -> anyhow::Result<&Disk> {
        self.disk.as_ref().context("no small disk")
    }

    /// Starts a replica. Retries as a service manager would, since the database may be recovering.
    pub(super) async fn restart(&mut self, replica: usize) -> anyhow::Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        let server = loop {
            match Server::rouse(&self.rouse, &self.home(replica)).await {
                Err(_) if Instant::now() < deadline => {
                    sleep(Duration::from_millis(200)).await;
                    // A power cut brings back the database's pid file, so it may have seemed to run.
                    self.resume_database()?;
                }
                started => break started?,
            }
        };
        self.replicas[replica] = Some(server);
        Ok(())
    }

    pub(super) async fn restart_all(&mut self) -> anyhow::Result<()> {
        for replica in 0..self.size() {
            self.restart(replica).await?;
        }
        Ok(())
    }

    pub(super) fn signal(&self, replica: usize, signal: Signal) -> anyhow::Result<()> {
        self.replicas[replica]
            .as_ref()
            .context("it is down")?
            .signal(signal)
    }

    pub(super) async fn end(&mut self, replica: usize, signal: Signal) -> anyhow::Result<()> {
        self.ensure_running()?;
        self.replicas[replica]
            .take()
            .context("it is down")?
            .end(signal)
            .await
    }

    pub(super) async fn kill_all(&mut self) -> anyhow::Result<()> {
        // No replica may outlive another.
        (0..self.size()).try_for_each(|replica| self.signal(replica, Signal::STOP))?;
        for replica in 0..self.size() {
            self.end(replica, Signal::KILL).await?;
        }
        Ok(())
    }

    pub(super) fn ensure_running(&mut self) -> anyhow::Result<()> {
        for (replica, server) in self.replicas.iter_mut().enumerate() {
            if server.as_mut().is_some_and(Server::has_ended) {
                bail!("replica {replica} ended by itself");
            }
        }
        Ok(())
    }

    pub(super) fn crash_database(&self) -> anyhow::Result<()> {
        Ok(self.database.iter().try_for_each(|it| it.crash())?)
    }

    pub(super) fn resume_database(&self) -> anyhow::Result<()> {
        Ok(self.database.iter().try_for_each(|it| it.resume())?)
    }

    /// Runs one of the owner's commands. What it prints, and any failure, goes to the first log.
    pub(super) async fn command(&self, args: &[&str]) -> io::Result<()> {
        let home = self.home(0);
        let log = fs::File::options()
            .append(true)
            .open(home.join("stderr.txt"))?;
        let mut command = Command::new(&self.rouse);
        command.args(args).current_dir(home);
        command.stdout(log.try_clone()?).stderr(log);
        command.status().await.map(drop)
    }

    pub(super) async fn store(&self) -> anyhow::Result<Store> {
        let (folder, file) = (self.folder.path(), self.home(0).join("disk/data/rouse.db"));
        Ok(match &self.database {
            Some(database) => Store::connect(&database.url().parse()?, folder, &file).await?,
            None => Store::open(file)?,
        })
    }

    /// The serial number of each result that the trigger has delivered, at any replica.
    pub(super) fn results(&self) -> Vec<usize> {
        let read = |replica| fs::read_to_string(self.home(replica).join("disk/results.jsonl"));
        let text = String::from_iter((0..self.size()).flat_map(read).map(|it| it + "\n"));
        let serial = |line| {
            let result: Value = serde_json::from_str(line).ok()?;
            result["eventId"].as_str()?.rsplit('-').next()?.parse().ok()
        };
        text.lines().filter_map(serial).collect()
    }

    /// Keeps the logs and, if it can be made, a backup of the store.
    pub(super) async fn keep_evidence(&mut self) -> &Path {
        self.folder.disable_cleanup(true);
        let _ = self.command(&["backup", "../store.db"]).await;
        self.folder.path()
    }
}
