//! Calls to the tools in `ask`.

use super::*;

/// Rouse with a model whose calls wait for a verdict for `wait`. `keys` are more of the trigger's.
pub(crate) async fn asking(keys: &str, wait: &str, limits: &str) -> Option<Rouse> {
    let (notes, model) = (notes_server(&peers()?), Model::start().await);
    let rest = format!(
        "ask = ['notes/add_note', 'notes/hang']\n{keys}\n{notes}\n[limits]\nask_wait = '{wait}'\n{limits}"
    );
    Some(site(&model.keys, &rest).up().await)
}

/// Has a run ask for a note and end, and gives its request.
async fn parked(rouse: &Rouse, note: &str) -> Value {
    publish(rouse, "a", json!({ "ticket": 1, "note": note })).await;
    assert_answers(&result(rouse, 0).await, &["waits for the owner's approval"]);
    request(rouse).await
}

#[tokio::test]
async fn a_quick_verdict_returns_into_the_running_call() {
    let Some(rouse) = asking(BY_TICKET, "10m", "").await else {
        return;
    };
    let note = format!("{} and the end", "long ".repeat(500));
    publish(&rouse, "a", json!({ "ticket": 1, "note": note })).await;
    let asked = request(&rouse).await;
    assert_eq!(asked["arguments"], json!({ "text": note }));
    let listed = rouse.run(["approve"]).await.success();
    for shown in [listed, notices(&rouse, "call").await.remove(0)] {
        assert_has(&shown, &["notes/add_note", &note, text(&asked["id"])]);
    }
    assert_eq!(
        shown_case(&rouse, text(&asked["caseId"])).await["state"],
        "asking"
    );
    assert_eq!(rouse.read("notes.txt"), "");

    approve(&rouse, &asked).await;
    assert_eq!(result(&rouse, 0).await["output"], "Saw: noted");
    assert_eq!(rouse.read("notes.txt"), format!("{note}\n"));
    let again = rouse.run(["approve", text(&asked["id"]), "--yes"]).await;
    assert_has(&again.failure(1), &["it was approved"]);

    publish(&rouse, "b", json!({ "ticket": 1, "note": "more" })).await;
    let id = request(&rouse).await["id"].take();
    let deny = ["approve", text(&id), "--deny", "--reason", "One is enough."];
    rouse.run(deny).await.success();
    assert_answers(&result(&rouse, 1).await, &["denied", "One is enough."]);
    let case = shown_case(&rouse, text(&asked["caseId"])).await;
    assert_eq!(
        json!([case["state"], case["runCount"]]),
        json!(["waiting", 2])
    );
    assert_eq!(rouse.read("notes.txt").lines().count(), 1);
}

#[tokio::test]
async fn a_verdict_while_rouse_is_down_wakes_a_trigger_that_has_no_case() {
    let Some(mut rouse) = asking("", "1ms", "").await else {
        return;
    };
    let asked = parked(&rouse, "milk").await;
    rouse.terminate().await.success();
    approve(&rouse, &asked).await;
    assert_eq!(rouse.read("notes.txt"), "");
    rouse.restart().await;
    let woken = result(&rouse, 1).await;
    assert_answers(&woken, &["Rouse made it", "noted"]);
    assert_eq!(woken["caseId"], asked["caseId"]);
    assert_eq!(rouse.read("notes.txt"), "milk\n");
    let case = shown_case(&rouse, text(&asked["caseId"])).await;
    assert_eq!(
        json!([case["state"], case["runs"][1]["fromRecord"]]),
        json!(["closed", false])
    );
}

#[tokio::test]
async fn a_late_denial_wakes_the_case_with_its_reason() {
    let Some(rouse) = asking(BY_TICKET, "1ms", "").await else {
        return;
    };
    let id = parked(&rouse, "milk").await["id"].take();
    let deny = ["approve", text(&id), "--deny", "--reason", "We have milk."];
    rouse.run(deny).await.success();
    assert_answers(&result(&rouse, 1).await, &["denied", "We have milk."]);
    assert_eq!(rouse.read("notes.txt"), "");
}

#[tokio::test]
async fn a_request_lapses_with_time_and_the_agent_is_told() {
    let Some(rouse) = asking(BY_TICKET, "1ms", "ask_timeout = '1s'").await else {
        return;
    };
    publish(&rouse, "a", json!({ "ticket": 1, "note": "milk" })).await;
    let told = async || {
        results(&rouse, 1)
            .await
            .into_iter()
            .any(|it| text(&it["output"]).contains("limits.ask_timeout"))
    };
    wait_until("the lapse", told).await;
    assert_eq!(json!(printed(&rouse, "approve").await), json!([]));
    assert_eq!(rouse.read("notes.txt"), "");
}

#[tokio::test]
async fn a_request_lapses_when_its_triggers_terms_change() {
    let Some(rouse) = asking(BY_TICKET, "1ms", "").await else {
        return;
    };
    let asked = parked(&rouse, "milk").await;
    edit(&rouse, "'notes/add_note', ", "");
    assert_answers(&result(&rouse, 1).await, &["lapsed"]);
    let late = rouse.run(["approve", text(&asked["id"]), "--yes"]).await;
    assert_has(&late.failure(1), &["lapsed"]);
    assert_eq!(rouse.read("notes.txt"), "");
}

#[tokio::test]
async fn closing_a_case_withdraws_its_request() {
    let Some(rouse) = asking(BY_TICKET, "1ms", "").await else {
        return;
    };
    let asked = parked(&rouse, "milk").await;
    rouse
        .run(["case", "close", text(&asked["caseId"])])
        .await
        .success();
    let late = rouse.run(["approve", text(&asked["id"]), "--yes"]).await;
    assert_has(&late.failure(1), &["withdrawn", "closed"]);
}

#[tokio::test]
async fn ask_wins_over_tools_and_arguments_too_long_to_read_are_refused() {
    let Some(rouse) = asking("tools = ['notes/*']", "1ms", "ask_size = '1KiB'").await else {
        return;
    };
    parked(&rouse, "milk").await;
    publish(&rouse, "b", json!({ "note": "x".repeat(2000) })).await;
    assert_answers(&result(&rouse, 1).await, &["limits.ask_size"]);
    assert_eq!(printed(&rouse, "approve").await.len(), 1);
    assert_eq!(rouse.read("notes.txt"), "");
}

#[tokio::test]
async fn a_program_that_repeats_its_call_asks_once_and_is_woken() {
    let Some(peers) = peers() else { return };
    let (node, script) = (
        peers.node("").get_program().to_owned(),
        peers.path("tool-agent.js"),
    );
    let notes = notes_server(&peers);
    let rest = format!("ask = ['notes/add_note']\n{notes}\n[limits]\nask_wait = '1ms'");
    let rouse = site(&format!("command = [{node:?}, {script:?}]"), &rest)
        .up()
        .await;
    let call = json!({ "name": "notes_add_note", "arguments": { "text": "milk" } });
    publish(
        &rouse,
        "a",
        json!({ "calls": [call, call], "negotiation": "auto" }),
    )
    .await;
    assert_answers(
        &result(&rouse, 0).await,
        &["waits for the owner's approval"],
    );
    let [asked] = &printed(&rouse, "approve").await[..] else {
        panic!("the call has not exactly one request");
    };
    approve(&rouse, asked).await;
    assert_eq!(result(&rouse, 1).await["event"], "rouse.call.verdict");
    assert_eq!(rouse.read("notes.txt"), "milk\n");
}
