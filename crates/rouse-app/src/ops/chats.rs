//! Setting up a two-way chat, and what became of its messages.

pub use rouse_host::chat::{LogEntry, Pairing, SLACK_MANIFEST};
use rouse_host::{Destination, LOG, chat};
use rouse_store::Store;
use serde_json::Value;

use crate::{
    config::Config,
    error::{ErrorKind, Result},
};

/// The latest messages and presses, newest first.
pub async fn log(store: &Store, most: usize) -> Result<Vec<LogEntry>> {
    Ok(store.read(move |tx| chat::log(tx, most)).await?)
}

/// Fails unless a new two-way chat can have this name.
pub fn check_name(config: &Config, name: &str) -> Result<()> {
    let is_taken = name == LOG
        || config.host.destinations.contains_key(name)
        || config.gateway.sources.contains_key(name);
    let fault = match rouse_auth::tokens::check_name(name) {
        Err(rule) => rule.to_string(),
        Ok(()) if is_taken => format!("a destination or a source is named {name:?} already"),
        Ok(()) => return Ok(()),
    };
    Err(ErrorKind::Invalid.because(format!("{fault}; pass another --name")))
}

/// A chat that is not in the configuration yet, and whose credentials work.
pub struct NewChat {
    destination: Destination,
    /// The name of its bot. It is outside text.
    pub account: String,
}

impl NewChat {
    /// `keys` are those of `[destinations.NAME]`, as far as they are known.
    pub async fn open(config: &Config, keys: Value) -> Result<Self> {
        let destination: Destination =
            serde_json::from_value(keys).map_err(|it| ErrorKind::Invalid.because(it))?;
        let mut others = config.host.destinations.iter();
        // A second reader would take messages away from `rouse up`.
        if let Some((other, _)) = others.find(|(_, it)| chat::is_same_bot(&destination, it)) {
            return Err(ErrorKind::Conflict.because(format!(
                "[destinations.{other}] reads this bot already; for another chat of that bot, copy \
                 the table under another name; for another bot, put its token in NAME_BOT_TOKEN, \
                 where NAME is --name in capitals"
            )));
        }
        let account = chat::account(&destination).await;
        let account = account.map_err(|fault| ErrorKind::Unavailable.because(fault))?;
        Ok(Self {
            destination,
            account,
        })
    }

    /// Waits until somebody sends `code` to the bot.
    pub async fn pair(&self, code: &str) -> Result<Pairing> {
        let paired = chat::pair(&self.destination, code).await;
        paired.map_err(|fault| ErrorKind::Unavailable.because(fault))
    }
}
