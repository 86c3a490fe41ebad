//! What subscribers and the owner learn of a subscription that ends, or whose callback is gone.

use serde_json::json;
use tokio::time::sleep;

use super::network::Answer;
use super::world::*;
use crate::delivery::webhook::alerts::AlertKind;
use crate::internal::admin::{self, Ended, Health, SubscriberOutcome};
use crate::{AccessStatus, EventType};

on_durable_logs!(
    an_expiry_with_undelivered_events_is_listed_until_the_client_returns,
    an_edit_that_ends_subscriptions_is_predicted_and_reported_with_its_cause,
    a_callback_that_answers_410_is_failing_until_it_takes_an_event,
    the_record_of_an_ending_is_pruned_with_the_events,
);

mod lapses {
    use super::an_unreported_gap_survives_expiry_in_the_cursor;

    on_every_log!(an_unreported_gap_survives_expiry_in_the_cursor);
}

async fn ended(world: &World) -> Vec<Ended> {
    let (store, now) = (world.store().await, world.now().timestamp());
    let read = store.read(move |tx| admin::ended_subscriptions(tx, now, 10));
    read.await.unwrap()
}

async fn outcomes(world: &World, event_id: &'static str) -> Vec<SubscriberOutcome> {
    let (store, types) = (world.store().await, world.types.clone());
    let all = admin::SubscriptionFilter {
        test: None,
        endings: admin::Endings::All,
    };
    let read = store
        .read(move |tx| admin::stored_events(tx, event_id, &types)?[0].subscribers(tx, &all, 9));
    Vec::from_iter(read.await.unwrap().0.into_iter().map(|it| it.fate))
}

async fn an_unreported_gap_survives_expiry_in_the_cursor(kind: Kind) {
    for (agent, envelope_status, truncated) in [
        ("openai-mcp/1.0.0", 200, true),
        ("other", 500, true),
        ("other", 200, false),
    ] {
        let world = World::with(kind, |settings| settings.retry = vec![]).await;
        let client = world.client().header("user-agent", agent);
        client.subscribe(json!({ "ttlMs": 10_000 })).await;
        world.net.answer(move |post| match post.id() {
            "bad" => Answer::Status(500),
            "" if post.body["type"] == "gap" => Answer::Status(envelope_status),
            _ => Answer::Ok,
        });
        for id in ["bad", "good", "later"] {
            world.publish([id]).await;
            sleep(SECOND).await;
        }
        let cursor = world.net.attempts().pop().unwrap().body["cursor"].clone();
        sleep(MINUTE).await;

        let again = client.subscribe(json!({ "cursor": cursor })).await;
        assert_eq!(again["truncated"], truncated, "{agent} {envelope_status}");
        assert_eq!(client.poll(&again["cursor"]).await["truncated"], false);
    }
}

async fn an_expiry_with_undelivered_events_is_listed_until_the_client_returns(kind: Kind) {
    let mut world = World::new(kind).await;
    let cursor = world.client().subscribe(json!({ "ttlMs": 10_000 })).await["cursor"].clone();
    world.publish(["taken"]).await;
    sleep(SECOND).await;
    world.net.answer(|_| Answer::Status(500));
    world.publish(["held"]).await;
    sleep(MINUTE).await;
    world.restart().await;
    world.publish(["later"]).await;
    sleep(10 * SECOND).await;

    let [lapse] = ended(&world).await.try_into().unwrap();
    let cause = || "its client did not refresh it".to_owned();
    assert_eq!(
        (lapse.count, lapse.undelivered, lapse.cause),
        (1, 1, cause())
    );
    assert_eq!(
        outcomes(&world, "taken").await,
        [SubscriberOutcome::Delivered]
    );
    assert_eq!(
        outcomes(&world, "held").await,
        [SubscriberOutcome::Undelivered { cause: cause() }]
    );
    assert_eq!(
        outcomes(&world, "later").await,
        [SubscriberOutcome::Later { cause: cause() }]
    );
    assert!(
        admin::list_subscriptions(&world.store().await)
            .await
            .unwrap()
            .is_empty()
    );

    world.net.answer(|_| Answer::Ok);
    world.client().subscribe(json!({ "cursor": cursor })).await;
    sleep(2 * SECOND).await;
    assert!(ended(&world).await.is_empty());
    assert_eq!(
        outcomes(&world, "held").await,
        [SubscriberOutcome::Delivered]
    );
}

async fn an_edit_that_ends_subscriptions_is_predicted_and_reported_with_its_cause(kind: Kind) {
    let world = World::new(kind).await;
    let mut news = crate::internal::take_alerts(world.events()).unwrap();
    let with = |fields| EventType::new(PAID, "").payload_schema(json!({ "properties": fields }));
    let (before, after) = (with(json!({ "total": {} })), with(json!({ "sum": {} })));
    world.events().set_event_types([before.clone()]).unwrap();
    for path in ["a", "b"] {
        let url = format!("https://hooks.example/{path}");
        world.client().subscribe(json!({ "url": url })).await;
    }
    let store = world.store().await;
    let foresee = async |event_type: &EventType| {
        let (types, check) = (vec![event_type.clone()], |who: &crate::Principal| {
            AccessStatus::Current(who.clone())
        });
        Vec::from_iter(
            admin::would_end(&store, types, &world.settings, check)
                .await
                .unwrap(),
        )
    };
    let cause = "order.paid has changed (the field `total` is gone, or has another type)";
    assert!(foresee(&before).await.is_empty());
    assert_eq!(foresee(&after).await, [(cause.to_owned(), 2)]);

    world.events().set_event_types([after]).unwrap();
    sleep(70 * SECOND).await;
    assert_eq!(
        news.try_recv().unwrap().kind,
        AlertKind::Changed(cause.into())
    );
    let [both] = ended(&world).await.try_into().unwrap();
    assert_eq!((both.count, both.cause.as_str()), (2, cause));

    assert!(
        admin::remove_subscription(&store, &both.example)
            .await
            .unwrap()
    );
    assert_eq!(ended(&world).await[0].count, 1);
}

async fn the_record_of_an_ending_is_pruned_with_the_events(kind: Kind) {
    let world = World::with(kind, |settings| settings.retention = MINUTE).await;
    world.client().subscribe(json!({ "ttlMs": 2000 })).await;
    world.net.answer(|_| Answer::Status(500));
    world.publish(["held"]).await;
    sleep(20 * SECOND).await;
    assert_eq!(ended(&world).await.len(), 1);
    world.publish(["later"]).await;
    sleep(70 * SECOND).await;
    assert!(ended(&world).await.is_empty());
}

async fn a_callback_that_answers_410_is_failing_until_it_takes_an_event(kind: Kind) {
    let mut world = World::new(kind).await;
    world.client().subscribe(json!({})).await;
    for (id, status, health) in [
        ("a", 413, Health::Ok),
        ("b", 410, Health::Failing),
        ("c", 200, Health::Ok),
    ] {
        world.net.answer(move |_| Answer::Status(status));
        world.publish([id]).await;
        sleep(2 * SECOND).await;
        world.restart().await;
        let (store, now) = (world.store().await, world.now().timestamp());
        let read = store.read(move |tx| {
            Ok((
                admin::subscriptions(tx, now, 1)?,
                admin::subscription_totals(tx, now)?,
            ))
        });
        let (listed, totals) = read.await.unwrap();
        assert_eq!(
            (listed[0].health, totals.failing),
            (health, u64::from(status == 410))
        );
    }
}
