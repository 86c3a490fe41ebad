//! Records what went wrong lately in taking events in, for the owner to see.
//!
//! Occurrences with the same outcome, source, cause, event and field share a row. These keys come
//! from the configuration or from a fixed set, never from a request, so that a stranger cannot push
//! other rows out.

mod recorder;
mod table;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::recorder::{DiagnosticKey, Recorder};
pub use self::table::recent;

/// One kind of error, and how often it happened. It holds no body and no secret.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Diagnostic {
    pub outcome: Outcome,
    /// `ingest` or `publish`, for a request that was refused.
    pub route: Option<String>,
    pub source: Option<String>,
    /// As in the counters, such as `bad_signature` or `wrong_type`.
    pub cause: String,
    pub event: Option<String>,
    /// The field that caused the error, with dots for nesting.
    pub field: Option<String>,
    /// The latest cause and its fix. It may hold names from outside.
    pub message: String,
    pub count: u64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

/// What happened to the event or source that a diagnostic is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// The request was answered with an error.
    Refused,
    /// The request was authentic, but no event could be made of it.
    Dropped,
    /// The event was stored, but not whole.
    Trimmed,
    /// The event was stored, but lacks a field on which clients are pinned.
    Unassigned,
    /// The request was authentic, but its event type is not declared.
    Undeclared,
    /// The source's background task is failing.
    Failing,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refused => "refused",
            Self::Dropped => "dropped",
            Self::Trimmed => "trimmed",
            Self::Unassigned => "unassigned",
            Self::Undeclared => "undeclared",
            Self::Failing => "failing",
        }
    }
}

/// The `cause` that is recorded while the OAuth issuer cannot be used. It has no source.
pub const ISSUER_CAUSE: &str = "issuer";
