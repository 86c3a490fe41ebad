use serde_json::{Value, json};

use crate::{cost::Cost, outcome::AgentResult, presets::tests::*, tests::*};

async fn claude(is_error: bool, result: &str, mut rest: Value) -> AgentResult {
    rest["type"] = "result".into();
    rest["is_error"] = is_error.into();
    rest["result"] = result.into();
    printing("claude", &rest.to_string(), "").await
}

#[tokio::test]
async fn claude_reports_its_answer_and_the_cost_of_any_run() {
    // An answer is an answer, whatever it is about.
    let cost = json!({ "total_cost_usd": 0.0123 });
    let ended = claude(false, "Not logged in, says the log.", cost.clone()).await;
    assert_eq!(ended.cost, Some(Cost(12_300)));
    assert_eq!(outcome(ended).unwrap(), "Not logged in, says the log.");

    let ended = claude(true, "Prompt is too long", cost).await;
    assert_eq!(ended.cost, Some(Cost(12_300)));
    assert_no_answer(outcome(ended), "failed, too_long", "Prompt is too long");

    let ended = claude(false, &"x".repeat(4097), json!({})).await;
    assert_no_answer(outcome(ended), "failed, output", "");
}

#[tokio::test]
async fn claudes_outages_hold_the_inbox() {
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
        (
            "Your ANTHROPIC_API_KEY belongs to a disabled organization",
            json!({ "api_error": "org_disabled_credential", "api_error_status": 400 }),
            "held, signed_out",
        ),
        (
            "API Error: 400 We've updated our Consumer Terms and Privacy Policy.",
            json!({ "api_error_status": 400 }),
            "held, signed_out",
        ),
        // An event cannot stop its trigger by getting itself quoted.
        (
            "API Error: 400 bad text: Not logged in",
            json!({ "api_error_status": 400 }),
            "failed",
        ),
    ] {
        assert_no_answer(outcome(claude(true, result, fields).await), start, result);
    }
}

#[tokio::test]
async fn claudes_answer_is_joined_from_its_pieces_and_taken_though_it_does_not_exit() {
    let says = |kind, text| {
        let message = json!({ "content": [{ "type": "text", "text": text }] });
        json!({ "type": kind, "message": message, "isSynthetic": kind == "user" })
    };
    let printed = log(&[
        says("assistant", "Looking."),
        json!({ "type": "user", "message": { "content": [{ "type": "tool_result" }] } }),
        says("assistant", "The start, "),
        says("user", "Output token limit hit. Resume directly"),
        says("assistant", "and the end."),
        json!({ "type": "result", "is_error": false, "result": "and the end." }),
    ]);
    let ended = printing("claude", &printed, "; sleep 600").await;
    assert_eq!(outcome(ended).unwrap(), "The start, and the end.");
}
