//! Whether this machine's clock is right, as far as other servers and the store can tell.

use std::time::{Duration, SystemTime};

use rouse_server::admin;
use rouse_store::Store;

use super::{Finding, Verdict};

/// A `Date` header is only so exact, after caches and slow replies.
const TOLERANCE: Duration = Duration::from_secs(60);
const FIX: &str =
    "tokens can fail at one minute, and signatures at five. Turn on time synchronization";

/// How far another server's clock is from ours.
pub(super) struct Skew {
    host: String,
    amount: Duration,
    direction: &'static str,
}

impl Skew {
    pub(super) fn new(host: &str, theirs: SystemTime, ours: SystemTime) -> Self {
        let (amount, direction) = match ours.duration_since(theirs) {
            Ok(ahead) => (ahead, "ahead of"),
            Err(behind) => (behind.duration(), "behind"),
        };
        Self {
            host: host.to_owned(),
            amount,
            direction,
        }
    }

    pub(super) fn is_large(&self) -> bool {
        self.amount > TOLERANCE
    }
}

pub(super) async fn check(store: Option<&Store>, skews: &[Skew]) -> Finding {
    let worst = skews.iter().max_by_key(|skew| skew.amount);
    if let Some(Skew {
        host,
        amount,
        direction,
    }) = worst.filter(|skew| skew.is_large())
    {
        let seconds = amount.as_secs();
        return Verdict::Fail.on(
            "clock",
            format!("it is {seconds} s {direction} that of {host}; {FIX} on whichever is wrong"),
        );
    }
    if let Some(store) = store
        && let Ok(Some(latest)) = admin::last_stored(store, None).await
        && latest > jiff::Timestamp::now() + TOLERANCE
    {
        return Verdict::Warn.on("clock", format!("an event was stored at {latest:.0}, so the clock is behind or once ran ahead; {FIX}"));
    }
    Verdict::Ok.on(
        "clock",
        match skews.len() {
            0 => "not behind the store; there was no server to compare it with",
            _ => "agrees with the servers that answered",
        },
    )
}
