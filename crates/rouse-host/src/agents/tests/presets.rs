//! Scripts stand in for the CLIs here, and print what the real ones were seen to.

use serde_json::{Value, json};

use super::*;

async fn printing(preset: &str, printed: &str, then: &str) -> Ended {
    let script = format!(r#"cat "$BASE/printed" {then}"#);
    let agent = Fixture::script(&script, &format!("preset = '{preset}'"));
    agent.write("printed", printed);
    agent.attempt(job("")).await
}

async fn claude(is_error: bool, result: &str, mut rest: Value) -> Ended {
    rest["is_error"] = is_error.into();
    rest["result"] = result.into();
    printing("claude", &rest.to_string(), "").await
}

async fn codex(end: Value) -> Result<String, String> {
    let said = |text| json!({ "type": "item.completed", "item": { "type": "agent_message", "text": text } });
    let noise = json!({ "type": "error", "message": "Reconnecting... ".repeat(1000) });
    let log = [said("Looking."), noise, said("Found it."), end].map(|event| format!("{event}\n"));
    told(printing("codex", &log.concat(), "").await)
}

#[tokio::test]
async fn claude_reports_its_answer_and_the_cost_of_any_run() {
    // An answer is an answer, whatever it is about.
    let cost = json!({ "total_cost_usd": 0.0123 });
    let ended = claude(false, "Not logged in, says the log.", cost.clone()).await;
    assert_eq!(ended.cost, Some(Cost(12_300)));
    assert_eq!(told(ended).unwrap(), "Not logged in, says the log.");

    let ended = claude(true, "Prompt is too long", cost).await;
    assert_eq!(ended.cost, Some(Cost(12_300)));
    assert_no_answer(told(ended), "failed, reported", "Prompt is too long");

    let ended = claude(false, &"x".repeat(4097), json!({})).await;
    assert_no_answer(told(ended), "failed, output", "");
}

#[tokio::test]
async fn claudes_troubles_hold_the_inbox() {
    for (result, fields, start) in [
        (
            "Please run /login",
            json!({ "api_error": "no_credential" }),
            "held, signed_out",
        ),
        (
            "Fix external API key",
            json!({ "api_error_status": 401 }),
            "held, signed_out",
        ),
        (
            "You've hit your 5-hour limit",
            json!({}),
            "held, usage_limit",
        ),
        (
            "Credit balance is too low",
            json!({ "api_error_status": 400 }),
            "held, usage_limit",
        ),
        (
            "API Error: Overloaded",
            json!({ "api_error_status": 529 }),
            "held, unreachable",
        ),
        (
            "API Error: Refused",
            json!({ "api_error": "connection_failed" }),
            "held, unreachable",
        ),
        // An event cannot stop its trigger by getting itself quoted.
        (
            "API Error: 400 bad text: Not logged in",
            json!({ "api_error_status": 400 }),
            "failed",
        ),
    ] {
        assert_no_answer(told(claude(true, result, fields).await), start, result);
    }
}

#[tokio::test]
async fn codex_answers_with_its_last_message_unless_its_turn_failed() {
    assert_eq!(
        codex(json!({ "type": "turn.completed" })).await.unwrap(),
        "Found it."
    );
    assert_no_answer(codex(json!({ "type": "turn.started" })).await, "failed", "");
    for (message, start) in [
        (
            "You’ve hit your usage limit. Try again later.",
            "held, usage_limit",
        ),
        (
            "exceeded retry limit, last status: 429 Too Many Requests",
            "held, usage_limit",
        ),
        (
            "unexpected status 401 Unauthorized: Missing bearer",
            "held, signed_out",
        ),
        (
            "Connection failed: error sending request",
            "held, unreachable",
        ),
        (
            r#"{"error":{"message":"unexpected status 401"}}"#,
            "failed, reported",
        ),
    ] {
        let end = json!({ "type": "turn.failed", "error": { "message": message } });
        assert_no_answer(codex(end).await, start, message);
    }
}

#[tokio::test]
async fn gemini_answers_on_stdout_and_reports_errors_on_stderr() {
    let answer = format!("{:#}", json!({ "response": "Found it.", "stats": {} }));
    assert_eq!(
        told(printing("gemini", &answer, "").await).unwrap(),
        "Found it."
    );
    for (code, message, start) in [
        (429, "slow down", "held, usage_limit"),
        (400, "API key not valid.", "held, signed_out"),
        (
            1,
            "exception TypeError: fetch failed sending request",
            "held, unreachable",
        ),
        (400, "bad", "failed, reported"),
    ] {
        let error = json!({ "error": { "message": message, "code": code } });
        let log = format!("A stack trace {{\n  status: 400\n}}\n{error:#}\n");
        let ended = printing("gemini", &log, ">&2; exit 1").await;
        assert_no_answer(told(ended), start, message);
    }
    let ended = printing("gemini", "Manual authorization is required", ">&2; exit 41").await;
    assert_no_answer(told(ended), "held, signed_out", "is required");
}

#[tokio::test]
async fn a_cli_that_cannot_run_as_asked_holds_the_inbox_but_a_crash_is_a_failure() {
    for (said, code, start) in [
        (
            "error: unknown option '--restricted'",
            1,
            "held, cannot_start",
        ),
        (
            "env: 'node': No such file or directory",
            127,
            "held, cannot_start",
        ),
        ("Segmentation fault", 139, "failed, exit"),
    ] {
        let ended = printing("claude", said, &format!(">&2; exit {code}")).await;
        assert_no_answer(told(ended), start, "");
    }
}

#[tokio::test]
async fn the_token_is_in_no_argument_and_the_owners_args_come_last() {
    for preset in ["claude", "codex", "gemini"] {
        let script = r#"echo "$* $ROUSE_MCP_TOKEN" > "$BASE/given""#;
        let keys = format!("preset = '{preset}'\nmodel = 'small'\nargs = ['--mine']");
        let agent = Fixture::script(script, &keys);
        agent.attempt(job_with_tools()).await;
        let given = fs::read_to_string(agent.path("given")).unwrap();
        let flags = given.strip_suffix(&format!("--model=small --mine {TOKEN}\n"));
        assert!(flags.is_some_and(|flags| !flags.contains(TOKEN)), "{given}");
    }
}

#[tokio::test]
async fn gemini_is_not_started_where_its_context_would_be_a_file_of_the_owners() {
    for (target, expected) in [("../AGENTS.md", true), ("$BASE/agent.sh", false)] {
        let keys = "preset = 'gemini'\nallow = ['read']\nprepare = ['sh', 'checkout.sh']";
        let agent = Fixture::script(r#"echo '{"response":"Done."}'"#, keys);
        let checkout = format!("touch AGENTS.md; mkdir src; ln -s {target} src/GEMINI.md");
        agent.write("checkout.sh", &checkout);
        match (agent.run("").await, expected) {
            (told, true) => assert_eq!(told.unwrap(), "Done."),
            (told, false) => assert_no_answer(told, "failed, prepare", "with a file"),
        }
    }
}
