//! What a request for a trigger and a request for a call share: their states, and their layout.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::db::stored_as_word;

/// The owner's decision on a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Approve,
    /// The agent is told the reason, if there is one.
    Deny(Option<String>),
}

/// The state of a request to the owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ApprovalState {
    Pending,
    Approved,
    Denied,
    Lapsed,
    /// An agent took it back, or asked for other terms instead.
    Withdrawn,
    Failed,
}
stored_as_word!(ApprovalState);

impl ApprovalState {
    /// The state as a clause, such as "it was denied".
    pub(crate) fn describe(self, reason: Option<&str>) -> String {
        let clause = match self {
            Self::Pending => "it waits for an answer",
            Self::Approved => "it was approved",
            Self::Denied => "it was denied",
            Self::Lapsed => "it lapsed without an answer",
            Self::Withdrawn => "it was withdrawn",
            Self::Failed => "its approval failed",
        };
        match reason {
            Some(reason) => format!("{clause} ({reason})"),
            None => clause.into(),
        }
    }
}

/// An id is short, since the owner types it. It is no secret.
pub(crate) fn new_request_id() -> String {
    format!("req_{}", rouse_ids::random_hex::<6>())
}

pub(crate) fn row(label: &str, text: &str) -> String {
    format!("  {label:<16} {text}")
}

/// Every line has a margin, so that none can pass for a row.
pub(crate) fn quoted(label: &str, text: &str) -> impl Iterator<Item = String> {
    let lines = text.split('\n').map(|line| format!("    | {line}"));
    [format!("  {label}")].into_iter().chain(lines)
}

/// Escapes terminal control codes, and characters that a model would read but a person cannot see.
pub(crate) fn visible(line: &str) -> String {
    let mut shown = String::with_capacity(line.len());
    for c in line.chars() {
        // The space is there because a combining accent is printable only after another character.
        let printable = String::from_iter([' ', c]).escape_debug().count() == 2;
        let blank = matches!(c,
            '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
            | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}'
            | '\u{e0100}'..='\u{e01ef}');
        match c.is_ascii_graphic() || (printable && !blank) {
            true => shown.push(c),
            false => shown.extend(c.escape_default()),
        }
    }
    shown
}
