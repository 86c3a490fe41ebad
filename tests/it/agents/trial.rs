//! What `rouse trigger test --run` lets an agent read and change.

use super::*;

async fn tested(site: &Site, data: Value) -> Value {
    let args = [
        "trigger",
        "test",
        "orders",
        "--run",
        "--json",
        &data.to_string(),
    ];
    serde_json::from_str(&site.run(args).await.success()).unwrap()
}

#[tokio::test]
async fn a_test_run_reads_the_real_log_and_its_writes_are_shown_and_not_made() {
    let Some(peers) = peers() else { return };
    let [node, agent, server] = [
        "node_modules/node/bin/node",
        "tool-agent.js",
        "tool-server.js",
    ]
    .map(|name| peers.path(name));
    let rest = format!(
        "where = 'has(data.calls)'\ntools = ['local/*', 'notes/add_note']\n\
         [servers.notes]\ncommand = [{node:?}, {server:?}, '--stdio']"
    );
    let rouse = site(&format!("command = [{node:?}, {agent:?}]"), &rest)
        .up()
        .await;
    publish(&rouse, json!({ "shop": "a-stored-shop" })).await;

    let calls = json!([
        { "name": "local_recent_events", "arguments": {} },
        { "name": "notes_add_note", "arguments": { "text": "a note" } },
    ]);
    let run = &tested(&rouse, json!({ "calls": calls })).await["run"];
    assert_says(run, "output", "a-stored-shop");
    let write = &run["toolCalls"][1];
    assert_eq!(write["arguments"], calls[1]["arguments"]);
    assert_says(write, "error", "not made");
    assert!(!rouse.path("notes.txt").exists());
}

#[tokio::test]
async fn a_test_run_has_none_of_the_agents_own_tools_that_change_the_owners_files() {
    let keys = "preset = 'claude'\ncommand = ['sh', 'claude.sh']\nworkdir = '.'\n\
                allow = ['read', 'write', 'shell']";
    let site = site(keys, "");
    let result = json!({ "type": "result", "is_error": false, "result": "%s" });
    site.write("claude.sh", format!("touch made; printf '{result}' \"$*\""));
    let run = &tested(&site, json!({})).await["run"];
    assert_says(run, "output", " --tools=Read,Glob,Grep ");
    assert!(!site.path("made").exists());
}
