//! What a chat's owners can do to the rest of Rouse.

use async_trait::async_trait;
use rouse_store::Result;
use serde_json::Value;

use super::Command;

/// The operations behind a chat. After an error the call is repeated, so a refusal is no error.
#[async_trait]
pub trait Operations: Send + Sync {
    /// The requests of every kind that wait for the owner.
    async fn open_requests(&self) -> Result<Vec<OpenRequest>>;

    /// How a request ended and who decided it, as a clause. `None` while it waits.
    async fn outcome(&self, request_id: &str) -> Result<Option<String>>;

    /// Gives the owner's verdict, or says why that changed nothing. `by` is like "by ann".
    async fn decide(&self, request_id: &str, approve: bool, by: &str)
    -> Result<Result<(), String>>;

    /// Carries out a command, and returns what to tell the owner.
    async fn command(&self, command: Command, by: &str) -> Result<String>;

    /// Stores a message as an event of `destination`, once for each `id`. Returns whether any
    /// trigger takes such events.
    async fn publish(&self, destination: &str, id: &str, data: Value) -> Result<bool>;
}

/// A request that waits for the owner.
pub struct OpenRequest {
    pub id: String,
    /// All that the owner would approve, as plain text.
    pub terms: String,
    /// The case whose call this is.
    pub case_id: Option<String>,
}
