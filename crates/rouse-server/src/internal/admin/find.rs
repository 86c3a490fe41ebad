//! Finds events by what is in them. An index of their text would slow every append, so a search
//! reads the log backwards, in steps that are each short enough for one transaction.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use rouse_store::{Result, Tx, Value as Parameter, params};
use serde::Deserialize;
use serde_json::Value;

use super::StoredEvent;
use crate::EventType;
use crate::clock::WallTime;
use crate::event_types::Catalog;
use crate::log::Progress;
use crate::log::database::events::{self, EVENTS};
use crate::log::database::subscriptions::{COLUMNS, saved};
use crate::matching::Selector;
use crate::record::{Position, Record};

/// The most events whose text the database compares in one step.
const STEP: u64 = 2000;
const MOST_PATTERNS: usize = 3;
const LONGEST_TEXT: usize = 1000;

const EXCERPT_CHARACTERS: usize = 200;
const CHARACTERS_BEFORE_A_MATCH: usize = 16;

/// What an event must have to be found.
pub struct Criteria {
    name: Option<String>,
    /// Each in lower case: as it was typed, and as JSON spells it.
    words: Vec<[String; 2]>,
    /// The name of a filter, and a value of it.
    filters: Vec<(String, Value)>,
    /// For `LIKE`. They only spare reading most of the events that cannot match.
    patterns: Vec<String>,
    catalog: Catalog,
}

/// The numbers of the events that a search has yet to look at.
#[derive(Clone, Copy)]
pub struct Unsearched {
    pub after: u64,
    pub newest: u64,
}

impl Unsearched {
    /// The events that were stored in this time, and have a number below `before`.
    pub fn new(
        tx: &Tx<'_>,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
        before: Option<u64>,
    ) -> Result<Self> {
        let log = events::bounds(tx)?;
        let last_before = |time: Option<Timestamp>, otherwise| match time {
            Some(time) => events::last_before(tx, WallTime(time.as_millisecond())),
            None => Ok(otherwise),
        };
        let newest = last_before(until, log.head)?.seq;
        Ok(Self {
            after: last_before(since, log.floor)?.seq,
            newest: before.map_or(newest, |before| newest.min(before.saturating_sub(1))),
        })
    }

    pub fn count(self) -> u64 {
        self.newest.saturating_sub(self.after)
    }

    /// When the newest of them was stored. `None` if there are none, or they have left the log.
    pub fn newest_at(self, tx: &Tx<'_>) -> Result<Option<Timestamp>> {
        let sql = "SELECT stored_at FROM events WHERE seq = ?1 AND seq > ?2";
        tx.query_opt(sql, params![self.newest, self.after], |row| {
            Ok(WallTime(row.get(0)?).timestamp())
        })
    }
}

impl Criteria {
    /// Each word of `text` must be in the event's id, type or data. The error is for the user.
    pub fn new(
        types: &[EventType],
        name: Option<String>,
        text: &str,
        filters: Vec<(String, String)>,
    ) -> Result<Self, String> {
        if text.len() > LONGEST_TEXT || filters.iter().any(|(_, it)| it.len() > LONGEST_TEXT) {
            return Err(format!("a text to find has at most {LONGEST_TEXT} bytes"));
        }
        let is_named = |it: &&EventType| name.as_ref().is_none_or(|name| name == it.name());
        let own = Vec::from_iter(types.iter().filter(is_named));
        let known = || own.iter().flat_map(|it| &it.filters).map(|it| &*it.name);
        if let Some((unknown, _)) = filters.iter().find(|it| known().all(|name| name != it.0)) {
            let hint = rouse_text::did_you_mean(unknown, known());
            return Err(match &name {
                Some(name) => format!("the event type {name:?} has no filter {unknown:?}{hint}"),
                None => format!("no event type has the filter {unknown:?}{hint}"),
            });
        }

        // An event may spell a number in another way, and still have that value.
        let values = filters.iter().map(|(_, value)| value.as_str());
        let texts = values.filter(|it| it.parse::<f64>().is_err()).chain([text]);
        let mut parts = Vec::from_iter(texts.flat_map(|it| it.split(|c| !is_literal(c))));
        parts.retain(|part| !part.is_empty());
        parts.sort_by_key(|part| Reverse(part.len()));
        parts.truncate(MOST_PATTERNS);
        let patterns = Vec::from_iter(parts.iter().map(|it| format!("%{}%", it.to_lowercase())));
        let spellings = |word: &str| {
            let json = Value::from(word).to_string();
            [word.to_lowercase(), json[1..json.len() - 1].to_lowercase()]
        };
        let entry = |it: &EventType| (Arc::clone(&it.name), Arc::new(it.clone()));
        Ok(Self {
            words: text.split_whitespace().map(spellings).collect(),
            filters: Vec::from_iter(filters.into_iter().map(|(name, it)| (name, it.into()))),
            catalog: own.into_iter().map(entry).collect(),
            patterns,
            name,
        })
    }

    /// Looks at the newest events in `rest`, and takes them out of it. It reads at most `rows` events,
    /// and gives those that match, newest first.
    pub fn step(
        &self,
        tx: &Tx<'_>,
        rest: &mut Unsearched,
        rows: usize,
    ) -> Result<Vec<StoredEvent>> {
        let after = match self.patterns.is_empty() {
            true => rest.after,
            false => rest.after.max(rest.newest.saturating_sub(STEP)),
        };
        let of_type = self.name.as_ref().map_or("?4 IS NULL", |_| "name = ?4");
        let mut sql =
            format!("{EVENTS} WHERE {of_type} AND seq > ?1 AND seq <= ?2 AND event_id <> ''");
        let newest = rest.newest;
        let mut values = params![after, newest, rows, self.name].to_vec();
        for pattern in &self.patterns {
            values.push(Parameter::Text(pattern));
            let number = values.len();
            sql += &format!(" AND LOWER(event_id || ' ' || name || ' ' || data) LIKE ?{number}");
        }
        sql += " ORDER BY seq DESC LIMIT ?3";
        let records = tx.query(&sql, &values, events::record)?;
        let last = records.last().filter(|_| records.len() == rows);
        rest.newest = last.map_or(after, |it| it.position.seq - 1);

        let with_type = |record: Record| {
            let own = self.catalog.get_key_value(&record.event.name);
            StoredEvent {
                catalog: Catalog::from_iter(own.map(|(name, it)| (name.clone(), it.clone()))),
                record: Arc::new(record),
            }
        };
        let found = records.into_iter().filter(|it| self.matches(it));
        Ok(found.map(with_type).collect())
    }

    fn matches(&self, record: &Record) -> bool {
        let event = &record.event;
        let has_value = |(name, value): &(String, Value)| {
            let event_type = self.catalog.get(&event.name)?;
            let index = event_type.filter_index(name)?;
            let key = event_type.filters[index].key(value)?;
            let keys = record.keys(event_type);
            keys.of_filter(index).contains(&key).then_some(())
        };
        let has_words = || {
            let text = format!("{} {} {}", event.event_id, event.name, event.data).to_lowercase();
            (self.words.iter()).all(|word| word.iter().any(|it| text.contains(it)))
        };
        self.filters.iter().all(|it| has_value(it).is_some())
            && (self.words.is_empty() || has_words())
    }

    /// Some of the event's data, from just before the first word that it has.
    pub fn excerpt(&self, event: &StoredEvent) -> String {
        let data = event.data();
        let find = |word: &String| {
            let lower = data.to_lowercase();
            Some(lower[..lower.find(word)?].chars().count())
        };
        let found = self.words.iter().flatten().find_map(find).unwrap_or(0);
        let skipped = found.saturating_sub(CHARACTERS_BEFORE_A_MATCH);
        let shown = data.chars().skip(skipped).take(EXCERPT_CHARACTERS);
        (skipped > 0)
            .then_some('…')
            .into_iter()
            .chain(shown)
            .collect()
    }
}

/// Whether JSON and `LIKE` leave this character as it is, and SQL's `LOWER` knows its case.
fn is_literal(c: char) -> bool {
    match c.is_ascii() {
        true => c.is_ascii_alphanumeric() || "-.:/@".contains(c),
        false => c.is_alphanumeric() && c.to_lowercase().eq(c.to_uppercase()),
    }
}

impl StoredEvent {
    /// Whether its sender knows it as `id`: a pinned publisher's ids are stored with a prefix, and a
    /// provider shows the id of the thing that an event is about.
    pub fn is_known_as(&self, id: &str) -> bool {
        #[derive(Deserialize)]
        struct Data {
            id: Value,
        }
        let has_prefix = self.event_id().split_once('-').is_some_and(|(pins, own)| {
            own == id && pins.len() == 16 && pins.bytes().all(|it| it.is_ascii_hexdigit())
        });
        has_prefix
            || serde_json::from_str(self.data()).is_ok_and(|data: Data| match data.id {
                Value::String(text) => text == id,
                Value::Number(number) => number.to_string() == id,
                _ => false,
            })
    }
}

/// What the webhook subscriptions that are behind have yet to get.
pub struct Backlogs(Vec<(Selector, Progress)>);

impl Backlogs {
    /// Reads the subscriptions to the types that `criteria` can find.
    pub fn read(tx: &Tx<'_>, criteria: &Criteria) -> Result<Self> {
        let sql = format!(
            "SELECT {COLUMNS} FROM subscriptions WHERE progress IS NOT NULL AND removed = 0"
        );
        let all = tx.query(&sql, &[], |row| {
            let it = saved(row, Arc::default())?;
            let (types, arguments) = (&criteria.catalog, it.arguments.parse());
            let selector =
                Selector::authorize(types, &it.principal, &it.name, &arguments, usize::MAX);
            Ok(selector.ok().zip(it.progress))
        })?;
        Ok(Self(all.into_iter().flatten().collect()))
    }

    /// The event type of each, and the position up to which it is owed nothing.
    pub(super) fn places(&self) -> impl Iterator<Item = (&str, Position)> {
        (self.0.iter()).map(|(selector, it)| (selector.event_type.name(), it.watermark()))
    }

    pub fn contains(&self, event: &StoredEvent) -> bool {
        let seq = event.seq();
        self.0.iter().any(|(selector, progress)| {
            let is_unsettled = seq > progress.scanned.passed()
                || progress.deferred.iter().any(|range| range.contains(seq))
                || progress.unsettled.iter().any(|it| it.position.seq == seq);
            is_unsettled && selector.matches(&event.record)
        })
    }
}

/// The numbers of the events that a subscription has given up, from the first of `events` to the last.
pub fn given_up_among(tx: &Tx<'_>, events: &[StoredEvent]) -> Result<Vec<u64>> {
    let numbers = events.iter().map(StoredEvent::seq);
    let (oldest, newest) = (numbers.clone().min(), numbers.max());
    let sql = "SELECT DISTINCT seq FROM given_up WHERE seq >= ?1 AND seq <= ?2 ORDER BY seq";
    tx.query(sql, params![oldest, newest], |row| row.get(0))
}
