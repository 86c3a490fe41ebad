//! Stored servers in a running `rouse up`.

use serde_json::json;

use super::*;
use crate::triggers::{self, results};

const EVERYTHING: &str = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";

fn site_with_agent(peers: &Peers, rest: &str) -> Site {
    let site = triggers::site(&format!("exec {:?}", peers.node("tool-agent.js")), rest);
    let reads = format!("sandbox.read = [{:?}]\nworkdir =", peers.path(""));
    triggers::edit(&site, "workdir =", &reads);
    site
}

/// Starts the run that gives the result at `index`, and gives what its agent saw.
async fn run(rouse: &Rouse, index: usize, calls: Value) -> Value {
    let data = json!({ "calls": calls, "negotiation": "auto" });
    let event = json!({ "name": "order.paid", "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
    let result = &results(rouse, index + 1).await[index];
    serde_json::from_str(result["output"].as_str().unwrap()).unwrap()
}

async fn trigger(site: &Site, words: &str) -> Finished {
    site.run(["trigger"].into_iter().chain(words.split(' ')))
        .await
}

#[tokio::test]
async fn server_everything_installs_from_an_entry_and_a_triggers_run_calls_its_tool() {
    let Some(peers) = peers() else { return };
    let site = site_with_agent(
        &peers,
        "tools = ['everything/get-sum', 'everything/get-env']",
    );
    let site = site.env("OWNERS_OWN", "1");
    let entry = format!(
        "description = 'All of MCP.'\n{}",
        command(&peers, EVERYTHING, "stdio")
    );
    site.write("catalog/everything.toml", entry);
    let refusal = site.run(["up"]).await.failure(2);
    assert!(refusal.contains("rouse.toml:") && refusal.contains("`rouse connect install`"));

    assert!(
        connect(&site, "install everything --yes")
            .await
            .success()
            .contains("get-sum")
    );
    let rouse = site.up().await;
    let calls = json!([
        { "name": "everything_get-sum", "arguments": { "a": 2, "b": 40 } },
        { "name": "everything_get-env", "arguments": {} },
    ]);
    let seen = run(&rouse, 0, calls).await;
    assert!(seen["results"][0].to_string().contains("42"), "{seen}");
    let env = seen["results"][1].to_string();
    assert!(env.contains("HOME") && !env.contains("OWNERS_OWN"), "{env}");
}

#[tokio::test]
async fn a_planted_secret_is_in_no_output_log_tool_result_or_file() {
    let Some(peers) = peers() else { return };
    let site = site_with_agent(&peers, "tools = ['keyed/*']").env("ROUSE_LOG", "trace");
    add_keyed(&site, &peers);
    let mut outputs = vec![
        install_keyed(&site, WRONG_KEY).await,
        install_keyed(&site, KEY).await,
    ];
    let rouse = site.up().await;

    let calls = json!([{ "name": "keyed_show_key" }, { "name": "keyed_show_folder" }]);
    let seen = run(&rouse, 0, calls).await;
    let text = |at: usize| seen["results"][at]["content"][0]["text"].as_str().unwrap();
    assert!(
        text(0).starts_with("The key is [redacted] [redacted]"),
        "{seen}"
    );
    assert_eq!(text(1), "/srv/notes");

    // An exclusion reaches a running Rouse, and does not restart the server.
    let starts = rouse.read("starts.txt");
    connect(&rouse, "tools keyed --include show_* --exclude *_key")
        .await
        .success();
    let mut index = 0;
    wait_until("the exclusion", async || {
        index += 1;
        run(&rouse, index, json!([])).await["tools"] == json!(["keyed_show_folder"])
    })
    .await;
    assert_eq!(rouse.read("starts.txt"), starts);

    connect(&rouse, "tools keyed --all").await.success();
    for words in [
        "list",
        "list --json",
        "tools keyed",
        "tools keyed --json",
        "enable keyed",
    ] {
        outputs.push(connect(&rouse, words).await);
    }
    outputs.push(rouse.run(["doctor"]).await);
    assert_no_key_under(&rouse.path(""));
    outputs.push(rouse.terminate().await);
    assert!(rouse.logs().contains("starting with [redacted]"));
    assert_no_key("the output", &format!("{outputs:?}"));
}

#[tokio::test]
async fn triggers_follow_a_server_as_it_is_installed_disabled_enabled_and_removed() {
    let Some(peers) = peers() else { return };
    let filed = format!(
        "[servers.filed]\n{}",
        command(&peers, "tool-server.js", "--stdio")
    );
    let rouse = site_with_agent(&peers, &filed).up().await;
    let add = "add notes --server notes --event note.added --agent none --deliver results";
    assert!(
        trigger(&rouse, add)
            .await
            .failure(2)
            .contains("there is no server")
    );

    let command = words(&peers.node("tool-server.js"), "--stdio");
    let install = ["connect", "install", "notes", "--yes", "--"];
    let install = install
        .into_iter()
        .chain(command.iter().map(String::as_str));
    rouse.run(install).await.success();
    trigger(&rouse, add).await.success();
    let tools = "add both --event order.paid --deliver results --tools notes/add_note --tools filed/get_much";
    trigger(&rouse, tools).await.success();
    trigger(&rouse, "pause both").await.success();
    let sample = r#"{"calls":[{"name":"notes_add_note","arguments":{"text":"tried"}}]}"#;
    let tried = trigger(&rouse, &format!("test both {sample} --run"))
        .await
        .success();
    assert!(tried.contains("filed_get_much") && tried.contains("not made"));
    assert_eq!(rouse.read("notes.txt"), "");

    let shows = async |text: &str| {
        let show = async || trigger(&rouse, "show notes --json").await.success();
        wait_until(text, async || show().await.contains(text)).await;
    };
    shows(r#""fault":null"#).await;
    connect(&rouse, "disable notes").await.success();
    shows("is disabled; run `rouse connect enable notes`").await;
    // Only the processes of `rouse up` were left, and it needs none now.
    let have_ended = async || !rouse.read("starts.txt").lines().any(is_running);
    wait_until("the server to end", have_ended).await;

    connect(&rouse, "enable notes").await.success();
    shows(r#""fault":null"#).await;
    connect(&rouse, "remove notes").await.success();
    shows("was removed").await;
    let names = Vec::from_iter(
        listed(&rouse)
            .await
            .into_iter()
            .map(|it| it["name"].clone()),
    );
    assert_eq!(names, ["filed"]);
}

#[tokio::test]
async fn a_run_waits_for_its_disabled_server_and_a_removed_one_does_not_keep_rouse_down() {
    let Some(peers) = peers() else { return };
    let site = site_with_agent(&peers, "tools = ['keyed/show_folder']");
    add_keyed(&site, &peers);
    install_keyed(&site, KEY).await.success();
    connect(&site, "remove keyed").await.success();
    let rouse = site.up().await;

    let mend = async {
        rouse.process.wait_for_stderr("was removed").await;
        // The server's key was removed with the server.
        connect(&rouse, "install keyed --yes").await.failure(2);
        install_keyed(&rouse, KEY).await.success();
    };
    let (seen, ()) = tokio::join!(run(&rouse, 0, json!([])), mend);
    assert_eq!(seen["tools"], json!(["keyed_show_folder"]));
}
