//! Finds a customer's events in the log, and erases events.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rouse_protocol::JsonObject;
use rouse_store::{Result, Store, Tx};
use serde_json::Value;

use super::matches::visit_matches;
use crate::clock::WallTime;
use crate::log::database::{erasures, events};
use crate::matching::Selector;
use crate::record::{Entry, Position, Record};
use crate::{EventType, Principal};

/// The events that one transaction erases, so that other writes do not wait long.
const CHUNK: usize = 500;

/// Matches the events that a client with certain pins could get.
pub struct CustomerEvents(BTreeMap<String, Arc<Selector>>);

/// An event in the log.
pub struct LoggedEvent {
    pub seq: u64,
    pub name: Arc<str>,
    pub event_id: String,
    pub stored_at: Timestamp,
}

impl LoggedEvent {
    fn of(record: &Record) -> Self {
        Self {
            seq: record.position.seq,
            name: Arc::clone(&record.event.name),
            event_id: record.event.event_id.clone(),
            stored_at: record.position.at.timestamp(),
        }
    }
}

impl CustomerEvents {
    /// It covers those of `types` that have a filter for each pin.
    pub fn new(types: &[EventType], pins: &JsonObject) -> Self {
        let pin =
            |client: Principal, (name, value): (&String, &Value)| client.pin(name, value.clone());
        let client = pins.iter().fold(Principal::local(), pin);
        let selector = |it: &EventType| {
            let (name, catalog) = (it.name(), super::catalog_of(types, it.name()));
            let selector = Selector::authorize(&catalog, &client, name, &JsonObject::new(), 0);
            Some((name.to_owned(), Arc::new(selector.ok()?)))
        };
        Self(types.iter().filter_map(selector).collect())
    }

    pub fn covers(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Whether an event of the type `name` is the customer's, wherever that event is kept.
    pub fn matches(&self, name: &str, data: &Value) -> bool {
        self.0.get(name).is_some_and(|selector| {
            let event = Entry {
                name: name.into(),
                event_id: "any".to_owned(),
                data: data.to_string(),
                ..Entry::default()
            };
            let position = Position::after(0, 0, WallTime(0));
            selector.matches(&Record { position, event })
        })
    }

    /// Reads the whole log, a page at a time, and visits the customer's events.
    pub async fn visit(&self, store: &Store, mut visit: impl FnMut(LoggedEvent)) -> Result<()> {
        let head = store.read(events::bounds).await?.head;
        for selector in self.0.values() {
            let mut next = Some(0);
            while let Some(after) = next {
                let selector = Arc::clone(selector);
                let page = store.read(move |tx| {
                    let mut found = Vec::new();
                    let add = |record: &Record| found.push(LoggedEvent::of(record));
                    let next = visit_matches(tx, selector, (after, Some(head)), 1, add)?;
                    Ok((found, next))
                });
                let (found, reached) = page.await?;
                found.into_iter().for_each(&mut visit);
                next = reached;
            }
        }
        Ok(())
    }
}

/// The events with exactly this id.
pub fn logged_events(tx: &Tx<'_>, event_id: &str) -> Result<Vec<LoggedEvent>> {
    let records = events::find(tx, event_id)?;
    Ok(records.iter().map(|it| LoggedEvent::of(it)).collect())
}

/// The name of each type that has events in the log, whether or not it is still declared.
pub fn logged_types(tx: &Tx<'_>) -> Result<Vec<String>> {
    let (sql, mut names) = ("SELECT MIN(name) FROM events WHERE name > ?1", Vec::new());
    loop {
        let last = names.last().map_or("", String::as_str);
        match tx.query_one(sql, rouse_store::params![last], |row| {
            row.get::<Option<String>>(0)
        })? {
            Some(name) => names.push(name),
            None => return Ok(names),
        }
    }
}

/// Erases the events with these numbers. Running servers then drop them from their memory.
pub async fn erase_events(store: &Store, seqs: &[u64]) -> Result<()> {
    for chunk in seqs.chunks(CHUNK) {
        let chunk = chunk.to_vec();
        store.write(move |tx| erasures::erase(tx, &chunk)).await?;
    }
    Ok(())
}
