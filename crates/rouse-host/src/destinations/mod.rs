//! `[destinations]`: where results and notices go.
//!
//! Each folder is one kind of destination. It holds the kind's settings, which implement [`Kind`],
//! and an example for the contract tests in `tests.rs`. The other files are shared by the kinds.

pub(crate) mod bot;
mod chat;
mod command;
mod discord;
#[cfg(feature = "mail")]
mod email;
mod file;
mod http;
mod kind;
mod log;
mod markdown;
mod mentions;
mod ntfy;
mod outcome;
pub(crate) mod pull_request;
mod slack;
pub(crate) mod summary;
mod telegram;
mod tool;
mod webhook;

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use rouse_config::{ConfigPath, Problem};
use rouse_connect::Pool;
use rouse_notices::Audience;
use serde::Deserialize;
use strum::IntoStaticStr;
use url::Url;

pub use self::slack::MANIFEST as SLACK_MANIFEST;
use self::{
    bot::Bot,
    kind::{ChatRule, Kind},
};
pub(crate) use self::{
    http::host_and_port,
    kind::{DestinationContext, SendRequest},
    outcome::{Progress, SendError, SendErrorKind},
    tool::json_in,
};

/// The destination that exists without being declared.
pub const LOG: &str = "log";

/// Defines [`Destination`], with one variant for each kind. A variant's name gives its `kind`.
macro_rules! destination_kinds {
    ($($(#[$only:meta])? $variant:ident($settings:ty),)*) => {
        /// `[destinations.NAME]`: the settings of one destination.
        #[derive(Clone, Deserialize, IntoStaticStr, schemars::JsonSchema)]
        #[serde(tag = "kind", rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum Destination {
            $($(#[$only])? $variant(Arc<$settings>),)*
        }

        impl Destination {
            pub(crate) fn settings(&self) -> &dyn Kind {
                match self {
                    $($(#[$only])? Self::$variant(settings) => &**settings,)*
                }
            }

            fn chat_rule(&self) -> Option<ChatRule> {
                match self {
                    $($(#[$only])? Self::$variant(_) => <$settings>::chat_rule(),)*
                }
            }
        }

        const CHAT_RULES: &[fn() -> Option<ChatRule>] = &[$($(#[$only])? <$settings>::chat_rule),*];

        #[cfg(test)]
        const EXAMPLES: &[tests::Example] = &[$($(#[$only])? <$settings as tests::Contract>::EXAMPLE),*];
    };
}

destination_kinds! {
    Slack(slack::Slack),
    Discord(discord::Discord),
    Telegram(telegram::Telegram),
    Ntfy(ntfy::Ntfy),
    Webhook(webhook::Webhook),
    Command(command::Command),
    Tool(tool::Tool),
    PullRequest(pull_request::PullRequest),
    #[cfg(feature = "mail")]
    Email(email::Email),
    File(file::File),
    Log(log::Log),
}

impl Destination {
    /// The settings of [`LOG`].
    pub(crate) fn log() -> Self {
        Self::Log(Arc::default())
    }

    /// The value of its `kind`.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The connected server that it calls, if any.
    pub fn server(&self) -> Option<&str> {
        self.settings().server()
    }

    pub(crate) fn command(&self) -> Option<&[String]> {
        self.settings().command()
    }

    pub(crate) fn file(&self) -> Option<&ConfigPath> {
        self.settings().file()
    }

    /// Its bot, if it is a two-way chat.
    pub(crate) fn two_way(&self) -> Option<&dyn Bot> {
        self.settings().bot().filter(|bot| !bot.owners().is_empty())
    }

    /// Whether its owners can write to Rouse there.
    pub fn takes_messages(&self) -> bool {
        self.two_way().is_some_and(Bot::carries_text)
    }

    /// A description that is safe to show to an agent: it holds no secret and no address.
    pub fn describe(&self) -> String {
        let detail = self.settings().detail().map(|detail| format!(" {detail}"));
        format!("{}{}", self.kind(), detail.unwrap_or_default())
    }

    /// A description with the location, for the owner's approval. It holds no secret.
    pub(crate) fn describe_with_location(&self) -> String {
        let location = self.settings().location().map(|place| format!(" {place}"));
        self.describe() + &location.unwrap_or_default()
    }

    /// Checks that a result could arrive, without sending one. For a web service, it returns the
    /// URL's origin, which holds no secret, for the caller to test.
    pub async fn health(&self, base_dir: &Path, pool: &Pool) -> Result<Option<Url>, String> {
        self.settings().health(base_dir, pool).await?;
        let origin = self.settings().url().map(|url| url.origin());
        Ok(origin.and_then(|origin| origin.ascii_serialization().parse().ok()))
    }

    /// Finds the first mistake that parsing does not catch.
    pub(crate) fn check(&self, name: &str) -> Result<(), Problem> {
        if let Some(rule) = self.chat_rule()
            && !self.settings().default_chat().is_none_or(rule.fits)
        {
            return Err(Problem::new(["destinations", name, rule.key], rule.form));
        }
        if let Some(key) = self.missing_chat().filter(|_| self.two_way().is_some()) {
            let message = "`owners` needs this, as the place for requests";
            return Err(Problem::new(["destinations", name, key], message));
        }
        self.settings().check(name)
    }

    /// The key of the default chat, if every message needs a chat and that key is not set.
    pub(crate) fn missing_chat(&self) -> Option<&'static str> {
        let rule = self.chat_rule()?;
        (rule.required && self.settings().default_chat().is_none()).then_some(rule.key)
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())
    }
}

/// What `deliver_chat_id` can pick, such as "Telegram chat or ntfy topic".
pub fn chat_nouns() -> String {
    let mut nouns = Vec::from_iter(CHAT_RULES.iter().filter_map(|rule| Some(rule()?.noun)));
    let last = nouns.pop().unwrap_or_default();
    format!("{} or {last}", nouns.join(", "))
}

/// Checks that each of a trigger's destinations has a chat, and that `deliver_chat_id` is valid.
pub(crate) fn check_chat(
    audience: &Audience,
    all: &BTreeMap<String, Destination>,
) -> Result<(), String> {
    let chosen = (all.iter()).filter(|(name, _)| audience.destinations.contains(*name));
    let mut is_used = false;
    for (name, destination) in chosen {
        if let Some((rule, id)) = destination.chat_rule().zip(audience.chat_id.as_ref()) {
            is_used = true;
            if !(rule.fits)(id) {
                return Err(format!("it does not fit {name:?}: {}", rule.form));
            }
        } else if let Some(key) = destination.missing_chat() {
            return Err(format!("set this, or `destinations.{name}.{key}`"));
        }
    }
    if audience.chat_id.is_some() && !is_used {
        let nouns = chat_nouns();
        return Err(format!(
            "this picks a {nouns}, and `deliver` names no such destination"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests;
