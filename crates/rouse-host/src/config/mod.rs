//! The host's tables in `rouse.toml`, and its limits.

pub(crate) mod agent;
mod batch;
mod destination;
mod dollars;
mod limits;
mod offer;
mod rate;
mod trigger;

use std::collections::BTreeMap;

pub use agent::Agent;
pub use batch::{Batch, Keep};
pub use destination::{Arguments, ChatId, Destination, Input, SecretUrl};
pub use dollars::Dollars;
pub use limits::Limits;
pub use rate::Rate;
use rouse_config::Problem;
pub(crate) use rouse_connect::LOCAL;
pub use rouse_connect::ServerConfig as Server;
use serde::Deserialize;
pub use trigger::{Mode, Trigger};

/// The destination that exists without being declared.
pub(crate) const LOG: &str = "log";

/// The agent that is none: an event goes straight to the destinations.
pub(crate) const NO_AGENT: &str = "none";

/// `[servers]`, `[agents]`, `[destinations]` and `[triggers]`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub servers: BTreeMap<String, Server>,
    pub agents: BTreeMap<String, Agent>,
    pub destinations: BTreeMap<String, Destination>,
    pub triggers: BTreeMap<String, Trigger>,
    /// The destination that hears of anything that needs the owner.
    pub notify: Option<String>,
}

impl Config {
    /// The agent for a new trigger that names none.
    pub fn choose_agent(&self) -> Result<&str, String> {
        match Vec::from_iter(self.agents.keys().map(String::as_str))[..] {
            [only] => Ok(only),
            [] => Err("there is no agent yet; add an [agents.NAME] table".into()),
            ref names => Err(format!("name one: {}", names.join(" or "))),
        }
    }

    /// Finds the first fault that the types alone cannot rule out.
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
        destination::check_all(self)?;
        for (name, trigger) in &self.triggers {
            trigger.check(name, self)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
