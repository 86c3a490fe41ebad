//! The few events that a search has to look at, when other tables tell which can match.

use std::collections::{BTreeMap, BTreeSet};

use rouse_protocol::Cursor;
use rouse_store::{Result, Tx, Value, params};

use super::{Backlogs, Criteria, StoredEvent, Unsearched};
use crate::record::Position;

/// The ids in one query. Fewer are padded, so that the database prepares only one statement.
const IDS: usize = 100;

/// The numbers of some events. Each method that adds some gives up once there are too many.
#[derive(Default)]
pub struct Shortlist(BTreeSet<u64>);

impl Shortlist {
    /// With more events than this, reading the log is likely to find a page of them sooner.
    pub const MOST: usize = 10_000;

    /// Whether it has every event that was added.
    pub fn is_complete(&self) -> bool {
        self.0.len() <= Self::MOST
    }

    fn add(&mut self, tx: &Tx<'_>, select: &str, values: &[Value<'_>]) -> Result<()> {
        if self.is_complete() {
            let sql = format!("{select} LIMIT {}", Self::MOST + 1);
            (self.0).extend(tx.query(&sql, values, |row| row.get::<u64>(0))?);
        }
        Ok(())
    }

    pub fn add_ids(&mut self, tx: &Tx<'_>, ids: &[String]) -> Result<()> {
        let places = Vec::from_iter((1..=IDS).map(|number| format!("?{number}"))).join(", ");
        let sql = format!("SELECT seq FROM events WHERE event_id IN ({places})");
        ids.chunks(IDS).try_for_each(|ids| {
            let padded = ids.iter().cycle().take(IDS);
            self.add(tx, &sql, &Vec::from_iter(padded.map(|it| Value::Text(it))))
        })
    }

    /// Adds the events that a webhook subscription has given up.
    pub fn add_given_up(&mut self, tx: &Tx<'_>) -> Result<()> {
        self.add(tx, "SELECT DISTINCT seq FROM given_up", &[])
    }

    /// Adds the events that `webhooks` may be owed, and those of each type that follow its cursor.
    pub fn add_unread<'a>(
        &mut self,
        tx: &Tx<'_>,
        readers: impl Iterator<Item = (&'a str, &'a Cursor)>,
        webhooks: Option<&'a Backlogs>,
    ) -> Result<()> {
        let readers = readers.filter_map(|(name, it)| Some((name, Position::from_cursor(it)?)));
        let mut oldest = BTreeMap::new();
        for (name, place) in readers.chain(webhooks.into_iter().flat_map(Backlogs::places)) {
            let passed = oldest.entry(name).or_insert(u64::MAX);
            *passed = place.passed().min(*passed);
        }
        let sql = "SELECT seq FROM events WHERE name = ?1 AND seq > ?2";
        (oldest.into_iter()).try_for_each(|(name, passed)| self.add(tx, sql, params![name, passed]))
    }

    /// Like [`Criteria::step`], but it passes over the events that are not listed.
    pub fn step(
        &self,
        tx: &Tx<'_>,
        criteria: &Criteria,
        rest: &mut Unsearched,
        rows: usize,
    ) -> Result<Vec<StoredEvent>> {
        let (mut listed, mut found) = (self.0.range(..=rest.newest).rev(), Vec::new());
        for _ in 0..rows {
            let Some(&newest) = listed.next().filter(|seq| **seq > rest.after) else {
                rest.newest = rest.after;
                break;
            };
            let after = newest - 1;
            found.extend(criteria.step(tx, &mut Unsearched { after, newest }, 1)?);
            rest.newest = after;
        }
        Ok(found)
    }
}
