//! `POST /ingest/{source}`.
//!
//! A provider cannot correct what it sends, and GitHub does not even try again. So an authentic
//! body that does not fit its declaration loses the part at fault, not the event.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use rouse_server::{Event, PublishError, Receipt, Refusal};
use serde_json::{Map, Value, json};

use super::{Shared, describe, require_post};
use crate::body::Upload;
use crate::config::Source;
use crate::counters;
use crate::projection::{cut, limit_depth, shrink};
use crate::rejection::{Cause, Rejection};
use crate::sources::{Delivery, github};

pub(super) async fn handle(
    State(shared): State<Arc<Shared>>,
    source: Result<Path<String>, PathRejection>,
    request: Request,
) -> Response {
    let source = source.map(|Path(source)| source).unwrap_or_default();
    let outcome = take(&shared, &source, request).await;
    outcome.unwrap_or_else(|rejection| rejection.respond("ingest"))
}

async fn take(shared: &Arc<Shared>, source: &str, request: Request) -> Result<Response, Rejection> {
    let (request, upload) = Upload::split(request);
    require_post(&request)?;
    let intake = shared.intake.load_full();
    let Some(Source::Github { secret }) = intake.sources.get(source) else {
        return Err(Cause::UnknownSource.because(format!(
            "[sources] has no {:?} that takes a provider's webhooks; your own events go to /publish",
            cut(source, 64)
        )));
    };
    let claim = github::Claim::new(&request.headers)?;
    let limit = shared.limits.ingest_body;
    let body = shared.buffers.read(upload, limit, "ingest_body").await?;

    let open = {
        let (intake, source, secrets) = (Arc::clone(&intake), source.to_owned(), secret.clone());
        move |body: &[u8]| claim.open(body, &source, secrets.as_slice(), &intake.catalog)
    };
    let (delivery, _share) = body.examine(open).await?;
    match delivery {
        Delivery::Ignored { reason, message } => {
            counters::ignored(source, reason);
            tracing::debug!(source, "a delivery made no event: {message}");
            Ok(Json(json!({ "ignored": reason, "message": message })).into_response())
        }
        Delivery::Event {
            name,
            id,
            data,
            misfit,
            mended,
        } => {
            let receipt = store(shared, source, &name, id, data).await?;
            counters::accepted(source, &receipt);
            let mut reply = describe(&receipt);
            reply["name"] = name.as_str().into();
            if mended {
                counters::trimmed(source, "mended");
            }
            if let Some(misfit) = misfit {
                counters::trimmed(source, "wrong_type");
                tracing::warn!(event = name, "stored without a value: {misfit}");
                reply["warning"] = format!("stored without a value: {misfit}").into();
            }
            Ok((StatusCode::ACCEPTED, Json(reply)).into_response())
        }
    }
}

/// Stores the event, making it smaller for as long as the log finds it too large.
async fn store(
    shared: &Shared,
    source: &str,
    name: &str,
    id: Option<String>,
    mut data: Map<String, Value>,
) -> Result<Receipt, Rejection> {
    let too_deep = limit_depth(&mut data, shared.max_nesting);
    let mut shrunk = false;
    loop {
        let mut event = Event::new(name, data.clone()).source(source);
        if let Some(id) = &id {
            event = event.id(id);
        }
        match shared.events.publisher().publish(event).await {
            Err(PublishError::Refused {
                reason: Refusal::TooLarge,
                ..
            }) if shrink(&mut data) => {
                shrunk = true;
                tokio::task::yield_now().await;
            }
            Err(error) => return Err(Rejection::from(error).at(None)),
            Ok(receipt) => {
                if too_deep {
                    counters::trimmed(source, "too_deep");
                    tracing::warn!(event = name, "cut to fit limits.nesting");
                }
                if shrunk {
                    counters::trimmed(source, "too_large");
                    tracing::warn!(event = name, "shortened to fit limits.event_size");
                }
                return Ok(receipt);
            }
        }
    }
}
