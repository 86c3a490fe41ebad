//! Saves delivery progress. Caught-up subscriptions share one position, so a successful delivery
//! writes nothing, and an idle subscription is never visited.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Webhooks;
use super::subscription::{State, Subscription, TaskState};
use crate::StorageError;
use crate::log::{Checkpoint, ProgressUpdate, Shard};
use crate::record::Position;

const KEPT_ROOM: usize = 4096;

/// What the previous checkpoint covered.
#[derive(Default)]
pub(super) struct LastSaved {
    /// The fully loaded shards. Only their checkpoints may move.
    pub(super) shards: BTreeSet<Shard>,
    pub(super) position: Option<Position>,
}

/// A summary of a subscription's row, to detect whether the row needs saving again.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct RowVersion {
    behind: Option<(u64, u64)>,
    gap: u64,
    revision: u64,
}

impl RowVersion {
    pub(super) fn caught_up(revision: u64) -> Self {
        Self {
            behind: None,
            gap: 0,
            revision,
        }
    }

    fn of(state: &State, shared: Position) -> Self {
        let (window, scanned) = (&state.window, state.window.scanned().passed());
        let caught_up = window.watermark().passed() >= shared.seq && state.since <= shared.seq;
        // Waiting on the same events while the log grows is no progress worth a write.
        let scanned = if window.is_empty() { scanned } else { 0 };
        Self {
            behind: (!caught_up).then_some((window.revision(), scanned)),
            gap: state.untold_gap(),
            revision: state.revision,
        }
    }
}

impl Webhooks {
    /// Includes the subscription in checkpoints until it is caught up and idle.
    pub(super) fn mark_busy(&self, subscription: &Arc<Subscription>) {
        let entry = (subscription.key.clone(), Arc::clone(subscription));
        self.busy.lock().entry(entry.0).or_insert(entry.1);
    }

    /// Saves progress, and returns the shared position that was saved.
    pub(crate) async fn checkpoint(&self) -> Result<Position, StorageError> {
        let mut last = self.saved.lock().await;
        // Read the head first: any subscription that matched an event up to it is busy by now.
        let shared = self.core.log.head();
        let busy: Vec<_> = self.busy.lock().values().cloned().collect();

        let mut checkpoint = Checkpoint {
            shards: last.shards.iter().copied().collect(),
            shared,
            changed: Vec::new(),
            notes: Vec::new(),
            ended: Vec::new(),
        };
        let seen: Vec<_> = busy
            .iter()
            .map(|busy| gather(busy, &mut checkpoint))
            .collect();
        let unchanged = checkpoint.changed.is_empty()
            && checkpoint.notes.is_empty()
            && checkpoint.ended.is_empty();
        if !last.shards.is_empty() && (last.position != Some(shared) || !unchanged) {
            if let Err(error) = self.core.log.backend.save_checkpoint(checkpoint).await {
                // The write may still have committed, so the rows' contents are unknown.
                busy.iter().for_each(|it| it.state.lock().saved = None);
                return Err(error);
            }
            last.position = Some(shared);
        }
        for (subscription, seen) in busy.iter().zip(seen) {
            self.note_saved(subscription, seen);
        }
        // The map may have held every subscription.
        self.busy.lock().shrink_to(busy.len().min(KEPT_ROOM));
        Ok(shared)
    }

    fn note_saved(&self, subscription: &Subscription, seen: Snapshot) {
        let Snapshot::Live { mark, notes } = seen else {
            self.busy.lock().remove(&subscription.key);
            return;
        };
        let mut state = subscription.state.lock();
        state.saved = Some(mark);
        state.notes.drain(..notes);
        let all_saved = mark.behind.is_none()
            && (mark.gap, mark.revision) == (state.untold_gap(), state.revision)
            && state.notes.is_empty();
        // Hold both locks, so that a wake either comes first or marks it busy again.
        let task = subscription.task.lock();
        if all_saved && *task == TaskState::Idle && state.feed.is_some() && !state.stalled {
            self.busy.lock().remove(&subscription.key);
        }
    }
}

#[derive(Clone, Copy)]
enum Snapshot {
    Ended,
    Live { mark: RowVersion, notes: usize },
}

fn gather(subscription: &Subscription, checkpoint: &mut Checkpoint) -> Snapshot {
    let (key, state) = (&subscription.key, &mut *subscription.state.lock());
    let update = |state: &State, is_behind: bool| ProgressUpdate {
        key: key.clone(),
        progress: is_behind.then(|| state.progress()),
        gap: state.untold_gap(),
        revision: state.revision,
        ending: state.ending.clone(),
    };
    let notes = state.notes.iter().map(|note| (key.clone(), note.clone()));
    checkpoint.notes.extend(notes);
    if state.ended {
        checkpoint.ended.push(update(state, true));
        return Snapshot::Ended;
    }
    state.skip_unmatched();
    let mark = RowVersion::of(state, checkpoint.shared);
    if state.saved != Some(mark) {
        checkpoint
            .changed
            .push(update(state, mark.behind.is_some()));
    }
    Snapshot::Live {
        mark,
        notes: state.notes.len(),
    }
}
