//! Webhook delivery over real sockets, and `rouse subscription`.

use serde_json::{Value, json};

use crate::harness::*;

async fn listed(rouse: &Rouse) -> Value {
    let listed = rouse.run(["subscription", "list", "--json"]).await;
    serde_json::from_str(&listed.success()).unwrap()
}

#[tokio::test]
async fn h7_h8_an_event_that_alone_keeps_failing_is_a_gap_and_can_be_replayed_by_hand() {
    let rouse = Rouse::start(&format!("{PUBLISHER}\n[delivery]\nretry = ['10ms']")).await;
    let receiver = Receiver::start().await;
    receiver.answer_with(|post| {
        if post.json()["eventId"] == "bad" {
            500
        } else {
            200
        }
    });
    let params = json!({ "name": "order.paid", "delivery": receiver.delivery() });
    let id = rouse.mcp(TOKEN).result("events/subscribe", params).await["id"].clone();
    let order = |id| json!({ "name": "order.paid", "eventId": id, "data": {} });

    rouse.publish(TOKEN, order("bad")).await;
    rouse.process.wait_for_stderr("suspended").await;
    wait_until("the failure is saved", async || {
        listed(&rouse).await["lastError"] == "http_5xx"
    })
    .await;
    let table = rouse.run(["subscription", "list"]).await.success();
    assert!(
        table.contains("http_5xx since")
            && table.contains("; next attempt at 2")
            && !table.contains("whsec_"),
        "{table}"
    );

    rouse.publish(TOKEN, order("good")).await;
    assert_eq!(receiver.wait_for(5).await[4].json()["type"], "gap");
    wait_until("it is recorded", async || {
        listed(&rouse).await["givenUp"] == 1
    })
    .await;
    let given_up = rouse.counter(
        "rouse_webhook_events_given_up_total",
        &[("reason", "http_5xx")],
    );
    assert_eq!(given_up.await, 1);

    receiver.answer_with(|_| 200);
    let unknown = rouse.run(["subscription", "replay", "sub_0"]).await;
    assert!(unknown.failure(1).contains("no subscription"));
    rouse
        .run(["subscription", "replay", id.as_str().unwrap()])
        .await
        .success();
    assert_eq!(receiver.wait_for(6).await[5].json()["eventId"], "bad");
    wait_until("it is off the list", async || {
        listed(&rouse).await["givenUp"] == 0
    })
    .await;
}
