//! Gathers diagnostics in memory, so that a flood of them costs one write now and then.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rouse_store::Store;
use rouse_text::truncate;
use tokio::sync::Notify;

use super::Outcome;
use super::table::{self, MOST_ROWS};
use crate::counters;

/// The least time between two writes.
const PAUSE: Duration = Duration::from_secs(2);

const LONGEST_MESSAGE: usize = 500;

/// The key of a diagnostic's row. A part that does not apply is empty.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct DiagnosticKey {
    pub outcome: Outcome,
    pub route: &'static str,
    pub source: String,
    pub cause: &'static str,
    pub event: String,
    pub field: String,
}

impl DiagnosticKey {
    pub(crate) fn new(outcome: Outcome, source: &str, cause: &'static str) -> Self {
        Self {
            outcome,
            route: "",
            source: source.to_owned(),
            cause,
            event: String::new(),
            field: String::new(),
        }
    }
}

/// The occurrences of one diagnostic since the last write.
pub(super) struct Tally {
    pub message: String,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

/// The changes that are not yet in the store. `resolved` is applied before `tallies`.
#[derive(Default)]
pub(super) struct Changes {
    pub resolved: HashSet<DiagnosticKey>,
    pub tallies: HashMap<DiagnosticKey, Tally>,
}

/// Counts diagnostics in memory, and writes them to the store in batches.
pub(crate) struct Recorder {
    store: Store,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    changes: Changes,
    /// Keys that are known to have no row, so that resolving one again writes nothing.
    absent: HashSet<DiagnosticKey>,
}

impl Recorder {
    pub(crate) fn new(store: Store) -> Self {
        Self {
            store,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub(crate) fn record(&self, key: DiagnosticKey, message: &str) {
        let (now, message) = (Timestamp::now(), truncate(message, LONGEST_MESSAGE));
        let mut state = self.state.lock();
        state.absent.remove(&key);
        let tallies = &mut state.changes.tallies;
        if tallies.len() >= MOST_ROWS && !tallies.contains_key(&key) {
            return;
        }
        let earlier = tallies.get(&key);
        let tally = Tally {
            message,
            count: earlier.map_or(1, |tally| tally.count + 1),
            first: earlier.map_or(now, |tally| tally.first),
            last: now,
        };
        tallies.insert(key, tally);
        self.changed.notify_one();
    }

    /// Records that a stored event has no value for `filter`, on which clients are pinned.
    pub(crate) fn unassigned(&self, source: &str, event: &str, filter: &str) {
        counters::unassigned(source, filter);
        let key = DiagnosticKey {
            event: event.to_owned(),
            field: filter.to_owned(),
            ..DiagnosticKey::new(Outcome::Unassigned, source, "no_pinned_field")
        };
        let message = format!(
            "it has no value for the filter `{filter}` of {event}, so no client that is pinned on \
             `{filter}` gets it; have the sender add that field"
        );
        self.record(key, &message);
    }

    /// Forgets an error that is over.
    pub(crate) fn resolve(&self, key: DiagnosticKey) {
        let mut state = self.state.lock();
        if state.absent.insert(key.clone()) {
            state.changes.tallies.remove(&key);
            state.changes.resolved.insert(key);
            self.changed.notify_one();
        }
    }

    /// Writes the changes as they come, with a pause between writes. Never returns.
    pub(crate) async fn keep_writing(&self) {
        loop {
            self.changed.notified().await;
            self.flush().await;
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub(crate) async fn flush(&self) {
        let changes = std::mem::take(&mut self.state.lock().changes);
        if changes.resolved.is_empty() && changes.tallies.is_empty() {
            return;
        }
        let save = move |tx: &rouse_store::Tx<'_>| table::save(tx, &changes, Timestamp::now());
        if let Err(error) = self.store.write(save).await {
            self.state.lock().absent.clear();
            tracing::warn!("cannot record the latest faults of the sources: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnostics::recent;

    async fn recorder() -> (Recorder, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("store")).unwrap();
        store.migrate(crate::COMPONENTS, &[]).await.unwrap();
        (Recorder::new(store), folder)
    }

    async fn counts(recorder: &Recorder) -> Vec<u64> {
        let diagnostics = recent(&recorder.store).await.unwrap();
        diagnostics.iter().map(|reason| reason.count).collect()
    }

    #[tokio::test]
    async fn a_flood_waits_in_memory_and_then_adds_to_one_row() {
        let (recorder, _folder) = recorder().await;
        let key = DiagnosticKey::new(Outcome::Refused, "shop", "bad_signature");
        recorder.record(key.clone(), "first");
        recorder.flush().await;
        for _ in 0..1000 {
            recorder.record(key.clone(), "latest");
        }
        assert_eq!(counts(&recorder).await, [1]);
        recorder.flush().await;
        assert_eq!(counts(&recorder).await, [1001]);
        assert_eq!(recent(&recorder.store).await.unwrap()[0].message, "latest");
    }

    #[tokio::test]
    async fn the_rows_are_bounded_in_number_and_in_age() {
        let (recorder, _folder) = recorder().await;
        for round in 0..2 {
            for number in 0..MOST_ROWS + 10 {
                let source = format!("{round}-{number}");
                recorder.record(
                    DiagnosticKey::new(Outcome::Trimmed, &source, "wrong_type"),
                    "",
                );
            }
            recorder.flush().await;
            assert_eq!(counts(&recorder).await.len(), MOST_ROWS);
        }
        let later = Timestamp::now() + jiff::SignedDuration::from_hours(7 * 24 + 1);
        let prune = move |tx: &rouse_store::Tx<'_>| table::save(tx, &Changes::default(), later);
        recorder.store.write(prune).await.unwrap();
        assert!(counts(&recorder).await.is_empty());
    }

    #[tokio::test]
    async fn a_resolved_diagnostic_is_deleted_and_counted_afresh_if_it_returns() {
        let (recorder, _folder) = recorder().await;
        let key = DiagnosticKey::new(Outcome::Failing, "feed", "poll");
        recorder.record(key.clone(), "down");
        recorder.flush().await;
        recorder.resolve(key.clone());
        recorder.record(key.clone(), "down again");
        recorder.flush().await;
        assert_eq!(counts(&recorder).await, [1]);
        recorder.resolve(key);
        recorder.flush().await;
        assert!(counts(&recorder).await.is_empty());
    }
}
