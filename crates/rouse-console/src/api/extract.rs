//! Reading a request's JSON and its query.

use axum::{
    body::to_bytes,
    extract::{FromRequest, FromRequestParts, Query, Request},
};
use http::{StatusCode, header::CONTENT_TYPE, request};
use rouse_app::{App, ops::customers::Whose};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::error::ApiError;

/// A request's JSON.
pub(crate) struct Body<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &App) -> Result<Self, ApiError> {
        // No HTML form can send this type.
        let kind = request.headers().get(CONTENT_TYPE);
        if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json")) {
            let text = "Send JSON, with `Content-Type: application/json`.";
            return Err(ApiError(StatusCode::UNSUPPORTED_MEDIA_TYPE, text.into()));
        }
        let limit = usize::try_from(app.config().gateway_limits.mcp_body).unwrap_or(usize::MAX);
        let bytes = to_bytes(request.into_body(), limit).await.map_err(|_| {
            let text = "The request was cut short, or is larger than `limits.mcp_body`.";
            ApiError(StatusCode::PAYLOAD_TOO_LARGE, text.into())
        })?;
        let read = serde_json::from_slice(&bytes);
        read.map(Self).map_err(ApiError::invalid)
    }
}

/// A request's query.
pub(crate) struct Params<T>(pub(crate) T);

impl<T: DeserializeOwned> FromRequestParts<App> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut request::Parts, _: &App) -> Result<Self, ApiError> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(query)) => Ok(Self(query)),
            Err(fault) => Err(ApiError::invalid(fault.body_text())),
        }
    }
}

/// The part of a query that names a customer.
#[derive(Deserialize)]
pub(crate) struct Customer {
    client: Option<String>,
    /// JSON, as it was typed.
    pins: Option<String>,
}

impl Customer {
    pub(crate) fn whose(self) -> Result<Whose, ApiError> {
        let pins = self.pins.map(|text| object("The pins", &text));
        Ok(Whose::new(self.client, pins.transpose()?))
    }
}

/// Parses JSON that the owner typed. It arrives as text, since a browser would round numbers.
pub(crate) fn object(label: &str, text: &str) -> Result<Map<String, Value>, ApiError> {
    serde_json::from_str(text).map_err(|error| {
        ApiError::invalid(format!(
            r#"{label} must be a JSON object, such as `{{"shop": "acme"}}`: {error}"#
        ))
    })
}
