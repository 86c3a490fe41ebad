//! A replay and an erasure reach every replica.

use serde_json::json;

use super::*;

#[tokio::test]
async fn either_replica_replays_and_neither_serves_an_erased_event_from_its_memory() {
    let Some(sites) = sites("", PUBLISHER) else {
        return;
    };
    let (replicas, receiver) = (up(sites).await, Receiver::start().await);
    let mcp = replicas[0].mcp(TOKEN);
    let params = json!({ "name": "order.paid", "delivery": receiver.delivery() });
    let granted = mcp.result("events/subscribe", params).await;
    let from_start = json!({ "name": "order.paid", "cursor": granted["cursor"] });
    let polled = async |replica: &Rouse| {
        let page = replica
            .mcp(TOKEN)
            .result("events/poll", from_start.clone())
            .await;
        page["events"].as_array().unwrap().len()
    };
    triggers::publish(&replicas[0], &["a", "b"]).await;
    receiver.wait_for(2).await;
    for replica in &replicas {
        wait_until("both events", async || polled(replica).await == 2).await;
    }

    replicas[1]
        .run(["erase", "--event", "a", "--yes"])
        .await
        .success();
    for replica in &replicas {
        wait_until("one event", async || polled(replica).await == 1).await;
        let before = receiver.deliveries().len();
        let replay = [
            "subscription",
            "replay",
            granted["id"].as_str().unwrap(),
            "--since",
            "1h",
        ];
        replica.run(replay).await.success();
        assert_eq!(
            receiver.wait_for(before + 1).await[before].json()["eventId"],
            "b"
        );
    }
}
