//! Cases: reading them, replying in them and closing them.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use rouse_app::{
    App,
    ops::cases::{self, Case, CaseDetail, CaseFilter, CaseState},
};
use serde::Deserialize;

use super::{Body, Params, Reply};

const MOST_CASES: usize = 500;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/cases", get(list))
        .route("/api/cases/{id}", get(show))
        .route("/api/cases/{id}/reply", post(reply))
        .route("/api/cases/{id}/close", post(close))
}

#[derive(Deserialize)]
struct Listing {
    trigger: Option<String>,
    state: Option<CaseState>,
    limit: Option<usize>,
}

async fn list(State(app): State<App>, Params(listing): Params<Listing>) -> Reply<Vec<Case>> {
    let filter = CaseFilter {
        trigger: listing.trigger,
        state: listing.state,
        limit: listing.limit.unwrap_or(usize::MAX).min(MOST_CASES),
    };
    Ok(Json(cases::list(app.store(), filter).await?))
}

async fn show(State(app): State<App>, Path(id): Path<String>) -> Reply<CaseDetail> {
    Ok(Json(cases::show(app.store(), &id).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Words {
    text: String,
}

async fn reply(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(words): Body<Words>,
) -> Reply<()> {
    Ok(Json(cases::reply(app.store(), &id, &words.text).await?))
}

async fn close(State(app): State<App>, Path(id): Path<String>) -> Reply<()> {
    Ok(Json(cases::close(app.store(), &id).await?))
}
