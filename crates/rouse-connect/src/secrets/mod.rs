//! Encrypts secrets for the store, and keeps them out of whatever is logged, shown or sent.

mod column;
pub(crate) mod detect;
mod earlier;
mod encodings;
mod encryption;
pub(crate) mod in_config;
mod key;
pub(crate) mod known;
mod private_file;
mod redactor;

pub(crate) use self::{
    column::{SealedColumn, SealedValue},
    key::Key,
    redactor::{REDACTED, SHORTEST_SECRET},
};
pub use self::{
    earlier::EarlierKey,
    encryption::{KEY_VARIABLE, Secrets},
    in_config::remember_configuration,
    key::SecretError,
    redactor::{Redactor, redact, redact_configured},
};
