//! `POST /hooks/{trigger}`: where servers deliver a trigger's events in webhook mode.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use rouse_client::Receiver;
use rouse_config::ByteSize;
use serde_json::json;
use url::Url;

use crate::{counters, intake::Signals};

/// A sender gives up long before this, so a slower body is only holding memory.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Hooks {
    pub(crate) receiver: Receiver,
    pub(crate) triggers: BTreeMap<String, Arc<Signals>>,
    /// `limits.hook_body`.
    pub(crate) max_body: u64,
}

pub(crate) fn callback(public_url: &Url, trigger: &str) -> Url {
    let mut url = public_url.clone();
    let prefix = public_url.path().trim_end_matches('/');
    url.set_path(&format!("{prefix}/hooks/{trigger}"));
    url
}

pub(crate) fn router(hooks: Hooks) -> Router {
    Router::new()
        .route("/hooks/{trigger}", post(receive))
        .with_state(Arc::new(hooks))
}

async fn receive(
    State(hooks): State<Arc<Hooks>>,
    Path(trigger): Path<String>,
    request: Request,
) -> Response {
    // Never 410, which would make the sender drop an event that a returning trigger still wants.
    let Some(signals) = hooks.triggers.get(&trigger) else {
        let message = "there is no such trigger";
        return refuse(StatusCode::NOT_FOUND, "unknown_trigger", message);
    };
    let (head, body) = request.into_parts();
    let body = Limited::new(body, hooks.max_body.try_into().unwrap_or(usize::MAX));
    let body = match tokio::time::timeout(BODY_TIMEOUT, body.collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let limit = ByteSize::new(hooks.max_body);
            let message = format!("the body is larger than `limits.hook_body` ({limit})");
            return refuse(StatusCode::PAYLOAD_TOO_LARGE, "too_large", &message);
        }
        _ => {
            let message = "the body did not arrive whole";
            return refuse(StatusCode::REQUEST_TIMEOUT, "invalid", message);
        }
    };
    if signals.inbox_full.load(Relaxed) {
        let message = "the trigger's inbox is full (`limits.inbox_events`); try again later";
        return refuse(StatusCode::SERVICE_UNAVAILABLE, "inbox_full", message);
    }
    let response = hooks.receiver.handle(&trigger, &head.headers, &body).await;
    match response.status() {
        status if status.is_success() => {}
        StatusCode::UNAUTHORIZED => counters::hook_refused("signature"),
        status if status.is_client_error() => counters::hook_refused("invalid"),
        _ => counters::hook_refused("unavailable"),
    }
    response.into_response()
}

fn refuse(status: StatusCode, reason: &'static str, message: &str) -> Response {
    counters::hook_refused(reason);
    (status, Json(json!({ "error": message }))).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callback_keeps_the_public_urls_path() {
        for (public, expected) in [
            ("https://a.example", "https://a.example/hooks/t"),
            ("https://a.example/rouse", "https://a.example/rouse/hooks/t"),
            (
                "https://a.example/rouse/",
                "https://a.example/rouse/hooks/t",
            ),
        ] {
            assert_eq!(callback(&public.parse().unwrap(), "t").as_str(), expected);
        }
    }
}
