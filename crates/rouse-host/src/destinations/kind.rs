//! What every kind of destination provides.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use rouse_config::{ConfigPath, Problem};
use rouse_connect::Pool;
use rouse_notices::ChatId;
use tokio::sync::OnceCell;
use url::Url;

use super::{
    SendError,
    bot::{Bot, Envelope},
    host_and_port,
    outcome::SendResult,
};
use crate::{db::HostStore, forge::Mirrors, limits::Limits, messages::Delivery};

/// The settings of one kind of destination.
#[async_trait]
pub(crate) trait Kind: Send + Sync {
    /// Sends the request's delivery, or its next part.
    async fn send(&self, request: SendRequest<'_>) -> SendResult;

    /// Checks the settings of the destination `name` for mistakes that parsing does not catch.
    fn check(&self, _name: &str) -> Result<(), Problem> {
        Ok(())
    }

    /// Checks the target without sending anything. The caller tests [`Kind::url`] itself.
    async fn health(&self, _base_dir: &Path, _pool: &Pool) -> Result<(), String> {
        Ok(())
    }

    /// The web service that it posts to. Only the origin is ever shown.
    fn url(&self) -> Option<Url> {
        None
    }

    /// The connected server that it calls.
    fn server(&self) -> Option<&str> {
        None
    }

    /// The program that it starts, with its arguments.
    fn command(&self) -> Option<&[String]> {
        None
    }

    /// The file that it writes.
    fn file(&self) -> Option<&ConfigPath> {
        None
    }

    /// The text that follows the kind in the destination's description.
    fn detail(&self) -> Option<String> {
        None
    }

    /// Where results end up. A request for approval shows this, and fails if it changes.
    fn location(&self) -> Option<String> {
        Some(format!("at {}", host_and_port(&self.url()?)))
    }

    /// `None` if a trigger cannot pick a chat with `deliver_chat_id`.
    fn chat_rule() -> Option<ChatRule>
    where
        Self: Sized,
    {
        None
    }

    /// The chat that it uses unless a trigger picks another.
    fn default_chat(&self) -> Option<&ChatId> {
        None
    }

    /// The account with which it can read its service.
    fn bot(&self) -> Option<&dyn Bot> {
        None
    }

    /// False if it would pass a notice off as an answer.
    fn takes_notices(&self) -> bool {
        true
    }

    /// How many deliveries it takes in one request.
    fn batch_size(&self) -> usize {
        1
    }

    /// Whether its receiver can tell a repeat by the delivery's id, so that Rouse may send several
    /// before it records them. Each must arrive whole in one request, and need no pause after it.
    fn detects_repeats(&self) -> bool {
        false
    }
}

/// How a service identifies its chats, and which ids are valid.
pub(crate) struct ChatRule {
    /// The service's word for a chat, such as "ntfy topic".
    pub(super) noun: &'static str,
    /// The destination's key for its default chat.
    pub(super) key: &'static str,
    /// Whether every message needs a chat.
    pub(super) required: bool,
    pub(super) fits: fn(&ChatId) -> bool,
    /// The message for an id that does not fit.
    pub(super) form: &'static str,
}

/// What a destination is given to send.
pub(crate) struct SendRequest<'a> {
    pub(crate) delivery: &'a Delivery,
    /// `delivery`, and those behind it that fit [`Kind::batch_size`].
    pub(crate) batch: &'a [Delivery],
    pub(crate) envelope: &'a Envelope,
    pub(crate) context: &'a DestinationContext,
    /// A kind awaits this just before a side effect that must not be repeated, such as running a
    /// command. It fails if an earlier attempt may already have had that effect.
    pub(crate) record_call: BoxFuture<'a, Result<(), SendError>>,
}

/// What one destination needs from the host around it.
#[derive(Clone)]
pub(crate) struct DestinationContext {
    /// The configuration's folder.
    pub(crate) base_dir: PathBuf,
    pub(crate) pool: Pool,
    pub(crate) db: HostStore,
    pub(crate) mirrors: Mirrors,
    pub(crate) limits: Limits,
    /// The HTTP client for the destination's URL. The first request creates it.
    pub(crate) client: OnceCell<reqwest::Client>,
}
