//! Finds the events to erase, and follows them to their runs, cases, chains and deliveries.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use rouse_store::{Result, Row, Store, Tx, params};
use serde_json::Value;

use super::EventTest;
use crate::{clock::Millis, triggers::RUN_FINISHED};

/// The rows that one query reads. Each may be as large as an event.
const PAGE: usize = 100;

/// A row of `host_events`: its trigger and its position.
pub(super) type EventKey = (String, u64);

/// The rows that hold an event to erase.
#[derive(Default)]
pub(super) struct Matches {
    events: BTreeSet<EventKey>,
    /// The cases whose subject it is. The event's own row may have been pruned.
    cases: Vec<String>,
    /// The events with which each run woke other triggers.
    chained: HashMap<String, Vec<EventKey>>,
    pub(super) oldest: Option<Millis>,
    /// The types of all events that were read, whether or not they matched.
    pub(super) types: BTreeSet<String>,
}

/// Rows to erase.
#[derive(Default)]
pub(super) struct Reach {
    pub(super) events: BTreeSet<EventKey>,
    pub(super) runs: BTreeSet<String>,
    pub(super) cases: BTreeSet<String>,
    /// Whether one of the cases has commits that were never pushed.
    pub(super) has_commits: bool,
}

enum Item {
    Event(EventKey),
    Run(String),
    Case(String),
}

impl Matches {
    /// Reads every event that a trigger has a record of, a page at a time.
    pub(super) async fn find(store: &Store, test: &EventTest) -> Result<Arc<Self>> {
        let (mut found, mut after) = (Self::default(), EventKey::default());
        loop {
            let sql = "SELECT trigger_name, position, accepted_at, event FROM host_events
                       WHERE (trigger_name, position) > (?1, ?2) AND event_id_digest <> ''
                       ORDER BY trigger_name, position LIMIT ?3";
            let (test, (trigger, position)) = (Arc::clone(test), after);
            let page = store.read(move |tx| {
                tx.query(sql, params![trigger, position, PAGE], |row| {
                    let event: Value = row.json(3).unwrap_or_default();
                    let source = event["data"]["runId"]
                        .as_str()
                        .filter(|_| is_chained(&event));
                    let at = holds(&event, &test).then_some(row.get::<Millis>(2)?);
                    let name = event["name"].as_str().map(str::to_owned);
                    Ok((key(row)?, at, source.map(str::to_owned), name))
                })
            });
            let page = page.await?;
            let Some((last, ..)) = page.last() else { break };
            after = last.clone();
            for (key, matched_at, source, name) in page {
                found.types.extend(name);
                if let Some(run_id) = source {
                    found.chained.entry(run_id).or_default().push(key.clone());
                }
                if let Some(at) = matched_at {
                    found.events.insert(key);
                    found.note_time(at);
                }
            }
        }
        let mut after = String::new();
        loop {
            let sql =
                "SELECT id, opened_at, subject FROM host_cases WHERE id > ?1 ORDER BY id LIMIT ?2";
            let test = Arc::clone(test);
            let page = store.read(move |tx| {
                tx.query(sql, params![after, PAGE], |row| {
                    let is_match = holds(&row.json::<Value>(2).unwrap_or_default(), &test);
                    Ok((
                        row.get::<String>(0)?,
                        is_match.then_some(row.get::<Millis>(1)?),
                    ))
                })
            });
            let page = page.await?;
            let Some((last, _)) = page.last() else {
                return Ok(Arc::new(found));
            };
            after = last.clone();
            for (id, matched_at) in page {
                if let Some(at) = matched_at {
                    found.cases.push(id);
                    found.note_time(at);
                }
            }
        }
    }

    fn note_time(&mut self, at: Millis) {
        self.oldest = Some(self.oldest.map_or(at, |oldest| oldest.min(at)));
    }

    pub(super) fn chunks(&self, size: usize) -> Vec<Reach> {
        let events = Vec::from_iter(&self.events);
        let events = events.chunks(size).map(|keys| Reach {
            events: keys.iter().copied().cloned().collect(),
            ..Reach::default()
        });
        let cases = self.cases.chunks(size).map(|ids| Reach {
            cases: ids.iter().cloned().collect(),
            ..Reach::default()
        });
        events.chain(cases).collect()
    }

    /// `start`, with all that was made from it. One run takes its whole case with it, since the
    /// case's conversation, its folder and its other answers may repeat the event.
    pub(super) fn reach(&self, tx: &Tx<'_>, start: Reach) -> Result<Reach> {
        let mut next = Vec::from_iter(start.events.into_iter().map(Item::Event));
        next.extend(start.runs.into_iter().map(Item::Run));
        next.extend(start.cases.into_iter().map(Item::Case));
        let (mut all, run) = (Reach::default(), |row: &Row<'_>| row.get(0).map(Item::Run));
        while let Some(item) = next.pop() {
            match item {
                Item::Event(key) if all.events.insert(key.clone()) => {
                    let sql = "SELECT run_id FROM host_events
                               WHERE trigger_name = ?1 AND position = ?2 AND fate = 'run'";
                    next.extend(tx.query(sql, params![key.0, key.1], run)?);
                }
                Item::Run(id) if all.runs.insert(id.clone()) => {
                    let sql = "SELECT case_id FROM host_runs WHERE id = ?1 AND case_id IS NOT NULL";
                    next.extend(tx.query(sql, params![id], |row| row.get(0).map(Item::Case))?);
                    // A batch loses all of these at once, so that it is known whether any event stays.
                    let mut others = unerased_events(tx, &id)?;
                    others.retain(|key| self.events.contains(key));
                    next.extend(others.into_iter().map(Item::Event));
                    let chained = self.chained.get(&id).into_iter().flatten();
                    next.extend(chained.cloned().map(Item::Event));
                }
                Item::Case(id) if all.cases.insert(id.clone()) => {
                    let sql = "SELECT id FROM host_runs WHERE case_id = ?1";
                    next.extend(tx.query(sql, params![id], run)?);
                    let sql = "SELECT trigger_name, position FROM host_events WHERE case_id = ?1";
                    next.extend(tx.query(sql, params![id], |row| key(row).map(Item::Event))?);
                    let sql = "SELECT 1 FROM host_changes WHERE case_id = ?1 LIMIT 1";
                    all.has_commits |= tx.query_opt(sql, params![id], |_| Ok(()))?.is_some();
                }
                _ => {}
            }
        }
        Ok(all)
    }
}

impl Reach {
    pub(super) fn extend(&mut self, other: Self) {
        self.events.extend(other.events);
        self.runs.extend(other.runs);
        self.cases.extend(other.cases);
        self.has_commits |= other.has_commits;
    }

    pub(super) fn chunks_of_runs(&self, size: usize) -> Vec<Self> {
        let chunk = |ids: &[&String]| Self {
            runs: ids.iter().copied().cloned().collect(),
            ..Self::default()
        };
        Vec::from_iter(&self.runs).chunks(size).map(chunk).collect()
    }

    pub(super) fn count_shared_runs(&self, tx: &Tx<'_>) -> Result<u64> {
        let stays = |key: &EventKey| !self.events.contains(key);
        self.runs.iter().try_fold(0, |count, id| {
            Ok(count + u64::from(unerased_events(tx, id)?.iter().any(stays)))
        })
    }

    /// The ids of the undelivered results of these runs, and of the notices about them.
    pub(super) fn deliveries(&self, tx: &Tx<'_>) -> Result<Vec<String>> {
        let sql = "SELECT id, parcel FROM host_deliveries WHERE run_id IS NULL";
        let notices = tx.query(sql, &[], |row| {
            Ok(self
                .is_named_in(&row.get::<String>(1)?)
                .then_some(row.get::<String>(0)?))
        })?;
        let mut ids = Vec::from_iter(notices.into_iter().flatten());
        for run_id in &self.runs {
            let sql = "SELECT id FROM host_deliveries WHERE run_id = ?1";
            ids.extend(tx.query(sql, params![run_id], |row| row.get::<String>(0))?);
        }
        Ok(ids)
    }

    /// A notice that quotes a run's error or a call's arguments also has the run's or the case's id.
    pub(super) fn is_named_in(&self, notice: &str) -> bool {
        let mut words = notice.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.any(|word| self.runs.contains(word) || self.cases.contains(word))
    }
}

/// The events that a run still has.
pub(super) fn unerased_events(tx: &Tx<'_>, run_id: &str) -> Result<Vec<EventKey>> {
    let sql = "SELECT trigger_name, position FROM host_events
               WHERE run_id = ?1 AND fate = 'run' AND event_id_digest <> ''";
    tx.query(sql, params![run_id], key)
}

fn key(row: &Row<'_>) -> Result<EventKey> {
    Ok((row.get(0)?, row.get(1)?))
}

fn is_chained(event: &Value) -> bool {
    event["name"] == RUN_FINISHED
}

/// A chain's event holds the one that the earlier run was about, and may outlast that run.
fn holds(event: &Value, test: &EventTest) -> bool {
    test(event) || (is_chained(event) && holds(&event["data"]["event"], test))
}
