//! Events, their trails and their types.

use axum::{Json, Router, extract::State, routing::get};
use rouse_app::{
    App,
    ops::events::{EventQuery, EventRow, Trail},
};
use rouse_connect::LOCAL;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, Params, Reply, extract::Customer};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/events", get(list).post(publish))
        .route("/api/trail", get(trail))
        .route("/api/event-types", get(types))
}

async fn list(State(app): State<App>, Params(query): Params<EventQuery>) -> Reply<Vec<EventRow>> {
    Ok(Json(app.events(query).await?))
}

/// The id is in the query and not in the path, since it may be `..`.
#[derive(Deserialize)]
struct EventId {
    id: String,
}

async fn trail(
    State(app): State<App>,
    Params(event): Params<EventId>,
    Params(customer): Params<Customer>,
) -> Reply<Trail> {
    Ok(Json(app.trail(&event.id, &customer.whose()?).await?))
}

#[derive(Deserialize)]
struct Server {
    server: Option<String>,
}

/// Each type has `sample`: data to send as a test event. `fault` says why there are no types.
async fn types(State(app): State<App>, Params(query): Params<Server>) -> Reply<Value> {
    let server = query.server.as_deref().unwrap_or(LOCAL);
    let publisher = match server {
        LOCAL => Some(app.publisher().await?),
        _ => None,
    };
    let offered = app.event_types(server).await;
    let types = Vec::from_iter(offered.iter().flatten().map(|event| {
        let mut shown = json!(event);
        shown["sample"] = json!(publisher.as_ref().and_then(|it| it.sample(&event.name)));
        shown
    }));
    let fault = offered.err().map(|error| error.to_string());
    Ok(Json(json!({ "types": types, "fault": fault })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewEvent {
    name: String,
    /// JSON, as it was typed.
    data: String,
}

async fn publish(State(app): State<App>, Body(event): Body<NewEvent>) -> Reply<Value> {
    let publisher = app.publisher().await?;
    let id = publisher.publish_one(&event.name, &event.data).await?;
    Ok(Json(json!({ "eventId": id })))
}
