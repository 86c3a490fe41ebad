//! Which servers, triggers and runs an agent may see. Every operation asks here.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use rouse_connect::LOCAL;
use rouse_host::{
    Trigger, approvals,
    triggers::{EventNames, registry},
};
use rouse_protocol::{JsonObject, key::canonical_json};
use serde::Deserialize;
use serde_json::json;

use super::AgentCaller;
use crate::error::{ErrorKind, Result};

/// What one caller may see, as of one request. It dereferences to that caller.
#[derive(Clone)]
pub struct AgentAccess {
    caller: AgentCaller,
    /// The hash of the owning token, for each trigger whose name is not derived from that hash.
    owners: BTreeMap<String, String>,
    set_by_owner: Vec<String>,
    /// `None` for `rouse mcp`, which sees every server.
    granted: Option<BTreeSet<String>>,
    servers: Vec<String>,
}

/// The terms that identify a subscription. Its other terms may change.
#[derive(Deserialize)]
pub struct Selection {
    pub(super) server: String,
    pub name: EventNames,
    #[serde(default)]
    pub(super) arguments: JsonObject,
}

impl Selection {
    pub(super) fn of(terms: &Trigger) -> Self {
        Self {
            server: terms.server.clone(),
            name: terms.event.clone(),
            arguments: terms.arguments.clone(),
        }
    }

    fn trigger_name(&self, caller_id: Option<&str>) -> String {
        let names = self.name.to_string();
        let words = names.split(|c: char| !c.is_ascii_alphanumeric());
        let mut slug = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        slug.truncate(60);
        let all = canonical_json(&json!([self.server, self.name, self.arguments]));
        let all = all + caller_id.unwrap_or_default();
        let name = format!("{slug}-{}", &rouse_ids::short_hash(&all)[..12]);
        name.trim_start_matches('-').into()
    }
}

impl AgentCaller {
    pub async fn access(&self) -> Result<AgentAccess> {
        let (store, connections) = (&self.app().store, &self.app().connections);
        let mut access = AgentAccess {
            granted: match self.is_relay() {
                true => None,
                false => Some(connections.granted(&self.name).await?),
            },
            caller: self.clone(),
            owners: store.read(approvals::trigger_owners).await?,
            set_by_owner: store.read(registry::set_by_owner).await?,
            servers: Vec::new(),
        };
        let all = connections.pool().names().into_iter();
        access.servers = all.filter(|name| access.is_granted(name)).collect();
        Ok(access)
    }
}

impl Deref for AgentAccess {
    type Target = AgentCaller;

    fn deref(&self) -> &AgentCaller {
        &self.caller
    }
}

impl AgentAccess {
    /// The caller's servers that are in use now, including `local`.
    pub fn servers(&self) -> &[String] {
        &self.servers
    }

    /// Whether the caller has been granted the server, in use or not.
    pub(super) fn is_granted(&self, server: &str) -> bool {
        server == LOCAL || (self.granted.as_ref()).is_none_or(|all| all.contains(server))
    }

    /// Callers that ask for the same events get different names, so none can reach another's trigger.
    pub(super) fn trigger_name(&self, selection: &Selection) -> String {
        let plain = selection.trigger_name(None);
        match self.owners.get(&plain) {
            Some(owner) if owner == self.id() => plain,
            None if self.is_relay() => plain,
            _ => selection.trigger_name(Some(self.id())),
        }
    }

    /// Whether this caller asked for the trigger, and the owner has not replaced it since.
    pub(super) fn owns(&self, trigger: &str, terms: &Trigger) -> bool {
        self.trigger_name(&Selection::of(terms)) == trigger
            && !self.set_by_owner.iter().any(|name| name == trigger)
    }

    /// A run's answer may repeat what any of its tools gave it, so their servers count too.
    pub(super) fn sees(&self, trigger: &str, terms: &Trigger) -> bool {
        self.is_relay()
            || (self.owns(trigger, terms) && terms.servers().all(|it| self.is_granted(it)))
    }

    /// Fails unless the caller may use `server`. Hidden and unknown servers get the same error.
    pub fn require(&self, argument: &str, server: &str) -> Result<()> {
        match self.servers.iter().any(|name| name == server) {
            true => Ok(()),
            false => Err(ErrorKind::NotFound.because(format!(
                "`{argument}`: there is no server {server:?} that you may use; use one of {}, or \
                 ask for it with manage_connections",
                json!(self.servers),
            ))),
        }
    }

    /// The servers whose tools the caller may call. Those of `local` need an approved trigger.
    pub fn callable(&self) -> impl Iterator<Item = &str> {
        (self.servers.iter().map(String::as_str)).filter(|name| *name != LOCAL)
    }
}
