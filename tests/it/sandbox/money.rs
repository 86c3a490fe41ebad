//! What runs cost, and the limits on that.

use super::*;
use crate::triggers::{listed, notices};

/// A CLI that prints this one line.
fn printing(preset: &str, lines: &[Value]) -> String {
    let lines = Vec::from_iter(lines.iter().map(Value::to_string)).join("\n");
    let command = json!(["sh", "-c", format!("echo '{lines}'")]);
    format!("preset = '{preset}'\ncommand = {command}")
}

fn codex(input_tokens: u64) -> String {
    let message = json!({ "item": { "type": "agent_message", "text": "done" } });
    let usage = json!({ "input_tokens": input_tokens, "output_tokens": 0 });
    printing(
        "codex",
        &[message, json!({ "type": "turn.completed", "usage": usage })],
    )
}

#[tokio::test]
async fn the_tokens_of_codex_and_gemini_count_against_the_daily_limit() {
    let usage = json!({ "input_tokens": 8_000_000, "output_tokens": 0, "total_tokens": 9_000_000 });
    let stats = json!({ "models": { "gemini-2.5-pro": usage } });
    let answer = json!({ "type": "message", "role": "assistant", "content": "done" });
    let gemini = printing(
        "gemini",
        &[
            answer,
            json!({ "type": "result", "status": "success", "stats": stats }),
        ],
    );
    let own_price = "model = 'mine'\nprices.mine = { input = 0.05, output = 1 }";
    for (agent, dollars) in [
        (codex(220_000_000), 3300.0),
        (format!("{}\nmodel = 'gpt-5'", codex(220_000_000)), 275.0),
        (format!("{}\n{own_price}", codex(220_000_000)), 11.0),
        (gemini, 20.0),
    ] {
        let rouse = site(&agent, "").up().await;
        assert_eq!(result(&rouse, 1, json!({})).await["output"], "done");
        publish(&rouse, json!({})).await;
        assert_has(
            &notices(&rouse, "max_daily_cost").await[0],
            "`max_daily_cost` of $10",
        );
        let [run] = listed(&rouse, "list").await.try_into().unwrap();
        assert_eq!(run["cost"], dollars);
    }
}

#[tokio::test]
async fn a_run_is_stopped_at_its_limit_and_not_tried_again() {
    let model = Server::start("127.0.0.1:0").await;
    let script = "while :; do curl -sd 1 -H \"x-api-key: $ANTHROPIC_API_KEY\" $ANTHROPIC_BASE_URL/v1/messages; done";
    let command = json!(["sh", "-c", script]);
    let agent = format!(
        "command = {command}\nrepeatable = true\n{}",
        model.as_model()
    );
    let rouse = site(&agent, "max_run_cost = 10").up().await;
    let line = result(&rouse, 1, json!({})).await;
    assert_has(
        &line["error"],
        "once it had cost $13.5; raise the trigger's `max_run_cost`",
    );
    assert_eq!(model.requests.lock().len(), 3);
    assert_eq!(listed(&rouse, "list").await[0]["cost"], 13.5);
}

#[tokio::test]
async fn a_stream_that_names_no_tokens_is_estimated() {
    let model = Server::start("127.0.0.1:0").await;
    let script = "printf %4000s | curl -so /dev/null --data-binary @- -H \"x-api-key: $ANTHROPIC_API_KEY\" \
                  $ANTHROPIC_BASE_URL/v1/chat/completions; echo done";
    let agent = format!(
        "command = {}\n{}",
        json!(["sh", "-c", script]),
        model.as_model()
    );
    let rouse = site(&agent, "").up().await;
    assert_eq!(result(&rouse, 1, json!({})).await["output"], "done");
    // A thousand tokens each way, at the dearest price.
    assert_eq!(listed(&rouse, "list").await[0]["cost"], 0.09);
}
