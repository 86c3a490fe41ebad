//! A run's endpoint, through the real binary.

use rouse_client::{Connection, ErrorKind, Http};
use serde_json::{Value, json};

use super::*;
use crate::triggers::{self, publish, results};

const KEY: &str = "key-0123456789abcdef";

/// An agent that writes out its endpoint and token for the test, and waits for the file `done`.
const LENDER: &str = r#"
    echo "$ROUSE_RUN_ID $ROUSE_MCP_URL $ROUSE_MCP_TOKEN" >> leases.txt
    while [ -e agent.sh ] && [ ! -e done ]; do sleep 0.05; done
    echo finished
"#;

/// A site whose trigger has these `tools`, and `tool-server.js` as the server `notes`.
fn site(peers: &Peers, script: &str, tools: &str, rest: &str) -> Site {
    let notes = notes_on_stdio(peers);
    let rest = format!("tools = {tools}\n[servers.notes]\n{notes}\nenv.KEY = '{KEY}'\n{rest}");
    triggers::site(script, &rest)
}

/// A run of [`LENDER`].
struct Run {
    id: String,
    url: String,
    token: String,
}

impl Run {
    async fn start(rouse: &Rouse, event: &str) -> Self {
        let earlier = rouse.read("leases.txt").lines().count();
        publish(rouse, &[event]).await;
        Self::started(rouse, earlier).await
    }

    async fn started(rouse: &Rouse, index: usize) -> Self {
        let line = async || Some(rouse.read("leases.txt").lines().nth(index)?.to_owned());
        let line = wait_for("a run", line).await;
        let words = Vec::from_iter(line.split(' ').map(str::to_owned));
        let [id, url, token] = words.try_into().unwrap();
        Self { id, url, token }
    }

    fn connect(&self, token: &str) -> Connection {
        Connection::http(Http::new(self.url.parse().unwrap()).bearer(token)).unwrap()
    }

    /// The text of the result, and whether it is an error.
    async fn call(&self, tool: &str, arguments: Value) -> (String, bool) {
        let result = self
            .connect(&self.token)
            .call_tool(tool, object(arguments))
            .await;
        let result = Value::from(result.unwrap());
        let text = result["content"][0]["text"].as_str().unwrap();
        (text.to_owned(), result["isError"] == true)
    }

    /// A request as clients sent it before `MCP-Protocol-Version` and `_meta` existed.
    fn bare(&self, method: &str, params: Value) -> reqwest::RequestBuilder {
        (http().post(&self.url).bearer_auth(&self.token))
            .header("accept", "application/json, text/event-stream")
            .json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }))
    }
}

async fn shown(rouse: &Rouse, run: &str) -> Value {
    let shown = rouse.run(["run", "show", run, "--json"]).await.success();
    serde_json::from_str(&shown).unwrap()
}

/// Each logged call as `TOOL STATE`, followed by `writes` if the call writes.
async fn logged(rouse: &Rouse, run: &str) -> Vec<String> {
    let line = |call: &Value| {
        let writes = if call["writes"] == true {
            " writes"
        } else {
            ""
        };
        format!("{} {}{writes}", call["tool"], call["state"]).replace('"', "")
    };
    let shown = shown(rouse, run).await;
    shown["toolCalls"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

#[tokio::test]
async fn the_sdks_client_gets_only_the_triggers_tools_in_either_revision() {
    let Some(peers) = peers() else { return };
    let agent = peers.node("tool-agent.js");
    let agent = format!("exec {agent:?}");
    let everything = command(&peers, EVERYTHING, &["stdio"]);
    let tools = "['notes/get_w*', 'all/get-sum', 'all/get-structured-*', 'local/recent_events']";
    let site = site(
        &peers,
        &agent,
        tools,
        &format!("[servers.all]\n{everything}"),
    );
    let reads = format!("sandbox.read = [{:?}]\nworkdir =", peers.path(""));
    triggers::edit(&site, "workdir =", &reads);
    let rouse = site.up().await;

    for (index, (negotiation, revision)) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")]
        .into_iter()
        .enumerate()
    {
        let calls = json!([
            { "name": "notes_get_weather", "arguments": { "region": "Oslo" } },
            { "name": "all_get-structured-content", "arguments": { "location": "Chicago" } },
            { "name": "local_recent_events", "arguments": { "names": ["order.paid"] } },
            { "name": "notes_add_note", "arguments": { "text": "not allowed" } },
        ]);
        let data = json!({ "shop": "acme", "negotiation": negotiation, "calls": calls });
        let event = json!({ "name": "order.paid", "data": data });
        assert_eq!(rouse.publish(TOKEN, event).await.status, 202);

        let result = results(&rouse, index + 1).await.remove(index);
        let seen = result["output"]
            .as_str()
            .unwrap_or_else(|| panic!("{result}"));
        let seen: Value = serde_json::from_str(seen).unwrap();
        assert_eq!(seen["revision"], revision);
        let tools = [
            "all_get-structured-content",
            "all_get-sum",
            "local_recent_events",
            "notes_get_weather",
        ];
        assert_eq!(seen["tools"], json!(tools));
        assert_eq!(seen["results"][0]["content"][0]["text"], "Rain in Oslo");
        assert!(seen["results"][1]["structuredContent"]["humidity"].is_number());
        assert!(seen["results"][2].to_string().contains(negotiation));
        assert_eq!(seen["results"][3]["isError"], true);
        assert_eq!(
            logged(&rouse, result["runId"].as_str().unwrap()).await,
            [
                "notes/get_weather succeeded",
                "all/get-structured-content succeeded",
                "local/recent_events succeeded",
                "notes_add_note refused",
            ]
        );
    }
    assert_eq!(
        (starts(&rouse), rouse.read("notes.txt")),
        (1, String::new())
    );
    let refused = [("reason", "refused")];
    assert_eq!(rouse.counter("rouse_tool_calls_total", &refused).await, 2);
}

#[tokio::test]
async fn a_client_of_the_oldest_revisions_is_served_in_forms_that_it_knows() {
    let Some(peers) = peers() else { return };
    let everything = format!("[servers.all]\n{}", command(&peers, EVERYTHING, &["stdio"]));
    let rouse = site(&peers, LENDER, "['all/*']", &everything).up().await;
    let run = Run::start(&rouse, "a").await;

    for (revision, form) in [
        ("2024-11-05", "text"),
        ("2025-03-26", "text"),
        ("2025-06-18", "resource_link"),
    ] {
        let client = json!({ "name": "old", "version": "1" });
        let hello =
            json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client });
        let hello = Reply::of(run.bare("initialize", hello)).await.json();
        assert_eq!(hello["result"]["protocolVersion"], revision);

        let links = json!({ "name": "all_get-resource-links", "arguments": { "count": 1 } });
        let mut links = run.bare("tools/call", links);
        if revision == "2025-06-18" {
            links = links.header("mcp-protocol-version", revision);
        }
        let link = &Reply::of(links).await.json()["result"]["content"][1];
        assert_eq!(link["type"], form, "{revision}");
        assert!(link.to_string().contains("demo://"), "{link}");
    }
    rouse.write("done", "");
    results(&rouse, 1).await;
}

#[tokio::test]
async fn a_credential_opens_only_its_own_run_and_dies_with_it() {
    let Some(peers) = peers() else { return };
    let site = site(&peers, LENDER, "['notes/*']\nmax_concurrent = 2", "");
    let rouse = site.up().await;
    let (run, other) = (Run::start(&rouse, "a").await, Run::start(&rouse, "b").await);
    assert!(run.url.starts_with("http://127.0.0.1:"));

    for token in [&other.token, TOKEN] {
        let refusal = run.connect(token).list_tools().await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unauthorized);
    }
    let from_a_page = run
        .bare("tools/list", json!({}))
        .header("origin", "http://localhost:1");
    assert_eq!(Reply::of(from_a_page).await.status, 403);
    assert_eq!(
        rouse.publish(&run.token, triggers::order("c")).await.status,
        401
    );

    // A call is on record while it is still being made, and ends with its run.
    let connection = run.connect(&run.token);
    let end = async {
        notes(&rouse, "hanging\n").await;
        assert_eq!(logged(&rouse, &run.id).await, ["notes/hang started writes"]);
        rouse.write("done", "");
        results(&rouse, 2).await;
    };
    let (hung, ()) = tokio::join!(connection.call_tool("notes_hang", JsonObject::new()), end);
    assert_eq!(hung.unwrap()["isError"], true);
    notes(&rouse, "hanging\ncancelled\n").await;
    assert_eq!(
        logged(&rouse, &run.id).await,
        ["notes/hang cancelled writes"]
    );

    let late = object(json!({ "text": "late" }));
    assert!(connection.call_tool("notes_add_note", late).await.is_err());
}

#[tokio::test]
async fn a_request_with_too_many_values_is_refused_before_it_is_parsed() {
    let Some(peers) = peers() else { return };
    let limits = "[limits]\ntool_request = '1MiB'";
    let rouse = site(&peers, LENDER, "['notes/*']", limits).up().await;
    let run = Run::start(&rouse, "a").await;
    let reply = Reply::of(run.bare("tools/list", json!({ "junk": vec![0; 270_000] }))).await;
    assert_eq!(reply.status, 413);
    assert!(
        reply
            .body
            .contains("values, the most that `limits.tool_request`")
    );
    rouse.write("done", "");
    results(&rouse, 1).await;
}

#[tokio::test]
async fn the_log_is_bounded_and_holds_no_secret() {
    let Some(peers) = peers() else { return };
    let limits = "[limits]\ntool_calls = 3\ntool_request = '64KiB'";
    let rouse = site(&peers, LENDER, "['notes/*']", limits).up().await;
    let run = Run::start(&rouse, "a").await;

    let secrets = format!("{KEY} {}", run.token);
    let note = json!({ "text": secrets, "password": "hunter2" });
    let (text, is_error) = run.call("notes_add_note", note).await;
    assert!(is_error && text.contains("owner's secrets"), "{text}");
    assert_eq!(rouse.read("notes.txt"), "");
    assert!(run.call("notes_get_refused", json!({})).await.1);
    run.call("notes_add_note", json!({ "text": "é".repeat(20_000) }))
        .await;
    let huge = run.bare("tools/call", json!({ "name": "x".repeat(70_000) }));
    let huge = huge.send().await.unwrap().text().await.unwrap();
    assert!(huge.contains("`limits.tool_request`"), "{huge}");
    for _ in 0..3 {
        let (text, is_error) = run.call("notes_get_much", json!({})).await;
        assert!(is_error && text.contains("`limits.tool_calls`"), "{text}");
    }
    rouse.write("done", "");
    results(&rouse, 1).await;

    assert_eq!(
        logged(&rouse, &run.id).await,
        [
            "notes/add_note refused",
            "notes/get_refused failed",
            "notes/add_note succeeded writes",
            "notes/get_much refused",
        ]
    );
    let calls = shown(&rouse, &run.id).await["toolCalls"].take();
    assert_eq!(calls[1]["error"], "the key [redacted] is wrong");
    assert!(calls[2].to_string().len() < 5000);
    let logs = rouse.terminate().await.stderr;
    assert!(logs.contains("the key [redacted] is wrong") && !logs.contains('\u{1b}'));
    let kept = [logs, rouse.stored_text()].concat();
    for secret in [KEY, &run.token, "hunter2"] {
        assert!(!kept.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn events_wait_while_a_server_with_their_tools_cannot_start() {
    let Some(peers) = peers() else { return };
    let late = "[servers.late]\ncommand = ['sh', 'late.sh']";
    let rouse = site(&peers, LENDER, "['late/*']", late).up().await;
    rouse.write("done", "");
    publish(&rouse, &["a"]).await;
    let told = async || {
        rouse
            .logs()
            .contains("tools cannot be listed: server \"late\"")
    };
    wait_until("the owner to be told", told).await;
    assert_eq!(rouse.read("leases.txt"), "");

    let server = peers.node("tool-server.js");
    rouse.write("late.sh", format!("exec {server:?} --stdio"));
    assert_eq!(results(&rouse, 1).await[0]["output"], "finished");
}
