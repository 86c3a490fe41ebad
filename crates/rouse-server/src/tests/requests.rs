//! The transport, discovery, and what makes a request wrong.

use serde_json::json;

use super::world::*;
use crate::{EventType, Events, Filter, FilterKind};

#[tokio::test(start_paused = true)]
async fn d1_both_capability_forms_are_advertised() {
    let world = World::new(Kind::Memory).await;
    let found = world.client().result("server/discover", json!({})).await;
    let capabilities = &found["capabilities"];
    assert_eq!(
        capabilities["extensions"]["io.modelcontextprotocol/events"],
        json!({})
    );
    assert_eq!(capabilities["events"], json!({}));
}

#[tokio::test(start_paused = true)]
async fn b1_b3_b6_wrong_requests_get_their_status() {
    let world = World::new(Kind::Memory).await;
    let plain = world.client().send("events/list", json!({})).await;
    assert_eq!(plain.headers["content-type"], "application/json");
    assert!(!plain.headers.contains_key("mcp-session-id"));

    let unknown = world.client().send("events/other", json!({})).await;
    assert_eq!(unknown.status, 404);
    assert_eq!(unknown.json().await["error"]["code"], -32601);

    for (header, value) in [
        ("mcp-method", Some("tools/list")),
        ("mcp-method", None),
        ("mcp-protocol-version", None),
    ] {
        let reply = world
            .client()
            .header(header, value)
            .send("events/list", json!({}))
            .await;
        assert_eq!(reply.status, 400, "{header}");
        assert_eq!(reply.json().await["error"]["code"], -32020);
    }
    let foreign = world.client().header("origin", "https://other.example");
    assert_eq!(foreign.send("events/list", json!({})).await.status, 403);
}

#[tokio::test(start_paused = true)]
async fn b4_a_wrong_name_header_is_refused_and_an_absent_one_only_when_strict() {
    for strict in [false, true] {
        let world = World::with(Kind::Memory, |settings| settings.strict = strict).await;
        for method in ["poll", "stream", "subscribe", "unsubscribe"] {
            for (name, refused) in [
                (Some("user.joined"), true),
                (Some("=?base64?!?="), true),
                (Some("=?base64?b3JkZXIucGFpZA==?="), false),
                (None, strict),
            ] {
                let client = world.client().header("mcp-name", name);
                let reply = client
                    .send(&format!("events/{method}"), subscription(json!({})))
                    .await;
                assert_eq!(
                    reply.status,
                    if refused { 400 } else { 200 },
                    "{method} {name:?}"
                );
                if refused {
                    assert_eq!(reply.json().await["error"]["code"], -32020);
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_protocol_revision_is_served_unless_strict() {
    for (strict, code) in [(false, json!(null)), (true, json!(-32601))] {
        let world = World::with(Kind::Memory, |settings| settings.strict = strict).await;
        let client = world.client().header("mcp-protocol-version", "2025-11-25");
        let reply = client
            .send_bare("events/list", json!({}))
            .await
            .json()
            .await;
        assert_eq!(reply["error"]["code"], code);
    }
}

#[tokio::test(start_paused = true)]
async fn d3_types_are_listed_in_pages_with_their_schemas() {
    let mut world = World::new(Kind::Memory).await;
    let extra = numbered(600)
        .into_iter()
        .map(|name| EventType::new(format!("x.{name}"), ""));
    world.types.extend(extra);
    world.restart().await;

    let first = world.client().result("events/list", json!({})).await;
    let paid = &first["events"][0];
    assert_eq!(paid["name"], PAID);
    assert_eq!(paid["description"], "An order was paid.");
    assert_eq!(paid["delivery"], json!(["poll", "push", "webhook"]));
    assert_eq!(paid["payloadSchema"]["required"], json!(["shop"]));
    let arguments = &paid["inputSchema"]["properties"];
    assert_eq!(arguments["shop"]["description"], "The shop's name.");
    assert_eq!(
        arguments["method"]["anyOf"][1]["items"]["enum"],
        json!(["card", "cash"])
    );

    let second = world
        .client()
        .result("events/list", json!({ "cursor": first["nextCursor"] }))
        .await;
    assert!(second.get("nextCursor").is_none());
    let count = |page: &serde_json::Value| page["events"].as_array().unwrap().len();
    assert_eq!((count(&first), count(&second)), (500, 102));
}

#[tokio::test(start_paused = true)]
async fn p4_u1_bad_parameters_are_invalid_params_that_name_the_field() {
    let world = World::new(Kind::Memory).await;
    for method in ["events/poll", "events/stream", "events/subscribe"] {
        for (wrong, named) in [
            (json!({ "arguments": "shop=acme" }), "arguments"),
            (json!({ "cursor": 7 }), "cursor"),
            (json!({ "cursor": "not-a-cursor" }), "cursor"),
            (json!({ "cursor": "" }), "cursor"),
            (json!({ "maxAgeMs": "old" }), "maxAgeMs"),
            (json!({ "arguments": { "shp": "acme" } }), "shop, city"),
            (json!({ "arguments": { "shop": null } }), "shop"),
            (json!({ "arguments": { "shop": [] } }), "empty list"),
            (json!({ "arguments": { "shop": [["acme"]] } }), "shop"),
            (json!({ "arguments": { "city": 5 } }), "a string"),
            (json!({ "arguments": { "sku": "5" } }), "an integer"),
            (json!({ "arguments": { "method": "crad" } }), "card, cash"),
        ] {
            let error = world.client().error(method, subscription(wrong)).await;
            assert_eq!(error["code"], -32602, "{error}");
            assert!(
                error["message"].as_str().unwrap().contains(named),
                "{error}"
            );
        }
        assert_eq!(
            world.client().error(method, json!({})).await["code"],
            -32602
        );
        let unknown = world
            .client()
            .error(method, subscription(json!({ "name": "nope" })))
            .await;
        assert_eq!(
            (&unknown["code"], &unknown["data"]["kind"]),
            (&json!(-32023), &json!("event"))
        );
    }
    assert!(world.net.0.lock().dialled.is_empty());
}

#[tokio::test(start_paused = true)]
async fn filters_match_nested_fields_lists_and_any_case_but_never_a_missing_field() {
    let world = World::with(Kind::Memory, |settings| settings.max_filter_values = 2).await;
    let cursor = world.client().cursor().await;
    let items = json!([{ "sku": 1 }, { "sku": 9_007_199_254_740_993_u64 }]);
    world
        .publish_data(
            "a",
            json!({ "shop": "acme", "to": { "city": "Köln" }, "items": items }),
        )
        .await;
    world
        .publish_data("b", json!({ "shop": 42, "items": [] }))
        .await;
    world
        .publish_data("c", json!({ "shop": null, "to": "Köln" }))
        .await;

    for (arguments, expected) in [
        (json!({}), vec!["a", "b", "c"]),
        (json!({ "shop": ["acme", "42"] }), vec!["a", "b"]),
        (json!({ "shop": "ACME" }), vec![]),
        (json!({ "city": "KÖLN" }), vec!["a"]),
        (json!({ "sku": 9_007_199_254_740_993_u64 }), vec!["a"]),
        (json!({ "sku": 9_007_199_254_740_992_u64 }), vec![]),
        (json!({ "shop": 42, "sku": 1 }), vec![]),
    ] {
        let params = json!({ "name": PAID, "cursor": cursor, "arguments": arguments });
        assert_eq!(
            ids(&world.client().result("events/poll", params).await),
            expected,
            "{arguments}"
        );
    }
    let many = json!({ "name": PAID, "arguments": { "shop": [1, 2, 3] } });
    let error = world.client().error("events/poll", many).await;
    assert_eq!(error["data"], json!({ "limit": "filter_values", "max": 2 }));
}

#[tokio::test(start_paused = true)]
async fn a_wrong_declaration_stops_the_start() {
    let named = |name| EventType::new(name, "");
    for (types, problem) in [
        (vec![named("a b")], "a name is"),
        (vec![named("")], "a name is"),
        (vec![named("a"), named("a")], "twice"),
        (
            vec![named("a").filter(Filter::new("x")).filter(Filter::new("x"))],
            "two filters",
        ),
        (vec![named("a").payload_schema(true)], "JSON object"),
    ] {
        let error = Events::builder()
            .event_types(types)
            .start()
            .await
            .unwrap_err();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_integer_beyond_64_bits_is_a_number_like_any_other() {
    let world = World::new(Kind::Memory).await;
    let cursor = world.client().cursor().await;
    for text in ["123456789012345678901234567890", "-99999999999999999999"] {
        let number: serde_json::Value = serde_json::from_str(text).unwrap();
        let fields = json!({ "shop": number });
        world.publish_data(text, fields.clone()).await;
        let params = json!({ "name": PAID, "arguments": fields, "cursor": cursor });
        let page = world.client().result("events/poll", params).await;
        assert_eq!(ids(&page), [text]);
    }
}

#[tokio::test(start_paused = true)]
async fn b5_a_marked_argument_must_agree_with_its_header() {
    for strict in [false, true] {
        let world = World::with(Kind::Memory, |settings| settings.strict = strict).await;
        let marked = |filter: Filter| [EventType::new(PAID, "").filter(filter.header("Shop"))];
        assert!(
            world
                .events()
                .set_event_types(marked(Filter::new("shop")))
                .is_err()
        );
        world
            .events()
            .set_event_types(marked(Filter::new("shop").kind(FilterKind::String)))
            .unwrap();
        let listed = world.client().result("events/list", json!({})).await;
        let expected = json!({ "type": "string", "x-mcp-header": "Shop" });
        assert_eq!(
            listed["events"][0]["inputSchema"]["properties"]["shop"],
            expected
        );

        for method in ["poll", "stream", "subscribe", "unsubscribe"] {
            for (arguments, header, refused) in [
                (json!({ "shop": "acme" }), Some("acme"), false),
                (json!({ "shop": "é" }), Some("=?base64?w6k=?="), false),
                (json!({ "shop": "acme" }), Some("rival"), true),
                (json!({ "shop": "acme" }), None, strict),
                (json!({}), Some("acme"), true),
                (json!({}), None, false),
            ] {
                let client = world.client().header("mcp-param-shop", header);
                let params = subscription(json!({ "arguments": arguments }));
                let reply = client.send(&format!("events/{method}"), params).await;
                assert_eq!(
                    reply.status,
                    if refused { 400 } else { 200 },
                    "{method} {header:?}"
                );
            }
        }
        let list = json!({ "name": PAID, "arguments": { "shop": ["acme"] } });
        assert_eq!(
            world.client().error("events/poll", list).await["code"],
            -32602
        );
    }
}
