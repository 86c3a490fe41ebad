//! The one error of all operations.

use rouse_auth::tokens::TokenError;
use rouse_config::Problem;
use rouse_connect::ConnectionError;
use rouse_host::{RunError, approvals::DecideError, cases::CaseError, triggers::registry};

/// The result of an operation.
pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. A caller shows the text, and picks its status by [`Error::kind`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{1}")]
    Other(ErrorKind, String),
    /// A term of a trigger is wrong. The problem's key starts at that term.
    #[error("{0}")]
    Terms(Problem),
    #[error("there is already a trigger named {name:?}, with other terms")]
    TriggerExists { name: String, changes: String },
    #[error(transparent)]
    Trigger(#[from] registry::TriggerError),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Approval(#[from] DecideError),
    #[error(transparent)]
    Case(#[from] CaseError),
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    #[error(transparent)]
    Server(#[from] rouse_connect::PoolError),
    #[error(transparent)]
    Store(#[from] rouse_store::Error),
}

/// What the caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The input is wrong, so trying again will not help.
    Invalid,
    NotFound,
    /// The input is valid, but conflicts with the current state.
    Conflict,
    /// It may work later.
    Unavailable,
    /// The store failed. The text is for the log and the terminal, and not for a remote caller.
    Store,
}

impl ErrorKind {
    pub fn because(self, text: impl ToString) -> Error {
        Error::Other(self, text.to_string())
    }
}

impl Error {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Other(kind, _) => *kind,
            Self::Terms(_)
            | Self::Case(CaseError::ReplyLength)
            | Self::Token(TokenError::Invalid(_) | TokenError::NoRights)
            | Self::Connection(ConnectionError::Invalid(_)) => ErrorKind::Invalid,
            Self::Trigger(registry::TriggerError::Unknown(_))
            | Self::Token(TokenError::Unknown(_))
            | Self::Run(RunError::Unknown(_))
            | Self::Case(CaseError::Unknown(_))
            | Self::Approval(DecideError::Unknown(_))
            | Self::Connection(ConnectionError::Unknown(_)) => ErrorKind::NotFound,
            Self::Store(_)
            | Self::Token(TokenError::Store(_))
            | Self::Connection(ConnectionError::Store(_)) => ErrorKind::Store,
            _ => ErrorKind::Conflict,
        }
    }
}
