//! `POST /ingest/{source}`.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use http::header::X_CONTENT_TYPE_OPTIONS;
use http::{Method, StatusCode};
use jiff::Timestamp;
use rouse_notices::notify;
use rouse_server::Receipt;
use rouse_text::{did_you_mean, truncate};
use serde_json::{Value, json};

use super::pipeline::{Pipeline, PreparedEvent, Snapshot, StoredEvent, gap_notice};
use super::webhook::{Webhook, WebhookOutcome, WebhookRequest};
use crate::event_types::Catalog;
use crate::formats::{encoding, json};
use crate::requests::{Cause, Rejection, Upload, require};
use crate::rollout::outdated;

pub(crate) async fn handle(
    State(pipeline): State<Arc<Pipeline>>,
    source: Result<Path<String>, PathRejection>,
    request: Request,
) -> Response {
    let source = source.map(|Path(source)| source).unwrap_or_default();
    let snapshot = pipeline.snapshot.load_full();
    let rejection = match receive(&pipeline, &snapshot, &source, request).await {
        Ok(response) => return response,
        Err(rejection) => rejection,
    };
    if webhook(&snapshot, &source).is_ok() {
        rejection.record(&pipeline.diagnostics, "ingest", &source);
    } else {
        // The unknown name is not recorded, since a stranger chose it.
        let known = snapshot.sources.keys().map(String::as_str);
        let known = known.filter(|name| webhook(&snapshot, name).is_ok());
        let hint = did_you_mean(&source, known);
        let message = format!("the address names no source that takes webhooks{hint}");
        (Cause::UnknownSource.because(message)).record(&pipeline.diagnostics, "ingest", "");
    }
    pipeline.rollout.reconsider(rejection).respond("ingest")
}

fn webhook<'a>(snapshot: &'a Snapshot, source: &str) -> Result<&'a dyn Webhook, Rejection> {
    let found = snapshot.sources.get(source).and_then(|kind| kind.webhook());
    found.ok_or_else(|| {
        Cause::UnknownSource.because(format!(
            "[sources] has no {:?} that takes a provider's webhooks; your own events go to /publish",
            truncate(source, 64)
        ))
    })
}

async fn receive(
    pipeline: &Arc<Pipeline>,
    snapshot: &Arc<Snapshot>,
    source: &str,
    request: Request,
) -> Result<Response, Rejection> {
    let (request, mut upload) = Upload::split(request);
    if matches!(request.method, Method::GET | Method::HEAD)
        && let Ok(hook) = webhook(snapshot, source)
        && let Some(answer) = hook.answer_check(&request)?
    {
        return Ok(([(X_CONTENT_TYPE_OPTIONS, "nosniff")], answer).into_response());
    }
    if request.method == Method::OPTIONS
        && let Ok(hook) = webhook(snapshot, source)
        && let Some(headers) = hook.answer_options(&request)?
    {
        return Ok(headers.into_response());
    }
    require(Method::POST, &request)?;
    let hook = webhook(snapshot, source)?;
    hook.screen(&request.headers)?;
    let (limit, max_events) = (pipeline.limits.ingest_body, pipeline.limits.publish_batch);
    let (is_gzip, address) = (encoding::is_gzip(&request.headers), upload.address);
    upload.encoded &= !is_gzip;
    let mut body = pipeline.buffers.read(upload, limit, "ingest_body").await?;
    let mut compressed = None;
    if is_gzip {
        let inflated = pipeline.buffers.inflate(&body.bytes, address, limit);
        let plain = inflated.await?;
        compressed = Some(std::mem::replace(&mut body, plain));
    }

    let changed = pipeline.rollout.changed(&snapshot.catalog).await?;
    let is_outdated = changed.sources.contains(source);
    let open = {
        let (pipeline, snapshot) = (Arc::clone(pipeline), Arc::clone(snapshot));
        let source = source.to_owned();
        move |body: &[u8]| {
            let text = encoding::to_utf8(&request.headers, body);
            json::check_ingested(&text, limit)?;
            let public_url = pipeline.public_url_of(&source);
            let outcome = webhook(&snapshot, &source)?.open(&WebhookRequest {
                source: &source,
                headers: &request.headers,
                query: request.uri.query().unwrap_or_default(),
                body,
                compressed: compressed.as_ref().map(|it| &*it.bytes),
                text: &text,
                now: Timestamp::now(),
                public_url: public_url.as_deref(),
                catalog: &snapshot.catalog,
                max_events,
            })?;
            let mut events = RequestEvents::default();
            events.add(&pipeline, &snapshot.catalog, &source, outcome);
            Ok(events)
        }
    };
    let (events, _share) = pipeline.buffers.examine(body, open).await?;
    let RequestEvents {
        prepared,
        answer,
        gap,
    } = events;
    // If the provider never retries, store the event without its newest fields rather than lose it.
    if is_outdated && (hook.tries_again() || prepared.is_empty()) {
        return Err(outdated());
    }
    if let Some(why) = gap {
        let types = snapshot.catalog.names_from(source);
        let marked = pipeline.events.publisher().report_gap(types).await;
        marked.map_err(Rejection::store)?;
        let notice = gap_notice(source, &why);
        let told = pipeline.store.write(move |tx| notify(tx, &notice)).await;
        told.map_err(Rejection::store)?;
    }
    if prepared.is_empty() {
        let empty = || reply(pipeline.ignore(source, "empty", "it holds no event".into()));
        return Ok(answer.unwrap_or_else(empty));
    }
    let stored = pipeline.store(source, prepared).await?;
    let receipts = match stored.as_slice() {
        [only] => receipt(only),
        several => several.iter().map(receipt).collect(),
    };
    Ok((hook.stored_status(), Json(receipts)).into_response())
}

/// The events of one request.
#[derive(Default)]
struct RequestEvents {
    prepared: Vec<PreparedEvent>,
    /// The reply if there is nothing to store.
    answer: Option<Response>,
    gap: Option<String>,
}

impl RequestEvents {
    fn add(
        &mut self,
        pipeline: &Pipeline,
        catalog: &Catalog,
        source: &str,
        outcome: WebhookOutcome,
    ) {
        self.answer = Some(match outcome {
            WebhookOutcome::Gap(why) => {
                self.gap = Some(why);
                return;
            }
            WebhookOutcome::Reply(body) => reply(body),
            WebhookOutcome::Header(name, value) => {
                (StatusCode::NO_CONTENT, [(name, value)]).into_response()
            }
            WebhookOutcome::Ignored { reason, message } => {
                reply(pipeline.ignore(source, reason, message))
            }
            WebhookOutcome::Unfit { field, message } => {
                reply(pipeline.unfit(source, field, message))
            }
            WebhookOutcome::Event(event) => match pipeline.prepare(catalog, source, *event) {
                Ok(event) => return self.prepared.push(event),
                Err(why) => reply(why),
            },
            WebhookOutcome::Batch(parts) => {
                for part in parts {
                    self.add(pipeline, catalog, source, part);
                }
                return;
            }
        });
    }
}

fn reply(body: Value) -> Response {
    Json(body).into_response()
}

fn receipt(stored: &StoredEvent) -> Value {
    let mut reply = receipt_json(&stored.receipt);
    reply["name"] = stored.name.as_str().into();
    if let Some(warning) = &stored.warning {
        reply["warning"] = warning.as_str().into();
    }
    reply
}

/// What `/ingest` and `/publish` answer for one stored event.
pub(crate) fn receipt_json(receipt: &Receipt) -> Value {
    json!({ "eventId": receipt.event_id, "duplicate": receipt.duplicate })
}
