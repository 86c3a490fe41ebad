//! What each client sent and saw. Events are identified by their serial numbers.

use std::{collections::BTreeMap, time::Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;

pub(super) const TENANTS: usize = 3;

#[derive(Default)]
pub(super) struct History {
    /// Every event that was ever sent, indexed by serial number.
    pub(super) published: Vec<Published>,
    pub(super) subscribers: BTreeMap<usize, Subscriber>,
    pub(super) readers: Vec<Reader>,
}

impl History {
    pub(super) fn accepted(&self) -> usize {
        self.published.iter().filter_map(|it| it.accepted).count()
    }
}

#[derive(Clone)]
pub(super) struct Published {
    pub(super) tenant: usize,
    pub(super) first_sent: Instant,
    pub(super) accepted: Option<Instant>,
}

/// A webhook subscription.
#[derive(Default)]
pub(super) struct Subscriber {
    pub(super) tenant: usize,
    /// The log position of the first cursor. `None` until the subscriber has a cursor.
    pub(super) start: Option<u64>,
    pub(super) granted: Option<Instant>,
    pub(super) attempts: Vec<Attempt>,
    /// When each cursor arrived, and its log position.
    pub(super) cursors: Vec<(Instant, u64)>,
    pub(super) gaps: Vec<Instant>,
    pub(super) was_ended: bool,
}

pub(super) struct Attempt {
    pub(super) serial: usize,
    pub(super) at: Instant,
    pub(super) taken: bool,
}

/// A client that polls or streams, starting before the first event.
pub(super) struct Reader {
    pub(super) mode: &'static str,
    pub(super) tenant: usize,
    pub(super) serials: Vec<usize>,
    pub(super) was_truncated: bool,
}

/// An event in the log.
#[derive(Clone, Copy)]
pub(super) struct Logged {
    pub(super) number: u64,
    pub(super) serial: usize,
}

pub(super) fn serial_of(occurrence: &Value) -> Option<usize> {
    occurrence["data"]["serial"].as_u64().map(|it| it as usize)
}

/// A cursor's log position: the number of the last event before it. Real clients must treat cursors
/// as opaque.
pub(super) fn passed_by(cursor: &Value) -> Option<u64> {
    const JUST_BEFORE: u8 = 2;
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor.as_str()?).ok()?;
    let (kind, rest) = bytes.split_first()?;
    Some(u64::from_be_bytes(*rest.first_chunk()?) - u64::from(*kind & JUST_BEFORE != 0))
}
