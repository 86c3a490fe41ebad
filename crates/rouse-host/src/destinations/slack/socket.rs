//! One connection in Socket Mode.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use jiff::{SignedDuration, Timestamp};
use rouse_net::{client_for, failure_cause, is_loopback};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        handshake::{client::generate_key, derive_accept_key},
        protocol::Role,
    },
};
use url::Url;

use super::Slack;
use crate::destinations::{SendError, SendErrorKind};

/// After this much silence Rouse pings, and after as much again it gives the socket up.
const SILENCE: Duration = Duration::from_secs(15);
/// A frame that comes later than this shows that the machine has slept.
const SLEEP: SignedDuration = SignedDuration::from_secs(60);

pub(super) struct Socket {
    stream: WebSocketStream<reqwest::Upgraded>,
    heard_at: Timestamp,
    /// How many sockets the app had open when this one began, this one included.
    pub(super) connections: u64,
}

fn down(cause: impl std::fmt::Display) -> SendError {
    SendErrorKind::Down.because(format!("Slack's socket failed: {cause}"))
}

impl Socket {
    /// Returns once Slack has said hello.
    pub(super) async fn open(slack: &Slack) -> Result<Self, SendError> {
        let (token, none) = (slack.app_token.as_ref(), json!({}));
        let ticket = slack.call_with(token, "apps.connections.open", &none).await;
        let ticket = ticket.map_err(|error| match error.kind {
            SendErrorKind::Broken => error.kind.because(format!(
                "{}; `app_token` must be an app-level token with the scope `connections:write`",
                error.cause
            )),
            _ => error,
        })?;
        let address = ticket.json["url"].as_str().unwrap_or_default();
        let url = Url::parse(&address.replacen("ws", "http", 1)).ok();
        let url = url.filter(|url| url.scheme() == "https" || is_loopback(url));
        let url = url.ok_or_else(|| down("it has no address that starts with wss://"))?;

        let upgraded = timeout(2 * SILENCE, upgrade(url)).await;
        let upgraded = upgraded.map_err(|_| down("it did not answer"))??;
        let mut socket = Self {
            stream: WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await,
            heard_at: Timestamp::now(),
            connections: 0,
        };
        let mut hello = Value::Null;
        while hello.is_null() {
            hello = socket.next().await?;
        }
        socket.connections = hello["num_connections"].as_u64().unwrap_or(1);
        match hello["type"] == "hello" {
            true => Ok(socket),
            false => Err(down(
                "it did not say hello; turn on Socket Mode for the app",
            )),
        }
    }

    /// The next frame. It is null for one that only shows that the socket is alive.
    pub(super) async fn next(&mut self) -> Result<Value, SendError> {
        let frame = match timeout(SILENCE, self.stream.next()).await {
            Ok(frame) => frame,
            Err(_) => {
                self.send(Message::Ping(Default::default())).await?;
                let answer = timeout(SILENCE, self.stream.next()).await;
                answer.map_err(|_| down("it has gone silent"))?
            }
        };
        let before = std::mem::replace(&mut self.heard_at, Timestamp::now());
        match frame.transpose().map_err(down)? {
            _ if self.heard_at.duration_since(before) > SLEEP => Err(down("this machine slept")),
            None | Some(Message::Close(_)) => Err(down("it was closed")),
            Some(Message::Text(text)) => Ok(text.parse().unwrap_or_default()),
            Some(_) => Ok(Value::Null),
        }
    }

    pub(super) async fn acknowledge(&mut self, envelope_id: &Value) -> Result<(), SendError> {
        self.send(Message::text(
            json!({ "envelope_id": envelope_id }).to_string(),
        ))
        .await
    }

    /// Tells Slack to send no more events here.
    pub(super) async fn close(mut self) {
        let _ = self.send(Message::Close(None)).await;
    }

    async fn send(&mut self, message: Message) -> Result<(), SendError> {
        let sent = timeout(SILENCE, self.stream.send(message)).await;
        sent.map_err(|_| down("it takes nothing"))?.map_err(down)
    }
}

/// Makes the handshake with the usual client, so that its proxy and its roots apply.
async fn upgrade(url: Url) -> Result<reqwest::Upgraded, SendError> {
    let (key, failed) = (generate_key(), |error| down(failure_cause(error)));
    let client = client_for(&url).http1_only().build().map_err(failed)?;
    let request = (client.get(url))
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, &key);
    let response = request.send().await.map_err(failed)?;
    let accept = response.headers().get(SEC_WEBSOCKET_ACCEPT);
    if response.status() != 101 || accept.is_none_or(|it| *it != derive_accept_key(key.as_bytes()))
    {
        return Err(down(format!("it answered {}", response.status())));
    }
    response.upgrade().await.map_err(failed)
}
