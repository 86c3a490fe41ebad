//! Takes events in from outside, and serves them over MCP. Internal to Rouse: nothing here is a
//! stable API.
//!
//! A [`Config`] names the sources, declares event types and grants tokens. A [`Gateway`] runs it:
//! each request is verified (by a provider's signature or a bearer token), cut down to its declared
//! fields, and handed to the log of `rouse-server`, which does all delivery. It answers 2xx only once
//! the event is on disk.
//!
//! Commands work through the store, with or without a running gateway: [`TokenStore`] makes and
//! revokes tokens, and [`OwnerPublisher`] adds events. [`oauth`] checks other issuers' tokens, and
//! needs neither.

mod auth;
mod body;
mod catalog;
mod config;
mod counters;
mod declaration;
mod gateway;
mod json;
pub mod oauth;
mod owner;
mod projection;
mod rejection;
mod routes;
mod signatures;
mod sources;
mod throttle;
mod tokens;
mod tools;

pub use config::{Config, Limits, Source, Token};
pub use declaration::Declaration;
pub use gateway::{Gateway, StartError};
pub use owner::{OwnerPublisher, Record};
pub use rejection::Rejection;
pub use routes::{Server, secret_url};
pub use tokens::{Rights, StoredToken, TokenError, TokenStore};
