//! Why something was not taken in, and how HTTP says so.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use rouse_server::{PublishError, Refusal};
use serde_json::json;

use crate::counters;

/// A refusal. Its message names the cause and the fix, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    cause: Cause,
    message: String,
    index: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Invalid,
    UnknownEvent,
    MissingToken,
    WrongToken,
    BadSignature,
    Forbidden,
    UnknownSource,
    WrongMethod,
    Timeout,
    TooLarge,
    Encoded,
    Busy,
    Unavailable,
}

impl Cause {
    pub(crate) fn because(self, message: impl Into<String>) -> Rejection {
        Rejection {
            cause: self,
            message: message.into(),
            index: None,
        }
    }

    /// The status, and the name that programs and counters know it by.
    fn wire(self) -> (StatusCode, &'static str) {
        match self {
            Self::Invalid => (StatusCode::BAD_REQUEST, "invalid"),
            Self::UnknownEvent => (StatusCode::BAD_REQUEST, "unknown_event"),
            Self::MissingToken => (StatusCode::UNAUTHORIZED, "missing_token"),
            Self::WrongToken => (StatusCode::UNAUTHORIZED, "wrong_token"),
            Self::BadSignature => (StatusCode::UNAUTHORIZED, "bad_signature"),
            Self::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
            Self::UnknownSource => (StatusCode::NOT_FOUND, "unknown_source"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "wrong_method"),
            Self::Timeout => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Encoded => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "encoded"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        }
    }
}

impl Rejection {
    /// Which event of a batch is at fault, from 0.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Busy | Cause::Unavailable)
    }

    pub(crate) fn at(self, index: Option<usize>) -> Self {
        Self { index, ..self }
    }

    pub(crate) fn unavailable(cause: impl std::fmt::Display) -> Self {
        tracing::error!("a request was refused: {cause}");
        Cause::Unavailable.because(format!("{cause}. Nothing was stored: try again later"))
    }

    /// Counts the refusal and makes its reply.
    pub(crate) fn respond(self, route: &'static str) -> Response {
        let (status, error) = self.cause.wire();
        counters::refused(route, error);
        tracing::debug!(route, error, "a request was refused");

        let mut body = json!({ "error": error, "message": self.message });
        if let Some(index) = self.index {
            body["index"] = index.into();
        }
        let header = match self.cause {
            Cause::MissingToken => Some((WWW_AUTHENTICATE, r#"Bearer realm="rouse""#)),
            Cause::WrongToken => Some((
                WWW_AUTHENTICATE,
                r#"Bearer realm="rouse", error="invalid_token""#,
            )),
            Cause::WrongMethod => Some((ALLOW, "POST")),
            Cause::Busy | Cause::Unavailable => Some((RETRY_AFTER, "5")),
            _ => None,
        };
        let header = header.map(|(name, value)| [(name, HeaderValue::from_static(value))]);
        (status, header, Json(body)).into_response()
    }
}

impl From<PublishError> for Rejection {
    fn from(error: PublishError) -> Self {
        let PublishError::Refused {
            index,
            reason,
            message,
            ..
        } = error
        else {
            return Self::unavailable(error);
        };
        let cause = match reason {
            Refusal::UnknownType => Cause::UnknownEvent,
            Refusal::Forbidden => Cause::Forbidden,
            Refusal::TooLarge => Cause::TooLarge,
            _ => Cause::Invalid,
        };
        cause.because(message).at(Some(index))
    }
}
