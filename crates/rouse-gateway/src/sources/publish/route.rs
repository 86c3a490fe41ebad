//! `POST /publish`.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};
use rouse_auth::{Authenticator, OverLimit, Purpose, Throttle};
use rouse_config::Per;
use rouse_protocol::json_limit;
use rouse_server::Principal;
use serde_json::Value;

use super::submission;
use crate::ingest::Pipeline;
use crate::ingest::route::receipt_json;
use crate::requests::{Cause, Rejection, Upload, require};
use crate::rollout::outdated;

/// The state of the `/publish` route.
pub(crate) struct PublishRoute {
    pipeline: Arc<Pipeline>,
    auth: Arc<Authenticator>,
    events: RateLimit,
    bytes: RateLimit,
}

impl PublishRoute {
    pub(crate) fn new(pipeline: Arc<Pipeline>, auth: Arc<Authenticator>) -> Self {
        Self {
            events: RateLimit::new("publish_rate", pipeline.limits.publish_rate),
            bytes: RateLimit::new("publish_volume", pipeline.limits.publish_volume),
            pipeline,
            auth,
        }
    }
}

/// How fast each publisher may send.
struct RateLimit {
    throttle: Throttle<String>,
    /// The setting and its value, for a refusal.
    limit: String,
}

impl RateLimit {
    fn new(setting: &str, rate: Per<impl Into<u64> + Display>) -> Self {
        Self {
            limit: format!("limits.{setting} ({rate})"),
            throttle: Throttle::new(rate),
        }
    }

    fn take(&self, publisher: &Principal, amount: usize) -> Result<(), Rejection> {
        let (id, limit) = (publisher.id().to_owned(), &self.limit);
        let taken = self.throttle.take(id, amount as u64, Instant::now());
        taken.map_err(|over| match over {
            OverLimit::For(wait) => {
                Rejection::throttled(wait, format!("this token has used up {limit}"))
            }
            OverLimit::Always => Cause::TooLarge.because(format!(
                "this request alone is more than {limit}: send less, or raise that limit"
            )),
        })
    }
}

pub(crate) async fn handle(State(route): State<Arc<PublishRoute>>, request: Request) -> Response {
    match receive(&route, request).await {
        Ok(receipts) => (StatusCode::ACCEPTED, Json(receipts)).into_response(),
        Err(rejection) => {
            rejection.record(&route.pipeline.diagnostics, "publish", "");
            let rejection = route.pipeline.rollout.reconsider(rejection);
            rejection.respond("publish")
        }
    }
}

async fn receive(route: &PublishRoute, request: Request) -> Result<Value, Rejection> {
    let (pipeline, (request, upload)) = (&route.pipeline, Upload::split(request));
    require(Method::POST, &request)?;
    let caller = route.auth.bearer(&request, Purpose::Publish).await?;
    let principal = caller.principal;
    let limit = pipeline.limits.publish_body;
    let body = pipeline.buffers.read(upload, limit, "publish_body").await?;
    route.bytes.take(&principal, body.bytes.len())?;

    let snapshot = pipeline.snapshot.load_full();
    let changed = pipeline.rollout.changed(&snapshot.catalog).await?;
    let prepare = {
        let (snapshot, principal) = (Arc::clone(&snapshot), principal.clone());
        let max_batch = pipeline.limits.publish_batch;
        let max_event_bytes = pipeline.max_event_bytes;
        move |body: &[u8]| {
            json_limit::check(body, limit, "limits.publish_body")?;
            let (submissions, is_array) = submission::parse(body, max_batch)?;
            let (mut names, mut events) = (Vec::new(), Vec::new());
            for (index, submission) in submissions.into_iter().enumerate() {
                if changed.event_types.contains(&submission.name) {
                    return Err(outdated());
                }
                names.push(submission.name.clone());
                let event = submission.admit(&snapshot.catalog, Some(&principal), max_event_bytes);
                events.push(event.map_err(|error| error.at(is_array.then_some(index)))?);
            }
            Ok((names, events, is_array))
        }
    };
    let ((names, events, is_array), _share) = pipeline.buffers.examine(body, prepare).await?;
    route.events.take(&principal, events.len())?;

    let publisher = pipeline.events.publisher();
    let receipts = publisher.publish_all(Some(&principal), events).await;
    let receipts = receipts.map_err(|error| match Rejection::from(error) {
        rejection if is_array => rejection,
        rejection => rejection.at(None),
    })?;
    for (name, receipt) in names.iter().zip(&receipts) {
        if let Some(entry) = snapshot.catalog.get(name) {
            pipeline.count_accepted(&entry.source, name, receipt);
        }
    }
    let mut replies = receipts.iter().map(receipt_json);
    Ok(match is_array {
        true => replies.collect(),
        false => replies.next().unwrap_or_default(),
    })
}
