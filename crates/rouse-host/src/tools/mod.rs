//! The tools with which an agent subscribes itself: one to a file, described in `manual.toml`.
//!
//! [`Tools`] serves them inside `rouse up`, behind [`AgentEndpoint`]. [`Relay`] offers them on
//! stdio, where it can also put a request before the owner.

mod elicitation;
mod endpoint;
mod event_types;
mod manual;
mod owner_command;
mod pass;
mod relay;
mod runs;
mod subscribe;
mod tokens;
mod triggers;
mod unsubscribe;

use std::sync::Arc;

pub use endpoint::AgentEndpoint;
use http::request::Parts;
pub use owner_command::OwnerCommands;
pub use relay::{Relay, RelayError};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, JsonObject, ListToolsResult,
        PaginatedRequestParams, ServerConfig,
    },
    service::RequestContext,
};
use rouse_store::Store;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use tokens::{AgentToken, AgentTokenError, AgentTokens};

use crate::{Host, Runs, consent::DecideError};

/// In a result's `_meta`: the id of a request that `rouse mcp` may put before the owner.
const MAY_ELICIT: &str = "rouse/mayElicit";

/// The tools as an MCP server. Clones share it.
#[derive(Clone)]
pub struct Tools(Arc<Desk>);

/// What the tools work with.
struct Desk {
    host: Host,
    store: Store,
    runs: Runs,
    commands: OwnerCommands,
}

/// Whose credential a request came with.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Caller {
    Stdio,
    Token(String),
}

/// A call that did nothing. A model reads it, so it says what to do next.
#[derive(Debug)]
struct Failure(Value);

impl Tools {
    pub fn new(host: Host, store: Store, commands: OwnerCommands) -> Self {
        Self(Arc::new(Desk {
            runs: Runs::new(host.services().journal.clone()),
            host,
            store,
            commands,
        }))
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        manual::server_info()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(manual::tools()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let http = context.extensions.get::<Parts>();
        let caller = http.and_then(|http| http.extensions.get::<Caller>());
        let caller = caller.ok_or_else(|| ErrorData::internal_error("no credential", None))?;
        let mut arguments = request.arguments.unwrap_or_default();
        // Models often write null for what they mean to leave out.
        arguments.retain(|_, value| !value.is_null());

        let desk = &*self.0;
        let result = match &*request.name {
            "list_event_types" => reply(event_types::list(desk, arguments).await),
            "subscribe_event" => subscribe::call(desk, caller, arguments).await,
            "unsubscribe_event" => reply(unsubscribe::call(desk, caller, arguments).await),
            "list_triggers" => reply(triggers::list(desk, arguments).await),
            "list_runs" => reply(runs::list(desk, arguments).await),
            "get_run" => reply(runs::get(desk, arguments).await),
            name => {
                let message = format!("there is no tool {name:?}");
                return Err(ErrorData::invalid_params(message, None));
            }
        };
        Ok(result.into())
    }
}

impl Caller {
    /// No token's name has a space in it.
    fn name(&self) -> &str {
        match self {
            Self::Stdio => "rouse mcp",
            Self::Token(name) => name,
        }
    }
}

impl Failure {
    fn new(message: impl Into<String>) -> Self {
        Self(json!({ "error": message.into() }))
    }
}

impl From<rouse_store::Error> for Failure {
    fn from(error: rouse_store::Error) -> Self {
        Self::new(format!("Nothing was done, because {error}. Tell the user."))
    }
}

impl From<DecideError> for Failure {
    fn from(error: DecideError) -> Self {
        let advice = subscribe::DO_NOT_ASK_AGAIN;
        Self::new(format!("Nothing was approved: {error}. {advice}"))
    }
}

fn reply(outcome: Result<Value, Failure>) -> CallToolResult {
    match outcome {
        Ok(value) => CallToolResult::structured(value),
        Err(Failure(value)) => CallToolResult::structured_error(value),
    }
}

fn parse<T: DeserializeOwned>(arguments: JsonObject) -> Result<T, Failure> {
    serde_path_to_error::deserialize(Value::from(arguments)).map_err(|error| {
        Failure::new(match error.path().iter().next() {
            Some(_) => format!("`{}`: {}", error.path(), error.inner()),
            None => error.inner().to_string(),
        })
    })
}
