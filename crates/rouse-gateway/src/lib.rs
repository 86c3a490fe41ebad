//! Takes events in from outside, and serves them over MCP. Internal to Rouse: nothing here is a
//! stable API.
//!
//! A [`Config`] names the [`sources`], declares [`event_types`] and grants tokens. A [`Gateway`]
//! runs it. Events come in by request or by [`polling`]. Either way, [`ingest`] cuts each down to
//! its declared fields and hands it to the log of `rouse-server`, which does all delivery. A
//! request is answered with 2xx only once its events are on disk. [`diagnostics`] has what went
//! wrong lately.
//!
//! An [`OwnerPublisher`] adds events through the store, with or without a running gateway.

mod config;
mod counters;
pub mod diagnostics;
pub mod event_files;
pub mod event_types;
mod formats;
mod gateway;
pub mod ingest;
mod limits;
pub mod mcp;
mod owner_publisher;
pub mod polling;
pub mod requests;
mod rollout;
mod router;
pub mod sources;

use rouse_store::Component;

pub use config::Config;
pub use event_types::Declaration;
pub use gateway::{Gateway, StartError};
pub use ingest::Source;
pub use limits::{LimitKeys, Limits};
pub use owner_publisher::{InputRecord, OwnerPublisher};
pub use requests::{Cause, Rejection};

/// The gateway's own tables. It also uses those of the log, the tokens and the notices.
pub const COMPONENTS: &[Component] = &[
    Component::new("event_files", include_str!("event_files/schema.sql")),
    Component::new("intake_faults", include_str!("diagnostics/schema.sql")),
    Component::new("polling", include_str!("polling/schema.sql")),
    Component::new("rollout", include_str!("rollout/schema.sql")),
];
