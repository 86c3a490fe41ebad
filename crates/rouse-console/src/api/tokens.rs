//! Listing, making and revoking tokens.

use axum::{
    Json, Router,
    extract::{Path, State},
    routing::{delete, get},
};
use rouse_app::{
    App,
    ops::tokens::{CreatedToken, Rights, TokenSummary},
};
use serde::Deserialize;

use super::{Body, Reply, object};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/api/tokens", get(list).post(create))
        .route("/api/tokens/{name}", delete(revoke))
}

async fn list(State(app): State<App>) -> Reply<Vec<TokenSummary>> {
    Ok(Json(app.tokens().await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewToken {
    name: String,
    kind: Kind,
    #[serde(default)]
    publish: Vec<String>,
    #[serde(default)]
    subscribe: Vec<String>,
    #[serde(default)]
    tools: Vec<String>,
    /// The pins, as JSON text.
    arguments: Option<String>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Client,
    Url,
    Agent,
}

async fn create(State(app): State<App>, Body(new): Body<NewToken>) -> Reply<CreatedToken> {
    if new.kind == Kind::Agent {
        return Ok(Json(app.create_agent_token(&new.name, &[]).await?));
    }
    let rights = Rights {
        publish: new.publish,
        subscribe: new.subscribe,
        tools: new.tools,
        arguments: object("The pins", new.arguments.as_deref().unwrap_or("{}"))?,
        url: new.kind == Kind::Url,
        ..Rights::default()
    };
    Ok(Json(app.create_token(&new.name, rights, None).await?))
}

async fn revoke(State(app): State<App>, Path(name): Path<String>) -> Reply<()> {
    Ok(Json(app.revoke_token(&name, None).await?))
}
