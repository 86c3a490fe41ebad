//! The `ntfy` destination: a topic on ntfy.sh, or on the owner's own server.

mod bot;

use std::time::Duration;

use async_trait::async_trait;
use http::HeaderValue;
use parking_lot::Mutex;
use rouse_config::{Problem, Secret};
use rouse_notices::ChatId;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::Instant};
use url::Url;

use super::{
    SendError, SendErrorKind, SendRequest,
    bot::{Bot, Posted},
    chat::{self, ChatService, Post, no_chat},
    http::{Endpoint, Reply, SecretUrl},
    kind::{ChatRule, Kind},
    markdown,
    outcome::SendResult,
};

const PUBLIC_SERVER: &str = "https://ntfy.sh";

/// A server takes this many messages at once, and then one in each interval.
const BURST: u32 = 60;
const INTERVAL: Duration = Duration::from_secs(5);

const DAILY_QUOTA: u32 = 42908;
const QUOTA_WAIT: Duration = Duration::from_secs(60 * 60);
/// Presses go to the topic whose name has this after that of `topic`.
const REPLIES: &str = "-replies";
/// The lengths of a `topic` with buttons: too long to guess, and with room for [`REPLIES`].
const PRIVATE_TOPIC: std::ops::RangeInclusive<usize> = 20..=56;

/// Rouse publishes each result to an ntfy topic.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ntfy {
    /// The address of the ntfy server.
    #[schemars(extend("default" = PUBLIC_SERVER))]
    url: Option<SecretUrl>,
    /// An access token, if the server needs one.
    token: Option<Secret>,
    /// The topic to publish to. Without it, each trigger needs `deliver_chat_id`.
    #[schemars(with = "Option<rouse_config::schema::TextOrInteger>")]
    topic: Option<ChatId>,
    /// With `"subscribers"`, requests get buttons, which anyone who can read `topic` may press.
    owners: Option<Owners>,
    /// An access token for the buttons, if the server needs one. Every subscriber sees it, so it
    /// should only be able to write to the topic `TOPIC-replies`.
    reply_token: Option<Secret>,
    #[serde(skip)]
    client: OnceCell<reqwest::Client>,
    /// When the whole burst is available again.
    #[serde(skip)]
    refilled: Mutex<Option<Instant>>,
}

/// ntfy does not say who pressed a button, so there is only one choice.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Owners {
    Subscribers,
}

#[async_trait]
impl Kind for Ntfy {
    async fn send(&self, request: SendRequest<'_>) -> SendResult {
        chat::send(self, request).await
    }

    fn check(&self, name: &str) -> Result<(), Problem> {
        let length = self.topic.as_ref().map_or(0, |it| it.as_str().len());
        if self.owners.is_some() && !PRIVATE_TOPIC.contains(&length) {
            let message = "whoever can read this topic can approve, so give it a random name of 20 \
                           to 56 characters; `rouse chat add ntfy` makes one";
            return Err(Problem::new(["destinations", name, "topic"], message));
        }
        if self.reply_token.is_some() && self.reply_token == self.token {
            let message = "every subscriber sees this, so it must not be the same as `token`";
            return Err(Problem::new(["destinations", name, "reply_token"], message));
        }
        let token = self.token.as_ref().map_or("", Secret::expose);
        let message = "a token cannot hold a line break or a control character";
        let problem = |_| Problem::new(["destinations", name, "token"], message);
        HeaderValue::try_from(token).map(drop).map_err(problem)
    }

    fn url(&self) -> Option<Url> {
        Some(self.server_url())
    }

    fn chat_rule() -> Option<ChatRule> {
        Some(ChatRule {
            noun: "ntfy topic",
            key: "topic",
            required: true,
            fits: |id| chat::is_name(id.as_str()),
            form: "an ntfy topic is up to 64 letters, digits, `-` and `_`",
        })
    }

    fn default_chat(&self) -> Option<&ChatId> {
        self.topic.as_ref()
    }

    fn bot(&self) -> Option<&dyn Bot> {
        Some(self)
    }
}

impl Ntfy {
    fn server_url(&self) -> Url {
        let public = || Url::parse(PUBLIC_SERVER).expect("it is a whole address");
        self.url.as_ref().map_or_else(public, SecretUrl::expose)
    }

    async fn publish(&self, mut endpoint: Endpoint<'_>, body: &Value) -> Result<Reply, SendError> {
        for token in [&self.token, &self.reply_token].into_iter().flatten() {
            endpoint.hide(token.expose());
        }
        endpoint.hide(self.topic.as_ref().map_or("", ChatId::as_str));
        endpoint
            .post(body.to_string(), |it| self.authorize(it))
            .await
    }

    fn outcome(&self, reply: &Reply, now: Instant) -> SendResult {
        let kind = match reply.status.as_u16() {
            // Permissions are per topic, so other triggers' topics may still work.
            403 => Some(SendErrorKind::Refused),
            _ => reply.usual_error(),
        };
        let mut refilled = self.refilled.lock();
        let refilled = refilled.get_or_insert(now);
        *refilled = now.max(*refilled) + INTERVAL;
        let pace = (*refilled - now).saturating_sub(INTERVAL * (BURST - 1));
        let asked = (reply.json["code"] == DAILY_QUOTA).then_some(QUOTA_WAIT);
        reply.outcome(kind, pace, asked)
    }
}

impl ChatService for Ntfy {
    const LIMIT: usize = 4096;

    /// The size in bytes once escaped as JSON, since the whole request has a limit too.
    fn size(c: char) -> usize {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ..' ' => 6,
            _ => c.len_utf8(),
        }
    }

    async fn post(&self, post: Post<'_>) -> SendResult {
        let (message, code) = (post.message, post.envelope.code.as_deref());
        // A trigger's own topic may be one that anybody can read, so it gets no buttons.
        let topic = post.chat.filter(|_| code.is_none()).or(self.topic.as_ref());
        let topic = topic.ok_or_else(|| no_chat("topic"))?;
        let mut body = json!({ "topic": topic, "title": message.heading, "message": message.body });
        match code {
            Some(code) => body["actions"] = self.actions(code),
            // A notification shows no styles, and ntfy's own Markdown would load an answer's images.
            None => body["message"] = markdown::read(&message.body).text.into(),
        }
        if let Some(link) = &message.link {
            body["click"] = link.as_str().into();
        }
        let endpoint = Endpoint::new(self.server_url(), post.context);
        let reply = self.publish(endpoint, &body).await?;
        let mut sent = self.outcome(&reply, Instant::now())?;
        sent.posted = code.and(reply.json["id"].as_str()).map(|id| Posted {
            chat: String::new(),
            message: id.into(),
        });
        Ok(sent)
    }
}

#[cfg(test)]
mod tests;
