use std::time::Duration;

use rouse_client::{Connection, Settings, Update};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn u2_u3_u5_u6_u7_each_notification_becomes_an_update() {
    let mut server = Server::offering(&["push"]);
    let mut orders = server.in_process().subscribe(NAME).start();
    let stream = server.expect("events/stream").await;
    for (kind, params) in [
        ("active", json!({ "cursor": "0" })),
        ("event", event("a", Some("1"))),
        ("heartbeat", json!({ "cursor": "1" })),
        ("heartbeat", json!({ "cursor": "2" })),
        ("from_the_future", json!({})),
        (
            "error",
            json!({ "error": { "code": -32603, "message": "upstream" } }),
        ),
        ("active", json!({ "cursor": "8", "truncated": true })),
        ("event", event("a", Some("9"))),
        (
            "terminated",
            json!({ "error": { "code": -32024, "message": "revoked" } }),
        ),
    ] {
        stream.notify(kind, params).await;
    }

    expect(
        &mut orders,
        &[
            "connected push",
            "cursor 0",
            "event a",
            "cursor 2",
            "fault Server",
        ],
    )
    .await;
    expect(
        &mut orders,
        &["gap", "cursor 8", "cursor 9", "ended Forbidden"],
    )
    .await;
    assert!(orders.next_batch(1).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn u11_a_stream_has_no_timeout_but_fails_without_heartbeats() {
    for (active, silence) in [
        (json!({ "cursor": "0", "heartbeatMs": 20_000 }), 60),
        (json!({ "cursor": "0" }), 65),
    ] {
        let mut server = Server::offering(&["push"]);
        let mut orders = server.in_process().subscribe(NAME).start();
        let stream = server.expect("events/stream").await;
        stream.notify("active", active).await;
        for _ in 0..20 {
            sleep(Duration::from_secs(50)).await;
            stream.notify("heartbeat", json!({ "cursor": "1" })).await;
        }

        let last_heard = Instant::now();
        expect(
            &mut orders,
            &[
                "connected push",
                "cursor 0",
                "cursor 1",
                "fault Unreachable",
            ],
        )
        .await;
        assert_eq!(last_heard.elapsed(), Duration::from_secs(silence));
        stream.cancelled().await;
        assert_eq!(server.expect("events/stream").await.params["cursor"], "1");
    }
}

#[tokio::test(start_paused = true)]
async fn u8_a_closed_stream_resumes_only_from_what_was_acknowledged() {
    let mut server = Server::offering(&["push"]);
    let mut orders = server.in_process().subscribe(NAME).start();
    let stream = server.expect("events/stream").await;
    stream.notify("event", event("a", Some("1"))).await;
    // rmcp reads a result of this shape as one of its own.
    let meta = json!({ "io.modelcontextprotocol/subscriptionId": stream.context.id });
    stream.answer(json!({ "resultType": "complete", "_meta": meta }));
    server.expect_no_call().await;

    expect(
        &mut orders,
        &["connected push", "event a", "fault Unreachable"],
    )
    .await;
    let stream = server.expect("events/stream").await;
    assert_eq!(stream.params["cursor"], "1");
    stream.notify("active", json!({ "cursor": "1" })).await;
    stream.notify("event", event("b", Some("2"))).await;
    expect(&mut orders, &["connected push", "event b"]).await;
}

#[tokio::test(start_paused = true)]
async fn o5_reopening_a_stream_without_cursors_is_a_gap() {
    let mut server = Server::offering(&["push"]);
    let mut orders = server.in_process().subscribe(NAME).start();
    server
        .expect("events/stream")
        .await
        .notify("active", json!({}))
        .await;
    expect(&mut orders, &["connected push", "fault Unreachable"]).await;

    server
        .expect("events/stream")
        .await
        .notify("active", json!({}))
        .await;
    expect(&mut orders, &["connected push", "gap"]).await;
}

const FLOOD: usize = 3000;

/// Sends [`FLOOD`] events from each stream's cursor on, as fast as it can.
fn flood(mut server: Server, has_cursors: bool) {
    tokio::spawn(async move {
        // A stream that overran is cancelled at once, and opened again only after the stall.
        while let Some(stream) = server.next_call().await {
            let start = stream.params["cursor"]
                .as_str()
                .map_or(0, |last| last.parse::<usize>().unwrap() + 1);
            for id in (start..FLOOD).map(|id| id.to_string()) {
                stream
                    .notify("event", event(&id, has_cursors.then_some(&id)))
                    .await;
            }
            stream.context.ct.cancelled().await;
        }
    });
}

async fn expect_whole_flood(connection: Connection, stall: Duration) {
    let mut settings = Settings::default();
    settings.queue = 4;
    let mut orders = connection.subscribe(NAME).settings(settings).start();
    expect(&mut orders, &["connected push"]).await;
    sleep(stall).await;
    for id in 0..FLOOD {
        assert_eq!(describe(&next(&mut orders).await), format!("event {id}"));
    }
}

#[tokio::test(start_paused = true)]
async fn o9_a_stalled_consumer_loses_nothing_on_a_pipe_with_or_without_cursors() {
    for has_cursors in [true, false] {
        let server = Server::offering(&["push"]);
        let connection = server.in_process();
        flood(server, has_cursors);
        expect_whole_flood(connection, Duration::from_secs(3600)).await;
    }
}

/// rmcp's own notification callback would shuffle these.
#[tokio::test(flavor = "multi_thread")]
async fn o9_a_flood_keeps_its_order_over_both_transports() {
    for is_http in [true, false] {
        let server = Server::offering(&["push"]);
        let connection = if is_http {
            server.over_http().await
        } else {
            server.in_process()
        };
        flood(server, true);
        expect_whole_flood(connection, Duration::ZERO).await;
    }
}

#[tokio::test(start_paused = true)]
async fn u4_a_stalled_stream_does_not_hold_up_another_on_its_pipe() {
    let mut server = Server::offering(&["push"]);
    let connection = server.in_process();
    let _stalled = connection.subscribe(NAME).start();
    let first = server.expect("events/stream").await;
    let mut lively = connection.subscribe(NAME).start();
    let second = server.expect("events/stream").await;

    for id in (0..FLOOD).map(|id| id.to_string()) {
        soon(first.notify("event", event(&id, Some(&id)))).await;
    }
    second.notify("event", event("mine", None)).await;
    expect(&mut lively, &["connected push", "event mine"]).await;
}

/// Dropping rmcp's request handle would leave the server's handler running.
#[tokio::test]
async fn u9_dropping_a_subscription_cancels_its_stream() {
    for is_http in [true, false] {
        let mut server = Server::offering(&["push"]);
        let connection = if is_http {
            server.over_http().await
        } else {
            server.in_process()
        };
        let mut orders = connection.subscribe(NAME).start();
        let stream = server.expect("events/stream").await;
        stream.notify("active", json!({})).await;
        assert!(matches!(next(&mut orders).await, Update::Connected { .. }));

        drop(orders);
        stream.cancelled().await;
    }
}
