//! Calls to Slack's Web API.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use rouse_config::Secret;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::Slack;
use crate::destinations::{
    SendError, SendErrorKind,
    http::{Endpoint, Reply},
};

/// How often a call waits for the rate limit before it fails.
const MOST_WAITS: usize = 5;

/// Slack reports most errors with status 200.
pub(super) fn error(reply: &Reply) -> Option<SendErrorKind> {
    reply.usual_error().or(match reply.json["error"].as_str() {
        _ if reply.json["ok"] == true => None,
        Some(
            "invalid_auth"
            | "not_authed"
            | "token_revoked"
            | "token_expired"
            | "account_inactive"
            | "missing_scope"
            | "not_allowed_token_type",
        ) => Some(SendErrorKind::Broken),
        Some("ratelimited" | "rate_limited") => Some(SendErrorKind::Throttled),
        None
        | Some("internal_error" | "fatal_error" | "service_unavailable" | "request_timeout") => {
            Some(SendErrorKind::Unclear)
        }
        Some(_) => Some(SendErrorKind::Refused),
    })
}

impl Slack {
    pub(super) fn method(&self, name: &str) -> Url {
        let mut url = self.address();
        url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/')));
        url
    }

    /// Calls a method as the bot.
    pub(super) async fn call(&self, method: &str, arguments: &Value) -> Result<Reply, SendError> {
        self.call_with(self.token.as_ref(), method, arguments).await
    }

    /// The arguments go as a form, since some methods take no JSON.
    pub(super) async fn call_with(
        &self,
        token: Option<&Secret>,
        method: &str,
        arguments: &Value,
    ) -> Result<Reply, SendError> {
        let token = token.map_or("", Secret::expose);
        let mut endpoint = Endpoint::of_bot(self.method(method), &self.client);
        endpoint.hide(token);
        let (form, mut waits) = (form(arguments), 0);
        loop {
            let kind = HeaderValue::from_static("application/x-www-form-urlencoded");
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, kind)]);
            let reply = endpoint.post(form.clone(), |it| it.headers(headers).bearer_auth(token));
            let reply = reply.await?;
            match reply.outcome(error(&reply), Duration::ZERO, None) {
                Ok(_) => return Ok(reply),
                Err(error) if error.kind == SendErrorKind::Throttled && waits < MOST_WAITS => {
                    waits += 1;
                    tokio::time::sleep(error.pause).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

fn form(arguments: &Value) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    for (name, value) in arguments.as_object().into_iter().flatten() {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        form.append_pair(name, &text);
    }
    form.finish()
}
