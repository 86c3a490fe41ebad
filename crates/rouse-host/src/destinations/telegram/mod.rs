//! The `telegram` destination: a bot's `sendMessage`.

mod bot;

use std::{
    borrow::Cow,
    num::{NonZeroU32, NonZeroU64},
    time::Duration,
};

use async_trait::async_trait;
use rouse_config::{Problem, Secret};
use rouse_notices::ChatId;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::{
    SendError, SendErrorKind, SendRequest,
    bot::{Bot, Posted, buttons},
    chat::{self, ChatMessage, ChatService, Post, no_chat},
    http::{Endpoint, Reply, SecretUrl, seconds},
    kind::{ChatRule, Kind},
    markdown::{self, Style},
    mentions,
    outcome::SendResult,
};

const API: &str = "https://api.telegram.org";
const PERSON_PACE: Duration = Duration::from_secs(1);
const GROUP_PACE: Duration = Duration::from_secs(3);

/// Telegram refuses the id of the General topic. A message with no topic id goes there.
const GENERAL_TOPIC: u32 = 1;

/// Your bot sends each result to a Telegram chat.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Telegram {
    /// The address of the Bot API.
    #[schemars(extend("default" = API))]
    url: Option<SecretUrl>,
    /// The bot's token.
    token: Secret,
    /// The chat's number, or `"@channel"`. Without it, each trigger needs `deliver_chat_id`.
    #[schemars(with = "Option<rouse_config::schema::TextOrInteger>")]
    chat_id: Option<ChatId>,
    /// The topic of that chat to post in.
    thread_id: Option<NonZeroU32>,
    /// The user ids of those who may reply and approve. With any, the chat is two-way.
    #[serde(default)]
    owners: Vec<NonZeroU64>,
    #[serde(skip)]
    client: OnceCell<reqwest::Client>,
}

#[async_trait]
impl Kind for Telegram {
    async fn send(&self, request: SendRequest<'_>) -> SendResult {
        chat::send(self, request).await
    }

    fn check(&self, name: &str) -> Result<(), Problem> {
        let in_token = |c: char| c.is_ascii_alphanumeric() || matches!(c, ':' | '-' | '_');
        if !self.token.expose().chars().all(in_token) {
            let message = "a bot's token has only letters, digits, `:`, `-` and `_`";
            return Err(Problem::new(["destinations", name, "token"], message));
        }
        Ok(())
    }

    fn url(&self) -> Option<Url> {
        Some(self.api())
    }

    fn chat_rule() -> Option<ChatRule> {
        Some(ChatRule {
            noun: "Telegram chat",
            key: "chat_id",
            required: true,
            fits: is_chat,
            form: r#"a Telegram chat is like "-1001234567890" or "@channel""#,
        })
    }

    fn default_chat(&self) -> Option<&ChatId> {
        self.chat_id.as_ref()
    }

    fn bot(&self) -> Option<&dyn Bot> {
        Some(self)
    }
}

impl Telegram {
    fn api(&self) -> Url {
        let public = || Url::parse(API).expect("it is a whole address");
        self.url.as_ref().map_or_else(public, SecretUrl::expose)
    }

    fn method(&self, name: &str) -> Url {
        let mut url = self.api();
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{base}/bot{}/{name}", self.token.expose()));
        url
    }

    async fn send_message(&self, body: &Value, post: &Post<'_>) -> Result<Reply, SendError> {
        let endpoint = Endpoint::new(self.method("sendMessage"), post.context);
        endpoint.post(body.to_string(), |request| request).await
    }
}

fn is_chat(id: &ChatId) -> bool {
    let id = id.as_str();
    id.parse::<i64>().is_ok() || id.strip_prefix('@').is_some_and(chat::is_name)
}

/// The text and its `entities`. Unlike markup under a `parse_mode`, these cannot fail to parse.
fn styled(message: &ChatMessage) -> (String, Vec<Value>) {
    let body = markdown::read(&message.body);
    let is_code = |at: usize| {
        let mut spans = body.spans.iter();
        spans.any(|(style, span)| matches!(style, Style::Code | Style::Block) && span.contains(&at))
    };
    // Undo the defusing inside code, which pings nobody and must be safe to copy.
    let kept = body.text.char_indices();
    let kept =
        Vec::from_iter(kept.filter(|&(at, c)| c != mentions::ZERO_WIDTH_SPACE || !is_code(at)));
    let heading = format!("{}\n", message.first_line());
    let units = |end: usize| {
        let before = kept.iter().take_while(|(at, _)| *at < end);
        heading.encode_utf16().count() + before.map(|(_, c)| c.len_utf16()).sum::<usize>()
    };
    let entities = body.spans.iter().map(|(style, span)| {
        let kind = match style {
            Style::Bold => "bold",
            Style::Struck => "strikethrough",
            Style::Code => "code",
            Style::Block => "pre",
        };
        let offset = units(span.start);
        json!({ "type": kind, "offset": offset, "length": units(span.end) - offset })
    });
    let text = heading.chars().chain(kept.iter().map(|&(_, c)| c));
    (text.collect(), entities.collect())
}

/// The text and `entities` that show `terms` exactly. As code, they hold no link and no mention.
fn verbatim(heading: &str, terms: &str) -> (String, Vec<Value>) {
    let heading = mentions::defuse(heading) + "\n";
    let [offset, length] = [heading.as_str(), terms].map(|it| it.encode_utf16().count());
    let code = json!({ "type": "pre", "offset": offset, "length": length });
    (heading + terms, vec![code])
}

impl ChatService for Telegram {
    const LIMIT: usize = 4096;

    fn defuse_mentions(text: &str) -> Cow<'_, str> {
        mentions::defuse(text).into()
    }

    async fn post(&self, post: Post<'_>) -> SendResult {
        let (message, place) = (post.message, post.envelope.place.as_ref());
        // A topic's id means nothing in another chat, and a reply stays in the topic of its parent.
        let default = self.default_chat();
        let is_other = post.chat.zip(default).is_some_and(|(a, b)| a != b);
        let topic = self.thread_id.filter(|_| !is_other && place.is_none());
        let chat = post.chat.or(default);
        let chat = chat.ok_or_else(|| no_chat("chat_id"))?.as_str();
        let chat = place.map_or(chat, |place| &place.chat);
        let chat = chat.parse::<i64>().map_or(chat.into(), Value::from);
        let (text, entities) = match post.envelope.code {
            Some(_) => verbatim(&message.heading, &message.body),
            None => styled(message),
        };
        let mut body = json!({
            "chat_id": chat,
            "text": text,
            "entities": entities,
            "link_preview_options": { "is_disabled": true },
        });
        if let Some(topic) = topic.filter(|id| id.get() != GENERAL_TOPIC) {
            body["message_thread_id"] = topic.get().into();
        }
        if let Some(id) = place.and_then(|place| place.message.parse::<i64>().ok()) {
            body["reply_parameters"] =
                json!({ "message_id": id, "allow_sending_without_reply": true });
        }
        if let Some(code) = &post.envelope.code {
            let button =
                |(text, data): (&str, String)| json!({ "text": text, "callback_data": data });
            body["reply_markup"] = json!({ "inline_keyboard": [buttons(code).map(button)] });
        }
        let mut reply = self.send_message(&body, &post).await?;
        // A group that grows into a supergroup gets a new id.
        let moved = reply.json["parameters"]["migrate_to_chat_id"].clone();
        if moved.is_i64() {
            tracing::warn!("the Telegram group {chat} is now {moved}; change its id to that");
            body["chat_id"] = moved;
            reply = self.send_message(&body, &post).await?;
        }
        let (mut sent, result) = (outcome(&reply, &chat)?, &reply.json["result"]);
        let ids = result["chat"]["id"]
            .as_i64()
            .zip(result["message_id"].as_i64());
        sent.posted = ids.map(|(chat, message)| Posted {
            chat: chat.to_string(),
            message: message.to_string(),
        });
        Ok(sent)
    }
}

fn outcome(reply: &Reply, chat: &Value) -> SendResult {
    let kind = match reply.status.as_u16() {
        // A success without `ok` does not come from the Bot API.
        200..300 if reply.json["ok"] != true => Some(SendErrorKind::Unclear),
        // This one chat has blocked or removed the bot.
        403 => Some(SendErrorKind::Refused),
        _ => reply.usual_error(),
    };
    let pace = match chat.as_i64() {
        Some(1..) => PERSON_PACE,
        _ => GROUP_PACE,
    };
    let asked = seconds(reply.json["parameters"]["retry_after"].as_f64());
    reply.outcome(kind, pace, asked)
}

#[cfg(test)]
mod tests;
