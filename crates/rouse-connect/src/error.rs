use rouse_client::ErrorKind;

/// Why the pool cannot serve a request. It shows none of the server's configured secrets.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("there is no server {0:?}; add it to [servers]")]
    UnknownServer(String),
    #[error("the server {0:?} is for tools only; remove its `events = false`")]
    EventsOff(String),
    #[error("the server {server:?} has no tool {tool:?}")]
    UnknownTool { server: String, tool: String },
    #[error("server {server:?}: {message}")]
    Failed {
        server: String,
        kind: ErrorKind,
        message: String,
        /// Of the server's JSON-RPC error. Without one, a call may or may not have run.
        code: Option<i32>,
        is_transient: bool,
    },
}

impl Error {
    /// Whether trying again may help, with the configuration as it is.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Failed { is_transient, .. } if *is_transient)
    }
}
