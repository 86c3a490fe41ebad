//! The crate's error type, and conversions from the errors of rmcp, HTTP and the protocol.

use std::fmt::Display;
use std::time::Duration;

use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{ErrorData, ServiceError};
use rouse_protocol::ErrorKind as WireKind;
use rouse_text::{root_cause, truncate};
use serde_json::Value;

/// A failure of rmcp's HTTP transport.
pub(crate) type HttpError = StreamableHttpError<reqwest::Error>;

/// A server's message is cut here, as it ends up in logs and databases.
const MAX_MESSAGE_CHARS: usize = 1000;

/// Why a request failed or a subscription ended.
///
/// The message never shows a URL or a header's value. It may quote the server, unescaped.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    reply: Option<Box<rouse_protocol::Error>>,
    retry_after: Option<Duration>,
    is_timeout: bool,
    status: Option<u16>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server cannot be reached, went away, or did not answer in time.
    Unreachable,
    /// The server failed, or has reached a limit.
    Server,
    /// The server's message breaks the protocol.
    Malformed,
    /// The server's message is over the size limit.
    TooLarge,
    /// The server cannot deliver to the webhook's URL.
    Callback,
    /// The event type changed, or the server forgot it or the subscription.
    Stale,
    /// The client's own settings, such as a URL or a header, cannot be used.
    Configuration,
    /// The server refused the credentials.
    Unauthorized,
    /// The credentials give no right to this subscription.
    Forbidden,
    /// The server does not list the event type, or keeps failing to find it.
    UnknownEvent,
    /// The server refused the arguments, or the webhook's URL.
    InvalidParams,
    /// The server has no events, or no delivery mode that can be used.
    Unsupported,
    /// The connection was closed on this side.
    Closed,
}

impl ErrorKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Server => "server",
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
            Self::Callback => "callback",
            Self::Stale => "stale",
            Self::Configuration => "configuration",
            Self::Unauthorized => "unauthorized",
            Self::Forbidden => "forbidden",
            Self::UnknownEvent => "unknown_event",
            Self::InvalidParams => "invalid_params",
            Self::Unsupported => "unsupported",
            Self::Closed => "closed",
        }
    }
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether trying again may help. A subscription ends only for an error that is not transient.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Callback, Malformed, Server, Stale, TooLarge, Unreachable};
        matches!(
            self.kind,
            Unreachable | Server | Malformed | TooLarge | Callback | Stale
        )
    }

    /// Whether the wait that [`Connection::with_timeout`](crate::Connection::with_timeout) sets
    /// ran out.
    pub fn is_timeout(&self) -> bool {
        self.is_timeout
    }

    /// The server's own JSON-RPC error, if it sent one.
    pub fn reply(&self) -> Option<&rouse_protocol::Error> {
        self.reply.as_deref()
    }

    /// Creates an error, such as for a [`TokenSource`](crate::TokenSource) to return.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: truncate(&message.into(), MAX_MESSAGE_CHARS),
            reply: None,
            retry_after: None,
            is_timeout: false,
            status: None,
        }
    }

    pub(crate) fn unreachable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unreachable, message)
    }

    pub(crate) fn timeout(method: &str, waited: Duration) -> Self {
        Self {
            is_timeout: true,
            ..Self::unreachable(format!("the server did not answer {method} in {waited:?}"))
        }
    }

    pub(crate) fn disconnected() -> Self {
        Self::unreachable("the server closed the connection")
    }

    pub(crate) fn malformed(what: &str, why: impl Display) -> Self {
        Self::new(
            ErrorKind::Malformed,
            format!("the server sent a malformed {what}: {why}"),
        )
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        let message = format!(
            "the server sent a message over the limit of {limit} bytes, or with more JSON values than that allows"
        );
        Self::new(ErrorKind::TooLarge, message)
    }

    pub(crate) fn http_status(status: u16) -> Self {
        let (kind, meaning) = match status {
            401 => (ErrorKind::Unauthorized, "the token is missing or wrong"),
            403 => (
                ErrorKind::Forbidden,
                "it does not allow this token, or this host name",
            ),
            300..=399 => (ErrorKind::Unreachable, "use the URL that it redirects to"),
            // Also what a proxy says while the server behind it restarts.
            404 | 405 => (
                ErrorKind::Unreachable,
                "check the URL's path, which is often /mcp",
            ),
            429 => (ErrorKind::Server, "too many requests"),
            500.. => (ErrorKind::Server, "it is failing or unavailable"),
            _ => (ErrorKind::Unreachable, "it refused the request"),
        };
        let message = format!("the server answered HTTP {status}: {meaning}");
        Self {
            status: Some(status),
            ..Self::new(kind, message)
        }
    }

    /// Whether a server on the older HTTP+SSE transport would answer a POST in this way.
    pub(crate) fn suggests_sse(&self) -> bool {
        matches!(self.status, Some(400 | 404 | 405))
    }

    pub(crate) fn retry_in(self, wait: Duration) -> Self {
        Self {
            retry_after: Some(wait),
            ..self
        }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The final error, once listing again has not fixed a [`Stale`](ErrorKind::Stale) error.
    pub(crate) fn into_permanent(self) -> Self {
        let kind = match self.reply().is_some_and(is_schema_change) {
            true => ErrorKind::Unsupported,
            false => ErrorKind::UnknownEvent,
        };
        Self { kind, ..self }
    }

    /// Whether the cursor may have caused the refusal. No error code says so for certain.
    pub(crate) fn may_blame_cursor(&self) -> bool {
        self.kind == ErrorKind::InvalidParams || self.reply().is_some_and(is_schema_change)
    }
}

fn detail<'a>(reply: &'a rouse_protocol::Error, key: &str) -> Option<&'a Value> {
    reply.data.as_ref()?.get(key)
}

fn is_schema_change(reply: &rouse_protocol::Error) -> bool {
    reply.kind() == WireKind::Unsupported
        && detail(reply, "reason").is_some_and(|reason| reason == "schema_changed")
}

impl From<rouse_protocol::Error> for Error {
    fn from(reply: rouse_protocol::Error) -> Self {
        let (kind, lead) = match reply.kind() {
            WireKind::InvalidParams => (ErrorKind::InvalidParams, "the server refused the request"),
            WireKind::Forbidden => (ErrorKind::Forbidden, "the server forbids this"),
            WireKind::NotFound => (ErrorKind::Stale, "the server found nothing"),
            _ if is_schema_change(&reply) => (ErrorKind::Stale, "the event type has changed"),
            WireKind::Unsupported | WireKind::MethodNotFound | WireKind::HeaderMismatch => (
                ErrorKind::Unsupported,
                "the server does not support the request",
            ),
            WireKind::CallbackEndpoint => (
                ErrorKind::Callback,
                "the server cannot use the callback URL",
            ),
            WireKind::ResourceExhausted => (ErrorKind::Server, "the server has reached a limit"),
            _ => (ErrorKind::Server, "the server failed"),
        };
        let retry_after = detail(&reply, "retryAfterMs").and_then(Value::as_u64);
        let message = format!("{lead}: {reply}");
        Self {
            retry_after: retry_after.map(Duration::from_millis),
            reply: Some(Box::new(reply)),
            ..Self::new(kind, message)
        }
    }
}

// These are not `From` impls, which would make rmcp's error types part of the public API.
impl Error {
    pub(crate) fn from_reply(reply: ErrorData) -> Self {
        rouse_protocol::Error::new(reply.code.0, reply.message, reply.data).into()
    }

    pub(crate) fn from_service(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(reply) => Self::from_reply(reply),
            ServiceError::TransportSend(error) => Self::from_transport(&error),
            ServiceError::ResponseTooLarge { max_line_length } => Self::too_large(max_line_length),
            _ => Self::disconnected(),
        }
    }

    pub(crate) fn from_handshake(error: ClientInitializeError) -> Self {
        use ClientInitializeError as Handshake;
        match error {
            Handshake::LegacyFallbackFailed { fallback, .. } => Self::from_handshake(*fallback),
            Handshake::TransportError { error, .. } => Self::from_transport(&error),
            Handshake::JsonRpcError(reply) => Self::from_reply(reply),
            Handshake::ConnectionClosed(_) | Handshake::Cancelled => Self::disconnected(),
            Handshake::NoCompatibleProtocolVersion { .. } => Self::new(
                ErrorKind::Unsupported,
                "the server speaks no revision of MCP that this client knows",
            ),
            other => Self::malformed("handshake", other),
        }
    }

    fn from_transport(error: &DynamicTransportError) -> Self {
        error
            .error
            .downcast_ref()
            .map_or_else(Self::disconnected, Self::from_http)
    }

    pub(crate) fn from_http(error: &HttpError) -> Self {
        if let HttpError::Io(error) = error
            && let Some(own) = error.get_ref().and_then(|it| it.downcast_ref::<Self>())
        {
            return own.clone();
        }
        match error {
            HttpError::AuthRequired(_) => Self::http_status(401),
            HttpError::InsufficientScope(_) => Self::http_status(403),
            HttpError::HttpStatus(failure) => {
                let retry_after = (failure.retry_after.as_ref())
                    .and_then(|value| rouse_net::retry_after(value, jiff::Timestamp::now()));
                Self {
                    retry_after,
                    ..Self::http_status(failure.status)
                }
            }
            HttpError::UnexpectedServerResponse(text) => status_in(text).map_or_else(
                || Self::malformed("reply", "it is not MCP"),
                Self::http_status,
            ),
            HttpError::UnexpectedContentType(_) => Self::malformed(
                "reply",
                "it is not MCP; check the URL's path, which is often /mcp",
            ),
            HttpError::ResponseBodyTooLarge { max_size } => Self::too_large(*max_size),
            HttpError::SessionExpired => Self::unreachable("the server forgot the session"),
            HttpError::Client(error) => {
                Self::unreachable(format!("cannot reach the server: {}", root_cause(error)))
            }
            other => Self::unreachable(format!("the connection broke: {}", root_cause(other))),
        }
    }
}

/// rmcp keeps most statuses only in this text. The body after it may echo the URL.
pub(crate) fn status_in(unexpected_response: &str) -> Option<u16> {
    let rest = unexpected_response.strip_prefix("HTTP ")?;
    rest.get(..3)?.parse().ok()
}
