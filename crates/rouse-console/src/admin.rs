//! `/admin/…`: how an application manages its customers' access.

use std::ops::Range;

use axum::{
    Json, Router,
    extract::{Path, Query, Request, State},
    response::{IntoResponse, Response},
    routing::any,
};
use http::{Method, StatusCode, Uri, header::CACHE_CONTROL};
use rouse_app::{
    Error, ErrorKind,
    ops::{
        admin::{Admin, AdminOps},
        customers::Whose,
        tokens::{Dialect, Rights, TokenError},
    },
};
use rouse_config::OneOrMany;
use rouse_gateway::requests::{Cause, Rejection, Upload, require};
use rouse_text::truncate;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

const PAGE: usize = 100;
const LONGEST_PAGE: usize = 1000;

/// The routes of `/admin`, which are served on `listen`.
pub fn admin_router(ops: AdminOps) -> Router {
    let mut router = Router::new();
    for (path, handler) in [
        ("/admin/tokens", any(tokens)),
        ("/admin/tokens/{name}", any(revoke)),
        ("/admin/subscriptions", any(subscriptions)),
        ("/admin/subscriptions/{id}", any(subscription)),
        ("/admin/subscriptions/{id}/replay", any(replay)),
        ("/admin/events/{id}", any(trail)),
        ("/admin/erasures", any(erase)),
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

/// The query of a `GET` or a replay. An unknown name is refused, since ignoring it would list every customer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    client: Option<String>,
    /// A JSON object.
    arguments: Option<String>,
    #[serde(default)]
    offset: usize,
    limit: Option<usize>,
}

/// `GET` and `POST /admin/tokens`.
async fn tokens(State(ops): State<AdminOps>, request: Request) -> Answer {
    if request.method() != Method::GET {
        return create(ops, request).await;
    }
    let (admin, whose, places) = search(ops, request).await.map_err(AdminError)?;
    let found = admin.tokens(whose, places.clone()).await?;
    Ok(page("tokens", found, places))
}

/// `GET /admin/subscriptions`.
async fn subscriptions(State(ops): State<AdminOps>, request: Request) -> Answer {
    let (admin, whose, places) = search(ops, request).await.map_err(AdminError)?;
    let found = admin.subscriptions(whose, places.clone()).await?;
    Ok(page("subscriptions", found, places))
}

/// `GET /admin/subscriptions/{id}`.
async fn subscription(
    State(ops): State<AdminOps>,
    Path(id): Path<String>,
    request: Request,
) -> Answer {
    let (admin, whose, _) = search(ops, request).await.map_err(AdminError)?;
    Ok(private(admin.subscription(&id, whose).await?))
}

/// `POST /admin/subscriptions/{id}/replay`.
async fn replay(State(ops): State<AdminOps>, Path(id): Path<String>, request: Request) -> Answer {
    let wanted = query(request.uri());
    let (admin, choice) = read(ops, request).await.map_err(AdminError)?;
    let (whose, _) = wanted.map_err(AdminError)?;
    Ok(Json(admin.replay(&id, whose, choice).await?).into_response())
}

/// `GET /admin/events/{id}`.
async fn trail(State(ops): State<AdminOps>, Path(id): Path<String>, request: Request) -> Answer {
    let (admin, whose, _) = search(ops, request).await.map_err(AdminError)?;
    let events = admin.trail(&id, whose).await?.into_iter().map(|it| {
        json!({
            "eventId": it.event_id,
            "name": it.name,
            "receivedAt": it.received_at,
            "subscriptions": it.subscriptions,
            "moreSubscriptions": it.more_subscriptions,
        })
    });
    Ok(private(json!({ "events": Vec::from_iter(events) })))
}

async fn create(ops: AdminOps, request: Request) -> Answer {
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

/// `POST /admin/erasures`.
async fn erase(State(ops): State<AdminOps>, request: Request) -> Answer {
    let (admin, wanted) = read(ops, request).await.map_err(AdminError)?;
    Ok(Json(admin.erase(wanted).await?).into_response())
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

async fn search(
    ops: AdminOps,
    request: Request,
) -> Result<(Admin, Whose, Range<usize>), Rejection> {
    let wanted = query(request.uri());
    let (admin, _upload) = admit(ops, Method::GET, request).await?;
    let (whose, places) = wanted?;
    Ok((admin, whose, places))
}

/// The places that it gives include one more than was asked for, to learn whether there are more.
fn query(uri: &Uri) -> Result<(Whose, Range<usize>), Rejection> {
    let query = Query::<Search>::try_from_uri(uri);
    let wrong = |error: String| Cause::Invalid.because(truncate(&error, 300));
    let Query(search) = query.map_err(|error| wrong(error.body_text()))?;
    if search
        .client
        .as_ref()
        .is_some_and(|it| it.trim().is_empty())
    {
        return Err(wrong(
            "`client` is empty; leave it out to match every client".into(),
        ));
    }
    let pins = search
        .arguments
        .as_deref()
        .map(serde_json::from_str)
        .transpose();
    let pins =
        pins.map_err(|error| wrong(format!("`arguments` must be a JSON object: {error}")))?;
    // This is what an application sends if its customer's value is undefined.
    if pins.as_ref().is_some_and(Map::<String, Value>::is_empty) {
        return Err(wrong(
            "`arguments` is empty; leave it out to match every customer".into(),
        ));
    }
    let length = search.limit.unwrap_or(PAGE).clamp(1, LONGEST_PAGE) + 1;
    let places = search.offset..search.offset.saturating_add(length);
    Ok((Whose::new(search.client, pins), places))
}

fn page(key: &str, mut found: Vec<impl Serialize>, places: Range<usize>) -> Response {
    let more = found.len() == places.len() && found.pop().is_some();
    private(json!({ key: found, "more": more }))
}

fn private(reply: impl Serialize) -> Response {
    ([(CACHE_CONTROL, "no-store")], Json(reply)).into_response()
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
            Error::Other(ErrorKind::Invalid, text) => (Cause::Invalid, truncate(&text, 300)),
            Error::Other(ErrorKind::NotFound, text) => (Cause::NotFound, truncate(&text, 300)),
            Error::Other(ErrorKind::Conflict, text) => (Cause::Conflict, truncate(&text, 300)),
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
