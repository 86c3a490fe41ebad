//! Triggers: listing, adding, editing, pausing, trying and running them.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{get, post},
};
use rouse_app::{
    App,
    ops::triggers::{AskedRun, Choices, PastEvent, TermsEdit, TestEvent, TriggerHealth},
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{ApiError, Body, Reply, object};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/choices", get(choices))
        .route("/api/triggers", get(list).post(add))
        .route("/api/triggers/{name}", get(show).delete(remove))
        .route("/api/triggers/{name}/edit", post(edit))
        .route("/api/triggers/{name}/pause", post(pause))
        .route("/api/triggers/{name}/resume", post(resume))
        .route("/api/triggers/{name}/run", post(run))
        .route("/api/triggers/{name}/test", post(test))
}

async fn choices(State(app): State<App>) -> Json<Choices> {
    Json(app.trigger_choices())
}

async fn list(State(app): State<App>) -> Reply<Vec<TriggerHealth>> {
    Ok(Json(app.triggers().await?))
}

async fn show(State(app): State<App>, Path(name): Path<String>) -> Reply<TriggerHealth> {
    Ok(Json(app.trigger(&name).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewTrigger {
    name: String,
    /// The keys of `[triggers.NAME]`.
    terms: Map<String, Value>,
    /// JSON text, in place of the key of that name.
    arguments: Option<String>,
}

async fn add(State(app): State<App>, Body(new): Body<NewTrigger>) -> Reply<Value> {
    let keys = with_arguments(new.terms, new.arguments)?;
    let added = app.add_trigger(&new.name, keys, false).await?;
    Ok(Json(json!({ "notStarted": added.not_started })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    #[serde(default)]
    unset: Vec<String>,
    terms: Map<String, Value>,
    /// JSON text, in place of the key of that name.
    arguments: Option<String>,
    /// That of the difference which the owner has seen. Without it, nothing is changed.
    digest: Option<String>,
}

async fn edit(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(edit): Body<Edit>,
) -> Reply<Value> {
    let (unset, set) = (edit.unset, with_arguments(edit.terms, edit.arguments)?);
    let plan = app.plan_edit(&name, TermsEdit { unset, set }).await?;
    Ok(Json(match edit.digest {
        Some(shown) => json!({ "notStarted": app.apply_edit(plan, &shown).await?.not_started }),
        None => json!(plan),
    }))
}

fn with_arguments(
    mut keys: Map<String, Value>,
    text: Option<String>,
) -> Result<Map<String, Value>, ApiError> {
    if let Some(text) = text {
        keys.insert("arguments".into(), object("The filters", &text)?.into());
    }
    Ok(keys)
}

async fn pause(State(app): State<App>, Path(name): Path<String>) -> Reply<()> {
    Ok(Json(app.pause_trigger(&name).await.map(drop)?))
}

async fn resume(State(app): State<App>, Path(name): Path<String>) -> Reply<()> {
    Ok(Json(app.resume_trigger(&name).await.map(drop)?))
}

async fn remove(State(app): State<App>, Path(name): Path<String>) -> Reply<()> {
    Ok(Json(app.remove_trigger(&name).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RunInput {
    event_id: Option<String>,
    #[serde(default)]
    fetch: bool,
}

async fn run(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(input): Body<RunInput>,
) -> Reply<AskedRun> {
    let (id, fetch) = (input.event_id, input.fetch);
    Ok(Json(app.run_trigger(&name, PastEvent { id, fetch }).await?))
}

/// The event to test with. With no field, it is the latest of the trigger's type.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TestInput {
    event_id: Option<String>,
    #[serde(default)]
    fetch: bool,
    /// JSON, as it was typed.
    data: Option<String>,
}

async fn test(
    State(app): State<App>,
    Path(name): Path<String>,
    Body(input): Body<TestInput>,
) -> Reply<Value> {
    let event = match &input.data {
        Some(data) => TestEvent::Data(object("The data", data)?),
        None => TestEvent::Past(PastEvent {
            id: input.event_id,
            fetch: input.fetch,
        }),
    };
    let test = app.test_trigger(&name, event).await?;
    let mut shown = json!(test.preview);
    shown["eventId"] = json!((!test.is_sample).then_some(test.event.event_id));
    shown["misses"] = json!(test.misses);
    shown["note"] = json!(test.note);
    Ok(Json(shown))
}
