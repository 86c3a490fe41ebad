//! What is flowing, what was refused, and the webhook subscriptions.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use rouse_app::{
    App,
    ops::{
        customers::Whose,
        status::Status,
        subscriptions::{self, ReplayChoice, Replayed, SubscriptionDetail, SubscriptionSummary},
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Params, Reply, extract::Customer};

const MOST_SUBSCRIPTIONS: usize = 1000;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/status", get(status))
        .route("/api/activity", get(activity))
        .route("/api/refusals", get(refusals))
        .route("/api/subscriptions", get(list))
        .route("/api/subscriptions/{id}", get(show).delete(remove))
        .route("/api/subscriptions/{id}/replay", post(replay))
}

async fn status(State(app): State<App>) -> Reply<Status> {
    Ok(Json(app.status().await?))
}

#[derive(Deserialize)]
struct Span {
    hours: u64,
}

async fn activity(State(app): State<App>, Params(span): Params<Span>) -> Reply<Value> {
    Ok(Json(json!(app.activity(span.hours).await?)))
}

async fn refusals(State(app): State<App>) -> Reply<Value> {
    Ok(Json(json!(app.refusals().await?)))
}

#[derive(Deserialize)]
struct Listing {
    limit: Option<usize>,
    #[serde(default)]
    all: bool,
}

async fn list(
    State(app): State<App>,
    Params(listing): Params<Listing>,
    Params(customer): Params<Customer>,
) -> Reply<Vec<SubscriptionSummary>> {
    let limit = listing.limit.unwrap_or(usize::MAX).min(MOST_SUBSCRIPTIONS);
    let whose = customer.whose()?;
    Ok(Json(
        app.subscriptions(&whose, listing.all, 0..limit).await?,
    ))
}

async fn show(State(app): State<App>, Path(id): Path<String>) -> Reply<SubscriptionDetail> {
    Ok(Json(app.subscription(&id, &Whose::default()).await?))
}

async fn replay(
    State(app): State<App>,
    Path(id): Path<String>,
    Params(choice): Params<ReplayChoice>,
) -> Reply<Replayed> {
    Ok(Json(app.replay(&id, &Whose::default(), choice).await?))
}

async fn remove(State(app): State<App>, Path(id): Path<String>) -> Reply<()> {
    Ok(Json(subscriptions::remove(app.store(), &id).await?))
}
