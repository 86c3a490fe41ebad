//! The routes of the built-in issuer. Its rules are in `rouse_auth::issuer`.
//!
//! This file has the routes that a client calls, and `consent` those that a browser opens.

mod consent;
mod pages;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use rouse_auth::issuer::{self, Issuer, OAuthError, Parameters};
use rouse_auth::{Authenticator, ClientAddress, Throttle};
use rouse_server::internal::stateless::StandaloneSender;
use serde_json::json;

use crate::counters;
use crate::limits::Limits;
use crate::requests::{BodyBuffers, Upload};

const MAX_BODY: u64 = 16 * 1024;

/// What the issuer's routes share.
struct SignIn {
    auth: Arc<Authenticator>,
    buffers: Arc<BodyBuffers>,
    limits: Limits,
    /// Counts what a stranger can make Rouse store or fetch.
    throttle: Throttle<ClientAddress>,
    /// Fetches clients' metadata documents, under the egress rules.
    fetcher: Arc<StandaloneSender>,
}

/// Why a route has no answer.
enum Failure {
    /// `[oauth]` does not ask for the built-in issuer.
    Off,
    OAuth(OAuthError),
}

impl<E: Into<OAuthError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::OAuth(error.into())
    }
}

pub(crate) fn router(
    auth: Arc<Authenticator>,
    buffers: Arc<BodyBuffers>,
    limits: &Limits,
    fetcher: Arc<StandaloneSender>,
) -> Router {
    let state = Arc::new(SignIn {
        auth,
        buffers,
        limits: limits.clone(),
        throttle: Throttle::new(limits.sign_in_rate),
        fetcher,
    });
    Router::new()
        .route(issuer::METADATA_PATH, get(metadata))
        // A client puts any path of `public_url` here.
        .route(
            &format!("{}/{{*path}}", issuer::METADATA_PATH),
            get(metadata),
        )
        .route(issuer::REGISTER_PATH, post(register))
        .route(issuer::TOKEN_PATH, post(token))
        .route(issuer::REVOKE_PATH, post(revoke))
        .route(
            issuer::AUTHORIZE_PATH,
            get(consent::show).post(consent::submit),
        )
        .route(
            &format!("{}/{{id}}", issuer::REQUESTS_PATH),
            get(consent::wait).post(consent::cancel),
        )
        .with_state(state)
}

impl SignIn {
    fn issuer(&self) -> Result<Issuer, Failure> {
        self.auth.issuer().ok_or(Failure::Off)
    }

    async fn read(&self, request: Request) -> Result<(Issuer, Parts, Vec<u8>), Failure> {
        let ((request, upload), issuer) = (Upload::split(request), self.issuer()?);
        let body = self.buffers.read(upload, MAX_BODY, "").await.map_err(|_| {
            let rule = "the body must be at most 16 KiB, uncompressed, and arrive in time";
            OAuthError::Refused("invalid_request", rule.into())
        })?;
        Ok((issuer, request, body.bytes))
    }

    fn admit(&self, request: &Parts) -> Result<(), OAuthError> {
        let taken = self
            .throttle
            .take(ClientAddress::of(request), 1, Instant::now());
        taken.map_err(|_| {
            OAuthError::Full(format!(
                "too many sign-ins have come from this address (limits.sign_in_rate is {}); try \
                 again later",
                self.limits.sign_in_rate
            ))
        })
    }
}

impl Failure {
    /// Counts the failure, and gives its status, its OAuth code and its description.
    fn explain(self) -> (StatusCode, &'static str, String) {
        let (status, code, text) = match self {
            Self::Off => {
                let text = "this Rouse has no sign-in of its own; see `issuer` under [oauth]";
                return (StatusCode::NOT_FOUND, "not_found", text.into());
            }
            Self::OAuth(OAuthError::Refused(code @ "invalid_client", text)) => {
                (StatusCode::UNAUTHORIZED, code, text)
            }
            Self::OAuth(OAuthError::Refused(code, text)) => (StatusCode::BAD_REQUEST, code, text),
            Self::OAuth(OAuthError::Full(text)) => (
                StatusCode::TOO_MANY_REQUESTS,
                "temporarily_unavailable",
                text,
            ),
            Self::OAuth(OAuthError::Store(error)) => {
                tracing::error!("a sign-in request failed: {error}");
                let text = "Rouse cannot answer now; try again later";
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "temporarily_unavailable",
                    text.into(),
                )
            }
        };
        counters::refused("oauth", code);
        (status, code, text)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, code, text) = self.explain();
        let mut response = reply(status, json!({ "error": code, "error_description": text }));
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="rouse""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// No cookie counts on these routes, so any page may read their replies.
fn reply(status: StatusCode, body: serde_json::Value) -> Response {
    let headers = [
        (CACHE_CONTROL, "no-store"),
        (ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    ];
    (status, headers, Json(body)).into_response()
}

async fn metadata(State(state): State<Arc<SignIn>>) -> Result<Response, Failure> {
    Ok(reply(StatusCode::OK, state.issuer()?.metadata()))
}

async fn register(State(state): State<Arc<SignIn>>, request: Request) -> Result<Response, Failure> {
    let (issuer, request, body) = state.read(request).await?;
    state.admit(&request)?;
    let metadata = serde_json::from_slice(&body).unwrap_or_default();
    let client = issuer.register(&metadata, state.limits.oauth_clients);
    Ok(reply(StatusCode::CREATED, client.await?))
}

async fn token(State(state): State<Arc<SignIn>>, request: Request) -> Result<Response, Failure> {
    let (issuer, request, body) = state.read(request).await?;
    let tokens = issuer
        .token(&request.headers, &Parameters::parse(&body)?)
        .await?;
    Ok(reply(StatusCode::OK, tokens))
}

async fn revoke(State(state): State<Arc<SignIn>>, request: Request) -> Result<Response, Failure> {
    let (issuer, request, body) = state.read(request).await?;
    issuer
        .revoke(&request.headers, &Parameters::parse(&body)?)
        .await?;
    Ok(reply(StatusCode::OK, json!({})))
}
