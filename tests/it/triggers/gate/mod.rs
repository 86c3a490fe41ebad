//! The gate, which decides whether and when an event gets a run.

mod comments;
mod terms;

use std::collections::BTreeSet;

use super::*;

async fn send(rouse: &Rouse, id: &str, data: Value) {
    let event = json!({"name": "order.paid", "eventId": id, "data": data});
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

/// Waits until `count` events have left the inbox, and gives all fates, oldest first.
async fn settled(site: &Site, count: usize) -> Vec<Value> {
    let all = async || {
        let mut fates = listed(site, "events").await;
        fates.reverse();
        let settled = fates.iter().filter(|it| it["fate"] != "waiting").count();
        (settled >= count).then_some(fates)
    };
    wait_for("events to meet their fate", all).await
}

fn column<'a>(rows: &'a [Value], field: &str) -> Vec<&'a str> {
    Vec::from_iter(rows.iter().map(|row| row[field].as_str().unwrap()))
}

#[tokio::test]
async fn where_passes_only_matching_events_and_loses_none_on_an_evaluation_error() {
    let rouse = site(ECHO, "where = 'data.total > 99.5'").up().await;
    send(&rouse, "small", json!({"total": 99})).await;
    send(&rouse, "absent", json!({})).await;
    send(&rouse, "text", json!({"total": "250"})).await;
    send(&rouse, "large", json!({"total": 9007199254740993_u64})).await;
    let fates = settled(&rouse, 4).await;
    let expected = ["filtered", "undecided", "undecided", "run"];
    assert_eq!(column(&fates, "fate"), expected);
    assert_eq!(fates[0]["reason"], "`where` is false: data.total > 99.5");
    assert_eq!(
        fates[1]["reason"],
        "`where` failed on it: No such key: total"
    );
    assert_results(&rouse, &["large"]).await;
    assert_eq!(notices(&rouse, "undecided").await.len(), 1);

    let fixed = "where = 'has(data.total) && double(data.total) > 99.5'";
    rouse.configure(&config(fixed));
    assert_results(&rouse, &["large", "text"]).await;
    let expected = ["filtered", "filtered", "run", "run"];
    assert_eq!(column(&settled(&rouse, 4).await, "fate"), expected);
}

#[tokio::test]
async fn filtered_events_take_no_room_in_the_inbox() {
    let keys = "where = 'eventId == \"last\"'\n[limits]\ninbox_events = 2";
    let rouse = site(ECHO, keys).up().await;
    publish(&rouse, &["a", "b", "c", "d", "e", "last"]).await;
    assert_results(&rouse, &["last"]).await;
}

#[tokio::test]
async fn a_faulty_expression_is_refused_with_its_line() {
    let error = site(ECHO, "where = 'total > 1'")
        .run(["up"])
        .await
        .failure(2);
    assert!(error.contains("rouse.toml:"), "{error}");
    assert!(error.contains("orders.where: there is no variable `total`"));
}

#[tokio::test]
async fn a_burst_of_a_thousand_events_makes_a_handful_of_runs_and_each_is_accounted_for() {
    // Only full batches start, so nothing here depends on how fast the events come.
    let keys = "batch = { key = 'data.shop', max_events = 250, quiet = '1h', max_wait = '1h' }";
    let mut rouse = site(r#"cat "$ROUSE_EVENT_FILE""#, keys).up().await;
    let event = |n: usize| json!({"name": "order.paid", "eventId": format!("e{n}"), "data": {"shop": format!("s{}", n % 2)}});
    let burst = Vec::from_iter((0..1000).map(event));
    for (index, part) in burst.chunks(100).enumerate() {
        assert_eq!(rouse.publish(TOKEN, part.into()).await.status, 202);
        if index == 2 {
            let stored = async || listed(&rouse, "events").await.len() == 300;
            wait_until("open batches", stored).await;
            rouse.restart().await;
        }
    }

    let (lines, fates) = (results(&rouse, 4).await, settled(&rouse, 1000).await);
    assert_eq!((lines.len(), fates.len()), (4, 1000));
    assert_eq!(listed(&rouse, "list").await.len(), 4);
    let mut seen = BTreeSet::new();
    for line in &lines {
        let file: Value = serde_json::from_str(line["output"].as_str().unwrap()).unwrap();
        let events = file["events"].as_array().unwrap();
        assert!(events.iter().all(|event| event["data"] == file["data"]));
        let of_run = fates.iter().filter(|fate| fate["runId"] == line["runId"]);
        let ids = json!(column(events, "eventId"));
        assert_eq!(
            Value::from_iter(of_run.map(|it| it["eventId"].clone())),
            ids
        );
        assert_eq!((&line["eventIds"], &line["eventId"]), (&ids, &ids[249]));
        seen.extend(column(events, "eventId").into_iter().map(str::to_owned));
    }
    assert_eq!(seen.len(), 1000);
}

#[tokio::test]
async fn debouncing_runs_the_latest_event_of_each_key() {
    let keys = "batch = { key = 'eventId.substring(0, 1)', keep = 'latest', quiet = '1h' }";
    let rouse = site(ECHO, keys).up().await;
    publish(&rouse, &["a1", "b1", "a2", "a3"]).await;
    wait_until("events", async || listed(&rouse, "events").await.len() == 4).await;
    edit(&rouse, "quiet = '1h'", "quiet = '1ms'");

    assert_results(&rouse, &["a3", "b1"]).await;
    let fates = settled(&rouse, 4).await;
    let expected = ["superseded", "run", "superseded", "run"];
    assert_eq!(column(&fates, "fate"), expected);
    assert_eq!(fates[0]["runId"], fates[3]["runId"]);
}

#[tokio::test]
async fn events_over_a_limit_wait_and_the_owner_is_told_once() {
    let mut rouse = site(ECHO, "max_runs = '1/h'").up().await;
    publish(&rouse, &["a", "b"]).await;
    notices(&rouse, "max_runs").await;
    assert_results(&rouse, &["a"]).await;
    rouse.restart().await;
    publish(&rouse, &["c"]).await;
    wait_until("events", async || listed(&rouse, "events").await.len() == 3).await;
    let waiting = rouse.run(["run", "events", "c", "--json"]).await.success();
    assert!(waiting.contains("`max_runs` allows 1/h"), "{waiting}");

    edit(&rouse, "1/h", "3/h");
    assert_results(&rouse, &["a", "b", "c"]).await;
    assert_eq!(notices(&rouse, "max_runs").await.len(), 1);
}

#[tokio::test]
async fn max_concurrent_makes_a_triggers_runs_take_turns() {
    let script = "mkdir busy || exit 1; sleep 0.05; rmdir busy; echo alone";
    let rouse = site(script, "max_concurrent = 1\nretry = []").up().await;
    publish(&rouse, &["a", "b", "c", "d"]).await;
    assert_eq!(column(&results(&rouse, 4).await, "output"), ["alone"; 4]);
}

#[tokio::test]
async fn a_triggers_timeout_ends_its_run() {
    let rouse = site("sleep 120", "timeout = '50ms'\nretry = []").up().await;
    publish(&rouse, &["a"]).await;
    let lines = results(&rouse, 1).await;
    assert!(column(&lines, "error")[0].contains("stopped after 50ms"));
}

#[tokio::test]
async fn a_trigger_whose_results_keep_coming_back_changed_is_paused_until_the_owner_resumes_it() {
    const ANSWER: &str = "Thank you for your order, which is on its way.";
    let rouse = site(&format!("echo {ANSWER}"), "max_echoes = 2").up().await;
    send(&rouse, "0", json!({"comment": "Where is it?"})).await;
    for round in 1..=2 {
        let answer = results(&rouse, round).await.pop().unwrap()["output"].take();
        let signed = format!("{}\n-- sent by a bot", answer.as_str().unwrap());
        send(&rouse, &round.to_string(), json!({"comment": signed})).await;
    }
    assert_eq!(notices(&rouse, "loop").await.len(), 1);
    let shown = rouse.run(["trigger", "show", "orders"]).await.success();
    assert!(shown.contains("paused") && shown.contains("woke it 2 times"));
    assert_eq!(
        settled(&rouse, 2).await[2]["reason"],
        "its trigger is paused"
    );

    rouse.run(["trigger", "resume", "orders"]).await.success();
    assert_results(&rouse, &["0", "1", "2"]).await;
}

#[tokio::test]
async fn with_no_agent_an_event_goes_straight_to_the_destination() {
    let site = site(ECHO, "where = 'eventId != \"b\"'");
    edit(&site, r#"agent   = "script""#, "agent = 'none'");
    let rouse = site.up().await;
    publish(&rouse, &["b", "a"]).await;
    let line = results(&rouse, 1).await.remove(0);
    assert_eq!(
        (&line["trigger"], &line["eventId"]),
        (&json!("orders"), &json!("a"))
    );
    let output: Value = serde_json::from_str(line["output"].as_str().unwrap()).unwrap();
    assert_eq!(output, order("a")["data"]);
    assert_eq!(runs(&rouse).len(), 0);
}

#[tokio::test]
async fn what_a_run_wrote_with_a_tool_is_an_echo_even_before_the_run_has_ended() {
    const COMMENT: &str = "I looked into this, and the lock file is stale.";
    let Some(peers) = peers() else { return };
    let site = retries::writing_site(&peers, "sleep 600");
    edit(&site, "retry =", "max_echoes = 1\nretry =");
    let calls = json!([{"name": "notes_add_note", "arguments": {"text": COMMENT}}]);
    site.write("calls.json", json!({"data": {"calls": calls}}).to_string());
    let script = format!("ROUSE_EVENT_FILE=calls.json {}", site.read("agent.sh"));
    site.write("agent.sh", script);

    let rouse = site.up().await;
    send(&rouse, "question", json!({"comment": "Why?"})).await;
    wait_until("the call", async || {
        rouse.read("notes.txt").contains(COMMENT)
    })
    .await;
    send(&rouse, "own", json!({"comment": COMMENT})).await;
    assert_eq!(settled(&rouse, 2).await[1]["fate"], "filtered");
    send(
        &rouse,
        "echo",
        json!({"comment": format!("Bot: {COMMENT}")}),
    )
    .await;
    notice(&rouse, "loop").await;
    assert_eq!(listed(&rouse, "list").await.len(), 1);
    rouse.terminate().await.success();
}

/// A site with a fake Claude Code, which answers with the content of `reply.json`.
fn site_with_preset(rest: &str, reply: Value) -> Site {
    let site = site("echo >> runs.txt; cat reply.json", rest);
    edit(
        &site,
        "[agents.script]",
        "[agents.script]\npreset = 'claude'\nsandbox.write = ['.']",
    );
    site.write("reply.json", reply.to_string());
    site
}

#[tokio::test]
async fn events_wait_once_the_days_budget_is_spent_even_over_a_restart() {
    let reply = json!({"is_error": false, "result": "done", "total_cost_usd": 0.6});
    let keys = "max_daily_cost = 1\nmax_concurrent = 1";
    let mut rouse = site_with_preset(keys, reply).up().await;
    publish(&rouse, &["a", "b", "c"]).await;
    assert!(notice(&rouse, "max_daily_cost").await.contains("of $1"));
    assert_results(&rouse, &["a", "b"]).await;
    assert_eq!(listed(&rouse, "list").await[0]["cost"], json!(0.6));
    rouse.restart().await;
    rouse.process.wait_for_stderr("`max_daily_cost`").await;
    assert_eq!(runs(&rouse).len(), 2);

    edit(&rouse, "max_daily_cost = 1", "max_daily_cost = 1.25");
    assert_results(&rouse, &["a", "b", "c"]).await;
}

#[tokio::test]
async fn a_usage_limit_holds_the_inbox_spends_no_attempt_and_is_told_once_but_never_delivered() {
    let limit = json!({"is_error": true, "result": "Limit reached", "api_error_status": 429});
    let mut rouse = site_with_preset("retry = []\nmax_concurrent = 1", limit)
        .up()
        .await;
    publish(&rouse, &["a", "b"]).await;
    assert!(
        notice(&rouse, "unavailable")
            .await
            .contains("Limit reached")
    );
    rouse.restart().await;
    rouse.process.wait_for_stderr("run put back").await;
    assert_eq!(listed(&rouse, "list").await.len(), 1);

    let answer = json!({"is_error": false, "result": "done"});
    rouse.write("new.json", answer.to_string());
    std::fs::rename(rouse.path("new.json"), rouse.path("reply.json")).unwrap();
    assert_eq!(column(&results(&rouse, 2).await, "output"), ["done"; 2]);
    assert_eq!(notices(&rouse, "unavailable").await.len(), 1);
}
