//! What a destination reports about one attempt at a delivery.

use std::time::Duration;

use rouse_connect::redact;

use super::bot::Posted;

/// The outcome of one attempt to send to a destination.
pub(crate) type SendResult = Result<Sent, SendError>;

/// A successful attempt to send.
pub(crate) struct Sent {
    pub(crate) progress: Progress,
    /// How long to wait before the next message, because of the service's rate limit.
    pub(crate) pause: Duration,
    /// The message, if a later one may refer to it.
    pub(crate) posted: Option<Posted>,
}

/// How much of a delivery has arrived.
pub(crate) enum Progress {
    Done,
    /// The text has arrived up to this byte, and more is to come.
    Until(usize),
    /// The destination takes only answers, and this message has none.
    Skipped,
}

/// A failed attempt to send.
#[derive(Debug)]
pub(crate) struct SendError {
    pub(crate) kind: SendErrorKind,
    /// The explanation that the owner sees. It holds no secret.
    pub(crate) cause: String,
    /// How long the service asks Rouse to wait.
    pub(crate) pause: Duration,
}

/// What kind of failure a send had, which decides what the outbox does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SendErrorKind {
    /// The service asks for a pause.
    Throttled,
    /// The destination cannot be reached, whatever the message.
    Down,
    /// The destination's address or credential is invalid, which only the owner can fix.
    Broken,
    /// The cause is unknown: it may be this message, or the destination.
    Unclear,
    /// The destination rejected this message, but a retry may succeed.
    Rejected,
    /// This message must not be tried again without the owner.
    Refused,
}

impl SendErrorKind {
    pub(crate) fn because(self, cause: impl Into<String>) -> SendError {
        SendError {
            kind: self,
            cause: redact(&cause.into()),
            pause: Duration::ZERO,
        }
    }
}

impl From<Progress> for Sent {
    fn from(progress: Progress) -> Self {
        let pause = Duration::ZERO;
        Self {
            progress,
            pause,
            posted: None,
        }
    }
}

/// Outside text as a short line, to explain a failure.
pub(super) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 300;
    let line = Vec::from_iter(text.split_whitespace().take(LONGEST)).join(" ");
    rouse_text::truncate_bytes(line, LONGEST)
}
