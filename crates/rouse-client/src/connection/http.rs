//! A server behind Streamable HTTP.
//!
//! rmcp's transport does the handshake and the tools. `events/*` requests go straight to its HTTP layer, as
//! only there can they carry `Mcp-Name`, and be read in order and with back-pressure.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt, future};
use http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use rmcp::model::{
    CancelledNotification, CancelledNotificationParam, ClientJsonRpcMessage, ClientRequest,
    GetMeta, JsonRpcMessage, ProtocolVersion, RequestId, RequestMetaObject, ServerJsonRpcMessage,
    ServerNotification,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpPostResponse,
};
use rouse_protocol::json_limit;

use super::endpoint::{Endpoint, Headers};
use super::link::client_info;
use super::tokens::{authorized, method_of};
use super::{Frame, Frames, plain};
use crate::error::{Error, HttpError};

/// The HTTP state of one handshake. It also acts as rmcp's HTTP client, which is how it learns the
/// session id of a server that predates revision 2026-07-28.
#[derive(Clone)]
pub(super) struct Session {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) id: Arc<Mutex<Option<Arc<str>>>>,
    next_request: Arc<AtomicI64>,
}

impl Session {
    pub(super) fn new(endpoint: Arc<Endpoint>) -> Self {
        // rmcp numbers its own requests from 0, and within 32 bits.
        Self {
            endpoint,
            id: Arc::default(),
            next_request: Arc::new(AtomicI64::new(1 << 32)),
        }
    }

    pub(super) fn has_id(&self) -> bool {
        self.id.lock().is_some()
    }

    pub(super) fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let config = StreamableHttpClientTransportConfig::with_uri(Arc::clone(&self.endpoint.url))
            .custom_headers(self.endpoint.headers.clone());
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    pub(super) fn next_id(&self) -> RequestId {
        RequestId::Number(self.next_request.fetch_add(1, Ordering::Relaxed))
    }

    /// Gives a request its id, its `_meta` and its headers.
    pub(super) fn prepare(
        &self,
        version: &ProtocolVersion,
        request: &mut ClientRequest,
        mirrored: &[(String, String)],
    ) -> (RequestId, Headers, Option<Cancel>) {
        let id = self.next_id();
        let mut headers = self.endpoint.headers.clone();
        set(&mut headers, "mcp-protocol-version", version.as_str());
        let mut cancel = None;
        if version.has_initialize() {
            cancel = Some(Cancel {
                session: self.clone(),
                headers: headers.clone(),
                id: Some(id.clone()),
            });
        } else {
            let info = client_info();
            request
                .get_meta_mut()
                .extend(RequestMetaObject::with_client_context(
                    version.clone(),
                    info.client_info,
                    info.capabilities,
                ));
        }
        set(&mut headers, "mcp-method", request.method());
        for (name, value) in mirrored {
            set(&mut headers, name, value);
        }
        (id, headers, cancel)
    }

    pub(super) async fn send(
        &self,
        version: &ProtocolVersion,
        mut request: ClientRequest,
        mirrored: &[(String, String)],
    ) -> Result<Frames, Error> {
        let (id, headers, mut cancel) = self.prepare(version, &mut request, mirrored);
        let messages = match self
            .post(JsonRpcMessage::request(request, id), headers)
            .await?
        {
            StreamableHttpPostResponse::Json(message, _) => stream::iter([Ok(message)]).boxed(),
            StreamableHttpPostResponse::Sse(events, _) => events
                .map_err(|error| Error::from_http(&HttpError::Sse(error)))
                .try_filter_map(|event| future::ready(parse(event.data.as_deref())))
                .boxed(),
            _ => return Err(Error::malformed("reply", "it is empty")),
        };
        let frames = messages.try_filter_map(move |message| {
            if let (Some(cancel), JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) =
                (&mut cancel, &message)
            {
                cancel.disarm();
            }
            future::ready(frame(message))
        });
        Ok(frames.boxed())
    }

    async fn post(
        &self,
        message: ClientJsonRpcMessage,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let (url, id) = (Arc::clone(&self.endpoint.url), self.id.lock().clone());
        self.post_message(url, message, id, None, headers)
            .await
            .map_err(|error| Error::from_http(&error))
    }
}

pub(super) fn set(headers: &mut Headers, name: &str, value: &str) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        headers.insert(name, value);
    }
}

fn parse(data: Option<&str>) -> Result<Option<ServerJsonRpcMessage>, Error> {
    data.filter(|data| !data.trim().is_empty())
        .map(|data| serde_json::from_str(data).map_err(|error| Error::malformed("message", error)))
        .transpose()
}

fn frame(message: ServerJsonRpcMessage) -> Result<Option<Frame>, Error> {
    match message {
        JsonRpcMessage::Response(response) => plain(response.result).map(Frame::Result).map(Some),
        JsonRpcMessage::Error(error) => Err(Error::from_reply(error.error)),
        JsonRpcMessage::Notification(envelope) => Ok(match envelope.notification {
            ServerNotification::CustomNotification(notification) => Some(notification.into()),
            _ => None,
        }),
        JsonRpcMessage::Request(_) => Ok(None),
    }
}

/// Cancels an unanswered request when dropped. Before revision 2026-07-28, closing its stream
/// does not.
pub(super) struct Cancel {
    session: Session,
    headers: Headers,
    id: Option<RequestId>,
}

impl Cancel {
    pub(super) fn disarm(&mut self) {
        self.id = None;
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let (session, headers) = (self.session.clone(), std::mem::take(&mut self.headers));
        let cancelled = CancelledNotification::new(CancelledNotificationParam::new(Some(id), None));
        let message = JsonRpcMessage::notification(cancelled.into());
        runtime.spawn(async move {
            tokio::time::timeout(Duration::from_secs(5), session.post(message, headers)).await
        });
    }
}

type Events = BoxStream<'static, Result<sse_stream::Sse, SseError>>;

/// Fails at an event with more JSON values than a limit of `bytes` allows, before it is parsed.
fn counted(events: Events, bytes: usize) -> Events {
    let check = move |event: sse_stream::Sse| {
        let data = event.data.as_deref().unwrap_or_default().as_bytes();
        let checked = json_limit::check(data, bytes as u64, "the limit on a message's size");
        future::ready(match checked {
            Ok(()) => Ok(event),
            Err(fault) => Err(SseError::Body(fault.into())),
        })
    };
    events.and_then(check).boxed()
}

/// rmcp logs these errors, and the URL may hold a secret.
fn without_url(error: HttpError) -> HttpError {
    match error {
        HttpError::Client(error) => HttpError::Client(error.without_url()),
        other => other,
    }
}

impl StreamableHttpClient for Session {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        url: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, HttpError> {
        let is_initialize = matches!(&message, JsonRpcMessage::Request(request)
            if matches!(request.request, ClientRequest::InitializeRequest(_)));
        let asked = match &message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let has_session = session.is_some();
        let Endpoint { client, limits, .. } = &*self.endpoint;
        let send = |message, token| {
            let (url, session, headers) = (url.clone(), session.clone(), headers.clone());
            client.post_message_with_response_limits(url, message, session, token, headers, *limits)
        };
        let response = match &self.endpoint.tokens {
            Some(source) => {
                let send = |token| send(message.clone(), token);
                Box::pin(authorized(&**source, method_of(&message), send)).await
            }
            None => send(message, token).await,
        };
        let mut response = response.map_err(without_url)?;
        // A request that is refused unread gets an error without its id, which rmcp would ignore.
        if let StreamableHttpPostResponse::Json(JsonRpcMessage::Error(refusal), _) = &mut response
            && asked.is_some()
            && refusal.id != asked
        {
            // Many servers report an expired session with 400, although MCP asks for 404.
            if has_session && refusal.error.message.to_lowercase().contains("session") {
                return Err(HttpError::SessionExpired);
            }
            refusal.id = asked;
        }
        if is_initialize
            && let StreamableHttpPostResponse::Json(_, id) | StreamableHttpPostResponse::Sse(_, id) =
                &response
        {
            *self.id.lock() = id.as_deref().map(Arc::from);
        }
        Ok(match response {
            StreamableHttpPostResponse::Sse(events, id) => {
                StreamableHttpPostResponse::Sse(counted(events, limits.max_sse_event_size), id)
            }
            other => other,
        })
    }

    async fn delete_session(
        &self,
        url: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        let token = self.endpoint.token().await;
        self.endpoint
            .client
            .delete_session(url, session, token, headers)
            .await
            .map_err(without_url)
    }

    /// Only resumes an interrupted reply. Events come on their own request's stream instead.
    async fn get_stream(
        &self,
        url: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        if last_event.is_none() {
            return Err(HttpError::ServerDoesNotSupportSse);
        }
        let Endpoint { client, limits, .. } = &*self.endpoint;
        let (token, limit) = (self.endpoint.token().await, limits.max_sse_event_size);
        client
            .get_stream_with_max_sse_event_size(url, session, last_event, token, headers, limit)
            .await
            .map(|events| counted(events, limit))
            .map_err(without_url)
    }
}
