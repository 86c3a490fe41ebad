//! `[oauth]`, and access tokens from an external OAuth issuer.
//!
//! A [`Verifier`] checks a token and returns its [`Claims`]. It needs no store and no log.
//! [`Config`] maps those claims to rights and pins.

mod claims;
mod config;
mod introspection;
mod issuer;
mod keys;
mod resource;
mod verifier;

pub use self::claims::{Claims, InvalidToken};
pub use self::config::{Config, check_scope};
pub use self::introspection::Introspection;
pub use self::issuer::{IssuerError, IssuerProfile};
pub use self::resource::{METADATA_PATH, Resource};
pub use self::verifier::{Trust, Verifier, VerifyError, is_jwt};
