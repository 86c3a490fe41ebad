//! Rouse against Mastra, the AI SDK and `mcp-webhook-events`, in every mode that both sides have.
//! The official SDK is in `sdk.rs`, and ChatGPT's requests are in `chatgpt.rs`.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    harness::*,
    sdk::{received, report},
    watch::{MODES, Watch, ids, publish_order},
};

const ORDERS: [(&str, &str); 3] = [("a", "acme"), ("elsewhere", "other"), ("b", "acme")];

fn mastra(peers: &Peers, script: &str) -> Command {
    let mut command = peers.node(script);
    command.env("MASTRA_TELEMETRY_DISABLED", "1");
    command
}

async fn assert_receives_from_rouse(mut client: Command, mode: &str) {
    let rouse = Rouse::start(PUBLISHER).await;
    client.args([&rouse.url("/mcp"), TOKEN, mode]);
    let client = Process::spawn(client);
    assert_eq!(report(&client, 0).await["subscribed"], mode);
    for (id, shop) in ORDERS {
        publish_order(&rouse, id, json!({ "shop": shop })).await;
    }
    assert_eq!(ids(&received(&client).await, mode), ["a", "b"], "{mode}");
    assert_eq!(
        rouse.counter("rouse_mcp_requests_refused_total", &[]).await,
        0
    );
}

async fn assert_rouse_receives(mut server: Command, modes: &[&str]) {
    let folder = Site::empty();
    server.current_dir(folder.path(""));
    let server = Process::spawn(server);
    let origin = report(&server, 0).await["origin"]
        .as_str()
        .unwrap()
        .to_owned();
    for mode in modes {
        let flags = ["--args", r#"{"shop":"acme"}"#, "--count", "2"];
        let watch = Watch::start(
            Site::empty(),
            &format!("{origin}/mcp"),
            "order.paid",
            mode,
            &flags,
        )
        .await;
        for (id, shop) in ORDERS {
            let order = json!({ "eventId": format!("{id} by {mode}"), "data": { "shop": shop } });
            assert_eq!(
                Reply::of(http().post(format!("{origin}/emit")).json(&order))
                    .await
                    .status,
                204
            );
        }
        let events: Vec<Value> = watch.events().await;
        assert_eq!(
            ids(&events, mode),
            [format!("a by {mode}"), format!("b by {mode}")]
        );
    }
}

#[tokio::test]
async fn mastra_receives_from_rouse_in_each_mode() {
    let Some(peers) = peers() else { return };
    for mode in MODES {
        assert_receives_from_rouse(mastra(&peers, "mastra-client.js"), mode).await;
    }
}

#[tokio::test]
async fn the_ai_sdk_receives_from_rouse_by_webhook() {
    let Some(peers) = peers() else { return };
    assert_receives_from_rouse(peers.node("ai-sdk-client.js"), "webhook").await;
}

#[tokio::test]
async fn rouse_receives_from_mastra_in_each_mode() {
    let Some(peers) = peers() else { return };
    assert_rouse_receives(mastra(&peers, "mastra-server.js"), &MODES).await;
}

#[tokio::test]
async fn rouse_receives_from_a_draft_server_in_python_by_webhook() {
    let Some(server) = python_peer("server.py") else {
        return;
    };
    assert_rouse_receives(server, &["webhook"]).await;
}
