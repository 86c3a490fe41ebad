//! `rouse mcp`, with messages written out by hand, among them those that no SDK would send.

use std::process::Stdio;

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::*;

struct App {
    child: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl App {
    /// As apps do, it gives `rouse mcp` none of the owner's variables.
    fn start(site: &Site) -> Self {
        let mut command = Command::from(site.command(["mcp"]));
        command.env_remove("SECRET").kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, replies }
    }

    async fn initialized(site: &Site, version: &str, capabilities: Value) -> Self {
        let mut app = Self::start(site);
        let client = json!({ "name": "app", "version": "1" });
        let hello = json!({ "protocolVersion": version, "capabilities": capabilities, "clientInfo": client });
        let result = &app.request("initialize", hello).await["result"];
        assert_eq!(result["protocolVersion"], version);
        assert_has(
            result["instructions"].as_str().unwrap(),
            &["subscribe_event"],
        );
        app.send(json!({ "method": "notifications/initialized" }))
            .await;
        app
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin
            .write_all(format!("{message}\n").as_bytes())
            .await
            .unwrap();
    }

    async fn next(&mut self) -> Value {
        let line = within_deadline("a message", self.replies.next_line()).await;
        serde_json::from_str(&line.unwrap().unwrap()).unwrap()
    }

    /// Gives the next message, which is the reply or a question.
    async fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({ "id": "call", "method": method, "params": params }))
            .await;
        self.next().await
    }

    async fn subscribe(&mut self) -> Value {
        self.request("tools/call", subscription()).await
    }
}

fn subscription() -> Value {
    json!({ "name": "subscribe_event", "arguments": orders(json!({})) })
}

fn status(reply: &Value) -> &Value {
    &reply["result"]["structuredContent"]["status"]
}

fn eliciting() -> Value {
    json!({ "elicitation": {} })
}

#[tokio::test]
async fn it_starts_without_rouse_up_says_how_to_start_that_and_follows_its_restarts() {
    let github = "[sources.github]\nkind = 'github'\nsecret = '${SECRET}'";
    let site = Site::new(&config("", github)).env("SECRET", "a secret that apps do not get");
    let mut app = App::initialized(&site, "2024-11-05", json!({})).await;
    let tools = app.request("tools/list", json!({})).await;
    let tools = tools["result"]["tools"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(tools.iter().map(|tool| &tool["name"])),
        TOOLS
    );
    let is_down = |reply: Value| {
        assert_eq!(reply["result"]["isError"], true);
        let text = reply["result"]["content"][0]["text"].as_str().unwrap();
        assert_has(text, &["not running", "`rouse up --config /"]);
    };
    is_down(app.subscribe().await);

    let mut rouse = site.up().await;
    assert_eq!(status(&app.subscribe().await), "pending");
    rouse.kill().await;
    is_down(app.subscribe().await);
    rouse.restart().await;
    assert_eq!(status(&app.subscribe().await), "pending");
    assert_eq!(listed(&rouse, &["approve"]).await.len(), 1);

    drop(app.child.stdin.take());
    assert!(
        within_deadline("its end", app.child.wait())
            .await
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn every_answer_but_a_filled_in_yes_is_a_no() {
    let rouse = Rouse::start(&config("", "")).await;
    let mut app = App::initialized(&rouse, "2025-06-18", eliciting()).await;
    for mut answer in [
        json!({ "result": { "action": "decline", "content": { "approve": true } } }),
        json!({ "result": { "action": "cancel" } }),
        json!({ "result": { "action": "accept", "content": { "approve": false } } }),
        json!({ "result": { "action": "accept", "content": { "approve": "true" } } }),
        json!({ "result": { "action": "accept", "content": {} } }),
        json!({ "result": { "action": "accept" } }),
        json!({ "result": {} }),
        json!({ "error": { "code": -32601, "message": "no forms here" } }),
    ] {
        let question = app.subscribe().await;
        assert_eq!(question["method"], "elicitation/create");
        answer["id"] = question["id"].clone();
        app.send(answer).await;
        let reply = app.next().await;
        assert_eq!(reply["result"]["isError"], true);
        assert_has(&reply.to_string(), &["Do not ask again"]);
    }
    assert_nothing_exists(&rouse).await;

    let question = app.subscribe().await;
    let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": "call" } });
    app.send(cancel).await;
    wait_until("a no", async || {
        listed(&rouse, &["approve"]).await.is_empty()
    })
    .await;
    let late = json!({ "action": "accept", "content": { "approve": true } });
    app.send(json!({ "id": question["id"], "result": late }))
        .await;
    assert_nothing_exists(&rouse).await;
}

#[tokio::test]
async fn a_question_that_nobody_answers_lapses() {
    let rouse = Rouse::start(&config("", "[limits]\napproval_timeout = '200ms'")).await;
    let mut app = App::initialized(&rouse, "2025-11-25", eliciting()).await;
    let mut message = app.subscribe().await;
    while message["id"] != "call" {
        message = app.next().await;
    }
    assert_has(
        &message.to_string(),
        &["changed nothing", "Do not ask again"],
    );
    assert_nothing_exists(&rouse).await;
}

#[tokio::test]
async fn with_elicitation_off_an_app_is_not_asked_and_cannot_answer() {
    let rouse = Rouse::start(&config("elicitation = false", "")).await;
    let mut app = App::start(&rouse);
    let mut call = subscription();
    call["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": { "name": "app", "version": "1" },
        "io.modelcontextprotocol/clientCapabilities": eliciting(),
    });
    let pending = app.request("tools/call", call.clone()).await;
    assert_eq!(status(&pending), "pending");

    call["requestState"] = pending["result"]["structuredContent"]["id"].clone();
    call["inputResponses"] =
        json!({ "approve": { "action": "accept", "content": { "approve": true } } });
    let reply = app.request("tools/call", call).await;
    assert_has(&reply.to_string(), &["nothing was approved"]);
    assert_eq!(listed(&rouse, &["approve"]).await.len(), 1);
}
