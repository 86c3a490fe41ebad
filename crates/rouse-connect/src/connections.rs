//! The entry point, which joins the pool, the stored connections and the operations.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rouse_config::Secret;
use rouse_store::{Store, Tx};
use tokio::{
    sync::{Mutex, broadcast, watch},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    catalog::{self, Catalog, Entry, Values},
    install::{
        Action, ConnectEvent, ConnectionError, ConnectionSettings, InstallContext, KnownServers,
        OpenOperations, Operation, Requester, Result, distinct_names, invalid,
    },
    oauth::{self, SignIns},
    pool::{Pool, ToolSettings},
    registry::{self, Listing, Registry},
    secrets::Secrets,
    stored::{ConnectionSummary, Origin, access, listing, records},
};

/// How soon the store is read again after a failure.
const RETRY: Duration = Duration::from_secs(1);

/// What [`Connections`] needs from the process around it.
pub struct ConnectionsContext {
    pub store: Store,
    /// The configuration's folder, as an absolute path.
    pub base_dir: PathBuf,
    pub settings: ConnectionSettings,
    /// The value of [`KEY_VARIABLE`](crate::KEY_VARIABLE).
    pub key: Option<Secret>,
    pub data_dir: PathBuf,
}

/// Installs, lists and removes servers, and keeps a pool in sync with them. Clones share state.
#[derive(Clone)]
pub struct Connections {
    context: Arc<InstallContext>,
    operations: Arc<OpenOperations>,
    catalog_dir: PathBuf,
}

/// What became of a removed server's credentials. It displays as a sentence for the owner.
#[derive(Debug, Clone, PartialEq, Eq, strum::Display)]
pub enum Revocation {
    #[strum(to_string = "Any key that it had stays valid until you revoke it at its provider.")]
    NoSignIn,
    #[strum(to_string = "Its issuer has revoked its sign-in.")]
    Revoked,
    #[strum(
        to_string = "Its sign-in is deleted here, but not revoked ({0}); end it at its provider."
    )]
    NotRevoked(String),
}

impl Connections {
    /// Loads the stored connections into a new pool, without contacting any of them.
    pub async fn open(process: ConnectionsContext) -> rouse_store::Result<Self> {
        let (store, settings, base_dir) = (process.store, process.settings, process.base_dir);
        let secrets = settings.secrets(process.key, &base_dir, &process.data_dir);
        let sign_ins = SignIns::new(store.clone(), secrets.clone());
        let catalog_dir = settings.catalog.as_ref().map(|it| it.resolve(&base_dir));
        let catalog_dir = catalog_dir.unwrap_or_else(|| base_dir.join(catalog::FOLDER));
        let context = Arc::new(InstallContext {
            pool: Pool::with_sign_ins(base_dir, Some(sign_ins.clone())),
            store,
            secrets,
            sign_ins,
            settings,
            syncing: Mutex::default(),
            connect_events: broadcast::Sender::new(64),
            operations_changed: watch::Sender::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        context.sync().await?;
        Ok(Self {
            context,
            operations: Arc::default(),
            catalog_dir,
        })
    }

    /// Starts a task that applies other processes' changes to the pool.
    pub fn follow(&self) {
        let (context, mut changes) = (Arc::clone(&self.context), self.context.store.changes());
        let follow = async move {
            loop {
                while let Err(error) = context.sync().await {
                    tracing::warn!("cannot read the connections: {error}");
                    sleep(RETRY).await;
                }
                if changes.changed().await.is_err() {
                    return;
                }
            }
        };
        let follow = self.context.stop.clone().run_until_cancelled_owned(follow);
        self.context.tasks.spawn(follow);
    }

    /// Interrupts every operation and sign-in, and waits for their probes to end.
    pub async fn close(&self) {
        self.open_operations().iter().for_each(|it| it.interrupt());
        self.context.stop.cancel();
        self.context.tasks.close();
        self.context.tasks.wait().await;
    }

    pub fn pool(&self) -> &Pool {
        &self.context.pool
    }

    pub fn secrets(&self) -> &Secrets {
        &self.context.secrets
    }

    pub fn catalog_dir(&self) -> &Path {
        &self.catalog_dir
    }

    /// Receives an event whenever this process connects a server that an agent asked for.
    pub fn connect_events(&self) -> broadcast::Receiver<ConnectEvent> {
        self.context.connect_events.subscribe()
    }

    /// Opens an operation, which runs until it settles whether or not its handle is kept.
    ///
    /// One unknown name fails the whole request. An agent can have only one open operation.
    pub async fn begin(
        &self,
        requester: Requester,
        action: Action,
        names: &[String],
    ) -> Result<Operation> {
        let names = distinct_names(names, self.context.settings.max_targets.get())?;
        let catalog = Catalog::load(self.catalog_dir()).map_err(invalid)?;
        let known = KnownServers::load(&self.context, &requester).await?;
        let prepare = |name: &String| known.prepare(action, name, &catalog);
        let targets = names.iter().map(prepare).collect::<Result<_>>()?;
        self.operations
            .start(&self.context, requester, action, targets)
    }

    /// Opens an operation in which the owner installs a server that is in no catalog.
    pub async fn begin_custom(&self, entry: Entry, values: Values) -> Result<Operation> {
        values.check(&entry.variables).map_err(invalid)?;
        if let Some(name) = self.pool().configured_name(&entry.name) {
            return Err(ConnectionError::Configured(name));
        }
        let known = KnownServers::load(&self.context, &Requester::Owner).await?;
        let mut prepared = known.install(entry, Origin::Custom)?;
        prepared.values.merge(values);
        let (operations, owner) = (&self.operations, Requester::Owner);
        operations.start(&self.context, owner, Action::Install, vec![prepared])
    }

    pub fn registry(&self) -> Registry {
        Registry::new(self.context.settings.registry.clone())
    }

    /// Opens an operation in which the owner installs a server of the MCP Registry. `name` is what
    /// to call it here, and `via` picks one of the ways to reach it.
    pub async fn begin_listed(
        &self,
        listing: &Listing,
        name: Option<&str>,
        via: Option<registry::Way>,
    ) -> Result<Operation> {
        let chosen = name.map_or_else(|| listing.short_name(), str::to_lowercase);
        let entry = listing.to_entry(&chosen, via).map_err(invalid)?;
        // Anyone may publish under any short name, and triggers and grants go by that name.
        let wanted = chosen.clone();
        let stored = self.context.store.read(move |tx| records::get(tx, &wanted));
        let catalog = Catalog::load(self.catalog_dir()).map_err(invalid)?;
        let is_taken = match stored.await? {
            Some(stored) => !listing.is_source_of(&stored.entry),
            None => catalog.get(&chosen).is_some(),
        };
        if is_taken && name.is_none() {
            return Err(invalid(format!(
                "{chosen:?} is the name of another server; give this one a name with --as NAME"
            )));
        }
        self.begin_custom(entry, Values::default()).await
    }

    pub fn operation(&self, id: &str) -> Option<Operation> {
        self.operations.matching(|it| it.id() == id).pop()
    }

    pub fn open_operations(&self) -> Vec<Operation> {
        self.operations.matching(Operation::is_open)
    }

    /// Changes when an operation opens or settles.
    pub fn operations_changed(&self) -> watch::Receiver<()> {
        self.context.operations_changed.subscribe()
    }

    /// The configuration's servers and the stored ones, by name.
    pub async fn list(&self) -> Result<Vec<ConnectionSummary>> {
        let (configured, secrets) = (self.pool().configured(), self.secrets().clone());
        let list = move |tx: &Tx<'_>| listing::list(tx, &configured, &secrets);
        Ok(self.context.store.read(list).await?)
    }

    /// A stored connection's entry and values, including the secret ones.
    pub async fn saved(&self, name: &str) -> Result<Option<(Entry, Values)>> {
        let name = name.to_owned();
        let record = self.context.store.read(move |tx| records::get(tx, &name));
        let Some(record) = record.await? else {
            return Ok(None);
        };
        let values = record.values(self.secrets())?;
        Ok(Some((record.entry, values)))
    }

    /// Takes a server out of use, and keeps its values, its sign-in and its grants.
    pub async fn disable(&self, name: &str) -> Result<()> {
        self.change_stored(name, records::disable).await
    }

    /// Deletes a server with its values and grants, and asks its issuer to revoke its sign-in.
    pub async fn remove(&self, name: &str) -> Result<Revocation> {
        let configured = self.pool().configured();
        let secrets = self.secrets().clone();
        let removed = self.change_stored(name, move |tx, name| {
            let Some(record) = records::get(tx, name)? else {
                return Ok(None);
            };
            records::remove(tx, name)?;
            let mut sign_in = None;
            // If the configuration has this name too, the grants and the sign-in are its server's.
            if !configured.contains_key(name) {
                access::revoke(tx, None, Some(name))?;
                sign_in = oauth::take(tx, name)?;
            }
            let config = record.config(&secrets).ok();
            let remote = config.and_then(|it| it.oauth_server(name));
            Ok(Some((sign_in, remote)))
        });
        let (Some(sign_in), remote) = removed.await? else {
            return Ok(Revocation::NoSignIn);
        };
        Ok(match self.context.sign_ins.revoke(sign_in, remote).await {
            Ok(()) => Revocation::Revoked,
            Err(error) => Revocation::NotRevoked(error.to_string()),
        })
    }

    pub async fn set_tools(&self, name: &str, tools: ToolSettings) -> Result<()> {
        self.change_stored(name, |tx, name| records::set_tools(tx, name, tools))
            .await
    }

    pub async fn granted(&self, agent: &str) -> Result<BTreeSet<String>> {
        let agent = agent.to_owned();
        let granted = move |tx: &Tx<'_>| access::granted(tx, &agent);
        Ok(self.context.store.read(granted).await?)
    }

    pub async fn grant(&self, agent: &str, server: &str) -> Result<()> {
        let is_in_pool = self.pool().names().iter().any(|name| name == server);
        let fingerprint = self.pool().config(server).map(|it| it.fingerprint());
        let (agent, server) = (agent.to_owned(), server.to_owned());
        self.change(move |tx| {
            if !is_in_pool && records::get(tx, &server)?.is_none() {
                return Ok(Err(ConnectionError::Unknown(server)));
            }
            access::grant(tx, &agent, &server, &fingerprint.unwrap_or_default()).map(Ok)
        })
        .await
    }

    /// Revokes the agent's grant for `server`, or all of its grants.
    pub async fn revoke(&self, agent: &str, server: Option<&str>) -> Result<()> {
        let (agent, server) = (agent.to_owned(), server.map(str::to_owned));
        self.change(move |tx| access::revoke(tx, Some(&agent), server.as_deref()).map(Ok))
            .await
    }

    /// `work` returns `None` if it does not find the connection.
    async fn change_stored<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Tx<'_>, &str) -> rouse_store::Result<Option<T>> + Send + 'static,
    ) -> Result<T> {
        let name = name.trim().to_lowercase();
        let absent = match self.pool().configured().contains_key(&name) {
            true => ConnectionError::Configured(name.clone()),
            false => ConnectionError::Unknown(name.clone()),
        };
        self.change(move |tx| Ok(work(tx, &name)?.ok_or(absent)))
            .await
    }

    /// Writes to the store, and then brings the pool up to date.
    pub(crate) async fn change<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> rouse_store::Result<Result<T>> + Send + 'static,
    ) -> Result<T> {
        let done = self.context.store.write(work).await??;
        self.context.sync().await?;
        Ok(done)
    }
}
