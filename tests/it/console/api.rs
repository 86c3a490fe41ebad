//! The routes behind the pages, where a browser's flows do not reach.

use std::{fs, path::Path};

use reqwest::Method;
use serde_json::{Value, json};

use super::{Owner, owner::origin};
use crate::harness::{PUBLISHER, Reply, Rouse, http, repository, wait_until};

/// Every file under `folder`, by its path from there.
fn files(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => found.extend(files(&entry.path()).iter().map(|it| format!("{name}/{it}"))),
            false => found.push(name),
        }
    }
    found
}

#[tokio::test]
async fn every_route_in_the_source_wants_a_session() {
    let rouse = Rouse::start("").await;
    let folder = repository("crates/rouse-console/src/api");
    let read = |file: &String| fs::read_to_string(folder.join(file)).unwrap();
    let source: String = files(&folder).iter().map(read).collect();
    let routes = Vec::from_iter(source.split('"').filter(|it| it.starts_with("/api/")));
    assert!(routes.len() > 30, "{routes:?}");
    for route in routes {
        for method in [Method::GET, Method::POST, Method::DELETE] {
            let request = http().request(method.clone(), format!("{}{route}", origin(&rouse)));
            let reply = Reply::of(request.json(&json!({ "code": "" }))).await;
            assert_eq!(reply.status, 401, "{method} {route}");
        }
    }
}

#[tokio::test]
async fn every_file_of_the_pages_is_in_the_binary() {
    let rouse = Rouse::start("").await;
    let folder = repository("crates/rouse-console/web");
    for file in files(&folder).iter().filter(|it| !it.ends_with(".d.ts")) {
        let path = match file.as_str() {
            "index.html" => "/cards/any".into(),
            _ => format!("/assets/{file}"),
        };
        let reply = Reply::of(http().get(origin(&rouse) + &path)).await;
        assert_eq!(reply.status, 200, "{file}");
        assert!(reply.headers.contains_key("content-security-policy"));
    }
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_changes_nothing() {
    let rouse = Rouse::start(&format!(
        "{PUBLISHER}\n[sources.hub]\nkind = 'github'\nsecret = 's'\n[limits]\nmcp_body = '64 KiB'"
    ))
    .await;
    let owner = Owner::sign_in(&rouse).await;
    let event = |name: &str, data: &str| json!({ "name": name, "data": data });
    let trigger = |key: &str, value: Value| {
        let mut terms = json!({ "event": "order.paid", "agent": "none" });
        terms[key] = value;
        json!({ "name": "new", "terms": terms })
    };
    let token = |name: &str, pins: &str| json!({ "name": name, "kind": "client", "publish": ["*"], "arguments": pins });
    for (path, body, status, cause) in [
        (
            "events",
            event("order.paid", "{} {}"),
            400,
            "one JSON object",
        ),
        (
            "events",
            event("order.paid", "1"),
            400,
            "must be a JSON object",
        ),
        ("events", event("order.pad", "{}"), 400, "order.paid"),
        (
            "events",
            event("hub.push", "{}"),
            400,
            "cannot be published",
        ),
        (
            "events",
            event("order.paid", &" ".repeat(70_000)),
            413,
            "limits.mcp_body",
        ),
        (
            "triggers",
            trigger("agent", json!("nobody")),
            400,
            "no agent",
        ),
        ("triggers", trigger("where", json!("data.")), 400, "where"),
        (
            "triggers",
            trigger("arguments", json!({ "shpo": 1 })),
            400,
            "shpo",
        ),
        ("triggers/none/pause", json!({}), 404, "no trigger"),
        ("runs/none/retry", json!({}), 404, "no run"),
        ("deliveries/none/retry", json!({}), 404, "no longer waits"),
        (
            "subscriptions/none/replay",
            json!({}),
            404,
            "no subscription",
        ),
        (
            "approvals/none",
            json!({ "approve": true }),
            404,
            "no request",
        ),
        ("cards/none/answer", json!({}), 404, "no such request"),
        (
            "cards",
            json!({ "name": "a", "url": "file:///a" }),
            400,
            "http",
        ),
        (
            "cards",
            json!({ "name": "a", "command": ["sh"] }),
            400,
            "`url`",
        ),
        ("tokens", token("test", "{}"), 409, "already has a token"),
        ("tokens", token("a b", "{}"), 400, "letters"),
        ("tokens", token("new", "shop=acme"), 400, "JSON object"),
    ] {
        let reply = owner.post(&format!("/api/{path}"), body).await;
        assert!(
            reply.status == status && reply.body.contains(cause),
            "{path}: {reply:?}"
        );
    }
    for (path, count) in [("triggers", 0), ("cards", 0), ("tokens", 1)] {
        let listed = owner.get(&format!("/api/{path}")).await.json();
        assert_eq!(listed.as_array().unwrap().len(), count, "{path}");
    }
    assert_eq!(owner.get("/api/events").await.json()["events"], json!([]));
}

#[tokio::test]
async fn a_trigger_can_be_added_twice_and_tested_before_any_event_has_come() {
    let rouse = Rouse::start(PUBLISHER).await;
    let owner = Owner::sign_in(&rouse).await;
    let mut new = json!({ "name": "t", "terms": { "event": "order.paid", "agent": "none" } });
    for _ in 0..2 {
        let added = owner.post("/api/triggers", new.clone()).await;
        assert_eq!(added.json(), json!({ "notStarted": null }));
    }
    new["terms"]["arguments"] = json!({ "shop": "acme" });
    let other = owner.post("/api/triggers", new).await;
    assert!(
        other.status == 409 && other.body.contains("other terms"),
        "{other:?}"
    );

    let tested = owner.post("/api/triggers/t/test", json!({})).await.json();
    assert!(
        tested["eventId"].is_null() && tested["note"].is_string(),
        "{tested}"
    );
}

#[tokio::test]
async fn an_edit_of_the_configuration_reaches_the_console() {
    let rouse = Rouse::start("").await;
    let owner = Owner::sign_in(&rouse).await;
    rouse.configure(PUBLISHER);
    let event = json!({ "name": "order.paid", "data": "{}" });
    wait_until("the new type can be sent", async || {
        owner.post("/api/events", event.clone()).await.status == 200
    })
    .await;
    let revoked = Reply::of(owner.request(Method::DELETE, "/api/tokens/test")).await;
    assert!(revoked.body.contains("[tokens.test]"), "{revoked:?}");
}

#[tokio::test]
async fn a_refused_result_is_sent_again_or_dropped() {
    let rouse = Rouse::start(&format!(
        "{PUBLISHER}
        [destinations.stuck]
        kind = 'command'
        command = ['sh', '-c', 'cat >>tried; exit 1']
        [triggers.relay]
        event = 'order.paid'
        agent = 'none'
        deliver = 'stuck'"
    ))
    .await;
    let owner = Owner::sign_in(&rouse).await;
    owner
        .post("/api/events", json!({ "name": "order.paid", "data": "{}" }))
        .await;
    let first = async || owner.get("/api/deliveries").await.json()[0].clone();
    wait_until("it has failed", async || first().await["error"].is_string()).await;
    let path = format!("/api/deliveries/{}", first().await["id"].as_str().unwrap());
    let tried = rouse.read("tried").len();
    assert_eq!(
        owner.post(&format!("{path}/retry"), json!({})).await.status,
        200
    );
    wait_until("it is tried again", async || {
        rouse.read("tried").len() > tried
    })
    .await;
    Reply::of(owner.request(Method::DELETE, &path)).await;
    assert_eq!(first().await, Value::Null);
}
