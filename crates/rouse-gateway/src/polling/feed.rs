//! The trait of what is polled, and the errors of a pass.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pass::Pass;

/// One thing that a source polls and that can fail by itself, such as a mailbox or a partition.
pub trait Feed: Send + 'static {
    /// Whether passes come every few seconds. Most of those that find nothing then write nothing.
    const IS_FREQUENT: bool = false;

    /// Its name, for the owner. It holds no secret.
    fn name(&self) -> String;

    /// Identifies what is polled. When this changes, the feed starts with empty memory.
    fn identity(&self) -> Value;

    /// The feed's identity in format 20 of the store, if different. The feed inherits that memory.
    fn former_identity(&self) -> Option<Value> {
        None
    }

    /// The time between passes, unless a pass sets [`Pass::next`].
    fn interval(&self) -> Duration;

    /// Whether events of this type, named without its source, come from this feed.
    fn brings(&self, _name: &str) -> bool {
        true
    }

    /// Looks for new events once. What it gives to `pass` is stored even if it then fails. So it
    /// should remember a thing and emit its events with nothing in between that can fail.
    fn pass(&mut self, pass: &mut Pass) -> impl Future<Output = Result<(), PollError>> + Send;

    /// Does as much of a first pass as shows whether polling would work. Nothing is stored. A feed
    /// whose pass changes something outside, such as by an acknowledgement, must override this.
    fn probe(&mut self, pass: &mut Pass) -> impl Future<Output = Result<(), PollError>> + Send {
        self.pass(pass)
    }
}

/// Where a new source begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Start {
    #[default]
    Latest,
    Earliest,
}

/// Why a pass did not finish. The message is for the owner, and holds no secret.
#[derive(Debug, Clone, PartialEq)]
pub struct PollError {
    pub message: String,
    pub kind: FailureKind,
}

/// How a failed pass is retried, and how soon the owner is told.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FailureKind {
    /// The error may go away by itself.
    Transient,
    /// The owner probably has to fix the error.
    Permanent,
    /// The service asks the whole source to wait this long.
    Throttled(Duration),
}

impl FailureKind {
    /// Makes an error of this kind.
    pub fn because(self, message: impl Into<String>) -> PollError {
        PollError {
            message: message.into(),
            kind: self,
        }
    }
}
