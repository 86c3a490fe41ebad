use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::config::{Config, Trigger};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub id: String,
    pub state: RequestState,
    /// Why it was withdrawn, or failed.
    pub reason: Option<String>,
    pub asked_at: Timestamp,
    pub lapses_at: Timestamp,
    #[serde(flatten)]
    pub proposal: Proposal,
}

/// All that the owner is shown. As JSON, this is also its stored form.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    /// The name that the trigger has, or will have.
    pub trigger: String,
    /// The name of the agent's token, or `rouse mcp`.
    pub asked_by: String,
    pub terms: Trigger,
    /// The terms in force, if this is a change.
    pub replaces: Option<Trigger>,
    /// What the names in the terms stand for in the configuration, by key.
    pub notes: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RequestState {
    Pending,
    Approved,
    Denied,
    Lapsed,
    /// An agent took it back, or asked for other terms instead.
    Withdrawn,
    Failed,
}

impl Proposal {
    pub(crate) fn new(trigger: String, asked_by: &str, terms: Trigger, config: &Config) -> Self {
        Self {
            trigger,
            asked_by: asked_by.into(),
            notes: notes(&terms, config),
            terms,
            replaces: None,
        }
    }

    /// Fails if the configuration has changed so that the terms no longer mean what they did.
    pub fn still_fits(&self, config: &Config) -> Result<(), String> {
        let checked = self.terms.check(&self.trigger, config);
        checked.map_err(|problem| problem.message().to_owned())?;
        if notes(&self.terms, config) != self.notes {
            return Err("its agent or a destination has changed in the configuration".into());
        }
        Ok(())
    }
}

/// A name alone would not tell the owner that an agent has a shell, or that a destination acts.
fn notes(terms: &Trigger, config: &Config) -> BTreeMap<String, String> {
    let agent = config
        .agents
        .get(&terms.agent)
        .map(|agent| agent.describe());
    let deliver = terms.deliver.iter().filter_map(|name| {
        let kind = config.destinations.get(name)?.describe();
        (kind != *name).then(|| format!("{name}: {kind}"))
    });
    let deliver = Some(Vec::from_iter(deliver).join("; ")).filter(|all| !all.is_empty());
    let notes = [("agent", agent), ("deliver", deliver)].into_iter();
    notes
        .filter_map(|(key, note)| Some((key.into(), note?)))
        .collect()
}

impl RequestState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Denied => "denied",
            Self::Lapsed => "lapsed",
            Self::Withdrawn => "withdrawn",
            Self::Failed => "failed",
        }
    }
}

impl Request {
    /// Its state as a clause, such as "it was denied".
    pub fn standing(&self) -> String {
        let clause = match self.state {
            RequestState::Pending => "it waits for an answer",
            RequestState::Approved => "it was approved",
            RequestState::Denied => "it was denied",
            RequestState::Lapsed => "it lapsed without an answer",
            RequestState::Withdrawn => "it was withdrawn",
            RequestState::Failed => "its approval failed",
        };
        match &self.reason {
            Some(reason) => format!("{clause} ({reason})"),
            None => clause.into(),
        }
    }
}
