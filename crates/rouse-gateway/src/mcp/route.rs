//! `POST /mcp`, and `POST /mcp/{secret}`.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::{HeaderValue, Method, StatusCode, Uri};
use http_body_util::BodyExt;
use rouse_auth::{Authenticator, Purpose};
use rouse_protocol::{Error, ErrorKind};
use rouse_server::internal::{RawReply, listen};
use serde::Deserialize;
use serde_json::Value;

use super::endpoint::{Endpoint, refuse_foreign};
use super::front::{Forwarding, Front, Rerouted, reroute};
use super::messages::{is_stream, keep_with};
use super::server::McpServer;
use super::streams::OpenStreams;
use super::tools;
use crate::requests::{Rejection, Upload, require};
use crate::rollout::{Rollout, outdated};

/// The state of the `/mcp` route.
pub(crate) struct McpRoute {
    pub endpoint: Endpoint<McpServer>,
    pub auth: Arc<Authenticator>,
    pub rollout: Rollout,
    pub streams: Arc<OpenStreams>,
    pub front: Arc<Front>,
}

pub(crate) async fn handle(State(route): State<Arc<McpRoute>>, request: Request) -> Response {
    let outcome = serve(&route, request, None).await;
    outcome.unwrap_or_else(|rejection| rejection.respond("mcp"))
}

pub(crate) async fn handle_secret_url(
    State(route): State<Arc<McpRoute>>,
    Path(secret): Path<String>,
    mut request: Request,
) -> Response {
    // Remove the secret from the path. Keep the rest of the URI, which names the host on HTTP/2.
    let mut uri = request.uri().clone().into_parts();
    uri.path_and_query = "/mcp".parse().ok();
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    let outcome = serve(&route, request, Some(&secret)).await;
    outcome.unwrap_or_else(|rejection| rejection.respond("mcp"))
}

async fn serve(
    route: &McpRoute,
    request: Request,
    url_secret: Option<&str>,
) -> Result<Response, Rejection> {
    let (McpRoute { endpoint, auth, .. }, (mut request, upload)) = (route, Upload::split(request));
    let caller = match url_secret {
        Some(secret) => auth.caller(&request, secret, Purpose::SecretUrl).await?,
        None => auth
            .bearer(&request, Purpose::Mcp)
            .await
            .map_err(|error| match auth.oauth() {
                Some(oauth) => Rejection::from(error).with_sign_in(&oauth.challenge_parameters()),
                None => error.into(),
            })?,
    };
    require(Method::POST, &request)?;
    let (mut body, admission) = endpoint.messages.read(upload).await?;

    // A client with a secret URL must not be sent to sign in.
    let mut oauth = (auth.oauth()).filter(|_| url_secret.is_none() && lists_tools(&body));
    request.extensions.insert(caller.principal.clone());
    if let Some(token) = caller.access_token.clone() {
        request.extensions.insert(token);
    }
    let (mut handshake, mut is_forwarded) = (None, false);
    if let Some((front_caller, settings)) = caller
        .front
        .and_then(|it| Some((it, route.front.settings.load_full()?)))
    {
        let rerouted = async { reroute(&mut request, &mut body, &front_caller.rights) };
        match admission.run(rerouted).await {
            Rerouted::No => {}
            Rerouted::Handshake => handshake = Some((front_caller, settings)),
            Rerouted::Cancellation(id) => route.front.cancel(&caller.principal, &id),
            Rerouted::Forward(method) => {
                is_forwarded = true;
                request.extensions.insert(Forwarding {
                    front: Arc::clone(&route.front),
                    settings,
                    method,
                    caller: front_caller,
                    principal: caller.principal.clone(),
                    scopes: oauth.take().map(|it| it.requested_scopes().to_vec()),
                });
            }
        }
    }
    let raw_reply = RawReply::offer(&mut request);
    let answer = admission.run(async {
        listen::reroute(&mut request, &mut body);
        let request = Request::from_parts(request, Body::from(body));
        endpoint.service.handle(request).await
    });
    let response = answer.await;
    refuse_foreign(response.status())?;
    // Boxed, since few callers have such a token and its future is large.
    let expiry = (caller.access_token).map(|token| Box::pin(async move { token.expired().await }));
    let expiry = async {
        match expiry {
            Some(expiry) => expiry.await,
            None => std::future::pending().await,
        }
    };
    let response = raw_reply.reply(expiry).unwrap_or(response).into_response();
    if is_stream(&response) {
        let stream = route.streams.add(caller.principal);
        return Ok(keep_with(response, (admission, stream)));
    }

    let (mut head, reply) = response.into_parts();
    let reply = reply.collect().await.map_err(Rejection::unavailable)?;
    let mut reply = reply.to_bytes();
    // Both statuses below ask the client to try again, which could repeat a call that took effect.
    match error_in(&reply).filter(|_| !is_forwarded) {
        Some(ErrorKind::Internal) => {
            head.status = StatusCode::SERVICE_UNAVAILABLE;
            (head.headers).insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        // A client gives up on these, although a newer replica may have the type or the filter.
        Some(ErrorKind::NotFound | ErrorKind::InvalidParams | ErrorKind::Forbidden)
            if route.rollout.is_superseded() =>
        {
            return Err(outdated());
        }
        _ => {}
    }
    if let Some(declared) = oauth.and_then(|it| declare_scopes(&reply, it.requested_scopes())) {
        head.headers.remove(CONTENT_LENGTH);
        reply = declared;
    }
    if let Some((caller, settings)) = handshake
        && let Some(merged) =
            Box::pin(route.front.advertise(&settings.server, &caller, &reply)).await
    {
        head.headers.remove(CONTENT_LENGTH);
        reply = merged.into();
    }
    let reply = endpoint.messages.reply(admission, reply)?;
    Ok(Response::from_parts(head, reply))
}

fn error_in(reply: &[u8]) -> Option<ErrorKind> {
    /// A longer reply is taken to be no error, so that a page of events is not parsed again.
    const LONGEST_ERROR: usize = 4096;

    #[derive(Deserialize)]
    struct Reply {
        error: Option<Error>,
    }
    let reply = Some(reply).filter(|reply| reply.len() <= LONGEST_ERROR)?;
    Some(serde_json::from_slice::<Reply>(reply).ok()?.error?.kind())
}

fn lists_tools(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        method: String,
    }
    serde_json::from_slice(body).is_ok_and(|message: Message| message.method == "tools/list")
}

fn declare_scopes(reply: &[u8], scopes: &[String]) -> Option<Bytes> {
    let mut reply: Value = serde_json::from_slice(reply).ok()?;
    let listed = reply.pointer_mut("/result/tools");
    for tool in listed.and_then(Value::as_array_mut).into_iter().flatten() {
        tools::declare_scopes(tool, scopes);
    }
    Some(reply.to_string().into())
}
