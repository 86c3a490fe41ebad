//! The pipeline that takes the events of all sources into the log.
//!
//! A provider cannot correct what it sends, and GitHub does not even retry. So if an authentic body
//! does not fit its declaration, only the invalid part is dropped, and the event is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rouse_auth::tokens::PinnedFilters;
use rouse_auth::{Authenticator, route_url};
use rouse_ids::short_hash;
use rouse_notices::Notice;
use rouse_server::{Event, Events, Receipt};
use rouse_store::Store;
use rouse_text::truncate;
use serde_json::{Map, Value, json};
use url::Url;

use super::event::{ProjectedEvent, RawEvent};
use super::source::Source;
use crate::counters;
use crate::diagnostics::{DiagnosticKey, Outcome, Recorder};
use crate::event_types::projection::{limit_depth, limit_size, project};
use crate::event_types::{Catalog, Entry};
use crate::formats::json;
use crate::limits::Limits;
use crate::requests::{BodyBuffers, Rejection};
use crate::rollout::Rollout;

/// The longest id that the log takes.
const ID_BYTES: usize = 255;

/// The sources and their event types. A reload replaces them together.
pub(crate) struct Snapshot {
    pub sources: BTreeMap<String, Source>,
    pub catalog: Catalog,
    pub pinned: PinnedFilters,
}

/// Prepares and stores the events of all sources, and records what it cannot store whole.
pub(crate) struct Pipeline {
    pub snapshot: ArcSwap<Snapshot>,
    pub store: Store,
    pub events: Events,
    pub auth: Arc<Authenticator>,
    pub diagnostics: Recorder,
    pub rollout: Rollout,
    pub buffers: Arc<BodyBuffers>,
    pub limits: Limits,
    pub public_url: Option<Url>,
    pub max_nesting: usize,
    pub max_event_bytes: usize,
}

/// An event that the log will take.
pub(crate) struct PreparedEvent {
    pub event: ProjectedEvent,
    pub trims: Vec<Trim>,
}

/// Something that was left out of an event, or changed.
pub(crate) struct Trim {
    cause: &'static str,
    field: String,
    message: String,
}

impl Trim {
    pub(crate) fn too_large(field: &str, message: String) -> Self {
        Self {
            cause: "too_large",
            field: field.to_owned(),
            message,
        }
    }
}

/// An event that is in the log.
pub(crate) struct StoredEvent {
    pub name: String,
    pub receipt: Receipt,
    /// The first thing that did not fit.
    pub warning: Option<String>,
}

impl Pipeline {
    pub(crate) fn public_url_of(&self, source: &str) -> Option<String> {
        let base = self.public_url.as_ref()?;
        Some(route_url(base, &format!("/ingest/{source}")))
    }

    /// Cuts an event down to its declaration, and to the limits of the log. The error is the reply
    /// for an event of no declared type.
    pub(crate) fn prepare(
        &self,
        catalog: &Catalog,
        source: &str,
        raw: RawEvent,
    ) -> Result<PreparedEvent, Value> {
        let Some((name, entry)) = catalog.type_for(source, &raw.name) else {
            return Err(self.undeclared(catalog, source, &raw.name));
        };
        let mut trims = Vec::new();
        let mut trim = |cause, field: &str, message: &str| {
            trims.push(Trim {
                cause,
                field: field.to_owned(),
                message: message.to_owned(),
            });
        };
        let mut data = match (&entry.payload, raw.body.value) {
            (Some(fields), body) if !raw.is_projected => {
                let (data, errors) = project(fields, &body, self.max_event_bytes);
                for error in errors {
                    let message = format!("stored without a value: {error}");
                    trim(error.cause, &error.field, &message);
                }
                data
            }
            (_, Value::Object(data)) => data,
            (_, value) => Map::from_iter([("value".to_owned(), value)]),
        };
        for (key, message) in &raw.missing {
            trim("missing", key, message);
        }
        if json::remove_reserved_keys(&mut data) || raw.body.mended {
            let message = "broken characters, or JSON that cannot be stored, were mended";
            trim("mended", "", message);
        }
        if limit_depth(&mut data, self.max_nesting) {
            trim("too_deep", "", "cut to fit limits.nesting");
        }
        // `previous` gets only the room that the rest leaves.
        let previous = entry.has_previous.then(|| data.remove_entry("previous"));
        let mut cut = limit_size(&mut data, self.max_event_bytes);
        if let Some(previous) = previous.flatten()
            && !self.changes_customer(name, entry, Some(&previous.1), data.get("item"))
        {
            let mut previous = Map::from_iter([previous]);
            let room = self.max_event_bytes.saturating_sub(json::size(&data));
            cut = cut.or(limit_size(&mut previous, room));
            data.extend(previous);
        }
        if let Some(field) = cut {
            let declared = entry.payload.as_ref().map_or("", |_| &field);
            trim("too_large", declared, "shortened to fit limits.event_size");
        }

        let event = ProjectedEvent {
            name: name.to_owned(),
            id: raw.id.filter(|id| !id.trim().is_empty()).map(storable),
            timestamp: raw.timestamp,
            data,
        };
        Ok(PreparedEvent { event, trims })
    }

    /// Whether an item has a new value for a pinned filter. What it was before is then another customer's.
    fn changes_customer(
        &self,
        event: &str,
        entry: &Entry,
        before: Option<&Value>,
        now: Option<&Value>,
    ) -> bool {
        entry.filters.iter().any(|filter| {
            let keys = filter.target().split('.').skip(1);
            let [before, now] =
                [before, now].map(|item| keys.clone().try_fold(item?, |it, key| it.get(key)));
            filter.target().starts_with("item.")
                && before != now
                && self.is_pinned(event, &filter.name)
        })
    }

    fn is_pinned(&self, event: &str, filter: &str) -> bool {
        self.snapshot.load().pinned.has(event, filter) || self.auth.tokens.is_pinned(event, filter)
    }

    /// Stores all of the events or none.
    pub(crate) async fn store(
        &self,
        source: &str,
        prepared: Vec<PreparedEvent>,
    ) -> Result<Vec<StoredEvent>, Rejection> {
        if prepared.is_empty() {
            return Ok(Vec::new());
        }
        let snapshot = self.snapshot.load_full();
        let hook = snapshot.sources.get(source).and_then(|kind| kind.webhook());
        let may_reuse_ids = hook.is_some_and(|hook| hook.may_reuse_ids());
        let apart = |prepared: PreparedEvent| {
            let (given, trims) = (prepared.event, prepared.trims);
            let mut event = Event::new(&given.name, given.data).source(source);
            if let Some(id) = given.id {
                event = match may_reuse_ids {
                    true => event.id(id),
                    false => event.unique_id(id),
                };
            }
            if let Some(timestamp) = given.timestamp {
                event = event.timestamp(timestamp);
            }
            (event, (given.name, trims))
        };
        let (events, details): (Vec<_>, Vec<_>) = prepared.into_iter().map(apart).unzip();
        // A prepared event is refused only if a reload took its type away meanwhile.
        let receipts = self.events.publisher().publish_all(None, events).await;
        let receipts = receipts.map_err(Rejection::unstored)?;
        let record = |((name, trims), receipt): ((String, Vec<Trim>), Receipt)| {
            self.count_accepted(source, &name, &receipt);
            if !receipt.duplicate {
                self.record_trims(source, &name, &trims);
            }
            StoredEvent {
                warning: trims.into_iter().next().map(|trim| trim.message),
                name,
                receipt,
            }
        };
        Ok(details.into_iter().zip(receipts).map(record).collect())
    }

    /// Counts an event that is in the log, and records if it lacks a field on which clients are pinned.
    pub(crate) fn count_accepted(&self, source: &str, event: &str, receipt: &Receipt) {
        counters::accepted(source, receipt);
        for filter in receipt.missing_filters() {
            if self.is_pinned(event, filter) {
                self.diagnostics.unassigned(source, event, filter);
            }
        }
    }

    pub(crate) fn record_trims(&self, source: &str, event: &str, trims: &[Trim]) {
        for (index, trim) in trims.iter().enumerate() {
            if trims[..index].iter().all(|other| other.cause != trim.cause) {
                counters::trimmed(source, trim.cause);
                tracing::warn!(event, "{}", trim.message);
            }
            let key = DiagnosticKey {
                event: event.to_owned(),
                field: trim.field.clone(),
                ..DiagnosticKey::new(Outcome::Trimmed, source, trim.cause)
            };
            self.diagnostics.record(key, &trim.message);
        }
    }

    fn undeclared(&self, catalog: &Catalog, source: &str, name: &str) -> Value {
        let reason = match name.rsplit_once('.') {
            Some((event, _)) if event != source && catalog.has_any_under(event) => "unknown_action",
            _ => "unknown_event",
        };
        let name = truncate(name, 200);
        let fix = match catalog.in_any_case(&name) {
            Some(declared) => format!("{declared:?} differs from it in letter case: rename that"),
            None => "to receive it, add it to [events]".to_owned(),
        };
        let message = format!("there is no event type {name:?}; {fix}");
        let key = DiagnosticKey::new(Outcome::Undeclared, source, reason);
        self.diagnostics.record(key, &message);
        self.ignore(source, reason, message)
    }

    pub(crate) fn unfit(&self, source: &str, field: Option<String>, message: String) -> Value {
        tracing::warn!(source, "an authentic delivery made no event: {message}");
        let key = DiagnosticKey {
            field: field.unwrap_or_default(),
            ..DiagnosticKey::new(Outcome::Dropped, source, "unfit")
        };
        self.diagnostics.record(key, &message);
        self.ignore(source, "unfit", message)
    }

    /// Counts an authentic delivery that makes no event, and gives the reply to it.
    pub(crate) fn ignore(&self, source: &str, reason: &'static str, message: String) -> Value {
        counters::ignored(source, reason);
        tracing::debug!(source, "a delivery made no event: {message}");
        json!({ "ignored": reason, "message": message })
    }
}

pub(crate) fn gap_notice(source: &str, why: &str) -> Notice {
    Notice::new(
        "source_gap",
        format!("The source {source} has missed events: {why}."),
    )
}

/// The id itself if the log accepts it, or else its hash, which detects duplicates just as well.
fn storable(id: String) -> String {
    match id.len() > ID_BYTES || id.contains(char::is_control) {
        true => short_hash(id.as_bytes()),
        false => id,
    }
}
