//! Checking a trigger's terms, and adding it.

use rouse_config::Problem;
use rouse_connect::LOCAL;
use rouse_host::{
    Trigger,
    approvals::changed_terms,
    confirm_start, trigger_edits,
    triggers::{
        own_source::own_event_types,
        registry::{self, Entry, Origin, State},
    },
};
use rouse_protocol::{EventDescriptor, JsonObject};
use serde::Serialize;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::{
    error::{Error, ErrorKind, Result},
    ops::{App, events::log_head},
};

/// The names that a trigger's terms may use.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Choices {
    servers: Vec<String>,
    agents: Vec<String>,
    default_agent: Option<String>,
    destinations: Vec<String>,
    default_destination: String,
    /// The types of a trigger's own schedule or watched URL, which `local` does not list.
    own_events: Vec<EventDescriptor>,
    /// The types on `local` whose latest events can be fetched from their source.
    fetchable: Vec<String>,
}

/// The result of adding or editing a trigger.
pub struct AddedTrigger {
    pub change: TermsChange,
    /// Why its server could not be asked about the event and its arguments.
    pub unchecked: Option<String>,
    /// Whether the trigger was paused or had ended. It stays so.
    pub is_off: bool,
    /// Why it is not yet sure to get the next event.
    pub not_started: Option<String>,
}

/// How a trigger's terms compare with those that it had.
pub enum TermsChange {
    New,
    Same,
    /// The text describes the terms that differ.
    Replaced(String),
}

impl App {
    pub fn trigger_choices(&self) -> Choices {
        let host = &self.live().host;
        let named = host.destinations.keys().filter(|name| *name != "log");
        // The default is local, so that a result leaves the machine only if the owner chooses that.
        let mut all = host.destinations.iter();
        let file = all.find(|(_, it)| it.kind() == "file");
        let mut servers = self.connections.pool().event_servers();
        servers.sort_by_key(|name| name != LOCAL);
        Choices {
            servers,
            agents: host.agents.keys().cloned().collect(),
            default_agent: host.choose_agent().ok().map(Into::into),
            destinations: named.cloned().chain(["log".into()]).collect(),
            default_destination: file.map_or("log", |(name, _)| name).into(),
            own_events: own_event_types(),
            fetchable: self.fetchable(),
        }
    }

    /// Reads the keys of `[triggers.NAME]`. Without `agent`, it takes the default one.
    pub(crate) fn read_terms(&self, mut keys: JsonObject) -> Result<Trigger> {
        // Whoever sends these keys may not be allowed to read a file here.
        if keys.contains_key("instructions_file") {
            let rule = "only a trigger in the configuration can name a file; give its text";
            return Err(Error::Terms(Problem::new(["instructions_file"], rule)));
        }
        if keys.get("session") == Some(&true.into()) {
            keys.entry("agent")
                .or_insert(rouse_host::triggers::NO_AGENT.into());
        }
        if !keys.contains_key("agent") {
            let agent = self.live().host.choose_agent().map(Value::from);
            let agent = agent.map_err(|fault| Error::Terms(Problem::new(["agent"], fault)))?;
            keys.insert("agent".into(), agent);
        }
        serde_path_to_error::deserialize(Value::from(keys)).map_err(|error| {
            let path = error.path().iter();
            let key = path.filter(|it| matches!(it, Segment::Map { .. }));
            let key = key.map(ToString::to_string);
            Error::Terms(Problem::new(key, error.inner().to_string()))
        })
    }

    /// Makes every check that can be made now. If the trigger's server is down, it gives the cause,
    /// and the event and its arguments are not checked.
    pub(crate) async fn check_terms(&self, name: &str, terms: &Trigger) -> Result<Option<String>> {
        terms.check(name, &self.host_config()).map_err(wrong_term)?;
        (self.live().check_events(name, terms, &self.config)).map_err(wrong_term)?;
        if terms.is_chained()
            && let Some(problem) = unknown_followed(name, terms, &self.triggers_in_effect().await?)
        {
            return Err(Error::Terms(Problem::new(["arguments"], problem)));
        }
        if terms.is_local() {
            return Ok(None);
        }
        let offered = match self.event_types(&terms.server).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                return Ok(Some(error.to_string()));
            }
            offered => offered?,
        };
        let checked = terms.check_offer(name, &offered, self.config.public_url.is_some());
        checked.map(|()| None).map_err(wrong_term)
    }

    /// Adds a trigger that gets every event from now on. The same terms again change nothing, and
    /// other terms under a name that is taken need `replace`.
    pub async fn add_trigger(
        &self,
        name: &str,
        keys: JsonObject,
        replace: bool,
    ) -> Result<AddedTrigger> {
        if self.live().host.triggers.contains_key(name) {
            return Err(ErrorKind::Conflict.because(format!(
                "there is already a trigger named {name:?} in the configuration: edit it there, or \
                 use another name"
            )));
        }
        let terms = self.read_terms(keys)?;
        // A server that is down is no reason to refuse: the trigger waits, as it would later.
        let unchecked = self.check_terms(name, &terms).await?;
        let (new, start) = (terms.clone(), Some(log_head(&self.store).await?));
        let put = self.change(name, move |tx, name| {
            let old = registry::get(tx, name)?.map(|old| old.terms);
            match &old {
                Some(kept) if *kept == new || !replace => Ok(Ok(old)),
                _ => Ok(trigger_edits::put(tx, name, &new, Origin::Command, start)?.map(|_| old)),
            }
        });
        let (state, old) = put.await?;
        let change = match old {
            None => TermsChange::New,
            Some(old) if old == terms => TermsChange::Same,
            Some(old) if replace => TermsChange::Replaced(changed_terms(&old, &terms)),
            Some(old) => {
                let (name, changes) = (name.into(), changed_terms(&old, &terms));
                return Err(Error::TriggerExists { name, changes });
            }
        };
        self.confirm_trigger(name, state, change, unchecked).await
    }

    /// Waits until a trigger that has just got its terms is sure to get the next event.
    pub(super) async fn confirm_trigger(
        &self,
        name: &str,
        state: Option<State>,
        change: TermsChange,
        unchecked: Option<String>,
    ) -> Result<AddedTrigger> {
        let is_off = state.is_some_and(|state| state != State::On);
        let started = match is_off {
            true => Err("it is off until it is resumed".into()),
            false => confirm_start(&self.store, name, Some(self.connections.pool())).await?,
        };
        Ok(AddedTrigger {
            change,
            unchecked,
            is_off,
            not_started: started.err(),
        })
    }
}

/// Says so if a chain follows a trigger that is not among `all`.
pub(crate) fn unknown_followed(name: &str, terms: &Trigger, all: &[Entry]) -> Option<String> {
    let is_known = |other: &&str| *other == name || all.iter().any(|it| it.name == *other);
    let unknown = terms.follows().into_iter().find(|it| !is_known(it))?;
    Some(format!(
        "there is no trigger {unknown:?} to follow; see `rouse trigger list`"
    ))
}

/// Drops `triggers.NAME` from the problem's key, since these terms are in no file.
fn wrong_term(problem: Problem) -> Error {
    let key = problem.key().iter().skip(2);
    Error::Terms(Problem::new(key, problem.message()))
}
