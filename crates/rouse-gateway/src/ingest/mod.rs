//! The way from a source into the log, and the traits that a kind of source implements.
//!
//! A kind's settings implement [`SourceKind`]. If a provider calls it, they implement [`Webhook`]
//! too, and a [`Scheme`](signature::Scheme) describes the provider's signature. If it fetches its
//! events, it has a [`SourceTask`], which [`polling`](crate::polling) makes crash-safe. Either way
//! the source hands over [`RawEvent`]s, which are cut down to their declared fields and stored.

mod context;
mod event;
pub(crate) mod form;
pub(crate) mod locator;
mod pipeline;
pub(crate) mod route;
pub mod signature;
mod source;
mod webhook;

pub use self::context::SourceContext;
pub(crate) use self::event::ProjectedEvent;
pub use self::event::{JsonBody, RawEvent};
pub(crate) use self::pipeline::{Pipeline, Snapshot, Trim, gap_notice};
pub use self::source::{HealthCheck, Source, SourceKind, SourceTask};
pub use self::webhook::{Webhook, WebhookOutcome, WebhookRequest, header};
