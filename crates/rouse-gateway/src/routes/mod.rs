//! The gateway's HTTP routes, one to a file.

mod ingest;
mod mcp;
mod publish;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::Router;
use axum::routing::any;
use http::request::Parts;
use http::{Method, header::AUTHORIZATION};
use rouse_server::{Principal, Publisher, Receipt};
use serde_json::{Value, json};

pub(crate) use self::mcp::Endpoint;
pub use self::mcp::Server;
use crate::body::Buffers;
use crate::catalog::Catalog;
use crate::config::{Limits, Source};
use crate::rejection::{Cause, Rejection};
use crate::tokens::Keyring;

/// The sources and their event types. A reload replaces them together.
pub(crate) struct Intake {
    pub sources: BTreeMap<String, Source>,
    pub catalog: Catalog,
}

/// What the routes share.
pub(crate) struct Shared {
    pub intake: ArcSwap<Intake>,
    pub keyring: Arc<Keyring>,
    pub publisher: Publisher,
    pub mcp: Endpoint,
    pub buffers: Buffers,
    pub limits: Limits,
    pub max_nesting: usize,
}

pub(crate) fn router(shared: Arc<Shared>) -> Router {
    // Providers follow no redirect, so a pasted URL works with or without its last slash.
    let routes = [
        ("/mcp", any(mcp::handle)),
        ("/publish", any(publish::handle)),
        ("/ingest/{source}", any(ingest::handle)),
    ];
    let mut router = Router::new();
    for (path, handler) in routes {
        router = router
            .route(&format!("{path}/"), handler.clone())
            .route(path, handler);
    }
    router.with_state(shared)
}

fn require_post(request: &Parts) -> Result<(), Rejection> {
    match request.method {
        Method::POST => Ok(()),
        _ => Err(Cause::WrongMethod.because("this address takes only POST requests")),
    }
}

fn describe(receipt: &Receipt) -> Value {
    json!({ "eventId": receipt.event_id, "duplicate": receipt.duplicate })
}

impl Shared {
    async fn authenticate(&self, request: &Parts) -> Result<Arc<Principal>, Rejection> {
        let header = request.headers.get(AUTHORIZATION);
        let (_, secret) = header
            .and_then(|header| header.to_str().ok()?.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| {
                Cause::MissingToken.because(
                    "send the header `Authorization: Bearer TOKEN`; `rouse token create` makes a token",
                )
            })?;
        let principal = self.keyring.authenticate(secret.trim()).await;
        principal.map_err(Rejection::unavailable)?.ok_or_else(|| {
            Cause::WrongToken.because(
                "this token is unknown or was revoked; `rouse token create` makes a new one",
            )
        })
    }
}
