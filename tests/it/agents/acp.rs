//! The Agent Client Protocol, against an agent on the official SDK.

use super::*;
use crate::triggers::results;

/// Has the agent do `act`, and gives the line that this leads to: a result or a notice.
async fn run(peers: &Peers, flags: &str, keys: &str, rest: &str, act: &str) -> (Rouse, Value) {
    let (node, script) = (
        peers.path("node_modules/node/bin/node"),
        peers.path("acp-agent.js"),
    );
    let agent = format!("acp = [{node:?}, {script:?}, {flags}]\n{keys}");
    let rouse = site(&agent, rest).up().await;
    publish(&rouse, json!({ "act": act })).await;
    let line = wait_for("a line", async || rouse.json_lines("results.jsonl").pop()).await;
    (rouse, line)
}

fn answer(line: &Value) -> Value {
    let output = line["output"].as_str().unwrap_or_else(|| panic!("{line}"));
    serde_json::from_str(output).expect(output)
}

#[tokio::test]
async fn the_answer_is_the_last_message_and_allow_answers_each_request_for_permission() {
    let Some(peers) = peers() else { return };
    let keys = "allow = ['read']\nmodel = 'small'\nworkdir = '.'";
    let (rouse, line) = run(&peers, "'--models'", keys, "", "answer").await;
    let (yes, no) = ("allow_once", "reject_once");
    assert_eq!(
        answer(&line),
        json!({
            "cwd": rouse.path("").components().as_path(),
            "model": "brain=small",
            "permissions": { "read": yes, "edit": no, "shell": no, "rouse": yes, "stranger": no },
        })
    );
    assert_eq!(the_run(&rouse).await["cost"], 0.25);
}

#[tokio::test]
async fn the_triggers_tools_come_over_http_or_else_on_stdio() {
    let Some(peers) = peers() else { return };
    for (flags, stdio) in [("'--http'", false), ("", true)] {
        let (_rouse, line) = run(&peers, flags, "", TOOLS, "call").await;
        let call = &answer(&line)["call"];
        assert_eq!(call["stdio"], stdio);
        assert_eq!(call["tools"], json!(["local_recent_events"]));
        assert_says(&call["result"]["content"][0], "text", "order.paid");
    }
}

#[tokio::test]
async fn a_turn_that_ends_abnormally_fails_the_run_whatever_the_agent_said() {
    let Some(peers) = peers() else { return };
    for (act, error) in [
        ("crash", "out of memory"),
        ("refuse", "the model refused"),
        ("ramble", "raise `limits.run_output`"),
    ] {
        let (_rouse, line) = run(&peers, "", "", "", act).await;
        assert_says(&line, "error", error);
        assert_eq!(line["output"], Value::Null);
    }
}

#[tokio::test]
async fn an_agent_that_could_serve_no_event_holds_the_inbox() {
    let Some(peers) = peers() else { return };
    for (flags, keys, notice) in [
        ("'--signed-out'", "", "is not signed in"),
        ("", "", "usage limit. It said: You've hit your limit"),
        ("", "model = 'small'", "no choice of model"),
        ("'--no-such-flag'", "", "opened no ACP session"),
    ] {
        let (_rouse, line) = run(&peers, flags, keys, "", "hit the limit").await;
        assert_says(&line, "notice", notice);
    }
}

#[tokio::test]
async fn an_outage_repeats_a_turn_only_if_no_call_in_it_may_have_acted() {
    let Some(peers) = peers() else { return };
    for (keys, act, reason) in [
        ("", "act and hit the limit", "run_held"),
        ("", "ask and hit the limit", "unavailable"),
        ("allow = ['shell']", "ask and hit the limit", "run_held"),
    ] {
        let (_rouse, line) = run(&peers, "", keys, "", act).await;
        assert_eq!(line["reason"], reason, "{line}");
    }
}

#[tokio::test]
async fn a_case_resumes_or_loads_its_session_and_pays_for_each_turn_once() {
    let Some(peers) = peers() else { return };
    for (flags, opened, costs) in [
        ("'--resumes'", json!("resumed"), [0.25, 0.5]),
        ("'--loads'", json!("loaded"), [0.25, 0.5]),
        ("", Value::Null, [0.25, 0.25]),
    ] {
        let (rouse, first) = run(&peers, flags, "", "case = 'data.act'", "answer").await;
        publish(&rouse, json!({ "act": "answer" })).await;
        let second = answer(&results(&rouse, 2).await[1]);
        assert_eq!(
            (&second["opened"], &second["cwd"]),
            (&opened, &answer(&first)["cwd"])
        );
        let show = ["case", "show", first["caseId"].as_str().unwrap(), "--json"];
        let case: Value = serde_json::from_str(&rouse.run(show).await.success()).unwrap();
        assert_eq!(
            json!([case["runs"][0]["cost"], case["runs"][1]["cost"]]),
            json!(costs)
        );
        assert_eq!(case["runs"][1]["fromRecord"], opened.is_null());

        let rehearsal = rouse.run(["trigger", "rehearse", "orders"]).await.success();
        let likely = format!("2 runs in 1 case, for about ${:.2}", costs[0] + costs[1]);
        assert!(rehearsal.contains(&likely), "{rehearsal}");
    }
}
