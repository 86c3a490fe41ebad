//! `[front]`, as it is written.

use std::num::NonZeroUsize;

use serde::Deserialize;

const SESSIONS: NonZeroUsize = NonZeroUsize::new(64).expect("64 is not zero");

/// The `[front]` table of the configuration.
#[derive(Debug, Clone, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FrontConfig {
    /// The server whose tools, resources and prompts appear on `/mcp`. It is under `[servers]`, or
    /// is a connection.
    pub server: String,
    /// A server with sessions gives each caller their own, which for a `command` is a process. This
    /// is the most that one replica keeps open.
    #[schemars(extend("default" = SESSIONS))]
    sessions: Option<NonZeroUsize>,
    /// Whether all callers share one session. Set it only if the server keeps nothing of one caller
    /// that another may not see.
    #[serde(default)]
    pub(super) share_session: bool,
}

impl FrontConfig {
    pub(super) fn sessions(&self) -> usize {
        self.sessions.unwrap_or(SESSIONS).get()
    }
}
