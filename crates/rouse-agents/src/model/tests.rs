use axum::{Json, Router, routing::post};
use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};

use crate::{cost::Cost, outcome::AgentResult, tests::*};

const KEY: &str = "sk-0123456789";

fn agent_at(url: &str) -> Fixture {
    rouse_connect::remember_configuration(&json!({ "api_key": KEY }), []);
    Fixture::new(&format!(
        "url = '{url}'\nmodel = 'small'\napi_key = '{KEY}'"
    ))
}

/// Gives the endpoint's base URL.
async fn serve(endpoint: axum::routing::MethodRouter) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let router = Router::new().route("/v1/chat/completions", endpoint);
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

async fn replying(status: u16, body: impl ToString) -> AgentResult {
    let reply = (StatusCode::from_u16(status).unwrap(), body.to_string());
    let url = serve(post(async move || reply)).await;
    agent_at(&url).attempt(job("")).await
}

fn completion(content: &str, finish_reason: &str) -> Value {
    json!({ "choices": [{ "message": { "content": content }, "finish_reason": finish_reason }] })
}

#[tokio::test]
async fn the_prompt_is_one_message_with_the_model_and_the_key() {
    let echo = async |headers: HeaderMap, Json(body): Json<Value>| {
        let got = json!([headers[AUTHORIZATION].to_str().unwrap(), body]);
        Json(completion(&got.to_string(), "stop"))
    };
    let url = serve(post(echo)).await;
    for end in ["", "/", "/chat/completions"] {
        let answer = agent_at(&format!("{url}{end}")).run("Hello").await.unwrap();
        let messages = json!([{ "role": "user", "content": "Hello" }]);
        let body = json!({ "model": "small", "messages": messages, "stream": false });
        let got: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(got, json!([format!("Bearer {KEY}"), body]));
    }
}

#[tokio::test]
async fn a_truncated_answer_fails_the_run_but_reports_its_cost() {
    let mut reply = completion("The cause is", "length");
    reply["usage"] = json!({ "cost": 0.25 });
    let ended = replying(200, reply).await;
    assert_eq!(ended.cost, Some(Cost(250_000)));
    assert_no_answer(outcome(ended), "failed, reported", "ran out of tokens");
}

#[tokio::test]
async fn a_refusal_holds_the_inbox_unless_it_is_about_the_prompt() {
    let error = |code| json!({ "error": { "message": format!("no, {KEY}"), "code": code } });
    for (status, code, start) in [
        (401, json!("invalid_api_key"), "held, signed_out"),
        (429, json!("insufficient_quota"), "held, usage_limit"),
        (200, json!(429), "held, usage_limit"),
        (404, json!(null), "held, unreachable"),
        (503, json!(null), "held, unreachable"),
        (403, json!(403), "refused"),
        (500, json!(null), "refused"),
        (400, json!("context_length_exceeded"), "failed, too_long"),
    ] {
        assert_no_answer(
            outcome(replying(status, error(code)).await),
            start,
            "no, [redacted]",
        );
    }
    let page = outcome(replying(200, "<html>").await);
    assert_no_answer(
        page,
        "refused, unreachable",
        "other than a chat completion: <html>",
    );
}

#[tokio::test]
async fn an_endpoint_that_is_down_holds_the_inbox_and_its_url_stays_private() {
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!(
        "http://{}/v1?key=hunter2",
        not_listening.local_addr().unwrap()
    );
    let answer = agent_at(&url).run("").await.unwrap_err();
    assert!(
        answer.starts_with("held, unreachable") && !answer.contains("hunter2"),
        "{answer}"
    );
}

#[tokio::test]
async fn a_reply_is_bounded_in_size_and_time() {
    for length in [4097, 9 << 20] {
        let ended = replying(200, completion(&"x".repeat(length), "stop")).await;
        assert_no_answer(outcome(ended), "failed, output", "");
    }
    let never = async || {
        tokio::time::pause();
        std::future::pending::<()>().await
    };
    let agent = agent_at(&serve(post(never)).await);
    assert_no_answer(agent.run("").await, "failed, timeout", "`agents.a.timeout`");
}

#[tokio::test]
async fn the_answer_is_the_text_of_a_reply_without_its_reasoning() {
    let text = |text| json!({ "type": "text", "text": text });
    let thinking = json!({ "type": "thinking", "thinking": [text("Hmm.")] });
    let reference = json!({ "type": "reference", "reference_ids": [1] });
    let mention = "It prints <think> and\n</think> tags.";
    for (content, expected) in [
        (
            json!([thinking, text("Ship "), reference, text("it.")]),
            "Ship it.",
        ),
        (json!("<think>\nHmm.\n</think>\n\nShip it."), "Ship it."),
        (json!("Hmm.\n</think>\n\nShip it."), "Ship it."),
        (json!(mention), mention),
        (json!(""), ""),
    ] {
        let reply = json!({ "choices": [{ "message": { "content": content, "refusal": null } }] });
        assert_eq!(outcome(replying(200, reply).await).unwrap(), expected);
    }
}

#[tokio::test]
async fn a_reply_with_status_200_may_still_have_no_answer() {
    let part = json!({ "content": "The cause is" });
    let error = json!({ "code": 502, "message": "Provider disconnected" });
    for (choice, start, end) in [
        (
            json!({ "message": part, "finish_reason": "error" }),
            "failed",
            "(error)",
        ),
        (
            json!({ "message": part, "error": error }),
            "refused",
            "disconnected",
        ),
        (
            json!({ "message": { "content": null, "refusal": "No." } }),
            "failed",
            "refused: No.",
        ),
        (
            json!({ "message": { "content": "<think>Hmm" } }),
            "failed",
            "no answer in it",
        ),
        (
            json!({ "message": { "content": "", "reasoning_content": "Hmm." } }),
            "failed",
            "no answer in it",
        ),
    ] {
        let ended = replying(200, json!({ "choices": [choice] })).await;
        assert_no_answer(outcome(ended), start, end);
    }
}

#[tokio::test]
async fn an_error_is_classified_by_its_message_before_its_status() {
    let error = |message| json!({ "error": { "message": message } });
    let too_large = error("Request too large for gpt-4o on tokens per min (TPM)");
    assert_no_answer(outcome(replying(429, too_large).await), "failed", "(TPM)");
    let in_a_list = json!([error("API key not valid.")]);
    assert_no_answer(
        outcome(replying(400, in_a_list).await),
        "held, signed_out",
        "valid.",
    );
}

#[tokio::test]
async fn a_prompt_that_the_model_read_only_part_of_fails_the_run() {
    for (prompt_tokens, is_cut) in [(4096, true), (10_000, false), (0, false)] {
        let mut reply = completion("Fine.", "stop");
        reply["usage"] = json!({ "prompt_tokens": prompt_tokens });
        let agent = agent_at(&serve(post(async move || Json(reply))).await);
        match (agent.run(&"a word ".repeat(5000)).await, is_cut) {
            (answer, true) => assert_no_answer(answer, "failed", "OLLAMA_CONTEXT_LENGTH)"),
            (answer, false) => assert_eq!(answer.unwrap(), "Fine."),
        }
    }
}
