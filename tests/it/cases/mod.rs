//! Cases, calls that wait for the owner, chains and rehearsals.

mod asking;
mod chains;
mod conversations;
mod crashes;
mod model;
mod rehearsal;

use serde_json::{Value, json};

pub(crate) use self::asking::asking;
use self::model::Model;
use crate::{
    harness::*,
    triggers::{edit, notices, results},
};

const BY_TICKET: &str = "case = 'data.ticket'";

/// A site whose trigger `tickets` gives each `order.paid` to the agent with these keys. `rest`
/// follows the trigger's table.
fn site(agent: &str, rest: &str) -> Site {
    Site::new(&format!(
        r#"
        {PUBLISHER}
        [agents.it]
        {agent}

        [destinations.results]
        kind = "file"
        path = "results.jsonl"

        [triggers.tickets]
        event   = "order.paid"
        agent   = "it"
        deliver = "results"
        retry   = []
        {rest}
        "#
    ))
}

/// `tool-server.js` as the server `notes`. Its tools write to `notes.txt`.
fn notes_server(peers: &Peers) -> String {
    let (node, script) = (
        peers.node("").get_program().to_owned(),
        peers.path("tool-server.js"),
    );
    format!("[servers.notes]\ncommand = [{node:?}, {script:?}, '--stdio']")
}

async fn publish(rouse: &Rouse, id: &str, data: Value) {
    let event = json!({ "name": "order.paid", "eventId": id, "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

/// The JSON Lines that `rouse WORDS --json` prints.
async fn printed(site: &Site, words: &str) -> Vec<Value> {
    let lines = site.run(words.split(' ').chain(["--json"])).await.success();
    Vec::from_iter(
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap()),
    )
}

async fn shown_case(site: &Site, id: &str) -> Value {
    printed(site, &format!("case show {id}")).await.remove(0)
}

/// Waits for the result with this index.
async fn result(site: &Site, index: usize) -> Value {
    results(site, index + 1).await.remove(index)
}

/// Waits for a pending request, and gives the oldest.
async fn request(site: &Site) -> Value {
    let oldest = async || printed(site, "approve").await.into_iter().next();
    wait_for("a request", oldest).await
}

async fn approve(site: &Site, request: &Value) {
    let id = text(&request["id"]);
    site.run(["approve", id, "--yes"]).await.success();
}

async fn reply(site: &Site, case: &Value, words: &str) {
    site.run(["case", "reply", text(case), words])
        .await
        .success();
}

#[track_caller]
fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
fn assert_has(whole: &str, parts: &[&str]) {
    for part in parts {
        assert!(whole.contains(part), "no {part:?} in {whole}");
    }
}

#[track_caller]
fn assert_answers(result: &Value, parts: &[&str]) {
    assert_eq!(result["status"], "succeeded", "{result}");
    assert_has(text(&result["output"]), parts);
}
