//! Restarts, crashes, other processes and a failing store.

use rmcp::model::object;
use rouse_store::params;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::network::Answer;
use super::world::*;
use crate::internal::admin;
use crate::{Dialect, Event, Principal, PublishError};

on_durable_logs!(
    w7_events_cursors_and_subscriptions_survive_a_crash,
    h3_a_retry_after_a_restart_has_the_same_webhook_id,
    only_unsettled_events_are_repeated_after_a_restart,
    caught_up_subscriptions_share_one_checkpoint,
    matching_nothing_for_longer_than_retention_is_no_gap,
    a_new_subscription_gets_no_older_event_after_a_crash,
    the_dialect_and_an_unreported_gap_survive_a_restart,
    a_given_up_event_can_be_replayed_by_hand,
    events_from_another_process_are_delivered,
    an_event_that_fills_a_page_does_not_hide_the_next_from_another_process,
    o7_a_cursor_from_a_history_that_a_restore_undid_is_truncated,
    w8_a_subscription_with_no_expiry_ends_after_long_failure,
    w8_an_old_refusal_does_not_make_a_short_outage_a_long_one,
    a_clock_jump_that_is_put_right_ends_no_subscription,
    downtime_does_not_prune_what_subscribers_have_yet_to_read,
    a_failing_store_refuses_and_then_recovers,
    u7_a_stream_reports_a_failed_read_and_continues,
    a_second_server_on_one_file_is_refused,
    a_page_that_was_read_ahead_goes_only_to_a_reader_of_the_same_events,
    a_row_that_was_cut_short_never_goes_into_a_message,
    a_backlog_with_a_gap_in_it_is_delivered_whole_after_a_restart,
);

/// How many subscriptions have a position of their own.
async fn behind(world: &World) -> u64 {
    let sql = "SELECT COUNT(*) FROM subscriptions WHERE progress IS NOT NULL";
    world
        .store()
        .await
        .read(|tx| tx.query_one(sql, params![], |row| row.get(0)))
        .await
        .unwrap()
}

async fn alter(world: &World, sql: &'static str) {
    world
        .store()
        .await
        .write(|tx| tx.execute_batch(sql))
        .await
        .unwrap();
}

async fn w7_events_cursors_and_subscriptions_survive_a_crash(kind: Kind) {
    for wait_for_checkpoint in [false, true] {
        let mut world = World::new(kind).await;
        let cursor = world.client().cursor().await;
        let id = world.client().subscribe(json!({ "ttlMs": null })).await["id"].clone();
        if wait_for_checkpoint {
            sleep(2 * SECOND).await;
        }
        world.net.answer(|_| Answer::Hang);
        world.publish(numbered(20)).await;
        world.crash().await;

        world.net.answer(|_| Answer::Ok);
        world.start().await;
        sleep(SECOND).await;
        assert_eq!(world.net.delivered(), numbered(20));
        assert_eq!(ids(&world.client().poll(&cursor).await), numbered(20));
        assert_eq!(world.client().subscribe(json!({})).await["id"], id, "W2");
        assert_eq!(world.net.envelopes("verification").len(), 1);
    }
}

async fn h3_a_retry_after_a_restart_has_the_same_webhook_id(kind: Kind) {
    let mut world = World::new(kind).await;
    world.client().subscribe(json!({})).await;
    world
        .client()
        .subscribe(json!({ "secret": NEW_SECRET }))
        .await;
    world.net.answer(|_| Answer::Status(500));
    world.publish(["a"]).await;
    sleep(2 * SECOND).await;
    world.restart().await;
    sleep(SECOND).await;
    let [before, after] = world.net.attempts().try_into().unwrap();
    assert_eq!(before.header("webhook-id"), after.header("webhook-id"));
    assert!(
        after.is_signed_with(SECRET) && after.is_signed_with(NEW_SECRET),
        "W5"
    );
}

async fn only_unsettled_events_are_repeated_after_a_restart(kind: Kind) {
    let mut world = World::new(kind).await;
    world.client().subscribe(json!({})).await;
    world.net.answer(|post| {
        if post.id() == "00003" {
            Answer::Status(500)
        } else {
            Answer::Ok
        }
    });
    world.publish(numbered(10)).await;
    sleep(2 * SECOND).await;
    world.crash().await;

    world.net.answer(|_| Answer::Ok);
    world.start().await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), numbered(10));
}

async fn caught_up_subscriptions_share_one_checkpoint(kind: Kind) {
    let mut world = World::new(kind).await;
    for path in ["a", "b", "dead"] {
        world
            .client()
            .subscribe(json!({ "url": format!("https://hooks.example/{path}") }))
            .await;
    }
    world.net.answer(|post| {
        if post.uri.path() == "/dead" {
            Answer::Status(500)
        } else {
            Answer::Ok
        }
    });
    world.publish(["a"]).await;
    sleep(2 * SECOND).await;
    assert_eq!(behind(&world).await, 1);

    world.net.answer(|_| Answer::Ok);
    sleep(10 * SECOND).await;
    assert_eq!(behind(&world).await, 0);
    world.crash().await;
    world.start().await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), ["a", "a", "a"]);
}

async fn matching_nothing_for_longer_than_retention_is_no_gap(kind: Kind) {
    let mut world = World::with(kind, |settings| settings.retention = 10 * SECOND).await;
    let rare = json!({ "arguments": { "shop": "rare" } });
    world.client().subscribe(rare.clone()).await;
    for id in numbered(10) {
        world.publish([id]).await;
        sleep(5 * SECOND).await;
    }
    world.crash().await;
    let sql = "SELECT COUNT(*) = 0 FROM event_log, shards WHERE checkpoint <> head";
    let at_head = world
        .store()
        .await
        .read(|tx| tx.query_one(sql, &[], |row| row.get::<bool>(0)))
        .await;
    assert!(
        at_head.unwrap() && behind(&world).await == 0,
        "there is nothing to scan"
    );

    world.start().await;
    world
        .publish_data("wanted", json!({ "shop": "rare" }))
        .await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), ["wanted"]);
    assert!(world.net.envelopes("gap").is_empty());
    assert_eq!(world.client().subscribe(rare).await["truncated"], false);
}

async fn a_new_subscription_gets_no_older_event_after_a_crash(kind: Kind) {
    let mut world = World::new(kind).await;
    sleep(SECOND / 10).await;
    world.publish(["before"]).await;
    world.client().subscribe(json!({})).await;
    world.publish(["after"]).await;
    world.crash().await;
    world.start().await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), ["after"]);
}

/// Has the callback fail one event until that is given up.
async fn give_up_on_one(world: &World) {
    world.net.answer(|post| {
        if post.id() == "bad" {
            Answer::Status(500)
        } else {
            Answer::Ok
        }
    });
    for id in ["bad", "good"] {
        world.publish([id]).await;
        sleep(2 * SECOND).await;
    }
}

async fn the_dialect_and_an_unreported_gap_survive_a_restart(kind: Kind) {
    let mut world = World::with(kind, |settings| settings.retry = vec![]).await;
    let draft = Principal::new("old")
        .subscribe(["*"])
        .dialect(Dialect::Draft);
    world.client_as(draft.clone()).subscribe(json!({})).await;
    give_up_on_one(&world).await;
    world.restart().await;

    world.publish(["later"]).await;
    sleep(2 * SECOND).await;
    assert_eq!(
        world.net.attempts().pop().unwrap().header("webhook-id"),
        "later"
    );
    for truncated in [true, false] {
        assert_eq!(
            world.client_as(draft.clone()).subscribe(json!({})).await["truncated"],
            truncated
        );
        world.restart().await;
        sleep(SECOND).await;
    }
}

async fn a_given_up_event_can_be_replayed_by_hand(kind: Kind) {
    let world = World::with(kind, |settings| settings.retry = vec![]).await;
    world.client().subscribe(json!({})).await;
    give_up_on_one(&world).await;
    let [listed] = admin::list_subscriptions(&world.store().await)
        .await
        .unwrap()
        .try_into()
        .unwrap();
    assert_eq!(
        (listed.given_up, listed.callback.as_str()),
        (1, "https://hooks.example")
    );

    world.net.answer(|_| Answer::Ok);
    assert_eq!(
        admin::replay_given_up(&world.store().await, "sub_0")
            .await
            .unwrap(),
        None
    );
    assert_eq!(
        admin::replay_given_up(&world.store().await, &listed.id)
            .await
            .unwrap(),
        Some(1)
    );
    sleep(2 * SECOND).await;
    assert_eq!(world.net.delivered(), ["bad", "good"]);
    assert_eq!(
        admin::replay_given_up(&world.store().await, &listed.id)
            .await
            .unwrap(),
        Some(0)
    );
}

async fn an_event_that_fills_a_page_does_not_hide_the_next_from_another_process(kind: Kind) {
    let world = World::with(kind, |settings| settings.max_event_bytes = 2 << 20).await;
    world
        .publish_data("large", json!({ "shop": "x".repeat(1 << 20) }))
        .await;
    let cursor = world.client().cursor().await;
    let outsider = world.builder().await.publisher().await.unwrap();
    let event = Event::new(PAID, object(json!({}))).id("a");
    outsider.publish(event).await.unwrap();
    world.publish(["b"]).await;
    assert_eq!(ids(&world.client().poll(&cursor).await), ["a", "b"]);
}

async fn events_from_another_process_are_delivered(kind: Kind) {
    let mut world = World::new(kind).await;
    let cursor = world.client().cursor().await;
    world.client().subscribe(json!({})).await;
    let outsider = world.builder().await.publisher().await.unwrap();
    let publish = async |id| {
        outsider
            .publish(Event::new(PAID, object(json!({ "shop": "acme" }))).id(id))
            .await
            .unwrap()
    };

    publish("a").await;
    world.publish(["b"]).await;
    assert_eq!(ids(&world.client().poll(&cursor).await), ["a", "b"]);
    publish("c").await;
    sleep(2 * SECOND).await;
    assert_eq!(world.net.delivered(), ["a", "b", "c"]);

    // Notifications go by the real clock, so "c" may have waited for a poll, and missed a checkpoint.
    sleep(2 * SECOND).await;
    world.crash().await;
    assert!(publish("b").await.duplicate && !publish("d").await.duplicate);
    world.start().await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), ["a", "b", "c", "d"]);
}

async fn o7_a_cursor_from_a_history_that_a_restore_undid_is_truncated(kind: Kind) {
    let mut world = World::new(kind).await;
    world.publish(["kept"]).await;
    let early = world.client().cursor().await;
    world.crash().await;
    let folder = tempfile::tempdir().unwrap();
    let backup = rouse_store::Store::open(folder.path().join("backup.db")).unwrap();
    backup.migrate(admin::COMPONENTS, &[]).await.unwrap();
    if kind == Kind::Postgres {
        world.store().await.copy_to(&backup).await.unwrap();
    }
    let file = std::fs::read(world.file());
    world.start().await;
    world.publish(["undone"]).await;
    let undone = world.client().cursor().await;
    world.crash().await;

    match kind {
        Kind::Postgres => drop(backup.copy_to(&world.store().await).await.unwrap()),
        _ => std::fs::write(world.file(), file.unwrap()).unwrap(),
    }
    world.start().await;
    world.publish(["x", "y"]).await;
    for (cursor, truncated) in [(early, false), (undone, true)] {
        let page = world.client().poll(&cursor).await;
        assert_eq!(
            (ids(&page), &page["truncated"]),
            (vec!["x", "y"], &Value::from(truncated))
        );
    }
}

async fn w8_a_subscription_with_no_expiry_ends_after_long_failure(kind: Kind) {
    let world = World::with(kind, |settings| {
        (settings.retention, settings.retry) = (MINUTE, vec![])
    })
    .await;
    world.client().subscribe(json!({ "ttlMs": null })).await;
    world.net.answer(|_| Answer::Status(500));
    world.publish(["a"]).await;
    sleep(50 * SECOND).await;
    assert!(world.net.envelopes("terminated").is_empty());
    sleep(20 * SECOND).await;
    assert_eq!(
        world.net.envelopes("terminated")[0].body["error"]["data"]["reason"],
        "http_5xx"
    );
    assert!(
        admin::list_subscriptions(&world.store().await)
            .await
            .unwrap()
            .is_empty()
    );
}

async fn w8_an_old_refusal_does_not_make_a_short_outage_a_long_one(kind: Kind) {
    for status in [410, 500] {
        let world = World::with(kind, |settings| {
            (settings.retention, settings.retry) = (MINUTE, vec![]);
            settings.probe_interval = 10 * SECOND;
        })
        .await;
        world.client().subscribe(json!({ "ttlMs": null })).await;
        world.net.answer(move |post| match post.id() {
            "bad" => Answer::Status(status),
            _ => Answer::Ok,
        });
        let ids: &[_] = if status == 410 {
            &["bad"]
        } else {
            &["bad", "good"]
        };
        for id in ids {
            world.publish([*id]).await;
            sleep(SECOND).await;
        }
        sleep(2 * MINUTE).await;

        world.net.answer(|_| Answer::Status(503));
        world.publish(["held"]).await;
        sleep(20 * SECOND).await;
        world.net.answer(|_| Answer::Ok);
        sleep(20 * SECOND).await;
        assert!(world.net.envelopes("terminated").is_empty(), "{status}");
        assert!(world.net.delivered().contains(&"held".to_owned()));
    }
}

async fn a_clock_jump_that_is_put_right_ends_no_subscription(kind: Kind) {
    let world = World::new(kind).await;
    world.client().subscribe(json!({})).await;
    world.jump_hours(24 * 30);
    world.publish(["a"]).await;
    sleep(MINUTE).await;
    assert!(
        world.net.attempts().is_empty(),
        "the grant seems to have lapsed"
    );
    world.jump_hours(-24 * 30);
    sleep(10 * SECOND).await;
    assert_eq!(world.net.delivered(), ["a"]);
}

async fn downtime_does_not_prune_what_subscribers_have_yet_to_read(kind: Kind) {
    let mut world = World::new(kind).await;
    let cursor = world.client().cursor().await;
    world.publish(["a"]).await;
    sleep(2 * SECOND).await;
    world.crash().await;
    world.jump_hours(24 * 14);
    let command = world.builder().await.publisher().await.unwrap();
    command
        .publish(Event::new(PAID, object(json!({}))).id("b"))
        .await
        .unwrap();
    world.start().await;
    sleep(MINUTE).await;
    assert_eq!(ids(&world.client().poll(&cursor).await), ["a", "b"]);
}

async fn a_failing_store_refuses_and_then_recovers(kind: Kind) {
    let world = World::new(kind).await;
    world.client().subscribe(json!({})).await;
    let (mut stream, _) = world.client().stream(json!({})).await;
    alter(
        &world,
        "ALTER TABLE event_log RENAME TO away; ALTER TABLE subscriptions RENAME TO gone",
    )
    .await;
    let event = Event::new(PAID, object(json!({}))).id("a");
    let refused = world.events().publisher().publish(event.clone()).await;
    assert!(matches!(refused, Err(PublishError::Unavailable(_))));
    let second = subscription(json!({ "url": "https://hooks.example/b" }));
    assert_eq!(
        world.client().error("events/subscribe", second).await["code"],
        -32603
    );
    stream.expect("heartbeat").await;

    alter(
        &world,
        "ALTER TABLE away RENAME TO event_log; ALTER TABLE gone RENAME TO subscriptions",
    )
    .await;
    assert!(
        !world
            .events()
            .publisher()
            .publish(event)
            .await
            .unwrap()
            .duplicate
    );
    sleep(2 * SECOND).await;
    assert_eq!(
        (world.net.delivered(), behind(&world).await),
        (vec!["a".to_owned()], 0)
    );
}

async fn u7_a_stream_reports_a_failed_read_and_continues(kind: Kind) {
    let mut world = World::new(kind).await;
    let cursor = world.client().cursor().await;
    world.publish(["a"]).await;
    world.restart().await;
    alter(&world, "ALTER TABLE events RENAME TO away").await;
    let (mut stream, _) = world.client().stream(json!({ "cursor": cursor })).await;
    assert_eq!(stream.expect("error").await["error"]["code"], -32603);
    alter(&world, "ALTER TABLE away RENAME TO events").await;
    assert_eq!(stream.expect("event").await["eventId"], "a");
}

async fn a_backlog_with_a_gap_in_it_is_delivered_whole_after_a_restart(kind: Kind) {
    for (before_gap, after_gap) in [(3, 30), (30, 3)] {
        let mut world = World::with(kind, |settings| settings.window = 8).await;
        world.client().subscribe(json!({})).await;
        sleep(2 * SECOND).await;
        world.crash().await;
        let command = world.builder().await.publisher().await.unwrap();
        let ids = numbered(before_gap + after_gap);
        for (index, id) in ids.iter().enumerate() {
            if index == before_gap {
                command.report_gap([PAID]).await.unwrap();
            }
            let event = Event::new(PAID, object(json!({}))).id(id);
            command.publish(event).await.unwrap();
        }
        world.start().await;
        sleep(SECOND).await;
        assert_eq!(world.net.delivered(), ids);
        assert_eq!(world.net.envelopes("gap").len(), 1);
    }
}

async fn a_page_that_was_read_ahead_goes_only_to_a_reader_of_the_same_events(kind: Kind) {
    let mut world = World::new(kind).await;
    let start = world.client().cursor().await;
    for (id, shop) in numbered(12).iter().zip(["a", "b"].iter().cycle()) {
        world.publish_data(id, json!({ "shop": shop })).await;
    }
    world.restart().await;
    let poll = async |shop: &str, cursor: &Value| {
        let client = world.client_as(Principal::new(shop).subscribe(["*"]).pin("shop", shop));
        let params = json!({ "name": PAID, "cursor": cursor, "maxEvents": 2 });
        client.result("events/poll", params).await
    };
    let first = poll("a", &start).await;
    assert_eq!(ids(&poll("b", &first["cursor"]).await), ["00005", "00007"]);
    let second = poll("a", &first["cursor"]).await;
    assert_eq!(ids(&second), ["00004", "00006"]);
    world.publish_data("late", json!({ "shop": "a" })).await;
    assert_eq!(poll("a", &second["cursor"]).await["hasMore"], true);
}

async fn a_row_that_was_cut_short_never_goes_into_a_message(kind: Kind) {
    let world = World::new(kind).await;
    for id in ["whole", "cut"] {
        world
            .publish_data(id, json!({ "to": { "city": "x" } }))
            .await;
    }
    let cut = "UPDATE events SET data = SUBSTR(data, 1, LENGTH(data) - 1) WHERE event_id = 'cut'";
    alter(&world, cut).await;
    for (id, is_intact) in [("whole", true), ("cut", false)] {
        let found = world.events().core.log.backend.find(id.into()).await;
        assert_eq!(found.unwrap()[0].is_intact(), is_intact);
    }
}

async fn a_second_server_on_one_file_is_refused(kind: Kind) {
    let world = World::new(kind).await;
    let error = world.builder().await.start().await.unwrap_err();
    assert!(error.to_string().contains("already serving"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_file_of_format_20_keeps_its_events_and_its_checkpoint() {
    let mut world = World::new(Kind::Sqlite).await;
    let cursor = world.client().cursor().await;
    world.client().subscribe(json!({})).await;
    world.publish(["a"]).await;
    sleep(2 * SECOND).await;
    world.crash().await;
    let command = world.builder().await.publisher().await.unwrap();
    let event = Event::new(PAID, object(json!({}))).id("b");
    command.publish(event).await.unwrap();
    let undo = "
        DROP TABLE log_senders;
        DROP TABLE replays;
        DROP INDEX events_by_id;
        CREATE INDEX events_by_id ON events (event_id);
        CREATE UNIQUE INDEX events_by_dedupe_key ON events (dedupe_key) WHERE dedupe_key IS NOT NULL;
        DROP INDEX subscriptions_refusing;
        DROP INDEX subscriptions_ended;
        ALTER TABLE events DROP COLUMN sender;
        ALTER TABLE subscriptions DROP COLUMN refusing_since;
        ALTER TABLE subscriptions DROP COLUMN ended_at;
        ALTER TABLE subscriptions DROP COLUMN end_cause;
        ALTER TABLE subscriptions DROP COLUMN end_reason;
        ALTER TABLE subscriptions DROP COLUMN undelivered;
        ALTER TABLE subscriptions DROP COLUMN weight;
        ALTER TABLE log_floor DROP COLUMN tallied;
        ALTER TABLE log_floor DROP COLUMN erasures;
        ALTER TABLE subscriptions RENAME COLUMN applied_revision TO heeded;
        UPDATE migrations SET version = 3 WHERE component = 'log';
        PRAGMA user_version = 20";
    alter(&world, undo).await;

    world.start().await;
    sleep(SECOND).await;
    assert_eq!(world.net.delivered(), ["a", "b"]);
    assert_eq!(ids(&world.client().poll(&cursor).await), ["a", "b"]);
}
