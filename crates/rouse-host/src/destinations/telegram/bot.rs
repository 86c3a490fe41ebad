//! Reading a bot's updates by long polling.

use std::time::Duration;

use async_trait::async_trait;
use rouse_ids::short_hash;
use serde_json::{Value, json};

use super::{Telegram, outcome, verbatim};
use crate::destinations::{
    SendError, SendErrorKind,
    bot::{Action, Bot, FORWARDED, Incoming, Intake, Posted},
    chat,
    http::Endpoint,
};

const POLL_SECONDS: u64 = 50;
/// How long `rouse doctor` polls. Another reader would cut that poll short.
const PROBE_SECONDS: u64 = 2;
const WEBHOOK: &str = "the bot has a webhook, and Telegram lets nobody poll such a bot; give Rouse \
                       a bot of its own, or remove the webhook with `deleteWebhook`";
const SECOND_READER: &str = "another program reads this bot's updates, and takes messages away \
                             from Rouse; stop it, or give Rouse a bot of its own";

impl Telegram {
    async fn call(&self, method: &str, body: Value) -> Result<Value, SendError> {
        let endpoint = Endpoint::of_bot(self.method(method), &self.client);
        let mut reply = endpoint.post(body.to_string(), |request| request).await?;
        if reply.status == 409 {
            let description = reply.json["description"].as_str().unwrap_or_default();
            return Err(
                SendErrorKind::Broken.because(match description.contains("webhook") {
                    true => WEBHOOK,
                    false => SECOND_READER,
                }),
            );
        }
        outcome(&reply, &Value::Null)?;
        Ok(reply.json["result"].take())
    }
}

#[async_trait]
impl Bot for Telegram {
    /// A token starts with the bot's id, which stays when the token is replaced.
    fn identity(&self) -> String {
        let id = self.token.expose().split(':').next().unwrap_or_default();
        short_hash(format!("telegram {id}"))
    }

    fn owners(&self) -> Vec<String> {
        self.owners.iter().map(ToString::to_string).collect()
    }

    fn keeps(&self) -> Option<Duration> {
        Some(Duration::from_hours(24))
    }

    fn fits(&self, terms: &str) -> bool {
        chat::fits_request::<Self>(terms)
    }

    async fn read(&self, intake: &dyn Intake) -> Result<(), SendError> {
        let me = self.call("getMe", json!({})).await?;
        let mut offset = None;
        loop {
            let kinds = ["message", "callback_query"];
            let mut poll = json!({ "timeout": POLL_SECONDS, "allowed_updates": kinds });
            // An offset deletes the updates before it. It is sent only once, since the ids start
            // again at random after a quiet week.
            if let Some(offset) = offset {
                poll["offset"] = json!(offset);
            }
            let updates = self.call("getUpdates", poll).await?;
            let updates = updates.as_array().map_or(&[][..], Vec::as_slice);
            let read = |update: &Value| {
                press(&update["callback_query"]).or_else(|| message(&update["message"], &me))
            };
            intake
                .store(updates.iter().filter_map(read).collect())
                .await;
            intake.caught_up().await;
            offset = updates
                .last()
                .and_then(|it| it["update_id"].as_i64()?.checked_add(1));

            for id in updates
                .iter()
                .filter_map(|it| it["callback_query"].get("id"))
            {
                // This only stops the button's spinner, and is refused if it comes late.
                let answer = json!({ "callback_query_id": id });
                let _ = self.call("answerCallbackQuery", answer).await;
            }
        }
    }

    async fn close(&self, posted: &Posted, heading: &str, terms: &str) -> Result<(), SendError> {
        let (text, entities) = verbatim(heading, terms);
        let edit = json!({
            "chat_id": posted.chat.parse::<i64>().ok(),
            "message_id": posted.message.parse::<i64>().ok(),
            "text": text,
            "entities": entities,
            "link_preview_options": { "is_disabled": true },
            "reply_markup": { "inline_keyboard": [] },
        });
        self.call("editMessageText", edit).await.map(drop)
    }

    async fn account(&self) -> Result<String, String> {
        let me = self.call("getMe", json!({})).await;
        let me = me.map_err(|error| format!("{}; check `token`", error.cause))?;
        Ok(format!("@{}", me["username"].as_str().unwrap_or_default()))
    }

    async fn diagnose(&self, is_running: bool) -> Result<(), String> {
        let webhook = self.call("getWebhookInfo", json!({})).await;
        if webhook.map_err(|error| error.cause)?["url"] != "" {
            return Err(WEBHOOK.into());
        }
        // A poll from here would be the second reader. With no offset, it deletes nothing.
        if !is_running {
            let probe = json!({ "timeout": PROBE_SECONDS, "limit": 1 });
            self.call("getUpdates", probe)
                .await
                .map_err(|it| it.cause)?;
        }
        Ok(())
    }
}

fn name(user: &Value) -> String {
    let name = user["username"].as_str().or(user["first_name"].as_str());
    name.unwrap_or_default().into()
}

fn press(query: &Value) -> Option<Incoming> {
    let (user, message) = (&query["from"], &query["message"]);
    Some(Incoming {
        key: format!("press {}", query["id"].as_str()?),
        sender: user["id"].as_i64()?.to_string(),
        sender_name: name(user),
        chat: message["chat"]["id"].as_i64()?.to_string(),
        message: message["message_id"].as_i64()?.to_string(),
        action: Action::Press(query["data"].as_str()?.into()),
    })
}

fn message(message: &Value, me: &Value) -> Option<Incoming> {
    let (chat, id) = (
        message["chat"]["id"].as_i64()?,
        message["message_id"].as_i64()?,
    );
    let written = message["text"].as_str().or(message["caption"].as_str());
    let is_direct = message["chat"]["type"] == "private";
    // In a group, joins and pins are messages too.
    let written = written.or(is_direct.then_some(""))?;
    let (mut text, is_mentioned) = without_mention(written, me["username"].as_str()?);
    let word = text.split_whitespace().next().unwrap_or_default();
    let is_command = word.starts_with('/') && !word.contains('@');
    if message.get("forward_origin").is_some() {
        text.insert_str(0, FORWARDED);
    }
    // In a forum, a message that replies to nothing has the start of its topic here.
    let parent = message.get("reply_to_message");
    let parent = parent.filter(|it| it.get("forum_topic_created").is_none());
    let is_reply_to_me = parent.is_some_and(|it| it["from"]["id"] == me["id"]);
    // `from` is only a stand-in when somebody writes in the name of a chat.
    let sender = (message["from"]["id"].as_i64()).filter(|_| message.get("sender_chat").is_none());
    Some(Incoming {
        key: format!("{chat} {id}"),
        sender: sender.map(|id| id.to_string()).unwrap_or_default(),
        sender_name: name(&message["from"]),
        chat: chat.to_string(),
        message: id.to_string(),
        action: Action::Message {
            text,
            parent: parent.and_then(|it| Some(it["message_id"].as_i64()?.to_string())),
            is_addressed: is_direct || is_mentioned || is_command || is_reply_to_me,
            topic: (message["message_thread_id"].as_i64())
                .filter(|_| message["is_topic_message"] == true),
        },
    })
}

/// The text without its first `@username`, and whether it had one.
fn without_mention(text: &str, username: &str) -> (String, bool) {
    let mention = format!("@{}", username.to_ascii_lowercase());
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let lower = text.to_ascii_lowercase();
    let mut places = lower
        .match_indices(&mention)
        .map(|(at, _)| (at, at + mention.len()));
    match places.find(|(_, end)| !text[*end..].starts_with(in_name)) {
        Some((at, end)) => (
            format!("{}{}", &text[..at], &text[end..]).trim().into(),
            true,
        ),
        None => (text.trim().into(), false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(fields: Value) -> (String, String, bool) {
        let mut sent = json!({ "message_id": 1, "chat": { "id": -5 }, "from": { "id": 7 } });
        sent.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let incoming = message(&sent, &json!({ "id": 42, "username": "Our_Bot" })).unwrap();
        let Action::Message {
            text, is_addressed, ..
        } = incoming.action
        else {
            panic!("{incoming:?}");
        };
        (incoming.sender, text, is_addressed)
    }

    #[test]
    fn only_this_bots_name_addresses_it() {
        for (written, text, is_addressed) in [
            ("@our_bot why?", "why?", true),
            ("/pause@Our_Bot a", "/pause a", true),
            ("/pause@our_bot2 a", "/pause@our_bot2 a", false),
            ("lunch?", "lunch?", false),
        ] {
            assert_eq!(
                read(json!({ "text": written })),
                ("7".into(), text.into(), is_addressed)
            );
        }
        let topic = json!({ "message_id": 3, "from": { "id": 42 }, "forum_topic_created": {} });
        assert!(!read(json!({ "text": "lunch?", "reply_to_message": topic })).2);
    }

    #[test]
    fn a_stand_in_has_no_id_and_a_forwarded_text_is_no_command() {
        assert_eq!(
            read(json!({ "text": "a", "sender_chat": { "id": -5 } })).0,
            ""
        );
        let (_, text, _) = read(json!({ "text": "/pause a", "forward_origin": {} }));
        assert_eq!(text, "Forwarded from someone else: /pause a");
    }
}
