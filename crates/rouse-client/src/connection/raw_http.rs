//! HTTP requests whose replies rmcp must not parse: those of the older transport, and those that
//! are passed on unchanged.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::Response;
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_client::{AuthRequiredError, InsufficientScopeError};
use rouse_protocol::json_limit;
use sse_stream::{Sse, SseStream};

use super::endpoint::{Endpoint, Headers};
use super::tokens::{authorized, method_of};
use crate::error::{Error, HttpError};

const EVENT_STREAM: &str = "text/event-stream";

impl Endpoint {
    /// Posts `message`, or opens a stream if there is none. Only refused credentials are an error.
    pub(super) async fn request(
        &self,
        url: &str,
        message: Option<&ClientJsonRpcMessage>,
        headers: &Headers,
    ) -> Result<Response, HttpError> {
        let send = |token: Option<String>| {
            let mut request = match message {
                Some(message) => (self.client.post(url).json(message))
                    .header(ACCEPT, "application/json, text/event-stream"),
                None => self.client.get(url).header(ACCEPT, EVENT_STREAM),
            };
            for (name, value) in headers {
                request = request.header(name, value);
            }
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            async move {
                let response = request.send().await;
                refuse_unauthorized(response.map_err(|it| HttpError::Client(it.without_url()))?)
            }
        };
        match &self.tokens {
            Some(source) => authorized(&**source, message.map_or("", method_of), send).await,
            None => send(None).await,
        }
    }

    /// The events of a reply, each within the limit on a message.
    pub(super) fn events(&self, response: Response) -> BoxStream<'static, Result<Sse, Error>> {
        let limit = self.limits.max_sse_event_size;
        let unparsed = Arc::new(AtomicUsize::new(0));
        let received = Arc::clone(&unparsed);
        let chunks = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
            match received.fetch_add(chunk.len(), Ordering::Relaxed) > limit {
                true => Err(io::Error::from(io::ErrorKind::FileTooLarge)),
                false => Ok(chunk),
            }
        });
        let check = move |event: Result<Sse, sse_stream::Error>| {
            let is_long = unparsed.swap(0, Ordering::Relaxed) > limit;
            let event = event.map_err(|error| match is_long {
                true => Error::too_large(limit),
                false => Error::from_http(&HttpError::Sse(error)),
            })?;
            check_size(event.data.as_deref().unwrap_or_default().as_bytes(), limit)?;
            Ok(event)
        };
        SseStream::from_bytes_stream(chunks).map(check).boxed()
    }

    /// The whole body of a reply, within the limit on a message.
    pub(super) async fn body(&self, mut response: Response) -> Result<Vec<u8>, Error> {
        let (mut body, limit) = (Vec::new(), self.limits.max_sse_event_size);
        let broken = |error| Error::from_http(&HttpError::Client(error));
        while body.len() <= limit
            && let Some(chunk) = response.chunk().await.map_err(broken)?
        {
            body.extend_from_slice(&chunk);
        }
        check_size(&body, limit).map(|()| body)
    }
}

fn check_size(json: &[u8], limit: usize) -> Result<(), Error> {
    match json.len() <= limit && json_limit::check(json, limit as u64, "").is_ok() {
        true => Ok(()),
        false => Err(Error::too_large(limit)),
    }
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE);
    let kind = kind.and_then(|kind| kind.to_str().ok()?.split(';').next());
    kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case(EVENT_STREAM))
}

/// The error for a reply's status, in the form that rmcp gives it.
pub(super) fn status_error(response: &Response) -> HttpError {
    HttpError::UnexpectedServerResponse(format!("HTTP {}", response.status()).into())
}

fn refuse_unauthorized(response: Response) -> Result<Response, HttpError> {
    let challenge = response.headers().get(WWW_AUTHENTICATE);
    let challenge = challenge.and_then(|it| Some(it.to_str().ok()?.to_owned()));
    Err(match (response.status().as_u16(), challenge) {
        (401, Some(challenge)) => HttpError::AuthRequired(AuthRequiredError::new(challenge)),
        (403, Some(challenge)) => {
            HttpError::InsufficientScope(InsufficientScopeError::new(challenge, None))
        }
        (401 | 403, None) => status_error(&response),
        _ => return Ok(response),
    })
}
