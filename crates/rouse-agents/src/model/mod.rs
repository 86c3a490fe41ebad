//! An OpenAI-compatible endpoint, such as Ollama's.
//!
//! The model gets the trigger's tools as functions, and is asked again after each round of calls.
//! An endpoint remembers nothing, so the messages of a case go with each request.

mod completion;
mod tools;

use std::time::Duration;

use reqwest::{StatusCode, header::ACCEPT_ENCODING};
use rouse_config::Secret;
use rouse_net::{client_for, failure_cause};
use serde_json::{Value, json};
use url::Url;

use self::tools::Tools;
use crate::{
    attempt::Attempt,
    conversation::Conversation,
    cost::{Cost, Tokens},
    model_error,
    outcome::{NoAnswer, RunFailure, Unavailable, output_tail},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// In bytes. This is about 16,000 tokens, since a local model's context is often small.
pub(crate) const LONGEST_TOOL_RESULT: usize = 64_000;

/// The most bytes of messages that a case keeps. A longer conversation counts as gone.
const LONGEST_HISTORY: usize = 1 << 20;

/// The settings of an agent that is an OpenAI-compatible endpoint.
#[derive(Clone, PartialEq)]
pub(crate) struct ModelSettings {
    pub(crate) url: Url,
    pub(crate) model: String,
    pub(crate) api_key: Option<Secret>,
    pub(crate) max_turns: u32,
    pub(crate) max_tokens: Option<u32>,
    pub(crate) temperature: Option<f64>,
}

/// The requests of one attempt.
struct Chat<'a> {
    attempt: &'a Attempt<'a>,
    endpoint: &'a ModelSettings,
    messages: Vec<Value>,
    /// Whether the messages are an earlier run's and the prompt, and none has been answered yet.
    is_resuming: bool,
}

pub(crate) async fn run(
    attempt: &Attempt<'_>,
    endpoint: &ModelSettings,
) -> Result<String, NoAnswer> {
    let prompt = json!({ "role": "user", "content": attempt.job.prompt });
    let mut messages = (attempt.resumes().map(|it| it.messages.clone())).unwrap_or_default();
    // An earlier attempt at this run is replaced.
    if let Some(earlier) = messages.iter().rposition(|it| *it == prompt) {
        messages.truncate(earlier);
    }
    let mut chat = Chat {
        attempt,
        endpoint,
        is_resuming: !messages.is_empty(),
        messages,
    };
    if size_of_all(&chat.messages) > LONGEST_HISTORY {
        return Err(RunFailure::ConversationGone.into());
    }
    chat.messages.push(prompt);
    let ended = attempt.within(chat.converse()).await;
    let answer = ended.unwrap_or_else(|why| Err(attempt.explain(why, String::new())));

    // Some chat templates need the roles to alternate, so even a failed turn ends with an answer.
    let said = answer.as_deref().unwrap_or("(This turn was cut short.)");
    let mut messages = chat.messages;
    messages.push(json!({ "role": "assistant", "content": said }));
    attempt.keep(Conversation {
        messages,
        ..Conversation::default()
    });
    answer
}

fn size_of_all(messages: &[Value]) -> usize {
    messages.iter().map(|it| it.to_string().len()).sum()
}

impl Chat<'_> {
    async fn converse(&mut self) -> Result<String, NoAnswer> {
        let (attempt, limit) = (self.attempt, self.endpoint.max_turns);
        let tools = match &attempt.job.tools {
            Some(access) => Some(Tools::open(access).await?),
            None => None,
        };
        let tools = tools.filter(|tools| !tools.functions.is_empty());
        for turn in 1..=limit {
            let reply = self.ask(tools.as_ref()).await?;
            let calls = completion::tool_calls(&reply, self.messages.len());
            let Some(tools) = tools.as_ref().filter(|_| !calls.is_empty()) else {
                completion::check_prompt_was_read(&reply["usage"], &attempt.job.prompt)
                    .map_err(RunFailure::TooLong)?;
                let answer = completion::read(&reply);
                return answer.map_err(|why| RunFailure::Reported(output_tail(&why)).into());
            };
            // No call is made whose result the model would never see.
            if turn == limit || attempt.meter.exceeded.is_cancelled() {
                break;
            }
            // The whole message goes back, since some models need their reasoning with their calls.
            let mut round = vec![reply["choices"][0]["message"].clone()];
            round[0]["role"] = "assistant".into();
            round[0]["tool_calls"] = calls.clone().into();
            let mut size = size_of_all(&self.messages);
            for call in &calls {
                let result = tools.call(call).await;
                size += result.to_string().len();
                if size > attempt.longest_message() {
                    return Err(attempt.too_long());
                }
                round.push(result);
            }
            self.messages.extend(round);
        }
        let setting = attempt.setting("max_turns");
        Err(RunFailure::Turns { limit, setting }.into())
    }

    /// Sends the messages so far, and gives the chat completion.
    async fn ask(&mut self, tools: Option<&Tools>) -> Result<Value, NoAnswer> {
        let (attempt, endpoint) = (self.attempt, self.endpoint);
        let mut body =
            json!({ "model": endpoint.model, "messages": self.messages, "stream": false });
        if let Some(tools) = tools {
            body["tools"] = tools.functions.clone().into();
        }
        if let Some(most) = endpoint.max_tokens {
            // OpenAI's reasoning models refuse the older name, and other endpoints may ignore the newer.
            let host = endpoint.url.host_str().unwrap_or_default();
            let is_openai = host == "api.openai.com" || host.ends_with(".openai.azure.com");
            body[if is_openai {
                "max_completion_tokens"
            } else {
                "max_tokens"
            }] = most.into();
        }
        if let Some(temperature) = endpoint.temperature {
            body["temperature"] = temperature.into();
        }
        let (status, body) = request(attempt, endpoint, &body).await?;
        let reply = match serde_json::from_str(&body).unwrap_or_default() {
            // Google's endpoint puts an error in a list.
            Value::Array(mut replies) => replies.pop().unwrap_or_default(),
            reply => reply,
        };
        // Only a few endpoints, such as OpenRouter, report a cost. An unknown model may be local.
        let (usage, prices) = (&reply["usage"], &attempt.meter.prices);
        let listed = || prices.of_known(&endpoint.model, Tokens::read(usage));
        let cost = usage["cost"].as_f64().map(Cost::of).or_else(listed);
        if let Some(cost) = cost.filter(|_| usage.is_object()) {
            attempt.meter.count(cost);
        }
        let was_resuming = std::mem::take(&mut self.is_resuming);
        match error_in(attempt, status, &reply, &body) {
            None => Ok(reply),
            // The earlier messages may be too many for the model's context.
            Some(NoAnswer::Failed(_)) if was_resuming => Err(RunFailure::ConversationGone.into()),
            Some(error) => Err(error),
        }
    }
}

fn error_in(
    attempt: &Attempt<'_>,
    status: StatusCode,
    reply: &Value,
    body: &str,
) -> Option<NoAnswer> {
    let choice = &reply["choices"][0];
    // An error may also come inside a choice, next to a partial answer.
    let mut errors = [&reply["error"], &choice["error"]].into_iter();
    let error = errors.find(|error| !error.is_null());
    if status.is_success() && choice.is_object() && error.is_none() {
        return None;
    }

    let error = error.unwrap_or(reply);
    let message = error["message"].as_str().or(error.as_str()).unwrap_or(body);
    let said = output_tail(message);
    // An endpoint that has already sent its 200 puts the real status in the body.
    let status = match (status.is_success(), error["code"].as_u64()) {
        (false, _) => status.as_u16().into(),
        (true, Some(code)) => code,
        (true, None) => {
            let setting = attempt.setting("url");
            let said = format!("{setting} gave something other than a chat completion: {said}");
            return Some(NoAnswer::Refused(Unavailable::Unreachable(said)));
        }
    };
    let said = format!("HTTP {status}: {said}");
    if error["code"] == "context_length_exceeded" {
        return Some(RunFailure::TooLong(said).into());
    }
    Some(model_error::classify(Some(status), message, said))
}

async fn request(
    attempt: &Attempt<'_>,
    endpoint: &ModelSettings,
    body: &Value,
) -> Result<(StatusCode, String), NoAnswer> {
    let client = client_for(&endpoint.url).connect_timeout(CONNECT_TIMEOUT);
    let mut request = (client.build().map_err(unreachable)?)
        .post(completions(&endpoint.url))
        // Without this header, a server may choose any compression.
        .header(ACCEPT_ENCODING, "identity")
        .json(body);
    if let Some(key) = &endpoint.api_key {
        request = request.bearer_auth(key.expose());
    }
    let mut response = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > attempt.longest_message() {
            return Err(attempt.too_long());
        }
    }
    let within_limit =
        rouse_protocol::json_limit::check(&body, attempt.longest_message() as u64, "");
    within_limit.map_err(|_| attempt.too_long())?;
    Ok((response.status(), String::from_utf8_lossy(&body).into()))
}

/// Accepts a base URL or the full URL, since providers document either.
fn completions(base: &Url) -> Url {
    const ROUTE: &str = "/chat/completions";
    let path = base.path().trim_end_matches('/').trim_end_matches(ROUTE);
    let mut url = base.clone();
    url.set_path(&format!("{path}{ROUTE}"));
    url
}

/// Uses the innermost cause, which says what happened and leaves out the URL.
fn unreachable(error: reqwest::Error) -> NoAnswer {
    let was_not_sent = error.is_builder() || error.is_connect();
    let cause = Unavailable::Unreachable(failure_cause(error));
    match was_not_sent {
        true => cause.into(),
        // The endpoint received the prompt, which may have caused the failure.
        false => NoAnswer::Refused(cause),
    }
}

#[cfg(test)]
mod tests;
