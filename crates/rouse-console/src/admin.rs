//! `/admin/…`: how an application manages its customers' access.

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
    routing::any,
};
use http::{Method, StatusCode, header::CACHE_CONTROL};
use rouse_app::{
    Error,
    ops::{
        admin::{Admin, AdminOps},
        tokens::{Dialect, Rights, TokenError},
    },
};
use rouse_config::OneOrMany;
use rouse_gateway::requests::{Cause, Rejection, Upload, require};
use rouse_text::truncate;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// The routes of `/admin`, which are served on `listen`.
pub fn admin_router(ops: AdminOps) -> Router {
    let mut router = Router::new();
    for (path, handler) in [
        ("/admin/tokens", any(create)),
        ("/admin/tokens/{name}", any(revoke)),
        ("/admin/removals", any(remove)),
    ] {
        router = (router.route(&format!("{path}/"), handler.clone())).route(path, handler);
    }
    router.with_state(ops)
}

/// A refusal that is counted for this route.
struct AdminError(Rejection);

type Answer = Result<Response, AdminError>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NewToken {
    name: Option<String>,
    publish: OneOrMany<String>,
    subscribe: OneOrMany<String>,
    arguments: Map<String, Value>,
    dialect: Option<Dialect>,
    url: bool,
    tools: OneOrMany<String>,
    resources: bool,
    prompts: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Removal {
    subject: Option<String>,
    arguments: Map<String, Value>,
}

/// `POST /admin/tokens`.
async fn create(State(ops): State<AdminOps>, request: Request) -> Answer {
    let (admin, wanted): (_, NewToken) = read(ops, request).await.map_err(AdminError)?;
    let rights = Rights {
        publish: wanted.publish.as_slice().to_vec(),
        subscribe: wanted.subscribe.as_slice().to_vec(),
        arguments: wanted.arguments,
        dialect: wanted.dialect,
        url: wanted.url,
        tools: wanted.tools.as_slice().to_vec(),
        resources: wanted.resources,
        prompts: wanted.prompts,
        ..Rights::default()
    };
    let token = admin.create_token(wanted.name, rights).await?;
    let mut reply =
        json!({ "name": token.name, "secret": token.secret, "warnings": token.warnings });
    if token.in_url {
        reply["url"] = token.url.into();
    }
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((StatusCode::CREATED, headers, Json(reply)).into_response())
}

/// `DELETE /admin/tokens/{name}`.
async fn revoke(State(ops): State<AdminOps>, Path(name): Path<String>, request: Request) -> Answer {
    let admitted = admit(ops, Method::DELETE, request).await;
    let (admin, _upload) = admitted.map_err(AdminError)?;
    admin.revoke_token(&name).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// `POST /admin/removals`.
async fn remove(State(ops): State<AdminOps>, request: Request) -> Answer {
    let (admin, Removal { subject, arguments }) = read(ops, request).await.map_err(AdminError)?;
    let removed = admin.remove_customer(subject, arguments).await?;
    let ended = json!({
        "tokens": removed.revoked.len(),
        "subscriptions": removed.subscriptions,
        "streams": removed.streams,
    });
    let reply = json!({ "revoked": removed.revoked, "ended": ended, "warnings": removed.warnings });
    Ok(Json(reply).into_response())
}

async fn admit(
    ops: AdminOps,
    method: Method,
    request: Request,
) -> Result<(Admin, Upload), Rejection> {
    let (request, upload) = Upload::split(request);
    require(method, &request)?;
    Ok((ops.authenticate(&request).await?, upload))
}

async fn read<T: DeserializeOwned>(
    ops: AdminOps,
    request: Request,
) -> Result<(Admin, T), Rejection> {
    let (admin, upload) = admit(ops, Method::POST, request).await?;
    let body = admin.read_body(upload).await?;
    let text = body.bytes.strip_prefix("\u{feff}".as_bytes());
    let object = serde_json::from_slice::<Map<_, _>>(text.unwrap_or(&body.bytes));
    let parsed = object.and_then(|object| serde_json::from_value(object.into()));
    let parsed = parsed.map_err(|error| {
        let error = truncate(&error.to_string(), 300);
        Cause::Invalid.because(format!("the body is wrong: {error}"))
    })?;
    Ok((admin, parsed))
}

impl From<Error> for AdminError {
    fn from(error: Error) -> Self {
        let (cause, text) = match error {
            Error::Store(error) | Error::Token(TokenError::Store(error)) => {
                return Self(Rejection::store(error));
            }
            // An admin is not told what the configuration holds.
            Error::Token(TokenError::Exists(name) | TokenError::Configured(name)) => {
                (Cause::Conflict, TokenError::Exists(name).to_string())
            }
            Error::Token(TokenError::Unknown(_)) => (
                Cause::UnknownToken,
                "the store has no pinned token with this name".into(),
            ),
            Error::Token(TokenError::TooMany(_) | TokenError::BeyondAdmin(_)) => {
                (Cause::Forbidden, error.to_string())
            }
            Error::Token(_) => (Cause::Invalid, truncate(&error.to_string(), 300)),
            other => return Self(Rejection::unavailable(other)),
        };
        Self(cause.because(text))
    }
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        self.0.respond("admin")
    }
}
