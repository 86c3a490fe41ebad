//! A model that refuses one event, and one that refuses all.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use axum::{Json, Router, http::StatusCode};
use tokio::net::TcpListener;

use super::*;
use crate::triggers::{notices, results};

/// Rouse with a `url` agent, whose model gives `status` for each request that it `refuses`.
async fn rouse_with_model(
    status: u16,
    refuses: impl Fn(&str) -> bool + Clone + Send + Sync + 'static,
) -> Rouse {
    let reply = async move |body: String| match refuses(&body) {
        true => {
            let error = json!({ "error": { "code": status, "message": "Not this one." } });
            (StatusCode::from_u16(status).unwrap(), Json(error))
        }
        false => {
            let choice = json!({ "message": { "content": "Fine." }, "finish_reason": "stop" });
            (StatusCode::OK, Json(json!({ "choices": [choice] })))
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let agent = format!(
        "url = 'http://{}'\nmodel = 'm'",
        listener.local_addr().unwrap()
    );
    tokio::spawn(axum::serve(listener, Router::new().fallback(reply)).into_future());
    site(&agent, "max_concurrent = 1").up().await
}

#[tokio::test]
async fn an_event_that_the_model_always_refuses_fails_alone() {
    for status in [403, 500] {
        let rouse = rouse_with_model(status, |body| body.contains("poison")).await;
        publish(&rouse, json!({ "text": "poison" })).await;
        publish(&rouse, json!({ "text": "tea" })).await;
        let lines = results(&rouse, 2).await;
        assert_says(&lines[0], "error", &format!("HTTP {status}: Not this one."));
        assert_eq!(lines[1]["output"], "Fine.");
        assert_eq!(rouse.json_lines("results.jsonl").len(), 2);
    }
}

#[tokio::test]
async fn the_same_error_for_every_question_is_an_outage_and_fails_no_run() {
    let is_down = Arc::new(AtomicBool::new(true));
    let seen = Arc::clone(&is_down);
    let rouse = rouse_with_model(500, move |_| seen.load(Relaxed)).await;
    publish(&rouse, json!({})).await;
    assert!(notices(&rouse, "unavailable").await[0].contains("cannot reach its model"));
    is_down.store(false, Relaxed);
    assert_eq!(results(&rouse, 1).await[0]["output"], "Fine.");
}

#[tokio::test]
async fn max_tokens_and_temperature_are_sent_only_if_they_are_set() {
    for (keys, expected) in [
        ("max_tokens = 50\ntemperature = 0", "50 0.0"),
        ("", "null null"),
    ] {
        let reply = async |Json(body): Json<Value>| {
            let content = format!("{} {}", body["max_tokens"], body["temperature"]);
            Json(json!({ "choices": [{ "message": { "content": content } }] }))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let agent = format!(
            "url = 'http://{}'\nmodel = 'm'\n{keys}",
            listener.local_addr().unwrap()
        );
        tokio::spawn(axum::serve(listener, Router::new().fallback(reply)).into_future());
        let rouse = site(&agent, "").up().await;
        publish(&rouse, json!({})).await;
        assert_eq!(results(&rouse, 1).await[0]["output"], expected);
    }
}
