//! Events, their trails and their types.

use axum::{Json, Router, extract::State, routing::get};
use jiff::Timestamp;
use rouse_app::{
    App,
    ops::events::{EventQuery, FoundEvents, Outcome, Trail},
};
use rouse_connect::LOCAL;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Body, Params, Reply, extract::Customer};

const PAGE: usize = 50;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/events", get(list).post(publish))
        .route("/api/trail", get(trail))
        .route("/api/event-types", get(types))
}

#[derive(Deserialize)]
struct Listing {
    name: Option<String>,
    q: Option<String>,
    filter: Option<String>,
    value: Option<String>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    outcome: Option<Outcome>,
    trigger: Option<String>,
    before: Option<u64>,
    limit: Option<usize>,
}

async fn list(State(app): State<App>, Params(it): Params<Listing>) -> Reply<FoundEvents> {
    let query = EventQuery {
        name: it.name,
        text: it.q.unwrap_or_default(),
        filters: Vec::from_iter(it.filter.zip(it.value)),
        since: it.since,
        until: it.until,
        outcome: it.outcome,
        trigger: it.trigger,
        before: it.before,
        limit: it.limit.unwrap_or(PAGE),
    };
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
