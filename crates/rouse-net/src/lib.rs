//! The rules that Rouse's HTTP requests share. Internal to Rouse: nothing here is a stable API.
//!
//! `client_for`, behind the `client` feature, sets up every reqwest client, and `clippy.toml` bans
//! the other ways. The webhook sender of `rouse-server` has a connection pool of its own.

pub mod backoff;
#[cfg(feature = "client")]
mod client;
mod headers;
mod loopback;
mod public;
#[cfg(feature = "tls")]
pub mod tls;

#[cfg(feature = "client")]
pub use client::{client_for, failure_cause, follow_redirects};
pub use headers::{bearer_token, http_date, retry_after};
pub use loopback::{is_loopback, is_loopback_host, may_be_loopback};
pub use public::is_public;
