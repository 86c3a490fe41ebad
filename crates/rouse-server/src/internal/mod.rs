//! What only the `rouse` binary needs, behind the `internal` feature. It may change in any release.
//!
//! The feature also adds a few methods to the public types, which are just as unstable.
#![allow(missing_docs)]

pub mod admin;
pub mod history;
pub mod stateless;

use rouse_protocol::Cursor;
use tokio::sync::mpsc;

use crate::Events;
pub use crate::delivery::webhook::alerts::{AlertKind, SubscriptionAlert};
pub use crate::mcp::listen;
pub use crate::mcp::raw_reply::{LongLived, RawReply};
pub use crate::plain_json::{PlainData, pick};
pub use crate::principal::Proof;
use crate::record::Position;

/// All alerts about webhook subscriptions since the start. Only the first caller gets them.
pub fn take_alerts(events: &Events) -> Option<mpsc::Receiver<SubscriptionAlert>> {
    events.webhooks.alerts.take()
}

/// Reads a cursor and writes it again, for the fuzzer. `None` if it is not one of ours.
pub fn rewrite_cursor(cursor: &Cursor) -> Option<Cursor> {
    Position::from_cursor_with_gap(cursor).map(|(position, gap)| position.cursor_with_gap(gap))
}
