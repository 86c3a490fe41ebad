//! Checking events and adding them to the log.

mod appender;
pub(crate) mod space;

use std::fmt;
use std::sync::Arc;

use rouse_protocol::JsonObject;
use serde_json::{Value, json};

pub(crate) use self::appender::Appender;
use crate::clock::{Clock, WallTime};
use crate::event_types::{FilterKeys, SharedCatalog};
use crate::matching::{self, quoted};
use crate::plain_json::PlainData;
use crate::record::{Entry, fingerprint};
use crate::{Principal, Settings, StorageError, counters};

const MAX_ID_BYTES: usize = 255;

/// What is wrong with one event, and the message for it.
type InvalidEvent = (Refusal, String);

/// An event to publish.
#[derive(Clone, Debug)]
pub struct Event {
    name: String,
    data: Data,
    id: Option<String>,
    id_may_be_reused: bool,
    timestamp: Option<jiff::Timestamp>,
    source: String,
}

#[derive(Clone, Debug)]
enum Data {
    Values(JsonObject),
    Plain(PlainData),
}

impl Event {
    /// An event of the type `name`, with a random id, that happens now.
    pub fn new(name: impl Into<String>, data: JsonObject) -> Self {
        Self::with(name.into(), Data::Values(data))
    }

    /// Like [`new`](Self::new), with data that is never parsed.
    #[cfg(feature = "internal")]
    pub fn plain(name: String, data: PlainData) -> Self {
        Self::with(name, Data::Plain(data))
    }

    fn with(name: String, data: Data) -> Self {
        Self {
            name,
            data,
            id: None,
            id_may_be_reused: false,
            timestamp: None,
            source: String::new(),
        }
    }

    /// Sets the event's id, usually the upstream's. Publishing it again within retention stores
    /// nothing. The same id with other data is a new event, whose [`Receipt`] has its new id.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        (self.id, self.id_may_be_reused) = (Some(id.into()), true);
        self
    }

    /// Like [`id`](Self::id), for an id that no other event can have, such as a delivery's. An
    /// event with the same id is a duplicate, whatever its data.
    #[must_use]
    pub fn unique_id(mut self, id: impl Into<String>) -> Self {
        (self.id, self.id_may_be_reused) = (Some(id.into()), false);
        self
    }

    /// Sets when the event happened.
    #[must_use]
    pub fn timestamp(mut self, timestamp: jiff::Timestamp) -> Self {
        self.timestamp = Some(timestamp);
        self
    }

    /// Names the source that chose the id. The same id from another source is another event.
    #[must_use]
    pub fn source(mut self, source: impl Into<String>) -> Self {
        self.source = source.into();
        self
    }
}

/// Confirmation that an event is in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The `eventId` that subscribers see.
    pub event_id: String,
    /// The event was already in the log, so nothing was stored.
    pub duplicate: bool,
    pub(crate) missing_filters: Vec<String>,
}

#[cfg(feature = "internal")]
impl Receipt {
    /// The filters of its type for which a new event has no value.
    pub fn missing_filters(&self) -> &[String] {
        &self.missing_filters
    }
}

/// Why nothing was published.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PublishError {
    /// An event is not acceptable. Sending it again will not help.
    #[error("{message}")]
    #[non_exhaustive]
    Refused {
        /// Which event, counted from 0.
        index: usize,
        /// The kind of problem.
        reason: Refusal,
        /// The cause and the fix.
        message: String,
    },
    /// The log is nearly full, and the publisher has used up its share. Try again later, with the
    /// same ids. See [`Settings::max_log_bytes`].
    #[error("{message}")]
    #[non_exhaustive]
    Full {
        /// The cause and the fix.
        message: String,
    },
    /// The log cannot be written. Try again later, with the same ids.
    #[error(transparent)]
    Unavailable(#[from] StorageError),
}

/// What is wrong with an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// Its type is not declared.
    UnknownType,
    /// The publisher's rights or pins do not cover it.
    Forbidden,
    /// Its data is over the size limit.
    TooLarge,
    /// Its id or data is malformed.
    Invalid,
}

/// Adds events to the log. Clones share it.
#[derive(Clone)]
pub struct Publisher {
    pub(crate) catalog: SharedCatalog,
    pub(crate) settings: Arc<Settings>,
    pub(crate) clock: Clock,
    pub(crate) appender: Appender,
}

impl Publisher {
    /// Publishes one of your own events. With a log on disk, it is there when this returns.
    pub async fn publish(&self, event: Event) -> Result<Receipt, PublishError> {
        Ok(self.publish_all(None, vec![event]).await?.remove(0))
    }

    /// Publishes all of `events` or none, within the rights and pins of `publisher` if there is one.
    pub async fn publish_all(
        &self,
        publisher: Option<&Principal>,
        events: Vec<Event>,
    ) -> Result<Vec<Receipt>, PublishError> {
        let sender = events.first().map_or(0, |it| sender(publisher, &it.source));
        let mut entries = Vec::with_capacity(events.len());
        for (index, event) in events.into_iter().enumerate() {
            let refused = |(reason, message)| PublishError::Refused {
                index,
                reason,
                message,
            };
            entries.push(self.prepare(publisher, sender, event).map_err(refused)?);
        }
        let receipts = self.appender.append(entries).await?;
        let repeats = receipts.iter().filter(|it| it.duplicate).count();
        counters::stored(receipts.len() - repeats, repeats);
        Ok(receipts)
    }

    /// Reports that events of these types may have been missed, as when their upstream was down.
    /// Every subscription to one of the types gets a gap at this position, whatever its arguments.
    pub async fn report_gap(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), StorageError> {
        let now = self.clock.now();
        let mark = |name: &str| Entry::gap(name.into(), now);
        let marks = names.into_iter().map(|name| mark(name.as_ref())).collect();
        self.appender.append_marks(marks).await
    }

    fn prepare(
        &self,
        publisher: Option<&Principal>,
        sender: i64,
        mut event: Event,
    ) -> Result<Entry, InvalidEvent> {
        if publisher.is_some_and(|publisher| !publisher.may_publish(&event.name)) {
            let message = format!(
                "this caller has no right to publish {}",
                quoted(&event.name)
            );
            return Err((Refusal::Forbidden, message));
        }
        let catalog = self.catalog.load();
        let event_type = catalog.get(event.name.as_str()).ok_or_else(|| {
            let message = format!("there is no event type {}; declare it", quoted(&event.name));
            (Refusal::UnknownType, message)
        })?;
        let (data, keys) = match &mut event.data {
            Data::Values(data) => (self.serialize(data)?, FilterKeys::of(event_type, data)),
            Data::Plain(PlainData { text, depth }) => {
                self.check_nesting(*depth > self.settings.max_nesting.max(1))?;
                self.check_size(text)?;
                let keys = FilterKeys::of_text(event_type, text);
                (std::mem::take(text), keys)
            }
        };
        if let Some(publisher) = publisher {
            matching::check_publish(event_type, publisher, &keys)
                .map_err(|message| (Refusal::Forbidden, message))?;
        }

        let now = self.clock.now();
        let pins = publisher.map(|publisher| &publisher.0.pins);
        let (event_id, dedupe_key) = identify(&event, now, pins.filter(|pins| !pins.is_empty()))?;
        let timestamp = match event.timestamp {
            Some(timestamp) => timestamp.to_string(),
            None => now.iso_8601(),
        };
        Ok(Entry {
            name: Arc::clone(&event_type.name),
            event_id,
            dedupe_key,
            id_may_be_reused: event.id_may_be_reused,
            sender,
            timestamp,
            data,
            keys: keys.into(),
            is_intact: true,
        })
    }

    fn check_nesting(&self, is_too_deep: bool) -> Result<(), InvalidEvent> {
        if is_too_deep {
            let max_nesting = self.settings.max_nesting;
            let message = format!(
                "`data` nests more than {max_nesting} levels deep (limits.nesting); flatten it"
            );
            return Err((Refusal::Invalid, message));
        }
        Ok(())
    }

    fn check_size(&self, text: &str) -> Result<(), InvalidEvent> {
        let max_bytes = self.settings.max_event_bytes;
        if text.len() > max_bytes {
            let message = format!(
                "`data` is {} bytes, over the limit of {max_bytes} (limits.event_size); \
                 send ids and a summary instead",
                text.len()
            );
            return Err((Refusal::TooLarge, message));
        }
        Ok(())
    }

    fn serialize(&self, data: &JsonObject) -> Result<String, InvalidEvent> {
        let levels = self.settings.max_nesting.saturating_sub(1);
        self.check_nesting(data.values().any(|value| nests_beyond(value, levels)))?;
        let text = serde_json::to_string(data).map_err(|e| (Refusal::Invalid, e.to_string()))?;
        self.check_size(&text)?;
        // serde_json reads such an object as something else, so it could not be delivered intact.
        if text.contains(r#""$serde_json::private::"#) && data.iter().any(has_reserved_key) {
            let message = "`data` has a key that starts with `$serde_json::`; rename it";
            return Err((Refusal::Invalid, message.to_owned()));
        }
        Ok(text)
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Publisher").finish_non_exhaustive()
    }
}

/// The id that subscribers see, and the de-duplication key.
fn identify(
    event: &Event,
    now: WallTime,
    pins: Option<&JsonObject>,
) -> Result<(String, Option<[u8; 16]>), InvalidEvent> {
    let Some(id) = &event.id else {
        // The time comes first, so that the index of ids grows at its end.
        let random = rouse_ids::random_hex::<10>();
        return Ok((format!("evt_{:012x}{random}", now.0), None));
    };
    if id.trim().is_empty() || id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        let message = format!(
            "an event's id is 1 to {MAX_ID_BYTES} bytes of text with no control characters"
        );
        return Err((Refusal::Invalid, message));
    }
    let dedupe_key = fingerprint(&json!([event.source, event.name, pins, id]));
    // Two tenants may pick the same id, which a subscriber to both would drop as a duplicate.
    let event_id = match pins {
        Some(pins) => format!("{}-{id}", hex::encode(&fingerprint(&json!(pins))[..8])),
        None => id.clone(),
    };
    Ok((event_id, Some(dedupe_key)))
}

/// The sender whose share of the log an event uses. Tokens with the same pins are one sender.
fn sender(publisher: Option<&Principal>, source: &str) -> i64 {
    let hash = fingerprint(&match publisher {
        Some(token) if token.0.pins.is_empty() => json!([token.id()]),
        Some(token) => json!(token.0.pins),
        None => json!(source),
    });
    i64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

fn nests_beyond(value: &Value, levels: usize) -> bool {
    let deeper = |inner| nests_beyond(inner, levels - 1);
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(deeper),
        Value::Object(members) => levels == 0 || members.values().any(deeper),
        _ => false,
    }
}

fn has_reserved_key((key, value): (&String, &Value)) -> bool {
    fn within(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(within),
            Value::Object(members) => members.iter().any(has_reserved_key),
            _ => false,
        }
    }
    key.starts_with("$serde_json::private::") || within(value)
}
