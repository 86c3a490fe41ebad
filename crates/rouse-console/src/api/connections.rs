//! Connections, the catalog, and the cards on which the owner approves them.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{delete, get, post},
};
use http::{HeaderName, header::AUTHORIZATION};
use rouse_app::{App, ErrorKind, ops::connections::ServerUse};
use rouse_connect::{
    Action, Card, CardAnswer, Operation, Plan, Requester, Values,
    catalog::{Catalog, Entry, EntryTransport, Template, Variable},
    import::extract_secrets,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, Body, Reply};

/// The variable that holds the key of a server that is installed by its address.
const KEY: &str = "API_KEY";

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/catalog", get(catalog))
        .route("/api/connections", get(list))
        .route("/api/connections/{name}", delete(remove))
        .route("/api/connections/{name}/keys", get(keys))
        .route("/api/connections/{name}/disable", post(disable))
        .route("/api/cards", get(cards).post(begin))
        .route("/api/cards/{id}", get(card))
        .route("/api/cards/{id}/preview", post(preview))
        .route("/api/cards/{id}/answer", post(answer))
        .route("/api/cards/{id}/redirect", post(redirect))
}

async fn catalog(State(app): State<App>) -> Reply<Value> {
    let folder = app.connections().catalog_dir().to_owned();
    let loaded = tokio::task::spawn_blocking(move || Catalog::load(&folder)).await;
    let catalog = loaded.map_err(|error| ErrorKind::Unavailable.because(error))?;
    let summary =
        |it: &Entry| json!({ "name": it.name, "description": it.description, "needs": needs(it) });
    Ok(Json(match catalog {
        Ok(catalog) => json!({
            "entries": Vec::from_iter(catalog.entries().map(summary)),
            "faults": Vec::from_iter(catalog.errors().iter().map(ToString::to_string)),
        }),
        Err(fault) => json!({ "entries": [], "faults": [fault.to_string()] }),
    }))
}

fn needs(entry: &Entry) -> &'static str {
    match &entry.transport {
        EntryTransport::Stdio { .. } => "runs here",
        EntryTransport::Http { oauth: Some(_), .. } => "sign-in",
        _ if entry.variables.iter().any(|it| it.required && it.secret) => "key",
        _ => "no account",
    }
}

async fn list(State(app): State<App>) -> Reply<Vec<ServerUse>> {
    Ok(Json(app.servers().await?))
}

/// The secret variables of a stored server, without their values.
async fn keys(State(app): State<App>, Path(name): Path<String>) -> Reply<Vec<Variable>> {
    let saved = app.connections().saved(&name).await?;
    let variables = saved.into_iter().flat_map(|(entry, _)| entry.variables);
    Ok(Json(variables.filter(|it| it.secret).collect()))
}

async fn disable(State(app): State<App>, Path(name): Path<String>) -> Reply<()> {
    Ok(Json(app.connections().disable(&name).await?))
}

async fn remove(State(app): State<App>, Path(name): Path<String>) -> Reply<String> {
    let removal = app.connections().remove(&name).await?;
    Ok(Json(removal.to_string()))
}

pub(super) fn open_cards(app: &App) -> Vec<Card> {
    let operations = app.connections().open_operations();
    operations.iter().map(Operation::card).collect()
}

async fn cards(State(app): State<App>) -> Json<Vec<Card>> {
    Json(open_cards(&app))
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "give `action` and `names`, or `name` and `url`")]
enum NewCard {
    Known {
        action: Action,
        names: Vec<String>,
    },
    ByAddress {
        name: String,
        url: String,
        /// The header that carries the server's key. The card then asks for that key.
        header: Option<String>,
    },
}

async fn begin(State(app): State<App>, Body(new): Body<NewCard>) -> Reply<Card> {
    let connections = app.connections();
    let operation = match new {
        NewCard::Known { action, names } => {
            connections.begin(Requester::Owner, action, &names).await
        }
        NewCard::ByAddress { name, url, header } => {
            let header = header.as_deref().map(key_header).transpose()?;
            let transport = EntryTransport::Http {
                url: Template::literal(&url),
                headers: header.iter().cloned().collect(),
                oauth: None,
            };
            let mut entry = Entry::new(&name.to_lowercase(), transport);
            entry.variables.extend(header.map(|(name, _)| Variable {
                name: KEY.into(),
                prompt: format!("The key for {name}"),
                required: true,
                secret: true,
                default: None,
                verbatim: false,
            }));
            let secrets = Values::from_iter(extract_secrets(&mut entry));
            connections.begin_custom(entry, secrets).await
        }
    };
    Ok(Json(operation?.card()))
}

/// `Authorization` gets the key as a bearer token.
fn key_header(name: &str) -> Result<(String, Template), ApiError> {
    let name = name.trim().trim_end_matches(':');
    let header = HeaderName::try_from(name).map_err(|_| {
        ApiError::invalid(
            "Give only the header's name, such as `X-API-Key`. The next page asks for the key.",
        )
    })?;
    let scheme = if header == AUTHORIZATION {
        "Bearer "
    } else {
        ""
    };
    let value = format!("{scheme}${{{KEY}}}").parse();
    Ok((name.into(), value.map_err(ApiError::invalid)?))
}

fn operation(app: &App, id: &str) -> Result<Operation, ApiError> {
    let gone =
        "There is no such request. It closed a while ago, or Rouse has been restarted since.";
    (app.connections().operation(id)).ok_or_else(|| ApiError::missing(gone))
}

async fn card(State(app): State<App>, Path(id): Path<String>) -> Reply<Card> {
    Ok(Json(operation(&app, &id)?.card()))
}

#[derive(Deserialize)]
struct Draft {
    name: String,
    env: Values,
}

/// What would run or be contacted with these values.
async fn preview(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(draft): Body<Draft>,
) -> Reply<Plan> {
    let plan = operation(&app, &id)?.preview(&draft.name, draft.env)?;
    Ok(Json(plan))
}

async fn answer(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(answer): Body<CardAnswer>,
) -> Reply<Card> {
    let operation = operation(&app, &id)?;
    operation.answer(answer)?;
    Ok(Json(operation.card()))
}

#[derive(Deserialize)]
struct Redirect {
    name: String,
    url: String,
}

async fn redirect(
    State(app): State<App>,
    Path(id): Path<String>,
    Body(pasted): Body<Redirect>,
) -> Reply<Card> {
    let operation = operation(&app, &id)?;
    operation.paste(&pasted.name, &pasted.url).await?;
    Ok(Json(operation.card()))
}
