//! Webhook subscribers through edits, restores, expiry and a low limit on open files.

use std::process::Command;

use serde_json::{Value, json};

use super::{subscribe, wait_for_output};
use crate::{
    harness::*,
    publish::order,
    triggers::{edit, publish},
};

const REFUNDS: &str = r#"
[events."order.refunded"]
source  = "app"
filters = ["shop", "till"]
payload = { total = "$.total" }
"#;

fn ids(deliveries: &[Delivery]) -> Vec<Value> {
    Vec::from_iter(deliveries.iter().map(|it| it.json()["eventId"].clone()))
}

#[tokio::test]
async fn renaming_a_filter_ends_only_its_users_and_doctor_says_so_first() {
    let mut rouse = Rouse::start(&format!("{PUBLISHER}{REFUNDS}")).await;
    let (by_shop, by_till) = (Receiver::start().await, Receiver::start().await);
    for (receiver, arguments) in [
        (&by_shop, json!({ "shop": "acme" })),
        (&by_till, json!({ "till": 2 })),
    ] {
        subscribe(
            &rouse,
            receiver,
            "order.refunded",
            json!({ "arguments": arguments }),
        )
        .await;
    }
    for (from, to, count, cause) in [
        (
            r#""till"]"#,
            r#""desk"]"#,
            "1 webhook subscription:",
            r#"no argument "till""#,
        ),
        (
            "total =",
            "sum =",
            "2 webhook subscriptions:",
            "the field `total` is gone",
        ),
        (
            "tokens.test",
            "tokens.renamed",
            "2 webhook subscriptions:",
            "its token is gone",
        ),
    ] {
        rouse.write("draft.toml", rouse.read("rouse.toml").replace(from, to));
        let report = rouse.run(["doctor", "--config", "draft.toml"]).await.stdout;
        assert!(
            report.contains(&format!("ends {count}")) && report.contains(cause),
            "{report}"
        );
    }

    rouse.kill().await;
    edit(&rouse, r#""till"]"#, r#""desk"]"#);
    rouse.restart().await;
    let refund = json!({ "name": "order.refunded", "eventId": "r1", "data": { "shop": "acme" } });
    rouse.publish(TOKEN, refund).await;
    assert_eq!(ids(&by_shop.wait_for(1).await), ["r1"]);
    assert!(rouse.logs().contains(r#"no argument "till""#));
}

#[tokio::test]
async fn a_restore_that_undoes_events_is_a_gap() {
    let mut rouse = Rouse::start(PUBLISHER).await;
    let (spec, draft) = (Receiver::start().await, Receiver::start().await);
    subscribe(&rouse, &spec, "order.paid", json!({})).await;
    let refresh = async |rouse: &Rouse| {
        let params = json!({ "name": "order.paid", "delivery": draft.delivery() });
        let request = rouse.mcp(TOKEN).request("events/subscribe", params);
        let reply = Reply::of(request.header("user-agent", "openai-mcp/1.0.0")).await;
        reply.json()["result"]["truncated"].clone()
    };
    refresh(&rouse).await;
    rouse.run(["backup", "copy.db"]).await.success();
    rouse.terminate().await;
    rouse.run(["publish", "order.paid", "{}"]).await.success();

    rouse.run(["restore", "copy.db"]).await.success();
    rouse.restart().await;
    assert_eq!(spec.wait_for(1).await[0].json()["type"], "gap");
    wait_until("a refresh to tell it", async || {
        refresh(&rouse).await == true
    })
    .await;
}

#[tokio::test]
async fn status_and_the_trail_show_an_expiry_that_left_an_event_undelivered() {
    let rouse = Rouse::start(PUBLISHER).await;
    let receiver = Receiver::start().await;
    receiver.answer_with(|_| 500);
    let id = subscribe(&rouse, &receiver, "order.paid", json!({})).await;
    publish(&rouse, &["held"]).await;
    receiver.wait_for(1).await;
    subscribe(&rouse, &receiver, "order.paid", json!({ "ttlMs": 1000 })).await;

    let status = wait_for_output(&rouse, "status", "ended with 1 event undelivered").await;
    assert!(
        status.contains("did not refresh") && status.contains(&id),
        "{status}"
    );
    wait_for_output(&rouse, "why held", "ended with this event undelivered").await;
    wait_for_output(
        &rouse,
        &format!("subscription show {id}"),
        "did not refresh",
    )
    .await;
    rouse.run(["subscription", "remove", &id]).await.success();
    wait_for_output(&rouse, "status", "Nothing needs you").await;
}

#[tokio::test]
async fn a_callback_that_answers_410_is_failing_and_one_event_can_be_replayed_alone() {
    let rouse = Rouse::start(PUBLISHER).await;
    let receiver = Receiver::start().await;
    receiver.answer_with(|_| 410);
    let id = subscribe(&rouse, &receiver, "order.paid", json!({})).await;
    publish(&rouse, &["a", "b", "c"]).await;
    let listed = wait_for_output(&rouse, "subscription list --json", r#""givenUp":3"#).await;
    assert!(listed.contains(r#""health":"failing""#), "{listed}");
    wait_for_output(&rouse, "status", "answers 410").await;

    receiver.answer_with(|_| 200);
    let replay = async |event| {
        rouse
            .run(["subscription", "replay", &id, "--event", event])
            .await
    };
    assert!(
        replay("z")
            .await
            .failure(1)
            .contains("no event with that id")
    );
    replay("b").await.success();
    let listed = wait_for_output(&rouse, "subscription list --json", r#""health":"ok""#).await;
    assert!(listed.contains(r#""givenUp":2"#), "{listed}");
    assert_eq!(ids(&receiver.deliveries()[3..]), ["b"]);
}

#[tokio::test]
async fn deliveries_leave_file_descriptors_for_publishers() {
    let site = Site::new(PUBLISHER);
    let (up, mut limited) = (site.command(["up"]), Command::new("sh"));
    limited
        .args(["-c", r#"ulimit -n 256 && exec "$0" up"#])
        .arg(up.get_program())
        .current_dir(site.path(""))
        .env_clear()
        .envs(
            up.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
    let process = Process::spawn(limited);
    let url = url_once_up(&process).await;
    let mut receivers = Vec::new();
    for _ in 0..8 {
        let receiver = Receiver::start().await;
        let params = json!({ "name": "order.paid", "delivery": receiver.delivery() });
        let mcp = Mcp::new(format!("{url}/mcp"), TOKEN);
        mcp.result("events/subscribe", params).await;
        receivers.push(receiver);
    }
    // The second round starts with every subscription at its full concurrency.
    for round in 1..=2 {
        let orders = Vec::from_iter((0..60).map(|n| order(&format!("{round}-{n}"), "acme")));
        let request = http().post(format!("{url}/publish")).bearer_auth(TOKEN);
        assert_eq!(Reply::of(request.json(&orders)).await.status, 202);
        for receiver in &receivers {
            assert_eq!(receiver.wait_for(round * 60).await.len(), round * 60);
        }
    }
    let metrics = http().get(format!("http://{}/metrics", site.console.address()));
    let metrics = Reply::of(metrics).await.body;
    assert!(
        !metrics.contains("rouse_webhook_attempts_failed_total{"),
        "{metrics}"
    );
    assert!(
        !process.stderr().contains("open files"),
        "{}",
        process.stderr()
    );
}
