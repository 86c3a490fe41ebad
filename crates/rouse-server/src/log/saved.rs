//! The stored form of webhook subscriptions. The JSON is persisted, so fields can only be added.

use std::collections::BTreeMap;
use std::sync::Arc;

use rouse_protocol::wire::DeliveryError;
use rouse_protocol::{Dialect, SigningSecret};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Shard;
use crate::Principal;
use crate::clock::WallTime;
use crate::matching::Arguments;
use crate::record::Position;

/// A row's key. `incarnation` keeps a late write from changing a newer subscription with that id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowKey {
    pub(crate) id: Arc<str>,
    pub(crate) incarnation: i64,
}

/// A webhook subscription's row.
#[derive(Clone)]
pub(crate) struct SavedSubscription {
    pub(crate) key: RowKey,
    pub(crate) principal: Principal,
    pub(crate) name: String,
    pub(crate) arguments: Arguments,
    pub(crate) payload_schema: Arc<Value>,
    pub(crate) url: String,
    pub(crate) grant: SubscriptionTerms,
    /// `None` if it is caught up, and so is at its shard's checkpoint.
    pub(crate) progress: Option<Progress>,
    /// The number of its latest gap, counted from 1, or 0 once that gap has been reported.
    pub(crate) gap: u64,
    /// The latest gap that was reported by a replica that does not hold its shard.
    pub(crate) gap_told: u64,
    /// Rises with each request that such a replica answers.
    pub(crate) revision: u64,
    /// The revision that its progress was last saved with.
    pub(crate) applied_revision: u64,
    /// Its callback has answered 410, and has taken no event since.
    pub(crate) is_refusing: bool,
}

impl SavedSubscription {
    pub(crate) fn has_untold_gap(&self) -> bool {
        self.gap > self.gap_told
    }
}

/// Subscriptions as the store has them, in one snapshot.
#[derive(Default)]
pub(crate) struct LoadedShards {
    pub(crate) checkpoints: BTreeMap<Shard, Position>,
    pub(crate) subscriptions: Vec<SavedSubscription>,
}

/// Who wants a subscription ended.
#[derive(Clone, Copy)]
pub(crate) enum Removal {
    ByOwner,
    BySubscriber,
}

/// The expiry, dialect and secrets of a subscription, which a refresh replaces.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SubscriptionTerms {
    pub(crate) expires_at: Option<WallTime>,
    pub(crate) dialect: Dialect,
    pub(crate) secret: SigningSecret,
    /// The previous secret, and until when messages are signed with it too.
    pub(crate) retiring: Option<(SigningSecret, WallTime)>,
}

/// The delivery progress of a subscription that is behind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Every matching event up to here is settled, except those listed below.
    pub(crate) scanned: Position,
    pub(crate) unsettled: Vec<Unsettled>,
    /// The matching events in these are unsettled too. The oldest comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) deferred: Vec<SeqRange>,
    /// Since when every attempt has failed, and why the last one did.
    pub(crate) failing: Option<(WallTime, DeliveryError)>,
    /// When the next attempt is due. It is only shown: after a start, every event is due at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry_at: Option<WallTime>,
}

impl Progress {
    pub(crate) fn at(scanned: Position) -> Self {
        Self {
            scanned,
            unsettled: Vec::new(),
            deferred: Vec::new(),
            failing: None,
            retry_at: None,
        }
    }

    /// Everything up to here is settled.
    pub(crate) fn watermark(&self) -> Position {
        let oldest = self.oldest_unsettled();
        oldest.unwrap_or(self.scanned)
    }

    /// Whether event `seq`, if it matches, has yet to be delivered or given up.
    pub(crate) fn is_unsettled(&self, seq: u64) -> bool {
        seq > self.scanned.passed()
            || self.unsettled.iter().any(|it| it.position.seq == seq)
            || self.deferred.iter().any(|range| range.contains(seq))
    }

    /// The position before the oldest event that has been read but not settled.
    pub(crate) fn oldest_unsettled(&self) -> Option<Position> {
        let listed = self.unsettled.first().map(|it| it.position.just_before());
        let deferred = self.deferred.first().map(|range| range.from);
        let both = listed.into_iter().chain(deferred);
        both.min_by_key(|place| place.passed())
    }
}

/// A part of the log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SeqRange {
    /// The position before its first event.
    pub(crate) from: Position,
    /// The number of its last event.
    pub(crate) last: u64,
}

impl SeqRange {
    pub(crate) fn contains(self, seq: u64) -> bool {
        self.from.passed() < seq && seq <= self.last
    }
}

/// A part of the log that the owner wants sent to a subscription again.
pub(crate) struct ReplayRequest {
    pub(crate) id: i64,
    pub(crate) subscription: String,
    pub(crate) range: SeqRange,
}

/// An event that has been read, and is neither delivered nor given up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unsettled {
    pub(crate) position: Position,
    pub(crate) failures: usize,
}

impl Unsettled {
    pub(crate) fn new(position: Position) -> Self {
        Self {
            position,
            failures: 0,
        }
    }
}

/// A record of a delivery problem, for the owner. A successful delivery leaves none.
#[derive(Clone)]
pub(crate) enum DeliveryNote {
    Failed {
        seq: u64,
        at: WallTime,
        reason: &'static str,
    },
    /// The owner can replay the event.
    GivenUp {
        seq: u64,
        reason: &'static str,
    },
    Replayed {
        seq: u64,
    },
    /// The window has taken over the [`ReplayRequest`] with this id.
    ReplayStarted(i64),
    /// The callback has begun to answer 410, or with `None` has taken an event again.
    RefusingSince(Option<WallTime>),
}

/// One atomic save of how far delivery has come.
pub(crate) struct Checkpoint {
    pub(crate) shards: Vec<Shard>,
    /// The position of those shards' subscriptions that have no progress of their own.
    pub(crate) shared: Position,
    pub(crate) changed: Vec<ProgressUpdate>,
    pub(crate) notes: Vec<(RowKey, DeliveryNote)>,
    /// Ended subscriptions. One that another replica has just refreshed is kept, with this progress.
    pub(crate) ended: Vec<ProgressUpdate>,
}

impl Checkpoint {
    /// The latest position that it saves.
    pub(crate) fn furthest(&self) -> Position {
        let updates = self.changed.iter().chain(&self.ended);
        let own = updates.filter_map(|it| Some(it.progress.as_ref()?.scanned));
        let later = own.filter(|it| it.seq > self.shared.seq);
        later.max_by_key(|it| it.seq).unwrap_or(self.shared)
    }
}

/// The fields of a [`SavedSubscription`] that delivery changes, and the revision that it knows.
pub(crate) struct ProgressUpdate {
    pub(crate) key: RowKey,
    pub(crate) progress: Option<Progress>,
    pub(crate) gap: u64,
    pub(crate) revision: u64,
    pub(crate) ending: Option<Ending>,
}

/// When and why a subscription ended. Its row stays for the owner to read.
#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) at: WallTime,
    pub(crate) reason: EndReason,
}

/// Why a subscription ended.
#[derive(Clone)]
pub(crate) enum EndReason {
    Lapsed,
    Failing(DeliveryError),
    /// The configuration changed in this way.
    Changed(String),
    Revoked,
    Removed,
    Unsubscribed,
}

impl EndReason {
    /// Its name in the store.
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Lapsed => "lapsed",
            Self::Failing(_) => "failing",
            Self::Changed(_) => "changed",
            Self::Revoked => "revoked",
            Self::Removed => "removed",
            Self::Unsubscribed => "unsubscribed",
        }
    }

    /// Its name in the counters and the log.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Changed(_) | Self::Revoked => "access",
            _ => self.word(),
        }
    }

    /// A clause that follows the word "since".
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Lapsed => "its client did not refresh it".to_owned(),
            Self::Failing(error) => format!(
                "its callback failed ({}) for longer than `retention`",
                error.as_str()
            ),
            Self::Changed(cause) => cause.clone(),
            Self::Revoked => "its client's access was revoked".to_owned(),
            Self::Removed => "the owner removed it".to_owned(),
            Self::Unsubscribed => "its client unsubscribed".to_owned(),
        }
    }
}
