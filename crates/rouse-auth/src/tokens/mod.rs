//! Rouse's own bearer tokens.
//!
//! A token is in the configuration ([`TokenConfig`]) or in the store ([`TokenStore`]). A running
//! server looks both up in its [`TokenCache`]. An agent's token is always in the store.

mod agents;
mod cache;
mod config;
mod pinned;
mod removals;
mod rights;
mod store;

use std::time::Duration;

pub use self::agents::{new_agent_secret, revoke_agent};
pub(crate) use self::cache::KnownToken;
pub use self::cache::TokenCache;
pub use self::config::{TokenConfig, check_name, check_tokens};
pub use self::pinned::PinnedFilters;
pub use self::removals::Customer;
pub use self::rights::{Grant, Rights};
pub(crate) use self::rights::{covers, values_of};
pub use self::store::{StoredToken, TokenError, TokenStore};
pub(crate) use self::store::{create_state, insert_token, withdraw};

/// Starts each secret that Rouse makes, so that people and secret scanners can tell what it is.
pub(crate) const PREFIX: &str = "rouse_";

/// How long a server relies on its copy of the stored tokens before it asks the store again.
pub(crate) const LEASE: Duration = Duration::from_millis(100);
