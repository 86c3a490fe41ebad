//! Servers on the older HTTP+SSE transport.

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use serde_json::json;

use super::{assert_has, everything_on, listed, serve};
use crate::harness::*;

#[tokio::test]
async fn such_a_server_is_imported_and_used() {
    let Some(peers) = peers() else { return };
    let (site, port) = (Site::new(""), Port::reserve());
    let _server = everything_on(&peers, &port, "sse").await;
    let old = json!({ "type": "sse", "url": format!("http://{}/sse", port.address()) });
    site.write(
        "mcp.json",
        json!({ "mcpServers": { "old": old } }).to_string(),
    );
    site.run(["connect", "import", "mcp.json"]).await.success();
    site.run(["connect", "enable", "old", "--yes"])
        .await
        .success();
    assert_has(json!(listed(&site, "connect tools old").await), "get-sum");
}

#[tokio::test]
async fn its_messages_and_keys_are_not_sent_to_another_origin() {
    let elsewhere = Receiver::start().await;
    let stream = format!("event: endpoint\ndata: {}\n\n", elsewhere.url());
    let origin =
        serve(Router::new().route("/sse", get(([(CONTENT_TYPE, "text/event-stream")], stream))))
            .await;
    let site = Site::new("");
    let install = async |path: &str| {
        let url = format!("{origin}{path}");
        let finished = site
            .run(["connect", "install", "old", "--yes", "--url", &url])
            .await;
        finished.stdout.clone() + &finished.failure(1)
    };
    assert_has(install("/sse").await, "at another origin");
    assert!(elsewhere.deliveries().is_empty());
    assert_has(install("/wrong").await, "check the URL's path");
}
