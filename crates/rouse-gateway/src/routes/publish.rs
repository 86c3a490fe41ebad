//! `POST /publish`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::Value;

use super::{Shared, require_post};
use crate::body::Upload;
use crate::counters;
use crate::rejection::Rejection;
use crate::sources::publish;

pub(super) async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    match take(shared, request).await {
        Ok(receipts) => (StatusCode::ACCEPTED, Json(receipts)).into_response(),
        Err(rejection) => rejection.respond("publish"),
    }
}

async fn take(shared: Arc<Shared>, request: Request) -> Result<Value, Rejection> {
    let (request, upload) = Upload::split(request);
    require_post(&request)?;
    let principal = shared.authenticate(&request).await?;
    let limit = shared.limits.publish_body;
    let body = shared.buffers.read(upload, limit, "publish_body").await?;

    let intake = shared.intake.load_full();
    let prepare = {
        let (intake, principal) = (Arc::clone(&intake), Arc::clone(&principal));
        let max_batch = shared.limits.publish_batch;
        move |body: &[u8]| {
            let (submissions, is_array) = publish::parse(body, max_batch)?;
            let (mut names, mut events) = (Vec::new(), Vec::new());
            for (index, submission) in submissions.into_iter().enumerate() {
                names.push(submission.name.clone());
                let event = submission.admit(&intake.catalog, Some(&principal));
                events.push(event.map_err(|fault| fault.at(is_array.then_some(index)))?);
            }
            Ok((names, events, is_array))
        }
    };
    let ((names, events, is_array), _share) = body.examine(prepare).await?;

    let receipts = shared.publisher.publish_all(Some(&principal), events).await;
    let receipts = receipts.map_err(|error| match Rejection::from(error) {
        rejection if is_array => rejection,
        rejection => rejection.at(None),
    })?;
    for (name, receipt) in names.iter().zip(&receipts) {
        if let Some(entry) = intake.catalog.get(name) {
            counters::accepted(&entry.source, receipt);
        }
    }
    let mut replies = receipts.iter().map(super::describe);
    Ok(match is_array {
        true => replies.collect(),
        false => replies.next().unwrap_or_default(),
    })
}
