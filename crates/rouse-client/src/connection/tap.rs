//! Copies the answer to a request off a pipe before rmcp parses it.
//!
//! rmcp's types drop the fields that they do not know, and round some numbers.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;

/// Takes the progress and the result of one request. It travels in the request's extensions.
pub(super) struct Tap {
    pub(super) progress: mpsc::Sender<Value>,
    pub(super) result: Mutex<Option<Value>>,
}

#[derive(Debug)]
struct Tapped {
    id: Value,
    progress_token: Value,
    tap: Weak<Tap>,
}

/// The tapped requests of one pipe.
#[derive(Clone, Debug, Default)]
pub(super) struct Taps(Arc<Mutex<Vec<Tapped>>>);

impl Taps {
    pub(super) fn add(&self, id: Value, progress_token: Value, tap: Weak<Tap>) {
        self.0.lock().push(Tapped {
            id,
            progress_token,
            tap,
        });
    }

    /// Looks at one message from the server.
    pub(super) fn see(&self, message: &[u8]) {
        let mut all = self.0.lock();
        all.retain(|it| it.tap.strong_count() > 0);
        if all.is_empty() {
            return;
        }
        let Ok(mut message @ Value::Object(_)) = serde_json::from_slice(message) else {
            return;
        };
        if message["method"] == "notifications/progress" {
            let token = &message["params"]["progressToken"];
            let found = all.iter().find(|it| it.progress_token == *token);
            if let Some(tap) = found.and_then(|it| it.tap.upgrade()) {
                // A slow reader misses some progress, and holds up no other request.
                let _ = tap.progress.try_send(message["params"].take());
            }
        } else if message["result"].is_object() {
            let found = all.iter().find(|it| it.id == message["id"]);
            if let Some(tap) = found.and_then(|it| it.tap.upgrade()) {
                *tap.result.lock() = Some(message["result"].take());
            }
        }
    }
}
