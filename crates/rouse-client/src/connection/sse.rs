//! A server behind HTTP+SSE, the transport of revision 2024-11-05.
//!
//! One long GET brings all of the server's messages. Its first event names the address to which
//! the client posts its own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http::StatusCode;
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use sse_stream::Sse;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::endpoint::Endpoint;
use super::raw_http::{is_event_stream, status_error};
use super::tap::Taps;
use crate::error::{Error, ErrorKind, HttpError};

/// Any other kind of stream may stay silent for ever.
const FIRST_EVENT: Duration = Duration::from_secs(10);

/// One session with such a server. It lasts as long as its stream.
pub(super) struct SseTransport {
    endpoint: Arc<Endpoint>,
    post_url: Arc<str>,
    events: BoxStream<'static, Result<Sse, Error>>,
    taps: Taps,
    ended: CancellationToken,
}

impl SseTransport {
    /// Returns `None` if the endpoint is not such a server.
    pub(super) async fn open(endpoint: &Arc<Endpoint>, taps: Taps) -> Result<Option<Self>, Error> {
        let response = endpoint.request(&endpoint.url, None, &endpoint.headers);
        let response = response.await.map_err(|error| Error::from_http(&error))?;
        if !response.status().is_success() || !is_event_stream(&response) {
            return Ok(None);
        }
        let base = response.url().clone();
        let mut events = endpoint.events(response);
        let first = async {
            while let Some(Ok(event)) = events.next().await {
                if event.event.as_deref() == Some("endpoint") {
                    return event.data;
                }
            }
            None
        };
        let Ok(Some(named)) = tokio::time::timeout(FIRST_EVENT, first).await else {
            return Ok(None);
        };
        // The credentials are for this origin only.
        let is_same_origin = |url: &Url| url.origin() == base.origin();
        let Some(post_url) = base.join(named.trim()).ok().filter(is_same_origin) else {
            let message = "the server asks for its messages at another origin; use the URL by \
                           which it knows itself";
            return Err(Error::new(ErrorKind::Configuration, message));
        };
        Ok(Some(Self {
            endpoint: Arc::clone(endpoint),
            post_url: post_url.as_str().into(),
            events,
            taps,
            ended: CancellationToken::new(),
        }))
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = HttpError;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), HttpError>> + Send + 'static {
        let (endpoint, url) = (Arc::clone(&self.endpoint), Arc::clone(&self.post_url));
        let ended = self.ended.clone();
        async move {
            let response = endpoint.request(&url, Some(&message), &endpoint.headers);
            let response = response.await?;
            match response.status() {
                status if status.is_success() => Ok(()),
                StatusCode::NOT_FOUND => {
                    ended.cancel();
                    Err(HttpError::SessionExpired)
                }
                _ => Err(status_error(&response)),
            }
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let next = self.ended.run_until_cancelled(self.events.next());
            let event = next.await??.ok()?;
            if let (None | Some("message"), Some(data)) = (event.event.as_deref(), event.data) {
                self.taps.see(data.as_bytes());
                if let Ok(message) = serde_json::from_str(&data) {
                    return Some(message);
                }
            }
        }
    }

    async fn close(&mut self) -> Result<(), HttpError> {
        self.ended.cancel();
        Ok(())
    }
}
