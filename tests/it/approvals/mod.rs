//! Agents that subscribe themselves, and the owner's answer.

mod access;
mod authors;
mod cases;
mod checkout;
mod consent;
mod decided;
mod own_sources;
mod owners;
mod sdk;
mod start;
mod stdio;
mod tools;

use serde_json::{Value, json};

use crate::harness::*;

const TOOLS: [&str; 9] = [
    "list_event_types",
    "subscribe_event",
    "unsubscribe_event",
    "list_triggers",
    "list_runs",
    "get_run",
    "manage_connections",
    "tool_describe",
    "tool_call",
];

/// One agent, which answers with its prompt, and one destination. `top` holds top-level keys.
fn config(top: &str, rest: &str) -> String {
    format!(
        r#"
        {top}
        {PUBLISHER}
        [agents.echo]
        command = ["cat"]

        [destinations.results]
        kind = "file"
        path = "results.jsonl"
        {rest}
        "#
    )
}

/// The arguments that subscribe to acme's orders, with `more`.
fn orders(more: Value) -> Value {
    let mut all =
        json!({ "server": "local", "name": "order.paid", "arguments": { "shop": "acme" } });
    for (key, value) in more.as_object().unwrap() {
        all[key] = value.clone();
    }
    all
}

fn agent_url(site: &Site) -> String {
    format!("http://{}/agent", site.console.address())
}

async fn agent_token(site: &Site) -> String {
    let secret = site.run(["token", "create", "assistant", "--agent"]).await;
    secret.success().trim().to_owned()
}

async fn grant(site: &Site, servers: &str) {
    site.run(["token", "grant", "assistant", servers])
        .await
        .success();
}

/// The JSON Lines that a command prints.
async fn listed(site: &Site, command: &[&str]) -> Vec<Value> {
    let stdout = site.run(command.iter().chain(&["--json"])).await.success();
    let parse = |line| serde_json::from_str(line).unwrap();
    stdout.lines().map(parse).collect()
}

async fn assert_nothing_exists(site: &Site) {
    assert_eq!(json!(listed(site, &["trigger", "list"]).await), json!([]));
    assert_eq!(json!(listed(site, &["approve"]).await), json!([]));
}

/// A client of `/agent`.
struct Agent(Mcp);

impl Agent {
    async fn of(site: &Site) -> Self {
        Self(Mcp::new(agent_url(site), &agent_token(site).await))
    }

    async fn attempt(&self, tool: &str, arguments: Value, fails: bool) -> Value {
        let call = json!({ "name": tool, "arguments": arguments });
        let result = self.0.result("tools/call", call).await;
        assert_eq!(result["isError"], fails, "{result}");
        result["structuredContent"].clone()
    }

    async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.attempt(tool, arguments, false).await
    }

    async fn refused(&self, tool: &str, arguments: Value) -> String {
        let result = self.attempt(tool, arguments, true).await;
        result["error"].as_str().unwrap().to_owned()
    }

    /// Gives the id of the request.
    async fn ask(&self, arguments: Value) -> String {
        let result = self.call("subscribe_event", arguments).await;
        assert_eq!(result["status"], "pending", "{result}");
        result["id"].as_str().unwrap().to_owned()
    }

    async fn newest_request(&self) -> Value {
        self.call("list_triggers", json!({})).await["requests"][0].clone()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}
