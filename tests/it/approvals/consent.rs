//! `rouse approve`.

use super::*;
use crate::triggers::{publish, results};

#[tokio::test]
async fn the_owner_sees_all_the_terms_and_a_yes_starts_from_that_moment_even_while_rouse_is_down() {
    let mut rouse = Rouse::start(&config("", "")).await;
    let agent = Agent::of(&rouse).await;
    let instructions = format!("{}!", "é".repeat(1999));
    let terms = orders(json!({
        "instructions": instructions,
        "deliver": ["results", "log"],
        "tools": ["local/recent_*"],
        "where": "data.shop != 'other'",
        "max_runs": "7/d",
    }));
    let pending = agent.call("subscribe_event", terms.clone()).await;
    let id = pending["id"].as_str().unwrap();
    let command = format!("rouse approve {id} --config /");
    assert!(pending["command"].as_str().unwrap().starts_with(&command));
    assert_eq!(listed(&rouse, &["approve"]).await[0]["id"], id);
    let announced = "The agent assistant asks for the trigger order-paid-";
    rouse.process.wait_for_stderr(announced).await;

    publish(&rouse, &["before"]).await;
    rouse.terminate().await.success();
    let shown = rouse.run(["approve"]).await.success();
    let parts = [
        "local",
        "order.paid",
        r#"{"shop":"acme"}"#,
        &instructions,
        "echo",
        "assistant",
    ];
    assert_has(&shown, &parts);
    assert_has(
        &shown,
        &[
            "log, results",
            "local/recent_*",
            "data.shop != 'other'",
            "7/d",
            id,
        ],
    );
    let approved = rouse.run(["approve", id]).await;
    assert_has(&approved.stderr, &[shown.trim(), "Approved"]);
    let after = rouse.run(["publish", "order.paid", r#"{"shop":"acme","n":"after"}"#]);
    after.await.success();

    rouse.restart().await;
    let output = results(&rouse, 1).await[0]["output"].to_string();
    assert_has(&output, &[&instructions, "after"]);
    let triggers = agent.call("list_triggers", json!({})).await;
    assert_eq!(triggers["triggers"][0]["accepted"], 1);
    assert_eq!(triggers["requests"][0]["status"], "approved");
    assert_eq!(
        agent.call("subscribe_event", terms).await["status"],
        "subscribed"
    );
}

#[tokio::test]
async fn a_denied_request_creates_nothing_and_cannot_be_approved_later() {
    let rouse = Rouse::start(&config("", "")).await;
    let agent = Agent::of(&rouse).await;
    let id = agent.ask(orders(json!({}))).await;
    assert_eq!(
        listed(&rouse, &["approve", &id, "--deny"]).await[0]["state"],
        "denied"
    );

    assert_has(
        &rouse.run(["approve", &id]).await.failure(1),
        &["was denied"],
    );
    assert_has(
        &rouse.run(["approve", "req_0"]).await.failure(1),
        &["no request"],
    );
    rouse.run(["approve", "--deny"]).await.failure(2);
    assert_nothing_exists(&rouse).await;
    assert_has(
        &agent.newest_request().await.to_string(),
        &["denied", "Do not ask again"],
    );
}

#[tokio::test]
async fn a_lapsed_request_creates_nothing() {
    let rouse = Rouse::start(&config("", "[limits]\napproval_timeout = '1ms'")).await;
    let agent = Agent::of(&rouse).await;
    let id = agent.ask(orders(json!({}))).await;
    wait_until("a lapse", async || {
        agent.newest_request().await["status"] == "lapsed"
    })
    .await;

    assert_has(&rouse.run(["approve", &id]).await.failure(1), &["lapsed"]);
    assert_nothing_exists(&rouse).await;
}

#[tokio::test]
async fn an_approval_fails_if_the_names_no_longer_mean_what_was_shown() {
    let rouse = Rouse::start(&config("", "")).await;
    let agent = Agent::of(&rouse).await;
    let to_file = agent.ask(orders(json!({ "deliver": "results" }))).await;
    let to_log = agent.ask(orders(json!({ "arguments": {} }))).await;

    let changed = config("", "").replace("destinations.results", "destinations.other");
    rouse.configure(&changed.replace(r#"["cat"]"#, r#"["sh"]"#));
    let error = rouse.run(["approve", &to_file]).await.failure(1);
    assert_has(&error, &[r#"no destination "results""#]);
    assert_has(
        &rouse.run(["approve", &to_log]).await.failure(1),
        &["has changed"],
    );
    assert_nothing_exists(&rouse).await;
    assert_eq!(agent.newest_request().await["status"], "failed");
}

#[tokio::test]
async fn a_change_waits_for_a_new_approval_and_only_the_owner_resumes() {
    let rouse = Rouse::start(&config("", "")).await;
    let agent = Agent::of(&rouse).await;
    let terms =
        |instructions| orders(json!({ "instructions": instructions, "deliver": "results" }));
    let first = agent.ask(terms("First.")).await;
    let name = listed(&rouse, &["approve", &first]).await[0]["trigger"].clone();

    let second = agent.ask(terms("Second.")).await;
    publish(&rouse, &["1"]).await;
    assert_has(&results(&rouse, 1).await[0].to_string(), &["First."]);
    let shown = rouse.run(["approve", &second]).await.stderr;
    assert_has(
        &shown,
        &["until now\n    | First.", "instructions\n    | Second."],
    );
    let triggers = listed(&rouse, &["trigger", "list"]).await;
    assert_eq!(
        (triggers.len(), &triggers[0]["terms"]["instructions"]),
        (1, &json!("Second."))
    );

    rouse
        .run(["trigger", "pause", name.as_str().unwrap()])
        .await
        .success();
    for instructions in ["Second.", "Third."] {
        let error = agent.refused("subscribe_event", terms(instructions)).await;
        assert_has(&error, &["paused", "rouse trigger resume order-paid-"]);
    }
    assert_eq!(
        listed(&rouse, &["trigger", "list"]).await[0]["state"],
        "paused"
    );
}
