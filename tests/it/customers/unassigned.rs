//! Events that lack the field on which customers are pinned.

use super::*;

#[tokio::test]
async fn an_event_without_the_pinned_field_is_counted_and_shown() {
    let rouse = start("").await;
    publish(&rouse, "order.paid", "before any pin", json!({})).await;
    let acme = Shop::new(&rouse, "acme").await;
    for (name, id, data) in [
        ("order.paid", "misspelt", json!({ "shop_id": "acme" })),
        ("order.paid", "misspelt", json!({ "shop_id": "acme" })),
        ("order.paid", "null", json!({ "shop": null })),
        ("order.paid", "fine", json!({ "shop": "acme" })),
        ("audit.logged", "no customer may read it", json!({})),
        ("stock.low", "no such filter", json!({})),
    ] {
        publish(&rouse, name, id, data).await;
    }
    assert_eq!(acme.took(1).await, ["fine"]);
    let labels = [("source", "app"), ("filter", "shop")];
    assert_eq!(
        rouse
            .counter("rouse_intake_unassigned_total", &labels)
            .await,
        2
    );

    run(&rouse, "publish order.paid {}").await.success();
    let owner = Owner::sign_in(&rouse).await;
    let counted = async || {
        let all = owner.get("/api/refusals").await.json();
        json!(["outcome", "event", "field", "count"].map(|key| each(&all, key)))
            == json!([["unassigned"], ["order.paid"], ["shop"], [3]])
    };
    wait_until("the record", counted).await;
    assert_has(
        &run(&rouse, "status").await.success(),
        "An event reached no customer at app",
    );
    assert_has(
        &run(&rouse, "why misspelt").await.success(),
        "it has no `shop`",
    );
}

#[tokio::test]
async fn the_pins_of_the_configuration_count_for_a_sources_events_too() {
    let rest = r#"
        [tokens.acme]
        secret    = "acme"
        subscribe = "*"
        arguments = { shop = "acme" }

        [sources.till]
        kind   = "webhook"
        secret = "the-tills-own-long-secret"
        token  = { header = "Authorization", prefix = "Bearer " }

        [events.till]
        source  = "till"
        payload = { shop = {}, total = {} }
        filters = ["shop"]
    "#;
    let rouse = start(rest).await;
    let request = http()
        .post(rouse.url("/ingest/till"))
        .bearer_auth("the-tills-own-long-secret");
    let reply = Reply::of(request.json(&json!({ "total": 3 }))).await;
    assert_eq!(reply.status, 200, "{reply:?}");
    assert_eq!(
        rouse
            .counter("rouse_intake_unassigned_total", &[("source", "till")])
            .await,
        1
    );
}
