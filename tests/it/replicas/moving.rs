//! `rouse store copy`.

use serde_json::json;

use super::*;
use crate::triggers::{ECHO, assert_results, config, publish};

#[tokio::test]
async fn an_installation_goes_on_from_its_copy_with_the_same_cursors() {
    let Some(server) = test_postgres::shared() else {
        return;
    };
    let site = Site::on_sqlite(&config(""));
    site.write("agent.sh", ECHO);
    let (mut rouse, receiver) = (site.up().await, Receiver::start().await);
    let token = rouse
        .run(["token", "create", "shop", "--subscribe", "*"])
        .await
        .success();
    let (mcp, poll) = (
        rouse.mcp(token.trim()),
        |cursor| json!({ "name": "order.paid", "cursor": cursor }),
    );
    let cursor = mcp.result("events/poll", poll(json!(null))).await["cursor"].clone();
    let subscribe = json!({ "name": "order.paid", "delivery": receiver.delivery() });
    mcp.result("events/subscribe", subscribe).await;
    publish(&rouse, &["a"]).await;
    assert_results(&rouse, &["a"]).await;
    receiver.wait_for(1).await;

    let copy = ["store", "copy"];
    assert!(rouse.run(copy).await.failure(2).contains("set `store"));
    let on_file = rouse.read("rouse.toml");
    rouse.write(
        "moved.toml",
        format!("store = '{}'\n{on_file}", server.new_store()),
    );
    let early = rouse.run(["store", "copy", "--config", "moved.toml"]).await;
    assert!(early.failure(1).contains("stop it first"));
    rouse.terminate().await.success();
    rouse
        .run(["publish", "order.paid", "{}", "--id", "b"])
        .await
        .success();

    rouse.write("rouse.toml", rouse.read("moved.toml"));
    for early in [&["up"][..], &["status"], &["publish", "order.paid", "{}"]] {
        let refusal = rouse.run(early).await.failure(1);
        assert!(refusal.contains("`rouse store copy`"), "{refusal}");
    }
    rouse.run(copy).await.success();
    assert!(rouse.run(copy).await.failure(1).contains("in use already"));
    rouse.run(["token", "list"]).await.success();
    std::fs::remove_file(rouse.path("data/rouse.db")).unwrap();
    rouse.restart().await;

    publish(&rouse, &["a", "c"]).await;
    let page = mcp.result("events/poll", poll(cursor)).await;
    let polled = page["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["eventId"]);
    assert_eq!(
        (Vec::from_iter(polled), &page["truncated"]),
        (vec![&json!("a"), &json!("b"), &json!("c")], &json!(false))
    );
    let mut delivered = Vec::from_iter(
        receiver
            .wait_for(3)
            .await
            .iter()
            .map(|it| it.json()["eventId"].to_string()),
    );
    delivered.sort();
    assert_eq!(delivered, [r#""a""#, r#""b""#, r#""c""#]);
    assert_results(&rouse, &["a", "b", "c"]).await;
}

#[tokio::test]
async fn a_copy_whose_events_have_all_been_pruned_is_still_in_use() {
    let Some([moved]) = sites(ECHO, PUBLISHER) else {
        return;
    };
    let site = Site::on_sqlite(PUBLISHER);
    site.run(["publish", "order.paid", "{}"]).await.success();
    site.write("rouse.toml", moved.read("rouse.toml"));
    site.run(["store", "copy"]).await.success();
    moved
        .run_sql("DELETE FROM events; UPDATE log_floor SET pruned = 1")
        .await;
    site.run(["token", "list"]).await.success();
    assert!(
        site.run(["store", "copy"])
            .await
            .failure(1)
            .contains("in use already")
    );
}

#[tokio::test]
async fn a_database_that_another_replica_used_first_does_not_hide_the_file() {
    let Some([other]) = sites(ECHO, PUBLISHER) else {
        return;
    };
    let site = Site::on_sqlite(PUBLISHER);
    for site in [&other, &site] {
        site.run(["publish", "order.paid", "{}"]).await.success();
    }
    site.run(["backup", "kept.db"]).await.success();
    site.write("rouse.toml", other.read("rouse.toml"));
    assert!(
        site.run(["up"])
            .await
            .failure(1)
            .contains("has not been copied")
    );
    site.run(["restore", "kept.db"]).await.success();
    site.run(["token", "list"]).await.success();
}
