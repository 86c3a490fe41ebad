//! `[front]`, before a shop on the official SDK that speaks the current revision.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};

use super::{app::App, assert_has, diagnosis, serve};
use crate::harness::*;

const CONFIG: &str = "
public_url = 'http://${LISTEN}'
egress.allow_loopback = true
sources.app.kind = 'publish'
events.'order.paid' = { source = 'app', filters = ['shop'] }
tokens.all    = { secret = 'all', tools = '*', subscribe = '*' }
tokens.reader = { secret = 'reader', tools = 'get_*', subscribe = '*', arguments.shop = 'acme' }
tokens.events = { secret = 'events', subscribe = '*' }
tokens.admin  = { secret = 'admin', admin = true, tools = 'get_*' }
oauth = { issuer = 'builtin', scopes.shop = { subscribe = '*', tools = '*' } }
front.server = 'shop'
[servers.shop]
url = '${SHOP}/mcp'
headers.authorization = 'Bearer key-of-the-shop-0123456789'
tools.exclude = ['get_hidden']
";

struct Shop {
    process: Process,
    rouse: Rouse,
}

impl Shop {
    async fn start() -> Option<Self> {
        let site = Site::new(CONFIG);
        let mut command = peers()?.node("shop-server.js");
        command.arg(format!("http://{}", site.listen.address()));
        let process = Process::spawn(command);
        let first: Value = process.stdout_line(0).await.parse().unwrap();
        let rouse = site
            .env("SHOP", first["origin"].as_str().unwrap())
            .up()
            .await;
        Some(Self { process, rouse })
    }

    async fn tools(&self, token: &str) -> String {
        let list = self.rouse.mcp(token).result("tools/list", json!({})).await;
        let tools = list["tools"].as_array().unwrap().iter();
        Vec::from_iter(tools.map(|it| it["name"].as_str().unwrap())).join(" ")
    }

    async fn call(&self, token: &str, name: &str) -> Value {
        let params = json!({ "name": name, "arguments": {} });
        self.rouse.mcp(token).call("tools/call", params).await
    }

    fn times(&self, fact: &str) -> usize {
        self.process.stdout().matches(fact).count()
    }

    /// A request as a client of revision 2025-11-25 sends it.
    fn old_request(&self, mut message: Value) -> reqwest::RequestBuilder {
        message["jsonrpc"] = "2.0".into();
        let request = http().post(self.rouse.url("/mcp")).bearer_auth("all");
        let request = request.header("accept", "application/json, text/event-stream");
        request
            .header("mcp-protocol-version", "2025-11-25")
            .json(&message)
    }
}

#[tokio::test]
async fn a_token_reaches_only_the_tools_that_it_lists() {
    let Some(shop) = Shop::start().await else {
        return;
    };
    let readable = "get_caller get_event get_region recent_events rouse_get_event";
    assert_eq!(shop.tools("reader").await, readable);
    assert_eq!(shop.tools("events").await, "recent_events get_event");
    assert_has(shop.tools("all").await, "refund");
    for (token, tool) in [
        ("reader", "refund"),
        ("events", "get_caller"),
        ("all", "get_hidden"),
    ] {
        assert_has(&shop.call(token, tool).await["error"], "there is no tool");
    }
    assert_eq!(shop.times("refund") + shop.times("get_hidden"), 0);
    assert_has(shop.call("reader", "get_event").await, "the shop's own");
    assert_has(shop.call("reader", "rouse_get_event").await, "eventId");
    assert_has(shop.call("reader", "recent_events").await, r#""events":[]"#);

    for (token, has_resources) in [("all", true), ("reader", false)] {
        let mcp = shop.rouse.mcp(token);
        let offered = &mcp.result("server/discover", json!({})).await["capabilities"];
        assert!(
            offered["events"].is_object() && offered["prompts"].is_null(),
            "{offered}"
        );
        assert_eq!(offered["resources"].is_object(), has_resources);
        let read = mcp.request("resources/read", json!({ "uri": "shop://ledger" }));
        let read = Reply::of(read.header("mcp-name", "shop://ledger")).await;
        assert_eq!(
            read.body.contains("all accounts"),
            has_resources,
            "{read:?}"
        );
    }
    // The header that a proxy might filter by must name the tool that is called.
    let twice = shop
        .rouse
        .mcp("all")
        .request("tools/call", json!({ "name": "refund" }));
    assert_eq!(
        Reply::of(twice.header("mcp-name", "get_caller"))
            .await
            .status,
        400
    );

    let mint = async |tools: &str| {
        let wanted = json!({ "tools": tools, "arguments": { "shop": "acme" } });
        let request = http()
            .post(shop.rouse.url("/admin/tokens"))
            .bearer_auth("admin");
        Reply::of(request.json(&wanted)).await
    };
    assert_has(mint("*").await.body, "only rights that it has itself");
    let minted = mint("get_caller").await.json();
    assert_eq!(
        shop.tools(minted["secret"].as_str().unwrap()).await,
        "get_caller recent_events get_event"
    );
}

#[tokio::test]
async fn the_server_verifies_who_is_calling_and_never_sees_their_token() {
    let Some(shop) = Shop::start().await else {
        return;
    };
    let caller = async |token: &str| {
        shop.call(token, "get_caller").await["result"]["structuredContent"].take()
    };
    let seen = caller("reader").await;
    assert_eq!(
        (&seen["sub"], &seen["arguments"]),
        (&json!("token:reader"), &json!({ "shop": "acme" }))
    );
    // The server echoes the header, which has Rouse's key and not the caller's.
    assert_has(&seen["authorization"], "[redacted]");

    let forged =
        json!({ "name": "get_caller", "arguments": {}, "_meta": { "rouse/caller": "forged" } });
    let request = shop.old_request(json!({ "id": 1, "method": "tools/call", "params": forged }));
    let result = &Reply::of(request.header("rouse-caller", "forged"))
        .await
        .json()["result"];
    assert_eq!(result["structuredContent"]["sub"], "token:all");
    assert!(
        result["resultType"].is_null() && result["_meta"].is_null(),
        "{result}"
    );

    let app = App::register(&shop.rouse).await;
    let tokens = app.sign_in(&shop.rouse, &["--tools", "get_caller"]).await;
    assert_eq!(
        shop.tools(&tokens.access).await,
        "get_caller recent_events get_event"
    );
    let seen = caller(&tokens.access).await;
    assert_eq!(
        (&seen["client"], &seen["scope"]),
        (&json!("app.example"), &json!("shop"))
    );
}

#[tokio::test]
async fn a_failed_call_is_made_once_and_events_work_without_the_server() {
    let Some(shop) = Shop::start().await else {
        return;
    };
    for tool in ["break", "refuse"] {
        let request = shop
            .rouse
            .mcp("all")
            .request("tools/call", json!({ "name": tool }));
        let reply = Reply::of(request).await;
        assert_eq!(
            (reply.status, reply.headers.get("www-authenticate")),
            (200, None)
        );
        assert_has(
            &reply.json()["error"]["message"],
            "may or may not have taken effect",
        );
        assert_eq!(shop.times(&format!("{tool:?}")), 1);
    }
    shop.process.kill().await;
    let mcp = shop.rouse.mcp("all");
    mcp.result("server/discover", json!({})).await;
    assert_has(mcp.result("events/list", json!({})).await, "order.paid");
    assert_has(shop.call("all", "recent_events").await, r#""events":[]"#);
    assert_has(
        &mcp.call("tools/list", json!({})).await["error"],
        "the server behind Rouse failed",
    );
}

#[tokio::test]
async fn a_failure_that_looks_like_a_forgotten_session_does_not_repeat_the_call() {
    let calls = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&calls);
    // A server of revision 2025-11-25, whose tools fail with the status that they are named after.
    let server = move |Json(request): Json<Value>| async move {
        let (status, key, value) = match request["method"].as_str().unwrap() {
            "initialize" => {
                let info = json!({ "name": "shop", "version": "1" });
                let result = json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} }, "serverInfo": info });
                (200, "result", result)
            }
            "notifications/initialized" => (202, "result", json!({})),
            "ping" => (200, "result", json!({})),
            "tools/call" => {
                count.fetch_add(1, Ordering::SeqCst);
                let status = request["params"]["name"].as_str().unwrap().parse().unwrap();
                (
                    status,
                    "error",
                    json!({ "code": -32000, "message": "paid, but the checkout session is gone" }),
                )
            }
            _ => (
                200,
                "error",
                json!({ "code": -32601, "message": "no such method" }),
            ),
        };
        let reply = Json(json!({ "jsonrpc": "2.0", "id": request["id"], key: value }));
        (
            StatusCode::from_u16(status).unwrap(),
            [("mcp-session-id", "one")],
            reply,
        )
    };
    let origin = serve(Router::new().route("/mcp", post(server))).await;
    let rouse = Site::new(CONFIG).env("SHOP", &origin).up().await;
    for tool in ["400", "404"] {
        let reply = rouse
            .mcp("all")
            .call("tools/call", json!({ "name": tool }))
            .await;
        assert_has(&reply["error"]["message"], "the checkout session is gone");
        assert_eq!(calls.swap(0, Ordering::SeqCst), 1);
    }
}

#[tokio::test]
async fn headers_questions_and_cancellations_cross_between_the_revisions() {
    let Some(shop) = Shop::start().await else {
        return;
    };
    let region = json!({ "name": "get_region", "arguments": { "region": "eu" } });
    let request = shop.old_request(json!({ "id": 1, "method": "tools/call", "params": region }));
    assert_has(Reply::of(request).await.body, "the header says eu");

    let ask = async |answers: Value| {
        let mut request = shop
            .rouse
            .mcp("all")
            .request("tools/call", json!({ "name": "confirm" }))
            .build()
            .unwrap();
        let mut message: Value =
            serde_json::from_slice(request.body().unwrap().as_bytes().unwrap()).unwrap();
        message["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
            json!({ "elicitation": {} });
        if !answers.is_null() {
            message["params"]["inputResponses"] = answers;
        }
        *request.body_mut() = Some(message.to_string().into());
        http()
            .execute(request)
            .await
            .unwrap()
            .json::<Value>()
            .await
            .unwrap()
    };
    assert_eq!(
        ask(Value::Null).await["result"]["inputRequests"]["sure"]["method"],
        "elicitation/create"
    );
    assert_has(
        ask(json!({ "sure": { "action": "accept", "content": {} } })).await,
        "confirmed",
    );

    let hang = json!({ "id": 7, "method": "tools/call", "params": { "name": "hang" } });
    let cancel = json!({ "method": "notifications/cancelled", "params": { "requestId": 7 } });
    let (reply, _) = tokio::join!(Reply::of(shop.old_request(hang)), async {
        wait_until("the call", async || shop.times(r#""hang""#) == 1).await;
        Reply::of(shop.old_request(cancel)).await
    });
    assert_has(reply.body, "cancelled");
    wait_until("the server to stop", async || shop.times("abandoned") == 1).await;

    let hang = shop
        .rouse
        .mcp("all")
        .request("tools/call", json!({ "name": "hang" }));
    tokio::select! {
        reply = Reply::of(hang) => panic!("{reply:?}"),
        () = wait_until("the call", async || shop.times(r#""hang""#) == 2) => {}
    }
    wait_until("the server to stop", async || shop.times("abandoned") == 2).await;
}

#[tokio::test]
async fn an_unknown_server_is_refused_and_one_that_nobody_may_use_is_reported() {
    let site = Site::new("[front]\nserver = 'shop'");
    assert_has(
        site.run(["up"]).await.failure(2),
        "front.server: there is no server \"shop\"",
    );
    site.configure("front.server = 'shop'\nservers.shop.url = 'http://${LISTEN}/mcp'");
    site.run(["token", "create", "events", "--subscribe", "*"])
        .await
        .success();
    assert_has(diagnosis(&site, "front").await, "warn: no client sees");
    site.run(["token", "create", "tools", "--tools", "get_*"])
        .await
        .success();
    assert!(!site.run(["doctor"]).await.stdout.contains("no client sees"));
}
