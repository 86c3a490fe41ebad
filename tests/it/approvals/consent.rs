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
    let approved = rouse.run(["approve", id, "--yes"]).await;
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
async fn with_no_terminal_only_the_flag_approves() {
    let rouse = Rouse::start(&config("", "")).await;
    let id = Agent::of(&rouse).await.ask(orders(json!({}))).await;
    for input in ["n\n", "y\n", ""] {
        let error = rouse
            .run_with_input(["approve", &id], input)
            .await
            .failure(2);
        assert_has(&error, &["order.paid", "--yes"]);
    }
    rouse
        .run(["approve", &id, "--yes", "--deny"])
        .await
        .failure(2);
    assert_eq!(listed(&rouse, &["trigger", "list"]).await.len(), 0);
    assert_eq!(
        listed(&rouse, &["approve", &id, "--yes"]).await[0]["state"],
        "approved"
    );
}

#[tokio::test]
async fn the_terms_show_the_time_that_binds_and_where_results_go() {
    let hook = format!(
        "[destinations.hook]\nkind = 'webhook'\nurl = 'http://127.0.0.1:9/private?key=1'\nsecret = 'whsec_{}'",
        "A".repeat(32)
    );
    let rouse = Rouse::start(&config("", &hook)).await;
    let agent = Agent::of(&rouse).await;
    for (asked, binds) in [("1m", "for up to 1m."), ("2h", "for up to 15m.")] {
        let terms = json!({ "timeout": asked, "deliver": ["hook", "results"] });
        agent.ask(orders(terms)).await;
        let shown = rouse.run(["approve"]).await.success();
        assert_has(
            &shown,
            &[
                binds,
                "(hook: webhook at 127.0.0.1:9; results: file results.jsonl)",
            ],
        );
        assert!(!shown.contains("private"), "{shown}");
    }
}

#[tokio::test]
async fn a_request_fails_when_a_variable_moves_its_results_elsewhere() {
    let site = Site::new(&config(
        "",
        "[destinations.team]\nkind = 'slack'\nurl = '${TEAM}'",
    ));
    site.write(".env", "TEAM=http://127.0.0.1:9/a");
    let rouse = site.up().await;
    let agent = Agent::of(&rouse).await;
    let unrelated = agent.ask(orders(json!({ "arguments": {} }))).await;
    agent.ask(orders(json!({ "deliver": "team" }))).await;

    rouse.write(".env", "TEAM=http://127.0.0.1:19/a");
    wait_until("a failure", async || {
        agent.call("list_triggers", json!({})).await["requests"][1]["status"] == "failed"
    })
    .await;
    // An invalid edit changes nothing.
    let typo = rouse.read("rouse.toml").replace("command =", "comand =");
    rouse.write("rouse.toml", typo);
    rouse.run(["approve", &unrelated, "--yes"]).await.success();
}

#[tokio::test]
async fn an_expired_request_creates_nothing() {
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
    for id in [to_file, to_log] {
        let error = rouse.run(["approve", &id, "--yes"]).await.failure(1);
        assert_has(&error, &["its approval failed"]);
    }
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
    let name = listed(&rouse, &["approve", &first, "--yes"]).await[0]["trigger"].clone();

    let second = agent.ask(terms("Second.")).await;
    publish(&rouse, &["1"]).await;
    assert_has(&results(&rouse, 1).await[0].to_string(), &["First."]);
    let shown = rouse.run(["approve", &second, "--yes"]).await.stderr;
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
