//! Event types that change under their subscriptions.

use serde_json::{Value, json};
use tokio::time::sleep;

use super::world::*;
use crate::{EventType, Filter};

on_every_log!(
    d5_an_additive_change_ends_nothing,
    d6_a_removed_or_incompatible_type_ends_its_subscriptions_after_a_minute,
    d6_a_change_that_is_undone_loses_nothing,
);

fn paid(filters: &[&str], properties: Value) -> EventType {
    let schema = json!({ "type": "object", "required": ["shop"], "properties": properties });
    let filters = filters.iter().copied().map(Filter::new);
    filters.fold(
        EventType::new(PAID, "").payload_schema(schema),
        EventType::filter,
    )
}

fn first_version() -> EventType {
    paid(&["shop"], json!({ "total": { "type": "number" } }))
}

async fn subscribed(kind: Kind) -> (World, Reply) {
    let world = World::new(kind).await;
    world.events().set_event_types([first_version()]).unwrap();
    let acme = json!({ "arguments": { "shop": "acme" }, "heartbeatMs": 50_000 });
    world.client().subscribe(acme.clone()).await;
    let (stream, _) = world.client().stream(acme).await;
    (world, stream)
}

async fn d5_an_additive_change_ends_nothing(kind: Kind) {
    let (world, mut stream) = subscribed(kind).await;
    let cursor = world.client().cursor().await;
    world
        .publish_data("before", json!({ "shop": "acme", "till": 2 }))
        .await;
    // The new filter comes first, so that the old one has another number.
    let grown = paid(
        &["till", "shop"],
        json!({ "total": { "type": "number" }, "till": {} }),
    );
    world.events().set_event_types([grown]).unwrap();
    world
        .publish_data("theirs", json!({ "shop": "rival", "till": "acme" }))
        .await;
    world.publish(["after"]).await;

    for id in ["before", "after"] {
        assert_eq!(stream.expect("event").await["eventId"], id);
    }
    sleep(2 * MINUTE).await;
    assert_eq!(world.net.delivered(), ["after", "before"]);
    assert!(world.net.envelopes("terminated").is_empty());
    let by_till = json!({ "name": PAID, "cursor": cursor, "arguments": { "till": 2 } });
    assert_eq!(
        ids(&world.client().result("events/poll", by_till).await),
        ["before"]
    );
}

async fn d6_a_removed_or_incompatible_type_ends_its_subscriptions_after_a_minute(kind: Kind) {
    let changed = |feature| json!({ "feature": feature, "reason": "schema_changed" });
    for (next, code, data) in [
        (None, -32023, json!({ "kind": "event" })),
        (
            Some(paid(&[], json!({ "total": { "type": "number" } }))),
            -32026,
            changed("inputSchema"),
        ),
        (
            Some(paid(&["shop"], json!({ "total": { "type": "string" } }))),
            -32026,
            changed("payloadSchema"),
        ),
    ] {
        let (world, mut stream) = subscribed(kind).await;
        world.events().set_event_types(next).unwrap();
        stream.expect("heartbeat").await;
        let error = stream.expect("terminated").await["error"].clone();
        assert_eq!((&error["code"], &error["data"]), (&json!(code), &data));
        sleep(10 * SECOND).await;
        assert_eq!(world.net.envelopes("terminated")[0].body["error"], error);
    }
}

async fn d6_a_change_that_is_undone_loses_nothing(kind: Kind) {
    let (world, mut stream) = subscribed(kind).await;
    world
        .events()
        .set_event_types([paid(&["shop"], json!({}))])
        .unwrap();
    world.publish(["a"]).await;
    sleep(30 * SECOND).await;
    assert!(world.net.attempts().is_empty());

    assert!(
        world
            .events()
            .set_event_types([EventType::new("a b", "")])
            .is_err()
    );
    world.events().set_event_types([first_version()]).unwrap();
    assert_eq!(stream.expect("event").await["eventId"], "a");
    sleep(2 * MINUTE).await;
    assert_eq!(world.net.delivered(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn d6_a_change_made_while_stopped_is_noticed_and_a_refresh_does_not_hide_it() {
    let (mut world, stream) = subscribed(Kind::Sqlite).await;
    drop(stream);
    world.types = vec![paid(&["shop"], json!({}))];
    world.restart().await;
    let acme = json!({ "arguments": { "shop": "acme" } });
    for _ in 0..2 {
        sleep(25 * SECOND).await;
        world.client().subscribe(acme.clone()).await;
    }
    sleep(25 * SECOND).await;
    let [notice] = world.net.envelopes("terminated").try_into().unwrap();
    assert_eq!(notice.body["error"]["data"]["feature"], "payloadSchema");

    world.client().subscribe(acme).await;
    world.publish(["a"]).await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), ["a"]);
}
