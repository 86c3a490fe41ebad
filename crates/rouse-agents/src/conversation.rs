//! What lets an agent go on from an earlier run of the same case.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The case that a [`Job`](crate::Job) belongs to.
#[derive(Clone)]
pub struct JobCase {
    pub id: String,
    /// It outlasts the run. The agent works in its `work`, and a CLI keeps its state in its `home`.
    pub folder: PathBuf,
    /// The conversation to resume. Without one, the agent starts a new one.
    pub conversation: Option<Conversation>,
}

/// An agent's own conversation, as an attempt left it. The host stores its JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    /// The id under which a CLI or an ACP agent keeps it.
    pub(crate) id: Option<String>,
    /// The running total that the agent last reported, in millionths of a US dollar.
    pub(crate) spent: u64,
    /// The messages themselves, for an endpoint, which keeps none.
    pub(crate) messages: Vec<Value>,
}

impl Conversation {
    /// Whether a program keeps it. If not, it holds the messages for an endpoint.
    pub fn is_programs(&self) -> bool {
        self.id.is_some()
    }
}

impl JobCase {
    pub fn workdir(&self) -> PathBuf {
        self.folder.join("work")
    }
}
