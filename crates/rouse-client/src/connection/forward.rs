//! Passes another client's request on, and brings the answer back as the server wrote it.

use std::sync::Arc;

use futures_util::StreamExt;
use http::StatusCode;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, CustomRequest, ErrorCode, GetExtensions, GetMeta,
    JsonRpcMessage, MetaObject, ProtocolVersion, RequestMetaObject, ServerCapabilities,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{ErrorData, Peer, RoleClient};
use serde_json::Value;
use tokio::sync::mpsc;

use super::endpoint::Headers;
use super::http::{Session, set};
use super::pipe::Pending;
use super::raw_http::is_event_stream;
use super::tap::Tap;
use super::{Connection, Shared, parse};
use crate::error::HttpError;
use crate::{Error, JsonObject};

/// What a server said of itself in its handshake.
pub struct ServerDescription {
    /// What it offers.
    pub capabilities: ServerCapabilities,
    /// Its advice to a model.
    pub instructions: Option<String>,
    /// Whether it speaks revision 2026-07-28 or a later one.
    pub is_current: bool,
    /// Whether it may remember one request during the next on the same connection.
    pub has_session: bool,
    /// Whether requests reach it by Streamable HTTP, and so can have headers.
    pub takes_headers: bool,
}

/// A request to pass on.
pub struct Forwarded {
    /// The JSON-RPC method.
    pub method: String,
    /// The parameters, without `_meta`.
    pub params: JsonObject,
    /// Added to the `_meta` that the connection sets.
    pub meta: JsonObject,
    /// Sent if the server [takes them](ServerDescription::takes_headers).
    pub headers: Vec<(String, String)>,
    /// Gets the parameters of each `notifications/progress`, as long as it has room.
    pub progress: mpsc::Sender<Value>,
}

impl Forwarded {
    fn parts(&self) -> (ClientRequest, RequestMetaObject) {
        let request = CustomRequest::new(self.method.clone(), Some(self.params.clone().into()));
        let meta = RequestMetaObject(MetaObject(self.meta.clone()));
        (ClientRequest::CustomRequest(request), meta)
    }
}

impl Connection {
    /// Connects if need be, and tells what the server said of itself.
    pub async fn describe(&self) -> Result<ServerDescription, Error> {
        self.on_link("the handshake", |link| async move {
            let server = link.peer.peer_info().ok_or_else(Error::disconnected)?;
            let is_current = !server.protocol_version.has_initialize();
            Ok(ServerDescription {
                capabilities: server.capabilities.clone(),
                instructions: server.instructions.clone(),
                is_current,
                has_session: !is_current && !link.is_stateless(),
                takes_headers: link.is_http(),
            })
        })
        .await
    }

    /// Another connection to the same server, with a session or a process of its own. Closing this
    /// one stops the requests of the other, which must still be closed.
    #[must_use]
    pub fn fork(&self) -> Self {
        let closed = self.shared.closed.child_token();
        Self {
            shared: Arc::new(Shared::new(Arc::clone(&self.shared.server), closed)),
            timeout: self.timeout,
        }
    }

    /// Whether the connection has been closed on this side.
    pub fn is_closed(&self) -> bool {
        self.shared.closed.is_cancelled()
    }

    /// Sends a request, and returns its result unchanged. Dropping the future cancels the request.
    ///
    /// A request that the server may have acted on is never sent again.
    pub async fn forward(&self, request: &Forwarded) -> Result<Value, Error> {
        let mut was_unread = false;
        match self.forward_once(request, &mut was_unread).await {
            Err(_) if was_unread => self.forward_once(request, &mut was_unread).await,
            outcome => outcome,
        }
    }

    /// Sets `was_unread` if the server refused the request because it has forgotten the session.
    async fn forward_once(
        &self,
        request: &Forwarded,
        was_unread: &mut bool,
    ) -> Result<Value, Error> {
        self.on_link(&request.method, |link| async move {
            let _busy = link.busy();
            let (Some(http), Some(server)) = (&link.http, link.peer.peer_info()) else {
                return over_pipe(&link.peer, request).await;
            };
            let result = over_http(http, &server.protocol_version, request).await?;
            *was_unread = result.is_none();
            result.ok_or_else(|| Error::from_http(&HttpError::SessionExpired))
        })
        .await
    }
}

async fn over_pipe(peer: &Peer<RoleClient>, forwarded: &Forwarded) -> Result<Value, Error> {
    let tap = Arc::new(Tap {
        progress: forwarded.progress.clone(),
        result: Default::default(),
    });
    let (mut request, meta) = forwarded.parts();
    request.extensions_mut().insert(Arc::downgrade(&tap));
    let mut options = PeerRequestOptions::no_options();
    options.meta = Some(meta);
    let pending = Pending::send_with(peer, request, options).await?;
    let parsed = pending.outcome().await?;
    let exact = tap.result.lock().take();
    Ok(exact.unwrap_or(parsed))
}

/// Returns `None` if the server has forgotten the session.
async fn over_http(
    session: &Session,
    version: &ProtocolVersion,
    forwarded: &Forwarded,
) -> Result<Option<Value>, Error> {
    let (mut request, meta) = forwarded.parts();
    let (id, mut headers, mut cancel) = session.prepare(version, &mut request, &forwarded.headers);
    request.get_meta_mut().extend(meta);
    let session_id = session.id.lock().clone();
    if let Some(session_id) = &session_id {
        set(&mut headers, "mcp-session-id", session_id);
    }
    let (endpoint, message) = (&session.endpoint, JsonRpcMessage::request(request, id));
    let response = endpoint.request(&endpoint.url, Some(&message), &headers);
    let response = response.await.map_err(|error| Error::from_http(&error))?;
    let status = response.status();

    let answer = if status.is_success() && is_event_stream(&response) {
        let mut events = endpoint.events(response);
        loop {
            let event = events.next().await.ok_or_else(Error::disconnected)??;
            let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else {
                continue;
            };
            let mut message = match serde_json::from_str(&data) {
                Ok(message @ Value::Object(_)) => message,
                _ => return Err(Error::malformed("message", "it is no JSON object")),
            };
            if message["method"].is_null() {
                break message;
            } else if message["method"] == "notifications/progress" {
                let _ = forwarded.progress.try_send(message["params"].take());
            } else if !message["id"].is_null() {
                answer_request(session, message, &headers).await?;
            }
        }
    } else {
        serde_json::from_slice(&endpoint.body(response).await?).unwrap_or_default()
    };
    if let Some(cancel) = &mut cancel {
        cancel.disarm();
    }

    // A server may also fail a call that it has made with such a status. It then answers a ping.
    if session_id.is_some() && is_refusal(status) && is_forgotten(session, &headers).await {
        return Ok(None);
    }
    let Value::Object(mut answer) = answer else {
        return match status.is_success() {
            true => Err(Error::malformed("reply", "it is not MCP")),
            false => Err(Error::http_status(status.as_u16())),
        };
    };
    match (answer.remove("result"), answer.remove("error")) {
        (Some(result @ Value::Object(_)), _) => Ok(Some(result)),
        (_, Some(error @ Value::Object(_))) => Err(Error::from_reply(parse("error", error)?)),
        _ if status.is_success() => Err(Error::malformed("reply", "it has no result")),
        _ => Err(Error::http_status(status.as_u16())),
    }
}

/// MCP asks for 404 if a session is unknown, but many servers answer 400.
fn is_refusal(status: StatusCode) -> bool {
    [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST].contains(&status)
}

/// Whether the server refuses even a ping in the session that `headers` name.
async fn is_forgotten(session: &Session, headers: &Headers) -> bool {
    let ping = ClientRequest::CustomRequest(CustomRequest::new("ping", None));
    let ping = JsonRpcMessage::request(ping, session.next_id());
    let reply = send_beside(session, &ping, headers).await;
    reply.is_ok_and(is_refusal)
}

/// Sends another message in the session of a request, which had these `headers`.
async fn send_beside(
    session: &Session,
    message: &ClientJsonRpcMessage,
    headers: &Headers,
) -> Result<StatusCode, Error> {
    let (endpoint, mut headers) = (&session.endpoint, headers.clone());
    headers.retain(|name, _| name != "mcp-method" && name != "mcp-name");
    let sent = endpoint
        .request(&endpoint.url, Some(message), &headers)
        .await;
    sent.map(|it| it.status())
        .map_err(|error| Error::from_http(&error))
}

/// Answers a server's own request, so that the server does not wait for ever. Only a ping succeeds.
async fn answer_request(
    session: &Session,
    mut request: Value,
    headers: &Headers,
) -> Result<(), Error> {
    let id = parse("request", request["id"].take())?;
    let reply = match request["method"] == "ping" {
        true => JsonRpcMessage::response(rmcp::model::ClientResult::empty(()), id),
        false => {
            let message = "this client answers no requests";
            let error = ErrorData::new(ErrorCode::METHOD_NOT_FOUND, message, None);
            JsonRpcMessage::error(error, Some(id))
        }
    };
    send_beside(session, &reply, headers).await.map(drop)
}
