//! An MCP server with one tool, `refund`.

use std::{sync::Arc, time::Instant};

use axum::{Json, extract::State};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Shared, Step,
    history::{REFUND, numbers_after},
};

pub(super) const RESULT: &str = "Refunded.";

pub(super) async fn serve(
    State(shared): State<Arc<Shared>>,
    Json(request): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let id = request.get("id").ok_or(StatusCode::ACCEPTED)?;
    let result = match request["method"].as_str().unwrap_or_default() {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "shop", "version": "1" },
        }),
        "ping" => json!({}),
        "tools/list" => {
            json!({ "tools": [{ "name": "refund", "inputSchema": { "type": "object" } }] })
        }
        "tools/call" => {
            let arguments = request["params"]["arguments"].to_string();
            for note in numbers_after(REFUND, &arguments) {
                shared.history.lock().notes[note].calls.push(Instant::now());
            }
            shared.reach(Step::Call).await;
            json!({ "content": [{ "type": "text", "text": RESULT }] })
        }
        _ => {
            let error = json!({ "code": -32601, "message": "no such method" });
            return Ok(Json(json!({ "jsonrpc": "2.0", "id": id, "error": error })));
        }
    };
    Ok(Json(
        json!({ "jsonrpc": "2.0", "id": id, "result": result }),
    ))
}
