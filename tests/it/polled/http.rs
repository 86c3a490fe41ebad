//! A JSON URL as a source, and through it the loop that all polled sources share.

use jiff::{SignedDuration, Timestamp};
use rouse_gateway::polling::FeedState;
use serde_json::json;

use super::service::{KEY, Service, changes};
use super::*;

#[tokio::test]
async fn the_example_wakes_its_trigger_with_the_declared_fields_alone() {
    let service = Service::start(json!([])).await;
    let incident = |id, impact, updated| json!({ "id": id, "name": "Down", "status": "open", "impact": impact, "updated_at": updated });
    service.answer(
        "/",
        200,
        &[],
        json!({ "incidents": [incident("a", "major", 1)] }),
    );
    let rouse = example("poll-http.toml")
        .env("STATUS_URL", &service.origin)
        .up()
        .await;
    passes(&rouse, "status", "ok", 0).await;

    let incidents = [("a", "major"), ("b", "minor"), ("c", "major")]
        .map(|(id, impact)| incident(id, impact, 2));
    service.answer(
        "/",
        200,
        &[],
        format!("\u{feff}{}", json!({ "incidents": incidents })),
    );
    let result = first_result(&rouse).await;
    let [_, major] = events(&rouse, "status").await.try_into().unwrap();
    let item = json!({ "title": "Down", "status": "open", "impact": "major" });
    assert_eq!(major.data, json!({ "key": "c", "item": item }));
    assert_eq!(result["eventId"], major.id);
}

#[tokio::test]
async fn a_failed_call_removes_nothing_and_the_owner_hears_once_of_one_that_keeps_failing() {
    let service = Service::start(json!([{ "id": 1 }, { "id": 2 }])).await;
    let mut rouse = service.watched("removals = true").await;
    for (status, body, error) in [
        (500, r#"{"items": []}"#, "answered 500"),
        (200, "<html>Sign in to the Wi-Fi</html>", "not valid JSON"),
        (200, r#"{"error": "busy"}"#, "no list at $.items[*]"),
    ] {
        service.answer("/", status, &[], body);
        health_when(&rouse, "shop", says(error)).await;
    }
    let told = notices(&rouse, "source_failing").await;
    assert!(told[0].to_string().contains("no list at"), "{told:?}");

    rouse.terminate().await.success();
    let health = health_when(&rouse, "shop", |_| true).await;
    assert_eq!(
        (health.state, health.kind.as_str()),
        (FeedState::Failing, "http")
    );
    assert!(health.last_success < health.failing_since && health.failing_since < health.last_pass);
    let doctor = rouse.run(["doctor"]).await.failure(1);
    assert!(doctor.contains("1 check failed"), "{doctor}");

    rouse.restart().await;
    passes(&rouse, "shop", "failed", 0).await;
    service.list(json!([{ "id": 2, "price": 5 }, { "id": 3 }]));
    rouse.restart().await;
    assert_eq!(changes(&rouse).await, "changed 2, added 3, removed 1");
    assert_eq!(notices(&rouse, "source_recovered").await.len(), 2);
    assert_eq!(health_when(&rouse, "shop", |_| true).await.last_error, None);
    assert!(!(rouse.logs() + &rouse.read("notices.jsonl")).contains(KEY));
}

#[tokio::test]
async fn a_crash_on_either_side_of_the_log_neither_loses_nor_doubles_an_event() {
    let service = Service::start(json!([])).await;
    let mut rouse = service.watched("payload.id = '$.id'").await;

    rouse.break_store("INSERT ON events").await;
    service.list(json!([{ "id": 1, "card": "undeclared" }]));
    rouse
        .process
        .wait_for_stderr("polling waits for the store")
        .await;
    rouse.kill().await;
    let kept = rouse.stored_text();
    assert!(kept.contains("shop.added") && !kept.contains("undeclared"));
    service.list(json!([]));
    rouse.repair_store().await;
    rouse.restart().await;
    assert_eq!(changes(&rouse).await, "added 1");

    rouse.break_store("DELETE ON polled_outbox").await;
    service.list(json!([{ "id": 2 }]));
    rouse
        .process
        .wait_for_stderr("polling waits for the store")
        .await;
    rouse.kill().await;
    rouse.repair_store().await;
    rouse.restart().await;
    assert_eq!(changes(&rouse).await, "added 1, added 2");
    let repeats = [("source", "shop"), ("reason", "duplicate")];
    assert_eq!(
        rouse.counter("rouse_intake_accepted_total", &repeats).await,
        1
    );
}

#[tokio::test]
async fn a_reload_keeps_what_was_seen_unless_the_source_asks_for_something_else() {
    let service = Service::start(json!([{ "id": 1 }])).await;
    let rouse = service.watched("").await;
    let reload = async |config: &str| {
        let applied = async || {
            rouse
                .counter("rouse_reloads_total", &[("outcome", "applied")])
                .await
        };
        let before = applied().await;
        rouse.configure(config);
        wait_until("the reload", async || applied().await > before).await;
    };

    reload(NOTIFY).await;
    let store = rouse.store().await;
    wait_until("no source", async || {
        health(&store).await.unwrap().is_empty()
    })
    .await;
    service.list(json!([{ "id": 1 }, { "id": 2 }]));
    reload(&service.config("timeout = '50s'")).await;
    assert_eq!(changes(&rouse).await, "added 2");

    service.answer("/other", 200, &[], json!({ "items": [{ "id": 7 }] }));
    reload(&service.config("").replace("/?", "/other?")).await;
    assert_eq!(changes(&rouse).await, "added 2");
    service.answer("/other", 200, &[], json!({ "items": [{ "id": 8 }] }));
    assert_eq!(changes(&rouse).await, "added 2, added 8");
}

#[tokio::test]
async fn pages_are_followed_and_nothing_is_removed_while_one_is_unread() {
    let service = Service::start(json!([{ "id": 1 }, { "id": 2 }])).await;
    let rouse = service.watched("removals = true\nmax_pages = 2").await;
    let page = |path, id, next: &str| {
        let link = format!("<{next}>; rel=\"next\"");
        service.answer(
            path,
            200,
            &[("link", &link)],
            json!({ "items": [{ "id": id }] }),
        );
    };
    page("/b", 3, "/c");
    page("/", 1, "/b");
    assert_eq!(changes(&rouse).await, "added 3");
    let health = health_when(&rouse, "shop", |_| true).await;
    assert!(health.warning.unwrap().contains("`max_pages`"));

    service.answer("/b", 200, &[], json!({ "items": [{ "id": 3 }] }));
    assert_eq!(changes(&rouse).await, "added 3, removed 2");
}

#[tokio::test]
async fn polling_uses_conditional_requests_keeps_its_limits_and_waits_when_asked() {
    let service = Service::start(json!([])).await;
    let long = json!({ "items": [{ "id": 1, "title": "kept", "text": "x".repeat(400_000) }] });
    let rouse = service.watched("max_size = '1MiB'").await;
    service.answer("/", 200, &[("etag", "\"1\"")], long);
    assert_eq!(changes(&rouse).await, "added 1");
    assert_eq!(
        service.requests.lock().last().unwrap(),
        &(KEY.to_owned(), 304)
    );
    assert_eq!(
        events(&rouse, "shop").await[0].data["item"]["title"],
        "kept"
    );

    service.answer("/", 200, &[], " ".repeat(2 << 20));
    health_when(&rouse, "shop", says("`max_size`")).await;

    let stranger = Service::start(json!([])).await;
    service.answer("/", 302, &[("location", &stranger.origin)], "");
    health_when(&rouse, "shop", says("none of this source's credentials")).await;
    assert_eq!(*stranger.requests.lock(), []);

    service.answer("/", 429, &[("retry-after", "3600")], "");
    let health = health_when(&rouse, "shop", says("answered 429")).await;
    assert!(health.next_pass.unwrap() > Timestamp::now() + SignedDuration::from_mins(55));
}

#[tokio::test]
async fn an_error_sent_with_a_200_is_no_empty_list_whatever_the_path() {
    let open = json!({ "id": 1, "open": true });
    for (items, key, full, empty) in [
        ("$[?@.open]", "$.id", json!([open]), json!([{ "id": 1 }])),
        (
            "$[?@.open]",
            "$.id",
            json!({ "a": open }),
            json!({ "a": { "id": 1 } }),
        ),
        (
            "$..list[*]",
            "$.id",
            json!({ "list": [open] }),
            json!({ "list": [] }),
        ),
        ("$", "$", json!([1]), json!([])),
    ] {
        let service = Service::start(json!([])).await;
        service.answer("/", 200, &[], full);
        let config = service.config("removals = true");
        let config = config.replace("$.items[*]", items).replace("$.id", key);
        let rouse = Rouse::start(&config).await;
        passes(&rouse, "shop", "ok", 0).await;

        service.answer("/", 200, &[], json!({ "error": { "code": 7 } }));
        health_when(&rouse, "shop", says("no list at")).await;
        assert_eq!(events(&rouse, "shop").await, [], "{items}");
        service.answer("/", 200, &[], empty);
        assert_eq!(changes(&rouse).await, "removed 1", "{items}");
    }
}

#[tokio::test]
async fn an_item_that_slips_between_two_pages_is_not_removed() {
    let service = Service::start(json!([])).await;
    let page = |path, ids: &[u32], headers: &[(&'static str, &str)]| {
        let items = Value::from_iter(ids.iter().map(|id| json!({ "id": id })));
        service.answer(path, 200, headers, json!({ "items": items }));
    };
    let link = [("link", "</b>; rel=\"next\"")];
    page("/", &[1, 2], &link);
    page("/b", &[3, 4], &[]);
    // Each start makes one pass. The password is in the address, which the link does not repeat.
    let config = (service.config("removals = true\nmax_pages = 2"))
        .replace("50ms", "1h")
        .replace("http://", "http://ada:p%40ss@")
        .replace("headers.Authorization", "headers.Other");
    let mut rouse = Rouse::start(&config).await;
    let mut last = health_when(&rouse, "shop", |health| health.last_success.is_some()).await;

    // Item 1 is deleted after the first page is read, so item 3 moves up to that page.
    for first_page in [[1, 2], [2, 3], [2, 3]] {
        page("/", &first_page, &link);
        page("/b", &[4], &[]);
        rouse.restart().await;
        let before = last.last_success;
        last = health_when(&rouse, "shop", |health| health.last_success > before).await;
    }
    let look = async || events(&rouse, "shop").await.into_iter().next();
    let removed = wait_for("a removal", look).await;
    assert_eq!(
        (removed.name.as_str(), &removed.data),
        ("removed", &json!({ "key": "1" }))
    );
    assert_eq!(events(&rouse, "shop").await.len(), 1);
    let requests = service.requests.lock().clone();
    assert!(
        requests
            .iter()
            .all(|(sent, _)| sent == "Basic YWRhOnBAc3M="),
        "{requests:?}"
    );
}

#[tokio::test]
async fn an_odd_key_in_one_item_stops_nothing_and_a_mistake_in_compare_is_reported() {
    let service = Service::start(json!([])).await;
    let rouse = service.watched("compare = '$.sate'").await;
    let odd = r#"{"items": [{"id": 1, "state": { "$serde_json::private::Number": "x" }}]}"#;
    service.answer("/", 200, &[], odd);
    assert_eq!(changes(&rouse).await, "added 1");
    listed_by_status(&rouse, "`compare` finds nothing").await;

    service.list(json!([{ "id": 1, "sate": "full" }]));
    let is_clear = async || !rouse.run(["status"]).await.stdout.contains("`compare`");
    wait_until("the warning to go", is_clear).await;
}

#[tokio::test]
async fn an_event_that_waits_for_the_log_outlasts_an_edit_of_its_source() {
    let service = Service::start(json!([])).await;
    let mut rouse = service.watched("").await;
    rouse.break_store("INSERT ON events").await;
    service.list(json!([{ "id": 1 }]));
    rouse
        .process
        .wait_for_stderr("polling waits for the store")
        .await;
    rouse.kill().await;
    rouse.repair_store().await;
    rouse.configure(&service.config("").replace("$.items[*]", "$.items"));
    rouse.restart().await;
    assert_eq!(changes(&rouse).await, "added 1");
}

#[tokio::test]
async fn a_reply_may_be_gzip_within_max_size_or_in_another_charset() {
    use crate::inbound::bodies::gzip;

    let service = Service::start(json!([])).await;
    let rouse = service.watched("max_size = '1MiB'").await;
    let zipped = [("content-encoding", "gzip")];
    service.answer_bytes("/", 200, &zipped, gzip(br#"{"items": [{"id": 1}]}"#));
    assert_eq!(changes(&rouse).await, "added 1");

    let latin = [("content-type", "application/json; charset=iso-8859-1")];
    service.answer_bytes(
        "/",
        200,
        &latin,
        b"{\"items\": [{\"id\": \"caf\xe9\"}]}".into(),
    );
    assert_eq!(changes(&rouse).await, "added 1, added café");

    service.answer_bytes("/", 200, &zipped, gzip(&vec![b' '; 2 << 20]));
    health_when(&rouse, "shop", says("`max_size`")).await;
}

#[tokio::test]
async fn a_failing_source_says_when_it_is_tried_again() {
    let service = Service::start(json!([])).await;
    let rouse = service.watched("").await;
    service.answer("/", 401, &[], "");
    listed_by_status(&rouse, "(next attempt at 2").await;
}
