//! Translates between revision 2026-07-28 of MCP and the earlier ones.

use rouse_protocol::JsonObject;
use serde_json::{Value, json};

use super::reroute::CALL_TOOL;

const RESERVED: &str = "io.modelcontextprotocol/";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// The part of a request's `_meta` that the server behind gets. If both ends are current, the
/// server may ask the client for input, since the question and its answer are plain requests.
pub(super) fn meta_to_pass(meta: &JsonObject, are_both_current: bool) -> JsonObject {
    let mut passed = meta.clone();
    passed.retain(|key, _| !key.starts_with(RESERVED) && key != "progressToken");
    if let Some(Value::Object(offered)) = meta.get(CAPABILITIES).filter(|_| are_both_current) {
        let mut offered = offered.clone();
        offered.retain(|key, _| ["elicitation", "roots", "sampling"].contains(&&**key));
        passed.insert(CAPABILITIES.into(), offered.into());
    }
    passed
}

/// Puts a result in the form of the client's revision. Returns `None` if that has no such result.
pub(super) fn for_client(method: &str, result: Value, is_current: bool) -> Option<Value> {
    let Value::Object(mut result) = result else {
        return None;
    };
    if let Some(Value::Object(meta)) = result.get_mut("_meta") {
        // The client's server is Rouse.
        let was_named = meta.remove("io.modelcontextprotocol/serverInfo").is_some();
        if was_named && meta.is_empty() {
            result.remove("_meta");
        }
    }
    let is_complete = result.get("resultType").is_none_or(|it| it == "complete");
    if is_current {
        result.entry("resultType").or_insert("complete".into());
        if is_complete && (method.ends_with("/list") || method == "resources/read") {
            result.entry("ttlMs").or_insert(json!(0));
            // What a caller sees depends on their token.
            result.insert("cacheScope".into(), "private".into());
        }
        return Some(result.into());
    }
    // The earlier revisions allow only an object as a tool's structured output.
    result.retain(|key, value| match &**key {
        "resultType" | "ttlMs" | "cacheScope" => false,
        "structuredContent" => method != CALL_TOOL || value.is_object(),
        _ => true,
    });
    let tools = result.get_mut("tools").and_then(Value::as_array_mut);
    for tool in tools.into_iter().flatten().filter_map(Value::as_object_mut) {
        tool.retain(|key, value| key != "outputSchema" || value["type"] == "object");
    }
    is_complete.then(|| result.into())
}
