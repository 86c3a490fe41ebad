//! Finds out who is calling. Internal to Rouse: nothing here is a stable API.
//!
//! An [`Authenticator`] turns a request's credential into a [`Caller`], or refuses it with an
//! [`AuthError`]. Each kind of credential has a folder: [`tokens`] are Rouse's own, [`oauth`]
//! checks those of another issuer, [`issuer`] is the built-in one, and [`sessions`] are the owner's
//! sign-ins to the console. [`keys`] holds what Rouse proves its own identity with.

mod address;
mod authenticator;
mod error;
mod front;
pub mod issuer;
pub mod keys;
pub mod oauth;
pub mod sessions;
mod throttle;
pub mod tokens;
mod urls;

use rouse_store::Component;

pub use address::ClientAddress;
pub use authenticator::{AccessToken, Authenticator, Caller, Purpose};
pub use error::AuthError;
pub use front::{CallerSigner, FrontCaller};
pub use throttle::{OverLimit, Throttle};
pub use urls::{route_url, secret_url, secure_url};

/// The tables of tokens, grants, sessions and keys.
pub const COMPONENTS: &[Component] = &[
    Component {
        first_rows: tokens::create_state,
        ..Component::new("gateway", include_str!("tokens/schema.sql"))
    },
    Component::new("agent_tokens", include_str!("tokens/agents/schema.sql")),
    Component::new("console", include_str!("sessions/schema.sql")),
    Component::new("issuer", include_str!("issuer/schema.sql")),
    Component::new("server_keys", include_str!("keys/schema.sql")),
];
