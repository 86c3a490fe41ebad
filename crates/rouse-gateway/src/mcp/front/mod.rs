//! `[front]`: another server's tools, resources and prompts, on `/mcp` beside the events.
//!
//! The route calls [`reroute`] on each request of a caller with such rights. A request for that
//! server reaches [`Front::answer`] through rmcp, with a [`Forwarding`] in its extensions.

mod config;
mod reroute;
mod revisions;
mod sessions;
mod tools;
mod upstream;

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use parking_lot::Mutex;
use rmcp::model::{CustomNotification, ErrorCode, ServerNotification};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use rouse_auth::{CallerSigner, FrontCaller, route_url};
use rouse_connect::Pool;
use rouse_server::{Events, Principal};
use rouse_store::Store;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, mpsc};
use tokio_util::sync::CancellationToken;
use url::Url;

pub use self::config::FrontConfig;
use self::reroute::{CALL_TOOL, LIST_TOOLS};
pub(crate) use self::reroute::{Rerouted, reroute};
use self::sessions::Sessions;
use self::tools::{KnownTools, OWN_PREFIX, is_renamed};
use self::upstream::{Outgoing, Upstream};
use super::tools as own;
use crate::requests::Rejection;

/// Where the server behind finds the key that verifies who is calling.
pub(crate) const KEYS_PATH: &str = "/.well-known/jwks.json";

/// How long a handshake waits for the server behind. Events must work while that is down.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(5);
/// How many progress notifications may wait for a slow client. Later ones are dropped.
const PROGRESS_BACKLOG: usize = 64;

/// Passes requests on to the server that `[front]` names.
pub(crate) struct Front {
    pub(crate) settings: ArcSwapOption<FrontConfig>,
    pub(crate) pool: OnceLock<Pool>,
    store: Store,
    /// The `iss` of the tokens that say who is calling.
    issuer: String,
    signer: OnceCell<CallerSigner>,
    sessions: Sessions,
    known_tools: KnownTools,
    in_flight: Mutex<Vec<Weak<InFlight>>>,
}

/// A request for the server behind, and who made it.
#[derive(Clone)]
pub(crate) struct Forwarding {
    pub(crate) front: Arc<Front>,
    pub(crate) settings: Arc<FrontConfig>,
    pub(crate) method: String,
    pub(crate) caller: FrontCaller,
    pub(crate) principal: Principal,
    /// The scopes that Rouse's own tools declare.
    pub(crate) scopes: Option<Vec<String>>,
}

/// A request that a client of an earlier revision can cancel with another request.
struct InFlight {
    caller: String,
    id: Value,
    cancelled: CancellationToken,
}

fn identity(principal: &Principal) -> String {
    json!([principal.id(), principal.pins()]).to_string()
}

impl Front {
    pub(crate) fn new(
        settings: Option<FrontConfig>,
        store: Store,
        public_url: Option<&Url>,
    ) -> Self {
        Self {
            settings: ArcSwapOption::from_pointee(settings),
            pool: OnceLock::new(),
            store,
            issuer: public_url.map_or("rouse".into(), |url| route_url(url, "")),
            signer: OnceCell::new(),
            sessions: Sessions::default(),
            known_tools: KnownTools::default(),
            in_flight: Mutex::default(),
        }
    }

    /// Closes the sessions that have been idle for long, and never returns.
    pub(crate) async fn close_idle_sessions(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(60)).await;
            self.sessions.close_idle();
        }
    }

    pub(crate) async fn shutdown(&self) {
        self.sessions.close_all().await;
    }

    async fn signer(&self) -> rouse_store::Result<&CallerSigner> {
        let open = || CallerSigner::open(&self.store);
        self.signer.get_or_try_init(open).await
    }

    /// Adds to the reply to a handshake what the caller may use of the server behind. Changes to
    /// lists and resources are not passed on, so those are not advertised.
    pub(crate) async fn advertise(
        &self,
        server: &str,
        caller: &FrontCaller,
        reply: &[u8],
    ) -> Option<Vec<u8>> {
        let mut reply: Value = serde_json::from_slice(reply).ok()?;
        let result = reply.get_mut("result")?;
        let (connection, _) = self.pool.get()?.for_forwarding(server).ok()?;
        // A server that is slow to start goes on starting after the wait.
        let described = tokio::spawn(async move { connection.describe().await });
        let described = tokio::time::timeout(HANDSHAKE_WAIT, described).await;
        let described = described.ok().and_then(|it| it.ok()?.ok());
        let offered = described.as_ref().map(|it| json!(it.capabilities));
        let (resources, prompts) = (
            caller.rights.may_read_resources(),
            caller.rights.may_get_prompts(),
        );
        for (name, is_allowed) in [
            ("resources", resources),
            ("prompts", prompts),
            ("completions", resources || prompts),
        ] {
            if is_allowed && offered.as_ref().is_none_or(|it| it[name].is_object()) {
                result["capabilities"][name] = json!({});
            }
        }
        if let Some(instructions) = described.and_then(|it| it.instructions) {
            result["instructions"] = rouse_connect::redact(&instructions).into();
        }
        Some(reply.to_string().into_bytes())
    }

    /// Cancels the caller's request with this id. Two clients with one token may both have used the
    /// id, and then neither request is cancelled.
    pub(crate) fn cancel(&self, principal: &Principal, id: &Value) {
        let (caller, all) = (identity(principal), self.in_flight.lock());
        let all = all.iter().filter_map(Weak::upgrade);
        if let [only] = &Vec::from_iter(all.filter(|it| it.caller == caller && it.id == *id))[..] {
            only.cancelled.cancel();
        }
    }

    /// Answers a request that [`reroute`] has renamed.
    pub(crate) async fn answer(
        &self,
        request: &Forwarding,
        params: Option<Value>,
        events: &Events,
        context: &RequestContext<RoleServer>,
    ) -> Result<Value, ErrorData> {
        let in_flight = Arc::new(InFlight {
            caller: identity(&request.principal),
            id: json!(context.id),
            cancelled: context.ct.child_token(),
        });
        {
            let mut all = self.in_flight.lock();
            all.retain(|it| it.strong_count() > 0);
            all.push(Arc::downgrade(&in_flight));
        }
        let exchange = Exchange {
            front: self,
            request,
            identity: &in_flight.caller,
            is_current: context
                .protocol_version()
                .is_some_and(|it| !it.has_initialize()),
            context,
        };
        let params = params.filter(Value::is_object).unwrap_or_else(|| json!({}));
        let answer = async {
            match &*request.method {
                CALL_TOOL => exchange.call_tool(params, events).await,
                LIST_TOOLS => exchange.list_tools(params).await,
                _ => {
                    exchange
                        .pass_on(&exchange.open().await?, params, Vec::new())
                        .await
                }
            }
        };
        let answer = in_flight.cancelled.run_until_cancelled(answer).await;
        let result = answer
            .ok_or_else(|| ErrorData::internal_error("the request was cancelled", None))??;
        revisions::for_client(&request.method, result, exchange.is_current).ok_or_else(|| {
            let message =
                "the server needs more input, which takes a client of MCP 2026-07-28 or later";
            ErrorData::invalid_request(message, None)
        })
    }
}

/// One request on its way through.
struct Exchange<'a> {
    front: &'a Front,
    request: &'a Forwarding,
    identity: &'a str,
    /// Whether the client speaks revision 2026-07-28 or a later one.
    is_current: bool,
    context: &'a RequestContext<RoleServer>,
}

impl<'a> Exchange<'a> {
    async fn open(&self) -> Result<Upstream<'a>, ErrorData> {
        let Forwarding {
            settings, caller, ..
        } = self.request;
        Upstream::open(self.front, settings, caller, self.identity).await
    }

    fn may_call(&self, upstream: &Upstream<'_>, tool: &str) -> bool {
        self.request.caller.may_call(tool) && upstream.config.tools.allows(tool)
    }

    async fn list_tools(&self, params: Value) -> Result<Value, ErrorData> {
        let (upstream, known) = (self.open().await?, &self.front.known_tools);
        let is_first = params["cursor"].is_null();
        let mut page = match upstream.server.capabilities.tools {
            Some(_) => self.pass_on(&upstream, params, Vec::new()).await?,
            None => json!({}),
        };
        known.learn(&page, is_first);
        let may_call = |tool: &str| self.may_call(&upstream, tool);
        known.edit(&mut page, may_call, self.request.scopes.as_deref());
        Ok(page)
    }

    async fn call_tool(&self, mut params: Value, events: &Events) -> Result<Value, ErrorData> {
        let name = params["name"].as_str().unwrap_or_default().to_owned();
        let known = &self.front.known_tools;
        if self.request.caller.may_call(&name) && !is_renamed(&name) {
            let is_shared_name = own::is_own(&name);
            let upstream = async {
                let upstream = self.open().await?;
                if is_shared_name || (upstream.server.is_current && upstream.server.takes_headers) {
                    known.look_up(&name, &upstream).await?;
                }
                Ok::<_, ErrorData>(upstream)
            };
            match upstream.await {
                _ if is_shared_name && !known.has(&name) => {}
                Err(error) => return Err(error),
                Ok(upstream) if self.may_call(&upstream, &name) => {
                    let headers = known.headers(&name, &params["arguments"]);
                    let outcome = self.pass_on(&upstream, params, headers).await;
                    // The tool has changed, so the next call looks it up again.
                    if outcome
                        .as_ref()
                        .is_err_and(|it| it.code == ErrorCode::HEADER_MISMATCH)
                    {
                        known.forget(&name);
                    }
                    return outcome;
                }
                Ok(_) => {}
            }
        }
        // For any other name, this gives the error that a tool does not exist.
        if is_renamed(&name) {
            params["name"] = name[OWN_PREFIX.len()..].into();
        }
        let call = serde_json::from_value(params);
        let call = call.map_err(|it| ErrorData::invalid_params(it.to_string(), None))?;
        Ok(json!(own::call(events, call, self.context).await?))
    }

    /// Sends the client's request, and relays its progress.
    async fn pass_on(
        &self,
        upstream: &Upstream<'_>,
        mut params: Value,
        headers: Vec<(String, String)>,
    ) -> Result<Value, ErrorData> {
        // Rouse advertises no tasks, and could not bring back the result of one.
        if let Some(params) = params.as_object_mut() {
            params.retain(|key, _| key != "task" && key != "_meta");
        }
        let given = &self.context.meta.0.0;
        let mut meta =
            revisions::meta_to_pass(given, self.is_current && upstream.server.is_current);
        let token = given.get("progressToken");
        if token.is_some() {
            meta.insert("progressToken".into(), rouse_ids::random_hex::<8>().into());
        }
        let (progress, mut reports) = mpsc::channel(PROGRESS_BACKLOG);
        let sent = upstream.send(Outgoing {
            method: &self.request.method,
            params,
            meta,
            headers,
            progress,
        });
        // This ends after the request has, since that drops the channel's senders.
        let relay = async {
            while let Some(mut report) = reports.recv().await {
                let (Some(token), true) = (token, report.is_object()) else {
                    continue;
                };
                report["progressToken"] = token.clone();
                rouse_connect::Redactor::default().conceal(&mut report);
                let report = CustomNotification::new("notifications/progress", Some(report));
                let report = ServerNotification::CustomNotification(report);
                let _ = self.context.peer.send_notification(report).await;
            }
        };
        tokio::join!(sent, relay).0
    }
}

/// `GET /.well-known/jwks.json`.
pub(crate) async fn handle_keys(State(front): State<Arc<Front>>) -> Response {
    if front.settings.load().is_none() {
        return StatusCode::NOT_FOUND.into_response();
    }
    match front.signer().await {
        Ok(signer) => Json(signer.key_set()).into_response(),
        Err(error) => Rejection::store(error).respond("mcp"),
    }
}
