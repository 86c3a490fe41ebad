//! The `telegram` destination: a bot's `sendMessage`.

use std::{borrow::Cow, time::Duration};

use rouse_config::Secret;
use serde_json::{Value, json};
use url::Url;

use super::{
    Attempt, Failure, Fault,
    chat::{Chat, Message, no_chat},
    http::{Endpoint, Reply, seconds},
    mentions,
};
use crate::config::{ChatId, SecretUrl};

pub(crate) const API: &str = "https://api.telegram.org";
const PERSON_PACE: Duration = Duration::from_secs(1);
const GROUP_PACE: Duration = Duration::from_secs(3);

pub(super) struct Telegram {
    endpoint: Endpoint,
    chat: Option<ChatId>,
}

impl Telegram {
    pub(super) fn new(
        api: Option<SecretUrl>,
        token: &Secret,
        chat: Option<ChatId>,
        timeout: Duration,
    ) -> Self {
        let public = || Url::parse(API).expect("it is a whole address");
        let mut url = api.map_or_else(public, |api| api.expose().clone());
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{base}/bot{}/sendMessage", token.expose()));
        let endpoint = Endpoint::new(url, timeout);
        Self { endpoint, chat }
    }

    async fn send_message(&self, message: &Message, chat: &Value) -> Result<Reply, Failure> {
        // With no `parse_mode`, the text is not read as markup.
        let body = json!({
            "chat_id": chat,
            "text": message.text(),
            "link_preview_options": { "is_disabled": true },
        });
        (self.endpoint.post(body.to_string(), |request| request)).await
    }
}

impl Chat for Telegram {
    const LIMIT: usize = 4096;
    const FENCES: bool = false;

    fn tame(text: &str) -> Cow<'_, str> {
        mentions::defuse(text).into()
    }

    async fn post(&self, message: &Message, chat: Option<&ChatId>) -> Result<Attempt, Failure> {
        let chat = chat.or(self.chat.as_ref());
        let chat = chat.ok_or_else(|| no_chat("chat_id"))?.as_str();
        let chat = chat.parse::<i64>().map_or(chat.into(), Value::from);
        let mut reply = self.send_message(message, &chat).await?;
        // A group that grows into a supergroup gets a new id.
        let moved = reply.json["parameters"]["migrate_to_chat_id"].clone();
        if moved.is_i64() {
            tracing::warn!("the Telegram group {chat} is now {moved}; change its id to that");
            reply = self.send_message(message, &moved).await?;
        }
        Ok(judge(&reply, &chat))
    }
}

fn judge(reply: &Reply, chat: &Value) -> Attempt {
    let fault = match reply.status.as_u16() {
        // Whatever answered, it is not the Bot API.
        200..300 if reply.json["ok"] != true => Some(Fault::Unclear),
        // This one chat has blocked or removed the bot.
        403 => Some(Fault::Refused),
        _ => reply.usual_fault(),
    };
    let pace = match chat.as_i64() {
        Some(1..) => PERSON_PACE,
        _ => GROUP_PACE,
    };
    let asked = seconds(reply.json["parameters"]["retry_after"].as_f64());
    reply.judge(fault, pace, asked)
}

#[cfg(test)]
mod tests {
    use super::{
        super::http::tests::{gist, reply},
        *,
    };

    #[test]
    fn it_keeps_to_the_pace_of_the_chat_or_the_wait_that_telegram_asks_for() {
        let sent = reply(200, &[], json!({ "ok": true }));
        assert_eq!(gist(judge(&sent, &json!(7))), (None, 1000));
        assert_eq!(gist(judge(&sent, &json!(-7))), (None, 3000));
        let limited = reply(429, &[], json!({ "parameters": { "retry_after": 35 } }));
        let expected = (Some(Fault::Throttled), 35_000);
        assert_eq!(gist(judge(&limited, &json!(7))), expected);
    }

    #[test]
    fn only_ok_is_success() {
        let fault = |status| gist(judge(&reply(status, &[], Value::Null), &json!(7))).0;
        let expected = [Fault::Unclear, Fault::Broken, Fault::Refused];
        assert_eq!([200, 401, 403].map(fault), expected.map(Some));
    }
}
