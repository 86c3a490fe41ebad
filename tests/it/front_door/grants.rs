//! The built-in issuer, from the code on: tokens, their rotation and their end.

use serde_json::{Value, json};

use super::{app::*, assert_has, listed};
use crate::harness::*;

async fn start(more: &str) -> (Rouse, App) {
    let rouse = Rouse::start(&config(more)).await;
    let app = App::register(&rouse).await;
    (rouse, app)
}

async fn event_names(rouse: &Rouse, tokens: &Tokens) -> Vec<Value> {
    let list = rouse
        .mcp(&tokens.access)
        .result("events/list", json!({}))
        .await;
    list["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].clone())
        .collect()
}

async fn pay(rouse: &Rouse, shop: &str) {
    let event = json!({ "name": "order.paid", "data": { "shop": shop } });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

#[tokio::test]
async fn a_code_works_once_and_only_with_its_client_redirect_verifier_and_audience() {
    let (rouse, app) = start("").await;
    let (other, code) = (
        App::register(&rouse).await,
        app.code(&rouse, &[], &[]).await,
    );
    for (change, error) in [
        (("code_verifier", &*"x".repeat(43)), "invalid_grant"),
        (("code_verifier", ""), "invalid_request"),
        (
            ("redirect_uri", "https://app.example/other"),
            "invalid_grant",
        ),
        (("client_id", &*other.id), "invalid_grant"),
        (
            ("resource", "https://elsewhere.example/mcp"),
            "invalid_target",
        ),
        (
            ("grant_type", "client_credentials"),
            "unsupported_grant_type",
        ),
    ] {
        assert_refused(app.trade(&code, &[change]).await, error);
    }
    let tokens = Tokens::of(app.trade(&code, &[("resource", &rouse.url("/mcp/"))]).await);
    assert_eq!(tokens.status(&rouse).await, 200);
    let stored = rouse.stored_text() + &rouse.logs();
    assert!(
        [&code, &tokens.access, &tokens.refresh]
            .iter()
            .all(|it| !stored.contains(*it))
    );
    assert_refused(other.refresh(&tokens.refresh).await, "invalid_grant");
    assert_refused(app.refresh(&tokens.access).await, "invalid_grant");
    let as_bearer = rouse.mcp(&tokens.refresh).request("events/list", json!({}));
    assert_eq!(Reply::of(as_bearer).await.status, 401);

    assert_refused(app.trade(&code, &[]).await, "invalid_grant");
    wait_until("the grant to end", async || {
        tokens.status(&rouse).await == 401
    })
    .await;
}

#[tokio::test]
async fn a_request_and_a_code_lapse() {
    let (rouse, app) = start("").await;
    let (waiting, code) = (
        app.visit(&[]).await.ask().await,
        app.code(&rouse, &[], &[]).await,
    );
    // Without its first digit, each deadline is decades in the past.
    let age =
        r#"UPDATE issuer_requests SET request = REPLACE(request, '"lapses_ms":1', '"lapses_ms":')"#;
    rouse.run_sql(age).await;
    assert_refused(app.trade(&code, &[]).await, "invalid_grant");
    assert_has(
        rouse
            .run(["approve", waiting.id(), "--yes"])
            .await
            .failure(1),
        "lapsed",
    );
    assert_eq!(sent_back(&waiting.reload().await)["error"], "access_denied");
}

#[tokio::test]
async fn a_lost_reply_and_a_crash_sign_nobody_out_but_a_spent_token_ends_the_grant() {
    let (mut rouse, app) = start("").await;
    let first = app.sign_in(&rouse, &[]).await;
    let slow = Tokens::of(app.refresh(&first.refresh).await);
    rouse.restart().await;
    let repeated = Tokens::of(app.refresh(&first.refresh).await);
    assert_ne!(repeated.refresh, slow.refresh);
    // Either reply may be the one that the client has kept.
    let third = Tokens::of(app.refresh(&slow.refresh).await);
    assert_eq!(third.status(&rouse).await, 200);

    assert_refused(app.refresh(&first.refresh).await, "invalid_grant");
    assert_refused(app.refresh(&third.refresh).await, "invalid_grant");
    wait_until("the grant to end", async || {
        third.status(&rouse).await == 401
    })
    .await;
    rouse
        .process
        .wait_for_stderr("a spent refresh token was used")
        .await;
}

#[tokio::test]
async fn the_owner_narrows_a_grant_and_revoking_it_ends_its_subscriptions() {
    let (rouse, app) = start("scopes.orders.subscribe = ['order.*', 'user.*']").await;
    let waiting = app.visit(&[]).await.ask().await;
    let wider = rouse
        .run(["approve", waiting.id(), "--yes", "--subscribe", "*"])
        .await;
    assert_has(wider.failure(2), "has not asked");
    let flags = ["--subscribe", "order.paid", "--args", r#"{"shop":"acme"}"#];
    let tokens = app.sign_in(&rouse, &flags).await;
    assert_eq!(event_names(&rouse, &tokens).await, ["order.paid"]);

    let (mcp, receiver) = (rouse.mcp(&tokens.access), Receiver::start().await);
    let wanted = json!({ "name": "order.paid", "delivery": receiver.delivery() });
    let subscription = mcp.result("events/subscribe", wanted.clone()).await;
    let mut stream = mcp.stream(json!({ "name": "order.paid" })).await;
    let renewed = Tokens::of(app.refresh(&tokens.refresh).await);
    let refreshed = rouse
        .mcp(&renewed.access)
        .result("events/subscribe", wanted)
        .await;
    assert_eq!(refreshed["id"], subscription["id"]);
    pay(&rouse, "globex").await;
    pay(&rouse, "acme").await;
    assert_eq!(stream.next_event().await["data"]["shop"], "acme");
    assert_eq!(receiver.wait_for(1).await[0].json()["data"]["shop"], "acme");

    let grant = listed(&rouse, "token list").await.pop().unwrap();
    assert_eq!(
        grant["grant"],
        json!({ "client": "app.example", "scopes": ["orders"] })
    );
    assert_eq!(grant["arguments"], json!({ "shop": "acme" }));
    rouse
        .run(["token", "revoke", grant["name"].as_str().unwrap()])
        .await
        .success();
    assert_eq!(renewed.status(&rouse).await, 401);
    assert_refused(app.refresh(&renewed.refresh).await, "invalid_grant");
    while stream.next().await.is_some() {}
    let has_ended = async || {
        let all = listed(&rouse, "subscription list").await;
        all.iter().all(|it| it["health"] == "ended")
    };
    wait_until("the subscription to end", has_ended).await;
}

#[tokio::test]
async fn a_client_with_a_secret_needs_it_and_can_revoke_its_own_tokens() {
    let (rouse, other) = start("").await;
    let metadata =
        json!({ "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "client_secret_basic" });
    let registered = App::try_register(&rouse, metadata).await.json();
    let [id, secret] = ["client_id", "client_secret"].map(|key| registered[key].as_str().unwrap());
    let app = App {
        base: rouse.url(""),
        id: id.into(),
    };
    let code = app.code(&rouse, &[], &[]).await;
    assert_refused(app.trade(&code, &[]).await, "invalid_client");
    let tokens = Tokens::of(app.trade(&code, &[("client_secret", secret)]).await);

    assert_eq!(
        other
            .post("revoke", &[("token", &tokens.access)], &[])
            .await
            .status,
        200
    );
    assert_eq!(tokens.status(&rouse).await, 200);
    let revoke = async |token: &str| {
        let request = http()
            .post(rouse.url("/oauth/revoke"))
            .basic_auth(id, Some(secret));
        assert_eq!(
            Reply::of(request.body(format!("token={token}")))
                .await
                .status,
            200
        );
        listed(&rouse, "token list").await.len()
    };
    assert_eq!(revoke(&tokens.access).await, 2);
    assert_eq!(tokens.status(&rouse).await, 401);
    assert_eq!(revoke(&tokens.refresh).await, 1);
}

#[tokio::test]
async fn a_grant_follows_its_scope_down_but_not_up_and_is_for_one_address() {
    let (mut rouse, app) = start("scopes.s.subscribe = '*.paid'").await;
    let tokens = app.sign_in(&rouse, &[]).await;
    for (patterns, names) in [("user.*", json!([])), ("*", json!(["order.paid"]))] {
        rouse.configure(&config(&format!("scopes.s.subscribe = '{patterns}'")));
        let is_applied = async || json!(event_names(&rouse, &tokens).await) == names;
        wait_until("the new scope", is_applied).await;
    }
    let elsewhere = config("").replace("http://${LISTEN}", "https://moved.example");
    rouse.configure(&elsewhere);
    rouse.restart().await;
    assert_eq!(tokens.status(&rouse).await, 401);
    assert_refused(app.refresh(&tokens.refresh).await, "invalid_grant");
}

#[tokio::test]
async fn an_access_token_expires_and_takes_its_stream_with_it() {
    let (rouse, app) = start("").await;
    let first = app.sign_in(&rouse, &[]).await;
    rouse.configure(&config("token_lifetime = '2s'"));
    let short = wait_for("a short token", async || {
        let reply = app.refresh(&first.refresh).await;
        (reply.json()["expires_in"] == 2).then(|| Tokens::of(reply))
    });
    let short = short.await;
    let mut stream = rouse
        .mcp(&short.access)
        .stream(json!({ "name": "order.paid" }))
        .await;
    while stream.next().await.is_some() {}
    wait_until("the expiry", async || short.status(&rouse).await == 401).await;
    Tokens::of(app.refresh(&short.refresh).await);
}

#[tokio::test]
async fn a_restore_signs_nobody_out_and_lets_nobody_back_in() {
    let (mut rouse, app) = start("").await;
    let (mut kept, revoked) = (
        app.sign_in(&rouse, &[]).await,
        app.sign_in(&rouse, &[]).await,
    );
    let (code, known) = (app.code(&rouse, &[], &[]).await, kept.refresh.clone());
    rouse.run(["backup", "copy.db"]).await.success();
    for _ in 0..2 {
        kept = Tokens::of(app.refresh(&kept.refresh).await);
    }
    app.post("revoke", &[("token", &revoked.refresh)], &[])
        .await;
    Tokens::of(app.trade(&code, &[]).await);
    rouse.terminate().await;
    rouse.run(["restore", "copy.db"]).await.success();
    rouse.restart().await;

    assert_eq!(revoked.status(&rouse).await, 401);
    assert_refused(app.refresh(&revoked.refresh).await, "invalid_grant");
    assert_refused(app.trade(&code, &[]).await, "invalid_grant");
    let renewed = Tokens::of(app.refresh(&kept.refresh).await);
    assert_eq!(renewed.status(&rouse).await, 200);
    // From here on a spent token is found out again.
    assert_refused(app.refresh(&known).await, "invalid_grant");
    assert_refused(app.refresh(&renewed.refresh).await, "invalid_grant");
}
