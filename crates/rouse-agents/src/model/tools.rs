//! Offers a run's tools to a model as functions, and makes the calls that it asks for.

use std::{fmt::Display, time::Duration};

use rouse_client::{Connection, Http};
use rouse_protocol::JsonObject;
use serde_json::{Value, json};

use crate::{attempt::ToolAccess, outcome::Unavailable};

/// In effect no timeout: the endpoint applies each server's own, and the attempt has one too.
const NO_LIMIT: Duration = Duration::from_hours(7 * 24);

/// The run's MCP endpoint, which checks and records each call as it does for any other agent.
pub(super) struct Tools {
    endpoint: Connection,
    /// The `tools` of a request to the model.
    pub(super) functions: Vec<Value>,
}

impl Tools {
    pub(super) async fn open(access: &ToolAccess) -> Result<Self, Unavailable> {
        let url = access.url.parse().map_err(cannot_list)?;
        let endpoint = Connection::http(Http::new(url).bearer(&access.token));
        let endpoint = endpoint.map_err(cannot_list)?.with_timeout(NO_LIMIT);
        let listed = endpoint.list_tools().await.map_err(cannot_list)?;
        Ok(Self {
            functions: listed.into_iter().map(function).collect(),
            endpoint,
        })
    }

    /// Makes one of a reply's `tool_calls`, and gives the message that answers it. An error is in
    /// that message, so that the model can correct its call.
    pub(super) async fn call(&self, call: &Value) -> Value {
        let name = call["function"]["name"].as_str().unwrap_or_default();
        let content = match arguments_of(&call["function"]["arguments"]) {
            None => "Error: the arguments must be one JSON object. The call was not made.".into(),
            Some(arguments) => match self.endpoint.call_tool(name, arguments).await {
                Ok(result) => text_of(&result.into()),
                Err(error) => format!("Error: {error}"),
            },
        };
        json!({ "role": "tool", "tool_call_id": call["id"], "content": content })
    }
}

fn cannot_list(error: impl Display) -> Unavailable {
    Unavailable::CannotStart(format!("its tools cannot be listed: {error}"))
}

fn function(tool: JsonObject) -> Value {
    let tool = Value::from(tool);
    let mut parameters = tool["inputSchema"].clone();
    if let Some(schema) = parameters.as_object_mut() {
        // OpenAI refuses an object without `properties`, and Google refuses `$schema`.
        schema.entry("properties").or_insert_with(|| json!({}));
        schema.remove("$schema");
    }
    let description = tool["description"].as_str().unwrap_or_default();
    json!({
        "type": "function",
        "function": { "name": tool["name"], "description": description, "parameters": parameters },
    })
}

/// The arguments are JSON in a string. Some servers send the object itself, or nothing for none.
fn arguments_of(arguments: &Value) -> Option<JsonObject> {
    match arguments {
        Value::Null => Some(JsonObject::new()),
        Value::String(text) if text.trim().is_empty() => Some(JsonObject::new()),
        Value::String(text) => serde_json::from_str(text).ok(),
        other => other.as_object().cloned(),
    }
}

/// A message of the role `tool` holds only text.
fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts = blocks.map(|block| {
        let text = block["text"]
            .as_str()
            .or(block["resource"]["text"].as_str());
        match (text.or(block["uri"].as_str()), block["type"].as_str()) {
            (Some(text), _) => text.to_owned(),
            (None, kind) => format!("({}, which is left out)", kind.unwrap_or("content")),
        }
    });
    let text = Vec::from_iter(texts).join("\n");
    match result["isError"] == true {
        true => format!("Error: {text}"),
        false => text,
    }
}
