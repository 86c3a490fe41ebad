//! Holds one connection to each MCP server, whether it is configured or stored.

mod config;
mod error;
mod fingerprint;
mod probe;
mod server;
mod stored_servers;
mod tool;
mod tool_filter;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use rmcp::model::{CallToolResult, Tool};
use rouse_client::{Connection, JsonObject};
use rouse_config::Problem;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub(crate) use self::config::{is_server_name, is_set_by_client, web_address};
pub use self::{
    config::{LOCAL, ServerConfig, Transport},
    error::PoolError,
    stored_servers::StoredServers,
    tool::{is_read_only, text_of},
    tool_filter::{ToolPattern, ToolSettings},
};
use self::{error::Result, server::Server};
use crate::{oauth::SignIns, secrets::Redactor};

/// A set of connections, one to each server. Clones share them.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    base_dir: PathBuf,
    sign_ins: Option<SignIns>,
    /// Locked before `servers`.
    wanted: Mutex<Wanted>,
    servers: RwLock<BTreeMap<String, Arc<Server>>>,
    changes: watch::Sender<()>,
    /// Replaced servers, until their processes have ended.
    closing: TaskTracker,
}

/// The servers that the pool should hold. If both maps have a name, the configured one wins.
#[derive(Clone, Default, PartialEq)]
struct Wanted {
    configured: BTreeMap<String, ServerConfig>,
    stored: Arc<StoredServers>,
}

impl Pool {
    /// An empty pool, whose servers on stdio will start in `base_dir`. Unlike the pool of
    /// [`Connections`](crate::Connections), it has no sign-ins and no stored servers.
    pub fn new(base_dir: PathBuf) -> Self {
        Self::with_sign_ins(base_dir, None)
    }

    /// The configuration's folder.
    pub fn base_dir(&self) -> &std::path::Path {
        &self.0.base_dir
    }

    pub(crate) fn with_sign_ins(base_dir: PathBuf, sign_ins: Option<SignIns>) -> Self {
        Self(Arc::new(Inner {
            base_dir,
            sign_ins,
            wanted: Mutex::default(),
            servers: RwLock::default(),
            changes: watch::Sender::default(),
            closing: TaskTracker::new(),
        }))
    }

    pub fn set_local(&self, connection: Connection) {
        self.set(LOCAL, connection);
    }

    /// Reaches a server through `connection`, until its configuration changes.
    pub fn set(&self, name: &str, connection: Connection) {
        let mut servers = self.0.servers.write();
        let config = servers.get(name).and_then(|old| old.config.clone());
        servers.insert(name.into(), Arc::new(Server::on(name, config, connection)));
    }

    /// Replaces the configured servers, or on an error changes nothing. No server is started, and
    /// an unchanged one keeps its connection.
    ///
    /// Returns the names of the changed and removed servers. Their subscriptions end as closed.
    pub fn replace(
        &self,
        configs: &BTreeMap<String, ServerConfig>,
    ) -> Result<BTreeSet<String>, Problem> {
        self.change(|wanted| wanted.configured = configs.clone())
    }

    pub(crate) fn set_stored(&self, stored: StoredServers) {
        if let Err(problem) = self.change(|wanted| wanted.stored = Arc::new(stored)) {
            tracing::error!("the stored connections stay as they were: {problem}");
        }
    }

    fn change(&self, edit: impl FnOnce(&mut Wanted)) -> Result<BTreeSet<String>, Problem> {
        let mut wanted = self.0.wanted.lock();
        let mut edited = wanted.clone();
        edit(&mut edited);
        if edited == *wanted {
            return Ok(BTreeSet::new());
        }
        let configs = BTreeMap::from_iter(edited.stored.usable().chain(&edited.configured));

        let mut servers = self.0.servers.write();
        let is_kept = |name: &String, old: &Server| match (&old.config, configs.get(name)) {
            (Some(old), Some(config)) => old.connects_like(config),
            (old, config) => old.is_none() && config.is_none(),
        };
        let mut fresh = Vec::new();
        for (&name, &config) in &configs {
            let server = match servers.get(name).filter(|old| is_kept(name, old)) {
                Some(old) => old.with(config),
                None => {
                    let tokens = self.0.sign_ins.as_ref().zip(config.oauth_server(name));
                    let tokens = tokens.map(|(sign_ins, remote)| sign_ins.tokens(remote));
                    let server = name.clone();
                    let log = move |line| tracing::info!(%server, "its stderr says: {line}");
                    Server::new(name, config, &self.0.base_dir, tokens, log)?
                }
            };
            fresh.push((name.clone(), Arc::new(server)));
        }
        let mut closed = BTreeSet::new();
        for (name, old) in servers.extract_if(.., |name, old| !is_kept(name, old)) {
            (self.0.closing).spawn(async move { old.close().await });
            closed.insert(name);
        }
        servers.extend(fresh);
        *wanted = edited;
        self.0.changes.send_replace(());
        Ok(closed)
    }

    /// Changes when a server comes, goes or changes.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    /// The stored connections, including the unusable ones.
    pub fn stored(&self) -> Arc<StoredServers> {
        Arc::clone(&self.0.wanted.lock().stored)
    }

    /// Finds a configured server's name, ignoring case.
    pub(crate) fn configured_name(&self, name: &str) -> Option<String> {
        let mut names = self.configured().into_keys();
        names.find(|it| it.eq_ignore_ascii_case(name))
    }

    pub(crate) fn configured(&self) -> BTreeMap<String, ServerConfig> {
        self.0.wanted.lock().configured.clone()
    }

    /// The settings that a server is in use with. `local` has none.
    pub fn config(&self, name: &str) -> Option<ServerConfig> {
        self.server(name).ok()?.config.clone()
    }

    /// The [fingerprint](ServerConfig::fingerprint) of each server but `local`.
    pub fn fingerprints(&self) -> BTreeMap<String, String> {
        let servers = self.0.servers.read();
        let fingerprint = |(name, it): (&String, &Arc<Server>)| {
            Some((name.clone(), it.config.as_ref()?.fingerprint()))
        };
        servers.iter().filter_map(fingerprint).collect()
    }

    /// The servers whose tools the owner wants in the agents' own lists.
    pub fn direct_servers(&self) -> Vec<String> {
        self.names_where(|server| server.config.as_ref().is_some_and(|it| it.tools.direct))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.servers.read().keys().cloned().collect()
    }

    /// The servers that may be asked for events. They need not have any.
    pub fn event_servers(&self) -> Vec<String> {
        self.names_where(Server::allows_events)
    }

    fn names_where(&self, is_wanted: fn(&Server) -> bool) -> Vec<String> {
        let servers = self.0.servers.read();
        let wanted = servers.iter().filter(|(_, server)| is_wanted(server));
        wanted.map(|(name, _)| name.clone()).collect()
    }

    /// The connection on which to list and subscribe to a server's events.
    pub fn events(&self, name: &str) -> Result<Connection> {
        let server = self.server(name)?;
        match server.allows_events() {
            true => Ok(server.connection.clone()),
            false => Err(PoolError::EventsOff(name.into())),
        }
    }

    /// The connection on which to pass other clients' requests on to a server, with its settings.
    pub fn for_forwarding(&self, name: &str) -> Result<(Connection, ServerConfig)> {
        let server = self.server(name)?;
        let config = server.config.clone();
        let config = config.ok_or_else(|| PoolError::UnknownServer(name.into()))?;
        Ok((server.connection.clone(), config))
    }

    /// Formats an error from the connection of [`events`](Self::events) for the owner: without the
    /// server's secrets, and with the setting behind any limit.
    pub fn explain(&self, name: &str, error: &rouse_client::Error) -> String {
        let explain = |server: Arc<Server>| server.explain(error, "timeout").cause();
        self.server(name)
            .map_or_else(|_| error.to_string(), explain)
    }

    /// Asks a server for its tools, and leaves out those that the owner does not want.
    pub async fn tools(&self, server: &str) -> Result<Vec<Tool>> {
        let server = self.server(server)?;
        let mut tools = server.tools().await?;
        tools.retain(|tool| server.offers(&tool.name));
        Ok(tools)
    }

    pub async fn tool(&self, server: &str, name: &str) -> Result<Tool> {
        let tools = self.tools(server).await?;
        let tool = tools.into_iter().find(|tool| tool.name == name);
        tool.ok_or_else(|| PoolError::UnknownTool {
            server: server.into(),
            tool: name.into(),
        })
    }

    /// Calls a tool once. After an error it may or may not have run. Dropping the future cancels it.
    ///
    /// Secrets are redacted from the result.
    pub async fn call(
        &self,
        server: &str,
        tool: &Tool,
        arguments: JsonObject,
    ) -> Result<CallToolResult> {
        let reached = self.server(server)?;
        // The tool may have been excluded since it was listed.
        if !reached.offers(&tool.name) {
            return Err(PoolError::UnknownTool {
                server: server.into(),
                tool: tool.name.to_string(),
            });
        }
        reached.call(&tool.name, arguments).await
    }

    /// A redactor for errors. It also hides the servers' values that only might be secret.
    pub fn redactor(&self) -> Redactor {
        let mut all = Redactor::default();
        for server in self.0.servers.read().values() {
            all.include(&server.redactor);
        }
        all
    }

    /// Closes every connection for good, and waits for the servers' processes to end.
    pub async fn close(&self) {
        let servers = Vec::from_iter(self.0.servers.read().values().cloned());
        join_all(servers.iter().map(|server| server.close())).await;
        self.0.closing.close();
        self.0.closing.wait().await;
    }

    fn server(&self, name: &str) -> Result<Arc<Server>> {
        let server = self.0.servers.read().get(name).cloned();
        server.ok_or_else(|| match self.stored().get(name) {
            Some(Err(reason)) => PoolError::Unusable(reason.into()),
            _ => PoolError::UnknownServer(name.into()),
        })
    }
}
