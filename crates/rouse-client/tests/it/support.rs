use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CustomNotification, CustomRequest, CustomResult, DiscoverResult, ErrorCode, GetMeta,
    ProtocolVersion, ServerConfig, ServerNotification,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use rouse_client::{Connection, Http, Subscription, Update};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use url::Url;

pub(crate) const NAME: &str = "order.paid";
pub(crate) const ALL_MODES: &[&str] = &["poll", "push", "webhook"];

/// Answers `events/list` itself, a type to a page, and passes other requests to the test.
#[derive(Clone)]
pub(crate) struct Handler {
    pub(crate) capabilities: Value,
    pub(crate) version: ProtocolVersion,
    /// Makes it slow, and a server that has events on the current revision only.
    pub(crate) discovery_takes: Option<Duration>,
    pub(crate) types: Arc<Mutex<Vec<Value>>>,
    calls: mpsc::UnboundedSender<Call>,
}

pub(crate) struct Server {
    pub(crate) handler: Handler,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub(crate) struct Call {
    pub(crate) params: Value,
    pub(crate) context: RequestContext<RoleServer>,
    method: String,
    reply: oneshot::Sender<Result<Value, ErrorData>>,
}

impl Handler {
    fn info(&self) -> ServerConfig {
        ServerConfig::new(serde_json::from_value(self.capabilities.clone()).unwrap())
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        self.discovery_takes
            .map_or_else(|| self.info(), |_| ServerConfig::default())
    }

    async fn discover(&self, _: RequestContext<RoleServer>) -> Result<DiscoverResult, ErrorData> {
        if self.version.has_initialize() {
            return Err(ErrorData::new(
                ErrorCode::METHOD_NOT_FOUND,
                "no such method",
                None,
            ));
        }
        tokio::time::sleep(self.discovery_takes.unwrap_or_default()).await;
        Ok(DiscoverResult::from_server_info(
            self.supported_protocol_versions().into(),
            self.info(),
        ))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        ProtocolVersion::known_up_to(&self.version).into()
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let (method, params) = (request.method, request.params.unwrap_or_default());
        if method == "events/list" {
            let types = self.types.lock();
            let page: usize = params["cursor"]
                .as_str()
                .map_or(0, |page| page.parse().unwrap());
            let next = (page + 1 < types.len()).then(|| (page + 1).to_string());
            let events = Vec::from_iter(types.get(page));
            return Ok(CustomResult(
                json!({ "events": events, "nextCursor": next }),
            ));
        }
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Call {
            params,
            context,
            method,
            reply,
        });
        answer.await.unwrap_or(Ok(json!({}))).map(CustomResult)
    }
}

impl Server {
    pub(crate) fn offering(modes: &[&str]) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        let handler = Handler {
            capabilities: json!({ "extensions": { "io.modelcontextprotocol/events": {} } }),
            version: ProtocolVersion::V_2026_07_28,
            discovery_takes: None,
            types: Arc::new(Mutex::new(vec![json!({ "name": NAME, "delivery": modes })])),
            calls: sender,
        };
        Self { handler, calls }
    }

    pub(crate) fn in_process(&self) -> Connection {
        Connection::in_process(self.handler.clone())
    }

    pub(crate) fn routes(&self) -> axum::Router {
        let handler = self.handler.clone();
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(handler.version.has_initialize());
        let sessions = Arc::new(LocalSessionManager::default());
        let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
        axum::Router::new().route_service("/mcp", service)
    }

    pub(crate) async fn over_http(&self) -> Connection {
        Connection::http(Http::new(serve(self.routes()).await)).unwrap()
    }

    pub(crate) async fn expect(&mut self, method: &str) -> Call {
        let call = soon(self.calls.recv()).await.unwrap();
        assert_eq!(call.method, method);
        call
    }

    /// The next request, however late it comes. `None` once the handler is gone.
    pub(crate) async fn next_call(&mut self) -> Option<Call> {
        self.calls.recv().await
    }

    /// For a paused clock.
    pub(crate) async fn expect_no_call(&mut self) {
        let call = timeout(Duration::from_secs(3600), self.calls.recv()).await;
        assert_eq!(call.ok().flatten().map(|call| call.method), None);
    }
}

/// Serves `routes` on loopback, and gives the URL of `/mcp`.
pub(crate) async fn serve(routes: axum::Router) -> Url {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, routes).into_future());
    url.parse().unwrap()
}

impl Call {
    pub(crate) fn answer(self, result: Value) {
        let _ = self.reply.send(Ok(result));
    }

    pub(crate) fn refuse(self, code: i32, data: Value) {
        let _ = self
            .reply
            .send(Err(ErrorData::new(ErrorCode(code), "no", Some(data))));
    }

    /// Sends `notifications/events/<kind>` on this request's stream.
    pub(crate) async fn notify(&self, kind: &str, params: Value) {
        let method = format!("notifications/events/{kind}");
        let mut notification =
            ServerNotification::CustomNotification(CustomNotification::new(method, Some(params)));
        notification
            .get_meta_mut()
            .set_subscription_id(self.context.id.clone());
        // The client may have cancelled.
        let _ = self.context.peer.send_notification(notification).await;
    }

    pub(crate) async fn cancelled(&self) {
        soon(self.context.ct.cancelled()).await;
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let request = self
            .context
            .extensions
            .get::<http::request::Parts>()
            .unwrap();
        request
            .headers
            .get(name)
            .map(|value| value.to_str().unwrap())
    }
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(100), work)
        .await
        .expect("it did not happen in time")
}

pub(crate) fn event(id: &str, cursor: Option<&str>) -> Value {
    json!({ "eventId": id, "name": NAME, "data": {}, "cursor": cursor })
}

pub(crate) fn describe(update: &Update) -> String {
    match update {
        Update::Event(event) => format!("event {}", event.event_id),
        Update::Cursor(cursor) => format!("cursor {cursor}"),
        Update::Gap => "gap".to_owned(),
        Update::Connected { mode, .. } => format!("connected {mode}"),
        Update::Fault { error, .. } => format!("fault {:?}", error.kind()),
        Update::Ended(error) => format!("ended {:?}", error.kind()),
        other => panic!("{other:?}"),
    }
}

/// Takes and acknowledges the next update.
pub(crate) async fn next(subscription: &mut Subscription) -> Update {
    let batch = soon(subscription.next_batch(1))
        .await
        .expect("the subscription is over");
    let update = batch.updates()[0].clone();
    batch.ack();
    update
}

/// Takes and acknowledges the next updates, which must be these.
pub(crate) async fn expect(subscription: &mut Subscription, wanted: &[&str]) {
    for (place, update) in wanted.iter().enumerate() {
        assert_eq!(
            describe(&next(subscription).await),
            *update,
            "at {place} of {wanted:?}"
        );
    }
}
