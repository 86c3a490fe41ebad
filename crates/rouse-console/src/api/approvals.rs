//! What waits for the owner's answer.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::get,
};
use rouse_app::{
    App,
    ops::approvals::{self, CheckAgainst, Request, Verdict},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, Reply, connections::open_cards};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/approvals", get(waiting))
        .route("/api/approvals/{id}", get(show).post(decide))
}

async fn waiting(State(app): State<App>) -> Reply<Value> {
    let (requests, cards) = (approvals::pending(app.store()).await?, open_cards(&app));
    Ok(Json(json!({ "requests": requests, "cards": cards })))
}

async fn show(State(app): State<App>, Path(id): Path<String>) -> Reply<Request> {
    Ok(Json(approvals::get(app.store(), &id).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decision {
    approve: bool,
    /// Why it is denied.
    reason: Option<String>,
}

async fn decide(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(decision): Body<Decision>,
) -> Reply<Request> {
    let verdict = match decision.approve {
        true => Verdict::Approve,
        false => Verdict::Deny(decision.reason),
    };
    let against = CheckAgainst::Running(&app);
    let decided = approvals::decide(app.store(), &id, verdict, "in the console", against);
    Ok(Json(decided.await?))
}
