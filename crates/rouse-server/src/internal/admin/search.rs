//! Queries that no index answers, so each scans part of the log.

use std::sync::Arc;

use jiff::Timestamp;
use rouse_protocol::{Cursor, JsonObject, Occurrence};
use rouse_store::{Result, Tx};

use crate::log::Scan;
use crate::log::database::events;
use crate::matching::Selector;
use crate::record::Position;
use crate::{EventType, Principal};

/// The console counts unread events every few seconds, so each count has a budget.
const MOST_PAGES: usize = 4;

/// How far back [`visit_latest`] looks.
const MOST_PAGES_BACK: usize = 64;

/// How many events wait in the log for one reader.
#[derive(Debug, Default)]
pub struct Unread {
    pub events: u64,
    /// The count stopped early, so there may be more.
    pub is_partial: bool,
}

/// Counts the events after `cursor` that the owner's subscription to `name` would get.
pub fn unread(
    tx: &Tx<'_>,
    types: &[EventType],
    name: &str,
    arguments: &JsonObject,
    cursor: &Cursor,
) -> Result<Unread> {
    let (catalog, owner) = (super::catalog_of(types, name), Principal::local());
    let selector = Selector::authorize(&catalog, &owner, name, arguments, usize::MAX);
    let mut unread = Unread {
        events: 0,
        is_partial: true,
    };
    let (Ok(selector), Some(place)) = (selector, Position::from_cursor(cursor)) else {
        return Ok(unread);
    };
    let (range, count) = ((place.passed(), None), |_: &_| unread.events += 1);
    let stopped = super::matches::visit_matches(tx, selector.into(), range, MOST_PAGES, count)?;
    unread.is_partial = stopped.is_some();
    Ok(unread)
}

/// Visits the events stored `since` then that the owner's subscription to `name` would get, newest
/// first, while `visit` returns true. Returns whether it has visited them all.
pub fn visit_latest(
    tx: &Tx<'_>,
    types: &[EventType],
    (name, arguments): (&str, &JsonObject),
    since: Timestamp,
    mut visit: impl FnMut(Timestamp, Occurrence) -> Result<bool>,
) -> Result<bool> {
    let (catalog, owner) = (super::catalog_of(types, name), Principal::local());
    let Ok(selector) = Selector::authorize(&catalog, &owner, name, arguments, usize::MAX) else {
        return Ok(false);
    };
    let scan = Scan {
        selector: Some(Arc::new(selector)),
        ..Scan::all(0, None)
    };
    let mut newest = events::bounds(tx)?.head.seq;
    for _ in 0..MOST_PAGES_BACK {
        let page = events::scan_back(tx, &scan, newest)?;
        for record in &page.records {
            let stored_at = record.position.at.timestamp();
            if stored_at < since {
                return Ok(true);
            }
            if let Ok(event) = record.occurrence()
                && !visit(stored_at, event)?
            {
                return Ok(false);
            }
        }
        if !page.more || page.reached.at.timestamp() < since {
            return Ok(true);
        }
        newest = page.reached.seq.saturating_sub(1);
    }
    Ok(false)
}

/// Each filter's name, with the settings that decide which events match it.
pub fn filter_rules(event_type: &EventType) -> Vec<(String, String)> {
    Vec::from_iter((event_type.filters.iter()).map(|it| (it.name.clone(), it.rule())))
}
