//! Acquires and releases shards, and applies the changes that other processes write to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Webhooks;
use super::subscription::{Subscription, TaskState};
use crate::StorageError;
use crate::log::{
    DeliveryNote, EndReason, LoadedShards, RowKey, SavedSubscription, Shard, Unsettled,
};
use crate::sender::CallbackUrl;

/// How long a handover waits for running attempts. The next replica repeats unfinished ones.
const HANDOVER: Duration = Duration::from_secs(2);
const HANDOVER_POLL: Duration = Duration::from_millis(20);
/// How many subscriptions start at once. Each separately reads the events stored meanwhile.
const STARTING_TOGETHER: usize = 1000;

/// Shards, each with a token that is cancelled when its deliveries must stop.
pub(super) type Shards = BTreeMap<Shard, CancellationToken>;

impl Webhooks {
    /// Releases lost and surplus shards, and takes free ones. Returns whether it took any.
    pub(crate) async fn balance(self: &Arc<Self>) -> Result<bool, StorageError> {
        let backend = &self.core.log.backend;
        let held = self.serving.read().await.clone();
        let (lost, held): (Shards, Shards) = held.into_iter().partition(|it| it.1.is_cancelled());
        let surplus = Shards::from_iter(held.into_iter().skip(backend.share()));
        self.release_shards(lost, false).await;
        self.release_shards(surplus, true).await;

        let taken = Shards::from_iter(backend.take_shards().await?);
        if taken.is_empty() {
            return Ok(false);
        }
        let mut serving = self.serving.write().await;
        if let Err(error) = self.load_shards(&taken).await {
            drop(serving);
            self.release_shards(taken, false).await;
            return Err(error);
        }
        serving.extend(taken);
        Ok(true)
    }

    async fn load_shards(self: &Arc<Self>, shards: &Shards) -> Result<(), StorageError> {
        let mut saved = self.saved.lock().await;
        let backend = &self.core.log.backend;
        let loaded = backend.load(Vec::from_iter(shards.keys().copied()), false);
        let loaded = loaded.await?;
        self.sync_with_replicas().await?;
        self.start_all(loaded, shards).await?;
        saved.shards.extend(shards.keys());
        saved.position = None;
        Ok(())
    }

    async fn release_shards(&self, shards: Shards, may_save: bool) {
        if shards.is_empty() {
            return;
        }
        let is_leaving = |key: &RowKey| shards.contains_key(&Shard::of(&key.id));
        (self.serving.write().await).retain(|shard, _| !shards.contains_key(shard));
        shards.values().for_each(CancellationToken::cancel);
        let mut leaving = self.all();
        leaving.retain(|subscription| is_leaving(&subscription.key));
        if may_save {
            leaving.iter().for_each(|it| it.signal.notify_one());
            let deadline = Instant::now() + HANDOVER;
            while Instant::now() < deadline
                && leaving.iter().any(|it| *it.task.lock() != TaskState::Idle)
            {
                sleep(HANDOVER_POLL).await;
            }
            if let Err(error) = self.checkpoint().await {
                tracing::warn!("another replica will repeat some deliveries: {error}");
            }
        }

        let mut saved = self.saved.lock().await;
        for subscription in leaving {
            self.forget(&subscription, &mut subscription.state.lock());
        }
        self.busy.lock().retain(|key, _| !is_leaving(key));
        for shard in shards.keys() {
            saved.shards.remove(shard);
            self.core.log.backend.release(*shard);
        }
    }

    /// Call this between reading another replica's rows and acting on them. They may depend on
    /// tokens, a configuration and events that this replica has not seen yet.
    async fn sync_with_replicas(self: &Arc<Self>) -> Result<(), StorageError> {
        let log = &self.core.log;
        if log.backend.is_shared() {
            if let Some(refresh) = &self.core.access.refresh {
                refresh().await?;
            }
            self.update_may_end().await?;
        }
        log.catch_up().await
    }

    async fn update_may_end(self: &Arc<Self>) -> Result<(), StorageError> {
        let may_end = self.core.log.backend.has_latest_configuration().await?;
        if self.may_end.swap(may_end, Relaxed) != may_end {
            self.review_all();
        }
        Ok(())
    }

    async fn start_all(
        self: &Arc<Self>,
        loaded: LoadedShards,
        shards: &Shards,
    ) -> Result<(), StorageError> {
        let removals = self.core.log.backend.removals().await?;
        (self.subscriptions.lock()).reserve(loaded.subscriptions.len());
        let mut caught_up = Vec::new();
        for saved in loaded.subscriptions {
            let (shard, is_caught_up) = (Shard::of(&saved.key.id), saved.progress.is_none());
            let url = CallbackUrl::parse(&saved.url).map_err(|it| StorageError::new(it.message))?;
            let (checkpoint, held) = (loaded.checkpoints[&shard], shards[&shard].clone());
            let subscription = Arc::new(Subscription::new(saved, url, checkpoint, held));
            match removals.get(&subscription.key) {
                Some(removal) => self.apply_removal(&subscription, *removal),
                None if is_caught_up => caught_up.push(subscription),
                None => {
                    subscription.give_head_start();
                    self.install(subscription, None);
                }
            }
        }
        let at_head = self.catch_up_together(caught_up).await?;
        for group in at_head.chunks(STARTING_TOGETHER) {
            for subscription in self.catch_up_together(group.to_vec()).await? {
                self.install(subscription, None);
            }
        }
        Ok(())
    }

    /// Applies what commands and other replicas have written.
    pub(crate) async fn apply_store_changes(self: &Arc<Self>) -> Result<(), StorageError> {
        let backend = &self.core.log.backend;
        if let Some(erased) = self.core.log.forget_erased().await? {
            for subscription in self.all() {
                if (subscription.state.lock().window).erase(|seq| erased.contains(seq)) {
                    self.wake(&subscription);
                }
            }
        }
        if backend.is_shared() {
            self.apply_replica_requests().await?;
        }
        for (key, removal) in backend.removals().await? {
            if let Some(subscription) = self.find(&key.id).filter(|found| found.key == key) {
                self.apply_removal(&subscription, removal);
            }
        }
        let mut replayed = false;
        for (id, position) in backend.replays().await? {
            if let Some(subscription) = self.find(&id) {
                let state = &mut *subscription.state.lock();
                state.window.admit(Unsettled::new(position), None);
                state
                    .notes
                    .push(DeliveryNote::Replayed { seq: position.seq });
                self.wake(&subscription);
                replayed = true;
            }
        }
        for request in backend.replay_requests().await? {
            if let Some(subscription) = self.find(&request.subscription) {
                let state = &mut *subscription.state.lock();
                state.skip_unmatched();
                state.window.replay(request.range);
                state.notes.push(DeliveryNote::ReplayStarted(request.id));
                self.wake(&subscription);
                replayed = true;
            }
        }
        if replayed {
            self.checkpoint().await?;
        }
        Ok(())
    }

    /// Applies the subscribes and refreshes that other replicas have answered.
    async fn apply_replica_requests(self: &Arc<Self>) -> Result<(), StorageError> {
        // The lock holds off requests, so memory cannot become newer than the loaded rows.
        let serving = self.serving.write().await;
        let _no_checkpoint = self.saved.lock().await;
        let backend = &self.core.log.backend;
        let mut loaded = (backend.load(Vec::from_iter(serving.keys().copied()), true)).await?;
        let is_known = |saved: &SavedSubscription| {
            let found = self.find(&saved.key.id).filter(|it| it.key == saved.key);
            let found = found.or_else(|| self.busy.lock().get(&saved.key).cloned());
            found.is_some_and(|found| found.state.lock().revision == saved.revision)
        };
        loaded.subscriptions.retain(|saved| !is_known(saved));
        if loaded.subscriptions.is_empty() {
            return self.update_may_end().await;
        }
        self.sync_with_replicas().await?;
        loaded.subscriptions.retain(|saved| !self.apply_row(saved));
        self.start_all(loaded, &serving).await
    }

    /// Applies a row to its running subscription. Returns false if the row must be started instead.
    fn apply_row(self: &Arc<Self>, saved: &SavedSubscription) -> bool {
        let Some(subscription) = self.find(&saved.key.id) else {
            return false;
        };
        let state = &mut *subscription.state.lock();
        if state.ended || subscription.key != saved.key {
            self.end(&subscription, state, EndReason::Unsubscribed);
            return false;
        }
        state.apply_refresh(saved, Instant::now());
        self.review(&subscription, state);
        self.wake(&subscription);
        true
    }
}
