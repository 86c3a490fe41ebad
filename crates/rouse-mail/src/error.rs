//! Why talking to a mail server failed.

/// Its message names the cause and the fix, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server cannot be reached, or the connection broke.
    Down,
    /// The settings or the credentials are wrong.
    Broken,
    /// The server refuses this one message for now.
    Deferred,
    /// This message must not be tried again without the owner.
    Refused,
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl Into<String>) -> Error {
        let message = rouse_text::truncate(&message.into(), 400);
        Error {
            kind: self,
            message,
        }
    }
}
