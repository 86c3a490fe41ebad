//! A mock of OpenAI's Chat Completions. It calls `refund` for each new wish, and then answers.

use std::{collections::BTreeSet, sync::Arc, time::Instant};

use axum::{Json, extract::State};
use serde_json::{Value, json};

use super::{
    Shared, Step,
    history::{ANSWER, Answer, History, Kind, NOTE, Outcome, Prompt, REFUND, numbers_after},
};

/// In a prompt that has Rouse's record of the case, what is new follows these words.
const END_OF_RECORD: &str = "That was the whole record";

pub(super) async fn complete(
    State(shared): State<Arc<Shared>>,
    Json(request): Json<Value>,
) -> Json<Value> {
    let messages = request["messages"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let choice = choose(&mut shared.history.lock(), messages);
    shared.reach(Step::Prompt).await;
    Json(json!({ "choices": [choice] }))
}

fn content(message: &Value) -> &str {
    message["content"].as_str().unwrap_or_default()
}

fn choose(history: &mut History, messages: &[Value]) -> Value {
    let all = messages
        .iter()
        .flat_map(|it| numbers_after(NOTE, content(it)));
    let all = BTreeSet::from_iter(all);
    let ticket = all.first().map(|note| history.notes[*note].ticket);

    let start = messages.iter().rposition(|it| it["role"] == "user");
    let turn = &messages[start.unwrap_or_default()..];
    let prompt = turn.first().map_or("", content);
    let prompt = prompt.rsplit(END_OF_RECORD).next().unwrap_or_default();
    let notes = BTreeSet::from_iter(numbers_after(NOTE, prompt));
    let is_wish = |note: &&usize| matches!(history.notes[**note].kind, Kind::Wish(_));
    let calls = Vec::from_iter(notes.iter().filter(is_wish).map(|note| {
        let refund = format!("{REFUND}{note}");
        let arguments = json!({ "id": refund }).to_string();
        let function = json!({ "name": "shop_refund", "arguments": arguments });
        json!({ "id": refund, "type": "function", "function": function })
    }));
    let is_calling = turn.len() == 1 && !calls.is_empty();
    history.prompts.push(Prompt {
        at: Instant::now(),
        notes: all,
        answer: (!is_calling).then_some(history.answers.len()),
    });
    if is_calling {
        let message = json!({ "role": "assistant", "content": null, "tool_calls": calls });
        return json!({ "message": message, "finish_reason": "tool_calls" });
    }

    // In a prompt, each verdict comes before the arguments of its call.
    let verdicts = numbers_after(REFUND, prompt).zip(prompt.split(REFUND).map(outcome));
    let results = turn.iter().filter_map(|message| {
        let note = numbers_after(REFUND, message["tool_call_id"].as_str()?).next()?;
        Some((note, outcome(content(message))))
    });
    let text = format!("{ANSWER}{}", history.answers.len());
    history.answers.push(Answer {
        ticket,
        notes,
        heard: verdicts.chain(results).collect(),
        delivered: None,
    });
    json!({ "message": { "content": text }, "finish_reason": "stop" })
}

fn outcome(text: &str) -> Outcome {
    let signs = [
        ("waits for the owner", Outcome::Waiting),
        ("denied your call", Outcome::Denied),
        ("but got no answer", Outcome::InDoubt),
        ("Rouse made it", Outcome::Made),
    ];
    let found = signs.into_iter().find(|(sign, _)| text.contains(sign));
    match found {
        Some((_, outcome)) => outcome,
        None if text == super::shop::RESULT => Outcome::Made,
        None => Outcome::Error,
    }
}
