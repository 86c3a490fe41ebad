//! Agreements: the terms that the owner approved, which never change once they are stored.

use std::sync::Arc;

use rouse_connect::LOCAL;
use rouse_ids::short_hash;
use rouse_notices::Notice;
use rouse_protocol::key::canonical_json;
use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::{Entry, EventNames, Trigger};
use crate::{clock::Millis, db::HostStore};

/// A trigger as its owner approved it. Other terms make another agreement, with another id.
#[derive(Debug, PartialEq)]
pub(crate) struct Agreement {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) terms: Trigger,
    /// Identifies the sequence of events that the trigger's cursor points into. With several event
    /// types, only that of each of its [`subscriptions`](Self::subscriptions) is used.
    pub(super) history: String,
}

/// One revision of a trigger. Any change to its terms or state, by any process, makes a new one.
/// A task writes only while the revision that it serves is the current one.
#[derive(Clone, PartialEq)]
pub(crate) struct TriggerRevision {
    pub(crate) agreement: Arc<Agreement>,
    number: u64,
}

impl Agreement {
    pub(crate) fn new(name: &str, terms: &Trigger) -> Arc<Self> {
        let id = short_hash(canonical_json(&json!([name, terms])));
        Arc::new(Self::with_id(id, name, terms))
    }

    /// A notice about this trigger.
    pub(crate) fn notice(&self, reason: &str, text: impl Into<String>) -> Notice {
        Notice::new(reason, text).about(&self.name, self.terms.audience())
    }

    /// For each of its event types, the same agreement with only that type. Each has its own cursor.
    pub(super) fn subscriptions(&self) -> Vec<Arc<Self>> {
        let narrow = |name| {
            let mut terms = self.terms.clone();
            terms.event = EventNames::one(name);
            let mut one = Self::with_id(self.id.clone(), &self.name, &terms);
            if self.terms.event.is_several() && terms.is_local() {
                one.history = format!("{LOCAL} {name}");
            }
            Arc::new(one)
        };
        self.terms.event.iter().map(narrow).collect()
    }

    fn with_id(id: String, name: &str, terms: &Trigger) -> Self {
        // Rouse's own cursors are positions in one log, whatever the event and arguments. Another
        // server's are opaque, so each selection keeps its own, and undoing an edit loses nothing.
        let history = if terms.reads_log() {
            LOCAL.into()
        } else {
            let selection = json!([terms.server, terms.event, terms.arguments]);
            short_hash(canonical_json(&selection))
        };
        Self {
            id,
            name: name.into(),
            terms: terms.clone(),
            history,
        }
    }
}

impl TriggerRevision {
    pub(crate) fn of(entry: &Entry) -> Self {
        Self {
            agreement: Agreement::with_id(entry.agreement_id.clone(), &entry.name, &entry.terms)
                .into(),
            number: entry.revision,
        }
    }

    /// This revision, once for each of its event types.
    pub(crate) fn subscriptions(&self) -> Vec<Self> {
        let number = self.number;
        let all = self.agreement.subscriptions().into_iter();
        all.map(|agreement| Self { agreement, number }).collect()
    }

    pub(super) fn is_current(&self, tx: &Tx<'_>) -> Result<bool> {
        let sql = "SELECT 1 FROM host_triggers WHERE name = ?1 AND revision = ?2";
        let found = tx.query_opt(sql, params![self.agreement.name, self.number], |_| Ok(()));
        Ok(found?.is_some())
    }
}

impl HostStore {
    /// Does `work` only if the revision is still the current one.
    pub(crate) async fn write_under<T: Send + 'static>(
        &self,
        revision: &TriggerRevision,
        work: impl FnOnce(&Tx<'_>, Millis) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let revision = revision.clone();
        self.write(move |tx, now| revision.is_current(tx)?.then(|| work(tx, now)).transpose())
            .await
    }
}
