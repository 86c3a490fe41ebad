//! Erasing a customer's events, or one event.

use axum::{Json, Router, extract::State, routing::post};
use rouse_app::{
    App,
    ops::erasure::{Erasure, ErasureRequest},
};
use serde::Deserialize;

use super::{Body, Reply, object};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/api/erasures", post(erase))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Typed {
    /// JSON, as it was typed.
    pins: Option<String>,
    event: Option<String>,
    confirm: bool,
}

async fn erase(State(app): State<App>, Body(typed): Body<Typed>) -> Reply<Erasure> {
    let request = ErasureRequest {
        arguments: (typed.pins.map(|text| object("The pins", &text))).transpose()?,
        event: typed.event,
        confirm: typed.confirm,
    };
    Ok(Json(app.erase(request, None).await?))
}
