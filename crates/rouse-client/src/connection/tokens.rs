//! Bearer tokens that change while a connection lasts.

use std::io;
use std::pin::Pin;

use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};

use crate::error::{Error, HttpError};

/// The future that a [`TokenSource`] returns. If it fails, the request fails with that error.
pub type TokenFuture<'a> = Pin<Box<dyn Future<Output = Result<Option<String>, Error>> + Send + 'a>>;

/// Supplies the bearer tokens of an HTTP connection, for [`Http::tokens`](crate::Http::tokens).
pub trait TokenSource: Send + Sync {
    /// The token for the next request, or `None` to send it without one.
    fn token(&self) -> TokenFuture<'_>;

    /// Called when the server answers 401 or 403. Return a token to retry the request once, or
    /// `None` to let it fail. After a [repeat](TokenRejection::is_repeat), it fails in any case.
    fn refused(&self, refusal: TokenRejection) -> TokenFuture<'_>;

    /// Called when the server has accepted a request for this JSON-RPC method.
    fn accepted(&self, _method: &str) {}
}

/// A request that the server refused because its token was wrong or missing.
#[non_exhaustive]
pub struct TokenRejection {
    /// 401 or 403.
    pub status: u16,
    /// The `WWW-Authenticate` header.
    pub challenge: Option<String>,
    /// The JSON-RPC method. It is empty for a message that is no request.
    pub method: String,
    /// The token that was sent.
    pub token: Option<String>,
    /// Whether this was already the retry, with a token from [`TokenSource::refused`].
    pub is_repeat: bool,
}

/// The method of a request. It is empty for any other message.
pub(super) fn method_of(message: &ClientJsonRpcMessage) -> &str {
    match message {
        JsonRpcMessage::Request(request) => request.request.method(),
        _ => "",
    }
}

/// Calls `send` with a token, and once more if `source` has a better one after a refusal.
pub(super) async fn authorized<T, F: Future<Output = Result<T, HttpError>>>(
    source: &dyn TokenSource,
    method: &str,
    send: impl Fn(Option<String>) -> F,
) -> Result<T, HttpError> {
    let mut token = source.token().await.map_err(carry)?;
    let mut is_repeat = false;
    loop {
        let error = match send(token.clone()).await {
            Ok(response) => {
                source.accepted(method);
                return Ok(response);
            }
            Err(error) => error,
        };
        let (status, challenge) = match &error {
            HttpError::AuthRequired(it) => (401, Some(it.www_authenticate_header.clone())),
            HttpError::InsufficientScope(it) => (403, Some(it.www_authenticate_header.clone())),
            HttpError::UnexpectedServerResponse(text) => match crate::error::status_in(text) {
                Some(status @ (401 | 403)) => (status, None),
                _ => return Err(error),
            },
            _ => return Err(error),
        };
        let refusal = TokenRejection {
            status,
            challenge,
            method: method.into(),
            token,
            is_repeat,
        };
        token = source.refused(refusal).await.map_err(carry)?;
        if token.is_none() || is_repeat {
            return Err(error);
        }
        is_repeat = true;
    }
}

/// Wraps a source's error so that it passes through rmcp to [`Error::from_http`].
fn carry(error: Error) -> HttpError {
    HttpError::Io(io::Error::other(error))
}
