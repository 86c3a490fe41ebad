//! The MCP servers that Rouse calls, and the triggers that need each. [`Connections`] has the
//! operations that install and remove them.

use std::collections::BTreeSet;

use rouse_connect::{ConnectionSummary, Connections, KEY_VARIABLE, LOCAL};
use rouse_host::{Trigger, triggers::registry::Entry};
use rouse_store::Store;
use serde::Serialize;

use super::App;
use crate::{config::Config, error::Result};

/// A server, with the names of the triggers that need it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerUse {
    #[serde(flatten)]
    pub listed: ConnectionSummary,
    pub needed_by: Vec<String>,
}

/// Opens the connections, with the configured and the stored servers. It contacts none.
pub(super) async fn open(store: Store, config: &Config) -> anyhow::Result<Connections> {
    let key = config.storage.variable(KEY_VARIABLE);
    let context = rouse_connect::ConnectionsContext {
        store,
        base_dir: config.storage.base_dir.clone(),
        data_dir: config.storage.data_dir.clone(),
        settings: config.connections.clone(),
        key: key.and_then(|it| it.parse().ok()),
    };
    let connections = Connections::open(context).await?;
    let replaced = connections.pool().replace(&config.host.servers);
    replaced.map_err(|problem| config.locate(&problem))?;
    Ok(connections)
}

impl App {
    pub async fn servers(&self) -> Result<Vec<ServerUse>> {
        let (triggers, live) = (self.triggers_in_effect().await?, self.live());
        let servers = self.connections.list().await?.into_iter();
        let with_triggers = |listed: ConnectionSummary| ServerUse {
            needed_by: triggers_needing(&listed.name, &triggers, &live.host),
            listed,
        };
        Ok(servers.map(with_triggers).collect())
    }
}

/// The servers that give a trigger its events or its tools, or that take its results.
pub(super) fn servers_of<'a>(
    terms: &'a Trigger,
    host: &'a rouse_host::Config,
) -> BTreeSet<&'a str> {
    let of_tools = terms.all_tools().map(|pattern| pattern.server());
    let of_results =
        (terms.deliver.iter()).filter_map(|name| host.destinations.get(name)?.server());
    let all = of_tools.chain(of_results).chain([terms.server.as_str()]);
    all.filter(|name| *name != LOCAL).collect()
}

/// The names of those of `triggers` that cannot do their work without `server`.
pub(super) fn triggers_needing<'a>(
    server: &str,
    triggers: impl IntoIterator<Item = &'a Entry>,
    host: &rouse_host::Config,
) -> Vec<String> {
    let needs = |it: &&Entry| servers_of(&it.terms, host).contains(server);
    Vec::from_iter(triggers.into_iter().filter(needs).map(|it| it.name.clone()))
}
