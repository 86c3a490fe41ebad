//! The record of when each filter last changed. Matches are not stored, so a trail needs this to know
//! whether today's filters say anything about an earlier event.

use std::sync::Arc;

use rouse_server::{
    EventType,
    internal::admin::{self, StoredEvent},
};
use rouse_store::{Result, Tx, params};

use crate::ops::App;

impl App {
    /// Records the current filters, and the log position at which each one changed.
    pub(crate) async fn record_filters(&self) -> Result<()> {
        let live = Arc::clone(&self.live);
        let write = self.store.write(move |tx| {
            let newest = admin::newest(tx, None)?.map_or(0, |(seq, _)| seq);
            for event_type in &live.load().event_types {
                for (name, rule) in admin::filter_rules(event_type) {
                    tx.execute(
                        "INSERT INTO console_filters (event_type, name, rule, after_seq)
                         VALUES (?1, ?2, ?3, ?4) ON CONFLICT (event_type, name)
                         DO UPDATE SET rule = ?3, after_seq = ?4 WHERE console_filters.rule <> ?3",
                        params![event_type.name(), name, rule, newest],
                    )?;
                }
            }
            Ok(())
        });
        write.await
    }
}

/// The filters of the event's type that have not changed since the event was stored.
pub(super) fn unchanged_since(
    tx: &Tx<'_>,
    event: &StoredEvent,
    types: &[EventType],
) -> Result<Vec<String>> {
    let recorded: Vec<(String, String)> = tx.query(
        "SELECT name, rule FROM console_filters WHERE event_type = ?1 AND after_seq < ?2",
        params![event.name(), event.seq()],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    let own = types.iter().filter(|it| it.name() == event.name());
    let rules = own.flat_map(admin::filter_rules);
    let unchanged = rules.filter(|it| recorded.contains(it));
    Ok(unchanged.map(|(name, _)| name).collect())
}
