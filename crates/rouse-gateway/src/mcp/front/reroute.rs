//! Picks out the requests that go to the server behind.
//!
//! rmcp's types drop the fields that they do not know. So such a request gets a private method name
//! on its way in, under which rmcp passes its parameters and its result as plain JSON.

use http::HeaderValue;
use http::request::Parts;
use rmcp::model::ProtocolVersion;
use rouse_auth::tokens::Rights;
use rouse_protocol::header;
use serde_json::Value;

const PRIVATE_METHOD: &str = "rouse/forward";

pub(super) const LIST_TOOLS: &str = "tools/list";
pub(super) const CALL_TOOL: &str = "tools/call";

/// What a request means for the server behind.
pub(crate) enum Rerouted {
    No,
    /// It is answered here, and the server's capabilities are added.
    Handshake,
    /// It cancels the request with this id.
    Cancellation(Value),
    /// It has been renamed. This was its method.
    Forward(String),
}

/// The parameter that `Mcp-Name` repeats.
pub(super) fn name_of<'a>(method: &str, params: &'a Value) -> Option<&'a str> {
    match method {
        CALL_TOOL | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        _ => None,
    }
}

pub(crate) fn reroute(request: &mut Parts, body: &mut Vec<u8>, rights: &Rights) -> Rerouted {
    let Ok(mut message @ Value::Object(_)) = serde_json::from_slice(body) else {
        return Rerouted::No;
    };
    let method = message["method"].as_str().unwrap_or_default().to_owned();
    let params = &message["params"];
    let is_allowed = match &*method {
        "initialize" | "server/discover" => return Rerouted::Handshake,
        "notifications/cancelled" => return Rerouted::Cancellation(params["requestId"].clone()),
        LIST_TOOLS | CALL_TOOL => !rights.tools.is_empty(),
        "resources/list" | "resources/templates/list" | "resources/read" => {
            rights.may_read_resources()
        }
        "prompts/list" | "prompts/get" => rights.may_get_prompts(),
        "completion/complete" => match params["ref"]["type"].as_str() {
            Some("ref/prompt") => rights.may_get_prompts(),
            Some("ref/resource") => rights.may_read_resources(),
            _ => false,
        },
        _ => false,
    };
    // rmcp refuses a request whose headers are wrong, but only under the request's own name.
    if !is_allowed || !headers_agree(request, &method, name_of(&method, params)) {
        return Rerouted::No;
    }
    message["method"] = PRIVATE_METHOD.into();
    *body = message.to_string().into_bytes();
    (request.headers).insert("mcp-method", HeaderValue::from_static(PRIVATE_METHOD));
    Rerouted::Forward(method)
}

fn headers_agree(request: &Parts, method: &str, name: Option<&str>) -> bool {
    let is_only = |header: &str, expected: &str| {
        let sent = Vec::from_iter(request.headers.get_all(header).iter());
        let [sent] = sent[..] else { return false };
        let sent = sent.to_str().ok().and_then(header::decode);
        sent.is_some_and(|sent| sent == expected)
    };
    let version = request.headers.get("mcp-protocol-version");
    let version = version.and_then(|it| it.to_str().ok()).unwrap_or_default();
    version < ProtocolVersion::V_2026_07_28.as_str()
        || is_only("mcp-method", method) && name.is_none_or(|it| is_only(header::MCP_NAME, it))
}
