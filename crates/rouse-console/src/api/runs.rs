//! Runs, their costs, and the results that have not been delivered.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{delete, get, post},
};
use rouse_app::{
    App,
    ops::{
        costs::{self, Costs, CostsOf},
        deliveries::{Backlog, DeliveryChoice, DeliverySummary},
        runs::{self, RunDetail, RunFilter, RunState, RunSummary},
    },
};
use serde::Deserialize;

use super::{Params, Reply};

const MOST_RUNS: usize = 500;

/// The limit for each destination.
const MOST_DELIVERIES: u32 = 10;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/runs", get(list))
        .route("/api/runs/{id}", get(show))
        .route("/api/runs/{id}/retry", post(retry))
        .route("/api/runs/{id}/cancel", post(cancel))
        .route("/api/costs", get(costs))
        .route("/api/backlogs", get(backlogs))
        .route("/api/backlogs/{destination}/retry", post(send_all_again))
        .route("/api/deliveries", get(deliveries))
        .route("/api/deliveries/{id}", delete(discard))
        .route("/api/deliveries/{id}/retry", post(send_again))
}

#[derive(Deserialize)]
struct Listing {
    trigger: Option<String>,
    state: Option<RunState>,
    limit: Option<usize>,
}

async fn list(State(app): State<App>, Params(listing): Params<Listing>) -> Reply<Vec<RunSummary>> {
    let filter = RunFilter {
        trigger: listing.trigger,
        state: listing.state,
        limit: listing.limit.unwrap_or(usize::MAX).min(MOST_RUNS),
    };
    Ok(Json(app.runs().list(filter).await?))
}

async fn show(State(app): State<App>, Path(id): Path<String>) -> Reply<RunDetail> {
    Ok(Json(runs::show(app.runs(), &id).await?))
}

async fn retry(State(app): State<App>, Path(id): Path<String>) -> Reply<()> {
    Ok(Json(app.runs().retry(&id).await??))
}

async fn cancel(State(app): State<App>, Path(id): Path<String>) -> Reply<()> {
    Ok(Json(app.runs().cancel(&id).await??))
}

#[derive(Deserialize)]
struct Whose {
    trigger: Option<String>,
    case: Option<String>,
}

async fn costs(State(app): State<App>, Params(whose): Params<Whose>) -> Reply<Costs> {
    let of = (whose.case.map(CostsOf::Case)).or(whose.trigger.map(CostsOf::Trigger));
    Ok(Json(
        costs::by_day(app.store(), of.unwrap_or(CostsOf::All)).await?,
    ))
}

async fn backlogs(State(app): State<App>) -> Reply<Vec<Backlog>> {
    Ok(Json(app.backlogs().await?))
}

async fn deliveries(State(app): State<App>) -> Reply<Vec<DeliverySummary>> {
    Ok(Json(app.deliveries(Some(MOST_DELIVERIES)).await?))
}

async fn send_again(State(app): State<App>, Path(id): Path<String>) -> Reply<()> {
    Ok(Json(app.retry_deliveries(one(id)).await.map(drop)?))
}

async fn send_all_again(State(app): State<App>, Path(destination): Path<String>) -> Reply<usize> {
    let (id, destination) = (None, Some(destination));
    Ok(Json(
        app.retry_deliveries(DeliveryChoice { id, destination })
            .await?,
    ))
}

async fn discard(State(app): State<App>, Path(id): Path<String>) -> Reply<()> {
    Ok(Json(app.drop_deliveries(one(id)).await.map(drop)?))
}

fn one(id: String) -> DeliveryChoice {
    DeliveryChoice {
        id: Some(id),
        destination: None,
    }
}
