//! Extracts the answer from a chat completion, allowing for the quirks of real endpoints. No I/O.

use serde_json::Value;

/// No endpoint's context is smaller, so a prompt of fewer tokens was not cut.
const SMALLEST_CONTEXT: u64 = 1024;

/// The calls that a reply asks for, each with an id. `number` tells this reply from the others.
///
/// Some servers give `stop` as the reason although there are calls. A reply that was cut short has
/// none, since their arguments may be incomplete.
pub(super) fn tool_calls(reply: &Value, number: usize) -> Vec<Value> {
    let choice = &reply["choices"][0];
    let reason = choice["finish_reason"].as_str();
    let is_whole = matches!(reason, None | Some("tool_calls" | "function_call" | "stop"));
    let calls = choice["message"]["tool_calls"].as_array();
    let mut calls = calls.filter(|_| is_whole).cloned().unwrap_or_default();
    calls.retain(Value::is_object);
    for (index, call) in calls.iter_mut().enumerate() {
        if call["id"].as_str().is_none_or(str::is_empty) {
            call["id"] = format!("call_{number}_{index}").into();
        }
    }
    calls
}

/// The error says why the reply has no answer.
pub(super) fn read(reply: &Value) -> Result<String, String> {
    let choice = &reply["choices"][0];
    let message = &choice["message"];
    match choice["finish_reason"].as_str() {
        Some("length" | "model_length") => Err("the model ran out of tokens")?,
        Some("content_filter") => Err("the endpoint's content filter stopped the model")?,
        Some("tool_calls") => Err("the model called a tool, and the trigger gives it none")?,
        Some(why @ ("abort" | "error" | "insufficient_system_resource")) => {
            Err(format!("the endpoint broke off the answer ({why})"))?
        }
        _ => {}
    }
    let parts = || message["content"].as_array().into_iter().flatten();
    let mut refusals = parts().chain([message]).map(|it| it["refusal"].as_str());
    if let Some(refusal) = refusals.find_map(|it| it.filter(|text| !text.is_empty())) {
        return Err(format!("the model refused: {refusal}"));
    }

    let texts = parts().filter(|part| part["type"] == "text");
    let text = match &message["content"] {
        Value::String(text) => text.clone(),
        _ => texts.filter_map(|part| part["text"].as_str()).collect(),
    };
    let answer = without_reasoning(&text);
    let has_reasoned = ["reasoning", "reasoning_content"].map(|key| message[key].as_str());
    let has_reasoned = has_reasoned.iter().flatten().any(|it| !it.is_empty());
    // Empty content without reasoning is valid: the model chose to say nothing.
    if answer.trim().is_empty() && (has_reasoned || message["content"] != answer) {
        return Err("the model's reply has no answer in it".into());
    }
    Ok(answer.into())
}

/// Some endpoints put the model's reasoning before the answer, in `<think>` tags.
fn without_reasoning(text: &str) -> &str {
    let is_opened = text.trim_start().starts_with("<think>");
    match text.split_once("</think>") {
        Some((_, answer)) if is_opened => answer.trim_start(),
        // Some templates put the opening tag in the prompt.
        Some((before, answer)) if before.ends_with('\n') && !before.contains("<think>") => {
            answer.trim_start()
        }
        None if is_opened => "",
        _ => text,
    }
}

/// Ollama drops the start of a prompt that is too long, where the instructions are, and answers 200.
pub(super) fn check_prompt_was_read(usage: &Value, prompt: &str) -> Result<(), String> {
    let count = |tokens: &Value| tokens.as_u64().unwrap_or_default();
    // Some servers count only the tokens that were not in their cache.
    let cached = count(&usage["prompt_tokens_details"]["cached_tokens"]);
    let read = count(&usage["prompt_tokens"]).saturating_add(cached);
    // A lower bound: every tokenizer needs at least one token for nearly every word.
    let words = prompt.split(|c: char| !c.is_alphanumeric());
    let tokens = words.map(|word| word.chars().count().div_ceil(12) as u64);
    let least = tokens.sum::<u64>() * 3 / 4;
    if least > SMALLEST_CONTEXT && (1..least).contains(&read) {
        return Err(format!(
            "the model read only {read} tokens of a prompt that has over {least}; raise its \
             context (for Ollama, with OLLAMA_CONTEXT_LENGTH)"
        ));
    }
    Ok(())
}
