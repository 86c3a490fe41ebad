//! Digests: batches that close on the clock, several event types, and long prompts.

use std::sync::Arc;

use axum::{Json, Router, http::StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;

const REFUNDS: &str = "
    [events.'order.refunded']
    source  = 'app'
    filters = ['shop']
    payload = { shop = '$.shop', reason = '$.reason' }";

const ONE: &str = r#"event   = "order.paid""#;
const BOTH: &str = "event = ['order.paid', 'order.refunded']";

async fn refund(rouse: &Rouse, id: &str, shop: &str) {
    let data = json!({ "shop": shop, "reason": "broken" });
    let event = json!({ "name": "order.refunded", "eventId": id, "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

#[tokio::test]
async fn a_batch_closes_on_the_clock_and_its_prompt_is_a_table() {
    let site = site(ECHO, "batch = { at = '0 0 29 2 *', time_zone = 'UTC' }");
    let rouse = &mut site.up().await;
    publish(rouse, &["a", "b", "c", "d", "e", "f"]).await;
    let are_in = async || listed(rouse, "events").await.len() == 6;
    wait_until("the events to be in the inbox", are_in).await;
    rouse.restart().await;
    assert_eq!(runs(rouse).len(), 0);

    edit(rouse, "0 0 29 2 *", "* * * * * *");
    let result = results(rouse, 1).await.remove(0);
    assert_eq!(result["eventIds"], json!(["a", "b", "c", "d", "e", "f"]));
    let prompt = result["output"].as_str().unwrap();
    let table = prompt
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("json")
        .unwrap();
    let table: Value = serde_json::from_str(table).unwrap();
    assert_eq!(table["all"]["data.shop"], "acme");
    assert_eq!(
        [&table["columns"][0], &table["rows"][5][0]],
        ["eventId", "f"]
    );
    assert_eq!(prompt.matches("order.paid").count(), 1);

    // Closing times pass with no event in between.
    let later = Timestamp::now() + jiff::SignedDuration::from_secs(2);
    wait_until("two closing times", async || Timestamp::now() > later).await;
    publish(rouse, &["g"]).await;
    assert_eq!(results(rouse, 2).await[1]["eventIds"], json!(["g"]));
    assert_eq!(runs(rouse).len(), 2);
}

#[tokio::test]
async fn wrong_terms_of_a_digest_are_refused_with_the_fix() {
    for (event, rest, expected) in [
        (ONE, "batch.at = 'teatime'", "`at`: "),
        (ONE, "batch.at = '0 0 30 2 *'", "no date ever matches"),
        (
            ONE,
            "batch = { at = '@daily', quiet = '1m' }",
            "remove `quiet`",
        ),
        (
            ONE,
            "batch = { at = '@daily', time_zone = 'Mars' }",
            "not a time zone",
        ),
        (ONE, "batch.time_zone = 'UTC'", "goes with `at`"),
        ("event = []", "", "name an event type"),
        ("event = 'rouse.url.change'", "", "\"rouse.url.changed\""),
        (
            "event = ['order.paid', 'order.refund']",
            "",
            "\"order.refunded\"",
        ),
        (
            "event = ['order.paid', 'rouse.run.finished']",
            "",
            "no other type",
        ),
        (BOTH, "mode = 'webhook'", "only by push or poll"),
        (BOTH, "case = 'data.total'", "would fail on every event"),
    ] {
        let site = site(ECHO, &format!("{rest}\n{REFUNDS}"));
        edit(&site, ONE, event);
        let error = site.run(["up"]).await.failure(2);
        assert!(error.contains(expected), "{event} {rest}: {error}");
    }
}

#[tokio::test]
async fn each_of_several_types_keeps_its_own_cursor_through_edits_and_crashes() {
    let mut rouse = site(ECHO, &format!("arguments.shop = 'acme'\n{REFUNDS}"))
        .up()
        .await;
    trigger(&rouse, "pause orders").await.success();
    publish(&rouse, &["a"]).await;
    refund(&rouse, "too-early", "acme").await;
    edit(&rouse, ONE, BOTH);
    reloads(&rouse, "applied", 1).await;
    refund(&rouse, "b", "acme").await;
    refund(&rouse, "elsewhere", "globex").await;
    assert_eq!(shown(&rouse, "orders").await["waiting"], 2);
    assert!(
        rouse
            .run(["why", "b"])
            .await
            .success()
            .contains("waits in the log")
    );
    rouse.restart().await;
    trigger(&rouse, "resume orders").await.success();
    assert_results(&rouse, &["a", "b"]).await;
    let rehearsal = trigger(&rouse, "rehearse orders").await.success();
    assert!(
        rehearsal.contains("3 events would have started 3 runs"),
        "{rehearsal}"
    );

    trigger(&rouse, "pause orders").await.success();
    refund(&rouse, "c", "acme").await;
    publish(&rouse, &["dropped"]).await;
    edit(&rouse, BOTH, "event = 'order.refunded'");
    reloads(&rouse, "applied", 1).await;
    trigger(&rouse, "resume orders").await.success();
    assert_results(&rouse, &["a", "b", "c"]).await;
}

#[tokio::test]
async fn several_types_of_another_server_are_caught_up_after_a_stop() {
    let far = Rouse::start(&format!("{PUBLISHER}{REFUNDS}")).await;
    let (url, header) = (far.url("/mcp"), format!("Bearer {TOKEN}"));
    let site = site(
        ECHO,
        &format!("[servers.far]\nurl = '{url}'\nheaders.Authorization = '{header}'"),
    );
    let add = "add both --server far --event order.paid --event order.refunded --deliver results";
    let added = trigger(&site, add).await;
    assert!(
        added.stderr.contains("every event from now on"),
        "{added:?}"
    );
    publish(&far, &["a"]).await;
    refund(&far, "b", "acme").await;
    assert_results(&*site.up().await, &["a", "b"]).await;
}

#[tokio::test]
async fn a_prompt_that_is_too_long_is_never_sent_again_and_a_batch_is_split() {
    let refused = Arc::new(Mutex::new(Vec::<String>::new()));
    let seen = Arc::clone(&refused);
    let reply = async move |body: String| {
        if body.len() < 15_000 {
            let choice = json!({ "message": { "content": "Fine." } });
            return (StatusCode::OK, Json(json!({ "choices": [choice] })));
        }
        seen.lock().push(body);
        let error = json!({ "code": "context_length_exceeded", "message": "Reduce the messages." });
        (StatusCode::BAD_REQUEST, Json(json!({ "error": error })))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, Router::new().fallback(reply)).into_future());
    let rest = format!(
        "batch = {{ max_events = 4, quiet = '1h' }}\nretry = ['1ms', '1ms']
         [agents.model]\nurl = 'http://{address}'\nmodel = 'm'"
    );
    let site = site(ECHO, &rest);
    edit(&site, r#"agent   = "script""#, "agent = 'model'");
    let rouse = site.up().await;
    let events = [("a", 5000), ("b", 5000), ("c", 5000), ("huge", 20_000)].map(|(id, size)| {
        json!({ "name": "order.paid", "eventId": id, "data": { "text": id[..1].repeat(size) } })
    });
    assert_eq!(rouse.publish(TOKEN, json!(events)).await.status, 202);

    let mut results = results(&rouse, 3).await;
    results.sort_by_key(|it| it["eventId"].to_string());
    let outcomes = Vec::from_iter(results.iter().map(|it| [&it["eventIds"], &it["status"]]));
    let expected = json!([
        [["a", "b"], "succeeded"],
        [["c"], "succeeded"],
        [["huge"], "failed"]
    ]);
    assert_eq!(json!(outcomes), expected);
    assert!(
        results[2]["error"]
            .as_str()
            .unwrap()
            .contains("too long for the model")
    );
    assert_eq!(shown(&rouse, "orders").await["waiting"], 0);
    let lengths = Vec::from_iter(refused.lock().iter().map(String::len));
    assert!(
        lengths.len() == 3 && lengths.is_sorted_by(|a, b| a > b),
        "{lengths:?}"
    );
}
