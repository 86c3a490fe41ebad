use std::fmt;

use rouse_config::Secret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

/// An HTTP address that may itself be the credential, so that it has no `Debug` or `Display`.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Secret")]
pub struct SecretUrl(Url);

impl SecretUrl {
    pub(crate) fn expose(&self) -> &Url {
        &self.0
    }
}

impl TryFrom<Secret> for SecretUrl {
    type Error = &'static str;

    fn try_from(text: Secret) -> Result<Self, Self::Error> {
        Url::parse(text.expose())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .map(Self)
            .ok_or("`url` must be a whole address, starting with https:// or http://")
    }
}

/// A Telegram chat, Discord thread or ntfy topic. It may be written as a number.
#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "Value")]
pub struct ChatId(String);

impl ChatId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn is_discord_thread(&self) -> bool {
        self.0.parse::<u64>().is_ok()
    }

    pub(super) fn is_telegram_chat(&self) -> bool {
        self.0.parse::<i64>().is_ok() || self.0.strip_prefix('@').is_some_and(is_name)
    }

    pub(super) fn is_ntfy_topic(&self) -> bool {
        is_name(&self.0)
    }
}

fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    (1..=64).contains(&text.len()) && text.chars().all(plain)
}

impl TryFrom<Value> for ChatId {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err("a chat, thread or topic is a string or a number"),
        }
    }
}

/// An ntfy topic's name may be all that guards it.
impl fmt::Debug for ChatId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ChatId(..)")
    }
}
