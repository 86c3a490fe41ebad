//! An agent's request for a trigger.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::notes::{Definitions, notes};
use crate::{
    requests::ApprovalState,
    triggers::{Config, Trigger},
};

const CHANGED: &str =
    "its agent, a destination, a server or the version of Rouse has changed since it was asked for";

/// An agent's request for a trigger: a [`Proposal`] and its state.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequest {
    pub id: String,
    pub state: ApprovalState,
    /// Why it was denied or withdrawn, or failed.
    pub reason: Option<String>,
    /// Where the owner decided it, such as "in the console".
    pub decided_by: Option<String>,
    /// Why its trigger gets no events yet, although it was approved.
    pub not_started: Option<String>,
    pub asked_at: Timestamp,
    pub lapses_at: Timestamp,
    #[serde(flatten)]
    pub proposal: Proposal,
}

/// The trigger that an agent asks for, as the owner sees it. Its JSON is stored.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    /// The name that the trigger has, or will have.
    pub trigger: String,
    /// The name of the agent's token, or `rouse mcp`.
    pub asked_by: String,
    pub terms: Trigger,
    /// The trigger's current terms, if this is a change.
    pub replaces: Option<Trigger>,
    /// What the names in the terms stand for in the configuration, by key.
    pub notes: BTreeMap<String, String>,
    /// What the terms would have made of the past week's events. Only the owner may see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past_week: Option<String>,
    pub(crate) definitions: Option<Definitions>,
}

impl Proposal {
    /// `file` is where `config` was read from.
    pub fn new(
        trigger: String,
        asked_by: &str,
        mut terms: Trigger,
        config: &Config,
        file: Option<&Path>,
    ) -> Self {
        terms.instructions = rouse_connect::redact(&terms.instructions);
        Self {
            trigger,
            asked_by: asked_by.into(),
            notes: notes(&terms, config),
            definitions: file.and_then(|file| Definitions::read(file, &terms)),
            terms,
            replaces: None,
            past_week: None,
        }
    }

    /// Whether both ask for the same. More events may have come between the two.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let mut other = other.clone();
        other.past_week.clone_from(&self.past_week);
        *self == other
    }

    /// Fails if the terms are invalid in `config`, or their names refer to something else there.
    pub fn still_fits(&self, config: &Config) -> Result<(), String> {
        let checked = self.terms.check(&self.trigger, config);
        checked.map_err(|problem| problem.message().to_owned())?;
        if notes(&self.terms, config) != self.notes {
            return Err(CHANGED.into());
        }
        Ok(())
    }

    /// Fails if the file has been edited so that the terms no longer mean what they did.
    pub fn still_fits_file(&self) -> Result<(), String> {
        match &self.definitions {
            Some(definitions) if definitions.have_changed(&self.terms) => Err(CHANGED.into()),
            _ => Ok(()),
        }
    }
}

impl ApprovalRequest {
    /// Its state as a clause, such as "it was denied".
    pub fn describe_state(&self) -> String {
        self.state.describe(self.reason.as_deref())
    }
}
