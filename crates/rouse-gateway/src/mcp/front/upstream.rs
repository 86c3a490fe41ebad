//! One caller's way to the server behind.

use std::sync::Arc;

use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use rouse_auth::FrontCaller;
use rouse_client::{Connection, Forwarded, ServerDescription};
use rouse_connect::{Pool, Redactor, ServerConfig};
use rouse_protocol::{JsonObject, header};
use serde_json::Value;
use tokio::sync::mpsc;

use super::reroute::name_of;
use super::{Front, FrontConfig};

/// The header and the key of `_meta` that hold the token which says who is calling.
const CALLER_HEADER: &str = "rouse-caller";
const CALLER_META: &str = "rouse/caller";

/// The connection that serves one caller.
pub(super) struct Upstream<'a> {
    front: &'a Front,
    caller: &'a FrontCaller,
    pool: &'a Pool,
    name: String,
    connection: Arc<Connection>,
    pub(super) config: ServerConfig,
    pub(super) server: ServerDescription,
}

/// A request for the server behind.
pub(super) struct Outgoing<'a> {
    pub(super) method: &'a str,
    pub(super) params: Value,
    pub(super) meta: JsonObject,
    pub(super) headers: Vec<(String, String)>,
    pub(super) progress: mpsc::Sender<Value>,
}

impl<'a> Outgoing<'a> {
    pub(super) fn new(method: &'a str, params: Value) -> Self {
        Self {
            method,
            params,
            meta: JsonObject::new(),
            headers: Vec::new(),
            progress: mpsc::channel(1).0,
        }
    }
}

/// Logs the cause, which is for the owner. In particular, a refusal of Rouse's credentials must not
/// look like one of the caller's.
fn failure(cause: impl std::fmt::Display, outcome: &str) -> ErrorData {
    tracing::warn!("cannot use the server behind [front]: {cause}");
    let message = format!("the server behind Rouse failed, and Rouse's log says why. {outcome}");
    ErrorData::internal_error(message, None)
}

fn not_sent(cause: impl std::fmt::Display) -> ErrorData {
    failure(cause, "The request was not passed on")
}

impl<'a> Upstream<'a> {
    /// `identity` differs between any two callers who must not share a session.
    pub(super) async fn open(
        front: &'a Front,
        settings: &FrontConfig,
        caller: &'a FrontCaller,
        identity: &str,
    ) -> Result<Self, ErrorData> {
        let name = settings.server.clone();
        let pool = front
            .pool
            .get()
            .ok_or_else(|| not_sent("Rouse is starting"))?;
        let (shared, config) = pool.for_forwarding(&name).map_err(not_sent)?;
        let server = shared.describe().await;
        let server = server.map_err(|error| not_sent(pool.explain(&name, &error)))?;
        let connection = if server.has_session && !settings.share_session {
            let (key, most) = (format!("{name} {identity}"), settings.sessions());
            front.sessions.of(key, &shared, most).ok_or_else(|| {
                let message = format!(
                    "{most} callers are using the server behind Rouse (front.sessions), so the \
                     request was not passed on; try again"
                );
                ErrorData::internal_error(message, None)
            })?
        } else {
            Arc::new(shared)
        };
        Ok(Self {
            front,
            caller,
            pool,
            name,
            connection,
            config,
            server,
        })
    }

    /// Sends a request once, and returns the result or the error as the server gave it, but for
    /// any of Rouse's secrets.
    pub(super) async fn send(&self, mut request: Outgoing<'_>) -> Result<Value, ErrorData> {
        let signer = self.front.signer().await.map_err(not_sent)?;
        let token = signer.sign(self.caller, &self.front.issuer, &self.name);
        let token = token.map_err(not_sent)?;
        request
            .meta
            .insert(CALLER_META.into(), token.clone().into());
        request.headers.push((CALLER_HEADER.into(), token));
        if let Some(name) = name_of(request.method, &request.params) {
            let name = header::encode(name).into_owned();
            request.headers.push((header::MCP_NAME.into(), name));
        }
        let forwarded = Forwarded {
            method: request.method.into(),
            params: match request.params {
                Value::Object(params) => params,
                _ => JsonObject::new(),
            },
            meta: request.meta,
            headers: request.headers,
            progress: request.progress,
        };
        let timeout = match request.method.ends_with("/list") {
            true => self.config.timeout,
            false => self.config.tool_timeout,
        };
        let connection = Connection::clone(&self.connection).with_timeout(timeout);
        let concealed = |mut json: Value| {
            Redactor::default().conceal(&mut json);
            json
        };
        let error = match connection.forward(&forwarded).await {
            Ok(result) => return Ok(concealed(result)),
            Err(error) => error,
        };
        let Some(reply) = error.reply() else {
            let cause = match error.is_timeout() {
                true => {
                    format!("{error}; `timeout` and `tool_timeout` of the server set the limits")
                }
                false => self.pool.explain(&self.name, &error),
            };
            return Err(failure(
                cause,
                "The request may or may not have taken effect",
            ));
        };
        let (message, data) = (rouse_connect::redact(&reply.message), reply.data.clone());
        Err(ErrorData::new(
            ErrorCode(reply.code),
            message,
            data.map(concealed),
        ))
    }
}
