//! Why a request or an event was refused, and the HTTP reply that says so.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use rouse_auth::AuthError;
use rouse_protocol::json_limit::TooManyValues;
use rouse_server::{PublishError, Refusal, StorageError};
use serde_json::json;

use crate::counters;
use crate::diagnostics::{DiagnosticKey, Outcome, Recorder};

/// A refused request or event. Its message names the cause and the fix, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    cause: Cause,
    message: String,
    /// The message for the sender, if `message` is only for the owner.
    public: Option<Box<str>>,
    index: Option<usize>,
    /// Overrides the default value of the cause's header, such as `Retry-After`.
    header: Option<String>,
    /// The source, the declared event type and the field that it is about.
    subject: Option<Box<[String; 3]>>,
}

/// Declares each cause once, with its status and the name that programs and counters know it by.
macro_rules! causes {
    ($($cause:ident => ($status:ident, $name:literal),)*) => {
        /// The kind of a refusal, which decides its status.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Cause { $($cause),* }

        impl Cause {
            fn status_and_name(self) -> (StatusCode, &'static str) {
                match self { $(Self::$cause => (StatusCode::$status, $name)),* }
            }
        }
    };
}

causes! {
    Invalid => (BAD_REQUEST, "invalid"),
    UnknownEvent => (BAD_REQUEST, "unknown_event"),
    MissingToken => (UNAUTHORIZED, "missing_token"),
    WrongToken => (UNAUTHORIZED, "wrong_token"),
    BadSignature => (UNAUTHORIZED, "bad_signature"),
    Stale => (UNAUTHORIZED, "stale_signature"),
    Forbidden => (FORBIDDEN, "forbidden"),
    InsufficientScope => (FORBIDDEN, "insufficient_scope"),
    MissingClaim => (FORBIDDEN, "missing_claim"),
    UnknownToken => (NOT_FOUND, "unknown_token"),
    UnknownSource => (NOT_FOUND, "unknown_source"),
    NotFound => (NOT_FOUND, "not_found"),
    WrongMethod => (METHOD_NOT_ALLOWED, "wrong_method"),
    Timeout => (REQUEST_TIMEOUT, "timeout"),
    Conflict => (CONFLICT, "conflict"),
    TooLarge => (PAYLOAD_TOO_LARGE, "too_large"),
    Encoded => (UNSUPPORTED_MEDIA_TYPE, "encoded"),
    Throttled => (TOO_MANY_REQUESTS, "throttled"),
    Busy => (SERVICE_UNAVAILABLE, "busy"),
    LogFull => (SERVICE_UNAVAILABLE, "log_full"),
    Outdated => (SERVICE_UNAVAILABLE, "outdated"),
    Unavailable => (SERVICE_UNAVAILABLE, "unavailable"),
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Rejection {
        Rejection {
            cause: self,
            message: message.into(),
            public: None,
            index: None,
            header: None,
            subject: None,
        }
    }

    fn challenge(self) -> Option<&'static str> {
        match self {
            Self::MissingToken => Some(r#"Bearer realm="rouse""#),
            Self::WrongToken => Some(r#"Bearer realm="rouse", error="invalid_token""#),
            Self::InsufficientScope => Some(r#"Bearer realm="rouse", error="insufficient_scope""#),
            _ => None,
        }
    }
}

impl Rejection {
    /// The index, from 0, of the refused event in its batch.
    pub fn index(&self) -> Option<usize> {
        self.index
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(
            self.cause,
            Cause::Throttled | Cause::Busy | Cause::LogFull | Cause::Outdated | Cause::Unavailable
        )
    }

    /// Whether other tokens, secrets or event types might let the same request in.
    pub(crate) fn depends_on_configuration(&self) -> bool {
        use Cause::*;
        matches!(
            self.cause,
            UnknownEvent | UnknownSource | WrongToken | BadSignature | Forbidden
        )
    }

    /// Makes the reply in the short format of `/agent` and the console's API.
    pub(crate) fn respond_briefly(self, count: impl FnOnce(&'static str)) -> Response {
        let (status, reason) = self.cause.status_and_name();
        count(reason);
        (status, Json(json!({ "error": self.message }))).into_response()
    }

    pub(crate) fn at(self, index: Option<usize>) -> Self {
        Self { index, ..self }
    }

    pub(crate) fn about(self, source: &str, event: &str, field: &str) -> Self {
        let subject = Some(Box::new([source, event, field].map(str::to_owned)));
        Self { subject, ..self }
    }

    /// Rouse itself has failed. The sender is not told how.
    pub fn unavailable(cause: impl std::fmt::Display) -> Self {
        tracing::error!("a request was refused: {cause}");
        Self::hiding(cause, "Rouse cannot answer now; try again later")
    }

    /// The store has failed, which is logged once however many requests it fails.
    pub fn store(error: impl Into<StorageError>) -> Self {
        let error = error.into();
        Self::hiding(&error, &rouse_protocol::Error::from(error.clone()).message)
    }

    /// The log did not store the events, for a reason that is not the sender's.
    pub(crate) fn unstored(error: PublishError) -> Self {
        match error {
            PublishError::Unavailable(error) => Self::store(error),
            PublishError::Full { message, .. } => Cause::LogFull.because(message),
            other => Self::unavailable(other),
        }
    }

    fn hiding(cause: impl std::fmt::Display, public: &str) -> Self {
        let advice = "event that keeps its id is stored only once";
        Self {
            public: Some(format!("{public}. An {advice}").into()),
            ..Cause::Unavailable.because(format!("{cause}. Try again later; an {advice}"))
        }
    }

    pub(crate) fn throttled(wait: Duration, cause: String) -> Self {
        let seconds = wait.as_secs() + 1;
        Self {
            header: Some(seconds.to_string()),
            ..Cause::Throttled.because(format!("{cause}: try again in {seconds} s"))
        }
    }

    /// Adds the OAuth sign-in `parameters` to the `WWW-Authenticate` challenge, if there is one.
    pub(crate) fn with_sign_in(self, parameters: &str) -> Self {
        let Some(challenge) = self.cause.challenge() else {
            return self;
        };
        let description = match self.cause {
            Cause::MissingToken => String::new(),
            _ => format!(r#", error_description="{}""#, self.message),
        };
        let header = Some(format!("{challenge}{description}, {parameters}"));
        Self { header, ..self }
    }

    /// Records the rejection in the diagnostics. `source` is a configured source, or empty.
    pub(crate) fn record(&self, diagnostics: &Recorder, route: &'static str, source: &str) {
        // Someone looked at the address in a browser: no event was lost.
        if self.cause == Cause::WrongMethod {
            return;
        }
        let mut key = DiagnosticKey::new(Outcome::Refused, source, self.cause.status_and_name().1);
        key.route = route;
        if let Some(subject) = self.subject.clone() {
            [key.source, key.event, key.field] = *subject;
        }
        diagnostics.record(key, &self.message);
    }

    /// Counts the refusal and makes its reply.
    pub fn respond(self, route: &'static str) -> Response {
        let (status, error) = self.cause.status_and_name();
        counters::refused(route, error);
        tracing::debug!(route, error, "a request was refused");

        let message = self.public.as_deref().unwrap_or(&self.message);
        let mut body = json!({ "error": error, "message": message });
        if let Some(index) = self.index {
            body["index"] = index.into();
        }
        let header = match self.cause {
            Cause::WrongMethod => Some((ALLOW, "POST")),
            _ if self.is_transient() => Some((RETRY_AFTER, "5")),
            other => other.challenge().map(|usual| (WWW_AUTHENTICATE, usual)),
        };
        let header = header.map(|(name, usual)| {
            let own = self.header.and_then(|value| value.try_into().ok());
            [(name, own.unwrap_or(HeaderValue::from_static(usual)))]
        });
        (status, header, Json(body)).into_response()
    }
}

/// Refuses a request with any other method.
pub fn require(method: Method, request: &Parts) -> Result<(), Rejection> {
    if request.method == method {
        return Ok(());
    }
    Err(Rejection {
        header: Some(method.to_string()),
        ..Cause::WrongMethod.because(format!("this address takes only {method} requests"))
    })
}

impl From<AuthError> for Rejection {
    fn from(error: AuthError) -> Self {
        let cause = match error {
            AuthError::MissingToken => Cause::MissingToken,
            AuthError::WrongToken(_) => Cause::WrongToken,
            AuthError::Forbidden(_) => Cause::Forbidden,
            AuthError::InsufficientScope(_) => Cause::InsufficientScope,
            AuthError::MissingClaim(_) => Cause::MissingClaim,
            AuthError::IssuerUnavailable => Cause::Unavailable,
            AuthError::Throttled { wait, .. } => return Self::throttled(wait, error.to_string()),
            AuthError::Store(error) => return Self::store(error),
        };
        cause.because(error.to_string())
    }
}

impl From<TooManyValues> for Rejection {
    fn from(reason: TooManyValues) -> Self {
        Cause::TooLarge.because(format!(
            "the body holds {reason}: send less, or raise that limit"
        ))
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
            return Self::unstored(error);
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
