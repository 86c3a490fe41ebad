//! Reads the part of the log that one subscription matches.

use std::sync::Arc;

use rouse_store::{Result, Tx};

use crate::EventType;
use crate::log::database::events;
use crate::log::{SavedSubscription, Scan};
use crate::matching::Selector;
use crate::record::{Position, Record};

/// The subscription's selector under today's event types, or why it has none.
pub(super) fn selector_of(
    saved: &SavedSubscription,
    types: &[EventType],
) -> Result<Selector, String> {
    let (catalog, arguments) = (
        super::catalog_of(types, &saved.name),
        saved.arguments.parse(),
    );
    Selector::authorize(
        &catalog,
        &saved.principal,
        &saved.name,
        &arguments,
        usize::MAX,
    )
    .map_err(|error| error.message)
}

/// Visits the matching events after `after`, oldest first, in at most `pages` pages. Returns where
/// it stopped, unless it reached `until`.
pub(super) fn visit_matches(
    tx: &Tx<'_>,
    selector: Arc<Selector>,
    (after, until): (u64, Option<Position>),
    pages: usize,
    mut visit: impl FnMut(&Record),
) -> Result<Option<u64>> {
    let mut scan = Scan {
        selector: Some(selector),
        ..Scan::all(after, until)
    };
    for _ in 0..pages {
        let page = events::scan(tx, &scan)?;
        for record in page.records.iter().filter(|it| !it.is_gap()) {
            visit(record);
        }
        if !page.more {
            return Ok(None);
        }
        scan.after = page.reached.passed();
    }
    Ok(Some(scan.after))
}
