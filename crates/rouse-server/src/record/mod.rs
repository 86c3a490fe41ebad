//! An event as the log stores it, and its position there.

mod position;
pub(crate) mod random;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest;
use bytes::Bytes;
use rouse_protocol::key::canonical_json;
use rouse_protocol::{Cursor, JsonObject, Occurrence};
use serde_json::{Value, json};

pub(crate) use self::position::Position;
use crate::clock::WallTime;
use crate::event_types::FilterKeys;
use crate::{EventType, StorageError};

/// A validated event, as it is stored. An entry with an empty id is a gap marker. One with
/// an empty name too was erased, and so matches no subscription.
#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub(crate) name: Arc<str>,
    pub(crate) event_id: String,
    /// Present if the publisher chose the id. Entries with the same key must have the same id, by
    /// which a store looks the key up. It is not read back.
    pub(crate) dedupe_key: Option<[u8; 16]>,
    /// Whether other data under the same key is another event.
    pub(crate) id_may_be_reused: bool,
    /// The sender whose share of the log it uses. It is not read back.
    pub(crate) sender: i64,
    pub(crate) timestamp: String,
    /// A JSON object.
    pub(crate) data: String,
    pub(crate) keys: OnceLock<FilterKeys>,
    /// False if the store may have been damaged or edited, so that `data` has to be parsed.
    pub(crate) is_intact: bool,
}

/// An event in the log.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) position: Position,
    pub(crate) event: Entry,
}

impl Entry {
    /// A gap marker: events of this type never reached the log here.
    pub(crate) fn gap(name: Arc<str>, now: WallTime) -> Self {
        Self {
            name,
            timestamp: now.iso_8601(),
            data: "{}".to_owned(),
            is_intact: true,
            ..Entry::default()
        }
    }

    /// Whether this duplicates the event with the same key, whose data is `stored`. If not, this
    /// entry gets a new id and key, derived from its data, since subscribers also drop a known id.
    /// The caller must then look up the new key.
    pub(crate) fn repeats_or_rename(&mut self, stored: &str) -> bool {
        if !self.id_may_be_reused || self.data == stored {
            return true;
        }
        // A retry may have its keys in another order.
        let spell = |text: &str| serde_json::from_str(text).map(|it| canonical_json(&it));
        let own = spell(&self.data).unwrap_or_else(|_| self.data.clone());
        if spell(stored).is_ok_and(|stored| stored == own) {
            return true;
        }
        let key = fingerprint(&json!([self.dedupe_key, own]));
        self.event_id = format!("{}-{}", hex::encode(&key[..8]), self.event_id);
        (self.dedupe_key, self.id_may_be_reused) = (Some(key), false);
        false
    }

    /// The approximate size in bytes, including its row and indexes.
    pub(crate) fn size(&self) -> usize {
        const OVERHEAD: usize = 128;
        OVERHEAD + 2 * (self.name.len() + self.event_id.len()) + self.data.len()
    }
}

/// A hash that stays the same in every version, since it is stored.
pub(crate) fn fingerprint(value: &Value) -> [u8; 16] {
    let hash = digest::digest(&digest::SHA256, canonical_json(value).as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}

impl Record {
    pub(crate) fn is_gap(&self) -> bool {
        self.event.event_id.is_empty()
    }

    pub(crate) fn is_erased(&self) -> bool {
        self.event.name.is_empty()
    }

    pub(crate) fn keys(&self, event_type: &Arc<EventType>) -> Cow<'_, FilterKeys> {
        let compute = || FilterKeys::of_text(event_type, &self.event.data);
        match self.event.keys.get_or_init(compute) {
            kept if kept.are_for(event_type) => Cow::Borrowed(kept),
            _ => Cow::Owned(compute()),
        }
    }

    /// Whether its data can go into a message as it is.
    pub(crate) fn is_intact(&self) -> bool {
        self.event.is_intact
    }

    fn data(&self) -> Result<JsonObject, StorageError> {
        serde_json::from_str(&self.event.data).map_err(|cause| {
            StorageError::new(format!("event {} is damaged: {cause}", self.position.seq))
        })
    }

    pub(crate) fn occurrence(&self) -> Result<Occurrence, StorageError> {
        let event = &self.event;
        let data = self.data()?;
        Ok(Occurrence::new(
            &event.event_id,
            &*event.name,
            &event.timestamp,
            data,
        ))
    }

    /// Writes the members of the occurrence as JSON, without parsing its data.
    pub(crate) fn write_members(&self, json: &mut Vec<u8>, cursor: Option<&Cursor>) {
        let event = &self.event;
        json.extend_from_slice(br#""eventId":"#);
        serde_json::to_writer(&mut *json, &event.event_id).expect("text is always JSON");
        // Names, timestamps and cursors hold nothing that JSON escapes.
        let (name, timestamp, data) = (&*event.name, &event.timestamp, &event.data);
        for part in [
            r#","name":""#,
            name,
            r#"","timestamp":""#,
            timestamp,
            r#"","data":"#,
            data,
        ] {
            json.extend_from_slice(part.as_bytes());
        }
        if let Some(cursor) = cursor {
            for part in [r#","cursor":""#, cursor.as_str(), "\""] {
                json.extend_from_slice(part.as_bytes());
            }
        }
    }

    pub(crate) fn webhook_body(&self, watermark: &Cursor) -> Bytes {
        let mut body = Vec::with_capacity(self.event.size());
        body.push(b'{');
        self.write_members(&mut body, Some(watermark));
        body.push(b'}');
        body.into()
    }

    #[cfg(test)]
    pub(crate) fn sample(name: &str, data: &serde_json::Value) -> Self {
        Self {
            position: Position::origin(WallTime(0)),
            event: Entry {
                name: name.into(),
                event_id: "sample".to_owned(),
                data: data.to_string(),
                is_intact: true,
                ..Entry::default()
            },
        }
    }
}
