//! Publishing from a command, straight into the store.

use rouse_auth::tokens::{PinnedFilters, TokenStore};
use rouse_server::{Events, Log, Publisher, Receipt, Settings};
use rouse_store::Store;
use serde_json::Value;

use crate::config::Config;
use crate::diagnostics::Recorder;
use crate::event_types::Catalog;
use crate::formats::json;
use crate::gateway::StartError;
use crate::requests::{Cause, Rejection};
use crate::sources::publish::submission::{self, Submission};

/// Publishes as the owner, who needs no token. A gateway on the same store delivers the events, at
/// once if it is running and otherwise when it starts.
pub struct OwnerPublisher {
    catalog: Catalog,
    publisher: Publisher,
    max_event_bytes: usize,
    store: Store,
    /// Those of the configuration.
    pinned: PinnedFilters,
}

/// The `data` of one event, and where in the input it was.
#[derive(Debug)]
pub struct InputRecord {
    pub data: Value,
    /// The line on which it starts, or on which its array does.
    pub line: usize,
    /// Its place in that array, from 1.
    pub item: Option<usize>,
}

impl OwnerPublisher {
    pub async fn open(
        config: &Config,
        store: Store,
        settings: Settings,
    ) -> Result<Self, StartError> {
        let (catalog, types) = config.catalog()?;
        let builder = Events::builder()
            .event_types(types)
            .log(Log::in_store(store.clone()));
        let max_event_bytes = settings.max_event_bytes;
        let publisher = builder.settings(settings).publisher().await?;
        Ok(Self {
            catalog,
            publisher,
            max_event_bytes,
            store,
            pinned: config.pinned_filters(),
        })
    }

    /// Fails unless events of this type can be published.
    pub fn check(&self, name: &str) -> Result<(), Rejection> {
        submission::entry(name, &self.catalog, None).map(drop)
    }

    /// Data that can be published as an event of this type, with a value for each field and filter.
    pub fn sample(&self, name: &str) -> Result<Value, Rejection> {
        let entry = submission::entry(name, &self.catalog, None)?;
        Ok(entry.sample_body())
    }

    /// Stores all of `records` or none.
    pub async fn publish(
        &self,
        name: &str,
        records: impl IntoIterator<Item = (Value, Option<String>)>,
    ) -> Result<Vec<Receipt>, Rejection> {
        let admit = |(index, (data, id))| {
            let submission = Submission {
                name: name.to_owned(),
                data: submission::Data::Parsed(data),
                id,
                timestamp: None,
            };
            submission
                .admit(&self.catalog, None, self.max_event_bytes)
                .map_err(|error| error.at(Some(index)))
        };
        let events = records.into_iter().enumerate().map(admit);
        let events = events.collect::<Result<_, _>>()?;
        let receipts = self.publisher.publish_all(None, events).await?;
        self.record_unassigned(name, &receipts).await;
        Ok(receipts)
    }

    /// The events are stored by now, so a failure here must not fail the call.
    async fn record_unassigned(&self, name: &str, receipts: &[Receipt]) {
        let missing = Vec::from_iter(receipts.iter().flat_map(Receipt::missing_filters));
        let Some(entry) = self.catalog.get(name).filter(|_| !missing.is_empty()) else {
            return;
        };
        let (mut stored, tokens) = (PinnedFilters::default(), TokenStore(self.store.clone()));
        for token in tokens.list().await.unwrap_or_default() {
            stored.add(&token.rights);
        }
        let diagnostics = Recorder::new(self.store.clone());
        for filter in missing {
            if self.pinned.has(name, filter) || stored.has(name, filter) {
                diagnostics.unassigned(&entry.source, name, filter);
            }
        }
        diagnostics.flush().await;
    }
}

impl InputRecord {
    /// Reads JSON Lines. A value may also span lines, and an array stands for its items.
    pub fn read_all(text: &str) -> Result<Vec<Self>, Rejection> {
        json::refuse_reserved_keys(text.as_bytes())?;
        // Files that were joined with `cat` each bring their own byte order mark.
        let text = text.replace("\n\u{feff}", "\n");
        let mut values = serde_json::Deserializer::from_str(&text).into_iter();
        let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
        loop {
            let start = text.len() - text[values.byte_offset()..].trim_ascii_start().len();
            line += text[counted..start].matches('\n').count();
            counted = start;
            let record = |data, item| Self { data, line, item };
            match values.next() {
                None => return Ok(records),
                Some(Ok(Value::Array(items))) => {
                    let numbered = items.into_iter().zip(1..);
                    records.extend(numbered.map(|(data, n)| record(data, Some(n))));
                }
                Some(Ok(data)) => records.push(record(data, None)),
                Some(Err(error)) => {
                    return Err(Cause::Invalid.because(format!(
                        "line {line}: {}. Each event is one JSON object: keys in double quotes, \
                         and no comments, NaN or trailing commas",
                        json::explain(&error)
                    )));
                }
            }
        }
    }
}
