//! The host's tables in `rouse.toml`: the triggers, and everything that their terms can name.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use rouse_agents::{AgentSettings, OwnersCommand, Protected};
use rouse_config::Problem;
use rouse_connect::{LOCAL, ServerConfig, StoredServers, Transport};
use serde::Deserialize;

use super::Trigger;
use crate::destinations::{Destination, LOG};
use crate::forge::Forge;

/// The value of `agent` with which an event goes straight to the destinations.
pub const NO_AGENT: &str = "none";

/// `[servers]`, `[agents]`, `[destinations]` and `[triggers]`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub servers: BTreeMap<String, ServerConfig>,
    /// The servers of `rouse connect`. A running host keeps this up to date.
    #[serde(skip)]
    pub stored: Arc<StoredServers>,
    /// The files that no run may read. The application, which knows them, fills this in.
    #[serde(skip)]
    pub protected: Protected,
    /// The sources that are GitHub or Gitea, by name. See [`Self::link_forges`].
    #[serde(skip)]
    pub forges: BTreeMap<String, Forge>,
    pub agents: BTreeMap<String, AgentSettings>,
    pub destinations: BTreeMap<String, Destination>,
    pub triggers: BTreeMap<String, Trigger>,
    /// The destination that hears of anything that needs the owner.
    pub notify: Option<String>,
    /// The agent of a subscription that names none.
    pub default_agent: Option<String>,
    /// Unless this is false, the owner may answer a request in the app that runs `rouse mcp`.
    pub elicitation: Option<bool>,
}

impl Config {
    /// The agent for terms that name none, or else the choices.
    pub fn choose_agent(&self) -> Result<&str, String> {
        let names = Vec::from_iter(self.agents.keys());
        match (&self.default_agent, names.as_slice()) {
            (Some(name), _) | (None, &[name]) => Ok(name),
            (None, []) => Err(format!(
                "the configuration has no agent; add one under [agents], or use {NO_AGENT:?} to \
                 deliver the event itself"
            )),
            (None, names) => {
                let names =
                    Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(" or ");
                Err(format!("there is no `default_agent`, so name one: {names}"))
            }
        }
    }

    /// What no run may touch, with every command of these tables that runs as the owner.
    pub fn protected(&self, base_dir: &Path) -> Protected {
        let mut protected = self.protected.clone();
        for (_, server) in self.servers.iter().chain(self.stored.usable()) {
            if let Transport::Stdio { command, cwd, env } = &server.transport {
                let cwd = cwd
                    .as_ref()
                    .map_or(base_dir.into(), |it| it.resolve(base_dir));
                protected
                    .commands
                    .push(OwnersCommand::new(command.clone(), cwd, env));
            }
        }
        let destinations = self.destinations.values().filter_map(Destination::command);
        let command =
            |words: &[String]| OwnersCommand::new(words.into(), base_dir.into(), &BTreeMap::new());
        protected.commands.extend(destinations.map(command));
        let files = self.destinations.values().filter_map(Destination::file);
        protected
            .reserved
            .extend(files.map(|it| it.resolve(base_dir)));
        let agents = self.agents.values();
        (protected.commands).extend(agents.flat_map(|agent| agent.owners_commands(base_dir)));
        protected
    }

    /// The configured server, else the stored one or why that cannot be used for now.
    pub(crate) fn server(&self, name: &str) -> Option<Result<&ServerConfig, &str>> {
        (self.servers.get(name).map(Ok)).or_else(|| self.stored.get(name))
    }

    pub(super) fn find_server(&self, name: &str) -> Result<(), String> {
        if self.server(name).is_some() {
            return Ok(());
        }
        let known = self.servers.iter().chain(self.stored.usable());
        let known = known.map(|(name, _)| (name.clone(), ())).collect();
        find("server", name, &known, Some(LOCAL))
            .map_err(|fault| format!("{fault}; `rouse connect install` adds one too"))
    }

    /// Like [`check`](Self::check), before the store is open: any server may be a stored one.
    pub fn check_without_store(&self) -> Result<(), Problem> {
        let of_triggers = self.triggers.values().flat_map(Trigger::servers);
        let of_destinations = self.destinations.values().filter_map(Destination::server);
        self.with(StoredServers::assuming(of_triggers.chain(of_destinations)).into())
            .check()
    }

    pub fn with(&self, stored: Arc<StoredServers>) -> Self {
        Self {
            stored,
            ..self.clone()
        }
    }

    /// Finds the first mistake that parsing does not catch.
    pub fn check(&self) -> Result<(), Problem> {
        for (name, server) in &self.servers {
            server.check(name)?;
        }
        for (name, agent) in &self.agents {
            if name == NO_AGENT {
                let message = "`agent = \"none\"` means no agent, so give this one another name";
                return Err(Problem::new(["agents", name], message));
            }
            agent.check(name)?;
        }
        if let Some(name) = &self.default_agent {
            find("agent", name, &self.agents, Some(NO_AGENT))
                .map_err(|message| Problem::new(["default_agent"], message))?;
        }
        for (name, destination) in &self.destinations {
            destination.check(name)?;
            let server = destination
                .server()
                .map_or(Ok(()), |it| self.find_server(it));
            server.map_err(|message| Problem::new(["destinations", name, "server"], message))?;
        }
        self.check_notify()
            .map_err(|message| Problem::new(["notify"], message))?;
        for (name, trigger) in &self.triggers {
            trigger.check(name, self)?;
        }
        Ok(())
    }

    fn check_notify(&self) -> Result<(), String> {
        let Some(name) = &self.notify else {
            return Ok(());
        };
        find("destination", name, &self.destinations, Some(LOG))?;
        let destination = self.destinations.get(name);
        if destination.is_some_and(|it| !it.settings().takes_notices()) {
            return Err(format!(
                "{name:?} takes only answers, and a notice is none; name another destination"
            ));
        }
        match destination.and_then(Destination::missing_chat) {
            Some(key) => Err(format!("notices need `destinations.{name}.{key}`")),
            None => Ok(()),
        }
    }
}

/// Looks for `wanted` among the declared names and the built-in one, or says what the choices are.
pub(super) fn find<T>(
    kind: &str,
    wanted: &str,
    declared: &BTreeMap<String, T>,
    built_in: Option<&str>,
) -> Result<(), String> {
    let names: BTreeSet<_> = declared.keys().map(|n| &**n).chain(built_in).collect();
    if names.contains(wanted) {
        return Ok(());
    }
    let fix = format!("there is no {kind} {wanted:?}; add [{kind}s.{wanted}]");
    if names.is_empty() {
        return Err(fix);
    }
    let names: Vec<_> = names.iter().map(|name| format!("{name:?}")).collect();
    Err(format!("{fix}, or use {}", names.join(" or ")))
}
