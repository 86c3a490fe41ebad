//! `server-everything` through `[front]`, compared with the same server when called directly.

use serde_json::json;

use super::everything_on;
use crate::harness::*;

const SCRIPT: &str = "node_modules/@modelcontextprotocol/server-everything/dist/index.js";

/// `server` has the keys under `[servers.all]`, and `direct` tells the client how to reach it.
async fn compare(peers: &Peers, server: &str, direct: &[&str]) {
    let config = PUBLISHER.replace("[sources.app]", "tools = '*'\n[sources.app]");
    let rouse = Rouse::start(&format!(
        "{config}\n[front]\nserver = 'all'\n[servers.all]\n{server}"
    ))
    .await;
    let mut client = peers.node("front-client.js");
    client.args([&rouse.url("/mcp"), TOKEN]).args(direct);
    Process::spawn(client).finish().await.success();
}

#[tokio::test]
async fn on_stdio_it_gives_the_same_results_to_clients_of_either_revision() {
    let Some(peers) = peers() else { return };
    let node = peers.node(SCRIPT);
    let words =
        [node.get_program(), node.get_args().next().unwrap()].map(|it| it.to_str().unwrap());
    compare(&peers, &format!("command = {}", json!(words)), &words).await;
}

#[tokio::test]
async fn on_either_http_transport_it_gives_the_same_results() {
    let Some(peers) = peers() else { return };
    for (transport, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let port = Port::reserve();
        let _server = everything_on(&peers, &port, transport).await;
        let url = format!("http://{}/{path}", port.address());
        compare(&peers, &format!("url = '{url}'"), &[&url]).await;
    }
}

#[tokio::test]
async fn each_caller_has_a_session_of_their_own_which_is_renewed_after_a_restart() {
    let Some(peers) = peers() else { return };
    let port = Port::reserve();
    let server = everything_on(&peers, &port, "streamableHttp").await;
    let rouse = Rouse::start(&format!(
        "tokens.ann = {{ secret = 'ann', tools = '*' }}
        tokens.bob = {{ secret = 'bob', tools = '*' }}
        tokens.cid = {{ secret = 'cid', tools = '*' }}
        front = {{ server = 'all', sessions = 2 }}
        servers.all.url = 'http://{}/mcp'",
        port.address()
    ))
    .await;
    // The tool leaves a resource in the session that it was called in.
    let arguments = json!({ "name": "own.gz", "data": "data:text/plain,hello" });
    let leave = json!({ "name": "gzip-file-as-resource", "arguments": arguments });
    let sees_it = async |token| {
        let resources = rouse.mcp(token).result("resources/list", json!({})).await;
        resources.to_string().contains("own.gz")
    };
    rouse.mcp("ann").result("tools/call", leave.clone()).await;
    assert_eq!((sees_it("ann").await, sees_it("bob").await), (true, false));
    // The third caller takes the place of the one who has been idle longest.
    assert_eq!((sees_it("cid").await, sees_it("ann").await), (false, false));

    server.kill().await;
    let _server = everything_on(&peers, &port, "streamableHttp").await;
    rouse.mcp("ann").result("tools/call", leave).await;
    assert!(sees_it("ann").await);
}
