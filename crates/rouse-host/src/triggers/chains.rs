//! The terms of a trigger that takes the ends of other triggers' runs as its events.
//!
//! These events go from a run straight to an inbox. They are never in the log, since any token that
//! may subscribe to everything could then read the agents' answers.

use rouse_protocol::EventDescriptor;
use serde_json::{Value, json};

use super::Trigger;

/// The event type of a run's end.
pub const RUN_FINISHED: &str = "rouse.run.finished";

pub(super) fn descriptor() -> EventDescriptor {
    let (text, status) = (
        json!({ "type": "string" }),
        json!({ "enum": ["succeeded", "failed"] }),
    );
    let maybe_text = json!({ "type": ["string", "null"] });
    let descriptor = json!({
        "name": RUN_FINISHED,
        "description": "A run of another trigger has ended with a result.",
        "delivery": [],
        "inputSchema": {
            "type": "object",
            "required": ["trigger"],
            "properties": {
                "trigger": { "type": ["string", "array"], "items": text, "minItems": 1 },
                "status": status,
            },
        },
        "payloadSchema": {
            "type": "object",
            "properties": {
                "trigger": text,
                "runId": text,
                "caseId": maybe_text,
                "status": text,
                "output": maybe_text,
                "error": maybe_text,
                "depth": { "type": "integer" },
                "event": { "type": "object" },
                "untrusted_author": {},
            },
        },
    });
    serde_json::from_value(descriptor).expect("the descriptor is well formed")
}

impl Trigger {
    /// Whether its events are the ends of runs.
    pub fn is_chained(&self) -> bool {
        self.is_local() && self.event.has(RUN_FINISHED)
    }

    /// The triggers whose runs it follows.
    pub fn follows(&self) -> Vec<&str> {
        match self.arguments.get("trigger").filter(|_| self.is_chained()) {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).collect(),
            name => name.and_then(Value::as_str).into_iter().collect(),
        }
    }

    /// Whether its `arguments` select the end of a run that has this `data`.
    pub(crate) fn takes_run(&self, data: &Value) -> bool {
        self.follows().iter().any(|name| data["trigger"] == *name)
            && (self.arguments.get("status")).is_none_or(|status| *status == data["status"])
    }
}
