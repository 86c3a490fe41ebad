//! A server at the far end of a pipe: a child's stdio, a channel in this process, or the
//! stream of HTTP+SSE.
//!
//! rmcp hands each notification to a task of its own, which loses their order. So a [`StreamRouter`]
//! takes a stream's notifications out of the transport before rmcp sees them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, CustomNotification, GetExtensions, GetMeta,
    JsonRpcMessage, ServerJsonRpcMessage, ServerNotification, ServerResult,
};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::transport::Transport;
use rmcp::{Peer, RoleClient};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, error::TrySendError};

use super::tap::{Tap, Taps};
use super::{Frame, Frames, plain};
use crate::Error;

/// How far one stream's reader may fall behind before the stream is reopened from its cursor.
const BACKLOG: usize = 1024;

/// Where one request's notifications go. It travels in the request's extensions, so that the router
/// has it before the server can answer.
#[derive(Clone)]
struct Route {
    queue: mpsc::Sender<CustomNotification>,
    overrun: Arc<AtomicBool>,
    /// Taking the request out cancels it.
    request: Weak<Mutex<Option<Pending>>>,
}

/// A transport that sends each stream's notifications, in order, to that stream's queue.
pub(super) struct StreamRouter<T> {
    inner: T,
    routes: HashMap<String, Route>,
    /// A notification that waits for room. It lives here since `receive` may be cancelled.
    held: Option<(Route, CustomNotification)>,
    /// Set when the result of `server/discover` passes.
    discovered: Arc<AtomicBool>,
    taps: Taps,
}

impl<T> StreamRouter<T> {
    pub(super) fn new(inner: T, discovered: Arc<AtomicBool>, taps: Taps) -> Self {
        Self {
            inner,
            routes: HashMap::new(),
            held: None,
            discovered,
            taps,
        }
    }

    fn route(&mut self, id: &str, notification: CustomNotification) {
        let Some(route) = self.routes.get(id) else {
            return;
        };
        match route.queue.try_send(notification) {
            Ok(()) => {}
            // Waiting stalls the whole pipe, so wait only if no cursor allows a replay.
            Err(TrySendError::Full(notification)) if !has_cursor(&notification) => {
                self.held = Some((route.clone(), notification));
            }
            Err(_) => {
                route.overrun.store(true, Ordering::Release);
                // Cancel now, or the server sends its whole backlog in vain while the queue drains.
                drop(route.request.upgrade().and_then(|it| it.lock().take()));
                self.routes.remove(id);
            }
        }
    }
}

fn has_cursor(notification: &CustomNotification) -> bool {
    let cursor = notification
        .params
        .as_ref()
        .and_then(|params| params.get("cursor"));
    cursor.is_some_and(Value::is_string)
}

/// Hands a route over once, so that no copy of the request keeps its queue open.
#[derive(Clone)]
struct Handover(Arc<Mutex<Option<Route>>>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for StreamRouter<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send + 'static {
        // Only before the map grows, so that opening many streams is not quadratic.
        if self.routes.len() == self.routes.capacity() {
            self.routes.retain(|_, route| !route.queue.is_closed());
        }
        if let JsonRpcMessage::Request(request) = &message
            && let Some(Handover(route)) = request.request.extensions().get()
            && let Some(route) = route.lock().take()
        {
            self.routes.insert(request.id.to_string(), route);
        }
        if let JsonRpcMessage::Request(request) = &message
            && let Some(tap) = request.request.extensions().get::<Weak<Tap>>()
        {
            let token = request.request.get_meta().get_progress_token();
            self.taps.add(json!(request.id), json!(token), tap.clone());
        }
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            if let Some((route, _)) = &self.held {
                let room = route.queue.clone().reserve_owned().await;
                if let (Ok(room), Some((_, notification))) = (room, self.held.take()) {
                    room.send(notification);
                }
            }
            let Some(message) = self.inner.receive().await else {
                self.routes.clear();
                return None;
            };
            if matches!(&message, JsonRpcMessage::Response(response)
                if matches!(response.result, ServerResult::DiscoverResult(_)))
            {
                self.discovered.store(true, Ordering::Release);
            }
            let answered = match &message {
                JsonRpcMessage::Response(response) => Some(&response.id),
                JsonRpcMessage::Error(error) => error.id.as_ref(),
                _ => None,
            };
            if let Some(id) = answered {
                self.routes.remove(&id.to_string());
            }
            let JsonRpcMessage::Notification(envelope) = message else {
                return Some(message);
            };
            match (
                envelope.notification.get_meta().subscription_id(),
                envelope.notification,
            ) {
                (Some(id), ServerNotification::CustomNotification(notification)) => {
                    self.route(&id.to_string(), notification);
                }
                (_, other) => return Some(JsonRpcMessage::notification(other)),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), Self::Error>> + Send {
        self.inner.close()
    }
}

/// A request that is cancelled on the server when dropped; rmcp's own handle is not.
pub(super) struct Pending(Option<RequestHandle<RoleClient>>);

impl Pending {
    pub(super) async fn send(
        peer: &Peer<RoleClient>,
        request: ClientRequest,
    ) -> Result<Self, Error> {
        Self::send_with(peer, request, PeerRequestOptions::no_options()).await
    }

    pub(super) async fn send_with(
        peer: &Peer<RoleClient>,
        request: ClientRequest,
        options: PeerRequestOptions,
    ) -> Result<Self, Error> {
        let handle = peer
            .send_cancellable_request(request, options)
            .await
            .map_err(Error::from_service)?;
        Ok(Self(Some(handle)))
    }

    pub(super) async fn outcome(mut self) -> Result<Value, Error> {
        let answer = match &mut self.0 {
            Some(handle) => (&mut handle.rx).await.ok(),
            None => None,
        };
        self.0 = None;
        let answer = answer.ok_or_else(Error::disconnected)?;
        plain(answer.map_err(Error::from_service)?)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(handle.cancel(None));
        }
    }
}

pub(super) async fn send(
    peer: &Peer<RoleClient>,
    mut request: ClientRequest,
) -> Result<Frames, Error> {
    let (queue, notifications) = mpsc::channel(BACKLOG);
    let overrun = Arc::new(AtomicBool::new(false));
    let pending = Arc::new(Mutex::new(None));
    let route = Route {
        request: Arc::downgrade(&pending),
        queue,
        overrun: Arc::clone(&overrun),
    };
    request
        .extensions_mut()
        .insert(Handover(Arc::new(Mutex::new(Some(route)))));
    let sent = Pending::send(peer, request).await?;
    *pending.lock() = Some(sent);

    let notifications = stream::unfold(notifications, |mut queue| async {
        queue
            .recv()
            .await
            .map(|notification| (Ok(Frame::from(notification)), queue))
    });
    let last = stream::once(async move {
        let pending = pending.lock().take();
        match pending.filter(|_| !overrun.load(Ordering::Acquire)) {
            Some(pending) => pending.outcome().await.map(Frame::Result),
            None => Ok(Frame::Overrun),
        }
    });
    Ok(notifications.chain(last).boxed())
}
