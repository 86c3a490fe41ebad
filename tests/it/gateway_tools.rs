//! `recent_events` and `get_event`.

use serde_json::{Value, json};

use crate::harness::*;

const CONFIG: &str = r#"
sources.app.kind = "publish"
events."order.paid" = { source = "app", filters = ["shop"] }
events."order.sent" = { source = "app", filters = ["shop"] }
events."user.joined".source = "app"
tokens.all = { secret = "all", publish = "*", subscribe = "*" }
tokens.acme = { secret = "acme", subscribe = "*", arguments = { shop = "acme" } }
tokens.users = { secret = "users", subscribe = "user.*" }
"#;

async fn publish(rouse: &Rouse, events: impl IntoIterator<Item = (&str, String, &str)>) {
    let event = |(name, id, shop)| json!({ "name": name, "eventId": id, "data": { "shop": shop } });
    let events = events.into_iter().map(event).collect::<Value>();
    assert_eq!(rouse.publish("all", events).await.status, 202);
}

async fn with_four_events() -> Rouse {
    let rouse = Rouse::start(CONFIG).await;
    let events = [
        ("order.paid", "a", "acme"),
        ("user.joined", "b", "acme"),
        ("order.sent", "c", "rival"),
        ("order.sent", "a", "acme"),
    ];
    publish(
        &rouse,
        events.map(|(name, id, shop)| (name, id.into(), shop)),
    )
    .await;
    rouse
}

async fn call(rouse: &Rouse, token: &str, tool: &str, arguments: Value) -> Result<Value, String> {
    let params = json!({ "name": tool, "arguments": arguments });
    let result = rouse.mcp(token).result("tools/call", params).await;
    match result["isError"] == true {
        true => Err(result["content"][0]["text"].as_str().unwrap().into()),
        false => Ok(result["structuredContent"].clone()),
    }
}

/// The ids on every page.
async fn pages(rouse: &Rouse, token: &str, mut arguments: Value) -> Vec<Vec<String>> {
    let mut pages = Vec::new();
    loop {
        let page = call(rouse, token, "recent_events", arguments.clone())
            .await
            .unwrap();
        let events = page["events"].as_array().unwrap().iter();
        pages.push(
            events
                .map(|event| event["eventId"].as_str().unwrap().into())
                .collect(),
        );
        match page.get("nextCursor") {
            Some(next) => arguments["cursor"] = next.clone(),
            None => return pages,
        }
    }
}

#[tokio::test]
async fn recent_events_are_newest_first_and_within_the_callers_rights() {
    let rouse = with_four_events().await;
    let tools = rouse.mcp("all").result("tools/list", json!({})).await;
    let read_only = |tool: &Value| tool["annotations"]["readOnlyHint"] == true;
    assert_eq!(
        tools["tools"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|tool| read_only(tool))
            .count(),
        2
    );

    for (token, arguments, expected) in [
        ("all", json!({}), "a c b a"),
        (
            "all",
            json!({ "names": ["order.*", "order.paid"] }),
            "a c a",
        ),
        ("all", json!({ "arguments": { "shop": "rival" } }), "c"),
        ("all", json!({ "since": "1h", "names": "user.joined" }), "b"),
        ("all", json!({ "until": "1h" }), ""),
        ("all", json!({ "since": "2999-01-01T00:00:00+01:00" }), ""),
        ("acme", json!({}), "a a"),
        ("users", json!({}), "b"),
    ] {
        let [page] = pages(&rouse, token, arguments.clone())
            .await
            .try_into()
            .unwrap();
        assert_eq!(page.join(" "), expected, "{token} {arguments}");
    }
    for (token, arguments, fault) in [
        (
            "acme",
            json!({ "arguments": { "shop": "rival" } }),
            "pinned",
        ),
        ("users", json!({ "names": ["order.paid"] }), "no right"),
        (
            "all",
            json!({ "arguments": { "shp": "acme" } }),
            "takes those arguments",
        ),
        (
            "all",
            json!({ "since": "2026-01-01" }),
            "a time with a zone",
        ),
        ("all", json!({ "cursor": "x" }), "cursor"),
        ("all", json!({ "names": ["*".repeat(257)] }), "256 bytes"),
        ("all", json!({ "name": "order.paid" }), "`names`"),
    ] {
        let error = call(&rouse, token, "recent_events", arguments)
            .await
            .unwrap_err();
        assert!(error.contains(fault), "{error}");
    }
}

#[tokio::test]
async fn pages_over_several_types_miss_and_repeat_nothing() {
    let rouse = Rouse::start(CONFIG).await;
    let name = |n: usize| ["order.paid", "order.sent", "order.sent", "user.joined"][n * n / 7 % 4];
    publish(&rouse, (0..50).map(|n| (name(n), n.to_string(), "acme"))).await;
    let pages = pages(&rouse, "all", json!({ "limit": 7 })).await;
    assert_eq!(pages.len(), 8);
    assert_eq!(
        pages.concat(),
        (0..50).rev().map(|n| n.to_string()).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn get_event_finds_only_the_callers_own() {
    let rouse = with_four_events().await;
    let get = async |token, arguments| call(&rouse, token, "get_event", arguments).await;
    assert_eq!(
        get("all", json!({ "eventId": "c" })).await.unwrap()["data"]["shop"],
        "rival"
    );
    let unknown = get("acme", json!({ "eventId": "nothing" }))
        .await
        .unwrap_err();
    for (token, id) in [("acme", "c"), ("acme", "b"), ("users", "a")] {
        assert_eq!(
            get(token, json!({ "eventId": id })).await.unwrap_err(),
            unknown
        );
    }
    assert!(
        get("all", json!({ "eventId": "a" }))
            .await
            .unwrap_err()
            .contains("order.sent, order.paid")
    );
    let named = get("all", json!({ "eventId": "a", "name": "order.paid" })).await;
    assert_eq!(named.unwrap()["name"], "order.paid");
}
