//! What waits for the owner's answer.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::get,
};
use rouse_app::{
    App,
    ops::{
        approvals::{self, CheckAgainst, Request, Verdict},
        sign_ins::Narrowing,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, Reply, connections::open_cards, object};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/approvals", get(waiting))
        .route("/api/decided", get(decided))
        .route("/api/approvals/{id}", get(show).post(decide))
}

async fn waiting(State(app): State<App>) -> Reply<Value> {
    let (requests, cards) = (approvals::pending(app.store()).await?, open_cards(&app));
    Ok(Json(json!({ "requests": requests, "cards": cards })))
}

async fn decided(State(app): State<App>) -> Reply<Vec<Request>> {
    Ok(Json(approvals::decided(app.store()).await?))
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
    /// What a sign-in gets in place of all that it asks for.
    narrowed: Option<Narrowed>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Narrowed {
    subscribe: Option<Vec<String>>,
    publish: Option<Vec<String>>,
    tools: Option<Vec<String>>,
    /// The pins, as JSON text.
    arguments: Option<String>,
}

async fn decide(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(decision): Body<Decision>,
) -> Reply<Request> {
    let by = "in the console";
    if let Some(narrowed) = decision.narrowed.filter(|_| decision.approve) {
        let given = Narrowing {
            arguments: object("The pins", narrowed.arguments.as_deref().unwrap_or("{}"))?,
            subscribe: narrowed.subscribe,
            publish: narrowed.publish,
            tools: narrowed.tools,
        };
        let approved = approvals::approve_narrowed(app.store(), &id, given, by).await?;
        return Ok(Json(Request::SignIn(approved.into())));
    }
    let verdict = match decision.approve {
        true => Verdict::Approve,
        false => Verdict::Deny(decision.reason),
    };
    let against = CheckAgainst::Running(&app);
    let decided = approvals::decide(app.store(), &id, verdict, by, against);
    Ok(Json(decided.await?))
}
