//! An imported server is out of use until the owner has seen what it is sent.

use super::*;

#[tokio::test]
async fn nothing_is_contacted_or_started_until_the_owner_enables_it() {
    let far = Receiver::start().await;
    let site = Site::new("").env("CLOUD_KEY", KEY);
    let headers = json!({
        "X-Key": "${CLOUD_KEY}",
        // Copied from a `curl` line, as many files have them.
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    });
    let servers = json!({
        "far": { "type": "http", "url": far.url(), "headers": headers },
        "near": { "command": "touch", "args": ["started"] },
    });
    site.write(".mcp.json", json!({ "mcpServers": servers }).to_string());
    let said = connect(&site, "import .mcp.json").await.success();
    let what_goes_where = [
        "X-Key: ${CLOUD_KEY}",
        "your own variables: CLOUD_KEY",
        &far.url(),
    ];
    assert!(what_goes_where.iter().all(|it| said.contains(it)), "{said}");

    let doctor = site.run(["doctor"]).await.stdout;
    assert!(doctor.contains("rouse connect enable far"), "{doctor}");
    connect(&site, "tools far").await.failure(1);
    connect(&site, "authorize far").await.failure(2);
    assert_eq!(by_name(&site, "list").await["far"]["state"], "disabled");
    assert!(far.deliveries().is_empty() && !site.path("started").exists());

    // It is no MCP server, so only the request counts.
    let shown = connect(&site, "enable far").await.stderr;
    assert!(
        what_goes_where.iter().all(|it| shown.contains(it)),
        "{shown}"
    );
    let request = &far.deliveries()[0];
    assert_eq!(
        ["x-key", "accept-encoding"].map(|it| request.header(it)),
        [KEY, "identity"]
    );
    assert!(!site.path("started").exists());
}

#[tokio::test]
async fn other_clients_spellings_are_read_and_a_list_of_tools_still_limits_them() {
    let site = Site::new("");
    let servers = json!({
        "copilot": { "type": "local", "command": "a", "tools": ["get_issue"] },
        "cline": { "transportType": "sse", "url": "http://127.0.0.1:1/events" },
        "plugin": { "command": "${CLAUDE_PLUGIN_ROOT}/server" },
    });
    site.write(
        "plugin/.mcp.json",
        json!({ "mcpServers": servers }).to_string(),
    );
    by_name(&site, "import plugin/.mcp.json").await;
    let listed = by_name(&site, "list").await;
    assert_eq!(listed["cline"]["url"], "http://127.0.0.1:1/events");
    assert_eq!(listed["copilot"]["tools"]["include"], json!(["get_issue"]));
    let program = listed["plugin"]["command"][0].as_str().unwrap();
    assert!(program.ends_with("/plugin/server"), "{program}");
}
