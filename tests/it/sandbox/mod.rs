//! What a confined run can and cannot reach, on each kind of Linux machine.
//!
//! Every secret here is made up, and every server is one that the test has started on loopback.

#![cfg(target_os = "linux")]

mod escapes;
mod installations;
mod lifetime;
mod money;
mod owner;
mod terms;

use std::sync::Arc;

use axum::{Router, extract::Request, http::HeaderMap};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{harness::*, triggers::results};

/// The model's API key.
const KEY: &str = "sk-made-up-0123456789abcdef";

/// A kernel without user namespaces, as in a container.
const CONTAINER: Kernel = Kernel {
    namespaces: false,
    landlock: None,
};

/// A site whose trigger gives each `order.paid` to the agent `it`, which has these keys. `rest`
/// follows the trigger's table.
fn site(agent: &str, rest: &str) -> Site {
    let site = Site::on_sqlite("");
    configure(&site, agent, rest);
    site
}

fn configure(site: &Site, agent: &str, rest: &str) {
    site.configure(&format!(
        r#"
        {PUBLISHER}
        [agents.it]
        {agent}

        [destinations.results]
        kind = "file"
        path = "results.jsonl"

        [triggers.orders]
        event   = "order.paid"
        agent   = "it"
        deliver = "results"
        {rest}
        "#
    ));
}

async fn publish(rouse: &Rouse, data: Value) {
    let event = json!({ "name": "order.paid", "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

/// Publishes an event, and gives the result with this number, counted from 1.
async fn result(rouse: &Rouse, number: usize, data: Value) -> Value {
    publish(rouse, data).await;
    results(rouse, number).await.remove(number - 1)
}

/// `rouse sandbox it -- sh -c SCRIPT`.
async fn inside(site: &Site, script: &str) -> Finished {
    site.run(["sandbox", "it", "--", "sh", "-c", script]).await
}

#[track_caller]
fn assert_has(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "no {expected:?} in {text}");
}

/// A web server that answers as Anthropic's API does, and repeats the key that it was sent.
struct Server {
    port: u16,
    requests: Arc<Mutex<Vec<HeaderMap>>>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    /// Each reply costs $3 for its input and $1.50 for its output. A chat completion names no tokens.
    async fn start(address: &str) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let (port, requests) = (listener.local_addr().unwrap().port(), Arc::default());
        let seen: Arc<Mutex<Vec<HeaderMap>>> = Arc::clone(&requests);
        let routes = Router::new().fallback(async move |request: Request| {
            let key = request.headers().get("x-api-key");
            let start = json!({ "message": {
                "model": "claude-sonnet-4-5",
                "key": key.map(|it| it.to_str().unwrap()),
                "usage": { "input_tokens": 1_000_000, "output_tokens": 1 },
            }});
            let end = json!({ "usage": { "output_tokens": 100_000 } });
            seen.lock().push(request.headers().clone());
            let body = match request.uri().path().ends_with("/completions") {
                true => "data: {}\n\n".repeat(1000),
                false => format!("data: {start}\n\ndata: {end}\n\n"),
            };
            ([("content-type", "text/event-stream")], body)
        });
        let serve = async { axum::serve(listener, routes).await.unwrap() };
        Self {
            port,
            requests,
            _task: AbortOnDropHandle::new(tokio::spawn(serve)),
        }
    }

    /// The agent's keys that make this its model.
    fn as_model(&self) -> String {
        let url = format!("http://127.0.0.1:{}", self.port);
        format!("env.ANTHROPIC_API_KEY = '{KEY}'\nenv.ANTHROPIC_BASE_URL = '{url}'")
    }
}
