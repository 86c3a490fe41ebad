//! Requests to one server, over any transport.

mod child;
#[cfg(unix)]
mod dense_lines;
mod endpoint;
#[cfg(feature = "internal")]
mod forward;
mod http;
mod in_process;
mod link;
mod mirror;
mod pipe;
mod raw_http;
mod sse;
mod tap;
mod tokens;
mod tools;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use rmcp::model::{CustomNotification, ServerResult};
use rmcp::{ServerHandler, ServiceExt};
use rouse_protocol::wire::{ListParams, ListResult, UnsubscribeParams};
use rouse_protocol::{ErrorKind as WireKind, method};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use url::Url;

pub use self::child::Child;
use self::child::Restarts;
pub use self::endpoint::Http;
#[cfg(feature = "internal")]
pub use self::forward::{Forwarded, ServerDescription};
use self::link::{OpenConnection, Server};
use self::mirror::Marks;
pub use self::tokens::{TokenFuture, TokenRejection, TokenSource};
use crate::{Error, ErrorKind, EventDescriptor, JsonObject};

/// Only a server whose pages never end gets this far.
const MAX_LIST_PAGES: usize = 1000;

const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A connection to one MCP server, shared by its clones and by any number of subscriptions.
///
/// It connects when first used, and again when needed.
#[derive(Clone)]
pub struct Connection {
    shared: Arc<Shared>,
    timeout: Duration,
}

struct Shared {
    server: Arc<Server>,
    current: Mutex<Current>,
    marks: Marks,
    closed: CancellationToken,
}

impl Shared {
    fn new(server: Arc<Server>, closed: CancellationToken) -> Self {
        Self {
            server,
            current: Mutex::default(),
            marks: Marks::default(),
            closed,
        }
    }
}

#[derive(Default)]
struct Current {
    link: Option<Arc<OpenConnection>>,
    restarts: Restarts,
}

/// One message in answer to a request.
pub(crate) enum Frame {
    Notification {
        method: String,
        params: Value,
    },
    Result(Value),
    /// The reader fell behind, so the request was given up after the frames before this one.
    Overrun,
}

/// Dropping it cancels the request.
pub(crate) type Frames = BoxStream<'static, Result<Frame, Error>>;

/// rmcp picks a result's type by its shape, so it is turned back into plain JSON.
fn plain(result: ServerResult) -> Result<Value, Error> {
    match result {
        ServerResult::CustomResult(result) => Ok(result.0),
        other => serde_json::to_value(other).map_err(|error| Error::malformed("result", error)),
    }
}

fn too_many_pages() -> Error {
    Error::malformed("list", format_args!("it has over {MAX_LIST_PAGES} pages"))
}

impl From<CustomNotification> for Frame {
    fn from(notification: CustomNotification) -> Self {
        let params = notification
            .params
            .unwrap_or_else(|| JsonObject::new().into());
        Self::Notification {
            method: notification.method,
            params,
        }
    }
}

pub(crate) fn parse<T: DeserializeOwned>(what: &str, json: Value) -> Result<T, Error> {
    serde_json::from_value(json).map_err(|error| Error::malformed(what, error))
}

impl Connection {
    /// A server on Streamable HTTP, or on the older HTTP+SSE transport if it refuses that. Fails if
    /// the URL's scheme or a header cannot be used.
    pub fn http(server: Http) -> Result<Self, Error> {
        Ok(Self::new(Server::Http(Arc::new(server.try_into()?))))
    }

    /// A server on the stdio of a child process: a [`Child`], or a closure that gives its command.
    ///
    /// A child that keeps exiting is restarted with a growing delay, of up to 30 seconds.
    pub fn child(server: impl Into<Child>) -> Self {
        Self::new(Server::Child(server.into()))
    }

    /// An rmcp server in this process.
    pub fn in_process(server: impl ServerHandler + Clone) -> Self {
        Self::new(Server::InProcess(Box::new(move || {
            let (ours, theirs) = in_process::pair();
            let server = server.clone();
            // The client's side reports any failure, as a closed connection.
            tokio::spawn(async move { server.serve(theirs).await.ok()?.waiting().await.ok() });
            ours
        })))
    }

    fn new(server: Server) -> Self {
        Self {
            shared: Arc::new(Shared::new(server.into(), CancellationToken::new())),
            timeout: Duration::from_secs(60),
        }
    }

    /// How long this handle waits for an answer, connecting included. The default is a minute. An
    /// open push stream has no timeout, but fails if its heartbeats stop.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Lists the event types that the server offers to this client. Over HTTP, a type with illegal
    /// `x-mcp-header` marks is left out.
    pub async fn list(&self) -> Result<Vec<EventDescriptor>, Error> {
        match self.list_pages().await {
            // A server that starts during the handshake looks like an old one without events. That
            // would end subscriptions permanently, so a second handshake has to confirm it.
            Err(error) if error.kind() == ErrorKind::Unsupported => self.list_pages().await,
            listed => listed,
        }
    }

    async fn list_pages(&self) -> Result<Vec<EventDescriptor>, Error> {
        let (mut events, mut params) = (Vec::new(), ListParams::default());
        for _ in 0..MAX_LIST_PAGES {
            let request = to_json(&params)?;
            let reply = self.send(method::LIST, &request, read_result).await?;
            let page: ListResult = parse("list", reply)?;
            events.extend(page.events);
            params.cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if params.cursor.is_none() {
                if matches!(*self.shared.server, Server::Http(_)) {
                    self.shared.marks.learn(&mut events);
                }
                return Ok(events);
            }
        }
        Err(too_many_pages())
    }

    /// Ends a webhook subscription on the server, such as one that an earlier process left.
    /// It is no error if there is none.
    pub async fn unsubscribe(
        &self,
        name: &str,
        arguments: &JsonObject,
        callback: &Url,
    ) -> Result<(), Error> {
        let params = UnsubscribeParams::new(name, arguments.clone(), callback.as_str());
        match self.request(method::UNSUBSCRIBE, &params).await {
            Err(error) if error.kind() != ErrorKind::Stale => Err(error),
            _ => Ok(()),
        }
    }

    /// Closes the connection for all who share it, and waits for a child process to end.
    pub async fn close(&self) {
        self.shared.closed.cancel();
        let link = self.shared.current.lock().await.link.take();
        if let Some(link) = link {
            link.close().await;
        }
    }

    pub(crate) async fn request(
        &self,
        method: &str,
        params: &impl Serialize,
    ) -> Result<Value, Error> {
        self.exchange(method, params, read_result).await
    }

    /// Returns once the first frame is there, which is all that the timeout covers (U11).
    pub(crate) async fn stream(&self, params: &impl Serialize) -> Result<Frames, Error> {
        let closed = &self.shared.closed;
        self.exchange(method::STREAM, params, |mut frames| async move {
            let first = frames.next().await.ok_or_else(Error::disconnected)??;
            let frames = futures_util::stream::iter([Ok(first)]).chain(frames);
            Ok(frames.take_until(closed.clone().cancelled_owned()).boxed())
        })
        .await
    }

    /// On a header mismatch, lists again and retries, as the type's marks may have changed (B5).
    async fn exchange<T, F: Future<Output = Result<T, Error>>>(
        &self,
        method: &str,
        params: &impl Serialize,
        read: impl Fn(Frames) -> F,
    ) -> Result<T, Error> {
        let params = to_json(params)?;
        match self.send(method, &params, &read).await {
            Err(error)
                if error
                    .reply()
                    .is_some_and(|reply| reply.kind() == WireKind::HeaderMismatch) =>
            {
                self.list().await?;
                self.send(method, &params, &read).await
            }
            outcome => outcome,
        }
    }

    async fn send<T, F: Future<Output = Result<T, Error>>>(
        &self,
        method: &str,
        params: &Value,
        read: impl FnOnce(Frames) -> F,
    ) -> Result<T, Error> {
        let headers = self.shared.marks.headers(params);
        self.on_link(method, |link| async move {
            read(link.send(method, params.clone(), &headers).await?).await
        })
        .await
    }

    /// Runs `work` within the timeout, and drops the link if the error suggests that it is broken.
    async fn on_link<T, F: Future<Output = Result<T, Error>>>(
        &self,
        method: &str,
        work: impl FnOnce(Arc<OpenConnection>) -> F,
    ) -> Result<T, Error> {
        let mut used = None;
        let attempt = tokio::time::timeout(self.timeout, async {
            work(Arc::clone(used.insert(self.link().await?))).await
        });
        let outcome = tokio::select! {
            biased;
            () = self.shared.closed.cancelled() => {
                return Err(Error::new(ErrorKind::Closed, "the connection is closed"));
            }
            outcome = attempt => outcome.unwrap_or_else(|_| Err(Error::timeout(method, self.timeout))),
        };
        let broken = used.filter(|link| {
            (outcome.as_ref()).is_err_and(|error| needs_reconnect(error, method, link))
        });
        if let Some(link) = broken {
            // The lock is held until a child has ended, so that two never run at once.
            let mut current = self.shared.current.lock().await;
            current.link.take_if(|current| Arc::ptr_eq(current, &link));
            if !link.is_http() {
                link.close().await;
            }
        }
        outcome
    }

    async fn link(&self) -> Result<Arc<OpenConnection>, Error> {
        let server = &*self.shared.server;
        let mut current = self.shared.current.lock().await;
        let link = match (current.link.take().filter(|link| !link.is_closed()), server) {
            (Some(link), _) => link,
            (None, Server::Child(_)) => {
                Arc::new(current.restarts.pace(OpenConnection::open(server)).await?)
            }
            (None, _) => Arc::new(OpenConnection::open(server).await?),
        };
        Ok(Arc::clone(current.link.insert(link)))
    }
}

fn to_json(params: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(params)
        .map_err(|error| Error::new(ErrorKind::Configuration, error.to_string()))
}

async fn read_result(mut frames: Frames) -> Result<Value, Error> {
    while let Some(frame) = frames.next().await {
        if let Frame::Result(result) = frame? {
            return Ok(result);
        }
    }
    Err(Error::disconnected())
}

fn needs_reconnect(error: &Error, method: &str, link: &OpenConnection) -> bool {
    let is_list = matches!(method, method::LIST | tools::LIST);
    match error.kind() {
        // The server that comes back may be a different version.
        ErrorKind::Unreachable if link.is_http() => true,
        // A session may be tied to the user who opened it, and the next token may be another's.
        ErrorKind::Unauthorized => link.is_http(),
        ErrorKind::Unsupported => link.is_stateless(),
        // The server may have forgotten the session, and reported that with an error of its own.
        ErrorKind::Server => is_list && link.is_http(),
        // A child is shared, so it is replaced only when it is idle and cannot even list.
        ErrorKind::Unreachable => is_list && !link.is_busy(),
        _ => false,
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let over = match *self.shared.server {
            Server::Http(_) => "http",
            Server::Child(_) => "child",
            Server::InProcess(_) => "in process",
        };
        f.debug_struct("Connection")
            .field("over", &over)
            .finish_non_exhaustive()
    }
}
