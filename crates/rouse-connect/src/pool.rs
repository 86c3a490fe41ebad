//! The servers, by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use futures_util::future::join_all;
use parking_lot::RwLock;
use rmcp::model::{CallToolResult, Tool};
use rouse_client::{Connection, JsonObject};
use rouse_config::Problem;
use tokio_util::task::TaskTracker;

use crate::{Error, LOCAL, Redactor, ServerConfig, server::Server};

/// One connection to each server. Clones share them.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    base_dir: PathBuf,
    servers: RwLock<BTreeMap<String, Arc<Server>>>,
    /// Replaced servers, until their processes have ended.
    closing: TaskTracker,
}

impl Pool {
    /// An empty pool, whose servers on stdio will start in `base_dir`.
    pub fn new(base_dir: PathBuf) -> Self {
        Self(Arc::new(Inner {
            base_dir,
            servers: RwLock::default(),
            closing: TaskTracker::new(),
        }))
    }

    /// Adds the server called `local`.
    pub fn set_local(&self, connection: Connection) {
        self.set(LOCAL, connection);
    }

    /// Reaches a server through `connection`, until its configuration changes.
    pub fn set(&self, name: &str, connection: Connection) {
        let mut servers = self.0.servers.write();
        let config = servers.get(name).and_then(|old| old.config.clone());
        servers.insert(name.into(), Arc::new(Server::on(name, config, connection)));
    }

    /// Makes these the servers beside `local`, or on an error changes nothing. It starts none, and
    /// one that is configured as before keeps its connection.
    ///
    /// Gives the names of those that changed or went. Their subscriptions end, as closed.
    pub fn replace(
        &self,
        configs: &BTreeMap<String, ServerConfig>,
    ) -> Result<BTreeSet<String>, Problem> {
        let mut servers = self.0.servers.write();
        let mut fresh = Vec::new();
        for (name, config) in configs {
            if (servers.get(name)).is_none_or(|old| old.config.as_ref() != Some(config)) {
                let server = Server::new(name, config, &self.0.base_dir)?;
                fresh.push((name.clone(), Arc::new(server)));
            }
        }
        let mut closed = BTreeSet::new();
        let is_stale =
            |name: &String, old: &mut Arc<Server>| old.config.as_ref() != configs.get(name);
        for (name, old) in servers.extract_if(.., is_stale) {
            (self.0.closing).spawn(async move { old.connection.close().await });
            closed.insert(name);
        }
        servers.extend(fresh);
        Ok(closed)
    }

    pub fn names(&self) -> Vec<String> {
        self.0.servers.read().keys().cloned().collect()
    }

    /// The servers that may be asked for events. Whether one has any shows when it is asked.
    pub fn event_servers(&self) -> Vec<String> {
        let servers = self.0.servers.read();
        let allowed = servers.iter().filter(|(_, server)| server.allows_events());
        allowed.map(|(name, _)| name.clone()).collect()
    }

    /// The connection on which to list and subscribe to a server's events.
    pub fn events(&self, name: &str) -> Result<Connection, Error> {
        let server = self.server(name)?;
        match server.allows_events() {
            true => Ok(server.connection.clone()),
            false => Err(Error::EventsOff(name.into())),
        }
    }

    /// An error from the connection that [`events`](Self::events) gave, as the owner should read
    /// it: without the server's secrets, and with the setting behind any limit.
    pub fn explain(&self, name: &str, error: &rouse_client::Error) -> String {
        match self.server(name).map(|it| it.explain(error, "timeout")) {
            Ok(Error::Failed { message, .. }) => message,
            _ => error.to_string(),
        }
    }

    /// Asks a server for its tools.
    pub async fn tools(&self, server: &str) -> Result<Vec<Tool>, Error> {
        self.server(server)?.tools().await
    }

    pub async fn tool(&self, server: &str, name: &str) -> Result<Tool, Error> {
        let tools = self.tools(server).await?;
        let tool = tools.into_iter().find(|tool| tool.name == name);
        tool.ok_or_else(|| Error::UnknownTool {
            server: server.into(),
            tool: name.into(),
        })
    }

    /// Calls a tool once. After an error it may or may not have run. Dropping the future cancels it.
    pub async fn call(
        &self,
        server: &str,
        tool: &Tool,
        arguments: JsonObject,
    ) -> Result<CallToolResult, Error> {
        self.server(server)?.call(&tool.name, arguments).await
    }

    /// Knows the secrets of every server that is in the pool now.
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
        join_all(servers.iter().map(|server| server.connection.close())).await;
        self.0.closing.close();
        self.0.closing.wait().await;
    }

    fn server(&self, name: &str) -> Result<Arc<Server>, Error> {
        let server = self.0.servers.read().get(name).cloned();
        server.ok_or_else(|| Error::UnknownServer(name.into()))
    }
}
