//! Subscriptions by client and by pins, those that have ended, and what `/admin` may read.

use super::*;

const ACME: &str = r#"{"shop":"acme"}"#;

#[tokio::test]
async fn each_front_finds_a_customer_by_its_client_or_its_pins() {
    let rouse = start("").await;
    let (acme, globex) = (
        Shop::new(&rouse, "acme").await,
        Shop::new(&rouse, "globex").await,
    );
    subscribe(&rouse, TOKEN, "order.paid", &globex.receiver).await;
    order(&rouse, "acme", "a1").await;
    let owner = Owner::sign_in(&rouse).await;

    assert_eq!(printed(&rouse, "subscription list").await.len(), 3);
    let table = run(&rouse, "subscription list").await.success();
    assert_has(&table, &format!("acme-1 {ACME}"));
    for (flag, console, admin, value, expected) in [
        ("args", "pins", "arguments", ACME, json!([acme.id])),
        ("client", "client", "client", "globex-1", json!([globex.id])),
        ("args", "pins", "arguments", r#"{"shop":"Acme"}"#, json!([])),
        ("client", "client", "client", "acme", json!([])),
    ] {
        let lists = [
            json!(printed(&rouse, &format!("subscription list --{flag} {value}")).await),
            owner
                .get(&format!("/api/subscriptions?{console}={value}"))
                .await
                .json(),
            admin_get(&rouse, &format!("subscriptions?{admin}={value}"))
                .await
                .json()["subscriptions"]
                .take(),
        ];
        let trails = [
            printed(&rouse, &format!("why a1 --{flag} {value}"))
                .await
                .remove(0),
            owner
                .get(&format!("/api/trail?id=a1&{console}={value}"))
                .await
                .json(),
        ];
        let in_trails = trails.map(|mut it| it["events"][0]["subscriptions"].take());
        for found in lists.iter().chain(&in_trails) {
            assert_eq!(each(found, "id"), expected, "{value}: {found}");
        }
    }
    let why = run(&rouse, "why a1 --client globex-1").await.success();
    assert_has(&why, "which its token is pinned to");
    let list = run(&rouse, r#"subscription list --args {"shop":["a","b"]}"#).await;
    assert_has(&list.failure(2), "one value");
}

#[tokio::test]
async fn an_admin_that_names_a_customer_gets_nothing_of_another() {
    let rouse = start("").await;
    let (acme, globex) = (
        Shop::new(&rouse, "acme").await,
        Shop::new(&rouse, "globex").await,
    );
    order(&rouse, "acme", "a1").await;
    let data = json!({ "shop": "globex", "id": "invoice-7" });
    publish(&rouse, "order.paid", "g1", data).await;

    for query in [format!("arguments={ACME}"), "client=acme-1".into()] {
        let get = async |path: &str| admin_get(&rouse, &format!("{path}?{query}")).await;
        let own = get("events/a1").await.json();
        assert_eq!(
            each(&own["events"][0]["subscriptions"], "id"),
            json!([acme.id])
        );
        for id in ["g1", "invoice-7"] {
            let other = get(&format!("events/{id}")).await;
            assert_eq!(other.json(), json!({ "events": [] }), "{query}");
        }
        for (shop, status) in [(&acme, 200), (&globex, 404)] {
            let path = format!("subscriptions/{}", shop.id);
            assert_eq!(get(&path).await.status, status);
            let replay = format!("{path}/replay?{query}");
            let replay = admin_post(&rouse, &replay, json!({ "since": "1d" })).await;
            assert_eq!(replay.status, status, "{replay:?}");
        }
    }
    let unnamed = admin_get(&rouse, "events/invoice-7").await.json();
    assert_eq!(each(&unnamed["events"], "eventId"), json!(["g1"]));
}

#[tokio::test]
async fn an_admin_reads_only_pinned_clients_and_its_own_event_types() {
    let rouse = start("[delivery]\nretry = ['1h']").await;
    let (acme, _globex) = (
        Shop::new(&rouse, "acme").await,
        Shop::new(&rouse, "globex").await,
    );
    let create = format!("token create auditor --subscribe audit.* --args {ACME}");
    let auditor = run(&rouse, &create).await.success();
    run(&rouse, "token create ours --subscribe order.*")
        .await
        .success();
    let other = Receiver::start().await;
    let hidden = [
        subscribe(&rouse, TOKEN, "order.paid", &other).await,
        subscribe(&rouse, auditor.trim(), "audit.logged", &other).await,
    ];
    acme.receiver.answer_with(|_| 500);
    order(&rouse, "acme", "a1").await;
    publish(&rouse, "audit.logged", "x1", json!({ "shop": "acme" })).await;
    shown_with(&rouse, &acme.id, "health", json!("failing")).await;

    let all = admin_get(&rouse, "subscriptions").await;
    assert_eq!(
        each(&all.json()["subscriptions"], "client"),
        json!(["acme-1", "globex-1"])
    );
    let shown = admin_get(&rouse, &format!("subscriptions/{}", acme.id)).await;
    assert_eq!(
        each(&shown.json()["failedAttempts"], "error"),
        json!(["http_5xx"])
    );
    for id in hidden {
        assert_eq!(
            admin_get(&rouse, &format!("subscriptions/{id}"))
                .await
                .status,
            404
        );
        let replay = admin_post(&rouse, &format!("subscriptions/{id}/replay"), json!({})).await;
        assert_eq!(replay.status, 404);
    }
    assert_eq!(
        admin_get(&rouse, "events/x1").await.json(),
        json!({ "events": [] })
    );

    let tokens = admin_get(&rouse, "tokens?limit=2").await;
    for reply in [&all, &shown, &tokens] {
        let secrets = [acme.secret.as_str(), "whsec_", "/hook"];
        assert!(
            !secrets.iter().any(|it| reply.body.contains(it)),
            "{reply:?}"
        );
    }
    let rest = admin_get(&rouse, "tokens?limit=2&offset=2").await;
    let theirs = admin_get(&rouse, &format!("tokens?arguments={ACME}")).await;
    let pages = [tokens, rest, theirs]
        .map(|it| json!([each(&it.json()["tokens"], "name"), it.json()["more"]]));
    assert_eq!(
        json!(pages),
        json!([
            [["acme-1", "auditor"], true],
            [["globex-1"], false],
            [["acme-1", "auditor"], false]
        ])
    );

    for query in [
        "shop=acme",
        "arguments=acme",
        "arguments={}",
        "client=",
        "limit=many",
    ] {
        let reply = admin_get(&rouse, &format!("subscriptions?{query}")).await;
        assert_eq!(reply.status, 400, "{query}: {reply:?}");
    }
    for path in ["tokens", "subscriptions", "events/a1"] {
        let request = || http().get(rouse.url(&format!("/admin/{path}")));
        assert_eq!(Reply::of(request()).await.status, 401);
        assert_eq!(
            Reply::of(request().bearer_auth(&acme.secret)).await.status,
            403
        );
    }
}

#[tokio::test]
async fn an_ended_subscription_stays_listed_with_when_why_and_what_it_was_owed() {
    let mut rouse = start("[delivery]\nretry = ['1h']").await;
    let (acme, globex) = (
        Shop::new(&rouse, "acme").await,
        Shop::new(&rouse, "globex").await,
    );
    order(&rouse, "acme", "a1").await;
    acme.took(1).await;
    acme.receiver.answer_with(|_| 500);
    for (shop, id) in [("acme", "a2"), ("globex", "g1"), ("acme", "a3")] {
        order(&rouse, shop, id).await;
    }
    shown_with(&rouse, &acme.id, "unsettled", json!(2)).await;
    shown_with(&rouse, &globex.id, "health", json!("ok")).await;

    run(&rouse, "token revoke acme-1").await.success();
    let params = json!({ "name": "order.paid", "delivery": { "mode": "webhook", "url": globex.receiver.url() } });
    rouse
        .mcp(&globex.secret)
        .result("events/unsubscribe", params)
        .await;
    for shop in [&acme, &globex] {
        shown_with(&rouse, &shop.id, "health", json!("ended")).await;
    }
    rouse.restart().await;
    order(&rouse, "acme", "a4").await;

    let [listed] = printed(&rouse, "subscription list")
        .await
        .try_into()
        .unwrap();
    assert_eq!(
        json!([
            listed["id"],
            listed["endCause"],
            listed["owed"],
            listed["moreMayBeOwed"]
        ]),
        json!([acme.id, "its client's access was revoked", 2, false])
    );
    assert!(listed["endedAt"].is_string(), "{listed}");
    let shown = admin_get(&rouse, &format!("subscriptions/{}", acme.id))
        .await
        .json();
    assert_eq!(each(&shown["owedEvents"], "eventId"), json!(["a2", "a3"]));
    assert_has(
        &run(&rouse, "why a2").await.success(),
        "ended with this event undelivered",
    );

    assert_eq!(printed(&rouse, "subscription list --all").await.len(), 2);
    let theirs = run(&rouse, "subscription list --client globex-1")
        .await
        .success();
    assert_has(&theirs, "since its client unsubscribed");
    assert_has(&run(&rouse, "status").await.success(), "Nothing needs you");
    let replay = run(
        &rouse,
        &format!("subscription replay {} --since 1d", acme.id),
    )
    .await;
    assert_has(&replay.failure(1), "subscribe again");
}
