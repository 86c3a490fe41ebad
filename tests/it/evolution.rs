//! Event types that change on a reload of the configuration.

use serde_json::json;

use crate::harness::*;

fn config(events: &str) -> String {
    format!(
        "sources.app.kind = 'publish'\ntokens.orders = {{ secret = '{TOKEN}', subscribe = 'order.*' }}\n{events}"
    )
}

#[tokio::test]
async fn b5_d4_d6_a_listener_hears_of_a_reload_that_changes_its_types() {
    let rouse = Rouse::start(&config("events.'order.paid'.source = 'app'")).await;
    let mcp = rouse.mcp(TOKEN);
    let found = mcp.result("server/discover", json!({})).await;
    assert_eq!(
        found["capabilities"]["extensions"]["io.modelcontextprotocol/events"]["listChanged"],
        true
    );
    assert_eq!(
        mcp.call("rouse/listen", json!({})).await["error"]["code"],
        -32601
    );

    let filter = json!({ "notifications": { "eventsListChanged": true } });
    let mut listener = mcp.open("subscriptions/listen", filter.clone()).await;
    let acknowledged = listener.next().await.unwrap();
    assert_eq!(
        acknowledged["method"],
        "notifications/subscriptions/acknowledged"
    );
    assert_eq!(
        acknowledged["params"]["notifications"],
        filter["notifications"]
    );

    rouse.configure(&config(
        "events.'order.sent' = { source = 'app', filters = [{ name = 'shop', header = 'Shop' }] }",
    ));
    let changed = listener.next().await.unwrap();
    assert_eq!(changed["method"], "notifications/events/list_changed");
    assert_eq!(
        changed["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"],
        1
    );

    let gone = mcp
        .call("events/poll", json!({ "name": "order.paid" }))
        .await;
    assert_eq!(gone["error"]["data"]["kind"], "event");
    for (header, status) in [("acme", 200), ("rival", 400)] {
        let poll = mcp.request(
            "events/poll",
            json!({ "name": "order.sent", "arguments": { "shop": "acme" } }),
        );
        assert_eq!(
            Reply::of(poll.header("mcp-param-shop", header))
                .await
                .status,
            status
        );
    }
}
