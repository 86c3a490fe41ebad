//! Runs that give no answer, and `rouse run`.

use super::*;

/// An agent that fails until there is a file called `fixed`.
const BROKEN: &str = r#"
    echo "$ROUSE_RUN_ID" >> runs.txt
    [ -e fixed ] || { printf 'no \033[2Jluck' >&2; exit 3; }
    echo done"#;

#[tokio::test]
async fn a_failed_run_is_retried_a_bounded_number_of_times_and_then_by_the_owner() {
    let rouse = site(BROKEN, "retry = ['1ms', '1ms']").up().await;
    publish(&rouse, &["a"]).await;
    let failed = results(&rouse, 1).await.remove(0);
    let id = failed["runId"].as_str().unwrap();
    assert_eq!(failed["status"], "failed");
    assert_eq!(runs(&rouse), [id; 3]);
    let table = rouse
        .run(["run", "list", "--state", "failed"])
        .await
        .success();
    assert!(table.contains(id) && !table.contains('\u{1b}'), "{table}");
    let refusal = rouse.run(["run", "cancel", id]).await.failure(1);
    assert!(refusal.contains("over already"));

    rouse.write("fixed", "");
    rouse.run(["run", "retry", id]).await.success();
    assert_eq!(results(&rouse, 2).await[1]["output"], "done");
    assert_eq!(runs(&rouse), [id; 4]);
    let shown = rouse.run(["run", "show", id]).await.success();
    assert_eq!(shown.matches("Attempt").count(), 4);
    for part in [
        "succeeded",
        "Delivery   results",
        "\"acme\"",
        "Answer:\ndone",
    ] {
        assert!(shown.contains(part) && !shown.contains('\u{1b}'), "{shown}");
    }
    assert!(
        rouse
            .run(["run", "retry", id])
            .await
            .failure(1)
            .contains("succeeded")
    );
}

#[tokio::test]
async fn a_retry_outlasts_a_restart_and_the_owner_can_bring_it_forward_with_rouse_down() {
    let mut rouse = site(BROKEN, "retry = ['1h']").up().await;
    publish(&rouse, &["a"]).await;
    let id = run_in_state(&rouse, "waiting").await;
    rouse.write("fixed", "");
    rouse.restart().await;
    publish(&rouse, &["b"]).await;
    assert_results(&rouse, &["b"]).await;

    rouse.terminate().await.success();
    rouse.run(["run", "retry", &id]).await.success();
    rouse.restart().await;
    assert_results(&rouse, &["a", "b"]).await;
}

#[tokio::test]
async fn the_owner_is_told_once_of_runs_that_keep_failing() {
    let rouse = site(BROKEN, "retry = []").up().await;
    publish(&rouse, &["a", "b", "c", "d", "e"]).await;
    results(&rouse, 5).await;
    let told = notices(&rouse, "failing").await;
    assert_eq!(told.len(), 1);
    assert!(told[0].contains("3 in a row") && told[0].contains("rouse run show run_"));
}

#[tokio::test]
async fn cancelling_stops_the_agent_and_delivers_nothing() {
    let script = r#"grep -q '"slow"' "$ROUSE_EVENT_FILE" && sleep 600; echo done"#;
    let rouse = site(script, "max_concurrent = 1").up().await;
    publish(&rouse, &["slow", "next"]).await;
    let id = run_in_state(&rouse, "running").await;
    rouse.run(["run", "cancel", &id]).await.success();
    assert_results(&rouse, &["next"]).await;
    assert_eq!(run_in_state(&rouse, "cancelled").await, id);
}

#[tokio::test]
async fn an_unknown_run_is_named() {
    let site = site(ECHO, "");
    for action in ["show", "retry", "cancel"] {
        let error = site.run(["run", action, "nope"]).await.failure(1);
        assert!(error.contains(r#"there is no run "nope""#), "{error}");
    }
}

/// A trigger whose agent calls `add_note`, which writes, and then does `rest`.
pub(super) fn writing_site(peers: &Peers, rest: &str) -> Site {
    let (agent, server) = (peers.node("tool-agent.js"), peers.node("tool-server.js"));
    let server = format!("exec {server:?} --stdio");
    let keys = format!(
        "retry = ['1ms']\ntools = ['notes/add_note']\n\
         [servers.notes]\ncommand = ['sh', '-c', {server:?}]"
    );
    let site = site(&format!("{agent:?}\n{rest}"), &keys);
    let read = format!("sandbox.read = [{:?}]\nworkdir =", peers.path(""));
    edit(&site, "workdir =", &read);
    site
}

async fn ask_for_a_note(rouse: &Rouse) {
    let calls = json!([{"name": "notes_add_note", "arguments": {"text": "once"}}]);
    let event = json!({"name": "order.paid", "eventId": "a", "data": {"calls": calls}});
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

#[tokio::test]
async fn a_run_that_fails_after_a_call_that_writes_is_not_retried() {
    let Some(peers) = peers() else { return };
    let rouse = writing_site(&peers, "exit 1").up().await;
    ask_for_a_note(&rouse).await;
    let line = results(&rouse, 1).await.remove(0);
    assert!(line["error"].as_str().unwrap().contains("not retried"));
    assert_eq!(rouse.read("notes.txt"), "once\n");
}

#[tokio::test]
async fn a_run_that_rouse_was_killed_in_after_a_call_that_writes_waits_for_the_owner() {
    let Some(peers) = peers() else { return };
    let mut rouse = writing_site(&peers, "[ -e go ] || sleep 600").up().await;
    ask_for_a_note(&rouse).await;
    wait_until("the call", async || rouse.read("notes.txt") == "once\n").await;
    rouse.restart().await;
    let id = run_in_state(&rouse, "held").await;
    let told = notices(&rouse, "run_held").await;
    assert!(told[0].contains(&format!("rouse run retry {id}")));
    let shown = rouse.run(["run", "show", &id]).await.success();
    assert!(shown.contains(r#"notes/add_note (writes) {"text":"once"}"#));
    assert_eq!(rouse.read("notes.txt"), "once\n");

    rouse.write("go", "");
    rouse.run(["run", "retry", &id]).await.success();
    assert_eq!(results(&rouse, 1).await[0]["runId"], id);
    assert_eq!(rouse.read("notes.txt"), "once\nonce\n");
}
