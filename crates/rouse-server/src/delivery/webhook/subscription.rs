//! The state of one webhook subscription.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use rouse_protocol::wire::{DeliveryError, DeliveryStatus};
use rouse_protocol::{Cursor, DeliveryMode, SigningSecret};
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::checkpoint::RowVersion;
use super::gap::GapNotice;
use super::lazy_window::LazyWindow;
use super::window::EventOutcome;
use crate::access::Permission;
use crate::clock::WallTime;
use crate::log::{
    Batch, DeliveryNote, Ending, Feed, Progress, RowKey, SavedSubscription, SeqRange,
    SubscriptionTerms,
};
use crate::record::Position;
use crate::sender::{CallbackUrl, Outcome};
use crate::slots::Slot;
use crate::{Settings, counters};

/// How long messages are also signed with a replaced secret.
const ROTATION: Duration = Duration::from_secs(10 * 60);

/// Delays the first delivery, so that the subscriber first learns the id that it routes by.
const HEAD_START: Duration = Duration::from_millis(100);

/// The most failed attempts to record between checkpoints, which are rare if the store is failing.
const UNSAVED_FAILURES: usize = 256;

/// One webhook subscription. It has a task only while it has something to deliver.
pub(super) struct Subscription {
    pub(super) key: RowKey,
    pub(super) url: CallbackUrl,
    /// Never lock this while holding the log reader's lock.
    pub(super) state: Mutex<State>,
    pub(super) task: Mutex<TaskState>,
    pub(super) signal: Notify,
}

/// Whether a subscription's task is running.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TaskState {
    Idle,
    Running,
    /// Running, and must check for work again before it stops.
    Woken,
}

/// The part of a [`Subscription`] that changes.
pub(super) struct State {
    pub(super) permission: Permission,
    pub(super) grant: SubscriptionTerms,
    /// `None` while delivery is withheld, and once it has ended.
    pub(super) feed: Option<Feed>,
    pub(super) window: LazyWindow,
    pub(super) gap: GapNotice,
    /// How many gaps there have been, and the last one that another replica has reported.
    gaps: u64,
    pub(super) gap_told: u64,
    /// The revision of its row that this replica has applied.
    pub(super) revision: u64,
    /// Cancelled when its shard is, or may be, another replica's.
    held: CancellationToken,
    pub(super) ended: bool,
    pub(super) ending: Option<Ending>,
    /// The task stopped with work left, because the subscription expired or its shard is moving.
    pub(super) stalled: bool,
    pub(super) quota: Option<Slot>,
    /// The event that it started after. It needs its own progress until the checkpoint gets there.
    pub(super) since: u64,
    /// Notes for the next checkpoint.
    pub(super) notes: Vec<DeliveryNote>,
    pub(super) saved: Option<RowVersion>,
    suspended: bool,
    is_refusing: bool,
    /// The owner has been alerted to this outage.
    outage_told: bool,
    last_delivery_at: Option<WallTime>,
    retry_at: Option<WallTime>,
    last_error: Option<DeliveryError>,
    /// Since when the callback has seemed to be down, and why.
    failing: Option<(WallTime, DeliveryError)>,
}

impl Subscription {
    /// The subscription starts at `checkpoint` if it has no saved progress.
    pub(super) fn new(
        saved: SavedSubscription,
        url: CallbackUrl,
        checkpoint: Position,
        held: CancellationToken,
    ) -> Self {
        let progress = saved.progress.as_ref();
        let window = progress.map_or_else(|| LazyWindow::new(checkpoint), LazyWindow::restore);
        let mut gap = GapNotice::None;
        if saved.has_untold_gap() {
            gap.open(Instant::now());
        }
        let failing = progress.and_then(|progress| progress.failing);
        let state = State {
            permission: Permission::new(
                saved.principal,
                saved.name,
                saved.arguments,
                saved.payload_schema,
            ),
            grant: saved.grant,
            feed: None,
            since: window.scanned().passed(),
            window,
            gap,
            gaps: saved.gap.max(saved.gap_told),
            gap_told: saved.gap_told,
            revision: saved.revision,
            held,
            ended: false,
            ending: None,
            stalled: false,
            quota: None,
            notes: Vec::new(),
            saved: (progress.is_none() && saved.gap == 0)
                .then_some(RowVersion::caught_up(saved.applied_revision)),
            suspended: false,
            is_refusing: saved.is_refusing,
            outage_told: false,
            last_delivery_at: None,
            retry_at: None,
            last_error: failing.map(|(_, error)| error),
            failing,
        };
        Self {
            key: saved.key,
            url,
            state: Mutex::new(state),
            task: Mutex::new(TaskState::Idle),
            signal: Notify::new(),
        }
    }

    pub(super) fn give_head_start(&self) {
        self.state.lock().window.pause(Instant::now() + HEAD_START);
    }
}

impl SubscriptionTerms {
    pub(crate) fn has_lapsed(&self, now: WallTime) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }

    /// Applies the terms of a refresh.
    pub(super) fn renew(&mut self, mut next: Self, now: WallTime) {
        next.retiring = match next.secret == self.secret {
            true => self.retiring.take().filter(|(_, until)| now < *until),
            false => Some((self.secret.clone(), now.plus(ROTATION))),
        };
        *self = next;
    }

    pub(super) fn secrets(&self, now: WallTime) -> Vec<SigningSecret> {
        let retiring = self.retiring.iter().filter(|(_, until)| now < *until);
        let secrets = std::iter::once(&self.secret).chain(retiring.map(|(secret, _)| secret));
        secrets.cloned().collect()
    }
}

impl State {
    pub(super) fn may_send(&self, now: WallTime) -> bool {
        self.feed.is_some() && !self.grant.has_lapsed(now) && !self.held.is_cancelled()
    }

    /// Whether it has nothing to send and nothing to save, apart from events that it has yet to read.
    pub(super) fn has_nothing_to_do(&self) -> bool {
        self.saved == Some(RowVersion::caught_up(self.revision))
            && !(self.window.is_allocated() || self.gap.is_untold() || self.stalled)
            && self.notes.is_empty()
    }

    /// The watermark as a cursor. A gap that no `gap` message reports is flagged in the cursor, so
    /// that a client that subscribes again after expiry still learns of it.
    pub(super) fn cursor(&self) -> Cursor {
        let is_untold = match self.grant.dialect.takes_envelopes() {
            true => self.gap.has_failed(),
            false => self.gap.is_untold(),
        };
        self.window.watermark().cursor_with_gap(is_untold)
    }

    /// The number of the gap that has not been reported to the subscriber, or 0.
    pub(super) fn untold_gap(&self) -> u64 {
        if self.gap.is_untold() { self.gaps } else { 0 }
    }

    fn note_gap(&mut self, now: Instant) {
        self.gaps += 1;
        self.gap.open(now);
    }

    /// Applies a refresh that another replica has answered.
    pub(super) fn apply_refresh(&mut self, saved: &SavedSubscription, now: Instant) {
        self.grant = saved.grant.clone();
        (self.permission).apply_refresh(saved.principal.clone(), Arc::clone(&saved.payload_schema));
        (self.revision, self.gap_told) = (saved.revision, saved.gap_told);
        if self.gap_told == self.gaps {
            self.gap.take_parked();
        }
        self.resume(now);
    }

    /// Moves the window past unmatched events, since those do not wake the subscription.
    pub(super) fn skip_unmatched(&mut self) {
        if let Some(position) = self.feed.as_ref().and_then(Feed::idle_until) {
            self.window.scanned_to(position);
        }
    }

    /// Adds a batch to the window, and returns whether to read again at once.
    pub(super) fn admit(&mut self, batch: Batch, now: Instant) -> bool {
        if let Some(gap) = batch.gap {
            if gap.pruned {
                counters::given_up("retention");
            }
            self.note_gap(now);
        }
        for record in batch.records {
            self.window.admit_next(record.position, record);
        }
        self.window.scanned_to(batch.reached);
        batch.more
    }

    pub(super) fn admit_deferred(&mut self, range: SeqRange, batch: Batch, now: Instant) {
        // Gaps that sources reported were already noted on the first read.
        if batch.gap.is_some_and(|gap| gap.pruned) {
            counters::given_up("retention");
            self.note_gap(now);
        }
        let events = batch.records.into_iter().map(|it| (it.position, it));
        self.window.admit_deferred(range, events, batch.reached);
    }

    pub(super) fn lose(&mut self, seq: u64, now: Instant) {
        counters::given_up("retention");
        self.window.lose(seq);
        self.note_gap(now);
    }

    pub(super) fn finish(
        &mut self,
        id: &str,
        seq: u64,
        outcome: &Outcome,
        wall: WallTime,
        settings: &Settings,
    ) {
        let now = Instant::now();
        let fate = self
            .window
            .finish(seq, outcome, (now, fastrand::f64()), settings);
        if let Some(error) = outcome.error() {
            let reason = match outcome {
                Outcome::Throttled(_) => "throttled",
                _ => error.as_str(),
            };
            counters::attempt_failed(reason);
            if self.notes.len() < UNSAVED_FAILURES {
                let at = wall;
                self.notes.push(DeliveryNote::Failed { seq, at, reason });
            }
            self.failing = Some((self.failing.map_or(wall, |(since, _)| since), error));
            self.last_error = Some(error);
            let due = self.window.next_timer();
            self.retry_at = due.map(|due| wall.plus(due.saturating_duration_since(now)));
        }
        let is_refusing = match outcome {
            Outcome::Accepted(_) => false,
            Outcome::Refused(StatusCode::GONE) => true,
            _ => self.is_refusing,
        };
        if std::mem::replace(&mut self.is_refusing, is_refusing) != is_refusing {
            let since = is_refusing.then_some(wall);
            self.notes.push(DeliveryNote::RefusingSince(since));
        }
        // Any attempt that settles an event shows that the callback is up.
        if fate != EventOutcome::Unsettled {
            (self.failing, self.outage_told) = (None, false);
        }
        match fate {
            EventOutcome::Delivered => {
                counters::delivered(DeliveryMode::Webhook, 1);
                (self.last_delivery_at, self.last_error) = (Some(wall), None);
                self.gap.retry(now);
            }
            EventOutcome::Refused => self.give_up(seq, "refused"),
            EventOutcome::GivenUp => {
                let reason = outcome.error().map_or("failed", DeliveryError::as_str);
                tracing::warn!(
                    subscription = id,
                    reason,
                    "gave up on an event that the callback keeps failing"
                );
                self.give_up(seq, reason);
                self.note_gap(now);
            }
            EventOutcome::Unsettled => {}
        }

        let suspended = self.window.is_suspended(settings);
        if suspended && !self.suspended {
            counters::suspended();
            let reason = outcome.error().map(DeliveryError::as_str);
            tracing::warn!(
                subscription = id,
                reason,
                "suspended; its events are held until the callback answers"
            );
        }
        self.suspended = suspended;
    }

    /// Returns the cause of a suspension, once for each outage.
    pub(super) fn take_new_outage(&mut self) -> Option<DeliveryError> {
        let (_, error) = self.suspension()?;
        (!std::mem::replace(&mut self.outage_told, true)).then_some(error)
    }

    fn give_up(&mut self, seq: u64, reason: &'static str) {
        counters::given_up(reason);
        self.notes.push(DeliveryNote::GivenUp { seq, reason });
    }

    /// If it is suspended: since when every attempt has failed, and why the last one did.
    pub(super) fn suspension(&self) -> Option<(WallTime, DeliveryError)> {
        self.failing.filter(|_| self.suspended)
    }

    pub(super) fn progress(&self) -> Progress {
        Progress {
            failing: self.failing,
            retry_at: self.failing.and(self.retry_at),
            ..self.window.progress()
        }
    }

    /// Lifts any suspension, and returns the delivery status from before.
    pub(super) fn resume(&mut self, now: Instant) -> DeliveryStatus {
        let mut status = DeliveryStatus::default();
        status.active = !std::mem::take(&mut self.suspended);
        status.last_delivery_at = self.last_delivery_at.map(WallTime::iso_8601);
        status.last_error = self.last_error;
        status.failed_since = self.failing.map(|(since, _)| since.iso_8601());
        let pause = self.window.paused_for(now);
        if let Some(pause) = pause.filter(|_| self.failing.is_some()) {
            status.throttled = Some(true);
            status.retry_after_ms = Some(pause.as_millis() as u64);
        }
        self.window.resume();
        status
    }
}
