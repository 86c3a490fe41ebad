//! Agents ask for `case`, `ask` and chains, and the owner sees what the terms would have done.

use super::*;

#[tokio::test]
async fn the_owner_is_shown_case_and_ask_and_the_past_week_and_the_agent_is_not() {
    let rouse = Rouse::start(&config("", "")).await;
    let publish = async |shop: &str, total: u32| {
        let event = json!({ "name": "order.paid", "data": { "shop": shop, "total": total } });
        assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
    };
    for (shop, total) in [("acme", 500), ("acme", 5), ("zeta", 500)] {
        publish(shop, total).await;
    }
    let agent = Agent::of(&rouse).await;
    let terms = orders(json!({
        "where": "data.total > 100",
        "case": "data.shop",
        "ask": ["local/recent_events"],
    }));
    let answer = agent.call("subscribe_event", terms.clone()).await;
    let past_week = "2 events would have started 1 run in 1 case";
    let shown = rouse.run(["approve"]).await.success();
    assert_has(&shown, &["data.shop", "local/recent_events", past_week]);
    let told = format!("{answer}{}", agent.newest_request().await);
    assert!(!told.contains("would have"), "{told}");

    // A later event does not make the same terms another request.
    publish("acme", 600).await;
    assert_eq!(agent.ask(terms).await, answer["id"]);
}

#[tokio::test]
async fn an_agent_cannot_follow_a_trigger_that_is_not_its_own() {
    let owners = "[triggers.private]\nevent = 'order.paid'\nagent = 'echo'";
    let rouse = Rouse::start(&config("", owners)).await;
    let agent = Agent::of(&rouse).await;
    let follow = |name: &Value| {
        orders(json!({ "name": "rouse.run.finished", "arguments": { "trigger": name } }))
    };
    let error = agent
        .refused("subscribe_event", follow(&json!("private")))
        .await;
    assert_has(&error, &["no trigger \"private\""]);

    let id = agent.ask(orders(json!({}))).await;
    let approved = listed(&rouse, &["approve", &id, "--yes"]).await;
    agent.ask(follow(&approved[0]["trigger"])).await;
}
